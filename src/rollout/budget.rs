//! How many more nodes may go: under each NodeConfig's budget and topology, among a revision's canaries or in its
//! step, and in the control plane.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::checks::Standing;
use super::config::Config;
use super::node::NodeView;
use super::revisions::Revisions;
use super::step::{Need, Rule, Step, Wait};
use crate::api::state::ConfigSource;

/// How long a deletion waits for nodes that are lost.
pub const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// Nodes that others may have to wait for.
#[derive(Default)]
struct Queue<'a> {
    /// In the order of their names, but for those that this decision has added.
    nodes: Vec<&'a str>,
    is_moving: bool,
}

impl<'a> Queue<'a> {
    fn add(&mut self, node: &'a str, is_moving: bool) {
        self.nodes.push(node);
        self.is_moving |= is_moving;
    }

    /// The wait, if `limit` nodes are in it. `own` says that `node` is one, and it never waits for itself.
    fn admit(&self, node: &str, own: bool, limit: usize, rule: Rule, config: &'a str) -> Result<(), Wait<'a>> {
        if self.nodes.len().saturating_sub(own.into()) < limit {
            return Ok(());
        }
        let other = self.nodes.iter().find(|other| **other != node).filter(|_| !self.is_moving);
        Err(other.map_or(Wait::InLine, |node| Wait::Behind { node, rule, config }))
    }
}

#[derive(Default)]
struct Pool<'a> {
    changing: Queue<'a>,
    /// Those that are changing or down.
    out: Queue<'a>,
    /// Those, and the ones that have yet to pass their checks.
    unavailable: Queue<'a>,
    /// Those that are changing, by their value of the topology key.
    domains: BTreeMap<&'a str, Queue<'a>>,
    /// The workers that the control plane comes after.
    workers: Queue<'a>,
}

pub struct DisruptionBudget<'a> {
    pub configs: &'a [Config<'a>],
    by_uid: BTreeMap<&'a str, &'a Config<'a>>,
    revisions: &'a Revisions<'a>,
    /// By NodeConfig's uid.
    pools: BTreeMap<String, Pool<'a>>,
    /// By revision: the nodes that have taken a turn for it, with the outcome still open.
    trials: BTreeMap<String, Queue<'a>>,
    /// By NodeConfig's uid: the same for the first node of its migration.
    migrations: BTreeMap<String, Queue<'a>>,
    /// It is one pool for the whole cluster, since its members share a quorum whoever selects them.
    control_plane: Pool<'a>,
    /// As `pools` and `control_plane`, without the nodes whose drain has yet to be confirmed.
    confirmed: BTreeMap<String, Pool<'a>>,
    confirmed_control_plane: Queue<'a>,
}

pub fn domain<'a>(view: &NodeView<'a>, config: Option<&Config>) -> Option<&'a str> {
    Some(view.node.labels.get(config?.object.spec.rollout.topology_key.as_ref()?).unwrap_or_default())
}

/// The domain that its turn counts in. A node that is joining counts in none.
fn turn_domain<'a>(step: &Step<'a>, config: Option<&Config>) -> Option<&'a str> {
    domain(step.view, config).filter(|_| !step.desired.joining)
}

fn entry<'m, T: Default>(map: &'m mut BTreeMap<String, T>, key: &str) -> Option<&'m mut T> {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key)
}

/// A drain is only for the NodeConfigs that the node has been given, but a restart takes it from all.
fn is_changing_for(step: &Step, uid: &str) -> bool {
    step.view.busy || step.has_turn() && step.view.source(uid).is_some()
}

/// A node that has taken a turn and is down since, or unheard of, may be so because of it.
fn is_on_trial(step: &Step) -> bool {
    let has_no_outcome = !step.view.has_proven() && !step.view.has_failed();
    let has_gone_silent = has_no_outcome && !step.view.can_act();
    step.has_turn() || has_gone_silent || step.view.is_unavailable()
}

impl<'a> Pool<'a> {
    fn count(&mut self, step: &Step<'a>, is_changing: bool, domain: Option<&'a str>) {
        let (name, is_moving) = (step.view.name, is_changing && step.is_moving() || step.view.awaits_checks());
        if is_changing {
            self.changing.add(name, is_moving);
            domain.into_iter().for_each(|domain| self.domains.entry(domain).or_default().add(name, is_moving));
        }
        if is_changing || step.view.is_down() {
            self.out.add(name, is_moving);
        }
        if is_changing || step.view.is_unavailable() {
            self.unavailable.add(name, is_moving);
        }
    }

    /// A node that is down already makes the pool no smaller, but still only so many change at once.
    fn admit(&self, view: &NodeView, limit: usize, rule: Rule, config: &'a str) -> Result<(), Wait<'a>> {
        self.changing.admit(view.name, false, limit, rule, config)?;
        match view.checks {
            _ if view.is_down() => Ok(()),
            Standing::Broken(_) => Ok(()),
            Standing::Passed => self.unavailable.admit(view.name, false, limit, rule, config),
            // Two such nodes must not wait for each other's correction.
            _ => self.out.admit(view.name, false, limit, rule, config),
        }
    }

    fn admit_to(&self, domain: Option<&str>, view: &NodeView, config: &'a str) -> Result<(), Wait<'a>> {
        let mut others = self.domains.iter().filter(|(other, _)| domain.is_some_and(|own| **other != own));
        others.try_for_each(|(_, queue)| queue.admit(view.name, false, 1, Rule::Domain, config))
    }

    fn take(&mut self, view: &NodeView<'a>, domain: Option<&'a str>) {
        self.changing.add(view.name, true);
        (self.out.is_moving, self.unavailable.is_moving) = (true, true);
        if !view.is_down() {
            self.out.add(view.name, true);
        }
        if !view.is_unavailable() {
            self.unavailable.add(view.name, true);
        }
        domain.into_iter().for_each(|domain| self.domains.entry(domain).or_default().add(view.name, true));
    }
}

impl<'a> DisruptionBudget<'a> {
    pub fn new(steps: &[Step<'a>], configs: &'a [Config<'a>], revisions: &'a Revisions<'a>, now: Timestamp) -> Self {
        let mut budget = Self {
            configs,
            by_uid: configs.iter().map(|config| (config.uid, config)).collect(),
            revisions,
            pools: BTreeMap::new(),
            trials: BTreeMap::new(),
            migrations: BTreeMap::new(),
            control_plane: Pool::default(),
            confirmed: BTreeMap::new(),
            confirmed_control_plane: Queue::default(),
        };
        for step in steps {
            let view = step.view;
            if view.node.is_control_plane {
                budget.control_plane.count(step, step.has_turn(), None);
                if view.busy {
                    budget.confirmed_control_plane.add(view.name, step.is_moving());
                }
            }
            for revision in view.spec.turn.revisions.iter().filter(|_| is_on_trial(step) && !view.has_passed()) {
                let is_moving = step.is_moving() || view.awaits_checks();
                entry(&mut budget.trials, revision).into_iter().for_each(|it| it.add(view.name, is_moving));
            }
            if let Some(uid) = migration_on_trial(step) {
                entry(&mut budget.migrations, uid).into_iter().for_each(|it| it.add(view.name, step.is_moving()));
            }
            for uid in view.uids().filter(|_| !view.is_starting()) {
                let config = budget.config(uid);
                // A deletion does without a lost node, unless restoring it may be what lost it.
                let is_overdue =
                    config.is_none_or(|it| it.deleted_at().is_some_and(|at| now.duration_since(at) > DELETION_TIMEOUT));
                let is_being_restored = view.source(uid).is_some_and(|source| source.leaving);
                if is_overdue && view.is_lost() && !is_being_restored {
                    continue;
                }
                let Some(pool) = entry(&mut budget.pools, uid) else { continue };
                let domain = turn_domain(step, config);
                pool.count(step, is_changing_for(step, uid), domain);
                if view.busy {
                    entry(&mut budget.confirmed, uid).into_iter().for_each(|pool| pool.count(step, true, domain));
                }
                let is_due = step.need == Need::Turn && !view.is_lost() && is_news(step, uid);
                if !view.node.is_control_plane && (is_changing_for(step, uid) || is_due) {
                    pool.workers.add(view.name, is_due || step.is_moving());
                }
            }
        }
        budget
    }

    pub fn config(&self, uid: &str) -> Option<&'a Config<'a>> {
        self.by_uid.get(uid).copied()
    }

    /// Whether the node is down, and is only to go back to revisions that have been on every node before. That costs
    /// the pool nothing, so it waits for no other node and no window.
    pub fn is_rescue(&self, step: &Step, sources: &[ConfigSource]) -> bool {
        let view = step.view;
        let goes_back = |source: &ConfigSource| {
            let has_completed = self.config(&source.uid).is_some_and(|config| config.has_completed(&source.revision));
            has_completed && view.source(&source.uid).is_some_and(|given| !given.leaving)
        };
        let mut news = sources.iter().filter(|source| !view.has(&source.revision)).peekable();
        view.is_down() && step.need == Need::Turn && news.peek().is_some() && news.all(goes_back)
    }

    /// Counts the node in, if there is room for it under every one of its `sources`. `first_for` is the uid of the
    /// NodeConfig whose migration it would be the first node of.
    pub fn take(&mut self, step: &Step<'a>, sources: &[ConfigSource], first_for: Option<&str>) -> Result<(), Wait<'a>> {
        let view = step.view;
        if let Some((uid, others)) = first_for.and_then(|uid| Some((uid, self.migrations.get(uid)?))) {
            let name = self.config(uid).map_or("", |config| config.name);
            others.admit(view.name, migration_on_trial(step) == Some(uid), 1, Rule::Canary, name)?;
        }
        if !self.is_rescue(step, sources) {
            sources.iter().try_for_each(|source| self.admit(step, source))?;
        }
        if view.node.is_control_plane {
            self.control_plane.admit(view, 1, Rule::ControlPlane, "")?;
            self.control_plane.take(view, None);
        }
        first_for.and_then(|uid| entry(&mut self.migrations, uid)).into_iter().for_each(|it| it.add(view.name, true));
        for source in sources {
            let domain = turn_domain(step, self.config(&source.uid));
            entry(&mut self.pools, &source.uid)
                .filter(|_| !view.is_starting())
                .into_iter()
                .for_each(|it| it.take(view, domain));
            if let Some(trial) = entry(&mut self.trials, &source.revision) {
                trial.is_moving = true;
                trial.nodes.extend((!is_among_trials(step, source)).then_some(view.name));
            }
        }
        Ok(())
    }

    /// Lets a drain go on. A node that asks for one gives up its turn while it is to have something else, so after a
    /// revert more nodes may claim a turn than there is room for.
    pub fn confirm(&mut self, step: &Step<'a>, sources: &[ConfigSource]) -> Result<(), Wait<'a>> {
        let view = step.view;
        let sources = || sources.iter().filter(|_| !view.is_starting());
        for (pool, config) in sources().filter_map(|it| Some((self.confirmed.get(&it.uid)?, self.config(&it.uid)))) {
            let name = config.map_or("", |config| config.name);
            pool.changing.admit(view.name, false, self.max_unavailable(config), Rule::Budget, name)?;
            pool.admit_to(turn_domain(step, config), view, name)?;
        }
        if view.node.is_control_plane {
            self.confirmed_control_plane.admit(view.name, false, 1, Rule::ControlPlane, "")?;
            self.confirmed_control_plane.add(view.name, step.is_moving());
        }
        for source in sources() {
            let domain = turn_domain(step, self.config(&source.uid));
            entry(&mut self.confirmed, &source.uid).into_iter().for_each(|pool| pool.count(step, true, domain));
        }
        Ok(())
    }

    /// A NodeConfig that was removed by force allows one.
    fn max_unavailable(&self, config: Option<&Config>) -> usize {
        config.map_or(1, |config| config.object.spec.rollout.budget(self.revisions.size(config.uid)))
    }

    fn admit(&self, step: &Step<'a>, source: &ConfigSource) -> Result<(), Wait<'a>> {
        let (view, config) = (step.view, self.config(&source.uid));
        let name = config.map_or("", |config| config.name);
        let has_seen = view.has(&source.revision) && view.has_proven();
        let room = self.revisions.room(config, &source.revision).filter(|_| !has_seen && !source.is_let_be());
        if let Some((trial, room)) = self.trials.get(&source.revision).zip(room) {
            trial.admit(view.name, is_among_trials(step, source), room, Rule::Canary, name)?;
        }
        let Some(pool) = self.pools.get(&source.uid).filter(|_| !view.is_starting()) else { return Ok(()) };
        pool.admit(view, self.max_unavailable(config), Rule::Budget, name)?;
        if step.desired.joining {
            return Ok(());
        }
        pool.admit_to(domain(view, config), view, name)?;
        // One that is in trouble gets its correction at once.
        if view.node.is_control_plane && view.has_proven() && !has_seen {
            pool.workers.admit(view.name, false, 1, Rule::ControlPlane, name)?;
        }
        Ok(())
    }
}

/// The uid of the NodeConfig whose migration it went first for, with the outcome still open.
fn migration_on_trial<'s>(step: &'s Step) -> Option<&'s str> {
    step.view.went_first_for().filter(|_| is_on_trial(step) && !step.view.has_proven())
}

fn is_among_trials(step: &Step, source: &ConfigSource) -> bool {
    is_on_trial(step) && !step.view.has_passed() && step.view.spec.turn.revisions.contains(&source.revision)
}

/// Whether the node wants a revision of this NodeConfig that it does not have.
fn is_news(step: &Step, uid: &str) -> bool {
    let mut sources = step.desired.wanted.iter().flat_map(|wanted| &wanted.sources);
    sources.any(|source| source.uid == uid && !step.view.has(&source.revision))
}
