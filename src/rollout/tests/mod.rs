//! Rollouts on a fake fleet.

mod budgets;
mod drains;
mod fleet;
mod mistakes;
mod pace;
mod simulation;
mod steps;

use jiff::SignedDuration;

use self::fleet::{Fleet, POISON, level};
use super::facts::Readiness;
use super::*;
use crate::testing::from_yaml;

#[test]
fn nodes_go_within_the_budget_and_ready_waits_for_the_last() {
    let mut fleet = Fleet::of(5);
    fleet.apply("a", &level("1", "rollout: {maxUnavailable: 50%, canary: 0}"));
    assert_eq!(fleet.decide(), ["n1", "n2"]);
    fleet.answer("n2");
    assert_eq!(fleet.decide(), ["n1", "n3"]);
    assert_eq!(fleet.says("a"), "RollingOut Reconciling");
    fleet.settle();
    assert_eq!(fleet.says("a"), "Verified Ready");
}

#[test]
fn a_failure_halts_the_rollout_and_a_correction_starts_at_the_failed_node() {
    let mut fleet = Fleet::of(3);
    fleet.node("n1").readiness = Readiness::Unknown;
    fleet.apply("a", &level(POISON, "rollout: {maxUnavailable: 2}"));
    fleet.settle();
    fleet.node("n1").readiness = Readiness::Ready;
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "RolledBack Stalled");
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.decide(), ["n2"]);
    fleet.settle();
    assert_eq!(fleet.levels(), ["1"; 3]);
}

#[test]
fn any_edit_retries_a_failed_node_and_restarts_no_other() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.apply("a", &level("1", "rollout: {timeoutSeconds: 300}"));
    assert_eq!(fleet.decide(), [""; 0]);
    fleet.apply("a", &level(POISON, ""));
    fleet.settle();
    fleet.apply("a", &level(POISON, "rollout: {timeoutSeconds: 600}"));
    assert_eq!(fleet.decide(), ["n1"]);
}

#[test]
fn the_higher_priority_wins_even_through_a_flag_and_a_tie_is_a_conflict() {
    let mut fleet = Fleet::of(1);
    fleet.apply("a", "{nodeSelector: {}, kubelet: {args: {max-pods: '50', v: '1'}}}");
    fleet.apply("b", "{nodeSelector: {}, kubelet: {config: {maxPods: 60}}}");
    fleet.settle();
    assert_eq!([fleet.says("a"), fleet.says("b")], ["Conflict Stalled"; 2]);
    assert_eq!(fleet.levels(), ["-"]);
    fleet.apply("b", "{nodeSelector: {}, priority: 1, kubelet: {config: {maxPods: 60}}}");
    fleet.settle();
    assert_eq!(fleet.running["n1"], from_yaml("{args: {v: '1'}, config: {maxPods: 60}}"));
    assert_eq!([fleet.says("a"), fleet.says("b")], ["Verified Ready"; 2]);
}

#[test]
fn a_node_without_an_agent_is_never_ready_and_holds_up_no_other() {
    let mut fleet = Fleet::of(1);
    fleet.join("n0");
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.decide(), ["n1"]);
    fleet.answer("n1");
    fleet.decide();
    assert_eq!(fleet.says("a"), "AgentMissing Reconciling");
    fleet.now += SignedDuration::from_secs(61);
    fleet.decide();
    assert_eq!(fleet.says("a"), "AgentMissing Stalled");
    fleet.delete("a");
    fleet.decide();
    for _ in 0..2 {
        fleet.answer("n1");
        fleet.decide();
    }
    assert!(fleet.api.configs.is_empty());
}

#[test]
fn an_agent_that_falls_silent_keeps_its_turn() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.now += SignedDuration::from_hours(1);
    assert_eq!(fleet.decide(), ["n1"]);
    assert_eq!(fleet.says("a"), "AgentMissing Stalled");
}

#[test]
fn a_node_that_dies_after_its_change_is_not_ready_and_uses_up_the_budget() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.answer("n1");
    fleet.node("n1").readiness = Readiness::Unknown;
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "KubeletUnhealthy Reconciling");
}

#[test]
fn deleting_restores_within_the_budget_before_the_object_goes() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.delete("a");
    assert_eq!(fleet.decide(), ["n1"]);
    assert_eq!(fleet.says("a"), "Restoring Reconciling");
    fleet.settle();
    assert_eq!(fleet.levels(), ["-"; 2]);
    assert!(fleet.api.configs.is_empty() && fleet.api.states.values().all(|state| state.spec.sources.is_empty()));
}

#[test]
fn a_node_config_that_no_node_can_have_changes_none() {
    let mut fleet = Fleet::of(1);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.apply("a", "{nodeSelector: {}, kubelet: {config: {maxPods: many}}}");
    fleet.apply("b", "{nodeSelector: {}, kubelet: {config: {podPidsLimit: 9}}}");
    fleet.apply("c", "{nodeSelector: {matchLabels: {pool: none}}}");
    fleet.settle();
    assert_eq!(
        [fleet.says("a"), fleet.says("b"), fleet.says("c")],
        ["Refused Stalled", "Blocked Stalled", "NoMatchingNodes Stalled"]
    );
    assert_eq!(fleet.levels(), ["1"]);
}

#[test]
fn a_blocked_drain_keeps_its_turn_and_only_our_own_cordons_are_lifted() {
    let mut fleet = Fleet::of(3);
    fleet.node("n3").unschedulable = true;
    fleet.guarded = vec!["n1"];
    fleet.apply("a", &level("1", "rollout: {drain: Always}"));
    fleet.settle();
    assert_eq!(
        (fleet.says("a").as_str(), fleet.cordoned(), fleet.levels()),
        ("DrainBlocked Reconciling", vec!["n1", "n3"], vec!["-"; 3])
    );
    fleet.guarded.clear();
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.cordoned()), ("Verified Ready", vec!["n3"]));
}

#[test]
fn deleting_a_node_config_that_failed_or_is_draining_leaves_no_cordon() {
    for guarded in [vec![], vec!["n1"]] {
        let mut fleet = Fleet { guarded, ..Fleet::of(2) };
        fleet.apply("a", &level(POISON, "rollout: {drain: Always}"));
        fleet.settle();
        fleet.delete("a");
        fleet.settle();
        assert!(fleet.api.configs.is_empty() && fleet.cordoned().is_empty());
    }
}

#[test]
fn no_node_becomes_external_until_the_named_cloud_controller_is_alive() {
    let mut fleet = Fleet::of(2);
    fleet.leases.insert("kube-system/cloud-controller-manager".to_owned());
    fleet.apply("a", "{nodeSelector: {}, kubelet: {cloudProvider: {mode: External, controller: {leaseName: ours}}}}");
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "WaitingForCloudController Reconciling");
    assert!(fleet.message("a").contains("set cloudProvider.controller.wait to false"));
    fleet.leases.insert("kube-system/ours".to_owned());
    assert_eq!(fleet.decide(), ["n1"]);

    fleet.leases.clear();
    fleet.answer("n1");
    fleet.decide();
    fleet.wait(1);
    assert_eq!(fleet.decide(), [""; 0]);
    fleet.api.states.get_mut("n2").unwrap().answer.as_mut().unwrap().is_external = true;
    assert_eq!(fleet.decide(), ["n2"], "one that is external already has nothing to lose");
}

const EXTERNAL: &str = "{nodeSelector: {}, kubelet: {cloudProvider: {mode: External, controller: {wait: false}}},
                         rollout: {maxUnavailable: 100%, canary: 0}}";

fn seconds_watched(fleet: &Fleet) -> Vec<u64> {
    fleet.api.states.values().map(|state| crate::plan::ApplyOptions::from(&state.spec).min_ready.as_secs()).collect()
}

#[test]
fn the_first_node_that_really_migrates_goes_alone_and_is_watched_past_the_cloud_controllers_refresh() {
    let mut fleet = Fleet::of(4);
    fleet.running.insert("n1".to_owned(), from_yaml("cloudProvider: {mode: External}"));
    fleet.answer("n1");
    fleet.apply("a", EXTERNAL);
    assert_eq!(fleet.decide(), ["n1", "n2"]);
    fleet.answer("n1");
    fleet.wait(6);
    let watched = fleet.api.states.get_mut("n2").unwrap();
    watched.answer.as_mut().unwrap().generation = watched.generation;
    assert_eq!(fleet.decide(), ["n2"]);
    assert!(
        fleet
            .message("a")
            .ends_with("node n2 is the first to migrate, and is watched for 330 s in case its addresses change")
    );
    assert_eq!((fleet.settle().as_str(), seconds_watched(&fleet)), ("n2 n3+n4", vec![0, 330, 0, 0]));

    fleet.remove("n2");
    ["n5", "n6"].into_iter().for_each(|node| _ = fleet.join(node));
    fleet.wait(60);
    assert_eq!((fleet.settle().as_str(), seconds_watched(&fleet)), ("n5+n6", vec![0; 5]));
}

#[test]
fn a_first_node_that_fails_proves_nothing_and_the_wait_can_be_turned_off() {
    let mut fleet = Fleet { brittle: ["n1".to_owned()].into(), ..Fleet::of(4) };
    fleet.apply("a", &EXTERNAL.replace("canary: 0", "canary: 0, maxFailures: 1, migrationReadySeconds: 20"));
    assert_eq!((fleet.settle().as_str(), seconds_watched(&fleet)), ("n1 n2 n3+n4", vec![20, 20, 0, 0]));
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &EXTERNAL.replace("canary: 0", "canary: 0, migrationReadySeconds: 0"));
    assert_eq!(fleet.settle(), "n1+n2");
}
