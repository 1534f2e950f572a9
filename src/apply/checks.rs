//! Runs a plan's checks. A check passes, fails, or cannot tell yet. The last is tried again, and is never a pass.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::NodeReconciler;
use super::executor::Run;
use super::kubelet::Lease;
use crate::api::state::SettingEvidence;
use crate::error::Error;
use crate::files::Files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence;
use crate::plan::check::{Caller, Check, Deadline, FileCheck, Proof, Subject, extend_once};
use crate::plan::services::Companion;
use crate::workloads::health::{Baseline, Progress, Trouble};
use crate::workloads::new_pod::Outcome;

/// On a small node, every probe takes CPU from the kubelet that it waits for.
pub const POLL: Duration = Duration::from_millis(150);
/// A service has no health page that we know of, so it must outlive the errors of its start.
const TO_SETTLE: Duration = Duration::from_secs(3);
/// How long `/healthz` may fail while a kubelet is to stay up.
const HEALTHZ_TIMEOUT: Duration = Duration::from_secs(5);

const NEW_POD: &str = "newPod";

/// Why a step or a check failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("the kubelet exited")]
    Exited,
    /// What was still wrong when time ran out.
    #[error("{0}")]
    Late(String),
    #[error("{0}")]
    Failed(String),
    /// What a new pod could do before the change, and cannot now.
    #[error("{0}")]
    Lost(String),
    /// Why a check could not be made, which says nothing against the change.
    #[error("{0}")]
    Unproven(String),
}

impl From<Error> for VerifyError {
    fn from(refusal: Error) -> Self {
        Self::Failed(refusal.to_string())
    }
}

/// Asks until the answer is good, the process has gone, or time is up. It always asks once.
pub async fn until<T>(
    is_alive: impl Fn() -> bool,
    deadline: Instant,
    ask: impl AsyncFn() -> Result<T, String>,
) -> Result<T, VerifyError> {
    at_intervals(POLL, is_alive, deadline, ask).await
}

pub async fn at_intervals<T>(
    mut pause: Duration,
    is_alive: impl Fn() -> bool,
    deadline: Instant,
    ask: impl AsyncFn() -> Result<T, String>,
) -> Result<T, VerifyError> {
    let mut fault = match ask().await {
        Ok(answer) => return Ok(answer),
        Err(fault) => fault,
    };
    let patient_after = Instant::now() + Duration::from_secs(10);
    while is_alive() {
        let again = async {
            sleep(pause).await;
            ask().await
        };
        match timeout_at(deadline, again).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(newer)) => fault = newer,
            Err(_) => return Err(VerifyError::Late(fault)),
        }
        if Instant::now() > patient_after {
            pause = pause.max(Duration::from_millis(500));
        }
    }
    Err(VerifyError::Exited)
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// Adds the evidence to the run's proof.
    pub(super) async fn verify(&self, check: &Check, run: &mut Run<'_>) -> Result<(), VerifyError> {
        let mut proof = run.proof.clone().ok_or(VerifyError::Exited)?;
        let (kubelet, process, began) = (run.kubelet, proof.process.clone(), Instant::now());
        let deadline = match check.deadline {
            Deadline::Now => began,
            Deadline::Within(span) => run.deadline.min(began + span),
            Deadline::Timeout(extra) => run.deadline + extra,
        };
        let alive = || self.machine.is_alive(&process);
        let outcome = async {
            match &check.subject {
                Subject::Kubelet(settings) => {
                    let (health, seen) =
                        self.await_health(kubelet, &process, settings, Lease::Required, deadline).await?;
                    let found = evidence::prove(settings, kubelet, &seen).map_err(VerifyError::Failed)?;
                    proof.health = health;
                    // What an earlier round found may have been weaker.
                    proof.settings = found;
                }
                Subject::StaysUp(span) => {
                    self.stays_up(kubelet, &process, *span).await?;
                    run.deadline += *span;
                }
                Subject::Service { service, before } => self.runs_on(service, before.as_ref(), run, &mut proof).await?,
                Subject::Runs(service) => extend_once(&mut proof.services, self.settled(service, None, run).await?),
                Subject::Runtime { before } => {
                    let ask = async || match self.machine.runtime(&kubelet.runtime_endpoint()).await {
                        Ok(now) => now.loss(before).map_or(Ok(()), Err),
                        Err(why) => Err(format!("the container runtime does not serve CRI: {why}")),
                    };
                    at_intervals(2 * POLL, alive, deadline, ask).await?;
                }
                Subject::Connection(caller) => until(alive, deadline, async || self.connects(*caller).await).await?,
                Subject::Workloads { before, quiet_after } => {
                    let quiet_from = quiet_after.map(|span| began + span);
                    let ask = async || self.pods_are_well(kubelet, &process, before, quiet_from).await;
                    until(alive, deadline, ask).await?.map_err(VerifyError::Failed)?;
                    self.cache.borrow_mut().pages.workloads = before.evidence();
                    extend_once(&mut proof.health, before.evidence());
                }
                Subject::NewPod { before } => {
                    let ended = async {
                        while alive() {
                            sleep(3 * POLL).await;
                        }
                    };
                    let after = tokio::select! {
                        after = self.run_a_new_pod(kubelet, deadline) => after,
                        () = ended => return Err(VerifyError::Exited),
                    };
                    after.loss(before).map_or(Ok(()), |loss| Err(VerifyError::Lost(loss)))?;
                    match after {
                        Outcome::Refused(why) | Outcome::Unseen(why) => {
                            return Err(VerifyError::Unproven(format!("no new pod was seen: {why}")));
                        }
                        Outcome::NoRoom => proof.unchecked = after.unchecked(),
                        _ => {
                            extend_once(&mut self.cache.borrow_mut().pages.workloads, [NEW_POD]);
                            proof.health.push(NEW_POD);
                        }
                    }
                }
                Subject::Effect(_) | Subject::Paths(_) | Subject::File(_) | Subject::Content { .. } => {
                    let found =
                        until(alive, deadline, async || self.see(&check.subject, kubelet, &process).await).await?;
                    found.into_iter().for_each(|evidence| proof.add(evidence));
                }
            }
            alive().then_some(()).ok_or(VerifyError::Exited)
        };
        match (outcome.await, check.deadline) {
            (Err(VerifyError::Late(fault)), Deadline::Now | Deadline::Within(_)) => Err(VerifyError::Failed(fault)),
            (outcome, _) => outcome.map(|()| run.proof = Some(proof)),
        }
    }

    /// One look at a subject that needs no waiting and nothing of a change.
    pub async fn see(
        &self,
        subject: &Subject,
        kubelet: &Effective,
        process: &Process,
    ) -> Result<Vec<SettingEvidence>, String> {
        match subject {
            Subject::Effect(effect) if self.machine.has_effect(*effect, Some(process)).await => Ok(Vec::new()),
            Subject::Effect(effect) => Err(effect.fault()),
            Subject::Paths(paths) => {
                let views = self.mount_views(&kubelet.launch, Some(process), paths, false).await;
                let views = views.map_err(|fault| fault.to_string())?;
                paths.iter().map(|setting| views.prove(setting)).collect()
            }
            Subject::File(FileCheck { path, words, evidence, fault }) => {
                let found = self.machine.disk().read_text(path).map_err(|fault| fault.to_string())?;
                let has_them = |text: String| words.iter().all(|it| it.split_whitespace().eq(text.split_whitespace()));
                found.is_some_and(has_them).then(|| Vec::from_iter(evidence.clone())).ok_or_else(|| fault.clone())
            }
            Subject::Content { path, content, mode, evidence } => {
                let disk = self.machine.disk();
                let has_it = disk.read(path).is_ok_and(|now| now.as_deref() == Some(&*content.0))
                    && disk.mode(path).zip(*mode).is_none_or(|(now, wanted)| now == wanted);
                let fault = || format!("{}: something changed it at once; find what else writes it", evidence.name);
                has_it.then(|| vec![evidence.clone()]).ok_or_else(fault)
            }
            _ => Err("only a change can check that".to_owned()),
        }
    }

    async fn connects(&self, caller: Caller) -> Result<(), String> {
        let Err(why) = Box::pin(self.probe.connects(&self.machine, caller)).await else { return Ok(()) };
        // It is no outage while the connection that we have still works.
        if self.probe.lease_renewed().await.is_err() {
            self.lost_the_api.set(true);
        }
        Err(format!("the node can open no new connection to the API server: {why}"))
    }

    /// The service's process, which must still be the one that the change started, or else the one `before`.
    async fn settled(
        &self,
        name: &str,
        before: Option<&Process>,
        run: &Run<'_>,
    ) -> Result<Option<Process>, VerifyError> {
        let started = run.started.get(name);
        if let Some((_, at)) = started {
            sleep_until(*at + TO_SETTLE).await;
        }
        if started.map(|(process, _)| process).or(before).is_some_and(|first| !self.machine.is_alive(first)) {
            return Err(VerifyError::Failed(format!("services.{name}: exited; see its log on the node")));
        }
        Ok(self.machine.process_of(name).await?)
    }

    async fn runs_on(
        &self,
        service: &Companion,
        before: Option<&Process>,
        run: &Run<'_>,
        proof: &mut Proof,
    ) -> Result<(), VerifyError> {
        let process = self.settled(&service.name, before, run).await?;
        proof.add(service.prove(process.as_ref(), self.machine.disk()).map_err(VerifyError::Failed)?);
        extend_once(&mut proof.services, process);
        Ok(())
    }

    /// The outer error may yet pass, and the inner one will not.
    async fn pods_are_well(
        &self,
        kubelet: &Effective,
        process: &Process,
        baseline: &Baseline,
        quiet_from: Option<Instant>,
    ) -> Result<Result<(), String>, String> {
        let has_nothing_to_post = quiet_from.is_some_and(|from| Instant::now() > from);
        let probes =
            async { if baseline.has_probes() { self.page(kubelet, "/metrics/probes").await } else { Ok(None) } };
        let (metrics, probes) = tokio::try_join!(self.page(kubelet, "/metrics"), probes)?;
        let now = self.workloads().await.inspect_err(|_| self.lost_the_api.set(true))?.unwrap_or_default();
        match baseline.check(
            &now,
            &Progress { metrics, probes, has_nothing_to_post },
            process.started.try_into().unwrap_or_default(),
        ) {
            Ok(()) => Ok(Ok(())),
            Err(Trouble::ForGood(why)) => Ok(Err(why)),
            Err(Trouble::NotYet(why)) => {
                // These pages are costly, and a kubelet that is taking up its pods has enough to do.
                sleep(2 * POLL).await;
                Err(why)
            }
        }
    }

    async fn stays_up(&self, kubelet: &Effective, process: &Process, span: Duration) -> Result<(), VerifyError> {
        let (end, alive) = (Instant::now() + span, || self.machine.is_alive(process));
        while Instant::now() < end {
            sleep(end.saturating_duration_since(Instant::now()).min(3 * POLL)).await;
            if !alive() {
                return Err(VerifyError::Exited);
            }
            match until(alive, Instant::now() + HEALTHZ_TIMEOUT, async || self.healthz(kubelet).await).await {
                Err(VerifyError::Late(fault)) => return Err(VerifyError::Failed(fault)),
                answer => answer?,
            };
        }
        Ok(())
    }
}
