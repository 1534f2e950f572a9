//! Transactions on a simulated node, for the failures and timings that a real one cannot give on demand.

mod harm;

use serde_json::{Value, json};

use super::*;
use crate::kubelet::flags::CommandLine;
use crate::plan::check::Proof;
use crate::testing::simulated::{Fault, Simulated, limit};
use crate::testing::{Memory, from_yaml};

const DEFAULTS: &str = "/etc/default/kubelet";

fn terms() -> ApplyOptions {
    ApplyOptions { timeout: std::time::Duration::from_secs(30), ..ApplyOptions::default() }
}

impl Simulated {
    async fn converge(&self, request: Request) -> Result<Proof, Failure> {
        self.node().converge(&request, &terms()).await.map(|(_, proof)| proof)
    }
}

fn local(kubelet: &str) -> Request {
    Request::Local(from_yaml(kubelet))
}

fn cluster(declared: &[(&str, &str)], restored: &[&str], kept: &[&str]) -> Request {
    let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    let declared = declared.iter().map(|(uid, kubelet)| ((*uid).to_owned(), from_yaml(kubelet))).collect();
    Request::Cluster { declared, restored: names(restored), kept: names(kept) }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_proven_repeats_as_nothing_and_restores_to_the_byte() {
    let host = Simulated::new();
    let original = host.disk.all();
    let node = host.node();
    for _ in 0..2 {
        let (_, proof) =
            node.converge(&local("{args: {v: '3'}, config: {podPidsLimit: 900}}"), &terms()).await.unwrap();
        assert_eq!(proof.health, ["process", "healthz", "containerManager", "lease", "pods"]);
        assert_eq!(
            proof.settings.iter().map(|s| s.evidence.join("+")).collect::<Vec<_>>(),
            ["commandLine+configz", "configz"]
        );
        assert_eq!(host.restarts.get(), 1);
    }
    host.converge(Request::Restore).await.unwrap();
    assert_eq!((host.disk.all(), host.limit()), (original, None));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_has_the_settings_by_default_is_adopted_untouched() {
    let host = Simulated::new();
    let original = host.disk.all();
    let proof = host
        .converge(local("{featureGates: {GracefulNodeShutdown: true}, config: {containerLogMaxFiles: 5}}"))
        .await
        .unwrap();
    assert_eq!(proof.settings.iter().map(|s| s.evidence.join("+")).collect::<Vec<_>>(), ["metrics", "configz"]);
    assert_eq!((host.disk.all(), host.restarts.get()), (original, 0));
}

#[tokio::test(start_paused = true)]
async fn every_way_of_failing_is_rolled_back_with_its_cause() {
    for (limit, cause) in [
        (limit::EXITS, "the kubelet exited: \"command failed\" err=\"bad limit, token [hidden]\""),
        (limit::HANGS_AFTER_HEALTHZ, "after 30 s the kubelet has not started its container manager"),
        (limit::LOSES_THE_API, "after 30 s the kubelet has not renewed its Node Lease"),
        (limit::ENDS_A_POD, "the kubelet ended pod default/web: OutOfpods"),
        (limit::IS_IGNORED, "config.podPidsLimit: the running kubelet has -1, not 4"),
    ] {
        let host = Simulated::new();
        host.converge(local("args: {v: '3'}")).await.unwrap();
        let before = host.disk.all();
        let request = format!("{{config: {{podPidsLimit: {limit}}}, args: {{manifest-url-header: 'Key:hunter2abc'}}}}");
        let failure = host.converge(local(&request)).await.unwrap_err();
        assert!(
            matches!(&failure, Failure::RolledBack(text) if text.starts_with(cause) && !text.contains("hunter2")),
            "{failure}"
        );
        assert_eq!((host.disk.all(), host.limit()), (before, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_leaves_the_kubelet_down_says_so() {
    let host = Simulated::new();
    host.never_starts.set(true);
    assert_eq!(host.converge(local("args: {v: '3'}")).await.unwrap_err().reason(), Reason::RollbackFailed);
}

#[tokio::test(start_paused = true)]
async fn an_api_outage_undoes_a_change_without_blaming_it() {
    let host = Simulated::new();
    let original = host.disk.all();
    host.at_restart.set(Some(Fault::Unplug(300)));
    assert!(matches!(host.converge(local("args: {v: '3'}")).await, Err(Failure::Inconclusive(_))));
    assert_eq!(host.disk.all(), original);

    let host = Simulated::new();
    host.at_restart.set(Some(Fault::StopApi(15)));
    assert!(host.converge(local("args: {v: '3'}")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_must_stay_up_for_min_ready_seconds() {
    let request = local(&format!("config: {{podPidsLimit: {}}}", limit::EXITS_AFTER_A_MINUTE));
    for (seconds, verified) in [(50, true), (70, false)] {
        let host = Simulated::new();
        let terms = ApplyOptions { min_ready: std::time::Duration::from_secs(seconds), ..terms() };
        assert_eq!(host.node().converge(&request, &terms).await.is_ok(), verified);
    }
}

#[tokio::test(start_paused = true)]
async fn files_that_lost_a_setting_which_the_kubelet_still_has_are_mended_without_a_restart() {
    let host = Simulated::new();
    let request = || local("{args: {v: '3'}, config: {podPidsLimit: 900}}");
    host.converge(request()).await.unwrap();
    host.disk.set(DEFAULTS, "KUBELET_EXTRA_ARGS=--max-pods=95\n");
    let proof = host.converge(request()).await.unwrap();
    assert_eq!((host.restarts.get(), proof.unloaded), (1, vec!["args.max-pods".to_owned()]));
    host.start();
    host.converge(Request::Restore).await.unwrap();
    assert_eq!(host.disk.text(DEFAULTS), "KUBELET_EXTRA_ARGS=--max-pods=95\n");
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_only_the_running_kubelet_still_has_is_not_taken_for_a_default() {
    let host = Simulated::new();
    let request = local("config: {podPidsLimit: 900}");
    host.disk.replace("/var/lib/kubelet/config.yaml", "maxPods:", "podPidsLimit: 900\nmaxPods:");
    host.start();
    host.disk.replace("/var/lib/kubelet/config.yaml", "podPidsLimit: 900\n", "");
    assert!(host.node().plan(&request, &terms()).await.unwrap().proof.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_vendors_kubelet_has_the_last_word_on_names() {
    let host = Simulated::new();
    assert!(host.converge(local("featureGates: {VendorsOwn: true}")).await.is_ok());
    let failure = host.converge(local("featureGates: {KubletPSI: true}")).await.unwrap_err();
    assert!(failure.to_string().ends_with("did you mean \"KubeletPSI\"?"), "{failure}");
    assert_eq!(host.restarts.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_guard_ends_a_holder_that_hangs_and_leaves_word() {
    let host = Simulated::new();
    let original = host.disk.all();
    host.at_restart.set(Some(Fault::Freeze));
    assert!(host.survives(host.converge(local("config: {podPidsLimit: 1}"))).await.is_none());
    let began = tokio::time::Instant::now();
    host.node().guard().await.unwrap();
    assert!((60..=62).contains(&began.elapsed().as_secs()), "its 30 s, and 30 s of grace");
    assert!(host.is_healthy());
    assert_eq!(host.node().recover().await, Ok(Some(Recovery::Interrupted)));
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn somebody_elses_untried_edit_is_not_loaded_by_our_restart() {
    for (file, old, new, name) in [
        (DEFAULTS, "--max-pods=90", "--max-pods=90 --typo=1", "args.typo"),
        ("/var/lib/kubelet/config.yaml", "NodeSwap: false", "NodeSwap: true", "featureGates.NodeSwap"),
    ] {
        let host = Simulated::new();
        host.disk.replace(file, old, new);
        let failure = host.converge(local("args: {v: '3'}")).await.unwrap_err();
        assert!(matches!(&failure, Failure::Refused(why) if why.to_string().contains(name)), "{failure}");
        assert_eq!(host.restarts.get(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn files_that_are_right_are_not_enough_until_the_kubelet_has_loaded_them() {
    let host = Simulated::new();
    host.disk.replace(DEFAULTS, "90", "91");
    let plan = host.node().plan(&local("config: {maxPods: 91}"), &terms()).await.unwrap();
    assert!(plan.restarts() && plan.why().contains("has 90, not 91"));
    host.converge(local("config: {maxPods: 91}")).await.unwrap();
    assert_eq!(host.restarts.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_somebody_stopped_stays_stopped() {
    let host = Simulated::new();
    host.stopped.set(true);
    assert_eq!(host.converge(local("args: {v: '3'}")).await.unwrap_err().reason(), Reason::Refused);
    assert_eq!(host.restarts.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_node_config_that_leaves_with_restore_takes_its_settings_along() {
    let limit = "config: {podPidsLimit: 900}";
    for (leaving, stays) in
        [(cluster(&[], &["a"], &[]), false), (cluster(&[], &[], &["a"]), true), (cluster(&[], &[], &[]), true)]
    {
        let host = Simulated::new();
        host.converge(cluster(&[("a", limit)], &[], &[])).await.unwrap();
        host.converge(leaving).await.unwrap();
        host.converge(cluster(&[("b", "args: {v: '3'}")], &[], &[])).await.unwrap();
        host.converge(cluster(&[], &["b"], &[])).await.unwrap();
        assert_eq!(host.limit(), stays.then_some(900));
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_setting_comes_back_when_the_node_config_over_it_leaves() {
    let host = Simulated::new();
    host.converge(local("config: {podPidsLimit: 900}")).await.unwrap();
    host.converge(cluster(&[("a", "config: {podPidsLimit: 800}")], &[], &[])).await.unwrap();
    assert_eq!(host.limit(), Some(800));
    host.converge(cluster(&[], &["a"], &[])).await.unwrap();
    assert_eq!(host.limit(), Some(900));
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_is_damaged_or_newer_is_never_guessed_at() {
    for (old, new, cause) in [("\"format\": 2", "\"format\": 3", "has format 3"), ("\"before\"", "\"b\"", "is damaged")]
    {
        let host = Simulated::new();
        host.converge(local("args: {v: '3'}")).await.unwrap();
        host.disk.replace(&journal::path(&host), old, new);
        let before = host.disk.all();
        assert!(host.converge(Request::Restore).await.unwrap_err().to_string().contains(cause));
        assert_eq!(host.disk.all(), before);
    }
}

const HELPER: &str = "services: [{name: helper, command: [/opt/helper, '--node=$(NODE_NAME)', '$$(NODE_NAME) %n $x']}]";

fn with_helper() -> Simulated {
    let host = Simulated::new();
    host.disk.set("/opt/helper", "");
    host
}

#[tokio::test(start_paused = true)]
async fn a_service_is_created_repaired_and_removed_under_the_same_kubelet() {
    let host = with_helper();
    let original = host.disk.all();
    for _ in 0..2 {
        let proof = host.converge(local(HELPER)).await.unwrap();
        assert_eq!(proof.settings[0].evidence, ["process", "commandLine"]);
        assert_eq!(host.services.take()["helper"].argv, ["--node=host", "$(NODE_NAME) %n $x"]);
    }
    host.run_service("helper");
    host.converge(Request::Restore).await.unwrap();
    assert_eq!((host.disk.all(), host.services.take().len(), host.restarts.get()), (original, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_dies_takes_the_whole_change_back_and_its_predecessor_runs_again() {
    let host = with_helper();
    host.converge(local(HELPER)).await.unwrap();
    let before = host.disk.all();
    let failure =
        host.converge(local("{args: {v: '3'}, services: [{name: helper, command: [/opt/helper, crash]}]}")).await;
    assert!(matches!(failure, Err(Failure::RolledBack(why)) if why.starts_with("the service helper exited")));
    assert_eq!((host.disk.all(), &*host.services.take()["helper"].argv[0]), (before, "--node=host"));
}

#[tokio::test(start_paused = true)]
async fn somebody_elses_service_is_adopted_only_if_it_matches_and_outlives_a_restore() {
    let host = with_helper();
    host.disk.set("/etc/systemd/system/helper.service", "[Service]\nExecStart=/opt/helper theirs\n");
    host.run_service("helper");
    let original = host.disk.all();
    let failure = host.converge(local(HELPER)).await.unwrap_err();
    assert!(
        matches!(&failure, Failure::Refused(why) if why.to_string().contains("nodeconfig did not create it")),
        "{failure}"
    );
    let theirs = host.services.borrow().clone();
    host.converge(local("services: [{name: helper, command: [/opt/helper, theirs]}]")).await.unwrap();
    host.converge(Request::Restore).await.unwrap();
    assert_eq!((host.disk.all(), host.services.take()), (original, theirs));
}

#[tokio::test(start_paused = true)]
async fn the_kubelets_dependents_run_again_in_order_however_the_change_ends() {
    for (kubelet, fault) in
        [("args: {v: '3'}", None), ("config: {podPidsLimit: 1}", None), ("args: {v: '3'}", Some(Fault::Kill))]
    {
        let host = Simulated::default().with(Memory::fixture("windows-service"));
        host.dependents.replace(["overlay", "kube-proxy", "stopped"].map(str::to_owned).into());
        ["overlay", "kube-proxy"].into_iter().for_each(|name| host.run_service(name));
        host.at_restart.set(fault);
        host.survives(host.converge(local(kubelet))).await;
        host.node().guard().await.unwrap();
        let (services, kubelet) = (host.services.take(), host.running.take().unwrap().0);
        assert_eq!(services.keys().collect::<Vec<_>>(), ["kube-proxy", "overlay"]);
        assert!(
            kubelet.started < services["overlay"].started
                && services["overlay"].started < services["kube-proxy"].started
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_owns_the_setting_is_named_and_not_fought() {
    let external = || local("cloudProvider: {mode: External}");
    for (fixture, daemon, name) in [
        ("windows-service", "windows-instance-config-daemon", "Windows Instance Config Daemon"),
        ("wrapper", "machine-config-daemon", "Machine Config Daemon"),
    ] {
        let host = Simulated::default().with(Memory::fixture(fixture));
        host.dependents.borrow_mut().push(daemon.to_owned());
        host.run_service(daemon);
        let failure = host.converge(external()).await.unwrap_err();
        assert!(matches!(&failure, Failure::Refused(why) if why.to_string().contains(name)), "{failure}");
        host.services.take();
        host.converge(external()).await.unwrap();
    }
}

fn on_aws(node: fn(&CommandLine) -> Value) -> Simulated {
    let disk = Memory::fixture("flags-only");
    disk.replace("/usr/lib/systemd/system/kubelet.service", "provider gce", "provider aws");
    let host = Simulated::default().with(disk);
    host.node.set(Some(node));
    host
}

fn aws_node(address: &str) -> Value {
    let addresses = [address, "192.0.2.99"].map(|address| json!({"type": "InternalIP", "address": address}));
    json!({"metadata": {"name": "ip-1.ec2.internal"}, "spec": {"providerID": "aws:///a/i-1"}, "status": {"addresses": addresses}})
}

#[tokio::test(start_paused = true)]
async fn the_name_and_address_that_the_provider_supplied_are_pinned_for_as_long_as_it_is_gone() {
    let host = on_aws(|_| aws_node("192.0.2.7"));
    let original = host.disk.all();
    for kubelet in ["cloudProvider: {mode: External}", "{cloudProvider: {mode: External}, args: {v: '3'}}"] {
        let proof = host.converge(local(kubelet)).await.unwrap();
        let line = CommandLine::parse(&proof.process.argv);
        assert!(line.has("hostname-override", Some("ip-1.ec2.internal")) && line.has("node-ip", Some("192.0.2.7")));
        assert_eq!(proof.provider_not_ready, None);
    }
    host.minor.set(Some(26));
    host.converge(Request::Restore).await.unwrap();
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_comes_back_with_another_address_is_rolled_back() {
    let host = on_aws(|line| aws_node(if line.has("cloud-provider", Some("aws")) { "192.0.2.7" } else { "192.0.2.8" }));
    let original = host.disk.all();
    let failure = host.converge(local("cloudProvider: {mode: External}")).await.unwrap_err().to_string();
    assert!(failure.starts_with("the Node's InternalIP address changed from 192.0.2.7 to 192.0.2.8"), "{failure}");
    assert_eq!(host.disk.all(), original);
}
