//! What makes a Node the same Node: the flags that hold it still, and the check that they did.

use std::collections::BTreeMap;

use super::{EXTERNAL, Provider};
use crate::api::node_config::CloudProviderMode;
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::Setting;
use crate::workloads::NodeRecord;

const INTERNAL: &str = "InternalIP";
const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// The flags that keep what the in-tree provider supplied, where it would otherwise be lost.
pub fn pins(
    from: &Provider,
    to: CloudProviderMode,
    files: &Effective,
    node: &NodeRecord,
    host: &str,
    minor: Option<u32>,
) -> Vec<Setting> {
    let given = |flag: &str| files.command_line.value(flag).filter(|value| !value.trim().is_empty());
    let name = given("hostname-override").unwrap_or_else(|| host.to_owned());
    let is_renamed = from.names_the_node && !name.trim().eq_ignore_ascii_case(&node.name);

    let internal = || node.addresses.iter().filter(|(kind, _)| kind == INTERNAL).map(|(_, address)| address);
    let is_v6 = |address: &str| address.contains(':');
    let other_family = internal().next().and_then(|first| internal().find(|it| is_v6(it) != is_v6(first)));
    let firsts: Vec<&str> = internal().take(1).chain(other_family).map(String::as_str).collect();
    // An external kubelet leaves the addresses to the cloud controller, and one with no provider picks its own.
    let may_move =
        to == CloudProviderMode::None || from.reselects_address || internal().any(|it| !firsts.contains(&&**it));
    // One address pinned alone would cost the Node its other family, and an older external kubelet exits on two.
    let gate = files.feature_gates().get("CloudDualStackNodeIPs").copied();
    let takes_two = to == CloudProviderMode::None || gate.unwrap_or(minor >= Some(29));
    let can_pin = firsts.len() == 1 || firsts.len() == 2 && takes_two;
    let address = (may_move && can_pin && given("node-ip").is_none()).then(|| firsts.join(","));
    [("hostname-override", is_renamed.then_some(&node.name)), ("node-ip", address.as_ref())]
        .into_iter()
        .filter(|(flag, value)| value.is_some() && !files.launch.hides(flag))
        .map(|(flag, value)| Setting::Flag { name: flag.to_owned(), value: value.cloned() })
        .collect()
}

/// By name, the values that a change of provider must leave as they are.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity(BTreeMap<String, String>);

fn values(node: &NodeRecord) -> BTreeMap<String, String> {
    // The first address of a kind and family is the one in use, and the others come and go with network plugins.
    let by_family = node.addresses.iter().rev().map(|(kind, address)| {
        (format!("{kind} {} address", if address.contains(':') { "IPv6" } else { "IPv4" }), address)
    });
    let primary = node.addresses.iter().rev().map(|(kind, address)| (format!("{kind} address"), address));
    let addresses = primary.chain(by_family);
    let zones = ZONE_LABELS.iter().filter_map(|label| Some((format!("label {label}"), node.labels.get(*label)?)));
    let all =
        addresses.chain(zones).chain([("uid".to_owned(), &node.uid), ("providerID".to_owned(), &node.provider_id)]);
    all.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.clone())).collect()
}

impl Identity {
    /// A kubelet that is not `external` lists the addresses itself, and only the internal one must stay.
    pub fn of(node: &NodeRecord, new_provider: &str) -> Self {
        let mut values = values(node);
        values.retain(|name, _| new_provider == EXTERNAL || !name.ends_with(" address") || name.starts_with(INTERNAL));
        Self(values)
    }

    pub fn mismatch(&self, node: &NodeRecord) -> Option<String> {
        let now = values(node);
        let changed = self.0.iter().filter(|(name, old)| now.get(*name) != Some(old));
        let (name, old) = changed.min_by_key(|(name, _)| name.len())?;
        Some(format!("the Node's {name} changed from {old} to {}", now.get(name).map_or("none", String::as_str)))
    }
}
