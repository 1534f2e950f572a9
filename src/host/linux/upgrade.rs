//! Tells when a node is being upgraded, and has systemd call nodeconfig when the kubelet's binary changes. The kubelet's
//! unit does not name those units, and starts whether or not they work.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{LocalMachine, fs, process};
use crate::error::{Result, io_error};
use crate::files::{self, Files};
use crate::host::machine::UpgradeControl;
use crate::host::root::{Disk, HOMES};
use crate::kubelet::launch::Launch;
use crate::launch::systemd::words::for_command;
use crate::plan::services::ENV;

/// Not their daemons, which run all the time and start one of these for the work itself.
const UPGRADERS: &str = "kubeadm apt apt-get aptitude dpkg dnf dnf5 dnf-automatic microdnf pacman rpm tdnf yum zypper";
const UNITS: &str = "/etc/systemd/system";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";
const SERVICE: &str = "nodeconfig-upgrade.service";
const PATH: &str = "nodeconfig-upgrade.path";
const HEADER: &str =
    "# nodeconfig keeps this while the kubelet has a setting that another version of it must not find.\n";

/// Whether the host's copy of this program is of this version.
static IS_COPIED: AtomicBool = AtomicBool::new(false);

fn binary_in(home: &str) -> String {
    format!("{home}/upgrade")
}

/// A start of the kubelet that is asked for meanwhile waits for it. One that came too early is made again.
fn service_text(binary: &str, kubelet: &str) -> String {
    let revive = for_command("! systemctl is-failed -q \"$0\" || systemctl --no-block restart \"$0\"", true);
    format!(
        "{HEADER}[Unit]
Description=Take out the settings that the kubelet has outlived
After=nodeconfig-guard.service
Before={kubelet}
RequiresMountsFor={binary} /var/lib/nodeconfig /var/lib/kubelet

[Service]
Type=oneshot
ExecStart=-{ENV} {binary} guard --upgrade
ExecStart=-/bin/sh -c {revive} {}
StartLimitInterval=0
SyslogIdentifier=nodeconfig
TimeoutStartSec=60
",
        for_command(kubelet, true)
    )
}

impl LocalMachine {
    fn path_text(&self, launch: &Launch) -> Result<String> {
        let mut places = super::SEARCH_PATH.split(':').map(|directory| files::join(directory, &launch.binary));
        let named = places.find(|path| self.root.changed_at(path).is_some()).unwrap_or(launch.binary.clone());
        let mut paths = vec![self.root.resolve(&named)?, named];
        paths.dedup();
        paths.retain(|path| !path.contains(char::is_control));
        let lines: String = paths.iter().map(|path| format!("PathChanged={}\n", path.replace('%', "%%"))).collect();
        Ok(format!("{HEADER}[Unit]\nDescription=Notice a new kubelet\n\n[Path]\n{lines}"))
    }

    async fn install_the_watch(&self, launch: &Launch) -> Result<()> {
        let binary = binary_in(self.root.home()?);
        if !IS_COPIED.load(Ordering::Relaxed) || self.root.changed_at(&binary).is_none() {
            self.root.write_from(&binary, super::own_binary()?, 0o700)?;
            IS_COPIED.store(true, Ordering::Relaxed);
        }
        let (wanted, mut is_new) = (self.root.locate(WANTED)?, false);
        for (name, text) in [(SERVICE, service_text(&binary, &launch.service)), (PATH, self.path_text(launch)?)] {
            let file = files::join(UNITS, name);
            if self.root.read_text(&file).ok().flatten().as_ref() != Some(&text) || !wanted.join(name).is_symlink() {
                is_new = true;
                self.root.write(&file, text.as_bytes(), 0o644)?;
                let _ = std::fs::remove_file(wanted.join(name));
                (std::fs::create_dir_all(&wanted).and_then(|()| symlink(&file, wanted.join(name))))
                    .and_then(|()| fs::sync_directory(&wanted))
                    .map_err(|error| io_error!("{WANTED}: cannot enable {name} there: {error}; check that path"))?;
            }
        }
        let unit = self.unit(PATH).await?;
        if is_new {
            unit.reload_manager().await?;
            unit.restart().await?;
        } else if unit.is_inactive().await? {
            unit.start().await?;
        }
        Ok(())
    }

    async fn remove_the_watch(&self) -> Result<()> {
        if self.root.changed_at(&files::join(UNITS, SERVICE)).is_none() {
            return Ok(());
        }
        let _ = self.unit(PATH).await?.stop().await;
        for binary in HOMES.map(binary_in).iter().filter(|binary| self.root.changed_at(binary).is_some()) {
            self.root.remove(binary)?;
            self.root.prune(files::parent(binary));
        }
        [PATH, SERVICE].into_iter().try_for_each(|name| {
            let _ = std::fs::remove_file(self.root.locate(WANTED)?.join(name));
            self.root.remove(&files::join(UNITS, name))
        })
    }
}

impl UpgradeControl for LocalMachine {
    fn upgrader(&self) -> Option<String> {
        process::one_of_the_hosts(|name| UPGRADERS.split(' ').any(|upgrader| upgrader == name))
    }

    async fn watch_the_binary(&self, launch: Option<&Launch>) -> Result<()> {
        match launch {
            Some(launch) => self.install_the_watch(launch).await,
            None => self.remove_the_watch().await,
        }
    }

    async fn runtime_version(&self, endpoint: &str) -> Option<String> {
        let socket = self.root.locate(endpoint.trim_start_matches("unix://")).ok()?;
        crate::host::cri::version(tokio::net::UnixStream::connect(socket).await).await.ok()
    }
}
