//! Kernel modules: a file in `modules-load.d` for every boot, and `modprobe` for now. The journal notes a module that
//! nodeconfig was the first to load as a file that it has made.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::check::{Deadline, FileCheck, Subject};
use super::step::Step;
use super::undo::without_our_files;
use super::{Edit, Edits, Input, Kind, Need, Plan};
use crate::api::state::SettingEvidence;
use crate::error::{Result, refuse};
use crate::files::{self, Files, Os};
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::kubelet::settings::Setting;
use crate::launch::systemd::conf_files;

pub const MAX_MODULES: usize = 64;
const LOADED: &str = "/sys/module";
const AT_BOOT: &str = "/etc/modules-load.d/nodeconfig.conf";
/// Services stop working for pods without it, and the kernel does not count that as a use.
const POD_NETWORK: &str = "br_netfilter";

/// A module that is built into the kernel has no such file.
fn state_of(name: &str) -> String {
    format!("{LOADED}/{name}/initstate")
}

fn at_boot(files: &dyn Files) -> Result<BTreeSet<String>> {
    let all = conf_files::read(files, "modules-load.d")?;
    Ok(all.iter().flat_map(|(_, text)| text.lines()).map(|line| line.trim().replace('-', "_")).collect())
}

/// Whether the kernel has it as a file to load, by what `modprobe` would do.
fn is_loadable(name: &str, found: Option<&String>) -> Result<bool> {
    let Some(found) = found else {
        refuse!("this node's kernel has no such module; check its name, or install the package that has it");
    };
    let mut words = found.lines().last().unwrap_or_default().split_whitespace();
    let (action, file) = (words.next(), files::file_name(words.next().unwrap_or_default()));
    let real = file.split('.').next().unwrap_or_default().replace('-', "_");
    match action {
        Some("builtin") => Ok(false),
        Some("insmod") if real == name => Ok(true),
        Some("insmod") => refuse!("it is another name for {real}; declare that"),
        _ => refuse!("a file in modprobe.d blacklists or replaces it; change that file"),
    }
}

pub struct Modules;

impl Kind for Modules {
    fn has(&self, setting: &Setting) -> bool {
        setting.module().is_some()
    }

    fn validate(&self, setting: &Setting) -> Result<()> {
        let name = setting.module().unwrap_or_default();
        let is_a_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_a_name || name.len() > 55 {
            refuse!("a module's name is at most 55 letters, digits, dashes and underscores, such as br_netfilter");
        }
        Ok(())
    }

    fn owns(&self, _: Os, path: &str, _: &Edit) -> bool {
        path.ends_with(AT_BOOT.trim_start_matches("/etc")) || files::beneath(LOADED, path).is_some()
    }

    fn holds(&self, setting: &Setting, files: &dyn Files, _: Option<&str>) -> bool {
        at_boot(files).map_or(true, |all| setting.module().is_some_and(|name| all.contains(name)))
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        let wanted: BTreeSet<&str> = input.wanted.iter().filter_map(Setting::module).collect();
        if wanted.is_empty() && input.owned.is_empty() {
            return Ok(());
        }
        if input.files.os() != Os::Linux {
            refuse!("kernelModules: work only on Linux; select nodes by the label kubernetes.io/os");
        }
        if input.asked.len() > MAX_MODULES {
            refuse!("kernelModules: a node may have at most {MAX_MODULES}; declare fewer");
        }
        let (mut ours, file): (Edits, Edits) =
            input.owned.clone().into_iter().partition(|(path, _)| files::beneath(LOADED, path).is_some());
        let original = without_our_files(input.files, &file)?;
        let (own, mut draft) = (at_boot(&original)?, original.clone());
        let lines: String =
            wanted.iter().filter(|name| !own.contains(**name)).map(|name| format!("{name}\n")).collect();
        if !lines.is_empty() {
            draft.write(AT_BOOT, format!("{OWN_FILE_HEADER}{lines}"))?;
        }
        if plan.write_own_file(input.files, &original, &draft)? {
            plan.require(Need::Change, format!("kernelModules: {AT_BOOT} is to change"));
        }
        plan.after.files.extend(wanted.iter().filter_map(|name| ours.remove_entry(&state_of(name))));
        let Some(live) = input.facts.live() else { return Ok(()) };
        for setting in &input.asked {
            let name = setting.module().unwrap_or_default();
            let evidence =
                SettingEvidence { name: setting.name(), evidence: ["kernel", "boot"].map(Into::into).into() };
            let is_loadable = is_loadable(name, live.modules.get(name)).map_err(|fault| fault.about(setting.name()))?;
            if is_loadable && input.files.read(&state_of(name))?.is_none() {
                plan.require(Need::Change, format!("{}: is not loaded", setting.name()));
                plan.steps.push(Step::Load { module: name.to_owned() });
                let first = Edit { before: None, after: Some(b"live\n".to_vec()) };
                plan.after.files.extend((!own.contains(name)).then(|| (state_of(name), first)));
            }
            plan.add_evidence(&evidence);
            // Nothing shows a module that is built in, and every kernel has this file.
            let path = if is_loadable { state_of(name) } else { "/proc/version".to_owned() };
            let fault = format!("{}: the kernel has not kept it; see `dmesg` on the node", setting.name());
            plan.check(Subject::File(FileCheck { path, words: None, evidence: Some(evidence), fault }), Deadline::Now);
        }
        for path in ours.keys() {
            let name = files::file_name(files::parent(path));
            if name != POD_NETWORK && !own.contains(name) && input.files.read(path)?.is_some() {
                plan.require(Need::Change, format!("kernelModules.{name}: goes"));
                plan.steps.push(Step::Unload { module: name.to_owned() });
            }
        }
        Ok(())
    }
}
