//! What a transaction needs of a live node, whichever operating system it runs.

use std::net::{IpAddr, UdpSocket};
use std::time::SystemTime;

use super::child::NoAnswer;
use super::root::Disk;
use crate::error::{Result, refuse};
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::Launch;
pub use crate::kubelet::process::{Process, ServiceState};
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::plan::mounts::MountView;
use crate::workloads::pressure::Usage;

/// A socket can be bound only to one of the host's own addresses. Nothing is sent.
pub fn has_address(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// Its disk, its processes and its programs.
pub trait Machine: ServiceControl + GuardControl + UpgradeControl {
    fn disk(&self) -> &impl Disk;

    fn hostname(&self) -> String;

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion>;

    fn is_alive(&self, process: &Process) -> bool;

    /// Whether this very process serves the device-plugin socket. `None` where that cannot be seen.
    async fn serves_device_plugins(&self, process: &Process) -> Option<bool>;

    /// Whether a connection to the host's own device-plugin socket reaches this process.
    async fn exposes_device_plugins(&self, _process: &Process) -> bool {
        false
    }

    /// The mounts and these paths as a process sees them, or with `None` the host. `for_data` also looks into them.
    async fn view(&self, _process: Option<&Process>, _paths: Vec<String>, _for_data: bool) -> Result<MountView> {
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

    /// What `modprobe` would do for a module at boot, or nothing if it finds none.
    async fn find_module(&self, _name: &str) -> Option<String> {
        None
    }

    async fn load_module(&self, name: &str) -> Result<()> {
        refuse!("kernelModules.{name}: works only on Linux; select nodes by the label kubernetes.io/os")
    }

    /// One that may be in use stays.
    async fn unload_module(&self, _name: &str) {}

    /// What the container runtime at this endpoint says of itself through CRI.
    async fn runtime(&self, endpoint: &str) -> Result<RuntimeStatus, String>;

    fn usage(&self, kubelet_directory: &str) -> Usage;

    /// Without a `kubelet`, only an effect that is the host's can be seen.
    async fn has_effect(&self, effect: Effect, kubelet: Option<&Process>) -> bool;
}

/// Its service manager.
pub trait ServiceControl {
    async fn service_state(&self, launch: &Launch) -> Result<ServiceState>;

    /// Makes the service manager read the files that it caches, if `changed` holds any.
    async fn reload(&self, launch: &Launch, changed: &[&str]) -> Result<()>;

    /// The running services that `restart` stops and leaves stopped, in the order to start them.
    fn dependents(&self, launch: &Launch) -> Result<Vec<String>>;

    /// The main process of a service other than the kubelet.
    async fn process_of(&self, service: &str) -> Result<Option<Process>>;

    /// Does nothing to one that runs. It returns once the service has started or failed to.
    async fn start_service(&self, service: &str) -> Result<()>;

    /// Does nothing if there is no such service.
    async fn stop_service(&self, service: &str) -> Result<()>;

    /// Whether a daemon of this name runs, as a service or in a pod.
    fn runs(&self, daemon: &str) -> bool;

    /// The running services that a stop of this one stops, in the order to start them.
    async fn bound_to(&self, service: &str) -> Vec<String>;

    async fn stop_kubelet(&self, launch: &Launch) -> Result<()> {
        self.stop_service(&launch.service).await
    }

    /// The new kubelet, or `None` if it has died already.
    async fn restart(&self, launch: &Launch) -> Result<Option<Process>>;

    /// What the service logged between two moments.
    async fn log(&self, launch: &Launch, from: SystemTime, to: SystemTime) -> String;
}

/// What sees a node through an upgrade.
pub trait UpgradeControl {
    /// The name of a program of the host's that upgrades nodes, and runs now.
    fn upgrader(&self) -> Option<String> {
        None
    }

    /// Has the host run `guard --upgrade` when this kubelet's binary changes and at each boot, or with `None` no longer.
    async fn watch_the_binary(&self, _launch: Option<&Launch>) -> Result<()> {
        Ok(())
    }

    /// As a Node's `containerRuntimeVersion` has it.
    async fn runtime_version(&self, _endpoint: &str) -> Option<String> {
        None
    }
}

/// What lets a guard finish a change that this process does not.
pub trait GuardControl {
    /// Has the host run the guard soon, and at its next boot: if it can, before the kubelet and these services.
    async fn arm_guard(&self, launch: &Launch, services: &[String]) -> Result<()>;

    /// Has the guard keep trying after a boot, where it does not by itself. It writes nothing.
    async fn resume_guard(&self) {}

    async fn disarm_guard(&self);

    /// Names this process, in the manner of `Process::instance`.
    fn own_instance(&self) -> String;

    /// Ends the nodeconfig process of that name, if it still runs.
    fn kill(&self, instance: &str);
}
