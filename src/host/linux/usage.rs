//! Measures what the kubelet's eviction signals measure.

use std::fs::read_to_string;

use crate::host::root::Root;
use crate::workloads::pressure::{Level, MEMORY, Usage};

/// The number after `key`, in a table such as `/proc/meminfo` or `memory.stat`.
fn entry(table: &str, key: &str) -> Option<f64> {
    table
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':'])?.split_whitespace().next()?.parse().ok())
}

fn memory() -> Option<Level> {
    let table = read_to_string("/proc/meminfo").ok()?;
    let capacity = entry(&table, "MemTotal")?;
    let working_set = ["Active(anon)", "Inactive(anon)", "Active(file)", "Unevictable"].map(|key| entry(&table, key));
    Some(Level {
        available: 1024.0 * (capacity - working_set.into_iter().sum::<Option<f64>>()?),
        capacity: 1024.0 * capacity,
    })
}

fn pids() -> Option<Level> {
    let number = |name: &str| read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse::<f64>().ok();
    let capacity = number("pid_max")?.min(number("threads-max")?);
    let used: f64 = read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok()?;
    Some(Level { available: capacity - used, capacity })
}

fn pods_memory(root: &Root) -> Option<f64> {
    let layouts =
        [("", "memory.current", "inactive_file"), ("/memory", "memory.usage_in_bytes", "total_inactive_file")];
    let in_group = |group: &str| {
        layouts.iter().find_map(|(controller, usage, inactive)| {
            let read = |file: &str| {
                read_to_string(root.locate(&format!("/sys/fs/cgroup{controller}/{group}/{file}")).ok()?).ok()
            };
            Some(read(usage)?.trim().parse::<f64>().ok()? - entry(&read("memory.stat")?, inactive)?)
        })
    };
    in_group("kubepods.slice").or_else(|| in_group("kubepods"))
}

/// Where a running container's writable layer is, which every runtime keeps beside its images.
fn image_directory(mounts: &str) -> Option<&str> {
    let is_a_container =
        |line: &&str| line.split(' ').nth(4).is_some_and(|at| at.ends_with("/rootfs") || at.ends_with("/merged"));
    mounts
        .lines()
        .filter(is_a_container)
        .find_map(|line| line.split([' ', ',']).find_map(|it| it.strip_prefix("upperdir=")))
}

fn file_system(root: &Root, path: &str) -> Option<[Level; 2]> {
    let it = rustix::fs::statvfs(root.locate(path).ok()?).ok()?;
    let bytes = |blocks: u64| blocks as f64 * it.f_frsize as f64;
    let inodes = Level { available: it.f_ffree as f64, capacity: it.f_files as f64 };
    Some([Level { available: bytes(it.f_bavail), capacity: bytes(it.f_blocks) }, inodes])
}

pub fn measure(root: &Root, kubelet_directory: &str) -> Usage {
    let mounts = read_to_string("/proc/1/mountinfo").unwrap_or_default();
    let node = file_system(root, kubelet_directory);
    let images = image_directory(&mounts).and_then(|path| file_system(root, path)).or(node);
    let mut signals = vec![(MEMORY.to_owned(), memory()), ("pid.available".to_owned(), pids())];
    for (name, levels) in [("nodefs", node), ("imagefs", images)] {
        signals.push((format!("{name}.available"), levels.map(|[bytes, _]| bytes)));
        signals.push((format!("{name}.inodesFree"), levels.map(|[_, inodes]| inodes)));
    }
    // btrfs counts no inodes.
    let known = signals.into_iter().filter_map(|(name, level)| Some((name, level.filter(|it| it.capacity > 0.0)?)));
    Usage { signals: known.collect(), pods_memory: pods_memory(root) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn images_are_found_by_a_containers_layer_and_not_by_a_root_that_is_an_overlay() {
        let mounts = "20 1 0:1 / / rw - overlay overlay rw,lowerdir=/a,upperdir=/volatile,workdir=/w\n\
                      90 20 0:2 / /run/containerd/x/rootfs rw - overlay overlay rw,lowerdir=/l,upperdir=/data/7/fs,workdir=/w";
        assert_eq!(super::image_directory(mounts), Some("/data/7/fs"));
    }
}
