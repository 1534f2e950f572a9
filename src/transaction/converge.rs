//! Carries out a change on a live node, and rolls it back unless the kubelet proves it.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::journal::Step;
use super::verify::{EXITED, Lease};
use super::write::Transaction;
use super::{Assessment, Failure, Node, Prepared, Proof, Request, Survey, Verdict};
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::last_words;
use crate::kubelet::launch::Launch;
use crate::refusal::Refusal;

/// A short timeout may be why the change failed, and must not fail its rollback too.
const LEAST_FOR_ROLLBACK: Duration = Duration::from_secs(120);

/// What became of a transaction that a dead process left open.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    /// It is undone, and nothing is known against it.
    Interrupted,
    Failed(Failure),
}

impl<M: Machine, P: Probe> Node<M, P> {
    /// Makes the `Verdict` hold. The assessment returned is that from before, with the proof.
    pub async fn converge(&self, request: &Request, timeout: Duration) -> Result<(Assessment, Proof), Failure> {
        let deadline = Instant::now() + timeout;
        let mut assessment = self.assess(request).await?;
        // A kubelet that somebody else has just restarted gets the same time as one of ours.
        while matches!(assessment.verdict, Verdict::Unhealthy(_)) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_secs(1)).await;
            assessment = self.assess(request).await?;
        }
        let proof = match assessment.verdict.clone() {
            Verdict::NeedsRestart(why) => {
                info!("restarting the kubelet: {why}");
                self.change(&assessment, timeout).await?
            }
            Verdict::Holds(proof) => self.record(&assessment).await.map(|()| proof)?,
            Verdict::Unhealthy(fault) => return Err(Failure::Unhealthy(fault)),
        };
        Ok((assessment, proof))
    }

    /// Brings files and journal up to date where that makes no difference to the kubelet.
    pub async fn record(&self, assessment: &Assessment) -> Result<(), Failure> {
        let Assessment { prepared, process, healthy, .. } = assessment;
        if !prepared.writes_anything() {
            return Ok(());
        }
        let mut transaction =
            Transaction::begin(self.machine.disk(), prepared, LEAST_FOR_ROLLBACK, process.as_ref(), *healthy)?;
        let written = async {
            transaction.write()?;
            self.machine.reload(&prepared.plan.target.launch, &transaction.paths()).await?;
            transaction.commit(prepared)
        };
        match written.await {
            Ok(()) => Ok(()),
            Err(cause) => Err(report(&cause.0, self.roll_back(&mut transaction, &cause.0).await)),
        }
    }

    async fn change(&self, assessment: &Assessment, timeout: Duration) -> Result<Proof, Failure> {
        let Assessment { prepared, process, healthy, .. } = assessment;
        let mut transaction = Transaction::begin(self.machine.disk(), prepared, timeout, process.as_ref(), *healthy)?;
        let began = SystemTime::now();
        let tried = self.attempt(&transaction, prepared, timeout).await;
        let cause = match tried.and_then(|proof| transaction.commit(prepared).map(|()| proof).map_err(|e| e.0)) {
            Ok(proof) => return Ok(proof),
            Err(cause) => prepared.secrets.hide(&cause),
        };
        info!("rolling back: {cause}");
        let failed = SystemTime::now();
        let outcome = self.roll_back(&mut transaction, &cause).await;
        // Reading the log is slow, so it waits until the node is safe.
        let words = last_words::find(&self.machine.log(&prepared.plan.target.launch, began, failed).await);
        let cause = match words.map(|words| prepared.secrets.hide(&words)) {
            Some(words) if cause == EXITED => format!("{cause}: {words}"),
            Some(words) => format!("{cause}; it logged: {words}"),
            None => cause,
        };
        let tried = if let Verdict::NeedsRestart(why) = &assessment.verdict { why.as_str() } else { "" };
        Err(report(
            &format!("{} (trying {})", crate::text::one_line(&cause, 600), crate::text::one_line(tried, 200)),
            outcome,
        ))
    }

    async fn attempt(
        &self,
        transaction: &Transaction<'_, impl Disk>,
        prepared: &Prepared,
        timeout: Duration,
    ) -> Result<Proof, String> {
        let target = &prepared.plan.target;
        transaction.write().map_err(|error| error.0)?;
        self.machine.reload(&target.launch, &transaction.paths()).await.map_err(|error| error.0)?;
        let deadline = Instant::now() + timeout;
        let process = self.restart(&target.launch, deadline).await?;
        if process.argv != target.launch.words() {
            return Err("the kubelet started with other arguments than its files give".to_owned());
        }
        self.verify(target, process, &prepared.asked, deadline).await.map_err(|fault| match Instant::now() < deadline {
            true => fault,
            false => format!("after {} s {fault}", timeout.as_secs()),
        })
    }

    async fn restart(&self, launch: &Launch, deadline: Instant) -> Result<Process, String> {
        match timeout_at(deadline, self.machine.restart(launch)).await {
            Ok(Ok(process)) => process.ok_or_else(|| EXITED.to_owned()),
            Ok(Err(error)) => Err(error.0),
            Err(_) => Err(format!("{} did not restart in time", launch.service)),
        }
    }

    /// Says how the node is afterwards, or why it is not as it was.
    async fn roll_back(
        &self,
        transaction: &mut Transaction<'_, impl Disk>,
        cause: &str,
    ) -> Result<&'static str, String> {
        let describe = |error: Refusal| error.0;
        transaction.put_back(cause).map_err(describe)?;
        let survey = Survey::take(self.machine.disk()).map_err(describe);
        let version = match &survey {
            Ok(survey) => self.kubelet_version(&survey.launch).await,
            Err(_) => None,
        };
        let kubelet = survey.and_then(|survey| survey.effective(version.as_ref()).map_err(describe));
        let revived = async {
            let kubelet = kubelet.as_ref().map_err(Clone::clone)?;
            self.machine.reload(&kubelet.launch, &transaction.paths()).await.map_err(describe)?;
            let timeout = Duration::from_secs(transaction.open.timeout_seconds.min(3600)).max(LEAST_FOR_ROLLBACK);
            let deadline = Instant::now() + timeout;
            let process = match self.machine.service_state(&kubelet.launch).await {
                Ok(ServiceState::Running(old)) if Some(&old.instance) == transaction.open.instance.as_ref() => old,
                Ok(ServiceState::Stopped) => return Ok("The files were put back, and the kubelet is stopped"),
                _ => self.restart(&kubelet.launch, deadline).await?,
            };
            self.await_health(kubelet, &process, &[], Lease::IfReachable, deadline).await?;
            Ok("The change was undone and the kubelet is healthy")
        };
        let outcome: Result<&str, String> = revived.await;
        transaction.close(kubelet.as_ref().ok()).map_err(describe)?;
        match outcome {
            Err(_) if !transaction.open.was_healthy => {
                Ok("The change was undone; the kubelet is unhealthy, as it was before")
            }
            outcome => outcome,
        }
    }

    /// Rolls back a transaction that a dead process left open. It needs no API server.
    pub async fn recover(&self) -> Result<Option<Recovery>, Failure> {
        const INTERRUPTED: &str = "the change was interrupted";
        let Some(mut transaction) = Transaction::abandoned(self.machine.disk())? else { return Ok(None) };
        let cause = match transaction.open.step.clone() {
            Step::Applying => INTERRUPTED.to_owned(),
            Step::RollingBack { cause } => cause,
        };
        info!("rolling back a change that was left open: {cause}");
        Ok(Some(match self.roll_back(&mut transaction, &cause).await {
            Ok(_) if cause == INTERRUPTED => Recovery::Interrupted,
            outcome => Recovery::Failed(report(&cause, outcome)),
        }))
    }
}

fn report(cause: &str, rollback: Result<&str, String>) -> Failure {
    match rollback {
        Ok(state) => Failure::RolledBack(format!("{cause}. {state}; correct the NodeConfig to try again")),
        Err(fault) => Failure::RollbackFailed(format!(
            "the node needs a person: undoing a change failed, since {fault}. The change failed since {cause}"
        )),
    }
}
