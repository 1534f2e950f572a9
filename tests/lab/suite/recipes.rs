//! The effects of recipes in `config/`. `files.rs`, `managers.rs` and `shutdown.rs` have the others.

use serde_json::{Value, json};

use crate::cluster::*;

/// The controls that n1 fails, and what shows that.
fn failed_controls() -> Vec<String> {
    let binary = std::env::var("NODECONFIG_BINARY").unwrap();
    let report = feed(&["run", &binary, "audit", "--cis", "-l", "kubernetes.io/hostname=n1", "-o", "json"], "");
    let controls = serde_json::from_str::<Value>(&report).unwrap()["controls"].take();
    assert_eq!(controls.as_array().unwrap().len(), 13);
    let failed = controls.as_array().unwrap().iter().filter(|it| it["passes"] == false);
    failed.map(|it| format!("{} {}", it["control"], it["evidence"]).replace('"', "")).collect()
}

#[test]
fn the_cis_recipe_closes_the_kubelet_and_the_swap_recipe_lets_a_pod_swap() {
    let _lab = fresh();
    prepare("n1", "echo 'KUBELET_EXTRA_ARGS=--anonymous-auth=true --read-only-port=10255' >/etc/default/kubelet");
    let original = files("n1");
    let answers = || {
        let asked = [
            "https://127.0.0.1:10250/pods",
            "127.0.0.1:10255/pods",
            "--http1.1 --tls-max 1.2 --ciphers ECDHE-RSA-AES128-SHA https://127.0.0.1:10250/pods",
        ];
        asked.map(|what| sh("n1", &format!("curl -sko /dev/null -w '%{{http_code}}' {what} || true")))
    };
    assert_eq!(answers(), ["403", "200", "403"]);
    eventually("the audit", || failed_controls().contains(&"4.2.1 configz".to_owned()).then_some(()));
    apply_recipe("cis", &[]);
    verified("cis");
    assert_eq!(answers(), ["401", "000", "000"]);
    eventually("the audit", || (failed_controls() == ["4.2.9 configz"]).then_some(()));

    sh("n1", "dd if=/dev/zero of=/swap bs=1M count=64; chmod 600 /swap; busybox mkswap /swap; swapon /swap");
    apply_recipe("swap", &[]);
    verified("swap");
    deploy("burstable", 1, "nodeName: n1", "resources: {requests: {memory: 512Mi}}");
    let limit = in_pod("deployment/burstable", "cat /sys/fs/cgroup/memory.swap.max");
    assert!((10 << 20..20 << 20).contains(&limit.parse::<u64>().unwrap()), "{limit}");
    assert!(sh("n1", "cat /sys/fs/cgroup/kubepods.slice/*burstable*/*pod*.slice/pids.max").contains("16384"));

    sh("n1", "swapoff /swap");
    lab("kubectl delete nc --all --timeout=240s");
    assert_eq!(files("n1"), original);
}

#[test]
fn reservations_follow_a_resize_and_a_node_whose_expression_fails_stops_no_other() {
    let _lab = fresh();
    let original = files("n1");
    let has_cpu = |amount: &str| becomes("node/n1", amount, |node| node["status"]["allocatable"]["cpu"] == amount);
    apply_recipe("reservations", &[]);
    verified("reservations");
    has_cpu("940m");
    resize("n1", 2);
    has_cpu("1930m");

    // n1 is the canary.
    lab("kubectl annotate node n2 example.com/pids=900");
    let limit = r#"kubelet: {computed: {config: {podPidsLimit: "int(node.annotations['example.com/pids'])"}}}"#;
    apply("pids", &format!("{ALL}, {limit}"));
    let config =
        becomes("nc/pids", "on n2", |config| config["status"]["ready"] == 1 && has_reason(config, "NotComputed"));
    assert!(message(&config).contains("n1") && message(&config).contains("example.com/pids"), "{}", message(&config));
    assert_eq!(configz("n2")["podPidsLimit"], json!(900));
    lab("kubectl annotate node n1 example.com/pids=800");
    reaches("nc/pids", "Verified");
    assert_eq!(configz("n1")["podPidsLimit"], json!(800));

    lab("kubectl delete nc --all --timeout=240s");
    assert_eq!(files("n1"), original);
}
