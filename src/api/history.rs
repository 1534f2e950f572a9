//! The parts of a NodeConfig's status that tell of its revisions: how far the present one has come, and how the earlier
//! ones ended.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The annotation by which `nodeconfig rollout promote` ends a hold. It is no part of the spec, which git may own.
pub const PROMOTE: &str = "nodeconfig.dev/promote";

/// The step that a revision's rollout is at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct StepStatus {
    /// The revision.
    pub revision: String,
    /// 0 for the canaries, then 1 for the first of `rollout.steps`. One past the last stands for the rest of the nodes.
    pub number: i32,
    /// How many nodes may have the revision in this step.
    pub nodes: i32,
    /// Since when that many have it and the step holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached_at: Option<Time>,
    /// When its hold ends, while that runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_until: Option<Time>,
}

impl StepStatus {
    /// The value of `PROMOTE` that ends this step's hold, and no other.
    pub(crate) fn promotion(&self, generation: i64) -> String {
        format!("{}.{generation}.{}", self.revision, self.number)
    }
}

/// One version of a NodeConfig's settings and priority.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RevisionEntry {
    /// Counts from 1. `nodeconfig rollout undo --to-revision` takes it.
    pub number: i64,
    /// A digest of the settings and priority.
    pub revision: String,
    /// The generation that brought it.
    pub generation: i64,
    /// When it was applied.
    pub time: Time,
    /// The field manager that applied it, such as `kubectl` or `kustomize-controller`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub manager: String,
    /// How it has fared.
    pub outcome: RevisionOutcome,
    /// The ControllerRevision that has its spec, as `namespace/name`.
    pub stored_in: String,
}

/// `Completed` has reached every node. `Superseded` was edited before that, and had not halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RevisionOutcome {
    RollingOut,
    Completed,
    Superseded,
    Refused,
    Halted,
    Reverted,
}
