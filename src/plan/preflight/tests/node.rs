//! What only a node's files and hardware can tell.

use crate::files::Os;
use crate::kubelet::container::{Container, Mount};
use crate::kubelet::launch::{Launch, LaunchFile};
use crate::kubelet::settings::PathSetting;
use crate::launch;
use crate::plan::preflight::*;
use crate::testing::{Memory, from_yaml, settings};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const PROVIDERS: &str = "args: {image-credential-provider-config: /providers, image-credential-provider-bin-dir: /bin}";
const LOGIN: &str =
    "{name: login, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: [a], defaultCacheDuration: 1h}";

fn providers(list: &str) -> String {
    format!("{{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [{list}]}}")
}

/// A kubelet with its defaults.
struct Node {
    disk: Memory,
    launch: Launch,
    minor: u32,
    registration: Registration<'static>,
    paths: Vec<PathSetting>,
}

impl Node {
    fn with(files: &[(&str, &str)]) -> Self {
        let disk = Memory::default();
        files.iter().for_each(|(path, text)| disk.set(path, text));
        Self { disk, launch: Launch::default(), minor: 34, registration: Registration::Joined, paths: Vec::new() }
    }

    fn change(&self, from: &str, to: &str) -> Result<Vec<String>, String> {
        let [before, after] =
            [from, to].map(|kubelet| View::of_settings(&settings(kubelet), Some(self.minor)).with_defaults());
        let Self { disk: files, launch, registration, .. } = self;
        let situation = Situation {
            before: &before,
            after: &after,
            asked: &settings(to),
            files,
            launch,
            registration: *registration,
        };
        let both = restart::check(&situation)
            .and_then(|first| Ok([first, dependencies(&situation, situation.files, &self.paths)?].concat()));
        both.map_err(|refusal| refusal.to_string())
    }

    fn judge(&self, kubelet: &str) -> Result<Vec<String>, String> {
        self.change("{}", kubelet)
    }
}

#[test]
fn a_file_that_a_setting_needs_is_refused_in_use_and_a_warning_before_and_fine_once_it_is_there() {
    let (good, lacking) = (providers(LOGIN), providers("{name: login, matchImages: [a]}"));
    let online = "/sys/devices/system/cpu/online";
    let kubeconfig = "clusters: [{name: a, cluster: {server: 'https://192.0.2.1'}}]";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&str, Files, &str, Files); 12] = [
        ("args: {client-ca-file: /ca}", &[], "/ca does not exist", &[("/ca", CERTIFICATE)]),
        ("args: {client-ca-file: /ca}", &[("/ca", "junk")], "holds no certificate", &[("/ca", CERTIFICATE)]),
        ("args: {kubeconfig: /k}", &[("/k", "a: b")], "is not a kubeconfig", &[("/k", kubeconfig)]),
        ("args: {kubeconfig: /k, bootstrap-kubeconfig: /b}", &[], "/b does not exist", &[("/b", kubeconfig)]),
        (
            PROVIDERS,
            &[("/providers", &good)],
            "lacks the plugin \"login\"",
            &[("/providers", &good), ("/bin/login", "")],
        ),
        (
            PROVIDERS,
            &[("/providers", &lacking)],
            "defaultCacheDuration",
            &[("/providers/a.yaml", &good), ("/bin/login", "")],
        ),
        ("args: {lock-file: /locks/a}", &[], "a directory that does not exist", &[("/locks/b", "")]),
        ("config: {podLogsDir: /a/logs}", &[("/a", "")], "while /a is a file", &[]),
        ("config: {resolvConf: /resolver}", &[], "no new pod could start", &[("/resolver", "")]),
        ("config: {imageServiceEndpoint: 'unix:///i.sock'}", &[], "does not exist", &[("/i.sock", "")]),
        ("config: {reservedSystemCPUs: 2-4}", &[(online, "0-3\n")], "has the CPUs 0-3", &[(online, "0-7\n")]),
        (
            "config: {failCgroupV1: true}",
            &[("/sys/fs/cgroup/memory/tasks", "")],
            "needs cgroup v2",
            &[("/sys/fs/cgroup/cgroup.controllers", "")],
        ),
    ];
    for (kubelet, bad, cause, good) in cases {
        let refusal = Node::with(bad).judge(kubelet).expect_err(kubelet);
        assert!(refusal.contains(cause), "{kubelet}: {refusal}");
        assert_eq!(Node { registration: Registration::NotInUse, ..Node::with(bad) }.judge(kubelet), Ok(vec![refusal]));
        assert_eq!(Node::with(bad).change(kubelet, kubelet), Ok(vec![]), "{kubelet} is what it already runs with");
        assert_eq!(Node::with(good).judge(kubelet), Ok(vec![]), "{kubelet}");
    }
}

#[test]
fn a_credential_config_is_never_quoted() {
    for text in ["providers: [hunter2", &providers(&LOGIN.replace("1h}", "1h, env: hunter2}"))] {
        let refusal = Node::with(&[("/providers", text)]).judge(PROVIDERS).unwrap_err();
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_file_is_looked_for_where_a_declared_bind_will_bring_it_from() {
    let bind = from_yaml("{hostPath: /srv/pki, kubeletPath: /pki}");
    let node = Node { paths: vec![PathSetting::Bind(bind)], ..Node::with(&[("/srv/pki/ca", CERTIFICATE)]) };
    assert_eq!(node.judge("args: {client-ca-file: /pki/ca}"), Ok(vec![]));
}

#[test]
fn a_kubelet_in_a_container_must_share_its_log_directory_with_the_host() {
    let mut node = Node::with(&[]);
    let mounts = vec![Mount::new(Some("/var/log"), "/var/log", [])];
    node.launch.container = Some(Container { mounts, ..Container::default() });
    assert!(node.judge("config: {podLogsDir: /srv/logs}").unwrap_err().contains("add it to bindMounts"));
    assert_eq!(node.judge("config: {podLogsDir: /var/log/other}"), Ok(vec![]));
    // Its image may hold this one.
    assert!(node.judge("args: {client-ca-file: /ca}").unwrap()[0].contains("no mount brings"));
}

#[test]
fn an_old_kubelet_needs_a_variable_for_its_drop_ins() {
    let mut node = Node { minor: 29, ..Node::with(&[("/unit", "# KUBELET_CONFIG_DROPIN_DIR_ALPHA=1")]) };
    node.launch.files.push(LaunchFile { path: "/unit".to_owned(), role: "unit" });
    assert!(node.judge("args: {config-dir: /d}").unwrap_err().contains("KUBELET_CONFIG_DROPIN_DIR_ALPHA"));
    node.disk.set("/unit", "Environment=KUBELET_CONFIG_DROPIN_DIR_ALPHA=1");
    assert_eq!(node.judge("args: {config-dir: /d}"), Ok(vec![]));
}

#[test]
fn a_windows_service_keeps_its_flag() {
    let mut node = Node::with(&[]);
    node.launch.os = Os::Windows;
    let service = "args: {windows-service: 'true'}";
    assert!(node.change(service, "{}").is_err() && node.change("{}", service).is_err());
    assert_eq!(node.change(service, service), Ok(vec![]));
}

#[test]
fn a_tree_names_each_refusal_that_it_passed_over() {
    let node = Node { registration: Registration::NotInUse, ..Node::with(&[]) };
    let warnings = node
        .change("args: {hostname-override: a}", "{config: {cgroupDriver: systemd}, args: {node-labels: a=b}}")
        .unwrap();
    let names = ["cgroupDriver", "--hostname-override", "--node-labels"];
    assert_eq!(warnings.len(), names.len(), "{warnings:?}");
    assert!(
        warnings.iter().zip(names).all(|(it, name)| it.contains("would refuse") && it.contains(name)),
        "{warnings:?}"
    );
}

#[test]
fn of_whole_files_only_what_ends_the_kubelet_is_fatal() {
    let why = |config: &str, state: &str| {
        let disk = Memory::default();
        disk.set("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet --config=/config\n");
        disk.set(
            "/config",
            &format!("{{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, {config}}}"),
        );
        disk.set("/var/lib/kubelet/cpu_manager_state", &format!("{{\"policyName\": \"{state}\"}}"));
        fatal(&disk, &Effective::read(&disk, launch::detect(&disk).unwrap().1, None).unwrap(), Some(34))
    };
    assert_eq!(
        why("syncFrequency: 0s, port: 0, kubeAPIBurst: 0, clusterDNS: [dns], containerLogMaxSize: '50'", "none"),
        None
    );
    assert!(why("hairpinMode: veth", "none").unwrap().starts_with("config.hairpinMode"));
    assert!(why("imageGCHighThresholdPercent: 50", "none").unwrap().contains("must be less than"));
    assert!(why("maxPods: 5", "static").unwrap().contains("cpu_manager_state"));
    assert!(why("authentication: {x509: {clientCAFile: /ca}}", "none").unwrap().contains("does not exist"));
}
