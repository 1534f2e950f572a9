//! Sets the guard going on the host: as a transient service now, and as a unit for the next boot.
//! Neither is in the kubelet's launch path, so the kubelet starts even if the guard cannot.

use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use tokio::time::{sleep, timeout};

use super::manager::{Transient, Unit};
use super::{LocalMachine, POLL, fs, process};
use crate::error::{Result, io_error};
use crate::files::{self, Files};
use crate::host::root::{Disk, HOMES};
use crate::kubelet::launch::Launch;
use crate::plan::services::ENV;

const NAME: &str = "nodeconfig-guard.service";
const UNIT_FILE: &str = "/etc/systemd/system/nodeconfig-guard.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";
const UNTIL_A_BOOT: &str = "/run/systemd/system";
const FROM_A_FILE: &str = "-file.service";
/// Most changes are over by then, and starting a service would take CPU from the kubelet that starts.
const DELAY: Duration = Duration::from_secs(10);

/// The guard's copy of this program.
#[derive(Clone, Copy)]
pub struct Staged {
    home: &'static str,
    written: Option<SystemTime>,
    /// Whether systemd has been seen to run it.
    runs: bool,
}

fn binary_in(home: &str) -> String {
    format!("{home}/guard")
}

fn unique_name(purpose: &str) -> String {
    format!("nodeconfig-{purpose}-{}", jiff::Timestamp::now().as_millisecond())
}

fn unit_text(binary: &str, units: &str) -> String {
    format!(
        "# Written by nodeconfig, which enables it only while it is changing the kubelet.
[Unit]
Description=Undo an unfinished change to the kubelet
Before={units}
RequiresMountsFor={binary} /var/lib/nodeconfig /var/lib/kubelet

[Service]
Type=oneshot
# Twice, in case the first is killed. Older systemd refuses Restart= here.
ExecStart=-{ENV} {binary} guard --boot
ExecStart={ENV} {binary} guard --boot
SyslogIdentifier=nodeconfig
TimeoutStartSec=120
"
    )
}

impl LocalMachine {
    /// Puts this program and its unit on the host and tries the program there, so that a change need not wait for that.
    pub async fn stage_guard(&self) -> Result<()> {
        let staged = self.copy_guard()?;
        let unit = self.unit(&format!("{}.service", unique_name("trial"))).await?;
        let binary = &binary_in(staged.home);
        let command = &[binary, "--version"];
        unit.start_transient(&Transient { description: "Try nodeconfig's guard", command, once: true }).await?;
        let ended = timeout(Duration::from_secs(20), unit.settle()).await == Ok(Ok(()));
        self.guard.set(Some(Staged { runs: ended && unit.is_inactive().await?, ..staged }));
        unit.reset_failure().await;
        if self.is_armed() { Ok(()) } else { self.put_unit(binary, "kubelet.service") }
    }

    /// Any write beside the units makes systemd scan all of their directories again, so an equal file stays.
    fn put_unit(&self, binary: &str, units: &str) -> Result<()> {
        let text = unit_text(binary, units).into_bytes();
        if self.root.read(UNIT_FILE).is_ok_and(|old| old.as_ref() == Some(&text)) {
            self.root.sync(UNIT_FILE);
            return Ok(());
        }
        self.root.write(UNIT_FILE, &text, 0o644)
    }

    fn is_armed(&self) -> bool {
        self.root.locate(WANTED).is_ok_and(|wanted| wanted.join(NAME).is_symlink())
    }

    /// On the host it outlives a pod.
    fn copy_guard(&self) -> Result<Staged> {
        let written = |home| self.root.changed_at(&binary_in(home));
        let is_intact = |staged: &Staged| staged.written.is_some() && written(staged.home) == staged.written;
        if let Some(staged) = self.guard.get().filter(is_intact) {
            return Ok(staged);
        }
        let home = self.root.home().map_err(|fault| fault.about("the guard"))?;
        self.root.write_from(&binary_in(home), super::own_binary()?, 0o700)?;
        let staged = Staged { home, written: written(home), runs: false };
        self.guard.set(Some(staged));
        Ok(staged)
    }

    /// Removes that copy and its unit, unless a change is open.
    pub fn unstage_guard(&self) {
        if self.is_armed() {
            return;
        }
        if self.root.resolve(UNIT_FILE).is_ok_and(|real| files::file_name(&real) == NAME) {
            let _ = self.root.remove(UNIT_FILE);
        }
        for binary in self.guard_copies() {
            let _ = self.root.remove(&binary);
            self.root.prune(files::parent(&binary));
        }
    }

    fn guard_copies(&self) -> impl Iterator<Item = String> {
        HOMES.into_iter().map(binary_in).filter(|binary| self.root.changed_at(binary).is_some())
    }

    /// Queues its start, from a unit file where systemd rejects it without one. Returns its unit.
    async fn start_guard(&self, name: &str, guard: &Transient<'_>) -> Result<Unit> {
        let unit = self.unit(&format!("{name}.service")).await?;
        if unit.start_transient(guard).await.is_ok() {
            return Ok(unit);
        }
        // By another name, since systemd deletes the file of a transient unit that it has rejected.
        let name = format!("{name}{FROM_A_FILE}");
        self.root.write(&format!("{UNTIL_A_BOOT}/{name}"), guard.unit_text().as_bytes(), 0o644)?;
        let unit = self.unit(&name).await?;
        unit.start().await?;
        Ok(unit)
    }

    pub(super) async fn arm(&self, launch: &Launch, services: &[String]) -> Result<()> {
        // Enabling it through systemd would cost a reload, and only the next boot needs to know.
        let wanted = self.root.locate(WANTED)?;
        let enable = || {
            std::fs::create_dir_all(&wanted)?;
            let _ = std::fs::remove_file(wanted.join(NAME));
            symlink(UNIT_FILE, wanted.join(NAME))?;
            fs::sync_directory(&wanted)
        };
        enable().map_err(|error| {
            io_error!("{WANTED}: cannot enable the guard there: {error}; check that path on the node")
        })?;
        // These come second, since until then another nodeconfig may remove them as it ends.
        let Staged { home, runs, .. } = self.copy_guard()?;
        let binary = &binary_in(home);
        let units = services
            .iter()
            .fold(launch.service.clone(), |units, service| format!("{units} {}", super::unit_name(service)));
        self.put_unit(binary, &units)?;

        let name = unique_name("guard");
        let description = "Undo a change to the kubelet if nodeconfig dies";
        let guard = Transient { description, command: &[binary, "guard"], once: false };
        // Old versions of systemd refuse this timer.
        if runs && let Ok(uptime) = Duration::try_from(clock_gettime(ClockId::Monotonic)) {
            let timer = self.unit(&format!("{name}.timer")).await?;
            if timer.start_timer(&guard, uptime + DELAY).await.is_ok() {
                timer.settle().await?;
                self.guard_timer.set(Some(timer));
                return Ok(());
            }
        }
        let unit = self.start_guard(&name, &guard).await?;
        loop {
            let pid = unit.main_pid().await?;
            while process::exists(pid) {
                if process::find(pid, binary).is_some() {
                    return Ok(());
                }
                sleep(POLL / 4).await;
            }
            if !unit.has_job().await? && unit.main_pid().await? == 0 {
                let _ = unit.stop().await;
                return Err(io_error!(
                    "the guard, {binary}, does not start; see `journalctl -u '{name}*'` on the node"
                ));
            }
            sleep(POLL / 4).await;
        }
    }

    pub(super) async fn resume(&self) -> Option<()> {
        let binary = &self.guard_copies().next()?;
        let guard = Transient {
            description: "Finish undoing a change to the kubelet",
            command: &[binary, "guard"],
            once: false,
        };
        self.start_guard(&unique_name("guard"), &guard).await.ok().map(drop)
    }

    /// The running guard sees that the journal is closed, and ends by itself.
    pub(super) async fn disarm(&self) {
        if let Some(timer) = self.guard_timer.take() {
            let _ = timer.stop().await;
        }
        if let Ok(wanted) = self.root.locate(WANTED) {
            let _ = std::fs::remove_file(wanted.join(NAME));
        }
        let units = self.root.list_ending(UNTIL_A_BOOT, FROM_A_FILE).unwrap_or_default();
        for name in units.iter().filter(|name| name.starts_with("nodeconfig-guard-")) {
            let _ = self.root.remove(&format!("{UNTIL_A_BOOT}/{name}"));
        }
    }
}
