//! The pod that proves a node: what it reports, and what that says of a change.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Workloads, amount};
use crate::text::one_line;

/// Its value of `APP_LABEL`, and the name of its service account.
pub const APP: &str = "nodeconfig-check";
/// The label that has the agent's `status.newPod`.
pub const REQUEST_LABEL: &str = "nodeconfig.dev/check";
/// The annotation on a node's state by which the controller says that it cannot make the pod, as `request: why`.
pub const REFUSAL: &str = "nodeconfig.dev/new-pod-refused";
pub const CONTAINER: &str = "check";
pub const SCRATCH: &str = "/scratch";
/// What it prints, for the agent to find in the kubelet's log directory.
pub const LOG_LINE: &str = "nodeconfig checks this node";

/// By what the pod tries, such as `read its token`: why it could not. It leaves this as its termination message.
pub type Attempts = BTreeMap<String, Option<String>>;

/// What there is of a pod that was asked for.
#[derive(Clone, Debug)]
pub enum Sighting {
    NotYet,
    /// Why the controller could not make it.
    Refused(String),
    Pod(Box<NewPod>),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NewPod {
    metadata: Metadata,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
}

/// What became of one pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ran(Attempts),
    /// Why it did not run to its end.
    Failed(String),
    NoRoom,
    /// Why there can be none.
    Refused(String),
    /// Why nothing is known of it, which may be different next time.
    Unseen(String),
}

const NO_ROOM: &str = "the node has no room for another pod";

fn because(reason: &str, message: &str) -> String {
    one_line(format!("{reason}: {message}").trim_matches([':', ' ']), 300)
}

impl NewPod {
    /// The error says where it stands, while it may yet come to an end.
    pub fn outcome(&self) -> Result<Outcome, String> {
        let Status { phase, reason, message, container_statuses } = &self.status;
        let state = container_statuses.iter().find(|it| it.name == CONTAINER).map(|it| &it.state);
        match state.map(|state| (&state.terminated, &state.waiting)) {
            _ if reason == "OutOfpods" => Ok(Outcome::NoRoom),
            Some((Some(end), _)) if let Ok(attempts) = serde_json::from_str(&end.message) => Ok(Outcome::Ran(attempts)),
            _ if phase == "Failed" && !reason.is_empty() => Ok(Outcome::Failed(because(reason, message))),
            Some((Some(end), _)) => Ok(Outcome::Failed(format!(
                "it exited with {} ({})",
                end.exit_code,
                because(&end.reason, &end.message)
            ))),
            Some((_, Some(wait))) if NEVER_STARTS.contains(&wait.reason.as_str()) => {
                Ok(Outcome::Failed(because(&wait.reason, &wait.message)))
            }
            Some((_, Some(wait))) => Err(format!("it is in {}", because(&wait.reason, &wait.message))),
            Some(_) => Err("it has not ended".to_owned()),
            None => Err("the kubelet has not taken it up".to_owned()),
        }
    }

    /// Beneath the kubelet's `podLogsDir`.
    pub fn log_file(&self) -> String {
        let Metadata { name, namespace, uid } = &self.metadata;
        format!("{namespace}_{name}_{uid}/{CONTAINER}/0.log")
    }
}

const NEVER_STARTS: [&str; 3] = ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

/// The pod passes the scheduler by, so it leaves the last place to one that is on its way here.
pub fn has_room(Workloads { node, pods }: &Workloads) -> bool {
    let limit = amount(&node.allocatable, "pods");
    limit == 0.0 || (pods.iter().filter(|pod| !pod.has_ended()).count() + 2) as f64 <= limit
}

impl Outcome {
    pub fn has_run(&self) -> bool {
        matches!(self, Self::Ran(_))
    }

    /// What a change cannot be judged by, where the pod before it came to this.
    pub fn unchecked(&self) -> Vec<String> {
        let whole = |why: &str| vec![format!("no new pod has checked the change, since {why}")];
        match self {
            Self::Ran(attempts) => {
                let failed = attempts.iter().filter_map(|(deed, fault)| Some((deed, fault.as_ref()?)));
                let say =
                    |(deed, why)| format!("not checked: a new pod could not {deed} before the change either: {why}");
                failed.map(say).collect()
            }
            Self::Failed(why) => whole(&format!("none could run before it either: {why}")),
            Self::NoRoom => whole(NO_ROOM),
            Self::Refused(why) | Self::Unseen(why) => whole(why),
        }
    }

    /// What a pod could do `before` and this one could not.
    pub fn loss(&self, before: &Attempts) -> Option<String> {
        match self {
            Self::Ran(attempts) => {
                let mut worked = before.iter().filter(|(_, fault)| fault.is_none());
                let lost = worked.find_map(|(deed, _)| Some((deed, attempts.get(deed)?.as_ref()?)));
                lost.map(|(deed, why)| format!("a new pod can no longer {deed}: {why}"))
            }
            Self::Failed(why) => Some(format!("a new pod can no longer run: {why}")),
            Self::NoRoom | Self::Refused(_) | Self::Unseen(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    fn outcome(status: &str) -> Result<Outcome, String> {
        from_yaml::<NewPod>(&format!("status: {{{status}}}")).outcome()
    }

    fn container(state: &str) -> Result<Outcome, String> {
        outcome(&format!("containerStatuses: [{{name: check, state: {{{state}}}}}]"))
    }

    #[test]
    fn only_what_worked_before_can_be_lost() {
        let before: Attempts = from_yaml("{resolve a: null, resolve b: no answer}");
        let after = |message: &str| container(&format!("terminated: {{message: '{message}'}}")).unwrap();
        assert_eq!(after(r#"{"resolve a": null, "resolve b": "no answer"}"#).loss(&before), None);
        let loss = after(r#"{"resolve a": "refused", "resolve b": null}"#).loss(&before);
        assert_eq!(loss.unwrap(), "a new pod can no longer resolve a: refused");
        assert_eq!(Outcome::Ran(before).unchecked().len(), 1);
    }

    #[test]
    fn a_full_node_is_no_failure_and_a_pod_that_ends_without_a_word_is_one() {
        assert_eq!(outcome("phase: Failed, reason: OutOfpods"), Ok(Outcome::NoRoom));
        assert!(matches!(outcome("phase: Failed, reason: Evicted"), Ok(Outcome::Failed(_))));
        let killed = container("terminated: {exitCode: 137, reason: OOMKilled}");
        assert_eq!(killed, Ok(Outcome::Failed("it exited with 137 (OOMKilled)".to_owned())));
        assert_eq!(container("waiting: {reason: ContainerCreating}"), Err("it is in ContainerCreating".to_owned()));
    }
}
