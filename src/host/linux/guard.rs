//! Sets the guard going on the host: as a transient service now, and as a unit for the next boot.
//! Neither is in the kubelet's launch path, so the kubelet starts even if the guard cannot.

use std::os::unix::fs::symlink;

use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::time::sleep;

use super::{LocalMachine, POLL, fs, process};
use crate::files::{self, Files};
use crate::host::root::Disk;
use crate::kubelet::launch::Launch;
use crate::refusal::{Refusal, refusal, refuse};

/// The first that is writable and allows programs holds the guard's copy of this one.
const PLACES: [&str; 3] = ["/opt/nodeconfig/guard", "/var/lib/nodeconfig-guard/guard", "/etc/nodeconfig/guard"];
const NAME: &str = "nodeconfig-guard.service";
const UNIT_FILE: &str = "/etc/systemd/system/nodeconfig-guard.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";

fn unit_text(binary: &str, kubelet: &str) -> String {
    format!(
        "# Written by nodeconfig for as long as it is changing the kubelet.
[Unit]
Description=Undo an unfinished change to the kubelet
Before={kubelet}
RequiresMountsFor={binary} /var/lib/nodeconfig /var/lib/kubelet

[Service]
Type=oneshot
# Twice, in case the first is killed. Older systemd refuses Restart= here.
ExecStart=-{binary} guard --boot
ExecStart={binary} guard --boot
TimeoutStartSec=120
"
    )
}

impl LocalMachine {
    /// Copies this program to the host, where it outlives a pod. Doing so early keeps it out of a change.
    pub fn stage_guard(&self) -> Result<&'static str, Refusal> {
        if let Some((place, stamp)) = self.guard.get()
            && self.root.changed_at(place) == Some(stamp)
        {
            return Ok(place);
        }
        let allows_programs = |place: &&str| {
            let mount = self.root.locate(files::parent(files::parent(place))).ok().and_then(|path| statvfs(path).ok());
            mount.is_some_and(|mount| !mount.f_flag.intersects(StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY))
        };
        let Some(place) = PLACES.into_iter().find(allows_programs) else {
            refuse!(
                "/opt, /var/lib and /etc are all read-only or noexec, so the guard cannot run; allow programs in one"
            );
        };
        self.root.write_from(place, super::own_binary()?, 0o700)?;
        self.guard.set(self.root.changed_at(place).map(|stamp| (place, stamp)));
        Ok(place)
    }

    /// Removes that copy, unless a change is open.
    pub fn unstage_guard(&self) {
        if self.root.changed_at(UNIT_FILE).is_none() {
            for place in PLACES.into_iter().filter(|place| self.root.changed_at(place).is_some()) {
                let _ = self.root.remove(place);
                self.root.prune(files::parent(place));
            }
        }
    }

    pub(super) async fn arm(&self, launch: &Launch) -> Result<(), Refusal> {
        let binary = self.stage_guard()?;
        self.root.write(UNIT_FILE, unit_text(binary, &launch.service).as_bytes(), 0o644)?;
        // Enabling it through systemd would cost a reload, and only the next boot needs to know.
        let wanted = self.root.locate(WANTED)?;
        let enable = || {
            std::fs::create_dir_all(&wanted)?;
            let _ = std::fs::remove_file(wanted.join(NAME));
            symlink(UNIT_FILE, wanted.join(NAME))?;
            fs::sync_directory(&wanted)
        };
        enable().map_err(|error| {
            refusal!("{WANTED}: cannot enable the guard there: {error}; check that path on the node")
        })?;

        let name = format!("nodeconfig-guard-{}.service", jiff::Timestamp::now().as_millisecond());
        let unit = self.unit(&name).await?;
        unit.start_transient("Undo a change to the kubelet if nodeconfig dies", &[binary, "guard"]).await?;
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
                refuse!("the guard, {binary}, does not start; see `journalctl -u {name}` on the node");
            }
            sleep(POLL / 4).await;
        }
    }

    /// The running guard sees that the journal is closed, and ends by itself.
    pub(super) fn disarm(&self) {
        if let Ok(wanted) = self.root.locate(WANTED) {
            let _ = std::fs::remove_file(wanted.join(NAME));
        }
        if self.root.resolve(UNIT_FILE).is_ok_and(|real| files::file_name(&real) == NAME) {
            let _ = self.root.remove(UNIT_FILE);
        }
    }
}
