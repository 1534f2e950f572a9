//! What an upgrade changes on a node by itself: the defaults that differ between two versions, of what the node
//! leaves unset.

use serde_json::Value;

use super::defaults::{self, EVICTION_HARD};
use super::effective::Effective;
use super::requirements::FAILS_ON_CGROUP_V1_SINCE;
use super::tables::{FIELDS, GATES, MINORS};
use super::version::KubeletVersion;
use super::{fields, settings, values};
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
/// From `pkg/kubelet/kuberuntime/kuberuntime_container_linux.go`. It tells only on a node that had turned `NodeSwap` on.
const WITH_SWAP: History =
    ("memorySwap.swapBehavior", &[(0, "\"LimitedSwap\""), (28, "\"UnlimitedSwap\""), (30, "\"NoSwap\"")]);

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
    let swaps = kubelet.get(&[settings::GATES, "NodeSwap"]) == Some(&Value::Bool(true));
    let on_linux = ON_LINUX.iter().chain(swaps.then_some(&WITH_SWAP)).filter(|_| kubelet.launch.os == Os::Linux);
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
    let is_built_in = kubelet.within(&values::path(&[EVICTION_HARD])).any(|(_, it)| it.source.built_into.is_some());
    if is_built_in || kubelet.command_line.value("eviction-hard").is_some() {
        return Vec::new();
    }
    let main = kubelet.main.as_ref().map(|main| &main.settings);
    let [old, new] = [from, to].map(|version| defaults::under(main, Some(version), kubelet.launch.os));
    let signals = defaults::thresholds(None, kubelet.launch.os).into_iter().map(|(path, _)| path);
    let unset = signals.filter(|path| kubelet.config.get(path).is_none_or(|leaf| leaf.source.is_default()));
    let moved = |path: values::Path| {
        let [from, to] = [&old, &new].map(|all| all.iter().find(|(at, _)| *at == path).map(|(_, it)| it.clone()));
        let name = format!("config.{EVICTION_HARD}.{}", path.last()?);
        Some(MovedDefault { name, from: from.unwrap_or_default(), to: to.unwrap_or_default() })
    };
    unset.filter_map(moved).collect()
}

fn gates(kubelet: &Effective, from: u32, to: u32) -> Vec<MovedDefault> {
    let (set, [from, to]) = (kubelet.feature_gates(), [from, to].map(|minor| minor.min(*MINORS.end())));
    // These set gates by their stage, which the tables do not have.
    if set.get("AllAlpha") == Some(&true) || set.contains_key("AllBeta") {
        return Vec::new();
    }
    let moved = GATES.rows().filter_map(|row| Some((row.name, row.default_in(from)?, row.default_in(to)?)));
    let moved = moved.filter(|(name, old, new)| old != new && !set.contains_key(*name));
    moved
        .map(|(name, old, new)| MovedDefault { name: format!("featureGates.{name}"), from: old.into(), to: new.into() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::requirements::tests::{kubelet, version};

    /// Those whose name has this start, as `name from to`.
    fn moved(flags: &str, config: Option<&str>, from: &str, to: &str, start: &str) -> Vec<String> {
        let all = between(&kubelet(flags, config, from), &version(from), &version(to));
        let shown =
            all.into_iter().filter_map(|it| Some(format!("{} {} {}", it.name.strip_prefix(start)?, it.from, it.to)));
        shown.collect()
    }

    #[test]
    fn only_what_the_node_leaves_unset_moves() {
        let config = "kubeAPIBurst: 0\neventBurst: 20\nmemoryThrottlingFactor: 0.8";
        assert_eq!(
            moved("--event-qps=5", Some(config), "1.26", "1.27", "config."),
            ["kubeAPIBurst 10 100", "kubeAPIQPS 5 50"]
        );
        assert_eq!(
            moved("", Some(""), "1.34", "1.37", "config."),
            ["failCgroupV1 false true", "memoryThrottlingFactor 0.9 null"]
        );
        assert!(moved("", Some(""), "1.34.1", "1.34.3", "").is_empty());
    }

    #[test]
    fn a_kubelet_with_no_config_file_loses_its_eviction_thresholds_in_1_26() {
        let memory = "config.evictionHard.memory.available";
        assert!(moved("", None, "1.24", "1.25", memory).is_empty());
        assert_eq!(moved("", None, "1.25", "1.26", memory), [" \"100Mi\" null"]);
        assert!(moved("--eviction-hard=pid.available<5%", None, "1.25", "1.26", memory).is_empty());
    }

    #[test]
    fn a_new_threshold_comes_only_where_the_defaults_apply() {
        let thresholds = |config| moved("", Some(config), "1.29", "1.30", "config.evictionHard.");
        assert_eq!(thresholds(""), ["imagefs.inodesFree null \"5%\""]);
        assert!(thresholds("evictionHard: {memory.available: 1Gi}").is_empty());
    }

    #[test]
    fn pods_stop_swapping_in_1_30_where_they_did() {
        let swap = |flags| moved(flags, Some(""), "1.29", "1.30", "config.memorySwap.");
        assert_eq!(swap("--feature-gates=NodeSwap=true"), ["swapBehavior \"UnlimitedSwap\" \"NoSwap\""]);
        assert!(swap("").is_empty());
    }

    #[test]
    fn gates_move_if_both_versions_have_them() {
        let gate = |flags, to, name: &str| moved(flags, Some(""), "1.36", to, &format!("featureGates.{name}"));
        for to in ["1.37", "1.99"] {
            assert_eq!(gate("", to, "MemoryQoS"), [" false true"]);
        }
        assert!(gate("--feature-gates=MemoryQoS=false", "1.37", "MemoryQoS").is_empty());
        assert!(gate("", "1.37", "HugepageAwareEviction").is_empty());
    }
}
