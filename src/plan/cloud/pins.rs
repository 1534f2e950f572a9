//! The flags that keep a Node the same Node when its provider goes.

use super::Provider;
use crate::api::node_config::CloudProviderMode;
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::Setting;
use crate::workloads::NodeRecord;
use crate::workloads::identity::INTERNAL;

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
