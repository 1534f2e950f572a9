//! Takes nodeconfig's settings out of a node's files, and keeps what anyone else has done to them since.
//!
//! A file that nobody has touched gets its old bytes. The others are undone setting by setting, and read back:
//! what is ours must be gone, and what is not must be as it was.

mod arguments;
mod document;
mod flag;
mod items;
mod leftovers;
mod lines;
#[cfg(test)]
mod script_tests;
#[cfg(test)]
mod sequences;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

use self::arguments::Editor;
use self::document::Context;
pub use self::leftovers::leftovers;
use super::{Edit, Edits};
use crate::error::{Error, Result, refusal, refuse};
use crate::files::{DEV_NULL, Files, Os, Overlay};
use crate::kubelet::container::Mount;
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::{Launch, OWN_FILE_HEADER};
use crate::kubelet::values::{self, Path};
use crate::kubelet::version::KubeletVersion;
use crate::launch::Launcher;
use crate::launch::windows;
use crate::text::Encoding;

/// Something as it was before our change, as our change left it, and as it is now.
#[derive(Clone, Copy)]
struct Sides<T> {
    before: T,
    after: T,
    now: T,
}

impl<T> Sides<T> {
    fn map<'a, U>(&'a self, mut read: impl FnMut(&'a T) -> U) -> Sides<U> {
        Sides { before: read(&self.before), after: read(&self.after), now: read(&self.now) }
    }
}

impl<T> Sides<Option<T>> {
    fn all(self) -> Option<Sides<T>> {
        Some(Sides { before: self.before?, after: self.after?, now: self.now? })
    }
}

/// Whether `path` has become a link to something that was never ours, which undoing `edit` would destroy. A `blind`
/// undo puts the old bytes back whole. Edits are recorded under resolved paths, so any link is newer than `edit`.
pub fn is_displaced(files: &dyn Files, path: &str, edit: &Edit, now: &Option<Vec<u8>>, blind: bool) -> bool {
    let would_be_lost = blind || is_our_file(edit) && now.is_some() && *now != edit.after;
    files.resolve(path).is_ok_and(|real| real == DEV_NULL || would_be_lost && !real.eq_ignore_ascii_case(path))
}

/// Other people's edits to such a file go with it, as its first line tells them.
fn is_our_file(edit: &Edit) -> bool {
    edit.before.is_none() || edit.after.as_ref().is_some_and(|after| after.starts_with(OWN_FILE_HEADER.as_bytes()))
}

/// Whether a file that holds `now` has somebody's edit in it that an undo keeps.
pub fn is_edited_since(edit: &Edit, now: &Option<Vec<u8>>) -> bool {
    !is_our_file(edit) && *now != edit.after && *now != edit.before
}

struct Undo<'a> {
    files: Sides<Overlay<'a>>,
    /// Undone as far as whole files go.
    started: Overlay<'a>,
    /// The files that we changed and that somebody has edited since.
    edited: Vec<(String, Sides<Vec<u8>>)>,
    /// Those, and then the other files that we changed and did not create.
    changed: Vec<String>,
}

/// The files without those that nodeconfig created, and with the old bytes in those that nobody else has touched.
pub fn without_our_files<'a>(files: &'a dyn Files, owned: &Edits) -> Result<Overlay<'a>> {
    Ok(Undo::start(files, owned)?.started)
}

pub fn without_our_changes<'a>(
    files: &'a dyn Files,
    launcher: &dyn Launcher,
    version: Option<&KubeletVersion>,
    owned: &Edits,
) -> Result<Overlay<'a>> {
    let undo = Undo::start(files, owned)?;
    let mut original = if undo.edited.is_empty() { undo.started } else { undo.by_setting(launcher, version)? };
    if !owned.is_empty() {
        launcher.forget_copies(&undo.files.now, &mut original)?;
    }
    Ok(original)
}

impl<'a> Undo<'a> {
    fn start(files: &'a dyn Files, owned: &Edits) -> Result<Self> {
        let mut started = Overlay::new(files);
        let mut sides = Sides { before: started.clone(), after: started.clone(), now: started.clone() };
        let (mut edited, mut changed) = (Vec::new(), Vec::new());
        for (path, edit) in owned {
            let found = files.read(path)?;
            if is_displaced(files, path, edit, &found, false) {
                continue;
            }
            let bytes = Sides { before: edit.before.clone(), after: edit.after.clone(), now: found.clone() };
            if found == edit.after || is_our_file(edit) {
                started.put(path, edit.before.clone())?;
                sides.now.put(path, edit.after.clone())?;
                changed.extend(edit.before.is_some().then(|| path.clone()));
            } else {
                started.put(path, found)?;
                // A file that is gone, or has its old bytes again, holds nothing of ours.
                let Some(bytes) = bytes.all().filter(|bytes| bytes.now != bytes.before) else { continue };
                edited.push((path.clone(), bytes));
                changed.insert(0, path.clone());
            }
            sides.before.put(path, edit.before.clone())?;
            sides.after.put(path, edit.after.clone())?;
        }
        Ok(Self { files: sides, started, edited, changed })
    }

    fn by_setting(&self, launcher: &dyn Launcher, version: Option<&KubeletVersion>) -> Result<Overlay<'a>> {
        let launches = self.files.map(|files| observe(launcher, files));
        launches.now.as_ref().map_err(Error::clone)?;
        let Some(launches) = launches.map(|launch| launch.as_ref().ok()).all() else {
            return self.without_a_comparison();
        };
        let read = |files: &Overlay, launch: &Launch| Effective::read(files, launch.clone(), version);
        let kubelets = Sides {
            before: read(&self.files.before, launches.before).ok(),
            after: read(&self.files.after, launches.after).ok(),
            now: read(&self.files.now, launches.now).ok(),
        };
        let base = kubelets.before.as_ref();
        let flags = flag::changed(launches, kubelets.map(Option::as_ref));
        let attempt = |context: Context| -> Result<(Overlay<'a>, Option<Effective>)> {
            let mut draft = self.draft(context)?.0;
            let editor = Editor { launcher, open: &self.changed, original: &self.files.before };
            let mounts = self.undo_mounts(&mut draft, launcher, launches);
            let launch = editor.undo(&mut draft, &flags, launches.now).map_err(|cause| self.refusal(&cause))?;
            mounts.iter().try_for_each(|wanted| wanted.check(&launch)).map_err(|cause| self.refusal(&cause))?;
            // Files that gave a kubelet before our change must give one without it.
            let kubelet = base.map(|_| read(&draft, &launch)).transpose()?;
            Ok((draft, kubelet))
        };
        let either_way = |held: Option<(&str, &[(Path, Value)])>| {
            let context = Context { base, held, keeps_spelling: true };
            attempt(context).or_else(|_| attempt(Context { keeps_spelling: false, ..context }))
        };
        let (draft, undone) = either_way(None)?;
        let Some((kubelets, undone)) = kubelets.map(Option::as_ref).all().zip(undone) else { return Ok(draft) };
        match (moved_defaults(kubelets, &undone, version.is_some()), &undone.main) {
            (held, Some(main)) if !held.is_empty() => Ok(either_way(Some((&draft.resolve(&main.path)?, &held)))?.0),
            _ => Ok(draft),
        }
    }

    /// Each edited file, undone as far as that goes without the others. Also whether that is known to be all.
    fn draft(&self, context: Context) -> Result<(Overlay<'a>, bool)> {
        let (mut draft, mut is_whole) = (self.started.clone(), true);
        for (path, bytes) in &self.edited {
            if let Some(undone) = windows::undo(path, [&bytes.before, &bytes.after, &bytes.now]) {
                draft.put(path, Some(undone))?;
                continue;
            }
            if draft.os() == Os::Windows && windows::holds_words(path) {
                let (undone, has_all) = self.without_our_words(bytes, context)?;
                draft.put(path, Some(undone))?;
                is_whole &= has_all;
                continue;
            }
            let texts = bytes.map(|bytes| str::from_utf8(bytes).ok()).all();
            if let Some(texts) = texts.filter(|texts| document::is_one(path, texts.after)) {
                draft.write(path, document::undo(path, texts, context)?)?;
            } else if let Some((text, has_all)) = texts.filter(|_| context.keeps_spelling).map(lines::undo) {
                draft.write(path, text)?;
                is_whole &= has_all;
            } else {
                is_whole = false;
            }
        }
        Ok((draft, is_whole))
    }

    /// For a Windows start script, in whatever encoding it has now. Also whether that is known to be all.
    fn without_our_words(&self, bytes: &Sides<Vec<u8>>, context: Context) -> Result<(Vec<u8>, bool)> {
        let Some(decoded) = bytes.map(|bytes| Encoding::decode(bytes)).all() else {
            return Ok((bytes.now.clone(), false));
        };
        if windows::is_signed(&decoded.now.0) {
            return Err(self.refusal("it is signed now; take nodeconfig's flags out of it, and sign it again"));
        }
        if !context.keeps_spelling {
            return Ok((bytes.now.clone(), false));
        }
        let (text, has_all) = lines::undo_words(decoded.map(|(text, _)| text.as_str()));
        Ok((decoded.now.1.encode(&text), has_all))
    }

    /// The old files no longer give a kubelet among the node's others, so there is no telling what our settings were.
    fn without_a_comparison(&self) -> Result<Overlay<'a>> {
        match self.draft(Context { base: None, held: None, keeps_spelling: true })? {
            (draft, true) => Ok(draft),
            _ => Err(self.refusal(
                "the kubelet is no longer started as it was; put the lines that nodeconfig wrote back as they were",
            )),
        }
    }

    /// Returns what must be at each target. Whether an edit worked shows when that is checked.
    fn undo_mounts(&self, draft: &mut Overlay, launcher: &dyn Launcher, launches: Sides<&Launch>) -> Vec<WantedMounts> {
        let all = [launches.before, launches.after, launches.now].into_iter().flat_map(|it| &it.container);
        let targets: BTreeSet<&String> = all.flat_map(|container| &container.mounts).map(|it| &it.target).collect();
        let mut wanted = Vec::new();
        for target in targets {
            let Sides { before, after, now } = launches.map(|launch| mounts_at(launch, target));
            let is_ours = before != after && now == after;
            if is_ours && observe(launcher, draft).is_ok_and(|launch| mounts_at(&launch, target) != before) {
                let _ =
                    draft.confined(&self.changed, |files| launcher.put_mount_back(files, &self.files.before, target));
            }
            // A bundle's root may have given it another propagation, which does not make it theirs.
            let may_be_either = places(&now) == places(&after);
            let choices = [(is_ours || may_be_either).then_some(before), (!is_ours).then_some(now)];
            wanted.push(WantedMounts { target: target.clone(), choices: choices.into_iter().flatten().collect() });
        }
        wanted
    }

    fn refusal(&self, cause: &str) -> Error {
        let files: Vec<&str> = self.edited.iter().map(|(path, _)| path.as_str()).collect();
        refusal!(
            "{}: has been edited since nodeconfig changed it, and {cause}. The journal has the original",
            files.join(", ")
        )
    }
}

fn observe(launcher: &dyn Launcher, files: &Overlay) -> Result<Launch> {
    match launcher.observe(files)? {
        Some(launch) => Ok(launch),
        None => refuse!("found no {}; check the node", launcher.looks_for()),
    }
}

struct WantedMounts {
    target: String,
    choices: Vec<Vec<Mount>>,
}

impl WantedMounts {
    fn check(&self, launch: &Launch) -> Result<(), String> {
        let found = mounts_at(launch, &self.target);
        match self.choices.iter().any(|wanted| places(wanted) == places(&found)) {
            true => Ok(()),
            false => Err(format!("no edit there undoes the mount at {}; change that mount yourself", self.target)),
        }
    }
}

fn mounts_at(launch: &Launch, target: &str) -> Vec<Mount> {
    launch.container.iter().flat_map(|it| &it.mounts).filter(|mount| mount.target == target).cloned().collect()
}

/// What the mounts show, whatever their propagation.
fn places(mounts: &[Mount]) -> Vec<(&Option<String>, bool)> {
    mounts.iter().map(|mount| (&mount.source, mount.read_only)).collect()
}

/// The defaults that would move because a value that somebody has made theirs stays, with the values that they had.
fn moved_defaults(kubelets: Sides<&Effective>, undone: &Effective, knows_version: bool) -> Vec<(Path, Value)> {
    // This one has to follow maxParallelImagePulls.
    let serialize = values::path(&["serializeImagePulls"]);
    let defaults = kubelets.before.config.iter().filter(|(path, leaf)| leaf.source.is_default() && **path != serialize);
    let moved = defaults.filter(|(path, old)| {
        let Sides { after, now, .. } = kubelets.map(|kubelet| kubelet.config.get(*path).map(|leaf| &leaf.value));
        let has_moved = undone.config.get(*path).is_none_or(|new| new.source.is_default() && new.value != old.value);
        let is_a_known_default = knows_version || after.is_some();
        has_moved && after == now && is_a_known_default
    });
    moved.map(|(path, leaf)| (path.clone(), leaf.value.clone())).collect()
}
