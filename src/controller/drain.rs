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
use crate::rollout::{Drain, DrainOrder, Progress};
use crate::workloads::{CORDON_MARK, Pod};

async fn patch_node(client: &Client, name: &str, patch: Value) -> kube::Result<NodeProjection> {
    promptly(Api::all(client.clone()).patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// The version makes this fail if somebody else has cordoned the node meanwhile.
pub async fn set_cordon(client: &Client, name: &str, version: &str, on: bool) -> kube::Result<NodeProjection> {
    let metadata = json!({"resourceVersion": version, "annotations": {CORDON_MARK: on.then_some("true")}});
    patch_node(client, name, json!({"metadata": metadata, "spec": {"unschedulable": on.then_some(true)}})).await
}

/// Taints are written as one list, so the version keeps this from undoing somebody else's.
pub async fn lift_startup_taint(client: &Client, name: &str, version: &str) -> kube::Result<NodeProjection> {
    let node: Value = cluster::get(client, format!("/api/v1/nodes/{name}")).await?;
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let others: Vec<&Value> = taints.filter(|taint| taint["key"] != STARTUP_TAINT).collect();
    patch_node(client, name, json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}})).await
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
