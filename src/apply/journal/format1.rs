//! Format 1 differs only in its open transaction, which lists files and services in place of steps.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Journal, PendingTransaction, Phase};
use crate::files::Os;
use crate::kubelet::settings::Declared;
use crate::plan::step::{FileWrite, Step, Unit};
use crate::plan::{Edits, Record, is_for_the_kubelet};

/// What it wrote in place of no cause.
const INTERRUPTED: &str = "the change was interrupted";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    step: Phase,
    writes: Edits,
    timeout_seconds: u64,
    instance: Option<String>,
    was_healthy: bool,
    turn: Option<String>,
    began: Option<Timestamp>,
    #[serde(flatten)]
    optional: Optional,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Optional {
    min_ready_seconds: u64,
    probe_seconds: u64,
    tried: Declared,
    holder: String,
    /// Those that the change stops, and may have started again.
    services: Vec<String>,
    /// Those of them that ran before it, and the kubelet's dependents.
    running: Vec<String>,
}

pub fn migrate(
    Journal { record, directories, transaction, note, note_turn, .. }: Journal<Transaction>,
    os: Os,
) -> Journal {
    let transaction = transaction.map(|old| pending(old, &record, os));
    Journal { record, directories, transaction, watch: None, note, note_turn }
}

fn pending(old: Transaction, record: &Record, os: Os) -> PendingTransaction {
    let Transaction { step, writes, timeout_seconds, instance, was_healthy, turn, began, optional } = old;
    let Optional { min_ready_seconds, probe_seconds, tried, holder, services, running } = optional;
    let mut steps = Vec::new();
    for name in &services {
        let unit = Unit { name: name.clone(), has_process: !name.ends_with(".mount") && !name.ends_with(".service") };
        steps.extend([Step::Stop { unit: unit.clone(), was_running: running.contains(name) }, Step::Start { unit }]);
    }
    for (path, edit) in writes {
        let for_kubelet = is_for_the_kubelet(os, &path, record.files.get(&path).unwrap_or(&edit));
        steps.push(Step::Write(FileWrite::new(path, edit, for_kubelet)));
    }
    let dependents = running.into_iter().filter(|it| !services.contains(it)).collect();
    steps.push(Step::RestartKubelet { dependents, states: Vec::new() });
    let phase = match step {
        Phase::RollingBack { cause } => Phase::RollingBack { cause: cause.filter(|cause| cause != INTERRUPTED) },
        applying => applying,
    };
    let extra_seconds = min_ready_seconds.saturating_add(probe_seconds);
    PendingTransaction {
        phase,
        steps,
        timeout_seconds,
        extra_seconds,
        instance,
        was_healthy,
        turn,
        tried,
        holder,
        began,
    }
}
