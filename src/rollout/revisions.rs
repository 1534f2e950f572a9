//! How each revision has fared: how many nodes have proven it, how far it may go, and whether failures halt it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::checks::Standing;
use super::config::Config;
use super::migration;
use super::node::NodeView;
use super::stage::{Headcount, Hold, Stage};
use crate::api::conditions::Reason;
use crate::api::history::RevisionOutcome;
use crate::api::node_config::Halt;
use crate::api::rollout::{FailurePolicy, Rollout};

#[derive(Default)]
struct Tally<'a> {
    /// Only a node that took a turn for it counts. One that another NodeConfig shields from it proves nothing.
    count: Headcount,
    /// One that has proven it and is down since.
    unwell: Option<&'a str>,
    /// One whose checks cannot be evaluated, or have broken.
    in_doubt: Option<&'a NodeView<'a>>,
    failed: Vec<&'a NodeView<'a>>,
    /// Nodes that failed and are trying again.
    retrying: usize,
}

impl<'a> Tally<'a> {
    fn count_in(&mut self, view: &'a NodeView<'a>) {
        match view.checks {
            Standing::Passed if view.is_down() => {
                (self.count.proven, self.unwell) = (self.count.proven + 1, Some(view.name))
            }
            Standing::Passed => self.count = Headcount { proven: self.count.proven + 1, well: self.count.well + 1 },
            Standing::Unknown(_) | Standing::Broken(_) => self.in_doubt = self.in_doubt.or(Some(view)),
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
pub enum Stop<'a> {
    /// The node failed.
    At(&'a NodeView<'a>),
    /// The node failed and has since been deleted, which mends nothing.
    Gone(&'a Halt),
    /// The nodes that failed go first.
    Retrying,
}

/// Why no further node may get a revision just now, though nothing has failed.
pub enum Pause<'a> {
    Step(usize, Hold),
    UnwellCanary(&'a str),
    Checks(&'a NodeView<'a>),
}

pub struct Revisions<'a> {
    tallies: BTreeMap<&'a str, Tally<'a>>,
    /// By uid: how many nodes each NodeConfig concerns.
    sizes: BTreeMap<&'a str, usize>,
    gone: Vec<&'a Halt>,
    /// By uid: the node that has come through each NodeConfig's migration.
    migrated: BTreeMap<&'a str, &'a str>,
    /// By revision, for each NodeConfig's present one, unless that has been on every node before.
    stages: BTreeMap<&'a str, Stage>,
}

impl<'a> Revisions<'a> {
    pub fn new(views: &'a [NodeView<'a>], configs: &'a [Config<'a>], now: Timestamp) -> Self {
        let (mut tallies, mut sizes) = (BTreeMap::<&str, Tally>::new(), BTreeMap::<&str, usize>::new());
        for view in views {
            // No step may wait for a node that cannot take part.
            view.uids().for_each(|uid| *sizes.entry(uid).or_default() += usize::from(!view.fails_alone()));
            for revision in view.spec.turn.revisions.iter().filter(|_| view.has_proven()) {
                tallies.entry(revision).or_default().count_in(view);
            }
            for revision in view.spec.turn.revisions.iter().filter(|_| view.busy && view.spec.turn.undo.is_some()) {
                tallies.entry(revision).or_default().in_doubt = Some(view);
            }
            for source in view.spec.sources.iter().filter(|source| view.doubts(&source.revision)) {
                let tally = tallies.entry(&source.revision).or_default();
                if view.has_failed() { tally.failed.push(view) } else { tally.retrying += 1 }
            }
        }
        let recorded = configs.iter().filter_map(|config| {
            config.object.status.as_ref()?.halt.as_ref().filter(|halt| halt.generation == config.generation)
        });
        let is_gone =
            |halt: &&Halt| views.iter().all(|view| view.state.is_none_or(|state| state.uid != halt.state_uid));
        let migrated = configs.iter().filter_map(|it| Some((it.uid, migration::first_migrated(it, views)?))).collect();
        let this = Self { tallies, sizes, gone: recorded.filter(is_gone).collect(), migrated, stages: BTreeMap::new() };
        let staged = configs.iter().filter(|config| !config.has_completed(&config.revision));
        Self { stages: staged.map(|config| (config.revision.as_str(), this.find_stage(config, now))).collect(), ..this }
    }

    fn find_stage(&self, config: &Config, now: Timestamp) -> Stage {
        let recorded = config.object.status.as_ref().and_then(|status| status.step.as_ref());
        // After a revert it begins again with its canaries.
        let recorded = recorded.filter(|step| step.revision == config.revision && !self.reverts(config));
        let is_stopped = self.stop(Some(config), &config.revision).is_some();
        Stage::of(config, recorded, (self.size(config.uid), self.count(&config.revision)), is_stopped, now)
    }

    fn count(&self, revision: &str) -> Headcount {
        self.tallies.get(revision).map(|tally| tally.count).unwrap_or_default()
    }

    pub fn stage(&self, revision: &str) -> Option<&Stage> {
        self.stages.get(revision)
    }

    /// How many nodes may be trying the revision at once, for its canaries' or its step's sake.
    pub fn room(&self, config: Option<&Config>, revision: &str) -> Option<usize> {
        let limit = self.stage(revision).and_then(|stage| stage.limit);
        let in_step = limit.map(|limit| limit.saturating_sub(self.count(revision).proven));
        [Some(self.canaries_lacking(config, revision)), in_step].into_iter().flatten().find(|room| *room > 0)
    }

    pub fn pause(&self, revision: &str) -> Option<Pause<'a>> {
        let (tally, stage) = (self.tallies.get(revision), self.stage(revision));
        if let Some(view) = tally.and_then(|tally| tally.in_doubt) {
            return Some(Pause::Checks(view));
        }
        match *stage? {
            Stage { number, hold: Some((hold, _)), .. } => Some(Pause::Step(number, hold)),
            Stage { limit, .. } if self.count(revision).proven >= limit? => tally?.unwell.map(Pause::UnwellCanary),
            _ => None,
        }
    }

    /// Whether the nodes that have its present revision are to go back. The failed ones stay as they are, which is
    /// what keeps it halted, and has an edit tried on them first.
    pub fn reverts(&self, config: &Config) -> bool {
        let is_asked_for = config.object.spec.rollout.on_failure == FailurePolicy::Revert && !config.is_deleted();
        let has_a_way_back = match &config.good {
            Some(good) => good.revision != config.revision,
            None => config.is_the_first_to_roll_out(),
        };
        let has_begun = config.entries().0.is_some_and(|entry| entry.outcome == RevisionOutcome::Reverted);
        let is_to_blame = |stop: Stop| match stop {
            Stop::At(view) => view.was_changed_for(config.uid),
            Stop::Gone(_) => has_begun,
            Stop::Retrying => false,
        };
        is_asked_for && has_a_way_back && self.stop(Some(config), &config.revision).is_some_and(is_to_blame)
    }

    pub fn first_migrated(&self, uid: &str) -> Option<&'a str> {
        self.migrated.get(uid).copied()
    }

    pub fn size(&self, uid: &str) -> usize {
        self.sizes.get(uid).copied().unwrap_or_default()
    }

    /// How many more nodes must prove the revision before the rest may have it.
    fn canaries_lacking(&self, config: Option<&Config>, revision: &str) -> usize {
        let Some(config) = config.filter(|config| !config.is_good(revision)) else { return 0 };
        config.object.spec.rollout.canaries(self.size(config.uid)).saturating_sub(self.count(revision).proven)
    }

    /// `config` is `None` for one that has gone while nodes still have its settings.
    pub fn stop(&self, config: Option<&Config>, revision: &str) -> Option<Stop<'a>> {
        if let Some(halt) = self.gone.iter().find(|halt| halt.revision == revision) {
            return Some(Stop::Gone(halt));
        }
        let tally = self.tallies.get(revision).filter(|tally| tally.failed.len() + tally.retrying > 0)?;
        let tolerance = |config: &Config| Rollout::tolerance(&config.object.spec.rollout, self.size(config.uid));
        let tolerated = config.filter(|_| self.canaries_lacking(config, revision) == 0).map_or(0, tolerance);
        let broken = tally.failed.iter().find(|view| view.outcome() == Some(Reason::RollbackFailed));
        match broken.or(tally.failed.first().filter(|_| tally.failed.len() > tolerated)) {
            Some(view) => Some(Stop::At(view)),
            None => (tally.failed.len() + tally.retrying > tolerated).then_some(Stop::Retrying),
        }
    }
}
