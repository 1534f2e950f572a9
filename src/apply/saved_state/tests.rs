use std::time::Duration;

use crate::api::rollout::DrainPolicy;
use crate::apply::Failure;
use crate::plan::{ApplyOptions, Request};
use crate::testing::simulated::{CPU_STATE, Simulated};
use crate::testing::{Memory, from_yaml};

fn node() -> Simulated {
    Simulated::default().saving_its_state().with(Memory::fixture("kubeadm"))
}

fn pinning(cpus: &str) -> Request {
    Request::Local(from_yaml(&format!("config: {{cpuManagerPolicy: static, reservedSystemCPUs: '{cpus}'}}")))
}

fn with_no_drain() -> ApplyOptions {
    ApplyOptions { drain: DrainPolicy::Never, ..ApplyOptions::default() }
}

fn aside(host: &Simulated) -> usize {
    host.disk.all().keys().filter(|path| path.starts_with(&format!("{CPU_STATE}."))).count()
}

#[tokio::test(start_paused = true)]
async fn a_policy_and_its_reservations_change_with_one_restart_each_and_a_restore_leaves_nothing() {
    let host = node();
    let original = host.disk.all();
    for (request, restarts) in [(pinning("0"), 1), (pinning("0"), 1), (pinning("1"), 2), (Request::Restore, 3)] {
        host.node().converge(&request, &with_no_drain()).await.unwrap();
        assert_eq!((host.restarts.get(), aside(&host)), (restarts, 0));
    }
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn any_pod_is_drained_first_and_a_guaranteed_one_must_be() {
    let host = node();
    let failure = host.node().converge(&pinning("0"), &ApplyOptions::default()).await.err().unwrap();
    assert!(matches!(&failure, Failure::NeedsDrain(why) if why.contains("cpuManagerPolicy")), "{failure}");
    host.pod_is_guaranteed.set(true);
    let failure = host.node().converge(&pinning("0"), &with_no_drain()).await.err().unwrap();
    assert!(matches!(failure, Failure::Refused(_)) && host.restarts.get() == 0, "{failure}");
}

#[tokio::test(start_paused = true)]
async fn the_old_state_is_kept_for_as_long_as_its_change_is_watched() {
    let (host, watched) = (node(), ApplyOptions { watch: Duration::from_secs(60), ..with_no_drain() });
    for cpus in ["0", "1"] {
        host.node().converge(&pinning(cpus), &watched).await.unwrap();
        assert_eq!(aside(&host), 1);
    }
    host.node().guard().await.unwrap();
    assert_eq!(aside(&host), 0);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_takes_away_a_state_where_there_was_none() {
    let host = node();
    host.disk.put(CPU_STATE, None);
    let fatal = from_yaml("config: {cpuManagerPolicy: static, reservedSystemCPUs: '0', podPidsLimit: 1}");
    let failure = host.node().converge(&Request::Local(fatal), &with_no_drain()).await.err().unwrap();
    assert!(matches!(failure, Failure::RolledBack(_)) && host.is_healthy(), "{failure}");
}
