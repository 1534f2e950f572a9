//! Keeps Secrets, and the few kubelet settings that hold credentials, out of status, Events and logs.

use serde_json::Value;

use super::effective::Effective;
use super::settings::Setting;

const SECRET_SETTINGS: [&str; 5] = ["staticPodURLHeader", "staticPodURL", "manifest-url", "password", "secret-key"];
pub const HIDDEN: &str = "[hidden]";

pub fn is_secret(name: &str) -> bool {
    SECRET_SETTINGS.iter().any(|secret| name.contains(secret))
}

/// A setting's value, for a message.
pub fn show(name: &str, value: &Value) -> String {
    if is_secret(name) { HIDDEN.to_owned() } else { value.to_string() }
}

/// A setting's value, for JSON output.
pub fn mask(name: &str, value: &Value) -> Value {
    if is_secret(name) && !value.is_null() { HIDDEN.into() } else { value.clone() }
}

/// Values to take out of text that we did not write, such as the kubelet's own log.
#[derive(Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of<'a>(settings: &[Setting], nodes: impl IntoIterator<Item = &'a Effective>) -> Self {
        let mut secrets = Self::default();
        for setting in settings {
            match setting {
                Setting::Config { value, .. } => secrets.add(&setting.name(), value),
                Setting::Flag { name, value } => secrets.add(name, &value.as_deref().into()),
                Setting::File(file) if file.secret.is_some() => secrets.add_words(file.bytes().unwrap_or_default()),
                _ => {}
            }
        }
        for node in nodes {
            for flag in &node.command_line.flags {
                secrets.add(&flag.name, &flag.value.as_str().into());
            }
            for (path, leaf) in &node.config {
                secrets.add(&path.join("."), &leaf.value);
            }
        }
        secrets.0.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.0.dedup();
        secrets
    }

    fn add(&mut self, name: &str, value: &Value) {
        match value {
            _ if !is_secret(name) => {}
            Value::Array(items) => items.iter().for_each(|item| self.add(name, item)),
            // The kubelet may quote just one part of a header or a URL.
            Value::String(text) => {
                let parts = text.split([',', ':', ' ', '@', '?', '&', '=', '/']).filter(|part| part.len() >= 6);
                self.0.extend(parts.chain([text.as_str()]).filter(|part| !part.is_empty()).map(str::to_owned));
            }
            _ => {}
        }
    }

    /// A program that rejects a file may quote a line of it, or one value.
    fn add_words(&mut self, content: &[u8]) {
        let text = String::from_utf8_lossy(content);
        let words = text.split(|c: char| c.is_whitespace() || "\"',:;=@{}[]".contains(c));
        self.0.extend(text.lines().map(str::trim).chain(words).filter(|part| part.len() >= 4).map(str::to_owned));
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    #[test]
    fn credentials_are_hidden_whole_and_in_part() {
        let declared = settings(
            "{args: {manifest-url-header: 'X-Key:hunter2abc', v: '4'},
              config: {staticPodURLHeader: {Authorization: [Bearer s3cr3tt0ken]}}}",
        );
        let log = "invalid argument \"X-Key:hunter2abc\"; token s3cr3tt0ken; v=4";
        assert_eq!(Secrets::of(&declared, []).hide(log), "invalid argument \"[hidden]\"; token [hidden]; v=4");
    }
}
