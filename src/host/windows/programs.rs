//! Runs the node's own programs.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::Security::*;
use windows_sys::Win32::System::Threading::{CREATE_SUSPENDED, OpenProcessToken};

use super::sys::{self, check};
use crate::host::child::{self, Ended, NoAnswer};
use crate::kubelet::trial::{ENVIRONMENT, Trial};

const SE_GROUP_INTEGRITY: u32 = 0x20;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtResumeProcess(process: HANDLE) -> i32;
}

pub async fn run(program: &str, arguments: &[String], environment: &[(String, String)]) -> Option<Ended> {
    let mut command = Command::new(program);
    command.args(arguments).envs(environment.iter().cloned());
    child::finish(child::spawn(command).ok()?, Duration::from_secs(30)).await.ok()
}

/// Lets a suspended process run with no privileges and at low integrity, where it can write to none of the node's
/// files, services or processes.
fn resume_unprivileged(process: HANDLE) -> io::Result<()> {
    let (mut raw, mut sid, mut length) = (null_mut(), [0_u32; 17], SECURITY_MAX_SID_SIZE);
    // SAFETY: the process is open, the token is closed once, and each length is its buffer's.
    unsafe {
        check(OpenProcessToken(process, TOKEN_ADJUST_DEFAULT | TOKEN_ADJUST_PRIVILEGES | TOKEN_QUERY, &mut raw))?;
        let token = sys::owned(raw).ok_or_else(io::Error::last_os_error)?;
        check(AdjustTokenPrivileges(token.as_raw_handle(), 1, null(), 0, null_mut(), null_mut()))?;
        check(CreateWellKnownSid(WinLowLabelSid, null_mut(), sid.as_mut_ptr().cast(), &mut length))?;
        let label = SID_AND_ATTRIBUTES { Sid: sid.as_mut_ptr().cast(), Attributes: SE_GROUP_INTEGRITY };
        let label = TOKEN_MANDATORY_LABEL { Label: label };
        let size = size_of::<TOKEN_MANDATORY_LABEL>() as u32 + length;
        check(SetTokenInformation(token.as_raw_handle(), TokenIntegrityLevel, (&raw const label).cast(), size))?;
        if NtResumeProcess(process) < 0 { Err(io::Error::other("it cannot be resumed")) } else { Ok(()) }
    }
}

pub async fn try_kubelet(program: &str, trial: &Trial) -> Result<String, NoAnswer> {
    let outer = tempfile::tempdir()?;
    let directory = outer.path().join("trial");
    child::lay_out(trial, &directory)?;
    let mut command = Command::new(program);
    command.args(trial.arguments(&directory.to_string_lossy())).envs(ENVIRONMENT).creation_flags(CREATE_SUSPENDED);
    let kubelet = child::spawn(command)?;
    resume_unprivileged(kubelet.raw_handle().ok_or(NoAnswer::Unavailable)?)?;
    Ok(child::finish(kubelet, child::FOR_A_TRIAL).await?.all())
}
