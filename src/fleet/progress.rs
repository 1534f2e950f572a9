//! How far a NodeConfig's rollout has come, and how long the rest may take.

use std::time::Duration;

use serde::Serialize;

use crate::api::conditions::{self, Reason};
use crate::api::history::StepStatus;
use crate::api::node_config::{NodeConfig, NodeProblem, Overridden};
use crate::api::state::NodeConfigStateSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Ready,
    Reconciling,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Its agent has yet to begin.
    Released,
    Draining,
    Changing,
    /// A new pod is to prove it.
    Checking,
    Undoing,
    Restoring,
}

/// A node that has its turn.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Current {
    pub node: String,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Progress {
    pub name: String,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub matched: i32,
    pub ready: i32,
    pub updating: i32,
    pub failed: i32,
    pub drifted: i32,
    pub unchecked: i32,
    pub step: Option<StepStatus>,
    pub current: Vec<Current>,
    pub problems: Vec<NodeProblem>,
    pub warnings: Vec<String>,
    pub overridden: Vec<Overridden>,
}

/// What a node that has its turn is doing. The rest is from its status.
pub fn step(spec: &NodeConfigStateSpec, release: i64, said: Option<Reason>, wants_a_pod: bool) -> Option<Step> {
    match (spec.release > release, said) {
        (false, Some(Reason::Draining)) => Some(Step::Draining),
        (false, _) => None,
        (true, _) if spec.turn.undo.is_some() => Some(Step::Undoing),
        (true, _) if wants_a_pod => Some(Step::Checking),
        (true, Some(Reason::RollingOut)) => Some(Step::Changing),
        (true, Some(Reason::Restoring)) => Some(Step::Restoring),
        (true, _) => Some(Step::Released),
    }
}

impl Progress {
    /// A status that is about an earlier generation counts for nothing.
    pub fn of(config: &NodeConfig, current: Vec<Current>) -> Self {
        let status =
            config.status.clone().filter(|status| Some(status.observed_generation) == config.metadata.generation);
        let status = status.unwrap_or_default();
        let (ready, holds) =
            (conditions::ready(&status.conditions), |kind| conditions::holds(&status.conditions, kind));
        let phase = match (holds("Stalled"), holds("Ready") && config.metadata.deletion_timestamp.is_none()) {
            (true, _) => Phase::Stalled,
            (false, true) => Phase::Ready,
            (false, false) => Phase::Reconciling,
        };
        let (reason, message) =
            ready.map_or(("Pending", "the controller has yet to see this spec"), |it| (&it.reason, &it.message));
        Self {
            name: config.metadata.name.clone().unwrap_or_default(),
            phase,
            reason: reason.to_owned(),
            message: message.to_owned(),
            matched: status.matched,
            ready: status.ready,
            updating: status.updating,
            failed: status.failed,
            drifted: status.drifted,
            unchecked: status.unchecked,
            step: status.step,
            current,
            problems: status.problems,
            warnings: status.warnings,
            overridden: status.overridden,
        }
    }

    /// The time left, if the rest go as fast as those since `ready_before` did in `elapsed`.
    pub fn estimate(&self, ready_before: i32, elapsed: Duration) -> Option<Duration> {
        let done = u32::try_from(self.ready.checked_sub(ready_before)?).ok()?;
        let left = u32::try_from(self.matched.checked_sub(self.ready)?.checked_sub(self.failed)?).ok()?;
        elapsed.checked_div(done)?.checked_mul(left).filter(|_| self.updating > 0 && left > 0)
    }
}
