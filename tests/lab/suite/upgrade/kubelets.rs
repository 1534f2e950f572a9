//! Upgrades of a node's kubelet, with real kubelets, kubeadm and dpkg.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::*;

const OLD_HABITS: &str = "--container-runtime=remote --logtostderr=true --alsologtostderr=false --cloud-config= \
    --experimental-kernel-memcg-notification=true --iptables-drop-bit=13 --keep-terminated-pod-volumes=false \
    --register-schedulable=true --pod-infra-container-image=lab.invalid/busybox:1 --max-pods=77 \
    --feature-gates=PodOverhead=true,CSIMigration=true,KubeletPodResources=true,CPUManager=true,MemoryQoS=false";

/// Copies a program of that version onto n3, as `/root/NAME`.
fn bring(program: &str, version: &str) {
    let script =
        r#"source scripts/tools.sh; need_conda "kubelet-$0" "kubernetes-node=$0"; echo "$CACHE/kubelet-$0/bin""#;
    let folder = output_of(Command::new("bash").args(["-ec", script, version]), "").stdout;
    lab(&format!("copy n3 {}/{program} /root/{program}", String::from_utf8(folder).unwrap().trim()));
}

/// A 1.31 kubelet restarts the containers of an older one, so the agent may be away for a moment.
fn upgrade_check(arguments: &str) -> Value {
    let binary = std::env::var("NODECONFIG_BINARY").unwrap();
    let line = format!("run {binary} upgrade-check -l kubernetes.io/hostname=n3 -o json {arguments}");
    eventually("the agent to have reported", || {
        let answer: Value = serde_json::from_slice(&attempt(&line.split(' ').collect::<Vec<_>>(), "").stdout).unwrap();
        (answer.get("rest").unwrap_or(&answer)["unknown"] == json!([])).then_some(answer)
    })
}

/// The lab's API server stays at its one version throughout.
fn obstacles(check: &Value) -> Vec<&str> {
    let names = ["nodes", "nodeConfigs", "unknown"].into_iter().flat_map(|list| check[list].as_array().unwrap());
    names.map(|it| it["name"].as_str().unwrap_or("unknown")).filter(|name| *name != "host.versionSkew").collect()
}

fn failed_starts() -> String {
    sh("n3", "journalctl -b _PID=1 | grep -c 'kubelet.service: Main process exited, code=exited, status=[1-9]' || true")
}

fn is_ready_as(version: &str) {
    lab(&format!("kubectl wait node/n3 --timeout=240s --for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{version}"));
    lab("kubectl wait node/n3 --timeout=240s --for=condition=Ready");
}

/// Once its agent has reported on the kubelet that runs now.
fn is_seen_as(version: &str) {
    becomes("ncs/n3", "an inventory", |it| {
        it["status"]["inventory"].as_str().is_some_and(|text| text.contains(&format!("\"version\":\"{version}")))
            && has_reason(it, "Verified|Unmanaged")
    });
}

#[test]
fn a_node_with_an_installers_old_flags_goes_through_every_version() {
    let _lab = fresh();
    lab("remove n1");
    lab("add n3 1.24.3");
    prepare("n3", &format!("echo 'KUBELET_EXTRA_ARGS={OLD_HABITS}' >/etc/default/kubelet"));
    load_agent("n3");
    is_seen_as("1.24.3");
    let kept = |config: Value| {
        json!([
            config["maxPods"],
            config["kernelMemcgNotification"],
            config["iptablesDropBit"],
            config["featureGates"]["MemoryQoS"]
        ])
    };
    assert_eq!(kept(configz("n3")), json!([77, true, 13, false]));

    let mut fixed = Vec::new();
    for version in ["1.25.3", "1.29.4", "1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"] {
        bring("kubelet", version);
        let (found, answer) =
            (upgrade_check(&format!("--to {version}")), upgrade_check(&format!("--to {version} --fix")));
        assert_eq!(obstacles(&answer["rest"]), [""; 0], "{answer}");
        println!("{version}: {:?}", obstacles(&found));
        for manifest in answer["fix"].as_array().unwrap() {
            // It ends as it reads its flags, long before it could meet the kubelet that runs.
            let without =
                sh("n3", "! xargs -0 -a /proc/$(pgrep -ox kubelet)/cmdline sh -c '/root/kubelet \"$@\"' 2>&1");
            assert!(without.contains("unknown flag") || without.contains("unrecognized feature gate"), "{without}");
            let mut before = configz("n3");
            let name = manifest["metadata"]["name"].as_str().unwrap();
            let spec = manifest["spec"].to_string();
            apply(name, &spec[1..spec.len() - 1]);
            verified(name);
            let after = configz("n3");
            before["featureGates"].as_object_mut().unwrap().retain(|gate, _| after["featureGates"].get(gate).is_some());
            assert_eq!(after, before, "{version}");
            fixed.push(version);
        }
        assert_eq!(obstacles(&upgrade_check(&format!("--to {version}"))), [""; 0]);

        let failures = failed_starts();
        sh("n3", "mv /root/kubelet /usr/bin/kubelet; systemctl restart kubelet");
        is_ready_as(version);
        is_seen_as(version);
        assert_eq!((failed_starts(), kept(configz("n3"))), (failures, json!([77, true, 13, false])), "{version}");
    }
    assert_eq!(fixed, ["1.25.3", "1.29.4", "1.30.3", "1.31.4", "1.33.4", "1.34.3"]);
}

#[test]
fn kubeadm_and_dpkg_upgrade_a_node_past_a_gate_of_ours_while_its_agent_can_do_nothing() {
    let _lab = fresh();
    lab("remove n1");
    lab("add n3 1.33.4");
    lab("join n3");
    lab("kubectl create clusterrolebinding lab:nodes --clusterrole=view --group=system:nodes");
    start_agent("n3");
    apply("keep", &format!("{}, kubelet: {{config: {{maxPods: 77}}}}", on("n3")));
    apply("gate", &format!("{}, kubelet: {{featureGates: {{PodDisruptionConditions: true}}}}", on("n3")));
    apply("old", "nodeSelector: {}, kubeletVersion: {max: '1.33'}, kubelet: {config: {podPidsLimit: 4000}}");
    ["keep", "gate", "old"].into_iter().for_each(verified);
    assert_eq!([&get("nc/old")["status"]["matched"], &configz("n3")["podPidsLimit"]], [1, 4000]);
    assert_eq!(get("ncs/n3")["status"]["upgradeObstacles"], json!(["featureGates.PodDisruptionConditions"]));
    assert!(!sh("n3", "systemctl show kubelet -p Wants,Requires,ExecStartPre").contains("nodeconfig"));

    bring("kubelet", "1.34.3");
    let (failures, earlier) = (failed_starts(), get("ncs/n3")["status"]["history"].as_array().unwrap().len());
    sh(
        "n3",
        r#"kubeadm upgrade node --ignore-preflight-errors=all
mkdir -p /root/deb/DEBIAN /root/deb/usr/bin; cd /root/deb; mv /root/kubelet usr/bin
printf 'Package: kubelet\nVersion: 1.34.3\nArchitecture: amd64\nMaintainer: lab\nDescription: lab\n' >DEBIAN/control
printf '#!/bin/sh\nsystemctl stop kubelet\nuntil test -e /run/go; do sleep 1; done\n' >DEBIAN/preinst
printf '#!/bin/sh\nsystemctl restart kubelet\n' >DEBIAN/postinst
chmod 755 DEBIAN DEBIAN/p*; dpkg-deb -Znone -b . /root/kubelet.deb
systemd-run --unit=install dpkg -i /root/kubelet.deb"#,
    );
    assert!(message(&reaches("ncs/n3", "Upgrading")).starts_with("dpkg is at work"));
    sh("n3", "pkill -STOP -f '^/nodeconfig agent'; touch /run/go");
    is_ready_as("1.34.3");
    let config = configz("n3");
    assert_eq!(json!([config["maxPods"], config["podPidsLimit"], config["featureGates"]]), json!([77, -1, null]));
    assert_eq!(failed_starts(), failures);

    sh("n3", "pkill -CONT -f '^/nodeconfig agent'");
    assert!(message(&reaches("nc/gate", "Refused")).contains("PodDisruptionConditions"));
    let running = pid("n3");
    lab("kubectl delete nc/gate --timeout=240s");
    verified("keep");
    assert_eq!(condition(&reaches("nc/old", "NoMatchingNodes"), "Ready")["status"], "True");
    let history = get("ncs/n3")["status"]["history"].as_array().unwrap()[earlier..].to_vec();
    assert!(history.iter().all(|it| ["Refused", "Verified"].contains(&it["reason"].as_str().unwrap())), "{history:?}");
    assert_eq!(
        (pid("n3"), sh("n3", "ls /etc/systemd/system /opt/nodeconfig | grep -c upgrade || true")),
        (running, "0".into())
    );
}
