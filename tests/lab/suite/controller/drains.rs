//! Cordons and evictions, through the real Eviction API.

use super::simulated::Fleet;
use crate::cluster::*;

fn room_for_one_pod(rollout: &str) -> String {
    format!("{N1}, kubelet: {{config: {{maxPods: 1}}}}, rollout: {{{rollout}}}")
}

#[test]
fn a_pod_is_evicted_only_once_its_data_may_go_and_its_budget_allows_it() {
    let fleet = Fleet::start();
    lab("kubectl cordon n2");
    deploy("cache", 1, "volumes: [{name: scratch, emptyDir: {}}]", "");
    lab("kubectl create pdb cache --selector app=cache --min-available 1");
    lab("kubectl uncordon n2");
    let nodes = || lab("kubectl get pods -l app=cache -o jsonpath={.items[*].spec.nodeName}");

    apply("small", &room_for_one_pod(""));
    assert!(message(&stalls("small", "DrainBlocked")).contains("would lose the data in its volume scratch"));
    assert!(!is_cordoned(&get("node/n1")));

    apply("small", &room_for_one_pod("drainOptions: {deleteEmptyDirData: true}"));
    assert!(message(&reaches("nc/small", "DrainBlocked")).contains("cannot be evicted"));
    assert_eq!((is_cordoned(&get("node/n1")), nodes().as_str(), fleet.restarts("n1").len()), (true, "n1", 0));
    let annotations = || get("node/n1")["metadata"]["annotations"].take();
    assert_eq!(annotations()["cluster-autoscaler.kubernetes.io/scale-down-disabled"], "true");
    assert_eq!(annotations()["karpenter.sh/do-not-disrupt"], "true");

    lab("kubectl delete pdb cache");
    reaches("nc/small", "Verified");
    becomes("node/n1", "uncordoned", |node| !is_cordoned(node));
    assert_eq!((nodes().as_str(), fleet.restarts("n1").len()), ("n2", 1));
    assert!(["autoscaler", "karpenter", "nodeconfig"].iter().all(|it| !annotations().to_string().contains(it)));
}

#[test]
fn a_drain_that_cannot_end_says_so_and_lifts_its_cordon() {
    let fleet = Fleet::start();
    deploy("sticky", 1, "nodeName: n1", "");
    lab("kubectl create pdb sticky --selector app=sticky --max-unavailable 0");
    let gives_up = |rollout: &str, cause: &str| {
        apply("small", &room_for_one_pod(rollout));
        let blocked = stalls("small", "DrainBlocked");
        assert!(message(&blocked).contains("the drain gave up") && message(&blocked).contains(cause), "{blocked}");
        becomes("node/n1", "uncordoned", |node| !is_cordoned(node));
    };
    gives_up("drainOptions: {timeoutSeconds: 10}", "cannot be evicted");

    lab("kubectl delete pdb sticky");
    let pods = versions("/api/v1/namespaces/default/pods?labelSelector=app%3Dsticky");
    gives_up("", "came straight back");
    let mut evicted = pods();
    evicted.retain(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    evicted.dedup_by_key(|pod| pod["metadata"]["uid"].clone());
    assert_eq!((evicted.len(), fleet.restarts("n1").len()), (1, 0));
}
