//! The binary on a node itself: as a service, and as a command.

use serde_json::{Value, json};

use crate::cluster::*;

fn copy_binary() {
    lab(&format!("copy n1 {} /usr/local/bin/nodeconfig", std::env::var("NODECONFIG_BINARY").unwrap()));
}

fn nodeconfig(arguments: &str, spec: &str) -> (Option<i32>, Value) {
    let line = format!("exec n1 nodeconfig {arguments} -o json");
    let output = attempt(&line.split(' ').collect::<Vec<_>>(), &manifest("local", &format!("{ALL}, {spec}")));
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn without_its_pod_a_node_is_agent_missing_until_the_agent_runs_as_a_service() {
    let _lab = fresh();
    copy_binary();
    lab("kubectl label node n1 nodeconfig.dev/agent=host");
    lab(
        "kubectl -n nodeconfig-system wait pods --field-selector spec.nodeName=n1 -l app.kubernetes.io/name=nodeconfig-agent --for=delete --timeout=120s",
    );
    apply("host", &format!("{N1}, kubelet: {{config: {{maxPods: 114}}}}"));
    assert_eq!(condition(&reaches("nc/host", "AgentMissing"), "Ready")["status"], "False");

    lab(concat!("kubectl apply -k ", env!("CARGO_MANIFEST_DIR"), "/deploy/host-service"));
    assert!(sh("n1", "nodeconfig agent install").ends_with("for node n1."));
    reaches("nc/host", "Verified");
    assert_eq!(get("ncs/n1")["status"]["settings"], json!([{"name": "config.maxPods", "evidence": ["configz"]}]));

    let (before, history) = (get("ncs/n1")["status"]["kubelet"].take(), History::begin());
    lab("reboot n1");
    eventually("the agent to come back", || {
        (reaches("ncs/n1", "Verified")["status"]["kubelet"] != before).then_some(())
    });
    assert_eq!((configz("n1")["maxPods"].take(), history.turns()), (json!(114), String::new()));

    // An agent that is killed says no goodbye, so systemd says it for it.
    sh("n1", "cd /run/systemd/system; mkdir -p nodeconfig-agent.service.d; cd nodeconfig-agent.service.d
              printf '[Service]\\nRestart=no\\n' >once.conf; systemctl daemon-reload; systemctl kill -s KILL nodeconfig-agent");
    reaches("nc/host", "AgentMissing");
    sh(
        "n1",
        "rm -r /run/systemd/system/nodeconfig-agent.service.d; systemctl daemon-reload; systemctl start nodeconfig-agent",
    );
    reaches("nc/host", "Verified");

    let guard_units = || sh("n1", "find /etc/systemd/system -name 'nodeconfig-guard*'");
    assert_eq!(guard_units(), "/etc/systemd/system/nodeconfig-guard.service", "it is there, and not enabled");
    sh("n1", "nodeconfig agent uninstall; test ! -e /opt/nodeconfig; ! systemctl -q is-active nodeconfig-agent");
    assert_eq!(guard_units(), "");
    reaches("nc/host", "AgentMissing");
    assert_eq!(configz("n1")["maxPods"], 114);
}

#[test]
fn the_command_line_changes_and_restores_a_node_with_no_cluster() {
    let _lab = fresh();
    copy_binary();
    let (original, mut expected) = (files("n1"), configz("n1"));
    let spec = "kubelet: {config: {evictionHard: {memory.available: 123Mi}, nodeStatusUpdateFrequency: 9s}, removeArgs: [node-ip]}";
    assert_eq!(nodeconfig("plan -f - --local --exit-code", spec).0, Some(3));
    assert_eq!(files("n1"), original);

    let (_, applied) = nodeconfig("apply -f - --local", spec);
    assert_eq!(applied["verified"]["settings"][1]["evidence"], json!(["files"]), "{applied}");
    expected["evictionHard"]["memory.available"] = "123Mi".into();
    expected["nodeStatusUpdateFrequency"] = "9s".into();
    assert_eq!(configz("n1"), expected, "only the declared values may move");
    let after = (files("n1"), pid("n1"));
    assert_eq!(nodeconfig("apply -f - --local", spec).1["changed"], false);
    assert_eq!((files("n1"), pid("n1")), after);

    let (code, failed) = nodeconfig("apply -f - --local", "kubelet: {args: {port: '22'}}");
    assert_eq!((code, &failed["error"]["reason"]), (Some(1), &json!("RolledBack")));
    assert!(failed["error"]["message"].as_str().unwrap().contains(FATAL_WORDS), "{failed}");
    assert_eq!(files("n1"), after.0);
    assert_eq!(nodeconfig("restore --local", "").0, Some(0));
    assert_eq!(files("n1"), original);
}

#[test]
fn systemd_itself_agrees_with_how_units_are_read_and_written() {
    let _lab = fresh();
    copy_binary();
    // The kubelet does nothing with the --storage-driver flags, so they can carry awkward text.
    prepare(
        "n1",
        r#"mkdir -p /etc/lab /etc/systemd/system/kubelet.service.d
cat >/etc/lab/a.env <<'END'
# A comment
ONE="--storage-driver-db=a\"b\"\\\\c \
  --storage-driver-table='d e'"
export IGNORED=--v=9
TWO = --storage-driver-user=f\\ g
END
cat >/etc/systemd/system/kubelet.service.d/20-awkward.conf <<'END'
[Service]
EnvironmentFile=/etc/lab/*.env
Environment="WORD=h i" GONE=--v=8 'UNIT=%n%%'
UnsetEnvironment=GONE
ExecStartPre=/bin/sleep 1
ExecStart=
ExecStart=-/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS \
# Not the end.
  $KUBELET_KUBEADM_ARGS $ONE $TWO $IGNORED $GONE "--storage-driver-host=${WORD}\x21$$WORD ${UNIT}" --v 1
END
systemctl daemon-reload"#,
    );
    let (_, seen) = nodeconfig("inspect", "");
    assert_eq!((&seen["argv"], &seen["running"]["differences"]), (&json!(argv("n1")), &json!([])));

    let text = r#"a 'b' "c" \d $ONE ${WORD} %n `e` ; # é"#;
    let spec = format!(
        "kubelet: {{args: {{storage-driver-db: {0}, storage-driver-host: {0}}}, removeArgs: [v]}}",
        json!(text)
    );
    let (code, applied) = nodeconfig("apply -f - --local", &spec);
    assert_eq!(code, Some(0), "{applied}");
    let words = argv("n1");
    assert!(["db", "host"].iter().all(|flag| words.contains(&format!("--storage-driver-{flag}={text}"))), "{words:?}");

    sh("n1", "sed -i 's/d e/d x/' /etc/lab/a.env");
    let (_, seen) = nodeconfig("inspect", "");
    assert_eq!(seen["running"]["differences"][0]["name"], "args.storage-driver-table", "{seen:#}");
}
