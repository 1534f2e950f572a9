//! Asks a running kubelet whether it is healthy, and what it runs with.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::NodeReconciler;
use super::checks::{POLL, VerifyError, at_intervals, until};
use super::trial::Precedent;
use crate::files::Files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::{Answer, Probe};
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{self, Known, ObservedKubelet};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::settings::Setting;
use crate::launch;

/// For the container manager, which is cheap to ask and comes last, so that any delay is added to the change.
const QUICK_POLL: Duration = Duration::from_millis(40);
/// How long a kubelet may fail to know us before its pages count as closed, and how long that then stands.
const TO_AUTHENTICATE: Duration = Duration::from_secs(8);
const UNKNOWN_FOR: Duration = Duration::from_secs(300);

/// What has been learnt of the kubelet, and is slow or impossible to learn again.
#[derive(Default)]
pub struct Cache {
    pub pages: Pages,
    /// What the files gave one run of an embedded kubelet, by its instance.
    started_with: Option<(String, CommandLine)>,
    /// When the kubelet was last found not to know us, however long it was given.
    pub unknown_since: Option<Instant>,
    pub precedents: Vec<Precedent>,
}

/// What one run of the kubelet has said of itself. It never changes its mind, so it is asked once.
#[derive(Clone, Default)]
pub struct Pages {
    instance: String,
    configz: Option<Map<String, Value>>,
    gates: BTreeMap<String, bool>,
    /// The evidence that it took up its workloads, which only a change gathers.
    pub workloads: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Required,
    /// A rollback must not depend on the API server.
    Ignored,
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    pub(super) async fn page(&self, kubelet: &Effective, path: &str) -> Result<Option<String>, String> {
        let began = Instant::now();
        // Without its webhook it knows no token, and that will not pass.
        let is_settled = kubelet.get(&["authentication", "webhook", "enabled"]) == Some(&Value::Bool(false));
        loop {
            match self.probe.page(self.machine.disk(), kubelet, path).await {
                Answer::Body(body) => {
                    debug!("read {path}");
                    self.cache.borrow_mut().unknown_since = None;
                    return Ok(Some(body));
                }
                Answer::Closed => return Ok(None),
                Answer::Silent(why) => return Err(format!("the kubelet's {path} fails: {why}")),
                Answer::Unauthenticated if is_settled || self.until_asked_again().is_some() => return Ok(None),
                Answer::Unauthenticated if began.elapsed() > TO_AUTHENTICATE => {
                    self.cache.borrow_mut().unknown_since = Some(Instant::now())
                }
                Answer::Unauthenticated => sleep(3 * POLL).await,
            }
        }
    }

    /// Set while the evidence is weaker only because the kubelet did not know us.
    pub fn until_asked_again(&self) -> Option<Duration> {
        UNKNOWN_FOR.checked_sub(self.cache.borrow().unknown_since?.elapsed())
    }

    /// What can be seen of `process` without asking it.
    pub fn glance(&self, kubelet: &Effective, process: &Process) -> ObservedKubelet {
        let paths = kubelet.config_files().map(|file| &file.path).chain(&kubelet.config_dir);
        // A supervisor writes some of them after its own start, which is what counts as its child's.
        let is_its_own = |path: &str| kubelet.launch.embedding.is_some() && kubelet.launch.rewrites(path);
        let is_newer = |path: &&String| {
            !is_its_own(path) && self.machine.disk().changed_at(path).is_none_or(|at| at > process.started)
        };
        let newer_files = paths.filter(is_newer).cloned().collect();
        let seen = ObservedKubelet {
            command_line: kubelet.launch.visible(&process.argv),
            newer_files,
            ..ObservedKubelet::default()
        };
        if kubelet.launch.embedding.is_none() {
            return seen;
        }
        let supervisor = launch::supervisor(self.machine.disk().os());
        let paths =
            kubelet.launch.files.iter().map(|file| &file.path).filter(|path| supervisor.step_of(path).is_none());
        let newer: Vec<String> = paths.filter(is_newer).cloned().collect();
        let remembered =
            self.cache.borrow_mut().started_with.take().filter(|(instance, _)| *instance == process.instance);
        let (command_line, known) = match (remembered, newer.first()) {
            (None, Some(file)) => (kubelet.command_line.clone(), Known::NoLonger(file.clone())),
            (remembered, _) => {
                let line = remembered.map_or(kubelet.command_line.clone(), |(_, line)| line);
                self.cache.borrow_mut().started_with = Some((process.instance.clone(), line.clone()));
                (line, Known::FromTheFiles)
            }
        };
        ObservedKubelet {
            command_line,
            known,
            newer_files: [seen.newer_files, newer].concat(),
            ..ObservedKubelet::default()
        }
    }

    /// The glance, with the pages that bear on `settings`.
    pub async fn look(
        &self,
        kubelet: &Effective,
        process: &Process,
        settings: &[Setting],
    ) -> Result<ObservedKubelet, String> {
        let known = Some(self.cache.borrow().pages.clone()).filter(|pages| pages.instance == process.instance);
        let mut pages = known.unwrap_or_else(|| Pages { instance: process.instance.clone(), ..Pages::default() });
        if pages.configz.is_none()
            && let Some(body) = self.page(kubelet, "/configz").await?
        {
            let mut page: BTreeMap<String, Value> = serde_json::from_str(&body).unwrap_or_default();
            pages.configz = page.remove("kubeletconfig").and_then(|config| serde_json::from_value(config).ok());
        }
        let mut seen = ObservedKubelet { configz: pages.configz.clone(), ..self.glance(kubelet, process) };
        let mut gates = settings.iter().filter(|setting| setting.gate().is_some()).filter_map(Setting::config_path);
        if pages.gates.is_empty() && gates.any(|path| !seen.names(&path)) {
            pages.gates = evidence::parse_gates(&self.page(kubelet, "/metrics").await?.unwrap_or_default());
        }
        // Had it died meanwhile, its successor might have been the one to answer.
        if !self.machine.is_alive(process) {
            return Err(VerifyError::Exited.to_string());
        }
        seen.gates.clone_from(&pages.gates);
        self.cache.borrow_mut().pages = pages;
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
    ) -> Result<(Vec<&'static str>, ObservedKubelet), VerifyError> {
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
            return Err(VerifyError::Exited);
        }
        let health = [Some("process"), healthz, manager, lease].into_iter().flatten();
        Ok((health.chain(self.cache.borrow().pages.workloads.clone()).collect(), seen))
    }
}
