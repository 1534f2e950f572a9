//! What only a Linux or only a Windows kubelet takes.

use super::fault::{Fault, lists};
use crate::api::selector::{NodeSelector, SelectorOperator};
use crate::files::Os;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::view::View;

/// cAdvisor's, which `kubelet.exe` lacks.
const LINUX_FLAGS: &str = "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace \
    enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval \
    housekeeping-interval log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db \
    storage-driver-host storage-driver-password storage-driver-secure storage-driver-table storage-driver-user";
const WINDOWS_FLAGS: &str = "windows-priorityclass windows-service";

const LINUX_FIELDS: [Key; 2] = keys!["singleProcessOOMKill", "userNamespaces.idsPerPod"];

/// A Windows kubelet takes these, and does nothing with them.
const IDLE_ON_WINDOWS: [Key; 10] = keys![
    "allowedUnsafeSysctls",
    "cgroupRoot",
    "kernelMemcgNotification",
    "kubeletCgroups",
    "kubeReservedCgroup",
    "memorySwap.swapBehavior",
    "protectKernelDefaults",
    "seccompDefault",
    "systemCgroups",
    "systemReservedCgroup",
];

/// The one operating system that a selector leaves, if it does.
pub fn selected(selector: &NodeSelector) -> Option<Os> {
    let is_selected = |name: &str| {
        let is_os = |key: &str| lists("kubernetes.io/os beta.kubernetes.io/os", key);
        let mut terms = selector.match_expressions.iter().filter(|term| is_os(&term.key));
        selector.match_labels.iter().all(|(key, value)| !is_os(key) || value == name)
            && terms.all(|term| match term.operator {
                SelectorOperator::In => term.values.iter().any(|value| value == name),
                SelectorOperator::NotIn => term.values.iter().all(|value| value != name),
                _ => true,
            })
    };
    match (is_selected("linux"), is_selected("windows")) {
        (true, false) => Some(Os::Linux),
        (false, true) => Some(Os::Windows),
        _ => None,
    }
}

/// What a kubelet exits on there.
pub fn faults(view: &View, os: Os) -> Vec<String> {
    let is_windows = os == Os::Windows;
    let flags = view.flag_names().filter(|flag| lists(if is_windows { LINUX_FLAGS } else { WINDOWS_FLAGS }, flag));
    let mut foreign: Vec<String> = flags.map(|flag| format!("--{flag}")).collect();
    let fields =
        LINUX_FIELDS.into_iter().filter(|name| is_windows && view.get(*name).is_some_and(|value| !value.is_null()));
    let sysctls = Some(key!("defaultPodSysctls")).filter(|map| is_windows && view.is_set(*map) == Some(true));
    foreign.extend(fields.chain(sysctls).map(|key| key.to_string()));

    let policy = if is_windows { "Static" } else { "BestEffort" };
    let has_the_manager = !is_windows || view.gate("WindowsCPUAndMemoryAffinity") == Some(true);
    if has_the_manager && view.text(key!("memoryManagerPolicy")).is_some_and(|set| set == policy) {
        foreign.push(format!("memoryManagerPolicy {policy}"));
    }
    let schemes: &[&str] = if is_windows { &["unix://"] } else { &["npipe://", "tcp://"] };
    for name in keys!["containerRuntimeEndpoint", "imageServiceEndpoint"] {
        let endpoint = view.declared_text(name).unwrap_or_default();
        foreign.extend(schemes.iter().find(|it| endpoint.starts_with(*it)).map(|scheme| format!("{scheme} in {name}")));
    }
    let advice = "leave it out, or select nodes by the label kubernetes.io/os";
    foreign.into_iter().map(|what| format!("the kubelet exits on {what} on {os:?}; {advice}")).collect()
}

/// What it starts with there, to no good.
pub fn harms(view: &View, os: Os) -> Vec<String> {
    let is_foreign = |path: &String| os == Os::Linux && !path.is_empty() && !path.starts_with('/');
    let harm =
        |path| Fault::Harmful(format!("on Linux podLogsDir {path} is a relative path; begin it with /")).to_string();
    view.declared_text(key!("podLogsDir")).filter(is_foreign).map(harm).into_iter().collect()
}

/// What has no effect there.
pub fn warnings(view: &View, os: Os) -> Vec<String> {
    if os != Os::Windows {
        return Vec::new();
    }
    let signals = keys!["evictionHard", "evictionSoft", "evictionMinimumReclaim"].into_iter().flat_map(|map| {
        let unmeasured =
            view.entries(map).filter(|(signal, _)| signal.ends_with("inodesFree") || *signal == "pid.available");
        unmeasured.map(move |(signal, _)| format!("{map}.{signal}"))
    });
    let fields = IDLE_ON_WINDOWS.iter().filter(|key| view.is_set(**key) == Some(true)).map(Key::to_string);
    signals.chain(fields).map(|name| format!("{name} has no effect on Windows")).collect()
}
