//! Judges a live node against a request, and changes nothing.

use tokio::time::Instant;

use super::verify::Lease;
use super::{Failure, Node, Prepared, Proof, Request, Survey};
use crate::host::machine::{Machine, Process, ServiceState};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{self, Difference, Seen};
use crate::kubelet::settings::Setting;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::{Refusal, refuse};

#[derive(Clone, Debug)]
pub enum Verdict {
    Holds(Proof),
    /// Why.
    NeedsRestart(String),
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
    pub(super) healthy: bool,
}

impl<M: Machine, P: Probe> Node<M, P> {
    pub async fn assess(&self, request: &Request) -> Result<Assessment, Failure> {
        let survey = Survey::take(self.machine.disk())?;
        if survey.is_mid_change() {
            return Err(Failure::Busy("a change to this node is under way or was interrupted".to_owned()));
        }
        let (service, owned) = (survey.launch.service.clone(), survey.owned());
        let (version, state) =
            tokio::join!(self.kubelet_version(&survey.launch), self.machine.service_state(&survey.launch));
        let state = state?;
        let process = if let ServiceState::Running(process) = &state { Some(process.clone()) } else { None };

        let (health, seen) = match (&process, survey.effective(version.as_ref())) {
            (Some(process), Ok(current)) => match self.examine(&current, process, &request.settings()).await {
                Ok((health, seen)) => (Ok(health), Some(seen)),
                Err(fault) => (Err(fault), Some(self.glance(&current, process))),
            },
            (Some(_), Err(fault)) => (Err(fault.0), None),
            (None, _) => (Err(format!("{service} is not running")), None),
        };
        let prepared = survey.prepare(request, version.as_ref(), seen.as_ref())?;
        let verdict = judge(&prepared, process.as_ref().zip(seen.as_ref()), &health);
        if let Verdict::NeedsRestart(_) = verdict {
            if state == ServiceState::Stopped {
                let next = format!("start it with `systemctl start {service}` when the node is ready for it");
                return Err(Refusal(format!("{service} was stopped, and a change would start it; {next}")).into());
            }
            seen.iter().try_for_each(|seen| refuse_pending_edits(&prepared, seen))?;
        }
        Ok(Assessment { verdict, prepared, version, process, owned, healthy: health.is_ok() })
    }

    async fn examine(
        &self,
        files: &Effective,
        process: &Process,
        settings: &[Setting],
    ) -> Result<(Vec<&'static str>, Seen), String> {
        let (health, seen) = self.await_health(files, process, &[], Lease::Required, Instant::now()).await?;
        // The metrics are slow to fetch, and matter only if the gates alone decide about a restart.
        let is_there =
            |setting: &Setting| setting.gate().is_some() || files.has(setting) || seen.has_by_default(setting, files);
        let seen = if settings.iter().all(is_there) { self.look(files, process, settings).await? } else { seen };
        Ok((health, seen))
    }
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
        let changes: Vec<String> = changes.into_iter().map(ToString::to_string).collect();
        return Verdict::NeedsRestart(match changes.is_empty() {
            true => "the files that nodeconfig wrote have to be replaced".to_owned(),
            false => changes.join("; "),
        });
    }
    match (running, health) {
        (Some((process, seen)), Ok(health)) => match evidence::prove(&prepared.asked, &plan.target, seen) {
            Ok(settings) => {
                Verdict::Holds(Proof { pid: process.pid, process: process.clone(), health: health.clone(), settings })
            }
            Err(lack) => Verdict::NeedsRestart(lack),
        },
        _ => Verdict::Unhealthy(prepared.secrets.hide(&health.clone().err().unwrap_or_default())),
    }
}

/// A restart would also load edits that somebody else made and never tried. If one of those broke the
/// kubelet, undoing our own would not bring it back.
fn refuse_pending_edits(prepared: &Prepared, seen: &Seen) -> Result<(), Refusal> {
    let Some(current) = &prepared.current else { return Ok(()) };
    let before = evidence::differences(current, seen);
    let ours: Vec<Setting> = [prepared.asked.clone(), prepared.journal.intent.settings()].concat();
    let is_foreign = |difference: &Difference| {
        let names_our_file = difference.files.as_str().is_some_and(|path| path.starts_with("/etc/nodeconfig/"));
        let holds_our_gates = difference.name == "args.feature-gates" && ours.iter().any(|ours| ours.gate().is_some());
        before.contains(difference)
            && !(names_our_file || holds_our_gates || ours.iter().any(|ours| ours.overlaps(&difference.setting)))
    };
    let mut pending = evidence::differences(&prepared.plan.target, seen);
    pending.retain(is_foreign);
    if !pending.is_empty() {
        let names: Vec<&str> = pending.iter().map(|difference| difference.name.as_str()).collect();
        refuse!(
            "the kubelet's files differ from the running kubelet in {}, which no NodeConfig declares, and a restart \
             would load that untried; see `nodeconfig inspect`, then restart the kubelet yourself or undo the edit",
            names.join(", ")
        );
    }
    Ok(())
}
