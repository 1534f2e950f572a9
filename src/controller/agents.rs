//! Notices an agent whose pod has died. An idle agent writes nothing, and one that is killed says no goodbye.

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub const SELECTOR: &str = "app.kubernetes.io/name in (nodeconfig-agent,nodeconfig-agent-windows)";

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Pod)]
#[serde(from = "Wire")]
pub struct AgentPod {
    metadata: ObjectMeta,
    pub has_died: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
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
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<IgnoredAny>,
}

impl From<Wire> for AgentPod {
    fn from(Wire { metadata: Metadata { name, uid, resource_version }, status }: Wire) -> Self {
        // A new agent may report before its kubelet has said that it runs, so one that has never ended counts as alive.
        let has_ended = |it: &Container| it.state.terminated.is_some() || it.last_state.terminated.is_some();
        let mut agent = status.container_statuses.iter().filter(|it| it.name == "agent");
        let has_died = status.phase == "Failed" || agent.any(|it| it.state.running.is_none() && has_ended(it));
        Self { metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() }, has_died }
    }
}
