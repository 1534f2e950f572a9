//! Holds back the turns whose restart would take more pods out of service than their PodDisruptionBudgets allow. It
//! reads pods only in a cluster that has a budget, and only for the nodes that are about to go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error};
use futures::StreamExt;
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Client, Resource};
use serde::Deserialize;

use super::cache::Cluster;
use super::projection::StateProjection;
use crate::cluster::{self, pods_on, promptly};
use crate::fleet::{Member, interruption};
use crate::rollout::disruption::{Headcount, HeldTurn, Ledger, PodBudget, Restart};
use crate::rollout::{Decision, Write};
use crate::workloads::{Pod, Workloads};

/// A kubelet may report its pods a little after its agent has ended the turn, above all after a rollback.
const TO_SETTLE: Duration = Duration::from_secs(10);
/// Between two looks at the turns that are held, while restarts are under way and while none is.
pub const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
const BETWEEN_IDLE_LOOKS: Duration = Duration::from_secs(10);
/// How many of each kind of held turn one look is for.
const PER_LOOK: usize = 16;
const AT_ONCE: usize = 8;
const PAGE: u32 = 200;

pub struct Budgets<'a> {
    client: &'a Client,
    /// By node, with when its turn ended.
    restarts: BTreeMap<String, (Restart, Option<Instant>)>,
    looked: Option<Instant>,
    /// How many turns have been looked at again that no restart's end would free.
    cursor: usize,
}

/// What came of a batch of turns.
#[derive(Default)]
pub struct Checked {
    pub allowed: Vec<(String, Write)>,
    /// Whether a decision could now differ.
    pub is_news: bool,
    /// The first of them. A turn that cannot be checked is not given.
    pub error: Option<Error>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    metadata: Paging,
    items: Vec<Pod>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    inventory: String,
}

impl<'a> Budgets<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, restarts: BTreeMap::new(), looked: None, cursor: 0 }
    }

    /// Learns which nodes have their turn, and forgets the held turns that are wanted no more.
    pub fn follow(&mut self, cluster: &mut Cluster, decision: &Decision) {
        self.restarts.retain(|node, (_, ended)| {
            // A turn that ends in a request for a drain has restarted nothing.
            !decision.drains.contains_key(node) && ended.get_or_insert_with(Instant::now).elapsed() < TO_SETTLE
        });
        self.restarts.extend(decision.restarts.iter().map(|(node, restart)| (node.clone(), (*restart, None))));
        let mut held = std::mem::take(&mut cluster.held);
        cluster.held = decision.held.iter().filter_map(|(node, _)| held.remove_entry(node)).collect();
    }

    pub fn is_restarting(&self, node: &str) -> bool {
        self.restarts.contains_key(node)
    }

    /// Of the specs, those that may be written now.
    pub async fn clear(
        &mut self,
        cluster: &mut Cluster,
        specs: &[(String, Write)],
        next: &[(String, Write)],
    ) -> Checked {
        let checked = self.check(cluster, specs).await;
        let released = checked.allowed.iter().filter(|(_, write)| write.release.is_some());
        self.restarts.extend(released.map(|(node, _)| (node.clone(), (Restart::UnderWay, None))));
        // The nodes behind one that is stuck are often stuck too, and a decision for each would take an hour.
        if specs.iter().filter_map(|(node, _)| cluster.held.get(node)).any(|held| !held.shortfall.is_passing) {
            self.check(cluster, next).await;
        }
        checked
    }

    /// Looks again at some of the held turns, if it is time: the first in line, and by turns those that are stuck.
    pub async fn look_again(&mut self, cluster: &mut Cluster, held: &[(String, Write)]) -> Checked {
        let is_passing =
            |(node, _): &&(String, Write)| cluster.held.get(node).is_some_and(|it| it.shortfall.is_passing);
        let (passing, stuck): (Vec<_>, Vec<_>) = held.iter().partition(is_passing);
        let pause = if passing.is_empty() { BETWEEN_IDLE_LOOKS } else { BETWEEN_LOOKS };
        if held.is_empty() || self.looked.is_some_and(|at| at.elapsed() < pause) {
            return Checked::default();
        }
        self.cursor = (self.cursor + PER_LOOK).checked_rem(stuck.len()).unwrap_or_default();
        let stuck = stuck.iter().cycle().skip(self.cursor).take(PER_LOOK.min(stuck.len()));
        let turns: Vec<_> = passing.iter().take(PER_LOOK).chain(stuck).map(|turn| (*turn).clone()).collect();
        let checked = self.check(cluster, &turns).await;
        self.looked = Some(Instant::now());
        checked
    }

    /// Whether the pod's budgets could spare it now, were it not for restarts that the Eviction API knows nothing of.
    pub async fn must_outlast_a_restart<'c>(
        &self,
        cluster: &'c Cluster,
        ledger: &mut Ledger<'c>,
        pod: &Pod,
    ) -> kube::Result<bool> {
        if self.restarts.is_empty() || !pod.is_ready() {
            return Ok(false);
        }
        let pods = std::slice::from_ref(pod);
        self.count_for(cluster, ledger, pods).await?;
        Ok(ledger.take(pods).is_err_and(|shortfall| shortfall.is_passing))
    }

    async fn check(&self, cluster: &mut Cluster, specs: &[(String, Write)]) -> Checked {
        let (mut checked, mut ledger, mut verdicts) = (Checked::default(), Ledger::default(), Vec::new());
        let reads = futures::stream::iter(specs).map(|(node, write)| self.pods_at_stake(cluster, node, write));
        let answers: Vec<kube::Result<Vec<Pod>>> = reads.buffered(AT_ONCE).collect().await;
        for ((node, write), pods) in specs.iter().zip(answers) {
            let verdict = async {
                let pods = pods?;
                self.count_for(cluster, &mut ledger, &pods).await?;
                Ok::<_, kube::Error>(ledger.take(&pods))
            };
            match verdict.await.with_context(|| format!("cannot check the PodDisruptionBudgets of the pods on {node}"))
            {
                Ok(verdict) => verdicts.push((node, write, verdict)),
                Err(error) => _ = checked.error.get_or_insert(error),
            }
        }
        for (node, write, verdict) in verdicts {
            let release = cluster.states.objects.get(node).map_or(0, |known| known.facts.state.spec.release);
            let held = verdict.err().map(|shortfall| HeldTurn { release, wanted: write.wanted.clone(), shortfall });
            checked.is_news |= cluster.held.get(node) != held.as_ref();
            match held {
                Some(held) => _ = cluster.held.insert(node.clone(), held),
                None => {
                    cluster.held.remove(node);
                    checked.allowed.push((node.clone(), write.clone()));
                }
            }
        }
        checked
    }

    /// The pods under a budget that this write would take out of service.
    async fn pods_at_stake(&self, cluster: &Cluster, node: &str, write: &Write) -> kube::Result<Vec<Pod>> {
        let state = cluster.states.objects.get(node).map(|known| &known.facts.state);
        let Some(state) = state.filter(|_| write.release.is_some() && cluster.budgets().next().is_some()) else {
            return Ok(Vec::new());
        };
        let pods = pods_on(self.client, node).await?;
        let is_covered = |pod: &Pod| cluster.budgets().any(|budget| budget.covers(pod));
        let at_stake: Vec<Pod> = pods.iter().filter(|pod| pod.relies_on_probes() && is_covered(pod)).cloned().collect();
        if at_stake.is_empty() {
            return Ok(at_stake);
        }
        let path = format!("{}/{node}", StateProjection::url_path(&(), None));
        let (record, State { status }) =
            tokio::try_join!(cluster::node(self.client, node), cluster::get(self.client, path))?;
        let workloads = Workloads { node: record, pods };
        let member = Member { workloads, spec: state.spec.clone(), inventory: status.inventory, ..Member::default() };
        let is_settled = state.answer.as_ref().is_some_and(|answer| answer.reason.is_settled());
        let interrupts = interruption::is_possible(&member, &write.spec(&state.spec, Timestamp::now()), is_settled);
        Ok(if interrupts { at_stake } else { Vec::new() })
    }

    async fn count_for<'c>(&self, cluster: &'c Cluster, ledger: &mut Ledger<'c>, pods: &[Pod]) -> kube::Result<()> {
        for budget in cluster.budgets().filter(|_| !pods.is_empty()) {
            if ledger.lacks(budget, pods) {
                ledger.enter(budget, self.count(budget).await?);
            }
        }
        Ok(())
    }

    /// From a consistent read, a page at a time.
    async fn count(&self, budget: &PodBudget) -> kube::Result<Headcount> {
        let request = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", budget.namespace));
        let label_selector = budget.selector.as_ref().map(ToString::to_string);
        let mut params = ListParams { label_selector, limit: Some(PAGE), ..ListParams::default() };
        let mut count = Headcount::default();
        loop {
            let page = self.client.request(request.list(&params).map_err(kube::Error::BuildRequest)?);
            let Page { metadata, items } = promptly(page).await?;
            for pod in &items {
                count.add(pod, self.restarts.get(&pod.spec.node_name).map(|(restart, _)| *restart));
            }
            if metadata.r#continue.is_empty() {
                return Ok(count);
            }
            params.continue_token = Some(metadata.r#continue);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::{Arc, Mutex};

    use kube::client::Body;
    use kube::runtime::watcher::Event;
    use serde_json::{Value, json};

    use super::*;
    use crate::controller::cache::Update;
    use crate::testing::from_yaml;

    const NODES: [&str; 3] = ["n1", "n2", "n3"];

    fn pod(node: &str) -> Value {
        json!({"metadata": {"name": format!("web-{node}"), "namespace": "shop", "labels": {"app": "web"}},
               "spec": {"nodeName": node, "containers": [{"readinessProbe": {}}]},
               "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    }

    /// An API server with a pod on each node, which it lists in two pages. It notes each request.
    fn api(requests: &Arc<Mutex<Vec<String>>>) -> Client {
        let requests = requests.clone();
        let answer = move |request: http::Request<Body>| {
            let uri = request.uri().to_string();
            let body = match uri.split_once("nodeName%3D") {
                Some((_, node)) => json!({"items": [pod(node)]}),
                None if uri.contains("continue=more") => json!({"items": [pod("n3")]}),
                None if uri.starts_with("/api/v1/namespaces/shop/pods?") && uri.contains("labelSelector=app%3Dweb") => {
                    json!({"metadata": {"continue": "more"}, "items": [pod("n1"), pod("n2")]})
                }
                None => json!({}),
            };
            requests.lock().unwrap().push(uri);
            async move { http::Response::builder().body(Body::from(body.to_string().into_bytes())) }
        };
        Client::new(tower::service_fn(answer), "default")
    }

    fn nodes(checked: &Checked) -> Vec<&str> {
        assert!(checked.error.is_none(), "{:?}", checked.error);
        checked.allowed.iter().map(|(node, _)| node.as_str()).collect()
    }

    #[tokio::test]
    async fn pods_are_read_only_where_there_is_a_budget_and_a_turn_counts_against_it_until_it_has_settled() {
        let (requests, mut cluster) = (Arc::default(), Cluster::default());
        let client = api(&requests);
        NODES.iter().for_each(|node| _ = cluster.states.put(from_yaml(&format!("metadata: {{name: {node}}}"))));
        let write = Write { release: Some(Default::default()), ..Write::note(Rc::default()) };
        let turns = NODES.map(|node| (node.to_owned(), write.clone()));
        let own = include_str!("../../deploy/controller.yaml")
            .split("\n---\n")
            .find(|it| it.contains("kind: PodDisruptionBudget"));
        cluster.take(Update::Budget(Box::new(Event::Apply(from_yaml(own.unwrap())))));
        assert_eq!(nodes(&Budgets::new(&client).clear(&mut cluster, &turns, &[]).await), NODES);
        assert!(requests.lock().unwrap().is_empty());

        cluster.take(Update::Budget(Box::new(Event::Apply(from_yaml(
            "{metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: web}}, minAvailable: 2}}",
        )))));
        let mut budgets = Budgets::new(&client);
        assert_eq!(nodes(&budgets.clear(&mut cluster, &turns, &[]).await), ["n1"]);
        assert_eq!(requests.lock().unwrap().iter().filter(|uri| uri.contains("labelSelector")).count(), 2);
        assert!(cluster.held.len() == 2 && cluster.held.values().all(|held| held.shortfall.is_passing));
        let evictee = serde_json::from_value(pod("n2")).unwrap();
        assert!(budgets.must_outlast_a_restart(&cluster, &mut Ledger::default(), &evictee).await.unwrap());

        let ended = Decision { held: turns[1..].to_vec(), ..Decision::default() };
        budgets.follow(&mut cluster, &ended);
        budgets.restarts.get_mut("n1").unwrap().1 = Some(Instant::now() + TO_SETTLE);
        assert_eq!(nodes(&budgets.look_again(&mut cluster, &ended.held).await), [""; 0]);
        (budgets.restarts.get_mut("n1").unwrap().1, budgets.looked) = (Instant::now().checked_sub(TO_SETTLE), None);
        budgets.follow(&mut cluster, &ended);
        assert_eq!(nodes(&budgets.look_again(&mut cluster, &ended.held).await), ["n2"]);
    }
}
