//! Everything that knows a node's operating system: its file system, its ways of starting a kubelet,
//! and the running kubelet. No other module holds platform code.

#![cfg_attr(not(any(target_os = "linux", windows)), allow(dead_code, reason = "no live node here"))]

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(windows)]
#[path = "windows/mod.rs"]
mod platform;
#[cfg(not(any(target_os = "linux", windows)))]
#[path = "other.rs"]
mod platform;

pub mod child;
mod credentials;
mod download;
mod launchers;
pub mod machine;
pub mod owners;
pub mod probe;
pub mod root;
#[cfg_attr(not(windows), allow(dead_code, reason = "only Windows has a real service manager"))]
pub mod scm;
pub mod stack;
pub mod systemd;

pub use platform::{AGENT_SERVICE, Events, LocalMachine, prepare_process, run_as_service, shutdown_signal};

use crate::files::{Files, Os};
use crate::kubelet::launch::{Launch, Launcher, Supervisor};
use crate::refusal::{Refusal, refuse};

const LAUNCHERS: [(Os, &dyn Launcher); 8] = [
    (Os::Linux, &systemd::Systemd),
    (Os::Linux, &launchers::yaml_list::YamlList),
    (Os::Linux, &launchers::args_file::ArgsFile),
    (Os::Linux, &launchers::yaml_map::YamlMap),
    (Os::Linux, &launchers::run_line::RunLine),
    (Os::Linux, &launchers::bundle::Bundle),
    (Os::Linux, &launchers::shell::Shell),
    (Os::Windows, &scm::Scm),
];

/// Systems that render the kubelet's files from an API, by their `ID` in os-release.
const API_OWNED: [(&str, &str); 2] = [
    ("bottlerocket", "Bottlerocket's settings API (settings.kubernetes)"),
    ("talos", "Talos's machine config API (machine.kubelet)"),
];

/// The launcher that starts this node's kubelet, and what it starts.
pub fn detect(files: &dyn Files) -> Result<(&'static dyn Launcher, Launch), Refusal> {
    let launchers = LAUNCHERS.into_iter().filter(|(os, _)| *os == files.os()).map(|(_, launcher)| launcher);
    for launcher in launchers.clone() {
        if let Some(launch) = launcher.observe(files)? {
            return Ok((launcher, launch));
        }
    }
    require_changeable(files)?;
    let looked_for = launchers.map(Launcher::looks_for).collect::<Vec<_>>().join("; ");
    if let Some(command) = systemd::node_command(files)? {
        refuse!(
            "{}: ExecStart= runs {}, and nodeconfig cannot see the kubelet's arguments through it; it looked for \
             {looked_for}. Start the kubelet in one of those ways",
            command.exec.source(),
            command.program
        );
    }
    if has_bare_container(files) {
        refuse!(
            "the kubelet is a Docker container that no unit starts, as on RKE1. A change would mean deleting it, which \
             nothing on the node could undo; make the change with the tool that created it, such as `rke up`"
        );
    }
    let units = if files.os() == Os::Linux { format!(", in {}", systemd::UNITS.join(", ")) } else { String::new() };
    refuse!("found no kubelet; looked for {looked_for}{units}. Check that this is a node's root file system")
}

fn has_bare_container(files: &dyn Files) -> bool {
    const CONTAINERS: &str = "/var/lib/docker/containers";
    files.list(CONTAINERS).ok().flatten().into_iter().flatten().any(|entry| {
        let config = files.read(&format!("{CONTAINERS}/{}/config.v2.json", entry.name)).ok().flatten();
        serde_json::from_slice::<serde_json::Value>(&config.unwrap_or_default())
            .is_ok_and(|it| it["Name"] == "/kubelet")
    })
}

pub fn supervisor(os: Os) -> &'static dyn Supervisor {
    match os {
        Os::Linux => &systemd::Systemd,
        Os::Windows => &scm::Scm,
    }
}

/// Refuses a node whose operating system would undo any edit.
pub fn require_changeable(files: &dyn Files) -> Result<(), Refusal> {
    let id = systemd::os_id(files);
    match API_OWNED.iter().find(|(owned, _)| id.as_deref() == Some(owned)) {
        Some((_, api)) => refuse!("this node's kubelet belongs to {api}; make the change there"),
        None => Ok(()),
    }
}
