use proptest::prelude::*;
use serde_json::json;

use super::fix::{self, Fix};
use super::*;
use crate::fleet::tests::{config, member};
use crate::testing::simulated::Simulated;
use crate::testing::{Memory, seeded};

pub fn checked(configs: &[NodeConfig], members: &[Member], to: &str) -> Check {
    let goal = Goal { to: &to.parse().unwrap(), api_server: None };
    check(configs, each_node(&[], configs, members, |node| node.findings(goal)), goal.to)
}

/// Each with its minor version, its pool and its administrator's arguments.
async fn fleet(nodes: &[(u32, &str, &str)]) -> Vec<Member> {
    let mut members = Vec::new();
    for (index, (minor, pool, arguments)) in nodes.iter().enumerate() {
        let disk = Memory::fixture("kubeadm");
        disk.set("/var/lib/kubelet/kubeadm-flags.env", "");
        disk.replace("/var/lib/kubelet/config.yaml", "NodeSwap", "MemoryQoS");
        disk.set("/etc/default/kubelet", &format!("KUBELET_EXTRA_ARGS={arguments}\n"));
        let (host, name) = (Simulated::new(), format!("n{index}"));
        host.minor.set(Some(*minor));
        let host = host.with(disk);
        let mut member = member(&host, &name).await;
        member.workloads.node.kubelet_version = format!("v1.{minor}.3");
        member.workloads.node.labels =
            [("pool".into(), (*pool).into()), ("kubernetes.io/hostname".into(), name)].into();
        members.push(member);
    }
    members
}

fn fixed(members: &[Member], to: &str) -> Fix {
    fix::for_a_fleet([&[], &[]], members, &|_| true, Goal { to: &to.parse().unwrap(), api_server: None })
}

#[tokio::test(start_paused = true)]
async fn one_node_config_removes_all_that_any_node_must_lose() {
    let members = fleet(&[
        (25, "a", "--logtostderr=true --container-runtime=remote"),
        (26, "a", "--feature-gates=IPv6DualStack=true,NodeSwap=true"),
        (29, "b", "--v=2"),
    ])
    .await;
    let Fix { manifests, rest } = fixed(&members, "1.29");
    let kubelet = json!({"config": {"featureGates": {"IPv6DualStack": null}}, "removeArgs": ["container-runtime", "logtostderr"]});
    assert_eq!(manifests.len(), 1);
    assert_eq!(manifests[0]["spec"], json!({"nodeSelector": {}, "priority": -1000, "kubelet": kubelet}));
    assert!(rest.is_clear(), "{rest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_flag_moves_to_its_field_only_on_the_nodes_that_have_it() {
    let flag = "--experimental-kernel-memcg-notification=true --logtostderr=true";
    let members = fleet(&[(24, "a", flag), (24, "a", flag), (24, "b", "--v=2")]).await;
    let Fix { manifests, rest } = fixed(&members, "1.26");
    assert_eq!(manifests.len(), 1);
    let selector = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]});
    let spec = &manifests[0]["spec"];
    assert_eq!(
        [&spec["nodeSelector"], &spec["kubelet"]["config"]],
        [&selector, &json!({"kernelMemcgNotification": true})]
    );
    assert!(rest.is_clear(), "{rest:?}");
}

#[test]
fn a_value_that_a_rule_of_the_host_cures_is_found_once() {
    let disk = Memory::fixture("kubeadm");
    disk.set("/var/lib/kubelet/kubeadm-flags.env", "");
    disk.replace("/var/lib/kubelet/config.yaml", "NodeSwap: false", "NodeSwap: true");
    disk.replace("/var/lib/kubelet/config.yaml", "kind:", "memorySwap: {swapBehavior: UnlimitedSwap}\nkind:");
    let version = Some("1.29.4".parse().unwrap());
    let kubelet = Effective::read(&disk, crate::launch::detect(&disk).unwrap().1, None).unwrap();
    let node = Node { kubelet, version, host: Default::default(), sources: Vec::new() };
    assert_eq!(node.obstacles_to_the_next(), ["host.swap"]);
}

#[tokio::test(start_paused = true)]
async fn what_needs_a_person_is_left_and_said() {
    let members =
        fleet(&[(29, "a", "--cloud-provider=gce --cloud-config=/c --keep-terminated-pod-volumes=true")]).await;
    let Fix { manifests, rest } = fixed(&members, "1.34");
    let names: BTreeSet<&str> = rest.nodes.iter().map(|it| it.about.name.as_str()).collect();
    assert_eq!(names, ["args.cloud-config", "args.keep-terminated-pod-volumes", "cloudProvider"].into());
    assert!(manifests.is_empty());
}

#[test]
fn a_node_config_that_is_not_for_the_version_is_not_judged_by_it() {
    let settings =
        "kubelet: {featureGates: {SidecarContainers: false}, config: {memorySwap: {swapBehavior: UnlimitedSwap}}}";
    assert_eq!(checked(&[config(settings)], &[], "1.34").node_configs.len(), 2);
    assert!(checked(&[config(&format!("kubeletVersion: {{max: '1.29'}}, {settings}"))], &[], "1.34").is_clear());
}

const HABITS: [&str; 6] = [
    "--logtostderr=true",
    "--container-runtime=remote",
    "--iptables-drop-bit=13",
    "--iptables-drop-bit=12",
    "--feature-gates=CSIMigration=true",
    "--pod-infra-container-image=pause:1",
];

proptest! {
    #![proptest_config(seeded(25))]

    #[test]
    fn a_fix_clears_every_node_and_changes_nothing_else(
        nodes in proptest::collection::vec((24..26_u32, "[ab]", proptest::sample::subsequence(HABITS.to_vec(), 0..4)), 1..5),
        to in 26..36_u32,
    ) {
        let words: Vec<String> = nodes.iter().map(|(.., habits)| habits.join(" ")).collect();
        let nodes: Vec<_> = nodes.iter().zip(&words).map(|((minor, pool, _), words)| (*minor, pool.as_str(), words.as_str())).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let members = runtime.block_on(fleet(&nodes));
        let to = format!("1.{to}");
        let Fix { manifests, rest } = fixed(&members, &to);
        prop_assert!(rest.is_clear() && manifests.len() <= 3, "{rest:?} {manifests:?}");
        let planned = fix::parsed(&manifests);
        prop_assert!(checked(&planned, &[], &to).is_clear());

        // All but the gate, and the one flag with a field that counts.
        let settings = |node: &Node| {
            let bit = node.kubelet.command_line.value("iptables-drop-bit").map(|bit| json!(bit.parse::<u8>().unwrap()));
            let others = node.kubelet.config.iter().filter(|(path, _)| !path.contains(&"CSIMigration".into()) && path[0] != "iptablesDropBit");
            json!([bit.or(node.kubelet.get(&["iptablesDropBit"]).cloned()), Vec::from_iter(others.map(|(path, it)| (path, &it.value)))])
        };
        prop_assert_eq!(each_node(&planned, &[], &members, settings), each_node(&[], &[], &members, settings));
    }
}
