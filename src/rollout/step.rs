//! What a node needs next, and what a decision does about it.

use std::rc::Rc;

use jiff::Timestamp;

use super::config::Config;
use super::node::NodeView;
use super::report::Report;
use super::wish::Wish;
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
}

/// The rule that a node waits under, behind others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Budget,
    Canary,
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
    Window(&'a Config<'a>, Timestamp),
    /// For somebody to hold the cloud controller's Lease.
    CloudController,
}

/// A spec to write. Thousands may share what they declare.
#[derive(Clone, Debug)]
pub struct Write {
    pub wanted: Rc<NodeConfigStateSpec>,
    /// Set where the node gets its turn, with whether it has been drained for it.
    pub release: Option<(Turn, bool)>,
}

impl Write {
    pub fn spec(&self, old: &NodeConfigStateSpec, now: Timestamp) -> NodeConfigStateSpec {
        let (release, (turn, drained)) = match self.release.clone() {
            Some(turn) => (old.release.saturating_add(1), turn),
            None => (old.release, (old.turn.clone(), old.drained)),
        };
        NodeConfigStateSpec { release, turn, drained, updated_at: Some(api_time(now)), ..(*self.wanted).clone() }
    }
}

pub struct Step<'a> {
    pub view: &'a NodeView<'a>,
    pub wish: Wish<'a>,
    pub need: Need,
    /// The cloud controller's Lease that somebody must hold before the node gets what it should have.
    pub awaits: Option<String>,
    pub wait: Option<Wait<'a>>,
    pub write: Option<Write>,
}

impl<'a> Step<'a> {
    pub fn new(view: &'a NodeView<'a>, wish: Wish<'a>, is_held: impl Fn(&String) -> bool) -> Self {
        let wanted = wish.wanted.as_ref().ok();
        let need = wanted.filter(|_| !view.busy).map_or(Need::Nothing, |wanted| need(view, wanted));
        let is_external = view.answer().is_some_and(|answer| answer.is_external);
        let provider = wanted.and_then(|wanted| wanted.kubelet.cloud_provider.as_ref()).filter(|_| !is_external);
        let awaits = provider.and_then(|provider| provider.awaited_lease()).filter(|lease| !is_held(lease));
        Self { view, wish, need, awaits, wait: None, write: None }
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
        self.has_turn() && !self.view.is_lost()
    }
}

fn need(view: &NodeView, wanted: &NodeConfigStateSpec) -> Need {
    let asks = matches!(view.report, Report::Given(it) if matches!(it.reason, Reason::Pending | Reason::Drifted) && !it.stalled);
    let differs = !wanted.says_the_same(view.spec);
    // Any edit to a NodeConfig that failed, such as a longer timeout, is a request to try again.
    let is_to_repair = view.reason() == Some(Reason::Drifted) && wanted.drift_policy == DriftPolicy::Repair;
    let retries = (view.has_failed() || is_to_repair) && (differs || wanted.sources != view.spec.sources);
    let starts_over = differs && (view.asks_for_drain() || !wanted.declares_the_same(view.spec));
    if retries || starts_over || asks && !wanted.sources.is_empty() {
        Need::Turn
    } else if view.asks_for_drain() {
        Need::Drain
    } else if differs {
        Need::Note
    } else {
        Need::Nothing
    }
}
