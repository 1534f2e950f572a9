//! What is particular to one launcher. The planner's property tests run on every fixture.

use serde_json::json;

use crate::launch;
use crate::plan::kubelet::tests::Tree;
use crate::testing::{Memory, settings};

const UNIT: &str = "/etc/systemd/system/kubelet.service";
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

fn started_by(script: &str) -> Result<Vec<String>, String> {
    let disk = Memory::default();
    disk.set(UNIT, "[Service]\nEnvironment=\"A=--a=1 --b=2\"\nExecStart=/bin/sh /start \"--c=x y\"\n");
    disk.set("/start", script);
    launch::detect(&disk).map(|(_, launch)| launch.words()).map_err(|refusal| refusal.to_string())
}

#[cfg(unix)]
#[test]
fn a_script_is_read_as_a_real_shell_reads_it() {
    for script in [
        r#"exec kubelet $A "$@" "$A" $@"#,
        "B='--d=$A'; B=\"$B,\\\"\\q\"\nexec kubelet \\\n $B --e=a\\ b''\"\" $NONE \"$NONE\" 2>&1 # --f",
        "export A=${NONE:---g=1}; unset B\nA=no kubelet ${A} ${B-x} --h=$1$ --i=a#b; true",
    ] {
        let real = format!("kubelet() {{ printf '%s\\0' \"$@\"; }}\n{}", script.replace("exec ", ""));
        let mut shell = std::process::Command::new("sh");
        let printed = shell.env_clear().env("A", "--a=1 --b=2").args(["-c", &real, "sh", "--c=x y"]).output().unwrap();
        let printed = String::from_utf8(printed.stdout).unwrap();
        assert_eq!(started_by(script).unwrap(), Vec::from_iter(printed.split_terminator('\0')), "{script}");
    }
}

#[test]
fn a_script_that_cannot_be_followed_is_refused_by_name() {
    for script in [
        "if true; then A=--z; fi; exec kubelet $A",
        "true && A=--z; exec kubelet $A",
        "A=(--z); exec kubelet \"${A[@]}\"",
        "exec kubelet $(cat /flags)",
        "shift; exec kubelet \"$@\"",
        "while :; do /usr/bin/kubelet --v=1; done",
        "eval x; exec kubelet",
        "IFS=,; exec kubelet $A",
        ". /start; exec kubelet",
        "exec kubelet '--v",
    ] {
        assert!(started_by(script).unwrap_err().starts_with("/start"), "{script}");
    }
    let mut node = Tree::new("shell-script", "1.33");
    assert!(refusal(&mut node, "args: {node-ip: 192.0.2.1}").contains("/opt/node/start:8 works out --node-ip"));
}

#[test]
fn a_script_that_may_not_be_edited_gets_its_flags_through_the_unit() {
    let mut node = Tree::new("shell-script", "1.33");
    node.disk.set("/usr/bin/start", "#!/bin/sh\nexec /usr/bin/kubelet --max-pods=9 $KUBELET_EXTRA_ARGS\n");
    node.disk.replace(UNIT, "/opt/node/start", "/usr/bin/start");
    node.apply("config: {maxPods: 70}");
    assert_eq!(node.effective().unwrap().launch.words(), ["--max-pods=9", "--max-pods=70"]);
    assert!(refusal(&mut node, "removeArgs: [max-pods]").starts_with("/usr/bin/start:2: no edit"));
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
