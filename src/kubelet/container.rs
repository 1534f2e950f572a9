//! The mounts that give a kubelet another view of the files than the host's.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::launch::Source;
use crate::files;

/// In which directions new mounts cross a mount. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sharing {
    #[default]
    Private,
    Slave,
    Shared,
}

impl Sharing {
    /// As `mount`, a bundle and a run line all spell it, with or without an `r` in front.
    pub fn from_option(option: &str) -> Option<Self> {
        let name = option.strip_prefix('r').unwrap_or(option);
        [Self::Private, Self::Slave, Self::Shared].into_iter().find(|sharing| sharing.option() == name)
    }

    pub fn option(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Slave => "slave",
            Self::Shared => "shared",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// The host's directory. `None` for a file system of the container's own, such as a tmpfs.
    pub source: Option<String>,
    pub target: String,
    pub read_only: bool,
    pub sharing: Sharing,
}

impl Mount {
    pub fn new<'a>(source: Option<&str>, target: &str, options: impl IntoIterator<Item = &'a str>) -> Self {
        let mut mount = Self { source: source.map(files::clean), target: files::clean(target), ..Self::default() };
        for option in options {
            mount.read_only = option == "ro" || mount.read_only && option != "rw";
            mount.sharing = Sharing::from_option(option).unwrap_or(mount.sharing);
        }
        mount
    }

    pub fn access(&self) -> &'static str {
        if self.read_only { "ro" } else { "rw" }
    }

    /// The host's path for one at or beneath the target.
    pub fn on_the_host(&self, path: &str) -> Option<String> {
        files::moved(path, &self.target, self.source.as_deref()?)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) => write!(f, "{source} ({}, {})", self.access(), self.sharing.option()),
            None => f.write_str("a file system of its own"),
        }
    }
}

/// The mount that `path` lies on: the deepest, and of those the last.
pub fn covering<'a>(mounts: &'a [Mount], path: &str) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| files::is_within(&mount.target, path)).max_by_key(|mount| mount.target.len())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// Where the mounts are written.
    pub source: Source,
    pub mounts: Vec<Mount>,
    /// The host's directory that is its `/`. An engine keeps an image's to itself.
    pub root: Option<String>,
}

impl Container {
    /// `None` for a file that exists only in the container.
    pub fn on_the_host(&self, path: &str) -> Option<String> {
        let path = files::clean(path);
        match covering(&self.mounts, &path) {
            Some(mount) => mount.on_the_host(&path),
            None => files::moved(&path, "/", self.root.as_deref()?),
        }
    }
}

/// What the host itself must do before each start of the kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostStep {
    Bind(Mount),
    CreateDirectory(String),
    CreateFile(String),
    /// A container does not start without a mount's source, so an empty directory of mode 0 takes its place.
    StandIn(String),
    /// For the file systems that this path lies on, and for no longer than they try.
    Wait(String),
}
