use serde_json::json;

use super::leftovers;
use crate::plan::kubelet::tests::Tree;
use crate::testing::settings;

const DEFAULTS: &str = "/etc/default/kubelet";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const UNIT: &str = "/etc/systemd/system/kubelet.service";

#[test]
fn a_line_that_somebody_has_edited_loses_our_settings_and_nothing_else() {
    for (original, kubelet, edited, restored) in [
        ("--v=2 --port=1", "removeArgs: [v]", "\"--port=1 --max-pods=9\"", "\"--port=1 --max-pods=9 --v=2\""),
        ("--v=2 --port=1", "args: {v: '4'}", "--port=1 --v=4", "--port=1 --v=2"),
        ("--v=2", "args: {v: '4'}", "--v=4 --v=6", "--v=2 --v=6"),
        ("--v=2", "args: {v: '4'}", "--v 4 --port=1", "--v=2 --port=1"),
        ("--v=2", "args: {v: '4'}", "--port=1", "--port=1"),
        ("--v=2", "args: {lock-file: /a b}", "\"'--lock-file=/a b' --v=2\"", "\"--v=2\""),
        ("--cluster-dns=a", "args: {cluster-dns: x}", "--cluster-dns=x,y", "--cluster-dns=a,y"),
        ("--cluster-dns=a", "args: {cluster-dns: x}", "--cluster-dns=y", "--cluster-dns=y"),
        (
            "--register-with-taints=a:X",
            "args: {register-with-taints: 'b:X'}",
            "--register-with-taints=b:X,c:X",
            "--register-with-taints=a:X,c:X",
        ),
        (
            "--feature-gates=A=false",
            "featureGates: {A: true}",
            "--feature-gates=A=false --feature-gates=A=true,B=true",
            "--feature-gates=A=false --feature-gates=B=true",
        ),
    ] {
        let line = |value: &str| format!("KUBELET_EXTRA_ARGS={value}\n");
        let mut node = Tree::new("kubeadm", "1.29");
        node.disk.set(DEFAULTS, &line(original));
        node.apply(kubelet);
        let comment = format!("# {}", node.disk.text(DEFAULTS));
        node.disk.set(DEFAULTS, &(line(edited) + &comment));
        assert!(node.apply("{}").owned.is_empty());
        assert_eq!(node.disk.text(DEFAULTS), line(restored) + &comment, "{kubelet}, then {edited}");
    }
}

#[test]
fn a_removed_flag_goes_back_into_the_file_that_had_it() {
    let mut node = Tree::new("kubeadm", "1.29");
    let defaults = node.disk.text(DEFAULTS);
    node.apply("{removeArgs: [cloud-config], config: {maxPods: 7}}");
    node.disk.replace(FLAGS, "pool=a", "pool=b");
    node.apply("{}");
    assert!(node.disk.text(FLAGS).ends_with("pool=b --cloud-config=/etc/kubernetes/azure.json\"\n"));
    assert_eq!(node.disk.text(DEFAULTS), defaults);
}

#[test]
fn a_removed_flag_stays_away_with_the_line_that_somebody_commented_out() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("removeArgs: [cloud-config]");
    let commented = format!("#{}", node.disk.text(FLAGS));
    node.disk.set(FLAGS, &commented);
    node.apply("{}");
    assert_eq!(node.disk.text(FLAGS), commented);
}

#[test]
fn a_removed_flag_does_not_come_back_over_what_somebody_put_into_the_config() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.disk.replace(DEFAULTS, "=90", "=90 --cluster-dns=a");
    node.apply("config: {maxPods: null, clusterDNS: [x]}");
    node.disk.replace(CONFIG, "- x\n", "- x\n- z\nmaxPods: 33\n");
    node.apply("{}");
    assert_eq!((node.value(&["maxPods"]), node.value(&["clusterDNS"])), (json!(33), json!(["a", "z"])));
}

#[test]
fn an_original_that_named_a_variable_names_it_again() {
    let mut node = Tree::new("wrapper", "1.29");
    node.apply("args: {node-ip: 192.0.2.200}");
    node.disk.replace(UNIT, "192.0.2.200", "192.0.2.200 --port=1");
    node.apply("{}");
    assert!(node.disk.text(UNIT).contains("--node-ip=${ADDRESS} --port=1"), "{}", node.disk.text(UNIT));
}

#[test]
fn an_original_follows_a_variable_that_has_changed_since() {
    let mut node = Tree::new("wrapper", "1.29");
    node.disk.replace("/etc/systemd/system/kubelet.service.d/20-address.conf", "\"ADDRESS=192.0.2.7\" ", "");
    node.apply("args: {node-ip: 192.0.2.200}");
    node.disk.replace(UNIT, "0.0.0.0", "192.0.2.8");
    node.apply("{}");
    assert_eq!(node.flag("node-ip").unwrap(), "192.0.2.8");
}

#[test]
fn a_flag_that_the_vendor_now_sets_as_we_did_stays() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("args: {v: '4'}");
    node.disk.replace(FLAGS, "pool=a", "pool=a --v=4");
    node.disk.set(DEFAULTS, "KUBELET_EXTRA_ARGS=--port=1\n");
    node.apply("{}");
    assert_eq!(node.flag("v").unwrap(), "4");
}

#[test]
fn the_defaults_that_we_held_stay_for_a_value_that_somebody_made_theirs() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("config: {evictionHard: {memory.available: 333Mi}, nodeStatusUpdateFrequency: 4s, enforceNodeAllocatable: [pods, a]}");
    node.disk.replace(CONFIG, "15%", "16%");
    node.disk.replace(CONFIG, "4s", "6s");
    node.disk.replace(CONFIG, "\"a\"", "\"a\", b");
    node.apply("{}");
    let thresholds = ["memory.available", "nodefs.available", "imagefs.available"];
    assert_eq!(thresholds.map(|signal| node.value(&["evictionHard", signal])), ["100Mi", "10%", "16%"]);
    assert_eq!(node.value(&["nodeStatusReportFrequency"]), "5m");
    assert_eq!(node.value(&["enforceNodeAllocatable"]), json!(["pods", "b"]));
}

#[test]
fn an_undo_that_cannot_be_read_back_is_refused_until_somebody_has_chosen() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("removeArgs: [cloud-config]");
    node.disk.set(FLAGS, "# Moved.\n");
    node.disk.set(DEFAULTS, "KUBELET_EXTRA_ARGS=--cloud-provider=azure\n");
    node.disk.set("/etc/systemd/system/kubelet.service.d/20-a.conf", "[Service]\nEnvironment=A=1\n");
    let before = node.disk.all();
    let refusal = node.try_apply(&[]).unwrap_err().to_string();
    assert!(refusal.starts_with(FLAGS) && refusal.contains("no edit there undoes --cloud-config"), "{refusal}");
    assert_eq!(node.disk.all(), before);
    node.disk.set(FLAGS, "KUBELET_KUBEADM_ARGS=--cloud-config=/a\n");
    assert!(node.apply("{}").owned.is_empty());
}

#[test]
fn somebodys_drop_in_in_our_directory_is_still_read() {
    const THEIRS: &str = "/etc/nodeconfig/kubelet.conf.d/50-theirs.conf";
    let mut node = Tree::new("kubeadm", "1.31");
    let original = node.disk.all();
    node.apply("config: {podPidsLimit: 500}");
    node.disk.set(THEIRS, "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, port: 7}");
    assert!(node.apply("{}").warnings[0].contains(THEIRS));
    assert_eq!((node.value(&["port"]), node.value(&["podPidsLimit"])), (json!(7), json!(null)));
    node.disk.put(THEIRS, None);
    node.apply("{}");
    assert_eq!(node.disk.all(), original);
}

#[test]
fn a_provider_or_gate_that_the_kubelet_has_outlived_is_not_put_back() {
    let mut node = Tree::new("kubeadm", "1.29");
    node.apply("{cloudProvider: {mode: External}, args: {node-ip: 192.0.2.7, v: '4'}, featureGates: {NodeSwap: true}}");
    node.version = Some("1.34".parse().unwrap());
    let warnings = node.apply("{}").warnings.join("\n");
    assert!(
        warnings.contains("--cloud-provider=azure is not put back") && warnings.contains("NodeSwap=false is not"),
        "{warnings}"
    );
    let flags = ["cloud-provider", "node-ip", "v"].map(|name| node.flag(name));
    assert_eq!(flags, [Some("external".into()), Some("192.0.2.7".into()), None]);
    assert_eq!(node.value(&["featureGates", "NodeSwap"]), json!(null));
    assert!(node.apply("{}").writes.is_empty());
}

#[test]
fn without_a_version_each_original_that_a_kubelet_may_have_outlived_is_named() {
    let mut node = Tree::new("kubeadm", "1.29");
    let original = node.disk.all();
    node.apply("{cloudProvider: {mode: External}, args: {v: '4'}}");
    node.version = None;
    let warnings = node.apply("{}").warnings;
    let heads: Vec<&str> = warnings.iter().map(|warning| warning.split(" or later").next().unwrap()).collect();
    assert_eq!(
        heads,
        [
            "--cloud-provider=azure is put back, and a kubelet of 1.30",
            "--cloud-config is put back, and a kubelet of 1.34"
        ]
    );
    assert_eq!(node.disk.all(), original);
}

#[test]
fn files_of_ours_that_no_journal_knows_are_found() {
    let mut node = Tree::new("kubeadm", "1.31");
    let plan = node.apply("{config: {podPidsLimit: 500}, hostPaths: [{path: /srv/a, type: DirectoryOrCreate}]}");
    assert_eq!(leftovers(&node.disk, &plan.target, &[&plan.owned]), [""; 0]);
    node.owned.clear();
    let restore = node.apply("{}");
    let created = plan.owned.into_iter().filter(|(_, edit)| edit.before.is_none()).map(|(path, _)| path);
    assert_eq!(leftovers(&node.disk, &restore.target, &[&restore.writes]), Vec::from_iter(created));
}

#[test]
fn no_file_grows_past_what_a_restore_can_read() {
    let mut node = Tree::new("kubeadm", "1.29");
    let text = node.disk.text(DEFAULTS);
    node.disk.set(DEFAULTS, &format!("{}\n{text}", "#".repeat((1 << 20) - text.len() - 1)));
    let refusal = node.try_apply(&settings("args: {v: '4'}")).unwrap_err().to_string();
    assert!(refusal.starts_with("/etc/default/kubelet: would grow past the 1 MiB"), "{refusal}");
}
