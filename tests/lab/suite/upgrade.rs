//! An upgrade of nodeconfig itself, from the last release's own image and manifests.

mod kubelets;

use crate::cluster::*;

#[test]
fn at_length_an_upgrade_restarts_no_kubelet_and_a_later_deletion_gives_the_original_bytes() {
    let _lab = fresh();
    let released = std::env::var("NODECONFIG_RELEASED").expect("run this through `make upgrade-test`");
    let original = NODES.map(files);
    lab("kubectl delete --ignore-not-found -k deploy");
    NODES.iter().for_each(|node| _ = lab(&format!("load {node} {released}/target/nodeconfig-image.tar")));
    lab(&format!("kubectl apply --server-side -k {released}/deploy"));
    lab("kubectl wait crd --all --for=condition=Established");
    apply_as_it_is(
        "all",
        &format!(
            "{ALL}, allowUnsafe: [readOnlyPort], kubelet: {{args: {{v: '3'}}, removeArgs: [node-ip],
             featureGates: {{KubeletPSI: false}}, config: {{readOnlyPort: 10255, evictionHard: {{memory.available: 123Mi}}}}}}"
        ),
    );
    apply_as_it_is("one", &format!("{N1}, priority: 1, kubelet: {{args: {{v: '4'}}, config: {{maxPods: 99}}}}"));
    ["nc/all", "nc/one"].iter().for_each(|config| _ = reaches(config, "Verified"));
    assert!(get("ncs/n1")["status"]["agent"]["pod"].is_null(), "this is not the released agent");
    let kubelets_files = |node| files(node).lines().filter(|line| !line.contains("journal")).collect::<String>();
    // A new CRD ends every watch, so turns are counted by the releases.
    let standing = |node| (pid(node), kubelets_files(node), get(&format!("ncs/{node}"))["spec"]["release"].take());
    let before = NODES.map(standing);

    feed(&["deploy", &std::env::var("NODECONFIG_ARCHIVE").unwrap(), "n2"], "");
    for node in NODES {
        eventually("the new agent", || verified_anew(node)["status"]["agent"]["pod"].is_string().then_some(()));
    }
    ["nc/all", "nc/one"].iter().for_each(|config| _ = reaches(config, "Verified"));
    assert_eq!(NODES.map(standing), before);

    lab("kubectl delete nc --all --timeout=400s");
    assert_eq!(NODES.map(files), original);
}

#[test]
fn at_length_a_change_that_the_last_release_left_open_is_rolled_back() {
    let _lab = fresh();
    let released = std::env::var("NODECONFIG_RELEASED").expect("run this through `make upgrade-test`");
    lab(&format!("copy n1 {released}/target/image/nodeconfig /usr/local/bin/released"));
    let change = |level: u8, seconds: u32| {
        let settings = format!(
            "kubelet: {{args: {{v: '{level}'}}}}, services: [{{name: helper, command: [/bin/sleep, '999{level}']}}]"
        );
        let manifest = manifest("local", &format!("{ALL}, {settings}, rollout: {{minReadySeconds: {seconds}}}"));
        feed(&["exec", "n1", "tee", "/root/change.yaml"], &manifest);
    };
    let node = || (argv("n1"), sh("n1", "pgrep -af '^/bin/sleep 999' | cut -d' ' -f2-; cat /etc/default/kubelet"));
    // The agent is to find the transaction only when its holder and its guard have both gone.
    sh("n1", "pkill -STOP -f '^/nodeconfig agent'");
    change(3, 0);
    sh("n1", "released apply --local -f /root/change.yaml");
    let before = node();
    change(4, 600);
    sh(
        "n1",
        "released apply --local -f /root/change.yaml >/dev/null 2>&1 &
         until pgrep -fx '/bin/sleep 9994'; do sleep 1; done
         systemctl stop 'nodeconfig-guard-*'; kill -KILL $!
         grep -q '\"format\": 1' /var/lib/nodeconfig/journal.json; grep -q '\"writes\"' /var/lib/nodeconfig/journal.json",
    );
    assert_ne!(node(), before);
    sh(
        "n1",
        "pkill -CONT -f '^/nodeconfig agent'; while grep -q '\"writes\"\\|\"steps\"' /var/lib/nodeconfig/journal.json; do sleep 1; done",
    );
    assert_eq!(node(), before);
}
