//! A new pod, the user's own checks and the watch after a commit, with CoreDNS, kube-proxy and Prometheus. Every
//! NodeConfig here has the defaults that users get.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::cluster::*;

pub fn new_pods() -> String {
    lab("kubectl -n nodeconfig-system get pods -l app.kubernetes.io/name=nodeconfig-check -o name")
}

fn has_evidence(node: &str) -> bool {
    let status = get(&format!("ncs/{node}"))["status"].take();
    status["health"].as_array().unwrap().contains(&json!("newPod")) && status["unchecked"].is_null()
}

/// Those of the controller and the agents, but for the controller's Lease and the NodeConfig's own objects.
fn writes_for_nodes() -> usize {
    let log = lab_file("audit.log");
    let is_for_a_node = |entry: &Value| {
        entry["user"]["username"].as_str().unwrap().contains("nodeconfig-system:nodeconfig-")
            && ["pods", "nodeconfigstates"].contains(&entry["objectRef"]["resource"].as_str().unwrap_or_default())
    };
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).filter(is_for_a_node).count()
}

#[test]
fn a_wrong_cluster_dns_stops_at_its_canary_and_a_harmless_change_is_proven_on_a_cordoned_node() {
    let _lab = networked();
    lab("kubectl label namespace nodeconfig-system --overwrite pod-security.kubernetes.io/enforce=restricted");
    lab("kubectl cordon n1");
    lab("kubectl taint node n1 dedicated=yes:NoSchedule");
    let before = (configz("n1")["clusterDNS"].take(), pid("n2"));
    apply_as_it_is("dns", &format!("{ALL}, kubelet: {{config: {{clusterDNS: [198.51.100.53]}}}}"));
    let config = stalls("dns", "RolledBack");
    assert!(
        message(&config).starts_with("node n1: a new pod can no longer resolve kubernetes.default.svc"),
        "{config}"
    );
    assert_eq!((configz("n1")["clusterDNS"].take(), pid("n2")), before);

    let writes = writes_for_nodes();
    apply_as_it_is("dns", &format!("{ALL}, kubelet: {{config: {{podPidsLimit: 900}}}}"));
    reaches("nc/dns", "Holding");
    eventually("the pods to go", || new_pods().is_empty().then_some(()));
    assert!(has_evidence("n1") && pid("n2") == before.1);
    assert!(writes_for_nodes() - writes <= 8, "{} writes", writes_for_nodes() - writes);
}

#[test]
fn a_node_that_runs_the_only_resolver_is_proven_too_and_status_says_what_could_not_be_checked() {
    let _lab = networked();
    let change =
        |limit: u16| apply_as_it_is("pids", &format!("{}, kubelet: {{config: {{podPidsLimit: {limit}}}}}", on("n2")));
    change(900);
    reaches("nc/pids", "Verified");
    assert!(has_evidence("n2"));

    let expect_warning = |words: &str| {
        let status = reaches("nc/pids", "Verified")["status"].take();
        assert!(status["warnings"].to_string().contains(words), "{status}\n{}", get("ncs/n2")["status"]["unchecked"]);
    };
    lab("kubectl -n kube-system delete deployment/coredns --cascade=foreground");
    change(901);
    expect_warning("could not resolve kubernetes.default.svc before the change either");
    lab("kubectl -n nodeconfig-system create quota none --hard=pods=0");
    change(902);
    expect_warning("the API server refuses it");
    assert!(new_pods().is_empty());
}

#[test]
fn a_kubelet_that_dies_after_its_commit_is_put_back_with_no_agent_and_no_api_server() {
    let _lab = fresh();
    let before = files("n1");
    let rollout = "rollout: {canarySeconds: 600, checks: {newPod: {enabled: false}}}";
    apply_as_it_is("port", &format!("{ALL}, kubelet: {{config: {{port: 10300}}}}, allowUnsafe: [port], {rollout}"));
    reaches("nc/port", "Holding");
    lab("reboot n1");
    assert!(verified_anew("n1")["status"]["watchedUntil"].is_null());

    // Another program gets the new port first, as one may at any later start.
    lab("api stop");
    sh(
        "n1",
        "pkill -KILL -f '^/nodeconfig agent'; systemctl kill -s KILL kubelet; sleep 1
         systemd-run -q busybox nc -ll -p 10300 -e true",
    );
    eventually("the guard", || {
        attempt(&["exec", "n1", "grep", "-q", "rolledBack", JOURNAL], "").status.success().then_some(())
    });
    lab("api start");
    let config = stalls("port", "RolledBack");
    assert!(
        message(&config).contains("s after the change, the kubelet") && message(&config).contains(FATAL_WORDS),
        "{config}"
    );
    eventually("the original files", || (files("n1") == before).then_some(()));
    assert_eq!(configz("n2")["port"], 10250);
}

const JOURNAL: &str = "/var/lib/nodeconfig/journal.json";

#[test]
fn a_query_that_cannot_be_made_holds_the_rollout_and_one_that_returns_a_series_puts_the_node_back() {
    let _lab = fresh();
    start_pods(&["n1"]);
    lab("kubectl label pod on-n1 app=plugin");
    lab("prometheus start");
    let spec = |gate: bool| {
        let query = r#"kubernetes_feature_enabled{name="KubeletCrashLoopBackOffMax",node=~"$(NODE_NAME)"} == 1"#;
        format!(
            "{N1}, kubelet: {{featureGates: {{KubeletCrashLoopBackOffMax: {gate}}}, args: {{v: '1'}}}},
             rollout: {{checks: {{newPod: {{enabled: false}},
               pods: [{{namespace: default, selector: {{matchLabels: {{app: plugin}}}}}}],
               nodeConditions: [{{type: DiskPressure, status: 'False'}}],
               prometheus: [{{url: 'http://198.51.100.1:9090', query: '{query}'}}]}}}}"
        )
    };
    lab("prometheus stop");
    apply_as_it_is("gate", &spec(false));
    let held = reaches("nc/gate", "CheckNotPassed");
    assert!(message(&held).contains("checks.prometheus[0] of NodeConfig gate cannot be evaluated"), "{held}");
    let kubelet = pid("n1");
    lab("prometheus start");
    reaches("nc/gate", "Verified");
    assert_eq!(pid("n1"), kubelet);

    apply_as_it_is("gate", &spec(true));
    let config = stalls("gate", "RolledBack");
    assert!(
        message(&config).contains("checks.prometheus[0] of NodeConfig gate fails: the query returns 1 series"),
        "{config}"
    );
    assert_ne!(configz("n1")["featureGates"]["KubeletCrashLoopBackOffMax"], true);
}

/// Each leaves the kubelet healthy, and harms pods at once or later.
const HARMFUL: [&str; 12] = [
    "config: {clusterDNS: [198.51.100.53]}",
    "config: {clusterDNS: null}",
    "config: {clusterDomain: cluster.example}",
    "config: {podPidsLimit: 1}",
    "config: {podPidsLimit: 12}",
    "config: {resolvConf: /etc}",
    "config: {resolvConf: /etc/resolve.conf}",
    "config: {systemReserved: {pid: '15600'}}",
    "config: {evictionHard: {memory.available: 99%}}",
    "config: {containerLogMaxSize: '50'}",
    "config: {evictionHard: {pid.available: '4194000'}}",
    "config: {evictionSoft: {memory.available: 900Mi}, evictionSoftGracePeriod: {memory.available: 10m}}",
];

#[test]
fn at_length_harm_to_pods_is_refused_or_reaches_only_its_canary() {
    for change in HARMFUL.iter().filter(|it| std::env::var("CHANGE").map_or(true, |words| it.contains(&words))) {
        let _lab = networked();
        let before = (configz("n1"), pid("n2"));
        apply_as_it_is("harm", &format!("{ALL}, kubelet: {{{change}}}"));
        if change.contains("evictionSoft") {
            reaches("nc/harm", "Holding");
            sh("n1", "mount -t tmpfs -o size=2G tmpfs /mnt; fallocate -l 1G /mnt/ballast");
        }
        let config = reaches("nc/harm", "Refused|RolledBack|RollbackFailed|Verified");
        println!("{change}: {}: {}", condition(&config, "Ready")["reason"], message(&config));
        assert!(has_reason(&config, "Refused|RolledBack"));
        assert_eq!((configz("n1"), pid("n2")), before);
    }
}

fn start_restless_pods() {
    for node in NODES {
        for (name, policy, script) in [
            ("busy", "Always", "while :; do i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done; sleep 1; done"),
            ("crashing", "Always", "sleep 20; exit 1"),
            ("finishing", "Always", "sleep 90"),
        ] {
            create(&format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}-{node}}}, spec: {{nodeName: {node}, restartPolicy: {policy},
                  containers: [{{name: c, image: 'lab.invalid/busybox:1', command: [sh, -c, '{script}']}}]}}}}"
            ));
        }
    }
}

#[test]
fn at_length_no_harmless_change_is_rolled_back() {
    const ROUNDS_PER_LAB: usize = 10;
    let rounds = std::env::var("CHANGES").map_or(100, |count| count.parse().unwrap()) / NODES.len();
    let (mut endings, mut turn) = (BTreeMap::new(), None);
    for round in 0..rounds {
        if round % ROUNDS_PER_LAB == 0 {
            drop(turn.take());
            turn = Some(networked());
            start_restless_pods();
        }
        if round >= rounds * 4 / 5 {
            lab("kubectl -n kube-system delete deployment/coredns --cascade=foreground --ignore-not-found");
        }
        let kubelet = match round % 4 {
            0 => format!("config: {{podPidsLimit: {}}}", 1000 + round),
            1 => format!("args: {{max-pods: '{}'}}", 111 + round),
            2 => format!("config: {{evictionHard: {{memory.available: {}Mi}}}}", 101 + round),
            _ => format!("config: {{containerLogMaxFiles: {}, systemReserved: {{memory: 20Mi}}}}", 6 + round),
        };
        create(&format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: job-{round}}}, spec: {{ttlSecondsAfterFinished: 0,
              template: {{spec: {{restartPolicy: Never, containers: [{{name: c, image: 'lab.invalid/busybox:1',
              command: [sleep, '{}']}}]}}}}}}}}",
            10 + round % 5 * 10
        ));
        NODES.iter().for_each(|node| apply_as_it_is(node, &format!("{}, kubelet: {{{kubelet}}}", on(node))));
        for node in NODES {
            let config = reaches(&format!("nc/{node}"), "Verified|RolledBack|RollbackFailed|Refused");
            assert!(has_reason(&config, "Verified"), "round {round}: {}", message(&config));
            let history = get(&format!("ncs/{node}"))["status"]["history"].take();
            let is_undone = |entry: &Value| entry["message"].as_str().unwrap().contains("undone");
            assert!(!history.as_array().unwrap().iter().any(is_undone), "round {round}: {history}");
            *endings.entry(if has_evidence(node) { "proven" } else { "partly unchecked" }).or_insert(0) += 1;
        }
        println!("round {round}: {endings:?}");
    }
}
