//! What the agent writes into its node's status. Pure.

use jiff::{SignedDuration, Timestamp};

use crate::api::conditions::{MAX_MESSAGE, Phase, Reason, Summary, api_time};
use crate::api::state::{HistoryEntry, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::text::one_line;
use crate::transaction::{Failure, Proof};

const MAX_HISTORY: usize = 10;
/// More repairs than this in `REPAIR_WINDOW` mean that something is fighting us for the files.
const MAX_REPAIRS: usize = 3;
const REPAIR_WINDOW: SignedDuration = SignedDuration::from_mins(30);
pub const INTERRUPTED: &str = "the change was interrupted and has been undone";

pub enum Finding {
    Working,
    /// No NodeConfig concerns the node.
    Unmanaged,
    Holds(Proof),
    NeedsChange(String),
    Failed(Failure),
}

pub struct Occasion<'a> {
    pub spec: &'a NodeConfigStateSpec,
    pub generation: i64,
    /// Whether the finding ends the node's turn.
    pub finishes: bool,
    pub now: Timestamp,
}

pub fn status(old: &NodeConfigStateStatus, finding: &Finding, occasion: &Occasion) -> NodeConfigStateStatus {
    let Occasion { spec, generation, finishes, now } = *occasion;
    let summary = summary(old, finding, occasion);
    let mut new = old.clone();
    new.observed_generation = generation;
    new.release = if finishes { spec.release } else { old.release };
    (new.settings, new.health) = match finding {
        Finding::Holds(proof) => (proof.settings.clone(), proof.health.iter().map(|name| (*name).to_owned()).collect()),
        _ => (Vec::new(), Vec::new()),
    };
    new.conditions = summary.conditions(&old.conditions, generation, now);
    let is_new_trouble = summary.reason < Reason::Pending && old.reason() != Some(summary.reason);
    if finishes || is_new_trouble {
        remember(&mut new, spec.release, summary.reason, &summary.message, now);
    }
    new
}

pub fn remember(status: &mut NodeConfigStateStatus, release: i64, reason: Reason, message: &str, now: Timestamp) {
    let (reason, message) = (reason.as_str().to_owned(), one_line(message, MAX_MESSAGE));
    status.history.push(HistoryEntry { time: api_time(now), release, reason, message });
    status.history.drain(..status.history.len().saturating_sub(MAX_HISTORY));
}

fn summary(old: &NodeConfigStateStatus, finding: &Finding, occasion: &Occasion) -> Summary {
    let is = |phase, reason, message: &str| Summary {
        phase,
        reason,
        message: message.to_owned(),
        drifted: reason == Reason::Drifted,
    };
    let managed = occasion.spec.sources.iter().any(|source| !source.leaving);
    let undone = old.reason().filter(|reason| matches!(reason, Reason::RolledBack | Reason::RollbackFailed));
    match (finding, undone.filter(|_| !occasion.finishes)) {
        (Finding::Working, _) if managed => is(Phase::Reconciling, Reason::RollingOut, "the change is under way"),
        (Finding::Working, _) => {
            is(Phase::Reconciling, Reason::Restoring, "the node's own settings are being put back")
        }
        (Finding::Holds(_), _) if managed => {
            is(Phase::Ready, Reason::Verified, "the running kubelet has every setting")
        }
        (Finding::Holds(_) | Finding::Unmanaged, _) => {
            is(Phase::Idle, Reason::Unmanaged, "no NodeConfig selects this node")
        }
        // What failed once is not tried again until somebody asks.
        (_, Some(reason)) => is(Phase::Stalled, reason, old.message()),
        (Finding::Failed(failure), None) => {
            let phase = if failure.reason().is_failure() { Phase::Stalled } else { Phase::Reconciling };
            is(phase, failure.reason(), &failure.to_string())
        }
        (Finding::NeedsChange(why), None) => {
            let turn = old
                .history
                .iter()
                .rfind(|entry| entry.release == old.release && entry.reason == Reason::Verified.as_str());
            let is_recent = |entry: &&HistoryEntry| occasion.now.duration_since(entry.time.0) < REPAIR_WINDOW;
            let drifts = old.history.iter().filter(is_recent).filter(|entry| entry.reason == Reason::Drifted.as_str());
            let repairs = drifts.filter(|entry| entry.release < old.release).count();
            match turn.is_some() || matches!(old.reason(), Some(Reason::Verified | Reason::Drifted)) {
                false => is(Phase::Reconciling, Reason::Pending, &format!("waiting for its turn: {why}")),
                true if repairs < MAX_REPAIRS => {
                    is(Phase::Reconciling, Reason::Drifted, &format!("to be repaired: {why}"))
                }
                true => {
                    let message =
                        format!("something keeps undoing the settings, so repairs wait; find and stop it: {why}");
                    is(Phase::Stalled, Reason::Drifted, &message)
                }
            }
        }
    }
}
