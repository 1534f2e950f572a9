//! Runs a plan on a live node: journal, each step, each check, and then a commit or a rollback. It makes no choice.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, debug, debug_span, info};

use super::checks::{VerifyError, until};
use super::journal::{PendingTransaction, Phase};
use super::rollback::{recovery, report};
use super::transaction::{self, Transaction};
use super::{Failure, NodeReconciler, saved_state};
use crate::error::{Result, io_error};
use crate::files::Files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::exit_reason;
use crate::kubelet::launch::Launch;
use crate::plan::Plan;
use crate::plan::check::{Proof, Subject};
use crate::plan::step::{self, Step, Unit};
use crate::text::one_line;

/// The journal dates a line when it reads it, which for a kubelet's last may be after the exit.
const LOG_LAG: Duration = Duration::from_secs(2);
const TO_RECONNECT: Duration = Duration::from_secs(15);

/// How far a plan has come.
pub struct Run<'a> {
    /// What the files give once they are written.
    pub kubelet: &'a Effective,
    pub deadline: Instant,
    /// The evidence so far, while a kubelet runs.
    pub proof: Option<Proof>,
    /// By name, the services that it has started, and when.
    pub started: BTreeMap<String, (Process, Instant)>,
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// Returns the proof, if the plan has checks.
    pub async fn execute(&self, plan: &Plan) -> Result<Option<Proof>, Failure> {
        plan.obstacle.clone().map_or(Ok(()), Err)?;
        if !plan.does_anything() && plan.checks.is_empty() {
            self.expect_upgrades(&plan.kubelet.files.target.launch, &plan.before).await;
            return Ok(None);
        }
        if !plan.checks.is_empty() {
            let what = if plan.restarts() { "restarting the kubelet" } else { "changing the kubelet's host" };
            info!("{what}: {}", plan.why());
            self.cache.borrow_mut().unknown_since = None;
        }
        let mut transaction = self.begin(plan).await?;
        let began = SystemTime::now();
        self.lost_the_api.set(false);
        let committed = async {
            let proof = self.run(plan).await?;
            let watch = self.watch_for(plan, &transaction.pending).await;
            Ok(transaction.commit(plan, watch).map(|()| proof)?)
        };
        match committed.await {
            Ok(mut proof) => {
                self.release_the_guard().await;
                self.expect_upgrades(&plan.kubelet.files.target.launch, &plan.after).await;
                if let Some(proof) = &mut proof {
                    proof.provider_not_ready.clone_from(&plan.provider_not_ready);
                    proof.unchecked.extend(plan.unchecked.clone());
                }
                Ok(proof)
            }
            Err(error) => Err(Box::pin(self.give_up(plan, transaction, error, began)).await),
        }
    }

    /// Journals the change and arms the guard, so that from here on somebody will finish or undo it.
    async fn begin(&self, plan: &Plan) -> Result<Transaction<'_, impl Disk>, Failure> {
        let pending = PendingTransaction {
            phase: Phase::Applying,
            steps: plan.steps.clone(),
            timeout_seconds: plan.timeout.as_secs(),
            extra_seconds: plan.extra_time().as_secs(),
            turn: self.turn.clone(),
            tried: plan.tried.clone(),
            instance: plan.kubelet.process.as_ref().map(|process| process.instance.clone()),
            was_healthy: plan.kubelet.is_healthy,
            holder: self.machine.own_instance(),
            began: Some(Timestamp::now()),
        };
        let mut transaction = Transaction::begin(self.machine.disk(), plan, pending).await?;
        debug!("journalled");
        let restarted = step::restarted(&plan.steps).map(|(name, _)| name.to_owned());
        let units: Vec<String> = step::stopped(&plan.steps).map(|unit| unit.name.clone()).chain(restarted).collect();
        if !plan.steps.is_empty()
            && let Err(fault) = self.machine.arm_guard(&plan.kubelet.files.target.launch, &units).await
        {
            let _ = transaction.close(plan.kubelet.current.as_ref(), None);
            self.release_the_guard().await;
            return Err(fault.into());
        }
        Ok(transaction)
    }

    async fn run(&self, plan: &Plan) -> Result<Option<Proof>, VerifyError> {
        let (kubelet, proof) = (&plan.kubelet.files.target, plan.kubelet.process.clone().map(Proof::of));
        let mut run = Run { kubelet, deadline: Instant::now() + plan.timeout, proof, started: BTreeMap::new() };
        for step in &plan.steps {
            debug!("{step}");
            Box::pin(self.take(step, &plan.steps, &mut run)).await?;
        }
        for (number, check) in plan.checks.iter().enumerate() {
            Box::pin(self.verify(check, &mut run)).instrument(debug_span!("check", number)).await?;
        }
        Ok(run.proof.filter(|_| !plan.checks.is_empty()))
    }

    async fn take(&self, step: &Step, all: &[Step], run: &mut Run<'_>) -> Result<(), VerifyError> {
        let (disk, launch) = (self.machine.disk(), &run.kubelet.launch);
        match step {
            Step::Stop { unit, .. } => self.stop(unit, run.deadline).await?,
            Step::CopyOut { path } => {
                let bytes = run.proof.as_ref().and_then(|proof| self.machine.read_as(&proof.process, path));
                if let Some(bytes) = bytes
                    && disk.read(path)?.as_ref() != Some(&bytes)
                {
                    disk.write(path, &bytes, 0o600)?;
                }
            }
            Step::Write(write) => transaction::put(disk, write)?,
            Step::Load { module } => self.machine.load_module(module).await?,
            Step::Unload { module } => self.machine.unload_module(module).await,
            Step::Reload => self.reload(launch, all, run.deadline).await?,
            Step::Restart { service, .. } => {
                let unit = Unit::service(service);
                self.stop(&unit, run.deadline).await?;
                let process = self.start(&unit, run.deadline).await?;
                run.started.extend(process.map(|process| (unit.name, (process, Instant::now()))));
            }
            Step::RestartKubelet { dependents, states } => {
                if !states.is_empty() {
                    self.stop_the_kubelet(launch, run.deadline).await?;
                    saved_state::set_aside(disk, states)?;
                }
                let process = self.restart(launch, run.deadline).await?;
                if !launch.gives(&process.argv) {
                    let fault = "the kubelet started with other arguments than its files give";
                    return Err(VerifyError::Failed(fault.to_owned()));
                }
                run.proof = Some(Proof::of(process));
                for name in dependents {
                    self.start_beside_the_kubelet(&Unit::service(name), run).await?;
                }
            }
            Step::Start { unit } => self.start_beside_the_kubelet(unit, run).await?,
        }
        Ok(())
    }

    async fn start_beside_the_kubelet(&self, unit: &Unit, run: &mut Run<'_>) -> Result<(), VerifyError> {
        match self.start(unit, run.deadline).await {
            Ok(process) => run.started.extend(process.map(|process| (unit.name.clone(), (process, Instant::now())))),
            // What needs the kubelet cannot start once that has died.
            Err(_) if run.proof.as_ref().is_some_and(|it| !self.machine.is_alive(&it.process)) => {
                return Err(VerifyError::Exited);
            }
            Err(fault) => return Err(fault.into()),
        }
        Ok(())
    }

    pub(super) async fn stop(&self, Unit { name, .. }: &Unit, deadline: Instant) -> Result<()> {
        let late = |_| io_error!("the service {name} did not stop in time");
        timeout_at(deadline, self.machine.stop_service(name)).await.map_err(late)?
    }

    pub(super) async fn start(&self, unit: &Unit, deadline: Instant) -> Result<Option<Process>> {
        let Unit { name, has_process } = unit;
        let start = async {
            self.machine.start_service(name).await?;
            if !has_process {
                return Ok(None);
            }
            let exited = || io_error!("the service {name} exited as it started; see its log on the node");
            self.machine.process_of(name).await?.map(Some).ok_or_else(exited)
        };
        timeout_at(deadline, start).await.map_err(|_| io_error!("the service {name} did not start in time"))?
    }

    pub(super) async fn reload(&self, launch: &Launch, steps: &[Step], deadline: Instant) -> Result<()> {
        let changed: Vec<&str> = step::writes(steps).map(|write| write.path.as_str()).collect();
        let late = |_| io_error!("the service manager did not read its files in time");
        timeout_at(deadline, self.machine.reload(launch, &changed)).await.map_err(late)?
    }

    pub(super) async fn stop_the_kubelet(&self, launch: &Launch, deadline: Instant) -> Result<()> {
        let late = |_| io_error!("{} did not stop in time", launch.service);
        timeout_at(deadline, self.machine.stop_kubelet(launch)).await.map_err(late)?
    }

    pub(super) async fn restart(&self, launch: &Launch, deadline: Instant) -> Result<Process, VerifyError> {
        let late = |_| VerifyError::Failed(format!("{} did not restart in time", launch.service));
        timeout_at(deadline, self.machine.restart(launch)).await.map_err(late)??.ok_or(VerifyError::Exited)
    }

    /// Whether a new pod does no better after the rollback, as where the cluster's DNS has failed meanwhile.
    async fn is_lost_without_the_change(&self, plan: &Plan) -> bool {
        let before = plan
            .checks
            .iter()
            .find_map(|it| if let Subject::NewPod { before } = &it.subject { Some(before) } else { None });
        let now = self.run_a_new_pod(plan.kubelet.present(), Instant::now() + plan.timeout).await;
        // A pod that cannot run at all may owe that to something that the change has left behind.
        now.has_run() && before.is_some_and(|before| now.loss(before).is_some())
    }

    /// Whether the API server is back with the rollback, as it was the last time. Once may be chance.
    async fn has_cut_it_off_twice(&self, plan: &Plan) -> bool {
        let is_back = until(|| true, Instant::now() + TO_RECONNECT, async || self.probe.lease_renewed().await).await;
        let suspect = is_back.is_ok().then(|| plan.after.intent.clone());
        self.suspect.replace(suspect.clone()).is_some_and(|earlier| Some(earlier) == suspect)
    }

    async fn give_up(
        &self,
        plan: &Plan,
        mut transaction: Transaction<'_, impl Disk>,
        error: VerifyError,
        began: SystemTime,
    ) -> Failure {
        let (failed, is_late) = (SystemTime::now(), matches!(error, VerifyError::Late(_)));
        let waited = if is_late { format!("after {} s ", plan.timeout.as_secs()) } else { String::new() };
        let cause = plan.secrets.hide(&format!("{waited}{error}"));
        info!("rolling back: {cause}");
        // The request that the deadline cut short may have been the first to meet an outage.
        let is_lost = matches!(error, VerifyError::Lost(_));
        let is_cut_off = (is_late || is_lost) && self.probe.lease_renewed().await.is_err();
        let had_an_outage = is_cut_off || (is_late || is_lost) && self.lost_the_api.get();
        // A package manager may have restarted the kubelet, or be about to.
        let upgrade = self.upgrade_under_way().filter(|_| self.turn.is_some());
        let unproven = upgrade.is_some() || had_an_outage || matches!(error, VerifyError::Unproven(_));
        // An agent that dies before it has reported this must not try the change again.
        let verdict = |outcome: &_| (self.turn.is_some() && !unproven).then(|| recovery(Some(&cause), outcome));
        let outcome = Box::pin(self.roll_back(&mut transaction, Some(&cause), verdict)).await;
        if let Some(upgrade) = upgrade.filter(|_| outcome.is_ok()) {
            return Failure::Upgrading(format!("the change was undone unproven ({cause}), and {upgrade}"));
        }
        if is_cut_off && outcome.is_ok() && self.has_cut_it_off_twice(plan).await {
            return report(
                &format!("twice the node lost the API server until the change was undone: {cause}"),
                outcome,
            );
        }
        if unproven && outcome.is_ok() {
            let outage = if had_an_outage { "the API server was out of reach, so " } else { "" };
            return Failure::Inconclusive(format!("{outage}the change was undone unproven: {cause}"));
        }
        if is_lost && outcome.is_ok() && self.is_lost_without_the_change(plan).await {
            // The journal has a verdict that no longer stands, and that only the holder of its lock may take out.
            drop(transaction);
            self.forget_verdict();
            return Failure::Inconclusive(format!("{cause}. That is so without the change too, which was undone"));
        }
        // Reading the log is slow, so it waits until the node is safe.
        let until = if error == VerifyError::Exited { failed + LOG_LAG } else { failed };
        let words = exit_reason::find(&self.machine.log(&plan.kubelet.files.target.launch, began, until).await);
        let cause = match words.map(|words| plan.secrets.hide(&words)) {
            Some(words) if error == VerifyError::Exited => format!("{cause}: {words}"),
            Some(words) if is_late => format!("{cause}; it logged: {words}"),
            _ => cause,
        };
        let trying =
            Some(one_line(&plan.why(), 200)).filter(|why| !why.is_empty()).map(|why| format!(" (trying {why})"));
        report(&(one_line(&cause, 600) + &trying.unwrap_or_default()), outcome)
    }
}
