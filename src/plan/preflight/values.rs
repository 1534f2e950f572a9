//! Values that are wrong whatever else is set. Where the version is unknown, only what every version rejects is.

use serde_json::Value;

use super::fault::{Checked, Fault, lists, one_of, require};
use super::{Target, command_line, formats, managers, structures};
use crate::kubelet::defaults::reads_as_unset;
use crate::kubelet::effective::Effective;
use crate::kubelet::fields::{self, Field, Kind};
use crate::kubelet::settings::{Setting, config_name};
use crate::kubelet::{flags, values};

const MAX: i64 = i32::MAX as i64;

/// Any other whole number has 32 bits.
const RANGES: [(&str, i64, i64); 13] = [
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
    ("iptablesDropBit iptablesMasqueradeBit", 0, 31),
    ("tracing.samplingRatePerMillion", 0, 1_000_000),
    ("maxOpenFiles", 0, i64::MAX),
    ("podPidsLimit", i64::MIN, i64::MAX),
    ("userNamespaces.idsPerPod", IDS_UNIT, u32::MAX as i64),
];

const IDS_UNIT: i64 = 65536;

/// Durations, from the least to the most that the kubelet takes.
const SPANS: [(&str, &str, &str); 4] = [
    ("crashLoopBackOff.maxContainerRestartPeriod", "1s", "5m"),
    ("containerLogMonitorInterval", "3s", ""),
    ("imageMaximumGCAge", "0s", ""),
    ("logging.flushFrequency runtimeRequestTimeout syncFrequency", "1ns", ""),
];

const CHOICES: [(&str, &str); 11] = [
    ("authorization.mode", "Webhook AlwaysAllow"),
    ("configMapAndSecretChangeDetectionStrategy", "Watch Cache Get"),
    ("cpuManagerPolicy", "none static"),
    ("hairpinMode", "promiscuous-bridge hairpin-veth none"),
    (
        "imagePullCredentialsVerificationPolicy",
        "NeverVerify NeverVerifyPreloadedImages NeverVerifyAllowlistedImages AlwaysVerify",
    ),
    ("logging.format", "text json"),
    ("memoryManagerPolicy", "None Static BestEffort"),
    ("memoryReservationPolicy", "None TieredReservation"),
    ("tlsMinVersion", "VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13"),
    ("topologyManagerPolicy", "none best-effort restricted single-numa-node"),
    ("topologyManagerScope", "container pod"),
];

const SIGNALS: &str = "memory.available allocatableMemory.available nodefs.available nodefs.inodesFree imagefs.available \
    imagefs.inodesFree containerfs.available containerfs.inodesFree pid.available";

/// In a file an empty text is no value. The flags of these have no default to fall back on.
const FLAG_NEEDS_A_VALUE: &str = "authorization.mode cgroupDriver containerLogMaxSize containerRuntimeEndpoint \
    cpuManagerPolicy hairpinMode logging.format memoryManagerPolicy topologyManagerPolicy topologyManagerScope";

/// The kubelet takes a relative one from the directory of its main config, but in a drop-in from its working directory.
const PATHS: &str =
    "authentication.x509.clientCAFile resolvConf staticPodPath tlsCertFile tlsPrivateKeyFile volumePluginDir";

/// One value of a field, with what else decides how the kubelet reads it.
#[derive(Clone, Copy)]
struct Leaf<'a> {
    field: &'static Field,
    is_flag: bool,
    target: Target<'a>,
}

pub fn check(setting: &Setting, target: Target) -> Checked {
    match setting {
        Setting::Config { path, value } if !value.is_null() => leaf(path, value, false, target),
        Setting::Flag { name, value: Some(text) } => match fields::by_flag(name) {
            Some(field) => flags::decode(field, text)
                .map_err(|kind| format!("must be {kind}"))?
                .iter()
                .try_for_each(|(path, value)| leaf(path, value, true, target)),
            None => command_line::check(name, text),
        },
        _ => Ok(()),
    }
}

/// The first of a node's own values that its kubelet would exit on.
pub fn fatal(kubelet: &Effective, target: Target) -> Option<String> {
    let cause = |name: String, checked| match checked {
        Err(Fault::Fatal(cause)) => Some(format!("{name}: {cause}")),
        _ => None,
    };
    let mut set = kubelet.config.iter().filter(|(_, it)| !it.source.is_default());
    set.find_map(|(path, it)| cause(config_name(path), leaf(path, &it.value, it.source.flag.is_some(), target)))
        .or_else(|| {
            let flags = kubelet.flag_only_values();
            let mut flags = flags.iter().filter(|(name, _)| !kubelet.launch.hides(name));
            flags.find_map(|(name, text)| cause(format!("--{name}"), command_line::check(name, text)))
        })
}

fn leaf(path: &[String], value: &Value, is_flag: bool, target: Target) -> Checked {
    let Some(field) = fields::containing(path) else { return Ok(()) };
    if !is_flag && reads_as_unset(field, value) {
        let instead = field.flag.map(|flag| format!(", or set args.{flag}")).unwrap_or_default();
        return Err(Fault::Harmful(format!(
            "reads {value} as unset and takes its default; give another value{instead}"
        )));
    }
    let this = Leaf { field, is_flag, target };
    match (field.kind, value) {
        (Kind::List | Kind::ListMap, _) => structures::check(field.name, value),
        (Kind::Int, _) => value.as_i64().map_or(Ok(()), |number| this.number(number)),
        (Kind::Float, _) => require(
            value.as_f64().is_some_and(|factor| factor > 0.0 && factor <= 1.0),
            || "must be above 0 and at most 1",
        ),
        (Kind::DurationOrNanos, Value::Number(span)) => this.duration(span.as_i64().unwrap_or_default()),
        (Kind::Duration | Kind::DurationOrNanos, Value::String(text)) => {
            values::nanoseconds(text).map_or(Ok(()), |span| this.duration(span))
        }
        (Kind::Quantity, Value::String(text)) => formats::quantity(text).map(drop),
        (Kind::TextMap, Value::String(text)) => path.last().map_or(Ok(()), |key| this.entry(key, text)),
        (Kind::TextList, Value::Array(items)) => {
            items.iter().filter_map(Value::as_str).try_for_each(|item| this.word(item))
        }
        (_, Value::String(text)) if !text.is_empty() || is_flag && lists(FLAG_NEEDS_A_VALUE, field.name) => {
            this.word(text)
        }
        _ => Ok(()),
    }
}

impl Leaf<'_> {
    fn number(self, number: i64) -> Checked {
        let range = RANGES.iter().find(|(names, ..)| lists(names, self.field.name));
        let (least, most) = range.map_or((i32::MIN.into(), MAX), |(_, least, most)| (*least, *most));
        if self.field.name == "userNamespaces.idsPerPod" {
            require(number % IDS_UNIT == 0, || format!("must be a multiple of {IDS_UNIT}"))?;
        }
        require((least..=most).contains(&number), || match most < MAX || number > most {
            true => format!("must be at least {least} and at most {most}"),
            false => format!("must be at least {least}"),
        })
    }

    fn duration(self, span: i64) -> Checked {
        let within = |least: &str, most: &str| {
            let [from, to] = [least, most].map(values::nanoseconds);
            let at_most = if to.is_some() { format!(" and at most {most}") } else { String::new() };
            require(Some(span) >= from && to.is_none_or(|to| span <= to), || {
                format!("must be at least {least}{at_most}")
            })
        };
        match self.field.name {
            "cpuCFSQuotaPeriod" => within(if self.target.may_be(..26) { "1us" } else { "1ms" }, "1s"),
            "shutdownGracePeriod" | "shutdownGracePeriodCriticalPods" if span != 0 => within("1s", ""),
            "imageMinimumGCAge" => within("0s", "").map_err(|fault| fault.unchecked("an age cannot be negative")),
            name => SPANS
                .iter()
                .find(|(names, ..)| lists(names, name))
                .map_or(Ok(()), |(_, least, most)| within(least, most)),
        }
    }

    fn word(self, text: &str) -> Checked {
        let Self { field, is_flag, target } = self;
        if let Some((_, choices)) = CHOICES.iter().find(|(name, _)| *name == field.name) {
            return one_of(choices, text);
        }
        let address = || formats::address(text).map(drop);
        match field.name {
            "address" => address(),
            "healthzBindAddress" if is_flag => address(),
            "healthzBindAddress" => address().map_err(|fault| fault.unchecked("its health could not be checked")),
            "clusterDNS" => address().map_err(|fault| fault.unchecked("ignores this")),
            "cgroupDriver" => one_of("systemd cgroupfs", text).map_err(|fault| fault.unchecked("with cgroupfs")),
            "allowedUnsafeSysctls" => formats::sysctl(text, target),
            "containerLogMaxSize" => formats::log_size(text),
            "containerRuntimeEndpoint" | "imageServiceEndpoint" => formats::runtime_endpoint(text),
            "enforceNodeAllocatable" => {
                one_of(
                    "pods none system-reserved kube-reserved system-reserved-compressible kube-reserved-compressible",
                    text,
                )?;
                require(!text.ends_with("-compressible") || target.may_be(32..), || {
                    format!("{text} is new in 1.32; upgrade first")
                })
            }
            "memorySwap.swapBehavior" => {
                one_of("NoSwap LimitedSwap UnlimitedSwap", text)?;
                let is_gone =
                    text == "UnlimitedSwap" && !target.may_be(..30) || text == "NoSwap" && !target.may_be(30..);
                require(!is_gone, || "1.30 replaced UnlimitedSwap with NoSwap")
            }
            name if !is_flag && lists(PATHS, name) => formats::absolute(text),
            "podLogsDir" => formats::log_directory(text),
            "preloadedImagesVerificationAllowlist" => formats::image_pattern(text),
            "reservedSystemCPUs" => {
                require(values::cpu_list(text).is_some(), || "must be a list of CPUs such as 0-1,4")
            }
            "showHiddenMetricsForVersion" => {
                let named = text.strip_prefix("1.").and_then(|minor| minor.parse::<u16>().ok()).map(u32::from);
                require(
                    named.is_some_and(|minor| target.may_be(minor + 1..=minor + 1)),
                    || "must be the minor version before the kubelet's own, such as 1.33 for kubelet 1.34",
                )
            }
            "systemCgroups" => require(text != "/", || "cannot be the root cgroup"),
            "tlsCipherSuites" => formats::cipher(text, target),
            "tracing.endpoint" => formats::tracing_endpoint(text),
            _ => Ok(()),
        }
    }

    fn entry(self, key: &str, text: &str) -> Checked {
        let map = self.field.name;
        if map.starts_with("eviction") {
            one_of(SIGNALS, key)?;
            require(!key.starts_with("containerfs") || self.target.may_be(29..), || {
                format!("{key} is new in 1.29; upgrade first")
            })?;
        }
        match map {
            "kubeReserved" | "systemReserved" => {
                one_of("cpu memory ephemeral-storage pid", key).and_then(|()| formats::amount(text))
            }
            "defaultPodSysctls" => {
                require(!key.ends_with('*'), || "must name one sysctl, with no *")?;
                formats::sysctl(key, self.target)
            }
            "qosReserved" => {
                one_of("memory", key)?;
                let is_whole = formats::percentage(text).is_some_and(|it| it.is_ok()) && !text.contains('.');
                require(is_whole, || format!("{text:?} is not a whole percentage from 0% to 100%"))
            }
            "cpuManagerPolicyOptions" | "topologyManagerPolicyOptions" => managers::option(map, key, text, self.target),
            "evictionSoftGracePeriod" => require(values::nanoseconds(text).is_some_and(|span| span >= 0), || {
                format!("{text:?} is not a duration such as 90s")
            }),
            "evictionMinimumReclaim" => match formats::percentage(text) {
                Some(Ok(share)) => require(share > 0.0, || "the kubelet exits on 0%; write 0 to reclaim no more"),
                Some(Err(fault)) if text.trim_end_matches('%').parse().is_ok_and(|share: f64| share > 100.0) => {
                    Err(fault.unchecked("could never reclaim that much"))
                }
                Some(Err(fault)) => Err(fault),
                None => formats::amount(text),
            },
            "evictionHard" | "evictionSoft" => {
                formats::percentage(text).map(|share| share.map(drop)).unwrap_or_else(|| {
                    formats::amount(text)?;
                    require(
                        values::quantity(text) != Some(0.0),
                        || "the kubelet exits on a threshold of 0; write 0% to turn it off",
                    )
                })
            }
            _ => Ok(()),
        }
    }
}
