//! Where the kubelets differ from one another and from their own files, and which have an in-tree provider.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Group, Member, PARTICULAR, Unknown, each, grouped, sorted_out, written};
use crate::kubelet::defaults;
use crate::kubelet::evidence::differences;
use crate::kubelet::providers::Provider;
use crate::kubelet::settings::Setting;
use crate::kubelet::values::{self, Path};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub nodes: usize,
    pub differences: Vec<Spread>,
    pub unloaded: Vec<Group<Unloaded>>,
    pub in_tree: Vec<Group<InTree>>,
    pub unknown: Vec<Group<Unknown>>,
}

/// One setting's values, the commonest first.
#[derive(Debug, Serialize)]
pub struct Spread {
    pub name: String,
    pub values: Vec<Group<Running>>,
}

#[derive(Debug, Serialize)]
pub struct Running {
    pub value: Value,
}

/// A setting that a restart would change.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unloaded {
    pub name: String,
    pub difference: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InTree {
    pub provider: String,
    /// The last kubelet that has it.
    pub last_version: String,
}

struct Findings {
    /// By name, with its path if it is in the config.
    set: BTreeMap<String, (Option<Path>, Value)>,
    /// What it has where nothing sets a value.
    otherwise: Map<String, Value>,
    unloaded: Vec<Unloaded>,
    provider: String,
}

/// A setting of the host. A command may hold a credential.
fn shown(setting: &Setting) -> Value {
    match setting {
        Setting::Sysctl { value, .. } => value.as_str().into(),
        Setting::File(file) => {
            let digest = file.digest.as_ref().or(file.download.as_ref().map(|it| &it.sha256));
            format!("(content {})", digest.and_then(|it| it.get(..12)).unwrap_or_default()).into()
        }
        _ => "(declared)".into(),
    }
}

fn findings(member: &Member) -> Result<Findings, Unknown> {
    let (inventory, kubelet) = member.kubelet()?;
    let seen = inventory.seen();
    let entry = |setting: Setting| match (setting.name(), setting) {
        (name, Setting::Config { path, value }) => (name, (Some(path), value)),
        (name, other) => (name, (None, other.flags().first().and_then(|(_, value)| *value).into())),
    };
    let mut set: BTreeMap<_, _> = written(&kubelet).into_iter().map(entry).collect();
    set.extend(member.host_settings().iter().map(|setting| (setting.name(), (None, shown(setting)))));
    set.insert("version".to_owned(), (None, inventory.version().map(|version| version.to_string()).into()));
    let mut unloaded = Vec::new();
    for difference in differences(&kubelet, &seen) {
        let side = |value: &Value| if value.is_null() { "unset".to_owned() } else { value.to_string() };
        let text = format!("runs with {}; its files say {}", side(&difference.running), side(&difference.files));
        if let Setting::Flag { name, .. } = &difference.setting
            && crate::kubelet::fields::by_flag(name).is_none()
        {
            set.insert(difference.name.clone(), (None, difference.running));
        }
        unloaded.push(Unloaded { name: difference.name, difference: text });
    }
    // /configz has the last word, and without it only a file's age tells that it may not have been loaded.
    let has_configz = seen.configz.is_some();
    let mut otherwise = seen.configz.unwrap_or_default();
    for (path, value) in set.values_mut() {
        if let Some(running) = path.as_ref().and_then(|path| values::get(&otherwise, path)) {
            value.clone_from(running);
        }
    }
    if !has_configz {
        kubelet.config.iter().for_each(|(path, leaf)| values::put(&mut otherwise, path, Some(leaf.value.clone())));
        let changed = |name| Unloaded { name, difference: "has changed since the kubelet started".to_owned() };
        unloaded.extend(seen.newer_files.into_iter().map(changed));
    }
    Ok(Findings { set, otherwise, unloaded, provider: kubelet.launch.provider(&seen.command_line) })
}

fn spread(name: &str, path: Option<&Path>, known: &[(Findings, &str)]) -> Option<Spread> {
    let fixed = path.and_then(|path| defaults::fixed(&path.join("."))).unwrap_or_default();
    // Go leaves out a field that is zero, so that is the same as none. A gate that is off is not.
    let is_field =
        path.is_some_and(|path| crate::kubelet::fields::containing(path).is_some_and(|it| !it.kind.is_map()));
    let is_same = |a: &Value, b: &Value| {
        a == b
            || path.is_some_and(|path| values::same(path, a, b))
            || is_field && values::is_zero(a) && values::is_zero(b)
    };
    let (mut groups, mut places) = (Vec::<Group<Running>>::new(), BTreeMap::<String, usize>::new());
    for (findings, node) in known {
        let set = findings.set.get(name).map(|(_, value)| value);
        let value = set.or_else(|| values::get(&findings.otherwise, path?)).unwrap_or(&fixed);
        // Where every node has a value of its own, comparing each with all would take long.
        let like =
            || groups.iter().take(16).position(|group| is_same(&group.about.value, value)).unwrap_or(groups.len());
        match *places.entry(value.to_string()).or_insert_with(like) {
            place if let Some(group) = groups.get_mut(place) => group.nodes.push((*node).to_owned()),
            _ => groups.push(Group { about: Running { value: value.clone() }, nodes: vec![(*node).to_owned()] }),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    (groups.len() > 1).then(|| Spread { name: name.to_owned(), values: groups })
}

pub fn audit(members: &[Member]) -> Audit {
    let (known, unknown) = sorted_out(each(members, findings));
    let names =
        known.iter().flat_map(|(findings, _)| &findings.set).map(|(name, (path, _))| (name.as_str(), path.as_ref()));
    let mut names: BTreeMap<&str, Option<&Path>> = names.collect();
    names.retain(|name, _| !PARTICULAR.contains(name));
    let differences = names.into_iter().filter_map(|(name, path)| spread(name, path, &known)).collect();
    let in_tree = grouped(known.iter().filter_map(|(findings, node)| {
        let Provider { name, last_minor, .. } = Provider::named(&findings.provider)?;
        Some((InTree { provider: (*name).to_owned(), last_version: format!("1.{last_minor}") }, *node))
    }));
    let unloaded = grouped(known.into_iter().flat_map(|(it, node)| it.unloaded.into_iter().map(move |it| (it, node))));
    Audit { nodes: members.len(), differences, unloaded, in_tree, unknown }
}
