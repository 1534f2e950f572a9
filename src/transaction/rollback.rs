//! Undoes an open transaction: for the process that began it, for the guard, or for whoever comes
//! next. None of it needs the API server.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::assess::are_shown;
use super::journal::{Journal, Note, Open, Recovery, Step};
use super::verify::Lease;
use super::write::{self, Transaction};
use super::{Failure, Node, Survey};
use crate::host::machine::{Machine, ServiceState};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::{Setting, flatten};
use crate::refusal::Refusal;

/// A short timeout may be why the change failed, and must not fail its rollback too.
const LEAST_FOR_ROLLBACK: Duration = Duration::from_secs(120);
/// What the holder of a transaction gets beyond its own deadline, for requests that are under way.
const GRACE: Duration = Duration::from_secs(30);
const GUARD_POLL: Duration = Duration::from_secs(1);
const INTERRUPTED: &str = "the change was interrupted";

/// How the node is afterwards, or why it is not as it was.
type Outcome = Result<&'static str, String>;

/// How long the present step may take.
fn allowance(open: &Open) -> Duration {
    let seconds = |count: u64| Duration::from_secs(count.min(3600));
    match open.step {
        Step::Applying => seconds(open.timeout_seconds) + seconds(open.min_ready_seconds) + seconds(open.probe_seconds),
        Step::RollingBack { .. } => seconds(open.timeout_seconds).max(LEAST_FOR_ROLLBACK),
    }
}

/// A rollback also starts the services that the change stopped.
fn grace(open: &Open) -> Duration {
    if open.running.is_empty() && open.services.is_empty() { GRACE } else { 3 * GRACE }
}

fn cause_of(open: &Open) -> String {
    match &open.step {
        Step::Applying => INTERRUPTED.to_owned(),
        Step::RollingBack { cause } => cause.clone(),
    }
}

pub fn report(cause: &str, outcome: Outcome) -> Failure {
    match outcome {
        Ok(state) => Failure::RolledBack(format!("{cause}. {state}; correct the NodeConfig to try again")),
        Err(fault) => Failure::RollbackFailed(format!(
            "the node needs a person: undoing a change failed, since {fault}. The change failed since {cause}"
        )),
    }
}

pub fn recovery(cause: &str, outcome: &Outcome) -> Recovery {
    let message = report(cause, outcome.clone()).to_string();
    match outcome {
        Ok(_) if cause == INTERRUPTED => Recovery::Interrupted,
        Ok(_) => Recovery::RolledBack(message),
        Err(_) => Recovery::RollbackFailed(message),
    }
}

impl<M: Machine, P: Probe> Node<M, P> {
    async fn files_now(&self) -> Result<Effective, Refusal> {
        let survey = Survey::take(self.machine.disk())?;
        survey.effective(self.kubelet_version(&survey.launch).await.as_ref())
    }

    /// `note` gives what to leave in the journal for whoever reports on the node.
    pub(super) async fn roll_back(
        &self,
        transaction: &mut Transaction<'_, impl Disk>,
        cause: &str,
        note: impl FnOnce(&Outcome) -> Option<Recovery>,
    ) -> Outcome {
        transaction.open.holder = self.machine.own_instance();
        // A companion that will not stop must not keep the kubelet down for long.
        let stopped = self.stop_services(&transaction.open.services, Instant::now() + GRACE).await;
        let rewritten = transaction.put_back(cause).map_err(|error| error.0)?;
        let kubelet = self.files_now().await;
        let outcome = match self.revive(transaction, kubelet.as_ref(), rewritten).await {
            Err(_) if !transaction.open.was_healthy => {
                Ok("The change was undone; the kubelet is unhealthy, as it was before")
            }
            outcome => outcome,
        };
        let started = self.start_services(&transaction.open.running, Instant::now() + GRACE).await;
        let started = transaction.unfinished.clone().map_or(started, Err);
        let outcome = outcome.and_then(|state| stopped.and(started).map(|()| state).map_err(|fault| fault.0));
        self.close(transaction, kubelet.as_ref().ok(), note(&outcome)).await;
        outcome
    }

    /// On a full disk the transaction stays open, and is undone again, to no effect, until there is room.
    async fn close(
        &self,
        transaction: &mut Transaction<'_, impl Disk>,
        kubelet: Option<&Effective>,
        note: Option<Recovery>,
    ) {
        match transaction.close(kubelet, note) {
            Ok(()) => self.machine.disarm_guard().await,
            Err(fault) => warn!("{fault}"),
        }
    }

    async fn revive(
        &self,
        transaction: &Transaction<'_, impl Disk>,
        kubelet: Result<&Effective, &Refusal>,
        rewritten: bool,
    ) -> Outcome {
        let (kubelet, open) = (kubelet.map_err(ToString::to_string)?, &transaction.open);
        let (launch, deadline) = (&kubelet.launch, Instant::now() + allowance(open));
        let process = match self.machine.service_state(launch).await {
            Ok(ServiceState::Running(process))
                if Some(&process.instance) == open.instance.as_ref()
                    || !rewritten
                        && launch.gives(&process.argv)
                        && self.glance(kubelet, &process).newer_files.is_empty() =>
            {
                self.machine.reload(launch, &transaction.paths()).await.map_err(|error| error.0)?;
                process
            }
            Ok(ServiceState::Stopped) if open.instance.is_none() => {
                return Ok("The files were put back, and the kubelet is stopped");
            }
            _ => self.restart(launch, &transaction.paths(), deadline).await.map_err(|setback| setback.to_string())?,
        };
        let (_, seen) = self
            .await_health(kubelet, &process, &[], Lease::Ignored, deadline)
            .await
            .map_err(|setback| setback.to_string())?;
        let remains =
            |setting: &Setting| kubelet.has(setting) || are_shown(std::slice::from_ref(setting), kubelet, &seen);
        match flatten(&open.tried).into_iter().find(remains) {
            Some(setting) => Err(format!("the kubelet still has the new {}; see `nodeconfig inspect`", setting.name())),
            None => Ok("The change was undone and the kubelet is healthy"),
        }
    }

    /// Rolls back a transaction that a dead process left open, or learns how one ended. That is given again until
    /// `forget_verdict`.
    pub async fn unreported_verdict(&self) -> Result<Option<Note>, Failure> {
        let Some(mut transaction) = Transaction::abandoned(self.machine.disk())? else {
            let Journal { note, note_turn: turn, .. } = Journal::read(self.machine.disk())?;
            return Ok(note.map(|recovery| Note { recovery, turn }));
        };
        let cause = cause_of(&transaction.open);
        info!("rolling back a change that was left open: {cause}");
        let outcome = self.roll_back(&mut transaction, &cause, |outcome| Some(recovery(&cause, outcome))).await;
        Ok(Some(Note { recovery: recovery(&cause, &outcome), turn: transaction.open.turn.clone() }))
    }

    pub fn forget_verdict(&self) {
        write::take_note(self.machine.disk()).map(drop).unwrap_or_else(|failure| warn!("{failure}"));
    }

    /// The same, for a caller that reports it at once.
    pub async fn recover(&self) -> Result<Option<Recovery>, Failure> {
        let note = self.unreported_verdict().await?;
        self.forget_verdict();
        Ok(note.map(|note| note.recovery))
    }

    /// Runs on the host while a transaction is open. It rolls back as soon as the holder has died, and
    /// ends a holder that has missed its deadline.
    pub async fn guard(&self) -> Result<(), Failure> {
        let disk = self.machine.disk();
        let mut watched: Option<(Open, Instant)> = None;
        while let Some(open) = Journal::read(disk)?.transaction {
            let (open, since) = watched.take().filter(|(old, _)| *old == open).unwrap_or((open, Instant::now()));
            match Transaction::abandoned(disk) {
                Ok(Some(mut transaction)) => {
                    let cause = cause_of(&transaction.open);
                    info!("rolling back: {cause}");
                    let outcome =
                        self.roll_back(&mut transaction, &cause, |outcome| Some(recovery(&cause, outcome))).await;
                    info!("{}", outcome.as_deref().unwrap_or_else(|fault| fault));
                    drop(transaction);
                    if Journal::read(disk)?.transaction.is_some() {
                        sleep(GRACE).await;
                    }
                    continue;
                }
                Err(Failure::Busy(_)) if since.elapsed() > allowance(&open) + grace(&open) => {
                    warn!("ending process {}, which has missed its deadline", open.holder);
                    self.machine.kill(&open.holder);
                }
                Ok(None) | Err(Failure::Busy(_)) => {}
                Err(failure) => return Err(failure),
            }
            watched = Some((open, since));
            sleep(GUARD_POLL).await;
        }
        Ok(())
    }

    /// Runs at boot, before the kubelet starts.
    pub async fn guard_boot(&self) -> Result<(), Failure> {
        let Some(mut transaction) = Transaction::abandoned(self.machine.disk())? else {
            self.machine.disarm_guard().await;
            return Ok(());
        };
        let cause = cause_of(&transaction.open);
        info!("putting the files back: {cause}");
        if let Err(fault) = transaction.put_back(&cause) {
            // The kubelet may not start on these files, and then no agent will either.
            self.machine.resume_guard().await;
            return Err(fault.into());
        }
        let kubelet = Survey::take(self.machine.disk())?.effective(None)?;
        self.machine.reload(&kubelet.launch, &transaction.paths()).await?;
        self.close(
            &mut transaction,
            Some(&kubelet),
            Some(recovery(&cause, &Ok("The change was undone at the next boot"))),
        )
        .await;
        Ok(())
    }
}
