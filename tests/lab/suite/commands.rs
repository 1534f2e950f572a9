//! The commands that ask a cluster.

use std::process::Output;

use serde_json::{Value, json};

use crate::cluster::*;

pub fn nodeconfig(line: &str, input: &str) -> Output {
    let binary = std::env::var("NODECONFIG_BINARY").unwrap();
    attempt(&["run", &binary].into_iter().chain(line.split(' ')).collect::<Vec<_>>(), input)
}

pub fn text(line: &str, input: &str, code: i32) -> String {
    let output = nodeconfig(line, input);
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{line}: {out}{err}");
    println!("$ nodeconfig {line}\n{out}{err}");
    out
}

fn on_a_terminal(environment: &str, line: &str) -> String {
    let line = format!("TERM=xterm {environment} {} {line}", std::env::var("NODECONFIG_BINARY").unwrap());
    feed(&["run", "env", "-u", "NO_COLOR", "script", "--quiet", "--return", "--command", &line, "/dev/null"], "")
}

fn plan(spec: &str, code: i32) -> Value {
    let input = format!("---\n{}", manifest("workers", &format!("{ALL}, {spec}")));
    text("plan -f - --exit-code", &input, code);
    serde_json::from_slice(&nodeconfig("plan -f - -o json", &input).stdout).unwrap()
}

#[test]
fn a_fleet_is_audited_imported_previewed_and_steered() {
    let _lab = fresh();
    prepare(
        "n2",
        "echo 'KUBELET_EXTRA_ARGS=--max-pods=150 --feature-gates=SELinuxMountReadWriteOncePod=false' >/etc/default/kubelet",
    );
    let has_configz = |node| get(&format!("ncs/{node}"))["status"]["inventory"].to_string().contains("healthzPort");
    let audit = eventually("n2's new kubelet", || {
        let audit: Value = serde_json::from_slice(&nodeconfig("audit -o json", "").stdout).unwrap();
        let is_new = audit["differences"].as_array()?.len() == 2 && audit["unloaded"] == json!([]);
        (is_new && NODES.into_iter().all(has_configz)).then_some(audit)
    });
    text("audit", "", 0);
    let values = json!([{"value": 110, "nodes": ["n1"]}, {"value": 150, "nodes": ["n2"]}]);
    assert_eq!(audit["differences"][0], json!({"name": "config.maxPods", "values": values}));
    assert!(text("upgrade-check --to 1.36", "", 1).contains("featureGates.SELinuxMountReadWriteOncePod"));
    text("upgrade-check --to 1.34", "", 0);

    let pids = NODES.map(pid);
    let imported = text("import n2 --name adopted", "", 0);
    assert!(imported.contains("maxPods: 150"));
    text("plan -f - --exit-code", &imported, 0);
    create(&imported);
    text("status adopted --watch --timeout 2m", "", 0);
    assert_eq!(NODES.map(pid), pids);
    let [green, plain] = ["", "NO_COLOR=1"].map(|environment| on_a_terminal(environment, "status --watch"));
    assert!(green.contains("\u{1b}[32m███") && green.contains("1/1 ready"), "{green:?}");
    assert!(!plain.contains("\u{1b}[32m") && plain.contains("1/1 ready"), "{plain:?}");
    lab("kubectl delete nc adopted --timeout=120s");

    let outcomes = |plan: Value| {
        json!(
            plan["groups"].as_array().unwrap().iter().map(|it| json!([it["outcome"], it["nodes"]])).collect::<Vec<_>>()
        )
    };
    assert_eq!(outcomes(plan("kubelet: {featureGates: {KubletPSI: true}}", 1)), json!([["refused", NODES]]));
    start_pods(&["n1"]);
    // The controller's pods on n2 would stay through a drain, and nothing would bring back the pod on n1.
    assert_eq!(
        outcomes(plan("kubelet: {config: {maxPods: 1}}", 1)),
        json!([["refused", ["n2"]], ["drainBlocked", ["n1"]]])
    );
    let change = "kubelet: {config: {maxPods: 150, containerLogMaxFiles: 5}, featureGates: {KubeletPSI: true}}";
    let foreseen = plan(change, 3);
    let changes = foreseen["groups"][0]["changes"].as_array().unwrap().clone();
    assert!(
        changes
            .iter()
            .any(|it| (&it["name"], &it["from"], &it["to"]) == (&json!("config.maxPods"), &json!(110), &json!(150)))
    );
    assert_eq!(outcomes(foreseen), json!([["restart", ["n1"]], ["unchanged", ["n2"]]]));
    apply("workers", &format!("{ALL}, {change}, suspend: true"));
    text("status --watch", "", 1);
    text("rollout resume workers", "", 0);
    assert!(text("status --watch", "", 0).contains("n1: changing and verifying"));
    assert!(pid("n1") != pids[0] && pid("n2") == pids[1] && configz("n1")["maxPods"] == 150);
    assert_eq!(outcomes(plan(change, 0)), json!([["unchanged", NODES]]));

    let history = History::begin();
    let failing = manifest("failing", &format!("{N1}, kubelet: {{config: {{{FATAL}}}}}"));
    create(&failing);
    text("status failing --watch", "", 1);
    text("rollout retry failing", "", 0);
    assert!(text("status failing --watch", "", 1).contains("RolledBack"));
    assert_eq!(history.turns(), "+n1 -n1 +n1 -n1");
    text("rollout pause workers", "", 0);
    assert_eq!(get("nc/workers")["spec"]["suspend"], true);
    text("rollout resume workers", "", 0);
}
