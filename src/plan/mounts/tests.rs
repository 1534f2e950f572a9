use proptest::prelude::*;

use super::*;
use crate::kubelet::settings::{PathSetting, paths};
use crate::plan::kubelet::tests::Tree;
use crate::testing::{seeded, settings, tree};

const UNITS: &str = "/etc/systemd/system";
const SOCKET: &str = "devicePlugins: {exposeSocket: true}";

fn mounts(node: &Tree) -> Vec<String> {
    let container = node.effective().unwrap().launch.container.unwrap();
    container.mounts.iter().map(|mount| format!("{}: {mount}", mount.target)).collect()
}

#[test]
fn a_plain_kubelet_needs_nothing_for_its_socket_or_the_hosts_paths() {
    let plan = Tree::new("kubeadm", "1.34")
        .apply(&format!("{{{SOCKET}, hostPaths: [{{path: /dev/zero, type: CharDevice}}]}}"));
    assert!(plan.writes.is_empty() && !plan.restarts);
}

#[test]
fn the_sockets_directory_is_bound_and_the_gate_is_set_only_where_it_is_off() {
    for (fixture, version, gate) in [("yaml-map", "1.9", Some("DevicePlugins=true")), ("bundle", "1.29", None)] {
        let mut node = Tree::new(fixture, version);
        assert!(node.apply(SOCKET).restarts);
        assert_eq!(*mounts(&node).last().unwrap(), format!("{DEVICE_PLUGINS}: {DEVICE_PLUGINS} (rw, private)"));
        assert_eq!(node.flag("feature-gates").as_deref(), gate);
    }
    assert!(Tree::new("run-line", "1.29").apply(SOCKET).writes.is_empty());
}

#[test]
fn a_device_brings_the_hosts_dev_in_place_of_the_containers_own() {
    let mut node = Tree::new("bundle", "1.29");
    node.apply("hostPaths: [{path: /dev/fuse, type: CharDevice}, {path: /dev/sda, type: BlockDevice}]");
    assert_eq!(
        mounts(&node),
        ["/dev: /dev (rw, slave)", "/dev/kmsg: /dev/kmsg (rw, slave)", "/conf: /etc/node (ro, slave)"]
    );
}

#[test]
fn sharing_one_mount_leaves_the_others_as_they_were() {
    let mut node = Tree::new("bundle", "1.29");
    node.apply("bindMounts: [{hostPath: /data, propagation: Bidirectional}]");
    assert_eq!(mounts(&node)[2..], ["/conf: /etc/node (ro, slave)", "/data: /data (rw, shared)"]);
    assert!(node.disk.text("/opt/node/config.json").contains(r#""rootfsPropagation": "rshared""#));
    assert!(node.disk.text(&format!("{UNITS}/opt-node-rootfs.mount")).contains("What=/opt/node/rootfs\n"));
}

#[test]
fn a_bind_may_not_take_from_the_kubelet_what_it_works_in() {
    for (bind, directory) in [
        ("hostPath: /var/lib/kubelet, readOnly: true, propagation: Bidirectional", "/var/lib/kubelet"),
        ("hostPath: /var/lib/kubelet/, readOnly: true", "/var/lib/kubelet"),
    ] {
        let mut node = Tree::new("run-line", "1.33");
        let refusal = node.try_apply(&crate::testing::settings(&format!("bindMounts: [{{{bind}}}]"))).err().unwrap();
        assert!(refusal.to_string().contains(&format!("the kubelet works in {directory},")), "{refusal}");
    }
}

#[test]
fn beneath_a_shared_mount_the_host_mounts_it_and_elsewhere_the_run_line_does() {
    let mut node = Tree::new("run-line", "1.33");
    let before = mounts(&node);
    assert!(!node.apply("bindMounts: [{hostPath: /srv/a, kubeletPath: /var/lib/kubelet/plugins}]").restarts);
    assert_eq!(mounts(&node), before);
    assert!(node.disk.text(&format!("{UNITS}/var-lib-kubelet-plugins.mount")).contains("What=/srv/a\n"));
    node.apply("bindMounts: [{hostPath: /srv/new, kubeletPath: /data, readOnly: true}]");
    assert_eq!(mounts(&node), [&["/data: /srv/new (ro, private)".to_owned()], &before[1..]].concat());
}

#[test]
fn the_kubelet_only_wants_a_mount_and_its_path_stays_text() {
    let mut node = Tree::new("kubeadm", "1.34");
    node.apply("bindMounts: [{hostPath: '/srv/a %n $B', kubeletPath: /mnt/x-y/, create: true}]");
    let order = node.disk.text(&format!("{UNITS}/kubelet.service.d/zz-nodeconfig-mounts.conf"));
    assert!(
        order.contains("Wants=mnt-x\\x2dy.mount\nAfter=mnt-x\\x2dy.mount\n") && !order.contains("Requires"),
        "{order}"
    );
    assert!(node.disk.text(&format!("{UNITS}/mnt-x\\x2dy.mount")).contains("What=/srv/a %%n $B\nWhere=/mnt/x-y\n"));
    let creator = node.disk.text(&format!("{UNITS}/nodeconfig-create-srv-a\\x20\\x25n\\x20\\x24B.service"));
    assert!(creator.ends_with("mkdir -p \"/srv/a %%n $$B\"\n"), "{creator}");
}

#[test]
fn a_mount_over_a_system_directory_or_somebody_elses_mount_is_refused() {
    for (fixture, spec, cause) in [
        ("kubeadm", "{hostPath: /srv, kubeletPath: /var}", "system directory"),
        ("kubeadm", "{hostPath: /srv, kubeletPath: /mnt/../etc/}", "system directory"),
        ("kubeadm", "{hostPath: /srv, kubeletPath: /var/lib/kubelet}", "system directory"),
        ("kubeadm", "{hostPath: /srv, kubeletPath: /proc/a}", "system directory"),
        ("kubeadm", "{hostPath: /srv/a, readOnly: true}", "over itself"),
        ("kubeadm", "{hostPath: /srv, kubeletPath: /mnt/disk}", "/etc/fstab mounts something else"),
        ("bundle", "{hostPath: /usr}", "system directory"),
        ("run-line", "{hostPath: '/srv/a:b'}", "colon"),
        ("windows-service", "{hostPath: /srv}", "only on Linux"),
    ] {
        let mut node = Tree::new(fixture, "1.29");
        node.disk.set("/etc/fstab", "# /srv /mnt/disk\n/dev/sdb /mnt/disk ext4 defaults 0 0\n");
        let refusal = node.try_apply(&settings(&format!("bindMounts: [{spec}]"))).unwrap_err().to_string();
        assert!(refusal.starts_with("bindMounts.") && refusal.contains(cause), "{refusal}");
    }
}

fn views(host: &[(&str, Kind, u64)], kubelet: &[(&str, Kind, u64)], table: &str) -> MountViews {
    let view = |all: &[(&str, Kind, u64)]| {
        let inode = |&(path, kind, id): &(&str, Kind, u64)| {
            (path.to_owned(), Inode { real: path.to_owned(), kind, id: (0, id), data: Some(format!("{path}/file")) })
        };
        let mut view = MountView::of_table(table);
        view.files = all.iter().map(inode).collect();
        view
    };
    MountViews { host: view(host), kubelet: Some(view(kubelet)), socket_answers: false }
}

fn one(spec: &str) -> PathSetting {
    paths(&settings(spec)).remove(0)
}

#[test]
fn a_difference_names_what_each_side_sees() {
    let (zero, host) = (one("hostPaths: [{path: /dev/zero, type: CharDevice}]"), [("/dev/zero", Kind::CharDevice, 5)]);
    assert_eq!(views(&host, &host, "").prove(&zero).unwrap().evidence, ["fileType"]);
    assert_eq!(
        views(&host, &[("/dev/zero", Kind::File, 5)], "").prove(&zero).unwrap_err(),
        "hostPaths./dev/zero: the host sees a character device at /dev/zero, and the kubelet a file at /dev/zero"
    );
    assert!(
        views(&[], &[], "").require_on_the_host(&zero).unwrap_err().to_string().contains("the host has nothing there")
    );
}

#[test]
fn a_bind_is_proven_by_the_same_directory_with_the_right_options_and_never_by_a_stand_in() {
    let bind = one("bindMounts: [{hostPath: /a, kubeletPath: '/b c', readOnly: true, propagation: HostToContainer}]");
    let holds = |kind, id, options: &str| {
        let table =
            format!("1 0 8:1 / / rw shared:1 - ext4 /dev/sda rw\n2 1 8:1 /a /b\\040c {options} - ext4 /dev/sda rw");
        views(&[("/a", kind, 1)], &[("/b c", kind, id)], &table).prove(&bind).is_ok()
    };
    assert!(holds(Kind::Directory, 1, "ro,relatime master:1") && holds(Kind::Directory, 1, "ro shared:1"));
    assert!(!holds(Kind::Directory, 1, "ro shared:2"), "it is shared, but not with the host");
    assert!(!holds(Kind::Directory, 2, "ro master:1") && !holds(Kind::StandIn, 1, "ro master:1"));
    assert!(!holds(Kind::Directory, 1, "rw master:1") && !holds(Kind::Directory, 1, "ro"));
}

#[test]
fn data_is_hidden_unless_it_is_the_source_or_our_own_earlier_mount() {
    let mount = Mount::new(Some("/a"), "/b", []);
    let hidden = |id, table, was_ours| {
        views(&[("/a", Kind::Directory, 1)], &[("/b", Kind::Directory, id)], table).hidden_by(&mount, was_ours)
    };
    assert_eq!([hidden(1, "", false), hidden(2, "2 1 8:1 /old /b rw - ext4", true)], [None, None]);
    assert_eq!(hidden(2, "", true).unwrap(), "/b/file");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn mounts_repeat_as_nothing_move_no_setting_and_undo_to_the_byte(
        fixture in proptest::sample::select(tree::names()).prop_filter("Linux", |name| !name.starts_with("windows")),
        rounds in proptest::collection::vec((r"[a-c][a-c %$#;=,é-]{0,6}z", "/mnt|/var/lib/kubelet", any::<[bool; 3]>(),
            "None|HostToContainer|Bidirectional", "Directory|FileOrCreate|Socket"), 1..3),
    ) {
        let mut node = Tree::new(&fixture, "1.29");
        let (original, base) = (node.disk.all(), node.effective().unwrap());
        for (name, parent, [read_only, create, socket], propagation, kind) in rounds {
            let spec = format!("{{devicePlugins: {{exposeSocket: {socket}}}, hostPaths: [{{path: '/data/x/{name}', type: {kind}}}],
                bindMounts: [{{hostPath: '/srv/{name}', kubeletPath: '{parent}/{name}', readOnly: {read_only}, create: {create},
                propagation: {propagation}}}]}}");
            node.apply(&spec);
            let (now, source) = (node.effective().unwrap(), format!("/srv/{name}"));
            let by_unit = node.disk.all().values().any(|text| text.contains(&format!("What={}\n", source.replace('%', "%%"))));
            let target = format!("{parent}/{name}");
            prop_assert_ne!(by_unit, now.launch.locate(&target) == source);
            prop_assert_eq!((now.launch.words(), now.config_files().collect::<Vec<_>>()), (base.launch.words(), base.config_files().collect()));
            prop_assert!(node.apply(&spec).writes.is_empty());
        }
        node.apply("{}");
        prop_assert_eq!(node.disk.all(), original);
    }
}
