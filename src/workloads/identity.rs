//! What makes a Node the same Node after a change of cloud provider.

use std::collections::BTreeMap;

use super::NodeRecord;
use crate::kubelet::providers::EXTERNAL;

pub const INTERNAL: &str = "InternalIP";
const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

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
