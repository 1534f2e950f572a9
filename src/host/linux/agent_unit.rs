//! Installs the agent as a systemd service, and removes it.

use super::LocalMachine;
use crate::error::{Result, io_error};
use crate::files::{self, Files};
use crate::host::root::{Disk, HOMES};
use crate::launch::systemd::words;
use crate::plan::services::ENV;

pub const NAME: &str = "nodeconfig-agent.service";
const UNIT_FILE: &str = "/etc/systemd/system/nodeconfig-agent.service";

fn binary_in(home: &str) -> String {
    format!("{home}/bin/nodeconfig")
}

fn unit_text(binary: &str, arguments: &[String]) -> String {
    let arguments: Vec<String> = arguments.iter().map(|word| words::for_command(word, true)).collect();
    format!(
        "# Written by `nodeconfig agent install`.
[Unit]
Description=nodeconfig agent
After=network.target
RequiresMountsFor={binary}
StartLimitIntervalSec=0

[Service]
ExecStart={ENV} {binary} {0}
# An agent that is killed says no goodbye.
ExecStopPost=-{ENV} {binary} {0} report-stopped
SyslogIdentifier=nodeconfig
Restart=always
RestartSec=5
# Its work is brief, and is due just when a starting or failing kubelet wants all of the CPU.
CPUWeight=1000
# The agent finishes a change that is under way before it stops.
KillMode=mixed
TimeoutStopSec=300

[Install]
WantedBy=multi-user.target
",
        arguments.join(" ")
    )
}

impl LocalMachine {
    /// Copies this binary to the node and runs it with `arguments`, now and at every boot.
    pub async fn install_agent(&self, arguments: &[String]) -> Result<()> {
        let unit = self.unit(NAME).await?;
        let binary = binary_in(self.root.home()?);
        self.root.write_from(&binary, super::own_binary()?, 0o755)?;
        self.root.write(UNIT_FILE, unit_text(&binary, arguments).as_bytes(), 0o644)?;
        unit.enable().await?;
        unit.reload_manager().await?;
        unit.restart().await?;
        unit.settle().await?;
        if unit.main_pid().await? == 0 {
            return Err(io_error!("{NAME} is installed but did not start; see `journalctl -u {NAME}`"));
        }
        Ok(())
    }

    pub async fn uninstall_agent(&self) -> Result<()> {
        if self.root.read(UNIT_FILE)?.is_some() {
            let unit = self.unit(NAME).await?;
            unit.stop().await?;
            unit.settle().await?;
            unit.disable().await?;
            self.root.remove(UNIT_FILE)?;
            unit.reload_manager().await?;
        }
        self.unstage_guard();
        for home in HOMES {
            let binary = binary_in(home);
            self.root.remove(&binary)?;
            self.root.prune(files::parent(&binary));
            self.root.prune(home);
        }
        Ok(())
    }
}
