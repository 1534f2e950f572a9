//! Judges a live node against a request, and changes nothing.

use tokio::time::Instant;
use tracing::debug;

use super::verify::{FOR_EFFECTS, Lease};
use super::{Failure, Given, Node, Prepared, Proof, Request, Survey, Terms};
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::effects;
use crate::kubelet::evidence::{self, Seen};
use crate::kubelet::settings::{Declared, Setting, assemble, cloud_provider};
use crate::kubelet::version::KubeletVersion;
use crate::plan::Plan;
use crate::refusal::refusal;
use crate::workloads::Workloads;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Verdict {
    Holds(Proof),
    /// Why. The kubelet still has what the files have lost.
    NeedsRewrite(String),
    /// Why.
    NeedsRestart(String),
    /// Why. The kubelet can keep running.
    NeedsServices(String),
    /// The files are right, and the kubelet is not well enough to prove it.
    Unhealthy(String),
}

pub struct Assessment {
    pub verdict: Verdict,
    pub prepared: Prepared,
    pub version: Option<KubeletVersion>,
    pub process: Option<Process>,
    /// The files that nodeconfig has created or edited so far.
    pub owned: Vec<String>,
    /// Why the node must be drained before a restart.
    pub drain: Option<String>,
    pub healthy: bool,
    /// The companions and the mounts to stop, and if they are still declared to start again.
    pub services: Vec<String>,
    /// The settings that the running kubelet lacks and would get, so that a rollback can be seen to take them away.
    pub(super) tried: Declared,
    /// Read only where they bear on the verdict.
    pub(super) workloads: Result<Option<Workloads>, String>,
}

impl Assessment {
    pub fn restarts(&self) -> bool {
        matches!(self.verdict, Verdict::NeedsRestart(_))
    }
}

impl<M: Machine, P: Probe> Node<M, P> {
    pub async fn assess(&self, request: &Request, terms: &Terms) -> Result<Assessment, Failure> {
        let survey = Survey::take(self.machine.disk())?;
        if survey.is_mid_change() {
            return Err(Failure::Busy("a change to this node is under way or was interrupted".to_owned()));
        }
        debug!("read the files");
        let (service, owned) = (survey.launch.service.clone(), survey.owned());
        let (version, state) =
            tokio::join!(self.kubelet_version(&survey.launch), self.machine.service_state(&survey.launch));
        // A service manager that does not answer, as while the node shuts down, says nothing against the settings.
        let state = state.map_err(|fault| Failure::Unhealthy(fault.0))?;
        let version = match version {
            None if !request.settings().is_empty() => Some(self.version_by_the_node().await?),
            version => version,
        };
        debug!("found the kubelet");
        let process = if let ServiceState::Running(process) = &state { Some(process.clone()) } else { None };

        let (health, seen) = match (&process, survey.effective(version.as_ref())) {
            (Some(process), Ok(current)) => match self.examine(&current, process, &request.settings()).await {
                Ok((health, seen)) => (Ok(health), Some(seen)),
                Err(fault) => (Err(fault), Some(self.glance(&current, process))),
            },
            (Some(_), Err(fault)) => (Err(fault.0), None),
            (None, _) => (Err(format!("{service} is not running")), None),
        };
        let has_provider = cloud_provider(&request.settings()).is_some();
        let workloads = if has_provider { Some(self.workloads().await) } else { None };
        let node = workloads.iter().flatten().flatten().next().map(|workloads| &workloads.node);
        let (node_name, hostname) = (self.name.as_deref(), self.machine.hostname());
        let sights = match request.paths() {
            paths if paths.is_empty() && !survey.has_paths() => None,
            paths => Some(self.sights(&survey.launch, process.as_ref(), &paths, true).await),
        };
        if sights.is_some() && process.as_ref().is_some_and(|process| !self.machine.is_alive(process)) {
            return Err(Failure::Busy("the kubelet exited while it was being looked at".to_owned()));
        }
        let sights = sights.transpose()?;
        let (hostname, sights) = (Some(hostname.as_str()), sights.as_ref());
        let given = Given { version: version.as_ref(), node_name, hostname, seen: seen.as_ref(), node, sights };
        let prepared = survey.prepare(request, given)?;
        debug!("planned");
        let verdict = judge(&prepared, process.as_ref().zip(seen.as_ref()), &health);
        let verdict = self.judge_effects(&prepared, verdict).await?;
        let (verdict, services) = self.judge_services(&prepared, verdict).await?;
        let (verdict, steps) = match sights {
            Some(sights) => prepared.judge_paths(self.machine.disk(), sights, verdict)?,
            None => (verdict, Vec::new()),
        };
        let services = [steps, services].concat();
        let mut assessment = Assessment {
            tried: tried(&prepared, seen.as_ref()),
            verdict,
            prepared,
            version,
            process,
            owned,
            drain: None,
            healthy: health.is_ok(),
            services,
            workloads: Ok(None),
        };
        self.clear(&mut assessment, &state, seen.as_ref(), workloads, terms).await?;
        Ok(assessment)
    }

    /// For where the kubelet's binary does not tell it. No check that needs the version is ever skipped.
    async fn version_by_the_node(&self) -> Result<KubeletVersion, Failure> {
        const UNKNOWN: &str = "the kubelet does not tell its version";
        match self.workloads().await {
            Ok(None) => Err(refusal!("{UNKNOWN}; pass --kubelet-version").into()),
            Ok(Some(found)) => {
                found.node.kubelet_version.parse().map_err(|_| Failure::Busy(format!("{UNKNOWN}, nor does its Node")))
            }
            Err(fault) => Err(Failure::Busy(format!("{UNKNOWN}, and its Node cannot be read: {fault}"))),
        }
    }

    /// A restart would not mend a feature that the kubelet has given up on, so none is asked for.
    async fn judge_effects(&self, prepared: &Prepared, verdict: Verdict) -> Result<Verdict, Failure> {
        let Verdict::Holds(Proof { process, .. }) = &verdict else { return Ok(verdict) };
        match self.prove_effects(&effects::of(&prepared.asked, &prepared.plan.target), Some(process)).await {
            Ok(()) => Ok(verdict),
            Err(lack) if process.started.elapsed().is_ok_and(|age| age < 2 * FOR_EFFECTS) => {
                Ok(Verdict::Unhealthy(lack))
            }
            Err(lack) => Err(refusal!("{lack}; then restart the kubelet").into()),
        }
    }

    /// Adds the companions to a verdict on the kubelet, and names those that need work.
    async fn judge_services(&self, prepared: &Prepared, verdict: Verdict) -> Result<(Verdict, Vec<String>), Failure> {
        let mut names: Vec<String> = prepared.services.touched.iter().cloned().collect();
        let mut why: Vec<String> =
            names.iter().map(|name| format!("services.{name}: its files are to change")).collect();
        let mut running = Vec::new();
        for companion in prepared.companions.iter().filter(|it| !prepared.services.touched.contains(&it.name)) {
            match self.find_companion(companion).await? {
                Ok(found) => running.push(found),
                Err(fault) => {
                    names.push(companion.name.clone());
                    why.push(fault);
                }
            }
        }
        let verdict = match verdict {
            Verdict::Holds(mut proof) if why.is_empty() => {
                proof.add(running);
                Verdict::Holds(proof)
            }
            Verdict::Holds(_) | Verdict::NeedsRewrite(_) if !why.is_empty() => Verdict::NeedsServices(why.join("; ")),
            Verdict::NeedsRestart(first) => Verdict::NeedsRestart([vec![first], why].concat().join("; ")),
            other => other,
        };
        Ok((verdict, names))
    }

    async fn examine(
        &self,
        files: &Effective,
        process: &Process,
        settings: &[Setting],
    ) -> Result<(Vec<&'static str>, Seen), String> {
        let (health, seen) = self
            .await_health(files, process, &[], Lease::Required, Instant::now())
            .await
            .map_err(|setback| setback.to_string())?;
        // The metrics are slow to fetch, and matter only if the gates alone decide about a restart.
        let is_there =
            |setting: &Setting| setting.gate().is_some() || files.has(setting) || seen.has_by_default(setting, files);
        let seen = if settings.iter().all(is_there) { self.look(files, process, settings).await? } else { seen };
        Ok((health, seen))
    }
}

/// Whether the running kubelet is seen to have all that the plan changes in its files.
pub(super) fn runs_with_the_changes(plan: &Plan, seen: &Seen) -> bool {
    let outcome: Vec<Setting> = plan.changes.iter().map(|change| change.setting.clone()).collect();
    are_shown(&outcome, &plan.target, seen)
}

/// Whether the kubelet itself shows them, and not only its files.
pub(super) fn are_shown(settings: &[Setting], files: &Effective, seen: &Seen) -> bool {
    let shown = evidence::prove(settings, files, seen);
    shown.is_ok_and(|all| !all.is_empty() && all.iter().all(|one| one.evidence != ["files"]))
}

fn tried(prepared: &Prepared, seen: Option<&Seen>) -> Declared {
    let Some((files, seen)) = prepared.current.as_ref().zip(seen) else { return Declared::default() };
    let is_new = |setting: &&Setting| {
        setting.path().is_none() && !files.has(setting) && !are_shown(std::slice::from_ref(setting), files, seen)
    };
    assemble(prepared.plan.changes.iter().map(|change| &change.setting).filter(is_new))
}

fn judge(
    prepared: &Prepared,
    running: Option<(&Process, &Seen)>,
    health: &Result<Vec<&'static str>, String>,
) -> Verdict {
    let plan = &prepared.plan;
    if plan.restarts {
        let mut changes: Vec<_> = plan.changes.iter().collect();
        changes.sort_by_key(|change| !change.is_asked_for(&prepared.asked));
        let why = match changes.is_empty() {
            true => "the files that nodeconfig wrote have to be replaced".to_owned(),
            false => changes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        };
        let has_them = running.is_some_and(|(_, seen)| runs_with_the_changes(plan, seen));
        return if has_them { Verdict::NeedsRewrite(why) } else { Verdict::NeedsRestart(why) };
    }
    match (running, health) {
        (Some((process, seen)), Ok(health)) => match evidence::prove(&prepared.asked, &plan.target, seen) {
            Ok(settings) => {
                let unloaded = evidence::differences(&plan.target, seen).into_iter().map(|difference| difference.name);
                Verdict::Holds(Proof {
                    unloaded: unloaded.collect(),
                    ..Proof::new(process.clone(), health.clone(), settings)
                })
            }
            Err(lack) => Verdict::NeedsRestart(lack),
        },
        _ => Verdict::Unhealthy(prepared.secrets.hide(&health.clone().err().unwrap_or_default())),
    }
}
