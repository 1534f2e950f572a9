//! Runs a plan on a file tree. Nothing runs there, so only its writes are taken.

use super::journal::PendingTransaction;
use super::transaction::{self, Transaction};
use super::{Failure, snapshot};
use crate::error::Result;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::version::KubeletVersion;
use crate::plan::facts::NodeFacts;
use crate::plan::step::{self, Step};
use crate::plan::{ApplyOptions, Plan, Request};

pub fn plan_for_tree(disk: &impl Disk, request: &Request, facts: &NodeFacts, options: &ApplyOptions) -> Result<Plan> {
    let mut plan = snapshot(disk)?.plan(request, facts, options)?;
    plan.preflight(disk, facts, options)?;
    Ok(plan)
}

pub(super) async fn begin<'a, D: Disk>(disk: &'a D, plan: &Plan) -> Result<Transaction<'a, D>, Failure> {
    let steps = step::writes(&plan.steps).cloned().map(Step::Write).collect();
    Transaction::begin(disk, plan, PendingTransaction { steps, ..PendingTransaction::default() }).await
}

pub async fn apply_to_tree(
    disk: &impl Disk,
    request: &Request,
    facts: &NodeFacts,
    options: &ApplyOptions,
) -> Result<Plan, Failure> {
    if let Some(mut abandoned) = Transaction::abandoned(disk)? {
        abandoned.put_all_back(None)?;
        abandoned.close(effective(disk, facts.version.as_ref()).as_ref(), None)?;
    }
    transaction::take_note(disk)?;
    let plan = plan_for_tree(disk, request, facts, options)?;
    write(disk, &plan).await.map(|()| plan)
}

/// Takes a plan's writes, all or none.
pub(super) async fn write(disk: &impl Disk, plan: &Plan) -> Result<(), Failure> {
    if !plan.does_anything() {
        return Ok(());
    }
    let mut transaction = begin(disk, plan).await?;
    let written = step::writes(&plan.steps).try_for_each(|write| transaction::put(disk, write));
    let Err(cause) = written.and_then(|()| transaction.commit(plan, None)) else { return Ok(()) };
    let undone = transaction.put_back(Some(&cause.to_string()));
    Err(match undone.and_then(|_| transaction.close(effective(disk, plan.kubelet.version.as_ref()).as_ref(), None)) {
        Ok(()) => Failure::RolledBack(format!("{cause}. The files are as they were")),
        Err(error) => Failure::RollbackFailed(format!("{cause}. Putting the files back failed too: {error}")),
    })
}

fn effective(disk: &impl Disk, version: Option<&KubeletVersion>) -> Option<Effective> {
    snapshot(disk).and_then(|snapshot| snapshot.effective(version)).ok()
}
