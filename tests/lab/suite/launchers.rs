//! Kubelets that are started in other ways than by the lab's own unit.

use serde_json::json;

use crate::cluster::*;

/// Everything in which a launcher may keep the kubelet's settings.
fn all_files(node: &str) -> String {
    let others = "/opt/bundle/config.json /etc/kubernetes/*.yaml /etc/lab/* /etc/rancher/*/*/* /var/lib/rancher/*/agent/etc/*/* \
         /etc/systemd/system/k0s*";
    files(node) + &sh(node, &format!("cat {others} 2>&1 || true"))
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

    apply("all", &spec("port: '22'"));
    let failed = reaches("nc/all", "RolledBack");
    assert!(message(&failed).contains("address already in use"), "{}", message(&failed));
    assert_eq!((all_files(node), configz(node)), (changed, expected));
    lab("kubectl delete nc/all --timeout=240s");
    assert_eq!((all_files(node), configz(node)), (original, before));
}

#[test]
fn a_kubelet_that_podman_runs() {
    let _lab = fresh();
    add_guest("n3", "equipped");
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
    let _lab = fresh();
    add_guest("n3", "");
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

/// Has n1's kubelet run under the stand-in for `k3s` or `rke2`, with a drop-in of the site's own.
fn into_stand_in(name: &str) {
    copy_helper("n1", "k3s");
    prepare(
        "n1",
        &format!(
            r#"rm -rf /var/lib/rancher; cp /usr/local/bin/k3s /usr/local/bin/rke2
drop_ins=/var/lib/rancher/{name}/agent/etc/kubelet.conf.d
mkdir -p /etc/lab /etc/systemd/system/kubelet.service.d $drop_ins
head='apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n%s\n'
printf "$head" 'kubeReserved: {{cpu: 10m}}' >$drop_ins/50-site.conf
printf "$head" 'podPidsLimit: 4000' >/etc/lab/more.yaml
printf '[Service]\nExecStart=\nExecStart=/usr/local/bin/{name} agent\n' >/etc/systemd/system/kubelet.service.d/20-k3s.conf
systemctl daemon-reload"#
        ),
    );
}

#[test]
fn a_kubelet_within_another_program() {
    let _lab = fresh();
    into_stand_in("k3s");
    goes_through_everything("n1", "files", "/etc/rancher/k3s/config.yaml.d/zz-nodeconfig.yaml");
    assert_eq!(get("ncs/n1")["status"]["kubelet"]["pid"].to_string(), sh("n1", "systemctl show -P MainPID kubelet"));
}

#[test]
fn k3s_keeps_the_sites_drop_in_and_nothing_of_a_change_that_is_rolled_back() {
    let _lab = fresh();
    into_stand_in("k3s");
    let spec = |args: &str, workers: u8| {
        let config = format!("kubeReserved: {{memory: 10Mi}}, containerLogMaxWorkers: {workers}");
        format!("{N1}, kubelet: {{args: {{{args}}}, config: {{{config}}}}}")
    };
    apply("k3s", &spec("", 2));
    reaches("nc/k3s", "Verified");
    let (good_files, good) = (all_files("n1"), configz("n1"));
    assert_eq!(good["kubeReserved"], json!({"cpu": "10m", "memory": "10Mi"}));

    apply("k3s", &spec("config: /etc/lab/more.yaml, port: '22'", 3));
    reaches("nc/k3s", "RolledBack");
    assert_eq!((all_files("n1"), configz("n1")), (good_files, good));
}

#[test]
fn rke2s_kubelet_is_seen_to_exit_though_its_supervisor_lives() {
    let _lab = fresh();
    into_stand_in("rke2");
    let before = configz("n1");
    apply("rke2", &format!("{N1}, kubelet: {{args: {{port: '22'}}}}"));
    let failed = reaches("nc/rke2", "RolledBack");
    assert!(message(&failed).contains("the kubelet exited"), "{}", message(&failed));
    assert_eq!(configz("n1"), before);
    assert_eq!(get("ncs/n1")["status"]["kubelet"]["pid"].to_string(), sh("n1", "pgrep -ox kubelet"));
}

#[test]
fn a_kubelet_that_k0s_starts_beside_an_enabled_unit_that_does_not_run() {
    const UNIT: &str = "/etc/systemd/system/k0sworker.service";
    let _lab = fresh();
    copy_helper("n1", "k0s");
    sh(
        "n1",
        &format!(
            r"cat >{UNIT} <<'UNIT'
[Service]
ExecStart=/usr/local/bin/k0s worker --kubelet-root-dir=/var/lib/kubelet --kubelet-extra-args=--node-labels=a=b\x20--registry-qps=7
Restart=always
UNIT
systemctl daemon-reload; systemctl stop kubelet; touch /run/stamp; systemctl start k0sworker
until test /var/lib/kubelet/device-plugins/kubelet.sock -nt /run/stamp; do sleep 1; done"
        ),
    );
    goes_through_everything("n1", "files", UNIT);
    assert_eq!(sh("n1", "systemctl is-enabled kubelet; systemctl is-active kubelet || true"), "enabled\ninactive");
}

#[test]
fn a_node_whose_files_are_written_anew_at_each_boot_starts_once_and_with_its_settings() {
    let _lab = fresh();
    copy_helper("n1", "nodeadm");
    prepare(
        "n1",
        r"cd /etc/systemd/system; mkdir kubelet.service.d; ln -s /dev/null kubelet.service.d/10-kubeadm.conf
printf '[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/bin/nodeadm\n' >nodeadm.service
printf '[Unit]\nAfter=containerd.service nodeadm.service\nRequires=nodeadm.service\n[Service]\nRestart=always
EnvironmentFile=/etc/eks/kubelet/environment\nExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS\n' >kubelet.service
systemctl daemon-reload",
    );
    let (original, before) = (files("n1"), configz("n1"));
    apply("eks", &format!("{N1}, kubelet: {{args: {{v: '3'}}, config: {{maxPods: 77, podPidsLimit: null}}}}"));
    verified("eks");
    let (changed, wanted) = (files("n1"), configz("n1"));
    let values = [&wanted["maxPods"], &wanted["podPidsLimit"], &wanted["logging"]["verbosity"]];
    assert_eq!(json!(values), json!([77, -1, 3]));

    lab("reboot n1");
    let state = verified_anew("n1");
    assert_eq!((configz("n1"), files("n1")), (wanted, changed));
    assert_eq!(kubelet_starts("n1"), 1);
    assert!(argv("n1").contains(&format!("--node-labels=boot={}", sh("n1", "cat /proc/sys/kernel/random/boot_id"))));
    assert!(!state["status"]["history"].to_string().contains("Drifted"), "{state}");

    lab("kubectl delete nc/eks --timeout=240s");
    assert_eq!((files("n1"), configz("n1")), (original, before));
}
