//! Canaries, budgets, order, windows, nodes that join, and deletions that meet dead nodes.

use super::*;
use crate::api::conditions::Reason;

const SATURDAYS: &str = "windows: [{schedule: '0 2 * * SAT', duration: 4h, timeZone: Europe/Berlin}]";

fn rolled_out(count: usize, rest: &str) -> Fleet {
    let mut fleet = Fleet::of(count);
    fleet.apply("a", &level("1", rest));
    fleet.settle();
    fleet
}

#[test]
fn canaries_go_alone_and_one_that_fails_stops_everything_whatever_max_failures_says() {
    let mut fleet = Fleet::of(6);
    let pace = "rollout: {maxUnavailable: 100%, canary: 25%, maxFailures: 5}";
    fleet.apply("a", &level("1", pace));
    assert_eq!(fleet.settle(), "n1+n2 n3+n4+n5+n6");
    fleet.apply("a", &level(POISON, pace));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1+n2", "RolledBack Stalled"));
    fleet.apply("a", &level("1", pace));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1+n2", "Verified Ready"));
}

#[test]
fn a_node_that_another_node_config_shields_is_no_canary() {
    let mut fleet = rolled_out(4, "rollout: {maxUnavailable: 100%}");
    fleet.label("n1", "{pool: x}");
    fleet.apply("b", "{nodeSelector: {matchLabels: {pool: x}}, priority: 1, kubelet: {args: {v: '2'}}}");
    fleet.settle();
    fleet.apply("a", &level(POISON, "rollout: {maxUnavailable: 100%}"));
    assert_eq!(fleet.settle(), "n2");
}

#[test]
fn failures_are_borne_up_to_max_failures_unless_a_rollback_fails() {
    for (brittle, waves) in [(vec!["n2"], "n1 n2 n3 n4 n5"), (vec!["n2", "n4"], "n1 n2 n3 n4")] {
        let mut fleet = Fleet::of(5);
        fleet.brittle = brittle.into_iter().map(str::to_owned).collect();
        fleet.apply("a", &level("1", "rollout: {maxFailures: 1}"));
        assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), (waves, "RolledBack Stalled"));
    }
    for (reason, next, says) in [
        (Reason::RolledBack, vec!["n3"], "RolledBack Reconciling"),
        (Reason::RollbackFailed, vec![], "RollbackFailed Stalled"),
    ] {
        let mut fleet = Fleet::of(3);
        fleet.apply("a", &level("1", "rollout: {maxFailures: 1, canarySeconds: 0}"));
        for (node, reason) in [("n1", Reason::Verified), ("n2", reason)] {
            assert_eq!(fleet.decide(), [node]);
            fleet.say(node, reason);
        }
        assert_eq!(fleet.decide(), next);
        assert_eq!(fleet.says("a"), says);
    }
}

#[test]
fn settings_that_failed_go_nowhere_else_while_they_are_retried_or_once_their_node_is_deleted() {
    let mut fleet = Fleet::of(4);
    fleet.apply("a", &level(POISON, "rollout: {canary: 0}"));
    assert_eq!(fleet.settle(), "n1");
    fleet.apply("a", &level(POISON, "rollout: {canary: 0, maxUnavailable: 4}"));
    assert_eq!(fleet.settle(), "n1");
    fleet.join("n1");
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "RolledBack Stalled"));
    assert!(fleet.message("a").starts_with("node n1 failed and has since gone"));
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.settle(), "n1 n2 n3 n4");
}

#[test]
fn one_domain_goes_at_a_time_and_the_control_plane_last_and_singly() {
    let mut fleet = Fleet::of(7);
    for (node, zone) in [("n1", "a"), ("n2", "a"), ("n3", "b"), ("n4", "a"), ("n5", "b"), ("n6", "a")] {
        fleet.label(node, &format!("{{zone: {zone}}}"));
    }
    ["n1", "n2"].into_iter().for_each(|node| fleet.node(node).is_control_plane = true);
    fleet.apply("a", &level("1", "rollout: {maxUnavailable: 100%, canary: 0, topologyKey: zone}"));
    assert_eq!(fleet.settle(), "n7 n4+n6 n3+n5 n1 n2");

    fleet.node("n1").readiness = Readiness::Unknown;
    fleet.apply("a", &level("2", "rollout: {maxUnavailable: 100%, canary: 0}"));
    assert_eq!(fleet.settle(), "n3+n4+n5+n6+n7");
    assert!(fleet.message("a").contains("node n2: it is in the control plane and waits for node n1"));
}

#[test]
fn a_node_that_is_already_unavailable_uses_up_the_budget_and_is_named() {
    let mut fleet = Fleet::of(3);
    fleet.node("n2").readiness = Readiness::NotReady;
    fleet.apply("a", &level("1", ""));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n2", "WaitingForNode Reconciling"));
    assert!(fleet.message("a").contains("waits for node n2"));
    fleet.remove("n2");
    assert_eq!(fleet.settle(), "n1 n3");
}

#[test]
fn overlapping_node_configs_restart_a_node_once_under_the_stricter_budget() {
    let mut fleet = Fleet::of(4);
    fleet.apply("a", &level("1", "rollout: {maxUnavailable: 4, canary: 0}"));
    fleet.apply("b", "{nodeSelector: {}, kubelet: {config: {maxPods: 9}}, rollout: {maxUnavailable: 2, canary: 0}}");
    assert_eq!(fleet.settle(), "n1+n2 n3+n4");
}

#[test]
fn a_change_begins_only_in_a_window_and_a_drain_ends_with_it() {
    let mut fleet = Fleet { guarded: vec!["n2"], ..Fleet::of(2) };
    fleet.apply(
        "a",
        &level("1", &format!("rollout: {{drain: Always, drainOptions: {{timeoutSeconds: 86400}}, {SATURDAYS}}}")),
    );
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "WaitingForWindow Reconciling"));
    assert!(fleet.message("a").ends_with("opens at 1970-01-03T01:00:00Z"));
    fleet.wait(48 * 60);
    fleet.settle();
    assert_eq!((fleet.levels(), fleet.cordoned()), (vec!["1", "-"], vec!["n2"]));
    fleet.wait(4 * 60);
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.cordoned()), ("WaitingForWindow Reconciling", vec![]));
}

#[test]
fn suspending_stops_new_turns_and_writes_to_no_node_that_is_not_watched() {
    let mut fleet = Fleet::of(3);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.answer("n1");
    fleet.wait(11);
    let before = fleet.api.states.clone();
    fleet.apply("a", &level("1", "suspend: true"));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "Suspended Stalled"));
    assert!(fleet.api.states == before);
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.settle(), "n2 n3");
    fleet.apply("a", &level("1", "suspend: true"));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "Verified Ready"));
}

#[test]
fn a_node_that_joins_gets_the_last_good_settings_even_when_no_node_has_them_any_more() {
    for trouble in [
        level(POISON, ""),
        level("2", "suspend: true"),
        level("2", &format!("rollout: {{{SATURDAYS}}}")),
        level("x", ""),
    ] {
        let mut fleet = rolled_out(1, "rollout: {drain: Always}");
        fleet.apply("a", &trouble);
        fleet.settle();
        fleet.remove("n1");
        fleet.join("n2");
        fleet.settle();
        assert_eq!((fleet.levels(), fleet.cordoned()), (vec!["1"], vec![]), "{trouble}");
        assert!(!fleet.says("a").contains("Ready"));
    }
}

#[test]
fn nodes_with_the_startup_taint_need_no_budget_and_keep_it_until_they_are_verified() {
    let mut fleet = rolled_out(2, "");
    fleet.node("n1").readiness = Readiness::Unknown;
    ["n3", "n4"].into_iter().for_each(|node| fleet.join(node).has_startup_taint = true);
    fleet.brittle.insert("n4".to_owned());
    assert_eq!(fleet.settle(), "n3+n4");
    assert_eq!(["n3", "n4"].map(|node| fleet.node(node).has_startup_taint), [false, true]);
}

#[test]
fn a_dead_node_holds_up_a_deletion_for_ten_minutes_and_is_restored_when_it_returns() {
    let mut fleet = rolled_out(3, "");
    fleet.node("n1").readiness = Readiness::Unknown;
    fleet.delete("a");
    assert_eq!(fleet.settle(), "");
    fleet.wait(11);
    assert_eq!(fleet.settle(), "n2 n3");
    assert!(fleet.api.configs.is_empty());
    fleet.node("n1").readiness = Readiness::Ready;
    fleet.settle();
    assert_eq!(fleet.levels(), ["-"; 3]);
}

#[test]
fn a_node_lost_to_its_restore_keeps_the_others_from_theirs_but_not_the_node_config_from_going() {
    let mut fleet = rolled_out(2, "");
    fleet.delete("a");
    assert_eq!(fleet.decide(), ["n1"]);
    fleet.node("n1").readiness = Readiness::Unknown;
    fleet.wait(11);
    assert!(fleet.decide_on(&fleet.api).unfinished["a"].starts_with("2 node(s), such as n1"));
    assert_eq!(fleet.settle(), "");
    assert!(fleet.api.configs.is_empty());
    fleet.remove("n1");
    assert_eq!(fleet.settle(), "n2");
}

#[test]
fn keep_waits_for_no_window_and_reaches_a_dead_node_before_the_node_config_goes() {
    let mut fleet = rolled_out(3, "");
    fleet.node("n1").readiness = Readiness::Unknown;
    fleet.delete("a");
    fleet.apply(
        "a",
        &level("1", &format!("deletionPolicy: Keep, suspend: true, rollout: {{maxUnavailable: 3, {SATURDAYS}}}")),
    );
    assert_eq!(fleet.settle(), "n2+n3");
    assert!(fleet.api.configs.is_empty());
    assert_eq!(fleet.api.states["n1"].spec.sources[0].deletion_policy, crate::DeletionPolicy::Keep);
}

#[test]
fn a_status_stays_small_with_every_node_failed_at_length() {
    let mut fleet = Fleet::default();
    let names: Vec<String> = (0..30).map(|number| format!("{number:x<253}")).collect();
    names.iter().for_each(|name| _ = fleet.join(name));
    fleet.settle();
    fleet.apply("a", &level(POISON, "rollout: {maxUnavailable: 100%, canary: 0}"));
    fleet.settle();
    for (name, state) in &mut fleet.api.states {
        let answer = state.answer.as_mut().unwrap();
        (answer.message, answer.warnings) = ("\"".repeat(5000), vec![name.repeat(9)]);
    }
    fleet.decide();
    let status = fleet.api.configs["a"].status.as_ref().unwrap();
    assert!(status.failed == 30 && !status.problems.is_empty() && serde_json::to_vec(status).unwrap().len() < 16 << 10);
}

#[test]
fn two_nodes_that_each_failed_with_what_the_other_is_to_try_do_not_wait_for_ever() {
    let mut fleet = Fleet::of(3);
    let flag = |name: &str, value: &str, tolerated: u8| {
        let pace = format!("rollout: {{canary: 0, maxFailures: {tolerated}}}");
        format!("{{nodeSelector: {{}}, kubelet: {{args: {{{name}: '{value}'}}}}, {pace}}}")
    };
    fleet.apply("a", &flag("a", "1", 1));
    fleet.apply("b", &flag("b", POISON, 0));
    assert_eq!(fleet.settle(), "n1");
    fleet.api.states.get_mut("n1").unwrap().answer.as_mut().unwrap().stopped_at = Some(fleet.now);
    fleet.apply("a", &flag("a", POISON, 0));
    fleet.apply("b", &flag("b", "1", 0));
    assert_eq!(fleet.decide(), ["n2"]);
    assert_eq!(fleet.settle(), "n2");

    fleet.apply("a", &flag("a", "1", 0));
    assert_eq!(fleet.settle(), "n1 n2 n3");
    assert_eq!([fleet.says("a"), fleet.says("b")], ["Verified Ready"; 2]);
}

#[test]
fn a_revert_does_not_give_a_node_back_the_turn_that_another_has_taken() {
    let mut fleet = Fleet::of(2);
    let spec = |value| level(value, "rollout: {canary: 0, drain: Always}");
    fleet.guarded = vec!["n1"];
    fleet.apply("a", &spec("1"));
    fleet.settle();
    fleet.api.states.get_mut("n1").unwrap().answer.as_mut().unwrap().stopped_at = Some(fleet.now);
    fleet.apply("a", &spec("2"));
    assert_eq!(fleet.decide(), ["n2"]);

    fleet.guarded.clear();
    fleet.answer("n1");
    fleet.apply("a", &spec("1"));
    assert_eq!((fleet.decide().len(), fleet.cordoned()), (1, vec![]));
    fleet.settle();
    assert_eq!(fleet.says("a"), "Verified Ready");
}
