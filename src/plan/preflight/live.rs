//! The preflight of a plan for one node. It refuses a change that a rollback could not make good, and decides about a
//! drain.

use super::saved_state::{self, Outdated};
use super::{Registration, Situation, owners, runtimes};
use crate::api::rollout::DrainPolicy;
use crate::api::service::stem;
use crate::error::{Result, refusal, refuse};
use crate::files::{self, BY_CHECKSUM, Files, Os, Overlay};
use crate::kubelet::effects;
use crate::kubelet::evidence::{self, Difference, ObservedKubelet};
use crate::kubelet::key::key;
use crate::kubelet::process::ServiceState;
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::settings::{Setting, cloud_provider};
use crate::kubelet::view::View;
use crate::plan::check::{Check, Deadline, Subject, extend_once};
use crate::plan::facts::{Cluster, LiveFacts, NodeFacts, Origin};
use crate::plan::kubelet::KubeletPlan;
use crate::plan::step::{self, FileWrite, Step};
use crate::plan::{ApplyOptions, Need, Obstacle, Plan, cloud};
use crate::workloads::admission::{self, Risk};
use crate::workloads::health::{self, Baseline};
use crate::workloads::identity::Identity;
use crate::workloads::{Workloads, pressure, user_namespaces};

impl Plan {
    /// Whether its preflight needs the Node and its pods.
    pub fn concerns_the_cluster(&self) -> bool {
        let asked = View::of_settings(&self.kubelet.asked, None);
        let places_files = step::writes(&self.steps).any(|write| write.whole.is_some());
        self.restarts()
            || places_files
            || [key!("--node-labels"), key!("providerID")].iter().any(|key| asked.get(*key).is_some())
    }

    pub fn preflight(&mut self, files: &dyn Files, facts: &NodeFacts, options: &ApplyOptions) -> Result<()> {
        let (live, is_a_tree) = (facts.live(), matches!(facts.origin, Origin::Tree));
        if let Some(live) = live {
            self.require_preconditions(live)?;
            runtimes::require_lasting_containers(&self.steps, files, &self.as_planned(files))?;
        }
        if !matches!(facts.origin, Origin::Inventory) {
            owners::check(files, self, live.map(|live| live.for_preflight.has_an_owner))?;
        }
        if self.restarts() {
            refuse_untried(self, facts)?;
        }
        // A live node asks its kubelet instead.
        if is_a_tree || live.is_none() && self.restarts() {
            self.kubelet.doubt.clone().map_or(Ok(()), Err)?;
        }
        match &facts.cluster {
            Cluster::NotAsked if !is_a_tree => {}
            Cluster::Unreachable(fault) if self.restarts() => {
                self.obstacle = Some(Obstacle::PodsUnreadable(fault.clone()))
            }
            Cluster::Unreachable(fault) => self.be_unhealthy(format!("the Node cannot be read: {fault}")),
            _ => self.judge_the_settings(files, facts, options)?,
        }
        live.into_iter().for_each(|live| self.watch_the_runtime(live));
        for caller in live.iter().flat_map(|live| &live.for_preflight.callers) {
            self.check(Subject::Connection(*caller), Deadline::TIMEOUT);
        }
        self.arrange_checks(facts, options);
        self.watch = self.watch_terms(options.watch, self.pressures(facts));
        Ok(())
    }

    /// It comes first, since nothing else can be well without it.
    fn watch_the_runtime(&mut self, live: &LiveFacts) {
        let mends_it = step::restarted(&self.steps).any(|it| matches!(it, ("containerd" | "crio", None)));
        let before = match live.for_preflight.runtime.clone() {
            Some(Ok(before)) => before,
            Some(Err(_)) if mends_it => RuntimeStatus { conditions: vec!["RuntimeReady".to_owned()], pods: Vec::new() },
            Some(Err(why)) => {
                return self.warnings.push(format!("the container runtime is not checked through CRI: {why}"));
            }
            None => return,
        };
        self.checks.insert(0, Check { subject: Subject::Runtime { before }, deadline: Deadline::TIMEOUT });
    }

    /// The node's files with those that the plan places. A download is there, and empty.
    fn as_planned<'a>(&self, files: &'a dyn Files) -> Overlay<'a> {
        let mut planned = Overlay::new(files);
        for FileWrite { path, edit, mode, .. } in step::writes(&self.steps).filter(|write| write.whole.is_some()) {
            // Windows runs a program whatever its mode.
            let mode = if files.os() == Os::Linux { *mode } else { 0o755 };
            match path.strip_prefix(BY_CHECKSUM) {
                Some(real) => planned.place(real, edit.after.as_ref().map(|_| Vec::new()), mode),
                None => planned.place(path, edit.after.clone(), mode),
            }
        }
        planned
    }

    fn pressures(&self, facts: &NodeFacts) -> Vec<String> {
        let Some((live, workloads)) = facts.live().zip(facts.workloads()) else { return Vec::new() };
        let [before, after] =
            [self.kubelet.present(), &self.kubelet.files.target].map(|it| View::of(it, facts.minor()));
        pressure::explained(&live.for_preflight.usage, &before, &after, &workloads.node)
    }

    fn be_unhealthy(&mut self, fault: String) {
        (self.obstacle, self.proof) = (Some(Obstacle::Unhealthy(fault)), None);
    }

    /// A restart would not mend a feature that the kubelet has given up on, so none is asked for.
    fn require_preconditions(&mut self, live: &LiveFacts) -> Result<()> {
        let Some(unmet) = live.for_preflight.unmet else { return Ok(()) };
        match live.kubelet.process().and_then(|process| live.now.duration_since(process.started).ok()) {
            _ if self.restarts() && unmet.is_the_hosts() => refuse!("{}", unmet.fault()),
            Some(age) if age < 2 * effects::TO_SHOW => self.be_unhealthy(unmet.fault()),
            _ => refuse!("{}; then restart the kubelet", unmet.fault()),
        }
        Ok(())
    }

    fn judge_the_settings(&mut self, files: &dyn Files, facts: &NodeFacts, options: &ApplyOptions) -> Result<()> {
        let (kubelet, node) = (&self.kubelet, facts.workloads().map(|workloads| &workloads.node));
        let registration = match node {
            Some(node) => Registration::Known(node),
            None if facts.live().is_some() && kubelet.has_joined(files) => Registration::Joined,
            None => Registration::NotInUse,
        };
        if let Some(wanted) = cloud_provider(&kubelet.asked) {
            cloud::check(wanted, &kubelet.provider, node, !matches!(registration, Registration::NotInUse))?;
            self.provider_not_ready = node.and_then(|node| cloud::not_ready(wanted, node));
            self.proof.iter_mut().for_each(|proof| proof.provider_not_ready.clone_from(&self.provider_not_ready));
        }
        let unloaded = facts.seen.as_ref().map(|seen| evidence::differences(kubelet.present(), seen));
        let before = &View::of(kubelet.present(), facts.minor()).running(&unloaded.unwrap_or_default());
        let (after, launch) = (&View::of(&kubelet.files.target, facts.minor()), &kubelet.files.target.launch);
        let situation = Situation { before, after, asked: &kubelet.asked, files, launch, registration };
        self.warnings.extend(super::merged(&kubelet.files.base, &situation, &options.allow_unsafe)?);
        if !matches!(facts.origin, Origin::Inventory) {
            let found = super::dependencies(&situation, &self.as_planned(files), &kubelet.paths);
            // The kubelet's complaint about a file may quote it.
            self.warnings.extend(found.map_err(|fault| refusal!("{}", self.secrets.hide(&fault.to_string())))?);
        }
        let outdated = &saved_state::outdated(&situation);
        if matches!(facts.origin, Origin::Tree) {
            outdated.iter().try_for_each(Outdated::refuse_in_a_tree)?;
        }
        if self.need < Need::Restart || self.unhealthy().is_some() {
            return Ok(());
        }
        if let Some(live) = facts.live().filter(|_| !outdated.is_empty()) {
            set_aside(&mut self.steps, outdated, live);
        }
        let restart = Restart { kubelet, facts, options, files, before, after, outdated };
        let Some(workloads) = facts.workloads() else { return restart.refuse_without_a_cluster() };
        let watch = facts.live().and_then(|live| restart.watch(workloads, live));
        self.obstacle = need_for_drain(restart.risk(Some(workloads))?, options)?.map(Obstacle::NeedsDrain);
        watch.into_iter().for_each(|(subject, deadline)| self.check(subject, deadline));
        Ok(())
    }
}

/// That takes a stop of the kubelet, which stops more than a restart does.
fn set_aside(steps: &mut [Step], outdated: &[Outdated], live: &LiveFacts) {
    let mut bound = live.for_preflight.bound_to_the_kubelet.clone();
    bound.retain(|name| !step::stops(steps, stem(name)));
    for step in steps {
        if let Step::RestartKubelet { dependents, states } = step {
            extend_once(dependents, bound.clone());
            states.extend(outdated.iter().map(|state| state.to_set_aside(live.now)));
        }
    }
}

impl KubeletPlan {
    pub fn has_joined(&self, files: &dyn Files) -> bool {
        let own = &self.files.base;
        own.launch.embedding.is_some() || own.path_flag("kubeconfig").is_some_and(|it| files.changed_at(&it).is_some())
    }
}

/// A restart of the kubelet, as its pods meet it.
struct Restart<'a> {
    kubelet: &'a KubeletPlan,
    facts: &'a NodeFacts,
    options: &'a ApplyOptions,
    files: &'a dyn Files,
    before: &'a View,
    after: &'a View,
    outdated: &'a [Outdated],
}

impl Restart<'_> {
    /// The gravest that the pods show, and on a live node its files and its usage.
    fn risk(&self, workloads: Option<&Workloads>) -> Result<Option<Risk>> {
        let Self { kubelet, facts, files, before, after, .. } = *self;
        let (target, directory) = (&kubelet.files.target, files::join(&kubelet.files.target.root_directory(), "pods"));
        let mut risk = None;
        if let Some(workloads) = workloads {
            // The node's own provider is the one that gave it its name.
            if kubelet.files.base.cloud_provider() != target.cloud_provider() {
                let hostname = facts.hostname.as_deref().unwrap_or_default();
                cloud::require_same_name(&kubelet.provider, &target.cloud_provider(), &workloads.node.name, hostname)?;
            }
            let lost = cloud::harm(&kubelet.provider, target, workloads, files, &directory)?;
            risk = admission::predict(workloads, before, after, facts.version.as_ref()).max(lost);
            let may_drain = self.options.drain != DrainPolicy::Never;
            risk = risk.or_else(|| self.outdated.iter().find_map(|state| state.risk(&workloads.pods, may_drain)));
        }
        let Some(usage) = facts.live().map(|live| &live.for_preflight.usage) else { return Ok(risk) };
        let pods = workloads.map_or(&[][..], |workloads| &workloads.pods);
        risk = risk.max(user_namespaces::predict(files, &directory, pods, before, after)?);
        if matches!(risk, Some(Risk::Pinned(_))) || !pressure::matters(before, after) {
            return Ok(risk);
        }
        pressure::check(usage, before, after, workloads.map(|workloads| &workloads.node))?;
        let squeezed = pressure::squeeze(usage, before, after);
        Ok(risk.or(squeezed.map(if self.options.drained { Risk::Pinned } else { Risk::Movable })))
    }

    /// The command line cannot drain, but it can read the pods as the kubelet does.
    fn refuse_without_a_cluster(&self) -> Result<()> {
        if self.options.drain == DrainPolicy::Always {
            refuse!("rollout.drain is Always, which needs the cluster; drain the node yourself, and leave that out");
        }
        let workloads = self.facts.live().and_then(|live| live.for_preflight.workloads.as_ref());
        if let Some(Err(fault)) = workloads
            && (admission::could_shrink(self.before, self.after) || !self.outdated.is_empty())
        {
            refuse!(
                "the kubelet ends for good any pod that no longer fits, and the pods of Node {} cannot be read: \
                 {fault}. Try again, or drain the node and use --root /",
                self.kubelet.node_name.as_deref().unwrap_or_default()
            );
        }
        match need_for_drain(self.risk(workloads.and_then(|found| found.as_ref().ok()))?, self.options)? {
            Some(why) => refuse!("a restart would end pods for good: {why}; drain the node first"),
            None => Ok(()),
        }
    }

    /// The check that what is well now is well afterwards, if anything is.
    fn watch(&self, workloads: &Workloads, live: &LiveFacts) -> Option<(Subject, Deadline)> {
        let provider = Some(self.kubelet.files.target.cloud_provider()).filter(|new| *new != self.kubelet.provider);
        let identity = provider.map(|provider| Identity::of(&workloads.node, &provider));
        let before = Box::new(Baseline::of(workloads, live.now.try_into().unwrap_or_default()).keeping(identity));
        let quiet_after = health::quiet_after(self.after, self.facts.version.as_ref());
        let deadline = Deadline::Timeout(before.time_to_probe());
        (!before.evidence().is_empty()).then_some((Subject::Workloads { before, quiet_after }, deadline))
    }
}

fn need_for_drain(risk: Option<Risk>, options: &ApplyOptions) -> Result<Option<String>> {
    match (risk, options.drain) {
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
        (None, DrainPolicy::Always) if !options.drained => Ok(Some("rollout.drain is Always".to_owned())),
        (None, _) => Ok(None),
    }
}

/// A restart would also load whatever somebody else changed and never tried. If that broke the kubelet,
/// undoing our own change would not bring it back.
fn refuse_untried(plan: &Plan, facts: &NodeFacts) -> Result<()> {
    let launch = &plan.kubelet.files.target.launch;
    match facts.live().map(|live| &live.kubelet) {
        Some(ServiceState::Stopped) => refuse!(
            "{} was stopped, and a change would start it; start it yourself when the node is ready for it",
            launch.service
        ),
        Some(ServiceState::Running(process)) if process.binary_is_replaced => refuse!(
            "{} has been replaced since the kubelet started, and a restart would run it untried; finish the upgrade by \
             restarting the kubelet yourself",
            launch.binary
        ),
        _ => facts.seen.as_ref().map_or(Ok(()), |seen| refuse_unloaded(plan, seen)),
    }
}

fn refuse_unloaded(plan: &Plan, seen: &ObservedKubelet) -> Result<()> {
    let (launch, Some(current)) = (&plan.kubelet.files.target.launch, &plan.kubelet.current) else { return Ok(()) };
    let before = evidence::differences(current, seen);
    let ours: Vec<Setting> = [plan.kubelet.asked.clone(), plan.before.intent.settings()].concat();
    let is_foreign = |difference: &Difference| {
        let names_our_file = difference
            .files
            .as_str()
            .is_some_and(|path| files::beneath(launch.os.own_directory(), &launch.locate(path)).is_some());
        let holds_our_gates = difference.name == "args.feature-gates" && ours.iter().any(|ours| ours.gate().is_some());
        before.contains(difference)
            && !(names_our_file || holds_our_gates || ours.iter().any(|ours| ours.overlaps(&difference.setting)))
    };
    let mut pending = evidence::differences(&plan.kubelet.files.target, seen);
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
