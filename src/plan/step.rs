//! What a change does to a node. Each step carries what undoes it, so the journal's copy is all that the guard needs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Edit;

/// In the order that they are taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Step {
    /// Undone by a start, if it was running.
    Stop {
        unit: Unit,
        was_running: bool,
    },
    /// Gives the host a file that only the kubelet's container has. The copy stays.
    CopyOut {
        path: String,
    },
    Write(FileWrite),
    /// Has the service manager read the files that it caches.
    Reload,
    /// Undone by another restart, once the files are back. It stops the `dependents`, which are then started again.
    RestartKubelet {
        dependents: Vec<String>,
    },
    /// Undone by a stop.
    Start {
        unit: Unit,
    },
}

/// Something other than the kubelet that the service manager starts and stops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    pub name: String,
    /// False for a mount, and for a unit that runs once.
    pub has_process: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileWrite {
    pub path: String,
    pub edit: Edit,
    /// For a file that is new.
    pub mode: u32,
    /// Whether the kubelet's start depends on it. Such a file is undone setting by setting if somebody has edited it
    /// meanwhile. Any other gets its old bytes, and the kubelet does not wait for that.
    pub for_kubelet: bool,
}

impl FileWrite {
    pub fn new(path: String, edit: Edit, for_kubelet: bool) -> Self {
        // systemd warns about a unit that is not world-readable, and shows it to all anyway.
        Self { mode: if path.starts_with("/etc/systemd/") { 0o644 } else { 0o600 }, path, edit, for_kubelet }
    }
}

impl Unit {
    pub fn service(name: &str) -> Self {
        Self { name: name.to_owned(), has_process: true }
    }
}

impl Step {
    /// Each kind of setting adds its steps as they come, and this sorts them.
    pub fn order(&self) -> (u8, (bool, bool), &str) {
        let stage = match self {
            Self::Stop { .. } => 0,
            Self::CopyOut { .. } => 1,
            Self::Write(write) => return (2, write.edit.order(), &write.path),
            Self::Reload => 3,
            Self::RestartKubelet { .. } => 4,
            Self::Start { .. } => 5,
        };
        (stage, Default::default(), "")
    }
}

/// For a log, so without a file's content.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stop { unit, .. } => write!(f, "stop {}", unit.name),
            Self::CopyOut { path } => write!(f, "copy {path}"),
            Self::Write(write) => write!(f, "write {}", write.path),
            Self::Reload => f.write_str("reload the service manager"),
            Self::RestartKubelet { .. } => f.write_str("restart the kubelet"),
            Self::Start { unit } => write!(f, "start {}", unit.name),
        }
    }
}

pub fn writes(steps: &[Step]) -> impl Iterator<Item = &FileWrite> {
    steps.iter().filter_map(|step| if let Step::Write(write) = step { Some(write) } else { None })
}

pub fn stopped(steps: &[Step]) -> impl Iterator<Item = &Unit> {
    steps.iter().filter_map(|step| if let Step::Stop { unit, .. } = step { Some(unit) } else { None })
}

pub fn started(steps: &[Step]) -> impl Iterator<Item = &Unit> {
    steps.iter().filter_map(|step| if let Step::Start { unit } = step { Some(unit) } else { None })
}

/// What an undo starts at its end, the kubelet's dependents first.
pub fn ran_before(steps: &[Step]) -> Vec<Unit> {
    let mut units = Vec::new();
    for step in steps {
        match step {
            Step::Stop { unit, was_running: true } => units.push(unit.clone()),
            Step::RestartKubelet { dependents } => _ = units.splice(..0, dependents.iter().map(|it| Unit::service(it))),
            _ => {}
        }
    }
    units
}
