//! From declared settings and a node's files to the exact bytes to write, or a refusal. Pure.
//!
//! A plan starts from the files as they would be without nodeconfig, and puts every setting on top.
//! So a withdrawn setting needs no undoing, and a vendor's new values are never frozen out.

mod changes;
mod config;
mod draft;
pub mod services;
#[cfg(test)]
mod tests;
mod undo;

use std::collections::{BTreeMap, BTreeSet};

pub use changes::Change;
pub use undo::{undo, without_our_changes};

use self::draft::Draft;
use crate::files::Files;
use crate::kubelet::effective::Effective;
use crate::kubelet::fields;
use crate::kubelet::launch::{Launch, Launcher};
use crate::kubelet::settings::Setting;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::{Refusal, refuse};

/// One file's content on either side of a change. `None` means no file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

/// By resolved path.
pub type Edits = BTreeMap<String, Edit>;

pub struct Input<'a> {
    pub files: &'a dyn Files,
    pub launcher: &'a dyn Launcher,
    pub version: Option<&'a KubeletVersion>,
    /// What the files give now. `None` if they are broken, which undoing our own changes may cure.
    pub current: Option<&'a Effective>,
    /// Everything that nodeconfig has changed so far, from the original bytes.
    pub owned: &'a Edits,
    pub settings: &'a [Setting],
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub writes: Edits,
    /// `Input::owned`, once the writes are made.
    pub owned: Edits,
    /// What the files give without nodeconfig.
    pub base: Effective,
    pub target: Effective,
    pub changes: Vec<Change>,
    /// Whether the kubelet would start differently after the writes.
    pub restarts: bool,
    pub warnings: Vec<String>,
}

pub fn plan(input: &Input) -> Result<Plan, Refusal> {
    let original = without_our_changes(input.files, input.owned)?;
    let untouched = input.current.filter(|_| input.owned.is_empty());
    let mut draft = Draft::new(original.clone(), input.launcher, input.version, untouched)?;
    let base = draft.effective.clone();
    if let Some(fault) = base.stray_word() {
        refuse!("{fault}");
    }
    input.settings.iter().try_for_each(|setting| require_visible(&base.launch, setting))?;
    for (name, value) in input.settings.iter().flat_map(Setting::flags) {
        draft.set_flag(name, value)?;
    }
    config::place(&mut draft, &base, input.settings)?;
    let mut warnings = changes::side_effects(&base, &draft.effective, input.settings);
    if let Some(current) = input.current {
        warnings.extend(draft.leave_out_dead_flags(current)?);
    }
    let Draft { files: wanted, effective: target, .. } = draft;
    if let Some(setting) = input.settings.iter().find(|setting| !target.has(setting)) {
        refuse!(
            "{}: no edit that nodeconfig may make gives the kubelet this value; run `nodeconfig inspect` on the \
             node to see what overrides it",
            setting.name()
        );
    }

    let changes = input.current.map(|current| changes::between(current, &target)).unwrap_or_default();
    if let Some(current) = input.current.filter(|_| changes.is_empty() && !input.settings.is_empty()) {
        let (writes, owned) = (Edits::new(), input.owned.clone());
        return Ok(Plan { writes, owned, base, target: current.clone(), changes, restarts: false, warnings });
    }
    let paths: BTreeSet<&String> = wanted.edits().keys().collect();
    let same_flags = |current: &Effective| current.command_line.values() == target.command_line.values();
    Ok(Plan {
        writes: edits_between(input.files, &wanted, &paths)?,
        owned: edits_between(&original, &wanted, &paths)?,
        restarts: !changes.is_empty() || !input.current.is_some_and(same_flags),
        base,
        target,
        changes,
        warnings,
    })
}

/// A flag that a start script works out as it runs may beat anything in the files.
fn require_visible(launch: &Launch, setting: &Setting) -> Result<(), Refusal> {
    let path = setting.config_path();
    let overriding = path.iter().flat_map(|path| fields::overlapping(path)).filter_map(|field| field.flag);
    let hidden = setting
        .flags()
        .into_iter()
        .map(|(flag, _)| flag)
        .chain(overriding.collect::<Vec<_>>())
        .find(|flag| launch.hides(flag));
    match hidden.zip(launch.script.as_ref()) {
        Some((flag, script)) => refuse!(
            "{}: {} works out --{flag} as it runs, and nodeconfig never edits a script; change it there",
            setting.name(),
            script.path
        ),
        None => Ok(()),
    }
}

fn edits_between(from: &dyn Files, to: &dyn Files, paths: &BTreeSet<&String>) -> Result<Edits, Refusal> {
    let mut edits = Edits::new();
    for path in paths {
        let (before, after) = (from.read(path)?, to.read(path)?);
        if before != after {
            edits.insert((*path).clone(), Edit { before, after });
        }
    }
    Ok(edits)
}
