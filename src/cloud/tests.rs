use super::*;
use crate::files::Files;
use crate::kubelet::launch::{Arg, Launch};
use crate::kubelet::settings::Setting;
use crate::testing::{Memory, from_yaml};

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
        let pins = pins(from, CloudProviderMode::External, &kubelet(line), &node(addresses, ""), "host");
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
        assert_eq!(lack(&from_yaml(provider), &node(&[], spec)).map(|lack| lack.reason), expected, "{provider} {spec}");
    }
}

#[test]
fn the_wrong_cloud_and_a_name_that_cannot_be_checked_are_refused() {
    let azure = from_yaml("{mode: External, name: azure}");
    assert!(check(&azure, "", Some(&node(&[], "providerID: 'aws:///i'")), true).unwrap_err().0.contains("is on aws"));
    assert_eq!(check(&azure, "azure", None, true), Ok(()));
    assert!(check(&from_yaml("{mode: External}"), "aws", None, true).unwrap_err().0.contains("through the cluster"));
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
    node.volumes.push("kubernetes.io/aws-ebs/vol-1".to_owned());
    assert!(losses(&own, &prepared, Some(&node))[0].contains("is attached through the in-tree provider"));
    assert_eq!(losses(&own, &own, Some(&node)), [""; 0]);
}
