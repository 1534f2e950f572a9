//! The Helm chart, in place of the lab's own installation.

mod admission;
mod host_process;
mod images;
mod waits;

use crate::cluster::*;
use crate::commands::text;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn helm(line: &str) {
    lab(&format!("helm {line} --namespace nodeconfig-helm --wait --timeout 5m"));
}

#[test]
fn helm_installs_to_observe_upgrades_during_a_rollout_and_uninstalls() {
    let _lab = fresh();
    start_pods(&NODES);
    let containers =
        || NODES.map(|node| get(&format!("pod/on-{node}"))["status"]["containerStatuses"][0]["containerID"].take());
    let (pods, pids, original) = (containers(), NODES.map(pid), NODES.map(files));
    lab("kubectl delete --ignore-not-found -k deploy");
    let chart = concat!("chart deploy/helm --set image=localhost/nodeconfig:", env!("CARGO_PKG_VERSION"));
    helm(&format!("install {chart},observeOnly=true --create-namespace"));
    NODES.iter().for_each(|node| _ = reaches(&format!("ncs/{node}"), "Unmanaged"));
    assert!(text("audit", "", 0).ends_with("Unknown: 0.\n"));
    let spec = |pods: u8| format!("{ALL}, kubelet: {{config: {{maxPods: {pods}}}}}, rollout: {{minReadySeconds: 10}}");
    apply("pods", &spec(146));
    assert!(message(&reaches("nc/pods", "Refused")).contains("only observes"));
    assert_eq!((NODES.map(pid), NODES.map(files)), (pids, original.clone()));
    lab("kubectl delete nc pods --timeout=120s");

    helm(&format!("upgrade {chart}"));
    let history = History::begin();
    apply("pods", &spec(147));
    reaches("nc/pods", "RollingOut");
    helm(&format!("upgrade {chart},log.format=json"));
    reaches("nc/pods", "Verified");
    // A node whose agent is being replaced lets the other go first.
    let turns = history.turns();
    assert!(["+n1 -n1 +n2 -n2", "+n2 -n2 +n1 -n1"].contains(&turns.as_str()), "{turns}");
    assert_eq!(NODES.map(|node| configz(node)["maxPods"].take()), [147; 2]);

    lab("kubectl delete nc pods --timeout=240s");
    helm("uninstall chart");
    lab("kubectl get crd nodeconfigs.nodeconfig.dev");
    lab("kubectl wait nodes --all --for=condition=Ready --timeout=60s");
    assert_eq!((containers(), NODES.map(files)), (pods, original));
}
