//! How each revision has fared: how many nodes have proven it, and whether failures halt it.

use std::collections::BTreeMap;

use super::config::Config;
use super::migration;
use super::node::NodeView;
use crate::api::conditions::Reason;
use crate::api::node_config::Halt;
use crate::api::rollout::Rollout;

#[derive(Default)]
struct Tally<'a> {
    /// Only a node that took a turn for it counts. One that another NodeConfig shields from it proves nothing.
    proven: usize,
    failed: Vec<&'a NodeView<'a>>,
    /// Nodes that failed and are trying again.
    retrying: usize,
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

pub struct Revisions<'a> {
    tallies: BTreeMap<&'a str, Tally<'a>>,
    /// By uid: how many nodes each NodeConfig concerns.
    sizes: BTreeMap<&'a str, usize>,
    gone: Vec<&'a Halt>,
    /// By uid: the node that has come through each NodeConfig's migration.
    migrated: BTreeMap<&'a str, &'a str>,
}

impl<'a> Revisions<'a> {
    pub fn new(views: &'a [NodeView<'a>], configs: &'a [Config<'a>]) -> Self {
        let (mut tallies, mut sizes) = (BTreeMap::<&str, Tally>::new(), BTreeMap::<&str, usize>::new());
        for view in views {
            view.uids().for_each(|uid| *sizes.entry(uid).or_default() += 1);
            for revision in view.spec.turn.revisions.iter().filter(|_| view.has_proven()) {
                tallies.entry(revision).or_default().proven += 1;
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
        Self { tallies, sizes, gone: recorded.filter(is_gone).collect(), migrated }
    }

    pub fn first_migrated(&self, uid: &str) -> Option<&'a str> {
        self.migrated.get(uid).copied()
    }

    pub fn size(&self, uid: &str) -> usize {
        self.sizes.get(uid).copied().unwrap_or_default()
    }

    /// How many more nodes must prove the revision before the rest may have it.
    pub fn canaries_lacking(&self, config: Option<&Config>, revision: &str) -> usize {
        let Some(config) = config.filter(|config| !config.is_good(revision)) else { return 0 };
        let proven = self.tallies.get(revision).map_or(0, |tally| tally.proven);
        config.object.spec.rollout.canaries(self.size(config.uid)).saturating_sub(proven)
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
