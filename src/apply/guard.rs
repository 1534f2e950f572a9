//! Finishes a transaction that its holder has left open: as the guard on the host, at boot, or as the next nodeconfig.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::journal::{Journal, Note, PendingTransaction, Recovery};
use super::rollback::{GRACE, recovery};
use super::transaction::{self, Transaction};
use super::upgrade::WAIT_FOR_AN_UPGRADE;
use super::watch::Vigil;
use super::{Failure, NodeReconciler, snapshot};
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::plan::step;

const POLL: Duration = Duration::from_secs(1);
/// While a committed change is watched.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

/// A rollback also stops and starts services.
fn grace(pending: &PendingTransaction) -> Duration {
    let steps = &pending.steps;
    let has_services =
        step::stopped(steps).count() + step::restarted(steps).count() + step::ran_before(steps).len() > 0;
    if has_services { 3 * GRACE } else { GRACE }
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    async fn take_over(&self, mut transaction: Transaction<'_, impl Disk>) -> Note {
        let cause = transaction.pending.cause();
        let cause = cause.as_deref();
        info!("rolling back a change that was left open: {}", cause.unwrap_or("it was interrupted"));
        let outcome = self.roll_back(&mut transaction, cause, |outcome| Some(recovery(cause, outcome))).await;
        info!("{}", outcome.as_deref().unwrap_or_else(|fault| fault));
        Note { recovery: recovery(cause, &outcome), turn: transaction.pending.turn.clone() }
    }

    /// Rolls back a transaction that a dead process left open, or learns how one ended. That is given again until
    /// `forget_verdict`.
    pub async fn unreported_verdict(&self) -> Result<Option<Note>, Failure> {
        if let Some(transaction) = Transaction::abandoned(self.machine.disk())? {
            return Ok(Some(self.take_over(transaction).await));
        }
        let Journal { note, note_turn: turn, .. } = Journal::read(self.machine.disk())?;
        Ok(note.map(|recovery| Note { recovery, turn }))
    }

    pub fn forget_verdict(&self) {
        transaction::take_note(self.machine.disk()).map(drop).unwrap_or_else(|failure| warn!("{failure}"));
    }

    /// The same, for a caller that reports it at once.
    pub async fn recover(&self) -> Result<Option<Recovery>, Failure> {
        let note = self.unreported_verdict().await?;
        self.forget_verdict();
        Ok(note.map(|note| note.recovery))
    }

    /// Runs on the host from the beginning of a change to the end of its watch.
    pub async fn guard(&self) -> Result<(), Failure> {
        let mut vigil: Option<Vigil> = None;
        loop {
            if Journal::read(self.machine.disk())?.transaction.is_some() {
                vigil.iter_mut().for_each(Vigil::look_away);
                self.see_it_through().await?;
            }
            let Some(watch) = self.watch() else { return Ok(()) };
            let vigil = vigil.get_or_insert_with(|| Vigil::of(watch.clone()));
            // A later change has a guard of its own.
            if vigil.watch != watch {
                return Ok(());
            }
            self.keep(vigil).await?;
            sleep(BETWEEN_LOOKS).await;
        }
    }

    /// While a transaction is open. It rolls back as soon as the holder has died, and ends a holder that has missed its
    /// deadline.
    async fn see_it_through(&self) -> Result<(), Failure> {
        let disk = self.machine.disk();
        let mut watched: Option<(PendingTransaction, Instant)> = None;
        while let Some(now) = Journal::read(disk)?.transaction {
            let (pending, since) = watched.take().filter(|(old, _)| *old == now).unwrap_or((now, Instant::now()));
            let is_late = since.elapsed() > pending.allowance() + grace(&pending);
            let may_be_waiting = || {
                since.elapsed() <= pending.allowance() + grace(&pending) + WAIT_FOR_AN_UPGRADE
                    && self.machine.upgrader().is_some()
            };
            match Transaction::abandoned(disk) {
                Ok(Some(transaction)) => {
                    self.take_over(transaction).await;
                    if Journal::read(disk)?.transaction.is_some() {
                        sleep(GRACE).await;
                    }
                    continue;
                }
                Err(Failure::Busy(_)) if is_late && !may_be_waiting() => {
                    warn!("ending process {}, which has missed its deadline", pending.holder);
                    self.machine.kill(&pending.holder);
                }
                Ok(None) | Err(Failure::Busy(_)) => {}
                Err(failure) => return Err(failure),
            }
            watched = Some((pending, since));
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Runs at boot, before the kubelet starts.
    pub async fn guard_boot(&self) -> Result<(), Failure> {
        let Some(mut transaction) = Transaction::abandoned(self.machine.disk())? else {
            self.resume_the_watch().await;
            return Ok(());
        };
        let cause = transaction.pending.cause();
        info!("putting the files back: {}", cause.as_deref().unwrap_or("the change was interrupted"));
        self.load_again(&transaction.pending.steps).await.unwrap_or_else(|fault| warn!("{fault}"));
        if let Err(fault) = transaction.put_all_back(cause.as_deref()) {
            // The kubelet may not start on these files, and then no agent will either.
            self.machine.resume_guard().await;
            return Err(fault.into());
        }
        self.unload_again(&transaction.pending.steps).await;
        let kubelet = snapshot(self.machine.disk())?.effective(None)?;
        let deadline = Instant::now() + transaction.pending.allowance();
        self.reload(&kubelet.launch, &transaction.pending.steps, deadline).await?;
        let note = recovery(cause.as_deref(), &Ok("The change was undone at the next boot"));
        self.close(&mut transaction, Some(&kubelet), Some(note)).await;
        if self.watch().is_some() {
            self.machine.resume_guard().await;
        }
        Ok(())
    }

    /// A kubelet that a change ends some minutes after each start would do so after this one too.
    async fn resume_the_watch(&self) {
        if self.watch().is_some() { self.machine.resume_guard().await } else { self.machine.disarm_guard().await }
    }
}
