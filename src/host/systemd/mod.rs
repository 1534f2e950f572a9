//! The launcher for a kubelet that a systemd unit starts. It reads and edits files by systemd's own
//! rules and runs nothing, so it works on a file tree from any platform.

mod command;
mod edit;
mod env_file;
mod service;
mod specifiers;
mod supervisor;
mod unit_file;
pub mod words;

use std::ops::Range;

use crate::files::{Files, Overlay};
use crate::kubelet::launch::{Launch, Launcher};
use crate::refusal::Refusal;

pub const UNIT: &str = "kubelet.service";

pub struct Systemd;

impl Launcher for Systemd {
    fn looks_for(&self) -> &'static str {
        "kubelet.service in systemd's unit directories"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>, Refusal> {
        Ok(command::Command::read(files)?.map(command::Command::into_launch))
    }

    fn add(
        &self,
        files: &mut Overlay,
        word: &str,
        not_before: usize,
        supersedes: Option<Range<usize>>,
    ) -> Result<(), Refusal> {
        edit::add(files, word, not_before, supersedes)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<(), Refusal> {
        edit::replace(files, index, None)
    }
}

/// The `ID` in os-release, which is an environment file.
pub fn os_id(files: &dyn Files) -> Option<String> {
    ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(|path| {
        let mut assignments = env_file::parse(&files.read_text(path).ok()??, false).into_iter();
        assignments.rfind(|assignment| assignment.name == "ID").map(|assignment| assignment.value)
    })
}
