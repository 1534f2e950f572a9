//! Platforms where nodeconfig works on files and clusters but manages no node of its own.

use std::path::Path;
use std::time::SystemTime;

use super::child::NoAnswer;
use super::machine::{GuardControl, Machine, Process, ServiceControl, ServiceState, UpgradeControl};
use super::root::{Disk, Root};
use crate::error::{Result, refuse};
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::Launch;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::workloads::pressure::Usage;

pub mod fs {
    use std::fs::{File, Metadata};
    use std::io;
    use std::path::Path;
    use std::time::SystemTime;

    pub fn create_like(path: &Path, model: &Path, _mode: u32) -> io::Result<File> {
        let file = File::create_new(path)?;
        if let Ok(model) = std::fs::metadata(model) {
            file.set_permissions(model.permissions())?;
        }
        Ok(file)
    }

    pub fn create_directory(path: &Path, _private: bool) -> io::Result<()> {
        std::fs::create_dir(path)
    }

    pub fn is_trusted(_: &Path) -> bool {
        true
    }

    pub fn surely_has_no_link(_: &Path) -> bool {
        false
    }

    pub fn open_private(path: &Path) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(path)
    }

    pub fn has_a_name(file: &File) -> io::Result<bool> {
        file.metadata().map(|_| true)
    }

    pub fn sync_directory(path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    pub fn changed_at(metadata: &Metadata) -> Option<SystemTime> {
        metadata.modified().ok()
    }
}

pub const AGENT_SERVICE: &str = "";

pub fn prepare_process() {}

pub fn run_as_service(_name: &str, _body: Box<dyn FnOnce() -> bool + Send>) -> Result<()> {
    refuse!("--windows-service is for Windows; leave it out")
}

pub fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
    })
}

pub struct Events;

impl Events {
    pub fn new() -> Self {
        Self
    }

    pub fn watch(&self, machine: &LocalMachine, _: &std::collections::BTreeSet<String>) -> bool {
        match machine.never {}
    }

    pub async fn next(&self, _: &[Process]) {
        std::future::pending().await
    }
}

/// `open` always refuses, so no value of this type exists.
pub struct LocalMachine {
    root: Root,
    never: std::convert::Infallible,
}

macro_rules! never {
    ($($visibility:vis fn $name:ident($($argument:ty),*) -> $output:ty;)+) => {
        $($visibility fn $name(&self, $(_: $argument),*) -> $output { match self.never {} })+
    };
    ($($visibility:vis async fn $name:ident($($argument:ty),*) -> $output:ty;)+) => {
        $($visibility async fn $name(&self, $(_: $argument),*) -> $output { match self.never {} })+
    };
}

impl LocalMachine {
    pub fn open(_root: &Path) -> Result<Self> {
        refuse!("nodeconfig manages only Linux and Windows nodes; here, use --root on a node's file tree")
    }

    never! {
        pub async fn stage_guard() -> Result<()>;
        pub async fn install_agent(&[String]) -> Result<()>;
        pub async fn uninstall_agent() -> Result<()>;
    }

    pub fn unstage_guard(&self) {}
}

impl Machine for LocalMachine {
    fn disk(&self) -> &impl Disk {
        &self.root
    }

    never! {
        fn hostname() -> String;
        fn is_alive(&Process) -> bool;
        fn usage(&str) -> Usage;
    }

    never! {
        async fn kubelet_version(&Launch) -> Option<KubeletVersion>;
        async fn serves_device_plugins(&Process) -> Option<bool>;
        async fn try_kubelet(&Launch, &Trial) -> Result<String, NoAnswer>;
        async fn output_of(&str, &[String], &[(String, String)]) -> Option<String>;
        async fn runtime(&str) -> Result<crate::kubelet::runtime::RuntimeStatus, String>;
        async fn has_effect(Effect, Option<&Process>) -> bool;
    }
}

impl ServiceControl for LocalMachine {
    never! {
        fn dependents(&Launch) -> Result<Vec<String>>;
        fn runs(&str) -> bool;
    }

    never! {
        async fn service_state(&Launch) -> Result<ServiceState>;
        async fn reload(&Launch, &[&str]) -> Result<()>;
        async fn restart(&Launch) -> Result<Option<Process>>;
        async fn process_of(&str) -> Result<Option<Process>>;
        async fn bound_to(&str) -> Vec<String>;
        async fn start_service(&str) -> Result<()>;
        async fn stop_service(&str) -> Result<()>;
        async fn log(&Launch, SystemTime, SystemTime) -> String;
    }
}

impl UpgradeControl for LocalMachine {}

impl GuardControl for LocalMachine {
    never! {
        fn own_instance() -> String;
        fn kill(&str) -> ();
    }

    never! {
        async fn arm_guard(&Launch, &[String]) -> Result<()>;
        async fn disarm_guard() -> ();
    }
}
