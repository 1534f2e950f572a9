//! Which nodes are cordoned and drained, and on whose terms. A node holds its turn from its agent's request for a
//! drain to the end of the change.

use jiff::{SignedDuration, Timestamp};

use super::config::Config;
use super::eviction::{DrainOrder, DrainTerms, Progress};
use super::node::NodeView;
use super::step::{Need, Step, Wait};
use crate::api::conditions::Reason;
use crate::api::rollout::{DrainOptions, DrainPolicy};
use crate::api::state::{ConfigSource, NodeConfigStateSpec};

/// The uids of the NodeConfigs whose part in `new` is not what it was in `old`.
pub fn changes(old: &NodeConfigStateSpec, new: &NodeConfigStateSpec) -> Vec<String> {
    let is_as_before = |source: &&ConfigSource| {
        old.sources.iter().any(|old| old.revision == source.revision && old.settings == source.settings)
    };
    new.sources.iter().filter(|source| !is_as_before(source)).map(|source| source.uid.clone()).collect()
}

/// What a turn with `wanted` is to change. Empty stands for every source, since drift may have undone any of them.
pub(super) fn changes_of_a_turn(view: &NodeView, wanted: &NodeConfigStateSpec) -> Vec<String> {
    let (mut uids, earlier) = (changes(view.spec, wanted), &view.spec.turn.changes);
    match view.outcome() {
        Some(reason) if reason.is_settled() => {}
        _ if earlier.is_empty() || view.outcome() == Some(Reason::Drifted) => uids.clear(),
        // The node has yet to take what its last turn was for.
        _ => uids.extend(earlier.iter().cloned()),
    }
    uids.sort();
    uids.dedup();
    uids
}

/// The strictest options among the NodeConfigs that cause the drain: those that change, and those that always drain.
pub fn drain_terms(spec: &NodeConfigStateSpec, changes: &[String], configs: &[Config]) -> DrainTerms {
    let rollout = |source: &ConfigSource| Some(&configs.iter().find(|it| it.uid == source.uid)?.object.spec.rollout);
    let is_cause = |source: &&ConfigSource| {
        let is_changing = changes.is_empty() || changes.contains(&source.uid);
        is_changing && !source.is_let_be() || rollout(source).is_some_and(|it| it.drain == DrainPolicy::Always)
    };
    let mut causes: Vec<&ConfigSource> = spec.sources.iter().filter(is_cause).collect();
    if causes.is_empty() {
        causes.extend(&spec.sources);
    }
    let options = |source: &ConfigSource| rollout(source).map(|it| it.drain_options).unwrap_or_default();
    let seconds = causes.iter().map(|source| options(source).timeout_seconds).min();
    DrainTerms {
        data_kept_by: causes.iter().find(|it| !options(it).delete_empty_dir_data).map(|it| it.name.clone()),
        timeout: SignedDuration::from_secs(seconds.unwrap_or(DrainOptions::default().timeout_seconds).into()),
    }
}

impl<'a> Step<'a> {
    /// Whether its drain goes on. A change that may not go on is not worth one.
    pub fn is_to_drain(&self) -> bool {
        self.need == Need::Drain && matches!(self.wait, None | Some(Wait::PodBudget(_))) && self.write.is_none()
    }

    pub fn drain_order(&self, configs: &[Config]) -> DrainOrder {
        let spec = self.view.spec;
        let terms = drain_terms(spec, &spec.turn.changes, configs);
        DrainOrder { release: spec.release, terms, is_repeat: spec.drained }
    }

    /// Why its drain has given up. That stands until a NodeConfig is edited, or the same pods would be evicted again.
    pub fn drain_failure(&self) -> Option<&'a str> {
        self.view.spec.turn.drain_failure.as_deref().filter(|_| self.need == Need::Drain)
    }

    /// Why its drain is to give up now.
    pub fn new_drain_failure(&self, configs: &[Config], now: Timestamp) -> Option<String> {
        let answer = self.view.answer().filter(|_| self.need == Need::Drain)?;
        let afterwards = match self.shortfall() {
            Some(shortfall) => &shortfall.message,
            None if !self.view.can_act() => "its agent does not answer",
            None if self.view.spec.drained => &answer.message,
            // It is about to be released.
            None if self.view.drain?.progress == Progress::Done => return None,
            None => "",
        };
        self.view.drain?.failure(&self.drain_order(configs).terms, afterwards, now)
    }

    /// It needs a drain that will not end without a person.
    pub fn is_undrainable(&self) -> bool {
        let is_forbidden = matches!(self.view.drain_progress(), Some(Progress::Forbidden(_)));
        self.drain_failure().is_some() || self.need == Need::Drain && is_forbidden
    }

    /// Somebody has removed the cordon's mark, and left the others.
    pub fn is_taken_over(&self) -> bool {
        self.view.node.is_kept && !self.view.node.has_cordon_mark && self.cordon().is_none()
    }

    /// Whether to cordon or uncordon, where that is to change. Somebody else's cordon has no mark, and
    /// is left alone.
    pub fn cordon(&self) -> Option<bool> {
        let node = self.view.node;
        let is_wanted = match self.view.drain_progress() {
            _ if self.view.busy || self.is_released() => node.has_cordon_mark,
            _ if !self.is_to_drain() || self.is_undrainable() => false,
            // Its pods have yet to be looked at.
            None => node.has_cordon_mark,
            Some(_) => true,
        };
        match is_wanted {
            true => (!node.unschedulable).then_some(true),
            false => node.has_cordon_mark.then_some(false),
        }
    }
}
