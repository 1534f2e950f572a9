//! Changes one node as a transaction: observe, plan, journal, write, restart, verify, and commit or
//! roll back. It reaches the node only through `host`.

mod assess;
mod clearance;
mod companions;
mod converge;
mod forecast;
mod intent;
mod journal;
mod judge;
mod paths;
mod prepare;
mod request;
mod rollback;
mod terms;
#[cfg(test)]
mod tests;
mod verify;
mod write;

pub use assess::{Assessment, Verdict};
pub use forecast::{Forecast, forecast};
pub use intent::{Intent, Request};
pub use journal::Recovery;
pub use paths::is_step;
pub use prepare::{Given, Prepared, Survey};
pub use request::request_for;
pub use terms::Terms;
pub use verify::Proof;
pub use write::apply_to_tree;

use std::cell::{Cell, RefCell};

use tokio::time::Instant;

use crate::api::conditions::Reason;
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::Refusal;
use crate::workloads::Workloads;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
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
    #[error("{0}")]
    RolledBack(String),
    #[error("{0}")]
    RollbackFailed(String),
}

impl Failure {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Refused(_) => Reason::Refused,
            Self::Busy(_) | Self::Inconclusive(_) => Reason::Pending,
            Self::NeedsDrain(_) => Reason::Draining,
            Self::Unhealthy(_) => Reason::KubeletUnhealthy,
            Self::RolledBack(_) => Reason::RolledBack,
            Self::RollbackFailed(_) => Reason::RollbackFailed,
        }
    }
}

/// A live node.
pub struct Node<M, P> {
    pub machine: M,
    pub probe: P,
    pages: RefCell<verify::Pages>,
    /// What the files gave one run of an embedded kubelet, by its instance.
    started_with: RefCell<Option<(String, CommandLine)>>,
    assumed_version: Option<KubeletVersion>,
    name: Option<String>,
    /// Whether a request to the API server has failed during this change.
    lost_the_api: Cell<bool>,
    /// When the kubelet was last found not to know us, however long it was given.
    unknown_since: Cell<Option<Instant>>,
    precedents: RefCell<Vec<judge::Precedent>>,
    /// Names the agent's turn that a change belongs to.
    pub turn: Option<String>,
}

impl<M: Machine, P: Probe> Node<M, P> {
    pub fn new(machine: M, probe: P) -> Self {
        Self {
            machine,
            probe,
            pages: RefCell::default(),
            started_with: RefCell::default(),
            assumed_version: None,
            name: None,
            lost_the_api: Cell::default(),
            unknown_since: Cell::default(),
            precedents: RefCell::default(),
            turn: None,
        }
    }

    /// Gives its name in the cluster, which is otherwise worked out as the kubelet does.
    pub fn named(self, name: Option<String>) -> Self {
        Self { name, ..self }
    }

    /// Gives the version to use if the kubelet does not tell its own.
    pub fn assuming(self, version: Option<KubeletVersion>) -> Self {
        Self { assumed_version: version, ..self }
    }

    /// The Node and its pods. `None` if there is no cluster to ask.
    pub async fn workloads(&self) -> Result<Option<Workloads>, String> {
        self.probe.workloads(&self.machine).await
    }

    pub async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion> {
        self.machine.kubelet_version(launch).await.or_else(|| self.assumed_version.clone())
    }
}
