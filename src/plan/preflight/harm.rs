//! Settings that the kubelet starts with and then ignores or suffers from, so that no rollback would be set off.

use super::fault::Fault;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::values::quantity;
use crate::kubelet::view::View;

/// The kubelet repeats something at these intervals, without a pause if one is not above zero.
const PERIODS: [Key; 4] =
    keys!["cpuManagerReconcilePeriod", "fileCheckFrequency", "httpCheckFrequency", "nodeStatusUpdateFrequency"];

const HARMS: [fn(&View) -> Option<String>; 7] = [
    |view| {
        let endpoint = view.declared_text(key!("tracing.endpoint"))?;
        // What follows `dns://` is the name server, and the collector comes after a third slash.
        let collector =
            endpoint.strip_prefix("dns://").map_or(&*endpoint, |rest| rest.split_once('/').unwrap_or_default().1);
        collector.is_empty().then(|| {
            format!(
                "sends no traces to tracing.endpoint {endpoint:?}, and an older one exits; write it like localhost:4317"
            )
        })
    },
    |view| {
        let most = view.get(key!("maxOpenFiles"))?.as_i64().filter(|most| *most < 1024)?;
        Some(format!("runs out of file descriptors with a maxOpenFiles of {most}; give it 1024 or far more"))
    },
    |view| {
        let size = view.text(key!("containerLogMaxSize"))?;
        (0.0..1024.0).contains(&quantity(&size)?).then(|| {
            format!("rotates every log all the time, since containerLogMaxSize {size} is below 1Ki; write it like 50Mi")
        })
    },
    |view| {
        (view.get(key!("registryBurst"))? == 0 && view.get(key!("registryPullQPS")).is_none_or(|rate| rate != 0))
            .then(|| "pulls no image with a registryBurst of 0; set registryPullQPS to 0 for no limit".to_owned())
    },
    |view| {
        (view.text(key!("tlsMinVersion"))? == "VersionTLS13" && view.is_set(key!("tlsCipherSuites"))?)
            .then(|| "ignores tlsCipherSuites with tlsMinVersion VersionTLS13; leave them out".to_owned())
    },
    |view| {
        let mut thresholds = view.entries(key!("evictionHard")).chain(view.entries(key!("evictionSoft")));
        let (signal, _) = thresholds.find(|(signal, _)| signal.starts_with("containerfs."))?;
        Some(format!("ignores a threshold for {signal}, which follows nodefs or imagefs; set that instead"))
    },
    |view| {
        let kind = view.text(key!("contentType")).filter(|kind| !kind.is_empty())?;
        let known = ["application/json", "application/vnd.kubernetes.protobuf", "application/yaml", "application/cbor"];
        (!known.iter().any(|known| kind.starts_with(known))).then(|| {
            format!("cannot talk to the API server with contentType {kind:?}; use application/vnd.kubernetes.protobuf")
        })
    },
];

fn too_few_addresses(view: &View) -> Option<String> {
    let (range, pods) = (view.text(key!("podCIDR"))?, view.number(key!("maxPods"))?);
    let (address, prefix) = range.split_once('/')?;
    let bits = if address.contains(':') { 128_u32 } else { 32 }.checked_sub(prefix.parse().ok()?)?;
    let addresses = 2_i64.checked_pow(bits)?.saturating_sub(2).max(0);
    (pods > addresses).then(|| {
        format!(
            "podCIDR {range} has addresses for {addresses} pods and maxPods is {pods}, so the rest would never start"
        )
    })
}

/// The maps of `asked` that `/configz` would show, and that do nothing on a kubelet with `all` its settings.
fn without_effect(asked: &View, all: &View) -> impl Iterator<Item = String> {
    let has_no_policy = all.text(key!("topologyManagerPolicy")).is_some_and(|policy| policy == "none");
    [
        (key!("topologyManagerPolicyOptions"), has_no_policy, "while topologyManagerPolicy is none"),
        (key!("qosReserved"), all.gate("QOSReserved") == Some(false), "without the feature gate QOSReserved"),
    ]
    .into_iter()
    .filter(|(map, is_idle, _)| *is_idle && asked.entries(*map).next().is_some())
    .map(|(map, _, when)| format!("{map} has no effect {when}"))
}

/// For a node, which would otherwise be `Ready` with such a setting.
pub fn ineffective(asked: &View, all: &View) -> Option<String> {
    without_effect(asked, all).next().map(|cause| format!("{}; declare that too", Fault::Harmful(cause)))
}

pub fn faults(view: &View) -> Vec<String> {
    let is_restless = |key: &Key| view.declared_text(*key).is_some() && view.nanoseconds(*key) <= Some(0);
    let restless =
        PERIODS.into_iter().filter(is_restless).map(|name| format!("never pauses unless {name} is above zero"));
    HARMS.iter().filter_map(|rule| rule(view)).chain(restless).map(|harm| Fault::Harmful(harm).to_string()).collect()
}

pub fn warnings(view: &View) -> Vec<String> {
    too_few_addresses(view).into_iter().chain(without_effect(view, view)).collect()
}
