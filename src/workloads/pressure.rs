//! Thresholds that a node is already past. The kubelet acts on those within seconds, sooner than any rollback, and an
//! evicted pod or a deleted image does not come back.

use std::collections::BTreeMap;

use super::NodeRecord;
use crate::error::{Result, refuse};
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::values::quantity;
use crate::kubelet::view::View;

pub const MEMORY: &str = "memory.available";
const IMAGES: &str = "imagefs.available";
const PIDS: &str = "pid.available";
/// For all of a node's pods together. Each thread takes one, so a few ordinary pods use so many.
const LEAST_PIDS: f64 = 1024.0;
const RESERVATIONS: [Key; 2] = keys!["kubeReserved", "systemReserved"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub available: f64,
    pub capacity: f64,
}

/// A node's real usage, as far as it can be measured there.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By the kubelet's name for the eviction signal.
    pub signals: BTreeMap<String, Level>,
    /// The working set of all pods, in bytes.
    pub pods_memory: Option<f64>,
}

/// Whether the change touches anything that usage bears on.
pub fn matters(before: &View, after: &View) -> bool {
    let names = keys!["evictionHard", "evictionSoft", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"];
    names.iter().chain(&RESERVATIONS).chain(&[key!("enforceNodeAllocatable")]).any(|name| before.differs(after, *name))
}

/// In the signal's own unit. The kubelet takes `100%` for none.
pub fn threshold(view: &View, map: Key, signal: &str, capacity: f64) -> f64 {
    let amount = |level: &str| match level.strip_suffix('%') {
        Some("100") => None,
        Some(percent) => Some(percent.parse::<f64>().ok()? * capacity / 100.0),
        None => quantity(level),
    };
    view.entry(map, signal).flatten().and_then(amount).unwrap_or_default()
}

fn mebibytes(bytes: f64) -> String {
    format!("{:.0}Mi", bytes.max(0.0) / 1_048_576.0)
}

pub fn check(usage: &Usage, before: &View, after: &View, node: Option<&NodeRecord>) -> Result<()> {
    for (signal, &Level { available, capacity }) in &usage.signals {
        for map in keys!["evictionHard", "evictionSoft"] {
            let [old, new] = [before, after].map(|view| threshold(view, map, signal, capacity));
            if new > old && available < new {
                let is_a_count = signal.ends_with("inodesFree") || signal.starts_with("pid");
                let amount = if is_a_count { format!("{available:.0}") } else { mebibytes(available) };
                refuse!(
                    "{map}: this node has only {amount} ({:.0}%) of {signal}, so at {} the kubelet would begin to \
                     evict its pods; lower the threshold, or make room first",
                    100.0 * available / capacity,
                    after.entry(map, signal).flatten().unwrap_or_default()
                );
            }
        }
    }
    let [old, new] = [before, after].map(|view| view.reserved("pid"));
    // The kubelet ignores a reservation of more than the node has, and starts.
    if let Some(Level { capacity, .. }) =
        usage.signals.get(PIDS).filter(|it| new > old && it.capacity - new < LEAST_PIDS)
    {
        refuse!(
            "kubeReserved and systemReserved: this node has {capacity:.0} process ids, so reserving {new:.0} would leave \
             its pods fewer than {LEAST_PIDS}; reserve fewer"
        );
    }
    usage.signals.get(IMAGES).zip(node).map_or(Ok(()), |(disk, node)| image_cleanup(*disk, node, before, after))
}

fn image_cleanup(disk: Level, node: &NodeRecord, before: &View, after: &View) -> Result<()> {
    let percent = |bytes: f64| 100.0 * bytes / disk.capacity;
    let (used, least) = (disk.capacity - disk.available, disk.capacity - disk.available - node.image_bytes);
    let is_endless = |view: &View| {
        let level = |name: Key| view.number(name).unwrap_or(100) as f64;
        percent(used) >= level(key!("imageGCHighThresholdPercent"))
            && percent(least) > level(key!("imageGCLowThresholdPercent"))
    };
    if is_endless(after) && !is_endless(before) {
        refuse!(
            "imageGCHighThresholdPercent: this node's image file system is {:.0}% full, and would be {:.0}% full with \
             no image at all, so the kubelet would keep deleting every image that is not in use; raise both thresholds",
            percent(used),
            percent(least)
        );
    }
    Ok(())
}

/// Why the pods would be evicted or killed: a reservation shrinks their cgroup, whatever they requested.
pub fn squeeze(usage: &Usage, before: &View, after: &View) -> Option<String> {
    let (capacity, used) = (usage.signals.get(MEMORY)?.capacity, usage.pods_memory?);
    let room = |view: &View| {
        let limit = capacity - view.reserved("memory");
        let is_enforced =
            view.list(key!("enforceNodeAllocatable")).is_some_and(|all| all.iter().any(|it| it == "pods"));
        if is_enforced { limit - threshold(view, key!("evictionHard"), MEMORY, limit) } else { f64::MAX }
    };
    (room(after) < room(before) && room(after) < used).then(|| {
        format!("pods here use {} of memory, and {} would be left to them", mebibytes(used), mebibytes(room(after)))
    })
}

/// The conditions that the Node does not have now, and that the change brings nearer.
pub fn explained(usage: &Usage, before: &View, after: &View, node: &NodeRecord) -> Vec<String> {
    const CONDITIONS: [(&str, &str, &[&str]); 3] = [
        ("MemoryPressure", "memory", &[MEMORY]),
        ("PIDPressure", "pid", &[PIDS]),
        ("DiskPressure", "", &["nodefs.available", "nodefs.inodesFree", IMAGES, "imagefs.inodesFree"]),
    ];
    let is_raised = |signal: &&str| {
        let capacity = usage.signals.get(*signal).map_or(1.0, |level| level.capacity);
        let level = |view: &View, map: &Key| threshold(view, *map, signal, capacity);
        keys!["evictionHard", "evictionSoft"].iter().any(|map| level(after, map) > level(before, map))
    };
    let is_nearer = |(kind, resource, signals): &&(&str, &str, &[&str])| {
        let has_it = node.conditions.get(*kind).is_some_and(|status| status == "True");
        !has_it && (signals.iter().any(is_raised) || after.reserved(resource) > before.reserved(resource))
    };
    CONDITIONS.iter().filter(is_nearer).map(|(kind, ..)| (*kind).to_owned()).collect()
}
