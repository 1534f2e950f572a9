//! From the NodeConfigs, the nodes and their states to who goes next and what each NodeConfig
//! reports. Pure: the time is an input.

mod budget;
pub mod checks;
mod config;
pub mod cordon;
mod deadlock;
mod deletion;
mod desired;
pub mod disruption;
mod drain;
mod eviction;
pub mod facts;
mod history;
mod last_good;
mod merge;
mod migration;
mod new_pod;
mod node;
mod node_status;
mod release;
mod report;
mod revisions;
mod selection;
mod stage;
mod status;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use config::{Config, FINALIZER, revision};
pub use drain::{changes, drain_terms};
pub use eviction::{Drain, DrainOrder, Progress};
use jiff::Timestamp;
pub use last_good::{LAST_GOOD, last_good};
pub use merge::{merge, overrides};
pub use new_pod::NewPodOrder;
pub use step::Write;

use self::checks::{Check, Verdicts};
use self::deletion::Parting;
use self::desired::DesiredSpecs;
use self::disruption::{HeldTurn, Restart};
use self::facts::{NodeFacts, StateFacts};
use self::node::{NOTHING, NodeView};
use self::revisions::{Revisions, Stop};
use self::selection::Selection;
use self::step::{Need, Step, Wait};
use crate::api::node_config::{NodeConfig, NodeConfigStatus};
use crate::api::rollout::FailurePolicy;
use crate::api::state::{NodeConfigStateSpec, Turn};

/// How many of the nodes in line a decision names.
const LOOK_AHEAD: usize = 100;

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a str,
    pub node: &'a NodeFacts,
    pub state: Option<&'a StateFacts>,
}

impl<'a> Member<'a> {
    fn spec(&self) -> &'a NodeConfigStateSpec {
        self.state.map_or(&*NOTHING, |state| &state.spec)
    }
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
    /// For the nodes whose checks the last decision had evaluated.
    pub verdicts: &'a BTreeMap<String, Verdicts>,
    /// The controller's own.
    pub namespace: &'a str,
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
    /// The nodes whose cordon somebody has taken over, and which autoscalers are still asked to keep.
    pub taken_over: Vec<String>,
    /// The nodes that are to lose their startup taint.
    pub untaint: Vec<String>,
    /// By NodeConfig: its status once the specs are written.
    pub statuses: BTreeMap<String, NodeConfigStatus>,
    /// By NodeConfig: its `LAST_GOOD` annotation, where that is to change.
    pub last_good: BTreeMap<String, Option<String>>,
    /// By node: the checks to evaluate, since it has been changed.
    pub checks: BTreeMap<String, Vec<Arc<Check>>>,
    /// By node: those to evaluate before its release is written, which is to say which of them pass.
    pub checks_before: BTreeMap<String, Vec<Arc<Check>>>,
    /// By name, all the pods that there should be to prove nodes.
    pub new_pods: BTreeMap<String, NewPodOrder>,
}

pub fn decide(world: &World) -> Decision {
    let now = world.now;
    let good: Vec<Option<NodeConfig>> = world.configs.iter().copied().map(last_good).collect();
    let may_revert = |object: &NodeConfig| object.spec.rollout.on_failure == FailurePolicy::Revert;
    let blank: Vec<Option<NodeConfig>> =
        world.configs.iter().map(|it| may_revert(it).then(|| last_good::blank(it))).collect();
    let configs = world.configs.iter().zip(good.iter().zip(&blank));
    let configs =
        configs.map(|(it, (good, blank))| Config::new(it).with_good(good.as_ref()).with_blank(blank.as_ref()));
    let given = world.nodes.iter().map(|it| (|key: &str| it.node.labels.get(key), it.spec()));
    let configs: Vec<Config> = configs.map(|config| config.among(given.clone())).collect();
    let mut selection = Selection::new(&configs);
    let views: Vec<NodeView> = world
        .nodes
        .iter()
        .map(|it| NodeView::new(it, world, &configs, selection.of(&it.node.labels, it.spec())))
        .collect();
    let revisions = Revisions::new(&views, &configs, now);
    let mut desired = DesiredSpecs::new(&configs, &revisions);
    let step = |view| Step::new(view, desired.of(view, &revisions, now), |lease| world.leases.contains(lease));
    let mut steps: Vec<Step> = views.iter().map(step).collect();
    release::release(&mut steps, &configs, &revisions, now);

    let mut decision = Decision::default();
    let mut concerned = BTreeMap::<&str, Vec<&Step>>::new();
    for step in &steps {
        step.view.uids().for_each(|uid| concerned.entry(uid).or_default().push(step));
        let name = || step.view.name.to_owned();
        decision.specs.extend(step.write.clone().map(|write| (name(), write)));
        decision.cordons.extend(step.cordon().map(|on| (name(), on)));
        decision.drains.extend(step.is_to_drain().then(|| (name(), step.drain_order(&configs))));
        decision.taken_over.extend(step.is_taken_over().then(name));
        decision.untaint.extend(step.is_to_untaint().then(name));
        let restart = || if step.is_moving() { Restart::UnderWay } else { Restart::Overdue };
        decision.restarts.extend(step.view.busy.then(|| (name(), restart())));
        let open = Some(step.view.open_checks(&configs)).filter(|open| !open.is_empty() && !step.view.is_down());
        decision.checks.extend(open.map(|open| (name(), open)));
        if let Some(Write { release: Some((Turn { checks: Some(_), undo: None, .. }, _)), wanted, .. }) = &step.write {
            decision.checks_before.insert(name(), checks::of_a_node(&wanted.sources, &configs));
        }
        decision.new_pods.extend(step.view.new_pod());
        let is_in_line = step.need == Need::Turn && matches!(step.wait, Some(Wait::InLine));
        if step.shortfall().is_some() {
            decision.held.extend(step.awaited_write());
        } else if is_in_line && decision.next.len() < LOOK_AHEAD {
            decision.next.extend(step.awaited_write());
        }
    }
    for config in &configs {
        let name = || config.name.to_owned();
        let own = concerned.get(config.uid).map_or(&[][..], Vec::as_slice);
        let parting = deletion::parting(config, own, now);
        if let Parting::NotYet = parting {
            decision.finalizers.extend((!config.has_finalizer() && !config.is_deleted()).then(|| (name(), true)));
            decision.statuses.insert(name(), status::of(config, own, &revisions, world));
            decision.last_good.extend(new_last_good(config, own, &revisions, now).map(|text| (name(), text)));
        } else if config.has_finalizer() {
            decision.finalizers.insert(name(), false);
            if let Parting::Unfinished(message) = parting {
                decision.unfinished.insert(name(), message);
            }
        }
    }
    decision
}

fn new_last_good(config: &Config, steps: &[&Step], revisions: &Revisions, now: Timestamp) -> Option<Option<String>> {
    match revisions.stop(Some(config), &config.revision) {
        Some(Stop::At(view)) if config.is_good(&config.revision) && view.was_changed_for(config.uid) => {
            last_good::demoted(config, now)
        }
        _ if config.is_recorded_as_good() || !has_proven_good(config, steps, revisions) => None,
        _ => last_good::promoted(config, now).map(Some),
    }
}

/// Whether the rollout has been through every node that it can reach, and has not halted.
fn has_proven_good(config: &Config, steps: &[&Step], revisions: &Revisions) -> bool {
    let members = || steps.iter().map(|step| step.view).filter(|view| view.is_selected_by(config.uid));
    let has_proven = |view: &NodeView| view.has(&config.revision) && view.has_passed();
    let is_through = |view: &NodeView| match view.has(&config.revision) {
        true => view.has_passed() || view.has_failed(),
        false => view.is_lost(),
    };
    config.fault.is_none()
        && revisions.stop(Some(config), &config.revision).is_none()
        && members().all(is_through)
        && members().any(has_proven)
}
