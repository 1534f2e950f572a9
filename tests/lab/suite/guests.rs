//! Nodes that are not the usual Debian 12. Each is the only node of a lab of its own, and shows that it is what it
//! claims to be. Then a change is made, the guard undoes two bad ones, and the original bytes come back.

use std::process::{Command, Stdio};
use std::sync::MutexGuard;

use crate::cluster::*;

const GOOD: &str = "kubelet: {args: {v: '3'}, config: {maxPods: 77}}";
const BAD: &str = "kubelet: {args: {v: '3', port: '22'}, config: {maxPods: 77}}";
/// In a place that can hold a program on every guest.
const NODECONFIG: &str = "/var/lib/toolbox/nodeconfig";

fn boot(kind: &str) -> MutexGuard<'static, ()> {
    let turn = take_the_lab();
    lab("up 0");
    feed(&["add", "n1", "", kind], "");
    turn
}

fn deploy_nodeconfig() {
    lab(&format!("deploy {}", std::env::var("NODECONFIG_ARCHIVE").expect("run this through make")));
    reaches("ncs/n1", "Unmanaged");
}

/// Sends the signal once the old kubelet has gone. The new one cannot run, and so brings no agent back.
fn strike(signal: &str, process: &str, begin: impl FnOnce()) {
    let wait = format!("while test -d /proc/{}; do sleep 0.05; done", sh("n1", "systemctl show -P MainPID kubelet"));
    let script = format!("{wait}; pkill -{signal} -f '^{process}'");
    let mut trap = command(&["exec", "n1", "timeout", "240", "chrt", "1", "sh", "-c", &script]).spawn().unwrap();
    begin();
    assert!(trap.wait().unwrap().success(), "nodeconfig was not struck:\n{}", lab("kubectl get nc,ncs -o wide"));
}

fn guard_says(units: &str, words: &str) {
    eventually(&format!("the guard to say {words:?}"), || {
        sh("n1", &format!("journalctl -b -o cat -u '{units}'")).contains(words).then_some(())
    });
}

fn guard_rolls_back() {
    guard_says("nodeconfig-guard-*", "The change was undone and the kubelet is healthy");
}

fn guard_rolls_back_after_a_power_cut() {
    lab("crash n1");
    lab("boot n1");
    guard_says("nodeconfig-guard.service", "putting the files back");
}

/// The files in which the kubelet's settings are, without the journal, which also holds the last verdict.
fn settings() -> String {
    files("n1").lines().filter(|line| !line.contains("/var/lib/nodeconfig")).collect::<Vec<_>>().join("\n")
}

/// Each of `faults` is a signal for the agent, and what must then undo its change.
fn changes_survives_and_restores(faults: &[(&str, fn())]) {
    let (original, before) = (files("n1"), configz("n1"));
    apply("guest", &format!("{ALL}, {GOOD}"));
    verified("guest");
    let mut expected = before.clone();
    (expected["maxPods"], expected["logging"]["verbosity"]) = (77.into(), 3.into());
    assert_eq!(configz("n1"), expected);

    let changed = settings();
    for (signal, undone) in faults {
        strike(signal, "/nodeconfig agent", || apply("guest", &format!("{ALL}, {BAD}")));
        undone();
        // The agent comes back, and tries once more.
        let said = message(&reaches("nc/guest", "RolledBack")).to_owned();
        assert!(said.contains(":22: bind:"), "after {signal}: {said}");
        assert_eq!((settings(), configz("n1")), (changed.clone(), expected.clone()));
        apply("guest", &format!("{ALL}, {GOOD}"));
        verified("guest");
    }
    lab("kubectl delete nc/guest --timeout=240s");
    assert_eq!((files("n1"), configz("n1")), (original, before));
}

const KILL: (&str, fn()) = ("KILL", guard_rolls_back);
const POWER_CUT: (&str, fn()) = ("STOP", guard_rolls_back_after_a_power_cut);

/// Has the agent download busybox as `/opt/helper/sh` and run it. Returns the file that runs.
fn run_a_download(more: &str) -> String {
    sh("n1", "busybox httpd -p 127.0.0.1:8000 -h /bin >/dev/null 2>&1 </dev/null");
    let checksum = sh("n1", "sha256sum /bin/busybox | cut -c-64");
    let download = format!("download: {{url: 'http://127.0.0.1:8000/busybox', sha256: '{checksum}'}}");
    let service = format!("{{name: helper, command: [/opt/helper/sh, -c, 'while sleep 9; do :; done'], {download}}}");
    apply("helper", &format!("{ALL}, services: [{service}], {more}"));
    verified("helper");
    assert!(get("ncs/n1")["status"]["settings"].to_string().contains(r#"["process","commandLine","checksum"]"#));
    sh("n1", "readlink /proc/$(systemctl show -P MainPID helper)/exe")
}

/// Moves the agent out of its pod. Returns the file that runs.
fn install_the_agent() -> String {
    lab(&format!("copy n1 {} {NODECONFIG}", std::env::var("NODECONFIG_BINARY").unwrap()));
    lab("kubectl label node n1 nodeconfig.dev/agent=host");
    lab(
        "kubectl -n nodeconfig-system wait pods -l app.kubernetes.io/name=nodeconfig-agent --for=delete --timeout=120s",
    );
    lab(concat!("kubectl apply -k ", env!("CARGO_MANIFEST_DIR"), "/deploy/host-service"));
    sh("n1", &format!("{NODECONFIG} agent install"));
    apply("host", &format!("{ALL}, kubelet: {{config: {{maxPods: 78}}}}"));
    verified("host");
    sh("n1", "readlink /proc/$(systemctl show -P MainPID nodeconfig-agent)/exe")
}

#[test]
fn debian_13_with_containerd_2_and_selinux_enforcing() {
    let _lab = boot("selinux");
    let claims = "getenforce; . /etc/os-release; echo $VERSION_ID; systemctl --version | head -c 11";
    assert_eq!(sh("n1", claims), "Enforcing\n13\nsystemd 257");
    let runtime = get("node/n1")["status"]["nodeInfo"]["containerRuntimeVersion"].take();
    assert!(runtime.as_str().unwrap().starts_with("containerd://2."), "{runtime}");
    deploy_nodeconfig();
    assert!(sh("n1", "ps -o label= $(pgrep -f '^/nodeconfig agent')").contains(":spc_t:"));
    sh("n1", "! systemd-run --wait /opt/nodeconfig/guard --version");
    changes_survives_and_restores(&[KILL, POWER_CUT]);

    // The policy wants another label for this than /opt would hand down.
    let files = "files: [{path: /opt/cni/note, content: a}]";
    assert_eq!(run_a_download(&format!("{files}, sysctls: {{fs.file-max: '987654'}}")), "/opt/helper/sh");
    assert_eq!(install_the_agent(), "/opt/nodeconfig/bin/nodeconfig");
    assert_eq!(sh("n1", "restorecon -Rnv /opt /etc /var/lib/nodeconfig"), "");
    let denials = "journalctl -b -o cat | grep 'avc: *denied' | grep -E 'nodeconfig|guard|helper' || true";
    assert_eq!((sh("n1", "getenforce"), sh("n1", denials)), ("Enforcing".into(), String::new()));
}

/// As Amazon Linux 2 and CentOS 7 are. Their systemd 219 rejects the guard as a transient unit, and here the bus does.
#[test]
fn cgroup_v1_with_no_transient_units() {
    let _lab = boot("cgroup1");
    assert_eq!(sh("n1", "stat -fc %T /sys/fs/cgroup /sys/fs/cgroup/memory"), "tmpfs\ncgroupfs");
    deploy_nodeconfig();
    assert!(sh("n1", "grep :memory: /proc/$(pgrep -f '^/nodeconfig agent')/cgroup").contains("kubepods"));
    changes_survives_and_restores(&[KILL]);

    // Pods need transient units too, so the agent has had its part.
    lab("kubectl delete -n nodeconfig-system daemonset/nodeconfig-agent --cascade=foreground");
    lab(&format!("copy n1 {} {NODECONFIG}", std::env::var("NODECONFIG_BINARY").unwrap()));
    sh(
        "n1",
        r#"echo '<busconfig><policy context="mandatory">
                   <deny send_interface="org.freedesktop.systemd1.Manager" send_member="StartTransientUnit"/>
                 </policy></busconfig>' >/etc/dbus-1/system.d/old.conf
           systemctl reload dbus; journalctl --rotate; journalctl --vacuum-time=1s"#,
    );
    the_command_line_changes_survives_and_restores(&[KILL]);
    assert!(sh("n1", "journalctl -b _PID=1").contains("-file.service"));
    assert_eq!(sh("n1", "find /run/systemd/system -name 'nodeconfig*'"), "");
}

#[test]
fn a_kubelet_that_docker_runs() {
    let _lab = boot("docker");
    let dockers_view = || sh("n1", "docker inspect -f '{{.State.Pid}} {{.Args}}' kubelet");
    assert!(dockers_view().starts_with(&format!("{} [--kubeconfig", pid("n1"))), "{}", dockers_view());
    deploy_nodeconfig();
    changes_survives_and_restores(&[KILL]);

    let mount = "bindMounts: [{hostPath: /srv/a, kubeletPath: /data, create: true, readOnly: true}]";
    apply("mount", &format!("{ALL}, {GOOD}, {mount}"));
    verified("mount");
    assert!(dockers_view().starts_with(&format!("{} ", pid("n1"))) && dockers_view().contains("--v=3"));
    let mounts = sh("n1", "docker inspect -f '{{range .Mounts}}{{.Source}}:{{.Destination}}:{{.RW}} {{end}}' kubelet");
    assert!(mounts.contains("/srv/a:/data:false"), "{mounts}");
}

#[test]
fn a_read_only_root_with_a_noexec_var_and_a_volatile_etc() {
    const HOME: &str = "/var/lib/google/nodeconfig";
    let _lab = boot("immutable");
    let options = |path: &str| sh("n1", &format!("findmnt -no FSTYPE,VFS-OPTIONS -T {path} | tail -1"));
    assert!(["/opt", "/usr"].iter().all(|path| options(path).contains(" ro,")));
    assert!(["/var/lib", "/etc", "/home"].iter().all(|path| options(path).contains("noexec")));
    assert!(options("/etc").starts_with("overlay"));
    deploy_nodeconfig();
    changes_survives_and_restores(&[KILL]);
    sh("n1", &format!("test -x {HOME}/guard"));

    apply("file", &format!("{ALL}, files: [{{path: /opt/note, content: a}}]"));
    let failed = reaches("nc/file", "Refused|RolledBack|RollbackFailed");
    assert!(!has_reason(&failed, "RollbackFailed") && message(&failed).contains("Read-only"), "{}", message(&failed));
    lab("kubectl delete nc/file --timeout=240s");

    let program = format!("{HOME}/programs/opt/helper/sh");
    assert_eq!(run_a_download(GOOD), program);
    lab("reboot n1");
    eventually("what the boot took to be put back", || {
        let runs = sh("n1", "readlink /proc/$(systemctl show -P MainPID helper)/exe || true") == program;
        (runs && configz("n1")["maxPods"] == 77).then_some(())
    });
    lab("kubectl delete nc/helper --timeout=240s");
    assert_eq!(install_the_agent(), format!("{HOME}/bin/nodeconfig"));
    sh("n1", &format!("{NODECONFIG} agent uninstall; test ! -e {HOME}"));
}

fn the_command_line_changes_survives_and_restores(faults: &[(&str, fn())]) {
    let apply = |spec: &str| {
        let file = manifest("local", &format!("{ALL}, {spec}"));
        feed(&["exec", "n1", "tee", "/run/local.yaml"], &file);
        let mut apply = command(&["exec", "n1", NODECONFIG, "apply", "--local", "-f", "/run/local.yaml"]);
        apply.stdout(Stdio::null()).spawn().unwrap()
    };
    let words = || sh("n1", "tr '\\0' ' ' </proc/$(systemctl show -P MainPID kubelet)/cmdline");
    let (original, before) = (files("n1"), words());
    // Or a power cut would take the program that was just copied.
    sh("n1", "sync");
    assert!(apply(GOOD).wait().unwrap().success());
    let changed = (settings(), words());
    assert!(changed.1.contains("--v=3"), "{}", changed.1);

    for (signal, undone) in faults {
        let mut struck = None;
        strike(signal, NODECONFIG, || struck = Some(apply(BAD)));
        undone();
        assert!(!struck.unwrap().wait().unwrap().success());
        assert_eq!((settings(), words()), changed);
    }
    sh("n1", &format!("{NODECONFIG} restore --local"));
    assert_eq!((files("n1"), words()), (original, before));
}

#[test]
fn arm64_with_a_stand_in_for_the_kubelet() {
    let mut make = Command::new("make");
    assert!(make.args(["-C", env!("CARGO_MANIFEST_DIR"), "binary", "ARCH=arm64"]).status().unwrap().success());
    let binary = std::env::var("NODECONFIG_BINARY").unwrap().replace("/x86_64-unknown-", "/aarch64-unknown-");
    let _lab = boot("arm64");
    assert_eq!(sh("n1", "uname -m; cat /proc/1/comm"), "aarch64\nsystemd");
    // The stand-in registers none, and a lower `maxPods` is checked against the Node's pods.
    create("{apiVersion: v1, kind: Node, metadata: {name: n1}}");
    lab(&format!("copy n1 {binary} {NODECONFIG}"));
    the_command_line_changes_survives_and_restores(&[KILL, POWER_CUT]);
}
