//! Transactions on a simulated node, for the failures and timings that a real one cannot give on demand.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use serde_json::{Map, json};

use super::*;
use crate::files::Files;
use crate::host;
use crate::host::machine::{Process, ServiceState};
use crate::host::probe::Answer;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::values;
use crate::testing::{Memory, from_yaml};

const DEFAULTS: &str = "/etc/default/kubelet";

/// Its kubelet misbehaves as `podPidsLimit` tells it to.
mod limit {
    pub const EXITS: i64 = 1;
    pub const HANGS_AFTER_HEALTHZ: i64 = 2;
    pub const LOSES_THE_API: i64 = 3;
    pub const IS_IGNORED: i64 = 4;
}

struct Simulated {
    disk: Memory,
    running: RefCell<Option<(Process, Effective)>>,
    restarts: Cell<u32>,
    stopped: Cell<bool>,
    never_starts: Cell<bool>,
}

impl Simulated {
    fn new() -> Self {
        let disk = Memory::fixture("kubeadm");
        let this = Self {
            disk,
            running: RefCell::default(),
            restarts: 0.into(),
            stopped: false.into(),
            never_starts: false.into(),
        };
        this.start();
        this.restarts.set(0);
        this
    }

    fn start(&self) -> Option<Process> {
        self.restarts.set(self.restarts.get() + 1);
        let started = self.disk.tick();
        let files = host::detect(&self.disk).and_then(|(_, launch)| Effective::read(&self.disk, launch, None)).ok();
        let files = files
            .filter(|files| files.get(&["podPidsLimit"]) != Some(&json!(limit::EXITS)) && !self.never_starts.get());
        let process = |files: &Effective| Process {
            pid: 7,
            instance: format!("{started:?}"),
            started,
            argv: files.launch.words(),
        };
        self.running.replace(files.map(|files| (process(&files), files)));
        Some(self.running.borrow().as_ref()?.0.clone())
    }

    fn limit(&self) -> Option<i64> {
        self.running.borrow().as_ref()?.1.get(&["podPidsLimit"])?.as_i64()
    }

    fn node(&self) -> Node<&Self, &Self> {
        Node::new(self, self)
    }

    async fn converge(&self, request: Request) -> Result<Proof, Failure> {
        self.node().converge(&request, Duration::from_secs(30)).await.map(|(_, proof)| proof)
    }
}

impl Machine for &Simulated {
    fn disk(&self) -> &impl Disk {
        &self.disk
    }

    async fn kubelet_version(&self, _: &Launch) -> Option<KubeletVersion> {
        "1.33".parse().ok()
    }

    async fn service_state(&self, _: &Launch) -> Result<ServiceState, Refusal> {
        Ok(match self.running.borrow().clone() {
            _ if self.stopped.get() => ServiceState::Stopped,
            Some((process, _)) => ServiceState::Running(process),
            None => ServiceState::Down,
        })
    }

    async fn reload(&self, _: &Launch, _: &[&str]) -> Result<(), Refusal> {
        Ok(())
    }

    async fn restart(&self, _: &Launch) -> Result<Option<Process>, Refusal> {
        Ok(self.start())
    }

    fn is_alive(&self, process: &Process) -> bool {
        self.running.borrow().as_ref().is_some_and(|(running, _)| running == process)
    }

    async fn serves_device_plugins(&self, _: &Process) -> bool {
        self.limit() != Some(limit::HANGS_AFTER_HEALTHZ)
    }

    async fn log(&self, _: &Launch, _: SystemTime, _: SystemTime) -> String {
        "E1225 08:00:00.000000       7 run.go:72] \"command failed\" err=\"bad limit, token hunter2abc\"".to_owned()
    }
}

impl Probe for &Simulated {
    async fn healthz(&self, _: &Effective) -> Answer {
        Answer::Body("ok".to_owned())
    }

    async fn page(&self, _: &dyn Files, _: &Effective, path: &str) -> Answer {
        if path == "/metrics" {
            return Answer::Body("kubernetes_feature_enabled{name=\"OnByDefault\",stage=\"BETA\"} 1".to_owned());
        }
        let mut config = Map::from_iter([("containerLogMaxFiles".to_owned(), json!(5))]);
        for (path, leaf) in self.running.borrow().iter().flat_map(|(_, files)| &files.config) {
            values::put(&mut config, path, Some(leaf.value.clone()));
        }
        if self.limit() == Some(limit::IS_IGNORED) {
            config.insert("podPidsLimit".to_owned(), json!(-1));
        }
        Answer::Body(json!({"kubeletconfig": config}).to_string())
    }

    async fn lease_renewed(&self) -> Result<Option<SystemTime>, String> {
        Ok(Some(if self.limit() == Some(limit::LOSES_THE_API) { SystemTime::UNIX_EPOCH } else { self.disk.tick() }))
    }
}

fn local(kubelet: &str) -> Request {
    Request::Local(from_yaml(kubelet))
}

fn cluster(declared: &[(&str, &str)], restored: &[&str], kept: &[&str]) -> Request {
    let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    let declared = declared.iter().map(|(uid, kubelet)| ((*uid).to_owned(), from_yaml(kubelet))).collect();
    Request::Cluster { declared, restored: names(restored), kept: names(kept) }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_proven_repeats_as_nothing_and_restores_to_the_byte() {
    let host = Simulated::new();
    let original = host.disk.all();
    for _ in 0..2 {
        let proof = host.converge(local("{args: {v: '3'}, config: {podPidsLimit: 900}}")).await.unwrap();
        assert_eq!(proof.health, ["process", "healthz", "containerManager", "lease"]);
        assert_eq!(
            proof.settings.iter().map(|s| s.evidence.join("+")).collect::<Vec<_>>(),
            ["commandLine+configz", "configz"]
        );
        assert_eq!(host.restarts.get(), 1);
    }
    host.converge(Request::Restore).await.unwrap();
    assert_eq!((host.disk.all(), host.limit()), (original, None));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_has_the_settings_by_default_is_adopted_untouched() {
    let host = Simulated::new();
    let original = host.disk.all();
    let proof =
        host.converge(local("{featureGates: {OnByDefault: true}, config: {containerLogMaxFiles: 5}}")).await.unwrap();
    assert_eq!(proof.settings.iter().map(|s| s.evidence.join("+")).collect::<Vec<_>>(), ["metrics", "configz"]);
    assert_eq!((host.disk.all(), host.restarts.get()), (original, 0));
}

#[tokio::test(start_paused = true)]
async fn every_way_of_failing_is_rolled_back_with_its_cause() {
    for (limit, cause) in [
        (limit::EXITS, "the kubelet exited: \"command failed\" err=\"bad limit, token [hidden]\""),
        (limit::HANGS_AFTER_HEALTHZ, "after 30 s the kubelet has not started its container manager"),
        (limit::LOSES_THE_API, "after 30 s the kubelet has not renewed its Node Lease"),
        (limit::IS_IGNORED, "config.podPidsLimit: the running kubelet has -1, not 4"),
    ] {
        let host = Simulated::new();
        host.converge(local("args: {v: '3'}")).await.unwrap();
        let before = host.disk.all();
        let request = format!("{{config: {{podPidsLimit: {limit}}}, args: {{manifest-url-header: 'Key:hunter2abc'}}}}");
        let failure = host.converge(local(&request)).await.unwrap_err();
        assert!(
            matches!(&failure, Failure::RolledBack(text) if text.starts_with(cause) && !text.contains("hunter2")),
            "{failure}"
        );
        assert_eq!((host.disk.all(), host.limit()), (before, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_leaves_the_kubelet_down_says_so() {
    let host = Simulated::new();
    host.never_starts.set(true);
    assert_eq!(host.converge(local("args: {v: '3'}")).await.unwrap_err().reason(), Reason::RollbackFailed);
}

#[tokio::test(start_paused = true)]
async fn whichever_write_fails_the_node_ends_as_it_was_or_as_asked() {
    let request = || local("{cloudProvider: {mode: External}, config: {podPidsLimit: 900}}");
    for (writes, lasting) in (0..8).flat_map(|writes| [(writes, false), (writes, true)]) {
        let host = Simulated::new();
        let original = host.disk.all();
        // A lasting failure is what a power cut looks like from the disk.
        host.disk.fails_after.set(Some((writes, lasting)));
        let outcome = host.converge(request()).await;
        host.disk.fails_after.set(None);
        if lasting {
            assert!(host.start().is_some(), "the kubelet cannot start after {writes} writes");
            host.node().recover().await.unwrap();
        }
        match outcome {
            Ok(_) => assert_eq!(host.limit(), Some(900)),
            Err(_) => assert_eq!((host.disk.all(), host.limit()), (original, None), "after {writes} writes"),
        }
        assert_eq!(outcome.is_ok(), writes >= 5);
    }
}

#[tokio::test(start_paused = true)]
async fn somebody_elses_untried_edit_is_not_loaded_by_our_restart() {
    for (file, old, new, name) in [
        (DEFAULTS, "--max-pods=90", "--max-pods=90 --typo=1", "args.typo"),
        ("/var/lib/kubelet/config.yaml", "NodeSwap: false", "NodeSwap: true", "featureGates.NodeSwap"),
    ] {
        let host = Simulated::new();
        host.disk.replace(file, old, new);
        let failure = host.converge(local("args: {v: '3'}")).await.unwrap_err();
        assert!(matches!(&failure, Failure::Refused(why) if why.0.contains(name)), "{failure}");
        assert_eq!(host.restarts.get(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn files_that_are_right_are_not_enough_until_the_kubelet_has_loaded_them() {
    let host = Simulated::new();
    host.disk.replace(DEFAULTS, "90", "91");
    let assessment = host.node().assess(&local("config: {maxPods: 91}")).await.unwrap();
    assert!(matches!(assessment.verdict, Verdict::NeedsRestart(why) if why.contains("has 90, not 91")));
    host.converge(local("config: {maxPods: 91}")).await.unwrap();
    assert_eq!(host.restarts.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_somebody_stopped_stays_stopped() {
    let host = Simulated::new();
    host.stopped.set(true);
    assert_eq!(host.converge(local("args: {v: '3'}")).await.unwrap_err().reason(), Reason::Refused);
    assert_eq!(host.restarts.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_node_config_that_leaves_with_restore_takes_its_settings_along() {
    let limit = "config: {podPidsLimit: 900}";
    for (leaving, stays) in
        [(cluster(&[], &["a"], &[]), false), (cluster(&[], &[], &["a"]), true), (cluster(&[], &[], &[]), true)]
    {
        let host = Simulated::new();
        host.converge(cluster(&[("a", limit)], &[], &[])).await.unwrap();
        host.converge(leaving).await.unwrap();
        host.converge(cluster(&[("b", "args: {v: '3'}")], &[], &[])).await.unwrap();
        host.converge(cluster(&[], &["b"], &[])).await.unwrap();
        assert_eq!(host.limit(), stays.then_some(900));
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_setting_comes_back_when_the_node_config_over_it_leaves() {
    let host = Simulated::new();
    host.converge(local("config: {podPidsLimit: 900}")).await.unwrap();
    host.converge(cluster(&[("a", "config: {podPidsLimit: 800}")], &[], &[])).await.unwrap();
    assert_eq!(host.limit(), Some(800));
    host.converge(cluster(&[], &["a"], &[])).await.unwrap();
    assert_eq!(host.limit(), Some(900));
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_is_damaged_or_newer_is_never_guessed_at() {
    for (old, new, cause) in [("\"format\": 1", "\"format\": 2", "has format 2"), ("\"before\"", "\"b\"", "is damaged")]
    {
        let host = Simulated::new();
        host.converge(local("args: {v: '3'}")).await.unwrap();
        host.disk.replace(journal::PATH, old, new);
        let before = host.disk.all();
        assert!(host.converge(Request::Restore).await.unwrap_err().to_string().contains(cause));
        assert_eq!(host.disk.all(), before);
    }
}
