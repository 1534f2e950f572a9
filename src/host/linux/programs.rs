//! Runs the node's own programs, within its root or that of the kubelet's container.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;

use crate::host::child::{self, NoAnswer};
use crate::host::root::Root;
use crate::kubelet::trial::{ENVIRONMENT, Trial};

pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NOBODY: u32 = 65534;
/// In memory, on a host and in a pod, so that a trial writes nothing on the node's disk.
const SCRATCH: &str = "/dev/shm";

/// With a `sandbox` it runs in that directory as nobody, with no network and no way to gain privileges.
fn command(root: &Root, program: &str, sandbox: Option<File>) -> std::io::Result<Command> {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", SEARCH_PATH).stdin(Stdio::null());
    let root = File::open(root.directory())?;
    let enter = move || {
        rustix::process::fchdir(&root)?;
        rustix::process::chroot(c".")?;
        if let Some(directory) = &sandbox {
            rustix::process::fchdir(directory)?;
            // SAFETY: the table of file descriptors stays as it is.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            rustix::thread::set_no_new_privs(true)?;
            rustix::thread::set_thread_groups(&[])?;
            rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
            rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec this makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

/// Its standard output as root, or nothing if it fails.
pub async fn output(
    root: &Root,
    program: &str,
    arguments: &[impl AsRef<OsStr>],
    environment: &[(String, String)],
) -> Option<String> {
    let mut command = command(root, program, None).ok()?;
    command.args(arguments).env("HOME", "/root").envs(environment.iter().cloned());
    let ended = child::finish(child::spawn(command).ok()?, Duration::from_secs(30)).await.ok()?;
    ended.succeeded.then_some(ended.output)
}

/// The same for a program that only looks something up, and for a caller that cannot wait in any other way.
pub fn quick_output(root: &Root, program: &str, arguments: &[&str]) -> Option<String> {
    let ended = command(root, program, None).ok()?.args(arguments).output().ok()?;
    String::from_utf8(ended.stdout).ok().filter(|_| ended.status.success())
}

pub async fn try_kubelet(root: &Root, program: &str, trial: &Trial) -> Result<String, NoAnswer> {
    use std::os::unix::fs::{PermissionsExt, chown};
    // Only root may pass through the outer one, so no other user finds the copies.
    let outer =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in(Path::new(SCRATCH))?;
    let directory = outer.path().join("trial");
    for path in child::lay_out(trial, &directory)? {
        chown(path, Some(NOBODY), None)?;
    }
    let mut command = command(root, program, Some(File::open(&directory)?))?;
    command.args(trial.arguments("/proc/self/cwd")).envs(ENVIRONMENT);
    Ok(child::finish(child::spawn(command)?, child::FOR_A_TRIAL).await?.all())
}
