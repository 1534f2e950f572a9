//! What a transaction needs of a live node, whichever operating system it runs.

use std::net::{IpAddr, UdpSocket};
use std::time::SystemTime;

use super::child::NoAnswer;
use super::root::Disk;
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::Launch;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::mounts::Sight;
use crate::refusal::{Refusal, refuse};
use crate::workloads::pressure::Usage;

/// One run of the kubelet, or of a companion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Unlike the pid, never reused.
    pub instance: String,
    pub started: SystemTime,
    /// The first word of its command line.
    pub program: String,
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

/// A socket can be bound only to one of the host's own addresses. Nothing is sent.
pub fn has_address(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

pub trait Machine {
    fn disk(&self) -> &impl Disk;

    fn hostname(&self) -> String;

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion>;

    async fn service_state(&self, launch: &Launch) -> Result<ServiceState, Refusal>;

    /// Makes the service manager read the files that it caches, if `changed` holds any.
    async fn reload(&self, launch: &Launch, changed: &[&str]) -> Result<(), Refusal>;

    /// The running services that `restart` stops and leaves stopped, in the order to start them.
    fn dependents(&self, launch: &Launch) -> Result<Vec<String>, Refusal>;

    /// The main process of a service other than the kubelet.
    async fn process_of(&self, service: &str) -> Result<Option<Process>, Refusal>;

    /// Does nothing to one that runs. It returns once the service has started or failed to.
    async fn start_service(&self, service: &str) -> Result<(), Refusal>;

    /// Does nothing if there is no such service.
    async fn stop_service(&self, service: &str) -> Result<(), Refusal>;

    /// Whether a daemon of this name runs, as a service or in a pod.
    fn runs(&self, daemon: &str) -> bool;

    /// The new kubelet, or `None` if it has died already.
    async fn restart(&self, launch: &Launch) -> Result<Option<Process>, Refusal>;

    fn is_alive(&self, process: &Process) -> bool;

    /// Whether this very process serves the device-plugin socket. `None` where that cannot be seen.
    async fn serves_device_plugins(&self, process: &Process) -> Option<bool>;

    /// Whether a connection to the host's own device-plugin socket reaches this process.
    async fn exposes_device_plugins(&self, _process: &Process) -> bool {
        false
    }

    /// The mounts and these paths as a process sees them, or with `None` the host. `for_data` also looks into them.
    async fn sight(&self, _process: Option<&Process>, _paths: Vec<String>, _for_data: bool) -> Result<Sight, Refusal> {
        refuse!(
            "bindMounts, hostPaths and devicePlugins work only on Linux; select nodes by the label kubernetes.io/os"
        )
    }

    /// A file as that process sees it.
    fn read_as(&self, _process: &Process, _path: &str) -> Option<Vec<u8>> {
        None
    }

    /// What the kubelet prints in this trial, which it runs with no privileges.
    async fn try_kubelet(&self, launch: &Launch, trial: &Trial) -> Result<String, NoAnswer>;

    /// The standard output of one of the node's programs, if it succeeds.
    async fn output_of(&self, program: &str, arguments: &[String], environment: &[(String, String)]) -> Option<String>;

    fn usage(&self, kubelet_directory: &str) -> Usage;

    /// Without a `kubelet`, only an effect that is the host's can be seen.
    async fn has_effect(&self, effect: Effect, kubelet: Option<&Process>) -> bool;

    /// Has the host run the guard soon, and at its next boot: if it can, before the kubelet and these services.
    async fn arm_guard(&self, launch: &Launch, services: &[String]) -> Result<(), Refusal>;

    /// Has the guard keep trying after a boot, where it does not by itself. It writes nothing.
    async fn resume_guard(&self) {}

    async fn disarm_guard(&self);

    /// Names this process, in the manner of `Process::instance`.
    fn own_instance(&self) -> String;

    /// Ends the nodeconfig process of that name, if it still runs.
    fn kill(&self, instance: &str);

    /// What the service logged between two moments.
    async fn log(&self, launch: &Launch, from: SystemTime, to: SystemTime) -> String;
}
