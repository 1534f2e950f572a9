//! Values that are wrong whatever else is set.

use std::net::IpAddr;

use serde_json::Value;

use crate::api::validate::{is_label_key, is_label_value};
use crate::kubelet::fields::{self, Kind};
use crate::kubelet::settings::Setting;
use crate::kubelet::{flags, values};
use crate::refusal::{Refusal, refusal};
use crate::text::did_you_mean;

const MAX: i64 = i32::MAX as i64;

const RANGES: [(&str, i64, i64); 9] = [
    ("imageGCHighThresholdPercent imageGCLowThresholdPercent", 0, 100),
    (
        "eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS maxPods podsPerCore registryBurst registryPullQPS logging.verbosity",
        0,
        MAX,
    ),
    ("maxParallelImagePulls nodeLeaseDurationSeconds containerLogMaxWorkers", 1, MAX),
    ("containerLogMaxFiles", 2, MAX),
    ("nodeStatusMaxImages", -1, MAX),
    ("healthzPort readOnlyPort", 0, 65535),
    ("port", 1, 65535),
    ("oomScoreAdj", -1000, 1000),
    ("maxOpenFiles", 0, i64::MAX),
];

/// Durations, from the least to the most that the kubelet takes.
const SPANS: [(&str, &str, &str); 4] = [
    ("cpuCFSQuotaPeriod", "1us", "1s"),
    ("crashLoopBackOff.maxContainerRestartPeriod", "1s", "5m"),
    ("containerLogMonitorInterval", "3s", ""),
    ("imageMaximumGCAge imageMinimumGCAge shutdownGracePeriod shutdownGracePeriodCriticalPods", "0s", ""),
];

const CHOICES: [(&str, &str); 12] = [
    ("authorization.mode", "Webhook AlwaysAllow"),
    ("cgroupDriver", "systemd cgroupfs"),
    ("configMapAndSecretChangeDetectionStrategy", "Watch Cache Get"),
    ("cpuManagerPolicy", "none static"),
    (
        "enforceNodeAllocatable",
        "pods none system-reserved kube-reserved system-reserved-compressible kube-reserved-compressible",
    ),
    ("hairpinMode", "promiscuous-bridge hairpin-veth none"),
    ("logging.format", "text json"),
    ("memoryManagerPolicy", "None Static BestEffort"),
    ("memorySwap.swapBehavior", "NoSwap LimitedSwap UnlimitedSwap"),
    ("tlsMinVersion", "VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13"),
    ("topologyManagerPolicy", "none best-effort restricted single-numa-node"),
    ("topologyManagerScope", "container pod"),
];

const SIGNALS: &str = "memory.available allocatableMemory.available nodefs.available nodefs.inodesFree imagefs.available \
    imagefs.inodesFree containerfs.available containerfs.inodesFree pid.available";

/// In a config file the kubelet cannot tell a zero in these from no value, and takes its default.
const ZERO_IS_UNSET: &str = "address authentication.webhook.cacheTTL authorization.webhook.cacheAuthorizedTTL \
    authorization.webhook.cacheUnauthorizedTTL containerLogMaxSize contentType cpuManagerReconcilePeriod eventBurst \
    evictionPressureTransitionPeriod fileCheckFrequency healthzBindAddress httpCheckFrequency imageMinimumGCAge \
    kubeAPIBurst logging.flushFrequency maxOpenFiles maxPods nodeStatusReportFrequency nodeStatusUpdateFrequency podLogsDir \
    registryBurst runtimeRequestTimeout streamingConnectionIdleTimeout syncFrequency volumePluginDir volumeStatsAggPeriod";

/// The labels in Kubernetes' own namespaces that a kubelet may give its Node.
const OWN_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch beta.kubernetes.io/os \
    beta.kubernetes.io/arch beta.kubernetes.io/instance-type topology.kubernetes.io/zone topology.kubernetes.io/region \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region";

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

pub fn check(setting: &Setting, minor: Option<u32>) -> Result<(), Refusal> {
    let checked = match setting {
        Setting::Config { value: Value::Null, .. }
        | Setting::Flag { value: None, .. }
        | Setting::CloudProvider(_)
        | Setting::Service(_)
        | Setting::Path(_) => Ok(()),
        Setting::Config { path, value } => in_a_file(path, value).and_then(|()| leaf(path, value, minor)),
        Setting::Flag { name, value: Some(text) } => match fields::by_flag(name) {
            Some(field) => flags::decode(field, text)
                .map_err(|kind| format!("must be {kind}"))
                .and_then(|all| all.iter().try_for_each(|(at, value)| leaf(at, value, minor))),
            None => flag(name, text),
        },
    };
    checked.map_err(|fault| refusal!("{}: {fault}", setting.name()))
}

fn in_a_file(path: &[String], value: &Value) -> Result<(), String> {
    let is_zero = values::is_zero(value) || value.as_str().and_then(values::nanoseconds) == Some(0);
    require(!is_zero || !lists(ZERO_IS_UNSET, &path.join(".")), || {
        let flag = fields::containing(path).and_then(|field| field.flag);
        let instead = flag.map(|flag| format!(", or set args.{flag}")).unwrap_or_default();
        format!("the kubelet reads {value} as unset and takes its default; give a small value instead{instead}")
    })
}

fn leaf(path: &[String], value: &Value, minor: Option<u32>) -> Result<(), String> {
    let Some(field) = fields::containing(path) else { return Ok(()) };
    if let Some(((_, least, most), number)) =
        RANGES.iter().find(|(names, ..)| lists(names, field.name)).zip(value.as_i64())
    {
        let most_text = if *most < MAX || number > *most { format!(" and at most {most}") } else { String::new() };
        require((*least..=*most).contains(&number), || format!("must be at least {least}{most_text}"))?;
    }
    if field.name == "memoryThrottlingFactor" {
        require(value.as_f64().is_some_and(|factor| factor > 0.0 && factor <= 1.0), || {
            "must be above 0 and at most 1".to_owned()
        })?;
    }
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).try_for_each(|text| match (field.kind.is_map(), path.last()) {
        (true, Some(key)) => entry(field.name, key, text),
        _ if text.is_empty() && field.kind == Kind::Text && !lists("authorization.mode cgroupDriver", field.name) => {
            Ok(())
        }
        _ => word(field.name, text, minor),
    })
}

fn one_of(choices: &str, text: &str) -> Result<(), String> {
    let all = || choices.split_whitespace();
    require(lists(choices, text), || {
        format!("{text:?} is not one of {}{}", all().collect::<Vec<_>>().join(", "), did_you_mean(text, all()))
    })
}

fn word(field: &str, text: &str, minor: Option<u32>) -> Result<(), String> {
    if let Some((_, choices)) = CHOICES.iter().find(|(name, _)| *name == field) {
        one_of(choices, text)?;
    }
    if let Some((_, least, most)) = SPANS.iter().find(|(names, ..)| lists(names, field)) {
        let [span, from, to] = [text, least, most].map(values::nanoseconds);
        let at_most = if to.is_some() { format!(" and at most {most}") } else { String::new() };
        require(span >= from && to.is_none_or(|to| span <= Some(to)), || format!("must be at least {least}{at_most}"))?;
    }
    match field {
        "address" | "healthzBindAddress" | "clusterDNS" => address(text),
        "containerLogMaxSize" => amount(text),
        "memorySwap.swapBehavior" => {
            let gone = if minor.is_some_and(|minor| minor >= 30) { "UnlimitedSwap" } else { "NoSwap" };
            require(minor.is_none() || text != gone, || "1.30 replaced UnlimitedSwap with NoSwap".to_owned())
        }
        "reservedSystemCPUs" => {
            let number = |text: &str| text.parse::<u32>().ok();
            let is_range = |part: &str| {
                part.split_once('-')
                    .map_or(number(part).is_some(), |(a, b)| number(a).is_some() && number(a) <= number(b))
            };
            require(text.split(',').all(is_range), || "must be a list of CPUs such as 0-1,4".to_owned())
        }
        "allowedUnsafeSysctls" => {
            let name = text.replace('/', ".");
            let namespaced =
                ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue.", "net.", "user.", "kernel.domainname"];
            require(namespaced.iter().any(|prefix| name.starts_with(prefix)), || {
                format!("{text} belongs to the whole node, so the kubelet exits on it; set it in /etc/sysctl.d instead")
            })
        }
        "podLogsDir" => require(text.starts_with('/') || text.contains(':'), || "must be an absolute path".to_owned()),
        _ => Ok(()),
    }
}

fn address(text: &str) -> Result<(), String> {
    require(text.trim().parse::<IpAddr>().is_ok(), || format!("{text:?} is not an IP address"))
}

fn amount(text: &str) -> Result<(), String> {
    require(values::quantity(text).is_some_and(|amount| amount >= 0.0), || {
        format!("{text:?} is not a quantity such as 500m, 200Mi or 1Gi")
    })
}

fn entry(map: &str, key: &str, text: &str) -> Result<(), String> {
    let percentage = |text: &str| {
        let holds = text
            .strip_suffix('%')
            .and_then(|digits| digits.parse::<f64>().ok())
            .is_some_and(|n| (0.0..=100.0).contains(&n));
        require(holds, || format!("{text:?} is not a percentage from 0% to 100%"))
    };
    match map {
        "kubeReserved" | "systemReserved" => {
            one_of("cpu memory ephemeral-storage pid", key).and_then(|()| amount(text))
        }
        "qosReserved" => one_of("memory", key).and_then(|()| percentage(text)),
        "evictionSoftGracePeriod" => one_of(SIGNALS, key).and_then(|()| {
            require(values::nanoseconds(text).is_some_and(|span| span >= 0), || {
                format!("{text:?} is not a duration such as 90s")
            })
        }),
        "evictionHard" | "evictionSoft" | "evictionMinimumReclaim" => {
            one_of(SIGNALS, key)?;
            if text.ends_with('%') {
                return percentage(text);
            }
            amount(text)?;
            let is_zero = values::quantity(text) == Some(0.0) && map != "evictionMinimumReclaim";
            require(!is_zero, || "the kubelet exits on a threshold of 0; write 0% to turn it off".to_owned())
        }
        _ => Ok(()),
    }
}

fn flag(name: &str, text: &str) -> Result<(), String> {
    let mut parts = text.split(',').filter(|part| !part.is_empty());
    match name {
        "node-ip" => parts.try_for_each(address),
        "node-labels" => parts.try_for_each(|label| {
            let (key, value) = label.split_once('=').map(|(key, value)| (key.trim(), value.trim())).unwrap_or_default();
            require(is_label_key(key) && is_label_value(value), || {
                format!("{label:?} is not a label such as pool=gpu")
            })?;
            let domain = key.split_once('/').map(|(domain, _)| format!(".{domain}")).unwrap_or_default();
            let within = |zones: [&str; 2]| zones.iter().any(|zone| domain.ends_with(zone));
            let is_open =
                !within([".kubernetes.io", ".k8s.io"]) || within([".kubelet.kubernetes.io", ".node.kubernetes.io"]);
            require(is_open || lists(OWN_LABELS, key), || {
                format!("the kubelet exits on {key}; set it with `kubectl label node`")
            })
        }),
        _ => Ok(()),
    }
}
