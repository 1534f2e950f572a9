//! Changes that succeed.

use serde_json::json;

use crate::cluster::*;

/// The id and process of every running container, from containerd itself.
fn containers() -> [String; 2] {
    NODES.map(|node| sh(node, "ctr -n k8s.io tasks list | grep RUNNING | sort"))
}

#[test]
fn two_running_nodes_change_one_at_a_time_keep_their_pods_and_are_restored_on_deletion() {
    let _lab = fresh();
    start_pods(&NODES);
    let (running, original, history) = (containers(), NODES.map(files), History::begin());
    apply("workers", &format!(
        "{ALL}, kubelet: {{featureGates: {{KubeletCrashLoopBackOffMax: true}}, args: {{v: '3'}}, config: {{maxPods: 151}},
         cloudProvider: {{mode: External}}}}, rollout: {{migrationReadySeconds: 2}}"
    ));
    assert!(
        message(&reaches("nc/workers", "WaitingForCloudController")).contains("kube-system/cloud-controller-manager")
    );
    assert_eq!(history.turns(), "");
    lab("ccm start");
    assert!(message(&reaches("ncs/n2", "NotInitialized")).contains("kubectl taint node n2"));
    assert_eq!(condition(&reaches("nc/workers", "NotInitialized"), "Ready")["status"], "False");
    lab("kubectl taint nodes n1 n2 node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule");
    lab("kubectl wait nodeconfig/workers --for=condition=Ready --timeout=240s");
    assert_eq!(history.turns(), "+n1 -n1 +n2 -n2");
    for node in NODES {
        let (config, argv) = (configz(node), argv(node));
        assert_eq!(
            (&config["maxPods"], &config["featureGates"]),
            (&json!(151), &json!({"KubeletCrashLoopBackOffMax": true}))
        );
        assert!(
            ["--v=3", "--cloud-provider=external"].iter().all(|flag| argv.iter().any(|word| word == flag)),
            "{argv:?}"
        );
        let status = get(&format!("ncs/{node}"))["status"].take();
        assert_eq!(status["health"], json!(["process", "healthz", "containerManager", "lease", "pods", "identity"]));
        assert_eq!(status["settings"][3], json!({"name": "config.maxPods", "evidence": ["configz"]}));
    }
    let reasons = lab("kubectl get events --field-selector involvedObject.name=workers -o jsonpath={.items[*].reason}");
    assert!(reasons.contains("RollingOut") && reasons.contains("Verified"), "{reasons}");

    let history = History::begin();
    lab("kubectl delete nodeconfig/workers --timeout=240s");
    assert_eq!(history.turns(), "+n1 -n1 +n2 -n2");
    assert_eq!(NODES.map(|node| configz(node)["maxPods"].take()), [110, 110]);
    assert!(NODES.iter().all(|node| argv(node).contains(&"--cloud-provider=external".to_owned())));
    apply(
        "back",
        &format!("{ALL}, kubelet: {{cloudProvider: {{mode: None}}}}, rollout: {{maxUnavailable: 2, canary: 0}}"),
    );
    reaches("nc/back", "Verified");
    assert_eq!(NODES.map(files), original);
    assert_eq!(containers(), running);
    for (node, running) in NODES.iter().zip(&running) {
        let container = get(&format!("pod/on-{node}"))["status"]["containerStatuses"][0].take();
        assert!(running.contains(container["containerID"].as_str().unwrap().trim_start_matches("containerd://")));
        assert_eq!(container["restartCount"], 0);
    }
}

#[test]
fn a_node_that_already_complies_is_ready_with_the_same_kubelet_and_files() {
    let _lab = fresh();
    let before = (NODES.map(pid), NODES.map(files));
    // One from the config file, one from a flag, and two defaults.
    apply("same", &format!(
        "{ALL}, allowUnsafe: [containerRuntimeEndpoint], kubelet: {{config: {{cgroupDriver: systemd, containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
         maxPods: 110}}, featureGates: {{GracefulNodeShutdown: true}}, cloudProvider: {{mode: None}}}}"
    ));
    assert_eq!(reaches("nc/same", "Verified")["status"]["ready"], 2);
    assert_eq!((NODES.map(pid), NODES.map(files)), before);
}

#[test]
fn a_value_that_a_flag_overrides_is_not_ready_until_the_kubelet_has_it() {
    let _lab = fresh();
    prepare(
        "n1",
        "echo 'maxPods: 200' >>/var/lib/kubelet/config.yaml; echo KUBELET_EXTRA_ARGS=--max-pods=50 >/etc/default/kubelet",
    );
    assert_eq!(configz("n1")["maxPods"], 50);
    let kubelet: i64 = pid("n1").parse().unwrap();
    becomes("ncs/n1", "about this kubelet", |state| {
        let status = &state["status"];
        status["kubelet"]["pid"] == kubelet && status["inventory"].to_string().contains("healthzPort")
    });
    let before = writes_to_states();
    apply("pods", &format!("{N1}, kubelet: {{config: {{maxPods: 200}}}}"));
    lab("kubectl wait nodeconfig/pods --for=condition=Ready --timeout=240s");
    // The simulated agents rest on this number of writes.
    assert_eq!((configz("n1")["maxPods"].take(), writes_to_states() - before), (json!(200), 3));
}

#[test]
fn priorities_merge_and_a_relabelled_node_follows() {
    let _lab = fresh();
    let pool = "nodeSelector: {matchLabels: {pool: large}}";
    apply("low", &format!("{pool}, kubelet: {{config: {{maxPods: 120, podPidsLimit: 4000}}}}"));
    apply("high", &format!("{pool}, kubelet: {{args: {{max-pods: '130'}}}}"));
    reaches("nc/high", "NoMatchingNodes");
    let (original, other) = (files("n1"), pid("n2"));
    lab("kubectl label node n1 pool=large");
    assert!(message(&reaches("nc/low", "Conflict")).contains("args.max-pods in NodeConfig high"));
    assert_eq!(files("n1"), original);

    apply("high", &format!("{pool}, priority: 1, kubelet: {{args: {{max-pods: '130'}}}}"));
    let overridden = json!([{"setting": "config.maxPods", "by": "high", "nodes": 1}]);
    assert_eq!(reaches("nc/low", "Verified")["status"]["overridden"], overridden);
    assert_eq!([&configz("n1")["maxPods"], &configz("n1")["podPidsLimit"]], [130, 4000]);
    lab("kubectl label node n1 pool-");
    reaches("nc/low", "NoMatchingNodes");
    assert_eq!((files("n1"), configz("n1")["maxPods"].take(), pid("n2")), (original, json!(110), other));
}

#[test]
fn a_new_node_with_an_older_kubelet_converges_once_it_has_an_agent() {
    let _lab = fresh();
    apply(
        "new",
        "nodeSelector: {matchLabels: {kubernetes.io/hostname: n3}}, kubelet: {config: {evictionHard: {memory.available: 123Mi}}}",
    );
    lab("add n3 1.29.4");
    let waiting = reaches("nc/new", "AgentMissing");
    assert!(message(&waiting).starts_with("node n3: no agent has reported"));
    assert_eq!(condition(&waiting, "Ready")["status"], "False");
    let mut expected = configz("n3");

    load_agent("n3");
    reaches("nc/new", "Verified");
    expected["evictionHard"]["memory.available"] = "123Mi".into();
    assert_eq!(configz("n3"), expected, "only the declared value may move");
    lab("remove n3");
    assert_eq!(condition(&reaches("nc/new", "NoMatchingNodes"), "Ready")["status"], "True");
}
