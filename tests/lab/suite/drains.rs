//! What the defaults spare: a pod's data, a Service's endpoints, and nodes behind a mistake.

use serde_json::{Value, json};

use crate::cluster::*;

/// With the agent's pod, one more is too many.
fn room_for_one_pod(rollout: &str) -> String {
    format!("{N1}, kubelet: {{config: {{maxPods: 1}}}}, rollout: {{{rollout}}}")
}

/// The exit code and the text.
fn plan(name: &str, spec: &str) -> (Option<i32>, String) {
    let line = ["run", &std::env::var("NODECONFIG_BINARY").unwrap(), "plan", "-f", "-"];
    let output = attempt(&line, &format!("---\n{}", manifest(name, spec)));
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn an_empty_dir_survives_a_lower_max_pods_until_its_loss_is_allowed() {
    let _lab = fresh();
    lab("kubectl cordon n2");
    deploy("cache", 1, "volumes: [{name: scratch, emptyDir: {}}]", "volumeMounts: [{name: scratch, mountPath: /data}]");
    lab("kubectl uncordon n2");
    in_pod("deployment/cache", "echo precious >/data/file");
    let (kubelet, node) = (pid("n1"), versions("/api/v1/nodes?fieldSelector=metadata.name%3Dn1"));
    let cause = "would lose the data in its volume scratch";
    let (code, text) = plan("small", &room_for_one_pod(""));
    assert!(code == Some(1) && text.contains(cause), "{text}");

    apply("small", &room_for_one_pod(""));
    let blocked = stalls("small", "DrainBlocked");
    assert!(message(&blocked).contains(cause), "{}", message(&blocked));
    assert_eq!((in_pod("deployment/cache", "cat /data/file").as_str(), pid("n1")), ("precious", kubelet));
    assert!(!node().iter().any(is_cordoned));

    apply("small", &room_for_one_pod("drainOptions: {deleteEmptyDirData: true}"));
    reaches("nc/small", "Verified");
    assert_eq!(configz("n1")["maxPods"], 1);
}

#[test]
fn a_selector_typo_and_a_deleted_migration_restart_no_kubelet() {
    let _lab = fresh();
    let migration = "kubelet: {cloudProvider: {mode: External, controller: {wait: false}}},
                     services: [{name: helper, command: [/bin/sleep, '9999']}], rollout: {migrationReadySeconds: 2}";
    apply("cloud", &format!("{N1}, {migration}"));
    let moved = reaches("nc/cloud", "Verified|NotInitialized");
    assert_eq!(moved["status"]["firstMigratedNode"], "n1");
    let node = || (pid("n1"), files("n1"), sh("n1", "systemctl is-active helper; systemctl show -P MainPID helper"));
    let (before, history) = (node(), History::begin());

    let mistyped = format!("{}, {migration}", on("nl"));
    let (code, text) = plan("cloud", &mistyped);
    assert!(code == Some(1) && text.contains("would be refused: n1"), "{text}");
    apply("cloud", &mistyped);
    assert!(message(&stalls("cloud", "NoMatchingNodes")).contains("left as they are"));
    assert_eq!((node(), history.turns()), (before.clone(), String::new()));

    lab("kubectl delete nc/cloud --timeout=240s");
    let after = node();
    assert_eq!((after.0, after.2), (before.0, before.2));
    assert!(argv("n1").contains(&"--cloud-provider=external".to_owned()));

    apply("back", &format!("{N1}, kubelet: {{cloudProvider: {{mode: None}}}}"));
    reaches("nc/back", "Verified");
    assert!(!argv("n1").join(" ").contains("--cloud-provider"));
    sh("n1", "! systemctl -q is-active helper");
}

#[test]
fn a_services_endpoints_never_fall_below_their_budget_and_one_that_allows_nothing_stalls() {
    let _lab = fresh();
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
                 [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: shop}}}]}}";
    let probe = "readinessProbe: {tcpSocket: {host: 127.0.0.1, port: 10248}, periodSeconds: 2, successThreshold: 3}";
    deploy("shop", 2, apart, probe);
    create(
        "{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {clusterIP: None, selector: {app: shop}, ports: [{port: 80}]}}",
    );
    let budget = |pods: u8| {
        create(&format!(
            "{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: shop}},
              spec: {{minAvailable: {pods}, selector: {{matchLabels: {{app: shop}}}}}}}}"
        ));
        lab(&format!("kubectl wait pdb/shop --for=jsonpath={{.status.desiredHealthy}}={pods} --timeout=60s"));
    };
    let ready = |slice: &Value| {
        slice["endpoints"].as_array().into_iter().flatten().filter(|it| it["conditions"]["ready"] == true).count()
    };
    let both_serve = || {
        let slices = || get("endpointslices -l kubernetes.io/service-name=shop");
        eventually("two endpoints", || (ready(&slices()["items"][0]) == 2).then_some(()));
    };
    let spec = |pods: u8| {
        let rollout = "maxUnavailable: 100%, canary: 0, progressDeadlineSeconds: 10";
        format!("{ALL}, kubelet: {{config: {{maxPods: {pods}}}}}, rollout: {{{rollout}}}")
    };
    budget(2);
    both_serve();
    let (kubelets, slices) = (
        NODES.map(pid),
        versions(
            "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=kubernetes.io/service-name%3Dshop",
        ),
    );
    apply("pods", &spec(110));
    assert_eq!(reaches("nc/pods", "Verified")["status"]["ready"], json!(2), "a node that complies needs no budget");
    let (_, text) = plan("pods", &spec(146));
    assert!(text.contains("not Ready for a moment on n1: default/shop-"), "{text}");

    let history = History::begin();
    apply("pods", &spec(146));
    let stalled = stalls("pods", "WaitingForDisruptionBudget");
    assert!(message(&stalled).contains("PodDisruptionBudget default/shop can spare 0"), "{}", message(&stalled));
    assert_eq!(NODES.map(pid), kubelets);

    budget(1);
    reaches("nc/pods", "Verified");
    both_serve();
    assert!(["+n1 -n1 +n2 -n2", "+n2 -n2 +n1 -n1"].contains(&history.turns().as_str()), "{}", history.turns());
    assert_eq!(slices().iter().map(ready).min(), Some(1), "each restart takes one endpoint, and never both");
}

#[test]
fn a_cordon_that_somebody_takes_over_stays_and_only_their_own_word_to_an_autoscaler_with_it() {
    let _fleet = crate::controller::simulated::Fleet::start();
    deploy("held", 1, "nodeName: n1", "");
    lab("kubectl create pdb held --selector app=held --max-unavailable 0");
    lab("kubectl annotate node n1 karpenter.sh/do-not-disrupt=true");
    apply("small", &format!("{N1}, kubelet: {{config: {{maxPods: 1}}}}"));
    becomes("node/n1", "kept", |node| node["metadata"]["annotations"].to_string().contains("scale-down-disabled"));
    lab("kubectl annotate node n1 nodeconfig.dev/cordoned-");
    let node = becomes("node/n1", "let go", |node| !node["metadata"]["annotations"].to_string().contains("nodeconfig"));
    let annotations = &node["metadata"]["annotations"];
    assert!(is_cordoned(&node) && !annotations.to_string().contains("scale-down-disabled"), "{node}");
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
}
