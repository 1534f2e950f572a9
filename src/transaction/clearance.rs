//! The preflight of a live node: gathers what `preflight` and `workloads` need, and refuses a change
//! that a rollback could not make good.

use super::prepare::NodeFiles;
use super::{Assessment, Failure, Node, Prepared, Terms, Verdict};
use crate::api::rollout::DrainPolicy;
use crate::cloud::{self, Lack};
use crate::files;
use crate::files::Files;
use crate::host::machine::{Machine, ServiceState};
use crate::host::owners;
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::effects;
use crate::kubelet::evidence::{self, Difference, Seen};
use crate::kubelet::settings::{Setting, cloud_provider};
use crate::kubelet::version::KubeletVersion;
use crate::preflight::{Registration, View};
use crate::refusal::{Refusal, refuse};
use crate::workloads::admission::{self, Risk};
use crate::workloads::{Workloads, pressure, user_namespaces};

impl<M: Machine, P: Probe> Node<M, P> {
    pub(super) async fn clear(
        &self,
        assessment: &mut Assessment,
        state: &ServiceState,
        seen: Option<&Seen>,
        read_already: Option<Result<Option<Workloads>, String>>,
        terms: &Terms,
    ) -> Result<(), Failure> {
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
            let mut needs = effects::of(&prepared.asked, &prepared.plan.target);
            needs.retain(|effect| effect.is_the_hosts());
            self.prove_effects(&needs, None).await.map_err(Refusal)?;
        }
        assessment.workloads = match read_already {
            Some(workloads) => workloads,
            None => self.workloads().await,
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
        let (before, after) =
            prepared.preflight(NodeFiles::Whole(disk), assessment.version.as_ref(), seen, registration, terms)?;
        if let Verdict::Holds(proof) = &mut assessment.verdict {
            proof.lack = lack(prepared, workloads);
        }
        if !restarts {
            return Ok(());
        }
        let version = assessment.version.as_ref();
        let restart = Restart { prepared, version, before: &before, after: &after, hostname: &self.machine.hostname() };
        assessment.drain = match workloads {
            Some(workloads) => need_for_drain(self.risk(&restart, Some(workloads), terms)?, terms)?,
            None => self.refuse_without_a_cluster(&restart, has_joined, terms).await.map(|()| None)?,
        };
        // It is the slowest check, and so the last.
        self.ask_the_kubelet(prepared, version, seen).await
    }

    /// What only the node itself can tell, along with what its pods do.
    fn risk(&self, restart: &Restart, workloads: Option<&Workloads>, terms: &Terms) -> Result<Option<Risk>, Refusal> {
        let (disk, Restart { before, after, .. }) = (self.machine.disk(), restart);
        let pods = workloads.map_or(&[][..], |workloads| &workloads.pods);
        let foreseen = workloads.map_or(Ok(None), |workloads| restart.risk(workloads, disk))?;
        let mapped = user_namespaces::predict(disk, &restart.pods_directory(), pods, before, after)?;
        let risk = foreseen.max(mapped);
        if matches!(risk, Some(Risk::Pinned(_))) || !pressure::matters(before, after) {
            return Ok(risk);
        }
        let usage = self.machine.usage(&restart.root_directory());
        pressure::check(&usage, before, after, workloads.map(|workloads| &workloads.node))?;
        let squeezed =
            pressure::squeeze(&usage, before, after).map(if terms.drained { Risk::Pinned } else { Risk::Movable });
        Ok(risk.or(squeezed))
    }

    /// The command line cannot drain, but it can read the pods as the kubelet does.
    async fn refuse_without_a_cluster(
        &self,
        restart: &Restart<'_>,
        has_joined: bool,
        terms: &Terms,
    ) -> Result<(), Refusal> {
        if terms.drain == DrainPolicy::Always {
            refuse!("rollout.drain is Always, which needs the cluster; drain the node yourself, and leave that out");
        }
        let name = restart.prepared.node_name.as_deref().unwrap_or_default();
        let workloads = match has_joined {
            true => Some(self.probe.workloads_as_the_kubelet(&self.machine, name).await),
            false => None,
        };
        if let Some(Err(fault)) = &workloads
            && admission::could_shrink(restart.before, restart.after)
        {
            refuse!(
                "the kubelet ends for good any pod that no longer fits, and the pods of Node {name} cannot be read: \
                 {fault}. Try again, or drain the node and use --root /"
            );
        }
        match need_for_drain(self.risk(restart, workloads.and_then(Result::ok).as_ref(), terms)?, terms)? {
            Some(why) => refuse!("a restart would end pods for good: {why}; drain the node first"),
            None => Ok(()),
        }
    }
}

/// A restart of the kubelet, as its pods meet it.
pub(super) struct Restart<'a> {
    pub prepared: &'a Prepared,
    pub version: Option<&'a KubeletVersion>,
    pub before: &'a View,
    pub after: &'a View,
    pub hostname: &'a str,
}

impl Restart<'_> {
    fn root_directory(&self) -> String {
        self.prepared.plan.target.launch.locate(&self.after.text("--root-dir").unwrap_or_default())
    }

    fn pods_directory(&self) -> String {
        files::join(&self.root_directory(), "pods")
    }

    pub fn risk(&self, workloads: &Workloads, files: &dyn Files) -> Result<Option<Risk>, Refusal> {
        let Prepared { provider, plan, .. } = self.prepared;
        // The node's own provider is the one that gave it its name.
        if plan.base.cloud_provider() != plan.target.cloud_provider() {
            cloud::require_same_name(provider, &plan.target.cloud_provider(), &workloads.node.name, self.hostname)?;
        }
        let lost = cloud::harm(provider, &plan.target, workloads, files, &self.pods_directory())?;
        Ok(admission::predict(workloads, self.before, self.after, self.version).max(lost))
    }
}

pub(super) fn lack(prepared: &Prepared, workloads: Option<&Workloads>) -> Option<Lack> {
    cloud::lack(cloud_provider(&prepared.asked)?, &workloads?.node)
}

pub(super) fn need_for_drain(risk: Option<Risk>, terms: &Terms) -> Result<Option<String>, Refusal> {
    match (risk, terms.drain) {
        (Some(Risk::Pinned(why)), _) => {
            refuse!("even after a drain the kubelet would end pods: {why}; change the setting, or those pods")
        }
        (Some(Risk::Unschedulable(why)), DrainPolicy::Never | DrainPolicy::IfNeeded) => refuse!(
            "a restart would end pods for good: {why}; change that pod first, or set rollout.drain to Always if it \
             can run elsewhere"
        ),
        (Some(Risk::Movable(why)), DrainPolicy::Never) => {
            refuse!("a restart would end pods for good: {why}; move them, or set rollout.drain to IfNeeded")
        }
        (Some(Risk::Movable(why) | Risk::Unschedulable(why)), _) => Ok(Some(why)),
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
