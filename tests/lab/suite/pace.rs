//! Canaries, windows, pauses and nodes that join, and what GitOps tools make of each.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::argocd::health;
use crate::cluster::*;

#[test]
fn a_canary_that_fails_stops_everything_and_a_new_node_gets_the_last_good_settings() {
    let _lab = fresh();
    let spec = |config: &str| {
        format!("{ALL}, kubelet: {{config: {{{config}}}}}, rollout: {{maxUnavailable: 100%, maxFailures: 100%}}")
    };
    apply("pool", &spec("maxPods: 140"));
    assert_eq!(health(&reaches("nc/pool", "Verified")), "Healthy");
    let (untouched, history) = (pid("n2"), History::begin());
    apply("pool", &spec(&format!("maxPods: 141, {FATAL}")));
    let halted = reaches("nc/pool", "RolledBack");
    assert_eq!((&halted["status"]["halt"]["node"], health(&halted).as_str()), (&json!("n1"), "Degraded"));

    let _n3 = Guest::add("n3", "");
    lab("kubectl taint node n3 nodeconfig.dev/unverified=true:NoSchedule example.com/other=a:NoSchedule");
    load_agent("n3");
    reaches("ncs/n3", "Verified");
    let others = json!([{"key": "example.com/other", "value": "a", "effect": "NoSchedule"}]);
    eventually("the startup taint to go", || (get("node/n3")["spec"]["taints"] == others).then_some(()));
    assert_eq!(["n1", "n2", "n3"].map(|node| configz(node)["maxPods"].take()), [140; 3]);
    assert_eq!((history.turns().as_str(), pid("n2")), ("+n1 -n1 +n3 -n3", untouched));
    reaches("nc/pool", "RolledBack");
}

#[test]
fn a_pause_and_a_window_are_waited_for_and_a_node_costs_three_writes() {
    let _lab = fresh();
    let (history, spec) = (History::begin(), format!("{N1}, kubelet: {{config: {{maxPods: 142}}}}"));
    apply("nightly", "nodeSelector: {matchLabels: {pool: none}}");
    assert_eq!(health(&reaches("nc/nightly", "NoMatchingNodes")), "Degraded");
    apply("nightly", "nodeSelector: {matchLabels: {pool: none}}, allowEmpty: true");
    assert_eq!(health(&reaches("nc/nightly", "NoMatchingNodes")), "Healthy");
    lab("kubectl wait nodeconfig/nightly --for=condition=Ready --timeout=10s");
    apply("nightly", &format!("{spec}, suspend: true"));
    assert_eq!(health(&reaches("nc/nightly", "Suspended")), "Suspended");

    let opening = Timestamp::from_second((Timestamp::now().as_second() + 80) / 60 * 60).unwrap();
    let schedule = (opening + SignedDuration::from_mins(5 * 60 + 30)).strftime("%-M %-H * * *");
    let window = format!("{{schedule: '{schedule}', duration: 1h, timeZone: Asia/Kolkata}}");
    apply("nightly", &format!("{spec}, rollout: {{windows: [{window}]}}"));
    let waiting = reaches("nc/nightly", "WaitingForWindow");
    assert!(message(&waiting).ends_with(&format!("opens at {opening}")), "{}", message(&waiting));
    assert_eq!((health(&waiting).as_str(), history.turns().as_str()), ("Suspended", ""));

    let before = writes_to_states();
    assert_eq!(health(&reaches("nc/nightly", "RollingOut")), "Progressing");
    reaches("nc/nightly", "Verified");
    let released: Timestamp = get("ncs/n1")["spec"]["updatedAt"].as_str().unwrap().parse().unwrap();
    assert!(released >= opening, "released at {released}");
    // The fleet benchmark's simulated agents rest on this number.
    assert_eq!((configz("n1")["maxPods"].take(), writes_to_states() - before), (json!(142), 3));
}

fn writes_to_states() -> usize {
    let script = r#"grep -c '"resource":"nodeconfigstates"' "$(dirname "$KUBECONFIG")/audit.log""#;
    feed(&["run", "sh", "-c", script], "").parse().unwrap()
}

#[test]
fn two_managers_share_a_spec_and_an_old_ready_never_passes_for_a_new_one() {
    let _lab = fresh();
    let apply_as = |manager: &str, spec: &str| -> Value {
        let line = ["kubectl", "apply", "--server-side", "--field-manager", manager, "-o", "json", "-f", "-"];
        serde_json::from_str(&feed(&line, &format!("---\n{}", manifest("shared", spec)))).unwrap()
    };
    let created = apply_as("platform", &format!("{N1}, kubelet: {{config: {{maxPods: 110}}}}"));
    assert_eq!(health(&created), "Progressing");
    reaches("nc/shared", "Verified");
    let edited = apply_as("team", "kubelet: {config: {podPidsLimit: 4001}}, rollout: {canary: 0}");
    assert_eq!(health(&edited), "Progressing");
    lab("kubectl wait nodeconfig/shared --for=condition=Ready --timeout=240s");
    assert_eq!(configz("n1")["podPidsLimit"], 4001);

    let config = get("nc/shared --show-managed-fields");
    assert_eq!(config["spec"]["kubelet"]["config"], json!({"maxPods": 110, "podPidsLimit": 4001}));
    let managers = config["metadata"]["managedFields"].as_array().unwrap().iter();
    let mut owners: Vec<_> =
        managers.filter(|it| !it["fieldsV1"]["f:spec"].is_null()).map(|it| &it["manager"]).collect();
    owners.sort_by_key(|manager| manager.as_str());
    assert_eq!(owners, ["platform", "team"]);
    assert_eq!(config["metadata"]["generation"], 2);
}
