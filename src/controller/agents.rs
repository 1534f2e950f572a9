//! nodeconfig's own pods. An idle agent writes nothing, and one that is killed says no goodbye, so it is missed by its pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, Pod};
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::workloads::{APP_LABEL, CONTROLLER, new_pod};

pub const SELECTOR: &str =
    "app.kubernetes.io/name in (nodeconfig-agent,nodeconfig-agent-windows,nodeconfig-controller,nodeconfig-check)";

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Pod)]
#[serde(from = "Wire")]
pub struct OwnPod {
    metadata: ObjectMeta,
    pub facts: PodFacts,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodFacts {
    Agent {
        has_died: bool,
        image: Image,
    },
    Controller(Image),
    /// One that proves a node.
    New,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub name: String,
    pub pull_secrets: Vec<LocalObjectReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    image_pull_secrets: Vec<LocalObjectReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<IgnoredAny>,
}

impl From<Wire> for OwnPod {
    fn from(Wire { metadata: Metadata { name, uid, resource_version, labels }, spec, status }: Wire) -> Self {
        // A new agent may report before its kubelet has said that it runs, so one that has never ended counts as alive.
        let has_ended = |it: &Container| it.state.terminated.is_some() || it.last_state.terminated.is_some();
        let mut agent = status.container_statuses.iter().filter(|it| it.name == "agent");
        let has_died = status.phase == "Failed" || agent.any(|it| it.state.running.is_none() && has_ended(it));
        let own =
            spec.containers.into_iter().find(|it| ["agent", "controller"].contains(&&*it.name)).unwrap_or_default();
        let image = Image { name: own.image, pull_secrets: spec.image_pull_secrets };
        let facts = match labels.get(APP_LABEL).map(String::as_str) {
            Some(new_pod::APP) => PodFacts::New,
            Some(CONTROLLER) => PodFacts::Controller(image),
            _ => PodFacts::Agent { has_died, image },
        };
        Self { metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() }, facts }
    }
}
