//! A kubelet's settings as the rules read them: by name, whether a flag or the config gives them, and
//! unknown where only a node could tell.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::Difference;
use crate::kubelet::settings::{GATES, Setting};
use crate::kubelet::values::{self, Path};
use crate::kubelet::{defaults, fields, flags, tables};

#[derive(Clone, Debug, Default)]
pub struct View {
    pub minor: Option<u32>,
    config: BTreeMap<Path, Value>,
    /// Those with no config field.
    flags: BTreeMap<String, String>,
    /// Whether what is missing has its default.
    complete: bool,
}

impl View {
    pub fn of(files: &Effective, minor: Option<u32>) -> Self {
        let config = files.config.iter().map(|(path, leaf)| (path.clone(), leaf.value.clone())).collect();
        Self { minor, config, flags: files.flag_only_values(), complete: true }
    }

    pub fn of_settings(settings: &[Setting], minor: Option<u32>) -> Self {
        let mut this = Self { minor, ..Self::default() };
        settings.iter().for_each(|setting| this.set(setting));
        this
    }

    pub fn with_defaults(self) -> Self {
        Self { complete: true, ..self }
    }

    /// What the kubelet runs with, where that is not what these files say.
    pub fn running(mut self, differences: &[Difference]) -> Self {
        for Difference { setting, running, .. } in differences {
            self.set(&match setting.clone() {
                Setting::Flag { name, .. } => Setting::Flag { name, value: running.as_str().map(str::to_owned) },
                Setting::Config { path, .. } => Setting::Config { path, value: running.clone() },
                other => other,
            });
        }
        self
    }

    fn set(&mut self, setting: &Setting) {
        let mut leaves = Vec::new();
        if let Setting::Config { path, value } = setting {
            leaves.push((path.clone(), value.clone()));
        }
        for (name, value) in setting.flags() {
            match (fields::by_flag(name), value) {
                (Some(field), Some(text)) => leaves.extend(flags::decode(field, text).unwrap_or_default()),
                (Some(field), None) => leaves.push((field.path(), Value::Null)),
                (None, Some(text)) => _ = self.flags.insert(name.to_owned(), text.to_owned()),
                (None, None) => _ = self.flags.remove(name),
            }
        }
        for (path, value) in leaves {
            self.config.retain(|known, _| !known.starts_with(&path));
            self.config.extend((!value.is_null()).then_some((path, value)));
        }
    }

    /// A field by its dotted name, or a flag without a field as `--name`. Null stands for zero.
    pub fn get(&self, name: &str) -> Option<Value> {
        let set = match name.strip_prefix("--") {
            Some(flag) => self.flags.get(flag).map(|text| text.as_str().into()),
            None => self.config.get(&values::dotted(name)).cloned(),
        };
        set.or_else(|| self.complete.then(|| defaults::fixed(name).unwrap_or_default()))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.get(name)?.as_str().unwrap_or_default().to_owned())
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        Some(self.get(name)?.as_i64().unwrap_or_default())
    }

    pub fn nanoseconds(&self, name: &str) -> Option<i64> {
        Some(values::nanoseconds(&self.text(name)?).unwrap_or_default())
    }

    pub fn is_set(&self, name: &str) -> Option<bool> {
        let value = self.get(name)?;
        let is_duration = fields::FIELDS.iter().any(|field| field.name == name && field.kind == fields::Kind::Duration);
        Some(if is_duration { self.nanoseconds(name)? != 0 } else { !values::is_zero(&value) })
    }

    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        Some(
            self.get(name)?
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|item| Some(item.as_str()?.to_owned()))
                .collect(),
        )
    }

    /// The entries of a map that are known to be there.
    pub fn entries(&self, map: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.config.iter().filter_map(move |(path, value)| match &path[..] {
            [first, key] if first == map => Some((key.as_str(), value)),
            _ => None,
        })
    }

    /// `Some(None)` where the entry is known to be absent.
    pub fn entry(&self, map: &str, key: &str) -> Option<Option<&str>> {
        let found = self.entries(map).find(|(known, _)| *known == key);
        found.map(|(_, value)| value.as_str()).or(self.complete.then_some(None))
    }

    pub fn gate(&self, name: &str) -> Option<bool> {
        let set = |name: &str| self.config.get(&values::path(&[GATES, name]))?.as_bool();
        let by_default = self.complete && set("AllAlpha").or(set("AllBeta")).is_none();
        set(name).or_else(|| tables::GATES.row(name).filter(|_| by_default)?.default_in(self.minor?))
    }

    /// Whether the two are known to differ in `name`.
    pub fn differs(&self, other: &Self, name: &str) -> bool {
        let path = values::dotted(name);
        let same = |a: &Value, b: &Value| values::is_zero(a) && values::is_zero(b) || values::same(&path, a, b);
        self.get(name).zip(other.get(name)).is_some_and(|(a, b)| !same(&a, &b))
            || self.entries(name).ne(other.entries(name))
    }
}
