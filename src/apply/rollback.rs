//! Undoes the steps of a pending transaction: for the process that began it, for the guard, or for whoever comes next.
//! None of it needs the API server.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::checks::at_intervals;
use super::journal::{PendingTransaction, Phase, Recovery};
use super::kubelet::Lease;
use super::transaction::Transaction;
use super::{Failure, NodeReconciler, saved_state, snapshot};
use crate::error::{Error, Result, io_error};
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::flatten;
use crate::plan::step::{self, FileWrite, Step, Unit};

/// A short timeout may be why the change failed, and must not fail its rollback too.
const LEAST_FOR_ROLLBACK: Duration = Duration::from_secs(120);
const BETWEEN_STARTS: Duration = Duration::from_secs(3);
/// What the holder of a transaction gets beyond its own deadline, for requests that are under way.
pub const GRACE: Duration = Duration::from_secs(30);

/// How the node is afterwards, or why it is not as it was.
type Outcome = Result<&'static str, String>;

impl PendingTransaction {
    /// How long its present phase may take.
    pub fn allowance(&self) -> Duration {
        let timeout = Duration::from_secs(self.timeout_seconds.min(3600));
        match self.phase {
            Phase::Applying => timeout + Duration::from_secs(self.extra_seconds.min(2 * 3600)),
            Phase::RollingBack { .. } => timeout.max(LEAST_FOR_ROLLBACK),
        }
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

/// A change with no `cause` was interrupted.
pub fn recovery(cause: Option<&str>, outcome: &Outcome) -> Recovery {
    let message = report(cause.unwrap_or("the change was interrupted"), outcome.clone()).to_string();
    match (outcome, cause) {
        (Ok(_), None) => Recovery::Interrupted,
        (Ok(_), Some(_)) => Recovery::RolledBack(message),
        (Err(_), _) => Recovery::RollbackFailed(message),
    }
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// For the end of a transaction. The guard stays for as long as a change is watched.
    pub(super) async fn release_the_guard(&self) {
        if self.watch().is_none() {
            self.machine.disarm_guard().await;
        }
    }

    pub(super) async fn files_now(&self) -> Result<Effective> {
        let snapshot = snapshot(self.machine.disk())?;
        snapshot.effective(self.kubelet_version(&snapshot.launch).await.as_ref())
    }

    /// `note` gives what to leave in the journal for whoever reports on the node.
    pub(super) async fn roll_back(
        &self,
        transaction: &mut Transaction<'_, impl Disk>,
        cause: Option<&str>,
        note: impl FnOnce(&Outcome) -> Option<Recovery>,
    ) -> Outcome {
        self.wait_out_an_upgrade().await;
        transaction.pending.holder = self.machine.own_instance();
        // A service that will not stop must not keep the kubelet down for long.
        let (mut services, deadline) = (Ok(()), Instant::now() + GRACE);
        for unit in step::started(&transaction.pending.steps) {
            services = services.and(self.stop(unit, deadline).await);
        }
        services = services.and(self.load_again(&transaction.pending.steps).await);
        let rewritten = transaction.put_back(cause).map_err(|error| error.to_string())?;
        self.unload_again(&transaction.pending.steps).await;
        let kubelet = self.files_now().await;
        services = services.and(Box::pin(self.restart_again(&transaction.pending, kubelet.as_ref().ok())).await);
        let outcome = match Box::pin(self.revive(&transaction.pending, kubelet.as_ref(), rewritten)).await {
            Err(_) if !transaction.pending.was_healthy => {
                Ok("The change was undone; the kubelet is unhealthy, as it was before")
            }
            outcome => outcome,
        };
        let (mut services, deadline) =
            (services.and(transaction.unfinished.clone().map_or(Ok(()), Err)), Instant::now() + GRACE);
        for unit in step::ran_before(&transaction.pending.steps) {
            services = services.and(self.start(&unit, deadline).await.map(drop));
        }
        let outcome = outcome.and_then(|state| services.map(|()| state).map_err(|fault| fault.to_string()));
        self.close(transaction, kubelet.as_ref().ok(), note(&outcome)).await;
        outcome
    }

    /// Has each service that was restarted run on the files that were put back. The kubelet may need it, and comes next.
    async fn restart_again(&self, pending: &PendingTransaction, kubelet: Option<&Effective>) -> Result<()> {
        let (steps, deadline, mut outcome) = (&pending.steps, Instant::now() + pending.allowance(), Ok(()));
        for (service, before) in step::restarted(steps) {
            let has_the_old_files = |process: Process| {
                Some(process.instance.as_str()) == before
                    || step::writes(steps).all(|write| !write.postdates(&process, self.machine.disk()))
            };
            if self.machine.process_of(service).await.ok().flatten().is_some_and(has_the_old_files) {
                continue;
            }
            if let Some(kubelet) = kubelet {
                outcome = outcome.and(self.reload(&kubelet.launch, steps, deadline).await);
            }
            let unit = Unit::service(service);
            outcome = outcome.and(self.stop(&unit, deadline).await);
            if before.is_some() {
                // It may need room on a disk that is full for now.
                let start = async || self.start(&unit, deadline).await.map(drop).map_err(|fault| fault.to_string());
                let started = at_intervals(BETWEEN_STARTS, || true, deadline, start).await;
                outcome = outcome.and(started.map_err(|fault| io_error!("{fault}")));
            }
        }
        outcome
    }

    /// Before the writes are undone, since some are of the module's own settings.
    pub(super) async fn load_again(&self, steps: &[Step]) -> Result<()> {
        let mut outcome = Ok(());
        for step in steps.iter().rev() {
            if let Step::Unload { module } = step {
                outcome = outcome.and(self.machine.load_module(module).await);
            }
        }
        outcome
    }

    pub(super) async fn unload_again(&self, steps: &[Step]) {
        for step in steps.iter().rev() {
            if let Step::Load { module } = step {
                self.machine.unload_module(module).await;
            }
        }
    }

    /// On a full disk the transaction stays open, and is undone again, to no effect, until there is room.
    pub(super) async fn close(
        &self,
        transaction: &mut Transaction<'_, impl Disk>,
        kubelet: Option<&Effective>,
        note: Option<Recovery>,
    ) {
        match transaction.close(kubelet, note) {
            Ok(()) => self.release_the_guard().await,
            Err(fault) => warn!("{fault}"),
        }
    }

    /// Has the kubelet run on the files that were put back, and restarts it only if it does not.
    async fn revive(
        &self,
        pending: &PendingTransaction,
        kubelet: Result<&Effective, &Error>,
        rewritten: bool,
    ) -> Outcome {
        let kubelet = kubelet.map_err(ToString::to_string)?;
        let (launch, deadline) = (&kubelet.launch, Instant::now() + pending.allowance());
        let state = self.machine.service_state(launch).await;
        let may_have_stopped_it = step::saved_states(&pending.steps).next().is_some();
        if state == Ok(ServiceState::Stopped) && pending.instance.is_none() && !may_have_stopped_it {
            return Ok("The files were put back, and the kubelet is stopped");
        }
        self.reload(launch, &pending.steps, deadline).await.map_err(|error| error.to_string())?;
        let lacks_its_state = !saved_state::displaced(self.machine.disk(), &pending.steps).is_empty();
        let has_the_old_files = |process: &&Process| {
            let was_never_restarted = Some(&process.instance) == pending.instance.as_ref();
            let is_newer = |write: &FileWrite| write.for_kubelet && write.postdates(process, self.machine.disk());
            let started_on_them = || {
                launch.gives(&process.argv)
                    && self.glance(kubelet, process).newer_files.is_empty()
                    && !step::writes(&pending.steps).any(is_newer)
            };
            was_never_restarted || !rewritten && !lacks_its_state && started_on_them()
        };
        let process = match state.as_ref().ok().and_then(ServiceState::process).filter(has_the_old_files) {
            Some(process) => process.clone(),
            None => {
                if lacks_its_state {
                    // Whatever fails here, a start is worth trying.
                    let stopped = self.stop_the_kubelet(launch, deadline).await;
                    let put_back = saved_state::put_back(self.machine.disk(), &pending.steps);
                    stopped.and(put_back).unwrap_or_else(|fault| warn!("{fault}"));
                }
                self.restart(launch, deadline).await.map_err(|error| error.to_string())?
            }
        };
        let healthy = self.await_health(kubelet, &process, &[], Lease::Ignored, deadline).await;
        let (_, seen) = healthy.map_err(|error| error.to_string())?;
        match flatten(&pending.tried).into_iter().find(|setting| seen.may_have(setting, kubelet)) {
            Some(setting) => Err(format!("the kubelet still has the new {}; see `nodeconfig inspect`", setting.name())),
            None => Ok("The change was undone and the kubelet is healthy"),
        }
    }
}
