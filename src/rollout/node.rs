//! One node as a rollout sees it: what it has been given, and what its agent says.

use std::sync::LazyLock;

use jiff::Timestamp;

use super::checks::Standing;
use super::config::Config;
use super::disruption::HeldTurn;
use super::eviction::Progress;
use super::facts::{Answer, NodeFacts, Readiness, StateFacts};
use super::report::Report;
use super::{Drain, Member, World};
use crate::api::conditions::Reason;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};

pub static NOTHING: LazyLock<NodeConfigStateSpec> = LazyLock::new(NodeConfigStateSpec::default);

pub struct NodeView<'a> {
    pub name: &'a str,
    pub node: &'a NodeFacts,
    pub state: Option<&'a StateFacts>,
    pub spec: &'a NodeConfigStateSpec,
    pub selected: Vec<&'a Config<'a>>,
    pub report: Report<'a>,
    /// It has been released and has not finished.
    pub busy: bool,
    pub drain: Option<&'a Drain>,
    pub held: Option<&'a HeldTurn>,
    /// A failure would still count against its last change.
    pub is_watched: bool,
    pub checks: Standing,
}

impl<'a> NodeView<'a> {
    pub fn new(
        member: &Member<'a>,
        world: &World<'a>,
        configs: &'a [Config<'a>],
        selected: Vec<&'a Config<'a>>,
    ) -> Self {
        let Member { name, node, state } = *member;
        let spec = member.spec();
        let view = Self {
            name,
            node,
            state,
            spec,
            selected,
            report: Report::of(state, world.now),
            busy: state.is_some_and(StateFacts::is_busy),
            drain: world.drains.get(name).filter(|drain| drain.release == spec.release),
            held: world.held.get(name).filter(|held| held.release == spec.release),
            is_watched: state.and_then(|it| it.answer.as_ref()?.watched_until).is_some_and(|end| world.now < end),
            checks: Standing::Passed,
        };
        Self { checks: view.judge_checks(world.verdicts.get(name), configs, world.now), ..view }
    }

    pub fn drain_progress(&self) -> Option<&'a Progress> {
        self.drain.map(|drain| &drain.progress)
    }

    pub fn answer(&self) -> Option<&'a Answer> {
        self.state?.answer.as_ref()
    }

    /// Its agent's word on the present spec.
    pub fn reason(&self) -> Option<Reason> {
        if let Report::Given(answer) = self.report { Some(answer.reason) } else { None }
    }

    /// How its last turn ended, or what it has said since. That stands even once its agent has gone.
    pub fn outcome(&self) -> Option<Reason> {
        self.answer().filter(|_| !self.busy).map(|answer| answer.reason)
    }

    pub fn asks_for_drain(&self) -> bool {
        self.outcome() == Some(Reason::Draining)
    }

    pub fn has_failed(&self) -> bool {
        self.outcome().is_some_and(Reason::is_failure)
    }

    /// An expression fails on it, which says nothing of other nodes.
    pub fn fails_alone(&self) -> bool {
        self.outcome() == Some(Reason::NotComputed)
    }

    /// Its kubelet has run well with its spec, and is still heard from.
    pub fn has_proven(&self) -> bool {
        !self.is_unreachable() && self.outcome().is_some_and(|reason| reason.is_settled() || reason == Reason::Drifted)
    }

    /// The revision failed here, and no later try has shown otherwise.
    pub fn doubts(&self, revision: &str) -> bool {
        let is_retrying = !self.has_proven() && self.spec.turn.retries.iter().any(|it| it == revision);
        self.has(revision) && (self.has_failed() || is_retrying) && !self.fails_alone()
    }

    pub fn is_unreachable(&self) -> bool {
        self.node.readiness == Readiness::Unknown
    }

    pub fn is_down(&self) -> bool {
        let said = self.answer().map(|answer| answer.reason);
        self.node.readiness != Readiness::Ready
            || matches!(said, Some(Reason::KubeletUnhealthy | Reason::RollbackFailed))
    }

    /// A turn given to a dead node would never come back. One whose agent outlives its kubelet says so.
    pub fn can_act(&self) -> bool {
        self.reason().is_some_and(|reason| !self.is_unreachable() || !reason.is_settled())
    }

    /// Nothing is to be expected of it until somebody mends it.
    pub fn is_lost(&self) -> bool {
        match self.report {
            Report::Absent { overdue, .. } => overdue,
            Report::Awaited => false,
            Report::Given(_) => !self.can_act(),
        }
    }

    /// It has the startup taint, and all that it has been given so far.
    pub fn is_tainted_and_verified(&self) -> bool {
        self.node.has_startup_taint
            && !self.is_unreachable()
            && matches!(self.reason(), Some(Reason::Verified | Reason::Unmanaged))
    }

    /// Its startup taint has done its job.
    pub fn is_to_untaint(&self) -> bool {
        self.is_tainted_and_verified()
            && self.selected.iter().all(|config| self.source(config.uid).is_some_and(|source| !source.leaving))
    }

    /// It takes no pods yet, so a change to it costs the cluster nothing.
    pub fn is_starting(&self) -> bool {
        self.node.has_startup_taint && !self.is_to_untaint()
    }

    pub fn age(&self, now: Timestamp) -> jiff::SignedDuration {
        now.duration_since(self.node.created)
    }

    pub fn source(&self, uid: &str) -> Option<&'a ConfigSource> {
        self.spec.sources.iter().find(|source| source.uid == uid)
    }

    pub fn has(&self, revision: &str) -> bool {
        self.spec.sources.iter().any(|source| source.revision == revision)
    }

    /// Whether its last turn was to change it for this NodeConfig. A failure counts against the others too, but undoes
    /// nothing of theirs.
    pub fn was_changed_for(&self, uid: &str) -> bool {
        let changes = &self.spec.turn.changes;
        changes.is_empty() || changes.iter().any(|changed| changed == uid)
    }

    pub fn is_selected_by(&self, uid: &str) -> bool {
        self.selected.iter().any(|config| config.uid == uid)
    }

    /// The uid of each NodeConfig that selects it, or that it has yet to let go of.
    pub fn uids(&self) -> impl Iterator<Item = &'a str> {
        let given = self.spec.sources.iter().map(|source| source.uid.as_str());
        self.selected.iter().map(|config| config.uid).chain(given.filter(|uid| !self.is_selected_by(uid)))
    }
}
