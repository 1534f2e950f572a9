//! What is particular to one launcher. The planner's property tests run on every fixture.

use serde_json::json;

use crate::error::Result;
use crate::files::{Entry, Files, Os};
use crate::launch;
use crate::plan::kubelet::tests::Tree;
use crate::testing::{Memory, settings};

const UNIT: &str = "/etc/systemd/system/kubelet.service";
const AGENT: &str = "/etc/systemd/system/node-agent.service";
const OWN_LIST: &str = "/etc/rancher/k3s/config.yaml.d/zz-nodeconfig.yaml";

fn refusal(node: &mut Tree, kubelet: &str) -> String {
    node.try_apply(&settings(kubelet)).unwrap_err().to_string()
}

#[test]
fn a_flag_goes_after_the_image_and_a_config_value_into_the_hosts_file() {
    let mut node = Tree::new("run-line", "1.33");
    node.apply("{args: {v: '4'}, config: {containerLogMaxSize: 9Mi}}");
    assert!(node.disk.text("/etc/systemd/system/kubelet.service.d/zz-nodeconfig.conf").ends_with("=40 --v=4\n"));
    assert!(node.disk.text("/etc/node/kubelet.yaml").contains("containerLogMaxSize"));
}

#[test]
fn a_restated_early_line_keeps_the_others() {
    let mut node = Tree::new("run-line-detached", "1.33");
    node.apply("args: {v: '4'}");
    let own = node.disk.text("/etc/systemd/system/kubelet.service.d/zz-nodeconfig.conf");
    assert!(own.contains("--quick\n") && own.ends_with("=true --v=4\nExecStartPre=/bin/sleep 1\n"), "{own}");
}

#[test]
fn a_container_with_no_config_file_gets_flags_or_a_refusal() {
    let mut node = Tree::new("run-line", "1.33");
    node.disk.replace("/usr/lib/systemd/system/kubelet.service", "--config /etc/kubernetes/kubelet.yaml", "");
    node.apply("config: {podPidsLimit: 500}");
    assert_eq!(node.flag("pod-max-pids").unwrap(), "500");
    assert!(refusal(&mut node, "config: {shutdownGracePeriod: 9s}").contains("add a bind mount of /etc/nodeconfig"));
    node.apply("{config: {shutdownGracePeriod: 9s}, bindMounts: [{hostPath: /etc/nodeconfig, create: true}]}");
    assert_eq!(node.value(&["shutdownGracePeriod"]), "9s");
}

#[test]
fn k3s_gets_a_file_of_ours_unless_its_own_line_would_win() {
    let mut node = Tree::new("yaml-list", "1.31");
    let plan =
        node.apply("{config: {maxPods: 70, evictionHard: {memory.available: 1Gi}}, cloudProvider: {mode: None}}");
    assert_eq!(Vec::from_iter(plan.writes.keys()), [OWN_LIST]);
    let list = "- \"cloud-provider=\"\n- \"max-pods=70\"\n- \"eviction-hard=imagefs.available<5%,nodefs.available<5%,memory.available<1Gi\"\n";
    assert!(node.disk.text(OWN_LIST).ends_with(list), "{}", node.disk.text(OWN_LIST));
    node.apply("args: {v: '5'}");
    assert_eq!(node.flag("v").unwrap(), "5");
    assert!(!node.disk.all().contains_key(OWN_LIST));
}

#[test]
fn a_first_config_file_for_k3s_holds_only_what_is_declared() {
    let mut node = Tree::new("yaml-list", "1.31");
    node.apply("config: {shutdownGracePeriod: 9s}");
    assert_eq!(json!(node.effective().unwrap().main.unwrap().settings), json!({"shutdownGracePeriod": "9s"}));
}

#[test]
fn openshift_takes_only_flags_and_nothing_under_its_sync_pod() {
    let mut node = Tree::new("yaml-map", "1.9");
    assert!(refusal(&mut node, "config: {shutdownGracePeriod: 9s}").contains("nothing but flags"));
    node.disk.replace("/etc/sysconfig/origin-node", "IMAGE", "BOOTSTRAP_CONFIG_NAME=compute\nIMAGE");
    assert!(refusal(&mut node, "args: {v: '4'}").contains("edit the ConfigMap compute"));
    node.disk.set("/etc/origin/node/node-config.yaml", "");
    assert!(
        node.effective().unwrap_err().to_string().starts_with("/etc/origin/node/node-config.yaml: is missing or lacks")
    );
}

#[test]
fn restoring_a_list_keeps_the_items_that_others_added() {
    let mut node = Tree::new("bundle", "1.29");
    node.apply("{cloudProvider: {mode: External}, hostPaths: [{path: /dev/fuse, type: CharDevice}]}");
    let mut expected = Tree::new("bundle", "1.29");
    for tree in [&node, &expected] {
        tree.disk.replace("/opt/node/config.json", "\"2\",", "\"2\", \"--max-pods=7\",");
        tree.disk.replace(
            "/opt/node/config.json",
            "\"ro\"]}",
            "\"ro\"]}, {\"type\": \"tmpfs\", \"destination\": \"/x\"}",
        );
    }
    node.apply("{}");
    let [now, expected] = [&mut node, &mut expected].map(|tree| tree.effective().unwrap());
    assert_eq!(now.command_line.values(), expected.command_line.values());
    assert_eq!(now.launch.container, expected.launch.container);
}

#[test]
fn a_mount_goes_into_a_run_line_within_a_script_or_a_shells_text() {
    for inline in [false, true] {
        let mut node = Tree::new("shell-run-line", "1.33");
        if inline {
            let line = "/bin/sh -c 'exec podman run -v /etc/node:/etc/kubernetes node:$TAG kubelet --v=1'";
            node.disk.replace(AGENT, "/usr/bin/systemd-inhibit --what=shutdown /opt/node/start", line);
        }
        let original = node.disk.all();
        node.apply("{args: {v: '4'}, bindMounts: [{hostPath: /srv/a b, create: true}]}");
        assert_eq!(node.effective().unwrap().launch.on_the_host("/srv/a b/c").unwrap(), "/srv/a b/c");
        node.apply("{}");
        assert_eq!(node.disk.all(), original);
    }
}

#[test]
fn k3s_and_k0s_are_read_and_changed_within_a_shell() {
    for program in ["k3s agent --kubelet-arg=max-pods=9", "k0s worker --kubelet-extra-args=--max-pods=9"] {
        let node = Tree::new("shell-run-line", "1.31");
        node.disk.set("/opt/node/start", &format!("#!/bin/sh\nexec /usr/local/bin/{program} --token \"$(fetch)\"\n"));
        let mut node = Tree::on(node.disk, "1.31");
        assert_eq!(node.value(&["maxPods"]), 9);
        node.apply("config: {maxPods: 70}");
        assert_eq!(node.value(&["maxPods"]), 70, "{program}");
    }
}

/// A live node, whose kubelet these units own.
struct Running(Memory, &'static str);

impl Files for Running {
    fn os(&self) -> Os {
        Os::Linux
    }
    fn resolve(&self, path: &str) -> Result<String> {
        self.0.resolve(path)
    }
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.0.read(path)
    }
    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        self.0.list(path)
    }
    fn kubelet_owners(&self) -> Vec<String> {
        self.1.split_whitespace().map(str::to_owned).collect()
    }
}

#[test]
fn the_unit_is_the_running_kubelets_or_else_an_enabled_one_that_starts_a_kubelet() {
    let node = |owners| {
        let disk = Memory::default();
        for (name, program) in [
            ("kubelet", "/usr/bin/kubelet"),
            ("a", "/usr/local/bin/k3s agent"),
            ("b", "/opt/bin/kubelet --v=1"),
            ("containerd", "/usr/bin/containerd"),
            ("proxy", "/usr/bin/docker run proxy:1 --kubeconfig=/etc/kubernetes/kubelet.conf"),
            ("k0scontroller", "/usr/local/bin/k0s controller"),
            ("opaque", "/opt/bin/launcher"),
        ] {
            disk.set(&format!("/etc/systemd/system/{name}.service"), &format!("[Service]\nExecStart={program}\n"));
        }
        Running(disk, owners)
    };
    let unit = |node: &Running| launch::detect(node).map(|it| it.1.service).unwrap_or_else(|it| it.to_string());
    let enable =
        |node: &Running, name| node.0.set(&format!("/etc/systemd/system/default.target.wants/{name}.service"), "");

    assert_eq!(unit(&node("containerd.service b.service")), "b.service");
    let tree = node("");
    ["proxy", "k0scontroller", "containerd"].into_iter().for_each(|name| enable(&tree, name));
    assert_eq!(unit(&tree), "kubelet.service");
    enable(&tree, "a");
    assert_eq!(unit(&tree), "a.service");
    enable(&tree, "b");
    assert!(unit(&tree).starts_with("both a.service and b.service start a kubelet"));
    assert!(unit(&node("opaque.service")).contains("ExecStart= runs /opt/bin/launcher"));
}

#[test]
fn a_node_that_no_launcher_understands_is_told_why() {
    for (path, text, cause) in [
        (
            "/var/lib/docker/containers/1/config.v2.json",
            r#"{"Name": "/kubelet"}"#,
            "Docker container that no unit starts",
        ),
        ("/etc/os-release", "ID=talos", "machine config API"),
        (UNIT, "[Service]\nExecStart=/usr/bin/rkt run kubelet", "it looked for a unit that runs the kubelet"),
        ("/etc/hostname", "n1", "k3s or rke2 with kubelet-arg"),
    ] {
        let disk = Memory::default();
        disk.set(path, text);
        let refusal = launch::detect(&disk).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
