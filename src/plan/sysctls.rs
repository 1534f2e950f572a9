//! Kernel settings: a file in `sysctl.d` for every boot, and a write under `/proc/sys` for now. The journal keeps the
//! kernel's original values as it does any file's bytes.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::check::{Deadline, FileCheck, Subject};
use super::kubelet::FilePlan;
use super::step::Step;
use super::undo::without_our_files;
use super::{Edit, Edits, Input, Kind, Need, Plan};
use crate::api::state::SettingEvidence;
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Os, SYSCTLS};
use crate::kubelet::defaults;
use crate::kubelet::key::key;
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::kubelet::settings::Setting;
use crate::kubelet::view::View;
use crate::launch::systemd::sysctl::{at_boot, swap_separators};

/// Named to sort last, since the last file wins.
const AT_BOOT: &str = "/etc/sysctl.d/zz-nodeconfig.conf";
const MAX_SYSCTLS: usize = 128;
const FOR_A_MISSING_ONE: &str = "check its name, and that its module is in kernelModules";

/// The kernel keeps these values until a reboot.
const ONE_WAY: [(&str, i64); 4] = [
    ("kernel.modules_disabled", 1),
    ("kernel.kexec_load_disabled", 1),
    ("kernel.unprivileged_bpf_disabled", 1),
    ("kernel.yama.ptrace_scope", 3),
];

/// Turned off, these cut pods off while the kubelet stays healthy.
const POD_NETWORK: [&str; 5] = [
    "net.ipv4.ip_forward",
    "net.ipv4.conf.all.forwarding",
    "net.ipv6.conf.all.forwarding",
    "net.bridge.bridge-nf-call-iptables",
    "net.bridge.bridge-nf-call-ip6tables",
];

/// The kernel puts tabs between numbers, and a line break after them.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn value_in(bytes: &Option<Vec<u8>>) -> Option<String> {
    bytes.as_ref().map(|bytes| words(&String::from_utf8_lossy(bytes)))
}

fn path_of(name: &str) -> String {
    files::join(SYSCTLS, &swap_separators(name))
}

fn by_name(settings: &[Setting]) -> BTreeMap<&str, String> {
    let pairs = settings.iter().map(|setting| match setting {
        Setting::Sysctl { name, value } => Some((name.as_str(), words(value))),
        _ => None,
    });
    pairs.flatten().collect()
}

pub struct Sysctls;

impl Kind for Sysctls {
    fn has(&self, setting: &Setting) -> bool {
        matches!(setting, Setting::Sysctl { .. })
    }

    fn validate(&self, setting: &Setting) -> Result<()> {
        let Setting::Sysctl { name, value } = setting else { return Ok(()) };
        let is_a_word =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let (top, rest) = name.split_once('.').unwrap_or_default();
        if top.is_empty() || !top.chars().all(|c| c.is_ascii_lowercase()) || !rest.split(['.', '/']).all(is_a_word) {
            refuse!("a sysctl's name is words with dots between them, such as vm.max_map_count");
        }
        if value.chars().count() > 1024 || value.chars().any(char::is_control) {
            refuse!("a value is at most 1024 characters, with no line break or control character");
        }
        match defaults::KERNEL.iter().find(|(known, needed, _)| known == name && *needed != words(value)) {
            Some((_, needed, _)) => {
                refuse!("the kubelet sets it to {needed} whenever it starts; declare that, or leave it out")
            }
            None if name == "kernel.hostname" => refuse!("the node is known by its host name; leave it out"),
            None if name.ends_with(".tcp_fastopen_key") || name.ends_with(".stable_secret") => {
                refuse!("its value is a secret, which a node's status would show; set it in the node's image")
            }
            None => Ok(()),
        }
    }

    fn owns(&self, _: Os, path: &str, _: &Edit) -> bool {
        // The journal has its path with every link followed.
        path.ends_with(AT_BOOT.trim_start_matches("/etc")) || files::beneath(SYSCTLS, path).is_some()
    }

    fn holds(&self, setting: &Setting, files: &dyn Files, _: Option<&str>) -> bool {
        let Setting::Sysctl { name, value } = setting else { return true };
        at_boot(files).map_or(true, |all| all.get(name).is_some_and(|found| words(found) == words(value)))
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        let (wanted, asked, protected) = (by_name(&input.wanted), by_name(&input.asked), protected(input, plan));
        if wanted.is_empty() && protected.is_empty() && input.owned.is_empty() {
            return Ok(());
        }
        if input.files.os() != Os::Linux {
            refuse!("sysctls: work only on Linux; select nodes by the label kubernetes.io/os");
        }
        if asked.len() > MAX_SYSCTLS {
            refuse!("sysctls: a node may have at most {MAX_SYSCTLS}; declare fewer");
        }
        let (mut values, file): (Edits, Edits) =
            input.owned.clone().into_iter().partition(|(path, _)| files::beneath(SYSCTLS, path).is_some());
        let nodes_own = for_every_boot(input.files, &file, &wanted, protected, plan)?;
        for (name, value, _) in protected.iter().filter(|(name, ..)| !wanted.contains_key(name)) {
            if input.facts.live().is_some() {
                keep_for_the_kubelet(input.files, name, value, plan)?;
            }
        }
        for (name, value) in &wanted {
            let (setting, earlier) = (format!("sysctls.{name}"), values.remove(&path_of(name)));
            let sysctl =
                Sysctl { name, value, is_asked: asked.contains_key(name), is_the_nodes_own: nodes_own.contains(name) };
            match input.facts.live() {
                Some(_) => sysctl.for_now(input.files, earlier, plan).map_err(|fault| fault.about(setting))?,
                None => plan.after.files.extend(earlier.map(|edit| (path_of(name), edit))),
            }
        }
        // A value that somebody else has set since is theirs.
        for (path, Edit { before: original, after: ours }) in
            values.into_iter().filter(|_| input.facts.live().is_some())
        {
            let now = input.files.read(&path)?;
            if original.is_some() && value_in(&now) == value_in(&ours) && value_in(&now) != value_in(&original) {
                plan.require(Need::Change, format!("{path} gets its original value"));
                plan.write(Edits::from([(path, Edit { before: now, after: original })]), Edits::new(), false);
            }
        }
        Ok(())
    }
}

type KubeletsOwn = [(&'static str, &'static str, bool)];

/// Where `protectKernelDefaults` is our doing, the settings without which the kubelet then exits.
fn protected(input: &Input, plan: &Plan) -> &'static KubeletsOwn {
    let protects = |kubelet| View::of(kubelet, input.facts.minor()).is_set(key!("protectKernelDefaults")) == Some(true);
    let FilePlan { base, target, .. } = &plan.kubelet.files;
    if input.files.os() == Os::Linux && protects(target) && !protects(base) { &defaults::KERNEL } else { &[] }
}

/// It needs no record, since a kubelet that does not protect the value sets it too.
fn keep_for_the_kubelet(files: &dyn Files, name: &str, value: &str, plan: &mut Plan) -> Result<()> {
    let (path, after) = (path_of(name), Some(format!("{value}\n").into_bytes()));
    let before = files.read(&path)?;
    if let Some(found) = value_in(&before).filter(|found| found != value) {
        plan.require(Need::Change, format!("protectKernelDefaults: {name}: {found:?} -> {value:?}"));
        plan.write(Edits::from([(path, Edit { before, after })]), Edits::new(), false);
    }
    Ok(())
}

/// Plans our file. Returns the names that need no line there, since the node's own files give them these values.
fn for_every_boot<'n>(
    files: &dyn Files,
    owned: &Edits,
    declared: &BTreeMap<&'n str, String>,
    protected: &KubeletsOwn,
    plan: &mut Plan,
) -> Result<Vec<&'n str>> {
    let original = without_our_files(files, owned)?;
    let (own, mut draft, mut wanted) = (at_boot(&original)?, original.clone(), declared.clone());
    let at_stake = protected.iter().filter(|(name, _, boots_otherwise)| *boots_otherwise || own.contains_key(*name));
    wanted.extend(at_stake.map(|(name, value, _)| (*name, (*value).to_owned())));
    let gives =
        |all: &BTreeMap<String, String>, name: &str| all.get(name).map(|it| words(it)).as_ref() == wanted.get(name);
    let (given, lacking): (Vec<&str>, Vec<&str>) = wanted.keys().partition(|name| gives(&own, name));
    if !lacking.is_empty() {
        let lines =
            wanted.iter().filter(|(name, _)| lacking.contains(name)).map(|(name, value)| format!("{name} = {value}\n"));
        draft.write(AT_BOOT, format!("{OWN_FILE_HEADER}{}", lines.collect::<String>()))?;
    }
    let outcome = at_boot(&draft)?;
    if let Some(name) = wanted.keys().find(|name| !gives(&outcome, name)) {
        refuse!(
            "sysctls.{name}: a file in sysctl.d that sorts after {AT_BOOT} would override it at boot; change that file"
        );
    }
    if plan.write_own_file(files, &original, &draft)? {
        plan.require(Need::Change, format!("sysctls: {AT_BOOT} is to change"));
    }
    Ok(given)
}

struct Sysctl<'a> {
    name: &'a str,
    value: &'a str,
    /// If not, it was applied locally or kept, and nobody enforces it.
    is_asked: bool,
    is_the_nodes_own: bool,
}

impl Sysctl<'_> {
    /// `earlier` is the journal's record of it.
    fn for_now(&self, files: &dyn Files, earlier: Option<Edit>, plan: &mut Plan) -> Result<()> {
        let (name, value, path) = (self.name, self.value, path_of(self.name));
        let (now, after) = (files.read(&path)?, Some(format!("{value}\n").into_bytes()));
        let was_set = earlier.as_ref().is_none_or(|edit| edit.after == after);
        if !self.is_asked && was_set {
            plan.after.files.extend(earlier.map(|edit| (path, edit)));
            return Ok(());
        }
        let may_come = plan.steps.iter().any(|step| matches!(step, Step::Load { .. }));
        let lacks = || refusal!("this node's kernel has no such setting; {FOR_A_MISSING_ONE}");
        let found = value_in(&now).or(may_come.then(|| "(none)".to_owned())).ok_or_else(lacks)?;
        let fault = match now {
            Some(_) => format!("the kernel shows another value than {value:?}; write it as sysctl prints it"),
            None => format!("the kernel lacks it, or shows another value than {value:?}; {FOR_A_MISSING_ONE}"),
        };
        // Drift from the node's own value is no original to go back to.
        let original = earlier.map(|edit| edit.before).or((!self.is_the_nodes_own).then(|| now.clone()));
        plan.after.files.extend(original.map(|before| (path.clone(), Edit { before, after: after.clone() })));
        if found != value {
            self.require_a_way_back()?;
            plan.require(Need::Change, format!("sysctls.{name}: {found:?} -> {value:?}"));
            plan.write(Edits::from([(path.clone(), Edit { before: now, after })]), Edits::new(), false);
        }
        let evidence = ["kernel", "boot"].map(str::to_owned).into();
        let evidence = self.is_asked.then(|| SettingEvidence { name: format!("sysctls.{name}"), evidence });
        evidence.iter().for_each(|evidence| plan.add_evidence(evidence));
        let fault = format!("sysctls.{name}: {fault}");
        plan.check(Subject::File(FileCheck { path, words: Some(value.to_owned()), evidence, fault }), Deadline::Now);
        Ok(())
    }

    fn require_a_way_back(&self) -> Result<()> {
        // The kernel takes octal and hexadecimal too.
        let number = crate::kubelet::flags::integer(self.value).and_then(|number| number.as_i64());
        if ONE_WAY.iter().any(|(name, value)| *name == self.name && number == Some(*value)) {
            refuse!("only a reboot takes this value back, so no rollback could; set it in the node's image");
        }
        if POD_NETWORK.contains(&self.name) && number.is_none_or(|number| number == 0) {
            refuse!("turning it off would cut this node's pods off while the kubelet stays healthy; leave it out");
        }
        Ok(())
    }
}
