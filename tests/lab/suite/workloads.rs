//! What a change does to pods.

use serde_json::json;

use crate::cluster::*;

#[test]
fn a_node_whose_pods_would_not_fit_is_drained_within_their_budget() {
    let _lab = fresh();
    lab("kubectl cordon n2");
    create(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{app: web}}}}, template:
          {{metadata: {{labels: {{app: web}}}}, spec: {{terminationGracePeriodSeconds: 1, containers: [{{{SLEEPER}}}]}}}}}}}}"
    ));
    lab("kubectl create pdb web --selector app=web --min-available 1");
    lab("kubectl rollout status deployment/web --timeout=200s");
    lab("kubectl uncordon n2");
    let (pod, kubelet) = (lab("kubectl get pods -l app=web -o jsonpath={.items[0].metadata.name}"), pid("n1"));

    apply("small", &format!("{N1}, kubelet: {{config: {{maxPods: 1}}}}, rollout: {{drain: Never}}"));
    assert!(message(&reaches("nc/small", "Refused")).contains("2 pods run here, and the limit would be 1"));
    apply("small", &format!("{N1}, kubelet: {{config: {{maxPods: 1}}}}"));
    let blocked = reaches("nc/small", "DrainBlocked");
    assert!(message(&blocked).contains(&format!("pod default/{pod} cannot be evicted")), "{}", message(&blocked));
    assert_eq!((get("node/n1")["spec"]["unschedulable"].take(), pid("n1")), (json!(true), kubelet));

    lab("kubectl delete pdb web");
    reaches("nc/small", "Verified");
    assert_eq!(configz("n1")["maxPods"], 1);
    eventually("the cordon to go", || get("node/n1")["spec"]["unschedulable"].is_null().then_some(()));
    assert_eq!(lab("kubectl get pods -l app=web -o jsonpath={.items[*].spec.nodeName}"), "n2");
}

#[test]
fn a_change_that_leaves_a_pod_unready_is_rolled_back_but_one_that_was_failing_is_no_cause() {
    let _lab = fresh();
    // The first depends on the kubelet's health port staying where it is. The second is never Ready.
    for (name, port) in [("fussy", 10248), ("failing", 9)] {
        create(&format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: n1, terminationGracePeriodSeconds: 0,
              containers: [{{{SLEEPER}, readinessProbe: {{tcpSocket: {{host: 127.0.0.1, port: {port}}}, periodSeconds: 2}}}}]}}}}"
        ));
    }
    lab(
        r#"kubectl patch node n1 --subresource status -p {"status":{"capacity":{"example.com/dongle":"2"},"allocatable":{"example.com/dongle":"2"}}}"#,
    );
    wait_for_pod("fussy");
    apply("pods", &format!("{N1}, kubelet: {{args: {{pod-max-pids: '4712'}}}}, rollout: {{minReadySeconds: 3}}"));
    reaches("nc/pods", "Verified");
    assert_eq!(
        get("ncs/n1")["status"]["health"],
        json!(["process", "healthz", "containerManager", "lease", "pods", "devices"])
    );
    lab(
        r#"kubectl patch node n1 --subresource status -p {"status":{"capacity":{"example.com/dongle":null},"allocatable":{"example.com/dongle":null}}}"#,
    );

    apply("pods", &format!("{N1}, kubelet: {{args: {{healthz-port: '10249'}}}}, rollout: {{timeoutSeconds: 40}}"));
    let config = reaches("nc/pods", "RolledBack");
    assert!(message(&config).contains("pod default/fussy is no longer Ready"), "{}", message(&config));
    assert_eq!(configz("n1")["podPidsLimit"], 4712);
}
