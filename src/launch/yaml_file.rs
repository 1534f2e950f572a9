//! Reads and edits the YAML and JSON files in which launchers keep arguments.

use serde_json::{Map, Value};

use crate::error::{Result, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::config_edit;
use crate::kubelet::values::{self, Path};
use crate::yaml::{self, DuplicateKeys};

/// A YAML or JSON file's top map. `None` if there is no such file.
pub fn document(files: &dyn Files, path: &str) -> Result<Option<Map<String, Value>>> {
    let Some(text) = files.read_text(path)? else { return Ok(None) };
    match yaml::documents(path, &text, DuplicateKeys::LastWins)?.into_iter().next() {
        None => Ok(Some(Map::new())),
        Some(Value::Object(map)) => Ok(Some(map)),
        Some(_) => refuse!("{path}: is not a map; correct the file"),
    }
}

/// A list's items, or a single value as one.
pub fn items(value: Option<&Value>) -> Vec<Value> {
    match value {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items.clone(),
        Some(one) => vec![one.clone()],
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn editable_text(files: &Overlay, path: &str) -> Result<String> {
    if !files::may_edit(files, path)? {
        refuse!("{path}: needs an edit, in a directory that nodeconfig never edits; move it under /etc");
    }
    Ok(files.read_text(path)?.unwrap_or_default())
}

/// Sets one value in a YAML or JSON file, or removes it.
pub fn put(files: &mut Overlay, path: &str, keys: &[&str], value: Option<Value>) -> Result<()> {
    let edited = config_edit::edit(path, &editable_text(files, path)?, &values::path(keys), value.as_ref())?;
    files.write(path, edited)
}

/// What k3s and OpenShift both give their kubelet, and then the `own` values.
pub fn built_in(own: Value) -> Vec<(Path, Value)> {
    let both = serde_json::json!({"authentication": {"webhook": {"enabled": true}}, "authorization": {"mode": "Webhook"},
        "readOnlyPort": 0, "failSwapOn": false});
    [both, own].iter().filter_map(Value::as_object).flat_map(values::leaves).collect()
}
