//! Settings that the kubelet rejects together. A rule says nothing where a value that it needs is unknown.

use std::collections::BTreeSet;

use super::fault::Fault;
use super::managers;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::providers::{EXTERNAL, Provider};
use crate::kubelet::tables;
use crate::kubelet::view::View;

/// Fields that the kubelet exits on while their gate is off.
const GATED: [(Key, &str); 18] = [
    (key!("cpuManagerPolicyOptions"), "CPUManagerPolicyOptions"),
    (key!("crashLoopBackOff.maxContainerRestartPeriod"), "KubeletCrashLoopBackOffMax"),
    (key!("defaultPodSysctls"), "DefaultPodSysctls"),
    (key!("enableSystemLogQuery"), "NodeLogQuery"),
    (key!("imageMaximumGCAge"), "ImageMaximumGCAge"),
    (key!("imagePullCredentialsVerificationPolicy"), "KubeletEnsureSecretPulledImages"),
    (key!("logging.options.json.infoBufferSize"), "LoggingAlphaOptions"),
    (key!("logging.options.json.splitStream"), "LoggingAlphaOptions"),
    (key!("logging.options.text.infoBufferSize"), "LoggingAlphaOptions"),
    (key!("logging.options.text.splitStream"), "LoggingAlphaOptions"),
    (key!("memorySwap.swapBehavior"), "NodeSwap"),
    (key!("preloadedImagesVerificationAllowlist"), "KubeletEnsureSecretPulledImages"),
    (key!("seccompDefault"), "SeccompDefault"),
    (key!("serverTLSBootstrap"), "RotateKubeletServerCertificate"),
    (key!("shutdownGracePeriod"), "GracefulNodeShutdown"),
    (key!("shutdownGracePeriodByPodPriority"), "GracefulNodeShutdownBasedOnPodPriority"),
    (key!("shutdownGracePeriodCriticalPods"), "GracefulNodeShutdown"),
    (key!("topologyManagerPolicyOptions"), "TopologyManagerPolicyOptions"),
];

/// The same, for one value of a field.
const GATED_VALUES: [(Key, &str, &str); 6] = [
    (key!("logging.format"), "json", "LoggingBetaOptions"),
    (key!("memoryReservationPolicy"), "TieredReservation", "MemoryQoS"),
    (key!("topologyManagerPolicy"), "best-effort", "TopologyManager"),
    (key!("topologyManagerPolicy"), "restricted", "TopologyManager"),
    (key!("topologyManagerPolicy"), "single-numa-node", "TopologyManager"),
    (key!("topologyManagerScope"), "pod", "TopologyManager"),
];

/// Earlier kubelets check `userNamespaces.idsPerPod`, and some of them then go on with the default.
pub const IDS_PER_POD_SINCE: u32 = 35;

/// The first needs the second.
const NEEDS: [(Key, Key); 7] = [
    (key!("tlsCertFile"), key!("tlsPrivateKeyFile")),
    (key!("tlsPrivateKeyFile"), key!("tlsCertFile")),
    (key!("systemCgroups"), key!("cgroupRoot")),
    (key!("enableSystemLogQuery"), key!("enableSystemLogHandler")),
    (key!("--image-credential-provider-config"), key!("--image-credential-provider-bin-dir")),
    (key!("--image-credential-provider-bin-dir"), key!("--image-credential-provider-config")),
    (key!("--exit-on-lock-contention"), key!("--lock-file")),
];

const EXCLUDES: [(Key, Key); 3] = [
    (key!("reservedSystemCPUs"), key!("systemReservedCgroup")),
    (key!("reservedSystemCPUs"), key!("kubeReservedCgroup")),
    (key!("shutdownGracePeriodByPodPriority"), key!("shutdownGracePeriod")),
];

const RULES: &[fn(&View) -> Option<String>] = &[
    |view| {
        let (low, high) =
            (view.number(key!("imageGCLowThresholdPercent"))?, view.number(key!("imageGCHighThresholdPercent"))?);
        (low >= high).then(|| {
            format!("imageGCLowThresholdPercent ({low}) must be less than imageGCHighThresholdPercent ({high})")
        })
    },
    |view| {
        let oldest = view.nanoseconds(key!("imageMaximumGCAge")).filter(|age| *age > 0)?;
        (oldest <= view.nanoseconds(key!("imageMinimumGCAge"))?)
            .then(|| "imageMaximumGCAge must be above imageMinimumGCAge".to_owned())
    },
    |view| {
        (view.nanoseconds(key!("shutdownGracePeriodCriticalPods"))? > view.nanoseconds(key!("shutdownGracePeriod"))?)
            .then(|| "shutdownGracePeriodCriticalPods is part of shutdownGracePeriod, and cannot be longer".to_owned())
    },
    |view| {
        (view.number(key!("maxParallelImagePulls"))? > 1 && view.is_set(key!("serializeImagePulls"))?)
            .then(|| "maxParallelImagePulls above 1 needs serializeImagePulls: false".to_owned())
    },
    |view| {
        let takes_none = view.minor.is_none_or(|minor| minor >= 31);
        let enforces = view.list(key!("enforceNodeAllocatable"))?.iter().any(|what| what != "none" || !takes_none);
        let empty = if view.minor >= Some(31) { "[none]" } else { "empty" };
        (enforces && !view.is_set(key!("cgroupsPerQOS"))?)
            .then(|| format!("without cgroupsPerQOS, enforceNodeAllocatable must be {empty}"))
    },
    |view| {
        let (enforced, mut seen) = (view.list(key!("enforceNodeAllocatable"))?, BTreeSet::new());
        let twice =
            enforced.iter().map(|what| what.trim_end_matches("-compressible")).find(|what| !seen.insert(*what))?;
        (view.minor? >= 31).then(|| format!("enforceNodeAllocatable takes {twice} only once"))
    },
    |view| {
        let enforced = view.list(key!("enforceNodeAllocatable"))?;
        (enforced.len() > 1 && enforced.iter().any(|what| what == "none"))
            .then(|| "enforceNodeAllocatable takes nothing beside none".to_owned())
    },
    |view| {
        let enforced = view.list(key!("enforceNodeAllocatable"))?;
        [("kube-reserved", key!("kubeReservedCgroup")), ("system-reserved", key!("systemReservedCgroup"))]
            .into_iter()
            .find(|(what, cgroup)| {
                enforced.iter().any(|one| one.starts_with(what)) && view.is_set(*cgroup) == Some(false)
            })
            .map(|(what, cgroup)| format!("{what} in enforceNodeAllocatable needs {cgroup}"))
    },
    |view| {
        let enforced = view.list(key!("enforceNodeAllocatable"))?;
        let lacks = |(what, map): &(&str, Key)| {
            enforced.iter().any(|one| one.starts_with(what)) && view.is_set(*map) == Some(false)
        };
        let (what, map) = [("kube-reserved", key!("kubeReserved")), ("system-reserved", key!("systemReserved"))]
            .into_iter()
            .find(lacks)?;
        Some(format!("{what} in enforceNodeAllocatable needs an amount in {map}"))
    },
    |view| {
        let mut thresholds = view.entries(key!("evictionSoft")).filter(|(_, level)| *level != "0%" && *level != "100%");
        let (signal, _) =
            thresholds.find(|(signal, _)| view.entry(key!("evictionSoftGracePeriod"), signal) == Some(None))?;
        Some(format!("evictionSoft.{signal} needs evictionSoftGracePeriod.{signal}"))
    },
    |view| {
        (view.text(key!("logging.format"))? == "json" && view.is_set(key!("logging.vmodule"))?)
            .then(|| "logging.vmodule (--vmodule) needs the logging format text".to_owned())
    },
    |view| {
        let is_traced = keys!["tracing.endpoint", "tracing.samplingRatePerMillion"]
            .iter()
            .any(|name| view.get(*name).is_some_and(|value| !value.is_null()));
        (is_traced && !view.gate("KubeletTracing")?).then(|| "tracing needs the feature gate KubeletTracing".to_owned())
    },
    |view| {
        let policy = view.text(key!("imagePullCredentialsVerificationPolicy"))?;
        (view.is_set(key!("preloadedImagesVerificationAllowlist"))? && policy != "NeverVerifyAllowlistedImages").then(|| {
            "preloadedImagesVerificationAllowlist needs imagePullCredentialsVerificationPolicy NeverVerifyAllowlistedImages"
                .to_owned()
        })
    },
    |view| {
        let ciphers = view.list(key!("tlsCipherSuites")).filter(|ciphers| !ciphers.is_empty())?;
        let suits_http2 = ciphers.iter().any(|it| it.starts_with("TLS_ECDHE_") && it.ends_with("_AES_128_GCM_SHA256"));
        let are_used = view.text(key!("tlsMinVersion")).is_none_or(|least| least != "VersionTLS13")
            && view.is_set(key!("enableServer")) != Some(false);
        (are_used && !suits_http2).then(|| {
            "for HTTP/2, tlsCipherSuites must hold TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 or its ECDSA twin".to_owned()
        })
    },
    |view| {
        (view.get(key!("kubeAPIBurst"))? == 0 && view.get(key!("kubeAPIQPS"))? != 0)
            .then(|| "kubeAPIBurst must be above zero while kubeAPIQPS is".to_owned())
    },
    |view| {
        let bit = |name, default| Some(view.get(name)?.as_i64().unwrap_or(default));
        let are_one = bit(key!("iptablesDropBit"), 15)? == bit(key!("iptablesMasqueradeBit"), 14)?;
        (are_one && view.minor? < 28 && view.get(key!("makeIPTablesUtilChains")).is_none_or(|makes| makes != false))
            .then(|| "iptablesDropBit and iptablesMasqueradeBit must differ".to_owned())
    },
    |view| {
        let ids = view
            .number(key!("userNamespaces.idsPerPod"))
            .filter(|ids| *ids > 0 && view.minor >= Some(IDS_PER_POD_SINCE))?;
        let room = ((1 << 32) / ids - 1).max(0);
        (view.number(key!("maxPods"))? > room && view.gate("UserNamespacesSupport") != Some(false))
            .then(|| format!("userNamespaces.idsPerPod leaves ids for {room} pods, and maxPods must be no higher"))
    },
    |view| {
        // The former default passes, since tools wrote it into config files.
        let is_own = view.get(key!("memoryThrottlingFactor"))?.as_f64()? != 0.9;
        (is_own && view.minor? >= 37 && !view.gate("MemoryQoS")?)
            .then(|| "memoryThrottlingFactor needs the feature gate MemoryQoS".to_owned())
    },
    |view| view.is_set(key!("runOnce"))?.then(|| "runOnce must be false".to_owned()),
    |view| {
        let is_pair = view.text(key!("--node-ip"))?.split(',').filter(|address| !address.is_empty()).count() > 1;
        let pair = "a pair of addresses in --node-ip";
        match (view.text(key!("--cloud-provider")).filter(|name| is_pair && !name.is_empty())?.as_str(), view.minor) {
            (EXTERNAL, Some(..27)) => Some(format!("before 1.27, {pair} needs a node with no cloud provider")),
            (EXTERNAL, _) => (!view.gate("CloudDualStackNodeIPs")?).then(|| {
                format!("with an external cloud provider, {pair} needs the feature gate CloudDualStackNodeIPs")
            }),
            _ => Some(format!("{pair} needs an external cloud provider or none")),
        }
    },
    |view| {
        (view.nanoseconds(key!("cpuCFSQuotaPeriod"))? != 100_000_000 && !view.gate("CustomCPUCFSQuotaPeriod")?)
            .then(|| "cpuCFSQuotaPeriod needs the feature gate CustomCPUCFSQuotaPeriod".to_owned())
    },
    |view| {
        let provider = view.text(key!("--cloud-provider")).filter(|name| !name.is_empty() && name != EXTERNAL)?;
        view.gate("DisableCloudProviders")?.then(|| match Provider::named(&provider).map(|it| it.last_minor) {
            Some(last) if view.minor > Some(last) => {
                format!("the in-tree cloudProvider {provider} needs a kubelet no newer than 1.{last}")
            }
            _ => format!("the in-tree cloudProvider {provider} needs the feature gate DisableCloudProviders: false"),
        })
    },
];

pub fn faults(view: &View) -> Vec<String> {
    let (is_set, is_unset) =
        (|key: &Key| view.is_set(*key) == Some(true), |key: &Key| view.is_set(*key) == Some(false));
    let gated = GATED.iter().filter(|(field, gate)| is_set(field) && view.gate(gate) == Some(false));
    let has = |field: &Key, value: &str| view.text(*field).is_some_and(|set| set == value);
    let gated_values =
        GATED_VALUES.iter().filter(|(field, value, gate)| has(field, value) && view.gate(gate) == Some(false));
    let needs = NEEDS.iter().filter(|(first, second)| is_set(first) && is_unset(second));
    let excludes = EXCLUDES.iter().filter(|(first, second)| is_set(first) && is_set(second));
    let mut faults: Vec<String> = RULES.iter().filter_map(|rule| rule(view)).collect();
    faults.extend(gated.map(|(field, gate)| format!("{field} needs the feature gate {gate}")));
    faults.extend(gated_values.map(|(field, value, gate)| format!("{field} {value} needs the feature gate {gate}")));
    faults.extend(needs.map(|(first, second)| format!("{first} needs {second}")));
    faults.extend(excludes.map(|(first, second)| format!("{first} and {second} exclude each other")));
    faults.extend(gate_dependencies(view).chain(managers::faults(view)));
    faults.into_iter().map(|fault| format!("{fault}, or the kubelet exits")).chain(shared_port(view)).collect()
}

fn shared_port(view: &View) -> Option<String> {
    let pairs = [
        (key!("port"), key!("healthzPort")),
        (key!("port"), key!("readOnlyPort")),
        (key!("healthzPort"), key!("readOnlyPort")),
    ];
    let (a, b) = pairs
        .into_iter()
        .find(|(a, b)| view.number(*a).is_some_and(|port| port != 0 && Some(port) == view.number(*b)))?;
    Some(Fault::Harmful(format!("exits or has no health check unless {a} and {b} differ")).to_string())
}

fn gate_dependencies(view: &View) -> impl Iterator<Item = String> {
    let minor = view.minor.filter(|_| view.is_set(key!("featureGates")) == Some(true));
    minor.into_iter().flat_map(|minor| tables::GATES.rows().map(move |row| (row, minor))).filter_map(|(row, minor)| {
        let off = row.needs_in(minor).find(|need| view.gate(need) == Some(false))?;
        view.gate(row.name)?
            .then(|| format!("the feature gate {} needs {off}, so both must be on or {0} off", row.name))
    })
}
