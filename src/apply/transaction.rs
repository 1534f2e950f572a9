//! A change in the journal, from its beginning to its commit or until its files are put back.

mod undo;

use jiff::Timestamp;
use tokio::time::Instant;
use tracing::warn;

use super::journal::{self, Journal, Lock, PendingTransaction, Phase, Recovery, Watch};
use super::{Failure, saved_state};
use crate::error::{Error, Result};
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::plan::Plan;
use crate::plan::step::{self, FileWrite};

/// A change that is in the journal and holds the lock.
pub struct Transaction<'a, D: Disk> {
    disk: &'a D,
    lock: Lock<'a, D>,
    journal: Journal,
    pub pending: PendingTransaction,
    /// Why a file that is not the kubelet's could not be put back. The transaction stays open until it is.
    pub unfinished: Option<Error>,
}

fn lock<D: Disk>(disk: &D) -> Result<Lock<'_, D>, Failure> {
    Lock::take(disk)?.ok_or_else(|| Failure::Busy("another nodeconfig is changing this node".to_owned()))
}

pub fn put(disk: &impl Disk, write: &FileWrite) -> Result<()> {
    let FileWrite { path, edit, mode, .. } = write;
    let Some(content) = &edit.after else { return disk.remove(path) };
    with_its_mode(disk, write, || disk.write(path, content, *mode))
}

/// While a whole file is written, nobody may read it who may not read both of its versions.
fn with_its_mode(disk: &impl Disk, write: &FileWrite, put: impl FnOnce() -> Result<()>) -> Result<()> {
    let FileWrite { path, edit, mode, whole: Some(_), .. } = write else { return put() };
    disk.mode(path).map_or(Ok(()), |now| disk.set_mode(path, now & mode))?;
    if edit.before != edit.after {
        put()?;
    }
    disk.set_mode(path, *mode)
}

async fn download(disk: &impl Disk, plan: &Plan) -> Result<()> {
    let deadline = Instant::now() + plan.timeout;
    for (setting, download) in &plan.downloads {
        if let Err(fault) = disk.fetch(download, deadline.saturating_duration_since(Instant::now())).await {
            disk.forget_programs();
            return Err(fault.about(setting));
        }
    }
    Ok(())
}

/// The guard's note, which is then gone.
pub fn take_note(disk: &impl Disk) -> Result<Option<Recovery>, Failure> {
    if Journal::read(disk)?.note.is_none() {
        return Ok(None);
    }
    let mut lock = lock(disk)?;
    let mut journal = Journal::read(disk)?;
    let note = journal.note.take();
    journal.note_turn = None;
    lock.directories.clone_from(&journal.directories);
    journal.write(disk)?;
    Ok(note)
}

impl<'a, D: Disk> Transaction<'a, D> {
    pub async fn begin(disk: &'a D, plan: &Plan, pending: PendingTransaction) -> Result<Self, Failure> {
        let mut created = Vec::new();
        for write in step::writes(&plan.steps) {
            created.extend(journal::missing_directories(disk, &write.path)?);
        }
        let lock = lock(disk)?;
        let mut journal = Journal::read(disk)?;
        // The store is another transaction's for as long as that is open.
        let may_fetch = journal.transaction.is_none();
        if may_fetch {
            download(disk, plan).await?;
        }
        let changed = match journal.record == plan.before && journal.transaction.is_none() {
            true => plan.reads.first_change(disk).map(str::to_owned),
            false => Some(journal::path(disk)),
        };
        if let Some(path) = changed {
            if may_fetch {
                disk.forget_programs();
            }
            return Err(Failure::Busy(format!("{path} changed while nodeconfig was planning")));
        }
        journal.directories.extend(created.into_iter().chain(lock.directories.clone()));
        journal.directories.sort();
        journal.directories.dedup();
        (journal.note, journal.note_turn) = (None, None);
        journal.watch.take_if(|watch| watch.time_left(Timestamp::now()).is_zero());
        let this = Self { disk, lock, journal, pending, unfinished: None };
        this.save()?;
        Ok(this)
    }

    /// The transaction that a dead process left open, if there is one.
    pub fn abandoned(disk: &'a D) -> Result<Option<Self>, Failure> {
        if Journal::read(disk)?.transaction.is_none() {
            journal::clear_away_remains(disk);
            return Ok(None);
        }
        let lock = lock(disk)?;
        let mut journal = Journal::read(disk)?;
        Ok(journal.transaction.take().map(|pending| Self { disk, lock, journal, pending, unfinished: None }))
    }

    /// The change of this watch, as committed, unless the journal has moved on or somebody else has the lock.
    pub fn watched(disk: &'a D, watch: &Watch) -> Result<Option<Self>, Failure> {
        let Some(lock) = Lock::take(disk)? else { return Ok(None) };
        let journal = Journal::read(disk)?;
        let stands = journal.transaction.is_none() && journal.watch.as_ref() == Some(watch);
        Ok(stands.then(|| Self { disk, lock, journal, pending: watch.change.clone(), unfinished: None }))
    }

    pub fn stop_watching(&mut self) -> Result<()> {
        self.lock.directories.clone_from(&self.journal.directories);
        Journal { watch: None, ..self.journal.clone() }.write(self.disk)?;
        step::saved_states(&self.pending.steps).try_for_each(|state| self.disk.remove(&state.aside))
    }

    /// Makes a watched change one that was never committed, so that it can be put back.
    pub fn reopen(&mut self) {
        self.journal.mark_the_watch_failed(self.disk).unwrap_or_else(|fault| warn!("{fault}"));
        self.journal.reopen().into_iter().for_each(|change| self.pending = change);
    }

    fn save(&self) -> Result<()> {
        Journal { transaction: Some(self.pending.clone()), ..self.journal.clone() }.write(self.disk)
    }

    /// Undoes the writes that were made, and keeps what others have edited meanwhile. False if the kubelet had none.
    pub fn put_back(&mut self, cause: Option<&str>) -> Result<bool> {
        self.pending.phase = Phase::RollingBack { cause: cause.map(str::to_owned) };
        // The journal already holds all that a rollback needs, so a full disk must not stop one.
        let _ = self.save();
        let writes = undo::writes(self.disk, &self.pending.steps);
        for done in step::writes(&self.pending.steps).filter(|done| writes.iter().all(|it| it.path != done.path)) {
            self.disk.sync(&done.path);
        }
        step::saved_states(&self.pending.steps).for_each(|state| self.disk.sync(&state.path));
        self.unfinished = None;
        for write in &writes {
            let overwrite = |bytes| with_its_mode(self.disk, write, || self.disk.overwrite(&write.path, bytes)).ok();
            let in_place = || write.edit.after.as_deref().and_then(overwrite);
            match put(self.disk, write).or_else(|fault| in_place().ok_or(fault)) {
                // The kubelet must not wait for room on the disk that only something else needs.
                Err(fault) if !write.for_kubelet => self.unfinished = Some(fault),
                outcome => outcome?,
            }
        }
        Ok(writes.iter().any(|write| write.for_kubelet))
    }

    /// The same where no kubelet runs, as at boot.
    pub fn put_all_back(&mut self, cause: Option<&str>) -> Result<()> {
        self.put_back(cause)?;
        saved_state::put_back(self.disk, &self.pending.steps)
    }

    /// An earlier change stays watched where this one leaves nodeconfig's part in the files as it was.
    pub fn commit(&mut self, plan: &Plan, watch: Option<Watch>) -> Result<()> {
        let watch = if plan.after.files == plan.before.files { self.journal.watch.clone() } else { watch };
        let note = plan.verdict.clone().map(Recovery::RolledBack);
        let note_turn = note.as_ref().and(self.pending.turn.clone());
        let journal = Journal { record: plan.after.clone(), watch, note, note_turn, ..self.journal.clone() };
        self.finish(journal, Some(&plan.kubelet.files.target))
    }

    /// Ends a transaction whose files were put back. `kubelet` is what they give now.
    pub fn close(&mut self, kubelet: Option<&Effective>, note: Option<Recovery>) -> Result<()> {
        self.unfinished.clone().map_or(Ok(()), Err)?;
        let note_turn = note.as_ref().and(self.pending.turn.clone());
        self.finish(Journal { note, note_turn, ..self.journal.clone() }, kubelet)
    }

    fn finish(&mut self, mut journal: Journal, kubelet: Option<&Effective>) -> Result<()> {
        // The kubelet exits if its --config-dir is missing.
        let in_use = kubelet.and_then(|kubelet| self.disk.resolve(kubelet.config_dir.as_deref()?).ok());
        for directory in journal.directories.iter().rev().filter(|directory| Some(*directory) != in_use.as_ref()) {
            self.disk.prune(directory);
        }
        journal.directories.retain(|directory| self.disk.list(directory) != Ok(None));
        self.lock.directories.clone_from(&journal.directories);
        journal.write(self.disk)?;
        self.disk.forget_programs();
        if let Some(kubelet) = kubelet {
            let watched = journal.watch.as_ref().map(|watch| &watch.change.steps[..]);
            saved_state::discard(self.disk, &kubelet.root_directory(), watched.unwrap_or_default());
        }
        Ok(())
    }
}
