//! Runs the Argo CD health check as Argo CD does: in Lua 5.1, without the standard libraries that it leaves out.

mod applications;

use std::process::Command;

use serde_json::Value;

use crate::cluster::output_of;

fn lua(value: &Value) -> String {
    let text = |text: &str| format!("'{}'", text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>());
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(string) => text(string),
        Value::Array(items) => format!("{{{}}}", items.iter().map(|item| lua(item) + ",").collect::<String>()),
        Value::Object(map) => {
            format!("{{{}}}", map.iter().map(|(key, it)| format!("[{}]={},", text(key), lua(it))).collect::<String>())
        }
        other => other.to_string(),
    }
}

pub fn health(object: &Value) -> String {
    let script = format!(
        "local write = io.write; io, os, string, math = nil; obj = {}\nlocal result = (function()\n{}\nend)()
         assert(#result.message > 0); write(result.status)",
        lua(object),
        include_str!("../../../deploy/argocd/health.lua")
    );
    let output = output_of(Command::new("lua5.1").arg("-"), &script);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
