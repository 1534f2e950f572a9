//! Windows, pauses and field managers, and what GitOps tools make of each.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::simulated::Fleet;
use crate::argocd::health;
use crate::cluster::*;

#[test]
fn a_pause_and_a_window_are_waited_for() {
    let fleet = Fleet::start();
    let (history, spec) = (History::begin(), format!("{N1}, kubelet: {{config: {{maxPods: 142}}}}"));
    apply("nightly", "nodeSelector: {matchLabels: {pool: none}}");
    assert_eq!(health(&reaches("nc/nightly", "NoMatchingNodes")), "Degraded");
    apply("nightly", "nodeSelector: {matchLabels: {pool: none}}, allowEmpty: true");
    assert_eq!(health(&reaches("nc/nightly", "NoMatchingNodes")), "Healthy");
    lab("kubectl wait nodeconfig/nightly --for=condition=Ready --timeout=10s");
    apply("nightly", &format!("{spec}, suspend: true"));
    assert_eq!(health(&reaches("nc/nightly", "Suspended")), "Suspended");

    let opening = Timestamp::from_second((Timestamp::now().as_second() + 65) / 60 * 60).unwrap();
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
    assert_eq!((fleet.config("n1")["maxPods"].take(), writes_to_states() - before), (json!(142), 3));
}

#[test]
fn two_managers_share_a_spec_and_an_old_ready_never_passes_for_a_new_one() {
    let fleet = Fleet::start();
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
    assert_eq!(fleet.config("n1")["podPidsLimit"], 4001);

    let config = get("nc/shared --show-managed-fields");
    assert_eq!(config["spec"]["kubelet"]["config"], json!({"maxPods": 110, "podPidsLimit": 4001}));
    let managers = config["metadata"]["managedFields"].as_array().unwrap().iter();
    let mut owners: Vec<_> =
        managers.filter(|it| !it["fieldsV1"]["f:spec"].is_null()).map(|it| &it["manager"]).collect();
    owners.sort_by_key(|manager| manager.as_str());
    assert_eq!(owners, ["platform", "team"]);
    assert_eq!(config["metadata"]["generation"], 2);
}
