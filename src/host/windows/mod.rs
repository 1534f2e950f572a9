//! A live Windows node, seen from a service, a console or a HostProcess pod.

mod events;
pub mod fs;
mod install;
mod manager;
mod process;
mod programs;
mod scm;
mod service;
mod sys;
mod usage;

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

pub use self::events::Events;
pub use self::install::AGENT_SERVICE;
use self::manager::Manager;
use self::scm::control::{self, POLL};
use self::scm::disk::ServiceDisk;
use self::scm::manager::{ServiceManager, State};
pub use self::service::{run_as_service, shutdown_signal};
use super::child::NoAnswer;
use super::machine::{GuardControl, Machine, Process, ServiceControl, ServiceState, UpgradeControl, has_address};
use super::root::{Disk, Root};
use crate::error::{Result, refusal, refuse};
use crate::files::{Files, Os};
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::Launch;
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::workloads::pressure::Usage;

/// It ignores `--root-dir`.
const DEVICE_PLUGINS: &str = r"C:\var\lib\kubelet\device-plugins";

pub fn prepare_process() {}

fn binary(launch: &Launch) -> String {
    launch.os.native(&launch.locate(&launch.binary))
}

pub struct LocalMachine {
    disk: ServiceDisk<Root, Manager>,
    /// Asking the kubelet takes longer than planning does, so the answer lasts as long as its binary.
    version: RefCell<Option<(SystemTime, KubeletVersion)>>,
    log: RefCell<super::log_file::Tail>,
    /// The service that guards the open change.
    guard: RefCell<Option<String>>,
}

impl LocalMachine {
    pub fn open(root: &Path) -> Result<Self> {
        if root != Path::new("/") {
            refuse!("--host-root is for Linux, since a HostProcess pod sees the node's own drives; leave it out");
        }
        let manager = Manager::connect().map_err(|error| {
            refusal!(
                "only an administrator may look at or change the running kubelet ({error}); use an elevated prompt"
            )
        })?;
        let disk = ServiceDisk { drives: Root::drives(), manager };
        Ok(Self { disk, version: RefCell::default(), log: RefCell::default(), guard: RefCell::default() })
    }

    fn manager(&self) -> &Manager {
        &self.disk.manager
    }

    fn kubelet_under(&self, pid: u32, launch: &Launch) -> Option<Process> {
        let process = process::find(pid, &launch.binary)?;
        let written = self.disk.changed_at(&launch.locate(&launch.binary));
        Some(Process { binary_is_replaced: written.is_some_and(|at| at > process.started), ..process })
    }
}

impl Machine for LocalMachine {
    fn disk(&self) -> &impl Disk {
        &self.disk
    }

    fn hostname(&self) -> String {
        sys::hostname()
    }

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion> {
        let stamp = self.disk.changed_at(&launch.locate(&launch.binary))?;
        let known = self.version.borrow().clone().filter(|(old, _)| *old == stamp);
        if let Some((_, version)) = known {
            return Some(version);
        }
        let printed = programs::run(&binary(launch), &["--version".to_owned()], &[]).await?.all();
        let version: KubeletVersion = printed.lines().last()?.parse().ok()?;
        self.version.replace(Some((stamp, version.clone())));
        Some(version)
    }

    fn is_alive(&self, process: &Process) -> bool {
        process::is_alive(process)
    }

    async fn serves_device_plugins(&self, process: &Process) -> Option<bool> {
        let directory = Some(Path::new(DEVICE_PLUGINS)).filter(|directory| directory.is_dir())?;
        // A directory's listing has the socket's times, where opening the socket as a file may fail.
        let socket = directory.read_dir().ok()?.flatten().find(|entry| entry.file_name() == "kubelet.sock");
        let made = socket.and_then(|entry| fs::changed_at(&entry.metadata().ok()?));
        Some(made.is_some_and(|at| at >= process.started))
    }

    async fn try_kubelet(&self, launch: &Launch, trial: &Trial) -> Result<String, NoAnswer> {
        programs::try_kubelet(&binary(launch), trial).await
    }

    async fn output_of(&self, program: &str, arguments: &[String], environment: &[(String, String)]) -> Option<String> {
        programs::run(program, arguments, environment).await.filter(|ended| ended.succeeded).map(|ended| ended.output)
    }

    async fn runtime(&self, endpoint: &str) -> Result<RuntimeStatus, String> {
        // Nothing but a pipe of this machine is opened.
        let name = endpoint.trim_start_matches("npipe:").replace('/', "\\");
        let name = name.trim_start_matches('\\').strip_prefix(r".\pipe\").ok_or("its endpoint is no local pipe")?;
        super::cri::status(tokio::net::windows::named_pipe::ClientOptions::new().open(format!(r"\\.\pipe\{name}")))
            .await
    }

    fn usage(&self, kubelet_directory: &str) -> Usage {
        usage::measure(&Os::Windows.native(kubelet_directory))
    }

    /// The others are of logind, rlimits and cgroups, which a kubelet here does not use.
    async fn has_effect(&self, effect: Effect, _: Option<&Process>) -> bool {
        if let Effect::HasAddress(address) = effect { has_address(address) } else { true }
    }
}

impl ServiceControl for LocalMachine {
    async fn service_state(&self, launch: &Launch) -> Result<ServiceState> {
        Ok(match control::state(self.manager(), &launch.service)? {
            Some(State::Running(pid)) => {
                self.kubelet_under(pid, launch).map_or(ServiceState::Down, ServiceState::Running)
            }
            Some(State::Stopped) => ServiceState::Stopped,
            _ => ServiceState::Down,
        })
    }

    /// The service manager is told of each change as it is made.
    async fn reload(&self, _: &Launch, _: &[&str]) -> Result<()> {
        Ok(())
    }

    fn dependents(&self, launch: &Launch) -> Result<Vec<String>> {
        control::dependents(self.manager(), &launch.service)
    }

    async fn bound_to(&self, service: &str) -> Vec<String> {
        control::dependents(self.manager(), service).unwrap_or_default()
    }

    async fn process_of(&self, service: &str) -> Result<Option<Process>> {
        let state = control::state(self.manager(), service)?;
        Ok(if let Some(State::Running(pid)) = state { process::read(pid) } else { None })
    }

    async fn start_service(&self, service: &str) -> Result<()> {
        control::start(self.manager(), service).await.map(drop)
    }

    async fn stop_service(&self, service: &str) -> Result<()> {
        control::stop(self.manager(), service).await
    }

    fn runs(&self, daemon: &str) -> bool {
        matches!(control::state(self.manager(), daemon), Ok(Some(State::Running(_) | State::Pending(_))))
    }

    async fn stop_kubelet(&self, launch: &Launch) -> Result<()> {
        let old = self.service_state(launch).await?;
        control::stop(self.manager(), &launch.service).await?;
        // A wrapper that is stopped may leave the kubelet behind, holding its ports.
        let grace = Instant::now() + Duration::from_secs(5);
        while let ServiceState::Running(old) = &old
            && process::is_alive(old)
        {
            if Instant::now() > grace {
                self.manager().terminate(old.pid);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn restart(&self, launch: &Launch) -> Result<Option<Process>> {
        self.stop_kubelet(launch).await?;
        let log_file = launch.log_file.as_deref().map(|path| launch.os.native(path));
        self.log.borrow_mut().mark(log_file.unwrap_or_default(), SystemTime::now());
        let Some(pid) = control::start(self.manager(), &launch.service).await? else { return Ok(None) };
        while control::state(self.manager(), &launch.service)? == Some(State::Running(pid)) {
            if let Some(process) = self.kubelet_under(pid, launch) {
                return Ok(Some(process));
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    async fn log(&self, _: &Launch, from: SystemTime, to: SystemTime) -> String {
        self.log.borrow().between(from, to)
    }
}

impl UpgradeControl for LocalMachine {}

impl GuardControl for LocalMachine {
    async fn arm_guard(&self, _: &Launch, _: &[String]) -> Result<()> {
        self.arm().await
    }

    async fn disarm_guard(&self) {
        // It goes once it has seen that the journal is closed, and ended.
        self.guard.take().into_iter().for_each(|service| _ = self.manager().delete(&service));
    }

    fn own_instance(&self) -> String {
        process::instance(std::process::id()).unwrap_or_default()
    }

    fn kill(&self, instance: &str) {
        process::kill(instance);
    }
}
