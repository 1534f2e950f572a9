//! On a simulated node, where `/usr/lib/modules/NAME` holds what `modprobe` would print.

use crate::api::conditions::Reason;
use crate::apply::Failure;
use crate::plan::check::Proof;
use crate::plan::{ApplyOptions, Request};
use crate::testing::from_yaml;
use crate::testing::simulated::Simulated;

fn node() -> Simulated {
    let host = Simulated::new();
    for (name, printed) in [
        ("ip_vs_rr", "insmod /k/ip_vs.ko \ninsmod /k/ip_vs_rr.ko.xz \n"),
        ("dm_crypt", "insmod /k/dm-crypt.ko.zst \n"),
        ("br_netfilter", "insmod /k/bridge.ko \ninsmod /k/br_netfilter.ko \n"),
        ("ip_conntrack", "insmod /k/nf_conntrack.ko \n"),
        ("ext4", "builtin ext4\n"),
        ("sctp", "install /bin/true \n"),
        ("floppy", ""),
    ] {
        host.disk.set(&format!("/usr/lib/modules/{name}"), printed);
    }
    host.disk.set("/proc/version", "Linux");
    host
}

async fn apply(host: &Simulated, modules: &str) -> Result<Proof, Failure> {
    let request = Request::Local(from_yaml(&format!("kernelModules: [{modules}]")));
    host.node().converge(&request, &ApplyOptions::default()).await.map(|(_, proof)| proof)
}

#[tokio::test(start_paused = true)]
async fn modules_are_loaded_now_and_at_boot_repaired_and_unloaded_under_the_same_kubelet() {
    let host = node();
    let original = host.disk.all();
    for drifts in [false, false, true] {
        drifts.then(|| host.disk.put(&super::state_of("dm_crypt"), None));
        let proof = apply(&host, "ip_vs_rr, dm-crypt, ext4, dm_crypt").await.unwrap();
        let names: Vec<&str> = proof.settings.iter().map(|it| it.name.as_str()).collect();
        assert_eq!(names, ["kernelModules.dm_crypt", "kernelModules.ext4", "kernelModules.ip_vs_rr"]);
        assert!(host.has_module("dm_crypt") && host.has_module("ip_vs_rr"));
        assert!(host.disk.text(super::AT_BOOT).ends_with("\ndm_crypt\next4\nip_vs_rr\n"));
    }
    apply(&host, "").await.unwrap();
    assert_eq!((host.disk.all(), host.restarts.get()), (original, 0));
}

#[tokio::test(start_paused = true)]
async fn a_module_that_was_there_or_that_pods_may_need_stays() {
    let host = node();
    host.disk.set("/usr/lib/modules-load.d/site.conf", "# ip_vs_rr\r\n dm-crypt\r\n");
    ["dm_crypt", "ip_vs_rr"].into_iter().for_each(|name| host.load(name));
    let original = host.disk.all();
    apply(&host, "dm_crypt").await.unwrap();
    assert_eq!(host.disk.all(), original);
    apply(&host, "dm_crypt, ip_vs_rr, br_netfilter").await.unwrap();
    apply(&host, "").await.unwrap();
    assert!(["dm_crypt", "ip_vs_rr", "br_netfilter"].into_iter().all(|name| host.has_module(name)));
    assert_eq!(host.disk.changed_at(super::AT_BOOT), None);
}

#[tokio::test(start_paused = true)]
async fn what_would_not_load_at_boot_is_refused() {
    let host = node();
    let original = host.disk.all();
    for (module, cause) in [
        ("br_netfiltre", "has no such module"),
        ("ip_conntrack", "another name for nf_conntrack"),
        ("sctp", "modprobe.d"),
        ("floppy", "modprobe.d"),
        ("'-r'", "a module's name"),
        ("\"ext4\\nsctp\"", "a module's name"),
        ("../x", "a module's name"),
    ] {
        let failure = apply(&host, module).await.unwrap_err();
        assert!(failure.reason() == Reason::Refused && failure.to_string().contains(cause), "{module}: {failure}");
    }
    assert_eq!(host.disk.all(), original);
}
