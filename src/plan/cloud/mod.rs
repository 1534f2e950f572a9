//! Moving a node between an in-tree cloud provider and a cloud controller manager: what to pin, what
//! must not change, what is lost, and whether the provider is in effect. Pure.

mod losses;
mod pins;
#[cfg(test)]
mod tests;

pub use losses::{harm, losses, require_same_name};
pub use pins::pins;

use crate::api::conditions::Reason;
use crate::api::node_config::{CloudProvider, CloudProviderMode};
use crate::error::{Result, refuse};
use crate::kubelet::providers::{EXTERNAL, Provider};
use crate::workloads::NodeRecord;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Why a kubelet that has the right flags is still without its cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderNotReady {
    pub reason: Reason,
    pub message: String,
}

pub fn not_ready(provider: &CloudProvider, node: &NodeRecord) -> Option<ProviderNotReady> {
    let (name, is_tainted) = (&node.name, node.taints.iter().any(|taint| taint.starts_with(UNINITIALIZED)));
    let (reason, message) = match provider.mode {
        CloudProviderMode::External if is_tainted => (
            Reason::WaitingForCloudController,
            format!(
                "the kubelet is external, and no cloud controller has initialized its Node, which still has the taint \
                 {UNINITIALIZED}; check the controller's log"
            ),
        ),
        CloudProviderMode::External if node.provider_id.is_empty() => (
            Reason::NotInitialized,
            format!(
                "the kubelet is external, but its Node has no providerID, and a cloud controller initializes only \
                 tainted Nodes. Once you know that it will find this machine, run `kubectl taint node {name} \
                 {UNINITIALIZED}=true:NoSchedule`"
            ),
        ),
        CloudProviderMode::InTree if node.provider_id.is_empty() => (
            Reason::NotInitialized,
            format!(
                "the kubelet has its provider, but sends a providerID only when it creates its Node, and this one has \
                 none; set spec.providerID of Node {name}, or drain and delete it and restart the kubelet"
            ),
        ),
        _ => return None,
    };
    Some(ProviderNotReady { reason, message })
}

/// Refuses a move that would leave the node in the wrong cloud, or under a name that nobody can check.
pub fn check(provider: &CloudProvider, from: &str, node: Option<&NodeRecord>, in_use: bool) -> Result<()> {
    let named = provider.name.as_deref().and_then(Provider::named);
    let actual = node.and_then(|node| Provider::named(node.provider_id.split(':').next()?)).or(Provider::named(from));
    if let Some((named, actual)) = named.zip(actual).filter(|(named, actual)| named.name != actual.name) {
        refuse!("cloudProvider: names {}, and this node is on {}; correct it or the selector", named.name, actual.name);
    }
    let leaves = Provider::named(from).filter(|_| provider.mode != CloudProviderMode::InTree);
    if in_use && node.is_none() && leaves.is_some_and(|from| from.name_comes_from_the_cloud) {
        refuse!(
            "cloudProvider: the in-tree {from} provider chose this node's name, which only the cluster can tell; apply \
             this through the cluster"
        );
    }
    Ok(())
}

/// What a move from one `--cloud-provider` to another may bring about that a rollback does not undo.
pub fn irreversible(from: &str, to: &str) -> Vec<String> {
    let mut effects = Vec::new();
    if from != to && to == EXTERNAL {
        effects.extend([
            "what the cloud controller writes to the Node: labels, addresses, and a providerID, which can be set only once",
            "the Node's deletion, if the cloud controller cannot find the machine while the Node is not Ready",
        ]);
    }
    if from != to && Provider::named(from).is_some() {
        effects.push("pods that fail meanwhile for want of an image or a volume");
    }
    effects.into_iter().map(str::to_owned).collect()
}
