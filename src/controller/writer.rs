//! One round of the leader: makes a decision and carries it out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use tracing::info;

use super::budgets::{BETWEEN_LOOKS, Budgets};
use super::cache::Cluster;
use super::checks::{BETWEEN_ROUNDS, Checks};
use super::configs::{BETWEEN_COUNTS, Configs};
use super::contents::Store;
use super::drain::NodeEdit;
use super::leadership::Leadership;
use super::metrics::Metrics;
use super::new_pods::NewPods;
use super::pace::TICK;
use super::states::{MAX_BATCH, States};
use super::{drain, leases, unless_stale};
use crate::rollout::{self, Decision, DrainOrder};

const BETWEEN_EVICTIONS: Duration = Duration::from_secs(2);
const BETWEEN_LEASE_READS: Duration = Duration::from_secs(4);
/// How soon a write that met a newer version is tried again, should the watch bring no news of that.
const AFTER_A_CONFLICT: Duration = Duration::from_millis(200);

pub struct Writer<'a> {
    client: &'a Client,
    namespace: &'a str,
    leadership: &'a Leadership,
    metrics: &'a Metrics,
    configs: Configs,
    store: Store<'a>,
    states: States<'a>,
    budgets: Budgets<'a>,
    checks: Checks<'a>,
    new_pods: NewPods<'a>,
    /// When each node's pods were last looked at, or asked to go.
    evicted: BTreeMap<String, Instant>,
    /// Which Leases were last read, and when.
    leases_read: Option<(BTreeSet<String>, Instant)>,
}

pub struct Round {
    pub decided_in: Duration,
    /// When to decide again, even if nothing happens.
    pub again_in: Duration,
    /// The first of them. One object that cannot be written holds up no other.
    pub error: Option<Error>,
}

impl Round {
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    fn again_within(&mut self, is_needed: bool, pause: Duration) {
        self.again_in = if is_needed { self.again_in.min(pause) } else { self.again_in };
    }
}

impl<'a> Writer<'a> {
    pub async fn new(client: &'a Client, namespace: &'a str, leadership: &'a Leadership, metrics: &'a Metrics) -> Self {
        let (configs, states) = (Configs::new(client), States::new(client, namespace, leadership.releasing().await));
        let (budgets, checks, new_pods) = (Budgets::new(client), Checks::new(client), NewPods::new(client, namespace));
        Self {
            client,
            namespace,
            leadership,
            metrics,
            configs,
            store: Store::new(client, namespace),
            states,
            budgets,
            checks,
            new_pods,
            evicted: BTreeMap::new(),
            leases_read: None,
        }
    }

    pub async fn reconcile(&mut self, cluster: &mut Cluster) -> Round {
        let mut round = Round { decided_in: Duration::ZERO, again_in: TICK, error: None };
        if round.note(self.states.fence(cluster).await).is_none() {
            return round;
        }
        self.leadership.settle();
        if !self.store.follow(cluster).await {
            round.again_within(true, AFTER_A_CONFLICT);
            return round;
        }
        self.read_leases(cluster).await;
        let (began, decision) = (Instant::now(), rollout::decide(&cluster.world(self.namespace, Timestamp::now())));
        round.decided_in = began.elapsed();
        self.metrics.decisions.observe(round.decided_in.as_secs_f64());
        self.metrics.show(&decision.statuses);
        self.metrics.upgrade_blocked.set(cluster.nodes_that_block_an_upgrade().try_into().unwrap_or(i64::MAX));
        for (name, wanted) in &decision.finalizers {
            let outcome = self.configs.set_finalizer(cluster, name, *wanted, decision.unfinished.get(name)).await;
            let is_written = round.note(outcome.with_context(|| format!("cannot update NodeConfig {name}")));
            round.again_within(is_written == Some(true), Duration::ZERO);
        }
        if !round.again_in.is_zero() {
            self.carry_out(cluster, decision, &mut round).await;
        }
        round
    }

    async fn carry_out(&mut self, cluster: &mut Cluster, decision: Decision, round: &mut Round) {
        let has_more_pods = round.note(self.new_pods.follow(cluster, &decision.new_pods).await);
        round.again_within(has_more_pods == Some(true), Duration::ZERO);
        let batch = decision.specs.chunks(MAX_BATCH).next().unwrap_or_default();
        self.budgets.follow(cluster, &decision);
        let mut checked = self.budgets.clear(cluster, batch, &decision.next).await;
        self.checks.note_before(cluster, &decision.checks_before, &mut checked.allowed).await;
        let released = round.note(self.states.write(cluster, self.leadership, &checked.allowed).await);
        round.note(checked.error.map_or(Ok(()), Err));
        self.metrics.releases.inc_by(released.unwrap_or_default());
        round.again_within(!batch.is_empty(), AFTER_A_CONFLICT);
        round.again_within(decision.specs.len() > MAX_BATCH, Duration::ZERO);
        // The statuses count on every release being made.
        round.again_within(checked.is_news, Duration::ZERO);
        if checked.is_news || !self.leadership.is_fresh() {
            return;
        }
        for (name, status) in decision.statuses {
            let outcome = self.configs.set_status(cluster, &name, status).await;
            let is_put_off = round.note(outcome.with_context(|| format!("cannot write the status of {name}")));
            round.again_within(is_put_off == Some(true), BETWEEN_COUNTS / 2);
        }
        for (name, text) in &decision.last_good {
            let outcome = self.configs.set_last_good(cluster, name, text).await;
            round.note(outcome.with_context(|| format!("cannot update NodeConfig {name}")));
        }
        let cordons = decision.cordons.iter().map(|(name, on)| (name, NodeEdit::Cordon(*on)));
        let unmarks = decision.taken_over.iter().map(|name| (name, NodeEdit::Unmark));
        let untaints = decision.untaint.iter().map(|name| (name, NodeEdit::LiftStartupTaint));
        for (name, edit) in cordons.chain(unmarks).chain(untaints).take(MAX_BATCH) {
            round.note(self.edit_node(cluster, name, edit).await.with_context(|| format!("cannot update Node {name}")));
            round.again_within(true, AFTER_A_CONFLICT);
        }
        let has_new_verdicts = self.checks.follow(cluster, &decision.checks).await;
        round.again_within(!decision.checks.is_empty(), if has_new_verdicts { Duration::ZERO } else { BETWEEN_ROUNDS });
        let looked = self.budgets.look_again(cluster, &decision.held).await;
        round.note(looked.error.map_or(Ok(()), Err));
        round.again_within(!decision.held.is_empty(), if looked.is_news { Duration::ZERO } else { BETWEEN_LOOKS });
        // An agent that was released after a drain may ask for it to go on.
        cluster.drains.retain(|node, _| decision.drains.contains_key(node) || self.budgets.is_restarting(node));
        self.evicted.retain(|_, at| at.elapsed() < BETWEEN_EVICTIONS);
        for (node, order) in &decision.drains {
            let outcome = self.drain(cluster, node, order).await.with_context(|| format!("cannot drain {node}"));
            let has_progressed = round.note(outcome) == Some(true);
            round.again_within(true, if has_progressed { Duration::ZERO } else { BETWEEN_EVICTIONS });
        }
    }

    async fn read_leases(&mut self, cluster: &mut Cluster) {
        let providers = cluster.configs.objects.values().filter_map(|it| it.facts.spec.kubelet.cloud_provider.as_ref());
        let named: BTreeSet<String> = providers.filter_map(|provider| provider.awaited_lease()).collect();
        if self.leases_read.as_ref().is_none_or(|(read, at)| *read != named || at.elapsed() > BETWEEN_LEASE_READS) {
            cluster.leases = leases::held(self.client, &named).await;
            self.leases_read = Some((named, Instant::now()));
        }
    }

    async fn edit_node(&self, cluster: &mut Cluster, node: &str, edit: NodeEdit) -> kube::Result<()> {
        let Some(version) = cluster.nodes.objects.get(node).map(|known| &known.version) else { return Ok(()) };
        if let Some(written) = unless_stale(edit.make(self.client, node, version).await)? {
            info!(node, "{}", edit.deed());
            cluster.nodes.put(written);
        }
        Ok(())
    }

    /// Whether the drain has come further.
    async fn drain(&mut self, cluster: &mut Cluster, node: &str, order: &DrainOrder) -> Result<bool> {
        // The pause also lets the scheduler hear of the cordon before it has a pod to place.
        if self.evicted.contains_key(node) {
            return Ok(false);
        }
        ensure!(self.leadership.is_fresh(), "another controller may have taken over");
        self.evicted.insert(node.to_owned(), Instant::now());
        let before = cluster.drains.get(node).cloned().unwrap_or_default();
        let mut drain = before.clone();
        let outcome = drain::evict_pods(self.client, cluster, &self.budgets, node, order, &mut drain).await;
        let has_progressed = drain != before;
        cluster.drains.insert(node.to_owned(), drain);
        Ok(outcome.map(|()| has_progressed)?)
    }
}
