//! Evaluates the user's own checks: on the pods and conditions of a node, and with Prometheus.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use kube::Client;

use super::cache::Cluster;
use super::prometheus::Prometheus;
use crate::cluster;
use crate::rollout::Write;
use crate::rollout::checks::{Check, Subject, Verdict, judge_condition, judge_pods};
use crate::text::causes;
use crate::workloads::PodList;

pub const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// So many nodes are looked at in one round, those that have waited longest first, and rounds are a second apart.
const PER_ROUND: usize = 32;
pub const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 16;

type Orders = BTreeMap<String, Vec<Arc<Check>>>;

pub struct Checks<'a> {
    client: &'a Client,
    prometheus: Prometheus,
    /// When each node was last looked at.
    looked: BTreeMap<String, Instant>,
}

impl<'a> Checks<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, prometheus: Prometheus::default(), looked: BTreeMap::new() }
    }

    async fn evaluate(&self, cluster: &Cluster, node: &str, check: &Check) -> (String, Verdict) {
        let verdict = match &check.subject {
            Subject::NodeCondition(condition) => match cluster.nodes.objects.get(node) {
                Some(known) => judge_condition(condition, &known.facts),
                None => Verdict::Unknown("the Node has gone".to_owned()),
            },
            Subject::Pods(pods) => {
                let namespace = &pods.namespace;
                let path = format!("/api/v1/namespaces/{namespace}/pods?{}", cluster::on_node(node));
                match cluster::get::<PodList>(self.client, path).await {
                    Ok(list) => judge_pods(pods, &list.items),
                    Err(error) => Verdict::Unknown(causes(&error)),
                }
            }
            Subject::Prometheus(query) => self.prometheus.ask(query, node).await,
        };
        (check.id.clone(), verdict)
    }

    async fn evaluate_all(
        &self,
        cluster: &Cluster,
        nodes: &[(&String, &Vec<Arc<Check>>)],
    ) -> Vec<Vec<(String, Verdict)>> {
        let of_one = |&(node, checks): &(&String, &Vec<Arc<Check>>)| {
            let (node, checks) = (node.clone(), checks.clone());
            async move { join_all(checks.iter().map(|check| self.evaluate(cluster, &node, check))).await }
        };
        futures::stream::iter(nodes).map(of_one).buffered(AT_ONCE).collect().await
    }

    /// Has each release say which of its node's checks pass before it.
    pub async fn note_before(&self, cluster: &Cluster, orders: &Orders, writes: &mut [(String, Write)]) {
        let nodes: Vec<_> = writes.iter().filter_map(|(node, _)| orders.get_key_value(node)).collect();
        let found = self.evaluate_all(cluster, &nodes).await;
        for ((_, write), verdicts) in writes.iter_mut().filter(|(node, _)| orders.contains_key(node)).zip(found) {
            if let Some(record) = write.release.as_mut().and_then(|(turn, _)| turn.checks.as_mut()) {
                record.passed_before = verdicts.into_iter().filter(|it| it.1 == Verdict::Pass).map(|it| it.0).collect();
            }
        }
    }

    /// Looks at the nodes that are due. Whether a decision could now differ.
    pub async fn follow(&mut self, cluster: &mut Cluster, orders: &Orders) -> bool {
        cluster.verdicts.retain(|node, _| orders.contains_key(node));
        self.looked.retain(|node, _| orders.contains_key(node));
        let has_just_looked = self.looked.values().any(|at| at.elapsed() < BETWEEN_ROUNDS);
        let is_due = |at: Option<&Instant>| at.is_none_or(|at| !has_just_looked && at.elapsed() >= BETWEEN_LOOKS);
        let mut due: Vec<_> = orders.iter().filter(|(node, _)| is_due(self.looked.get(*node))).collect();
        due.sort_by_key(|(node, _)| self.looked.get(*node));
        due.truncate(PER_ROUND);
        let (found, mut is_news) = (self.evaluate_all(cluster, &due).await, false);
        for ((node, _), found) in due.into_iter().zip(found) {
            let release = cluster.states.objects.get(node).map_or(0, |known| known.facts.state.spec.release);
            let known = cluster.verdicts.entry(node.clone()).or_default();
            let verdicts = known.after(release, found, Timestamp::now());
            is_news |= std::mem::replace(known, verdicts.clone()) != verdicts;
            self.looked.insert(node.clone(), Instant::now());
        }
        is_news
    }
}
