//! Kubelets that are started in other ways than by the lab's own unit.

use serde_json::json;

use crate::cluster::*;

/// Everything in which a launcher may keep the kubelet's settings.
fn all_files(node: &str) -> String {
    files(node)
        + &sh(node, "cat /opt/bundle/config.json /etc/kubernetes/*.yaml /etc/lab/* /etc/rancher/*/*/* 2>&1 || true")
}

/// Converges, repairs `file` after it is put back as it was, rolls a bad change back, and restores.
pub fn goes_through_everything(node: &str, evidence: &str, file: &str) {
    sh(node, &format!("rm -f /root/before; test ! -e {file} || cp {file} /root/before"));
    let (original, before) = (all_files(node), configz(node));
    let spec = |more: &str| format!("{}, kubelet: {{args: {{v: '3', {more}}}, config: {{maxPods: 77}}}}", on(node));
    apply("all", &spec(""));
    reaches("nc/all", "Verified");
    let mut expected = before.clone();
    (expected["maxPods"], expected["logging"]["verbosity"]) = (77.into(), 3.into());
    assert_eq!(configz(node), expected);
    assert_eq!(get(&format!("ncs/{node}"))["status"]["settings"][0]["evidence"][0], evidence);

    let changed = all_files(node);
    sh(node, &format!("cp /root/before {file} || rm {file}"));
    eventually("the repair", || (all_files(node) == changed).then_some(()));
    reaches("nc/all", "Verified");
    assert!(get(&format!("ncs/{node}"))["status"]["history"].to_string().contains("Drifted"));

    apply("all", &spec("tls-cipher-suites: NO_SUCH"));
    let failed = reaches("nc/all", "RolledBack");
    assert!(message(&failed).contains("NO_SUCH not supported"), "{}", message(&failed));
    assert_eq!((all_files(node), configz(node)), (changed, expected));
    lab("kubectl delete nc/all --timeout=240s");
    assert_eq!((all_files(node), configz(node)), (original, before));
}

#[test]
fn a_kubelet_that_podman_runs() {
    let (_lab, _node) = (fresh(), Guest::add("n3", "equipped"));
    copy_helper("n3", "into-podman");
    sh("n3", "into-podman");
    start_agent("n3");
    goes_through_everything("n3", "commandLine", "/var/lib/kubelet/kubeadm-flags.env");

    apply(
        "mounts",
        &format!("{}, bindMounts: [{{hostPath: /srv/a, kubeletPath: /data, create: true, readOnly: true}}]", on("n3")),
    );
    reaches("nc/mounts", "Verified");
    sh("n3", "touch /srv/a/seen; cd /proc/$(pgrep -ox kubelet)/root/data; test -e seen; ! touch more");
}

#[test]
fn a_node_that_kubeadm_joined() {
    let (_lab, _node) = (fresh(), Guest::add("n3", ""));
    lab("join n3");
    start_agent("n3");
    sh("n3", "grep -q kubelet-client-current.pem /etc/kubernetes/kubelet.conf");
    goes_through_everything("n3", "commandLine", "/etc/default/kubelet");
}

#[test]
fn a_kubelet_that_a_script_starts() {
    let _lab = fresh();
    prepare(
        "n1",
        r#"mkdir -p /etc/lab /etc/systemd/system/kubelet.service.d
printf '#!/bin/sh\nexec /usr/bin/kubelet --hostname-override="$(uname -n)" $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS\n' >/etc/lab/start
printf '[Service]\nExecStart=\nExecStart=/bin/sh /etc/lab/start\n' >/etc/systemd/system/kubelet.service.d/20-script.conf
systemctl daemon-reload"#,
    );
    goes_through_everything("n1", "commandLine", "/etc/lab/start");
}

#[test]
fn a_kubelet_within_another_program() {
    let _lab = fresh();
    copy_helper("n1", "k3s");
    prepare(
        "n1",
        r"mkdir -p /etc/systemd/system/kubelet.service.d
printf '[Service]\nExecStart=\nExecStart=/usr/local/bin/k3s agent\n' >/etc/systemd/system/kubelet.service.d/20-k3s.conf
systemctl daemon-reload",
    );
    goes_through_everything("n1", "files", "/etc/rancher/k3s/config.yaml.d/zz-nodeconfig.yaml");
    assert_eq!(
        get("ncs/n1")["status"]["kubelet"]["pid"],
        json!(sh("n1", "systemctl show -P MainPID kubelet").parse::<u32>().unwrap())
    );
}
