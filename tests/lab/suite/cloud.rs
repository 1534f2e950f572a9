//! A real in-tree provider: vSphere's, in a 1.24 kubelet, which needs no cloud behind it.

use serde_json::{Value, json};

use crate::cluster::*;

fn identity() -> Value {
    // This kubelet says NotReady for a moment at any start, and the taint for that outlasts it.
    let node = eventually("no taint", || Some(get("node/n3")).filter(|node| node["spec"]["taints"].is_null()));
    let pod = get("pod/on-n3");
    let container = &pod["status"]["containerStatuses"][0];
    let tasks = sh("n3", "ctr -n k8s.io tasks list | grep RUNNING | sort");
    json!([
        node["metadata"]["uid"],
        node["spec"],
        node["status"]["addresses"],
        container["containerID"],
        container["restartCount"],
        tasks
    ])
}

#[test]
fn an_in_tree_node_moves_to_external_and_back_as_the_same_node_with_its_pods() {
    let _lab = fresh();
    lab("ccm start");
    add_node("n3", " 1.24.3 vsphere");
    start_pods(&["n3"]);
    let (before, original, flags) = (identity(), files("n3"), argv("n3"));
    assert!(before[1]["providerID"].as_str().unwrap().starts_with("vsphere://42"), "{before}");
    let provider = |provider: &str| {
        apply(
            "cloud",
            &format!(
                "nodeSelector: {{matchLabels: {{kubernetes.io/hostname: n3}}}}, kubelet: {{cloudProvider: {provider}}},
                 rollout: {{migrationReadySeconds: 2}}"
            ),
        );
        reaches("nc/cloud", "Verified|RolledBack|Refused")
    };

    let moved = provider("{mode: External, name: vsphere}");
    assert_eq!(message(&moved), "1 of 1 nodes verified");
    assert!(moved["status"]["warnings"][0].as_str().unwrap().contains("csi.vsphere.vmware.com"), "{moved}");
    let line = argv("n3").join(" ");
    assert!(line.contains("--cloud-provider=external") && line.contains("--node-ip=192.0.2.13"), "{line}");
    assert!(get("ncs/n3")["status"]["health"].as_array().unwrap().contains(&json!("identity")));
    assert_eq!(identity(), before);

    assert_eq!(message(&provider("{mode: InTree, name: vsphere}")), "1 of 1 nodes verified");
    assert_eq!((identity(), argv("n3"), files("n3")), (before, flags, original));
}
