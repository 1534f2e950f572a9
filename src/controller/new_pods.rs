//! Makes the pods that agents ask for to prove their nodes, and deletes every such pod that none asks for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tracing::warn;

use super::agents::{Image, OwnPod};
use super::cache::Cluster;
use super::projection::StateProjection;
use super::states::MAX_BATCH;
use super::unless_stale;
use crate::api::conditions::MAX_MESSAGE;
use crate::cluster::promptly;
use crate::rollout::NewPodOrder;
use crate::text::one_line;
use crate::workloads::APP_LABEL;
use crate::workloads::new_pod::{APP, CONTAINER, REFUSAL, REQUEST_LABEL, SCRATCH};

const AT_ONCE: usize = 8;
/// A turn has two pods made and deleted. With fewer writes, releases would outrun them until agents gave up waiting.
const PER_ROUND: usize = 4 * MAX_BATCH;

pub struct NewPods<'a> {
    client: &'a Client,
    namespace: &'a str,
    /// The pods that need no more writes while the watch catches up: those that were deleted, or cannot be made.
    done: BTreeSet<String>,
}

/// It asks for no resources and passes the scheduler by, so it fits a full or cordoned node and preempts nothing.
fn manifest(name: &str, order: &NewPodOrder, image: &Image) -> Value {
    let arguments: Vec<&str> =
        ["check-pod", "--"].into_iter().chain(order.check.resolve.iter().map(String::as_str)).collect();
    let (os, pod_security, container_security) = match order.is_windows {
        true => {
            ("windows", json!({"runAsNonRoot": true, "windowsOptions": {"runAsUserName": "ContainerUser"}}), json!({}))
        }
        false => (
            "linux",
            json!({"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}),
            json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}}),
        ),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {APP_LABEL: APP, REQUEST_LABEL: order.request, "sidecar.istio.io/inject": "false"},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true", "linkerd.io/inject": "disabled"},
            "ownerReferences": [{
                "apiVersion": StateProjection::api_version(&()),
                "kind": StateProjection::kind(&()),
                "name": order.node,
                "uid": order.state_uid,
                "controller": true,
            }],
        },
        "spec": {
            "nodeName": order.node,
            "os": {"name": os},
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "serviceAccountName": APP,
            "enableServiceLinks": false,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": image.pull_secrets,
            "securityContext": pod_security,
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [{
                "name": CONTAINER,
                "image": order.check.image.as_ref().unwrap_or(&image.name),
                "imagePullPolicy": "IfNotPresent",
                "args": arguments,
                "securityContext": container_security,
                "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}],
            }],
        },
    })
}

impl<'a> NewPods<'a> {
    pub fn new(client: &'a Client, namespace: &'a str) -> Self {
        Self { client, namespace, done: BTreeSet::new() }
    }

    /// Whether there is more to do at once.
    pub async fn follow(&mut self, cluster: &mut Cluster, orders: &BTreeMap<String, NewPodOrder>) -> Result<bool> {
        let Some(present) = cluster.new_pods() else { return Ok(false) };
        self.done.retain(|name| orders.contains_key(name) != present.contains(name));
        let unwanted = present.iter().filter(|name| !orders.contains_key(*name)).map(|name| (name, None));
        let missing = orders.iter().filter(|(name, _)| !present.contains(*name)).map(|(name, it)| (name, Some(it)));
        let mut work: Vec<_> = missing.chain(unwanted).filter(|(name, _)| !self.done.contains(*name)).collect();
        let has_more = work.len() > PER_ROUND;
        work.truncate(PER_ROUND);
        let write = async |&(name, order): &(&String, Option<&NewPodOrder>)| match order {
            Some(order) => self.create(cluster, name, order).await,
            None => self.delete(name).await.map(|()| None),
        };
        let answers: Vec<_> = futures::stream::iter(&work).map(write).buffered(AT_ONCE).collect().await;
        let mut outcome = Ok(has_more);
        for ((name, _), answer) in work.into_iter().zip(answers) {
            match answer.with_context(|| format!("cannot write pod {name}")) {
                Ok(Some(pod)) => _ = cluster.pods.put(pod),
                Ok(None) => _ = self.done.insert(name.clone()),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    async fn delete(&self, name: &str) -> kube::Result<()> {
        let api: Api<OwnPod> = Api::namespaced(self.client.clone(), self.namespace);
        unless_stale(promptly(api.delete(name, &DeleteParams::default().grace_period(0))).await).map(drop)
    }

    /// `None` if it is there already, or cannot be made and the agent has been told why.
    async fn create(&self, cluster: &Cluster, name: &str, order: &NewPodOrder) -> kube::Result<Option<OwnPod>> {
        let image = cluster.image_for(&order.node).cloned().or(order.check.image.as_ref().map(|_| Image::default()));
        let Some(image) = image else {
            return self.refuse(order, "nodeconfig's image is unknown; set rollout.checks.newPod.image").await;
        };
        let request = kube::core::Request::new(OwnPod::url_path(&(), Some(self.namespace)));
        let request = request.create(&PostParams::default(), manifest(name, order, &image).to_string().into_bytes());
        match promptly(self.client.request(request.map_err(kube::Error::BuildRequest)?)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                self.refuse(order, &format!("the API server refuses it: {}", status.message)).await
            }
            answer => unless_stale(answer),
        }
    }

    /// An annotation leaves the state's generation alone, which the agent could not answer in the middle of its turn.
    async fn refuse(&self, order: &NewPodOrder, why: &str) -> kube::Result<Option<OwnPod>> {
        warn!(node = order.node, "cannot start a new pod: {why}");
        let text = one_line(&format!("{}: {why}", order.request), MAX_MESSAGE);
        let (api, patch) =
            (Api::<StateProjection>::all(self.client.clone()), json!({"metadata": {"annotations": {REFUSAL: text}}}));
        unless_stale(promptly(api.patch(&order.node, &PatchParams::default(), &Patch::Merge(patch))).await)
            .map(|_| None)
    }
}
