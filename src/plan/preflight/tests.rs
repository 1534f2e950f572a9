mod node;
mod values;

use super::*;
use crate::plan::facts::NodeFacts;
use crate::plan::{ApplyOptions, Request};
use crate::testing::{Memory, from_yaml, settings};
use crate::workloads::NodeRecord;

fn offline(version: &str, kubelet: &str) -> Result<Vec<String>> {
    let allowed = ["allowedUnsafeSysctls".to_owned()];
    let (settings, version) = (settings(kubelet), version.parse().ok());
    let target = Target::from(version.as_ref());
    let certain = require_sound(&settings, &allowed, target)?.trusting_the_tables()?;
    Ok([certain, warnings(View::of_settings(&settings, target.minor()), &allowed)].concat())
}

#[test]
fn mistakes_are_refused_by_name_with_no_node() {
    for (version, kubelet, cause) in [
        ("", "featureGates: {KubletPSI: true}", "did you mean \"KubeletPSI\"?"),
        ("1.31", "featureGates: {KubeletPSI: true}", "is new in 1.33"),
        ("1.31.6", "featureGates: {OrderedNamespaceDeletion: true}", "is new in 1.31.7"),
        ("v1.28.2-eks-1", "featureGates: {UnauthenticatedHTTP2DOSMitigation: true}", "is new in 1.28.3"),
        ("1.28", "featureGates: {KubeletCredentialProviders: true}", "was removed after 1.27"),
        ("1.35", "featureGates: {NodeSwap: false}", "locked to true"),
        (
            "1.35",
            "featureGates: {ClusterTrustBundleProjection: true, ClusterTrustBundle: false}",
            "needs ClusterTrustBundle",
        ),
        ("1.34", "args: {max-pod: '5'}", "did you mean \"max-pods\"?"),
        ("1.34", "args: {max-parallel-image-pulls: '5'}", "set config.maxParallelImagePulls instead"),
        ("1.26", "args: {logtostderr: 'true'}", "was removed after 1.25"),
        ("1.29", "config: {podLogsDir: /logs}", "is new in 1.30"),
        ("1.34", "config: {kube-api-qps: 5}", "did you mean \"kubeAPIQPS\"?"),
        ("1.34", "config: {reservedCpus: '0'}", "did you mean \"reservedSystemCPUs\"?"),
        ("1.34", "config: {imageMaximumGCAge: 2w}", "must be a duration"),
        ("1.34", "config: {kubeReserved: {memory: 1GB}}", "is not a quantity"),
        ("1.34", "args: {system-reserved: mem=1Gi}", "did you mean \"memory\"?"),
        ("1.34", "config: {evictionHard: {nodefs.available: '0'}}", "write 0%"),
        ("1.34", "config: {evictionHard: {nodefs.available: 110%}}", "is not a percentage"),
        ("1.34", "config: {cpuManagerPolicy: Static}", "did you mean \"static\"?"),
        ("1.34", "config: {maxPods: 4294967296}", "at most 2147483647"),
        ("1.34", "config: {evictionPressureTransitionPeriod: 0s}", "reads \"0s\" as unset"),
        ("1.34", "config: {allowedUnsafeSysctls: ['net.*', fs.file-max]}", "fs.file-max belongs to the whole node"),
        ("1.34", "args: {node-labels: node-role.kubernetes.io/gpu=}", "kubectl label node"),
        (
            "1.34",
            "{config: {imageGCHighThresholdPercent: 50}, args: {image-gc-low-threshold: '50'}}",
            "must be less than",
        ),
        ("1.34", "config: {shutdownGracePeriod: 10s, shutdownGracePeriodCriticalPods: 20s}", "cannot be longer"),
        ("1.27", "cloudProvider: {mode: InTree, name: aws}", "ended with 1.26"),
        ("1.34", "args: {anonymous-auth: 'true'}", "add authentication.anonymous.enabled to allowUnsafe"),
        ("1.34", "removeArgs: [kubeconfig]", "add kubeconfig to allowUnsafe"),
        ("1.34", "config: {authentication: null}", "add authentication.x509.clientCAFile to allowUnsafe"),
    ] {
        let refusal = offline(version, kubelet).expect_err(kubelet);
        assert!(refusal.to_string().contains(cause), "{kubelet}: {refusal}");
    }
}

#[test]
fn what_only_looks_wrong_is_accepted() {
    for (version, kubelet) in [
        ("1.33", "featureGates: {SidecarContainers: true}"),
        ("1.29", "{cloudProvider: {mode: InTree, name: gce}, featureGates: {DisableCloudProviders: false}}"),
        ("1.36", "removeArgs: [network-plugin, pod-infra-container-image]"),
        (
            "1.34",
            "config: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%, imagefs.available: 100%}}",
        ),
        ("1.34", "args: {cgroups-per-qos: 'false', enforce-node-allocatable: '', windows-service: 'true'}"),
        ("1.34", "args: {eviction-pressure-transition-period: 0s, node-labels: node.kubernetes.io/pool=a}"),
        ("1.34", "config: {readOnlyPort: 0, seccompDefault: false, podPidsLimit: -1, imageMaximumGCAge: 0s}"),
        ("1.29", "args: {azure-container-registry-config: /a.json}"),
    ] {
        assert_eq!(offline(version, kubelet), Ok(Vec::new()), "{kubelet}");
    }
}

#[test]
fn a_backported_gate_is_taken_from_its_first_patch() {
    for version in ["1.30", "1.30.11", "1.31.7", "1.32.3", "1.33.0"] {
        assert_eq!(offline(version, "featureGates: {OrderedNamespaceDeletion: true}"), Ok(vec![]), "{version}");
    }
}

#[test]
fn what_depends_on_the_node_or_an_unknown_version_is_a_warning() {
    assert!(
        offline("1.34", "config: {imageGCHighThresholdPercent: 70}").unwrap()[0]
            .starts_with("on a node with the kubelet's defaults")
    );
    for version in ["1.23", "1.99"] {
        assert!(
            offline(version, "{featureGates: {Future: true}, args: {future: '1'}}").unwrap()[0]
                .contains("outside the tables")
        );
    }
}

#[test]
fn what_was_removed_or_locked_stays_so_past_the_tables() {
    for version in ["1.37.0", "1.38", "1.99.1"] {
        for (kubelet, cause) in [
            ("args: {container-runtime: remote}", "was removed after 1.26"),
            ("args: {containerd: /run/other.sock}", "was removed after 1.36"),
            ("args: {storage-driver-db: stats}", "was removed after 1.36"),
            ("featureGates: {SidecarContainers: true}", "was removed after 1.36"),
            ("config: {featureGates: {GangScheduling: true}}", "was removed after 1.36"),
            ("featureGates: {HostnameOverride: false}", "locked to true"),
        ] {
            let refusal = offline(version, kubelet).expect_err(kubelet);
            assert!(refusal.to_string().contains(cause), "{version}, {kubelet}: {refusal}");
        }
        let known = "{args: {housekeeping-interval: 30s}, featureGates: {EventedPLEG: false}}";
        assert_eq!(offline(version, known), Ok(vec![]), "{version}");
    }
    let warnings = offline("1.99", "{args: {max-pod: '5', v: '2'}}").unwrap();
    assert!(matches!(&warnings[..], [only] if only.starts_with("args.max-pod: ") && only.contains("\"max-pods\"?")));
}

#[test]
fn a_gate_may_need_one_of_the_client_library() {
    let refusal =
        offline("1.36", "featureGates: {AtomicFIFO: false, StaleControllerConsistencyJob: true}").unwrap_err();
    assert!(refusal.to_string().contains("needs AtomicFIFO"), "{refusal}");
}

fn on_tree(disk: &Memory, kubelet: &str, allowed: &[&str]) -> Result<()> {
    let terms = ApplyOptions {
        allow_unsafe: allowed.iter().map(|name| (*name).to_owned()).collect(),
        ..ApplyOptions::default()
    };
    let host = crate::testing::simulated::Simulated::default().with(disk.clone());
    let facts = NodeFacts { version: "1.29".parse().ok(), ..NodeFacts::default() };
    crate::apply::plan_for_tree(&host, &Request::Local(from_yaml(kubelet)), &facts, &terms).map(drop)
}

#[test]
fn the_merged_settings_are_judged() {
    let disk = Memory::fixture("kubeadm");
    let high = "config: {imageGCHighThresholdPercent: 70}";
    assert!(on_tree(&disk, high, &[]).unwrap_err().to_string().contains("(80) must be less than"));
    disk.replace("/etc/default/kubelet", "--max-pods=90", "--image-gc-low-threshold=60");
    assert_eq!(on_tree(&disk, high, &[]), Ok(()));
}

#[test]
fn removing_a_flag_needs_permission_where_that_opens_the_kubelet() {
    let disk = Memory::fixture("flags-only");
    disk.replace("/usr/lib/systemd/system/kubelet.service", "-v 2", "--anonymous-auth=false --read-only-port=0");
    assert!(
        on_tree(&disk, "removeArgs: [anonymous-auth]", &["readOnlyPort"])
            .unwrap_err()
            .to_string()
            .contains("authentication.anonymous.enabled")
    );
    assert_eq!(on_tree(&disk, "removeArgs: [anonymous-auth]", &["anonymous-auth"]), Ok(()));
    assert_eq!(on_tree(&disk, "config: {podPidsLimit: 900}", &[]), Ok(()));
}

#[test]
fn a_tree_with_the_state_of_another_policy_is_refused_until_that_has_gone() {
    let (disk, pinning) = (Memory::fixture("kubeadm"), "config: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}");
    disk.set("/var/lib/kubelet/cpu_manager_state", r#"{"policyName":"none"}"#);
    let refusal = on_tree(&disk, pinning, &[]).unwrap_err();
    assert!(refusal.to_string().contains("/var/lib/kubelet/cpu_manager_state"), "{refusal}");
    disk.put("/var/lib/kubelet/cpu_manager_state", None);
    assert_eq!(on_tree(&disk, pinning, &[]), Ok(()));
}

#[test]
fn a_node_in_use_refuses_what_a_restart_cannot_change() {
    let node: NodeRecord = from_yaml(
        "{metadata: {name: n1, labels: {pool: a}}, spec: {providerID: 'x://1', taints: [{key: k, effect: NoSchedule}]}}",
    );
    let judge = |kubelet: &str, registration| {
        let (asked, before) = (settings(kubelet), View::default().with_defaults());
        let after = View::of_settings(&asked, None).with_defaults();
        restart::check(&Situation {
            before: &before,
            after: &after,
            asked: &asked,
            files: &Memory::default(),
            launch: &Default::default(),
            registration,
        })
    };
    for (refused, harmless) in [
        ("config: {cgroupDriver: systemd}", "config: {cgroupDriver: cgroupfs}"),
        ("args: {root-dir: /data}", "args: {root-dir: /var/lib/kubelet/}"),
        ("args: {hostname-override: n9}", "args: {hostname-override: n1}"),
        ("args: {node-labels: 'pool=a,gpu=yes'}", "args: {node-labels: pool=a}"),
        (
            "args: {register-with-taints: 'k=v:NoSchedule'}",
            "config: {registerWithTaints: [{key: k, effect: NoSchedule}]}",
        ),
        ("config: {providerID: 'x://2'}", "args: {provider-id: 'x://1'}"),
    ] {
        assert!(
            judge(refused, Registration::Known(&node)).is_err() && judge(refused, Registration::Joined).is_err(),
            "{refused}"
        );
        assert!(judge(refused, Registration::NotInUse).is_ok(), "{refused}");
        assert!(judge(harmless, Registration::Known(&node)).is_ok(), "{harmless}");
    }
}
