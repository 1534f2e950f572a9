//! Wakes the agent when a directory that the kubelet's files lie in changes, or a process exits.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{LocalMachine, POLL, process};
use crate::host::machine::Process;

/// Without inotify, as when the node has used up its instances, the agent's slow check remains.
pub struct Events {
    inotify: Option<AsyncFd<OwnedFd>>,
    watches: RefCell<BTreeSet<i32>>,
}

fn readable(fd: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an OwnedFd is open, and the same, for as long as its owner lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

impl Events {
    pub fn new() -> Self {
        let opened = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(std::io::Error::from);
        let inotify = opened.and_then(readable);
        let inotify =
            inotify.inspect_err(|error| tracing::warn!("drift will be noticed late, since inotify fails: {error}"));
        Self { inotify: inotify.ok(), watches: RefCell::default() }
    }

    /// For a directory that does not exist, the nearest above it is watched. True if any watch is new,
    /// so that a change just before it may have been missed.
    pub fn watch(&self, machine: &LocalMachine, directories: &BTreeSet<String>) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let flags =
            WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        let places = directories.iter().filter_map(|directory| machine.root.locate(directory).ok());
        let added = places
            .filter_map(|place| place.ancestors().find_map(|place| inotify::add_watch(inotify, place, flags).ok()));
        let added: BTreeSet<i32> = added.collect();
        let old = self.watches.replace(added.clone());
        old.difference(&added).for_each(|watch| _ = inotify::remove_watch(inotify, *watch));
        !added.is_subset(&old)
    }

    pub async fn next(&self, processes: &[Process]) {
        let mut exits: FuturesUnordered<_> = processes.iter().map(exit).collect();
        tokio::select! {
            Some(()) = self.file_event() => {}
            Some(Some(())) = exits.next() => {}
            else => std::future::pending().await,
        }
    }

    async fn file_event(&self) -> Option<()> {
        let mut ready = self.inotify.as_ref()?.readable().await.ok()?;
        // An editor's or a package's writes come in a burst.
        tokio::time::sleep(POLL).await;
        while rustix::io::read(ready.get_inner(), &mut [0; 4096]).is_ok() {}
        ready.clear_ready();
        Some(())
    }
}

async fn exit(running: &Process) -> Option<()> {
    let handle = pidfd_open(Pid::from_raw(running.pid.try_into().ok()?)?, PidfdFlags::empty());
    match handle.ok().and_then(|handle| readable(handle).ok()) {
        Some(handle) if process::is_alive(running) => _ = handle.readable().await,
        // Linux before 5.3 has no pidfd.
        _ => {
            while process::is_alive(running) {
                tokio::time::sleep(5 * POLL).await;
            }
        }
    }
    Some(())
}
