//! A live Linux node, seen from the host itself or from a pod that has the host's root mounted.

mod agent_unit;
pub mod fs;
mod manager;
mod process;

use std::cell::RefCell;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::manager::Unit;
use super::machine::{Machine, Process, ServiceState};
use super::root::{Disk, Root};
use crate::kubelet::launch::Launch;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::{Refusal, refuse};

const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// It ignores `--root-dir`.
const DEVICE_PLUGIN_SOCKET: &str = "/var/lib/kubelet/device-plugins/kubelet.sock";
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
}

impl LocalMachine {
    pub fn open(root: &Path) -> Result<Self, Refusal> {
        if !rustix::process::geteuid().is_root() {
            refuse!("only root may look at or change the running kubelet; use sudo, or --root / to read its files");
        }
        Ok(Self { root: Root::open(root)?, version: RefCell::default() })
    }

    pub fn hostname(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    /// The standard output of one of the host's programs, or nothing if it fails.
    async fn output(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let mut command = std::process::Command::new(program);
        command.args(arguments).env_clear().env("PATH", SEARCH_PATH);
        command.stdin(Stdio::null()).stderr(Stdio::null());
        if self.root.directory() != Path::new("/") {
            let root = std::fs::File::open(self.root.directory()).ok()?;
            let enter = move || Ok(rustix::process::fchdir(&root).and_then(|()| rustix::process::chroot(c"."))?);
            // SAFETY: between fork and exec this makes two system calls and allocates nothing.
            unsafe { command.pre_exec(enter) };
        }
        let output = tokio::process::Command::from(command).kill_on_drop(true).output();
        let output = timeout(Duration::from_secs(30), output).await.ok()?.ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

impl Machine for LocalMachine {
    fn disk(&self) -> &impl Disk {
        &self.root
    }

    async fn kubelet_version(&self, launch: &Launch) -> Option<KubeletVersion> {
        let mut places = SEARCH_PATH.split(':').map(|directory| crate::files::join(directory, &launch.binary));
        let stamp = places.find_map(|path| self.root.changed_at(&path))?;
        let known = self.version.borrow().clone().filter(|(old, _)| *old == stamp);
        if let Some((_, version)) = known {
            return Some(version);
        }
        let version: KubeletVersion = self.output(&launch.binary, &["--version"]).await?.parse().ok()?;
        self.version.replace(Some((stamp, version.clone())));
        Some(version)
    }

    async fn service_state(&self, launch: &Launch) -> Result<ServiceState, Refusal> {
        let unit = Unit::connect(&self.root, &launch.service).await?;
        Ok(match process::find_kubelet(unit.main_pid().await?, &launch.binary) {
            Some(process) => ServiceState::Running(process),
            None if unit.is_inactive().await? && !unit.has_job().await? => ServiceState::Stopped,
            None => ServiceState::Down,
        })
    }

    async fn reload(&self, launch: &Launch, changed: &[&str]) -> Result<(), Refusal> {
        // A reload takes as long as a restart, and environment files are read anew without one.
        let unit = Unit::connect(&self.root, &launch.service).await?;
        if changed.iter().any(|path| path.starts_with("/etc/systemd/")) || unit.needs_reload().await? {
            unit.reload_manager().await?;
        }
        Ok(())
    }

    async fn restart(&self, launch: &Launch) -> Result<Option<Process>, Refusal> {
        let unit = Unit::connect(&self.root, &launch.service).await?;
        let previous = unit.last_start().await?;
        unit.restart().await?;
        loop {
            sleep(POLL).await;
            // In this order, a job that ends between the two questions is not taken for a failure.
            let queued = unit.has_job().await?;
            if ![0, previous].contains(&unit.last_start().await?) {
                break;
            } else if !queued {
                return Ok(None);
            }
        }
        // systemd's child needs a moment to become the kubelet, and a wrapper longer.
        let main = unit.main_pid().await?;
        while process::exists(main) {
            if let Some(process) = process::find_kubelet(main, &launch.binary) {
                return Ok(Some(process));
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    fn is_alive(&self, process: &Process) -> bool {
        process::is_alive(process)
    }

    async fn serves_device_plugins(&self, process: &Process) -> bool {
        let Ok(socket) = self.root.locate(DEVICE_PLUGIN_SOCKET) else { return false };
        let peer = tokio::net::UnixStream::connect(socket).await.and_then(|stream| stream.peer_cred());
        peer.is_ok_and(|peer| peer.pid() == i32::try_from(process.pid).ok())
    }

    async fn log(&self, launch: &Launch, from: SystemTime, to: SystemTime) -> String {
        let stamp = |time: SystemTime| {
            let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            format!("@{}.{:06}", time.as_secs(), time.subsec_micros())
        };
        let (from, to) = (stamp(from), stamp(to));
        let arguments = ["--unit", &launch.service, "--since", &from, "--until", &to, "--output=cat", "--no-pager"];
        self.output("journalctl", &arguments).await.unwrap_or_default()
    }
}
