//! What a change does to a node. Each step carries what undoes it, so the journal's copy is all that the guard needs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Edit;
use crate::files::{BY_CHECKSUM, Files};
use crate::kubelet::process::Process;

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
    /// Undone as `Unload` is done. It comes before the writes, so that a module that ends the kernel is not loaded at boot.
    Load {
        module: String,
    },
    Write(FileWrite),
    /// Does nothing to a module that may be in use. Undone by loading it.
    Unload {
        module: String,
    },
    /// Has the service manager read the files that it caches.
    Reload,
    /// Undone by another restart once the files are back, unless the `instance` from before still runs. With none
    /// before, it is stopped. That stops the `dependents`, which have steps of their own.
    Restart {
        service: String,
        instance: Option<String>,
        dependents: Vec<String>,
    },
    /// Undone by another restart, once the files are back. It stops the `dependents`, which are then started again.
    RestartKubelet {
        dependents: Vec<String>,
        /// Set aside while the kubelet is stopped, and put back in the same way.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        states: Vec<SavedState>,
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
    /// For a file that is new, or `whole`.
    pub mode: u32,
    /// Whether the kubelet's start depends on it. Such a file is undone setting by setting if somebody has edited it
    /// meanwhile, unless it is `whole`. Any other gets its old bytes, and the kubelet does not wait for that.
    pub for_kubelet: bool,
    /// Set for a file that is declared whole, or was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Whole>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Whole {
    pub old_mode: Option<u32>,
    /// Whether either side of the edit is a Secret's.
    pub is_secret: bool,
}

/// The file in which one of the kubelet's managers saves its state. It is renamed, since a full disk has no room for a
/// copy, nor for the new one that a kubelet must write where it finds none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    pub path: String,
    /// No other change uses this name.
    pub aside: String,
    /// The only one whose state the old settings take.
    pub policy: String,
}

impl SavedState {
    const ASIDE: &str = ".nodeconfig-old";

    pub fn new(path: String, stamp: u128, policy: String) -> Self {
        Self { aside: format!("{path}.{stamp}{}", Self::ASIDE), path, policy }
    }

    pub fn all_aside(files: &dyn Files, directory: &str) -> Vec<String> {
        let names = files.list_ending(directory, Self::ASIDE).unwrap_or_default();
        names.iter().map(|name| crate::files::join(directory, name)).collect()
    }
}

/// Empty for a file that names none.
pub fn saved_policy(files: &dyn Files, path: &str) -> Option<String> {
    let saved: serde_json::Value = serde_json::from_slice(&files.read(path).ok()??).unwrap_or_default();
    Some(saved["policyName"].as_str().unwrap_or_default().to_owned())
}

impl FileWrite {
    pub fn new(path: String, edit: Edit, for_kubelet: bool) -> Self {
        let mode = match &path {
            // systemd warns about a unit that is not world-readable, and shows it to all anyway.
            path if path.starts_with("/etc/systemd/") => 0o644,
            path if path.starts_with(BY_CHECKSUM) => 0o755,
            _ => 0o600,
        };
        Self { path, edit, mode, for_kubelet, whole: None }
    }

    /// Whether this is a whole file that has been written or removed since the process started.
    pub fn postdates(&self, process: &Process, files: &dyn Files) -> bool {
        let own = crate::files::own_path(&self.path);
        let mut upwards = std::iter::successors(Some(own), |path| (*path != "/").then(|| crate::files::parent(path)));
        self.whole.is_some() && upwards.find_map(|path| files.changed_at(path)).is_some_and(|at| at > process.started)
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
            Self::Load { .. } => 2,
            Self::Write(write) => return (3, write.edit.order(), &write.path),
            Self::Unload { .. } => 4,
            Self::Reload => 5,
            Self::Restart { .. } => 6,
            Self::RestartKubelet { .. } => 7,
            Self::Start { .. } => 8,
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
            Self::Load { module } => write!(f, "load {module}"),
            Self::Unload { module } => write!(f, "unload {module}"),
            Self::Reload => f.write_str("reload the service manager"),
            Self::Restart { service, .. } => write!(f, "restart {service}"),
            Self::RestartKubelet { .. } => f.write_str("restart the kubelet"),
            Self::Start { unit } => write!(f, "start {}", unit.name),
        }
    }
}

pub fn writes(steps: &[Step]) -> impl Iterator<Item = &FileWrite> {
    steps.iter().filter_map(|step| if let Step::Write(write) = step { Some(write) } else { None })
}

pub fn saved_states(steps: &[Step]) -> impl Iterator<Item = &SavedState> {
    steps.iter().flat_map(|step| if let Step::RestartKubelet { states, .. } = step { &states[..] } else { &[] })
}

pub fn stopped(steps: &[Step]) -> impl Iterator<Item = &Unit> {
    steps.iter().filter_map(|step| if let Step::Stop { unit, .. } = step { Some(unit) } else { None })
}

pub fn stops(steps: &[Step], name: &str) -> bool {
    stopped(steps).any(|unit| unit.name == name)
}

/// Each service with the instance that ran before.
pub fn restarted(steps: &[Step]) -> impl Iterator<Item = (&str, Option<&str>)> {
    steps.iter().filter_map(|step| match step {
        Step::Restart { service, instance, .. } => Some((service.as_str(), instance.as_deref())),
        _ => None,
    })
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
            Step::Restart { dependents, .. } => units.extend(dependents.iter().map(|it| Unit::service(it))),
            Step::RestartKubelet { dependents, .. } => {
                _ = units.splice(..0, dependents.iter().map(|it| Unit::service(it)))
            }
            _ => {}
        }
    }
    units
}
