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

/// Each with what the message must say.
const MISTAKES: [(&str, &str); 34] = [
    ("featureGates: {KubletPSI: true}", "did you mean \"KubeletPSI\"?"),
    ("featureGates: {DisableCloudProviders: false}", "was removed after 1.32"),
    ("featureGates: {NodeSwap: false}", "locked to true"),
    ("args: {max-pod: '50'}", "did you mean \"max-pods\"?"),
    ("args: {network-plugin: cni}", "is unknown to kubelet 1.34"),
    ("args: {cloud-config-file: /a}", "is unknown to kubelet 1.34"),
    ("args: {image-maximum-gc-age: 96h}", "config.imageMaximumGCAge"),
    ("args: {node-labels: node-role.kubernetes.io/gpu=}", "kubectl label node"),
    ("args: {node-labels: pool=gpu}", "kubectl label node n1 --overwrite pool=gpu"),
    ("args: {register-with-taints: 'gpu=yes:NoSchedule'}", "kubectl taint node n1"),
    ("args: {hostname-override: worker-1}", "another Node"),
    ("args: {root-dir: /data/kubelet}", "strands"),
    ("args: {node-ip: eth0}", "not an IP address"),
    ("removeArgs: [kubeconfig]", "allowUnsafe"),
    ("cloudProvider: {mode: InTree, name: gce}", "ended with 1.30"),
    ("config: {maxPods: many}", "must be a whole number"),
    ("config: {maxPod: 5}", "did you mean \"maxPods\"?"),
    ("config: {imageMaximumGCAge: 7d}", "must be a duration"),
    ("config: {imageGCHighThresholdPercent: 70}", "(80) must be less than"),
    ("config: {kubeReserved: {memory: 500MB}}", "not a quantity"),
    ("config: {systemReserved: {memory: 64Gi}}", "even after a drain"),
    ("config: {evictionHard: {memory.free: 1Gi}}", "is not one of"),
    ("config: {evictionSoft: {memory.available: 200Mi}}", "evictionSoftGracePeriod"),
    ("config: {evictionPressureTransitionPeriod: 0s}", "as unset"),
    ("config: {shutdownGracePeriodCriticalPods: 10s}", "cannot be longer"),
    ("config: {enforceNodeAllocatable: [pods, system-reserved]}", "needs systemReservedCgroup"),
    ("config: {crashLoopBackOff: {maxContainerRestartPeriod: 9s}}", "needs the feature gate"),
    ("config: {containerLogMaxFiles: 1}", "at least 2"),
    ("config: {cgroupDriver: cgroupfs}", "strands"),
    ("config: {cpuManagerPolicy: static, kubeReserved: {cpu: 100m}}", "cpu_manager_state"),
    ("config: {protectKernelDefaults: true}", "exit at the next boot"),
    ("config: {resolvConf: /etc/resolve.conf}", "does not exist"),
    ("config: {serverTLSBootstrap: true}", "allowUnsafe"),
    ("config: {authentication: {anonymous: {enabled: true}}}", "allowUnsafe"),
];

#[test]
fn realistic_mistakes_are_refused_and_leave_the_same_kubelet_running() {
    let _lab = fresh();
    let before = (files("n1"), pid("n1"));
    for (mistake, cause) in MISTAKES {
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
