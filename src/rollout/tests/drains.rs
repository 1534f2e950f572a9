//! What a drain may evict, and how one that cannot end comes to rest.

use super::*;

const SCRATCH: &str = "volumes: [{name: scratch, emptyDir: {}}, {name: logs, emptyDir: {}}]";
const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const ALLOWED: &str = "rollout: {drainOptions: {deleteEmptyDirData: true}}";

fn small(rest: &str) -> String {
    format!("{{nodeSelector: {{}}, kubelet: {{config: {{maxPods: 1}}}}, {rest}}}")
}

/// A node with two pods, which is one too many for `small`.
fn full(annotations: &str, spec: &str) -> Fleet {
    let mut fleet = Fleet::of(2);
    fleet.run("n1", "web", "", "");
    fleet.run("n1", "cache", &format!("annotations: {{{annotations}}}"), spec);
    fleet
}

#[test]
fn a_pod_that_would_lose_data_or_asks_to_stay_blocks_the_drain_before_any_cordon() {
    for (annotations, spec, rest, words) in [
        (String::new(), SCRATCH, "", "would lose the data in its volume scratch"),
        (String::new(), "volumes: [{name: claim, ephemeral: {}}]", "", "its volume claim"),
        (format!("{SAFE}-local-volumes: scratch"), SCRATCH, "", "its volume logs"),
        (format!("{SAFE}: 'false'"), "", ALLOWED, "safe-to-evict: \"false\""),
        (format!("{SAFE}: 'true', karpenter.sh/do-not-disrupt: 'true'"), "", ALLOWED, "do-not-disrupt"),
    ] {
        let mut fleet = full(&annotations, spec);
        fleet.guarded = vec!["n1"];
        fleet.apply("a", &small(rest));
        fleet.decide();
        fleet.answer("n1");
        for _ in 0..3 {
            fleet.cache = fleet.api.clone();
            let decision = fleet.decide_on(&fleet.api);
            assert!(decision.cordons.is_empty() && decision.specs.is_empty(), "{words}");
            fleet.write_the_rest(decision);
        }
        assert_eq!((fleet.says("a").as_str(), fleet.evicted.len()), ("DrainBlocked Stalled", 0));
        assert!(fleet.message("a").contains(words), "{}", fleet.message("a"));
    }
}

#[test]
fn the_option_or_the_pods_own_annotations_allow_it() {
    for (annotations, rest) in [
        (String::new(), ALLOWED),
        (format!("{SAFE}: 'true'"), ""),
        (format!("{SAFE}-local-volumes: 'scratch, logs', karpenter.sh/do-not-disrupt: 'false'"), ""),
    ] {
        let mut fleet = full(&annotations, SCRATCH);
        fleet.apply("a", &small(rest));
        fleet.settle();
        assert_eq!((fleet.says("a").as_str(), fleet.evicted.len(), fleet.cordoned()), ("Verified Ready", 2, vec![]));
    }
}

#[test]
fn a_blocked_drain_goes_on_by_itself_however_late_the_pod_is_moved() {
    let mut fleet = full("", SCRATCH);
    fleet.apply("a", &small(""));
    assert_eq!(fleet.settle(), "n1");
    fleet.wait(600);
    fleet.settle();
    fleet.pods.pop();
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1 n2", "Verified Ready"));
}

#[test]
fn only_the_node_configs_that_cause_a_drain_can_let_it_delete_data() {
    let mut fleet = full("", SCRATCH);
    fleet.apply("lax", &level("1", ALLOWED));
    fleet.apply("quiet", "{nodeSelector: {}, kubelet: {config: {podPidsLimit: 900}}}");
    fleet.settle();
    fleet.apply("a", &small(""));
    fleet.settle();
    fleet.apply("lax", &level("2", ALLOWED));
    fleet.settle();
    assert!(fleet.evicted.is_empty() && fleet.message("a").contains("deleteEmptyDirData in NodeConfig a."));
    fleet.apply("a", &small(ALLOWED));
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.evicted.len()), ("Verified Ready", 2));

    let mut fleet = full("", SCRATCH);
    fleet.apply("always", "{nodeSelector: {}, rollout: {drain: Always}}");
    fleet.settle();
    fleet.apply("lax", &level("1", ALLOWED));
    fleet.settle();
    assert!(fleet.evicted.is_empty() && fleet.message("lax").contains("in NodeConfig always."));
}

#[test]
fn a_drain_that_runs_out_of_time_lifts_its_cordon_and_stays_given_up_until_an_edit() {
    let mut fleet = Fleet { guarded: vec!["n1"], ..Fleet::of(2) };
    let spec = |retry: u8| level("1", &format!("rollout: {{drain: Always, retry: {retry}}}"));
    fleet.apply("a", &spec(0));
    fleet.settle();
    fleet.wait(9);
    assert_eq!((fleet.decide().len(), fleet.cordoned()), (0, vec!["n1"]));
    fleet.wait(2);
    fleet.settle();
    assert!(fleet.message("a").starts_with("node n1: the drain gave up after 600 s: pod web may not go"));

    // As after a change of leader.
    (fleet.drains, fleet.guarded) = Default::default();
    assert_eq!((fleet.settle().as_str(), fleet.cordoned()), ("", vec![]));
    assert_eq!(fleet.says("a"), "DrainBlocked Stalled");
    fleet.apply("a", &spec(1));
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.cordoned()), ("Verified Ready", vec![]));
}

#[test]
fn a_node_whose_agent_goes_during_its_drain_does_not_stay_cordoned() {
    let mut fleet = Fleet { guarded: vec!["n1"], ..Fleet::of(1) };
    fleet.apply("a", &level("1", "rollout: {drain: Always}"));
    fleet.settle();
    fleet.api.states.get_mut("n1").unwrap().answer.as_mut().unwrap().stopped_at = Some(fleet.now);
    fleet.guarded.clear();
    fleet.decide();
    fleet.wait(11);
    assert_eq!((fleet.decide().len(), fleet.cordoned()), (0, vec![]));
}

#[test]
fn a_pod_that_comes_straight_back_is_evicted_once() {
    let mut fleet = Fleet::of(1);
    (0..2).for_each(|_| _ = fleet.run("n1", "sticky", "", ""));
    fleet.apply("a", &small(""));
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.evicted.len(), fleet.cordoned()), ("DrainBlocked Stalled", 2, vec![]));
    assert!(fleet.message("a").contains("pod default/sticky came straight back"));

    fleet.apply("a", &level("1", "rollout: {drain: Always}"));
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.evicted.len()), ("Verified Ready", 4), "it is not in this one's way");
}
