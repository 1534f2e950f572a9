//! A node in memory, for the failures and timings that a real one cannot give on demand. Its disk loses
//! what was not synced, and a fault can strike between any two of its operations.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::Memory;
use crate::api::contents::Contents;
use crate::api::file::Bytes;
use crate::api::service::Download;
use crate::apply::NodeReconciler;
use crate::error::{Error, Result, io_error};
use crate::files::{Entry, Files, Os};
use crate::host::child::NoAnswer;
use crate::host::machine::{GuardControl, Machine, Process, ServiceControl, ServiceState, UpgradeControl};
use crate::host::probe::{Answer, Probe};
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::effects::Effect;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::trial::{AT_THE_DEAD_END, Trial};
use crate::kubelet::values;
use crate::kubelet::version::KubeletVersion;
use crate::launch;
use crate::plan::check::Caller;
use crate::workloads::new_pod::{LOG_LINE, Sighting};
use crate::workloads::pressure::Usage;
use crate::workloads::{NodeRecord, Workloads};

const BOOT_UNIT: &str = "/etc/guard";

/// The kubelet's own validation rejects any setting with this in it, and nodeconfig's rules do not.
pub const REJECTED: &str = "rejected";

/// As `clusterDNS`, it answers no pod.
pub const WRONG_DNS: &str = "192.0.2.53";

/// A kubelet that is `saving_its_state` exits if this is of other settings, or is missing from a full disk.
pub const CPU_STATE: &str = "/var/lib/kubelet/cpu_manager_state";

/// With `crash` in it containerd exits, with `no-cri` it serves nothing, and with `forget` it knows no pod.
pub const RUNTIME_CONFIG: &str = "/etc/containerd/config.toml";

/// At 8, this sysctl takes the network away. At 7, it fails only the kubelet's new connections.
pub const CUTS_OFF: &str = "/proc/sys/net/ipv4/conf/all/arp_ignore";

/// The kubelet misbehaves as `podPidsLimit` tells it to.
pub mod limit {
    pub const EXITS: i64 = 1;
    pub const HANGS_AFTER_HEALTHZ: i64 = 2;
    pub const LOSES_THE_API: i64 = 3;
    pub const IS_IGNORED: i64 = 4;
    pub const ENDS_A_POD: i64 = 5;
    pub const EXITS_AFTER_A_MINUTE: i64 = 6;
}

/// The numbers are seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    /// The process stops, and keeps its lock.
    Freeze,
    /// Each bit says whether one unsynced write survives.
    CutPower(u8),
    Unplug(u64),
    StopApi(u64),
    FillDisk(u64),
}

type NodeByFlags = fn(&CommandLine) -> Value;

#[derive(Default)]
pub struct Simulated {
    pub disk: Memory,
    pub running: RefCell<Option<(Process, Effective, Instant)>>,
    pub restarts: Cell<u32>,
    pub stopped: Cell<bool>,
    pub never_starts: Cell<bool>,
    saves_its_state: bool,
    /// The kubelet has yet to open the port of its pages.
    pub is_silent: Cell<bool>,
    /// By the number of the operation that they strike before.
    pub faults: RefCell<BTreeMap<u32, Fault>>,
    pub at_restart: Cell<Option<Fault>>,
    pub operations: Cell<u32>,
    pub guard_runs: Cell<bool>,
    pub is_off: Cell<bool>,
    /// The other services that run. One whose command ends in `crash` exits at once.
    pub services: RefCell<BTreeMap<String, Process>>,
    /// The services that need the kubelet, as on Windows, in the order that they start.
    pub dependents: RefCell<Vec<String>>,
    /// The Node, as JSON, by the kubelet's command line.
    pub node: Cell<Option<NodeByFlags>>,
    pub trials: Cell<u32>,
    pub usage: RefCell<Usage>,
    pub lacks: Cell<Option<Effect>>,
    /// 33 unless set.
    pub minor: Cell<Option<u32>>,
    pub upgrades_until: Cell<Option<Instant>>,
    pub watches_the_binary: Cell<bool>,
    pub hides_its_version: Cell<bool>,
    pub has_closed_pages: Cell<bool>,
    /// Until when its pages answer 401.
    pub knows_nobody_until: Cell<Option<Instant>>,
    /// Until when its Lease is older than its process, as it is after a step of the clock.
    pub renews_nothing_until: Cell<Option<Instant>>,
    /// How long after a start that pod's readiness probe first runs.
    pub probed_after: Cell<Duration>,
    pub never_posts: Cell<bool>,
    pub pod_is_guaranteed: Cell<bool>,
    /// The spec of its one pod.
    pub pod: RefCell<Map<String, Value>>,
    /// How many like it there are beside it.
    pub more_pods: Cell<usize>,
    /// What the controller keeps.
    pub contents: RefCell<Contents>,
    /// What `RUNTIME_CONFIG` held when containerd started.
    pub runtime_config: RefCell<String>,
    /// Whether the kubelet stops with containerd.
    pub requires_the_runtime: Cell<bool>,
    /// So many more starts of containerd fail, whatever its file holds.
    pub failing_starts: Cell<u32>,
    pub modes: RefCell<BTreeMap<String, u32>>,
    /// The requests of the new pods so far.
    pub new_pods: RefCell<Vec<String>>,
    pub a_new_pod_takes: Cell<Duration>,
    new_pod_ends: Cell<Option<Instant>>,
    /// The cluster's DNS is down for the new pod of this number, and those after it.
    pub dns_fails_from_pod: Cell<Option<usize>>,
    /// When it is full, its disk takes no byte in place of another either.
    pub copies_on_write: Cell<bool>,
    without_guard: bool,
    without_journal_sync: bool,
    /// What each path held before a write that is not yet synced.
    unsynced: RefCell<BTreeMap<String, Option<Vec<u8>>>>,
    is_dying: Cell<bool>,
    is_locked: Cell<bool>,
    /// Until when, and whether requests hang or fail at once.
    offline: Cell<Option<(Instant, bool)>>,
    full_until: Cell<Option<Instant>>,
}

impl Simulated {
    pub fn new() -> Self {
        Self::default().with(Memory::fixture("kubeadm"))
    }

    pub fn without_guard() -> Self {
        Self { without_guard: true, ..Self::default() }
    }

    pub fn without_journal_sync() -> Self {
        Self { without_journal_sync: true, ..Self::default() }
    }

    pub fn saving_its_state(self) -> Self {
        Self { saves_its_state: true, ..self }
    }

    pub fn with(self, disk: Memory) -> Self {
        let this = Self { disk, ..self };
        // The fixtures leave out files that a running kubelet has, and whose content is not nodeconfig's concern.
        let named = this.files().map(|files| ["kubeconfig", "cloud-config"].map(|flag| files.path_flag(flag)));
        let missing = named.into_iter().flatten().flatten().filter(|path| this.disk.changed_at(path).is_none());
        missing.for_each(|path| this.disk.set(&path, "clusters: [{cluster: {}}]"));
        this.run_service("containerd");
        this.start();
        this.restarts.set(0);
        this
    }

    pub fn node(&self) -> NodeReconciler<&Self, &Self> {
        NodeReconciler::new(self, self)
    }

    pub fn files(&self) -> Option<Effective> {
        let version = "1.33".parse().ok();
        launch::detect(&self.disk).and_then(|(_, launch)| Effective::read(&self.disk, launch, version.as_ref())).ok()
    }

    pub fn start(&self) -> Option<Process> {
        self.restarts.set(self.restarts.get() + 1);
        let started = self.disk.tick();
        let starts = |files: &Effective| {
            self.has_a_runtime()
                && self.takes_its_state(files)
                && files.get(&["podPidsLimit"]) != Some(&json!(limit::EXITS))
                && !self.never_starts.get()
        };
        let process = |argv| Process {
            pid: 7,
            instance: format!("{started:?}"),
            started,
            program: "kubelet".to_owned(),
            argv,
            binary_is_replaced: false,
        };
        self.running
            .replace(self.files().filter(starts).map(|files| (process(files.launch.words()), files, Instant::now())));
        self.process()
    }

    /// A node with no `RUNTIME_CONFIG` needs none.
    pub fn has_a_runtime(&self) -> bool {
        let serves =
            self.services.borrow().contains_key("containerd") && !self.runtime_config.borrow().contains("no-cri");
        serves || self.disk.changed_at(RUNTIME_CONFIG).is_none()
    }

    fn takes_its_state(&self, files: &Effective) -> bool {
        let [policy, reserved] = ["cpuManagerPolicy", "reservedSystemCPUs"].map(|name| files.get(&[name]));
        let state = json!({"policyName": policy.unwrap_or(&json!("none")), "reserved": reserved}).to_string();
        if self.saves_its_state && self.disk.changed_at(CPU_STATE).is_none() && !self.is_full() {
            self.disk.set(CPU_STATE, &state);
        }
        !self.saves_its_state || self.disk.read(CPU_STATE) == Ok(Some(state.into_bytes()))
    }

    pub fn load(&self, module: &str) {
        self.disk.set(&format!("/sys/module/{module}/initstate"), "live\n");
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.disk.changed_at(&format!("/sys/module/{name}/initstate")).is_some()
    }

    fn is_full(&self) -> bool {
        self.full_until.get().is_some_and(|until| Instant::now() < until)
    }

    pub fn run_service(&self, name: &str) {
        let defined = launch::supervisor(self.os()).read(&self.disk, name).unwrap().map(|found| found.command);
        let mut may_start = self.dependents.borrow().iter().any(|it| it == name) && self.process().is_some();
        if let Some(config) = self.disk.read_text(RUNTIME_CONFIG).unwrap().filter(|_| name == "containerd") {
            let fails = self.failing_starts.replace(self.failing_starts.get().saturating_sub(1)) > 0;
            may_start = !fails && !config.contains("crash") && !self.services.borrow().contains_key(name);
            may_start.then(|| self.runtime_config.replace(config));
        }
        let Some(mut argv) = defined.or(may_start.then(|| vec![name.to_owned()])) else { return };
        let (started, program) = (self.disk.tick(), argv.remove(0));
        if argv.last().is_none_or(|word| word != "crash") {
            let process =
                Process { pid: 8, instance: format!("{started:?}"), started, program, argv, binary_is_replaced: false };
            self.services.borrow_mut().entry(name.to_owned()).or_insert(process);
        }
    }

    pub fn process(&self) -> Option<Process> {
        let (process, since) = self.running.borrow().as_ref().map(|(process, _, since)| (process.clone(), *since))?;
        (self.limit() != Some(limit::EXITS_AFTER_A_MINUTE) || since.elapsed().as_secs() < 60).then_some(process)
    }

    pub fn limit(&self) -> Option<i64> {
        self.running.borrow().as_ref()?.1.get(&["podPidsLimit"])?.as_i64()
    }

    pub fn is_healthy(&self) -> bool {
        self.process().is_some()
            && self.has_a_runtime()
            && self.limit().is_none_or(|limit| limit > limit::EXITS_AFTER_A_MINUTE)
    }

    pub fn has_boot_guard(&self) -> bool {
        self.disk.changed_at(BOOT_UNIT).is_some()
    }

    /// `None` if a fault ends the process that does the `work`.
    pub async fn survives<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        let was_struck = self.is_dying.replace(false);
        outcome
            .map_err(|panic| {
                if !was_struck {
                    std::panic::resume_unwind(panic)
                }
            })
            .ok()
    }

    pub fn operation(&self) {
        let number = self.operations.replace(self.operations.get() + 1);
        let fault = self.faults.borrow_mut().remove(&number);
        self.strike(fault);
    }

    fn strike(&self, fault: Option<Fault>) {
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        match fault {
            None => return,
            Some(Fault::Unplug(seconds)) => return self.offline.set(Some((after(seconds), true))),
            Some(Fault::StopApi(seconds)) => return self.offline.set(Some((after(seconds), false))),
            Some(Fault::FillDisk(seconds)) => return self.full_until.set(Some(after(seconds))),
            Some(Fault::Kill) => {}
            Some(Fault::Freeze) => self.is_locked.set(true),
            Some(Fault::CutPower(luck)) => {
                for (index, (path, old)) in self.unsynced.take().into_iter().enumerate() {
                    if luck >> (index % 8) & 1 == 0 {
                        self.disk.put(&path, old.as_deref());
                    }
                }
                let loaded = self.disk.all().into_keys().filter(|path| path.starts_with("/sys/module/"));
                loaded.for_each(|path| self.disk.put(&path, None));
                let listed = self.disk.read_text("/etc/modules-load.d/nodeconfig.conf").unwrap().unwrap_or_default();
                listed.lines().filter(|line| !line.starts_with('#')).for_each(|name| self.load(name));
                self.running.take();
                self.services.take();
                self.guard_runs.set(false);
                self.is_off.set(true);
            }
        }
        self.is_dying.set(true);
        std::panic::resume_unwind(Box::new(()));
    }

    pub async fn reach_the_api(&self) -> Result<(), String> {
        self.operation();
        if self.disk.read(CUTS_OFF) == Ok(Some(b"8\n".to_vec())) {
            return Err("no route".to_owned());
        }
        let Some((_, hangs)) = self.offline.get().filter(|(until, _)| Instant::now() < *until) else { return Ok(()) };
        sleep(Duration::from_millis(if hangs { 10_000 } else { 500 })).await;
        Err("no connection".to_owned())
    }

    fn put(&self, path: &str, content: Option<&[u8]>) -> Result<()> {
        // A dead process runs no destructors.
        if self.is_dying.get() {
            return Ok(());
        }
        self.operation();
        self.unsynced.borrow_mut().entry(path.to_owned()).or_insert(self.disk.read(path)?);
        self.disk.put(path, content);
        self.operation();
        if !(self.without_journal_sync && path.ends_with("journal.json")) {
            self.unsynced.borrow_mut().remove(path);
        }
        Ok(())
    }
}

impl Files for Simulated {
    fn os(&self) -> Os {
        self.disk.os()
    }

    fn resolve(&self, path: &str) -> Result<String> {
        self.disk.resolve(path)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if path.starts_with("/var/log/pods/") {
            return Ok(Some(LOG_LINE.into()));
        }
        self.disk.read(path)
    }

    fn changed_at(&self, path: &str) -> Option<SystemTime> {
        self.disk.changed_at(path)
    }

    fn mode(&self, path: &str) -> Option<u32> {
        self.disk.read(path).ok()?.map(|_| self.modes.borrow().get(path).copied().unwrap_or(0o755))
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        self.disk.list(path)
    }
}

impl Disk for Simulated {
    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        if self.is_full() {
            return Err(io_error!("{path}: no space left"));
        }
        if self.mode(path).is_none() {
            self.modes.borrow_mut().insert(path.to_owned(), mode);
        }
        self.put(path, Some(content))
    }

    fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        self.modes.borrow_mut().insert(path.to_owned(), mode);
        self.operation();
        Ok(())
    }

    fn overwrite(&self, path: &str, content: &[u8]) -> Result<()> {
        if self.copies_on_write.get() {
            return self.write(path, content, 0);
        }
        let Some(old) = self.read(path)? else { return Err(io_error!("{path}: no space left")) };
        self.put(path, Some(&[content, old.get(content.len()..).unwrap_or_default()].concat()))?;
        self.put(path, Some(content))
    }

    fn remove(&self, path: &str) -> Result<()> {
        if self.read(path)?.is_some() { self.put(path, None) } else { Ok(()) }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.operation();
        self.disk.put(to, self.disk.read(from)?.as_deref());
        self.disk.put(from, None);
        self.operation();
        Ok(())
    }

    fn sync(&self, path: &str) {
        self.unsynced.borrow_mut().remove(path);
    }

    fn prune(&self, _: &str) {}

    fn try_lock(&self, _: &str) -> Result<Option<Box<dyn Send>>> {
        Ok((!self.is_locked.get()).then(|| Box::new(()) as Box<dyn Send>))
    }

    async fn fetch(&self, _: &Download, _: Duration) -> Result<()> {
        self.reach_the_api().await.map_err(Error::Refused)
    }

    fn forget_programs(&self) {}
}

impl Machine for &Simulated {
    fn disk(&self) -> &impl Disk {
        *self
    }

    fn hostname(&self) -> String {
        "host".to_owned()
    }

    async fn kubelet_version(&self, _: &Launch) -> Option<KubeletVersion> {
        format!("1.{}", self.minor.get().unwrap_or(33)).parse().ok().filter(|_| !self.hides_its_version.get())
    }

    fn is_alive(&self, process: &Process) -> bool {
        self.process().as_ref() == Some(process) || self.services.borrow().values().any(|it| it == process)
    }

    async fn serves_device_plugins(&self, _: &Process) -> Option<bool> {
        Some(self.limit() != Some(limit::HANGS_AFTER_HEALTHZ))
    }

    async fn try_kubelet(&self, _: &Launch, trial: &Trial) -> Result<String, NoAnswer> {
        self.trials.set(self.trials.get() + 1);
        let files = trial.files.iter().map(|file| String::from_utf8_lossy(&file.content).into_owned());
        let all: String = files.chain(trial.arguments("")).collect();
        let objection = ["KubletPSI", REJECTED].into_iter().find(|word| all.contains(word));
        let error = objection.map_or(AT_THE_DEAD_END.to_owned(), |word| format!("invalid configuration: {word}"));
        Ok(format!("E1225 08:00:00.000000 7 run.go:72] \"command failed\" err=\"{error}\""))
    }

    async fn output_of(&self, _: &str, _: &[String], _: &[(String, String)]) -> Option<String> {
        None
    }

    async fn find_module(&self, name: &str) -> Option<String> {
        self.disk.read_text(&format!("/usr/lib/modules/{name}")).ok()?
    }

    async fn load_module(&self, name: &str) -> Result<()> {
        self.operation();
        self.load(name);
        self.operation();
        Ok(())
    }

    async fn unload_module(&self, name: &str) {
        self.disk.put(&format!("/sys/module/{name}/initstate"), None);
        self.operation();
    }

    async fn runtime(&self, _: &str) -> Result<RuntimeStatus, String> {
        let pods = if self.runtime_config.borrow().contains("forget") { vec![] } else { vec!["a".into(), "b".into()] };
        let status = RuntimeStatus { conditions: vec!["RuntimeReady".to_owned()], pods };
        self.has_a_runtime().then_some(status).ok_or("unknown service".to_owned())
    }

    fn usage(&self, _: &str) -> Usage {
        self.usage.borrow().clone()
    }

    async fn has_effect(&self, effect: Effect, _: Option<&Process>) -> bool {
        self.lacks.get() != Some(effect)
    }
}

impl ServiceControl for &Simulated {
    fn dependents(&self, _: &Launch) -> Result<Vec<String>> {
        Ok(self.dependents.borrow().iter().filter(|name| self.runs(name)).cloned().collect())
    }

    async fn bound_to(&self, service: &str) -> Vec<String> {
        Vec::from_iter(
            (service == "containerd" && self.requires_the_runtime.get()).then(|| "kubelet.service".to_owned()),
        )
    }

    async fn process_of(&self, service: &str) -> Result<Option<Process>> {
        Ok(self.services.borrow().get(service).cloned())
    }

    async fn start_service(&self, service: &str) -> Result<()> {
        self.operation();
        self.run_service(service);
        Ok(())
    }

    async fn stop_service(&self, service: &str) -> Result<()> {
        self.services.borrow_mut().remove(service);
        if !self.bound_to(service).await.is_empty() {
            self.running.take();
        }
        self.operation();
        Ok(())
    }

    fn runs(&self, daemon: &str) -> bool {
        self.services.borrow().contains_key(daemon)
    }

    async fn service_state(&self, _: &Launch) -> Result<ServiceState> {
        Ok(if self.stopped.get() {
            ServiceState::Stopped
        } else {
            self.process().map_or(ServiceState::Down, ServiceState::Running)
        })
    }

    async fn reload(&self, _: &Launch, _: &[&str]) -> Result<()> {
        self.operation();
        Ok(())
    }

    async fn stop_kubelet(&self, _: &Launch) -> Result<()> {
        self.running.take();
        self.operation();
        Ok(())
    }

    async fn restart(&self, _: &Launch) -> Result<Option<Process>> {
        self.services.borrow_mut().retain(|name, _| !self.dependents.borrow().contains(name));
        let process = self.start();
        self.strike(self.at_restart.take());
        self.operation();
        Ok(process)
    }

    async fn log(&self, _: &Launch, _: SystemTime, _: SystemTime) -> String {
        "E1225 08:00:00.000000       7 run.go:72] \"command failed\" err=\"bad limit, token hunter2abc\"".to_owned()
    }
}

impl UpgradeControl for &Simulated {
    fn upgrader(&self) -> Option<String> {
        self.upgrades_until.get().filter(|end| Instant::now() < *end).map(|_| "kubeadm".to_owned())
    }

    async fn watch_the_binary(&self, launch: Option<&Launch>) -> Result<()> {
        self.watches_the_binary.set(launch.is_some());
        Ok(())
    }
}

impl GuardControl for &Simulated {
    async fn arm_guard(&self, _: &Launch, _: &[String]) -> Result<()> {
        if !self.without_guard {
            self.write(BOOT_UNIT, b"", 0)?;
            self.guard_runs.set(true);
        }
        Ok(())
    }

    async fn resume_guard(&self) {
        self.guard_runs.set(true);
    }

    async fn disarm_guard(&self) {
        let _ = self.remove(BOOT_UNIT);
    }

    fn own_instance(&self) -> String {
        "agent".to_owned()
    }

    fn kill(&self, _: &str) {
        self.is_locked.set(false);
    }
}

impl Probe for &Simulated {
    async fn healthz(&self, _: &Effective) -> Answer {
        self.operation();
        Answer::Body("ok".to_owned())
    }

    async fn page(&self, _: &dyn Files, _: &Effective, path: &str) -> Answer {
        if self.is_silent.get() {
            return Answer::Silent("connection refused".to_owned());
        }
        if self.has_closed_pages.get() {
            return Answer::Closed;
        }
        if self.knows_nobody_until.get().is_some_and(|until| Instant::now() < until) {
            return Answer::Unauthenticated;
        }
        if path == "/metrics/probes" {
            let has_run = self.running.borrow().as_ref().is_some_and(|it| it.2.elapsed() >= self.probed_after.get());
            let labels = r#"container="c",pod_uid="",probe_type="Readiness",result="successful""#;
            return Answer::Body(format!("prober_probe_total{{{labels}}} {}", u8::from(has_run)));
        }
        if path == "/metrics" {
            let gate = "kubernetes_feature_enabled{name=\"GracefulNodeShutdown\",stage=\"BETA\"} 1";
            return Answer::Body(format!(
                "{gate}\nkubelet_pod_start_duration_seconds_count {}",
                1 + self.more_pods.get()
            ));
        }
        let mut config = Map::from_iter([
            ("containerLogMaxFiles".to_owned(), json!(5)),
            ("streamingConnectionIdleTimeout".to_owned(), json!("4h0m0s")),
        ]);
        for (path, leaf) in self.running.borrow().iter().flat_map(|(_, files, _)| &files.config) {
            values::put(&mut config, path, Some(leaf.value.clone()));
        }
        if self.limit() == Some(limit::IS_IGNORED) {
            config.insert("podPidsLimit".to_owned(), json!(-1));
        }
        Answer::Body(json!({"kubeletconfig": config}).to_string())
    }

    async fn lease_renewed(&self) -> Result<Option<SystemTime>, String> {
        self.reach_the_api().await?;
        let is_stale = self.limit() == Some(limit::LOSES_THE_API)
            || self.renews_nothing_until.get().is_some_and(|until| Instant::now() < until);
        Ok(Some(if is_stale { SystemTime::UNIX_EPOCH } else { self.disk.tick() }))
    }

    async fn connects(&self, _: &impl Machine, caller: Caller) -> Result<(), String> {
        self.reach_the_api().await?;
        (caller == Caller::Agent || self.disk.read(CUTS_OFF) != Ok(Some(b"7\n".to_vec())))
            .then_some(())
            .ok_or("no route".to_owned())
    }

    async fn node_alone(&self) -> Result<NodeRecord, String> {
        let mut node = self.workloads(self).await?.unwrap().node;
        for (resource, amount) in [("cpu", "8"), ("memory", "32Gi")] {
            node.capacity.entry(resource.to_owned()).or_insert(amount.to_owned());
        }
        Ok(node)
    }

    async fn content(&self, _: &str, digest: &str) -> Result<Option<Bytes>, String> {
        self.reach_the_api().await?;
        Ok(self.contents.borrow().get(digest).cloned())
    }

    async fn new_pod(&self, _: &impl Machine, request: &str) -> Result<Sighting, String> {
        self.reach_the_api().await?;
        let mut earlier = self.new_pods.borrow_mut();
        if earlier.last().is_none_or(|last| last != request) {
            earlier.push(request.to_owned());
            self.new_pod_ends.set(Some(Instant::now() + self.a_new_pod_takes.get()));
            return Ok(Sighting::NotYet);
        }
        let dns = self.running.borrow().as_ref().and_then(|(_, files, _)| files.get(&["clusterDNS"]).cloned());
        let is_down = self.dns_fails_from_pod.get().is_some_and(|first| earlier.len() > first);
        let fault = (is_down || dns == Some(json!([WRONG_DNS]))).then_some("no answer");
        let message = json!({"resolve kubernetes.default.svc": fault}).to_string();
        let container = json!({"name": "check", "state": {"terminated": {"message": message}}});
        let has_ended = self.process().is_some() && self.new_pod_ends.get() <= Some(Instant::now());
        let status = if has_ended { json!({"containerStatuses": [container]}) } else { json!({}) };
        Ok(Sighting::Pod(serde_json::from_value(json!({"status": status})).unwrap()))
    }

    async fn workloads_as_the_kubelet(&self, machine: &impl Machine, _: &str) -> Result<Workloads, String> {
        self.workloads(machine).await.map(Option::unwrap)
    }

    async fn workloads(&self, _: &impl Machine) -> Result<Option<Workloads>, String> {
        self.reach_the_api().await?;
        let class = if self.pod_is_guaranteed.get() { "Guaranteed" } else { "Burstable" };
        let status = match self.limit() {
            Some(limit::ENDS_A_POD) => json!({"phase": "Failed", "reason": "OutOfpods"}),
            _ => json!({"phase": "Running", "qosClass": class, "conditions": [{"type": "Ready", "status": "True"}]}),
        };
        let pod =
            json!({"metadata": {"namespace": "default", "name": "web"}, "spec": *self.pod.borrow(), "status": status});
        let process = self.process();
        let line = CommandLine::parse(process.as_ref().map_or(&[][..], |process| &process.argv));
        let mut node: NodeRecord =
            serde_json::from_value(self.node.get().map_or(json!({}), |node| node(&line))).unwrap();
        node.heartbeat = process.filter(|_| !self.never_posts.get()).map(|process| process.started.try_into().unwrap());
        Ok(Some(Workloads { pods: vec![serde_json::from_value(pod).unwrap(); 1 + self.more_pods.get()], node }))
    }
}
