//! Canaries and nodes that join, and what GitOps tools make of them.

use serde_json::json;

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

    add_guest("n3", "");
    lab("kubectl taint node n3 nodeconfig.dev/unverified=true:NoSchedule example.com/other=a:NoSchedule");
    load_agent("n3");
    reaches("ncs/n3", "Verified");
    let others = json!([{"key": "example.com/other", "value": "a", "effect": "NoSchedule"}]);
    eventually("the startup taint to go", || (get("node/n3")["spec"]["taints"] == others).then_some(()));
    assert_eq!(["n1", "n2", "n3"].map(|node| configz(node)["maxPods"].take()), [140; 3]);
    assert_eq!((history.turns().as_str(), pid("n2")), ("+n1 -n1 +n3 -n3", untouched));
    reaches("nc/pool", "RolledBack");
}
