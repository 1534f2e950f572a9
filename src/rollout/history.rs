//! A NodeConfig's last revisions, and how each has fared.

use jiff::Timestamp;
use serde_json::json;

use super::config::{Config, hash};
use crate::api::conditions::api_time;
use crate::api::history::{RevisionEntry, RevisionOutcome};
use crate::text::one_line;

const MAX_REVISIONS: usize = 10;
const MAX_MANAGER: usize = 64;

impl<'a> Config<'a> {
    fn history(&self) -> &'a [RevisionEntry] {
        self.object.status.as_ref().map_or(&[], |status| &status.history)
    }

    /// The entry of the present revision, once there is one, and those before it.
    pub fn entries(&self) -> (Option<&'a RevisionEntry>, &'a [RevisionEntry]) {
        match self.history().split_last() {
            Some((last, earlier)) if last.revision == self.revision => (Some(last), earlier),
            _ => (None, self.history()),
        }
    }

    /// Whether the revision has been on every node before, and has not failed since.
    pub fn has_completed(&self, revision: &str) -> bool {
        let (present, earlier) = self.entries();
        let is_telling = |entry: &&RevisionEntry| {
            entry.revision == revision
                && !matches!(entry.outcome, RevisionOutcome::RollingOut | RevisionOutcome::Superseded)
        };
        let has_halted = |entry: &&RevisionEntry| is_telling(entry) && entry.outcome != RevisionOutcome::Completed;
        let latest = present.filter(has_halted).or_else(|| earlier.iter().rfind(is_telling));
        self.is_good(revision) || latest.is_some_and(|entry| entry.outcome == RevisionOutcome::Completed)
    }

    /// Whether it is known that no earlier revision has stayed on a node.
    pub fn is_the_first_to_roll_out(&self) -> bool {
        let has_left_nothing =
            |entry: &RevisionEntry| matches!(entry.outcome, RevisionOutcome::Refused | RevisionOutcome::Reverted);
        self.history().first().is_some_and(|first| first.generation == 1)
            && self.entries().1.iter().all(has_left_nothing)
    }
}

/// With an entry for the present revision. `namespace` is where specs are stored.
pub fn of(config: &Config, outcome: RevisionOutcome, namespace: &str, now: Timestamp) -> Vec<RevisionEntry> {
    let (present, earlier) = config.entries();
    // An undo needs the `allowUnsafe` that went with the settings, and that may have come after them.
    let name = hash(&json!([config.revision, config.object.spec.allow_unsafe]));
    let stored_in = format!("{namespace}/nodeconfig-{name}");
    let editor = config.object.metadata.managed_fields.as_ref().and_then(|managers| managers.last());
    let present = match present {
        Some(present) => RevisionEntry { outcome, stored_in, ..present.clone() },
        None => RevisionEntry {
            number: earlier.last().map_or(1, |last| last.number.saturating_add(1)),
            revision: config.revision.clone(),
            generation: config.generation,
            time: editor.and_then(|editor| editor.time.clone()).unwrap_or(api_time(now)),
            manager: one_line(editor.and_then(|editor| editor.manager.as_deref()).unwrap_or_default(), MAX_MANAGER),
            outcome,
            stored_in,
        },
    };
    let end = |entry: &RevisionEntry| match entry.outcome {
        RevisionOutcome::RollingOut if config.is_good(&entry.revision) => RevisionOutcome::Completed,
        RevisionOutcome::RollingOut => RevisionOutcome::Superseded,
        outcome => outcome,
    };
    let kept = earlier.iter().skip(earlier.len().saturating_sub(MAX_REVISIONS - 1));
    kept.map(|entry| RevisionEntry { outcome: end(entry), ..entry.clone() }).chain([present]).collect()
}
