//! Observes a node, and runs its `Plan` as a transaction: journal, steps, checks, and then a commit or an undo. It knows
//! no kind of setting, and reaches the node only through `host`.

mod checks;
mod executor;
mod guard;
mod journal;
mod kubelet;
mod new_pod;
mod observe;
mod rollback;
mod saved_state;
#[cfg(test)]
mod tests;
mod transaction;
mod tree;
mod trial;
mod upgrade;
mod watch;

pub use journal::{Recovery, Watch};
pub use observe::snapshot;
pub use tree::{apply_to_tree, plan_for_tree};

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::api::conditions::Reason;
use crate::error::Error;
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::launch::Launch;
use crate::kubelet::version::KubeletVersion;
use crate::plan::check::Proof;
use crate::plan::{ApplyOptions, Intent, Need, Obstacle, Plan, Request};
use crate::workloads::Workloads;

/// A kubelet takes up to 45 s to notice a dead connection to the API server, and 10 s to renew its Lease.
const TO_ANSWER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was changed.
    #[error(transparent)]
    Refused(Error),
    /// Nothing was changed, since an expression fails on this node.
    #[error(transparent)]
    NotComputed(Error),
    /// Nothing was changed, since the node's disk, service manager or network failed.
    #[error(transparent)]
    Io(Error),
    /// Nothing was changed, and a moment later the answer may differ.
    #[error("{0}; try again")]
    Busy(String),
    /// The files have the settings, and the kubelet is not well enough to prove them.
    #[error("{0}")]
    Unhealthy(String),
    /// Nothing was changed.
    #[error("{0}")]
    NeedsDrain(String),
    /// The node is as it was, and nothing is known against the change.
    #[error("{0}; it will be tried again")]
    Inconclusive(String),
    /// The node is as it was, and somebody else is upgrading it.
    #[error("{0}")]
    Upgrading(String),
    #[error("{0}")]
    RolledBack(String),
    #[error("{0}")]
    RollbackFailed(String),
    /// A change has done harm after its commit, and still stands.
    #[error("{0}")]
    NotUndone(String),
}

impl Failure {
    pub fn reason(&self) -> Reason {
        match self {
            // That is the one reason which tells a user that the node is untouched and needs them.
            Self::Refused(_) | Self::Io(_) => Reason::Refused,
            Self::NotComputed(_) => Reason::NotComputed,
            Self::Busy(_) | Self::Inconclusive(_) => Reason::Pending,
            Self::Upgrading(_) => Reason::Upgrading,
            Self::NeedsDrain(_) => Reason::Draining,
            Self::Unhealthy(_) => Reason::KubeletUnhealthy,
            Self::RolledBack(_) => Reason::RolledBack,
            Self::RollbackFailed(_) | Self::NotUndone(_) => Reason::RollbackFailed,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if matches!(error.cause(), Error::Io(_)) { Self::Io(error) } else { Self::Refused(error) }
    }
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Unhealthy(fault) => Self::Unhealthy(fault),
            Obstacle::PodsUnreadable(fault) => Self::Inconclusive(format!("the node's pods cannot be read: {fault}")),
            Obstacle::NeedsDrain(why) => Self::NeedsDrain(why),
        }
    }
}

/// Plans for a live node, and changes it.
pub struct NodeReconciler<M, P> {
    pub machine: M,
    pub probe: P,
    /// Its name in the cluster, which is otherwise worked out as the kubelet does.
    name: Option<String>,
    /// For where the kubelet does not tell its own.
    assumed_version: Option<KubeletVersion>,
    /// Names the agent's turn that a change belongs to.
    pub turn: Option<String>,
    /// Names the new pod that it waits for. Whoever writes the node's status passes that on.
    pub wanted_pod: tokio::sync::watch::Sender<Option<String>>,
    cache: RefCell<kubelet::Cache>,
    /// Whether a request to the API server has failed during this change.
    lost_the_api: Cell<bool>,
    /// The settings under which the node last lost the API server, and got it back without them.
    suspect: RefCell<Option<Intent>>,
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    pub fn new(machine: M, probe: P) -> Self {
        let (name, assumed_version, turn, wanted_pod, cache, lost_the_api, suspect) = Default::default();
        Self { machine, probe, name, assumed_version, turn, wanted_pod, cache, lost_the_api, suspect }
    }

    pub fn named(self, name: Option<String>) -> Self {
        Self { name, ..self }
    }

    pub fn assuming(self, version: Option<KubeletVersion>) -> Self {
        Self { assumed_version: version, ..self }
    }

    /// Plans and executes until the node has its settings. Returns the plan that changed it, if any did.
    pub async fn converge(&self, request: &Request, options: &ApplyOptions) -> Result<(Plan, Proof), Failure> {
        let [deadline, answer_by] = [options.timeout, options.timeout.min(TO_ANSWER)].map(|span| Instant::now() + span);
        // A pod from before the change is started once, however often the change is planned.
        let mut new_pod = None;
        let mut rewritten: Option<Plan> = None;
        loop {
            // Unboxed, these futures outgrow a thread's stack in a debug build.
            let plan = Box::pin(self.plan_patiently(request, options, Some((answer_by, &mut new_pod)))).await?;
            // A kubelet that somebody else has just restarted gets the same time as one of ours.
            if plan.unhealthy().is_some() && Instant::now() < deadline {
                sleep(Duration::from_secs(1)).await;
                continue;
            }
            if plan.need == Need::Rewrite && plan.obstacle.is_none() && rewritten.is_some() {
                return Err(Failure::Inconclusive(format!("something undid the repair at once: {}", plan.why())));
            }
            match (Box::pin(self.execute(&plan)).await?, plan.proof.clone()) {
                (Some(proof), _) => return Ok((plan, proof)),
                (None, Some(proof)) => return Ok((rewritten.unwrap_or(plan), proof)),
                (None, None) => rewritten = Some(plan),
            }
        }
    }

    /// The Node and its pods. `None` if there is no cluster to ask.
    pub async fn workloads(&self) -> Result<Option<Workloads>, String> {
        self.probe.workloads(&self.machine).await
    }

    pub async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion> {
        self.machine.kubelet_version(launch).await.or_else(|| self.assumed_version.clone())
    }
}
