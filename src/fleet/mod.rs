//! Questions about a whole cluster, answered from its Nodes and what their agents report. Pure.

pub mod audit;
pub mod cis;
mod forecast;
pub mod history;
pub mod import;
pub mod interruption;
pub mod inventory;
pub mod preview;
pub mod progress;
#[cfg(test)]
pub mod tests;
pub mod upgrade;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::api::state::NodeConfigStateSpec;
use crate::api::versions::{VERSION_LABEL, version_label};
use crate::fleet::inventory::{Inventory, Replica};
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::{Setting, flatten};
use crate::workloads::Workloads;

/// Settings that rightly differ from node to node, or that say where its own files are.
const PARTICULAR: [&str; 14] = [
    "args.hostname-override",
    "args.node-ip",
    "args.node-labels",
    "args.config",
    "args.config-dir",
    "args.kubeconfig",
    "args.bootstrap-kubeconfig",
    "args.cert-dir",
    "config.providerID",
    "config.registerWithTaints",
    "config.podCIDR",
    "config.address",
    "config.tlsCertFile",
    "config.tlsPrivateKeyFile",
];

#[derive(Clone, Default)]
pub struct Member {
    /// Its pods are there only where they matter.
    pub workloads: Workloads,
    pub spec: NodeConfigStateSpec,
    pub inventory: String,
    /// Whether its agent has seen that spec in effect.
    pub is_verified: bool,
}

/// Nodes of which the same is to be said.
#[derive(Debug, Serialize)]
pub struct Group<T> {
    #[serde(flatten)]
    pub about: T,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unknown {
    pub reason: String,
}

impl Member {
    pub fn name(&self) -> &str {
        &self.workloads.node.name
    }

    fn label(&self, key: &str) -> Option<&str> {
        let node = &self.workloads.node;
        if key == VERSION_LABEL {
            version_label(&node.kubelet_version)
        } else {
            node.labels.get(key).map(String::as_str)
        }
    }

    /// What it is known to have of its host. An inventory tells only of the kubelet.
    fn host_settings(&self) -> Vec<Setting> {
        let mut settings = if self.is_verified { flatten(&self.spec.declared()) } else { Vec::new() };
        settings.retain(|setting| !setting.is_the_kubelets());
        settings
    }

    fn kubelet(&self) -> Result<(Inventory, Effective), Unknown> {
        let inventory = Inventory::parse(&self.inventory).map_err(|reason| Unknown { reason })?;
        let kubelet = Replica::of(&inventory).effective().map_err(|fault| Unknown { reason: fault.to_string() })?;
        Ok((inventory, kubelet))
    }
}

/// The largest group first.
fn grouped<'a, T: Ord>(findings: impl IntoIterator<Item = (T, &'a str)>) -> Vec<Group<T>> {
    let mut nodes = BTreeMap::<T, Vec<String>>::new();
    findings.into_iter().for_each(|(about, node)| nodes.entry(about).or_default().push(node.to_owned()));
    let mut groups: Vec<Group<T>> = nodes.into_iter().map(|(about, nodes)| Group { about, nodes }).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    groups
}

/// `work` on each member, on every core.
fn each<'a, T: Send>(members: &'a [Member], work: impl Fn(&'a Member) -> T + Sync) -> Vec<(T, &'a str)> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let run =
            |share: &'a [Member]| scope.spawn(|| share.iter().map(|it| (work(it), it.name())).collect::<Vec<_>>());
        let threads: Vec<_> = members.chunks(members.len().div_ceil(cores).max(1)).map(run).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The answers, and the nodes that gave none.
fn sorted_out<T>(answers: Vec<(Result<T, Unknown>, &str)>) -> (Vec<(T, &str)>, Vec<Group<Unknown>>) {
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for (answer, node) in answers {
        match answer {
            Ok(answer) => known.push((answer, node)),
            Err(why) => unknown.push((why, node)),
        }
    }
    (known, grouped(unknown))
}

/// What its files set. A flag that stands for a config field counts as that field.
fn written(kubelet: &Effective) -> Vec<Setting> {
    let flags = kubelet.flag_only_values().into_iter().map(|(name, value)| Setting::Flag { name, value: Some(value) });
    let leaves = kubelet.config.iter().filter(|(_, leaf)| !leaf.source.is_default());
    flags.chain(leaves.map(|(path, leaf)| Setting::Config { path: path.clone(), value: leaf.value.clone() })).collect()
}
