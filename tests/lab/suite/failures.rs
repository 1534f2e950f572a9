//! Changes that fail, and nodes that fail during a change.

use crate::cluster::*;

#[test]
fn a_setting_that_ends_the_kubelet_is_rolled_back_and_halts_the_rollout_until_it_is_corrected() {
    let _lab = fresh();
    let (original, untouched, history) = (NODES.map(files), pid("n2"), History::begin());
    // The first ends the kubelet at once. The second ends it only after it has answered /healthz.
    for (setting, own_words) in [
        (
            "imageGCHighThresholdPercent: 5",
            "imageGCLowThresholdPercent (--image-gc-low-threshold) 80 must be less than",
        ),
        (
            "kubeReservedCgroup: /absent.slice, kubeReserved: {memory: 9Mi}, enforceNodeAllocatable: [pods, kube-reserved]",
            "Failed to start ContainerManager",
        ),
    ] {
        apply("risky", &format!("{ALL}, kubelet: {{config: {{{setting}}}}}"));
        let config = reaches("nc/risky", "RolledBack");
        assert_eq!(condition(&config, "Stalled")["status"], "True");
        assert!(
            message(&config).starts_with("node n1: ") && message(&config).contains(own_words),
            "{}",
            message(&config)
        );
        assert_eq!((NODES.map(files), pid("n2")), (original.clone(), untouched.clone()));
        assert_eq!(configz("n1")["imageGCHighThresholdPercent"], 85);
        eventually("an Event", || {
            lab("kubectl get events --field-selector reason=RolledBack").contains(own_words).then_some(())
        });
    }
    assert_eq!(history.turns(), "+n1 -n1 +n1 -n1");

    apply("risky", &format!("{ALL}, kubelet: {{config: {{imageGCHighThresholdPercent: 90}}}}"));
    reaches("nc/risky", "Verified");
    assert_eq!(NODES.map(|node| configz(node)["imageGCHighThresholdPercent"].take()), [90, 90]);
}

#[test]
fn broken_input_is_refused_by_name_and_changes_nothing() {
    let _lab = fresh();
    let (original, kubelet) = (files("n1"), pid("n1"));
    for (setting, cause) in
        [("maxPods: many", "maxPods must be a whole number"), ("maxPod: 5", "did you mean \"maxPods\"?")]
    {
        apply("broken", &format!("{N1}, kubelet: {{config: {{{setting}}}}}"));
        let config = reaches("nc/broken", "Refused");
        assert!(message(&config).contains(cause), "{}", message(&config));
    }
    assert_eq!(files("n1"), original);

    sh("n1", "echo 'oops: [' >>/var/lib/kubelet/config.yaml");
    let damaged = files("n1");
    apply("broken", &format!("{N1}, kubelet: {{config: {{maxPods: 111}}}}"));
    let config = reaches("nc/broken", "Refused");
    assert!(message(&config).contains("/var/lib/kubelet/config.yaml: not valid YAML"), "{}", message(&config));
    assert_eq!((files("n1"), pid("n1")), (damaged, kubelet));

    sh("n1", "sed -i '$d' /var/lib/kubelet/config.yaml");
    reaches("nc/broken", "Verified");
}

#[test]
fn a_power_cut_during_a_change_is_undone_and_the_change_is_made_again() {
    let _lab = fresh();
    // A kubelet that is slow to start keeps the transaction open. The delay ends with the power.
    sh(
        "n1",
        "mkdir -p /run/systemd/system/kubelet.service.d; cd /run/systemd/system/kubelet.service.d
              printf '[Service]\\nExecStartPre=/bin/sleep 60\\n' >slow.conf; systemctl daemon-reload",
    );
    apply("cut", &format!("{N1}, kubelet: {{config: {{maxPods: 112}}}}"));
    sh("n1", "until grep -q config-dir /etc/default/kubelet; do sleep 0.5; done; sleep 1");
    lab("crash n1");
    lab("boot n1");
    reaches("nc/cut", "Verified");
    assert_eq!(configz("n1")["maxPods"], 112);
    assert!(get("ncs/n1")["status"]["history"].to_string().contains("interrupted"));
}

#[test]
fn a_node_that_loses_its_network_during_a_change_rolls_back_alone() {
    let _lab = fresh();
    let original = files("n1");
    sh(
        "n1",
        "mkdir -p /run/systemd/system/kubelet.service.d; cd /run/systemd/system/kubelet.service.d
              printf '[Service]\\nExecStartPre=/bin/sleep 5\\n' >slow.conf; systemctl daemon-reload",
    );
    apply("alone", &format!("{N1}, kubelet: {{config: {{maxPods: 113}}}}, rollout: {{timeoutSeconds: 20}}"));
    sh("n1", "until grep -q config-dir /etc/default/kubelet; do sleep 0.2; done");
    lab("link n1 down");
    std::thread::sleep(std::time::Duration::from_secs(35));
    lab("link n1 up");
    let config = reaches("nc/alone", "RolledBack");
    sh("n1", "rm -r /run/systemd/system/kubelet.service.d; systemctl daemon-reload");
    assert!(message(&config).contains("after 20 s"), "{}", message(&config));
    assert_eq!((files("n1"), configz("n1")["maxPods"].take()), (original, 110.into()));
}
