//! What a transaction needs of a live node, whichever operating system it runs.

use std::time::SystemTime;

use super::root::Disk;
use crate::kubelet::launch::Launch;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::Refusal;

/// One run of the kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Unlike the pid, never reused.
    pub instance: String,
    pub started: SystemTime,
    /// The arguments after the binary.
    pub argv: Vec<String>,
    /// Whether another file has taken the place of the one that it runs.
    pub binary_is_replaced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceState {
    Running(Process),
    /// Starting, stopping, or waiting to be started again after a crash.
    Down,
    /// Somebody stopped it, and it is not ours to start.
    Stopped,
}

pub trait Machine {
    fn disk(&self) -> &impl Disk;

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion>;

    async fn service_state(&self, launch: &Launch) -> Result<ServiceState, Refusal>;

    /// Makes the service manager read the files that it caches, if `changed` holds any.
    async fn reload(&self, launch: &Launch, changed: &[&str]) -> Result<(), Refusal>;

    /// The new kubelet, or `None` if it has died already.
    async fn restart(&self, launch: &Launch) -> Result<Option<Process>, Refusal>;

    fn is_alive(&self, process: &Process) -> bool;

    /// Whether this very process serves the device-plugin socket.
    async fn serves_device_plugins(&self, process: &Process) -> bool;

    /// What the kubelet prints when it is run with these arguments and no privileges.
    async fn try_kubelet(&self, launch: &Launch, arguments: &[String]) -> String;

    /// Has the host run `Node::guard` now, and `Node::guard_boot` at its next boot.
    async fn arm_guard(&self, launch: &Launch) -> Result<(), Refusal>;

    async fn disarm_guard(&self);

    /// Names this process, in the manner of `Process::instance`.
    fn own_instance(&self) -> String;

    /// Ends the nodeconfig process of that name, if it still runs.
    fn kill(&self, instance: &str);

    /// What the service logged between two moments.
    async fn log(&self, launch: &Launch, from: SystemTime, to: SystemTime) -> String;
}
