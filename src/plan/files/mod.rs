//! Files that a NodeConfig declares whole. They lie beneath the kubelet's own settings, so one that its launch reads is
//! judged by the settings that it changes.

mod layer;
pub mod paths;
mod restarts;
#[cfg(test)]
mod tests;

use self::layer::Entry;
pub use self::layer::{Layer, Placed};
use super::check::{Deadline, Subject};
use super::step::{FileWrite, Step, Whole};
use super::{Edit, Input, Kind, Need, Plan};
use crate::api::file::Bytes;
use crate::api::state::SettingEvidence;
use crate::error::{Result, refuse};
use crate::files::Files;
use crate::kubelet::settings::Setting;

pub struct WholeFiles;

impl Kind for WholeFiles {
    fn has(&self, setting: &Setting) -> bool {
        setting.file().is_some()
    }

    fn validate(&self, setting: &Setting) -> Result<()> {
        let Some(file) = setting.file() else { return Ok(()) };
        paths::require_writable(&file.path)?;
        file.restart.iter().try_for_each(|service| restarts::require_possible(service))
    }

    fn holds(&self, setting: &Setting, files: &dyn Files, _: Option<&str>) -> bool {
        let found = setting.file().map(|file| layer::is_there(files, file));
        found.is_none_or(|found| found.unwrap_or(true))
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        plan.warnings.extend(input.layer.warnings.iter().cloned());
        for entry in &input.layer.entries {
            plan_one(entry, input, plan).map_err(|fault| fault.about(&entry.name))?;
        }
        Ok(())
    }
}

fn plan_one(entry: &Entry, input: &Input, plan: &mut Plan) -> Result<()> {
    let Entry { key, now, original, .. } = entry;
    let mut wanted = entry.wanted.clone();
    match (plan.after.files.get(key), &entry.declared) {
        (Some(_), Some(_)) => refuse!("another setting has to change this file; make that change in its content"),
        // A kubelet setting edits the file that comes back, and one write does both.
        (Some(edit), None) => {
            wanted.content.clone_from(&edit.after);
            plan.steps.retain(|step| !matches!(step, Step::Write(write) if write.path == *key));
        }
        (None, Some(_)) if !wanted.is_met_by(original) => {
            let edit = Edit { before: original.content.clone(), after: wanted.content.clone() };
            plan.after.files.insert(key.clone(), edit);
            plan.after.placed.insert(key.clone(), entry.to_record());
        }
        (None, _) => {}
    }
    let (changes, is_asked_for) = (!wanted.is_met_by(now), input.asked.iter().any(|it| it.name() == entry.name));
    let for_kubelet = restarts::is_for_the_kubelet(entry, input.files, &plan.kubelet);
    if changes {
        if let Some(file) = entry.declared.as_ref().filter(|_| !wanted.is_met_by(original)) {
            paths::require_safe_on_the_node(file, &entry.path, input, &plan.kubelet)?;
        }
        let download = entry.declared.as_ref().and_then(|file| file.download.clone());
        plan.downloads.extend(download.filter(|_| wanted.content != now.content).map(|it| (entry.name.clone(), it)));
        let whole = Some(Whole { old_mode: now.mode, is_secret: entry.is_secret || entry.was_secret });
        let edit = Edit { before: now.content.clone(), after: wanted.content.clone() };
        let mode = wanted.mode.unwrap_or(layer::DEFAULT_MODE);
        plan.steps.push(Step::Write(FileWrite { path: key.clone(), edit, mode, for_kubelet, whole }));
        let fate = if entry.declared.is_some() { "is to change" } else { "goes back" };
        plan.require(Need::Change, format!("{}: {fate}", entry.name));
    }
    let Some(live) = input.facts.live().filter(|_| changes || is_asked_for) else { return Ok(()) };
    let has_readers = restarts::plan(entry, (changes, for_kubelet), input.files, live, plan)?;
    if let Some(content) = wanted.content.filter(|_| is_asked_for) {
        let evidence = ["content"].into_iter().chain(has_readers.then_some("restart")).map(str::to_owned).collect();
        let evidence = SettingEvidence { name: entry.name.clone(), evidence };
        plan.add_evidence(&evidence);
        let content = Bytes(content.into());
        plan.check(Subject::Content { path: key.clone(), content, mode: wanted.mode, evidence }, Deadline::Now);
    }
    Ok(())
}
