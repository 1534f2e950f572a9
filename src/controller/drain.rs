//! Cordons nodes, evicts their pods and lifts their startup taints. Evictions honour PodDisruptionBudgets.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::slim::SlimNode;
use crate::cluster::{self, pods_on, promptly};
use crate::rollout::Drain;
use crate::rollout::facts::STARTUP_TAINT;
use crate::workloads::{CORDON_MARK, Pod};

async fn patch_node(client: &Client, name: &str, patch: Value) -> kube::Result<SlimNode> {
    promptly(Api::all(client.clone()).patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// The version makes this fail if somebody else has cordoned the node meanwhile.
pub async fn set_cordon(client: &Client, name: &str, version: &str, on: bool) -> kube::Result<SlimNode> {
    let metadata = json!({"resourceVersion": version, "annotations": {CORDON_MARK: on.then_some("true")}});
    patch_node(client, name, json!({"metadata": metadata, "spec": {"unschedulable": on.then_some(true)}})).await
}

/// Taints are written as one list, so the version keeps this from undoing somebody else's.
pub async fn lift_startup_taint(client: &Client, name: &str, version: &str) -> kube::Result<SlimNode> {
    let node: Value = cluster::get(client, format!("/api/v1/nodes/{name}")).await?;
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let others: Vec<&Value> = taints.filter(|taint| taint["key"] != STARTUP_TAINT).collect();
    patch_node(client, name, json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}})).await
}

/// One round: asks for every pod that is still there to go, and waits for none.
pub async fn evict_pods(client: &Client, node: &str) -> kube::Result<Drain> {
    let mut pods = pods_on(client, node).await?;
    pods.retain(|pod| !pod.has_ended() && !pod.stays_in_a_drain());
    let is_going = |pod: &Pod| pod.metadata.deletion_timestamp.is_some();
    if let Some(pod) = pods.iter().find(|pod| pod.controller().is_none() && !is_going(pod)) {
        let message = format!("pod {} has no controller to bring it back; move or delete it yourself", pod.name());
        return Ok(Drain::Blocked { message, stalled: true });
    }
    let mut progress =
        pods.first().map_or(Drain::Done, |pod| Drain::Waiting(format!("waiting for pod {} to end", pod.name())));
    for pod in pods.iter().filter(|pod| !is_going(pod)) {
        match evict(client, pod).await {
            Err(kube::Error::Api(status)) if status.code != 404 && status.code != 409 => {
                let budget = status.details.iter().flat_map(|details| &details.causes).next();
                let cause = budget.map_or(&status.message, |budget| &budget.message);
                let message = format!(
                    "pod {} cannot be evicted: {cause}; give it a healthy replica elsewhere, or relax its budget",
                    pod.name()
                );
                progress = Drain::Blocked { message, stalled: status.code != 429 };
            }
            Ok(_) | Err(kube::Error::Api(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(progress)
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
