//! Holds, steps, checks, failures that show late, reverts and the history.

use super::*;
use crate::api::conditions::Reason;
use crate::api::history::RevisionOutcome::{self, *};
use crate::rollout::checks::Verdict;

const STEPS: &str =
    "rollout: {maxUnavailable: 100%, steps: [{nodes: 30%, holdSeconds: 1800}, {nodes: 6, promote: Manual}]}";
const CHECKED: &str = "checks: {prometheus: [{url: 'http://p', query: up}]}";

fn outcomes(fleet: &Fleet) -> Vec<RevisionOutcome> {
    fleet.api.configs["a"].status.as_ref().unwrap().history.iter().map(|entry| entry.outcome).collect()
}

/// With a first revision on every node, long enough ago that none is watched.
fn established(count: usize) -> Fleet {
    let mut fleet = Fleet::of(count);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.wait(11);
    fleet
}

#[test]
fn a_canary_stays_well_for_a_minute_and_one_that_falters_starts_over() {
    let mut fleet = Fleet::of(3);
    fleet.apply("a", &level("1", "rollout: {maxUnavailable: 100%}"));
    assert_eq!((fleet.settle_for_now().as_str(), fleet.says("a").as_str()), ("n1", "Holding Reconciling"));
    fleet.now += SignedDuration::from_secs(59);
    fleet.node("n1").readiness = Readiness::NotReady;
    assert_eq!((fleet.settle_for_now().as_str(), fleet.says("a").as_str()), ("", "WaitingForNode Reconciling"));
    fleet.node("n1").readiness = Readiness::Ready;
    fleet.decide();
    fleet.now += SignedDuration::from_secs(59);
    assert_eq!(fleet.decide(), [""; 0]);
    fleet.now += SignedDuration::from_secs(1);
    assert_eq!((fleet.settle_for_now().as_str(), fleet.says("a").as_str()), ("n2+n3", "Verified Ready"));
}

#[test]
fn no_hold_delays_ready() {
    let mut fleet = Fleet::of(1);
    fleet.apply("a", &level("1", STEPS));
    assert_eq!((fleet.settle_for_now().as_str(), fleet.says("a").as_str()), ("n1", "Verified Ready"));
}

#[test]
fn steps_hold_and_a_promotion_ends_only_the_hold_that_it_names() {
    let mut fleet = Fleet::of(8);
    fleet.apply("a", &level("1", STEPS));
    fleet.settle_for_now();
    fleet.promote("a");
    assert_eq!(fleet.settle_for_now(), "n2+n3");
    assert!(fleet.message("a").ends_with("NodeConfig a holds at step 1 of 2 until 1970-01-01T01:30:00Z"));
    // A node that goes starts no hold over, and none takes its place meanwhile.
    fleet.wait(29);
    fleet.remove("n3");
    assert_eq!(fleet.settle_for_now(), "");
    fleet.wait(1);
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n4+n5+n6+n7", "WaitingForPromotion Stalled"));
    fleet.promote("a");
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n8", "Verified Ready"));

    fleet.apply("a", &level("2", STEPS));
    assert_eq!(
        (fleet.settle().as_str(), fleet.says("a").as_str()),
        ("n1 n2+n4 n5+n6+n7", "WaitingForPromotion Stalled")
    );
}

#[test]
fn a_failure_after_the_commit_halts_the_revision_whatever_was_edited_before_it() {
    let mut fleet = established(3);
    fleet.apply("a", &level("2", ""));
    fleet.settle_for_now();
    fleet.apply("a", &level("2", "rollout: {maxUnavailable: 2}"));
    fleet.settle_for_now();
    fleet.fail_late("n1");
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "RolledBack Stalled"));
    assert_eq!((fleet.levels(), outcomes(&fleet)), (vec!["1"; 3], vec![Completed, Halted]));
}

#[test]
fn a_revert_takes_the_nodes_back_within_the_budget_and_an_edit_begins_again_where_it_failed() {
    let mut fleet = established(5);
    let spec = |retry: u8| level("2", &format!("rollout: {{maxUnavailable: 2, onFailure: Revert, retry: {retry}}}"));
    fleet.brittle.insert("n4".to_owned());
    fleet.apply("a", &spec(0));
    assert_eq!(fleet.settle(), "n1 n2+n3 n4+n5 n1+n2 n3+n5");
    assert_eq!((fleet.levels(), fleet.says("a").as_str()), (vec!["1"; 5], "RolledBack Stalled"));
    assert!(fleet.message("a").starts_with("the nodes are back on the last good revision; node n4: "));
    assert_eq!((&fleet.api.configs["a"].spec, outcomes(&fleet)), (&from_yaml(&spec(0)), vec![Completed, Reverted]));

    fleet.remove("n4");
    assert_eq!((fleet.settle().as_str(), outcomes(&fleet)), ("", vec![Completed, Reverted]));
    fleet.apply("a", &spec(1));
    assert_eq!((fleet.settle_for_now().as_str(), fleet.says("a").as_str()), ("n1", "Holding Reconciling"));
}

#[test]
fn a_revision_that_fails_just_after_its_last_node_is_not_the_last_good_one() {
    for (mut fleet, before) in [(established(3), "1"), (Fleet::of(3), "-")] {
        fleet.apply("a", &level("2", "rollout: {onFailure: Revert}"));
        fleet.settle();
        fleet.wait(5);
        fleet.fail_late("n3");
        assert_eq!((fleet.settle().as_str(), fleet.levels()), ("n1 n2", vec![before; 3]));
        fleet.join("n4");
        fleet.settle();
        assert_eq!((fleet.levels(), outcomes(&fleet).pop()), (vec![before; 4], Some(Reverted)));
    }
}

#[test]
fn nothing_is_reverted_for_another_node_configs_failure_or_to_settings_that_are_not_known() {
    let mut fleet = Fleet::of(3);
    fleet.apply("a", &level("1", "rollout: {onFailure: Revert}"));
    fleet.settle();
    fleet.apply("b", &format!("{{nodeSelector: {{}}, kubelet: {{args: {{b: '{POISON}'}}}}}}"));
    assert_eq!((fleet.settle().as_str(), fleet.levels()), ("n1", vec!["1"; 3]));

    let mut fleet = Fleet::of(3);
    fleet.apply("a", &level("1", "rollout: {steps: [{nodes: 2, promote: Manual}]}"));
    fleet.settle();
    fleet.brittle.insert("n2".to_owned());
    fleet.apply("a", &level("2", "rollout: {onFailure: Revert}"));
    assert_eq!((fleet.settle().as_str(), fleet.levels()), ("n1 n2", vec!["2", "1", "-"]));
    assert_eq!(outcomes(&fleet), [Superseded, Halted]);
}

#[test]
fn going_back_to_a_completed_revision_has_no_holds_and_is_at_once_for_nodes_that_are_down() {
    let mut fleet = established(4);
    fleet.apply("a", &level("2", ""));
    fleet.settle();
    ["n3", "n4"].into_iter().for_each(|node| fleet.node(node).readiness = Readiness::NotReady);
    fleet.apply("a", &level("1", "rollout: {steps: [{nodes: 1, promote: Manual}]}"));
    assert_eq!(fleet.settle_for_now(), "n3+n4");
    ["n3", "n4"].into_iter().for_each(|node| fleet.node(node).readiness = Readiness::Ready);
    assert_eq!((fleet.settle_for_now().as_str(), outcomes(&fleet)), ("n1 n2", vec![Completed; 3]));
}

#[test]
fn the_history_keeps_ten_revisions_and_no_edit_to_the_pace() {
    let mut fleet = Fleet::of(1);
    for number in 0..24 {
        fleet.apply("a", &level(&(number / 2).to_string(), &format!("rollout: {{retry: {number}}}")));
        fleet.settle();
    }
    let history = &fleet.api.configs["a"].status.as_ref().unwrap().history;
    assert_eq!(history.iter().map(|entry| entry.number).collect::<Vec<_>>(), Vec::from_iter(3..=12));
}

#[test]
fn a_check_that_cannot_be_evaluated_holds_the_rollout_and_undoes_nothing() {
    let mut fleet = established(4);
    fleet.apply("a", &level("2", &format!("rollout: {{canary: 0, maxUnavailable: 2, {CHECKED}}}")));
    fleet.verdict.insert("n1", Verdict::Unknown("no route".to_owned()));
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1+n2", "CheckNotPassed Reconciling"));
    fleet.wait(60);
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "CheckNotPassed Stalled"));
    assert!(fleet.message("a").contains("checks.prometheus[0] of NodeConfig a cannot be evaluated: no route"));
    fleet.verdict.clear();
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n3+n4", "Verified Ready"));
}

#[test]
fn a_check_that_breaks_has_its_nodes_put_back_within_the_budget_unless_it_failed_before() {
    let failing = Verdict::Fail("an alert fires".to_owned());
    let mut fleet = established(3);
    fleet.apply("a", &level("2", &format!("rollout: {{{CHECKED}}}")));
    fleet.settle();
    fleet.verdict.extend([("n1", failing.clone()), ("n2", failing.clone())]);
    assert_eq!(fleet.settle(), "");
    fleet.wait(1);
    assert_eq!((fleet.settle().as_str(), fleet.levels()), ("n1 n2", vec!["1", "1", "2"]));
    assert_eq!((fleet.says("a").as_str(), outcomes(&fleet)), ("RolledBack Stalled", vec![Completed, Halted]));

    let mut fleet = established(2);
    fleet.verdict.insert("n1", failing);
    fleet.apply("a", &level("2", &format!("rollout: {{{CHECKED}}}")));
    fleet.settle();
    fleet.wait(1);
    assert_eq!((fleet.settle().as_str(), fleet.levels()), ("", vec!["2", "1"]));
    assert_eq!(fleet.says("a"), "CheckNotPassed Reconciling");
}

#[test]
fn a_node_gets_a_new_pod_only_during_its_turn() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.api.states.values_mut().for_each(|state| state.answer.as_mut().unwrap().new_pod = Some("x".into()));
    let nodes = |fleet: &Fleet| Vec::from_iter(fleet.decide_on(&fleet.api).new_pods.into_values().map(|it| it.node));
    assert_eq!(nodes(&fleet), ["n1"]);
    fleet.wait(20);
    assert_eq!(nodes(&fleet), [""; 0]);
    fleet.say("n1", Reason::Verified);
    assert_eq!(nodes(&fleet), [""; 0]);
}

#[test]
fn a_node_whose_expression_fails_is_no_canary_and_holds_up_no_step() {
    let mut fleet = Fleet::of(3);
    fleet.apply("a", &level("1", "rollout: {steps: [{nodes: 100%, holdSeconds: 1}]}"));
    assert_eq!(fleet.decide(), ["n1"]);
    fleet.say("n1", Reason::NotComputed);
    for node in ["n2", "n3"] {
        assert_eq!(fleet.decide(), [node]);
        fleet.answer(node);
        fleet.decide();
        fleet.wait(2);
    }
    fleet.decide();
    let status = fleet.api.configs["a"].status.clone().unwrap();
    assert_eq!(
        (fleet.says("a").as_str(), status.ready, status.failed, status.halt),
        ("NotComputed Stalled", 2, 1, None)
    );
}

#[test]
fn new_content_is_a_new_revision_of_the_same_generation_and_a_node_that_joins_gets_the_old() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", "files: [{path: /etc/a, configMap: {name: m, key: k}, digest: old}]"));
    fleet.settle();
    fleet.wait(20);
    fleet.api.configs.get_mut("a").unwrap().spec.files[0].digest = Some("new".to_owned());
    assert_eq!(fleet.settle_for_now(), "n1");
    fleet.join("n3");
    fleet.settle_for_now();
    let digests =
        |fleet: &Fleet| Vec::from_iter(fleet.api.states.values().filter_map(|it| it.spec.files[0].digest.clone()));
    assert_eq!(digests(&fleet), ["new", "old", "old"]);
    fleet.settle();
    assert_eq!((digests(&fleet), outcomes(&fleet)), (vec!["new".to_owned(); 3], vec![Completed; 2]));
}
