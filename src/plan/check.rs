//! What must be seen on a node before its change is committed, and the proof that comes of that.

use std::time::Duration;

use serde::Serialize;

use super::cloud::ProviderNotReady;
use super::services::Companion;
use crate::api::file::Bytes;
use crate::api::state::SettingEvidence;
use crate::kubelet::effects::Effect;
use crate::kubelet::process::Process;
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::settings::{PathSetting, Setting};
use crate::workloads::health::Baseline;
use crate::workloads::new_pod::Attempts;

#[derive(Clone, Debug)]
pub struct Check {
    pub subject: Subject,
    pub deadline: Deadline,
}

/// What to observe, with what it was before where that matters.
#[derive(Clone, Debug)]
pub enum Subject {
    /// The kubelet is healthy, and has these settings.
    Kubelet(Vec<Setting>),
    /// It stays healthy for so long, and later checks get that time on top.
    StaysUp(Duration),
    Effect(Effect),
    /// The kubelet sees these as the host does.
    Paths(Vec<PathSetting>),
    /// It runs as declared: as the process that the change started, or else as the one `before`.
    Service {
        service: Companion,
        before: Option<Process>,
    },
    /// A service that the change has restarted keeps running.
    Runs(String),
    /// The container runtime is as well as it was.
    Runtime {
        before: RuntimeStatus,
    },
    /// The node can open a connection to the API server. One that is open outlasts many a change that cuts it off.
    Connection(Caller),
    File(FileCheck),
    /// A file has exactly this.
    Content {
        path: String,
        content: Bytes,
        mode: Option<u32>,
        evidence: SettingEvidence,
    },
    /// A new pod can do all that one could before.
    NewPod {
        before: Attempts,
    },
    /// Pods, devices and the Node are as they were. A kubelet may have no status to post once `quiet_after` is over.
    Workloads {
        before: Box<Baseline>,
        quiet_after: Option<Duration>,
    },
}

/// Each has an address of its own for the API server: the agent a Service's, and the kubelet the one in its kubeconfig.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Agent,
    Kubelet,
}

#[derive(Clone, Debug)]
pub struct FileCheck {
    pub path: String,
    /// What it must hold, however that is spaced. With `None` it need only exist.
    pub words: Option<String>,
    /// What it shows of a setting.
    pub evidence: Option<SettingEvidence>,
    pub fault: String,
}

/// Until when a check that does not pass is tried again.
#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    Now,
    /// So long from its first try, within the timeout.
    Within(Duration),
    /// The change's timeout, and so much longer.
    Timeout(Duration),
}

impl Deadline {
    pub const TIMEOUT: Self = Self::Timeout(Duration::ZERO);
}

#[derive(Clone, Debug, Serialize)]
pub struct Proof {
    pub pid: u32,
    #[serde(skip)]
    pub process: Process,
    pub health: Vec<&'static str>,
    pub settings: Vec<SettingEvidence>,
    /// Undeclared settings that somebody has changed in the files, and the kubelet has not loaded.
    pub unloaded: Vec<String>,
    /// What the new pod could not show, and why.
    #[serde(skip)]
    pub unchecked: Vec<String>,
    /// The other processes that it rests on.
    #[serde(skip)]
    pub services: Vec<Process>,
    #[serde(skip)]
    pub provider_not_ready: Option<ProviderNotReady>,
}

impl Proof {
    pub fn of(process: Process) -> Self {
        let (health, settings, unloaded, unchecked, services) = Default::default();
        Self { pid: process.pid, process, health, settings, unloaded, unchecked, services, provider_not_ready: None }
    }

    /// A check may pass twice, and two checks may be about one setting.
    pub fn add(&mut self, found: SettingEvidence) {
        match self.settings.iter_mut().find(|known| known.name == found.name) {
            Some(known) => extend_once(&mut known.evidence, found.evidence),
            None => self.settings.push(found),
        }
    }
}

pub fn extend_once<T: PartialEq>(known: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}
