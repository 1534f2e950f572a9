//! On a simulated node, whose `/proc/sys` is files like any other.

use crate::api::conditions::Reason;
use crate::apply::Failure;
use crate::plan::check::Proof;
use crate::plan::{ApplyOptions, Request};
use crate::testing::simulated::{CUTS_OFF, Fault, Simulated};
use crate::testing::{Memory, from_yaml};

const MAPS: &str = "/proc/sys/vm/max_map_count";
const PORTS: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const MORE_MAPS: &str = "sysctls: {vm.max_map_count: '262144'}";

fn node() -> Simulated {
    let host = Simulated::new();
    for (path, value) in [(MAPS, "65530\n"), (PORTS, "32768\t60999\n"), ("/proc/sys/net/ipv4/ip_forward", "1\n")] {
        host.disk.set(path, value);
    }
    host.disk.set("/proc/sys/kernel/modules_disabled", "0\n");
    host
}

async fn converge(host: &Simulated, request: Request) -> Result<Proof, Failure> {
    host.node().converge(&request, &ApplyOptions::default()).await.map(|(_, proof)| proof)
}

async fn apply(host: &Simulated, spec: &str) -> Result<Proof, Failure> {
    converge(host, Request::Local(from_yaml(spec))).await
}

fn cluster(spec: Option<&str>) -> Request {
    let (declared, restored) =
        (spec.map(|spec| ("a".to_owned(), from_yaml(spec))), spec.is_none().then(|| "a".to_owned()));
    Request::Cluster {
        declared: declared.into_iter().collect(),
        restored: restored.into_iter().collect(),
        kept: Vec::new(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_sysctl_is_set_now_and_for_every_boot_repaired_and_restored_under_the_same_kubelet() {
    let host = node();
    let original = host.disk.all();
    for drifts in [false, false, true] {
        drifts.then(|| host.disk.set(MAPS, "1000\n"));
        let proof = apply(&host, MORE_MAPS).await.unwrap();
        assert_eq!(
            serde_json::json!(proof.settings),
            from_yaml::<serde_json::Value>("[{name: sysctls.vm.max_map_count, evidence: [kernel, boot]}]")
        );
        assert_eq!(host.disk.text(MAPS), "262144\n");
        assert!(host.disk.text(super::AT_BOOT).ends_with("\nvm.max_map_count = 262144\n"));
    }
    converge(&host, Request::Restore).await.unwrap();
    assert_eq!((host.disk.all(), host.restarts.get()), (original, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_it_now_and_at_boot_is_adopted_untouched_and_its_drift_is_no_original() {
    let (host, ports) = (node(), "sysctls: {net.ipv4.ip_local_port_range: '32768  60999'}");
    host.disk.set("/usr/lib/sysctl.d/50-site.conf", "-net/ipv4/ip_local_port_range=32768 60999\r\n");
    let original = host.disk.all();
    apply(&host, ports).await.unwrap();
    assert_eq!(host.disk.all(), original);
    host.disk.set(PORTS, "1\t2\n");
    apply(&host, ports).await.unwrap();
    converge(&host, Request::Restore).await.unwrap();
    assert_eq!(host.disk.text(PORTS), "32768 60999\n");
}

#[tokio::test(start_paused = true)]
async fn a_restore_leaves_a_value_that_somebody_else_has_set_and_a_local_one_comes_back() {
    let host = node();
    apply(&host, MORE_MAPS).await.unwrap();
    converge(&host, cluster(Some("sysctls: {vm.max_map_count: '300000'}"))).await.unwrap();
    assert_eq!(host.disk.text(MAPS), "300000\n");
    converge(&host, cluster(None)).await.unwrap();
    assert_eq!(host.disk.text(MAPS), "262144\n");
    host.disk.set(MAPS, "70000\n");
    converge(&host, Request::Restore).await.unwrap();
    assert_eq!((host.disk.text(MAPS).as_str(), host.disk.changed_at(super::AT_BOOT)), ("70000\n", None));
}

#[tokio::test(start_paused = true)]
async fn it_goes_back_with_a_change_that_fails_also_when_only_the_guard_is_left() {
    for fault in [None, Some(Fault::Kill)] {
        let host = node();
        let original = host.disk.all();
        host.at_restart.set(fault);
        host.survives(apply(&host, &format!("{{{MORE_MAPS}, config: {{podPidsLimit: 1}}}}"))).await;
        host.node().guard().await.unwrap();
        host.node().recover().await.unwrap();
        assert_eq!((host.disk.all(), host.restarts.get()), (original, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn what_would_not_last_or_could_not_be_undone_is_refused() {
    let windows = Simulated::default().with(Memory::fixture("windows-service"));
    let host = node();
    host.disk.set("/etc/sysctl.d/zzz.conf", "vm.max_map_count = 1\n");
    for (host, sysctl, cause) in [
        (&host, "vm.max_map_count: '262144'", "would override it at boot"),
        (&host, "vm.max_map_cuont: '262144'", "has no such setting"),
        (&host, "vm.overcommit_memory: '2'", "the kubelet sets it to 1"),
        (&host, "kernel.modules_disabled: '0x1'", "only a reboot"),
        (&host, "net.ipv4.ip_forward: '00'", "cut this node's pods off"),
        (&host, "net.ipv6.conf.default.stable_secret: '::1'", "is a secret"),
        (&host, "vm././/.etc.passwd: x", "words with dots"),
        (&host, "vm.swappiness: \"1\\nkernel.panic=0\"", "no line break"),
        (&windows, "vm.swappiness: '1'", "only on Linux"),
    ] {
        let before = host.disk.all();
        let failure = apply(host, &format!("sysctls: {{{sysctl}}}")).await.unwrap_err();
        assert!(failure.reason() == Reason::Refused && failure.to_string().contains(cause), "{sysctl}: {failure}");
        assert_eq!(host.disk.all(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn protected_kernel_defaults_bring_what_the_kubelet_would_miss_now_or_at_boot() {
    const OVERCOMMIT: &str = "/proc/sys/vm/overcommit_memory";
    let host = node();
    host.disk.set(OVERCOMMIT, "1\n");
    host.disk.set("/etc/sysctl.d/10-site.conf", "kernel.panic = 10\nvm.panic_on_oom=1\n");
    let original = host.disk.all();
    for drifts in [false, true] {
        drifts.then(|| host.disk.set(OVERCOMMIT, "0\n"));
        apply(&host, "config: {protectKernelDefaults: true}").await.unwrap();
        let lines = "\nkernel.panic_on_oops = 1\nvm.overcommit_memory = 1\nvm.panic_on_oom = 0\n";
        assert!(host.disk.text(super::AT_BOOT).ends_with(lines) && !host.disk.text(super::AT_BOOT).contains("= 10"));
        assert_eq!((host.disk.text(OVERCOMMIT).as_str(), host.restarts.get()), ("1\n", 1));
    }
    converge(&host, Request::Restore).await.unwrap();
    assert_eq!(host.disk.all(), original);
}

#[tokio::test(start_paused = true)]
async fn one_that_cuts_the_node_off_is_undone_and_blamed_the_second_time() {
    let host = node();
    host.disk.set(CUTS_OFF, "0\n");
    let (node, request) = (host.node(), cluster(Some("sysctls: {net.ipv4.conf.all.arp_ignore: '8'}")));
    for reason in [Reason::Pending, Reason::RolledBack] {
        let failure = node.converge(&request, &ApplyOptions::default()).await.err().unwrap();
        assert_eq!((failure.reason(), host.disk.text(CUTS_OFF).as_str()), (reason, "0\n"), "{failure}");
    }
}
