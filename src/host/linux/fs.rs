//! The parts of an atomic, durable write that differ by operating system.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, XattrFlags, fgetxattr, fsetxattr, openat2};
use rustix::io::Errno;

/// The kernel's limit on an attribute's value, and on the list of their names.
const MAX_ATTRIBUTE: usize = 1 << 16;

/// Creates `path` with the owner, mode and extended attributes (so the SELinux label and ACL) of
/// `model`, or with `mode` if there is no model.
pub fn create_like(path: &Path, model: &Path, mode: u32) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let model = match File::open(model) {
        Ok(model) => model,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            file.set_permissions(Permissions::from_mode(mode))?;
            return Ok(file);
        }
        Err(error) => return Err(error),
    };
    let metadata = model.metadata()?;
    fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
    file.set_permissions(metadata.permissions())?;
    copy_attributes(&model, &file)?;
    Ok(file)
}

fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE);
    match rustix::fs::flistxattr(from, rustix::buffer::spare_capacity(&mut names)) {
        Ok(_) | Err(Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    // These two sign the old content.
    let is_copied = |name: &&[u8]| !name.is_empty() && *name != b"security.ima" && *name != b"security.evm";
    for name in names.split(|byte| *byte == 0).filter(is_copied) {
        let mut value = Vec::with_capacity(MAX_ATTRIBUTE);
        fgetxattr(from, name, rustix::buffer::spare_capacity(&mut value))?;
        fsetxattr(to, name, &value, XattrFlags::empty())?;
    }
    Ok(())
}

pub fn create_directory(path: &Path, _private: bool) -> io::Result<()> {
    std::fs::create_dir(path)
}

/// Only root can write where nodeconfig keeps its files.
pub fn is_trusted(_: &Path) -> bool {
    true
}

/// Whether no step of `path` that exists is a link. Linux before 5.6 cannot tell.
pub fn surely_has_no_link(path: &Path) -> bool {
    let opened = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    matches!(opened, Ok(_) | Err(Errno::NOENT))
}

pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub fn has_a_name(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() > 0)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The inode's change time, which `cp -p` and package managers cannot set back.
pub fn changed_at(metadata: &Metadata) -> Option<SystemTime> {
    let seconds = u64::try_from(metadata.ctime()).ok()?;
    UNIX_EPOCH.checked_add(Duration::new(seconds, u32::try_from(metadata.ctime_nsec()).ok()?))
}
