//! Settings that ask for more than a Linux machine has: CPUs, memory, NUMA nodes, cgroups. A file tree has no `/proc`
//! or `/sys`, and then nothing is said.

use super::combinations::IDS_PER_POD_SINCE;
use super::structures;
use crate::files::{self, Files};
use crate::kubelet::key::key;
use crate::kubelet::values;
use crate::kubelet::view::View;

const CGROUPS: &str = "/sys/fs/cgroup";

struct Machine<'a> {
    files: &'a dyn Files,
    view: &'a View,
}

/// What the kubelet exits on.
pub fn faults(files: &dyn Files, view: &View) -> Vec<String> {
    let it = Machine { files, view };
    let faults = [
        it.cpus(),
        it.capacity(),
        it.numa_nodes(),
        it.swap(),
        it.old_cgroups(),
        it.load_reader(),
        it.named_cgroups(),
        it.id_range(),
    ];
    faults.into_iter().flatten().map(|fault| format!("{fault}, so the kubelet exits")).collect()
}

impl Machine<'_> {
    fn text(&self, path: &str) -> Option<String> {
        self.files.read_text(path).ok()?
    }

    fn has_directory(&self, path: &str) -> bool {
        !matches!(self.files.list(path), Ok(None))
    }

    fn cpus(&self) -> Option<String> {
        let reserved = self.view.text(key!("reservedSystemCPUs"))?;
        let wanted = values::cpu_list(&reserved)?;
        let online = self.text("/sys/devices/system/cpu/online")?;
        let ranges = values::cpu_list(online.trim())?;
        let are_online =
            wanted.iter().all(|cpus| ranges.iter().any(|it| it.contains(cpus.start()) && it.contains(cpus.end())));
        (!are_online).then(|| format!("reservedSystemCPUs is {reserved} and this node has the CPUs {}", online.trim()))
    }

    fn capacity(&self) -> Option<String> {
        let reserved = |resource| self.view.reserved(resource);
        let online = values::cpu_list(self.text("/sys/devices/system/cpu/online")?.trim())?;
        let cpus: f64 = online.iter().map(|cpus| f64::from(cpus.end() - cpus.start()) + 1.0).sum();
        if reserved("cpu") > cpus && !self.view.is_set(key!("reservedSystemCPUs"))? {
            return Some(format!(
                "kubeReserved and systemReserved take {} CPUs and this node has {cpus}",
                reserved("cpu")
            ));
        }
        let memory = self.text("/proc/meminfo")?;
        let kibibytes: f64 = memory.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
        let (wanted, total) = (reserved("memory") / 1024.0 / 1024.0, kibibytes / 1024.0);
        (wanted > total)
            .then(|| format!("kubeReserved and systemReserved take {wanted:.0}Mi and this node has {total:.0}Mi"))
    }

    fn numa_nodes(&self) -> Option<String> {
        self.view.text(key!("memoryManagerPolicy")).filter(|policy| policy == "Static")?;
        let has = |node: i32| self.has_directory(&format!("/sys/devices/system/node/node{node}"));
        let reservations = structures::reservations(&self.view.get(key!("reservedMemory"))?).ok().filter(|_| has(0))?;
        let node = reservations.iter().map(|it| it.numa_node).find(|node| !has(*node))?;
        Some(format!("reservedMemory names NUMA node {node}, which this node lacks"))
    }

    fn swap(&self) -> Option<String> {
        let minds = self.view.get(key!("failSwapOn"))? != false;
        (minds && self.text("/proc/swaps")?.trim().lines().count() > 1)
            .then(|| "failSwapOn is true and this node has swap".to_owned())
    }

    fn old_cgroups(&self) -> Option<String> {
        let (view, minor) = (self.view, self.view.minor);
        let fails = view.get(key!("failCgroupV1"))?.as_bool().unwrap_or(minor >= Some(35));
        let needs = [
            (fails, "failCgroupV1"),
            (view.get(key!("singleProcessOOMKill"))? == false, "singleProcessOOMKill: false"),
            (view.text(key!("memorySwap.swapBehavior"))? == "LimitedSwap" && minor >= Some(30), "LimitedSwap"),
        ];
        let (_, setting) = needs.into_iter().find(|(needs, _)| *needs)?;
        let is_old = self.is_unified() == Some(false) && self.has_directory(&files::join(CGROUPS, "memory"));
        is_old.then(|| format!("{setting} needs cgroup v2 and this node has v1"))
    }

    fn load_reader(&self) -> Option<String> {
        (self.view.is_set(key!("--enable-load-reader"))? && self.is_unified()?)
            .then(|| "--enable-load-reader needs cgroup v1 and this node has v2".to_owned())
    }

    fn is_unified(&self) -> Option<bool> {
        Some(self.files.read(&files::join(CGROUPS, "cgroup.controllers")).ok()?.is_some())
    }

    /// The kubelet makes none of these. Drivers and versions differ in whether `a/b` means `a.slice/a-b.slice`.
    fn named_cgroups(&self) -> Option<String> {
        let enforced = self.view.list(key!("enforceNodeAllocatable"))?;
        let enforces = |what| enforced.iter().any(|one| one.starts_with(what));
        let named = [
            (self.view.is_set(key!("cgroupsPerQOS"))?, key!("cgroupRoot")),
            (enforces("kube-reserved"), key!("kubeReservedCgroup")),
            (enforces("system-reserved"), key!("systemReservedCgroup")),
        ];
        named.into_iter().filter(|(is_used, _)| *is_used).find_map(|(_, name)| {
            let cgroup = self.view.text(name)?;
            let steps: Vec<String> =
                cgroup.split('/').filter(|step| !step.is_empty()).map(|step| step.replace('-', "_")).collect();
            let slices: Vec<String> =
                (1..=steps.len()).filter_map(|n| Some(format!("{}.slice", steps.get(..n)?.join("-")))).collect();
            let exists =
                [cgroup.clone(), slices.join("/")].iter().any(|path| self.has_directory(&format!("{CGROUPS}/{path}")));
            (!exists && self.is_unified()?).then(|| format!("{name} is {cgroup} and this node has no such cgroup"))
        })
    }

    /// With no range of its own, the kubelet shares out all ids but the first pod's worth.
    fn id_range(&self) -> Option<String> {
        let ids = self.view.number(key!("userNamespaces.idsPerPod")).filter(|ids| *ids > 0 && (1 << 32) % ids != 0)?;
        self.view.minor.filter(|minor| *minor >= IDS_PER_POD_SINCE)?;
        let has_a_range =
            self.text("/etc/subuid").is_some_and(|text| text.lines().any(|line| line.starts_with("kubelet:")));
        (!has_a_range && self.view.gate("UserNamespacesSupport")? && self.is_unified().is_some_and(|it| it)).then(
            || format!("userNamespaces.idsPerPod ({ids}) is no power of two and /etc/subuid has no range for kubelet"),
        )
    }
}
