//! Two controllers, and what may befall them.

use std::process::Stdio;

use serde_json::Value;

use super::simulated::Fleet;
use super::{CONTROLLERS, start};
use crate::cluster::*;

fn lease() -> Value {
    get("-n nodeconfig-system lease/nodeconfig-controller")
}

fn holder() -> String {
    lease()["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned()
}

/// Its place among the controllers.
fn number_of(holder: &str) -> usize {
    CONTROLLERS.iter().position(|(name, _)| holder.starts_with(name)).unwrap()
}

fn signal(holder: &str, signal: &str) {
    lab(&format!("signal {} {signal}", CONTROLLERS[number_of(holder)].0));
}

fn successor(old: &str) -> String {
    eventually("another leader", || Some(holder()).filter(|new| new != old && !new.is_empty()))
}

fn log(holder: &str) -> String {
    lab_file(&format!("{}.log", CONTROLLERS[number_of(holder)].0))
}

fn page(holder: &str, path: &str) -> String {
    lab(&format!("run curl -fs 127.0.0.1:{}{path}", CONTROLLERS[number_of(holder)].1))
}

fn begin_rollout(pods: u8) {
    apply(
        "pods",
        &format!("{ALL}, kubelet: {{config: {{maxPods: {pods}}}}}, rollout: {{canary: 0, minReadySeconds: 5}}"),
    );
    reaches("ncs/n1", "RollingOut");
}

#[test]
fn a_rollout_outlives_a_leader_that_is_killed_and_one_that_wakes_up_deposed() {
    let _fleet = Fleet::start();
    start(1);
    let (first, history) = (successor(""), History::begin());
    begin_rollout(143);
    signal(&first, "KILL");
    reaches("nc/pods", "Verified");
    let second = successor(&first);
    assert_eq!(history.turns(), "+n1 -n1 +n2 -n2");
    assert!(page(&second, "/metrics").contains("nodeconfig_nodes{name=\"pods\",state=\"ready\"} 2"));
    let has_nothing_to_fence = || lease()["metadata"]["annotations"]["nodeconfig.dev/releasing"].is_null();
    eventually("the Lease to name no node", || has_nothing_to_fence().then_some(()));

    start(number_of(&first));
    let history = History::begin();
    begin_rollout(144);
    signal(&second, "STOP");
    let released = log(&second).matches("released").count();
    let third = successor(&second);
    signal(&second, "CONT");
    reaches("nc/pods", "Verified");
    assert_eq!(history.turns(), "+n1 -n1 +n2 -n2");
    assert!(log(&second).ends_with("standing by"), "{}", log(&second));
    assert_eq!((log(&second).matches("released").count(), page(&second, "/readyz").as_str()), (released, "ok"));
    assert!(page(&second, "/metrics").contains("nodeconfig_leader 0"));

    let script = "timeout 3 \"$0\" controller --log-format json 2>&1; true";
    let line = feed(&["run", "sh", "-c", script, &std::env::var("NODECONFIG_BINARY").unwrap()], "");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["level"], "INFO");

    let line =
        "kubectl get --raw /apis/coordination.k8s.io/v1/namespaces/nodeconfig-system/leases?watch=1&timeoutSeconds=5";
    std::thread::scope(|scope| {
        let versions = scope.spawn(|| lab(line));
        std::thread::sleep(std::time::Duration::from_secs(2));
        signal(&third, "TERM");
        let has_resigned = |version: &str| !version.contains("\"holderIdentity\"");
        assert!(versions.join().unwrap().lines().any(has_resigned));
    });
    successor(&third);
}

#[test]
fn a_release_that_a_deposed_leader_had_on_its_way_fails() {
    let _fleet = Fleet::start();
    let old = successor("");
    signal(&old, "STOP");
    // As if it had been stopped between announcing n1 and releasing it, and its Lease had run out.
    let release = |node: &str| {
        let version = get(&format!("ncs/{node}"))["metadata"]["resourceVersion"].take();
        let patch = serde_json::json!({"metadata": {"resourceVersion": version}, "spec": {"release": 1}}).to_string();
        let object = format!("ncs/{node}");
        move || attempt(&["kubectl", "patch", &object, "--type=merge", "--dry-run=server", "-p", &patch], "")
    };
    let [announced, other] = NODES.map(release);
    assert!(announced().status.success());
    let lapse = r#"{"metadata":{"annotations":{"nodeconfig.dev/releasing":"n1"}},"spec":{"holderIdentity":null}}"#;
    lab(&format!("kubectl -n nodeconfig-system patch lease/nodeconfig-controller --type=merge -p {lapse}"));

    start(1);
    apply("nothing", "nodeSelector: {matchLabels: {pool: none}}");
    reaches("nc/nothing", "NoMatchingNodes");
    assert!(String::from_utf8_lossy(&announced().stderr).contains("the object has been modified"));
    assert!(other().status.success(), "only the announced nodes are written");
}

#[test]
fn a_rollout_outlives_an_api_restart_lost_watches_and_throttling() {
    const JAIL: &str = "{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: jail},
      spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: jail},
 spec: {matchingPrecedence: 2, priorityLevelConfiguration: {name: jail}, rules: [{
   subjects: [{kind: ServiceAccount, serviceAccount: {name: nodeconfig-controller, namespace: nodeconfig-system}}],
   resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*'], clusterScope: true}]}]}}";
    let fleet = Fleet::start();
    let leader = successor("");
    let count = |words: &str| log(&leader).matches(words).count();
    let (expired, throttled) = (count("too old resource version"), count("429"));
    create(JAIL);
    // A new API server has no history, so watches that resume get 410 Gone.
    lab("api stop");
    lab("api start");
    // Even a level with no seat serves one request at a time, so one whose body never comes takes that place.
    let line = "kubectl --as system:serviceaccount:nodeconfig-system:nodeconfig-controller \
                create --raw /apis/nodeconfig.dev/v1alpha1/nodeconfigstates -f -";
    let mut slow = command(&line.split(' ').collect::<Vec<_>>());
    let mut slow = slow.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    apply("pods", &format!("{N1}, kubelet: {{config: {{maxPods: 145}}}}"));
    eventually("throttling", || (count("429") > throttled).then_some(()));
    slow.wait().unwrap();
    lab("kubectl delete flowschema/jail prioritylevelconfiguration/jail");
    reaches("nc/pods", "Verified");
    assert_eq!(fleet.config("n1")["maxPods"], 145);
    assert!(count("too old resource version") > expired, "{}", log(&leader));
}
