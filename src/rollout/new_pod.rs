//! The pod that a node's agent has asked for, to prove its node.

use serde_json::json;

use super::config::hash;
use super::node::NodeView;
use crate::api::checks::NewPodCheck;
use crate::workloads::new_pod::APP;

#[derive(Clone, Debug)]
pub struct NewPodOrder {
    pub node: String,
    pub state_uid: String,
    pub request: String,
    pub check: NewPodCheck,
    pub is_windows: bool,
}

impl NodeView<'_> {
    /// With its name. A node chooses nothing about the pod, and gets one only during its turn.
    pub fn new_pod(&self) -> Option<(String, NewPodOrder)> {
        let request = self.answer()?.new_pod.as_deref().filter(|_| self.busy && !self.is_lost())?;
        let order = NewPodOrder {
            node: self.name.to_owned(),
            state_uid: self.state?.uid.clone(),
            request: request.to_owned(),
            check: self.spec.turn.new_pod.clone()?,
            is_windows: self.node.labels.get("kubernetes.io/os") == Some("windows"),
        };
        Some((format!("{APP}-{}", hash(&json!([order.state_uid, request]))), order))
    }
}
