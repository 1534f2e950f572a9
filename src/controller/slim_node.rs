//! A Node as the controller keeps it.

use k8s_openapi::api::core::v1::Node;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::workloads::NodeRecord;

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Node)]
#[serde(from = "NodeRecord")]
pub struct SlimNode {
    metadata: ObjectMeta,
    /// It holds only what a rollout looks at, so that a heartbeat is no news.
    pub record: NodeRecord,
}

impl From<NodeRecord> for SlimNode {
    fn from(record: NodeRecord) -> Self {
        let NodeRecord { name, uid, resource_version, labels, unschedulable, has_cordon_mark, ready, .. } = record;
        let (name, uid, resource_version) = (Some(name), Some(uid), Some(resource_version));
        Self {
            metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() },
            record: NodeRecord { labels, unschedulable, has_cordon_mark, ready, ..NodeRecord::default() },
        }
    }
}
