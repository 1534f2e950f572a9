//! What the CPU, memory and topology managers reject, which the kubelet finds only after it has validated its config.

use super::Target;
use super::fault::{Checked, one_of, require};
use super::structures;
use crate::kubelet::flags;
use crate::kubelet::key::{Key, key};
use crate::kubelet::tables::MINORS;
use crate::kubelet::values::quantity;
use crate::kubelet::view::View;

const CPU: Key = key!("cpuManagerPolicyOptions");
const TOPOLOGY: Key = key!("topologyManagerPolicyOptions");
const MAX_NUMA_NODES: &str = "max-allowable-numa-nodes";

/// One letter for each minor version from the first of the tables: alpha, beta, stable, or unknown. They are from each
/// manager's `policy_options.go`, and a version past their end is not judged.
const OPTIONS: [(Key, &str, &str); 8] = [
    (CPU, "bbbbbbbbbsssss", "full-pcpus-only"),
    (CPU, "aaaaaaaaabbbbb", "distribute-cpus-across-numa"),
    (CPU, "-aaaaaaaaaaaaa", "align-by-socket"),
    (CPU, "-------aaaaaaa", "distribute-cpus-across-cores"),
    (CPU, "--------abbsss", "strict-cpu-reservation"),
    (CPU, "--------aabbss", "prefer-align-cpus-by-uncorecache"),
    (TOPOLOGY, "--aabbbbssssss", "prefer-closest-numa-nodes"),
    (TOPOLOGY, "-------bbbbsss", MAX_NUMA_NODES),
];

const EXCLUSIVE: [(&str, &str); 4] = [
    ("distribute-cpus-across-cores", "full-pcpus-only"),
    ("distribute-cpus-across-cores", "distribute-cpus-across-numa"),
    ("distribute-cpus-across-cores", "prefer-align-cpus-by-uncorecache"),
    ("distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache"),
];

fn stage(stages: &str, minor: Option<u32>) -> Option<char> {
    stages.chars().nth(minor?.checked_sub(*MINORS.start())?.try_into().ok()?)
}

pub fn option(map: &str, name: &str, value: &str, target: Target) -> Checked {
    let known = || OPTIONS.iter().filter(|(of, ..)| of.name == map);
    let Some((_, stages, _)) = known().find(|(.., known)| *known == name) else {
        let names: Vec<&str> = known().map(|(.., name)| *name).collect();
        let are_all_known = target.is_in_the_tables()
            && known().all(|(_, stages, _)| target.may_be(..*MINORS.start() + stages.len() as u32));
        return if are_all_known { one_of(&names.join(" "), name) } else { Ok(()) };
    };
    require(stage(stages, target.minor()) != Some('-'), || {
        let since = MINORS.zip(stages.chars()).find(|(_, stage)| *stage != '-').map_or(0, |(minor, _)| minor);
        format!("this option is new in 1.{since}; upgrade first")
    })?;
    match name {
        MAX_NUMA_NODES => {
            require(value.parse::<i64>().is_ok_and(|nodes| nodes >= 8), || "must be a whole number from 8")
        }
        _ => require(flags::boolean(value).is_some(), || "must be \"true\" or \"false\""),
    }
}

pub fn faults(view: &View) -> Vec<String> {
    let is_on = |name| view.entry(CPU, name).flatten().and_then(flags::boolean) == Some(true.into());
    let is = |field, policy: &str| view.text(field).is_some_and(|set| set == policy);
    let exclusive = EXCLUSIVE.iter().filter(|(first, second)| is_on(first) && is_on(second));
    let mut faults: Vec<String> =
        exclusive.map(|(first, second)| format!("{first} and {second} in {CPU} exclude each other")).collect();
    if is_on("align-by-socket") && is(key!("topologyManagerPolicy"), "single-numa-node") {
        faults.push(format!("align-by-socket in {CPU} and topologyManagerPolicy single-numa-node exclude each other"));
    }
    if view.entries(CPU).next().is_some() && is(key!("cpuManagerPolicy"), "none") {
        faults.push(format!("{CPU} needs cpuManagerPolicy static"));
    }
    // With no policy, the topology manager does not read its options.
    let read = OPTIONS.iter().filter(|(map, ..)| *map == CPU || !is(key!("topologyManagerPolicy"), "none"));
    faults.extend(read.filter_map(|(map, stages, name)| {
        view.entry(*map, name).flatten()?;
        let manager = if *map == CPU { "CPU" } else { "Topology" };
        let gate = match stage(stages, view.minor)? {
            'a' => format!("{manager}ManagerPolicyAlphaOptions"),
            'b' => format!("{manager}ManagerPolicyBetaOptions"),
            _ => return None,
        };
        (!view.gate(&gate)?).then(|| format!("{name} in {map} needs the feature gate {gate}"))
    }));
    faults.extend(static_cpus(view).into_iter().chain(static_memory(view)));
    faults
}

fn static_cpus(view: &View) -> Option<String> {
    let reserves = |map| Some(view.entry(map, "cpu")?.and_then(quantity) > Some(0.0));
    let has_none = !view.is_set(key!("reservedSystemCPUs"))?
        && !reserves(key!("kubeReserved"))?
        && !reserves(key!("systemReserved"))?;
    (view.text(key!("cpuManagerPolicy"))? == "static" && has_none && view.gate("CPUManager") != Some(false)).then(
        || "cpuManagerPolicy static needs reservedSystemCPUs, or cpu in kubeReserved or systemReserved".to_owned(),
    )
}

/// What is reserved on the NUMA nodes must add up to what is kept from pods, to the byte.
fn static_memory(view: &View) -> Option<String> {
    view.text(key!("memoryManagerPolicy"))
        .filter(|policy| policy == "Static" && view.gate("MemoryManager") != Some(false))?;
    let reservations = structures::reservations(&view.get(key!("reservedMemory"))?).ok()?;
    if reservations.is_empty() {
        return Some("memoryManagerPolicy Static needs reservedMemory".to_owned());
    }
    if let Some(other) = reservations.iter().find(|it| it.resource != "memory") {
        return Some(format!("with memoryManagerPolicy Static, reservedMemory cannot hold {}", other.resource));
    }
    let bytes = |map, key| match view.entry(map, key)? {
        None | Some("0%" | "100%") => Some(0.0),
        Some(amount) => quantity(amount).map(f64::ceil),
    };
    let threshold = match view.is_set(key!("--experimental-allocatable-ignore-eviction")) {
        Some(true) => Some(0.0),
        _ => bytes(key!("evictionHard"), "memory.available"),
    };
    let parts = [bytes(key!("kubeReserved"), "memory"), bytes(key!("systemReserved"), "memory"), threshold];
    let at_least: f64 = parts.iter().flatten().sum();
    let reserved: f64 = reservations.iter().map(|it| it.bytes.ceil()).sum();
    let is_wrong = reserved < at_least || reserved > at_least && !parts.contains(&None);
    let mebibytes = |bytes: f64| bytes / f64::from(1 << 20);
    is_wrong.then(|| {
        format!(
            "reservedMemory ({}Mi) must equal the memory in kubeReserved and systemReserved plus \
             evictionHard.memory.available ({}{}Mi)",
            mebibytes(reserved),
            if parts.contains(&None) { "at least " } else { "" },
            mebibytes(at_least)
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_option_covers_the_same_versions() {
        assert!(super::OPTIONS.iter().all(|(_, stages, _)| stages.len() == super::OPTIONS[0].1.len()));
    }
}
