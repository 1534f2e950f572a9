//! The parts of a Node that matter here, so that 5,000 of them fit in little memory.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Quantities;

/// The annotation on a Node that nodeconfig cordoned, and so may uncordon.
pub const CORDON_MARK: &str = "nodeconfig.dev/cordoned";
/// An annotation with a JSON object, by driver.
const CSI_IDS: &str = "csi.volume.kubernetes.io/nodeid";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct NodeRecord {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// As `kubectl taint` writes them.
    pub taints: Vec<String>,
    pub provider_id: String,
    /// Each with its type, in the Node's order.
    pub addresses: Vec<(String, String)>,
    pub csi_drivers: Vec<String>,
    /// The attached volumes, each named after its plugin.
    pub volumes: Vec<String>,
    pub unschedulable: bool,
    pub has_cordon_mark: bool,
    pub capacity: Quantities,
    pub allocatable: Quantities,
    pub kubelet_version: String,
    pub kernel_version: String,
    /// Such as `containerd://1.7.24`.
    pub runtime_version: String,
    pub os: String,
    pub arch: String,
    /// The size of the images that it lists.
    pub image_bytes: f64,
    /// The status of its `Ready` condition, and when the kubelet last posted that.
    pub ready: String,
    pub heartbeat: Option<Timestamp>,
    /// Each condition's status, by its type.
    pub conditions: BTreeMap<String, String>,
}

pub fn taint_text(taint: &Value) -> String {
    let part = |key: &str| taint[key].as_str().unwrap_or_default();
    format!("{}{}{}:{}", part("key"), if part("value").is_empty() { "" } else { "=" }, part("value"), part("effect"))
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
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<Address>,
    volumes_in_use: Vec<String>,
    capacity: Quantities,
    allocatable: Quantities,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    operating_system: String,
    architecture: String,
    kubelet_version: String,
    kernel_version: String,
    container_runtime_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    size_bytes: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_heartbeat_time: Option<Timestamp>,
}

impl From<Wire> for NodeRecord {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let conditions = status.conditions.iter().map(|it| (it.r#type.clone(), it.status.clone())).collect();
        let ready = status.conditions.into_iter().find(|condition| condition.r#type == "Ready").unwrap_or_default();
        let csi_ids = metadata.annotations.get(CSI_IDS).and_then(|text| serde_json::from_str(text).ok());
        let csi_ids: BTreeMap<String, IgnoredAny> = csi_ids.unwrap_or_default();
        Self {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            labels: metadata.labels,
            taints: spec.taints.iter().map(taint_text).collect(),
            provider_id: spec.provider_id,
            unschedulable: spec.unschedulable,
            has_cordon_mark: metadata.annotations.contains_key(CORDON_MARK),
            annotations: metadata.annotations,
            addresses: status.addresses.into_iter().map(|Address { r#type, address }| (r#type, address)).collect(),
            csi_drivers: csi_ids.into_keys().collect(),
            volumes: status.volumes_in_use,
            capacity: status.capacity,
            allocatable: status.allocatable,
            kubelet_version: status.node_info.kubelet_version,
            kernel_version: status.node_info.kernel_version,
            runtime_version: status.node_info.container_runtime_version,
            os: status.node_info.operating_system,
            arch: status.node_info.architecture,
            image_bytes: status.images.iter().map(|image| image.size_bytes).sum(),
            ready: ready.status,
            heartbeat: ready.last_heartbeat_time,
            conditions,
        }
    }
}
