//! A node's pods and its Node, as far as a change to its kubelet concerns them. Pure. The types read
//! the API's own JSON, and skip the bulk of it.

pub mod admission;
pub mod health;
pub mod identity;
pub mod new_pod;
mod node;
mod pod;
pub mod pressure;
#[cfg(test)]
mod tests;
pub mod user_namespaces;
pub mod volumes;

pub use node::{CORDON_MARK, NodeRecord, taint_text};
pub use pod::{Pod, PodList};

pub const APP_LABEL: &str = "app.kubernetes.io/name";
/// That label's value on the controller's pods.
pub const CONTROLLER: &str = "nodeconfig-controller";

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub node: NodeRecord,
    pub pods: Vec<Pod>,
}

type Quantities = std::collections::BTreeMap<String, String>;

fn amount(quantities: &Quantities, resource: &str) -> f64 {
    quantities.get(resource).and_then(|text| crate::kubelet::values::quantity(text)).unwrap_or_default()
}

/// A resource that a device plugin or an administrator provides, such as `nvidia.com/gpu`.
fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}
