//! Cordons nodes, evicts their pods and lifts their startup taints. Evictions honour PodDisruptionBudgets.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::budgets::Budgets;
use super::cache::Cluster;
use super::projection::NodeProjection;
use crate::cluster::{self, pods_on, promptly};
use crate::rollout::disruption::Ledger;
use crate::rollout::facts::STARTUP_TAINT;
use crate::rollout::{Drain, DrainOrder, Progress, cordon};
use crate::workloads::Pod;

#[derive(Clone, Copy)]
pub enum NodeEdit {
    Cordon(bool),
    /// Leaves the cordon to whoever has taken it over.
    Unmark,
    LiftStartupTaint,
}

impl NodeEdit {
    pub fn deed(self) -> &'static str {
        match self {
            Self::Cordon(true) => "cordoned",
            Self::Cordon(false) => "uncordoned",
            Self::Unmark => "left the cordon to whoever removed its mark",
            Self::LiftStartupTaint => "lifted the startup taint",
        }
    }

    /// The version makes this fail if somebody else has cordoned, annotated or tainted the node meanwhile.
    pub async fn make(self, client: &Client, name: &str, version: &str) -> kube::Result<NodeProjection> {
        let node: Value = cluster::get(client, format!("/api/v1/nodes/{name}")).await?;
        let annotations = serde_json::from_value(node["metadata"]["annotations"].clone()).unwrap_or_default();
        let (marks, spec) = match self {
            Self::Cordon(on) => (cordon::marks(&annotations, on), json!({"unschedulable": on.then_some(true)})),
            Self::Unmark => (cordon::marks(&annotations, false), json!({})),
            Self::LiftStartupTaint => {
                let taints = node["spec"]["taints"].as_array().into_iter().flatten();
                let others: Vec<&Value> = taints.filter(|taint| taint["key"] != STARTUP_TAINT).collect();
                (Default::default(), json!({"taints": others}))
            }
        };
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": marks}, "spec": spec});
        promptly(Api::all(client.clone()).patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}

/// One round: looks at the node's pods, and if it is cordoned asks for each to go. It waits for none.
pub async fn evict_pods(
    client: &Client,
    cluster: &Cluster,
    budgets: &Budgets<'_>,
    node: &str,
    order: &DrainOrder,
    drain: &mut Drain,
) -> kube::Result<()> {
    let (pods, mut ledger) = (pods_on(client, node).await?, Ledger::default());
    let is_cordoned = cluster.nodes.objects.get(node).is_some_and(|known| known.facts.unschedulable);
    for pod in drain.round(order, &pods, is_cordoned, Timestamp::now()) {
        if budgets.must_outlast_a_restart(cluster, &mut ledger, pod).await? {
            continue;
        }
        match evict(client, pod).await {
            Err(kube::Error::Api(status)) if status.code != 404 && status.code != 409 => {
                let budget = status.details.iter().flat_map(|details| &details.causes).next();
                let cause = budget.map_or(&status.message, |budget| &budget.message);
                let message = format!(
                    "pod {} cannot be evicted: {cause}; give it a healthy replica elsewhere, or relax its budget",
                    pod.name()
                );
                drain.progress = Progress::Blocked { message, stalled: status.code != 429 };
            }
            Ok(_) => drain.note_eviction(pod),
            Err(kube::Error::Api(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn evict(client: &Client, pod: &Pod) -> kube::Result<IgnoredAny> {
    let (name, namespace) = (&pod.metadata.name, &pod.metadata.namespace);
    let eviction: Value = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    });
    let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"));
    let request = request.header("content-type", "application/json").body(eviction.to_string().into_bytes());
    promptly(client.request(request.map_err(kube::Error::HttpError)?)).await
}
