//! From the NodeConfigs, the nodes and their states to who goes next and what each NodeConfig
//! reports. Pure: the time is an input.

mod budget;
mod config;
mod deadlock;
mod deletion;
mod desired;
pub mod disruption;
mod drain;
mod eviction;
pub mod facts;
mod merge;
mod migration;
mod node;
mod node_status;
mod release;
mod report;
mod revisions;
mod status;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use config::{Config, FINALIZER, LAST_GOOD, last_good};
pub use drain::{changes, drain_terms};
pub use eviction::{Drain, DrainOrder, Progress};
use jiff::Timestamp;
pub use merge::{merge, overrides};
pub use step::Write;

use self::deletion::Parting;
use self::desired::DesiredSpecs;
use self::disruption::{HeldTurn, Restart};
use self::facts::{NodeFacts, StateFacts};
use self::node::{NOTHING, NodeView};
use self::revisions::Revisions;
use self::step::{Need, Step, Wait};
use crate::api::node_config::{NodeConfig, NodeConfigStatus};

/// How many of the nodes in line a decision names.
const LOOK_AHEAD: usize = 100;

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
    /// For the nodes that the last decision had drained.
    pub drains: &'a BTreeMap<String, Drain>,
    /// By node: the turns that PodDisruptionBudgets did not allow when they were last checked.
    pub held: &'a BTreeMap<String, HeldTurn>,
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
    /// By node, the most urgent first: the spec to write, in a new state if it has none. Any of them may be left out,
    /// and a release must be if PodDisruptionBudgets do not allow it.
    pub specs: Vec<(String, Write)>,
    /// By node: whether to cordon or uncordon it, where that is to change.
    pub cordons: BTreeMap<String, bool>,
    /// The nodes whose pods are to be looked at, and once they are cordoned evicted.
    pub drains: BTreeMap<String, DrainOrder>,
    /// The nodes that had their turn before this decision.
    pub restarts: BTreeMap<String, Restart>,
    /// The releases that are still held, in the order in which nodes go.
    pub held: Vec<(String, Write)>,
    /// The first of those that wait only for their place.
    pub next: Vec<(String, Write)>,
    /// The nodes that are to lose their startup taint.
    pub untaint: Vec<String>,
    /// By NodeConfig: its status once the specs are written.
    pub statuses: BTreeMap<String, NodeConfigStatus>,
    /// By NodeConfig: its `LAST_GOOD` annotation, where that is to change.
    pub last_good: BTreeMap<String, String>,
}

pub fn decide(world: &World) -> Decision {
    let now = world.now;
    let good: Vec<Option<NodeConfig>> = world.configs.iter().copied().map(last_good).collect();
    let configs = world.configs.iter().zip(&good).map(|(object, good)| Config::new(object).with_good(good.as_ref()));
    let given =
        world.nodes.iter().map(|it| (|key: &str| it.node.labels.get(key), it.state.map_or(&*NOTHING, |it| &it.spec)));
    let configs: Vec<Config> = configs.map(|config| config.among(given.clone())).collect();
    let views: Vec<NodeView> = world.nodes.iter().map(|member| NodeView::new(member, world, &configs)).collect();
    let (revisions, mut desired) = (Revisions::new(&views, &configs), DesiredSpecs::new(&configs));
    let step = |view| Step::new(view, desired.of(view, &revisions, now), |lease| world.leases.contains(lease));
    let mut steps: Vec<Step> = views.iter().map(step).collect();
    release::release(&mut steps, &configs, &revisions, now);

    let mut decision = Decision::default();
    for step in &steps {
        let name = || step.view.name.to_owned();
        decision.specs.extend(step.write.clone().map(|write| (name(), write)));
        decision.cordons.extend(step.cordon().map(|on| (name(), on)));
        decision.drains.extend(step.is_to_drain().then(|| (name(), step.drain_order(&configs))));
        decision.untaint.extend(step.is_to_untaint().then(name));
        let restart = || if step.is_moving() { Restart::UnderWay } else { Restart::Overdue };
        decision.restarts.extend(step.view.busy.then(|| (name(), restart())));
        let is_in_line = step.need == Need::Turn && matches!(step.wait, Some(Wait::InLine));
        if step.shortfall().is_some() {
            decision.held.extend(step.awaited_write());
        } else if is_in_line && decision.next.len() < LOOK_AHEAD {
            decision.next.extend(step.awaited_write());
        }
    }
    for config in &configs {
        let name = || config.name.to_owned();
        let parting = deletion::parting(config, &steps, now);
        if let Parting::NotYet = parting {
            decision.finalizers.extend((!config.has_finalizer() && !config.is_deleted()).then(|| (name(), true)));
            decision.statuses.insert(name(), status::of(config, &steps, &revisions, now));
            let is_news = !config.is_recorded_as_good() && has_proven_good(config, &views, &revisions);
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
