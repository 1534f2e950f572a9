//! What differs, in effect, between two sets of a kubelet's files.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::api::paths::BindMount;
use crate::kubelet::effective::Effective;
use crate::kubelet::fields;
use crate::kubelet::index::SettingIndex;
use crate::kubelet::secrets::show;
use crate::kubelet::settings::{PathSetting, Setting, config_name};
use crate::kubelet::values::{self, overlap};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// As a NodeConfig would name it.
    pub name: String,
    /// Null where nothing sets it.
    pub from: Value,
    pub to: Value,
    #[serde(skip)]
    pub setting: Setting,
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let side = |value: &Value| if value.is_null() { "unset".to_owned() } else { show(&self.name, value) };
        write!(f, "{}: {} -> {}", self.name, side(&self.from), side(&self.to))
    }
}

pub fn between(old: &Effective, new: &Effective) -> Vec<Change> {
    let mut changes = Vec::new();
    let (old_flags, new_flags) = (old.flag_only_values(), new.flag_only_values());
    for name in old_flags.keys().chain(new_flags.keys()).collect::<BTreeSet<_>>() {
        let (from, to) = (old_flags.get(name).cloned(), new_flags.get(name).cloned());
        if from != to {
            let setting = Setting::Flag { name: name.clone(), value: to.clone() };
            changes.push(Change { name: format!("args.{name}"), from: from.into(), to: to.into(), setting });
        }
    }
    for path in old.config.keys().chain(new.config.keys()).collect::<BTreeSet<_>>() {
        let [from, to] = [old, new].map(|side| side.config.get(path).map_or(Value::Null, |leaf| leaf.value.clone()));
        if !values::same(path, &from, &to) {
            let setting = Setting::Config { path: path.clone(), value: to.clone() };
            changes.push(Change { name: config_name(path), from, to, setting });
        }
    }
    let [old, new] = [old, new].map(|side| side.launch.container.as_ref().map_or(&[][..], |it| &it.mounts));
    for target in old.iter().chain(new).map(|mount| &mount.target).collect::<BTreeSet<_>>() {
        let [from, to] = [old, new].map(|side| side.iter().rfind(|it| it.target == *target).map(ToString::to_string));
        if from != to {
            let setting =
                Setting::Path(PathSetting::Bind(BindMount { host_path: target.clone(), ..BindMount::default() }));
            changes.push(Change { name: format!("mounts.{target}"), from: from.into(), to: to.into(), setting });
        }
    }
    changes
}

impl Change {
    /// Whether it follows from one of the settings. Removing a flag also moves that flag's field.
    pub fn is_asked_for(&self, settings: &[Setting]) -> bool {
        let through_flag = |(flag, _): (&str, _)| {
            let paths = fields::by_flag(flag).map(|field| field.path()).zip(self.setting.config_path());
            paths.is_some_and(|(a, b)| overlap(&a, &b))
        };
        let is_a_mount = |setting: &Setting| setting.path().and(self.setting.path()).is_some();
        settings.iter().any(|setting| {
            setting.overlaps(&self.setting) || is_a_mount(setting) || setting.flags().into_iter().any(through_flag)
        })
    }
}

/// What differs, less what follows from one of the settings.
pub fn unasked(base: &Effective, target: &Effective, settings: &[Setting]) -> Vec<Change> {
    let (config, others): (Vec<_>, Vec<_>) =
        settings.iter().cloned().partition(|it| matches!(it, Setting::Config { .. }));
    let config = SettingIndex::of(&config);
    let mut changes = between(base, target);
    changes.retain(|change| !config.overlaps(&change.setting) && !change.is_asked_for(&others));
    changes
}

/// A warning for each undeclared value that moves.
pub fn side_effects(base: &Effective, target: &Effective, settings: &[Setting]) -> Vec<String> {
    unasked(base, target, settings)
        .into_iter()
        .filter(|change| !["args.config", "args.config-dir"].contains(&&*change.name))
        .map(|change| format!("an undeclared value follows the declared ones: {change}"))
        .collect()
}
