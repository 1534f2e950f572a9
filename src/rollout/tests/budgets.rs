//! Restarts that wait for PodDisruptionBudgets, and rollouts that stand still for too long.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::*;
use crate::rollout::disruption::{Headcount, Ledger, PodBudget};

const PROBED: &str = "containers: [{readinessProbe: {}}]";
const AT_ONCE: &str = "rollout: {maxUnavailable: 100%, canary: 0}";

fn serving(count: usize, nodes: &[&str], limit: &str) -> Fleet {
    let mut fleet = Fleet::of(count);
    nodes.iter().for_each(|node| _ = fleet.run(node, "web", "", PROBED));
    fleet.protect("web", limit);
    fleet
}

#[test]
fn no_more_pods_are_out_of_service_at_once_than_their_budget_spares() {
    for (limit, waves) in [
        ("maxUnavailable: 1", "n1+n5 n2 n3 n4"),
        ("minAvailable: 2", "n1+n2+n5 n3+n4"),
        ("minAvailable: 60%", "n1+n5 n2 n3 n4"),
        ("maxUnavailable: 30%", "n1+n2+n5 n3+n4"),
    ] {
        let mut fleet = serving(5, &["n1", "n2", "n3", "n4"], limit);
        fleet.run("n5", "unprobed", "", "");
        fleet.protect("unprobed", "maxUnavailable: 0");
        fleet.apply("a", &level("1", AT_ONCE));
        fleet.decide();
        assert_eq!(fleet.says("a"), "RollingOut Reconciling");
        assert_eq!(fleet.settle(), waves, "{limit}");
    }
}

#[test]
fn a_budget_that_never_allows_it_holds_up_only_its_nodes_and_stalls_after_the_deadline() {
    let mut fleet = serving(3, &["n1", "n1", "n2"], "maxUnavailable: 1");
    fleet.apply("a", &level("1", ""));
    assert_eq!(
        (fleet.settle().as_str(), fleet.says("a").as_str()),
        ("n2 n3", "WaitingForDisruptionBudget Reconciling")
    );
    fleet.wait(11);
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "WaitingForDisruptionBudget Stalled"));
    let cause = "node n1: a restart of its kubelet would take pod default/web and 1 more out of service for a moment, \
                 and PodDisruptionBudget default/web can spare 1";
    assert!(fleet.message("a").contains(cause), "{}", fleet.message("a"));
    fleet.protect("web", "maxUnavailable: 2");
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1", "Verified Ready"));
}

#[test]
fn a_replica_that_is_down_uses_up_the_budget_and_a_node_that_complies_needs_none() {
    let mut fleet = serving(3, &["n1", "n2", "n3"], "maxUnavailable: 1");
    fleet.pods[2].status = Default::default();
    fleet.running.insert("n2".to_owned(), from_yaml("args: {v: '1'}"));
    fleet.apply("a", &level("1", AT_ONCE));
    assert_eq!(fleet.settle(), "n2+n3");
}

#[test]
fn what_a_budgets_status_asks_for_counts_but_never_what_it_says_is_healthy() {
    let pods = serving(0, &["n1", "n2", "n3"], "").pods;
    for (status, spares_one) in [
        ("observedGeneration: 2, expectedPods: 4, desiredHealthy: 3, currentHealthy: 4, disruptionsAllowed: 1", false),
        ("observedGeneration: 2, expectedPods: 3, desiredHealthy: 2, currentHealthy: 0, disruptionsAllowed: 0", true),
        ("observedGeneration: 1, expectedPods: 3, desiredHealthy: 3, currentHealthy: 3, disruptionsAllowed: 0", true),
    ] {
        let budget = PodBudget::from(from_yaml::<PodDisruptionBudget>(&format!(
            "{{metadata: {{namespace: default, generation: 2}}, spec: {{selector: {{}}, maxUnavailable: 1}}, status: {{{status}}}}}"
        )));
        let (mut ledger, mut count) = (Ledger::default(), Headcount::default());
        pods.iter().for_each(|pod| count.add(pod, None));
        ledger.enter(&budget, count);
        assert_eq!(
            [ledger.take(&pods[..1]).is_ok(), ledger.take(&pods[1..2]).is_ok()],
            [spares_one, false],
            "{status}"
        );
    }
}

#[test]
fn a_rollout_behind_a_dead_node_stalls_after_the_deadline_and_goes_on_once_that_is_back() {
    for (readiness, reason) in [(Readiness::Unknown, "KubeletUnhealthy"), (Readiness::NotReady, "WaitingForNode")] {
        let mut fleet = Fleet::of(2);
        fleet.node("n1").readiness = readiness;
        fleet.apply("a", &level("1", ""));
        for (minutes, phase) in [(0, "Reconciling"), (9, "Reconciling"), (2, "Stalled")] {
            fleet.wait(minutes);
            fleet.settle();
            assert_eq!(fleet.says("a"), format!("{reason} {phase}"));
        }
        assert!(fleet.message("a").starts_with("no progress for 600 s: node n") && fleet.message("a").contains("n1"));
        fleet.node("n1").readiness = Readiness::Ready;
        fleet.settle();
        assert_eq!(fleet.says("a"), "Verified Ready");
    }
}

#[test]
fn a_missing_cloud_controller_stalls_a_rollout_and_a_closed_window_never_does() {
    let mut fleet = Fleet::of(2);
    fleet.label("n1", "{pool: x}");
    fleet.label("n2", "{pool: z}");
    fleet.apply("a", "{nodeSelector: {matchLabels: {pool: x}}, kubelet: {cloudProvider: {mode: External}}}");
    let weekly = "rollout: {windows: [{schedule: '0 2 * * SAT', duration: 4h}]}";
    fleet.apply("b", &level("1", weekly).replace("{}", "{matchLabels: {pool: z}}"));
    fleet.settle();
    fleet.wait(11);
    fleet.settle();
    assert_eq!(
        [fleet.says("a"), fleet.says("b")],
        ["WaitingForCloudController Stalled", "WaitingForWindow Reconciling"]
    );
}
