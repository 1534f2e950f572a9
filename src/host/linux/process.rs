//! The kubelet's process, as `/proc` shows it. In a pod this needs the host's PID namespace.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};

use crate::files::file_name;
use crate::host::machine::Process;

/// Clock ticks from boot to the start of a process that has not exited.
fn start_ticks(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The second field is the program's name in brackets, and may hold anything.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}

pub fn exists(pid: u32) -> bool {
    start_ticks(pid).is_some()
}

pub fn instance(pid: u32) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{}/{pid}/{}", boot.trim(), start_ticks(pid)?))
}

pub fn kill(name: &str) -> Option<()> {
    let pid: u32 = name.split('/').nth(1)?.parse().ok().filter(|pid| instance(*pid).as_deref() == Some(name))?;
    rustix::process::kill_process(Pid::from_raw(pid.try_into().ok()?)?, Signal::KILL).ok()
}

pub fn is_alive(process: &Process) -> bool {
    start_ticks(process.pid).is_some_and(|ticks| process.instance.ends_with(&format!("/{ticks}")))
}

/// The process that runs `binary`, whether it is a service's main process or, under a wrapper, a descendant of it.
pub fn find(pid: u32, binary: &str) -> Option<Process> {
    read(pid, binary).or_else(|| {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
        children.split_whitespace().find_map(|child| find(child.parse().ok()?, binary))
    })
}

fn read(pid: u32, binary: &str) -> Option<Process> {
    let ticks = start_ticks(pid)?;
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = command_line.strip_suffix(&[0])?.split(|byte| *byte == 0).map(String::from_utf8_lossy);
    let program = words.next()?;
    let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    if file_name(&program) != file_name(binary) && !executable.ends_with(file_name(binary)) {
        return None;
    }
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    // Rounded up: a file written just before the start must not look newer than the process.
    let since_boot = Duration::from_millis((ticks + 1) * 1000 / rustix::param::clock_ticks_per_second().max(1));
    let replaced = format!("/{} (deleted)", file_name(binary));
    Some(Process {
        pid,
        instance: instance(pid)?,
        binary_is_replaced: executable.to_string_lossy().ends_with(&replaced),
        started: SystemTime::now().checked_sub(uptime.saturating_sub(since_boot))?,
        argv: words.map(String::from).collect(),
    })
}
