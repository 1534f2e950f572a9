//! The agent on a simulated node whose kubelet is upgraded.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::testing::release;
use super::worker::Worker;
use crate::api::conditions::Reason;
use crate::api::state::{NodeConfigState, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::fleet::tests::config;
use crate::host::machine::ServiceControl;
use crate::rollout::{Config, merge};
use crate::testing::simulated::Simulated;

fn spec(text: &str) -> NodeConfigStateSpec {
    merge(&[&Config::new(&config(text))]).unwrap()
}

async fn on_1_31(text: &str) -> (Simulated, NodeConfigStateStatus) {
    let host = Simulated::new();
    host.minor.set(Some(31));
    let status = release(&host, &spec(text), false).await.pop().unwrap();
    assert_eq!(status.reason(), Some(Reason::Verified));
    (host, status)
}

/// The package manager stops the kubelet and replaces it.
async fn upgrade(host: &Simulated, minor: u32) {
    host.running.take();
    host.minor.set(Some(minor));
    host.node().after_an_upgrade().await.unwrap();
}

async fn start(host: &Simulated) {
    host.restart(&host.files().unwrap().launch).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_the_new_version_lacks_goes_before_it_starts_and_the_rest_stays() {
    let (host, _) =
        on_1_31("kubelet: {featureGates: {AppArmorFields: true, MemoryQoS: true}, config: {podPidsLimit: 900}}").await;
    assert!(host.watches_the_binary.get());
    let restarts = host.restarts.get();
    upgrade(&host, 32).await;
    assert!(host.files().unwrap().feature_gates().contains_key("AppArmorFields"));
    upgrade(&host, 33).await;
    let kubelet = host.files().unwrap();
    assert!(!kubelet.feature_gates().contains_key("AppArmorFields") && kubelet.feature_gates()["MemoryQoS"]);
    assert_eq!((kubelet.get(&["podPidsLimit"]).unwrap().as_i64(), host.restarts.get()), (Some(900), restarts));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_a_range_has_its_own_files_again_whatever_the_controller_still_asks() {
    const RANGED: &str = "kubeletVersion: {max: '1.31'}, kubelet: {config: {podPidsLimit: 900}}";
    let (host, _) = on_1_31(RANGED).await;
    upgrade(&host, 32).await;
    assert_eq!(host.disk.all(), Simulated::new().disk.all());
    start(&host).await;
    release(&host, &spec(RANGED), false).await;
    assert_eq!((host.disk.all(), host.watches_the_binary.get()), (Simulated::new().disk.all(), false));
}

#[tokio::test(start_paused = true)]
async fn settings_that_no_known_version_drops_need_no_watch() {
    assert!(!on_1_31("kubelet: {config: {podPidsLimit: 900}, args: {v: '3'}}").await.0.watches_the_binary.get());
}

#[tokio::test(start_paused = true)]
async fn a_node_says_what_the_next_version_would_exit_on() {
    const GATE: &str = "kubelet: {featureGates: {MinDomainsInPodTopologySpread: true}}";
    let name = "featureGates.MinDomainsInPodTopologySpread".to_owned();
    assert!(on_1_31(GATE).await.1.upgrade_obstacles.contains(&name));
    assert!(!on_1_31(&format!("kubeletVersion: {{max: '1.31'}}, {GATE}")).await.1.upgrade_obstacles.contains(&name));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_neither_changed_nor_repaired_nor_blamed_while_it_is_upgraded() {
    let (host, written) = (Simulated::new(), RefCell::new(Vec::<NodeConfigStateStatus>::new()));
    let spec = NodeConfigStateSpec { release: 1, ..spec("kubelet: {config: {maxPods: 120}}") };
    let busy_for_a_while = || host.upgrades_until.set(Some(Instant::now() + Duration::from_secs(600)));
    let reason = || written.borrow().last().unwrap().reason().unwrap();
    let released = || {
        let mut agent = Worker::new(host.node(), &written);
        agent.follow(Some(NodeConfigState::new("n1", spec.clone())));
        agent
    };
    let (original, mut agent) = (host.disk.all(), released());
    busy_for_a_while();
    agent.step().await;
    assert_eq!((reason(), host.disk.all()), (Reason::Upgrading, original.clone()));
    host.upgrades_until.set(None);
    agent.step().await;
    assert_eq!(reason(), Reason::Pending);

    let mut agent = released();
    agent.step().await;
    assert_eq!(reason(), Reason::Verified);
    busy_for_a_while();
    original.iter().for_each(|(path, text)| host.disk.set(path, text));
    host.running.take();
    agent.step().await;
    assert_eq!(reason(), Reason::Upgrading);
    host.upgrades_until.set(None);
    start(&host).await;
    agent.step().await;
    assert_eq!(reason(), Reason::Drifted);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_fails_during_an_upgrade_is_undone_after_it_and_not_blamed() {
    let host = Simulated::new();
    let (original, failing) = (host.disk.all(), spec("kubelet: {config: {podPidsLimit: 2}}"));
    let upgrade = async {
        sleep(Duration::from_secs(100)).await;
        host.upgrades_until.set(Some(Instant::now() + Duration::from_secs(60)));
        sleep(Duration::from_secs(59)).await;
        assert_ne!(host.disk.all(), original);
    };
    let (statuses, ()) = tokio::join!(release(&host, &failing, false), upgrade);
    let reasons: Vec<Reason> = statuses.iter().filter_map(|it| it.reason()).collect();
    assert!(reasons.contains(&Reason::Upgrading) && !reasons.contains(&Reason::RolledBack), "{reasons:?}");
    assert_eq!(host.disk.all(), original);
}
