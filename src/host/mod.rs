//! The I/O on a node: its disk, its service manager, its processes and the kubelet's ports. It decides nothing, and no
//! other module holds platform code.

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

pub mod check_pod;
pub mod child;
mod credentials;
mod cri;
pub mod download;
mod log_file;
pub mod machine;
pub mod probe;
pub mod root;
// Its tests need no Windows.
#[cfg(all(test, not(windows)))]
#[path = "windows/scm/mod.rs"]
#[allow(dead_code, reason = "the tests use a part of it")]
mod scm;
pub mod stack;

pub use credentials::USUAL_KUBECONFIGS;
pub use platform::{AGENT_SERVICE, Events, LocalMachine, prepare_process, run_as_service, shutdown_signal};
