//! The inventories are those of the real agent on simulated nodes.

use serde_json::json;

use super::preview::{Outcome, preview};
use super::*;
use crate::agent::testing::release;
use crate::api::conditions::Reason;
use crate::api::node_config::NodeConfig;
use crate::rollout::{Config, merge};
use crate::testing::simulated::Simulated;
use crate::testing::{Memory, from_yaml};

pub fn config(spec: &str) -> NodeConfig {
    let mut config = NodeConfig::new("workers", from_yaml(&format!("{{nodeSelector: {{}}, {spec}}}")));
    config.metadata.uid = Some("workers".to_owned());
    config
}

fn spec_of(config: &NodeConfig) -> NodeConfigStateSpec {
    merge(&[&Config::new(config)]).unwrap()
}

/// The node once its agent has had its turn with `spec`, and how that ended.
async fn after(host: &Simulated, name: &str, spec: NodeConfigStateSpec) -> (Member, Reason) {
    let status = Box::pin(release(host, &spec, false)).await.pop().unwrap();
    let node = from_yaml(&format!("{{metadata: {{name: {name}}}}}"));
    let workloads = Workloads { node, pods: Vec::new() };
    let is_verified = status.reason() == Some(Reason::Verified);
    (Member { workloads, spec, inventory: status.inventory.clone(), is_verified }, status.reason().unwrap())
}

/// A kubeadm node whose administrator gave it these arguments.
pub fn host(arguments: &str) -> Simulated {
    let disk = Memory::fixture("kubeadm");
    disk.set("/etc/default/kubelet", &format!("KUBELET_EXTRA_ARGS={arguments}\n"));
    Simulated::new().with(disk)
}

pub async fn member(host: &Simulated, name: &str) -> Member {
    after(host, name, NodeConfigStateSpec::default()).await.0
}

#[tokio::test(start_paused = true)]
async fn what_is_foreseen_is_what_the_agent_does() {
    const CHANGES: [&str; 10] = [
        "kubelet: {config: {containerLogMaxFiles: 5}}",
        "kubelet: {args: {v: '7'}, config: {podPidsLimit: 900}}",
        "kubelet: {args: {v: '7'}, config: {podPidsLimit: 900}}",
        "kubelet: {args: {pod-max-pids: '900'}, featureGates: {MemoryQoS: true}}",
        "kubelet: {config: {evictionHard: {memory.available: 1Gi}}, removeArgs: [node-ip]}",
        "kubelet: {featureGates: {NoSuchGate: true}}",
        "kubelet: {config: {imageGCHighThresholdPercent: 10}}",
        "kubelet: {config: {protectKernelDefaults: true}}",
        "kubelet: {args: {node-labels: a=b}}",
        "priority: 1",
    ];
    let mut outcomes = std::collections::BTreeSet::new();
    for fixture in ["kubeadm", "flags-only", "config-dir", "run-line", "shell-inline", "args-file", "windows-service"] {
        let host = Simulated::new().with(Memory::fixture(fixture));
        let mut node = member(&host, "n1").await;
        for change in CHANGES {
            let (config, restarts, before) = (config(change), host.restarts.get(), host.files().unwrap());
            let foreseen =
                preview(std::slice::from_ref(&config), &[], std::slice::from_ref(&node)).groups.remove(0).about;
            let (next, reason) = after(&host, "n1", spec_of(&config)).await;
            let outcome = match (reason, host.restarts.get() > restarts) {
                (Reason::Refused | Reason::RolledBack, _) => Outcome::Refused,
                (_, true) => Outcome::Restart,
                (_, false) => Outcome::Unchanged,
            };
            // The simulated kubelet takes any gate.
            if change.contains("NoSuchGate") {
                assert_eq!(foreseen.outcome, Outcome::Refused);
            } else {
                assert_eq!(foreseen.outcome, outcome, "{fixture}: {change}: {foreseen:?}");
                let done = crate::plan::kubelet::between(&before, &host.files().unwrap());
                let done: Vec<_> = done.into_iter().map(|it| (it.name, it.to.to_string())).collect();
                assert_eq!(
                    foreseen.changes.into_iter().map(|it| (it.name, it.to)).collect::<Vec<_>>(),
                    done,
                    "{fixture}: {change}"
                );
            }
            outcomes.insert(outcome);
            node = next;
        }
    }
    assert_eq!(outcomes.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_turn_costs_two_writes_and_no_credential_is_in_either() {
    let host = host("--manifest-url-header=Key:hunter2a --vendor-token=hunter2b");
    host.disk.replace(
        "/var/lib/kubelet/config.yaml",
        "kind:",
        "staticPodURLHeader: {Key: [hunter2c]}\nvendorKey: hunter2d\nkind:",
    );
    host.start();
    let written = release(&host, &spec_of(&config("kubelet: {config: {podPidsLimit: 900}}")), false).await;
    assert_eq!(
        written.iter().map(|it| it.reason().unwrap()).collect::<Vec<_>>(),
        [Reason::RollingOut, Reason::Verified]
    );
    assert!(written[1].inventory.contains("vendor-token") && !json!(written).to_string().contains("hunter2"));
    assert!(member(&host, "n1").await.kubelet().is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_only_observes_reports_and_refuses() {
    let host = Simulated::new();
    let original = host.disk.all();
    let status = release(&host, &spec_of(&config("kubelet: {args: {v: '7'}}")), true).await.pop().unwrap();
    assert_eq!((status.reason(), status.release), (Some(Reason::Refused), 1));
    assert!(Inventory::parse(&status.inventory).is_ok());
    assert_eq!((host.disk.all(), host.restarts.get()), (original, 0));
}

#[tokio::test(start_paused = true)]
async fn an_imported_node_config_changes_nothing() {
    for fixture in ["kubeadm", "flags-only", "config-dir", "run-line", "shell-inline", "args-file", "windows-service"] {
        let host = Simulated::new().with(Memory::fixture(fixture));
        let original = host.disk.all();
        let import = import::import(&member(&host, "n1").await, "workers").unwrap();
        let mut config: NodeConfig = serde_json::from_value(import.manifest).unwrap();
        config.metadata.uid = Some("workers".to_owned());
        assert!(!config.spec.kubelet.is_empty() && Config::new(&config).fault.is_none(), "{fixture}");
        assert_eq!(after(&host, "n1", spec_of(&config)).await.1, Reason::Verified, "{fixture}");
        assert_eq!((host.disk.all(), host.restarts.get()), (original, 0), "{fixture}");
    }
}

#[test]
fn an_estimate_goes_by_the_pace_so_far() {
    let mut progress = progress::Progress::of(&config(""), Vec::new());
    (progress.matched, progress.ready, progress.updating) = (10, 4, 1);
    let after_a_minute =
        |before| progress.estimate(before, std::time::Duration::from_secs(60)).map(|left| left.as_secs());
    assert_eq!([2, 4, 5].map(after_a_minute), [Some(180), None, None]);
}

fn pod(name: &str, spec: &str) -> crate::workloads::Pod {
    from_yaml(&format!(
        "{{metadata: {{name: {name}, namespace: default, ownerReferences: [{{kind: ReplicaSet, controller: true}}]}},
          spec: {{{spec}}}, status: {{conditions: [{{type: Ready, status: 'True'}}]}}}}"
    ))
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_would_lose_data_is_foreseen_to_be_blocked() {
    let mut node = member(&host(""), "n1").await;
    node.workloads.pods = vec![pod("web", ""), pod("cache", "volumes: [{name: scratch, emptyDir: {}}]")];
    let plan =
        |rest: &str| preview(&[config(&format!("kubelet: {{config: {{maxPods: 1}}}}, {rest}"))], &[], &[node.clone()]);
    let blocked = plan("");
    assert_eq!(blocked.groups[0].about.outcome, Outcome::DrainBlocked);
    assert!(blocked.drains[0].blocked.as_ref().unwrap().starts_with("pod default/cache would lose the data"));
    assert_eq!(plan("rollout: {drainOptions: {deleteEmptyDirData: true}}").groups[0].about.outcome, Outcome::Drain);
}

#[tokio::test(start_paused = true)]
async fn only_a_restart_of_a_kubelet_that_forgets_its_probes_takes_pods_out_of_service() {
    let mut node = member(&host("--v=2"), "n1").await;
    node.workloads.pods = vec![
        pod("plain", "containers: [{livenessProbe: {}}]"),
        pod("ready", "containers: [{readinessProbe: {}}]"),
        pod("slow", "containers: [{startupProbe: {}}]"),
        pod("meshed", "initContainers: [{restartPolicy: Always, readinessProbe: {}}]"),
    ];
    let mut controller = pod("controller", "containers: [{readinessProbe: {}}]");
    controller.metadata.labels.insert("app.kubernetes.io/name".to_owned(), "nodeconfig-controller".to_owned());
    node.workloads.pods.push(controller);
    let version = Inventory::parse(&node.inventory).unwrap().version().unwrap().to_string();
    let newer = Member { inventory: node.inventory.replace(&version, "1.35.0"), ..node.clone() };
    let change = "kubelet: {args: {v: '3'}}";
    for (node, spec, interrupts) in [
        (&node, change, true),
        (&node, "kubelet: {args: {v: '2'}}", false),
        (&node, "kubelet: {args: {v: '3'}}, rollout: {drain: Always}", false),
        (&node, "services: [{name: helper, command: [/helper]}]", false),
        (&node, "devicePlugins: {exposeSocket: true}", true),
        (&newer, change, false),
        (&newer, "kubelet: {featureGates: {ChangeContainerStatusOnKubeletRestart: true}}", true),
    ] {
        assert_eq!(interruption::is_possible(node, &spec_of(&config(spec)), true), interrupts, "{spec}");
        let named =
            preview(&[config(spec)], &[], std::slice::from_ref(node)).interruptions.pop().map(|it| it.pods.join(" "));
        assert_eq!(named.as_deref(), interrupts.then_some("default/ready default/slow default/meshed"), "{spec}");
    }
    assert!(interruption::is_possible(&Member::default(), &spec_of(&config(change)), true), "nothing is known of it");
}

#[tokio::test(start_paused = true)]
async fn the_nodes_that_leave_and_the_settings_that_lose_are_named() {
    let present = [config("kubelet: {args: {v: '7'}}")];
    let mut members = Vec::new();
    for name in ["n1", "n2"] {
        members.push(after(&host(""), name, spec_of(&present[0])).await.0);
    }
    members[0].workloads.node.labels.insert("pool".to_owned(), "a".to_owned());
    let plan = |pool: &str| {
        let mut edited = present[0].clone();
        edited.spec.node_selector.match_labels.insert("pool".to_owned(), pool.to_owned());
        preview(&[edited], &present, &members).groups.remove(0)
    };
    let (narrowed, mistyped) = (plan("a"), plan("typo"));
    assert_eq!(
        (narrowed.about.outcome, narrowed.about.leaves.join(""), narrowed.nodes.join("")),
        (Outcome::Restart, "workers".into(), "n2".into())
    );
    assert_eq!((mistyped.about.outcome, mistyped.nodes.len()), (Outcome::Refused, 2));
    assert!(mistyped.about.reason.unwrap().contains("nodeSelector now matches no node"));

    let weaker = NodeConfig::new("weaker", from_yaml("{nodeSelector: {}, priority: -1, kubelet: {args: {v: '1'}}}"));
    let lost = &preview(&[weaker], &present, &members).groups[0].about.overridden;
    assert_eq!(json!(lost), json!([{"nodeConfig": "weaker", "setting": "args.v", "by": "workers"}]));
}

#[tokio::test(start_paused = true)]
async fn letting_go_of_a_migration_restarts_nothing_as_foreseen() {
    let (host, migration) = (host("--cloud-provider=gce"), config("kubelet: {cloudProvider: {mode: External}}"));
    let (node, _) = after(&host, "n1", spec_of(&migration)).await;
    let (files, restarts) = (host.files().unwrap().cloud_provider(), host.restarts.get());
    assert_eq!((files.as_str(), restarts), ("external", 1));
    assert_eq!(
        preview(&[config("")], std::slice::from_ref(&migration), &[node]).groups[0].about.outcome,
        Outcome::Unchanged
    );

    let source = crate::ConfigSource { leaving: true, settings: Vec::new(), ..spec_of(&migration).sources.remove(0) };
    let (_, reason) = after(&host, "n1", NodeConfigStateSpec { sources: vec![source], ..Default::default() }).await;
    assert_eq!((reason, host.files().unwrap().cloud_provider(), host.restarts.get()), (Reason::Unmanaged, files, 1));
}

#[tokio::test(start_paused = true)]
async fn a_plan_groups_nodes_by_what_their_expressions_give() {
    let node = member(&host(""), "n1").await;
    let sized = |(name, cpus): (&str, &str)| {
        let record =
            from_yaml(&format!("{{metadata: {{name: {name}}}, status: {{capacity: {{cpu: '{cpus}', memory: 8Gi}}}}}}"));
        Member { workloads: Workloads { node: record, pods: Vec::new() }, ..node.clone() }
    };
    let members = [("a", "4"), ("b", "8"), ("c", "4"), ("d", "2")].map(sized);
    let planned = config("kubelet: {computed: {config: {podPidsLimit: '12000 / (node.cpus - 2)'}}}");
    let groups = preview::preview(&[planned], &[], &members).groups;
    let found = groups.iter().map(|it| (it.nodes.join(""), it.about.changes.last().map(|change| change.to.as_str())));
    assert_eq!(Vec::from_iter(found), [("d".into(), None), ("ac".into(), Some("6000")), ("b".into(), Some("2000"))]);
}

#[tokio::test(start_paused = true)]
async fn audit_and_import_know_the_hosts_settings_where_those_are_verified() {
    let spec =
        "files: [{path: /etc/ssh/a, configMap: {name: m, key: k}, digest: '0123456789abcdef'}, {path: /b, content: b}],
                allowUnsafe: [/etc/ssh/a], sysctls: {vm.swappiness: '1'}";
    let node = Member { spec: spec_of(&config(spec)), ..member(&host(""), "n1").await };
    let members = [Member { is_verified: true, ..node.clone() }, node];
    let names = Vec::from_iter(audit::audit(&members).differences.into_iter().map(|it| it.name));
    assert_eq!(names, ["files./b", "files./etc/ssh/a", "sysctls.vm.swappiness"]);
    let [with, without] = members.map(|member| import::import(&member, "a").unwrap().manifest["spec"].take());
    let files: serde_json::Value = from_yaml("[{path: /etc/ssh/a, configMap: {name: m, key: k}}]");
    assert_eq!((&with["files"], &with["allowUnsafe"][0], without.get("files")), (&files, &"/etc/ssh/a".into(), None));
}
