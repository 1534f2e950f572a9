//! What a node needs next, and what a decision does about it.

use std::rc::Rc;

use jiff::Timestamp;

use super::checks::Standing;
use super::config::Config;
use super::desired::DesiredSpec;
use super::disruption::Shortfall;
use super::node::NodeView;
use super::report::Report;
use super::stage::Hold;
use crate::api::conditions::{Reason, api_time};
use crate::api::node_config::DriftPolicy;
use crate::api::state::{NodeConfigStateSpec, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// New sources or terms for the same settings, which restarts nothing.
    Note,
    Turn,
    /// And then a turn.
    Drain,
    /// A turn that takes its last change back, since that has broken a check.
    Undo,
}

/// The rule that a node waits under, behind others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Budget,
    Canary,
    Checks,
    Domain,
    ControlPlane,
}

pub enum Wait<'a> {
    /// For nodes that are on their way.
    InLine,
    /// For a node that is not.
    Behind {
        node: &'a str,
        rule: Rule,
        config: &'a str,
    },
    Halted {
        config: String,
        node: &'a str,
    },
    Suspended(&'a Config<'a>),
    /// With the number of the step that holds.
    Hold(&'a Config<'a>, usize, Hold),
    Window(&'a Config<'a>, Timestamp),
    /// For somebody to hold the cloud controller's Lease.
    CloudController,
    /// For a PodDisruptionBudget that no restart's end will replenish.
    PodBudget(&'a Shortfall),
    /// For an edit, since its drain has given up.
    Retry,
}

/// A spec to write. Thousands may share what they declare.
#[derive(Clone, Debug)]
pub struct Write {
    pub wanted: Rc<NodeConfigStateSpec>,
    /// Set where the node gets its turn, with whether it has been drained for it.
    pub release: Option<(Turn, bool)>,
    /// Set where the drain gives up.
    pub drain_failure: Option<String>,
    /// Whether it records that the node has passed its checks.
    pub has_passed: bool,
}

impl Write {
    /// One that gives the node no turn.
    pub fn note(wanted: Rc<NodeConfigStateSpec>) -> Self {
        Self { wanted, release: None, drain_failure: None, has_passed: false }
    }

    pub fn spec(&self, old: &NodeConfigStateSpec, now: Timestamp) -> NodeConfigStateSpec {
        let (release, (mut turn, drained)) = match self.release.clone() {
            Some(turn) => (old.release.saturating_add(1), turn),
            None => (old.release, (old.turn.clone(), old.drained)),
        };
        turn.drain_failure = self.drain_failure.clone().or(turn.drain_failure);
        turn.checks.iter_mut().for_each(|checks| checks.passed |= self.has_passed);
        NodeConfigStateSpec { release, turn, drained, updated_at: Some(api_time(now)), ..(*self.wanted).clone() }
    }
}

pub struct Step<'a> {
    pub view: &'a NodeView<'a>,
    pub desired: DesiredSpec<'a>,
    pub need: Need,
    /// The cloud controller's Lease that somebody must hold before the node gets what it should have.
    pub awaits: Option<String>,
    pub wait: Option<Wait<'a>>,
    pub write: Option<Write>,
}

impl<'a> Step<'a> {
    pub fn new(view: &'a NodeView<'a>, desired: DesiredSpec<'a>, is_held: impl Fn(&String) -> bool) -> Self {
        let wanted = desired.wanted.as_ref().ok();
        let need = match view.checks {
            Standing::Broken(_) => Need::Undo,
            _ => wanted.filter(|_| !view.busy).map_or(Need::Nothing, |wanted| need(view, wanted)),
        };
        let provider = wanted.and_then(|wanted| wanted.kubelet.cloud_provider.as_ref()).filter(|_| !view.is_external());
        let awaits = provider.and_then(|provider| provider.awaited_lease()).filter(|lease| !is_held(lease));
        Self { view, desired, need, awaits, wait: None, write: None }
    }

    pub fn is_released(&self) -> bool {
        self.write.as_ref().is_some_and(|write| write.release.is_some())
    }

    /// It has its turn, from its release through any drain to its agent's report.
    pub fn has_turn(&self) -> bool {
        self.view.busy || self.need == Need::Drain
    }

    /// It has its turn, and can be expected to finish.
    pub fn is_moving(&self) -> bool {
        self.has_turn() && !self.view.is_lost() && !self.is_undrainable()
    }

    /// The budget that kept it from the turn that it still needs.
    pub fn shortfall(&self) -> Option<&'a Shortfall> {
        let held = self.view.held.filter(|_| matches!(self.need, Need::Turn | Need::Drain | Need::Undo))?;
        let wanted = if self.need == Need::Undo { self.view.spec } else { self.desired.wanted.as_ref().ok()? };
        wanted.says_the_same(&held.wanted).then_some(&held.shortfall)
    }

    /// Its startup taint has done its job. A node that has the last good settings is as fit as the others, so a mistake
    /// in a NodeConfig does not keep pods off it.
    pub fn is_to_untaint(&self) -> bool {
        let has_all_that_it_can_get = self.view.spec.turn.joining && self.desired.wanted.is_err();
        self.view.is_to_untaint() || has_all_that_it_can_get && self.view.is_tainted_and_verified()
    }
}

fn need(view: &NodeView, wanted: &NodeConfigStateSpec) -> Need {
    let asks_for_a_turn = matches!(view.report, Report::Given(it) if matches!(it.reason, Reason::Pending | Reason::Drifted) && !it.stalled);
    let differs = !wanted.says_the_same(view.spec);
    // Any edit to a NodeConfig that failed, such as a longer timeout, is a request to try again.
    let is_to_repair = view.reason() == Some(Reason::Drifted) && wanted.drift_policy == DriftPolicy::Repair;
    let is_unfinished = view.has_failed() || is_to_repair || view.asks_for_drain();
    let retries = is_unfinished && (differs || wanted.sources != view.spec.sources);
    let starts_over = differs && !wanted.declares_the_same(view.spec);
    if retries || starts_over || asks_for_a_turn && !wanted.sources.is_empty() {
        Need::Turn
    } else if view.asks_for_drain() {
        Need::Drain
    } else if differs || view.is_watched && wanted.sources != view.spec.sources {
        // Were it to fail later, an edit that it has not heard of would pass for a request to try again.
        Need::Note
    } else {
        Need::Nothing
    }
}
