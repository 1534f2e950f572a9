//! From the NodeConfigs, the nodes and their states to who goes next and what each NodeConfig
//! reports. Pure: the time is an input.

mod drain;
mod merge;
mod node;
mod release;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use drain::Drain;
use jiff::Timestamp;
pub use merge::{Config, merge};

use self::node::NodeView;
use crate::api::node_config::{DeletionPolicy, NodeConfig, NodeConfigStatus};
use crate::api::state::{NodeConfigState, NodeConfigStateSpec};
use crate::workloads::NodeRecord;

pub const FINALIZER: &str = "nodeconfig.dev/restore";

/// Each map is by name.
pub struct World<'a> {
    pub configs: Vec<&'a NodeConfig>,
    pub nodes: BTreeMap<&'a str, &'a NodeRecord>,
    pub states: BTreeMap<&'a str, &'a NodeConfigState>,
    /// For the nodes that the last decision had drained, with the release that this was for.
    pub drains: &'a BTreeMap<String, (i64, Drain)>,
    /// The cloud controllers' Leases that are held now, as `namespace/name`.
    pub leases: &'a BTreeSet<String>,
    pub now: Timestamp,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// By NodeConfig: whether it should have the finalizer, where that is to change.
    pub finalizers: BTreeMap<String, bool>,
    /// By node: the spec to write, in a new state if it has none.
    pub specs: BTreeMap<String, NodeConfigStateSpec>,
    /// By node: whether to cordon or uncordon it, where that is to change.
    pub cordons: BTreeMap<String, bool>,
    /// The nodes whose pods are to be evicted, each with its release.
    pub drains: BTreeMap<String, i64>,
    /// By NodeConfig: its status once the specs are written.
    pub statuses: BTreeMap<String, NodeConfigStatus>,
}

pub fn decide(world: &World) -> Decision {
    let configs: Vec<Config> = world.configs.iter().copied().map(Config::new).collect();
    let mut merges = BTreeMap::new();
    let mut views: Vec<NodeView> =
        world.nodes.iter().map(|(name, node)| NodeView::new(name, node, world, &configs, &mut merges)).collect();
    let specs = release::release(&mut views, &configs, world.now);

    let mut decision = Decision { specs, ..Decision::default() };
    for view in &views {
        decision.cordons.extend(view.cordon().map(|on| (view.name.to_owned(), on)));
        decision.drains.extend(view.is_to_drain().then(|| (view.name.to_owned(), view.spec.release)));
    }
    let restoring: BTreeSet<&str> = views
        .iter()
        .flat_map(|view| view.spec.sources.iter().chain(view.next.iter().flat_map(|next| &next.sources)))
        .filter(|source| source.deletion_policy == DeletionPolicy::Restore)
        .map(|source| source.uid.as_str())
        .collect();
    for config in &configs {
        let needs_finalizer = !config.is_deleted() || restoring.contains(config.uid);
        if needs_finalizer != config.has_finalizer() && !(needs_finalizer && config.is_deleted()) {
            decision.finalizers.insert(config.name.to_owned(), needs_finalizer);
        }
        if needs_finalizer {
            decision.statuses.insert(config.name.to_owned(), status::of(config, &views, world.now));
        }
    }
    decision
}
