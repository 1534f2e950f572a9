//! The file side of a transaction, which is all of it for a file tree: journal, write, and commit or
//! put back.

mod undo;

use super::companions::fetch_programs;
use super::journal::{self, Journal, Lock, Open, Recovery, Step};
use super::{Failure, Given, Prepared, Request, Survey, Terms};
use crate::files::BY_CHECKSUM;
use crate::host;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::plan::{Edit, Edits};
use crate::refusal::Refusal;

/// A change that is in the journal and holds the lock.
pub struct Transaction<'a, D: Disk> {
    disk: &'a D,
    lock: Lock<'a, D>,
    journal: Journal,
    pub open: Open,
    /// Why a service's file could not be put back. The transaction stays open until it is.
    pub unfinished: Option<Refusal>,
}

fn lock<D: Disk>(disk: &D) -> Result<Lock<'_, D>, Failure> {
    Lock::take(disk)?.ok_or_else(|| Failure::Busy("another nodeconfig is changing this node".to_owned()))
}

/// New files come first and deletions last, so that no file ever names one that is missing.
fn in_order(edits: &Edits) -> impl Iterator<Item = (&String, Option<&[u8]>)> {
    let mut ordered: Vec<(&String, &Edit)> = edits.iter().collect();
    ordered.sort_by_key(|(_, edit)| (edit.after.is_none(), edit.before.is_some()));
    ordered.into_iter().map(|(path, edit)| (path, edit.after.as_deref()))
}

fn put(disk: &impl Disk, path: &str, content: Option<&[u8]>) -> Result<(), Refusal> {
    match content {
        // systemd warns about a unit that is not world-readable, and shows it to all anyway.
        Some(content) => disk.write(path, content, if path.starts_with("/etc/systemd/") { 0o644 } else { 0o600 }),
        None => disk.remove(path),
    }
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
    pub async fn begin(disk: &'a D, prepared: &Prepared, open: Open, terms: &Terms) -> Result<Self, Failure> {
        let mut created = Vec::new();
        for path in prepared.plan.writes.keys() {
            created.extend(journal::missing_directories(disk, path)?);
        }
        let lock = lock(disk)?;
        let mut journal = Journal::read(disk)?;
        // The store is another transaction's for as long as that is open.
        let may_fetch = journal.transaction.is_none();
        if may_fetch {
            fetch_programs(disk, prepared, terms).await?;
        }
        let changed = match journal == prepared.journal && journal.transaction.is_none() {
            true => prepared.reads.first_change(disk).map(str::to_owned),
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
        let this = Self { disk, lock, journal, open, unfinished: None };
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
        Ok(journal.transaction.take().map(|open| Self { disk, lock, journal, open, unfinished: None }))
    }

    fn save(&self) -> Result<(), Refusal> {
        Journal { transaction: Some(self.open.clone()), ..self.journal.clone() }.write(self.disk)
    }

    pub fn paths(&self) -> Vec<&str> {
        self.open.writes.keys().map(String::as_str).collect()
    }

    pub fn write(&self) -> Result<(), Refusal> {
        in_order(&self.open.writes).try_for_each(|(path, content)| put(self.disk, path, content))
    }

    /// Undoes the writes that were made, and keeps what others have edited meanwhile. False if the kubelet had none.
    pub fn put_back(&mut self, cause: &str) -> Result<bool, Refusal> {
        self.open.step = Step::RollingBack { cause: cause.to_owned() };
        // The journal already holds all that a rollback needs, so a full disk must not stop one.
        let _ = self.save();
        let edits = undo::edits(self.disk, &self.open.writes);
        for path in self.open.writes.keys().filter(|path| !edits.contains_key(*path)) {
            self.disk.sync(path);
        }
        let supervisor = host::supervisor(self.disk.os());
        let is_a_services =
            |path: &str| path.starts_with(BY_CHECKSUM) || supervisor.service_of(path).is_some() && self.is_ours(path);
        let mut unfinished = None;
        for (path, content) in in_order(&edits) {
            let outcome = put(self.disk, path, content)
                .or_else(|fault| content.and_then(|bytes| self.disk.overwrite(path, bytes).ok()).ok_or(fault));
            match outcome {
                // The kubelet must not wait for room on the disk that only a service needs.
                Err(fault) if is_a_services(path) => unfinished = Some(fault),
                outcome => outcome?,
            }
        }
        let rewritten = edits.keys().any(|path| !is_a_services(path));
        self.unfinished = unfinished;
        Ok(rewritten)
    }

    /// Whether nodeconfig created the file, in this change or before.
    fn is_ours(&self, path: &str) -> bool {
        self.journal.files.get(path).or(self.open.writes.get(path)).is_some_and(|edit| edit.before.is_none())
    }

    pub fn commit(&mut self, prepared: &Prepared) -> Result<(), Refusal> {
        let (intent, files) = (prepared.intent.clone(), prepared.plan.owned.clone());
        self.finish(
            Journal { intent, files, planner: journal::PLANNER, ..self.journal.clone() },
            Some(&prepared.plan.target),
        )
    }

    /// Ends a transaction whose files were put back. `kubelet` is what they give now.
    pub fn close(&mut self, kubelet: Option<&Effective>, note: Option<Recovery>) -> Result<(), Refusal> {
        self.unfinished.clone().map_or(Ok(()), Err)?;
        let note_turn = note.as_ref().and(self.open.turn.clone());
        self.finish(Journal { note, note_turn, ..self.journal.clone() }, kubelet)
    }

    fn finish(&mut self, mut journal: Journal, kubelet: Option<&Effective>) -> Result<(), Refusal> {
        // The kubelet exits if its --config-dir is missing.
        let in_use = kubelet.and_then(|kubelet| self.disk.resolve(kubelet.config_dir.as_deref()?).ok());
        for directory in journal.directories.iter().rev().filter(|directory| Some(*directory) != in_use.as_ref()) {
            self.disk.prune(directory);
        }
        journal.directories.retain(|directory| self.disk.list(directory) != Ok(None));
        self.lock.directories.clone_from(&journal.directories);
        journal.write(self.disk)?;
        self.disk.forget_programs();
        Ok(())
    }
}

/// Edits a file tree, and restarts nothing.
pub async fn apply_to_tree(
    disk: &impl Disk,
    request: &Request,
    terms: &Terms,
    given: Given<'_>,
) -> Result<Prepared, Failure> {
    let effective = || Survey::take(disk).and_then(|survey| survey.effective(given.version)).ok();
    if let Some(mut abandoned) = Transaction::abandoned(disk)? {
        abandoned.put_back("it was interrupted")?;
        abandoned.close(effective().as_ref(), None)?;
    }
    take_note(disk)?;
    let prepared = Prepared::for_tree(disk, request, terms, given)?;
    if !prepared.writes_anything() {
        return Ok(prepared);
    }
    let mut transaction =
        Transaction::begin(disk, &prepared, Open { writes: prepared.plan.writes.clone(), ..Open::default() }, terms)
            .await?;
    let Err(cause) = transaction.write().and_then(|()| transaction.commit(&prepared)) else { return Ok(prepared) };
    Err(match transaction.put_back(&cause.0).and_then(|_| transaction.close(effective().as_ref(), None)) {
        Ok(()) => Failure::RolledBack(format!("{cause}. The files are as they were")),
        Err(error) => Failure::RollbackFailed(format!("{cause}. Putting the files back failed too: {error}")),
    })
}
