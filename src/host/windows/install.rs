//! nodeconfig's own services: the agent, and the guard of an open change.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::LocalMachine;
use super::scm::control;
use super::scm::manager::{ServiceManager, failed};
use crate::error::{Result, io_error};
use crate::files::{self, Files, Os};
use crate::host::root::{Disk, checksum_of};
use crate::launch::windows::registry::new_service;
use crate::launch::windows::{command_line, registry};

pub const AGENT_SERVICE: &str = "nodeconfig-agent";
pub const GUARD_PREFIX: &str = "nodeconfig-guard-";
const AGENT_BINARY: &str = "/c/Program Files/nodeconfig/nodeconfig.exe";

fn with_own_binary<T>(read: impl FnOnce(PathBuf) -> io::Result<T>) -> Result<T> {
    std::env::current_exe().and_then(read).map_err(|error| io_error!("cannot read this program: {error}"))
}

impl LocalMachine {
    /// Defines a service that runs this `binary` of ours, and starts it.
    async fn launch(&self, service: &str, binary: &str, arguments: &[String]) -> Result<()> {
        let own = [Os::Windows.native(binary), format!("--windows-service={service}")];
        let line = command_line::join(&[&own, arguments].concat());
        self.disk.write(&registry::path(service), registry::render(service, &new_service(&line)).as_bytes(), 0)?;
        if control::start(self.manager(), service).await?.is_none() {
            let logs = Os::Windows.native(Os::Windows.state_directory());
            return Err(io_error!("the service {service} does not start; see the log in {logs}"));
        }
        Ok(())
    }

    /// On the host it outlives a pod. A program that runs cannot be replaced, so each build has its own name.
    fn copy_guard(&self) -> Result<String> {
        let checksum = with_own_binary(|path| checksum_of(&path))?;
        let place = format!("{}/guard-{}.exe", Os::Windows.state_directory(), checksum.get(..12).unwrap_or_default());
        if self.disk.read(&files::by_checksum(&place))?.is_none_or(|found| found != checksum.as_bytes()) {
            self.disk.drives.write_from(&place, with_own_binary(File::open)?, 0)?;
        }
        Ok(place)
    }

    pub async fn stage_guard(&self) -> Result<()> {
        self.copy_guard().map(drop)
    }

    /// Removes the copies, but for one that still runs or that an open change needs.
    pub fn unstage_guard(&self) {
        let directory = Os::Windows.state_directory();
        if self.guard.borrow().is_none() {
            for name in self.disk.list_ending(directory, ".exe").unwrap_or_default() {
                let _ = self.disk.remove(&files::join(directory, &name));
            }
            self.disk.prune(directory);
        }
    }

    /// The one service also serves at the next boot. The last one may linger, so each has its own name.
    pub(super) async fn arm(&self) -> Result<()> {
        let (binary, service) =
            (self.copy_guard()?, format!("{GUARD_PREFIX}{}", jiff::Timestamp::now().as_millisecond()));
        self.guard.replace(Some(service.clone()));
        self.launch(&service, &binary, &["guard".to_owned()]).await
    }

    /// Copies this binary to the node and runs it with `arguments`, now and at every boot.
    pub async fn install_agent(&self, arguments: &[String]) -> Result<()> {
        control::stop(self.manager(), AGENT_SERVICE).await?;
        let checksum = with_own_binary(|path| checksum_of(&path))?;
        if checksum_of(&self.disk.drives.locate(AGENT_BINARY)?).ok() != Some(checksum) {
            self.disk.drives.write_from(AGENT_BINARY, with_own_binary(File::open)?, 0)?;
        }
        self.launch(AGENT_SERVICE, AGENT_BINARY, arguments).await
    }

    pub async fn uninstall_agent(&self) -> Result<()> {
        if control::state(self.manager(), AGENT_SERVICE)?.is_some() {
            control::stop(self.manager(), AGENT_SERVICE).await?;
            self.manager().delete(AGENT_SERVICE).map_err(failed("delete", AGENT_SERVICE))?;
        }
        // Windows does not delete a program that runs, which this may be.
        let _ = self.disk.remove(AGENT_BINARY);
        self.disk.prune(files::parent(AGENT_BINARY));
        Ok(())
    }
}
