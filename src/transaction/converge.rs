//! Carries out a change on a live node, and rolls it back unless the kubelet proves it.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info};

use super::clearance::lack;
use super::journal::{Open, Step};
use super::rollback::{recovery, report};
use super::verify::Setback;
use super::write::Transaction;
use super::{Assessment, Failure, Node, Proof, Request, Terms, Verdict, is_step};
use crate::cloud::Identity;
use crate::files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::last_words;
use crate::kubelet::launch::Launch;
use crate::text::one_line;
use crate::workloads::health::Baseline;

/// The journal dates a line when it reads it, which for last words may be after the exit.
const LOG_LAG: Duration = Duration::from_secs(2);

impl<M: Machine, P: Probe> Node<M, P> {
    /// Makes the `Verdict` hold. The assessment returned is that from before, with the proof.
    pub async fn converge(&self, request: &Request, terms: &Terms) -> Result<(Assessment, Proof), Failure> {
        let deadline = Instant::now() + terms.timeout;
        let mut rewritten: Option<Assessment> = None;
        loop {
            // Unboxed, these futures outgrow a thread's stack in a debug build.
            let assessment = Box::pin(self.assess(request, terms)).await?;
            match assessment.verdict.clone() {
                Verdict::Holds(proof) => {
                    self.record(&assessment).await?;
                    return Ok((rewritten.unwrap_or(assessment), proof));
                }
                Verdict::NeedsRestart(why) | Verdict::NeedsServices(why) => {
                    let proof = Box::pin(self.change(&assessment, &why, terms)).await?;
                    return Ok((assessment, proof));
                }
                Verdict::NeedsRewrite(_) if rewritten.is_none() => {
                    self.record(&assessment).await?;
                    rewritten = Some(assessment);
                }
                Verdict::NeedsRewrite(why) => {
                    return Err(Failure::Inconclusive(format!("something undid the repair at once: {why}")));
                }
                // A kubelet that somebody else has just restarted gets the same time as one of ours.
                Verdict::Unhealthy(_) if Instant::now() < deadline => sleep(Duration::from_secs(1)).await,
                Verdict::Unhealthy(fault) => return Err(Failure::Unhealthy(fault)),
            }
        }
    }

    /// Journals the change and arms the guard, so that from here on somebody will finish or undo it.
    async fn begin(
        &self,
        assessment: &Assessment,
        terms: &Terms,
        for_probes: Duration,
    ) -> Result<Transaction<'_, impl Disk>, Failure> {
        let Assessment { prepared, process, healthy, services, .. } = assessment;
        let (launch, restarts) = (&prepared.plan.target.launch, assessment.restarts());
        let mut running = if restarts { self.machine.dependents(launch)? } else { Vec::new() };
        for service in services {
            let runs = match is_step(service) {
                true => prepared.journal.files.keys().any(|path| files::file_name(path) == service),
                false => self.machine.process_of(service).await?.is_some(),
            };
            running.extend(runs.then(|| service.clone()));
        }
        let open = Open {
            step: Step::Applying,
            writes: prepared.plan.writes.clone(),
            timeout_seconds: terms.timeout.as_secs(),
            min_ready_seconds: terms.min_ready.as_secs(),
            probe_seconds: for_probes.as_secs(),
            turn: self.turn.clone(),
            tried: assessment.tried.clone(),
            instance: process.as_ref().map(|process| process.instance.clone()),
            was_healthy: *healthy,
            holder: self.machine.own_instance(),
            began: Some(Timestamp::now()),
            services: services.clone(),
            running,
        };
        let mut transaction = Transaction::begin(self.machine.disk(), prepared, open, terms).await?;
        debug!("journalled");
        if (!prepared.plan.writes.is_empty() || restarts || !services.is_empty())
            && let Err(fault) = self.machine.arm_guard(launch, services).await
        {
            let _ = transaction.close(prepared.current.as_ref(), None);
            self.machine.disarm_guard().await;
            return Err(fault.into());
        }
        Ok(transaction)
    }

    /// Brings files and journal up to date where that makes no difference to the running kubelet.
    pub async fn record(&self, assessment: &Assessment) -> Result<(), Failure> {
        let prepared = &assessment.prepared;
        if !prepared.writes_anything() {
            return Ok(());
        }
        let terms = Terms::default();
        let mut transaction = self.begin(assessment, &terms, Duration::ZERO).await?;
        let written = async {
            transaction.write()?;
            self.machine.reload(&prepared.plan.target.launch, &transaction.paths()).await?;
            transaction.commit(prepared)
        };
        if let Err(cause) = written.await {
            return Err(report(&cause.0, self.roll_back(&mut transaction, &cause.0, |_| None).await));
        }
        self.machine.disarm_guard().await;
        Ok(())
    }

    async fn change(&self, assessment: &Assessment, why: &str, terms: &Terms) -> Result<Proof, Failure> {
        let prepared = &assessment.prepared;
        let workloads = match (&assessment.workloads, &assessment.drain) {
            (Err(fault), _) => return Err(Failure::Inconclusive(format!("the node's pods cannot be read: {fault}"))),
            (_, Some(why)) => return Err(Failure::NeedsDrain(why.clone())),
            (Ok(workloads), None) => workloads.as_ref(),
        };
        let provider = Some(prepared.plan.target.cloud_provider()).filter(|new| *new != prepared.provider);
        let baseline = workloads.filter(|_| assessment.restarts()).map(|all| {
            Baseline::of(all, Timestamp::now()).keeping(provider.map(|provider| Identity::of(&all.node, &provider)))
        });
        let baseline = baseline.unwrap_or_default();
        info!(
            "{}: {why}",
            if assessment.restarts() { "restarting the kubelet" } else { "changing services or mounts" }
        );
        let mut transaction = self.begin(assessment, terms, baseline.time_to_probe()).await?;
        let began = SystemTime::now();
        self.unknown_since.set(None);
        self.lost_the_api.set(false);
        let tried = self.attempt(&transaction, assessment, &baseline, terms).await;
        let setback = match tried.and_then(|proof| Ok(transaction.commit(prepared).map(|()| proof)?)) {
            Ok(proof) => {
                self.machine.disarm_guard().await;
                return Ok(Proof { lack: lack(prepared, workloads), ..proof });
            }
            Err(setback) => setback,
        };
        let (failed, is_late) = (SystemTime::now(), matches!(setback, Setback::Late(_)));
        let waited = if is_late { format!("after {} s ", terms.timeout.as_secs()) } else { String::new() };
        let cause = prepared.secrets.hide(&format!("{waited}{setback}"));
        info!("rolling back: {cause}");
        // The request that the deadline cut short may have been the first to meet an outage.
        let unproven = is_late && (self.lost_the_api.get() || self.probe.lease_renewed().await.is_err());
        // An agent that dies before it has reported this must not try the change again.
        let verdict = |outcome: &_| (self.turn.is_some() && !unproven).then(|| recovery(&cause, outcome));
        let outcome = self.roll_back(&mut transaction, &cause, verdict).await;
        if unproven && outcome.is_ok() {
            return Err(Failure::Inconclusive(format!(
                "the API server was out of reach, so the change was undone unproven: {cause}"
            )));
        }
        // Reading the log is slow, so it waits until the node is safe.
        let until = if setback == Setback::Exited { failed + LOG_LAG } else { failed };
        let words = last_words::find(&self.machine.log(&prepared.plan.target.launch, began, until).await);
        let cause = match words.map(|words| prepared.secrets.hide(&words)) {
            Some(words) if setback == Setback::Exited => format!("{cause}: {words}"),
            Some(words) if is_late => format!("{cause}; it logged: {words}"),
            _ => cause,
        };
        Err(report(&format!("{} (trying {})", one_line(&cause, 600), one_line(why, 200)), outcome))
    }

    async fn attempt(
        &self,
        transaction: &Transaction<'_, impl Disk>,
        assessment: &Assessment,
        baseline: &Baseline,
        terms: &Terms,
    ) -> Result<Proof, Setback> {
        let (prepared, open, deadline) = (&assessment.prepared, &transaction.open, Instant::now() + terms.timeout);
        let (target, paths, version) = (&prepared.plan.target, transaction.paths(), assessment.version.as_ref());
        debug!("the guard is armed");
        self.stop_services(&open.services, deadline).await?;
        self.carry_checkpoint(prepared, assessment.process.as_ref())?;
        transaction.write()?;
        debug!("written");
        let process = match assessment.process.clone().filter(|_| !assessment.restarts()) {
            Some(process) => self.machine.reload(&target.launch, &paths).await.map(|()| process)?,
            None => self.restart(&target.launch, &paths, deadline).await?,
        };
        debug!("the kubelet is process {}", process.pid);
        if assessment.restarts() && !target.launch.gives(&process.argv) {
            return Err(Setback::Failed("the kubelet started with other arguments than its files give".to_owned()));
        }
        let dependents = open.running.iter().filter(|service| !open.services.contains(service));
        let companions = open.services.iter().filter(|service| prepared.declares(service));
        if let Err(fault) =
            self.start_services(&dependents.chain(companions).cloned().collect::<Vec<_>>(), deadline).await
        {
            // What needs the kubelet cannot start once that has died.
            return Err(if self.machine.is_alive(&process) { fault.into() } else { Setback::Exited });
        }
        let (began, companions) = (Instant::now(), self.find_companions(prepared).await?);
        let mut proof = self.verify(prepared, process, version, baseline, deadline).await?;
        if !terms.min_ready.is_zero() {
            self.stays_up(target, &proof.process, terms.min_ready).await?;
            proof = self.verify(prepared, proof.process, version, baseline, deadline + terms.min_ready).await?;
        }
        proof.add(self.stayed_up(prepared, &companions, began).await?);
        Ok(proof)
    }

    pub(super) async fn restart(
        &self,
        launch: &Launch,
        changed: &[&str],
        deadline: Instant,
    ) -> Result<Process, Setback> {
        let restart = async {
            self.machine.reload(launch, changed).await?;
            self.machine.restart(launch).await
        };
        let late = |_| Setback::Failed(format!("{} did not restart in time", launch.service));
        timeout_at(deadline, restart).await.map_err(late)??.ok_or(Setback::Exited)
    }
}
