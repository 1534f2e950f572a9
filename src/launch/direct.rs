//! A kubelet that its unit runs on the host: by itself, through a plain wrapper, or through a shell.

use std::ops::Range;

use super::line::Line;
use super::programs::is_kubelet;
use super::{Launcher, still};
use crate::error::Result;
use crate::files::{Files, Overlay};
use crate::kubelet::launch::Launch;

fn read(files: &dyn Files) -> Result<Option<Line>> {
    Ok(Line::of_the_node(files)?.filter(|line| is_kubelet(&line.program)))
}

pub struct Direct;

impl Launcher for Direct {
    fn looks_for(&self) -> &'static str {
        "a unit that runs the kubelet, directly or through a plain wrapper, sh -c or a shell script"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let launch = |line: Line| {
            line.require_known(&line.program, "the kubelet's path")?;
            line.kubelet(files, if line.is_in_a_shell() { "shell" } else { "systemd" }, 0)
        };
        read(files)?.map(launch).transpose()
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        still(read(files))?.add(files, 0, word, not_before, supersedes)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        still(read(files))?.remove(files, 0, index)
    }
}
