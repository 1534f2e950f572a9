use jiff::Timestamp;

use super::admission::{Risk, predict};
use super::health::{Baseline, Progress, Trouble};
use super::*;
use crate::kubelet::view::View;
use crate::testing::{from_yaml, settings};

const READY: &str = "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";

fn pod(name: &str, owner: &str, rest: &str) -> Pod {
    from_yaml(&format!(
        "{{metadata: {{namespace: a, name: {name}, uid: {name}, ownerReferences: [{{kind: {owner}, controller: true}}]}}, {rest}}}"
    ))
}

fn on_node(gpus: u8, heartbeat: u8, pods: &[Pod]) -> Workloads {
    let node = format!(
        "{{metadata: {{name: n1, labels: {{pool: a, cores: '4'}}}}, status: {{capacity: {{cpu: '4', memory: 8Gi}},
          allocatable: {{cpu: '4', memory: 7Gi, example.com/gpu: '{gpus}'}},
          conditions: [{{type: Ready, status: 'True', lastHeartbeatTime: '1970-01-01T01:00:{heartbeat:02}Z'}}]}}}}"
    );
    Workloads { node: from_yaml(&node), pods: pods.to_vec() }
}

fn risk(pods: &[Pod], change: &str) -> Option<Risk> {
    let view = |config: &str| View::of_settings(&settings(&format!("config: {{{config}}}")), None).with_defaults();
    predict(&on_node(0, 0, pods), &view("kubeReserved: {memory: 1Gi}"), &view(change), None)
}

#[test]
fn pods_that_would_no_longer_fit_are_foreseen() {
    let large = "spec: {containers: [{resources: {requests: {cpu: 1500m, memory: 2Gi}}}]}";
    let done = pod("done", "Job", &format!("{large}, status: {{phase: Succeeded}}"));
    let pods = [pod("agent", "DaemonSet", large), pod("web", "ReplicaSet", large), done];
    let to_pods = |why: &str| Some(Risk::Movable(why.to_owned()));
    for (change, expected) in [
        ("maxPods: 2, kubeReserved: {memory: 4Gi, cpu: '1'}", None),
        ("maxPods: 1", to_pods("2 pods run here, and the limit would be 1")),
        ("reservedSystemCPUs: 0-1", to_pods("pods here request 3000m of cpu, and 2000m would be allocatable")),
        (
            "evictionHard: {memory.available: 75%}",
            to_pods("pods here request 4096Mi of memory, and 2048Mi would be allocatable"),
        ),
        (
            "systemReserved: {memory: 7Gi}",
            Some(Risk::Pinned("pods here request 2048Mi of memory, and 1024Mi would be allocatable".into())),
        ),
    ] {
        assert_eq!(risk(&pods, change), expected, "{change}");
    }
}

#[test]
fn pods_that_any_restart_would_end_are_foreseen() {
    let affinity = |rule: &str| {
        format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{rule}]}}]}}}}}}"
        )
    };
    for (spec, doomed) in [
        ("nodeSelector: {pool: a}".to_owned(), false),
        ("nodeSelector: {pool: b}".to_owned(), true),
        (affinity("{key: cores, operator: Gt, values: ['2']}"), false),
        (affinity("{key: pool, operator: NotIn, values: [a]}"), true),
        ("containers: [{resources: {requests: {example.com/gpu: '1'}}}]".to_owned(), false),
        ("initContainers: [{resources: {requests: {example.com/gpu: '1'}}}]".to_owned(), true),
    ] {
        assert_eq!(risk(&[pod("web", "ReplicaSet", &format!("spec: {{{spec}}}"))], "").is_some(), doomed, "{spec}");
    }
}

#[test]
fn an_init_container_counts_beside_the_sidecars_before_it() {
    let container = |cpu: u8, extra: &str| format!("{{resources: {{requests: {{cpu: '{cpu}'}}}}, {extra}}}");
    let spec = format!(
        "spec: {{initContainers: [{}, {}], containers: [{}]}}",
        container(1, "restartPolicy: Always"),
        container(3, ""),
        container(2, "")
    );
    assert_eq!(pod("web", "ReplicaSet", &spec).request("cpu"), 4.0);
}

fn check(before: &Workloads, after: &Workloads, taken_up: Option<u8>, probes: &str) -> Result<(), Trouble> {
    let started = Timestamp::from_second(3605).unwrap();
    let metrics = taken_up.map(|count| format!("kubelet_pod_start_duration_seconds_count {count}"));
    Baseline::of(before, started).check(
        after,
        &Progress { probes: metrics.as_ref().map(|_| probes.to_owned()), metrics, ..Progress::default() },
        started,
    )
}

#[test]
fn what_the_old_kubelet_wrote_proves_nothing() {
    let probed =
        [pod("web", "ReplicaSet", &format!("spec: {{containers: [{{name: c, readinessProbe: {{}}}}]}}, {READY}"))];
    let passed = r#"prober_probe_total{container="c",namespace="a",pod="w",pod_uid="web",probe_type="Readiness",result="successful"} 1"#;
    let before = on_node(0, 0, &probed);
    assert!(check(&before, &before, Some(0), passed).is_err());
    assert!(check(&before, &before, Some(1), &passed.replace("successful", "failed")).is_err());
    assert!(check(&before, &before, None, "").is_err());
    assert_eq!(check(&before, &before, Some(1), passed), Ok(()));
    assert_eq!(check(&before, &on_node(0, 5, &probed), None, ""), Ok(()));
}

#[test]
fn devices_must_be_allocatable_again_by_the_new_kubelets_word() {
    let before = on_node(2, 0, &[]);
    assert!(check(&before, &before, Some(0), "").is_err());
    assert_eq!(
        check(&before, &on_node(0, 6, &[]), Some(0), ""),
        Err(Trouble::NotYet("0 of example.com/gpu are allocatable, where 2 were".into()))
    );
    assert_eq!(check(&before, &on_node(2, 6, &[]), Some(0), ""), Ok(()));
}

#[test]
fn only_a_pod_that_was_well_and_that_the_kubelet_harmed_counts() {
    let shaky = READY.replace(
        "phase: Running",
        "containerStatuses: [{lastState: {terminated: {finishedAt: '1970-01-01T00:59:00Z'}}}]",
    );
    let unready = "status: {phase: Running}";
    for (was, is, fine) in [
        (READY, Some(unready), false),
        (READY, Some("status: {phase: Failed, reason: OutOfcpu}"), false),
        (READY, Some("status: {phase: Succeeded}"), true),
        (READY, Some("status: {phase: Failed}"), true),
        (READY, None, true),
        (unready, Some(unready), true),
        (&shaky, Some(unready), true),
    ] {
        let after: Vec<Pod> = is.iter().map(|status| pod("web", "Job", status)).collect();
        assert_eq!(
            check(&on_node(0, 0, &[pod("web", "Job", was)]), &on_node(0, 6, &after), Some(1), "").is_ok(),
            fine,
            "{was} to {is:?}"
        );
    }
}

fn risk_on(version: &str, spec: &str, before: &str, after: &str) -> Option<Risk> {
    let version: crate::kubelet::version::KubeletVersion = version.parse().unwrap();
    let view =
        |kubelet: &str| View::of_settings(&settings(&format!("{{{kubelet}}}")), Some(version.minor)).with_defaults();
    let pods = [pod("web", "ReplicaSet", &format!("spec: {{{spec}}}"))];
    predict(&on_node(0, 0, &pods), &view(before), &view(after), Some(&version))
}

#[test]
fn a_pod_that_no_node_with_the_settings_would_take_is_not_drained_away() {
    let (list, wide) = (|list: &str| format!("config: {{allowedUnsafeSysctls: [{list}]}}"), "'net.*', 'kernel.msg*'");
    for (version, sysctl, narrower, ends) in [
        ("1.33", "net.core.somaxconn", "'kernel.msg*'", true),
        ("1.33", "net/core/somaxconn", "net.core.somaxconn", false),
        ("1.33", "net.core.somaxconn", "'net.core.*'", false),
        ("1.33", "net.ipv4.tcp_rmem", "", false),
        ("1.31", "net.ipv4.tcp_rmem", "", true),
    ] {
        let spec = format!("securityContext: {{sysctls: [{{name: {sysctl}}}]}}");
        let risk = risk_on(version, &spec, &list(wide), &list(narrower));
        assert_eq!(matches!(risk, Some(Risk::Unschedulable(_))), ends, "{version} {sysctl} {narrower}");
    }
    let (sidecar, off) = ("initContainers: [{restartPolicy: Always}]", "featureGates: {SidecarContainers: false}");
    assert_eq!(risk_on("1.31", sidecar, "", off).unwrap().why(), "pod a/web needs the feature gate SidecarContainers");
    assert_eq!(risk_on("1.31", "", "", off), None);
}

#[test]
fn the_patches_that_lose_devices_are_drained() {
    let gpu = "containers: [{resources: {requests: {example.com/gpu: '1'}}}]";
    let drains =
        ["1.25.9", "1.25.10", "1.26.5", "1.27.2", "1.27.6"].map(|version| risk_on(version, gpu, "", "").is_some());
    assert_eq!(drains, [false, true, true, true, false]);
}
