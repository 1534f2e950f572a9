//! Changes that are wrong.

use crate::cluster::*;

#[test]
fn a_setting_that_ends_the_kubelet_is_rolled_back_and_halts_the_rollout_until_it_is_corrected() {
    let _lab = fresh();
    let (original, untouched, history) = (NODES.map(files), pid("n2"), History::begin());
    let own_words = FATAL_WORDS;
    apply("risky", &format!("{ALL}, kubelet: {{config: {{{FATAL}}}}}"));
    let config = reaches("nc/risky", "RolledBack");
    assert_eq!(condition(&config, "Stalled")["status"], "True");
    assert!(message(&config).starts_with("node n1: ") && message(&config).contains(own_words), "{}", message(&config));
    eventually("an Event", || {
        lab("kubectl get events --field-selector reason=RolledBack").contains(own_words).then_some(())
    });
    assert_eq!(configz("n1")["port"], 10250);
    assert_eq!((NODES.map(files), pid("n2"), history.turns().as_str()), (original, untouched, "+n1 -n1"));

    apply("risky", &format!("{ALL}, kubelet: {{config: {{imageGCHighThresholdPercent: 90}}}}"));
    reaches("nc/risky", "Verified");
    assert_eq!(NODES.map(|node| configz(node)["imageGCHighThresholdPercent"].take()), [90, 90]);
}

#[test]
fn a_broken_file_on_the_node_is_refused_by_name_until_it_is_mended() {
    let _lab = fresh();
    let kubelet = pid("n1");
    sh("n1", "echo 'oops: [' >>/var/lib/kubelet/config.yaml");
    let damaged = files("n1");
    apply("broken", &format!("{N1}, kubelet: {{config: {{maxPods: 111}}}}"));
    let config = reaches("nc/broken", "Refused");
    assert!(message(&config).contains("/var/lib/kubelet/config.yaml: not valid YAML"), "{}", message(&config));
    assert_eq!((files("n1"), pid("n1")), (damaged, kubelet));

    sh("n1", "sed -i '$d' /var/lib/kubelet/config.yaml");
    reaches("nc/broken", "Verified");
}

/// What turns on the Node, the host or a permission, and so is beyond `differential`. Each with what the message says.
const HARMFUL: [(&str, &str); 11] = [
    ("args: {node-labels: pool=gpu}", "kubectl label node n1 --overwrite pool=gpu"),
    ("args: {register-with-taints: 'gpu=yes:NoSchedule'}", "kubectl taint node n1"),
    ("args: {hostname-override: worker-1}", "another Node"),
    ("args: {root-dir: /data/kubelet}", "strands"),
    ("removeArgs: [kubeconfig]", "allowUnsafe"),
    ("cloudProvider: {mode: InTree, name: gce}", "ended with 1.30"),
    ("config: {systemReserved: {memory: 64Gi}}", "take 65536Mi and this node has"),
    ("config: {cgroupDriver: cgroupfs}", "strands"),
    ("config: {resolvConf: /etc/resolve.conf}", "does not exist"),
    ("config: {serverTLSBootstrap: true}", "allowUnsafe"),
    ("config: {authentication: {anonymous: {enabled: true}}}", "allowUnsafe"),
];

#[test]
fn what_would_harm_a_node_in_use_is_refused_and_leaves_the_same_kubelet_running() {
    let _lab = fresh();
    let before = (files("n1"), pid("n1"));
    for (mistake, cause) in HARMFUL {
        apply("mistaken", &format!("{N1}, kubelet: {{{mistake}}}"));
        let config = reaches("nc/mistaken", "Refused");
        assert!(message(&config).contains(cause), "{mistake}: {}", message(&config));
    }
    assert_eq!((files("n1"), pid("n1")), before);
}

#[test]
fn a_serving_certificate_that_nobody_approves_is_rolled_back_and_deletion_leaves_a_cordon_that_was_there() {
    let _lab = fresh();
    lab("kubectl cordon n1");
    let rest = "allowUnsafe: [serverTLSBootstrap], rollout: {timeoutSeconds: 40, drain: Always}";
    apply("serving", &format!("{N1}, kubelet: {{config: {{serverTLSBootstrap: true}}}}, {rest}"));
    let config = reaches("nc/serving", "RolledBack");
    assert!(message(&config).contains("nobody has approved"), "{}", message(&config));
    assert!(configz("n1")["serverTLSBootstrap"].is_null());
    lab("kubectl delete nodeconfig/serving --timeout=120s");
    assert_eq!(get("node/n1")["spec"]["unschedulable"], true);
}
