//! What only the node itself can foresee or see, with no option set.

use std::time::Duration;

use tokio::time::Instant;

use super::*;
use crate::kubelet::effects::Effect;
use crate::testing::simulated::REJECTED;
use crate::workloads::pressure::{Level, Usage};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const GIB: f64 = 1_073_741_824.0;

/// The message of a refusal that left the node as it was.
async fn refusal(host: &Simulated, kubelet: &str) -> String {
    let before = (host.disk.all(), host.restarts.get());
    let failure = host.converge(local(kubelet)).await.unwrap_err();
    assert_eq!((failure.reason(), (host.disk.all(), host.restarts.get())), (Reason::Refused, before), "{failure}");
    failure.to_string()
}

#[tokio::test(start_paused = true)]
async fn the_kubelet_judges_the_merged_flags_and_files_once_and_is_quoted() {
    for kubelet in [format!("config: {{clusterDomain: {REJECTED}}}"), format!("args: {{cluster-domain: {REJECTED}}}")] {
        let host = Simulated::new();
        assert!(refusal(&host, &kubelet).await.contains("err=\"invalid configuration: rejected\""));
        let (node, _) = (host.node(), host.trials.take());
        for _ in 0..3 {
            assert!(node.plan(&local(&kubelet), &terms()).await.is_err());
        }
        assert_eq!(host.trials.get(), 2, "the candidate, and what runs");
    }
}

#[tokio::test(start_paused = true)]
async fn an_objection_to_what_the_kubelet_already_runs_with_is_no_cause() {
    let host = Simulated::new();
    host.disk.replace(CONFIG, "maxPods:", &format!("clusterDomain: {REJECTED}\nmaxPods:"));
    host.start();
    host.converge(local("args: {v: '3'}")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_untried_edit_that_cannot_be_seen_is_judged_as_the_way_back() {
    for (edit, cause) in
        [(format!("clusterDomain: {REJECTED}"), "could not be undone"), ("cpuManagerPolicy: static".into(), "cpu")]
    {
        let host = Simulated::new();
        host.has_closed_pages.set(true);
        host.disk.set("/var/lib/kubelet/cpu_manager_state", r#"{"policyName": "none"}"#);
        host.disk.replace(CONFIG, "maxPods:", &format!("{edit}\nmaxPods:"));
        let message = refusal(&host, "args: {cluster-domain: cluster.test}").await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_hides_its_version_is_judged_by_its_nodes_or_waited_for() {
    let host = Simulated::new();
    host.hides_its_version.set(true);
    assert!(matches!(host.converge(local("args: {v: '3'}")).await, Err(Failure::Busy(_))));
    host.node.set(Some(|_| json!({"status": {"nodeInfo": {"kubeletVersion": "v1.29.4"}}})));
    assert!(refusal(&host, "config: {podLogsDir: /logs}").await.contains("kubelet 1.29.4 lacks it"));
}

#[tokio::test(start_paused = true)]
async fn a_passing_401_is_waited_out_and_a_lasting_one_is_asked_about_again() {
    for (seconds, evidence, asks_again) in [(3, "configz", false), (1000, "files", true)] {
        let host = Simulated::new();
        host.knows_nobody_until.set(Some(Instant::now() + Duration::from_secs(seconds)));
        host.node.set(Some(|_| json!({})));
        host.disk.replace(CONFIG, "maxPods:", "podPidsLimit: 900\nmaxPods:");
        host.start();
        let node = host.node();
        let (_, proof) = node.converge(&local("config: {podPidsLimit: 900}"), &terms()).await.unwrap();
        assert_eq!((&*proof.settings[0].evidence[0], node.until_asked_again().is_some()), (evidence, asks_again));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_complies_by_default_is_not_restarted_for_failing_to_say_so_at_once() {
    let lapses: [fn(&Simulated, Instant); 2] = [
        |host, until| host.knows_nobody_until.set(Some(until)),
        |host, until| host.renews_nothing_until.set(Some(until)),
    ];
    for lapse in lapses {
        for (seconds, restarts) in [(1, 0), (12, 0), (50, 0), (80, 1)] {
            let host = Simulated::new();
            lapse(&host, Instant::now() + Duration::from_secs(seconds));
            let options = ApplyOptions { timeout: Duration::from_secs(120), ..terms() };
            let request = local("config: {containerLogMaxFiles: 5}\nfeatureGates: {GracefulNodeShutdown: true}");
            host.node().converge(&request, &options).await.unwrap();
            assert_eq!(host.restarts.get(), restarts, "a lapse of {seconds} s");
        }
    }
}

fn with_usage() -> Simulated {
    let host = Simulated::new();
    let signals =
        [("nodefs.available", 30.0, 100.0), ("imagefs.available", 30.0, 100.0), ("memory.available", 2.0, 8.0)];
    let level = |(name, available, capacity): (&str, f64, f64)| {
        (name.to_owned(), Level { available: available * GIB, capacity: capacity * GIB })
    };
    host.usage.replace(Usage { signals: signals.map(level).into(), pods_memory: Some(5.0 * GIB) });
    host.usage.borrow_mut().signals.insert("pid.available".to_owned(), Level { available: 32000.0, capacity: 32768.0 });
    host.node.set(Some(|_| json!({"status": {"images": [{"sizeBytes": 20.0 * GIB}]}})));
    host
}

#[tokio::test(start_paused = true)]
async fn a_threshold_that_the_node_is_already_past_is_refused_and_one_short_of_it_is_not() {
    let soft = |level: &str| {
        format!("evictionSoft: {{memory.available: {level}}}, evictionSoftGracePeriod: {{memory.available: 1m}}")
    };
    let cleanup = |low: u8| format!("imageGCHighThresholdPercent: 65, imageGCLowThresholdPercent: {low}");
    for (past, short, cause) in [
        ("systemReserved: {pid: '32000'}".into(), "systemReserved: {pid: '2000'}".into(), "fewer than 1024"),
        (
            "evictionHard: {nodefs.available: 31%}".into(),
            "evictionHard: {nodefs.available: 29%}".into(),
            "(30%) of nodefs",
        ),
        (soft("3Gi"), soft("1Gi"), "2048Mi (25%) of memory.available"),
        (cleanup(45), cleanup(55), "would be 50% full with no image"),
    ] {
        let host = with_usage();
        let message = refusal(&host, &format!("config: {{{past}}}")).await;
        assert!(message.contains(cause), "{message}");
        host.converge(local(&format!("config: {{{short}}}"))).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_takes_memory_which_pods_use_needs_a_drain() {
    let failure = with_usage().converge(local("config: {systemReserved: {memory: 4Gi}}")).await.unwrap_err();
    assert!(matches!(&failure, Failure::NeedsDrain(why) if why.starts_with("pods here use 5120Mi")), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn another_size_of_user_namespace_waits_for_the_pods_that_have_one_and_for_room() {
    let (host, larger) = (Simulated::new(), "config: {userNamespaces: {idsPerPod: 131072}}");
    assert!(refusal(&host, larger).await.contains("all the same"));
    host.minor.set(Some(35));
    host.disk.set("/var/lib/kubelet/pods/u1/userns", r#"{"uidMappings": [{"hostId": 65536, "length": 65536}]}"#);
    let failure = host.converge(local(larger)).await.unwrap_err();
    assert!(
        matches!(&failure, Failure::NeedsDrain(why) if why.contains("u1 has a user namespace of 65536")),
        "{failure}"
    );
    host.disk.put("/var/lib/kubelet/pods/u1/userns", None);
    host.disk.set("/etc/passwd", "kubelet:x:900:900::/:/bin/false\n");
    host.disk.set("/etc/subuid", "kubelet:131072:7208960\n");
    assert!(refusal(&host, larger).await.contains("/etc/subuid"));
    host.disk.set("/etc/subuid", "kubelet:131072:14417920\n");
    host.converge(local(larger)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_feature_that_the_kubelet_gave_up_on_is_never_ready() {
    let (host, graceful) = (Simulated::new(), "config: {shutdownGracePeriod: 120s}");
    host.lacks.set(Some(Effect::DelaysShutdown(Duration::from_secs(120))));
    let failure = host.converge(local(graceful)).await.unwrap_err();
    assert!(matches!(&failure, Failure::RolledBack(why) if why.contains("holds no inhibitor")), "{failure}");

    // One that has the setting already, and whose logind would wait, is not restarted for it.
    host.disk.set("/etc/systemd/logind.conf", "[Login]\nInhibitDelayMaxSec=120\n");
    host.disk.replace(CONFIG, "maxPods:", "shutdownGracePeriod: 120s\nmaxPods:");
    host.start();
    assert!(refusal(&host, graceful).await.contains("holds no inhibitor"));
    host.lacks.set(Some(Effect::HasAddress("192.0.2.9".parse().unwrap())));
    host.converge(local(graceful)).await.unwrap();
    for idle in ["qosReserved: {memory: 50%}", "topologyManagerPolicyOptions: {prefer-closest-numa-nodes: 'true'}"] {
        assert!(refusal(&host, &format!("config: {{{idle}}}")).await.contains("has no effect"), "{idle}");
    }
    assert!(refusal(&host, "args: {node-ip: 192.0.2.9}").await.contains("has no address 192.0.2.9"));
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_a_slow_probe_is_given_its_period() {
    let host = Simulated::new();
    host.pod.replace(from_yaml("containers: [{name: c, readinessProbe: {periodSeconds: 300}}]"));
    host.probed_after.set(Duration::from_secs(290));
    let began = Instant::now();
    assert!(host.converge(local("args: {v: '3'}")).await.unwrap().health.contains(&"pods"));
    assert!(began.elapsed().as_secs() >= 290);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_posts_only_changes_is_not_waited_for_in_vain() {
    for (version, verified) in [("v1.32.1", true), ("v1.32.3", false)] {
        let host = Simulated::new();
        host.has_closed_pages.set(true);
        host.never_posts.set(true);
        host.hides_its_version.set(true);
        let node = host.node().assuming(version.parse().ok());
        assert_eq!(node.converge(&local("args: {v: '3'}"), &terms()).await.is_ok(), verified, "{version}");
    }
}
