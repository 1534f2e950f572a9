//! The fault campaign on a simulated node: the real agent, transaction and guard, struck at every
//! step of a change and of its rollback. `SEED=n` replays one run and tells its story.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use super::proofs::changed;
use super::worker::{StatusSink, Worker};
use crate::api::conditions::Reason;
use crate::api::contents;
use crate::api::file::File;
use crate::api::rollout::DrainPolicy;
use crate::api::service::Service;
use crate::api::state::{ConfigSource, NodeConfigState, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::files::Files;
use crate::kubelet::settings::{Setting, flatten};
use crate::testing::simulated::{Fault, RUNTIME_CONFIG, Simulated, limit};
use crate::testing::{Memory, from_yaml};

const FIXTURES: [&str; 3] = ["kubeadm", "flags-only", "config-dir"];
const EARLIER: &str = "{args: {v: '5'}, config: {podPidsLimit: 800}, kernelModules: [old],
                        files: [{path: /etc/containerd/config.toml, content: earlier, restart: [containerd]}],
                        services: [{name: helper, command: [/opt/helper, old]}]}";
/// So many of the changes are good. `Simulated` says how each of the others fails.
const GOOD: usize = 7;
/// So many of them fail even with no new pod and no watch.
const AT_ONCE: usize = 16;
const CHANGES: [&str; 20] = [
    "{args: {v: '3'}, services: [{name: helper, command: [/opt/helper, new]}]}",
    "{cloudProvider: {mode: None}, args: {v: '3'}, config: {podPidsLimit: 900}}",
    "{args: {v: '4'}}",
    "{config: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}}",
    "{config: {protectKernelDefaults: true, shutdownGracePeriod: 1m}, kernelModules: [new]}",
    "{files: [{path: /etc/containerd/config.toml, content: new, mode: '0600', restart: [containerd]}]}",
    "{computed: {args: {v: '1 + 2'}}, files: [{path: /etc/containerd/new, content: new, restart: [containerd, kubelet]}]}",
    "{files: [{path: /etc/containerd/config.toml, content: crash, mode: '0600', restart: [containerd]}]}",
    "{args: {v: '3'}, files: [{path: /etc/containerd/config.toml, content: no-cri, restart: [containerd]}]}",
    "{config: {cpuManagerPolicy: static, reservedSystemCPUs: '0', podPidsLimit: 1}, kernelModules: [new]}",
    "{cloudProvider: {mode: None}, args: {v: '3'}, config: {podPidsLimit: 1}}",
    "{args: {v: '3', pod-max-pids: '1'}}",
    "{args: {v: '3'}, services: [{name: helper, command: [/opt/helper, crash]}]}",
    "{config: {podPidsLimit: 2}}",
    "{config: {podPidsLimit: 3}}",
    "{config: {podPidsLimit: 5}}",
    "{config: {clusterDNS: [192.0.2.53]}}",
    "{config: {cpuManagerPolicy: static, reservedSystemCPUs: '0', podPidsLimit: 6}, kernelModules: [new]}",
    "{args: {v: '3'}, config: {podPidsLimit: 6}}",
    "{config: {podPidsLimit: 6}, files: [{path: /etc/containerd/config.toml, content: new, restart: [containerd]}]}",
];

/// A change that fails restarts the kubelet twice. So does each further try, and a fault may cost two of those.
fn most_restarts(faults: usize) -> u32 {
    2 + 4 * faults as u32
}

fn any_fault(dice: &mut fastrand::Rng) -> Fault {
    let (seconds, luck) = ([3, 25, 200][dice.usize(..3)], dice.u8(..));
    [Fault::Kill, Fault::CutPower(luck), Fault::Unplug(seconds), Fault::StopApi(seconds), Fault::FillDisk(seconds)]
        [dice.usize(..5)]
}

fn runtime_has_its_file(host: &Simulated) -> bool {
    host.read_text(RUNTIME_CONFIG).unwrap().is_none_or(|text| text == *host.runtime_config.borrow())
}

/// The API server, and as much of a controller as one node needs.
pub struct Api<'a> {
    pub host: &'a Simulated,
    pub state: RefCell<NodeConfigState>,
    pub writes: Cell<u32>,
    told_a_lie: Cell<bool>,
}

impl<'a> Api<'a> {
    pub fn of(host: &'a Simulated) -> Self {
        Self {
            host,
            state: RefCell::new(NodeConfigState::new("n1", Default::default())),
            writes: 0.into(),
            told_a_lie: false.into(),
        }
    }

    pub fn release(&self, kubelet: Option<&str>) {
        let mut state = self.state.borrow_mut();
        *state.metadata.generation.get_or_insert(0) += 1;
        let mut declared = kubelet.map_or_else(|| state.spec.declared(), from_yaml);
        self.host.contents.borrow_mut().extend(contents::resolve(&mut declared.files, "", |_, _| None));
        let source = ConfigSource {
            settings: flatten(&declared).iter().map(Setting::name).collect(),
            ..ConfigSource::default()
        };
        let release = state.spec.release + 1;
        state.spec = NodeConfigStateSpec {
            release,
            kubelet: declared.kubelet,
            services: declared.services,
            sysctls: declared.sysctls,
            kernel_modules: declared.kernel_modules,
            files: declared.files,
            drain: state.spec.drain,
            sources: vec![source],
            timeout_seconds: Some(10),
            turn: state.spec.turn.clone(),
            ..Default::default()
        };
    }

    /// As the controller does by default.
    pub fn release_with_checks(&self, kubelet: Option<&str>) {
        self.release(kubelet);
        self.state.borrow_mut().spec.turn = from_yaml("{newPod: {}, watchSeconds: 600}");
    }

    pub fn status(&self) -> NodeConfigStateStatus {
        self.state.borrow().status.clone().unwrap()
    }

    fn has_the_settings(&self) -> bool {
        let wanted = flatten(&self.state.borrow().spec.declared());
        let runs = |service: &Service| {
            self.host.services.borrow().get(&service.name).is_some_and(|it| it.argv == service.command[1..])
        };
        let has = |file: &File| {
            self.host.read_text(&file.path).unwrap() == file.content
                && file.declared_mode().is_none_or(|mode| self.host.mode(&file.path) == Some(mode))
        };
        wanted.iter().filter_map(Setting::service).all(runs)
            && self.state.borrow().spec.files.iter().all(has)
            && runtime_has_its_file(self.host)
            && wanted.iter().filter_map(Setting::module).all(|name| self.host.has_module(name))
            && self
                .host
                .running
                .borrow()
                .as_ref()
                .is_some_and(|(_, loaded, _)| wanted.iter().all(|setting| loaded.has(setting)))
    }

    /// The reason, once the node has finished its turn.
    pub fn verdict(&self) -> Option<Reason> {
        let state = self.state.borrow();
        state.status.as_ref().filter(|status| status.release == state.spec.release)?.reason()
    }
}

impl StatusSink for &Api<'_> {
    async fn put(&self, _: &NodeConfigState, status: &NodeConfigStateStatus) -> Result<(), String> {
        self.host.reach_the_api().await?;
        self.state.borrow_mut().status = Some(status.clone());
        self.writes.set(self.writes.get() + 1);
        let has_yet_to_die = self.host.limit() == Some(limit::EXITS_AFTER_A_MINUTE) && self.host.process().is_some();
        let is_well = self.host.is_healthy() || has_yet_to_die;
        let lies = self.verdict() == Some(Reason::Verified) && !(self.has_the_settings() && is_well);
        self.told_a_lie.set(self.told_a_lie.get() || lies);
        Ok(())
    }
}

/// Lets the node live until it has a verdict. False if it is lost: its agent is a pod, and so comes
/// back only under a working kubelet.
async fn live(api: &Api<'_>) -> bool {
    let host = api.host;
    let agent = async || {
        let mut worker = Worker::new(host.node(), api);
        for _ in 0..200 {
            worker.follow(Some(api.state.borrow().clone()));
            worker.step().await;
            let is_open = |text: &String| text.contains("\"transaction\": {") || text.contains("\"note\": {");
            let is_closed = !host.disk.all().values().any(is_open);
            match api.verdict() {
                Some(Reason::Verified | Reason::RolledBack) if is_closed => return,
                Some(Reason::Pending) => api.release(None),
                _ => tokio::time::sleep(Duration::from_secs(20)).await,
            }
        }
    };
    let is_watched = || host.guard_runs.get() && host.node().watch().is_some();
    while host.survives(Box::pin(agent())).await.is_none() || is_watched() {
        while host.is_off.get() || host.guard_runs.get() {
            if host.is_off.replace(false) {
                for _ in 0..2 {
                    if host.has_boot_guard() && !host.is_off.get() {
                        host.survives(host.node().guard_boot()).await;
                    }
                }
                (!host.is_off.get())
                    .then(|| (host.run_service("containerd"), host.start(), host.run_service("helper")));
            } else if host.survives(host.node().guard()).await.is_some() {
                host.guard_runs.set(false);
            }
        }
        if !host.is_healthy() {
            return false;
        }
    }
    true
}

/// Each fixture, as it comes and with settings of ours.
async fn starting_points() -> Vec<Memory> {
    let mut disks = Vec::new();
    for fixture in FIXTURES {
        let host = Simulated::default().saving_its_state().with(Memory::fixture(fixture));
        host.disk.set("/opt/helper", "");
        host.disk.set(RUNTIME_CONFIG, "its own");
        host.run_service("containerd");
        for module in ["old", "new"] {
            host.disk.set(&format!("/usr/lib/modules/{module}"), &format!("insmod /{module}.ko"));
        }
        disks.push(host.disk.clone());
        let api = Api::of(&host);
        api.release(Some(EARLIER));
        live(&api).await;
        assert_eq!(api.verdict(), Some(Reason::Verified));
        disks.push(host.disk.clone());
    }
    disks
}

/// The verdict, or what is wrong.
async fn run(seed: u64, host: Simulated, disks: &[Memory]) -> Result<Reason, &'static str> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let (disk, change) = (dice.usize(..disks.len()), dice.usize(..CHANGES.len()));
    let host = host.saving_its_state().with(disks[disk].clone());
    host.run_service("helper");
    // As before 1.33, where an agent may not read /configz.
    host.has_closed_pages.set(dice.usize(..4) == 0);
    host.requires_the_runtime.set(dice.bool());
    let helper = || host.services.borrow().get("helper").map(|process| process.argv.clone());
    let (api, old_helper) = (Api::of(&host), helper());
    let mut old = host.disk.all();
    // No controller is there to drain it.
    api.state.borrow_mut().spec.drain = DrainPolicy::Never;

    // A change takes about 40 operations, and one that is rolled back about 70. New pods and a watch take 40 more.
    let is_proven = change >= AT_ONCE || dice.bool();
    let operations = if change < GOOD { 45 } else { 75 } + if is_proven { 40 } else { 0 };
    let mut at = host.operations.get() + dice.usize(..operations) as u32;
    if is_proven {
        api.state.borrow_mut().spec.turn = from_yaml("{newPod: {}, watchSeconds: 70}");
    }
    for _ in 0..=dice.usize(..2) {
        host.faults.borrow_mut().insert(at, any_fault(&mut dice));
        at += 1 + dice.usize(..25) as u32;
    }
    if std::env::var_os("SEED").is_some() {
        let _ = tracing_subscriber::fmt().with_test_writer().try_init();
        println!("starting point {disk}, changed to {}, and {:?}", CHANGES[change], host.faults.borrow());
    }
    let planned = host.faults.borrow().len();
    api.release(Some(CHANGES[change]));
    let is_alive = live(&api).await;
    let struck = planned - host.faults.borrow().len();

    let mut files = host.disk.all();
    [&mut old, &mut files]
        .into_iter()
        .for_each(|all| all.retain(|path, _| !path.contains("journal") && !path.contains("guard")));
    let runs_its_files = host.running.borrow().as_ref().map(|(_, loaded, _)| loaded) == host.files().as_ref();
    match api.verdict() {
        _ if !is_alive || !host.is_healthy() => Err("node lost"),
        _ if api.told_a_lie.get() => Err("untrue Ready"),
        _ if host.restarts.get() > most_restarts(struck) => Err("too many restarts"),
        _ if !runs_its_files => Err("the kubelet differs from its files"),
        _ if !runtime_has_its_file(&host) => Err("containerd differs from its file"),
        Some(Reason::RolledBack) if host.mode(RUNTIME_CONFIG) != Some(0o755) => Err("a mode is lost"),
        Some(Reason::Verified) if change < GOOD && api.has_the_settings() => Ok(Reason::Verified),
        Some(Reason::RolledBack) if files == old && helper() == old_helper => Ok(Reason::RolledBack),
        _ => Err("the status does not say how the node is"),
    }
}

/// How many runs ended each way, with the first seed of each.
fn campaign(
    seeds: std::ops::Range<u64>,
    host: fn() -> Simulated,
) -> BTreeMap<Result<Reason, &'static str>, (usize, u64)> {
    let share = |seeds: Vec<u64>| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let disks = runtime.block_on(starting_points());
        seeds.into_iter().map(|seed| (seed, runtime.block_on(run(seed, host(), &disks)))).collect::<Vec<_>>()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runs: Vec<_> = std::thread::scope(|scope| {
        let shares = (0..cores).map(|core| seeds.clone().skip(core).step_by(cores).collect());
        let threads: Vec<_> = shares.map(|seeds| scope.spawn(move || share(seeds))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    runs.sort();
    runs.into_iter().fold(BTreeMap::new(), |mut tally, (seed, ending)| {
        tally.entry(ending).or_insert((0, seed)).0 += 1;
        tally
    })
}

#[test]
fn seeded_faults_lose_no_node_and_make_no_ready_untrue() {
    let runs = std::env::var("RUNS").map_or(1000, |runs| runs.parse().unwrap());
    let seeds = std::env::var("SEED").map_or(0..runs, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    let tally = campaign(seeds, Simulated::default);
    println!("ending: (runs, first seed) {tally:?}");
    assert!(tally.keys().all(Result::is_ok), "{tally:?}");
}

#[tokio::test(start_paused = true)]
async fn a_late_rollback_on_a_full_disk_outlives_its_guard_and_a_power_cut_at_every_point() {
    for (fault, after) in (1..55).flat_map(|after| [(Fault::Kill, after), (Fault::CutPower(0), after)]) {
        let host = Simulated::default().saving_its_state().with(Memory::fixture("kubeadm"));
        let api = Api::of(&host);
        api.state.borrow_mut().spec.drain = DrainPolicy::Never;
        let policy = "cpuManagerPolicy: static, reservedSystemCPUs: '0'";
        changed(&api, &format!("{{args: {{v: '3'}}, config: {{podPidsLimit: 6, {policy}}}}}")).await;
        let now = host.operations.get();
        host.faults.borrow_mut().extend([(now, Fault::FillDisk(400)), (now + after, fault)]);
        assert!(live(&api).await && host.is_healthy(), "{fault:?} after {after}");
        assert_eq!(api.verdict(), Some(Reason::RolledBack), "{fault:?} after {after}: {}", api.status().message());
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_rollback_on_a_full_disk_that_copies_on_write_ends_once_there_is_room() {
    let host = Simulated::new();
    let (api, original) = (Api::of(&host), host.disk.all());
    changed(&api, "config: {podPidsLimit: 6}").await;
    host.copies_on_write.set(true);
    host.faults.borrow_mut().insert(host.operations.get(), Fault::FillDisk(400));
    assert!(live(&api).await && host.is_healthy());
    assert_eq!((api.verdict(), host.disk.all()), (Some(Reason::RolledBack), original));
}

#[test]
fn without_the_guard_or_the_journals_sync_nodes_are_lost() {
    for host in [Simulated::without_guard, Simulated::without_journal_sync] {
        let tally = campaign(0..150, host);
        println!("ending: (runs, first seed) {tally:?}");
        assert!(tally.contains_key(&Err("node lost")), "{tally:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_rolled_back_is_not_tried_again_whenever_the_agent_dies() {
    let (mut struck_after_the_rollback, mut at) = (0, 0);
    loop {
        let host = Simulated::new();
        let api = Api::of(&host);
        api.release(Some("{config: {podPidsLimit: 1}}"));
        host.faults.borrow_mut().insert(at, Fault::Kill);
        let mut worker = Worker::new(host.node(), &api);
        worker.follow(Some(api.state.borrow().clone()));
        if host.survives(worker.step()).await.is_some() {
            break;
        }
        // Once for the change, and once for its rollback.
        if host.restarts.get() == 2 {
            struck_after_the_rollback += 1;
            live(&api).await;
            assert_eq!((api.verdict(), host.restarts.get()), (Some(Reason::RolledBack), 2), "struck at {at}");
        }
        at += 1;
    }
    assert!(struck_after_the_rollback > 5);
}

#[tokio::test(start_paused = true)]
async fn the_verdict_on_one_turn_is_not_taken_for_the_next() {
    let host = Simulated::new();
    let (api, mut node) = (Api::of(&host), host.node());
    node.turn = Some("/0".to_owned());
    let bad = crate::plan::Request::Local(from_yaml("config: {podPidsLimit: 1}"));
    assert!(node.converge(&bad, &Default::default()).await.is_err());
    assert!(node.unreported_verdict().await.unwrap().is_some());
    api.release(Some("args: {v: '4'}"));
    live(&api).await;
    assert_eq!(api.verdict(), Some(Reason::Verified));
}

#[tokio::test(start_paused = true)]
async fn what_only_an_upgrade_of_nodeconfig_would_change_waits_for_a_person() {
    use base64::Engine;
    const OURS: &str = "/etc/nodeconfig/kubelet.conf.d/zz-nodeconfig.conf";
    const JOURNAL: &str = "/var/lib/nodeconfig/journal.json";
    for (planner, is_stalled) in [("", true), ("\"planner\": 1,", false)] {
        let host = Simulated::new();
        let api = Api::of(&host);
        api.release(Some("config: {podPidsLimit: 900}"));
        live(&api).await;
        // As if the planner had written one key more.
        let [new, old] = [host.disk.text(OURS), host.disk.text(OURS) + "kubeAPIQPS: 7\n"];
        let encoded = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
        host.disk.set(OURS, &old);
        host.disk.replace(JOURNAL, &encoded(&new), &encoded(&old));
        host.disk.replace(JOURNAL, "\"planner\": 1,", planner);
        host.start();

        let mut worker = Worker::new(host.node(), &api);
        worker.follow(Some(api.state.borrow().clone()));
        worker.step().await;
        let status = api.state.borrow().status.clone().unwrap();
        let stalled = crate::api::conditions::holds(&status.conditions, "Stalled");
        assert_eq!((status.reason(), stalled), (Some(Reason::Drifted), is_stalled), "{}", status.message());
        api.release(None);
        live(&api).await;
        assert_eq!((api.verdict(), host.disk.text(OURS)), (Some(Reason::Verified), new));
    }
}
