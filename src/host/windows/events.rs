//! Wakes the agent when a service's key or a directory with the kubelet's files changes, or a process exits.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0};
use windows_sys::Win32::Storage::FileSystem::*;
use windows_sys::Win32::System::Registry::{
    KEY_NOTIFY, REG_NOTIFY_CHANGE_LAST_SET, REG_NOTIFY_CHANGE_NAME, RegNotifyChangeKeyValue,
};
use windows_sys::Win32::System::Threading::{CreateEventW, WaitForSingleObject};

use super::manager::Key;
use super::sys::{self, wide};
use super::{LocalMachine, process};
use crate::host::machine::Process;

/// How often the events are collected. A log beside the kubelet's config raises them without end.
const PACE: Duration = Duration::from_millis(500);

struct Directory(HANDLE);

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: it is open, and closed only here.
        unsafe { FindCloseChangeNotification(self.0) };
    }
}

fn has_fired(handle: HANDLE) -> bool {
    // SAFETY: every caller holds the handle open.
    unsafe { WaitForSingleObject(handle, 0) == WAIT_OBJECT_0 }
}

fn watch_services(key: &Key, event: &OwnedHandle) {
    // SAFETY: both are open.
    unsafe {
        RegNotifyChangeKeyValue(key.0, 1, REG_NOTIFY_CHANGE_NAME | REG_NOTIFY_CHANGE_LAST_SET, event.as_raw_handle(), 1)
    };
}

/// Where a watch cannot be set, the agent's slow check remains.
pub struct Events {
    services: Option<(Key, OwnedHandle)>,
    directories: RefCell<(BTreeSet<String>, Vec<Directory>)>,
}

impl Events {
    pub fn new() -> Self {
        // SAFETY: the handle is new.
        let services = Key::open("", KEY_NOTIFY).ok().zip(unsafe { sys::owned(CreateEventW(null(), 0, 0, null())) });
        services.iter().for_each(|(key, event)| watch_services(key, event));
        Self { services, directories: RefCell::default() }
    }

    /// True if any watch is new, so that a change just before it may have been missed.
    pub fn watch(&self, machine: &LocalMachine, directories: &BTreeSet<String>) -> bool {
        if self.directories.borrow().0 == *directories {
            return false;
        }
        let kinds = FILE_NOTIFY_CHANGE_FILE_NAME | FILE_NOTIFY_CHANGE_DIR_NAME | FILE_NOTIFY_CHANGE_LAST_WRITE;
        let places = directories.iter().filter_map(|directory| machine.disk.drives.locate(directory).ok());
        // SAFETY: the path ends in a NUL.
        let handles = places
            .filter(|place| place.is_dir())
            .map(|place| unsafe { FindFirstChangeNotificationW(wide(place).as_ptr(), 0, kinds) });
        let watches = handles.filter(|handle| *handle != INVALID_HANDLE_VALUE).map(Directory).collect();
        self.directories.replace((directories.clone(), watches));
        true
    }

    fn collect(&self) -> bool {
        let services = self.services.iter().filter(|(_, event)| has_fired(event.as_raw_handle()));
        let keys = services.map(|(key, event)| watch_services(key, event)).count();
        let directories = self.directories.borrow();
        let fired = directories.1.iter().filter(|directory| has_fired(directory.0));
        // SAFETY: the handle is open.
        keys + fired.inspect(|directory| _ = unsafe { FindNextChangeNotification(directory.0) }).count() > 0
    }

    pub async fn next(&self, processes: &[Process]) {
        loop {
            tokio::time::sleep(PACE).await;
            if self.collect() || !processes.iter().all(process::is_alive) {
                return;
            }
        }
    }
}
