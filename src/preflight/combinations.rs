//! Settings that the kubelet rejects together. A rule says nothing where a value that it needs is unknown.

use super::view::View;
use crate::kubelet::settings::GATES;
use crate::kubelet::tables;

/// Fields that the kubelet exits on while their gate is off.
const GATED: [(&str, &str); 9] = [
    ("crashLoopBackOff.maxContainerRestartPeriod", "KubeletCrashLoopBackOffMax"),
    ("enableSystemLogQuery", "NodeLogQuery"),
    ("imageMaximumGCAge", "ImageMaximumGCAge"),
    ("imagePullCredentialsVerificationPolicy", "KubeletEnsureSecretPulledImages"),
    ("memorySwap.swapBehavior", "NodeSwap"),
    ("seccompDefault", "SeccompDefault"),
    ("serverTLSBootstrap", "RotateKubeletServerCertificate"),
    ("shutdownGracePeriod", "GracefulNodeShutdown"),
    ("shutdownGracePeriodByPodPriority", "GracefulNodeShutdownBasedOnPodPriority"),
];

/// The first needs the second.
const NEEDS: [(&str, &str); 4] = [
    ("systemCgroups", "cgroupRoot"),
    ("enableSystemLogQuery", "enableSystemLogHandler"),
    ("--image-credential-provider-config", "--image-credential-provider-bin-dir"),
    ("--exit-on-lock-contention", "--lock-file"),
];

const EXCLUDES: [(&str, &str); 3] = [
    ("reservedSystemCPUs", "systemReservedCgroup"),
    ("reservedSystemCPUs", "kubeReservedCgroup"),
    ("shutdownGracePeriodByPodPriority", "shutdownGracePeriod"),
];

const RULES: [fn(&View) -> Option<String>; 12] = [
    |view| {
        let (low, high) = (view.number("imageGCLowThresholdPercent")?, view.number("imageGCHighThresholdPercent")?);
        (low >= high).then(|| {
            format!("imageGCLowThresholdPercent ({low}) must be less than imageGCHighThresholdPercent ({high})")
        })
    },
    |view| {
        let oldest = view.nanoseconds("imageMaximumGCAge").filter(|age| *age > 0)?;
        (oldest <= view.nanoseconds("imageMinimumGCAge")?)
            .then(|| "imageMaximumGCAge must be above imageMinimumGCAge".to_owned())
    },
    |view| {
        (view.nanoseconds("shutdownGracePeriodCriticalPods")? > view.nanoseconds("shutdownGracePeriod")?)
            .then(|| "shutdownGracePeriodCriticalPods is part of shutdownGracePeriod, and cannot be longer".to_owned())
    },
    |view| {
        (view.number("maxParallelImagePulls")? > 1 && view.is_set("serializeImagePulls")?)
            .then(|| "maxParallelImagePulls above 1 needs serializeImagePulls: false".to_owned())
    },
    |view| {
        let enforced = view.list("enforceNodeAllocatable")?;
        (enforced.iter().any(|what| what != "none") && !view.is_set("cgroupsPerQOS")?)
            .then(|| "without cgroupsPerQOS, enforceNodeAllocatable must be [none]".to_owned())
    },
    |view| {
        let enforced = view.list("enforceNodeAllocatable")?;
        (enforced.len() > 1 && enforced.iter().any(|what| what == "none"))
            .then(|| "enforceNodeAllocatable takes nothing beside none".to_owned())
    },
    |view| {
        let enforced = view.list("enforceNodeAllocatable")?;
        [("kube-reserved", "kubeReservedCgroup"), ("system-reserved", "systemReservedCgroup")]
            .into_iter()
            .find(|(what, cgroup)| {
                enforced.iter().any(|one| one.starts_with(what)) && view.is_set(cgroup) == Some(false)
            })
            .map(|(what, cgroup)| format!("{what} in enforceNodeAllocatable needs {cgroup}"))
    },
    |view| {
        let mut thresholds = view.entries("evictionSoft").filter(|(_, level)| *level != "0%" && *level != "100%");
        let (signal, _) = thresholds.find(|(signal, _)| view.entry("evictionSoftGracePeriod", signal) == Some(None))?;
        Some(format!("evictionSoft.{signal} needs evictionSoftGracePeriod.{signal}"))
    },
    |view| {
        let reserves = |map| Some(view.entry(map, "cpu")?.and_then(crate::kubelet::values::quantity) > Some(0.0));
        let has_none =
            !view.is_set("reservedSystemCPUs")? && !reserves("kubeReserved")? && !reserves("systemReserved")?;
        (view.text("cpuManagerPolicy")? == "static" && has_none).then(|| {
            "cpuManagerPolicy static needs reservedSystemCPUs, or cpu in kubeReserved or systemReserved".to_owned()
        })
    },
    |view| {
        (view.text("memoryManagerPolicy")? == "Static" && !view.is_set("reservedMemory")?)
            .then(|| "memoryManagerPolicy Static needs reservedMemory".to_owned())
    },
    |view| {
        (view.nanoseconds("cpuCFSQuotaPeriod")? != 100_000_000 && !view.gate("CustomCPUCFSQuotaPeriod")?)
            .then(|| "cpuCFSQuotaPeriod needs the feature gate CustomCPUCFSQuotaPeriod".to_owned())
    },
    |view| {
        let provider = view.text("--cloud-provider").filter(|name| !name.is_empty() && name != "external")?;
        view.gate("DisableCloudProviders")?.then(|| {
            format!("the in-tree cloudProvider {provider} needs the feature gate DisableCloudProviders: false")
        })
    },
];

pub fn faults(view: &View) -> Vec<String> {
    let (is_set, is_unset) = (|name| view.is_set(name) == Some(true), |name| view.is_set(name) == Some(false));
    let gated = GATED.iter().filter(|(field, gate)| is_set(field) && view.gate(gate) == Some(false));
    let needs = NEEDS
        .iter()
        .filter(|(first, second)| is_set(first) && is_unset(second) && view.text(first).as_deref() != Some("false"));
    let excludes = EXCLUDES.iter().filter(|(first, second)| is_set(first) && is_set(second));
    let mut faults: Vec<String> = RULES.iter().filter_map(|rule| rule(view)).collect();
    faults.extend(gated.map(|(field, gate)| format!("{field} needs the feature gate {gate}")));
    faults.extend(needs.map(|(first, second)| format!("{first} needs {second}")));
    faults.extend(excludes.map(|(first, second)| format!("{first} and {second} exclude each other")));
    faults.extend(shared_port(view).into_iter().chain(gate_dependency(view)));
    faults.into_iter().map(|fault| format!("{fault}, or the kubelet exits")).collect()
}

fn shared_port(view: &View) -> Option<String> {
    let pairs = [("port", "healthzPort"), ("port", "readOnlyPort"), ("healthzPort", "readOnlyPort")];
    let (a, b) = pairs
        .into_iter()
        .find(|(a, b)| view.number(a).is_some_and(|port| port != 0 && Some(port) == view.number(b)))?;
    Some(format!("{a} and {b} must differ"))
}

fn gate_dependency(view: &View) -> Option<String> {
    let minor = view.minor.filter(|_| view.entries(GATES).next().is_some())?;
    tables::GATES.rows().find_map(|row| {
        let off = row.needs_in(minor).find(|need| view.gate(need) == Some(false))?;
        view.gate(row.name)?
            .then(|| format!("the feature gate {} needs {off}, so both must be on or {0} off", row.name))
    })
}
