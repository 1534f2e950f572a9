//! The parts of an atomic, durable write that differ by operating system.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::null_mut;
use std::time::SystemTime;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::*;
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::sys::{self, check, wide};

/// Owned by the administrators, and closed to all but them and LocalSystem.
const PRIVATE: &str = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)";

/// Calls `with` on the security descriptor that `PRIVATE` describes.
fn private(with: impl FnOnce(PSECURITY_DESCRIPTOR) -> i32) -> io::Result<()> {
    let mut descriptor = null_mut();
    // SAFETY: the text ends in a NUL, and the descriptor is freed once, after its use.
    unsafe {
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            wide(PRIVATE).as_ptr(),
            SDDL_REVISION_1,
            &mut descriptor,
            null_mut(),
        ))?;
        let result = check(with(descriptor));
        LocalFree(descriptor);
        result
    }
}

/// As words, to align it. No descriptor is larger than its two lists of 64 KiB.
fn security_of(path: &Path, parts: u32) -> io::Result<Vec<u64>> {
    let (mut descriptor, mut needed) = (vec![0_u64; 1 << 14], 0);
    // SAFETY: the path ends in a NUL, and the length is the buffer's.
    check(unsafe {
        GetFileSecurityW(wide(path).as_ptr(), parts, descriptor.as_mut_ptr().cast(), 1 << 17, &mut needed)
    })?;
    Ok(descriptor)
}

/// Creates `path` with the access list of `model`, and with its owner where Windows lets us give that. With no
/// model it inherits its directory's list, unless `mode` is for the owner alone.
pub fn create_like(path: &Path, model: &Path, mode: u32) -> io::Result<File> {
    let (file, name) = (File::create_new(path)?, wide(path));
    // SAFETY: the name ends in a NUL, and each descriptor is whole.
    let set =
        |parts: u32, descriptor: PSECURITY_DESCRIPTOR| unsafe { SetFileSecurityW(name.as_ptr(), parts, descriptor) };
    match security_of(model, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION) {
        Ok(mut descriptor) => {
            set(OWNER_SECURITY_INFORMATION, descriptor.as_mut_ptr().cast());
            check(set(DACL_SECURITY_INFORMATION, descriptor.as_mut_ptr().cast()))?;
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let _ = private(|ours| set(OWNER_SECURITY_INFORMATION, ours));
            if mode & 0o077 == 0 {
                private(|ours| set(DACL_SECURITY_INFORMATION, ours))?;
            }
        }
        Err(error) => return Err(error),
    }
    Ok(file)
}

pub fn create_directory(path: &Path, is_private: bool) -> io::Result<()> {
    if !is_private {
        return std::fs::create_dir(path);
    }
    private(|descriptor| {
        let length = size_of::<SECURITY_ATTRIBUTES>() as u32;
        let attributes = SECURITY_ATTRIBUTES { nLength: length, lpSecurityDescriptor: descriptor, bInheritHandle: 0 };
        // SAFETY: the path ends in a NUL, and the descriptor outlives the call.
        unsafe { CreateDirectoryW(wide(path).as_ptr(), &attributes) }
    })
}

/// Whether it belongs to LocalSystem, the administrators or this very user, or does not exist.
pub fn is_trusted(path: &Path) -> bool {
    let mut descriptor = match security_of(path, OWNER_SECURITY_INFORMATION) {
        Ok(descriptor) => descriptor,
        Err(error) => return error.kind() == io::ErrorKind::NotFound,
    };
    let (mut owner, mut defaulted, mut token, mut user, mut length) = (null_mut(), 0, null_mut(), [0_u64; 32], 0);
    // SAFETY: `owner` points into `descriptor` and the user's id into `user`, which both outlive their use.
    unsafe {
        if GetSecurityDescriptorOwner(descriptor.as_mut_ptr().cast(), &mut owner, &mut defaulted) == 0
            || owner.is_null()
        {
            return false;
        }
        OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token);
        let knows_user = sys::owned(token).is_some_and(|token| {
            GetTokenInformation(token.as_raw_handle(), TokenUser, user.as_mut_ptr().cast(), 256, &mut length) != 0
        });
        [WinLocalSystemSid, WinBuiltinAdministratorsSid].into_iter().any(|kind| IsWellKnownSid(owner, kind) != 0)
            || knows_user && EqualSid(owner, (*user.as_ptr().cast::<TOKEN_USER>()).User.Sid) != 0
    }
}

pub fn surely_has_no_link(_: &Path) -> bool {
    false
}

pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

pub fn has_a_name(file: &File) -> io::Result<bool> {
    let (mut info, length) = (FILE_STANDARD_INFO::default(), size_of::<FILE_STANDARD_INFO>() as u32);
    // SAFETY: the handle is open, and the buffer is of the type that this class fills.
    check(unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), FileStandardInfo, (&raw mut info).cast(), length)
    })?;
    Ok(!info.DeletePending && info.NumberOfLinks > 0)
}

/// NTFS flushes a directory, and other file systems may refuse to.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    let _ =
        File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).and_then(|it| it.sync_all());
    Ok(())
}

/// A copy keeps the time of its last write, but is created anew.
pub fn changed_at(metadata: &Metadata) -> Option<SystemTime> {
    metadata.modified().ok().max(metadata.created().ok())
}
