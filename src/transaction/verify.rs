//! Gathers the evidence that a running kubelet is healthy and has its settings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, timeout_at};

use super::Node;
use crate::api::state::SettingEvidence;
use crate::host::machine::{Machine, Process};
use crate::host::probe::{Answer, Probe};
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{self, Seen};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::settings::Setting;

const POLL: Duration = Duration::from_millis(50);
pub const EXITED: &str = "the kubelet exited";

#[derive(Clone, Debug, Serialize)]
pub struct Proof {
    pub pid: u32,
    #[serde(skip)]
    pub process: Process,
    pub health: Vec<&'static str>,
    pub settings: Vec<SettingEvidence>,
}

/// What one run of the kubelet has said of itself. It never changes its mind, so it is asked once.
#[derive(Clone, Default)]
pub struct Pages {
    instance: String,
    configz: Option<Map<String, Value>>,
    gates: BTreeMap<String, bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Required,
    /// A rollback must not depend on the API server.
    IfReachable,
}

/// Asks until the answer is good, the process has gone, or time is up. It always asks once.
async fn until<T>(
    is_alive: impl Fn() -> bool,
    deadline: Instant,
    ask: impl AsyncFn() -> Result<T, String>,
) -> Result<T, String> {
    let mut fault = match ask().await {
        Ok(answer) => return Ok(answer),
        Err(fault) => fault,
    };
    let mut pause = POLL;
    let patient_after = Instant::now() + Duration::from_secs(10);
    while is_alive() {
        let again = async {
            sleep(pause).await;
            ask().await
        };
        match timeout_at(deadline, again).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(newer)) => fault = newer,
            Err(_) => return Err(fault),
        }
        if Instant::now() > patient_after {
            pause = Duration::from_millis(500);
        }
    }
    Err(EXITED.to_owned())
}

impl<M: Machine, P: Probe> Node<M, P> {
    async fn page(&self, kubelet: &Effective, path: &str) -> Result<Option<String>, String> {
        match self.probe.page(self.machine.disk(), kubelet, path).await {
            Answer::Body(body) => Ok(Some(body)),
            Answer::Closed => Ok(None),
            Answer::Silent(why) => Err(format!("the kubelet's {path} fails: {why}")),
        }
    }

    /// What can be seen of `process` without asking it.
    pub fn glance(&self, kubelet: &Effective, process: &Process) -> Seen {
        let paths = kubelet.config_files().map(|file| &file.path).chain(&kubelet.config_dir);
        let is_newer = |path: &&String| self.machine.disk().changed_at(path).is_none_or(|at| at > process.started);
        let newer_files = paths.filter(is_newer).cloned().collect();
        Seen { command_line: CommandLine::parse(&process.argv), newer_files, ..Seen::default() }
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
            return Err(EXITED.to_owned());
        }
        seen.gates.clone_from(&pages.gates);
        self.pages.replace(pages);
        Ok(seen)
    }

    pub async fn healthz(&self, kubelet: &Effective) -> Result<Option<&'static str>, String> {
        match self.probe.healthz(kubelet).await {
            Answer::Body(_) => Ok(Some("healthz")),
            Answer::Closed => Ok(None),
            Answer::Silent(why) => Err(format!("the kubelet's /healthz fails: {why}")),
        }
    }

    /// The kubelet answers /healthz before it starts its container manager, and several bad settings
    /// end it only then. The device-plugin socket is the last thing that the manager opens.
    async fn container_manager(&self, kubelet: &Effective, process: &Process) -> Result<Option<&'static str>, String> {
        if kubelet.feature_gates().get("DevicePlugins") == Some(&false) {
            return Ok(None);
        }
        match self.machine.serves_device_plugins(process).await {
            true => Ok(Some("containerManager")),
            false => Err("the kubelet has not started its container manager".to_owned()),
        }
    }

    async fn lease(&self, process: &Process, need: Lease) -> Result<Option<&'static str>, String> {
        match self.probe.lease_renewed().await {
            Ok(Some(renewed)) if renewed > process.started => Ok(Some("lease")),
            Ok(Some(_)) => Err("the kubelet has not renewed its Node Lease".to_owned()),
            Err(why) if need == Lease::Required => Err(format!("the Node Lease cannot be read: {why}")),
            Ok(None) | Err(_) => Ok(None),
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
    ) -> Result<(Vec<&'static str>, Seen), String> {
        let alive = || self.machine.is_alive(process);
        let healthz = until(alive, deadline, async || self.healthz(kubelet).await).await?;
        let (manager, lease, seen) = tokio::try_join!(
            until(alive, deadline, async || self.container_manager(kubelet, process).await),
            until(alive, deadline, async || self.lease(process, lease).await),
            until(alive, deadline, async || self.look(kubelet, process, settings).await),
        )?;
        if !alive() {
            return Err(EXITED.to_owned());
        }
        Ok(([Some("process"), healthz, manager, lease].into_iter().flatten().collect(), seen))
    }

    pub(super) async fn verify(
        &self,
        kubelet: &Effective,
        process: Process,
        settings: &[Setting],
        deadline: Instant,
    ) -> Result<Proof, String> {
        let (health, seen) = self.await_health(kubelet, &process, settings, Lease::Required, deadline).await?;
        let settings = evidence::prove(settings, kubelet, &seen)?;
        Ok(Proof { pid: process.pid, process, health, settings })
    }
}
