//! Helm 4's `--wait`, which reads a NodeConfig by kstatus.

use std::process::Output;

use crate::cluster::*;

#[test]
fn helm_waits_for_a_rollout_fails_with_a_bad_one_and_rolls_it_back() {
    let _lab = fresh();
    let (chart, original) = (tempfile::tempdir().unwrap(), NODES.map(files));
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: nodes, version: 1.0.0}").unwrap();
    let release = |config: &str, more: &[&str]| -> Output {
        let rollout = "rollout: {canarySeconds: 0, watchSeconds: 0, checks: {newPod: {enabled: false}}}";
        let text = manifest("pool", &format!("{ALL}, kubelet: {{config: {{ {config} }} }}, {rollout}"));
        std::fs::write(chart.path().join("templates/pool.yaml"), format!("# A NodeConfig.\n{text}")).unwrap();
        let line = ["helm", "upgrade", "--install", "nodes", chart.path().to_str().unwrap(), "--wait", "--timeout=10m"];
        attempt(&[&line, more].concat(), "")
    };
    let is_rolled_out = |pods: u8| {
        assert!(has_reason(&get("nc/pool"), "Verified"), "{}", message(&get("nc/pool")));
        assert_eq!(NODES.map(|node| configz(node)["maxPods"].take()), [pods; 2]);
    };

    // The second begins beside a `Ready` that is about the first.
    for pods in [141, 142] {
        let output = release(&format!("maxPods: {pods}"), &[]);
        assert!(output.status.success(), "{output:?}");
        is_rolled_out(pods);
    }

    let output = release(&format!("maxPods: 143, {FATAL}"), &["--rollback-on-failure"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("status: Failed") && said.contains(FATAL_WORDS), "{said}");
    assert!(said.contains("has been rolled back") && !said.contains("deadline exceeded"), "{said}");
    is_rolled_out(142);

    lab("helm uninstall nodes --wait --timeout=5m");
    assert_eq!(NODES.map(files), original);
}
