//! The preflight of a live node: gathers what `preflight` and `workloads` need, and refuses a change
//! that a rollback could not make good.

use super::{Assessment, Node, Prepared, Terms, Verdict};
use crate::api::rollout::DrainPolicy;
use crate::cloud::{self, Lack};
use crate::files;
use crate::host::machine::{Machine, ServiceState};
use crate::host::owners;
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::evidence::{self, Difference, Seen};
use crate::kubelet::settings::{Setting, cloud_provider};
use crate::preflight::{self, Registration, View};
use crate::refusal::{Refusal, refuse};
use crate::workloads::Workloads;
use crate::workloads::admission::{self, Risk};

impl<M: Machine, P: Probe> Node<M, P> {
    pub(super) async fn clear(
        &self,
        assessment: &mut Assessment,
        state: &ServiceState,
        seen: Option<&Seen>,
        read_already: Option<Result<Option<Workloads>, String>>,
        terms: &Terms,
    ) -> Result<(), Refusal> {
        let restarts = assessment.restarts();
        let prepared = &mut assessment.prepared;
        let asked = View::of_settings(&prepared.asked, None);
        self.require_programs(prepared)?;
        owners::check(self.machine.disk(), &prepared.plan, Some(&|daemon| self.machine.runs(daemon)))?;
        if !restarts
            && read_already.is_none()
            && ["--node-labels", "providerID"].iter().all(|name| asked.get(name).is_none())
        {
            return Ok(());
        }
        if restarts {
            refuse_untried(prepared, state, seen)?;
            self.ask_about_names(prepared).await?;
        }
        assessment.workloads = match read_already {
            Some(workloads) => workloads,
            None => self.probe.workloads().await,
        };
        let workloads = match &assessment.workloads {
            Ok(workloads) => workloads.as_ref(),
            Err(fault) => {
                if !restarts {
                    assessment.verdict = Verdict::Unhealthy(format!("the Node cannot be read: {fault}"));
                }
                return Ok(());
            }
        };
        let disk = self.machine.disk();
        let has_joined = prepared.plan.base.launch.embedding.is_some()
            || prepared.plan.base.path_flag("kubeconfig").is_some_and(|path| disk.changed_at(&path).is_some());
        let registration = match workloads {
            Some(workloads) => Registration::Known(&workloads.node),
            None if has_joined => Registration::Joined,
            None => Registration::NotInUse,
        };
        let (before, after) = prepared.preflight(disk, assessment.version.as_ref(), seen, registration, terms)?;
        if restarts {
            assessment.drain = need_for_drain(workloads, &before, &after, terms)?;
        }
        if let Verdict::Holds(proof) = &mut assessment.verdict {
            proof.lack = lack(prepared, workloads);
        }
        if workloads.is_none() && has_joined && admission::could_shrink(&before, &after) {
            let warning = "the kubelet ends for good any pod that no longer fits, and without the cluster that cannot be \
                           foreseen; drain the node first";
            prepared.plan.warnings.push(warning.to_owned());
        }
        Ok(())
    }

    /// The kubelet has the last word, since it may be newer than the tables or a vendor's own. Running it
    /// takes as long as a third of a restart, so it is asked only where the tables do not vouch.
    async fn ask_about_names(&self, prepared: &Prepared) -> Result<(), Refusal> {
        if prepared.doubt.is_none() && !prepared.unjudged {
            return Ok(());
        }
        let target = &prepared.plan.target;
        let output = self.machine.try_kubelet(&target.launch, &preflight::trial_arguments(target)).await;
        match (preflight::kubelet_objects(&output), &prepared.doubt) {
            (Ok(true), _) | (Ok(false), None) => Ok(()),
            (_, Some(doubt)) => Err(doubt.clone()),
            (Err(objection), None) => {
                refuse!("this node's kubelet rejects the settings: {}", prepared.secrets.hide(&objection))
            }
        }
    }
}

pub(super) fn lack(prepared: &Prepared, workloads: Option<&Workloads>) -> Option<Lack> {
    cloud::lack(cloud_provider(&prepared.asked)?, &workloads?.node)
}

pub(super) fn need_for_drain(
    workloads: Option<&Workloads>,
    before: &View,
    after: &View,
    terms: &Terms,
) -> Result<Option<String>, Refusal> {
    match (workloads.and_then(|workloads| admission::predict(workloads, before, after)), terms.drain) {
        (Some(Risk::ToTheNode(why)), _) => {
            refuse!("even after a drain the kubelet would end pods: {why}; leave them more room")
        }
        (Some(Risk::ToPods(why)), DrainPolicy::Never) => {
            refuse!("a restart would end pods for good: {why}; move them, or set rollout.drain to IfNeeded")
        }
        (Some(Risk::ToPods(why)), _) => Ok(Some(why)),
        (None, DrainPolicy::Always) if workloads.is_none() => {
            refuse!("rollout.drain is Always, which needs the cluster; drain the node yourself, and leave that out")
        }
        (None, DrainPolicy::Always) if !terms.drained => Ok(Some("rollout.drain is Always".to_owned())),
        (None, _) => Ok(None),
    }
}

/// A restart would also load whatever somebody else changed and never tried. If that broke the kubelet,
/// undoing our own change would not bring it back.
fn refuse_untried(prepared: &Prepared, state: &ServiceState, seen: Option<&Seen>) -> Result<(), Refusal> {
    let launch = &prepared.plan.target.launch;
    match state {
        ServiceState::Stopped => refuse!(
            "{} was stopped, and a change would start it; start it yourself when the node is ready for it",
            launch.service
        ),
        ServiceState::Running(process) if process.binary_is_replaced => refuse!(
            "{} has been replaced since the kubelet started, and a restart would run it untried; finish the upgrade by \
             restarting the kubelet yourself",
            launch.binary
        ),
        _ => seen.map_or(Ok(()), |seen| refuse_unloaded(prepared, seen)),
    }
}

pub(super) fn refuse_unloaded(prepared: &Prepared, seen: &Seen) -> Result<(), Refusal> {
    let (launch, Some(current)) = (&prepared.plan.target.launch, &prepared.current) else { return Ok(()) };
    let before = evidence::differences(current, seen);
    let ours: Vec<Setting> = [prepared.asked.clone(), prepared.journal.intent.settings()].concat();
    let is_foreign = |difference: &Difference| {
        let names_our_file = difference
            .files
            .as_str()
            .is_some_and(|path| files::beneath(launch.os.own_directory(), &launch.locate(path)).is_some());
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
