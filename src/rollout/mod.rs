//! From the NodeConfigs, the nodes and their states to who goes next and what each NodeConfig
//! reports. Pure: the time is an input.

mod circle;
mod config;
mod deletion;
mod drain;
pub mod facts;
mod merge;
mod node;
mod release;
mod report;
mod revisions;
mod room;
mod standing;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod wish;

use std::collections::{BTreeMap, BTreeSet};

pub use config::{Config, FINALIZER, LAST_GOOD};
pub use drain::Drain;
use jiff::Timestamp;
pub use merge::merge;
pub use step::Write;

use self::deletion::Parting;
use self::facts::{NodeFacts, StateFacts};
use self::node::NodeView;
use self::revisions::Revisions;
use self::step::Step;
use self::wish::Wishes;
use crate::api::node_config::{NodeConfig, NodeConfigStatus};

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a str,
    pub node: &'a NodeFacts,
    pub state: Option<&'a StateFacts>,
}

pub struct World<'a> {
    pub configs: Vec<&'a NodeConfig>,
    /// In the order of their names.
    pub nodes: Vec<Member<'a>>,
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
    /// By NodeConfig: what its deletion leaves undone.
    pub unfinished: BTreeMap<String, String>,
    /// By node, the most urgent first: the spec to write, in a new state if it has none. Any of them may be left out.
    pub specs: Vec<(String, Write)>,
    /// By node: whether to cordon or uncordon it, where that is to change.
    pub cordons: BTreeMap<String, bool>,
    /// The nodes whose pods are to be evicted, each with its release.
    pub drains: BTreeMap<String, i64>,
    /// The nodes that are to lose their startup taint.
    pub untaint: Vec<String>,
    /// By NodeConfig: its status once the specs are written.
    pub statuses: BTreeMap<String, NodeConfigStatus>,
    /// By NodeConfig: its `LAST_GOOD` annotation, where that is to change.
    pub last_good: BTreeMap<String, String>,
}

pub fn decide(world: &World) -> Decision {
    let now = world.now;
    let good: Vec<Option<NodeConfig>> = world.configs.iter().copied().map(config::last_good).collect();
    let configs = world.configs.iter().zip(&good).map(|(object, good)| Config::new(object).with_good(good.as_ref()));
    let configs: Vec<Config> = configs.collect();
    let views: Vec<NodeView> = world.nodes.iter().map(|member| NodeView::new(member, world, &configs)).collect();
    let (revisions, mut wishes) = (Revisions::new(&views, &configs), Wishes::new(&configs));
    let step = |view| Step::new(view, wishes.of(view, &revisions, now), |lease| world.leases.contains(lease));
    let mut steps: Vec<Step> = views.iter().map(step).collect();
    release::release(&mut steps, &configs, &revisions, now);

    let mut decision = Decision::default();
    for step in &steps {
        let name = || step.view.name.to_owned();
        decision.specs.extend(step.write.clone().map(|write| (name(), write)));
        decision.cordons.extend(step.cordon().map(|on| (name(), on)));
        decision.drains.extend(step.is_to_drain().then(|| (name(), step.view.spec.release)));
        decision.untaint.extend(step.view.is_to_untaint().then(name));
    }
    for config in &configs {
        let name = || config.name.to_owned();
        let parting = deletion::parting(config, &steps, now);
        if let Parting::NotYet = parting {
            decision.finalizers.extend((!config.has_finalizer() && !config.is_deleted()).then(|| (name(), true)));
            decision.statuses.insert(name(), status::of(config, &steps, &revisions, now));
            let is_news = !config.is_good(&config.revision) && has_proven_good(config, &views, &revisions);
            decision.last_good.extend(is_news.then(|| config.as_last_good()).flatten().map(|text| (name(), text)));
        } else if config.has_finalizer() {
            decision.finalizers.insert(name(), false);
            if let Parting::Unfinished(message) = parting {
                decision.unfinished.insert(name(), message);
            }
        }
    }
    decision
}

/// Whether the rollout has been through every node that it can reach, and has not halted.
fn has_proven_good(config: &Config, views: &[NodeView], revisions: &Revisions) -> bool {
    let members = || views.iter().filter(|view| view.is_selected_by(config.uid));
    let has_proven = |view: &NodeView| view.has(&config.revision) && view.has_proven();
    let is_through = |view: &NodeView| match view.has(&config.revision) {
        true => view.has_proven() || view.has_failed(),
        false => view.is_lost(),
    };
    config.fault.is_none()
        && revisions.stop(Some(config), &config.revision).is_none()
        && members().all(is_through)
        && members().any(has_proven)
}
