//! What an upgrade changes on a node by itself: the defaults that differ between two versions, of what the node
//! leaves unset.

use serde_json::Value;

use super::defaults::{self, EVICTION_HARD};
use super::effective::Effective;
use super::requirements::FAILS_ON_CGROUP_V1_SINCE;
use super::tables::{FIELDS, GATES};
use super::version::KubeletVersion;
use super::{fields, values};
use crate::files::Os;

#[derive(Clone, Debug, PartialEq)]
pub struct MovedDefault {
    /// As a NodeConfig names it, such as `config.kubeAPIQPS` or `featureGates.NodeSwap`.
    pub name: String,
    /// Null where the version has no such default.
    pub from: Value,
    pub to: Value,
}

/// A field, and its default as JSON from each minor version on.
type History = (&'static str, &'static [(u32, &'static str)]);

/// From `pkg/kubelet/apis/config/v1beta1/defaults.go`.
const ANYWHERE: [History; 4] = [
    ("eventBurst", &[(0, "10"), (27, "100")]),
    ("eventRecordQPS", &[(0, "5"), (27, "50")]),
    ("kubeAPIBurst", &[(0, "10"), (27, "100")]),
    ("kubeAPIQPS", &[(0, "5"), (27, "50")]),
];
const ON_LINUX: [History; 2] = [
    ("failCgroupV1", &[(0, "false"), (FAILS_ON_CGROUP_V1_SINCE, "true")]),
    ("memoryThrottlingFactor", &[(0, "0.8"), (27, "0.9"), (37, "null")]),
];

pub fn between(kubelet: &Effective, from: &KubeletVersion, to: &KubeletVersion) -> Vec<MovedDefault> {
    if from.minor == to.minor {
        return Vec::new();
    }
    let mut moved = config(kubelet, from.minor, to.minor);
    moved.extend(thresholds(kubelet, from, to));
    moved.extend(gates(kubelet, from.minor, to.minor));
    moved.retain(|it| it.from != it.to);
    moved
}

fn config(kubelet: &Effective, from: u32, to: u32) -> Vec<MovedDefault> {
    let on_linux = ON_LINUX.iter().filter(|_| kubelet.launch.os == Os::Linux);
    let moved = |(name, history): &History| {
        let path = values::dotted(name);
        let row = FIELDS.row(path.first()?)?;
        let at = |minor| history.iter().rfind(|(since, _)| *since <= minor)?.1.parse().ok();
        let is_set = kubelet.config.get(&path).is_some_and(|leaf| {
            let is_ignored = fields::containing(&path).is_some_and(|it| defaults::reads_as_unset(it, &leaf.value));
            leaf.source.flag.is_some() || !is_ignored
        });
        (!is_set && row.is_present_in(from) && row.is_present_in(to)).then_some(())?;
        Some(MovedDefault { name: format!("config.{name}"), from: at(from)?, to: at(to)? })
    };
    ANYWHERE.iter().chain(on_linux).filter_map(moved).collect()
}

/// Whether the default thresholds apply at all depends on the version too.
fn thresholds(kubelet: &Effective, from: &KubeletVersion, to: &KubeletVersion) -> Vec<MovedDefault> {
    let is_given_whole = kubelet.command_line.value("eviction-hard").is_some() || kubelet.launch.built_in().is_some();
    if is_given_whole {
        return Vec::new();
    }
    let main = kubelet.main.as_ref().map(|main| &main.settings);
    let [old, new] = [from, to].map(|version| defaults::under(main, Some(version), kubelet.launch.os));
    let signals = defaults::thresholds(None, kubelet.launch.os).into_iter().map(|(path, _)| path);
    let unset = signals.filter(|path| {
        kubelet.config.get(path).is_none_or(|leaf| leaf.source.is_default() && leaf.source.built_into.is_none())
    });
    let moved = |path: values::Path| {
        let [from, to] = [&old, &new].map(|all| all.iter().find(|(at, _)| *at == path).map(|(_, it)| it.clone()));
        let name = format!("config.{EVICTION_HARD}.{}", path.last()?);
        Some(MovedDefault { name, from: from.unwrap_or_default(), to: to.unwrap_or_default() })
    };
    unset.filter_map(moved).collect()
}

fn gates(kubelet: &Effective, from: u32, to: u32) -> Vec<MovedDefault> {
    let set = kubelet.feature_gates();
    let moved = GATES.rows().filter_map(|row| Some((row.name, row.default_in(from)?, row.default_in(to)?)));
    let moved = moved.filter(|(name, old, new)| old != new && !set.contains_key(*name));
    moved
        .map(|(name, old, new)| MovedDefault { name: format!("featureGates.{name}"), from: old.into(), to: new.into() })
        .collect()
}
