//! A process on a node, as its service manager and its kernel show it.

use std::time::SystemTime;

/// One run of the kubelet, or of a companion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Unlike the pid, never reused.
    pub instance: String,
    pub started: SystemTime,
    /// The first word of its command line.
    pub program: String,
    /// The arguments after the binary.
    pub argv: Vec<String>,
    /// Whether another file has taken the place of the one that it runs.
    pub binary_is_replaced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceState {
    Running(Process),
    /// Starting, stopping, or waiting to be started again after a crash.
    Down,
    /// Somebody stopped it, and it is not ours to start.
    Stopped,
}

impl ServiceState {
    pub fn process(&self) -> Option<&Process> {
        if let Self::Running(process) = self { Some(process) } else { None }
    }
}
