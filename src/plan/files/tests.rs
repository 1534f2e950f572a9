//! On a simulated node.

use crate::api::conditions::Reason;
use crate::api::file::Bytes;
use crate::apply::Failure;
use crate::files::Files;
use crate::kubelet::settings::Declared;
use crate::plan::check::Proof;
use crate::plan::{ApplyOptions, Request};
use crate::testing::from_yaml;
use crate::testing::simulated::{RUNTIME_CONFIG, Simulated};

type Drift = fn(&Simulated);

const DEFAULTS: &str = "/etc/default/kubelet";
const PASSWORD: &str = "hunter2abc";

fn node() -> Simulated {
    let host = Simulated::new();
    host.disk.set(RUNTIME_CONFIG, "its own");
    host.run_service("containerd");
    host
}

async fn allowing(host: &Simulated, spec: &str, allowed: &[&str]) -> Result<Proof, Failure> {
    let mut declared: Declared = from_yaml(&format!("{{{spec}}}"));
    for file in declared.files.iter_mut().filter(|file| file.secret.is_some()) {
        file.data = Some(Bytes(format!("token: {PASSWORD}").into_bytes().into()));
    }
    let options =
        ApplyOptions { allow_unsafe: allowed.iter().map(|it| it.to_string()).collect(), ..Default::default() };
    host.node().converge(&Request::Local(declared), &options).await.map(|(_, proof)| proof)
}

async fn apply(host: &Simulated, spec: &str) -> Result<Proof, Failure> {
    allowing(host, spec, &[]).await
}

fn runtime_config(content: &str) -> String {
    format!("files: [{{path: {RUNTIME_CONFIG}, content: {content}, mode: '0600', restart: [containerd.service]}}]")
}

fn containerd(host: &Simulated) -> String {
    host.services.borrow()["containerd"].instance.clone()
}

#[tokio::test(start_paused = true)]
async fn a_file_restarts_only_its_service_is_repaired_and_goes_back_with_its_mode() {
    let host = node();
    let original = host.disk.all();
    let drifts: [(Drift, bool); 5] = [
        (|_| {}, true),
        (|_| {}, false),
        (|host| host.disk.set(RUNTIME_CONFIG, "edited"), true),
        (|host| _ = host.modes.borrow_mut().insert(RUNTIME_CONFIG.to_owned(), 0o666), true),
        // containerd may have started on something else in between.
        (|host| host.disk.set(RUNTIME_CONFIG, "new"), true),
    ];
    for (drift, restarts) in drifts {
        drift(&host);
        let before = containerd(&host);
        let proof = apply(&host, &runtime_config("new")).await.unwrap();
        assert_eq!(proof.settings[0].evidence, ["content", "restart"]);
        assert_eq!((host.runtime_config.borrow().as_str(), host.mode(RUNTIME_CONFIG)), ("new", Some(0o600)));
        assert_eq!(containerd(&host) != before, restarts);
    }
    apply(&host, "").await.unwrap();
    assert_eq!((host.disk.all(), host.mode(RUNTIME_CONFIG), host.restarts.get()), (original, Some(0o755), 0));
    assert_eq!(*host.runtime_config.borrow(), "its own");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_the_file_is_left_alone_and_so_is_a_withdrawn_file_that_somebody_has_edited() {
    let host = node();
    let (original, before) = (host.disk.all(), containerd(&host));
    apply(&host, &format!("files: [{{path: {RUNTIME_CONFIG}, content: its own, restart: [containerd]}}]"))
        .await
        .unwrap();
    assert_eq!((host.disk.all(), containerd(&host)), (original, before));
    apply(&host, "files: [{path: /etc/motd, content: ours}]").await.unwrap();
    assert_eq!(host.mode("/etc/motd"), Some(0o644));
    host.disk.set("/etc/motd", "theirs");
    apply(&host, "").await.unwrap();
    assert_eq!(host.disk.text("/etc/motd"), "theirs");
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_exits_serves_nothing_or_forgets_its_pods_gets_its_file_back() {
    for (content, cause) in
        [("crash", "exited as it started"), ("no-cri", "does not serve CRI"), ("forget", "knows its")]
    {
        let host = node();
        let original = host.disk.all();
        // Nobody has said who reads it.
        let failure = apply(&host, &runtime_config(content).replace("containerd.service", "")).await.unwrap_err();
        assert!(failure.reason() == Reason::RolledBack && failure.to_string().contains(cause), "{failure}");
        assert_eq!((host.disk.all(), host.runtime_config.borrow().as_str()), (original, "its own"));
    }
}

#[tokio::test(start_paused = true)]
async fn several_kinds_restart_the_kubelet_once_even_where_it_stops_with_the_runtime() {
    for (is_bound, more) in [(false, "args: {v: '4'}"), (true, "args: {v: '4'}"), (true, "")] {
        let host = node();
        host.requires_the_runtime.set(is_bound);
        apply(&host, &format!("{}, {more}", runtime_config("new"))).await.unwrap();
        assert_eq!(host.restarts.get(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_of_the_kubelets_launch_is_judged_and_proven_by_its_settings() {
    let host = node();
    let original = host.disk.all();
    let with = |flags: &str| format!("files: [{{path: {DEFAULTS}, content: 'KUBELET_EXTRA_ARGS={flags}'}}]");
    for (flags, cause) in [
        ("--anonymous-auth=true", "allowUnsafe"),
        ("--max-pods=-1", "maxPods"),
        ("--cloud-provider=external", "kubelet.cloudProvider"),
        ("--v=2 stray", "not a flag"),
    ] {
        let failure = apply(&host, &with(flags)).await.unwrap_err();
        assert!(failure.reason() == Reason::Refused && failure.to_string().contains(cause), "{flags}: {failure}");
    }
    assert_eq!(apply(&host, &with("--pod-max-pids=1")).await.unwrap_err().reason(), Reason::RolledBack);
    assert_eq!(host.disk.all(), original);

    // From a setting that edits the file to the file itself, to both, and back.
    let names = |proof: Proof| proof.settings.into_iter().map(|it| it.name).collect::<Vec<_>>();
    apply(&host, "config: {maxPods: 95}").await.unwrap();
    assert_eq!(
        names(apply(&host, &with("--max-pods=70")).await.unwrap()),
        ["config.maxPods", &format!("files.{DEFAULTS}")]
    );
    apply(&host, &format!("{}, args: {{v: '4'}}", with("--max-pods=70"))).await.unwrap();
    assert_eq!(host.disk.text(DEFAULTS), "KUBELET_EXTRA_ARGS=--max-pods=70");
    apply(&host, "config: {maxPods: 95}").await.unwrap();
    assert!(host.disk.text(DEFAULTS).contains("95"));
    apply(&host, "").await.unwrap();
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn a_credential_provider_comes_and_goes_with_its_flags_and_cannot_go_without_them() {
    let host = node();
    let flags =
        "args: {image-credential-provider-config: /opt/p/config.yaml, image-credential-provider-bin-dir: /opt/p}";
    let allowed = ["image-credential-provider-config", "image-credential-provider-bin-dir"];
    let spec = |mode: &str, minutes: u8| {
        let config = format!(
            "{{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [{{name: plugin,
               apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: [a.b], defaultCacheDuration: {minutes}m}}]}}"
        );
        format!(
            "{flags}, files: [{{path: /opt/p/config.yaml, content: '{config}'}}, {{path: /opt/p/plugin, content: a, mode: '{mode}'}}]"
        )
    };
    assert!(
        allowing(&host, &spec("0644", 1), &allowed).await.unwrap_err().to_string().contains("no permission to run")
    );
    for minutes in [1, 2] {
        allowing(&host, &spec("0755", minutes), &allowed).await.unwrap();
        assert_eq!(host.restarts.get(), u32::from(minutes));
    }
    assert!(allowing(&host, flags, &allowed).await.unwrap_err().to_string().contains("does not exist"));
    apply(&host, "").await.unwrap();
    assert_eq!(host.list("/opt/p"), Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_runtime_is_not_restarted_where_its_containers_would_end_with_it() {
    const UNIT: &str = "/usr/lib/systemd/system/containerd.service";
    const DROP_IN: &str = "/etc/systemd/system/containerd.service.d/a.conf";
    const DOCKER: &str = "/etc/docker/daemon.json";
    let (spares, live) = ("[Service]\nKillMode=process\n", r#"{"live-restore": true}"#);
    for (own, declared, cause) in [
        ((UNIT, "[Service]\nDelegate=yes\n"), (RUNTIME_CONFIG, "new"), Some("give the node KillMode=process")),
        ((UNIT, "[Service]\nKillMode=mixed\n"), (DROP_IN, spares), Some("give the node KillMode=process")),
        ((UNIT, spares), (DROP_IN, "[Service]\nKillMode=mixed\n"), Some("keep KillMode=process")),
        ((UNIT, spares), (RUNTIME_CONFIG, "new"), None),
        ((DOCKER, "{}"), (DOCKER, live), Some("give the node live-restore")),
        ((DOCKER, live), (DOCKER, "{}"), Some("keep live-restore")),
        ((DOCKER, live), (DOCKER, r#"{"live-restore": true, "debug": true}"#), None),
    ] {
        let host = node();
        host.disk.set(&UNIT.replace("containerd", "docker"), &format!("{spares}ExecStart=/usr/bin/dockerd\n"));
        host.run_service("docker");
        host.disk.set(own.0, &own.1.replace("[Service]", "[Service]\nExecStart=/usr/bin/containerd"));
        let original = host.disk.all();
        let outcome = apply(&host, &format!("files: [{{path: {}, content: {:?}}}]", declared.0, declared.1)).await;
        let Some(cause) = cause else {
            outcome.unwrap();
            continue;
        };
        let failure = outcome.unwrap_err();
        assert!(failure.reason() == Reason::Refused && failure.to_string().contains(cause), "{failure}");
        assert_eq!(host.disk.all(), original);
    }
}

#[tokio::test(start_paused = true)]
async fn what_would_endanger_the_node_is_refused() {
    let host = node();
    let original = host.disk.all();
    let secret = "secret: {name: s, key: k}";
    for (file, cause) in [
        ("path: /etc/kubernetes/kubelet.conf, content: a", "allowUnsafe"),
        ("path: /etc/kubernetes/x/../manifests/a.yaml, content: a", "admission control"),
        ("path: /home/me/.ssh/authorized_keys, content: a", "who may log in"),
        ("path: /etc/nodeconfig/a, content: a", "nodeconfig's own"),
        ("path: /var/lib/nodeconfig/journal.json, content: a", "what undoes a change"),
        ("path: /proc/sys/vm/swappiness, content: '1'", "sysctls"),
        (r"path: 'C:\k\a', content: a", "kubernetes.io/os"),
        ("path: /etc/a, content: a, restart: [containerdd]", "no service containerdd"),
        ("path: /etc/a, content: a, restart: [dbus]", "cannot restart it"),
        (&format!("path: {DEFAULTS}, {secret}"), "neither a Secret nor a download"),
        (&format!("path: /etc/systemd/system/kubelet.service.d/new.conf, {secret}"), "neither a Secret nor a download"),
    ] {
        let failure = apply(&host, &format!("files: [{{{file}}}]")).await.unwrap_err();
        assert!(failure.reason() == Reason::Refused && failure.to_string().contains(cause), "{file}: {failure}");
    }
    assert_eq!(host.disk.all(), original);
    allowing(&host, "files: [{path: /etc/ssh//a, content: a}]", &["/etc/ssh/a"]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_private_and_is_not_quoted_from_the_kubelets_log() {
    let host = node();
    let file = "files: [{path: /etc/token, secret: {name: s, key: k}}]";
    let failure = apply(&host, &format!("{file}, config: {{podPidsLimit: 1}}")).await.unwrap_err().to_string();
    assert!(failure.contains("bad limit") && !failure.contains(PASSWORD), "{failure}");
    apply(&host, file).await.unwrap();
    assert_eq!(host.mode("/etc/token"), Some(0o600));
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_has_died_of_an_edit_is_started_on_the_declared_file_and_checked() {
    for (content, outcome) in [("new", None), ("no-cri", Some(Reason::RolledBack))] {
        let host = node();
        apply(&host, &runtime_config("new")).await.unwrap();
        host.disk.set(RUNTIME_CONFIG, "crash");
        host.services.borrow_mut().clear();
        assert_eq!(apply(&host, &runtime_config(content)).await.err().map(|it| it.reason()), outcome);
        assert_eq!(host.has_a_runtime(), outcome.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_keeps_starting_a_runtime_that_cannot_start_for_a_while() {
    for (starts, reason) in [(9, Reason::RolledBack), (999, Reason::RollbackFailed)] {
        let host = node();
        host.failing_starts.set(starts);
        assert_eq!(apply(&host, &runtime_config("new")).await.unwrap_err().reason(), reason);
        assert_eq!((host.disk.text(RUNTIME_CONFIG).as_str(), host.has_a_runtime()), ("its own", starts == 9));
    }
}
