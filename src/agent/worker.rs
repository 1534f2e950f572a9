//! One step of the agent: act if released, else look if anything has changed, and report.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::inventory;
use super::report::{self, Finding, INTERRUPTED, Occasion};
use super::request::Requests;
use super::volumes::VolumeWatch;
use super::watch::Watched;
use crate::api::conditions::{MAX_MESSAGE, Reason, api_time};
use crate::api::state::{Cause, KubeletInfo, NodeConfigState, NodeConfigStateStatus};
use crate::apply::{self, Failure, NodeReconciler, Recovery, Watch};
use crate::error::refusal;
use crate::files::Reads;
use crate::fleet::{Member, upgrade};
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;
use crate::plan::check::Subject;
use crate::plan::{ApplyOptions, Need, Plan};
use crate::text::{one_line, sha256};

/// How long a refusal that only a real attempt showed, such as a full disk, stands before a new one.
const BEFORE_RETRY: Duration = Duration::from_secs(60);
/// How often the Node is read while a cloud controller has yet to initialize it.
const BETWEEN_NODE_READS: Duration = Duration::from_secs(15);
/// And while expressions rest on it. A resize restarts the agent, or the kubelet, and so is seen at once.
const BETWEEN_EVALUATIONS: Duration = Duration::from_secs(300);
/// And how often a host is looked at that the next version would not run on.
const BETWEEN_LOOKS_AT_THE_HOST: Duration = Duration::from_secs(3600);
/// How long a turn may plan before it says that it has begun, and the pause before a status is sent again.
const BEFORE_REPORTING: Duration = Duration::from_secs(10);

const NOT_RUNNING: &str = "its kubelet is down, or its files cannot be read; see its NodeConfigState";

/// Where a status goes: the API server, or in tests a variable.
pub trait StatusSink {
    async fn put(&self, state: &NodeConfigState, status: &NodeConfigStateStatus) -> Result<(), String>;
}

/// What the last finding rests on. While it holds, the agent has nothing to do.
struct CachedObservation {
    reads: Reads,
    /// With what it was started from, if that can be read.
    kubelet: Option<(Process, Effective)>,
    services: Vec<Process>,
    rechecks: Vec<Subject>,
    /// The finding is made again then, whatever happens.
    expires: Option<Instant>,
}

pub struct Worker<M, P, S> {
    pub node: NodeReconciler<M, P>,
    sink: S,
    state: Option<NodeConfigState>,
    /// Only this agent writes the status, so its own copy is never behind the API server's.
    status: NodeConfigStateStatus,
    written: Option<NodeConfigStateStatus>,
    cached: Option<CachedObservation>,
    /// Whether the journal may hold a verdict, which is to stay there until the API server has it.
    has_a_verdict: bool,
    wants_a_look: bool,
    requests: Requests,
    volumes: VolumeWatch,
    watched: Option<Watched>,
    only_observes: bool,
    pod: Option<String>,
    /// The inventory's digest and the generation that `upgrade_obstacles` are of.
    judged: Option<(String, Option<i64>)>,
}

impl<M: Machine, P: Probe, S: StatusSink> Worker<M, P, S> {
    pub fn new(node: NodeReconciler<M, P>, sink: S) -> Self {
        Self {
            node,
            sink,
            state: None,
            status: NodeConfigStateStatus::default(),
            written: None,
            cached: None,
            has_a_verdict: false,
            wants_a_look: false,
            requests: Requests::default(),
            volumes: VolumeWatch::new(),
            watched: None,
            only_observes: false,
            pod: None,
            judged: None,
        }
    }

    /// It then writes nothing on the node, and refuses every NodeConfig.
    pub fn only_observing(self, only_observes: bool) -> Self {
        Self { only_observes, ..self }
    }

    pub fn in_pod(self, pod: Option<String>) -> Self {
        Self { pod, ..self }
    }

    pub fn follow(&mut self, state: Option<NodeConfigState>) {
        let identity = |state: &NodeConfigState| (state.uid(), state.metadata.generation);
        let (old, new) = (self.state.as_ref().map(identity), state.as_ref().map(identity));
        // A generation that goes back means that etcd was restored.
        if old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| old.0 != new.0 || old.1 > new.1) {
            self.written = state.as_ref().and_then(|state| state.status.clone());
            self.status = self.written.clone().unwrap_or_default();
            report::fill_in_causes(&mut self.status);
            self.status.agent.version = env!("CARGO_PKG_VERSION").to_owned();
            self.status.agent.stopped_at = None;
            (self.status.new_pod, self.status.watched_until, self.watched) = (None, None, None);
            self.judged = None;
            self.status.agent.pod.clone_from(&self.pod);
        }
        if old != new {
            self.cached = None;
        }
        self.state = state;
    }

    pub async fn step(&mut self) {
        let note = if self.only_observes { None } else { self.node.unreported_verdict().await.ok().flatten() };
        let Some(state) = self.state.clone() else { return };
        // One that this process has taken in already is in its status.
        let note = note.filter(|_| !std::mem::replace(&mut self.has_a_verdict, true));
        let (recovery, uid) = (note.clone().map(|note| note.recovery), state.uid().unwrap_or_default());
        let is_ours = note.as_ref().and_then(|note| note.turn.as_ref()?.split_once('/')).is_some_and(|it| it.0 == uid);
        if state.spec.release > self.status.release {
            self.shed_outlived_settings().await;
            self.node.turn = Some(format!("{uid}/{}", state.spec.release));
            let is_of_this_turn = note.is_some_and(|note| note.turn.is_none() || note.turn == self.node.turn);
            let finding = Box::pin(self.take_turn(&state, recovery.filter(|_| is_of_this_turn))).await;
            self.node.turn = None;
            self.has_a_verdict |=
                matches!(finding, Finding::Failed(Failure::RolledBack(_) | Failure::RollbackFailed(_)));
            let is_busy = matches!(finding, Finding::Failed(Failure::Busy(_)));
            if !is_busy {
                self.note(&state, &finding, true);
            }
            self.wants_a_look = self.cached.is_none() && !is_busy;
        } else if let Some(Recovery::RollbackFailed(message)) = recovery {
            self.note(&state, &Finding::Failed(Failure::RollbackFailed(message)), false);
        } else if let Some(Recovery::RolledBack(message)) = recovery.filter(|_| is_ours) {
            // The guard has undone a change after its commit.
            (self.cached, self.watched, self.wants_a_look) = (None, None, true);
            self.note(&state, &Finding::Failed(Failure::RolledBack(message)), false);
        } else if let Some(failure) = Box::pin(self.undo_harm(&state)).await {
            (self.cached, self.watched, self.wants_a_look, self.has_a_verdict) = (None, None, true, true);
            self.note(&state, &Finding::Failed(failure), false);
        } else if !self.cache_holds().await {
            self.shed_outlived_settings().await;
            let finding = match Box::pin(self.look(&state)).await {
                Finding::Failed(Failure::Busy(why)) => Finding::Failed(Failure::Unhealthy(why)),
                finding => finding,
            };
            let finding = self.minding_an_upgrade(finding);
            self.note(&state, &finding, false);
        }
        match self.cached.as_ref().and_then(|cached| cached.kubelet.as_ref()) {
            _ if state.spec.sources.is_empty() => self.status.volume_failures.clear(),
            Some((_, kubelet)) => self.volumes.update(&self.node, kubelet, &mut self.status).await,
            None => {}
        }
        self.note_upgrade_obstacles(&state);
        self.publish().await;
        if self.written.as_ref() == Some(&self.status) && std::mem::take(&mut self.has_a_verdict) {
            self.node.forget_verdict();
        }
    }

    /// For where the host does not do that by itself, as on Windows.
    async fn shed_outlived_settings(&self) {
        if !self.only_observes {
            Box::pin(self.node.shed_outlived_settings()).await.unwrap_or_else(|failure| warn!("{failure}"));
        }
    }

    /// What is amiss during an upgrade is nobody's fault and no cause for a repair. A failure that stands still does.
    fn minding_an_upgrade(&mut self, finding: Finding) -> Finding {
        let upgrade = match &finding {
            _ if self.status.reason().is_some_and(Reason::is_failure) => None,
            Finding::Failed(Failure::Unhealthy(_)) => {
                self.node.upgrade_under_way().or_else(|| self.node.upgrade_just_made())
            }
            Finding::Failed(_) | Finding::NeedsChange { .. } | Finding::Recomputed(_) => self.node.upgrade_under_way(),
            Finding::Working | Finding::Unmanaged | Finding::Holds(_) => None,
        };
        self.cached.take_if(|_| upgrade.is_some());
        upgrade.map_or(finding, Finding::Failed)
    }

    /// Takes the last change back if the cluster shows harm that it explains. That needs no turn, since the kubelet is
    /// about to evict pods.
    async fn undo_harm(&mut self, state: &NodeConfigState) -> Option<Failure> {
        let watched = self.watched.as_mut()?;
        let harm = watched.harm(&self.node).await.filter(|_| self.node.watch().as_ref() == Some(&watched.watch))?;
        self.node.upgrade_under_way().map_or(Some(()), |_| None)?;
        self.node.turn.clone_from(&watched.watch.change.turn);
        let failure = self.node.take_back(&watched.watch, &harm, &ApplyOptions::from(&state.spec)).await;
        self.node.turn = None;
        Some(failure).filter(|failure| !matches!(failure, Failure::Busy(_)))
    }

    /// Whether the last step changed the node, so that the next should follow at once.
    pub fn wants_a_look(&mut self) -> bool {
        std::mem::take(&mut self.wants_a_look)
    }

    /// The directories and the processes in which a change would make another step worth while.
    pub fn interests(&self) -> Option<(BTreeSet<String>, Vec<Process>)> {
        let CachedObservation { reads, kubelet, services, .. } = self.cached.as_ref()?;
        let processes = kubelet.iter().map(|(process, _)| process).chain(services).cloned().collect();
        Some((reads.directories(self.node.machine.disk()), processes))
    }

    async fn cache_holds(&self) -> bool {
        let Some(CachedObservation { reads, kubelet, services, rechecks, expires }) = &self.cached else {
            return false;
        };
        if reads.first_change(self.node.machine.disk()).is_some() || expires.is_some_and(|at| at < Instant::now()) {
            return false;
        }
        let Some((process, files)) = kubelet else { return true };
        let mut holds = services.iter().chain([process]).all(|process| self.node.machine.is_alive(process))
            && self.node.healthz(files).await.is_ok();
        for subject in rechecks {
            holds = holds && self.node.see(subject, files, process).await.is_ok();
        }
        holds
    }

    async fn take_turn(&mut self, state: &NodeConfigState, recovery: Option<Recovery>) -> Finding {
        let release = state.spec.release;
        self.cached = None;
        if self.only_observes {
            return self.look(state).await;
        }
        let was_interrupted = recovery == Some(Recovery::Interrupted);
        match recovery {
            Some(Recovery::RolledBack(message)) => return Finding::Failed(Failure::RolledBack(message)),
            Some(Recovery::RollbackFailed(message)) => return Finding::Failed(Failure::RollbackFailed(message)),
            // The change itself may be what ends the agent or the node.
            Some(Recovery::Interrupted)
                if self
                    .status
                    .history
                    .iter()
                    .any(|it| it.release == release && it.cause == Some(Cause::Interrupted)) =>
            {
                let message = format!("{INTERRUPTED}, twice; check why the node or its agent restarts");
                return Finding::Failed(Failure::RolledBack(message));
            }
            Some(Recovery::Interrupted) => {
                report::remember(
                    &mut self.status,
                    release,
                    (Reason::Pending, Some(Cause::Interrupted)),
                    INTERRUPTED,
                    Timestamp::now(),
                );
                self.publish().await;
            }
            None => {}
        }
        if let Some(upgrade) = self.node.upgrade_under_way() {
            // Checks that fail now are not to count against the last change.
            (self.watched, self.status.watched_until) = (None, None);
            return Finding::Failed(upgrade);
        }
        self.note(state, &Finding::Working, false);
        let options = ApplyOptions::from(&state.spec);
        let watch =
            self.watched.as_ref().map(|it| it.watch.clone()).or_else(|| self.node.watch().filter(|_| was_interrupted));
        let change = async {
            match watch.zip(state.spec.turn.undo.as_ref()) {
                Some((watch, harm)) => Err(self.node.take_back(&watch, harm, &options).await),
                None => self.node.converge(&self.requests.of(&state.spec, &self.node.probe).await?, &options).await,
            }
        };
        let (sent, outcome) = self.while_reporting(state, Box::pin(change)).await;
        self.written = sent;
        if !matches!(outcome, Err(Failure::Busy(_))) {
            let is_this_turns = |watch: &Watch| watch.change.turn == self.node.turn;
            let earlier = self.watched.take().map(|it| it.watch);
            let watch = self.node.watch().filter(|watch| is_this_turns(watch) || earlier.as_ref() == Some(watch));
            self.watched = watch.filter(|_| outcome.is_ok()).map(Watched::of);
            self.status.watched_until = self.watched.as_ref().map(Watched::until);
        }
        match outcome {
            Ok((plan, proof)) => {
                let (files, version) = (&plan.kubelet.files, plan.kubelet.version.as_ref());
                self.status.kubelet = Some(info(&files.target.launch, &proof.process, version));
                self.status.warnings = warnings(&plan);
                if !plan.checks.is_empty() {
                    self.status.unchecked = proof.unchecked.iter().map(|it| one_line(it, MAX_MESSAGE)).collect();
                }
                let sides = [&files.target, &files.beneath];
                (self.status.inventory, _) =
                    inventory::take(&self.node, sides, &proof.process, &plan.after.intent, version).await;
                self.status.files = plan.after.files.into_keys().collect();
                Finding::Holds(proof)
            }
            Err(failure) => self.failed(failure).await,
        }
    }

    /// Runs the change, and meanwhile keeps the status that says so in step with the new pod that it waits for. Returns
    /// what the API server then has, if that is known.
    async fn while_reporting<T>(
        &self,
        state: &NodeConfigState,
        change: impl Future<Output = T>,
    ) -> (Option<NodeConfigStateStatus>, T) {
        self.node.wanted_pod.send_replace(None);
        let (mut wanted, (done, mut has_ended)) = (self.node.wanted_pod.subscribe(), oneshot::channel::<()>());
        let report = async {
            let mut written = self.written.clone();
            // One write can say both that the change is under way and which pod it needs.
            let mut is_time = state.spec.turn.new_pod.is_none();
            loop {
                if is_time {
                    let status =
                        NodeConfigStateStatus { new_pod: wanted.borrow_and_update().clone(), ..self.status.clone() };
                    // A write is never cut short, or it could overtake the next.
                    written = self.send(status, written.as_ref()).await;
                }
                let is_behind = !is_time || written.is_none();
                tokio::select! {
                    biased;
                    _ = &mut has_ended => return written,
                    _ = wanted.changed() => {}
                    () = sleep(BEFORE_REPORTING), if is_behind => {}
                }
                is_time = true;
            }
        };
        let change = async {
            let _done = done;
            change.await
        };
        tokio::join!(report, change)
    }

    /// Only a refusal stands for a while. After any other failure the node is looked at again.
    async fn failed(&mut self, failure: Failure) -> Finding {
        self.take_stock().await;
        let (cached, expires) = (self.cached.take(), Some(Instant::now() + BEFORE_RETRY));
        self.cached = cached
            .filter(|_| matches!(failure.reason(), Reason::Refused | Reason::NotComputed))
            .map(|cached| CachedObservation { expires, ..cached });
        Finding::Failed(failure)
    }

    async fn look(&mut self, state: &NodeConfigState) -> Finding {
        if state.spec.sources.is_empty() || self.only_observes {
            self.take_stock().await;
            self.status.warnings.clear();
            self.status.unchecked.clear();
            return match state.spec.sources.iter().all(|source| source.leaving) {
                true => Finding::Unmanaged,
                false => Finding::Failed(refusal!("its agent only observes; run that without --observe-only").into()),
            };
        }
        let planned = async {
            let request = self.requests.of(&state.spec, &self.node.probe).await?;
            let plan = self.node.plan(&request, &ApplyOptions::from(&state.spec)).await?;
            if plan.proof.is_some() {
                Box::pin(self.node.execute(&plan)).await?;
            }
            Ok::<_, Failure>(plan)
        };
        match planned.await {
            Ok(plan) => self.take_in(plan, !state.spec.kubelet.computed.is_empty()).await,
            Err(failure) => self.failed(failure).await,
        }
    }

    /// Notes what a plan says of the node, outside a turn.
    async fn take_in(&mut self, plan: Plan, is_computed: bool) -> Finding {
        let (kubelet, version) = (&plan.kubelet, plan.kubelet.version.as_ref());
        self.status.kubelet = kubelet.process.as_ref().map(|process| info(&kubelet.present().launch, process, version));
        self.status.files = plan.before.files.keys().cloned().collect();
        self.status.warnings = warnings(&plan);
        let pause;
        (self.status.inventory, pause) = match kubelet.process.as_ref().zip(kubelet.current.as_ref()) {
            Some((process, now)) => {
                inventory::take(&self.node, [now, &kubelet.files.beneath], process, &plan.after.intent, version).await
            }
            None => (inventory::lacking(NOT_RUNNING), None),
        };
        let finding = match (plan.proof.clone(), plan.unhealthy()) {
            (Some(proof), _) => Finding::Holds(proof),
            _ if kubelet.is_healthy && self.status.reason() == Some(Reason::RollbackFailed) => {
                let message = "a change failed, and the kubelet is now healthy again without it; see the node's history, \
                               and edit the NodeConfig to try again";
                Finding::Failed(Failure::RolledBack(message.to_owned()))
            }
            (_, Some(fault)) => Finding::Failed(Failure::Unhealthy(fault.clone())),
            _ if is_computed && plan.is_for_other_settings() => Finding::Recomputed(plan.why()),
            _ => Finding::NeedsChange {
                why: plan.why(),
                is_for_an_upgrade: plan.restarts() && plan.corrects_an_earlier_release(self.node.machine.disk()),
            },
        };
        let lifetime = match &plan.proof {
            Some(proof) => proof.provider_not_ready.as_ref().map(|_| BETWEEN_NODE_READS),
            None => (plan.need >= Need::Change).then_some(BEFORE_RETRY),
        };
        let lifetime = [lifetime, pause, is_computed.then_some(BETWEEN_EVALUATIONS), self.node.until_asked_again()]
            .into_iter()
            .flatten()
            .min();
        let is_unhealthy = plan.unhealthy().is_some();
        let (services, rechecks) = plan.proof.map(|proof| (proof.services, plan.rechecks)).unwrap_or_default();
        let kubelet = plan.kubelet.process.zip(plan.kubelet.current).filter(|_| !is_unhealthy);
        let (reads, expires) = (plan.reads, lifetime.map(|lifetime| Instant::now() + lifetime));
        self.cached = kubelet.is_some().then_some(CachedObservation { reads, kubelet, services, rechecks, expires });
        finding
    }

    /// Notes the kubelet and our files as far as they can be seen, where there is no plan.
    async fn take_stock(&mut self) {
        let machine = &self.node.machine;
        (self.status.kubelet, self.cached) = (None, None);
        let snapshot = apply::snapshot(machine.disk());
        self.status.inventory =
            inventory::lacking(&snapshot.as_ref().err().map_or(NOT_RUNNING.to_owned(), ToString::to_string));
        let Ok(snapshot) = snapshot else { return };
        let version = machine.kubelet_version(&snapshot.launch).await;
        let Ok(ServiceState::Running(process)) = machine.service_state(&snapshot.launch).await else { return };
        self.status.kubelet = Some(info(&snapshot.launch, &process, version.as_ref()));
        self.status.files = snapshot.record.files.keys().cloned().collect();
        let files = snapshot.effective(version.as_ref());
        let pause;
        (self.status.inventory, pause) = match (&files, &snapshot.original(version.as_ref())) {
            (Ok(now), Ok(own)) => {
                inventory::take(&self.node, [now, own], &process, &snapshot.record.intent, version.as_ref()).await
            }
            (Err(fault), _) | (_, Err(fault)) => (inventory::lacking(&fault.to_string()), None),
        };
        let files = files.ok();
        let expires = pause.or(files.is_none().then_some(BEFORE_RETRY)).map(|pause| Instant::now() + pause);
        self.cached = Some(CachedObservation {
            reads: snapshot.into_reads(),
            kubelet: Some(process).zip(files),
            services: Vec::new(),
            rechecks: Vec::new(),
            expires,
        });
    }

    /// They stand while the kubelet is down.
    fn note_upgrade_obstacles(&mut self, state: &NodeConfigState) {
        let basis = (sha256(self.status.inventory.as_bytes()), state.metadata.generation);
        if self.judged.replace(basis.clone()) == Some(basis) {
            return;
        }
        let member = Member { spec: state.spec.clone(), inventory: self.status.inventory.clone(), ..Member::default() };
        if let Ok(node) = upgrade::Node::of(&member) {
            self.status.upgrade_obstacles =
                node.obstacles_to_the_next().iter().take(10).map(|it| one_line(it, 100)).collect();
        }
        // Nothing tells of a new runtime or of swap that is turned off.
        let soon = Instant::now() + BETWEEN_LOOKS_AT_THE_HOST;
        for cached in
            self.cached.iter_mut().filter(|_| self.status.upgrade_obstacles.iter().any(|it| it.starts_with("host.")))
        {
            (cached.expires, self.judged) = (Some(cached.expires.map_or(soon, |at| at.min(soon))), None);
        }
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
    async fn send(
        &self,
        status: NodeConfigStateStatus,
        written: Option<&NodeConfigStateStatus>,
    ) -> Option<NodeConfigStateStatus> {
        let state = self.state.as_ref()?;
        if written != Some(&status) {
            let answer = self.sink.put(state, &status).await;
            answer.inspect_err(|error| warn!("cannot write this node's status: {error}")).ok()?;
        }
        Some(status)
    }

    async fn publish(&mut self) {
        // Until the node has been looked at, the old status says all that is known.
        if !self.status.conditions.is_empty() {
            self.written = self.send(self.status.clone(), self.written.as_ref()).await;
        }
    }

    pub async fn say_goodbye(&mut self) {
        self.status.agent.stopped_at = Some(api_time(Timestamp::now()));
        self.publish().await;
    }
}

fn warnings(plan: &Plan) -> Vec<String> {
    plan.warnings.iter().take(10).map(|warning| one_line(&plan.secrets.hide(warning), MAX_MESSAGE)).collect()
}

fn info(launch: &Launch, process: &Process, version: Option<&impl ToString>) -> KubeletInfo {
    let words = if launch.embedding.is_some() { launch.words() } else { process.argv.clone() };
    KubeletInfo {
        version: version.map(ToString::to_string),
        pid: process.pid.into(),
        instance: process.instance.clone(),
        cloud_provider: launch.provider(&CommandLine::parse(&words)),
    }
}
