//! A NodeConfig's `rollout`: how fast, in what order and when a change spreads.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::Checks;
use super::window::MaintenanceWindow;

/// The pace of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Rollout {
    /// How many of the selected nodes may be changing or not Ready at once: a count, or a percentage such as
    /// `10%`, which rounds down but never below one node.
    #[schemars(extend("maxLength" = 4, "x-kubernetes-validations" = [from_one()]))]
    pub max_unavailable: IntOrString,
    /// How many nodes must prove new settings before any other gets them: a count, or a percentage, which
    /// rounds up. One that fails halts the rollout, whatever `maxFailures` says.
    #[schemars(extend("maxLength" = 4, "x-kubernetes-validations" = [from_zero()]))]
    pub canary: IntOrString,
    /// How long the canaries must stay well before another node goes.
    #[schemars(range(min = 0, max = 604800))]
    pub canary_seconds: i32,
    /// How far the rollout goes after the canaries before it holds again. The rest of the nodes follow the last step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub steps: Vec<RolloutStep>,
    /// More failed nodes than this halt the rollout: a count, or a percentage, which rounds down.
    #[schemars(extend("maxLength" = 4, "x-kubernetes-validations" = [from_zero()]))]
    pub max_failures: IntOrString,
    /// What becomes of the nodes that have a revision when it halts.
    pub on_failure: FailurePolicy,
    /// What a node must still do once it has been changed.
    pub checks: Checks,
    /// For so long after its commit, a change is undone if the kubelet dies or keeps restarting, the node comes under a
    /// pressure that the change explains, or a check fails.
    #[schemars(range(min = 0, max = 86400))]
    pub watch_seconds: i32,
    /// How long a restarted kubelet gets to be verified before the node is rolled back.
    #[schemars(range(min = 10, max = 3600))]
    pub timeout_seconds: i32,
    /// How long a verified kubelet must stay up before the change is committed and the next node goes.
    #[schemars(range(min = 0, max = 3600))]
    pub min_ready_seconds: i32,
    /// The least `minReadySeconds` of the first node that moves to an external cloud provider, which goes alone. A
    /// cloud controller rewrites a Node's addresses every five minutes, and the node is rolled back if they change.
    #[schemars(range(min = 0, max = 3600))]
    pub migration_ready_seconds: i32,
    /// How long a rollout may stand still, as behind a dead node or a PodDisruptionBudget, before it is `Stalled`. It
    /// still goes on by itself once the cause has gone.
    #[schemars(range(min = 10, max = 86400))]
    pub progress_deadline_seconds: i32,
    /// Whether a node is cordoned and its pods evicted before its kubelet restarts.
    pub drain: DrainPolicy,
    /// What a drain for this NodeConfig's change may do, and for how long.
    pub drain_options: DrainOptions,
    /// A node label, such as `topology.kubernetes.io/zone`. Only nodes with one value of it change at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^([a-z0-9.-]{1,253}/)?[A-Za-z0-9._-]{1,63}$"))]
    pub topology_key: Option<String>,
    /// When a node may begin a change. With none, it may at any time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<MaintenanceWindow>,
    /// Any edit to the spec has the nodes that failed try again, and this one changes nothing else.
    /// `nodeconfig rollout retry` raises it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<i32>,
}

/// A stop on a rollout's way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RolloutStep {
    /// How many nodes have the revision by the end of this step, the earlier ones included: a count, or a percentage,
    /// which rounds up.
    #[schemars(extend("maxLength" = 4, "x-kubernetes-validations" = [from_one()]))]
    pub nodes: IntOrString,
    /// How long the rollout then holds.
    #[serde(default)]
    #[schemars(range(min = 0, max = 604800))]
    pub hold_seconds: i32,
    /// Whether it goes on by itself after that.
    #[serde(default)]
    pub promote: Promotion,
}

impl RolloutStep {
    pub(crate) fn nodes_of(&self, total: usize) -> usize {
        hundredths(&self.nodes, total).map_or(1, |amount| amount.div_ceil(100))
    }
}

/// `Manual` waits for `nodeconfig rollout promote`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Promotion {
    #[default]
    Automatic,
    Manual,
}

/// With `Halt` they keep it. With `Revert` they go back to the last good revision, and the spec stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum FailurePolicy {
    #[default]
    Halt,
    Revert,
}

pub(super) const FROM_ONE: &str = "must be a count of at least 1, or a percentage from 1% to 100%";
pub(super) const FROM_ZERO: &str = "must be a count of at least 0, or a percentage from 0% to 100%";

fn from_one() -> serde_json::Value {
    serde_json::json!({
        "rule": "type(self) == int ? self >= 1 && self <= 2147483647 : self.matches('^([1-9][0-9]?|100)%$')",
        "message": FROM_ONE,
    })
}

fn from_zero() -> serde_json::Value {
    serde_json::json!({
        "rule": "type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^([1-9]?[0-9]|100)%$')",
        "message": FROM_ZERO,
    })
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: IntOrString::Int(1),
            canary: IntOrString::Int(1),
            canary_seconds: 60,
            steps: Vec::new(),
            max_failures: IntOrString::Int(0),
            on_failure: FailurePolicy::Halt,
            checks: Checks::default(),
            watch_seconds: 600,
            timeout_seconds: 120,
            min_ready_seconds: 0,
            migration_ready_seconds: 330,
            progress_deadline_seconds: 600,
            drain: DrainPolicy::IfNeeded,
            drain_options: DrainOptions::default(),
            topology_key: None,
            windows: Vec::new(),
            retry: None,
        }
    }
}

/// So many hundredths of a node or a pod, out of `total`. `None` if it is malformed.
pub(crate) fn hundredths(amount: &IntOrString, total: usize) -> Option<usize> {
    match amount {
        IntOrString::Int(count) => usize::try_from(*count).ok().map(|count| count.saturating_mul(100)),
        IntOrString::String(text) => {
            let percent: usize = text.strip_suffix('%')?.parse().ok()?;
            (percent <= 100 && *text == format!("{percent}%")).then(|| total.saturating_mul(percent))
        }
    }
}

/// Each is a number of nodes out of `total`.
impl Rollout {
    pub(crate) fn budget(&self, total: usize) -> usize {
        (hundredths(&self.max_unavailable, total).unwrap_or_default() / 100).max(1)
    }

    pub(crate) fn canaries(&self, total: usize) -> usize {
        hundredths(&self.canary, total).map_or(1, |amount| amount.div_ceil(100))
    }

    pub(crate) fn tolerance(&self, total: usize) -> usize {
        hundredths(&self.max_failures, total).unwrap_or_default() / 100
    }
}

/// `IfNeeded` drains where a restart would end pods. `Never` refuses the change there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DrainPolicy {
    Never,
    #[default]
    IfNeeded,
    Always,
}

/// The limits of a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct DrainOptions {
    /// Whether pods may be evicted that lose the data in an `emptyDir` or ephemeral volume by it.
    pub delete_empty_dir_data: bool,
    /// How long the node may stay cordoned before the drain gives up.
    #[schemars(range(min = 10, max = 86400))]
    pub timeout_seconds: i32,
}

impl Default for DrainOptions {
    fn default() -> Self {
        Self { delete_empty_dir_data: false, timeout_seconds: 600 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn percentages_round_to_the_careful_side() {
        let rollout: Rollout = from_yaml("{maxUnavailable: 10%, canary: 10%, maxFailures: 10%}");
        let amounts = |total| [rollout.budget(total), rollout.canaries(total), rollout.tolerance(total)];
        assert_eq!([amounts(5), amounts(25), amounts(5000)], [[1, 1, 0], [2, 3, 2], [500; 3]]);
    }
}
