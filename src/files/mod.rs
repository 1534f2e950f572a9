//! A node's files as the pure modules see them: by the node's own absolute paths, read-only, and
//! the same whether they lie on a disk, in a plan or in a test.

mod os;
mod overlay;
mod snapshot;

use std::time::SystemTime;

pub use os::{Os, is_drive};
pub use overlay::Overlay;
pub use snapshot::{Reads, Snapshot};

use crate::error::{Result, refusal, refuse};

/// The largest unit, environment file or kubelet config that is read.
pub const MAX_BYTES: u64 = 1 << 20;

/// A program is too large for a plan or a journal. Under this prefix, a file's content is its SHA-256
/// in hexadecimal, and writing that puts the program with that checksum there.
pub const BY_CHECKSUM: &str = "/.sha256";

/// The kernel's settings, as files.
pub const SYSCTLS: &str = "/proc/sys";

/// A link to this masks a file, which then reads as empty.
pub const DEV_NULL: &str = "/dev/null";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    /// False for a link to a directory.
    pub is_dir: bool,
}

pub trait Files {
    fn os(&self) -> Os;

    /// `path` with every link followed. The file need not exist.
    fn resolve(&self, path: &str) -> Result<String>;

    /// `None` if there is no such file.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>>;

    /// Sorted by name; `None` if there is no such directory.
    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>>;

    /// The names in a directory that end so. A snapshot does not mind what else comes and goes there.
    fn list_ending(&self, path: &str, ending: &str) -> Result<Vec<String>> {
        let names = self.list(path)?.unwrap_or_default().into_iter().map(|entry| entry.name);
        Ok(names.filter(|name| name.ends_with(ending)).collect())
    }

    /// For a file that may be larger than `MAX_BYTES`.
    fn read_up_to(&self, path: &str, _limit: u64) -> Result<Option<Vec<u8>>> {
        self.read(path)
    }

    /// `None` if there is no such file, or that cannot be seen.
    fn changed_at(&self, _path: &str) -> Option<SystemTime> {
        None
    }

    /// A regular file's permissions. `None` where those cannot be seen, as on Windows.
    fn mode(&self, _path: &str) -> Option<u32> {
        None
    }

    /// False for a resolved path that the edit under way must leave alone.
    fn is_open(&self, _path: &str) -> bool {
        true
    }

    /// On a live node, the units that own its kubelet and that one's ancestors, or did when it last ran.
    fn kubelet_owners(&self) -> Vec<String> {
        Vec::new()
    }

    fn read_text(&self, path: &str) -> Result<Option<String>> {
        let Some(bytes) = self.read(path)? else { return Ok(None) };
        let line_at = |bytes: &[u8], end: usize| 1 + bytes.iter().take(end).filter(|byte| **byte == b'\n').count();
        if let Some(at) = bytes.iter().position(|byte| *byte == 0) {
            refuse!("{path}:{}: holds a NUL byte; save it as UTF-8 text", line_at(&bytes, at));
        }
        String::from_utf8(bytes).map(Some).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            refusal!("{path}:{line}: is not UTF-8; save it as UTF-8 text")
        })
    }
}

/// `path` if it is absolute, else `path` under `directory`.
pub fn join(directory: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", directory.trim_end_matches('/')) }
}

pub fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((directory, _)) if !directory.is_empty() => directory,
        _ => "/",
    }
}

pub fn by_checksum(path: &str) -> String {
    format!("{BY_CHECKSUM}{path}")
}

/// The file's own path, whether or not `path` names it by its checksum.
pub fn own_path(path: &str) -> &str {
    path.strip_prefix(BY_CHECKSUM).unwrap_or(path)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The rest of `path`, if it lies beneath `directory`.
pub fn beneath<'a>(directory: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(directory.trim_end_matches('/'))?.strip_prefix('/')
}

pub fn is_within(directory: &str, path: &str) -> bool {
    path == directory || beneath(directory, path).is_some()
}

/// Where `path` would be if the directory `from`, which is or holds it, were at `to`.
pub fn moved(path: &str, from: &str, to: &str) -> Option<String> {
    if path == from { Some(to.to_owned()) } else { beneath(from, path).map(|rest| join(to, rest)) }
}

/// An absolute path without `.`, `..` or spare slashes. No link is followed.
pub fn clean(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => _ = steps.pop(),
            _ => steps.push(step),
        }
    }
    format!("/{}", steps.join("/"))
}

/// The file that a write to `path` would replace or remove.
pub fn resolve_to_write(files: &dyn Files, path: &str) -> Result<String> {
    let real = files.resolve(path)?;
    if real == DEV_NULL {
        refuse!("{path}: is masked by a link to {DEV_NULL}, so nodeconfig cannot write it; remove the link");
    }
    Ok(real)
}

pub fn may_edit(files: &dyn Files, path: &str) -> Result<bool> {
    let (os, real) = (files.os(), files.resolve(path)?);
    let is_open = files.is_open(&real);
    let real = if os == Os::Windows { real.to_lowercase() } else { real };
    Ok(is_open && os.off_limits().iter().all(|directory| beneath(directory, &real).is_none()))
}
