use serde_json::{Value, json};

use crate::plan::kubelet::tests::Tree;
use crate::testing::settings;

const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";

/// As the platform does: each of its own files is written anew.
fn boot(node: &Tree, fixture: &str) {
    Tree::new(fixture, "1.33").disk.all().iter().for_each(|(path, text)| node.disk.set(path, text));
}

#[test]
fn every_kind_of_setting_outlasts_a_boot_and_needs_no_repair() {
    let kinds = [
        "args: {v: '5', node-labels: a=b}",
        "removeArgs: [node-labels]",
        "cloudProvider: {mode: None}",
        "featureGates: {NodeLogQuery: true, RotateKubeletServerCertificate: false}",
        "config: {maxPods: 71, evictionHard: {memory.available: 1Gi}, clusterDNS: [192.0.2.53]}",
        "config: {shutdownGracePeriod: 9s}",
        "config: {maxPods: null, clusterDNS: null}",
    ];
    for (fixture, version) in ["nodeadm", "nodeup"].into_iter().flat_map(|it| [(it, "1.29"), (it, "1.33")]) {
        for kubelet in kinds {
            let mut node = Tree::new(fixture, version);
            let original = node.disk.all();
            assert!(node.apply(kubelet).writes.keys().all(|path| !original.contains_key(path)), "{fixture}: {kubelet}");
            boot(&node, fixture);
            let again = node.apply(kubelet);
            assert!(again.writes.is_empty() && !again.restarts, "{fixture} {version}: {kubelet}");
            node.apply("{}");
            assert_eq!(node.disk.all(), original);
        }
    }
}

#[test]
fn what_the_platform_gives_at_the_next_boot_is_not_frozen_out() {
    let mut node = Tree::new("nodeadm", "1.33");
    let plan = node.apply("{args: {v: '5'}, config: {maxPods: 71}}");
    assert!(plan.writes.contains_key("/etc/kubernetes/kubelet/config.json.d/zz-nodeconfig.conf"));
    node.disk.replace(ENVIRONMENT, "192.0.2.8", "192.0.2.9");
    node.disk.replace("/etc/kubernetes/kubelet/config.json", "192.0.2.10", "192.0.2.11");
    assert_eq!(node.flag("node-ip").unwrap(), "192.0.2.9");
    assert_eq!((node.value(&["clusterDNS"]), node.value(&["maxPods"])), (json!(["192.0.2.11"]), json!(71)));
}

#[test]
fn an_edit_that_would_lapse_moves_without_a_restart() {
    let mut node = Tree::new("nodeadm", "1.33");
    let before = node.disk.text(ENVIRONMENT);
    let after = format!("{} --v=5\n", before.trim_end());
    node.disk.set(ENVIRONMENT, &after);
    node.owned.insert(
        ENVIRONMENT.into(),
        crate::plan::Edit { before: Some(before.clone().into()), after: Some(after.into()) },
    );
    assert!(!node.apply("args: {v: '5'}").restarts);
    assert_eq!((node.disk.text(ENVIRONMENT), node.flag("v").unwrap()), (before, "5".to_owned()));
}

#[test]
fn a_config_file_that_the_unit_writes_at_each_start_is_never_edited() {
    let mut node = Tree::new("kubeadm", "1.29");
    let writer = "[Service]\nExecStartPre=/bin/sh -c 'render /etc/template >/var/lib/kubelet/config.yaml'\n";
    node.disk.set("/etc/systemd/system/kubelet.service.d/20-render.conf", writer);
    node.apply("config: {podPidsLimit: 500}");
    assert_eq!(node.flag("pod-max-pids").unwrap(), "500");
    let refusal = node.try_apply(&settings("config: {shutdownGracePeriod: 9s}")).unwrap_err().to_string();
    assert!(refusal.contains("which kubelet.service writes anew at each start"), "{refusal}");
}

#[test]
fn k0s_gets_a_drop_in_or_flags_and_its_own_config_is_left_alone() {
    let mut node = Tree::new("k0s", "1.33");
    let plan = node.apply("config: {shutdownGracePeriod: 9s, clusterDomain: null}");
    assert!(plan.writes.keys().all(|path| path.starts_with("/etc/")));
    assert_eq!((node.value(&["shutdownGracePeriod"]), node.value(&["clusterDomain"])), (json!("9s"), Value::Null));

    let mut old = Tree::new("k0s", "1.29");
    old.apply("{config: {podPidsLimit: 500}, featureGates: {NodeLogQuery: true}, cloudProvider: {mode: None}}");
    let unit = old.disk.text("/etc/systemd/system/k0sworker.service");
    let extra =
        "\"--kubelet-extra-args=--max-pods=40 --feature-gates=NodeSwap=true,NodeLogQuery=true --pod-max-pids=500\"";
    assert!(unit.contains(extra) && !unit.contains("enable-cloud-provider"), "{unit}");
    let refusal = old.try_apply(&settings("removeArgs: [root-dir]")).unwrap_err().to_string();
    assert!(refusal.contains("one of k0s's own"), "{refusal}");
}
