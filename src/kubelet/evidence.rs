//! Judges what was seen of a running kubelet: whether it has the declared settings, and whether it
//! is what its files describe.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::effective::Effective;
use super::flags::{self, CommandLine};
use super::secrets::show;
use super::settings::{Setting, config_name};
use super::{defaults, fields, values};
use crate::api::state::SettingEvidence;

/// How a kubelet's command line is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Known {
    #[default]
    FromTheProcess,
    /// An embedded kubelet shows none, so it is what the files gave when that started.
    FromTheFiles,
    /// It is what the files give now, and this one has changed since.
    NoLonger(String),
}

impl Known {
    fn evidence(&self) -> Result<&'static str, String> {
        match self {
            Self::FromTheProcess => Ok("commandLine"),
            Self::FromTheFiles => Ok("files"),
            Self::NoLonger(file) => Err(format!("{file} has changed since the kubelet started")),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ObservedKubelet {
    pub command_line: CommandLine,
    pub known: Known,
    /// The `kubeletconfig` in `/configz`, if it could be read.
    pub configz: Option<Map<String, Value>>,
    /// The `kubernetes_feature_enabled` metric, if it was read.
    pub gates: BTreeMap<String, bool>,
    /// Config files that have changed since the kubelet started, and so may not be what it loaded.
    pub newer_files: Vec<String>,
}

impl ObservedKubelet {
    /// Whether `/configz` has a value at `path`. It lists only the gates that something sets.
    pub fn names(&self, path: &[String]) -> bool {
        self.configz.as_ref().is_some_and(|configz| values::get(configz, path).is_some())
    }

    /// Whether the kubelet shows it, or its files have it.
    pub fn may_have(&self, setting: &Setting, files: &Effective) -> bool {
        files.has(setting) || are_shown(std::slice::from_ref(setting), files, self)
    }

    /// Whether nothing sets `setting` and the kubelet has it all the same.
    pub fn has_by_default(&self, setting: &Setting, files: &Effective) -> bool {
        let Setting::Config { path, value } = setting else { return false };
        // In files that have changed, somebody may just have deleted the line that the kubelet loaded.
        let was_never_set = self.newer_files.is_empty()
            || setting.gate().is_some() && !self.names(path)
            || defaults::fixed(&path.join(".")).is_some_and(|default| values::same(path, &default, value));
        was_never_set
            && !value.is_null()
            && files.within(path).next().is_none()
            && self.command_line.values() == files.command_line.values()
            && prove_config(setting, path, value, files, self).is_ok()
    }
}

pub fn parse_gates(metrics: &str) -> BTreeMap<String, bool> {
    let gate = |line: &str| {
        let (labels, value) = line.strip_prefix("kubernetes_feature_enabled{")?.rsplit_once("} ")?;
        let (name, _) = labels.split_once("name=\"")?.1.split_once('"')?;
        Some((name.to_owned(), value.trim() == "1"))
    };
    metrics.lines().filter_map(gate).collect()
}

/// What stands behind each setting, or the first one that the kubelet lacks. `files` are what the
/// kubelet would load now.
pub fn prove(settings: &[Setting], files: &Effective, seen: &ObservedKubelet) -> Result<Vec<SettingEvidence>, String> {
    let evidence = |setting: &Setting| {
        let name = setting.name();
        let found = match setting {
            Setting::Config { path, value } => prove_config(setting, path, value, files, seen),
            _ if !setting.is_the_kubelets() => Err("only the host can show it".to_owned()),
            _ => prove_flags(setting, seen),
        };
        match found {
            Ok(found) => Ok(SettingEvidence { name, evidence: found.into_iter().map(str::to_owned).collect() }),
            Err(cause) => Err(format!("{name}: {cause}")),
        }
    };
    settings.iter().map(evidence).collect()
}

/// Whether the kubelet itself shows them, and not only its files.
pub fn are_shown(settings: &[Setting], files: &Effective, seen: &ObservedKubelet) -> bool {
    let shown = prove(settings, files, seen);
    shown.is_ok_and(|all| !all.is_empty() && all.iter().all(|one| one.evidence != ["files"]))
}

fn in_configz(configz: &Map<String, Value>, path: &[String], value: &Value) -> Result<(), String> {
    let name = path.join(".");
    let is_entry = fields::containing(path).is_some_and(|field| field.kind.is_map());
    match values::get(configz, path).filter(|running| !running.is_null()) {
        Some(running) if values::same(path, value, running) => Ok(()),
        Some(running) => Err(format!("the running kubelet has {}, not {}", show(&name, running), show(&name, value))),
        // Go omits a field that is zero, but never an entry of a map.
        None if values::is_zero(value) && !is_entry => Ok(()),
        None => Err("the running kubelet does not have it".to_owned()),
    }
}

fn prove_flags(setting: &Setting, seen: &ObservedKubelet) -> Result<Vec<&'static str>, String> {
    let mut found = Vec::from_iter(seen.known.evidence());
    for (name, wanted) in setting.flags() {
        if !seen.command_line.has(name, wanted) {
            return Err(match seen.command_line.value(name) {
                Some(value) => format!("the running kubelet has --{name}={}", show(name, &value.into())),
                None => format!("the running kubelet has no --{name}"),
            });
        }
        // The kubelet may take a flag and then overrule it, as it does with the cgroup driver.
        let field = fields::by_flag(name).filter(|field| field.kind.is_scalar());
        if let (Some(field), Some(text), Some(configz)) = (field, wanted, &seen.configz)
            && values::get(configz, &field.path()).is_some()
        {
            for (path, value) in flags::decode(field, text)? {
                in_configz(configz, &path, &value)?;
            }
            found.push("configz");
        }
    }
    if found.is_empty() { seen.known.evidence().map(|_| found) } else { Ok(found) }
}

fn prove_config(
    setting: &Setting,
    path: &[String],
    value: &Value,
    files: &Effective,
    seen: &ObservedKubelet,
) -> Result<Vec<&'static str>, String> {
    if let (Some(on), Some(wanted)) = (setting.gate().and_then(|gate| seen.gates.get(gate)), value.as_bool())
        && !seen.names(path)
    {
        return if *on == wanted { Ok(vec!["metrics"]) } else { Err(format!("the running kubelet has {on}")) };
    }
    if let (Some(configz), false) = (&seen.configz, value.is_null()) {
        return in_configz(configz, path, value).map(|()| vec!["configz"]);
    }
    if !files.has(setting) {
        return Err("the kubelet's files do not have it".to_owned());
    }
    let own_flags = fields::overlapping(path).filter_map(|field| field.flag);
    for flag in own_flags.chain(["config", "config-dir"]) {
        if seen.command_line.value(flag) != files.command_line.value(flag) {
            return Err(format!("the running kubelet was started with another --{flag}"));
        }
    }
    if files.config.get(path).is_some_and(|leaf| leaf.source.flag.is_some()) {
        return seen.known.evidence().map(|evidence| vec![evidence]);
    }
    if !value.is_null() && fields::containing(path).is_none() {
        return Err("only /configz can show that the kubelet knows it, and that is closed to nodeconfig".to_owned());
    }
    match seen.newer_files.first() {
        Some(file) => Err(format!("{file} has changed since the kubelet started")),
        None => Ok(vec!["files"]),
    }
}

/// A setting in which the running kubelet and its files disagree.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// As a NodeConfig would name it.
    pub name: String,
    pub files: Value,
    pub running: Value,
    #[serde(skip)]
    pub setting: Setting,
}

/// What a restart would change even if nodeconfig wrote nothing.
pub fn differences(files: &Effective, seen: &ObservedKubelet) -> Vec<Difference> {
    let (written, running) = (files.command_line.values(), seen.command_line.values());
    let names: BTreeSet<&String> = written.keys().chain(running.keys()).collect();
    let mut found = Vec::new();
    for name in names {
        let (in_files, in_process) = (written.get(name).cloned(), running.get(name).cloned());
        if in_files != in_process {
            found.push(Difference {
                name: format!("args.{name}"),
                setting: Setting::Flag { name: name.clone(), value: in_files.clone().or(in_process.clone()) },
                files: in_files.into(),
                running: in_process.into(),
            });
        }
    }
    let Some(configz) = &seen.configz else { return found };
    for (path, leaf) in &files.config {
        // In an unchanged file, a mismatch is the kubelet's own doing: a default or a resolved path.
        let edited = leaf.source.file.as_ref().is_some_and(|file| seen.newer_files.contains(file));
        let running = values::get(configz, path).cloned().unwrap_or_default();
        let rewritten = values::is_zero(&leaf.value) && !leaf.value.is_boolean()
            || leaf.value.as_str().is_some_and(|text| {
                values::nanoseconds(text) == Some(0)
                    || running.as_str().is_some_and(|full| full.ends_with(&format!("/{text}")))
            });
        let known = fields::containing(path).is_some();
        if edited && known && !rewritten && in_configz(configz, path, &leaf.value).is_err() {
            found.push(Difference {
                name: config_name(path),
                setting: Setting::Config { path: path.clone(), value: leaf.value.clone() },
                files: leaf.value.clone(),
                running,
            });
        }
    }
    found
}
