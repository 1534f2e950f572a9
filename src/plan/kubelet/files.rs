//! From the kubelet's settings and its files to the exact bytes to write, or a refusal.
//!
//! A plan starts from the files as they would be without nodeconfig, and puts every setting on top.
//! So a withdrawn setting needs no undoing, and a vendor's new values are never frozen out.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::{Change, changes, config, outlived};
use crate::error::{Result, refuse};
use crate::files::{self, Files};
use crate::kubelet::effective::Effective;
use crate::kubelet::fields;
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::{self, Setting};
use crate::kubelet::version::KubeletVersion;
use crate::launch::{Launcher, Supervisor};
use crate::plan::edit::{self, Edits};
use crate::plan::mounts::{self, Layout};
use crate::plan::undo::without_our_changes;

pub struct Input<'a> {
    pub files: &'a dyn Files,
    pub launcher: &'a dyn Launcher,
    pub supervisor: &'a dyn Supervisor,
    pub version: Option<&'a KubeletVersion>,
    /// What the files give now. `None` if they are broken, which undoing our own changes may cure.
    pub current: Option<&'a Effective>,
    /// Everything that nodeconfig has changed so far, from the original bytes.
    pub owned: &'a Edits,
    pub settings: &'a [Setting],
}

#[derive(Clone, Debug)]
pub struct FilePlan {
    pub writes: Edits,
    /// `Input::owned`, once the writes are made.
    pub owned: Edits,
    /// What the files give without nodeconfig.
    pub base: Effective,
    /// And what they give with the files that are declared whole.
    pub beneath: Effective,
    pub target: Effective,
    pub changes: Vec<Change>,
    /// Whether the kubelet would start differently after the writes.
    pub restarts: bool,
    pub warnings: Vec<String>,
    pub layout: Layout,
    /// The units that take the layout's steps, each after the name of its setting.
    pub units: Vec<(String, String)>,
}

pub fn plan(input: &Input) -> Result<FilePlan> {
    let original = without_our_changes(input.files, input.launcher, input.version, input.owned)?;
    let untouched = input.current.filter(|_| input.owned.is_empty());
    let mut draft = Draft::new(original.clone(), input.launcher, input.version, untouched)?;
    let base = draft.effective.clone();
    if let Some(fault) = base.stray_word() {
        refuse!("{fault}");
    }
    let paths = settings::paths(input.settings);
    let layout = Layout::of(&paths, &base.launch, &original)?;
    let units = draft.lay_out(&layout, input.supervisor)?;
    let gate = mounts::gate(&paths, &base, input.version.map(|version| version.minor));
    let (stand_ins, mut warnings) = outlived::settings(input, &base);
    let settings = &[input.settings, gate.as_slice(), &stand_ins].concat();
    settings.iter().try_for_each(|setting| require_visible(&base.launch, setting))?;
    for (name, value) in settings.iter().flat_map(Setting::flags) {
        draft.set_flag(name, value)?;
    }
    config::place(&mut draft, &base, settings)?;
    warnings.extend(changes::side_effects(&base, &draft.effective, settings));
    warnings.extend(keep_their_drop_ins(&mut draft, input)?);
    let Draft { files: wanted, effective: target, .. } = draft;
    if let Some(setting) = settings.iter().find(|setting| !target.has(setting)) {
        refuse!(
            "{}: no edit that nodeconfig may make gives the kubelet this value; run `nodeconfig inspect` on the \
             node to see what overrides it",
            setting.name()
        );
    }

    let changes = input.current.map(|current| changes::between(current, &target)).unwrap_or_default();
    // Files that give the kubelet what it should have are left as they are, if they last.
    let would_lapse = |path: &String| wanted.is_closed(path);
    // A flag that is to go changes no value where its field has the same, and must go all the same.
    let has_them = |current: &Effective| !input.settings.is_empty() && settings.iter().all(|it| current.has(it));
    let kept = input.current.filter(|it| changes.is_empty() && has_them(it) && !input.owned.keys().any(would_lapse));
    let is_open = |path: &String| kept.is_none() || input.supervisor.step_of(path).is_some();
    let paths: BTreeSet<&String> = wanted.edits().keys().filter(|path| is_open(path)).collect();
    let mut owned = edit::between(&original, &wanted, &paths)?;
    owned.extend(input.owned.clone().into_iter().filter(|(path, _)| !is_open(path)));
    let same_flags = |current: &Effective| current.command_line.values() == target.command_line.values();
    Ok(FilePlan {
        writes: edit::between(input.files, &wanted, &paths)?,
        owned,
        restarts: kept.is_none() && (!changes.is_empty() || !input.current.is_some_and(same_flags)),
        beneath: base.clone(),
        base,
        target: kept.cloned().unwrap_or(target),
        changes,
        warnings,
        layout,
        units,
    })
}

/// Somebody's drop-in in our directory is read only through our flag, which therefore stays. Returns a warning.
fn keep_their_drop_ins(draft: &mut Draft, input: &Input) -> Result<Option<String>> {
    let is_declared = input.settings.iter().flat_map(Setting::flags).any(|(name, _)| name == "config-dir");
    let Some(current) = input.current.filter(|_| !is_declared && !draft.has_flag("config-dir")) else {
        return Ok(None);
    };
    let is_theirs = |path: &&str| {
        let is_ours = input.files.resolve(path).is_ok_and(|real| input.owned.contains_key(&real));
        files::is_within(input.files.os().own_directory(), path) && !is_ours && !input.owned.contains_key(*path)
    };
    let theirs = current.drop_ins.iter().map(|file| file.path.as_str()).find(is_theirs);
    let Some((theirs, directory)) = theirs.zip(current.command_line.value("config-dir")) else { return Ok(None) };
    draft.set_flag("config-dir", Some(&directory))?;
    Ok(Some(format!(
        "--config-dir stays, since the kubelet reads {theirs} through it and that is not nodeconfig's; move its \
         settings to the main config, and the next change or restore removes the flag"
    )))
}

/// A flag that a start script works out as it runs may beat anything in the files.
fn require_visible(launch: &Launch, setting: &Setting) -> Result<()> {
    let path = setting.config_path();
    let overriding = path.iter().flat_map(|path| fields::overlapping(path)).filter_map(|field| field.flag);
    let overriding = overriding.chain(path.iter().flat_map(|_| ["config", "config-dir"]));
    let hidden = setting
        .flags()
        .into_iter()
        .map(|(flag, _)| flag)
        .chain(overriding.collect::<Vec<_>>())
        .find(|flag| launch.hides(flag));
    match hidden.zip(launch.script.as_ref()) {
        Some((flag, script)) => refuse!(
            "{}: {} works out --{flag} as it runs, so nodeconfig cannot set it; change it there",
            setting.name(),
            script.path
        ),
        None => Ok(()),
    }
}
