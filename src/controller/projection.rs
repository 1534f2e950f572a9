//! Nodes, states and PodDisruptionBudgets as the controller reads them: only what a rollout looks at, so that a
//! heartbeat is no news.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::conditions::{MAX_MESSAGE, Reason};
use crate::api::state::{NodeConfigState, NodeConfigStateSpec};
use crate::api::versions::{VERSION_LABEL, version_label};
use crate::kubelet::providers::EXTERNAL;
use crate::rollout::cordon::KEPT_MARK;
use crate::rollout::disruption::PodBudget;
use crate::rollout::facts::{Answer, NodeFacts, Readiness, STARTUP_TAINT, StateFacts};
use crate::text::one_line;
use crate::workloads::NodeRecord;

const CONTROL_PLANE: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Node)]
#[serde(from = "NodeRecord")]
pub struct NodeProjection {
    metadata: ObjectMeta,
    pub facts: NodeFacts,
}

impl From<NodeRecord> for NodeProjection {
    fn from(mut node: NodeRecord) -> Self {
        node.labels.extend(version_label(&node.kubelet_version).map(|it| (VERSION_LABEL.to_owned(), it.to_owned())));
        let facts = NodeFacts {
            created: node.created.unwrap_or_default(),
            labels: (&node.labels).into(),
            conditions: (&node.conditions).into(),
            readiness: match node.ready.as_str() {
                "True" => Readiness::Ready,
                "Unknown" => Readiness::Unknown,
                _ => Readiness::NotReady,
            },
            is_control_plane: CONTROL_PLANE.iter().any(|label| node.labels.contains_key(*label)),
            unschedulable: node.unschedulable,
            has_cordon_mark: node.has_cordon_mark,
            is_kept: node.annotations.contains_key(KEPT_MARK),
            has_startup_taint: node.taints.iter().any(|taint| taint.split(['=', ':']).next() == Some(STARTUP_TAINT)),
        };
        let (name, uid, resource_version) = (Some(node.name), Some(node.uid), Some(node.resource_version));
        Self { metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() }, facts }
    }
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = PodDisruptionBudget)]
#[serde(from = "PodDisruptionBudget")]
pub struct BudgetProjection {
    metadata: ObjectMeta,
    pub facts: PodBudget,
}

impl From<PodDisruptionBudget> for BudgetProjection {
    fn from(budget: PodDisruptionBudget) -> Self {
        let (uid, resource_version) = (budget.metadata.uid.clone(), budget.metadata.resource_version.clone());
        let facts = PodBudget::from(budget);
        // The cache goes by names alone.
        let name = Some(format!("{}/{}", facts.namespace, facts.name));
        Self { metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() }, facts }
    }
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = NodeConfigState)]
#[serde(from = "State")]
pub struct StateProjection {
    metadata: ObjectMeta,
    pub facts: OwnedState,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnedState {
    /// The uid of the Node that it was made for.
    pub owner: String,
    /// Its agent's, as `namespace/name`, unless that has said goodbye.
    pub pod: Option<Box<str>>,
    /// Whether the next minor version would break the node.
    pub blocks_an_upgrade: bool,
    pub state: StateFacts,
}

/// A node writes the status, and one that could not be read would fail the list of them all. So nothing in it has a
/// stricter type than the API server enforces.
#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    metadata: Metadata,
    spec: NodeConfigStateSpec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Timestamp,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: f64,
    release: f64,
    agent: Agent,
    kubelet: Option<Kubelet>,
    warnings: Vec<String>,
    unchecked: Vec<String>,
    upgrade_obstacles: Vec<IgnoredAny>,
    new_pod: Option<Box<str>>,
    watched_until: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Agent {
    stopped_at: Option<String>,
    pod: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kubelet {
    cloud_provider: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let holds = |kind: &str| condition(kind).is_some_and(|condition| condition.status == "True");
        Self {
            generation: status.observed_generation as i64,
            release: status.release as i64,
            stopped_at: status.agent.stopped_at.as_ref().map(|time| time.parse().unwrap_or_default()),
            // A newer agent's reason is never taken for success or for a request.
            reason: condition("Ready").and_then(|ready| Reason::parse(&ready.reason)).unwrap_or(Reason::Blocked),
            message: condition("Ready").map(|ready| one_line(&ready.message, MAX_MESSAGE)).unwrap_or_default(),
            stalled: holds("Stalled"),
            drifted: holds("Drifted"),
            is_external: status.kubelet.as_ref().is_some_and(|kubelet| kubelet.cloud_provider == EXTERNAL),
            warnings: status
                .unchecked
                .iter()
                .chain(&status.warnings)
                .take(10)
                .map(|it| one_line(it, MAX_MESSAGE))
                .collect(),
            watched_until: status.watched_until.as_ref().and_then(|time| time.parse().ok()),
            new_pod: status.new_pod.clone(),
        }
    }
}

impl From<State> for StateProjection {
    fn from(State { metadata, spec, status }: State) -> Self {
        let Metadata { name, uid, resource_version, generation, creation_timestamp: created, owner_references } =
            metadata;
        let owner = owner_references.into_iter().next().unwrap_or_default().uid;
        let pod = status.as_ref().filter(|it| it.agent.stopped_at.is_none()).and_then(|it| it.agent.pod.clone());
        let blocks_an_upgrade = status.as_ref().is_some_and(|it| !it.upgrade_obstacles.is_empty());
        let state = StateFacts { uid: uid.clone(), generation, created, spec, answer: status.map(Answer::from) };
        let (name, uid, resource_version) = (Some(name), Some(uid), Some(resource_version));
        Self {
            metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() },
            facts: OwnedState { owner, pod, blocks_an_upgrade, state },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_status_that_the_api_server_accepts_is_unreadable() {
        let text = r#"{"status": {"release": 1e3, "agent": {"stoppedAt": "2030-01-01T00:00:00+99:99"}, "history": [{}],
                       "conditions": [{"type": "Ready", "status": "True", "reason": "FromTheFuture"}]}}"#;
        let answer = serde_json::from_str::<StateProjection>(text).unwrap().facts.state.answer.unwrap();
        assert_eq!((answer.release, answer.reason, answer.stopped_at.is_some()), (1000, Reason::Blocked, true));
    }
}
