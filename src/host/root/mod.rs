//! A directory taken as a node's file system. Links and `..` resolve as if it were `/`, so no path
//! leads outside it.

mod links;
#[cfg(target_os = "linux")]
mod places;
mod programs;
mod retry;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

#[cfg(target_os = "linux")]
pub use self::places::HOMES;
#[cfg(windows)]
pub use self::programs::checksum_of;
use self::retry::{may_be_in_use, with_retries};
use super::platform::fs as os;
use crate::api::service::Download;
use crate::error::{Error, Result, io_error, refuse};
use crate::files::{self, BY_CHECKSUM, DEV_NULL, Entry, Files, Os, SYSCTLS};

/// The writes that a transaction makes. Each is atomic, and durable when it returns.
pub trait Disk: Files {
    /// An existing file keeps its owner, mode and extended attributes. A new one gets `mode`.
    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()>;

    /// Does nothing where files have no modes.
    fn set_mode(&self, _path: &str, _mode: u32) -> Result<()> {
        Ok(())
    }

    /// For a full disk: writes over a file's own blocks, and so is not atomic.
    fn overwrite(&self, path: &str, content: &[u8]) -> Result<()>;

    fn remove(&self, path: &str) -> Result<()>;

    /// Within one directory.
    fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Makes durable what a process did to `path` just before it died, and removes what it had half written.
    fn sync(&self, path: &str);

    /// Removes a directory only if it is empty.
    fn prune(&self, path: &str);

    /// Held until the value is dropped or the process dies. `None` if another process holds it.
    fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send>>>;

    /// Gets a program ready to be written by its checksum.
    async fn fetch(&self, download: &Download, time_limit: Duration) -> Result<()>;

    /// Drops what was fetched or kept for a change that is now over.
    fn forget_programs(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    Linux,
    /// A folder for each drive, and `services`.
    WindowsTree,
    /// The drives of the Windows machine that this runs on.
    Drives,
}

/// When a file changed, and its length.
type Stamp = (Option<SystemTime>, u64);

#[derive(Clone, Debug)]
pub struct Root {
    directory: PathBuf,
    layout: Layout,
    checksums: RefCell<BTreeMap<String, (Stamp, String)>>,
    /// Only a live node has processes to ask.
    pub(super) owners: Option<fn() -> Vec<String>>,
}

fn failed(path: &str, verb: &str, error: &io::Error) -> Error {
    let next = match error.kind() {
        _ if may_be_in_use(error) => "close the program that has it open, or run as an administrator",
        ErrorKind::PermissionDenied => "run as root, or correct its permissions",
        ErrorKind::StorageFull => "free some space on that file system",
        ErrorKind::ReadOnlyFilesystem => "choose a path that this node lets be written",
        _ => "check that path on the node",
    };
    io_error!("{path}: cannot {verb} it: {error}; {next}")
}

/// Where a file is written before it takes its place. Neither systemd nor the kubelet reads a file with this ending.
pub fn half_written(path: &str) -> String {
    format!("{}/.{}.nodeconfig-new", files::parent(path), files::file_name(path))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

impl Root {
    pub fn open(directory: &Path) -> Result<Self> {
        if !directory.is_dir() {
            refuse!("{}: is not a directory; name the top of a node's file system", directory.display());
        }
        let has = |names: &[&str]| names.iter().any(|name| directory.join(name).is_dir());
        let layout = if has(&["services"]) && has(&["c", "C"]) { Layout::WindowsTree } else { Layout::Linux };
        Ok(Self { directory: directory.to_owned(), layout, checksums: RefCell::default(), owners: None })
    }

    #[cfg(windows)]
    pub fn drives() -> Self {
        Self { directory: PathBuf::new(), layout: Layout::Drives, checksums: RefCell::default(), owners: None }
    }

    #[cfg(target_os = "linux")]
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where this process finds the node's `path`.
    pub fn locate(&self, path: &str) -> Result<PathBuf> {
        Ok(self.place(&self.resolve(path)?))
    }

    /// As `Disk::write`, for content too large to hold in memory.
    pub fn write_from(&self, path: &str, content: impl Read, mode: u32) -> Result<()> {
        self.require_trusted(path)?;
        self.replace(&files::resolve_to_write(self, path)?, content, mode)
            .map_err(|error| failed(path, "write", &error))
    }

    /// A setting that has gone, with its module or since this is a tree, has no value to set or to put back.
    fn set_in_the_kernel(&self, path: &str, value: &[u8]) -> Result<()> {
        match File::options().write(true).open(self.locate(path)?).and_then(|mut file| file.write_all(value)) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                refuse!("{path}: the kernel rejects {:?}; correct the value", String::from_utf8_lossy(value).trim())
            }
            Err(error) if !is_absent(&error) => Err(failed(path, "write", &error)),
            _ => Ok(()),
        }
    }

    fn place(&self, resolved: &str) -> PathBuf {
        let resolved = files::own_path(resolved);
        if self.layout != Layout::Drives {
            return self.directory.join(resolved.trim_start_matches('/'));
        }
        // What is on no drive gets the empty path, which names nothing.
        Some(Os::Windows.native(resolved)).filter(|native| native != resolved).unwrap_or_default().into()
    }

    /// On Windows any user may create files in ProgramData, and what is in ours is acted on as LocalSystem.
    fn require_trusted(&self, path: &str) -> Result<()> {
        let state = self.os().state_directory();
        if self.layout != Layout::Drives || files::beneath(&state.to_lowercase(), &path.to_lowercase()).is_none() {
            return Ok(());
        }
        match [state, path].map(|path| self.place(path)).into_iter().find(|place| !os::is_trusted(place)) {
            Some(place) => {
                refuse!("{}: does not belong to the administrators; inspect it, then delete it", place.display())
            }
            None => Ok(()),
        }
    }

    fn create_directory(&self, path: &str) -> io::Result<()> {
        if !self.place(path).is_dir() && path != "/" && path != BY_CHECKSUM {
            self.create_directory(files::parent(path))?;
            os::create_directory(&self.place(path), self.layout == Layout::Drives)?;
            self.label(path, &self.place(path));
            os::sync_directory(&self.place(files::parent(path)))?;
        }
        Ok(())
    }

    fn label(&self, _resolved: &str, _new: &Path) {
        #[cfg(target_os = "linux")]
        super::platform::selinux::label(self, files::own_path(_resolved), _new);
    }

    fn temporary(&self, resolved: &str) -> PathBuf {
        self.place(&half_written(resolved))
    }

    fn replace(&self, resolved: &str, mut content: impl Read, mode: u32) -> io::Result<()> {
        let (target, temporary) = (self.place(resolved), self.temporary(resolved));
        self.create_directory(files::parent(resolved))?;
        let create = || {
            let _ = fs::remove_file(&temporary);
            os::create_like(&temporary, &target, mode)
        };
        let written = with_retries(create).and_then(|mut file| {
            if !target.exists() {
                self.label(resolved, &temporary);
            }
            io::copy(&mut content, &mut file)?;
            file.sync_all()?;
            with_retries(|| fs::rename(&temporary, &target))
        });
        if written.is_err() {
            let _ = fs::remove_file(&temporary);
        }
        written?;
        os::sync_directory(&self.place(files::parent(resolved)))
    }
}

impl Files for Root {
    fn os(&self) -> Os {
        if self.layout == Layout::Linux { Os::Linux } else { Os::Windows }
    }

    fn resolve(&self, path: &str) -> Result<String> {
        if let Some(program) = files::beneath(BY_CHECKSUM, path) {
            return Ok(files::by_checksum(&self.resolve(program)?));
        }
        #[cfg(target_os = "linux")]
        if let Some(program) = crate::plan::services::wants_to_run(path)
            && let Some(place) = self.other_place_for(program)?
        {
            return self.follow_links(&place);
        }
        // Most paths hold no link, and one system call can tell.
        if self.layout == Layout::Linux && files::clean(path) == path && os::surely_has_no_link(&self.place(path)) {
            return Ok(path.to_owned());
        }
        self.follow_links(path)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.read_up_to(path, files::MAX_BYTES)
    }

    #[cfg(unix)]
    fn mode(&self, path: &str) -> Option<u32> {
        let metadata = fs::metadata(self.locate(path).ok()?).ok().filter(|_| self.layout == Layout::Linux)?;
        metadata.is_file().then(|| metadata.permissions().mode() & 0o7777)
    }

    fn read_up_to(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let resolved = self.resolve(path)?;
        if resolved == DEV_NULL {
            return Ok(Some(Vec::new()));
        }
        if resolved.starts_with(BY_CHECKSUM) {
            return Ok(self.checksum(&resolved)?.map(String::into_bytes));
        }
        self.require_trusted(path)?;
        let place = self.place(&resolved);
        let size = match with_retries(|| fs::metadata(&place)) {
            // Opening a FIFO would wait for ever.
            Ok(metadata) if !metadata.is_file() => refuse!("{path}: is not a regular file; replace it with one"),
            // The kernel's files have no size, and some of them give only what the first read has room for.
            Ok(metadata) => metadata.len().min(limit).max(4096),
            Err(error) if is_absent(&error) => return Ok(None),
            Err(error) => return Err(failed(path, "read", &error)),
        };
        let mut content = Vec::with_capacity(size.try_into().unwrap_or_default());
        with_retries(|| File::open(&place))
            .and_then(|file| file.take(limit + 1).read_to_end(&mut content))
            .map_err(|error| failed(path, "read", &error))?;
        if content.len() as u64 > limit {
            refuse!("{path}: is larger than the limit of {} MiB; make it smaller", limit >> 20);
        }
        Ok(Some(content))
    }

    fn kubelet_owners(&self) -> Vec<String> {
        self.owners.map(|ask| ask()).unwrap_or_default()
    }

    fn changed_at(&self, path: &str) -> Option<SystemTime> {
        os::changed_at(&fs::metadata(self.locate(path).ok()?).ok()?)
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            Ok(Entry { name, is_dir: entry.file_type()?.is_dir() })
        };
        match fs::read_dir(self.locate(path)?).and_then(|all| all.map(entry).collect::<io::Result<Vec<_>>>()) {
            Ok(mut entries) => {
                entries.sort();
                Ok(Some(entries))
            }
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(failed(path, "list", &error)),
        }
    }
}

impl Disk for Root {
    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        match path.starts_with(BY_CHECKSUM) {
            true => self.put_program(&self.resolve(path)?, content, mode),
            false if files::beneath(SYSCTLS, path).is_some() => self.set_in_the_kernel(path, content),
            false => self.write_from(path, content, mode),
        }
    }

    #[cfg(unix)]
    fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        if self.mode(path).is_none_or(|now| now == mode) {
            return Ok(());
        }
        let set = |file: File| file.set_permissions(fs::Permissions::from_mode(mode)).and_then(|()| file.sync_all());
        File::open(self.locate(path)?).and_then(set).map_err(|error| failed(path, "change the mode of", &error))
    }

    fn overwrite(&self, path: &str, content: &[u8]) -> Result<()> {
        if path.starts_with(BY_CHECKSUM) {
            return self.write(path, content, 0o755);
        }
        let place = self.place(&files::resolve_to_write(self, path)?);
        let written = with_retries(|| File::options().write(true).open(&place)).and_then(|mut file| {
            file.write_all(content)?;
            file.set_len(content.len() as u64)?;
            file.sync_all()
        });
        written.map_err(|error| failed(path, "write", &error))
    }

    fn remove(&self, path: &str) -> Result<()> {
        // It came with a module, and goes with that.
        if files::beneath(SYSCTLS, path).is_some() {
            return Ok(());
        }
        let resolved = files::resolve_to_write(self, path)?;
        if resolved.starts_with(BY_CHECKSUM) {
            self.set_aside(&resolved)?;
        }
        let _ = fs::remove_file(self.temporary(&resolved));
        let removed = with_retries(|| fs::remove_file(self.place(&resolved)))
            .and_then(|()| os::sync_directory(&self.place(files::parent(&resolved))));
        match removed {
            // A read-only file system says so before it looks whether the file is there.
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem && !self.place(&resolved).exists() => Ok(()),
            Err(error) if !is_absent(&error) => Err(failed(path, "remove", &error)),
            _ => Ok(()),
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let [old, new, directory] = [self.locate(from)?, self.locate(to)?, self.locate(files::parent(to))?];
        let renamed = with_retries(|| fs::rename(&old, &new)).and_then(|()| os::sync_directory(&directory));
        renamed.map_err(|error| failed(from, "rename", &error))
    }

    fn sync(&self, path: &str) {
        if let Ok(resolved) = self.resolve(path) {
            let place = self.place(&resolved);
            let _ = fs::remove_file(self.temporary(&resolved));
            let _ = File::open(&place).and_then(|file| file.sync_all());
            let _ = place.parent().map(os::sync_directory);
        }
    }

    fn prune(&self, path: &str) {
        if let Ok(place) = self.locate(path) {
            let _ = fs::remove_dir(place);
        }
    }

    fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send>>> {
        let resolved = self.resolve(path)?;
        let lock = || {
            self.create_directory(files::parent(&resolved))?;
            let file = with_retries(|| os::open_private(&self.place(&resolved)))?;
            match file.try_lock() {
                // The last holder may have deleted the file that we opened.
                Ok(()) => Ok(os::has_a_name(&file)?.then(|| Box::new(file) as Box<dyn Send>)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(error)) => Err(error),
            }
        };
        lock().map_err(|error| failed(path, "lock", &error))
    }

    async fn fetch(&self, download: &Download, time_limit: Duration) -> Result<()> {
        let (root, download) = (self.clone(), download.clone());
        let fetched = tokio::task::spawn_blocking(move || root.download(&download, time_limit)).await;
        fetched.map_err(|error| io_error!("the download was cut short: {error}; try again"))?
    }

    fn forget_programs(&self) {
        self.empty_store();
    }
}
