//! What the kubelet sees of its host's files.

use crate::cluster::*;
use crate::launchers::goes_through_everything;

fn has_widgets() {
    eventually("the widgets", || (get("node/n3")["status"]["allocatable"]["lab.invalid/widget"] == "2").then_some(()));
}

/// A new pod gets a widget, and a device that only the host has.
fn runs_a_pod(name: &str) {
    eventually("the plugin", || {
        sh("n3", "journalctl -b -u widget -o cat | tail -1").contains("registered").then_some(())
    });
    has_widgets();
    pod_with("n3", name, "/dev/fuse", "CharDevice", "resources: {limits: {lab.invalid/widget: 1}}");
    assert_eq!(in_pod(name, "test -c /v && echo $WIDGET"), "yes");
    lab(&format!("kubectl delete pod {name}"));
}

/// On the host and in the container, less those of pods, which come and go.
fn mount_count() -> String {
    sh("n3", "for pid in 1 $(pgrep -ox kubelet); do grep -vcE '/run/|/pods/' /proc/$pid/mountinfo; done")
}

/// Waits until n3 lists that pod alone, for that cause.
fn cannot_mount(pod: &str, cause: &str) {
    eventually(&format!("{pod} to be listed with: {cause}"), || {
        let status = get("ncs/n3")["status"].take();
        let [failure] = status["volumeFailures"].as_array()?.as_slice() else { return None };
        (failure["pod"] == pod && failure["message"].as_str()?.contains(cause)).then_some(())
    });
}

#[test]
fn a_kubelet_in_runc_gets_the_hosts_device_plugins_and_devices() {
    let _lab = fresh();
    add_guest("n3", "equipped");
    copy_helper("n3", "into-runc");
    copy_helper("n3", "device-plugin.py");
    sh(
        "n3",
        r"into-runc
printf '[Service]\nExecStart=/usr/local/bin/device-plugin.py\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/widget.service
systemctl enable --now widget",
    );
    start_agent("n3");
    pod_with("n3", "fuse", "/dev/fuse", "CharDevice", "");
    goes_through_everything("n3", "commandLine", "/opt/bundle/config.json");
    let (bundle, kubelet) = (sh("n3", "cat /opt/bundle/config.json"), pid("n3"));
    apply("devices", &format!("{}, hostPaths: [{{path: /dev/zero, type: CharDevice}}]", on("n3")));
    reaches("nc/devices", "Verified");
    assert_eq!(pid("n3"), kubelet, "runc gives every container that device");
    cannot_mount("default/fuse", "/dev/fuse is not a character device");
    let plugin = sh("n3", "journalctl -u widget -o cat");
    assert!(plugin.contains("cannot register") && !plugin.contains("registered"), "{plugin}");

    apply(
        "devices",
        &format!(
        "{}, devicePlugins: {{exposeSocket: true}}, hostPaths: [{{path: /dev/fuse, type: CharDevice}}], bindMounts: [
          {{hostPath: /srv/a, kubeletPath: /var/lib/node/extra, create: true, propagation: Bidirectional}},
          {{hostPath: /srv/b, kubeletPath: /data, create: true, propagation: Bidirectional}}]",
        on("n3")
    ),
    );
    reaches("nc/devices", "Verified");
    let proofs = get("ncs/n3")["status"]["settings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["evidence"][0].clone())
        .collect::<Vec<_>>();
    assert_eq!(proofs, ["connection", "mountTable", "mountTable", "fileType"]);
    in_pod("fuse", "test -c /v");
    runs_a_pod("first");
    eventually("the failure to go", || get("ncs/n3")["status"]["volumeFailures"].is_null().then_some(()));

    let (count, history) = (mount_count(), History::begin());
    (0..20).for_each(|_| prepare("n3", ""));
    assert_eq!(mount_count(), count);
    runs_a_pod("restarted");
    sh("n3", "rm -r /var/lib/kubelet/device-plugins /srv/b");
    lab("reboot n3");
    verified_anew("n3");
    runs_a_pod("rebooted");
    println!(
        "turns since the restarts began: {:?}; mounts on the host and in the container: {count:?}",
        history.turns()
    );

    lab("kubectl delete pod fuse --ignore-not-found");
    lab("kubectl delete nc/devices --timeout=240s");
    assert_eq!(sh("n3", "cat /opt/bundle/config.json"), bundle);
}

#[test]
fn bind_mounts_come_back_after_a_reboot_and_a_missing_source_does_not_keep_the_kubelet_down() {
    let _lab = fresh();
    add_guest("n4", "equipped");
    add_guest("n3", "equipped");
    sh(
        "n4",
        "systemctl stop kubelet; mkdir -p /export/models; echo remote >/export/models/file
              echo '/export 192.0.2.0/24(rw,fsid=0,no_subtree_check,no_root_squash)' >/etc/exports
              printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >/etc/nfs.conf; systemctl start nfs-server",
    );
    sh("n3", "mkdir -p /net '/srv/a %n' /mnt/full; echo local >'/srv/a %n/file'; touch /mnt/full/data
              echo '192.0.2.14:/ /net nfs4 nofail,retry=0,x-systemd.mount-timeout=20 0 0' >>/etc/fstab; systemctl daemon-reload; mount /net");
    start_agent("n3");
    let (original, kubelet) = (files("n3"), pid("n3"));
    for (mount, cause) in [
        ("hostPath: /srv, kubeletPath: /mnt/full", "/mnt/full/data"),
        ("hostPath: /absent, kubeletPath: /mnt/a", "nothing"),
    ] {
        apply("mounts", &format!("{}, bindMounts: [{{{mount}}}]", on("n3")));
        assert!(message(&reaches("nc/mounts", "Refused")).contains(cause));
    }
    apply("mounts", &format!(
        "{}, devicePlugins: {{exposeSocket: true}}, hostPaths: [{{path: /run/made/file, type: FileOrCreate}}], bindMounts: [
          {{hostPath: '/srv/a %n', kubeletPath: /mnt/deep/local-1, propagation: Bidirectional}},
          {{hostPath: /net/models, kubeletPath: /mnt/remote, readOnly: true, propagation: HostToContainer}}]",
        on("n3")
    ));
    reaches("nc/mounts", "Verified");
    assert_eq!(pid("n3"), kubelet);
    pod_with("n3", "local", "/mnt/deep/local-1/file", "File", "");
    pod_with("n3", "remote", "/mnt/remote/file", "File", "");
    let pods_read = || assert_eq!([in_pod("local", "cat /v"), in_pod("remote", "cat /v")], ["local", "remote"]);
    pods_read();

    sh("n3", "umount /mnt/deep/local-1");
    eventually("the repair", || {
        attempt(&["exec", "n3", "test", "-e", "/mnt/deep/local-1/file"], "").status.success().then_some(())
    });
    reaches("nc/mounts", "Verified");
    let history = History::begin();
    sh("n3", "pkill -STOP -x nodeconfig; umount /mnt/deep/local-1 /mnt/remote; rm -r /mnt/deep /mnt/remote; sync");
    lab("crash n3");
    lab("boot n3");
    pods_read();
    verified_anew("n3");
    assert_eq!(history.turns(), "", "the node needs no agent for that");
    sh("n3", "test -f /run/made/file; ! journalctl -b | grep 'ordering cycle'");

    // The network plugin does not sync its records, and cannot restart a pod whose record the power cut has emptied.
    sh("n3", "sync");
    sh("n4", "systemctl stop nfs-server");
    lab("crash n3");
    lab("boot n3");
    assert!(message(&reaches("ncs/n3", "Refused")).contains("/net/models must be a directory"));
    cannot_mount("default/remote", "/mnt/remote/file is not a file");
    sh("n4", "systemctl start nfs-server");
    sh("n3", "until mount /net; do sleep 1; done");
    reaches("nc/mounts", "Verified");
    pods_read();

    lab("kubectl delete pods local remote");
    sh("n3", "mkdir /mnt/deep/local-1/volume; mount -t tmpfs volume /mnt/deep/local-1/volume");
    lab("kubectl delete nc/mounts --wait=false");
    assert!(message(&reaches("ncs/n3", "Refused")).contains("/mnt/deep/local-1/volume is mounted beneath"));
    sh("n3", "umount /mnt/deep/local-1/volume");
    lab("kubectl wait nc/mounts --for=delete --timeout=240s");
    assert_eq!(files("n3"), original);
    sh("n3", "! grep ' /mnt/' /proc/1/mountinfo && test -f '/srv/a %n/file' && test -f /net/models/file");
}
