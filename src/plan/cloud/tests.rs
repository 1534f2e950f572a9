use super::*;
use crate::files::Files;
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::{Arg, Launch};
use crate::kubelet::settings::Setting;
use crate::testing::{Memory, from_yaml};
use crate::workloads::identity::Identity;

fn kubelet(line: &str) -> Effective {
    let argv = line.split_whitespace().map(|word| Arg { text: word.to_owned(), source: Default::default() }).collect();
    Effective::read(&Memory::default() as &dyn Files, Launch { argv, ..Launch::default() }, None).unwrap()
}

fn node(addresses: &[&str], spec: &str) -> NodeRecord {
    let addresses: Vec<String> =
        addresses.iter().map(|address| format!("{{type: InternalIP, address: '{address}'}}")).collect();
    from_yaml(&format!(
        "{{metadata: {{name: cloud-name}}, spec: {{{spec}}}, status: {{addresses: [{}]}}}}",
        addresses.join(",")
    ))
}

#[test]
fn only_what_would_otherwise_move_is_pinned() {
    let (one, two) = (&["192.0.2.1", "2001:db8::1"][..], &["192.0.2.1", "192.0.2.2"][..]);
    for (provider, line, addresses, expected) in [
        ("azure", "", one, ""),
        ("gce", "", one, ""),
        ("azure", "", two, "args.node-ip"),
        ("azure", "--node-ip=192.0.2.2", two, ""),
        ("aws", "", one, "args.hostname-override"),
        ("aws", "--hostname-override=ignored", one, "args.hostname-override"),
        ("aws", "--hostname-override=Cloud-Name", one, ""),
        ("openstack", "", one, "args.hostname-override args.node-ip"),
        ("vsphere", "--hostname-override=cloud-name", one, "args.node-ip"),
    ] {
        let from = Provider::named(provider).unwrap();
        let pins = pins(from, CloudProviderMode::External, &kubelet(line), &node(addresses, ""), "host", Some(29));
        assert_eq!(pins.iter().map(Setting::name).collect::<Vec<_>>().join(" "), expected, "{provider} {line}");
    }
}

#[test]
fn a_node_may_gain_what_it_lacked_but_not_lose_or_change_what_it_had() {
    let mut old = node(&["192.0.2.1", "192.0.2.2"], "");
    old.labels.insert("topology.kubernetes.io/zone".to_owned(), "a".to_owned());
    old.addresses.push(("ExternalIP".to_owned(), "203.0.113.1".to_owned()));
    let after = |provider: &str, edit: fn(&mut NodeRecord)| {
        let mut new = old.clone();
        edit(&mut new);
        Identity::of(&old, provider).mismatch(&new).unwrap_or_default()
    };
    assert_eq!(after(EXTERNAL, |node| (node.provider_id, _) = ("aws:///i".to_owned(), node.addresses.remove(1))), "");
    assert!(after(EXTERNAL, |node| node.addresses.swap(0, 1)).contains("InternalIP address changed"));
    assert!(after(EXTERNAL, |node| node.labels.clear()).ends_with("zone changed from a to none"));
    assert!(after(EXTERNAL, |node| node.addresses.truncate(2)).contains("ExternalIP"));
    assert_eq!(after("", |node| node.addresses.truncate(2)), "");
}

#[test]
fn a_provider_is_in_effect_only_once_the_node_is_initialized() {
    let tainted =
        format!("providerID: 'gce://a', taints: [{{key: {UNINITIALIZED}, value: 'true', effect: NoSchedule}}]");
    for (provider, spec, expected) in [
        ("{mode: External}", "providerID: 'gce://a'", None),
        ("{mode: External}", "", Some(Reason::NotInitialized)),
        ("{mode: External}", &tainted, Some(Reason::WaitingForCloudController)),
        ("{mode: InTree, name: gce}", "", Some(Reason::NotInitialized)),
        ("{mode: None}", "", None),
    ] {
        assert_eq!(
            not_ready(&from_yaml(provider), &node(&[], spec)).map(|lack| lack.reason),
            expected,
            "{provider} {spec}"
        );
    }
}

#[test]
fn the_wrong_cloud_and_a_name_that_cannot_be_checked_are_refused() {
    let azure = from_yaml("{mode: External, name: azure}");
    assert!(
        check(&azure, "", Some(&node(&[], "providerID: 'aws:///i'")), true)
            .unwrap_err()
            .to_string()
            .contains("is on aws")
    );
    assert_eq!(check(&azure, "azure", None, true), Ok(()));
    assert!(
        check(&from_yaml("{mode: External}"), "aws", None, true)
            .unwrap_err()
            .to_string()
            .contains("through the cluster")
    );
    assert_eq!(check(&from_yaml("{mode: External}"), "aws", None, false), Ok(()));
}

#[test]
fn credentials_and_volumes_that_leave_with_the_provider_are_named() {
    let (own, mut node) = (kubelet("--cloud-provider=aws"), node(&[], ""));
    let warnings = losses(&own, &kubelet("--cloud-provider=external"), Some(&node));
    assert!(warnings[0].contains("Amazon ECR") && warnings[1].contains("without the CSI driver ebs.csi.aws.com"));

    let prepared = kubelet("--cloud-provider=external --image-credential-provider-config=/a");
    node.csi_drivers = from_yaml::<NodeRecord>(
        r#"metadata: {annotations: {csi.volume.kubernetes.io/nodeid: '{"ebs.csi.aws.com":"i"}'}}"#,
    )
    .csi_drivers;
    assert_eq!(losses(&own, &prepared, Some(&node)), [""; 0]);
    assert_eq!(losses(&own, &own, Some(&node)), [""; 0]);
}

#[test]
fn a_dual_stack_node_is_pinned_to_both_families_or_to_none_and_must_keep_both() {
    let (vsphere, both) = (Provider::named("vsphere").unwrap(), node(&["192.0.2.1", "192.0.2.2", "2001:db8::1"], ""));
    let pinned = |minor| pins(vsphere, CloudProviderMode::External, &kubelet(""), &both, "cloud-name", Some(minor));
    assert_eq!(pinned(29), [Setting::Flag { name: "node-ip".into(), value: Some("192.0.2.1,2001:db8::1".into()) }]);
    assert_eq!(pinned(28), []);
    let mismatch = Identity::of(&both, EXTERNAL).mismatch(&node(&["192.0.2.1"], "")).unwrap();
    assert_eq!(mismatch, "the Node's InternalIP IPv6 address changed from 2001:db8::1 to none");
}

#[test]
fn pods_that_use_what_leaves_with_the_provider_are_drained_or_refused() {
    use crate::workloads::Workloads;
    use crate::workloads::admission::Risk;
    let disk = Memory::default();
    disk.set("/pods/sharing/volumes/kubernetes.io~azure-file/share/data", "");
    let judge = |uid: &str, spec: &str, drivers: &[&str], flags: &str| {
        let pods = vec![from_yaml(&format!("{{metadata: {{namespace: a, name: web, uid: {uid}}}, spec: {{{spec}}}}}"))];
        let node = NodeRecord { csi_drivers: drivers.iter().map(|it| it.to_string()).collect(), ..node(&[], "") };
        harm(
            "azure",
            &kubelet(&format!("--cloud-provider=external {flags}")),
            &Workloads { node, pods },
            &disk,
            "/pods",
        )
    };
    let private = "containers: [{image: 'team.azurecr.io/web:1'}]";
    assert!(
        judge("plain", private, &[], "")
            .unwrap_err()
            .to_string()
            .contains("pod a/web pulls from Azure Container Registry")
    );
    assert_eq!(judge("plain", private, &[], "--image-credential-provider-config=/a"), Ok(None));
    assert_eq!(judge("plain", &format!("{private}, imagePullSecrets: [{{name: own}}]"), &[], ""), Ok(None));
    assert_eq!(judge("plain", "containers: [{image: 'docker.io/azurecr.io:1'}]", &[], ""), Ok(None));
    assert!(judge("sharing", "", &[], "").unwrap_err().to_string().contains("file.csi.azure.com is not on this node"));
    assert!(matches!(judge("sharing", "", &["file.csi.azure.com"], ""), Ok(Some(Risk::Movable(_)))));
}

#[test]
fn a_provider_that_would_rename_the_node_is_refused() {
    assert!(require_same_name("", "aws", "worker-1", "worker-1").is_err());
    assert!(require_same_name(EXTERNAL, "vsphere", "worker-1", "vm-7").is_err());
    assert_eq!(require_same_name(EXTERNAL, "aws", "ip-10-0-0-1.ec2.internal", "ip-10-0-0-1"), Ok(()));
    assert_eq!(require_same_name("", "gce", "worker-1", "vm-7"), Ok(()));
}
