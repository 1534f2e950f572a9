use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{Memory, from_yaml, seeded};

pub fn version(text: &str) -> KubeletVersion {
    text.parse().unwrap()
}

/// `None` is a kubelet with no config file.
pub fn kubelet(flags: &str, config: Option<&str>, running: &str) -> Effective {
    let (disk, flags) = (Memory::default(), flags.replace('%', "%%"));
    let named = config.map_or("", |_| "--config=/config.yaml");
    disk.set(
        "/etc/systemd/system/kubelet.service",
        &format!("[Service]\nExecStart=/usr/bin/kubelet {named} {flags}\n"),
    );
    let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    disk.set("/config.yaml", &format!("{header}\n{}\n", config.unwrap_or_default()));
    Effective::read(&disk, crate::launch::detect(&disk).unwrap().1, Some(&version(running))).unwrap()
}

fn check(host: &str, config: &str, from: &str, to: &str) -> Vec<Unmet> {
    unmet(&from_yaml(host), &kubelet("", Some(config), from), Some(&version(from)), &version(to), None)
}

fn verdicts(unmet: &[Unmet]) -> String {
    unmet.iter().map(|it| format!("{}{}", it.name, if it.is_fatal { "!" } else { "?" })).collect()
}

#[test]
fn each_rule_begins_with_its_version() {
    const V1: &str = "hasCgroupV1: true";
    const LIMITED: &str = "memorySwap: {swapBehavior: LimitedSwap}\nfeatureGates: {NodeSwap: true}";
    for (host, config, to, expected) in [
        ("{}", "", "1.37", ""),
        ("{hasCgroupV1: false, hasSwap: false, kernel: 6.1.0-9-amd64, runtime: 'containerd://2.0.0'}", "", "1.99", ""),
        (V1, "failCgroupV1: true", "1.30", ""),
        (V1, "failCgroupV1: true", "1.31", "cgroups!"),
        (V1, "", "1.34", "cgroups?"),
        (V1, "", "1.35", "cgroups!"),
        (V1, "failCgroupV1: false", "1.37", "cgroups?"),
        (V1, "singleProcessOOMKill: false", "1.31", "cgroups?"),
        (V1, "singleProcessOOMKill: false", "1.32", "cgroups!"),
        ("runtime: containerd://1.5.13", "", "1.25", ""),
        ("runtime: containerd://1.5.13", "", "1.26", "containerRuntime!"),
        ("runtime: containerd://1.6.20~ds1", "", "1.33", ""),
        ("runtime: containerd://1.7.27", "", "1.37", "containerRuntime?"),
        ("runtime: containerd://1.7.27", "", "1.38", "containerRuntime!"),
        ("runtime: cri-o://1.27.1", "", "1.34", "containerRuntime?"),
        ("runtime: cri-o://1.28.0", "", "1.38", ""),
        ("runtime: docker://20.10.7", "", "1.38", ""),
        ("runtime: containerd://Unknown", "", "1.38", ""),
        ("runtime: containerd://1.7.7-k3s1", "containerRuntimeEndpoint: /run/k3s/containerd/a.sock", "1.38", ""),
        ("kernel: 4.18.0-553.el8.x86_64", "", "1.31", ""),
        ("kernel: 4.18.0-553.el8.x86_64", "", "1.32", "kernel?"),
        ("kernel: 4.19.0", "", "1.33", ""),
        ("kernel: 4.19.0", "", "1.34", "kernel?"),
        ("kernel: 5.4.0", "", "1.37", ""),
        ("{kernel: 5.4.0, hasCgroupV1: false}", "", "1.32", "kernel?"),
        ("hasSwap: true", "", "1.37", "swap!"),
        ("hasSwap: true", "failSwapOn: false", "1.37", ""),
        ("{}", "memorySwap: {swapBehavior: UnlimitedSwap}", "1.29", ""),
        ("{}", "memorySwap: {swapBehavior: UnlimitedSwap}", "1.30", "swap!"),
        (V1, LIMITED, "1.29", ""),
        (V1, LIMITED, "1.30", "swap!"),
        ("hasCgroupV1: false", LIMITED, "1.37", ""),
    ] {
        assert_eq!(verdicts(&check(host, config, "1.24", to)), expected, "{host} with {config:?} on {to}");
    }
}

#[test]
fn cgroup_v1_has_a_cure_only_where_the_present_kubelet_takes_it() {
    let cure = |from| check("hasCgroupV1: true", "", from, "1.35").remove(0).cure;
    assert_eq!(cure("1.31"), Some(Setting::Config { path: values::dotted("failCgroupV1"), value: json!(false) }));
    assert_eq!(cure("1.30"), None);
}

#[test]
fn a_flag_counts_as_its_field_does() {
    let host = from_yaml("{hasCgroupV1: true, hasSwap: true}");
    let kubelet = kubelet("--fail-cgroupv1=false --fail-swap-on=false", Some("failSwapOn: true"), "1.34");
    assert_eq!(verdicts(&unmet(&host, &kubelet, None, &version("1.35"), None)), "cgroups?");
}

#[test]
fn dockershim_ends_with_1_23() {
    let (host, from, to) = (from_yaml("runtime: docker://20.10.7"), version("1.23"), version("1.24"));
    let check = |flags| verdicts(&unmet(&host, &kubelet(flags, None, "1.23"), Some(&from), &to, None));
    assert_eq!([check(""), check("--container-runtime=remote")], ["containerRuntime!", ""]);
}

#[test]
fn windows_needs_only_its_runtime() {
    let disk = Memory::fixture("windows-service");
    let kubelet = Effective::read(&disk, crate::launch::detect(&disk).unwrap().1, None).unwrap();
    let host = from_yaml("{hasCgroupV1: true, hasSwap: true, kernel: 3.0.17763, runtime: 'containerd://1.5.2'}");
    assert_eq!(verdicts(&unmet(&host, &kubelet, None, &version("1.37"), None)), "containerRuntime!");
    assert_eq!(Host::read(&disk), Host::default());
}

#[test]
fn a_kubelet_may_be_behind_the_api_server_but_never_ahead() {
    for (kubelet, server, fix) in [
        (34, 34, None),
        (31, 34, None),
        (25, 28, None),
        (24, 26, None),
        (35, 34, Some("upgrade the control plane to 1.35 first")),
        (30, 34, Some("upgrade to 1.31 or later")),
        (24, 27, Some("upgrade to 1.25 or later")),
    ] {
        assert_eq!(skew(kubelet, server).map(|it| it.fix).as_deref(), fix, "{kubelet} with {server}");
    }
    assert_eq!([30, 35, 36].map(|kubelet| skew(kubelet, 34).unwrap().is_fatal), [true, false, true]);
}

fn read(tree: &[(&str, &str)]) -> Host {
    let disk = Memory::default();
    tree.iter().for_each(|(path, text)| disk.set(path, text));
    Host::read(&disk)
}

fn package(name: &str, version: &str) -> String {
    format!("Package: {name}\nStatus: install ok installed\nVersion: {version}\nDescription: a\n Version: 0\n\n")
}

#[test]
fn a_live_node_counts_before_its_image() {
    let removed = package("cri-o", "1.30.1-1").replace("install ok installed", "deinstall ok config-files");
    let status = removed + &package("containerd", "1:1.6.20~ds1-1+b1") + &package("systemd", "241-7");
    let image = [
        ("/var/lib/dpkg/status", status.as_str()),
        ("/etc/default/grub", "GRUB_CMDLINE_LINUX=\"\""),
        ("/etc/fstab", "/swap.img none swap sw 0 0"),
        ("/lib/modules/5.10.0-9-amd64/modules.dep", ""),
        ("/lib/modules/5.10.0-28-amd64/modules.dep", ""),
        ("/lib/modules/5.4.0-1-amd64/modules.dep", ""),
    ];
    let live = [
        ("/sys/fs/cgroup/cgroup.controllers", "cpu memory"),
        ("/proc/swaps", "Filename Type Size Used Priority\n"),
        ("/proc/sys/kernel/osrelease", "6.1.0\n"),
    ];
    let expected = |facts: &str| from_yaml::<Host>(&format!("{{{facts}, runtime: 'containerd://1.6.20'}}"));
    assert_eq!(read(&image), expected("hasCgroupV1: true, hasSwap: true, kernel: 5.10.0-28-amd64"));
    assert_eq!(read(&[&image[..], &live].concat()), expected("hasCgroupV1: false, hasSwap: false, kernel: 6.1.0"));
    assert_eq!(read(&[image[0], ("/usr/local/bin/containerd", "")]).runtime, None);
    assert_eq!(read(&[("/sys/fs/cgroup/memory/tasks", "")]).has_cgroup_v1, Some(true));
    assert_eq!(read(&[("/etc/fstab", "#/a none swap sw\n/b none swap noauto")]).has_swap, Some(false));
    assert_eq!(read(&[("/etc/hostname", "a")]), Host::default());
}

#[test]
fn an_image_boots_with_the_cgroups_of_its_systemd_and_command_line() {
    const LEGACY: &str = "systemd.unified_cgroup_hierarchy=0";
    for (id, systemd, line, is_v1) in [
        ("rhel", 239, "quiet", Some(true)),
        ("rhel", 239, "systemd.unified_cgroup_hierarchy", Some(false)),
        ("ubuntu", 245, "quiet", Some(true)),
        ("ubuntu", 245, "cgroup_no_v1=all", Some(false)),
        ("debian", 247, "quiet", Some(false)),
        ("sles", 249, "quiet", None),
        ("debian", 252, LEGACY, Some(true)),
        ("debian", 252, &format!("{LEGACY} systemd.unified_cgroup_hierarchy=1"), Some(false)),
        ("debian", 257, LEGACY, Some(false)),
        ("debian", 257, &format!("{LEGACY} SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"), Some(true)),
        ("fedora", 258, &format!("{LEGACY} SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"), Some(false)),
    ] {
        let (library, release) = (format!("/usr/lib64/systemd/libsystemd-shared-{systemd}.so"), format!("ID=\"{id}\""));
        for boot in [
            [("/boot/grub/grub.cfg", format!("\tlinux /vmlinuz {line}\n")), ("/etc/default/grub", String::new())],
            [
                ("/boot/loader/entries/a.conf", "options $kernelopts".into()),
                ("/boot/grub2/grubenv", format!("kernelopts={line}")),
            ],
            [
                ("/etc/default/grub", format!("#{LEGACY}\r\n")),
                ("/etc/default/grub.d/a.cfg", format!("GRUB_CMDLINE_LINUX=\"{line}\"\r\n")),
            ],
        ] {
            let boot = boot.each_ref().map(|(path, text)| (*path, text.as_str()));
            let host = read(&[(&library, ""), ("/etc/os-release", &release), boot[0], boot[1]]);
            assert_eq!(host.has_cgroup_v1, is_v1, "systemd {systemd} with {boot:?}");
        }
    }
    // With no boot loader it may be a container's tree, which has the cgroups of its host.
    assert_eq!(read(&[("/lib/systemd/libsystemd-shared-252.so", "")]).has_cgroup_v1, None);
    assert_eq!(read(&[("/usr/lib/systemd/systemd", "")]).has_cgroup_v1, Some(true));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn nothing_that_a_node_reports_causes_a_panic(
        text in "(Package: systemd|Status: installed|Version: |linux |swap |[0-9]{1,12}|[.:=\n-]|\\PC){0,12}",
        minors in any::<[u32; 2]>(),
    ) {
        let paths = ["/var/lib/dpkg/status", "/boot/grub/grub.cfg", "/etc/fstab", "/proc/sys/kernel/osrelease"];
        let host = Host { runtime: Some(format!("containerd://{text}")), ..read(&paths.map(|path| (path, &*text))) };
        let [to, server] = minors.map(|minor| version(&format!("1.{}", minor >> (minor % 32))));
        let found = unmet(&host, &kubelet("", None, "1.30"), None, &to, Some(&server));
        prop_assert!(found.iter().all(|it| !it.cause.chars().any(char::is_control)));
    }
}
