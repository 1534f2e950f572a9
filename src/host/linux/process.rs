//! The kubelet's process, as `/proc` shows it. In a pod this needs the host's PID namespace.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};

use crate::files::file_name;
use crate::host::machine::Process;
use crate::launch::{is_a_kubelets_process, is_kubelet};

/// The kernel's `PF_EXITING`.
const EXITING: u64 = 4;

/// These files claim to be empty, so `fs::read` would take them in many small pieces.
fn about(pid: u32, name: &str) -> Option<String> {
    let mut content = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/{name}")).ok()?.take(u64::MAX).read_to_end(&mut content).ok()?;
    Some(String::from_utf8_lossy(&content).into_owned())
}

/// Clock ticks from boot to the start of a process that has not exited.
fn start_ticks(pid: u32) -> Option<u64> {
    let stat = about(pid, "stat")?;
    // The second field is the program's name in brackets, and may hold anything.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    // On its way out it loses its mounts well before its state shows that.
    fields.nth(5)?.parse().ok().filter(|flags: &u64| flags & EXITING == 0)?;
    fields.nth(12)?.parse().ok()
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
    // The program comes first. After it, an exec in between would pair the kubelet with its parent's arguments.
    let (name, executable) = (file_name(binary), fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default());
    let is_it = |it: &Process| file_name(&it.program) == name || executable.ends_with(name) || is_hyperkube(it);
    let binary_is_replaced = executable.to_string_lossy().ends_with(&format!("/{name} (deleted)"));
    let found = read(pid).filter(is_it).map(|mut it| {
        it.argv.drain(..usize::from(is_hyperkube(&it)));
        Process { binary_is_replaced, ..it }
    });
    found.or_else(|| children(pid).into_iter().find_map(|child| find(child, binary)))
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let listed: String = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    listed.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The child that runs `binary`, under a supervisor that outlives it. It counts as started when the supervisor was,
/// since that is when the files that give its arguments were read.
pub fn find_supervised(supervisor: u32, binary: &str) -> Option<Process> {
    let started = read(supervisor)?.started;
    let executable = fs::read_link(format!("/proc/{supervisor}/exe")).unwrap_or_default();
    let binary_is_replaced = executable.to_string_lossy().ends_with(" (deleted)");
    let child = children(supervisor).into_iter().filter_map(read).find(|it| file_name(&it.program) == binary)?;
    Some(Process { started, binary_is_replaced, ..child })
}

fn is_hyperkube(process: &Process) -> bool {
    file_name(&process.program) == "hyperkube" && process.argv.first().is_some_and(|word| word == "kubelet")
}

/// Every process with its name, of which the kernel keeps 15 bytes. Reading them never blocks.
fn names() -> impl Iterator<Item = (u32, String)> {
    let pids =
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid: u32| Some((pid, about(pid, "comm")?.trim_end().to_owned())))
}

/// An engine's container is no descendant of its unit. A node's own kubelet is the oldest on the host's network, where
/// those of a cluster within a pod have networks of their own.
pub fn find_contained() -> Option<Process> {
    let kubelet = |(pid, name): (u32, String)| match name.as_str() {
        "openshift" => read(pid).filter(|it| it.argv.starts_with(&["start".to_owned(), "node".to_owned()])),
        "hyperkube" => find(pid, "kubelet"),
        _ => Some(name).filter(|name| is_kubelet(name)).and_then(|name| find(pid, &name)),
    };
    names().filter_map(kubelet).filter(|it| is_on_the_hosts_network(it.pid)).min_by_key(|it| start_ticks(it.pid))
}

/// As `Files::kubelet_owners`. It looks again only once the process that it found has gone.
pub fn kubelet_owners() -> Vec<String> {
    /// Its pid and its start.
    type Run = (u32, u64);
    static LAST: Mutex<(Option<Run>, Vec<String>)> = Mutex::new((None, Vec::new()));
    let Ok(mut last) = LAST.lock() else { return Vec::new() };
    if last.0.is_none_or(|(pid, ticks)| start_ticks(pid) != Some(ticks)) {
        let kubelets = names().filter(|(pid, name)| is_a_kubelets_process(name) && is_on_the_hosts_network(*pid));
        // One that only prints its version, or is on trial, belongs to whoever asked it.
        let owned = kubelets.filter_map(|(pid, _)| Some((start_ticks(pid)?, pid, owners_of(pid)?)));
        if let Some((ticks, pid, owners)) = owned.min() {
            *last = (Some((pid, ticks)), owners);
        }
    }
    last.1.clone()
}

/// A kubelet may move itself into another unit's cgroup, so its ancestors count too, as does the run of a unit that
/// systemd named in its environment. `None` if that is a run of nodeconfig.
fn owners_of(pid: u32) -> Option<Vec<String>> {
    let parent = |pid: &u32| about(*pid, "stat")?.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok();
    let family: Vec<u32> = std::iter::successors(Some(pid), parent).take_while(|pid| *pid > 1).take(32).collect();
    if family.iter().any(|pid| about(*pid, "comm").is_some_and(|name| name.starts_with("nodeconfig"))) {
        return None;
    }
    let by_cgroup = family.iter().rev().filter_map(|pid| unit_of_cgroup(&about(*pid, "cgroup")?));
    let mut owners: Vec<String> = unit_of_invocation(pid).into_iter().chain(by_cgroup).collect();
    owners.dedup();
    Some(owners).filter(|owners| owners.iter().all(|name| !name.starts_with("nodeconfig")))
}

fn unit_of_cgroup(listing: &str) -> Option<String> {
    let systemds = listing.lines().find(|line| line.contains(":name=systemd:")).or(listing.lines().next_back())?;
    systemds.split('/').find(|name| name.ends_with(".service") && !name.starts_with("user@")).map(str::to_owned)
}

fn unit_of_invocation(pid: u32) -> Option<String> {
    let environment = about(pid, "environ")?;
    let id = environment.split('\0').find_map(|pair| pair.strip_prefix("INVOCATION_ID="))?;
    let mut links = fs::read_dir("/proc/1/root/run/systemd/units").ok()?.flatten();
    let link = links.find(|link| fs::read_link(link.path()).is_ok_and(|target| target.as_os_str() == id))?;
    Some(link.file_name().to_str()?.strip_prefix("invocation:")?.to_owned())
}

fn is_on_the_hosts_network(pid: u32) -> bool {
    let network = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    network(pid) == network(1)
}

pub fn is_no_older(pid: u32, than: &Process) -> bool {
    start_ticks(than.pid).is_some_and(|ticks| start_ticks(pid) >= Some(ticks))
}

/// A pod has an /etc of its own, and what it runs does nothing to the node.
pub fn one_of_the_hosts(is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let root = |pid: u32| fs::metadata(format!("/proc/{pid}/root/etc")).ok().map(|etc| (etc.dev(), etc.ino()));
    names().find(|(pid, name)| is_wanted(name) && exists(*pid) && root(*pid) == root(1)).map(|(_, name)| name)
}

pub fn any_runs(program: &str) -> bool {
    names().any(|(_, name)| name == program.get(..15).unwrap_or(program))
}

pub fn read(pid: u32) -> Option<Process> {
    let ticks = start_ticks(pid)?;
    let command_line = about(pid, "cmdline")?;
    let mut words = command_line.strip_suffix('\0')?.split('\0');
    let program = words.next()?.to_owned();
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    // Rounded up: a file written just before the start must not look newer than the process.
    let since_boot = Duration::from_millis((ticks + 1) * 1000 / rustix::param::clock_ticks_per_second().max(1));
    Some(Process {
        pid,
        instance: instance(pid)?,
        program,
        binary_is_replaced: false,
        started: SystemTime::now().checked_sub(uptime.saturating_sub(since_boot))?,
        argv: words.map(String::from).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_never_seen_with_the_arguments_from_before_its_exec() {
        for _ in 0..300 {
            let mut child = std::process::Command::new("sh").args(["-c", "exec sleep 30"]).spawn().unwrap();
            let found = std::iter::repeat_with(|| find(child.id(), "sleep")).flatten().next().unwrap();
            child.kill().unwrap();
            child.wait().unwrap();
            assert_eq!(found.argv, ["30"]);
        }
    }

    #[test]
    fn a_unit_is_read_from_either_kind_of_cgroup_and_from_within_a_pod() {
        for listing in [
            "0::/system.slice/agent.service\n",
            "0::/../../../../runtime.slice/agent.service/payload\n",
            "2:cpu,cpuacct:/kubelet\n1:name=systemd:/system.slice/agent.service\n0::/\n",
        ] {
            assert_eq!(unit_of_cgroup(listing).as_deref(), Some("agent.service"), "{listing}");
        }
        assert_eq!(unit_of_cgroup("0::/system.slice/docker-1.scope\n"), None);
    }

    #[test]
    fn a_supervised_child_is_seen_to_exit_though_its_supervisor_starts_another() {
        let mut supervisor = std::process::Command::new("sh").args(["-c", "sleep 30; sleep 31; true"]).spawn().unwrap();
        let next = |old: &str| loop {
            if let Some(child) = find_supervised(supervisor.id(), "sleep").filter(|it| it.instance != old) {
                break child;
            }
        };
        let first = next("");
        kill(&first.instance).unwrap();
        let second = next(&first.instance);
        assert!(!is_alive(&first) && is_alive(&second) && second.argv == ["31"]);
        kill(&second.instance).unwrap();
        supervisor.wait().unwrap();
    }
}
