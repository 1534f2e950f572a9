//! The ways in which a node starts its kubelet and its other services, systemd's and Windows' formats included. Pure:
//! a launcher reads and edits files and runs nothing, so it works on a file tree from any platform.

mod args_file;
mod bundle;
mod direct;
mod k0s;
mod launcher;
mod line;
mod programs;
mod rancher;
mod rewritten;
mod run_line;
mod shell;
pub mod systemd;
#[cfg(test)]
mod tests;
mod unit;
pub mod windows;
mod yaml_file;
mod yaml_list;
mod yaml_map;

pub use self::launcher::{Definition, Launcher, Supervisor};
#[cfg(target_os = "linux")]
pub use self::programs::{is_a_kubelets_process, is_kubelet};
use self::yaml_file::{built_in, document, editable_text, items, put, text};
use crate::error::{Result, refusal, refuse};
use crate::files::{Files, Os};
use crate::kubelet::launch::Launch;

const LAUNCHERS: [(Os, &dyn Launcher); 8] = [
    (Os::Linux, &direct::Direct),
    (Os::Linux, &yaml_list::YamlList),
    (Os::Linux, &args_file::ArgsFile),
    (Os::Linux, &yaml_map::YamlMap),
    (Os::Linux, &run_line::RunLine),
    (Os::Linux, &bundle::Bundle),
    (Os::Linux, &k0s::K0s),
    (Os::Windows, &windows::Scm),
];

/// Systems that render the kubelet's files from an API or a configuration of their own, by their `ID` in os-release.
const API_OWNED: [(&str, &str); 3] = [
    ("bottlerocket", "Bottlerocket's settings API (settings.kubernetes)"),
    ("nixos", "NixOS's configuration (services.kubernetes.kubelet)"),
    ("talos", "Talos's machine config API (machine.kubelet)"),
];

/// The launcher that starts this node's kubelet, and what it starts.
pub fn detect(files: &dyn Files) -> Result<(&'static dyn Launcher, Launch)> {
    let launchers = LAUNCHERS.into_iter().filter(|(os, _)| *os == files.os()).map(|(_, launcher)| launcher);
    for launcher in launchers.clone() {
        if let Some(launch) = launcher.observe(files)? {
            return Ok((launcher, launch));
        }
    }
    require_changeable(files)?;
    let looked_for = launchers.map(Launcher::looks_for).collect::<Vec<_>>().join("; ");
    if let Some(command) = unit::find(files)? {
        refuse!(
            "{}: ExecStart= runs {}, and nodeconfig cannot see the kubelet's arguments through it; it looked for \
             {looked_for}. Start the kubelet in one of those ways",
            command.exec.source(),
            command.program
        );
    }
    if matches!(systemd::Command::read(files, "microshift.service"), Ok(Some(_))) {
        refuse!(
            "this node's kubelet is within MicroShift, which takes no flags for it; make the change under `kubelet` in \
             /etc/microshift/config.yaml"
        );
    }
    if has_bare_container(files) {
        refuse!(
            "the kubelet is a Docker container that no unit starts, as on RKE1. A change would mean deleting it, which \
             nothing on the node could undo; make the change with the tool that created it, such as `rke up`"
        );
    }
    refuse!("found no kubelet; looked for {looked_for}. Check that this is a node's root file system")
}

/// What a launcher has found before, for an edit.
fn still<T>(found: Result<Option<T>>) -> Result<T> {
    found?.ok_or_else(|| refusal!("the kubelet is no longer started as it was; check the node"))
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
        Os::Windows => &windows::Scm,
    }
}

/// Refuses a node whose operating system would undo any edit.
pub fn require_changeable(files: &dyn Files) -> Result<()> {
    let id = systemd::os_id(files);
    match API_OWNED.iter().find(|(owned, _)| id.as_deref() == Some(owned)) {
        Some((_, api)) => refuse!("this node's kubelet belongs to {api}; make the change there"),
        None => Ok(()),
    }
}
