//! One step of the agent: act if released, else look if anything has changed, and report.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::report::{self, Finding, INTERRUPTED, Occasion};
use super::request;
use crate::api::conditions::{Reason, api_time};
use crate::api::node_config::Rollout;
use crate::api::state::{KubeletInfo, NodeConfigState, NodeConfigStateStatus};
use crate::cluster::promptly;
use crate::files::Reads;
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::text::causes;
use crate::transaction::{Failure, Node, Recovery, Survey, Verdict};

/// How long a refusal that only a real attempt showed, such as a full disk, stands before a new one.
const BEFORE_RETRY: Duration = Duration::from_secs(60);

/// What the last finding rests on. While it holds, the agent has nothing to do.
struct Basis {
    reads: Reads,
    /// With what it was started from, if that can be read.
    kubelet: Option<(Process, Effective)>,
    /// The finding is made again then, whatever happens.
    expires: Option<Instant>,
}

pub struct Worker<M, P> {
    node: Node<M, P>,
    api: Api<NodeConfigState>,
    state: Option<NodeConfigState>,
    /// Only this agent writes the status, so its own copy is never behind the API server's.
    status: NodeConfigStateStatus,
    written: Option<NodeConfigStateStatus>,
    basis: Option<Basis>,
    recovery: Option<Recovery>,
}

impl<M: Machine, P: Probe> Worker<M, P> {
    pub fn new(node: Node<M, P>, api: Api<NodeConfigState>, recovery: Option<Recovery>) -> Self {
        Self { node, api, state: None, status: NodeConfigStateStatus::default(), written: None, basis: None, recovery }
    }

    pub fn follow(&mut self, state: Option<NodeConfigState>) {
        let identity = |state: &NodeConfigState| (state.uid(), state.metadata.generation);
        let (old, new) = (self.state.as_ref().map(identity), state.as_ref().map(identity));
        // A generation that goes back means that etcd was restored.
        if old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| old.0 != new.0 || old.1 > new.1) {
            self.written = state.as_ref().and_then(|state| state.status.clone());
            self.status = self.written.clone().unwrap_or_default();
            self.status.agent.version = env!("CARGO_PKG_VERSION").to_owned();
            self.status.agent.stopped_at = None;
        }
        if old != new {
            self.basis = None;
        }
        self.state = state;
    }

    pub async fn step(&mut self) {
        let Some(state) = self.state.clone() else { return };
        if self.recovery.is_none() {
            self.recovery = self.node.recover().await.ok().flatten();
        }
        let recovery = self.recovery.take();
        if state.spec.release > self.status.release {
            let finding = self.take_turn(&state, recovery).await;
            let refused = matches!(finding, Finding::Failed(Failure::Refused(_)));
            if !matches!(finding, Finding::Failed(Failure::Busy(_))) {
                self.note(&state, &finding, true);
            }
            let expires = Some(Instant::now() + BEFORE_RETRY);
            self.basis = self.basis.take().filter(|_| refused).map(|basis| Basis { expires, ..basis });
        } else if !self.basis_holds().await {
            let finding = self.look(&state).await;
            if !matches!(finding, Finding::Failed(Failure::Busy(_))) {
                self.note(&state, &finding, false);
            }
        }
        self.publish().await;
    }

    async fn basis_holds(&self) -> bool {
        let Some(Basis { reads, kubelet, expires }) = &self.basis else { return false };
        if reads.first_change(self.node.machine.disk()).is_some() || expires.is_some_and(|at| at < Instant::now()) {
            return false;
        }
        match kubelet {
            Some((process, files)) => self.node.machine.is_alive(process) && self.node.healthz(files).await.is_ok(),
            None => true,
        }
    }

    async fn take_turn(&mut self, state: &NodeConfigState, recovery: Option<Recovery>) -> Finding {
        let release = state.spec.release;
        match recovery {
            Some(Recovery::Failed(failure)) => return Finding::Failed(failure),
            // The change itself may be what ends the agent or the node.
            Some(Recovery::Interrupted)
                if self.status.history.iter().any(|e| e.release == release && e.message == INTERRUPTED) =>
            {
                let message = format!("{INTERRUPTED}, twice; check why the node or its agent restarts");
                return Finding::Failed(Failure::RolledBack(message));
            }
            Some(Recovery::Interrupted) => {
                report::remember(&mut self.status, release, Reason::Pending, INTERRUPTED, Timestamp::now());
                self.publish().await;
            }
            None => {}
        }
        self.note(state, &Finding::Working, false);
        let seconds = state.spec.timeout_seconds.unwrap_or(Rollout::default().timeout_seconds);
        let timeout = Duration::from_secs(seconds.unsigned_abs().into());
        let change = async { self.node.converge(&request::from(&state.spec)?, timeout).await };
        let (sent, outcome) = tokio::join!(self.send(), change);
        self.written = sent;
        match outcome {
            Ok((before, proof)) => {
                self.status.kubelet = Some(info(&proof.process, before.version.as_ref()));
                self.status.files = before.prepared.plan.owned.into_keys().collect();
                Finding::Holds(proof)
            }
            Err(failure) => {
                self.take_stock().await;
                Finding::Failed(failure)
            }
        }
    }

    async fn look(&mut self, state: &NodeConfigState) -> Finding {
        if state.spec.sources.is_empty() {
            self.take_stock().await;
            return Finding::Unmanaged;
        }
        let assessed = async {
            let assessment = self.node.assess(&request::from(&state.spec)?).await?;
            if let Verdict::Holds(_) = assessment.verdict {
                self.node.record(&assessment).await?;
            }
            Ok::<_, Failure>(assessment)
        };
        let assessment = match assessed.await {
            Ok(assessment) => assessment,
            Err(failure) => {
                self.take_stock().await;
                self.basis = self.basis.take().filter(|_| failure.reason() == Reason::Refused);
                self.basis.iter_mut().for_each(|basis| basis.expires = Some(Instant::now() + BEFORE_RETRY));
                return Finding::Failed(failure);
            }
        };
        self.status.kubelet = assessment.process.as_ref().map(|process| info(process, assessment.version.as_ref()));
        self.status.files = assessment.owned;
        let kubelet = assessment.process.zip(assessment.prepared.current);
        let expires = matches!(assessment.verdict, Verdict::NeedsRestart(_)).then(|| Instant::now() + BEFORE_RETRY);
        let lasts = kubelet.is_some() && !matches!(assessment.verdict, Verdict::Unhealthy(_));
        self.basis = lasts.then_some(Basis { reads: assessment.prepared.reads, kubelet, expires });
        match assessment.verdict {
            Verdict::Holds(proof) => Finding::Holds(proof),
            Verdict::NeedsRestart(why) => Finding::NeedsChange(why),
            Verdict::Unhealthy(fault) => Finding::Failed(Failure::Unhealthy(fault)),
        }
    }

    /// Notes the kubelet and our files as far as they can be seen, where there is no assessment.
    async fn take_stock(&mut self) {
        let machine = &self.node.machine;
        let soon = Some(Instant::now() + BEFORE_RETRY);
        self.status.kubelet = None;
        self.basis = Some(Basis { reads: Reads::default(), kubelet: None, expires: soon });
        let Ok(survey) = Survey::take(machine.disk()) else { return };
        let version = machine.kubelet_version(&survey.launch).await;
        let Ok(ServiceState::Running(process)) = machine.service_state(&survey.launch).await else {
            self.basis = None;
            return;
        };
        self.status.kubelet = Some(info(&process, version.as_ref()));
        self.status.files = survey.owned();
        let files = survey.effective(version.as_ref()).ok();
        if let Some(files) = &files {
            // What the kubelet says is remembered, so the first change need not wait for it.
            let _ = self.node.look(files, &process, &[]).await;
        }
        let expires = soon.filter(|_| files.is_none());
        self.basis = Some(Basis { reads: survey.into_reads(), kubelet: Some(process).zip(files), expires });
    }

    fn note(&mut self, state: &NodeConfigState, finding: &Finding, finishes: bool) {
        let generation = state.metadata.generation.unwrap_or_default();
        let occasion = Occasion { spec: &state.spec, generation, finishes, now: Timestamp::now() };
        let new = report::status(&self.status, finding, &occasion);
        if (new.reason(), new.message()) != (self.status.reason(), self.status.message()) {
            info!("{}: {}", new.reason().map_or("", Reason::as_str), new.message());
        }
        self.status = new;
    }

    /// Returns what the API server then has, if that is known.
    async fn send(&self) -> Option<NodeConfigStateStatus> {
        let state = self.state.as_ref()?;
        if self.written.as_ref() != Some(&self.status) {
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": state.uid()},
                {"op": "add", "path": "/status", "value": self.status},
            ]);
            let patch = Patch::Json::<()>(serde_json::from_value(patch).ok()?);
            let answer = promptly(self.api.patch_status(&state.name_any(), &PatchParams::default(), &patch)).await;
            answer.inspect_err(|error| warn!("cannot write this node's status: {}", causes(error))).ok()?;
        }
        Some(self.status.clone())
    }

    async fn publish(&mut self) {
        // Until the node has been looked at, the old status says all that is known.
        if !self.status.conditions.is_empty() {
            self.written = self.send().await;
        }
    }

    pub async fn say_goodbye(&mut self) {
        self.status.agent.stopped_at = Some(api_time(Timestamp::now()));
        self.publish().await;
    }
}

fn info(process: &Process, version: Option<&impl ToString>) -> KubeletInfo {
    KubeletInfo {
        version: version.map(ToString::to_string),
        pid: process.pid.into(),
        instance: process.instance.clone(),
    }
}
