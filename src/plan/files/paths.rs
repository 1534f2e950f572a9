//! What a file's path says: that it is refused, that it needs its name in `allowUnsafe`, or who reads it.

use wildmatch::WildMatch;

use crate::api::file::{File, normal_path};
use crate::error::{Result, refuse};
use crate::files;
use crate::kubelet::effective::Effective;
use crate::plan::Input;
use crate::plan::check::extend_once;
use crate::plan::kubelet::KubeletPlan;

/// Patterns for a path in lower case, with forward slashes and spaces between them, and what is true of a file there.
type Rule = (&'static str, &'static str);

const IDENTITY: &str = "can cut the node off, or hand it to another cluster";
const STATIC_PODS: &str = "starts or changes a pod that no admission control sees";

const REFUSED: [Rule; 3] = [
    ("/proc/* /sys/* /dev/*", "is the kernel's; see sysctls and kernelModules"),
    ("/run/* /var/run/*", "would be gone at the next boot; choose another path"),
    (
        "/.sha256/* /.runnable/* /var/lib/nodeconfig/* /var/lib/nodeconfig-guard/* /var/lib/google/nodeconfig/* \
         c:/programdata/nodeconfig/journal.json c:/programdata/nodeconfig/lock c:/programdata/nodeconfig/programs/*",
        "is where nodeconfig keeps what undoes a change; choose another path",
    ),
];

const UNSAFE: [Rule; 10] = [
    (
        "*/kubeconfig *.kubeconfig */.kube/* /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf \
         /etc/kubernetes/scheduler.conf /etc/kubernetes/controller-manager.conf */etc/kubernetes/*kubelet.conf \
         */etc/kubernetes/pki/* */var/lib/kubelet/pki/* /etc/rancher/k3s/k3s.yaml /etc/rancher/rke2/rke2.yaml \
         /var/lib/rancher/*/tls/* /var/lib/rancher/*/agent/*.crt /var/lib/rancher/*/agent/*.key c:/k/config",
        IDENTITY,
    ),
    ("*/etc/kubernetes/manifests/* /var/lib/rancher/*manifests/*", STATIC_PODS),
    ("*/var/lib/kubelet/pods/* /var/lib/etcd/* /var/lib/containerd/*", "overwrites a pod's or the cluster's data"),
    (
        "/etc/ssh/* */.ssh/* c:/programdata/ssh/* /etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/sudoers* \
         /etc/pam.d/* /etc/ld.so.*",
        "decides who may log in to the node, and as whom",
    ),
    ("/etc/ssl/* /etc/pki/* /etc/ca-certificates* */share/ca-certificates/*", "decides whom the whole node trusts"),
    (
        "/etc/hosts /etc/hostname /etc/resolv.conf /etc/nsswitch.conf /etc/netplan/* /etc/network/* \
         /etc/networkmanager/* /etc/systemd/network/* /etc/sysconfig/network* /etc/nftables* /etc/iptables/*",
        "can cut the node off later, when nothing would undo it",
    ),
    (
        "/boot/* /etc/fstab /etc/crypttab /etc/default/grub* /etc/sysctl.conf /etc/sysctl.d/* /etc/modules \
         /etc/modules-load.d/* /etc/modprobe.d/*",
        "takes effect at a boot, when nothing would undo it (see sysctls and kernelModules)",
    ),
    ("*/nodeconfig/* /etc/systemd/*nodeconfig*", "is among nodeconfig's own files"),
    ("/bin/* /sbin/* /lib/* /lib64/* /nix/* /snap/* c:/windows/*", "belongs to the system"),
    ("/usr/bin/* /usr/sbin/* /usr/lib/* /usr/lib64/* /usr/libexec/* /usr/share/*", "belongs to the system"),
];

/// A container runtime's own files. Untried, a mistake in one would end the node at its next boot.
const READ_BY: [Rule; 3] = [
    (
        "/etc/containerd/config.toml /etc/containerd/conf*.d/*.toml c:/program?files/containerd/config.toml \
         /etc/systemd/system/containerd.service*",
        "containerd",
    ),
    ("/etc/crio/crio.conf* /etc/systemd/system/crio.service*", "crio"),
    ("/etc/docker/daemon.json /etc/systemd/system/docker.service*", "docker"),
];

/// The services to restart for it: those that it names, and the runtime whose file it is.
pub fn readers(file: &File) -> Vec<String> {
    let mut services = file.restart.clone();
    extend_once(&mut services, rule_for(&file.path, &READ_BY).map(str::to_owned));
    services
}

fn rule_for(path: &str, rules: &[Rule]) -> Option<&'static str> {
    let path = path.to_lowercase().replace('\\', "/");
    let applies = |(patterns, _): &&Rule| patterns.split_whitespace().any(|it| WildMatch::new(it).matches(&path));
    rules.iter().find(applies).map(|(_, why)| *why)
}

pub fn require_writable(path: &str) -> Result<()> {
    rule_for(path, &REFUSED).map_or(Ok(()), |why| refuse!("{path} {why}"))
}

/// The file that an entry of `allowUnsafe` names, if it names one.
pub fn named_by(entry: &str) -> Option<String> {
    let path = entry.strip_prefix("files.").unwrap_or(entry);
    (path.starts_with('/') || path.get(1..2) == Some(":")).then(|| normal_path(path))
}

fn permit(file: &File, why: Option<&str>, allowed: &[String]) -> Result<()> {
    match why.filter(|_| allowed.iter().all(|entry| named_by(entry).as_ref() != Some(&file.path))) {
        Some(why) => refuse!("a file there {why}; if you mean that, add {} to allowUnsafe", file.path),
        None => Ok(()),
    }
}

/// By its path alone.
pub fn require_safe(file: &File, allowed: &[String]) -> Result<()> {
    permit(file, rule_for(&file.path, &UNSAFE), allowed).map_err(|fault| fault.about(file.name()))
}

/// The files and directories that this kubelet's safety rests on, as the host has them.
fn relied_on(kubelet: &Effective) -> Vec<(String, &'static str)> {
    let field = |steps: &[&str]| kubelet.get(steps)?.as_str().map(str::to_owned);
    let flag = |name: &str| kubelet.command_line.value(name);
    let named = [
        (flag("kubeconfig"), IDENTITY),
        (flag("bootstrap-kubeconfig"), IDENTITY),
        (field(&["tlsCertFile"]), IDENTITY),
        (field(&["tlsPrivateKeyFile"]), IDENTITY),
        (field(&["authentication", "x509", "clientCAFile"]), "decides whose certificates the kubelet trusts"),
        (field(&["staticPodPath"]), STATIC_PODS),
    ];
    let on_the_host = |written: Option<String>| kubelet.launch.on_the_host(&written.filter(|it| !it.is_empty())?);
    let named = named.into_iter().filter_map(|(written, why)| Some((on_the_host(written)?, why)));
    let pods = files::join(&kubelet.root_directory(), "pods");
    let others = [
        (kubelet.certificate_directory(), IDENTITY),
        (pods, "overwrites a pod's data"),
        (kubelet.launch.locate(&kubelet.launch.binary), "replaces the kubelet"),
    ];
    named.chain(others).collect()
}

/// `real` is where its path leads on this node.
pub(super) fn require_safe_on_the_node(file: &File, real: &str, input: &Input, kubelet: &KubeletPlan) -> Result<()> {
    let holds_it = |(path, _): &(String, &str)| input.files.resolve(path).is_ok_and(|it| files::is_within(&it, real));
    let by_the_kubelet = [kubelet.present(), &kubelet.files.target].into_iter().flat_map(relied_on).find(holds_it);
    let why = rule_for(&input.files.os().native(real), &UNSAFE).or(by_the_kubelet.map(|(_, why)| why));
    permit(file, why, input.allow_unsafe)
}
