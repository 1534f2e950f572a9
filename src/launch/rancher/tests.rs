//! k3s and RKE2 on trees, with what each of their starts does to its drop-in directory.

use serde_json::{Value, json};

use crate::files::Files;
use crate::plan::kubelet::tests::Tree;
use crate::testing::settings;

const UNIT: &str = "/etc/systemd/system/k3s-agent.service";
const OPTIONS: &str = "/etc/rancher/k3s/config.yaml.d/30-site.yaml";
const DROP_INS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";
const COPY: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/10-cli-config.conf";

fn config(settings: &str) -> String {
    format!("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{settings}\n")
}

fn k3s(version: &str, options: &str, drop_ins: &[(&str, &str)]) -> Tree {
    let node = Tree::new("yaml-list", version);
    node.disk.set(OPTIONS, options);
    for (name, settings) in drop_ins {
        node.disk.set(&crate::files::join(DROP_INS, name), &config(settings));
    }
    node
}

fn start(node: &Tree) {
    if let Some(source) = node.flag("config") {
        node.disk.set(COPY, &node.disk.text(&source));
    }
}

#[test]
fn one_key_of_a_map_leaves_the_sites_others_and_k3ss_own() {
    let site = [("50-site.conf", "kubeReserved: {cpu: 1m}"), ("zzz/late.conf", "kubeReserved: {pid: '5'}")];
    let mut node = k3s("1.33", "", &site);
    let plan =
        node.apply("config: {kubeReserved: {memory: 1Gi, pid: '6'}, evictionMinimumReclaim: {memory.available: 1Mi}}");
    let changed = Vec::from_iter(plan.changes.iter().map(|change| change.name.as_str()));
    assert_eq!(
        changed,
        ["config.evictionMinimumReclaim.memory.available", "config.kubeReserved.memory", "config.kubeReserved.pid"]
    );
    assert_eq!(node.value(&["kubeReserved", "cpu"]), "1m");
    assert_eq!(node.value(&["evictionMinimumReclaim", "nodefs.available"]), "10%");
}

#[test]
fn before_1_32_no_drop_in_is_loaded_and_the_built_in_flags_beat_a_config_file() {
    let mut node = k3s("1.31", "kubelet-arg+: config=/etc/site.yaml", &[("50-site.conf", "podPidsLimit: 5")]);
    node.disk.set("/etc/site.yaml", &config("failSwapOn: true\nevictionHard: {pid.available: 1%}\nkubeAPIQPS: 7"));
    let values = [&["podPidsLimit"][..], &["failSwapOn"], &["evictionHard", "pid.available"], &["kubeAPIQPS"]];
    assert_eq!(json!(values.map(|path| node.value(path))), json!([null, false, null, 7]));
    node.apply("config: {failSwapOn: true, evictionMinimumReclaim: {memory.available: 1Mi}}");
    assert_eq!(node.flag("fail-swap-on").unwrap(), "true");
    assert_eq!(node.value(&["evictionMinimumReclaim", "nodefs.available"]), "10%");
}

#[test]
fn the_files_of_config_and_config_dir_count_where_their_copies_sort() {
    let drop_ins = [
        ("05-early.conf", "kubeAPIQPS: 1\nkubeAPIBurst: 1"),
        ("10-cli-config.conf", "podPidsLimit: 9"),
        ("20-cli-config-dir/gone.conf", "eventBurst: 3"),
        ("50-site.conf", "registryBurst: 5"),
    ];
    let mut node = k3s("1.33", "kubelet-arg+: [config=/x/main.yaml, config-dir=/x/more]", &drop_ins);
    node.disk.set("/x/main.yaml", &config("kubeAPIQPS: 2\nregistryPullQPS: 2\nshutdownGracePeriod: 2s"));
    node.disk.set("/x/more/a.conf", &config("registryPullQPS: 4\nregistryBurst: 4"));
    let names = ["kubeAPIBurst", "kubeAPIQPS", "podPidsLimit", "eventBurst", "registryPullQPS", "registryBurst"];
    assert_eq!(json!(names.map(|name| node.value(&[name]))), json!([1, 2, null, 3, 4, 5]));
    let plan = node.apply("config: {shutdownGracePeriod: 9s, kubeAPIQPS: null}");
    let own = format!("{DROP_INS}/zz-nodeconfig.conf");
    assert_eq!(Vec::from_iter(plan.writes.keys()), [&format!("{DROP_INS}/05-early.conf"), &own, "/x/main.yaml"]);
}

#[test]
fn no_setting_outlives_its_withdrawal_in_a_copy() {
    // A node that k3s 1.31 ran gets a `config=` of ours, which is copied after an upgrade.
    for (version, kubelet) in [
        ("1.33", "config: {shutdownGracePeriod: 47s}"),
        ("1.33", "args: {config: /etc/site.yaml}"),
        ("1.31", "config: {shutdownGracePeriod: 47s}"),
    ] {
        let mut node = k3s(version, "", &[]);
        node.disk.set("/etc/site.yaml", &config("shutdownGracePeriod: 47s"));
        let original = node.disk.all();
        node.apply(kubelet);
        start(&node);
        assert_eq!(node.value(&["shutdownGracePeriod"]), "47s");
        node.apply("{}");
        assert_eq!(node.disk.all(), original, "{version}: {kubelet}");
    }
}

#[test]
fn removing_config_takes_its_copy_too() {
    let mut node = k3s("1.33", "kubelet-arg+: [config=/etc/site.yaml]\n", &[]);
    node.disk.set("/etc/site.yaml", &config("podPidsLimit: 5"));
    start(&node);
    let original = node.disk.all();
    node.apply("removeArgs: [config]");
    assert_eq!((node.value(&["podPidsLimit"]), node.disk.read(COPY)), (Value::Null, Ok(None)));
    node.apply("{}");
    assert_eq!(node.disk.all(), original);
}

#[test]
fn the_last_starts_defaults_are_read_and_never_edited_and_an_option_beats_them() {
    let written = "clusterDomain: site\nresolvConf: /old\nimageMaximumGCAge: 0s\ncgroupDriver: cgroupfs";
    let mut node = k3s("1.33", "resolv-conf: /new", &[("00-k3s-defaults.conf", written)]);
    let names = ["clusterDomain", "resolvConf", "imageMaximumGCAge", "cgroupDriver", "serializeImagePulls"];
    assert_eq!(json!(names.map(|name| node.value(&[name]))), json!(["site", "/new", null, "cgroupfs", false]));
    assert!(node.apply("config: {clusterDomain: null}").writes.is_empty());
    // k3s writes it after it has started, which must not look like somebody's edit.
    assert_eq!(node.effective().unwrap().config_files().count(), 0);
}

#[test]
fn options_reach_the_kubelet_from_files_the_line_and_variables_until_a_flag_replaces_them() {
    let mut node =
        k3s("1.33", "node-label: [a=1]\nnode-label+: b=2\nprotect-kernel-defaults: true\nkubelet-arg: []", &[]);
    let line = "Environment=K3S_NODE_NAME=Oak\nExecStart=/usr/local/bin/k3s agent -d /data -i 192.0.2.7 --node-label c=3 --kubelet-arg --max-pods=7";
    node.disk.set(UNIT, &format!("[Service]\n{line}\n"));
    node.disk.set("/data/agent/etc/kubelet.conf.d/a.conf", &config("podPidsLimit: 5"));
    let flags = ["hostname-override", "node-ip", "node-labels"].map(|flag| node.flag(flag).unwrap());
    assert_eq!(flags, ["oak", "192.0.2.7", "a=1,b=2,c=3"]);
    let names = ["protectKernelDefaults", "podPidsLimit", "maxPods"];
    assert_eq!(json!(names.map(|name| node.value(&[name]))), json!([true, 5, 7]));
    node.apply("args: {node-labels: d=4, node-ip: 192.0.2.8}");
    assert_eq!([node.flag("node-labels").unwrap(), node.flag("node-ip").unwrap()], ["d=4", "192.0.2.8"]);
    assert!(
        node.try_apply(&settings("removeArgs: [node-ip]")).unwrap_err().to_string().starts_with("removeArgs.node-ip")
    );
}

#[test]
fn an_item_with_a_plus_adds_to_the_built_in_flag() {
    let options = "kubelet-arg+: [eviction-hard+=pid.available<1%, allowed-unsafe-sysctls+=kernel.msg*]";
    let node = k3s("1.31", options, &[]);
    assert_eq!(node.effective().unwrap().within(&["evictionHard".to_owned()]).count(), 3);
    assert_eq!(node.value(&["allowedUnsafeSysctls"]).as_array().unwrap().len(), 3);
    // From 1.32 there is no such flag to add to.
    assert_eq!(k3s("1.32", options, &[]).value(&["evictionHard", "nodefs.available"]), Value::Null);
}

#[test]
fn the_kubelet_listens_where_the_nodes_addresses_say() {
    for (options, expected) in [
        ("", ["127.0.0.1", "0.0.0.0"]),
        ("node-ip: 2001:db8::7", ["::1", "::"]),
        ("node-ip: 2001:db8::7,192.0.2.7", ["::1", "::"]),
        ("node-ip: [2001:db8::7, 192.0.2.7]\ncluster-cidr: 203.0.113.0/24,2001:db8:1::/56", ["127.0.0.1", "0.0.0.0"]),
        ("cluster-cidr: 2001:db8:1::/56", ["::1", "::"]),
        ("bind-address: 192.0.2.7", ["127.0.0.1", "192.0.2.7"]),
    ] {
        for node in ["1.31", "1.33"].map(|version| k3s(version, options, &[])) {
            assert_eq!([node.value(&["healthzBindAddress"]), node.value(&["address"])], expected, "{options}");
        }
    }
    let detected = k3s("1.33", "", &[("00-k3s-defaults.conf", "healthzBindAddress: '::1'")]);
    assert_eq!(detected.value(&["healthzBindAddress"]), "::1");
}

#[test]
fn rke2_has_flags_of_its_own_and_a_profile_and_its_kubelet_is_a_child() {
    let node = k3s("1.33", "", &[]);
    node.disk.set(UNIT, "[Service]\nExecStart=/usr/local/bin/rke2 agent --profile cis\n");
    node.disk.set("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/a.conf", &config("syncFrequency: 9s\neventBurst: 3"));
    let names = ["syncFrequency", "eventBurst", "protectKernelDefaults"];
    assert_eq!(json!(names.map(|name| node.value(&[name]))), json!(["30s", 3, true]));
    assert!(node.effective().unwrap().launch.embedding.unwrap().has_child);
}

#[test]
fn a_list_that_k3s_reads_otherwise_than_it_looks_is_refused() {
    for (options, cause) in [
        ("kubelet-arg+: [v=1]\nkubelet-arg+: [v=2]\n", ":2: repeats"),
        ("kubelet-arg:\n- max-pods: 9\n", "write name=value"),
    ] {
        let refusal = k3s("1.33", options, &[]).effective().unwrap_err().to_string();
        assert!(refusal.starts_with(OPTIONS) && refusal.contains(cause), "{refusal}");
    }
}
