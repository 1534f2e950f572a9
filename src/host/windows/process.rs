//! Processes, as Windows shows them.

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use windows_sys::Wdk::System::Threading::{
    NtQueryInformationProcess, ProcessBasicInformation, ProcessCommandLineInformation,
};
use windows_sys::Win32::Foundation::{FILETIME, UNICODE_STRING, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Diagnostics::ToolHelp::*;
use windows_sys::Win32::System::Threading::*;

use super::sys::{self, narrow};
use crate::host::machine::Process;
use crate::launch::windows::command_line;

/// From 1601, where Windows begins to count, to 1970.
const TO_UNIX: Duration = Duration::from_secs(11_644_473_600);

fn open(pid: u32, access: u32) -> Option<OwnedHandle> {
    // SAFETY: the handle is new.
    unsafe { sys::owned(OpenProcess(access, 0, pid)) }
}

/// When a process that has not exited began.
fn started(pid: u32) -> Option<SystemTime> {
    let process = open(pid, PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE)?;
    let [mut created, mut exited, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open.
    let runs = unsafe {
        GetProcessTimes(process.as_raw_handle(), &mut created, &mut exited, &mut kernel, &mut user) != 0
            && WaitForSingleObject(process.as_raw_handle(), 0) == WAIT_TIMEOUT
    };
    let ticks = u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime);
    let since_1601 = Duration::new(ticks / 10_000_000, (ticks % 10_000_000) as u32 * 100);
    UNIX_EPOCH.checked_add(since_1601.checked_sub(TO_UNIX)?).filter(|_| runs)
}

pub fn instance(pid: u32) -> Option<String> {
    Some(format!("{pid}/{}", started(pid)?.duration_since(UNIX_EPOCH).ok()?.as_micros()))
}

pub fn is_alive(process: &Process) -> bool {
    instance(process.pid).as_ref() == Some(&process.instance)
}

pub fn terminate(pid: u32) {
    if let Some(process) = open(pid, PROCESS_TERMINATE) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(process.as_raw_handle(), 1) };
    }
}

pub fn kill(name: &str) {
    let pid = name.split('/').next().and_then(|pid| pid.parse().ok());
    pid.filter(|pid| instance(*pid).as_deref() == Some(name)).into_iter().for_each(terminate);
}

fn asked_command_line(pid: u32) -> Option<String> {
    const BYTES: u32 = 1 << 17;
    let (process, mut buffer) = (open(pid, PROCESS_QUERY_LIMITED_INFORMATION)?, vec![0_u64; BYTES as usize / 8]);
    // SAFETY: the length is the buffer's. It is filled with a UNICODE_STRING that points behind itself.
    unsafe {
        let into = buffer.as_mut_ptr().cast();
        (NtQueryInformationProcess(process.as_raw_handle(), ProcessCommandLineInformation, into, BYTES, null_mut())
            >= 0)
            .then_some(())?;
        let line = &*buffer.as_ptr().cast::<UNICODE_STRING>();
        (!line.Buffer.is_null()).then(|| narrow(std::slice::from_raw_parts(line.Buffer, usize::from(line.Length) / 2)))
    }
}

/// From the process's own memory, for where Windows does not answer the question.
fn copied_command_line(pid: u32) -> Option<String> {
    let process = open(pid, PROCESS_QUERY_INFORMATION | PROCESS_VM_READ)?;
    let (handle, mut basic) = (process.as_raw_handle(), PROCESS_BASIC_INFORMATION::default());
    let (mut block, mut parameters) = (PEB::default(), RTL_USER_PROCESS_PARAMETERS::default());
    // SAFETY: each length is its buffer's, and the other process's addresses are only handed back to Windows.
    unsafe {
        let copy = |from, into, length| (ReadProcessMemory(handle, from, into, length, null_mut()) != 0).then_some(());
        NtQueryInformationProcess(
            handle,
            ProcessBasicInformation,
            (&raw mut basic).cast(),
            size_of_val(&basic) as u32,
            null_mut(),
        );
        copy(basic.PebBaseAddress.cast(), (&raw mut block).cast(), size_of::<PEB>())?;
        copy(block.ProcessParameters.cast(), (&raw mut parameters).cast(), size_of::<RTL_USER_PROCESS_PARAMETERS>())?;
        let mut line = vec![0_u16; usize::from(parameters.CommandLine.Length) / 2];
        copy(parameters.CommandLine.Buffer.cast(), line.as_mut_ptr().cast(), 2 * line.len())?;
        Some(narrow(&line))
    }
}

pub fn read(pid: u32) -> Option<Process> {
    let mut words = command_line::words(&asked_command_line(pid).or_else(|| copied_command_line(pid))?).into_iter();
    let (program, started) = (words.next()?, started(pid)?);
    Some(Process { pid, instance: instance(pid)?, started, program, argv: words.collect(), binary_is_replaced: false })
}

/// Each process with its parent and its program's file name.
fn all() -> Vec<(u32, u32, String)> {
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut found = Vec::new();
    // SAFETY: the handle is new, and the entry gives its own size.
    unsafe {
        let Some(snapshot) = sys::owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0)) else { return found };
        let mut more = Process32FirstW(snapshot.as_raw_handle(), &mut entry);
        while more != 0 {
            found.push((entry.th32ProcessID, entry.th32ParentProcessID, narrow(&entry.szExeFile)));
            more = Process32NextW(snapshot.as_raw_handle(), &mut entry);
        }
    }
    found
}

/// The process that runs `binary`, whether it is a service's own or, under a wrapper, a descendant of it.
pub fn find(pid: u32, binary: &str) -> Option<Process> {
    let stem =
        |path: &str| path.rsplit(['\\', '/']).next().unwrap_or(path).to_lowercase().trim_end_matches(".exe").to_owned();
    let (all, mut pending, mut seen) = (all(), vec![pid], Vec::new());
    while let Some(pid) = pending.pop() {
        if all.iter().any(|(own, _, program)| *own == pid && stem(program) == stem(binary)) {
            return read(pid);
        }
        seen.push(pid);
        // A parent's id stays on record after it has gone, and may by now be another's.
        let children = all.iter().filter(|(child, parent, _)| *parent == pid && !seen.contains(child));
        pending.extend(children.map(|(child, ..)| *child).filter(|child| started(*child) >= started(pid)));
    }
    None
}
