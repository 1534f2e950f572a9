//! Everything that knows a node's operating system: its file system, its ways of starting a kubelet,
//! and the running kubelet. No other module holds platform code.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has live nodes"))]

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(target_os = "linux"))]
#[path = "other.rs"]
mod platform;

pub mod machine;
pub mod probe;
pub mod root;
pub mod systemd;

pub use platform::{Events, LocalMachine, prepare_process, shutdown_signal};

use crate::files::Files;
use crate::kubelet::launch::{Launch, Launcher};
use crate::refusal::{Refusal, refuse};

const LAUNCHERS: [&dyn Launcher; 1] = [&systemd::Systemd];

/// Systems that render the kubelet's files from an API, by their `ID` in os-release.
const API_OWNED: [(&str, &str); 2] = [
    ("bottlerocket", "Bottlerocket's settings API (settings.kubernetes)"),
    ("talos", "Talos's machine config API (machine.kubelet)"),
];

/// The launcher that starts this node's kubelet, and what it starts.
pub fn detect(files: &dyn Files) -> Result<(&'static dyn Launcher, Launch), Refusal> {
    for launcher in LAUNCHERS {
        if let Some(launch) = launcher.observe(files)? {
            return Ok((launcher, launch));
        }
    }
    require_changeable(files)?;
    let looked_for = LAUNCHERS.map(Launcher::looks_for).join("; ");
    refuse!("found no kubelet; looked for {looked_for}. Check that this is a node's root file system")
}

/// Refuses a node whose operating system would undo any edit.
pub fn require_changeable(files: &dyn Files) -> Result<(), Refusal> {
    let id = systemd::os_id(files);
    match API_OWNED.iter().find(|(owned, _)| id.as_deref() == Some(owned)) {
        Some((_, api)) => refuse!("this node's kubelet belongs to {api}; make the change there"),
        None => Ok(()),
    }
}
