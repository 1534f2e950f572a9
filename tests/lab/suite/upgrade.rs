//! An upgrade of nodeconfig itself, from the last release's own image and manifests.

use crate::cluster::*;

#[test]
fn at_length_an_upgrade_restarts_no_kubelet_and_a_later_deletion_gives_the_original_bytes() {
    let _lab = fresh();
    let released = std::env::var("NODECONFIG_RELEASED").expect("run this through `make upgrade-test`");
    let original = NODES.map(files);
    lab("kubectl delete --ignore-not-found -k deploy");
    NODES.iter().for_each(|node| _ = lab(&format!("load {node} {released}/target/nodeconfig-image.tar")));
    lab(&format!("kubectl apply --server-side -k {released}/deploy"));
    lab("kubectl wait crd --all --for=condition=Established");
    apply(
        "all",
        &format!(
            "{ALL}, allowUnsafe: [readOnlyPort], kubelet: {{args: {{v: '3'}}, removeArgs: [node-ip],
             featureGates: {{KubeletPSI: false}}, config: {{readOnlyPort: 10255, evictionHard: {{memory.available: 123Mi}}}}}}"
        ),
    );
    apply("one", &format!("{N1}, priority: 1, kubelet: {{args: {{v: '4'}}, config: {{maxPods: 99}}}}"));
    ["nc/all", "nc/one"].iter().for_each(|config| _ = reaches(config, "Verified"));
    assert!(get("ncs/n1")["status"]["agent"]["pod"].is_null(), "this is not the released agent");
    let kubelets_files = |node| files(node).lines().filter(|line| !line.contains("journal")).collect::<String>();
    // A new CRD ends every watch, so turns are counted by the releases.
    let standing = |node| (pid(node), kubelets_files(node), get(&format!("ncs/{node}"))["spec"]["release"].take());
    let before = NODES.map(standing);

    feed(&["deploy", &std::env::var("NODECONFIG_ARCHIVE").unwrap(), "n2"], "");
    for node in NODES {
        eventually("the new agent", || verified_anew(node)["status"]["agent"]["pod"].is_string().then_some(()));
    }
    ["nc/all", "nc/one"].iter().for_each(|config| _ = reaches(config, "Verified"));
    assert_eq!(NODES.map(standing), before);

    lab("kubectl delete nc --all --timeout=400s");
    assert_eq!(NODES.map(files), original);
}
