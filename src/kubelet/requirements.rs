//! What a kubelet version asks of its host and of the API server. Each rule says where upstream has it; `K` is
//! `pkg/kubelet` in the Kubernetes source.

mod host;
#[cfg(test)]
pub mod tests;

pub use host::Host;

use serde_json::Value;

use super::effective::Effective;
use super::settings::Setting;
use super::tables::{FIELDS, GATES};
use super::values;
use super::version::KubeletVersion;
use crate::files::Os;

/// From here on `failCgroupV1` is true by default (KEP-5573).
pub const FAILS_ON_CGROUP_V1_SINCE: u32 = 35;
const FAIL_CGROUP_V1: &str = "failCgroupV1";
const SINGLE_OOM_KILL: &str = "singleProcessOOMKill";
const USE_CGROUP_V2: &str = "boot the node with systemd.unified_cgroup_hierarchy=1 or from a newer image";

#[derive(Clone, Debug, PartialEq)]
pub struct Unmet {
    /// `cgroups`, `containerRuntime`, `kernel`, `swap` or `versionSkew`.
    pub name: &'static str,
    pub cause: String,
    pub fix: String,
    /// The kubelet would not start or work, or the skew is unsupported. Upstream only warns of the others.
    pub is_fatal: bool,
    /// A setting that cures it, and that both versions take.
    pub cure: Option<Setting>,
}

impl Unmet {
    fn fatal(name: &'static str, cause: String, fix: &str) -> Self {
        Self { name, cause, fix: fix.to_owned(), is_fatal: true, cure: None }
    }

    fn warning(name: &'static str, cause: String, fix: &str) -> Self {
        Self { is_fatal: false, ..Self::fatal(name, cause, fix) }
    }

    fn cured_by(self, field: &str, value: Value) -> Self {
        Self { cure: Some(Setting::Config { path: values::dotted(field), value }), ..self }
    }
}

/// At most one for each name. What is not known of the host is taken to be in order.
pub fn unmet(
    host: &Host,
    kubelet: &Effective,
    from: Option<&KubeletVersion>,
    to: &KubeletVersion,
    api_server: Option<&KubeletVersion>,
) -> Vec<Unmet> {
    let it = Upgrade { host, kubelet, from: from.map(|version| version.minor), to: to.minor };
    let on_linux = (kubelet.launch.os == Os::Linux).then(|| [it.cgroups(), it.kernel(), it.swap()]);
    let anywhere = [it.runtime(), api_server.and_then(|server| skew(to.minor, server.minor))];
    on_linux.into_iter().flatten().chain(anywhere).flatten().collect()
}

/// Kubernetes' version skew policy.
fn skew(kubelet: u32, server: u32) -> Option<Unmet> {
    let allowed = if kubelet < 25 { 2 } else { 3 };
    let (cause, fix) = match server.checked_sub(kubelet) {
        None => ("newer than".to_owned(), format!("upgrade the control plane to 1.{kubelet} first")),
        Some(behind) if behind > allowed => {
            let oldest = if server < 28 { server - 2 } else { server - 3 };
            (format!("more than {allowed} minor versions behind"), format!("upgrade to 1.{oldest} or later"))
        }
        Some(_) => return None,
    };
    let cause = format!("kubelet 1.{kubelet} would be {cause} the API server (1.{server}), which is not supported");
    // The check comes before the upgrade, whose first step brings the control plane to the next version.
    Some(Unmet { is_fatal: kubelet.checked_sub(server) != Some(1), ..Unmet::fatal("versionSkew", cause, &fix) })
}

/// The first two numbers of a version.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

struct Upgrade<'a> {
    host: &'a Host,
    kubelet: &'a Effective,
    from: Option<u32>,
    to: u32,
}

impl Upgrade<'_> {
    fn is_on(&self, field: &str) -> Option<bool> {
        self.kubelet.get(&[field])?.as_bool()
    }

    /// `K/apis/config/validation/validation_linux.go` exits, and `cgroupVersionCheck` warns (KEP-4569, KEP-5573).
    fn cgroups(&self) -> Option<Unmet> {
        let to = self.to;
        let has = |field, minor| FIELDS.row(field).is_some_and(|row| row.is_present_in(minor));
        let has_the_field = |minor| has(FAIL_CGROUP_V1, minor);
        self.host.has_cgroup_v1.filter(|is_v1| *is_v1 && has_the_field(to))?;
        let set = self.is_on(FAIL_CGROUP_V1);
        if !set.unwrap_or(to >= FAILS_ON_CGROUP_V1_SINCE) {
            if self.is_on(SINGLE_OOM_KILL) == Some(false) && has(SINGLE_OOM_KILL, to) {
                let cause = format!("the node has cgroup v1 and {SINGLE_OOM_KILL} is false, so kubelet 1.{to} exits");
                let fix = format!("{USE_CGROUP_V2}, or leave the setting out");
                return Some(Unmet::fatal("cgroups", cause, &fix).cured_by(SINGLE_OOM_KILL, Value::Null));
            }
            let state = if to >= FAILS_ON_CGROUP_V1_SINCE { "deprecated" } else { "in maintenance mode" };
            let cause = format!("the node has cgroup v1, which is {state} in 1.{to}");
            return Some(Unmet::warning("cgroups", cause, USE_CGROUP_V2));
        }
        let why = if set.is_some() { "failCgroupV1 is true" } else { "failCgroupV1 is true by default" };
        let cause = format!("the node has cgroup v1 and {why}, so kubelet 1.{to} exits");
        let fix = |when| format!("{USE_CGROUP_V2}, or set failCgroupV1: false{when}");
        Some(match self.from.is_none_or(has_the_field) {
            true => Unmet::fatal("cgroups", cause, &fix("")).cured_by(FAIL_CGROUP_V1, false.into()),
            false => Unmet::fatal("cgroups", cause, &fix(" once the kubelet is 1.31 or later")),
        })
    }

    fn runtime(&self) -> Option<Unmet> {
        let (name, version) = self.host.runtime.as_deref()?.split_once("://")?;
        let to = self.to;
        if name == "docker" {
            // KEP-2221. cri-dockerd reports Docker's version and not its own, so no more can be said of it.
            let is_remote = self.kubelet.command_line.value("container-runtime").is_some_and(|it| it == "remote");
            let uses_dockershim = self.from.is_some_and(|from| from < 24) && !is_remote;
            let cause = format!("the node runs Docker through dockershim, which kubelet 1.{to} lacks");
            let fix = "move it to containerd, CRI-O or cri-dockerd first";
            return (uses_dockershim && to >= 24).then(|| Unmet::fatal("containerRuntime", cause, fix));
        }
        // The first releases with CRI v1, and with its call RuntimeConfig.
        let (cri_v1, runtime_config) = match name {
            _ if self.brings_its_runtime() => return None,
            "containerd" => ((1, 6), (2, 0)),
            "cri-o" => ((1, 20), (1, 28)),
            _ => return None,
        };
        let has = release(version)?;
        let fix = |(major, minor): (u32, u32)| format!("upgrade {name} to {major}.{minor} or later");
        let runs = format!("{name} {}.{}", has.0, has.1);
        // 1.26 dropped CRI v1alpha2 (CHANGELOG-1.26).
        if to >= 26 && has < cri_v1 {
            let cause = format!("{runs} lacks CRI v1, so kubelet 1.{to} exits");
            return Some(Unmet::fatal("containerRuntime", cause, &fix(if to >= 38 { runtime_config } else { cri_v1 })));
        }
        // KEP-4033. `getCgroupDriverFromCRI` in `cmd/kubelet/app/server.go` of 1.37 still falls back, and names 1.38
        // as the end of that.
        (to >= 34 && has < runtime_config && self.kubelet.launch.os == Os::Linux).then(|| {
            let cause = format!("{runs} cannot report its cgroup driver, which Kubernetes is to require from 1.38");
            Unmet { is_fatal: to >= 38, ..Unmet::warning("containerRuntime", cause, &fix(runtime_config)) }
        })
    }

    /// k3s, RKE2, k0s and MicroK8s upgrade their own containerd along with the kubelet.
    fn brings_its_runtime(&self) -> bool {
        let endpoint = self.kubelet.runtime_endpoint();
        ["/k3s/", "/k0s/", "/microk8s/"].iter().any(|directory| endpoint.contains(directory))
    }

    /// No kubelet exits on a kernel's version.
    fn kernel(&self) -> Option<Unmet> {
        let (kernel, to) = (release(self.host.kernel.as_deref()?)?, self.to);
        let has = format!("the kernel is {}.{}", kernel.0, kernel.1);
        // `cgroupVersionCheck` in `K/kubelet_linux.go` looks for the root cgroup's cpu.stat, which came with 5.8.
        if to >= 32 && self.host.has_cgroup_v1 == Some(false) && kernel < (5, 8) {
            let cause = format!("{has}, and kubelet 1.{to} warns that it may be unstable on cgroup v2 before 5.8");
            return Some(Unmet::warning("kernel", cause, "upgrade the kernel to 5.10 or later"));
        }
        // `DefaultSysSpec` of k8s.io/system-validators, which is at 1.8 up to 1.31, at 1.9 up to 1.33, and then later.
        let (is_supported, supported) = match to {
            ..32 => (kernel >= (3, 10), "3.10 or later"),
            32..34 => (kernel >= (4, 19), "4.19 or later"),
            _ => (matches!(kernel, (5, 4 | 10 | 15) | (6.., _)), "5.4, 5.10, 5.15, or 6.0 or later"),
        };
        let cause = format!("{has}, and Kubernetes 1.{to} is validated on {supported}");
        (!is_supported).then(|| Unmet::warning("kernel", cause, "upgrade the kernel, unless its vendor supports this"))
    }

    fn swap(&self) -> Option<Unmet> {
        const BEHAVIOR: &str = "memorySwap.swapBehavior";
        let to = self.to;
        // `NewContainerManager` in `K/cm/container_manager_linux.go`.
        if self.host.has_swap == Some(true) && self.is_on("failSwapOn") != Some(false) {
            let cause = format!("the node has swap and failSwapOn is true, so kubelet 1.{to} exits");
            let fix = "turn swap off, or set failSwapOn: false";
            return Some(Unmet::fatal("swap", cause, fix).cured_by("failSwapOn", false.into()));
        }
        let set = self.kubelet.feature_gates().get("NodeSwap").copied();
        let is_locked = GATES.row("NodeSwap").is_none_or(|row| row.is_locked_in(to) || row.is_removed_by(to));
        if to < 30 || set == Some(false) && !is_locked {
            return None;
        }
        // Unset is the one value that versions on both sides of 1.30 take.
        match self.kubelet.get(&["memorySwap", "swapBehavior"]).and_then(Value::as_str) {
            // `K/apis/config/validation` (KEP-2400).
            Some("UnlimitedSwap") => {
                let cause = format!("{BEHAVIOR} is UnlimitedSwap, which 1.30 removed, so kubelet 1.{to} exits");
                let fix = "leave it out, so that pods do not swap, or use LimitedSwap on cgroup v2";
                Some(Unmet::fatal("swap", cause, fix).cured_by(BEHAVIOR, Value::Null))
            }
            // `run` in `cmd/kubelet/app/server.go`.
            Some("LimitedSwap") if self.host.has_cgroup_v1 == Some(true) => {
                let cause = format!("{BEHAVIOR} is LimitedSwap and the node has cgroup v1, so kubelet 1.{to} exits");
                let fix = format!("{USE_CGROUP_V2}, or leave the setting out");
                Some(Unmet::fatal("swap", cause, &fix).cured_by(BEHAVIOR, Value::Null))
            }
            _ => None,
        }
    }
}
