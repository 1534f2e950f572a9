//! Cordons nodes and evicts their pods. Evictions go through the API that honours PodDisruptionBudgets.

use k8s_openapi::api::core::v1::Node;
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cluster::{pods_on, promptly};
use crate::rollout::Drain;
use crate::workloads::{CORDON_MARK, NodeRecord, Pod};

/// The version makes this fail if somebody else has cordoned the node meanwhile.
pub async fn set_cordon(client: &Client, node: &NodeRecord, on: bool) -> kube::Result<NodeRecord> {
    let patch = json!({
        "metadata": {"resourceVersion": node.resource_version, "annotations": {CORDON_MARK: on.then_some("true")}},
        "spec": {"unschedulable": on.then_some(true)},
    });
    let nodes = kube::core::Request::new(<Node as kube::Resource>::url_path(&(), None));
    let request =
        nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).map_err(kube::Error::BuildRequest)?;
    promptly(client.request(request)).await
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
