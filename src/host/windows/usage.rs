//! Measures what the kubelet's eviction signals measure.

use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

use super::sys::{check, wide};
use crate::workloads::pressure::{Level, MEMORY, Usage};

/// The kubelet goes by the commit charge there.
fn memory() -> Option<Level> {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure has its length.
    check(unsafe { GlobalMemoryStatusEx(&mut status) }).ok()?;
    Some(Level { available: status.ullAvailPageFile as f64, capacity: status.ullTotalPageFile as f64 })
}

fn disk(directory: &str) -> Option<Level> {
    let (mut available, mut capacity) = (0_u64, 0_u64);
    // SAFETY: the path ends in a NUL, and the last figure is optional.
    check(unsafe { GetDiskFreeSpaceExW(wide(directory).as_ptr(), &mut available, &mut capacity, null_mut()) }).ok()?;
    Some(Level { available: available as f64, capacity: capacity as f64 })
}

pub fn measure(kubelet_directory: &str) -> Usage {
    let node = disk(kubelet_directory);
    let images = disk(r"C:\ProgramData\containerd\root").or(node);
    let signals = [(MEMORY, memory()), ("nodefs.available", node), ("imagefs.available", images)];
    let known = signals.into_iter().filter_map(|(name, level)| Some((name.to_owned(), level?)));
    Usage { signals: known.collect(), pods_memory: None }
}
