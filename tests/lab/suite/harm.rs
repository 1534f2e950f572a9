//! Changes that would do harm which no rollback undoes, each as a NodeConfig with only a selector and settings.

use serde_json::{Value, json};

use crate::cluster::*;

fn refused(kubelet: &str, cause: &str) {
    apply("harm", &format!("{N1}, kubelet: {{{kubelet}}}"));
    let config = reaches("nc/harm", "Refused|RolledBack|Verified");
    assert!(
        condition(&config, "Ready")["reason"] == "Refused" && message(&config).contains(cause),
        "{}",
        message(&config)
    );
}

fn container(pod: &str) -> Value {
    let status = get(&format!("pod/{pod}"))["status"].take();
    json!([status["phase"], status["containerStatuses"][0]["containerID"]])
}

#[test]
fn a_threshold_that_is_already_met_evicts_nothing_and_a_narrower_sysctl_list_ends_no_pod() {
    let _lab = fresh();
    prepare("n1", "echo \"allowedUnsafeSysctls: ['net.core.*']\" >>/var/lib/kubelet/config.yaml");
    create(
        "{apiVersion: v1, kind: Pod, metadata: {name: tuned}, spec: {nodeName: n1, terminationGracePeriodSeconds: 0,
          securityContext: {sysctls: [{name: net.core.somaxconn, value: '2048'}]},
          containers: [{name: c, image: 'lab.invalid/busybox:1', command: [sleep, '9999']}]}}",
    );
    // A pod answers `exec` before its status names its container.
    wait_for_pod("tuned");
    assert_eq!(in_pod("tuned", "cat /proc/sys/net/core/somaxconn"), "2048");
    let before = (container("tuned"), pid("n1"), files("n1"));
    refused("config: {evictionHard: {nodefs.available: 95%}}", "of nodefs.available");
    refused("config: {evictionHard: {imagefs.inodesFree: 99.9%}}", "of imagefs.inodesFree");
    refused("config: {evictionHard: {memory.available: 95%}}", "memory");
    refused("config: {imageGCHighThresholdPercent: 2, imageGCLowThresholdPercent: 1}", "with no image at all");
    refused("config: {allowedUnsafeSysctls: []}", "pod default/tuned sets the sysctl net.core.somaxconn");

    // The command line has no cluster of its own, and sees the pod all the same.
    lab(&format!("copy n1 {} /usr/local/bin/nodeconfig", std::env::var("NODECONFIG_BINARY").unwrap()));
    let narrower = manifest("local", &format!("{ALL}, kubelet: {{config: {{allowedUnsafeSysctls: []}}}}"));
    let output = attempt(&["exec", "n1", "nodeconfig", "apply", "--local", "-f", "-"], &narrower);
    assert!(String::from_utf8_lossy(&output.stderr).contains("pod default/tuned sets the sysctl"), "{output:?}");
    assert_eq!((container("tuned"), pid("n1"), files("n1")), before);
}

#[test]
fn the_nodes_own_kubelet_judges_a_value_and_the_way_back_and_is_quoted() {
    let _lab = fresh();
    let kubelet = pid("n1");
    refused("featureGates: {NoSuchGate: true}", "unrecognized feature gate");
    refused("args: {node-ip: 192.0.2.200}", "has no address 192.0.2.200");

    // An edit that the kubelet has not loaded, where /configz is closed.
    sh("n1", "echo 'tlsCipherSuites: [ECDHE-RSA-AES128-GCM-SHA256]' >>/var/lib/kubelet/config.yaml");
    lab(&format!("copy n1 {} /usr/local/bin/nodeconfig", std::env::var("NODECONFIG_BINARY").unwrap()));
    let (edited, change) = (files("n1"), manifest("local", &format!("{ALL}, kubelet: {{args: {{v: '3'}}}}")));
    let output = attempt(&["exec", "n1", "nodeconfig", "apply", "--local", "-f", "-"], &change);
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains("could not be undone") && error.contains("SHA256 not supported"), "{error}");
    assert_eq!((pid("n1"), files("n1"), sh("n1", "ls -A /dev/shm")), (kubelet, edited, String::new()));
}

#[test]
fn one_nodes_token_cannot_read_another_nodes_pods_and_the_agent_still_sees_its_own() {
    let _lab = fresh();
    start_pods(&NODES);
    let token =
        sh("n1", "cat /proc/$(pgrep -of '^/nodeconfig agent')/root/var/run/secrets/kubernetes.io/serviceaccount/token");
    let server = lab("kubectl config view -o jsonpath={.clusters[0].cluster.server}");
    let status = |path: &str| {
        let header = format!("Authorization: Bearer {token}");
        feed(
            &[
                "exec",
                "n1",
                "curl",
                "-sko",
                "/dev/null",
                "-w",
                "%{http_code}",
                "-H",
                &header,
                &format!("{server}{path}"),
            ],
            "",
        )
    };
    assert_eq!(status("/api/v1/nodes/n1"), "200");
    for path in
        ["pods", "pods?fieldSelector=spec.nodeName%3Dn2", "namespaces/default/pods/on-n2", "nodes/n2/proxy/pods"]
    {
        assert_eq!(status(&format!("/api/v1/{path}")), "403", "{path}");
    }
    apply("harm", &format!("{N1}, kubelet: {{args: {{v: '3'}}}}"));
    reaches("nc/harm", "Verified");
    assert!(get("ncs/n1")["status"]["health"].as_array().unwrap().contains(&json!("pods")));

    // An agent that is killed says no goodbye, and the label keeps its pod from coming back.
    sh("n1", "pkill -STOP -f '^/nodeconfig agent'");
    lab("kubectl label node n1 nodeconfig.dev/agent=host");
    sh("n1", "pkill -KILL -f '^/nodeconfig agent'");
    assert!(message(&reaches("nc/harm", "AgentMissing")).contains("its agent has stopped"));
    lab("kubectl label node n1 nodeconfig.dev/agent-");
    reaches("nc/harm", "Verified");
}
