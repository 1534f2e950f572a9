//! The chart against what GKE, OpenShift and Pod Security admit, on the real API server.

use serde_json::{Value, json};

use super::PROJECT;
use crate::cluster::*;

pub fn be_strict() {
    feed(&["run", &format!("{PROJECT}/tests/lab/strict-api")], "");
}

/// Why the API server would refuse a pod of this workload in `namespace`, if it would.
fn refusal(workload: &str, namespace: &str) -> String {
    let spec = get(&format!("-n {namespace} {workload}"))["spec"]["template"]["spec"].take();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tried"}, "spec": spec});
    let output = attempt(&["kubectl", "-n", namespace, "create", "--dry-run=server", "-f", "-"], &pod.to_string());
    String::from_utf8(output.stderr).unwrap()
}

/// What OpenShift's admission asks about a pod's service account.
fn may_use(account: &str, constraint: &str) -> bool {
    let attributes = json!({
        "namespace": "strict", "verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints",
        "name": constraint,
    });
    let spec = json!({"user": format!("system:serviceaccount:strict:{account}"), "resourceAttributes": attributes});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let answer = feed(&["kubectl", "create", "-o", "json", "-f", "-"], &review.to_string());
    serde_json::from_str::<Value>(&answer).unwrap()["status"]["allowed"] == true
}

#[test]
fn the_chart_brings_what_gke_and_openshift_ask_for_and_names_the_label_that_pod_security_needs() {
    const AGENTS: [&str; 2] = ["daemonset/nodeconfig-agent", "daemonset/nodeconfig-agent-windows"];
    const CONTROLLER: &str = "deployment/nodeconfig-controller";
    let _lab = take_the_lab();
    lab("bare");
    be_strict();
    lab("kubectl create namespace strict");
    lab("kubectl label namespace strict pod-security.kubernetes.io/enforce=restricted");
    let install =
        "helm upgrade --install chart deploy/helm -n strict --set image=a.invalid/a:1,windows.image=a.invalid/a:1";
    let refused = attempt(&install.split(' ').collect::<Vec<_>>(), "");
    let said = String::from_utf8(refused.stderr).unwrap();
    let (_, remedy) = said.trim().split_once("; run: ").expect(&said);
    assert_eq!(lab("helm list -n strict -q"), "");

    lab(&format!("{install},hostServices=true"));
    assert_eq!(refusal(CONTROLLER, "strict"), "");
    AGENTS.iter().for_each(|agent| assert!(refusal(agent, "strict").contains("violates PodSecurity")));

    // OpenShift labels the namespace by itself. This is a stand-in for its API group.
    create(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
          metadata: {name: securitycontextconstraints.security.openshift.io},
          spec: {group: security.openshift.io, scope: Cluster,
                 names: {kind: SecurityContextConstraints, plural: securitycontextconstraints},
                 versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
    );
    lab("kubectl wait crd --all --for=condition=Established");
    lab(install);
    let accounts = ["nodeconfig-agent", "nodeconfig-controller", "nodeconfig-check", "default"];
    assert_eq!(accounts.map(|it| may_use(it, "privileged")), [true, false, false, false]);
    assert_eq!(accounts.map(|it| may_use(it, "nonroot-v2")), [false, true, true, false]);

    lab(remedy.lines().next().unwrap());
    let everything = AGENTS.into_iter().chain([CONTROLLER]);
    for workload in everything.clone() {
        eventually(workload, || (!refusal(workload, "strict").contains("Error")).then_some(()));
    }
    lab("kubectl -n strict delete resourcequota nodeconfig-critical-pods");
    for workload in everything {
        eventually(workload, || refusal(workload, "strict").contains("insufficient quota to match").then_some(()));
    }
}
