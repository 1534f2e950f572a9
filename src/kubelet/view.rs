//! A kubelet's settings as the rules read them: by key, whether a flag or the config gives them, and
//! unknown where only a node could tell.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::kubelet::defaults::reads_as_unset;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::Difference;
use crate::kubelet::fields::Kind;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::settings::{GATES, Setting};
use crate::kubelet::values::{self, Path};
use crate::kubelet::{defaults, fields, flags, tables};

#[derive(Clone, Debug, Default)]
pub struct View {
    pub minor: Option<u32>,
    config: BTreeMap<Path, Value>,
    /// Those with no config field.
    flags: BTreeMap<String, String>,
    /// The maps that a flag gives, and so gives whole.
    whole_maps: BTreeSet<&'static str>,
    /// Whether what is missing has its default.
    complete: bool,
    /// The same, for gates alone.
    default_gates: bool,
}

impl View {
    pub fn of(files: &Effective, minor: Option<u32>) -> Self {
        let is_unset = |path: &Path, value| fields::containing(path).is_some_and(|field| reads_as_unset(field, value));
        let set = files.config.iter().filter(|(path, leaf)| leaf.source.flag.is_some() || !is_unset(path, &leaf.value));
        let mut config: BTreeMap<_, _> = set.map(|(path, leaf)| (path.clone(), leaf.value.clone())).collect();
        // The flag is commonly given once for each NUMA node.
        let reservations: Vec<&str> = files.command_line.named("reserved-memory").map(|flag| &*flag.value).collect();
        if reservations.len() > 1 {
            config.insert(values::path(&["reservedMemory"]), reservations.join(";").into());
        }
        Self { minor, config, flags: files.flag_only_values(), complete: true, default_gates: true, ..Self::default() }
    }

    pub fn of_settings(settings: &[Setting], minor: Option<u32>) -> Self {
        let mut this = Self { minor, ..Self::default() };
        settings.iter().for_each(|setting| this.set(setting));
        this
    }

    pub fn with_defaults(self) -> Self {
        Self { complete: true, default_gates: true, ..self }
    }

    pub fn with_default_gates(self) -> Self {
        Self { default_gates: true, ..self }
    }

    /// As on a node whose config file holds nothing else.
    pub fn on_a_plain_node(mut self) -> Self {
        if !self.whole_maps.contains(defaults::EVICTION_HARD) {
            self.config.entry(values::path(&[defaults::EVICTION_HARD, "memory.available"])).or_insert("100Mi".into());
        }
        self.with_defaults()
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
                (Some(field), Some(text)) => {
                    self.whole_maps.extend((field.kind == Kind::TextMap).then_some(field.name));
                    leaves.extend(flags::decode(field, text).unwrap_or_default());
                }
                (Some(field), None) => leaves.push((field.path(), Value::Null)),
                (None, Some(text)) => _ = self.flags.insert(name.to_owned(), text.to_owned()),
                (None, None) => _ = self.flags.remove(name),
            }
        }
        for (path, value) in leaves {
            let within: Vec<Path> = self.within(path.clone()).map(|(known, _)| known.clone()).collect();
            within.iter().for_each(|known| _ = self.config.remove(known));
            self.config.extend((!value.is_null()).then_some((path, value)));
        }
    }

    fn within(&self, path: Path) -> impl Iterator<Item = (&Path, &Value)> {
        self.config.range(path.clone()..).take_while(move |(known, _)| known.starts_with(&path))
    }

    fn declared(&self, key: Key) -> Option<Value> {
        match key.flag() {
            Some(flag) => self.flags.get(flag).map(|text| text.as_str().into()),
            None => self.config.get(&values::dotted(key.name)).cloned(),
        }
    }

    /// Null stands for zero.
    pub fn get(&self, key: Key) -> Option<Value> {
        self.declared(key).or_else(|| self.complete.then(|| defaults::fixed(key.name).unwrap_or_default()))
    }

    /// `None` where it is left to its default.
    pub fn declared_text(&self, key: Key) -> Option<String> {
        Some(self.declared(key)?.as_str()?.to_owned())
    }

    /// Of the flags with no config field.
    pub fn flag_names(&self) -> impl Iterator<Item = &str> {
        self.flags.keys().map(String::as_str)
    }

    pub fn text(&self, key: Key) -> Option<String> {
        Some(self.get(key)?.as_str().unwrap_or_default().to_owned())
    }

    pub fn number(&self, key: Key) -> Option<i64> {
        Some(self.get(key)?.as_i64().unwrap_or_default())
    }

    pub fn nanoseconds(&self, key: Key) -> Option<i64> {
        Some(values::nanoseconds(&self.text(key)?).unwrap_or_default())
    }

    pub fn is_set(&self, key: Key) -> Option<bool> {
        let has_entries = self.entries(key).next().is_some();
        if has_entries || self.whole_maps.contains(key.name) {
            return Some(has_entries);
        }
        let value = self.get(key)?;
        Some(match (key.field.map(|field| field.kind), value.as_str()) {
            (Some(Kind::Duration), _) => self.nanoseconds(key)? != 0,
            (Some(Kind::Quantity), Some(text)) => values::quantity(text) != Some(0.0),
            (None, Some(text)) if key.flag().is_some_and(flags::is_bare) => flags::boolean(text)? == true,
            _ => !values::is_zero(&value),
        })
    }

    pub fn list(&self, key: Key) -> Option<Vec<String>> {
        Some(
            self.get(key)?
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|item| Some(item.as_str()?.to_owned()))
                .collect(),
        )
    }

    /// What `kubeReserved` and `systemReserved` take together, in the resource's own unit.
    pub fn reserved(&self, resource: &str) -> f64 {
        let maps = keys!["kubeReserved", "systemReserved"].into_iter();
        maps.filter_map(|map| values::quantity(self.entry(map, resource)??)).sum()
    }

    /// How many `reservedSystemCPUs` names, if any. It may name one twice.
    pub fn reserved_cpus(&self) -> Option<u64> {
        let mut ranges = values::cpu_list(&self.text(key!("reservedSystemCPUs"))?)?;
        ranges.sort_by_key(|cpus| *cpus.start());
        let (mut count, mut counted_up_to) = (0, 0);
        for cpus in ranges {
            let end = u64::from(*cpus.end()) + 1;
            count += end.saturating_sub(u64::from(*cpus.start()).max(counted_up_to));
            counted_up_to = end.max(counted_up_to);
        }
        Some(count)
    }

    /// The entries of a map that are known to be there.
    pub fn entries(&self, map: Key) -> impl Iterator<Item = (&str, &Value)> {
        self.within(values::path(&[map.name])).filter_map(|(path, value)| match &path[..] {
            [_, key] => Some((key.as_str(), value)),
            _ => None,
        })
    }

    /// `Some(None)` where the entry is known to be absent.
    pub fn entry(&self, map: Key, key: &str) -> Option<Option<&str>> {
        let found = self.config.get(&values::path(&[map.name, key]));
        found.map(Value::as_str).or((self.complete || self.whole_maps.contains(map.name)).then_some(None))
    }

    pub fn gate(&self, name: &str) -> Option<bool> {
        let set = |name: &str| self.config.get(&values::path(&[GATES, name]))?.as_bool();
        let by_default = self.default_gates && set("AllAlpha").or(set("AllBeta")).is_none();
        set(name).or_else(|| {
            let (row, minor) = tables::GATES.row(name).zip(self.minor)?;
            row.default_in(minor).filter(|_| by_default || row.is_locked_in(minor))
        })
    }

    /// Whether the two are known to differ in `name`.
    pub fn differs(&self, other: &Self, key: Key) -> bool {
        let path = values::dotted(key.name);
        let same = |a: &Value, b: &Value| values::is_zero(a) && values::is_zero(b) || values::same(&path, a, b);
        self.get(key).zip(other.get(key)).is_some_and(|(a, b)| !same(&a, &b))
            || self.entries(key).ne(other.entries(key))
    }
}
