//! Platforms where nodeconfig works on files and clusters but manages no node of its own.

use std::path::Path;
use std::time::SystemTime;

use super::child::NoAnswer;
use super::machine::{Machine, Process, ServiceState};
use super::root::{Disk, Root};
use crate::kubelet::effects::Effect;
use crate::kubelet::launch::Launch;
use crate::kubelet::trial::Trial;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::{Refusal, refuse};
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

pub fn run_as_service(_name: &str, _body: Box<dyn FnOnce() -> bool + Send>) -> Result<(), Refusal> {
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

impl LocalMachine {
    pub fn open(_root: &Path) -> Result<Self, Refusal> {
        refuse!("nodeconfig manages only Linux and Windows nodes; here, use --root on a node's file tree")
    }

    pub async fn stage_guard(&self) -> Result<(), Refusal> {
        match self.never {}
    }

    pub fn unstage_guard(&self) {}

    pub async fn install_agent(&self, _arguments: &[String]) -> Result<(), Refusal> {
        match self.never {}
    }

    pub async fn uninstall_agent(&self) -> Result<(), Refusal> {
        match self.never {}
    }
}

impl Machine for LocalMachine {
    fn disk(&self) -> &impl Disk {
        &self.root
    }

    fn hostname(&self) -> String {
        match self.never {}
    }

    fn dependents(&self, _: &Launch) -> Result<Vec<String>, Refusal> {
        match self.never {}
    }

    async fn process_of(&self, _: &str) -> Result<Option<Process>, Refusal> {
        match self.never {}
    }

    async fn start_service(&self, _: &str) -> Result<(), Refusal> {
        match self.never {}
    }

    async fn stop_service(&self, _: &str) -> Result<(), Refusal> {
        match self.never {}
    }

    fn runs(&self, _: &str) -> bool {
        match self.never {}
    }

    async fn kubelet_version(&self, _: &Launch) -> Option<KubeletVersion> {
        match self.never {}
    }

    async fn service_state(&self, _: &Launch) -> Result<ServiceState, Refusal> {
        match self.never {}
    }

    async fn reload(&self, _: &Launch, _: &[&str]) -> Result<(), Refusal> {
        match self.never {}
    }

    async fn restart(&self, _: &Launch) -> Result<Option<Process>, Refusal> {
        match self.never {}
    }

    fn is_alive(&self, _: &Process) -> bool {
        match self.never {}
    }

    async fn serves_device_plugins(&self, _: &Process) -> Option<bool> {
        match self.never {}
    }

    async fn try_kubelet(&self, _: &Launch, _: &Trial) -> Result<String, NoAnswer> {
        match self.never {}
    }

    async fn output_of(&self, _: &str, _: &[String], _: &[(String, String)]) -> Option<String> {
        match self.never {}
    }

    fn usage(&self, _: &str) -> Usage {
        match self.never {}
    }

    async fn has_effect(&self, _: Effect, _: Option<&Process>) -> bool {
        match self.never {}
    }

    async fn arm_guard(&self, _: &Launch, _: &[String]) -> Result<(), Refusal> {
        match self.never {}
    }

    async fn disarm_guard(&self) {}

    fn own_instance(&self) -> String {
        match self.never {}
    }

    fn kill(&self, _: &str) {}

    async fn log(&self, _: &Launch, _: SystemTime, _: SystemTime) -> String {
        match self.never {}
    }
}
