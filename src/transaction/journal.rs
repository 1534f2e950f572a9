//! The node's record of what nodeconfig has changed and is changing, with the original bytes.
//! `docs/on-the-node.md` gives the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::intent::Intent;
use crate::files::{self, Files};
use crate::host::root::{Disk, half_written};
use crate::kubelet::settings::Declared;
use crate::plan::Edits;
use crate::refusal::{Refusal, refusal, refuse};

const FORMAT: u32 = 1;
/// Goes up when a release may write other files for the same settings. A journal from before it was kept has 0.
pub const PLANNER: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

pub fn path(files: &dyn Files) -> String {
    files::join(files.os().state_directory(), "journal.json")
}

fn lock_path(files: &dyn Files) -> String {
    files::join(files.os().state_directory(), "lock")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub intent: Intent,
    #[serde(with = "stored_edits")]
    pub files: Edits,
    /// Those that nodeconfig made. Each is removed once it is empty.
    pub directories: Vec<String>,
    /// The `PLANNER` that last agreed with `files`.
    #[serde(default)]
    pub planner: u32,
    pub transaction: Option<Open>,
    /// The verdict of a rollback, until somebody has reported it.
    pub note: Option<Recovery>,
    /// The `Open::turn` that the note is about.
    #[serde(default, rename = "noteTurn", skip_serializing_if = "Option::is_none")]
    pub note_turn: Option<String>,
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
pub struct Open {
    pub step: Step,
    #[serde(with = "stored_edits")]
    pub writes: Edits,
    pub timeout_seconds: u64,
    /// The kubelet that ran before the change. While it lives, a rollback needs no restart.
    pub instance: Option<String>,
    pub was_healthy: bool,
    #[serde(default)]
    pub min_ready_seconds: u64,
    /// How much longer the pods' probes may take.
    #[serde(default)]
    pub probe_seconds: u64,
    /// Names the agent's turn that it belongs to.
    #[serde(default)]
    pub turn: Option<String>,
    /// What the kubelet must no longer have after a rollback.
    #[serde(default)]
    pub tried: Declared,
    /// The process that the guard ends if it misses its deadline.
    #[serde(default)]
    pub holder: String,
    /// Tells one transaction from the next. The guard keeps its own time.
    pub began: Option<Timestamp>,
    /// The companions that the change stops.
    #[serde(default)]
    pub services: Vec<String>,
    /// The services that ran before the change and that it stops, the kubelet's dependents first.
    #[serde(default)]
    pub running: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    #[default]
    Applying,
    RollingBack {
        cause: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Journal {
    pub fn read(disk: &impl Disk) -> Result<Self, Refusal> {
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
        if format != FORMAT {
            refuse!("{path}: has format {format}, and this nodeconfig reads {FORMAT}; use the version that wrote it");
        }
        serde_json::from_slice(&bytes).map(|stored: Stored<Self>| stored.content).map_err(damaged)
    }

    /// With nothing to undo there is no journal.
    pub fn write(&self, disk: &impl Disk) -> Result<(), Refusal> {
        let path = path(disk);
        if self.files.is_empty() && self.transaction.is_none() && self.note.is_none() {
            return disk.remove(&path);
        }
        let stored = Stored { format: FORMAT, content: self };
        let text = serde_json::to_string_pretty(&stored).map_err(|error| refusal!("{path}: {error}"))?;
        if text.len() as u64 >= MAX_BYTES {
            refuse!("{path}: would grow past the {} MiB that nodeconfig reads; change fewer files", MAX_BYTES >> 20);
        }
        disk.write(&path, format!("{text}\n").as_bytes(), 0o600)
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
pub fn missing_directories(files: &dyn Files, path: &str) -> Result<Vec<String>, Refusal> {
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
    pub fn take(disk: &'a D) -> Result<Option<Self>, Refusal> {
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

mod stored_edits {
    use std::collections::BTreeMap;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::plan::{Edit, Edits};

    /// A missing key is damage. Read as "no file", it would have a restore delete one.
    #[derive(Serialize, Deserialize)]
    struct Encoded {
        #[serde(deserialize_with = "Option::deserialize")]
        before: Option<String>,
        #[serde(deserialize_with = "Option::deserialize")]
        after: Option<String>,
    }

    pub fn serialize<S: Serializer>(edits: &Edits, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| STANDARD.encode(bytes));
        serializer.collect_map(
            edits
                .iter()
                .map(|(path, edit)| (path, Encoded { before: encode(&edit.before), after: encode(&edit.after) })),
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Edits, D::Error> {
        let decode =
            |text: Option<String>| text.map(|text| STANDARD.decode(text)).transpose().map_err(D::Error::custom);
        BTreeMap::<String, Encoded>::deserialize(deserializer)?
            .into_iter()
            .map(|(path, edit)| Ok((path, Edit { before: decode(edit.before)?, after: decode(edit.after)? })))
            .collect()
    }
}
