//! The kubelet's defaults: those that depend on other settings, and so can change when nobody asked,
//! and some that never move.

use serde_json::{Map, Value, json};

use super::fields::{Field, Kind};
use super::values::{self, Path, path};
use super::version::KubeletVersion;
use crate::files::Os;

pub const EVICTION_HARD: &str = "evictionHard";
/// The kubelet acts on it as it loads its main config, before any drop-in or flag.
pub const MERGE_THRESHOLDS: &str = "mergeDefaultEvictionSettings";

/// As JSON. These are the ones that are not zero and that preflight needs.
const FIXED: [(&str, &str); 19] = [
    ("--root-dir", "\"/var/lib/kubelet\""),
    ("address", "\"0.0.0.0\""),
    ("cgroupDriver", "\"cgroupfs\""),
    ("cgroupsPerQOS", "true"),
    ("containerRuntimeEndpoint", "\"unix:///run/containerd/containerd.sock\""),
    ("cpuCFSQuotaPeriod", "\"100ms\""),
    ("cpuManagerPolicy", "\"none\""),
    ("enableServer", "true"),
    ("enableSystemLogHandler", "true"),
    ("enforceNodeAllocatable", "[\"pods\"]"),
    ("healthzPort", "10248"),
    ("imageGCHighThresholdPercent", "85"),
    ("imageGCLowThresholdPercent", "80"),
    ("imageMinimumGCAge", "\"2m\""),
    ("maxPods", "110"),
    ("memoryManagerPolicy", "\"None\""),
    ("port", "10250"),
    ("topologyManagerPolicy", "\"none\""),
    ("topologyManagerScope", "\"container\""),
];

/// The sysctls that the kubelet sets at each start, unless `protectKernelDefaults` makes it exit on any other value.
/// Each says whether the kernel boots with another.
pub const KERNEL: [(&str, &str, bool); 6] = [
    ("vm.overcommit_memory", "1", true),
    ("vm.panic_on_oom", "0", false),
    ("kernel.panic", "10", true),
    ("kernel.panic_on_oops", "1", true),
    ("kernel.keys.root_maxkeys", "1000000", false),
    ("kernel.keys.root_maxbytes", "25000000", false),
];

pub fn fixed(name: &str) -> Option<Value> {
    FIXED.iter().find(|(known, _)| *known == name).and_then(|(_, json)| json.parse().ok())
}

/// In a config file the kubelet cannot tell a zero in these from no value, and takes its default.
const ZERO_IS_UNSET: &str = "address authentication.webhook.cacheTTL authorization.mode \
    authorization.webhook.cacheAuthorizedTTL authorization.webhook.cacheUnauthorizedTTL cgroupDriver containerLogMaxSize \
    contentType cpuManagerReconcilePeriod eventBurst evictionPressureTransitionPeriod fileCheckFrequency \
    healthzBindAddress httpCheckFrequency imageMinimumGCAge kubeAPIBurst logging.flushFrequency maxOpenFiles maxPods \
    nodeLeaseDurationSeconds nodeStatusReportFrequency nodeStatusUpdateFrequency podLogsDir port registryBurst \
    runtimeRequestTimeout streamingConnectionIdleTimeout syncFrequency volumePluginDir volumeStatsAggPeriod";

/// Whether the kubelet takes its default in place of this value in a config file.
pub fn reads_as_unset(field: &Field, value: &Value) -> bool {
    let is_duration = matches!(field.kind, Kind::Duration | Kind::DurationOrNanos);
    let is_zero = values::is_zero(value) || is_duration && value.as_str().and_then(values::nanoseconds) == Some(0);
    // The kubelet registers the flags of these after it has loaded the file, with a fixed default that it writes back.
    let is_reset = field.name.ends_with(".splitStream") && *value == Value::Bool(true);
    is_reset || is_zero && ZERO_IS_UNSET.split_whitespace().any(|name| name == field.name)
}

/// The defaults in force under a main config file with these settings, or with no `--config`.
/// An unknown version counts as the newest.
pub fn under(main: Option<&Map<String, Value>>, version: Option<&KubeletVersion>, os: Os) -> Vec<(Path, Value)> {
    let minor = version.map_or(u32::MAX, |version| version.minor);
    let set = |key: &str| main?.get(key).filter(|value| !value.is_null());
    let legacy = main.is_none();
    let update_frequency =
        set("nodeStatusUpdateFrequency").filter(|value| value.as_str().and_then(values::nanoseconds) != Some(0));
    let parallel_pulls = set("maxParallelImagePulls").and_then(Value::as_i64).unwrap_or(1);
    let mut defaults = vec![
        (path(&["authentication", "anonymous", "enabled"]), json!(legacy)),
        (path(&["authentication", "webhook", "enabled"]), json!(!legacy)),
        (path(&["authorization", "mode"]), json!(if legacy { "AlwaysAllow" } else { "Webhook" })),
        (path(&["readOnlyPort"]), json!(if legacy { 10255 } else { 0 })),
        (path(&["nodeStatusReportFrequency"]), update_frequency.cloned().unwrap_or(json!("5m"))),
        (path(&["serializeImagePulls"]), json!(parallel_pulls < 2)),
    ];
    let merges = minor >= 33 && set(MERGE_THRESHOLDS) == Some(&json!(true));
    let has_thresholds = if legacy { minor < 26 } else { set(EVICTION_HARD).is_none() || merges };
    if has_thresholds {
        defaults.extend(thresholds(version, os));
    }
    defaults
}

/// The default `evictionHard`.
pub fn thresholds(version: Option<&KubeletVersion>, os: Os) -> Vec<(Path, Value)> {
    let minor = version.map_or(u32::MAX, |version| version.minor);
    let all = [
        ("memory.available", if os == Os::Windows && minor >= 31 { "500Mi" } else { "100Mi" }, 0),
        ("nodefs.available", "10%", 0),
        ("nodefs.inodesFree", "5%", 0),
        ("imagefs.available", "15%", 0),
        ("imagefs.inodesFree", "5%", 30),
    ];
    let known = all
        .into_iter()
        .filter(|(signal, _, since)| minor >= *since && (os == Os::Linux || !signal.ends_with("inodesFree")));
    known.map(|(signal, level, _)| (path(&[EVICTION_HARD, signal]), json!(level))).collect()
}

/// With any `--config-dir`, the kubelet passes its main config through JSON that omits empty lists,
/// and then fills in defaults again. This is the one list whose default is not empty.
pub fn lost_to_config_dir(main: &Map<String, Value>) -> Option<(Path, Value)> {
    let key = "enforceNodeAllocatable";
    (main.get(key) == Some(&json!([]))).then(|| (path(&[key]), json!(["pods"])))
}
