//! Gathers the evidence that a running kubelet is healthy and has its settings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::debug;

use super::companions::Running;
use super::{Node, Prepared};
use crate::api::state::SettingEvidence;
use crate::cloud::Lack;
use crate::files::{self, Files};
use crate::host::machine::{Machine, Process};
use crate::host::probe::{Answer, Probe};
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::effects::{self, Effect};
use crate::kubelet::evidence::{self, Known, Seen};
use crate::kubelet::settings::Setting;
use crate::kubelet::version::KubeletVersion;
use crate::preflight::View;
use crate::refusal::Refusal;
use crate::workloads::health::{Baseline, Progress, Trouble, posts_only_changes};

/// On a small node, every probe takes CPU from the kubelet that it waits for.
const POLL: Duration = Duration::from_millis(150);
/// For the container manager, which is cheap to ask and comes last, so that any delay is added to the change.
const QUICK_POLL: Duration = Duration::from_millis(40);
/// How long after its container manager a kubelet may take to set its other features up.
pub const FOR_EFFECTS: Duration = Duration::from_secs(30);
/// How long a kubelet may fail to know us before its pages count as closed, and how long that then stands.
const TO_AUTHENTICATE: Duration = Duration::from_secs(8);
const UNKNOWN_FOR: Duration = Duration::from_secs(300);

/// Why a kubelet did not prove itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    #[error("the kubelet exited")]
    Exited,
    /// What was still wrong when time ran out.
    #[error("{0}")]
    Late(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.0)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Proof {
    pub pid: u32,
    #[serde(skip)]
    pub process: Process,
    pub health: Vec<&'static str>,
    pub settings: Vec<SettingEvidence>,
    /// Undeclared settings that somebody has changed in the files, and the kubelet has not loaded.
    pub unloaded: Vec<String>,
    #[serde(skip)]
    pub companions: Vec<Process>,
    /// Set where the cloud provider is configured and not in effect.
    #[serde(skip)]
    pub lack: Option<Lack>,
}

impl Proof {
    pub(super) fn new(process: Process, health: Vec<&'static str>, settings: Vec<SettingEvidence>) -> Self {
        Self { pid: process.pid, process, health, settings, unloaded: Vec::new(), companions: Vec::new(), lack: None }
    }

    pub(super) fn add(&mut self, companions: Vec<Running>) {
        for Running { process, evidence } in companions {
            self.companions.push(process);
            self.settings.push(evidence);
        }
    }
}

/// What one run of the kubelet has said of itself. It never changes its mind, so it is asked once.
#[derive(Clone, Default)]
pub struct Pages {
    instance: String,
    configz: Option<Map<String, Value>>,
    gates: BTreeMap<String, bool>,
    /// The evidence that it took up its workloads, which only a change gathers.
    workloads: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Required,
    /// A rollback must not depend on the API server.
    Ignored,
}

/// Asks until the answer is good, the process has gone, or time is up. It always asks once.
async fn until<T>(
    is_alive: impl Fn() -> bool,
    deadline: Instant,
    ask: impl AsyncFn() -> Result<T, String>,
) -> Result<T, Setback> {
    at_intervals(POLL, is_alive, deadline, ask).await
}

async fn at_intervals<T>(
    mut pause: Duration,
    is_alive: impl Fn() -> bool,
    deadline: Instant,
    ask: impl AsyncFn() -> Result<T, String>,
) -> Result<T, Setback> {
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
            Err(_) => return Err(Setback::Late(fault)),
        }
        if Instant::now() > patient_after {
            pause = Duration::from_millis(500);
        }
    }
    Err(Setback::Exited)
}

impl<M: Machine, P: Probe> Node<M, P> {
    async fn page(&self, kubelet: &Effective, path: &str) -> Result<Option<String>, String> {
        let began = Instant::now();
        // Without its webhook it knows no token, and that will not pass.
        let is_settled = kubelet.get(&["authentication", "webhook", "enabled"]) == Some(&Value::Bool(false));
        loop {
            match self.probe.page(self.machine.disk(), kubelet, path).await {
                Answer::Body(body) => {
                    debug!("read {path}");
                    self.unknown_since.set(None);
                    return Ok(Some(body));
                }
                Answer::Closed => return Ok(None),
                Answer::Silent(why) => return Err(format!("the kubelet's {path} fails: {why}")),
                Answer::Unauthenticated if is_settled || self.until_asked_again().is_some() => return Ok(None),
                Answer::Unauthenticated if began.elapsed() > TO_AUTHENTICATE => {
                    self.unknown_since.set(Some(Instant::now()))
                }
                Answer::Unauthenticated => sleep(3 * POLL).await,
            }
        }
    }

    /// Set while the evidence is weaker only because the kubelet did not know us.
    pub fn until_asked_again(&self) -> Option<Duration> {
        UNKNOWN_FOR.checked_sub(self.unknown_since.get()?.elapsed())
    }

    pub(super) async fn prove_effects(&self, effects: &[Effect], kubelet: Option<&Process>) -> Result<(), String> {
        for effect in effects {
            if !self.machine.has_effect(*effect, kubelet).await {
                return Err(effect.lack());
            }
        }
        Ok(())
    }

    /// What can be seen of `process` without asking it.
    pub fn glance(&self, kubelet: &Effective, process: &Process) -> Seen {
        let paths = kubelet.config_files().map(|file| &file.path).chain(&kubelet.config_dir);
        let is_newer = |path: &&String| self.machine.disk().changed_at(path).is_none_or(|at| at > process.started);
        let newer_files = paths.filter(is_newer).cloned().collect();
        let seen = Seen { command_line: kubelet.launch.visible(&process.argv), newer_files, ..Seen::default() };
        if kubelet.launch.embedding.is_none() {
            return seen;
        }
        let supervisor = crate::host::supervisor(self.machine.disk().os());
        let paths =
            kubelet.launch.files.iter().map(|file| &file.path).filter(|path| supervisor.step_of(path).is_none());
        let newer: Vec<String> = paths.filter(is_newer).cloned().collect();
        let remembered = self.started_with.take().filter(|(instance, _)| *instance == process.instance);
        let (command_line, known) = match (remembered, newer.first()) {
            (None, Some(file)) => (kubelet.command_line.clone(), Known::NoLonger(file.clone())),
            (remembered, _) => {
                let line = remembered.map_or(kubelet.command_line.clone(), |(_, line)| line);
                self.started_with.replace(Some((process.instance.clone(), line.clone())));
                (line, Known::FromTheFiles)
            }
        };
        Seen { command_line, known, newer_files: [seen.newer_files, newer].concat(), ..Seen::default() }
    }

    /// The glance, with the pages that bear on `settings`.
    pub async fn look(&self, kubelet: &Effective, process: &Process, settings: &[Setting]) -> Result<Seen, String> {
        let known = Some(self.pages.borrow().clone()).filter(|pages| pages.instance == process.instance);
        let mut pages = known.unwrap_or_else(|| Pages { instance: process.instance.clone(), ..Pages::default() });
        if pages.configz.is_none()
            && let Some(body) = self.page(kubelet, "/configz").await?
        {
            let mut page: BTreeMap<String, Value> = serde_json::from_str(&body).unwrap_or_default();
            pages.configz = page.remove("kubeletconfig").and_then(|config| serde_json::from_value(config).ok());
        }
        let mut seen = Seen { configz: pages.configz.clone(), ..self.glance(kubelet, process) };
        let mut gates = settings.iter().filter(|setting| setting.gate().is_some()).filter_map(Setting::config_path);
        if pages.gates.is_empty() && gates.any(|path| !seen.names(&path)) {
            pages.gates = evidence::parse_gates(&self.page(kubelet, "/metrics").await?.unwrap_or_default());
        }
        // Had it died meanwhile, its successor might have been the one to answer.
        if !self.machine.is_alive(process) {
            return Err(Setback::Exited.to_string());
        }
        seen.gates.clone_from(&pages.gates);
        self.pages.replace(pages);
        Ok(seen)
    }

    pub async fn healthz(&self, kubelet: &Effective) -> Result<Option<&'static str>, String> {
        match self.probe.healthz(kubelet).await {
            Answer::Body(_) => Ok(Some("healthz")),
            Answer::Closed | Answer::Unauthenticated => Ok(None),
            Answer::Silent(why) => Err(format!("the kubelet's /healthz fails: {why}")),
        }
    }

    /// The kubelet answers /healthz before it starts its container manager, and several bad settings
    /// end it only then. The device-plugin socket is the last thing that the manager opens.
    async fn container_manager(&self, kubelet: &Effective, process: &Process) -> Result<Option<&'static str>, String> {
        if !kubelet.has_device_plugins(None) {
            return Ok(None);
        }
        match self.machine.serves_device_plugins(process).await {
            None => Ok(None),
            Some(true) => Ok(Some("containerManager")).inspect(|_| debug!("the container manager has started")),
            Some(false) => Err("the kubelet has not started its container manager".to_owned()),
        }
    }

    async fn lease(&self, process: &Process, need: Lease) -> Result<Option<&'static str>, String> {
        if need == Lease::Ignored {
            return Ok(None);
        }
        match self.probe.lease_renewed().await.inspect_err(|_| self.lost_the_api.set(true)) {
            Ok(Some(renewed)) if renewed > process.started => {
                Ok(Some("lease")).inspect(|_| debug!("the Lease is renewed"))
            }
            Ok(Some(_)) => Err("the kubelet has not renewed its Node Lease".to_owned()),
            Ok(None) => Ok(None),
            Err(why) => Err(format!("the Node Lease cannot be read: {why}")),
        }
    }

    /// What shows `process` to be healthy, and what was seen of it.
    pub(super) async fn await_health(
        &self,
        kubelet: &Effective,
        process: &Process,
        settings: &[Setting],
        lease: Lease,
        deadline: Instant,
    ) -> Result<(Vec<&'static str>, Seen), Setback> {
        let alive = || self.machine.is_alive(process);
        let healthz = until(alive, deadline, async || self.healthz(kubelet).await).await?;
        debug!("/healthz answers");
        let (lease, seen) = tokio::try_join!(
            until(alive, deadline, async || self.lease(process, lease).await),
            until(alive, deadline, async || self.look(kubelet, process, settings).await),
        )?;
        let manager =
            at_intervals(QUICK_POLL, alive, deadline, async || self.container_manager(kubelet, process).await).await?;
        if !alive() {
            return Err(Setback::Exited);
        }
        let health = [Some("process"), healthz, manager, lease].into_iter().flatten();
        Ok((health.chain(self.pages.borrow().workloads.clone()).collect(), seen))
    }

    pub(super) async fn verify(
        &self,
        prepared: &Prepared,
        process: Process,
        version: Option<&KubeletVersion>,
        baseline: &Baseline,
        deadline: Instant,
    ) -> Result<Proof, Setback> {
        let (kubelet, alive) = (&prepared.plan.target, || self.machine.is_alive(&process));
        let (mut health, seen) =
            self.await_health(kubelet, &process, &prepared.asked, Lease::Required, deadline).await?;
        let mut settings = evidence::prove(&prepared.asked, kubelet, &seen).map_err(Setback::Failed)?;
        settings.extend(self.prove_paths(&kubelet.launch, &process, &prepared.paths).await.map_err(Setback::Failed)?);
        let before = View::of(prepared.current.as_ref().unwrap_or(kubelet), None);
        let after = View::of(kubelet, None);
        if before.differs(&after, "serverTLSBootstrap") && after.is_set("serverTLSBootstrap") == Some(true) {
            until(alive, deadline, async || self.serving_certificate(kubelet)).await?;
        }
        let (effects, soon) = (effects::of(&prepared.asked, kubelet), deadline.min(Instant::now() + FOR_EFFECTS));
        match until(alive, soon, async || self.prove_effects(&effects, Some(&process)).await).await {
            Err(Setback::Late(lack)) => return Err(Setback::Failed(lack)),
            outcome => outcome?,
        }
        if !baseline.evidence().is_empty() {
            // It compares its Node's status once in each period, and the first may have begun before it was ready.
            let period = after.nanoseconds("nodeStatusUpdateFrequency").and_then(|it| u64::try_from(it).ok());
            let period = period.filter(|it| *it > 0).map_or(Duration::from_secs(10), Duration::from_nanos);
            let silent_from = version.filter(|it| posts_only_changes(it)).map(|_| Instant::now() + 2 * period);
            let ask = async || self.pods_are_well(kubelet, &process, baseline, silent_from).await;
            until(alive, deadline + baseline.time_to_probe(), ask).await?.map_err(Setback::Failed)?;
            self.pages.borrow_mut().workloads = baseline.evidence();
            health.retain(|name| !baseline.evidence().contains(name));
            health.extend(baseline.evidence());
        }
        alive().then(|| Proof::new(process.clone(), health, settings)).ok_or(Setback::Exited)
    }

    fn serving_certificate(&self, kubelet: &Effective) -> Result<(), String> {
        let path = files::join(&kubelet.certificate_directory(), "kubelet-server-current.pem");
        let fault =
            "nobody has approved the kubelet's serving certificate, so logs and exec fail (see `kubectl get csr`)";
        self.machine.disk().changed_at(&path).map(drop).ok_or_else(|| fault.to_owned())
    }

    /// The outer error may yet pass, and the inner one will not.
    async fn pods_are_well(
        &self,
        kubelet: &Effective,
        process: &Process,
        baseline: &Baseline,
        silent_from: Option<Instant>,
    ) -> Result<Result<(), String>, String> {
        let has_nothing_to_post = silent_from.is_some_and(|from| Instant::now() > from);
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

    pub(super) async fn stays_up(&self, kubelet: &Effective, process: &Process, span: Duration) -> Result<(), Setback> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let (end, alive) = (Instant::now() + span, || self.machine.is_alive(process));
        while Instant::now() < end {
            sleep(end.saturating_duration_since(Instant::now()).min(3 * POLL)).await;
            if !alive() {
                return Err(Setback::Exited);
            }
            match until(alive, Instant::now() + PATIENCE, async || self.healthz(kubelet).await).await {
                Err(Setback::Late(fault)) => return Err(Setback::Failed(fault)),
                answer => answer?,
            };
        }
        Ok(())
    }
}
