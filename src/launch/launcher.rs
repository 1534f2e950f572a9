//! What every way of starting a kubelet offers, and what every service manager does.

use std::ops::Range;

use crate::error::{Result, refuse};
use crate::files::{Files, Overlay};
use crate::kubelet::container::{HostStep, Mount};
use crate::kubelet::launch::{Launch, Source};

/// One way of starting a kubelet. Its edits go to an overlay; only a transaction writes.
pub trait Launcher {
    /// What it looks for, for the message about a node that no launcher understands.
    fn looks_for(&self) -> &'static str;

    /// `None` if the node does not start its kubelet this way.
    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>>;

    /// Adds `word` anywhere from argv position `not_before` on. If it `supersedes` some words, it may
    /// take their place instead.
    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()>;

    /// Takes the word at `index` off the command line.
    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()>;

    /// Takes the words at these rising positions off the command line.
    fn remove_all(&self, files: &mut Overlay, indices: &[usize]) -> Result<()> {
        indices.iter().rev().try_for_each(|index| self.remove(files, *index))
    }

    /// Takes out of the `original` files the copies that the node has made only because of what nodeconfig wrote.
    fn forget_copies(&self, _now: &dyn Files, _original: &mut Overlay) -> Result<()> {
        Ok(())
    }

    /// Gives the kubelet's container the mounts at `target` that it has in the `original` files, and no others.
    fn put_mount_back(&self, _files: &mut Overlay, _original: &dyn Files, target: &str) -> Result<()> {
        refuse!("{target}: this kubelet has no container to mount it in")
    }

    /// Gives the kubelet's container this mount, in place of any at the same target.
    fn mount(&self, _files: &mut Overlay, mount: &Mount) -> Result<()> {
        refuse!("{}: this kubelet has no container to mount it in", mount.target)
    }
}

/// A service other than the kubelet, as its files define it.
pub struct Definition {
    pub command: Vec<String>,
    pub starts_at_boot: bool,
    pub source: Source,
}

/// A node's service manager, as far as its files go.
pub trait Supervisor {
    fn read(&self, files: &dyn Files, name: &str) -> Result<Option<Definition>>;

    /// Writes a service of our own. `now` may hold one that we wrote before.
    fn define(&self, files: &mut Overlay, now: &dyn Files, name: &str, command: &[String]) -> Result<()>;

    /// Makes a service start at boot.
    fn enable(&self, files: &mut Overlay, name: &str) -> Result<()>;

    /// The service that `define` or `enable` would write this file for.
    fn service_of(&self, path: &str) -> Option<String>;

    /// Has the host take this step before the kubelet's `service` starts. Returns the unit of ours that takes it.
    fn prepare(&self, _files: &mut Overlay, _service: &str, _step: &HostStep) -> Result<Option<String>> {
        refuse!("works only on Linux; select nodes by the label kubernetes.io/os")
    }

    /// Whether `prepare` writes this file, and then the unit that it defines, if any.
    fn step_of(&self, _path: &str) -> Option<Option<String>> {
        None
    }
}
