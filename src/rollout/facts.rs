//! What a rollout needs to know of a Node and of its state, and no more, so that 5,000 of each stay small.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::conditions::Reason;
use crate::api::state::NodeConfigStateSpec;

/// A node that registers with this taint keeps it until it is verified.
pub const STARTUP_TAINT: &str = "nodeconfig.dev/unverified";

/// One `key=value` to a line, which takes a quarter of a map's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split('\n').find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }
}

impl From<&BTreeMap<String, String>> for Labels {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        Self(labels.iter().flat_map(|(key, value)| [key, "=", value, "\n"]).collect())
    }
}

/// The Node's `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Ready,
    NotReady,
    /// The cluster has stopped hearing from its kubelet.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub created: Timestamp,
    pub labels: Labels,
    pub readiness: Readiness,
    /// Each condition's status, by its type.
    pub conditions: Labels,
    pub is_control_plane: bool,
    pub unschedulable: bool,
    pub has_cordon_mark: bool,
    /// Autoscalers have been asked to keep it.
    pub is_kept: bool,
    pub has_startup_taint: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateFacts {
    pub uid: String,
    pub generation: i64,
    pub created: Timestamp,
    pub spec: NodeConfigStateSpec,
    /// `None` until an agent has reported.
    pub answer: Option<Answer>,
}

/// A state's status.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub generation: i64,
    pub release: i64,
    pub stopped_at: Option<Timestamp>,
    pub reason: Reason,
    pub message: String,
    pub stalled: bool,
    pub drifted: bool,
    /// Whether its kubelet runs with an external cloud provider.
    pub is_external: bool,
    pub warnings: Vec<String>,
    pub watched_until: Option<Timestamp>,
    /// The new pod that it asks for.
    pub new_pod: Option<Box<str>>,
}

impl StateFacts {
    /// It has been released and has not finished.
    pub fn is_busy(&self) -> bool {
        self.spec.release > self.answer.as_ref().map_or(0, |answer| answer.release)
    }
}
