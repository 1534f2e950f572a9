//! A kubelet admits every pod anew when it starts, and one that it rejects has failed for good. This
//! predicts that.

use super::{NodeRecord, Pod, Workloads, amount, is_extended};
use crate::kubelet::values::quantity;
use crate::preflight::View;

/// Each with the eviction signal that is held back from it too.
const RESOURCES: [(&str, &str); 3] =
    [("cpu", ""), ("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    /// Why. A drain would remove it.
    ToPods(String),
    /// Even the pods that a drain leaves would not fit.
    ToTheNode(String),
}

pub fn predict(workloads: &Workloads, before: &View, after: &View) -> Option<Risk> {
    let live: Vec<&Pod> = workloads.pods.iter().filter(|pod| !pod.has_ended()).collect();
    let (staying, movable): (Vec<&Pod>, Vec<&Pod>) = live.iter().partition(|pod| pod.stays_in_a_drain());
    let node = &workloads.node;
    if let Some(lack) = overflow(&staying, node, before, after) {
        return Some(Risk::ToTheNode(lack));
    }
    let realigns = ["topologyManagerPolicy", "topologyManagerScope"].iter().any(|name| before.differs(after, name));
    let doomed = |pod: &&Pod| {
        let uses_devices = |containers: &[super::pod::Container]| {
            containers.iter().any(|container| container.resources.requests.keys().any(|resource| is_extended(resource)))
        };
        let why = if !pod.is_allowed_on(node) {
            "no longer matches the node's labels"
        } else if uses_devices(&pod.spec.init_containers) {
            "has an init container with a device, which the kubelet may fail to allocate again"
        } else if realigns && (pod.status.qos_class == "Guaranteed" || uses_devices(&pod.spec.containers)) {
            "may not satisfy the new topology policy"
        } else {
            return None;
        };
        Some(format!("pod {} {why}", pod.name()))
    };
    overflow(&live, node, before, after).or_else(|| movable.iter().find_map(doomed)).map(Risk::ToPods)
}

/// Whether the settings could make a pod that fits now stop fitting, for where the pods cannot be seen.
pub fn could_shrink(before: &View, after: &View) -> bool {
    [
        "maxPods",
        "podsPerCore",
        "kubeReserved",
        "systemReserved",
        "reservedSystemCPUs",
        "evictionHard",
        "topologyManagerPolicy",
    ]
    .iter()
    .any(|name| before.differs(after, name) && (*name != "maxPods" || after.number(name) < before.number(name)))
}

fn overflow(pods: &[&Pod], node: &NodeRecord, before: &View, after: &View) -> Option<String> {
    let by_cores = after
        .number("podsPerCore")
        .filter(|limit| *limit > 0)
        .map(|limit| limit as f64 * amount(&node.capacity, "cpu"));
    let limit = by_cores.unwrap_or(f64::MAX).min(after.number("maxPods")? as f64);
    if pods.len() as f64 > limit {
        return Some(format!("{} pods run here, and the limit would be {limit}", pods.len()));
    }
    RESOURCES.into_iter().find_map(|(resource, signal)| {
        let capacity = amount(&node.capacity, resource);
        let growth = held_back(after, resource, signal, capacity) - held_back(before, resource, signal, capacity);
        let left = amount(&node.allocatable, resource) - growth;
        let requested: f64 = pods.iter().map(|pod| pod.request(resource)).sum();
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
    let cpus = view.text("reservedSystemCPUs").filter(|cpus| resource == "cpu" && !cpus.is_empty());
    if let Some(cpus) = cpus {
        let count = |part: &str| {
            part.split_once('-').and_then(|(a, b)| Some(b.parse::<f64>().ok()? - a.parse::<f64>().ok()? + 1.0))
        };
        return cpus.split(',').map(|part| count(part).unwrap_or(1.0)).sum();
    }
    let threshold = view.entry("evictionHard", signal).flatten().and_then(|level| match level.strip_suffix('%') {
        Some("100") => None,
        Some(percent) => Some(percent.parse::<f64>().ok()? * capacity / 100.0),
        None => quantity(level),
    });
    let reserved = ["kubeReserved", "systemReserved"].map(|map| view.entry(map, resource).flatten().and_then(quantity));
    reserved.into_iter().chain([threshold]).flatten().sum()
}
