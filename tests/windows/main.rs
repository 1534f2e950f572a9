//! The real nodeconfig.exe against Windows' service manager, or Wine's, with no cluster. `standin` plays the
//! node's programs. These create services and write to `C:\k`, so they run only on a throwaway machine.
#![cfg(windows)]

#[path = "../common/server.rs"]
mod server;

use std::fs::File;
use std::io::Write;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const EXE: &str = env!("CARGO_BIN_EXE_nodeconfig");
const KEY: &str = r"HKLM\SYSTEM\CurrentControlSet\Services";
const FLAGS: &str =
    r#"--config=c:\k\kubelet.conf  --cloud-provider=azure "--cert-dir=c:\a b\\" --cloud-config=c:\k\cloud.conf"#;
const MIGRATED: &str = r#"--config=c:\k\kubelet.conf  --cloud-provider=external "--cert-dir=c:\a b\\""#;
const CONFIG: &str = "{\"kind\":\"KubeletConfiguration\",\"apiVersion\":\"kubelet.config.k8s.io/v1beta1\"}\r\n";
const EXTERNAL: &str = "kubelet: {cloudProvider: {mode: External}}";

fn tool(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn value(key: &str, name: &str) -> Option<String> {
    let printed = tool("reg", &["query", &format!(r"{KEY}\{key}"), "/v", name])?;
    Some(printed.split_once("REG_")?.1.split_once(' ')?.1.trim().to_owned())
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn is_running(service: &str) -> bool {
    tool("sc", &["query", service]).is_some_and(|state| state.contains("RUNNING"))
}

fn is_healthy() -> bool {
    std::net::TcpStream::connect("127.0.0.1:10248").is_ok()
}

fn begin(arguments: &str, spec: &str) -> Child {
    let mut command = Command::new(EXE);
    let mut child = command
        .args(arguments.split(' '))
        .args(["-o", "json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let head = "apiVersion: nodeconfig.dev/v1alpha1, kind: NodeConfig, metadata: {name: test}";
    let _ = write!(child.stdin.take().unwrap(), "{{{head}, spec: {{nodeSelector: {{}}, {spec}}}}}");
    child
}

fn nodeconfig(arguments: &str, spec: &str) -> Value {
    serde_json::from_slice(&begin(arguments, spec).wait_with_output().unwrap().stdout).unwrap()
}

fn apply(spec: &str) -> Value {
    nodeconfig("apply -f - --local --node-name w1", spec)
}

fn succeeds(spec: &str) -> Value {
    let outcome = apply(spec);
    assert!(outcome["verified"].is_object(), "{outcome:#}");
    outcome
}

fn fails(spec: &str, reason: &str, words: &str) {
    let error = apply(spec)["error"].take();
    assert!(error["reason"] == reason && error["message"].as_str().unwrap().contains(words), "{error:#}");
}

fn restore() {
    assert_eq!(nodeconfig("restore --local", "")["error"], Value::Null);
}

fn standin() -> std::path::PathBuf {
    Path::new(EXE).with_file_name("examples").join("standin.exe")
}

/// A node whose kubelet service has this command line and these NSSM parameters, and has been started.
fn node(image: &str, parameters: &[(&str, &str)]) -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(std::env::var_os("NODECONFIG_THROWAWAY").is_some(), "set NODECONFIG_THROWAWAY if this machine is one");
    std::fs::create_dir_all(r"C:\k").unwrap();
    for service in ["kube-proxy", "helper", "kubelet"] {
        tool("sc", &["stop", service]);
        tool("sc", &["delete", service]);
    }
    for program in ["kube-proxy", "helper", "nssm", "kube-log-runner", "kubelet", "powershell"] {
        let path = format!(r"C:\k\{program}.exe");
        if !Path::new(&path).exists() {
            std::fs::copy(standin(), path).unwrap();
        } else if program != "powershell" {
            tool("taskkill", &["/f", "/im", &format!("{program}.exe")]);
        }
    }
    let _ = std::fs::remove_file(r"C:\ProgramData\nodeconfig\journal.json");
    std::fs::write(r"C:\k\kubelet.conf", CONFIG).unwrap();
    eventually("the service", || tool("sc", &["create", "kubelet", "binPath=", image, "start=", "auto"]).is_some());
    for (name, text) in parameters {
        tool("reg", &["add", &format!(r"{KEY}\kubelet\Parameters"), "/v", name, "/d", text, "/f"]).unwrap();
    }
    tool("sc", &["start", "kubelet"]).unwrap();
    eventually("the kubelet", is_healthy);
    turn
}

fn direct() -> (String, MutexGuard<'static, ()>) {
    let image = format!(r"c:\k\kubelet.exe --windows-service --log-file=C:\k\kubelet.log {FLAGS}");
    let turn = node(&image, &[]);
    (image, turn)
}

#[test]
fn a_direct_service_is_migrated_to_the_byte_and_restored() {
    let (image, _turn) = direct();
    let spec = "kubelet: {cloudProvider: {mode: External}, config: {maxPods: 77}}";
    let applied = succeeds(spec);
    assert_eq!(applied["verified"]["health"], json!(["process", "healthz", "containerManager"]));
    assert_eq!(value("kubelet", "ImagePath").unwrap(), image.replace(FLAGS, MIGRATED));
    assert!(std::fs::read_to_string(r"C:\k\kubelet.conf").unwrap().contains("77"));
    assert_eq!(succeeds(spec)["verified"]["pid"], applied["verified"]["pid"]);
    restore();
    assert_eq!(value("kubelet", "ImagePath").unwrap(), image);
    assert_eq!(std::fs::read_to_string(r"C:\k\kubelet.conf").unwrap(), CONFIG);
}

/// Runs nodeconfig while `path` is open, as a virus scanner has it. It is let go a second after `sign` exists.
fn beside_a_reader(path: &str, share: u32, sign: &str, arguments: &str, spec: &str) -> Value {
    let held = File::options().read(true).share_mode(share).open(path).unwrap();
    let child = std::cell::RefCell::new(begin(arguments, spec));
    eventually(sign, || Path::new(sign).exists() || child.borrow_mut().try_wait().unwrap().is_some());
    std::thread::sleep(Duration::from_secs(1));
    drop(held);
    serde_json::from_slice(&child.into_inner().wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn a_file_that_another_program_has_open_is_waited_for_but_not_for_ever() {
    const SHARE_NOTHING: u32 = 0;
    const SHARE_READING: u32 = 1;
    let (_, _turn) = direct();
    let (config, spec) = (r"C:\k\kubelet.conf", "kubelet: {config: {maxPods: 77}}");
    let planned = beside_a_reader(config, SHARE_NOTHING, config, "plan -f - --local", spec);
    assert_eq!(planned["error"], Value::Null);
    let applied =
        beside_a_reader(config, SHARE_READING, r"C:\k\.kubelet.conf.nodeconfig-new", "apply -f - --local", spec);
    assert!(applied["verified"].is_object(), "{applied:#}");

    let (journal, next) =
        (r"C:\ProgramData\nodeconfig\journal.json", r"C:\ProgramData\nodeconfig\.journal.json.nodeconfig-new");
    assert_eq!(beside_a_reader(journal, SHARE_READING, next, "restore --local", "")["error"], Value::Null);
    assert_eq!(std::fs::read_to_string(config).unwrap(), CONFIG);

    let _held = File::options().read(true).share_mode(SHARE_READING).open(config).unwrap();
    fails(spec, "RolledBack", "close the program that has it open");
    assert!(std::fs::read_to_string(config).unwrap() == CONFIG && is_healthy());
}

#[test]
fn a_kubelet_behind_the_log_runner_that_dies_is_rolled_back_with_its_last_words() {
    let image =
        format!(r"C:\k\kube-log-runner.exe -log-file=C:\k\runner.log C:\k\kubelet.exe --windows-service {FLAGS}");
    let _turn = node(&image, &[]);
    fails("kubelet: {args: {v: '777'}}", "Refused", "the level is unlucky");
    fails("kubelet: {args: {v: '666'}}", "RolledBack", "the level is cursed");
    assert_eq!((value("kubelet", "ImagePath").unwrap(), is_healthy()), (image.clone(), true));
    succeeds(EXTERNAL);
    assert_eq!(value("kubelet", "ImagePath").unwrap(), image.replace(FLAGS, MIGRATED));
}

#[test]
fn under_nssm_the_parameters_change_and_under_a_script_its_data_file() {
    let turn = node(r"C:\k\nssm.exe", &[("Application", r"C:\k\kubelet.exe"), ("AppParameters", FLAGS)]);
    succeeds(EXTERNAL);
    assert_eq!(value(r"kubelet\Parameters", "AppParameters").unwrap(), MIGRATED);

    let script = r#"$flags = (Get-Content C:\k\kubeadm-flags.env).Split('"')[1]
                    Invoke-Expression "C:\k\kubelet.exe $flags --hostname-override=$(hostname)""#;
    std::fs::write(r"C:\k\start.ps1", script).unwrap();
    std::fs::write(r"C:\k\kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"--cloud-provider=azure --v=1\"").unwrap();
    drop(turn);
    let _turn =
        node(r"C:\k\nssm.exe", &[("Application", r"C:\k\powershell.exe"), ("AppParameters", r"C:\k\start.ps1")]);
    succeeds(EXTERNAL);
    assert_eq!(
        std::fs::read_to_string(r"C:\k\kubeadm-flags.env").unwrap(),
        "KUBELET_KUBEADM_ARGS=\"--cloud-provider=external --v=1\""
    );
    assert_eq!(nodeconfig("inspect", "")["running"]["differences"], json!([]));
}

#[test]
fn the_guard_undoes_a_change_whose_process_is_killed_and_then_goes() {
    let (image, _turn) = direct();
    let mut holder = begin("apply -f - --local", "kubelet: {args: {v: '555'}}");
    eventually("the change", || !is_healthy() && is_running("kubelet"));
    holder.kill().unwrap();
    holder.wait().unwrap();
    eventually("the rollback", || value("kubelet", "ImagePath").unwrap() == image && is_healthy());
    eventually("the guard to go", || !tool("reg", &["query", KEY]).unwrap().contains("nodeconfig-guard"));
}

#[test]
fn a_service_is_downloaded_updated_rolled_back_repaired_and_removed() {
    let (_, _turn) = direct();
    let spec = |program: &[u8], word: &str| {
        let download = json!({"url": server::serve(program), "sha256": server::sha256(program)});
        format!(r"services: [{{name: helper, command: ['C:\k\new dir\helper.exe', '{word}'], download: {download}}}]")
    };
    let old = std::fs::read(standin()).unwrap();
    let new = [&old[..], b"more"].concat();
    let kubelet = succeeds(&spec(&old, "--node=$(NODE_NAME)"))["verified"]["pid"].take();
    let image = r#""C:\k\new dir\helper.exe" --node=w1"#;
    assert_eq!(
        (value("helper", "ImagePath").unwrap(), value("helper", "Start").unwrap()),
        (image.to_owned(), "0x2".to_owned())
    );

    fails(&spec(&new, "--crash=1"), "RolledBack", "helper");
    assert!(std::fs::read(r"C:\k\new dir\helper.exe").unwrap() == old && is_running("helper"));
    assert_eq!(value("helper", "ImagePath").unwrap(), image);
    succeeds(&spec(&new, "--v=2"));
    assert!(std::fs::read(r"C:\k\new dir\helper.exe").unwrap() == new);

    tool("sc", &["stop", "helper"]).unwrap();
    eventually("the stop", || !is_running("helper"));
    let repaired = succeeds(&spec(&new, "--v=2"));
    assert_eq!(
        (&repaired["services"], &repaired["files"], &repaired["verified"]["pid"]),
        (&json!(["helper"]), &json!([]), &kubelet)
    );
    restore();
    assert_eq!((value("helper", "ImagePath"), Path::new(r"C:\k\new dir").exists()), (None, false));
}

#[test]
fn files_restart_their_service_or_the_kubelet_and_are_restored() {
    let (_, _turn) = direct();
    tool("sc", &["create", "helper", "binPath=", r"C:\k\helper.exe", "start=", "auto"]).unwrap();
    tool("sc", &["start", "helper"]).unwrap();
    eventually("the helper", || is_running("helper"));
    let download = json!({"url": server::serve(b"fetched"), "sha256": server::sha256(b"fetched")});
    let files =
        format!(r"{{path: 'c:/k/new/a', content: a, restart: [helper]}}, {{path: 'C:\k\new\b', download: {download}}}");
    let applied = succeeds(&format!("files: [{files}]"));
    assert_eq!((&applied["steps"], &applied["restart"]), (&json!(["restart helper"]), &json!(false)));
    assert_eq!([r"C:\k\new\a", r"C:\k\new\b"].map(|path| std::fs::read_to_string(path).unwrap()), ["a", "fetched"]);
    assert_eq!(succeeds(&format!("files: [{files}]"))["changed"], false);

    let config = json!(CONFIG.replacen('{', "{\"maxPods\":77,", 1));
    let applied = succeeds(&format!(r"files: [{files}, {{path: 'C:\k\kubelet.conf', content: {config}}}]"));
    assert_eq!((&applied["changes"][0]["name"], &applied["restart"]), (&json!("config.maxPods"), &json!(true)));
    restore();
    assert_eq!(std::fs::read_to_string(r"C:\k\kubelet.conf").unwrap(), CONFIG);
    assert!(is_running("helper") && !Path::new(r"C:\k\new").exists());
}

#[test]
fn somebody_elses_service_and_a_live_owner_are_left_alone() {
    let (image, _turn) = direct();
    let owner = "windows-instance-config-daemon";
    for service in ["helper", owner] {
        tool("sc", &["create", service, "binPath=", r"C:\k\helper.exe theirs", "start=", "auto"]).unwrap();
    }
    fails(r"services: [{name: helper, command: ['C:\k\helper.exe', ours]}]", "Refused", "did not create it");
    let refused = apply(EXTERNAL);
    tool("sc", &["delete", owner]).unwrap();
    assert!(refused["error"]["message"].as_str().unwrap().contains("Windows Instance Config Daemon"), "{refused}");
    assert_eq!(value("kubelet", "ImagePath").unwrap(), image);
}

#[test]
#[ignore = "Wine has no dependencies or failure actions; on Windows, pass --include-ignored"]
fn dependents_run_again_and_the_service_keeps_its_dependencies_and_failure_actions() {
    let (_, _turn) = direct();
    tool("sc", &["create", "kube-proxy", "binPath=", r"C:\k\kube-proxy.exe", "depend=", "kubelet"]).unwrap();
    tool("sc", &["start", "kube-proxy"]).unwrap();
    tool("sc", &["config", "kubelet", "depend=", "Tcpip"]).unwrap();
    tool("sc", &["failure", "kubelet", "reset=", "60", "actions=", "restart/1000"]).unwrap();
    let kept = || ["DependOnService", "FailureActions", "ObjectName"].map(|name| value("kubelet", name).unwrap());
    let before = kept();
    fails("kubelet: {args: {v: '666'}}", "RolledBack", "the kubelet is healthy");
    assert!(is_running("kube-proxy"));
    succeeds(EXTERNAL);
    assert_eq!((kept(), is_running("kube-proxy")), (before, true));
}
