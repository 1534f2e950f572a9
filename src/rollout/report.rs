//! How far what a node's agent last said still counts.

use jiff::{SignedDuration, Timestamp};

use super::facts::{Answer, StateFacts};

/// How long an agent may take to notice a new spec.
const TO_ANSWER: SignedDuration = SignedDuration::from_secs(30);
/// How long an agent may be away, as when its pod is replaced, before that needs a person.
const GRACE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report<'a> {
    /// There is no agent to give a turn to.
    Absent {
        message: &'static str,
        overdue: bool,
    },
    /// It has yet to answer the spec.
    Awaited,
    Given(&'a Answer),
}

impl<'a> Report<'a> {
    pub fn of(state: Option<&'a StateFacts>, now: Timestamp) -> Self {
        const NEVER: &str = "no agent has reported; check that the nodeconfig-agent pod or service runs on it";
        const STOPPED: &str = "its agent has stopped; check the nodeconfig-agent pod or service on it";
        const SILENT: &str = "its agent does not answer; check the node, and the nodeconfig-agent pod or service on it";
        const HOLDING: &str = "its agent does not answer, and the node keeps its turn since the change may be the \
                               cause; check the node and its agent, or delete the Node if it has gone for good";
        let Some(state) = state else { return Self::Absent { message: NEVER, overdue: false } };
        let Some(answer) = &state.answer else {
            return Self::Absent { message: NEVER, overdue: now.duration_since(state.created) > GRACE };
        };
        if let Some(stopped) = answer.stopped_at {
            return Self::Absent { message: STOPPED, overdue: now.duration_since(stopped) > GRACE };
        }
        let spec = &state.spec;
        // Waiting for a sick kubelet, the downloads, the change, and its rollback.
        let timeout = i64::from(spec.timeout_seconds.unwrap_or(120));
        let downloads = if spec.services.iter().any(|service| service.download.is_some()) { timeout } else { 0 };
        // One before the change, one after it, and one after its rollback.
        let new_pods = if spec.turn.new_pod.is_some() { 2 * timeout } else { 0 };
        let seconds = 2 * timeout + downloads + new_pods + timeout.max(120) + i64::from(spec.seconds_to_stay_up());
        let to_finish = SignedDuration::from_secs(seconds) + GRACE;
        let waited = spec.updated_at.as_ref().map_or(SignedDuration::ZERO, |time| now.duration_since(time.0));
        let message = if state.is_busy() { HOLDING } else { SILENT };
        match (answer.generation == state.generation, state.is_busy()) {
            (false, _) if waited > TO_ANSWER => Self::Absent { message, overdue: waited > GRACE },
            (true, true) if waited > to_finish => Self::Absent { message, overdue: true },
            (false, _) | (true, true) => Self::Awaited,
            (true, false) => Self::Given(answer),
        }
    }
}
