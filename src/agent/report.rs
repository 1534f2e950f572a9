//! What the agent writes into its node's status. Pure.

use jiff::{SignedDuration, Timestamp};

use crate::api::conditions::{MAX_MESSAGE, Phase, Reason, Summary, api_time};
use crate::api::node_config::DriftPolicy;
use crate::api::state::{Cause, HistoryEntry, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::apply::Failure;
use crate::plan::check::Proof;
use crate::plan::cloud::ProviderNotReady;
use crate::text::one_line;

const MAX_HISTORY: usize = 10;
/// More repairs than this in `REPAIR_WINDOW` mean that something is fighting us for the files.
const MAX_REPAIRS: usize = 3;
const REPAIR_WINDOW: SignedDuration = SignedDuration::from_mins(30);
/// After so many tries that proved nothing, the next one counts as a failure.
const MAX_INCONCLUSIVE: usize = 3;
const FOUGHT_OVER: &str =
    "something keeps undoing the settings, so repairs have stopped; find it, then edit the NodeConfig";
pub const INTERRUPTED: &str = "the change was interrupted and has been undone";

#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Finding {
    Working,
    /// No NodeConfig concerns the node.
    Unmanaged,
    Holds(Proof),
    /// An upgrade of nodeconfig must restart no kubelet, so a change that only that asks for waits for a person.
    NeedsChange {
        why: String,
        is_for_an_upgrade: bool,
    },
    /// Its expressions give other values now, which is no drift.
    Recomputed(String),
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
    let (summary, cause) = summary(old, finding, occasion);
    let mut new = old.clone();
    new.observed_generation = generation;
    new.release = if finishes { spec.release } else { old.release };
    (new.settings, new.health) = match finding {
        Finding::Holds(proof) => (proof.settings.clone(), proof.health.iter().map(|name| (*name).to_owned()).collect()),
        _ => (Vec::new(), Vec::new()),
    };
    if summary.reason.is_failure() {
        new.watched_until = None;
    }
    new.conditions = summary.conditions(&old.conditions, generation, now);
    let is_new_trouble = summary.reason.is_trouble() && old.reason() != Some(summary.reason);
    if finishes || is_new_trouble {
        remember(&mut new, spec.release, (summary.reason, cause), &summary.message, now);
    }
    new
}

pub fn remember(
    status: &mut NodeConfigStateStatus,
    release: i64,
    (reason, cause): (Reason, Option<Cause>),
    message: &str,
    now: Timestamp,
) {
    let (reason, message) = (reason.as_str().to_owned(), one_line(message, MAX_MESSAGE));
    status.history.push(HistoryEntry { time: api_time(now), release, reason, cause, message });
    status.history.drain(..status.history.len().saturating_sub(MAX_HISTORY));
}

fn summary(old: &NodeConfigStateStatus, finding: &Finding, occasion: &Occasion) -> (Summary, Option<Cause>) {
    let managed = occasion.spec.sources.iter().any(|source| !source.leaving);
    let standing = old.reason().filter(|_| !occasion.finishes);
    let is_harmed = old.history.iter().any(|it| it.release == old.release && it.cause == Some(Cause::NotUndone));
    let summary = match (finding, standing) {
        (Finding::Failed(Failure::NotUndone(message)), _) => {
            return (is(Phase::Stalled, Reason::RollbackFailed, message), Some(Cause::NotUndone));
        }
        (Finding::Holds(_), Some(reason)) if is_harmed => is(Phase::Stalled, reason, old.message()),
        (Finding::Working, _) if managed => is(Phase::Reconciling, Reason::RollingOut, "the change is under way"),
        (Finding::Working, _) => {
            is(Phase::Reconciling, Reason::Restoring, "the node's own settings are being put back")
        }
        (Finding::Holds(Proof { provider_not_ready: Some(ProviderNotReady { reason, message }), .. }), _)
            if managed =>
        {
            is(if *reason == Reason::NotInitialized { Phase::Stalled } else { Phase::Reconciling }, *reason, message)
        }
        (Finding::Holds(proof), _) if managed && !proof.unloaded.is_empty() => {
            let names = proof.unloaded.join(", ");
            let message = format!(
                "the running kubelet has every setting, but its files differ from it in {names}; restart it, or undo that edit"
            );
            Summary { drifted: true, ..is(Phase::Ready, Reason::Verified, &message) }
        }
        (Finding::Holds(_), _) if managed => {
            is(Phase::Ready, Reason::Verified, "the running kubelet has every setting")
        }
        (Finding::Holds(_) | Finding::Unmanaged, _) => {
            is(Phase::Idle, Reason::Unmanaged, "no NodeConfig selects this node")
        }
        (Finding::Failed(failure @ (Failure::RolledBack(message) | Failure::RollbackFailed(message))), _) => {
            is(Phase::Stalled, failure.reason(), message)
        }
        // What failed once is not tried again until somebody asks.
        (_, Some(reason @ (Reason::RolledBack | Reason::RollbackFailed))) => is(Phase::Stalled, reason, old.message()),
        (Finding::Failed(Failure::Inconclusive(why)), _) if tries_in_vain(old) >= MAX_INCONCLUSIVE => is(
            Phase::Stalled,
            Reason::RolledBack,
            &format!("several tries proved nothing; edit the NodeConfig for more. The last: {why}"),
        ),
        (Finding::Failed(failure), _) => {
            let phase = if failure.reason().is_failure() { Phase::Stalled } else { Phase::Reconciling };
            is(phase, failure.reason(), &failure.to_string())
        }
        (Finding::NeedsChange { .. } | Finding::Recomputed(_), Some(Reason::Draining)) => {
            is(Phase::Reconciling, Reason::Draining, old.message())
        }
        (Finding::Recomputed(why), _) => {
            is(Phase::Reconciling, Reason::Pending, &format!("waiting for its turn: {why}"))
        }
        (Finding::NeedsChange { why, is_for_an_upgrade }, _) => {
            return needs_change(old, why, *is_for_an_upgrade, occasion);
        }
    };
    (summary, None)
}

fn is(phase: Phase, reason: Reason, message: &str) -> Summary {
    Summary { phase, reason, message: message.to_owned(), drifted: reason == Reason::Drifted }
}

fn tries_in_vain(status: &NodeConfigStateStatus) -> usize {
    let telling = status.history.iter().rev().filter(|entry| entry.reason != Reason::KubeletUnhealthy.as_str());
    telling.take_while(|entry| entry.reason == Reason::Pending.as_str()).count()
}

fn needs_change(
    old: &NodeConfigStateStatus,
    why: &str,
    is_for_an_upgrade: bool,
    occasion: &Occasion,
) -> (Summary, Option<Cause>) {
    let entries = |reason: Reason| old.history.iter().filter(move |entry| entry.reason == reason.as_str());
    let held = [Reason::Verified, Reason::NotInitialized, Reason::WaitingForCloudController];
    let was_verified = held.into_iter().flat_map(entries).any(|entry| entry.release == old.release)
        || matches!(old.reason(), Some(Reason::Verified | Reason::Drifted));
    let is_repaired = |entry: &&HistoryEntry| {
        entry.release < old.release && occasion.now.duration_since(entry.time.0) < REPAIR_WINDOW
    };
    let gave_up = old.history.iter().any(|it| it.release == old.release && it.cause == Some(Cause::RepairsStopped));
    let stalls = |message: String| is(Phase::Stalled, Reason::Drifted, &format!("{message}: {why}"));
    if !was_verified {
        (is(Phase::Reconciling, Reason::Pending, &format!("waiting for its turn: {why}")), None)
    } else if is_for_an_upgrade {
        let next = "run `nodeconfig rollout retry` when the kubelet may restart";
        (stalls(format!("this version of nodeconfig would correct the last one's files; {next}")), None)
    } else if occasion.spec.drift_policy == DriftPolicy::Report {
        (stalls("driftPolicy is Report, so this is not repaired".to_owned()), None)
    } else if gave_up || entries(Reason::Drifted).filter(is_repaired).count() >= MAX_REPAIRS {
        (stalls(FOUGHT_OVER.to_owned()), Some(Cause::RepairsStopped))
    } else {
        (is(Phase::Reconciling, Reason::Drifted, &format!("to be repaired: {why}")), None)
    }
}

/// Migrates a history that 1077ca5 stored, which has no causes and says them in these words.
pub fn fill_in_causes(status: &mut NodeConfigStateStatus) {
    let openings =
        [("the change was interrupted and", Cause::Interrupted), ("something keeps undoing", Cause::RepairsStopped)];
    for entry in status.history.iter_mut().filter(|entry| entry.reason != Reason::RolledBack.as_str()) {
        entry.cause =
            entry.cause.or(openings.iter().find(|(words, _)| entry.message.starts_with(words)).map(|it| it.1));
    }
}
