//! The node's record of what nodeconfig has changed and is changing, with the original bytes.
//! `docs/on-the-node.md` gives the format.

mod format1;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files};
use crate::host::root::{Disk, half_written};
use crate::kubelet::settings::Declared;
use crate::plan::Record;
use crate::plan::step::Step;

const FORMAT: u32 = 2;
const MAX_BYTES: u64 = 64 << 20;

pub fn path(files: &dyn Files) -> String {
    files::join(files.os().state_directory(), "journal.json")
}

fn lock_path(files: &dyn Files) -> String {
    files::join(files.os().state_directory(), "lock")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal<T = PendingTransaction> {
    #[serde(flatten)]
    pub record: Record,
    /// Those that nodeconfig made. Each is removed once it is empty.
    pub directories: Vec<String>,
    pub transaction: Option<T>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
    /// The verdict of a rollback, until somebody has reported it.
    pub note: Option<Recovery>,
    /// The `PendingTransaction::turn` that the note is about.
    #[serde(default, rename = "noteTurn", skip_serializing_if = "Option::is_none")]
    pub note_turn: Option<String>,
}

/// The last change, while harm that shows later still counts against it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watch {
    pub change: PendingTransaction,
    pub before: Record,
    pub committed: Timestamp,
    pub seconds: u64,
    /// The Node's conditions that the change would explain.
    pub pressures: Vec<String>,
    /// A digest of the kubelet's version and settings at the commit.
    pub kubelet: String,
    /// 1 once its rollback has begun. A full disk has no room for a new journal, but takes one digit in place of another.
    pub failed: u8,
}

impl Watch {
    pub fn until(&self) -> Timestamp {
        self.committed.checked_add(Duration::from_secs(self.seconds)).unwrap_or(self.committed)
    }

    /// No more than all of it, wherever the clock has been set.
    pub fn time_left(&self, now: Timestamp) -> Duration {
        let left = Duration::try_from(self.until().duration_since(now)).unwrap_or_default();
        left.min(Duration::from_secs(self.seconds.min(86400)))
    }

    pub fn when(&self, now: Timestamp) -> String {
        format!("{} s after the change", now.duration_since(self.committed).as_secs().max(0))
    }
}

/// A verdict that has yet to be reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub recovery: Recovery,
    pub turn: Option<String>,
}

/// What became of a transaction that its holder left open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recovery {
    /// It is undone, and nothing is known against it.
    Interrupted,
    RolledBack(String),
    RollbackFailed(String),
}

/// A change that is neither committed nor rolled back. The rest of the journal is as before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingTransaction {
    pub phase: Phase,
    pub steps: Vec<Step>,
    pub timeout_seconds: u64,
    /// How much longer its checks may take.
    pub extra_seconds: u64,
    /// The kubelet that ran before the change. While it lives, a rollback needs no restart.
    pub instance: Option<String>,
    pub was_healthy: bool,
    /// Names the agent's turn that it belongs to.
    pub turn: Option<String>,
    /// What the kubelet must no longer have after a rollback.
    pub tried: Declared,
    /// The process that the guard ends if it misses its deadline.
    pub holder: String,
    /// Tells one transaction from the next. The guard keeps its own time.
    pub began: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    #[default]
    Applying,
    /// With no cause, the change was interrupted.
    RollingBack { cause: Option<String> },
}

impl PendingTransaction {
    /// Why the change failed, if it is known to have.
    pub fn cause(&self) -> Option<String> {
        if let Phase::RollingBack { cause } = &self.phase { cause.clone() } else { None }
    }
}

#[derive(Serialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Journal {
    pub fn read(disk: &impl Disk) -> Result<Self> {
        let path = path(disk);
        let Some(bytes) = disk.read_up_to(&path, MAX_BYTES)? else { return Ok(Self::default()) };
        let damaged = |error: serde_json::Error| {
            refusal!(
                "{path}: is damaged at line {}. It holds the node's original files, so put it back from a backup; \
                 or delete it, and the files as they are now become the originals",
                error.line()
            )
        };
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        match format {
            1 => serde_json::from_slice(&bytes).map(|old| format1::migrate(old, disk.os())).map_err(damaged),
            FORMAT => serde_json::from_slice(&bytes).map(Self::with_a_failed_watch_reopened).map_err(damaged),
            _ => refuse!(
                "{path}: has format {format}, and this nodeconfig reads {FORMAT}; use the version that wrote it"
            ),
        }
    }

    /// With nothing to undo there is no journal.
    pub fn write(&self, disk: &impl Disk) -> Result<()> {
        let path = path(disk);
        if self.record.files.is_empty() && self.transaction.is_none() && self.note.is_none() {
            return disk.remove(&path);
        }
        disk.write(&path, self.text(&path)?.as_bytes(), 0o600)
    }

    fn text(&self, path: &str) -> Result<String> {
        let stored = Stored { format: FORMAT, content: self };
        let text = serde_json::to_string_pretty(&stored).map_err(|error| refusal!("{path}: {error}"))?;
        if text.len() as u64 >= MAX_BYTES {
            refuse!("{path}: would grow past the {} MiB that nodeconfig reads; change fewer files", MAX_BYTES >> 20);
        }
        Ok(text + "\n")
    }

    /// Changes one byte of the file, so no crash can leave it half written.
    pub fn mark_the_watch_failed(&self, disk: &impl Disk) -> Result<()> {
        let path = path(disk);
        let marked = Self { watch: self.watch.clone().map(|watch| Watch { failed: 1, ..watch }), ..self.clone() };
        match disk.read_up_to(&path, MAX_BYTES)? == Some(self.text(&path)?.into_bytes()) {
            true => disk.overwrite(&path, marked.text(&path)?.as_bytes()),
            false => marked.write(disk),
        }
    }

    /// Takes the commit of the watched change back, and returns that change.
    pub fn reopen(&mut self) -> Option<PendingTransaction> {
        let Watch { change, before, .. } = self.watch.take()?;
        self.record = before;
        let phase = Phase::RollingBack { cause: Some("the kubelet failed after the change".to_owned()) };
        Some(PendingTransaction { phase, ..change })
    }

    fn with_a_failed_watch_reopened(mut self) -> Self {
        if self.watch.as_ref().is_some_and(|watch| watch.failed > 0) {
            self.transaction = self.reopen();
        }
        self
    }
}

/// A process that was killed as it began or ended a change leaves half a journal, or a lock beside none.
pub fn clear_away_remains(disk: &impl Disk) {
    let names = disk.list_ending(disk.os().state_directory(), "").unwrap_or_default();
    let has = |path: String| names.iter().any(|name| name == files::file_name(&path));
    let has_remains = has(half_written(&path(disk))) || has(lock_path(disk)) && !has(path(disk));
    if has_remains && let Ok(Some(_lock)) = Lock::take(disk) {
        disk.sync(&path(disk));
    }
}

/// The directories that writing `path` would make, the outermost first.
pub fn missing_directories(files: &dyn Files, path: &str) -> Result<Vec<String>> {
    let parent = files::parent(path);
    if parent == "/" || files.list(parent)?.is_some() {
        return Ok(Vec::new());
    }
    Ok([missing_directories(files, parent)?, vec![parent.to_owned()]].concat())
}

/// The right to change the node. Dropping it leaves no trace where there is no journal.
pub struct Lock<'a, D: Disk> {
    disk: &'a D,
    /// The journal's directories, where nodeconfig made them.
    pub directories: Vec<String>,
    _held: Box<dyn Send>,
}

impl<'a, D: Disk> Lock<'a, D> {
    pub fn take(disk: &'a D) -> Result<Option<Self>> {
        let lock = lock_path(disk);
        let mut directories = missing_directories(disk, &lock)?;
        directories.push(files::parent(&lock).to_owned());
        Ok(disk.try_lock(&lock)?.map(|held| Self { disk, directories, _held: held }))
    }
}

impl<D: Disk> Drop for Lock<'_, D> {
    fn drop(&mut self) {
        let lock = lock_path(self.disk);
        if self.disk.changed_at(&path(self.disk)).is_none() && self.disk.remove(&lock).is_ok() {
            self.directories.sort();
            let own = self.directories.iter().filter(|directory| files::beneath(directory, &lock).is_some());
            own.rev().for_each(|directory| self.disk.prune(directory));
        }
    }
}
