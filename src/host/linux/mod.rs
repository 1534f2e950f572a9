//! A live Linux node, seen from the host itself or from a pod that has the host's root mounted.

mod agent_unit;
mod effects;
mod events;
pub mod fs;
mod guard;
mod manager;
mod modules;
mod namespace;
mod process;
mod programs;
pub mod selinux;
mod upgrade;
mod usage;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

pub use self::agent_unit::NAME as AGENT_SERVICE;
pub use self::events::Events;
use self::programs::{SEARCH_PATH, output};
use super::child::NoAnswer;
use super::log_file::Tail;
use super::machine::{GuardControl, Machine, Process, ServiceControl, ServiceState};
use super::root::{Disk, Root};
use crate::error::{Error, Result, io_error, refuse};
use crate::files::Files;
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::{Embedding, Launch};
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::launch::is_kubelet;
use crate::plan::check::extend_once;
use crate::plan::mounts::MountView;
use crate::workloads::pressure::Usage;

const POLL: Duration = Duration::from_millis(100);

/// A static glibc would load the host's name service modules, which are built for another glibc.
/// These two are built in.
pub fn prepare_process() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const std::ffi::c_char, services: *const std::ffi::c_char) -> i32;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are static C strings, and no other thread exists yet.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

pub fn run_as_service(_name: &str, _body: Box<dyn FnOnce() -> bool + Send>) -> Result<()> {
    refuse!("--windows-service is for Windows; leave it out")
}

/// Completes on SIGTERM, SIGINT or SIGHUP, none of which ends the process from now on.
pub fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub struct LocalMachine {
    root: Root,
    /// Asking the kubelet takes longer than planning does, so the answer lasts as long as its binary.
    version: RefCell<Option<(SystemTime, KubeletVersion)>>,
    bus: RefCell<Option<zbus::Connection>>,
    /// Of a kubelet that logs to a file, as RKE2's does.
    log: RefCell<Tail>,
    guard: Cell<Option<guard::Staged>>,
    guard_timer: Cell<Option<manager::Unit>>,
}

fn own_binary() -> Result<std::fs::File> {
    std::fs::File::open("/proc/self/exe").map_err(|error| io_error!("cannot read this program: {error}"))
}

impl LocalMachine {
    pub fn open(root: &Path) -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            refuse!("only root may look at or change the running kubelet; use sudo, or --root / to read its files");
        }
        let mut root = Root::open(root)?;
        root.owners = Some(process::kubelet_owners);
        Ok(Self {
            root,
            version: RefCell::default(),
            bus: RefCell::default(),
            log: RefCell::default(),
            guard: Cell::default(),
            guard_timer: Cell::default(),
        })
    }

    /// The kubelet's binary, and the root that it runs in. A container's can be reached only while it runs.
    fn program(&self, launch: &Launch) -> Option<(Root, String)> {
        if launch.container.is_none() {
            return Some((self.root.clone(), launch.binary.clone()));
        }
        let process = process::find_contained()?;
        Some((namespace::root_of(process.pid).ok()?, process.program))
    }
}

/// The kubelet of a unit whose main process is `main`, or the program that holds it.
fn find_kubelet(launch: &Launch, main: u32) -> Option<Process> {
    match launch {
        Launch { container: Some(_), .. } => process::find_contained(),
        Launch { embedding: Some(Embedding { has_child: true, .. }), .. } => process::find_supervised(main, "kubelet"),
        Launch { embedding: Some(_), .. } => process::read(main),
        _ => process::find(main, &launch.binary),
    }
}

/// A companion's name has no dot, and a mount's is whole.
fn unit_name(service: &str) -> String {
    if service.contains('.') { service.to_owned() } else { format!("{service}.service") }
}

impl Machine for LocalMachine {
    fn disk(&self) -> &impl Disk {
        &self.root
    }

    fn hostname(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion> {
        if let Some(embedding) = launch.embedding.as_ref().filter(|embedding| !embedding.tells_version) {
            return embedding.version.as_ref()?.parse().ok();
        }
        let known = self.version.borrow().clone();
        let Some((root, program)) = self.program(launch) else { return known.map(|(_, version)| version) };
        let mut places = SEARCH_PATH.split(':').map(|directory| crate::files::join(directory, &program));
        let stamp = places.find_map(|path| root.changed_at(&path))?;
        if let Some((_, version)) = known.filter(|(old, _)| *old == stamp) {
            return Some(version);
        }
        let printed = output(&root, &program, &["--version"], &[]).await?;
        let version: KubeletVersion = printed.split_whitespace().find_map(|word| word.parse().ok())?;
        self.version.replace(Some((stamp, version.clone())));
        Some(version)
    }

    fn is_alive(&self, process: &Process) -> bool {
        process::is_alive(process)
    }

    async fn serves_device_plugins(&self, process: &Process) -> Option<bool> {
        let Ok(root) = namespace::root_of(process.pid) else { return Some(false) };
        Some(namespace::serves_device_plugins(&root, process).await)
    }

    async fn exposes_device_plugins(&self, process: &Process) -> bool {
        namespace::serves_device_plugins(&self.root, process).await
    }

    async fn view(&self, process: Option<&Process>, paths: Vec<String>, for_data: bool) -> Result<MountView> {
        namespace::view(process.map_or(namespace::HOST, |process| process.pid), paths, for_data).await
    }

    fn read_as(&self, process: &Process, path: &str) -> Option<Vec<u8>> {
        namespace::root_of(process.pid).ok()?.read(path).ok()?
    }

    async fn try_kubelet(&self, launch: &Launch, trial: &Trial) -> Result<String, NoAnswer> {
        let program = self.program(launch).filter(|(_, program)| launch.embedding.is_none() && is_kubelet(program));
        let (root, program) = program.ok_or(NoAnswer::Unavailable)?;
        programs::try_kubelet(&root, &program, trial).await
    }

    async fn output_of(&self, program: &str, arguments: &[String], environment: &[(String, String)]) -> Option<String> {
        output(&self.root, program, arguments, environment).await
    }

    async fn find_module(&self, name: &str) -> Option<String> {
        modules::find(&self.root, name).await
    }

    async fn load_module(&self, name: &str) -> Result<()> {
        modules::load(&self.root, name).await
    }

    async fn unload_module(&self, name: &str) {
        modules::unload(&self.root, name).await;
    }

    async fn runtime(&self, endpoint: &str) -> Result<RuntimeStatus, String> {
        let socket = self.root.locate(endpoint.trim_start_matches("unix://")).map_err(|fault| fault.to_string())?;
        super::cri::status(tokio::net::UnixStream::connect(socket).await).await
    }

    fn usage(&self, kubelet_directory: &str) -> Usage {
        usage::measure(&self.root, kubelet_directory)
    }

    async fn has_effect(&self, effect: Effect, kubelet: Option<&Process>) -> bool {
        self.shows(effect, kubelet).await
    }
}

impl ServiceControl for LocalMachine {
    /// systemd restarts what is bound to a unit along with it.
    fn dependents(&self, _: &Launch) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn bound_to(&self, service: &str) -> Vec<String> {
        let (mut names, mut next) = (vec![unit_name(service)], 0);
        while let Some(name) = names.get(next) {
            if let Ok(unit) = self.unit(name).await {
                extend_once(&mut names, unit.bound_units().await);
            }
            next += 1;
        }
        let mut running = Vec::new();
        for name in names.into_iter().skip(1).filter(|name| name.ends_with(".service")) {
            running.extend(matches!(self.process_of(&name).await, Ok(Some(_))).then_some(name));
        }
        running
    }

    async fn process_of(&self, service: &str) -> Result<Option<Process>> {
        let main = self.unit(&unit_name(service)).await?.main_pid().await?;
        // A start is over once systemd has forked, and in the midst of its exec a process has no command line.
        for _ in 0..20 {
            match process::read(main) {
                None if process::exists(main) => sleep(POLL).await,
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    async fn start_service(&self, service: &str) -> Result<()> {
        let unit = self.unit(&unit_name(service)).await?;
        unit.start().await?;
        unit.settle().await
    }

    async fn stop_service(&self, service: &str) -> Result<()> {
        let unit = self.unit(&unit_name(service)).await?;
        if !unit.is_inactive().await? {
            unit.stop().await?;
            unit.settle().await?;
            unit.reset_failure().await;
        }
        Ok(())
    }

    fn runs(&self, daemon: &str) -> bool {
        process::any_runs(daemon)
    }

    async fn service_state(&self, launch: &Launch) -> Result<ServiceState> {
        let unit = self.unit(&launch.service).await?;
        Ok(match find_kubelet(launch, unit.main_pid().await?) {
            Some(process) => ServiceState::Running(process),
            None if unit.is_inactive().await? && !unit.has_job().await? => ServiceState::Stopped,
            None => ServiceState::Down,
        })
    }

    async fn reload(&self, launch: &Launch, changed: &[&str]) -> Result<()> {
        // A reload takes as long as a restart, and environment files are read anew without one.
        let unit = self.unit(&launch.service).await?;
        if changed.iter().any(|path| path.starts_with("/etc/systemd/")) || unit.needs_reload().await? {
            unit.reload_manager().await?;
        }
        if changed.iter().any(|path| path.contains("/logind.conf.d/")) {
            self.unit("systemd-logind.service").await?.hang_up().await;
        }
        Ok(())
    }

    async fn restart(&self, launch: &Launch) -> Result<Option<Process>> {
        let unit = self.unit(&launch.service).await?;
        let previous = unit.last_start().await?;
        let old = launch.container.as_ref().and_then(|_| process::find_contained()).map(|old| old.instance);
        if let Some(path) = launch.log_file.as_deref().and_then(|path| self.root.locate(path).ok()) {
            self.log.borrow_mut().mark(path.to_string_lossy().into_owned(), SystemTime::now());
        }
        unit.restart().await?;
        loop {
            sleep(2 * POLL).await;
            let has_started = async || Ok::<_, Error>(![0, previous].contains(&unit.last_start().await?));
            if has_started().await? {
                break;
            }
            // Asking again keeps a job that ends between the two questions from being taken for a failure.
            if !unit.has_job().await? && !has_started().await? {
                return Ok(None);
            }
        }
        // systemd's child needs a moment to become the kubelet, and a wrapper longer.
        let main = unit.main_pid().await?;
        while process::exists(main) || launch.container.is_some() && unit.has_run_once().await? {
            if let Some(process) = find_kubelet(launch, main).filter(|new| Some(&new.instance) != old.as_ref()) {
                return Ok(Some(process));
            }
            sleep(if launch.container.is_some() { 3 * POLL } else { POLL }).await;
        }
        Ok(None)
    }

    async fn log(&self, launch: &Launch, from: SystemTime, to: SystemTime) -> String {
        let stamp = |time: SystemTime| {
            let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            format!("@{}.{:06}", time.as_secs(), time.subsec_micros())
        };
        let (in_its_file, from, to) = (self.log.borrow().between(from, to), stamp(from), stamp(to));
        let arguments =
            ["--unit", &launch.service, "--since", &from, "--until", &to, "--lines=5000", "--output=cat", "--no-pager"];
        output(&self.root, "journalctl", &arguments, &[]).await.unwrap_or_default() + &in_its_file
    }
}

impl GuardControl for LocalMachine {
    async fn arm_guard(&self, launch: &Launch, services: &[String]) -> Result<()> {
        let armed = timeout(Duration::from_secs(60), self.arm(launch, services)).await;
        armed.map_err(|_| io_error!("systemd does not start the guard; check `systemctl list-jobs` on the node"))?
    }

    async fn resume_guard(&self) {
        self.resume().await;
    }

    async fn disarm_guard(&self) {
        self.disarm().await;
    }

    fn own_instance(&self) -> String {
        process::instance(std::process::id()).unwrap_or_default()
    }

    fn kill(&self, instance: &str) {
        process::kill(instance);
    }
}
