//! Companions as systemd units.

use super::command::Command;
use super::{Systemd, host_steps, words};
use crate::error::Result;
use crate::files::{self, Files, Overlay};
use crate::kubelet::container::HostStep;
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::launch::{Definition, Supervisor};

pub(super) const UNITS: &str = "/etc/systemd/system";
/// A drop-in here does what `systemctl enable` does with a link, and is a file like any other to the journal.
const AT_BOOT: &str = "/etc/systemd/system/multi-user.target.d";

impl Supervisor for Systemd {
    fn read(&self, files: &dyn Files, name: &str) -> Result<Option<Definition>> {
        let unit = format!("{name}.service");
        let Some(command) = Command::read(files, &unit)? else { return Ok(None) };
        let mut starts_at_boot = false;
        for directory in [UNITS, "/usr/lib/systemd/system"] {
            starts_at_boot |=
                files.list_ending(&format!("{directory}/multi-user.target.wants"), &unit)?.contains(&unit);
        }
        let words = [vec![command.program.clone()], command.argv()].concat();
        Ok(Some(Definition { command: words, starts_at_boot, source: command.exec.source() }))
    }

    fn define(&self, files: &mut Overlay, _: &dyn Files, name: &str, command: &[String]) -> Result<()> {
        // systemd expands no variable in the program's own path.
        let line: Vec<String> =
            command.iter().enumerate().map(|(index, word)| words::for_command(word, index > 0)).collect();
        let text = format!(
            "{OWN_FILE_HEADER}[Unit]
Description={name}, a companion of the kubelet
After=network.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={}
Restart=always
RestartSec=5
TimeoutStopSec=20
",
            line.join(" ")
        );
        files.write(&format!("{UNITS}/{name}.service"), text)
    }

    fn enable(&self, files: &mut Overlay, name: &str) -> Result<()> {
        files.write(
            &format!("{AT_BOOT}/nodeconfig-{name}.conf"),
            format!("{OWN_FILE_HEADER}[Unit]\nWants={name}.service\n"),
        )
    }

    fn service_of(&self, path: &str) -> Option<String> {
        let name = match files::beneath(AT_BOOT, path) {
            Some(file) => file.strip_prefix("nodeconfig-")?.strip_suffix(".conf"),
            None => files::beneath(UNITS, path)?.strip_suffix(".service"),
        };
        name.filter(|_| self.step_of(path).is_none()).map(str::to_owned)
    }

    fn prepare(&self, files: &mut Overlay, service: &str, step: &HostStep) -> Result<Option<String>> {
        host_steps::prepare(files, service, step)
    }

    fn step_of(&self, path: &str) -> Option<Option<String>> {
        host_steps::step_of(path)
    }
}
