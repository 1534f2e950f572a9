//! Units, read and edited by systemd's own rules, and the launcher for a kubelet that one runs directly.

mod command;
pub mod conf_files;
pub mod edit;
mod env_file;
mod host_steps;
mod service;
mod specifiers;
mod supervisor;
pub mod sysctl;
mod unit_file;
pub mod words;

use std::ops::Range;

pub use self::command::Command;
pub use self::env_file::is_variable_name;
use crate::error::{Result, refusal};
use crate::files::{self, Files, Overlay};
use crate::kubelet::launch::Launch;
use crate::launch::Launcher;

/// The units that start a kubelet, in whichever way.
pub const UNITS: [&str; 9] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "snap.microk8s.daemon-kubelite.service",
    "snap.microk8s.daemon-kubelet.service",
    "origin-node.service",
    "atomic-openshift-node.service",
];

/// Programs that give the kubelet other files or arguments than their own command line shows.
const OPAQUE_WRAPPERS: [&str; 11] =
    ["docker", "podman", "nerdctl", "ctr", "runc", "crun", "rkt", "chroot", "sh", "bash", "dash"];

/// The `ExecStart=` of the kubelet's unit. Packages install units that a node does not use, so one that is
/// enabled comes first.
pub fn node_command(files: &dyn Files) -> Result<Option<Command>> {
    const WANTED: &str = "/etc/systemd/system/multi-user.target.wants";
    let is_enabled = |unit: &&str| files.list_ending(WANTED, unit).is_ok_and(|names| names.iter().any(|it| it == unit));
    let mut found = UNITS.into_iter().filter(is_enabled).chain(UNITS).map(|unit| Command::read(files, unit));
    found.find_map(Result::transpose).transpose()
}

/// What a launcher has found before, for an edit.
pub fn still<T>(found: Result<Option<T>>) -> Result<T> {
    found?.ok_or_else(|| refusal!("the kubelet is no longer started as it was; check the node"))
}

pub fn is_kubelet(program: &str) -> bool {
    let version = files::file_name(program).strip_prefix("kubelet");
    version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || "-_.v".contains(c)))
}

/// The position of the kubelet among the words of a command, which may begin with a plain wrapper.
pub fn find_kubelet(words: &[impl AsRef<str>]) -> Option<usize> {
    let mut previous = None;
    for (index, word) in words.iter().map(AsRef::as_ref).enumerate() {
        // In `start.sh --root-dir /var/lib/kubelet`, that path is no program.
        let is_program =
            word.starts_with('/') && word.contains("bin/") || previous.is_none_or(|name| name == "hyperkube");
        if is_program && is_kubelet(word) {
            return Some(index);
        }
        previous = Some(Some(files::file_name(word)).filter(|name| !OPAQUE_WRAPPERS.contains(name))?);
    }
    None
}

pub struct Systemd;

/// With the kubelet's binary, and the number of arguments before the kubelet's own.
fn read(files: &dyn Files) -> Result<Option<(Command, String, usize)>> {
    Ok(node_command(files)?.and_then(|command| {
        let words = [vec![command.program.clone()], command.argv()].concat();
        let skip = find_kubelet(&words)?;
        Some((command, words.get(skip)?.clone(), skip))
    }))
}

impl Launcher for Systemd {
    fn looks_for(&self) -> &'static str {
        "a unit that runs the kubelet, directly or through a plain wrapper"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(read(files)?.map(|(command, binary, skip)| Launch {
            binary,
            argv: command.args().into_iter().skip(skip).collect(),
            ..command.launch("systemd")
        }))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        let (command, _, skip) = still(read(files))?;
        edit::add(files, &command, skip, word, not_before, supersedes)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let (command, _, skip) = still(read(files))?;
        edit::replace(files, &command.spot, skip + index, None)
    }
}

/// The `ID` in os-release, which is an environment file.
pub fn os_id(files: &dyn Files) -> Option<String> {
    ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(|path| {
        let mut assignments = env_file::parse(&files.read_text(path).ok()??, false).into_iter();
        assignments.rfind(|assignment| assignment.name == "ID").map(|assignment| assignment.value)
    })
}
