//! A Node, read for its name, labels and readiness alone, so that 5,000 of them fit in little memory.

use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::rollout::NodeFacts;

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Node)]
#[serde(from = "Wire")]
pub struct SlimNode {
    metadata: ObjectMeta,
    pub facts: NodeFacts,
}

#[derive(Deserialize)]
struct Wire {
    metadata: ObjectMeta,
    #[serde(default)]
    status: WireStatus,
}

#[derive(Default, Deserialize)]
struct WireStatus {
    conditions: Option<Vec<WireCondition>>,
}

#[derive(Deserialize)]
struct WireCondition {
    r#type: String,
    status: String,
}

impl From<Wire> for SlimNode {
    fn from(Wire { metadata, status }: Wire) -> Self {
        let ObjectMeta { name, uid, resource_version, labels, .. } = metadata;
        let mut conditions = status.conditions.iter().flatten();
        let unreachable = conditions.any(|condition| condition.r#type == "Ready" && condition.status == "Unknown");
        Self {
            metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() },
            facts: NodeFacts { labels: labels.unwrap_or_default(), unreachable },
        }
    }
}
