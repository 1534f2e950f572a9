//! A kubelet admits every pod anew when it starts, and one that it rejects has failed for good. This
//! predicts that.

use std::ops::RangeInclusive;

use super::pod::Container;
use super::{NodeRecord, Pod, Workloads, amount, is_extended, pressure};
use crate::kubelet::key::{key, keys};
use crate::kubelet::version::KubeletVersion;
use crate::kubelet::view::View;

/// Each with the eviction signal that is held back from it too.
const RESOURCES: [(&str, &str); 3] =
    [("cpu", ""), ("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")];

/// The patches, by minor version, that fail to give any running container its devices again.
const LOSES_DEVICES: [(u32, RangeInclusive<u32>); 3] = [(25, 10..=13), (26, 5..=8), (27, 2..=5)];

/// Those that need no `allowedUnsafeSysctls`, each with the first minor version where that is so.
const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];

type Uses = fn(&Pod) -> bool;

/// Gates without which the kubelet rejects such a pod, or can no longer start its containers.
const GATED: [(&str, Uses); 7] = [
    ("SidecarContainers", |pod| pod.spec.init_containers.iter().any(Container::is_sidecar)),
    ("PodLevelResources", |pod| !pod.spec.resources.requests.is_empty()),
    ("UserNamespacesSupport", |pod| pod.spec.host_users.is_some()),
    ("DynamicResourceAllocation", |pod| !pod.spec.resource_claims.is_empty()),
    ("ImageVolume", |pod| pod.spec.volumes.iter().any(|volume| volume.image.is_some())),
    ("ContainerRestartRules", |pod| pod.all_containers().any(|it| !it.restart_policy_rules.is_empty())),
    ("AppArmor", |pod| {
        let contexts = pod.all_containers().map(|it| &it.security_context);
        contexts.chain([&pod.spec.security_context]).any(|context| context.app_armor_profile.is_some())
    }),
];

/// What kind of pod a restart would end, and why. The later is the graver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// A drain would remove it.
    Movable(String),
    /// No node with these settings would take the pod, so evicting it only ends it sooner.
    Unschedulable(String),
    /// A drain would leave it.
    Pinned(String),
}

impl Risk {
    /// `why` follows the pod's name.
    pub fn to(pod: &Pod, why: &str) -> Self {
        let why = format!("pod {} {why}", pod.name());
        if pod.stays_in_a_drain() { Self::Pinned(why) } else { Self::Movable(why) }
    }

    pub fn to_the_pod_with(uid: &str, pods: &[Pod], why: &str) -> Self {
        let pod = pods.iter().find(|pod| pod.uid_on_the_node() == uid);
        pod.map_or_else(|| Self::Movable(format!("the pod with uid {uid} {why}")), |pod| Self::to(pod, why))
    }

    pub fn why(&self) -> &str {
        let (Self::Movable(why) | Self::Unschedulable(why) | Self::Pinned(why)) = self;
        why
    }
}

/// The gravest risk.
pub fn predict(workloads: &Workloads, before: &View, after: &View, version: Option<&KubeletVersion>) -> Option<Risk> {
    let live: Vec<&Pod> = workloads.pods.iter().filter(|pod| !pod.has_ended()).collect();
    let (staying, movable): (Vec<&Pod>, Vec<&Pod>) = live.iter().partition(|pod| pod.stays_in_a_drain());
    let node = &workloads.node;
    if let Some(lack) = overflow(&staying, node, before, after) {
        return Some(Risk::Pinned(lack));
    }
    let shut_out = live.iter().filter_map(|pod| {
        Some(match Risk::to(pod, &forbidden(pod, before, after)?) {
            Risk::Movable(why) => Risk::Unschedulable(why),
            graver => graver,
        })
    });
    let realigns =
        keys!["topologyManagerPolicy", "topologyManagerScope"].iter().any(|name| before.differs(after, *name));
    let loses_devices = version.and_then(|it| Some((it.minor, it.patch()?))).is_some_and(|(minor, patch)| {
        LOSES_DEVICES.iter().any(|(known, patches)| *known == minor && patches.contains(&patch))
    });
    // Before 1.31 this gate is part of a container's hash.
    let rehashes =
        version.is_some_and(|it| it.minor < 31) && turns(before, after, "InPlacePodVerticalScaling").is_some();
    let doomed = |pod: &&Pod| {
        let uses_devices = |containers: &[Container]| {
            containers.iter().any(|container| container.resources.requests.keys().any(|resource| is_extended(resource)))
        };
        let why = if !pod.is_allowed_on(node) {
            "no longer matches the node's labels"
        } else if uses_devices(&pod.spec.init_containers) {
            "has an init container with a device, which the kubelet may fail to allocate again"
        } else if loses_devices && uses_devices(&pod.spec.containers) {
            "has a device, which this version of the kubelet fails to allocate again"
        } else if realigns && (pod.status.qos_class == "Guaranteed" || uses_devices(&pod.spec.containers)) {
            "may not satisfy the new topology policy"
        } else if rehashes {
            "would have its containers restarted for the gate InPlacePodVerticalScaling"
        } else {
            return None;
        };
        Some(format!("pod {} {why}", pod.name()))
    };
    let moved = || overflow(&live, node, before, after).or_else(|| movable.iter().find_map(doomed)).map(Risk::Movable);
    shut_out.max().or_else(moved)
}

/// The gate's new value, if it is known to change.
fn turns(before: &View, after: &View, gate: &str) -> Option<bool> {
    after.gate(gate).filter(|now| before.gate(gate) == Some(!now))
}

/// What the pod uses that the kubelet would no longer allow.
fn forbidden(pod: &Pod, before: &View, after: &View) -> Option<String> {
    let mut sysctls = pod.spec.security_context.sysctls.iter().map(|sysctl| &sysctl.name);
    if let Some(name) = sysctls.find(|name| allows(before, name) && !allows(after, name)) {
        return Some(format!("sets the sysctl {name}, which allowedUnsafeSysctls would no longer allow"));
    }
    let (gate, _) = GATED.iter().find(|(gate, uses)| uses(pod) && turns(before, after, gate) == Some(false))?;
    Some(format!("needs the feature gate {gate}"))
}

fn allows(view: &View, sysctl: &str) -> bool {
    // A name that begins with slashes has dots for the slashes within its parts.
    let dotted = |name: &str| match name.chars().find(|c| matches!(c, '.' | '/')) {
        Some('/') => name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join("."),
        _ => name.to_owned(),
    };
    let name = dotted(sysctl);
    let matches =
        |pattern: String| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix));
    SAFE_SYSCTLS.iter().any(|(safe, since)| *safe == name && view.minor.unwrap_or_default() >= *since)
        || view.list(key!("allowedUnsafeSysctls")).unwrap_or_default().iter().map(|it| dotted(it)).any(matches)
}

/// Whether the settings could make a pod that fits now stop fitting, for where the pods cannot be seen.
pub fn could_shrink(before: &View, after: &View) -> bool {
    keys![
        "maxPods",
        "podsPerCore",
        "kubeReserved",
        "systemReserved",
        "reservedSystemCPUs",
        "evictionHard",
        "topologyManagerPolicy",
        "topologyManagerScope",
        "allowedUnsafeSysctls",
    ]
    .iter()
    .any(|name| {
        before.differs(after, *name) && (*name != key!("maxPods") || after.number(*name) < before.number(*name))
    }) || GATED.iter().any(|(gate, _)| turns(before, after, gate) == Some(false))
}

fn overflow(pods: &[&Pod], node: &NodeRecord, before: &View, after: &View) -> Option<String> {
    let by_cores = after
        .number(key!("podsPerCore"))
        .filter(|limit| *limit > 0)
        .map(|limit| limit as f64 * amount(&node.capacity, "cpu"));
    let limit = by_cores.unwrap_or(f64::MAX).min(after.number(key!("maxPods"))? as f64);
    if pods.len() as f64 > limit {
        return Some(format!("{} pods run here, and the limit would be {limit}", pods.len()));
    }
    // Huge pages and what an administrator advertises can have shrunk since the pods were admitted.
    let others = node.capacity.keys().filter(|resource| resource.starts_with("hugepages-") || is_extended(resource));
    for resource in others {
        let (requested, there) =
            (pods.iter().map(|pod| pod.request(resource)).sum::<f64>(), amount(&node.capacity, resource));
        if there > 0.0 && requested > there {
            return Some(format!("pods here request {requested} of {resource}, and the node has {there}"));
        }
    }
    RESOURCES.into_iter().find_map(|(resource, signal)| {
        let capacity = amount(&node.capacity, resource);
        let growth = held_back(after, resource, signal, capacity) - held_back(before, resource, signal, capacity);
        let left = amount(&node.allocatable, resource) - growth;
        let requested = pods.iter().fold(0.0, |sum, pod| sum + pod.request(resource));
        let show = |amount: f64| {
            if resource == "cpu" { format!("{:.0}m", amount * 1e3) } else { format!("{:.0}Mi", amount / 1_048_576.0) }
        };
        // The margin is for rounding in sums of thousandths.
        (capacity > 0.0 && requested > left + 1e-6).then(|| {
            format!(
                "pods here request {} of {resource}, and {} would be allocatable",
                show(requested),
                show(left.max(0.0))
            )
        })
    })
}

fn held_back(view: &View, resource: &str, signal: &str, capacity: f64) -> f64 {
    if let Some(count) = view.reserved_cpus().filter(|_| resource == "cpu") {
        return count as f64;
    }
    view.reserved(resource) + pressure::threshold(view, key!("evictionHard"), signal, capacity)
}
