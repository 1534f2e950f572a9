//! The new pod and the watch after a commit, with the real agent and guard on a simulated node.

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::campaign::Api;
use super::worker::Worker;
use crate::api::conditions::Reason;
use crate::testing::simulated::{CUTS_OFF, Fault, Simulated, WRONG_DNS};

const DIES_LATER: &str = "config: {podPidsLimit: 6}";
const SOFT: &str = "config: {evictionSoft: {memory.available: 1Gi}, evictionSoftGracePeriod: {memory.available: 5m}}";

type Meddling = fn(&Simulated);
type Agent<'a> = Worker<&'a Simulated, &'a Simulated, &'a Api<'a>>;

async fn step<'a>(agent: &mut Agent<'a>, api: &'a Api<'a>) -> (Reason, String) {
    agent.follow(Some(api.state.borrow().clone()));
    agent.step().await;
    let status = api.status();
    (status.reason().unwrap(), status.message().to_owned())
}

pub(super) async fn changed<'a>(api: &'a Api<'a>, kubelet: &str) -> Agent<'a> {
    let mut agent = Worker::new(api.host.node(), api);
    api.release_with_checks(Some(kubelet));
    step(&mut agent, api).await;
    agent
}

fn wrong_dns() -> String {
    format!("config: {{clusterDNS: [{WRONG_DNS}]}}")
}

#[tokio::test(start_paused = true)]
async fn a_change_that_breaks_new_pods_is_rolled_back_and_a_harmless_one_is_proven_in_three_writes() {
    let host = Simulated::new();
    let (api, original) = (Api::of(&host), host.disk.all());
    changed(&api, &wrong_dns()).await;
    let status = api.status();
    assert!(status.message().starts_with("a new pod can no longer resolve kubernetes.default.svc"), "{status:?}");
    assert_eq!((status.reason(), status.new_pod, host.disk.all()), (Some(Reason::RolledBack), None, original));

    api.writes.set(0);
    changed(&api, "args: {v: '3'}").await;
    let status = api.status();
    assert!(
        status.health.contains(&"newPod".to_owned()) && status.unchecked.is_empty() && status.watched_until.is_some()
    );
    assert_eq!((status.reason(), api.writes.get()), (Some(Reason::Verified), 3));
}

#[tokio::test(start_paused = true)]
async fn what_failed_before_says_nothing_and_what_fails_without_the_change_too_is_tried_again() {
    for (pods_until_the_outage, reason, unchecked) in [(0, Reason::Verified, 1), (1, Reason::Pending, 0)] {
        let host = Simulated::new();
        let api = Api::of(&host);
        host.dns_fails_from_pod.set(Some(pods_until_the_outage));
        let mut agent = changed(&api, "args: {v: '3'}").await;
        assert_eq!((step(&mut agent, &api).await.0, api.status().unchecked.len()), (reason, unchecked));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_pods_are_slow_to_start_is_checked_like_any_other() {
    for (change, reason) in [(wrong_dns(), Reason::RolledBack), ("args: {v: '3'}".to_owned(), Reason::Verified)] {
        let host = Simulated::new();
        let api = Api::of(&host);
        // Nine tenths of the timeout before the change, and twice as long after it.
        host.a_new_pod_takes.set(Duration::from_secs(9));
        let slow_down = async {
            sleep(Duration::from_secs(5)).await;
            host.a_new_pod_takes.set(Duration::from_secs(18));
        };
        tokio::join!(changed(&api, &change), slow_down);
        assert_eq!((api.verdict(), api.status().unchecked), (Some(reason), Vec::new()), "{}", api.status().message());
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_complies_or_is_full_gets_no_pod() {
    let host = Simulated::new();
    let api = Api::of(&host);
    changed(&api, "config: {maxPods: 90}").await;
    assert_eq!((api.status().unchecked.len(), api.status().watched_until), (0, None));
    host.node.set(Some(|_| json!({"status": {"allocatable": {"pods": "2"}}})));
    changed(&api, "args: {v: '3'}").await;
    assert!(api.status().unchecked[0].ends_with("no room for another pod"));
    assert_eq!((api.verdict(), host.new_pods.borrow().len()), (Some(Reason::Verified), 0));
}

#[tokio::test(start_paused = true)]
async fn the_guard_undoes_a_change_that_ends_the_kubelet_later_with_no_agent_and_no_api_server() {
    let host = Simulated::new();
    let (api, original) = (Api::of(&host), host.disk.all());
    drop(changed(&api, DIES_LATER).await);
    assert_eq!(api.verdict(), Some(Reason::Verified));
    host.faults.borrow_mut().insert(host.operations.get(), Fault::Unplug(500));
    host.node().guard().await.unwrap();
    assert!(host.is_healthy() && !host.has_boot_guard());

    sleep(Duration::from_secs(500)).await;
    let mut agent = Worker::new(host.node(), &api);
    for _ in 0..2 {
        let (reason, message) = step(&mut agent, &api).await;
        assert!(reason == Reason::RolledBack && message.contains("the kubelet was down for"), "{message}");
    }
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_keeps_restarting_is_blamed_on_the_change_and_two_restarts_a_stop_or_an_edit_are_not() {
    let meddlings: [(Meddling, u32, bool); 4] = [
        (|host| drop(host.start()), 3, true),
        (|host| drop(host.start()), 2, false),
        (|host| host.stopped.set(true), 1, false),
        (|host| (host.disk.replace("/etc/default/kubelet", "90", "91"), drop(host.running.take())).0, 1, false),
    ];
    for (meddle, times, is_undone) in meddlings {
        let host = Simulated::new();
        let api = Api::of(&host);
        drop(changed(&api, "config: {podPidsLimit: 900}").await);
        let meddler = async {
            for _ in 0..times {
                sleep(Duration::from_secs(20)).await;
                meddle(&host);
            }
        };
        let node = host.node();
        tokio::join!(timeout(Duration::from_secs(700), node.guard()), meddler).0.unwrap().unwrap();
        let is_gone = host.files().unwrap().get(&["podPidsLimit"]).is_none();
        assert_eq!((is_gone, node.watch(), host.has_boot_guard()), (is_undone, None, false), "{times}");
    }
}

fn press(host: &Simulated) {
    host.node.set(Some(|_| json!({"status": {"conditions": [{"type": "MemoryPressure", "status": "True"}]}})));
}

#[tokio::test(start_paused = true)]
async fn a_pressure_undoes_only_a_change_that_explains_it_while_that_is_watched_by_the_same_agent() {
    for (change, seconds, is_rebooted, reason) in [
        (SOFT, 100, false, Reason::RolledBack),
        (SOFT, 700, false, Reason::Verified),
        (SOFT, 100, true, Reason::Verified),
        ("args: {v: '3'}", 100, false, Reason::Verified),
    ] {
        let host = Simulated::new();
        let (api, original) = (Api::of(&host), host.disk.all());
        let mut agent = changed(&api, change).await;
        sleep(Duration::from_secs(seconds)).await;
        press(&host);
        is_rebooted.then(|| agent = Worker::new(host.node(), &api));
        for _ in 0..2 {
            assert_eq!(step(&mut agent, &api).await.0, reason, "{change} {seconds} {}", api.status().message());
        }
        assert_eq!(host.disk.all() == original, reason == Reason::RolledBack);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_not_taken_back_where_that_would_end_pods_and_the_node_is_not_ready_either() {
    for (pods, reason, limit) in [(1, Reason::RolledBack, 90), (100, Reason::RollbackFailed, 200)] {
        let host = Simulated::new();
        let api = Api::of(&host);
        let mut agent = changed(&api, "config: {maxPods: 200}").await;
        host.more_pods.set(pods);
        api.release_with_checks(None);
        api.state.borrow_mut().spec.turn.undo = Some("a check fails".to_owned());
        for _ in 0..2 {
            let (found, message) = step(&mut agent, &api).await;
            assert!(found == reason && message.contains("after the change, a check fails"), "{message}");
        }
        assert_eq!(host.running.borrow().as_ref().unwrap().1.get(&["maxPods"]), Some(&json!(limit)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_resized_asks_for_a_turn_and_one_that_lacks_a_label_waits_for_it() {
    let host = Simulated::new();
    let api = Api::of(&host);
    let mut agent = changed(&api, "computed: {config: {podPidsLimit: 'node.cpus * 100'}}").await;
    assert_eq!((step(&mut agent, &api).await.0, host.limit()), (Reason::Verified, Some(800)));
    host.node.set(Some(|_| json!({"status": {"capacity": {"cpu": "16"}}})));
    sleep(Duration::from_secs(301)).await;
    assert_eq!(step(&mut agent, &api).await.0, Reason::Pending);
    api.release(None);
    assert_eq!((step(&mut agent, &api).await.0, host.limit()), (Reason::Verified, Some(1600)));

    api.release(Some("computed: {config: {podPidsLimit: 'int(node.labels.pids)'}}"));
    assert_eq!(step(&mut agent, &api).await.0, Reason::NotComputed);
    host.node.set(Some(|_| json!({"metadata": {"labels": {"pids": "900"}}})));
    sleep(Duration::from_secs(61)).await;
    assert_eq!((step(&mut agent, &api).await.0, host.limit()), (Reason::Pending, Some(1600)));
}

#[tokio::test(start_paused = true)]
async fn a_sysctl_under_which_only_open_connections_work_is_rolled_back() {
    let host = Simulated::new();
    host.disk.set(CUTS_OFF, "0\n");
    let api = Api::of(&host);
    changed(&api, "sysctls: {net.ipv4.conf.all.arp_ignore: '7'}").await;
    assert!(api.status().message().contains("no new connection"), "{}", api.status().message());
    assert_eq!((api.verdict(), host.disk.text(CUTS_OFF).as_str()), (Some(Reason::RolledBack), "0\n"));
}
