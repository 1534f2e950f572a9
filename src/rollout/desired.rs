//! What each node should have. Most nodes want the same as many others, so each merge is made once.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};

use super::config::{Config, revision};
use super::merge::{Conflict, merge, terms};
use super::node::NodeView;
use super::revisions::Revisions;
use crate::api::conditions::Reason;
use crate::api::node_config::DeletionPolicy;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};

/// For so long after it registers, a node that was never changed counts as joining.
const YOUTH: SignedDuration = SignedDuration::from_mins(15);

/// Why a node gets no new spec, whatever the budget.
#[derive(Clone, Debug)]
pub enum Hold<'a> {
    Conflict(Rc<Conflict>),
    /// The name of a NodeConfig that no node can have.
    Invalid(&'a str),
}

/// A spec, but for the fields that keep track of turns.
pub type Wanted<'a> = Result<Rc<NodeConfigStateSpec>, Hold<'a>>;

pub struct DesiredSpec<'a> {
    pub wanted: Wanted<'a>,
    /// It is new to the cluster, and wants the last good settings first.
    pub joining: bool,
}

/// The revision and generation of each NodeConfig. For one that the node lets go of it has the uid, and whether the
/// node keeps its settings.
type Key<'a> = Vec<(&'a str, i64, Option<bool>)>;

pub struct DesiredSpecs<'a> {
    configs: &'a [Config<'a>],
    /// Their uids.
    reverting: Vec<&'a str>,
    known: BTreeMap<Key<'a>, Wanted<'a>>,
}

impl<'a> DesiredSpecs<'a> {
    pub fn new(configs: &'a [Config<'a>], revisions: &Revisions) -> Self {
        let reverting = configs.iter().filter(|config| revisions.reverts(config)).map(|config| config.uid).collect();
        Self { configs, reverting, known: BTreeMap::new() }
    }

    pub fn of(&mut self, view: &NodeView<'a>, revisions: &Revisions, now: Timestamp) -> DesiredSpec<'a> {
        if is_joining(view, now)
            && let wanted @ Ok(_) = self.last_good(view, revisions)
        {
            return DesiredSpec { wanted, joining: true };
        }
        let configs: Vec<&Config> = view.selected.iter().map(|config| self.or_its_fallback(config, view)).collect();
        DesiredSpec { wanted: self.wanted(view, &configs), joining: false }
    }

    /// A node that has neither the halted revision nor the one to go back to is left as it is.
    fn or_its_fallback(&self, config: &'a Config<'a>, view: &NodeView<'a>) -> &'a Config<'a> {
        let fallback = self.reverting.contains(&config.uid).then(|| config.fallback(|key| view.node.labels.get(key)));
        let runs_with_it = || view.has(&config.revision) && !view.doubts(&config.revision);
        fallback.flatten().filter(|fallback| runs_with_it() || view.has(&fallback.revision)).unwrap_or(config)
    }

    /// What a joining node gets. It goes without the NodeConfig that brought a conflict, as the other nodes do.
    fn last_good(&mut self, view: &NodeView<'a>, revisions: &Revisions) -> Wanted<'a> {
        let mut good: Vec<&Config> = view.selected.iter().filter_map(|config| safest(config, revisions)).collect();
        let seniority = |name: &String| {
            let config = view.selected.iter().find(|config| config.name == name)?;
            config.good.is_some().then(|| config.was_good_for(|key| view.node.labels.get(key)))
        };
        loop {
            let wanted = self.wanted(view, &good);
            let Err(Hold::Conflict(conflict)) = &wanted else { return wanted };
            let least = conflict.configs.iter().map(seniority).min().flatten();
            // Each has run well on nodes of this one's kind, so nothing says which it should have.
            if least == Some(true) {
                return wanted;
            }
            good.retain(|config| !conflict.configs.iter().any(|name| name == config.name && seniority(name) == least));
        }
    }

    fn wanted(&mut self, view: &NodeView<'a>, selected: &[&'a Config<'a>]) -> Wanted<'a> {
        let has_left = view.reason().is_some_and(Reason::is_settled);
        let is_leaving =
            |old: &&ConfigSource| selected.iter().all(|config| config.uid != old.uid) && !(old.leaving && has_left);
        let leaving = view.spec.sources.iter().filter(is_leaving);
        let keeps = |old: &ConfigSource| Some(old.deletion_policy == DeletionPolicy::Keep);
        let key = selected.iter().map(|config| (config.revision.as_str(), config.generation, None));
        let key = key.chain(leaving.clone().map(|old| (old.uid.as_str(), old.generation, keeps(old)))).collect();
        let configs = self.configs;
        self.known.entry(key).or_insert_with(|| work_out(selected, &leaving.collect::<Vec<_>>(), configs)).clone()
    }
}

fn is_joining(view: &NodeView, now: Timestamp) -> bool {
    let is_untouched = view.spec.release == 0 && view.spec.sources.is_empty();
    let is_new = is_untouched && (view.node.has_startup_taint || view.age(now) < YOUTH);
    let is_catching_up = view.spec.turn.joining
        && matches!(view.outcome(), None | Some(Reason::Pending | Reason::Draining | Reason::Upgrading));
    (is_new || is_catching_up) && view.selected.iter().any(|config| config.good.is_some())
}

/// What a joining node gets of this NodeConfig. One that cannot move on must not keep the others from it.
fn safest<'a>(config: &'a Config<'a>, revisions: &Revisions) -> Option<&'a Config<'a>> {
    match config.good.as_deref() {
        Some(good) if good.revision != config.revision || config.fault.is_some() => Some(good),
        Some(_) => Some(config),
        None => {
            let is_stopped =
                revisions.stop(Some(config), &config.revision).is_some() || revisions.pause(&config.revision).is_some();
            (config.fault.is_none() && !config.object.spec.suspend && !is_stopped).then_some(config)
        }
    }
}

fn work_out<'a>(selected: &[&'a Config<'a>], leaving: &[&ConfigSource], configs: &'a [Config<'a>]) -> Wanted<'a> {
    if let Some(invalid) = selected.iter().find(|config| config.fault.is_some()) {
        return Err(Hold::Invalid(invalid.name));
    }
    let merged = merge(selected).map_err(|conflict| Hold::Conflict(Rc::new(conflict)))?;
    if leaving.is_empty() {
        return Ok(Rc::new(merged));
    }
    let config = |old: &ConfigSource| configs.iter().find(|config| config.uid == old.uid);
    // Undoing a NodeConfig's settings is a change like any other, and on its terms.
    let parties: Vec<&Config> = selected.iter().copied().chain(leaving.iter().filter_map(|old| config(old))).collect();
    let base = terms(&parties, &merged.sources);
    let leave = |old: &&ConfigSource| ConfigSource {
        generation: config(old).map_or(old.generation, |config| config.generation),
        deletion_policy: config(old).map_or(old.deletion_policy, |config| config.object.spec.deletion_policy),
        revision: revision(&old.uid, None),
        settings: Vec::new(),
        leaving: true,
        ..(*old).clone()
    };
    let sources = merged.sources.iter().cloned().chain(leaving.iter().map(leave)).collect();
    Ok(Rc::new(NodeConfigStateSpec { sources, ..base }.declaring(merged.declared())))
}

impl ConfigSource {
    /// An edit that changes only the pace, such as a pause, is not worth a write to every node.
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        let Self { name: _, uid, generation: _, revision, settings, deletion_policy, leaving, kubelet_version } = self;
        *kubelet_version == other.kubelet_version
            && (uid, revision, settings, deletion_policy, leaving)
                == (&other.uid, &other.revision, &other.settings, &other.deletion_policy, &other.leaving)
    }
}

impl NodeConfigStateSpec {
    pub(super) fn has_the_same_terms(&self, other: &Self) -> bool {
        (self.timeout_seconds, self.min_ready_seconds) == (other.timeout_seconds, other.min_ready_seconds)
            && (self.drain, self.drift_policy, &self.allow_unsafe)
                == (other.drain, other.drift_policy, &other.allow_unsafe)
    }

    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        self.sources.len() == other.sources.len()
            && self.sources.iter().zip(&other.sources).all(|(ours, theirs)| ours.says_the_same(theirs))
            && self.has_the_same_terms(other)
            && self.declares_the_same(other)
    }
}
