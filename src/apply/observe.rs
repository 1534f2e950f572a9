//! Gathers the facts of a live node for the planner, and changes nothing.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::journal::Journal;
use super::kubelet::Lease;
use super::{Failure, NodeReconciler};
use crate::api::checks::NewPodCheck;
use crate::error::{Result, refusal};
use crate::files::{Files, Os};
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::ObservedKubelet;
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::{PathSetting, Setting, cloud_provider};
use crate::kubelet::version::KubeletVersion;
use crate::plan::check::Caller;
use crate::plan::facts::{Cluster, FirstPod, LiveFacts, NodeFacts, Origin, PreflightFacts};
use crate::plan::mounts::{MountViews, SOCKET};
use crate::plan::preflight::owners;
use crate::plan::{ApplyOptions, MAX_MODULES, Need, NodeSnapshot, Plan, Request, step};
use crate::workloads::new_pod::Outcome;

const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(2);
/// What fails before a change is left out of its proof, and a passing outage must not earn it that.
const OUTAGE: &str = "the API server was out of reach, so no new pod could show what works before the change";

pub fn snapshot(disk: &impl Disk) -> Result<NodeSnapshot<'_>> {
    NodeSnapshot::take(disk, Journal::read(disk)?.record)
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// A plan that has passed its preflight, the kubelet's own too.
    pub async fn plan(&self, request: &Request, options: &ApplyOptions) -> Result<Plan, Failure> {
        self.plan_patiently(request, options, None).await
    }

    /// Where the plan is to be run, `for_real` has a time and the place for what a new pod could do. A kubelet that runs
    /// and cannot be asked just now may turn out to have every setting, if only by default. So no restart is planned for
    /// one before that time.
    pub(super) async fn plan_patiently(
        &self,
        request: &Request,
        options: &ApplyOptions,
        for_real: Option<(Instant, &mut Option<FirstPod>)>,
    ) -> Result<Plan, Failure> {
        let (until, mut new_pod) = for_real.unzip();
        loop {
            let before = new_pod.as_deref().cloned().flatten();
            self.lost_the_api.set(false);
            let (mut plan, facts) = Box::pin(self.draft(request, options, before)).await?;
            let restarts = plan.restarts() && !matches!(facts.cluster, Cluster::Unreachable(_));
            let has_answered = plan.kubelet.is_healthy && self.until_asked_again().is_none();
            if restarts && !has_answered && facts.seen.is_some() && until.is_some_and(|until| Instant::now() < until) {
                self.cache.borrow_mut().unknown_since = None;
                sleep(BEFORE_ASKING_AGAIN).await;
                continue;
            }
            // These two are the slowest checks, and so the last.
            let trial =
                async { if restarts { self.ask_the_kubelet(&plan, facts.seen.as_ref()).await } else { Ok(()) } };
            let is_to_run = !plan.checks.is_empty() && plan.obstacle.is_none();
            let lacks_a_pod = new_pod.as_deref_mut().filter(|found| found.is_none() && is_to_run);
            let Some((place, check)) = lacks_a_pod.zip(options.new_pod.as_ref()) else {
                return trial.await.map(|()| plan);
            };
            match (plan.kubelet.is_healthy, self.lost_the_api.get()) {
                (true, _) => {}
                (false, false) => {
                    trial.await?;
                    plan.unchecked = Outcome::Failed("the kubelet was unhealthy".to_owned()).unchecked();
                    return Ok(plan);
                }
                (false, true) => return Err(Failure::Inconclusive(OUTAGE.to_owned())),
            }
            // Pods come and go meanwhile, so the node is planned for again. The kubelet's judgement is remembered.
            *place = Some(tokio::try_join!(trial, self.new_pod_before(&plan, check, options))?.1);
        }
    }

    async fn new_pod_before(
        &self,
        plan: &Plan,
        check: &NewPodCheck,
        options: &ApplyOptions,
    ) -> Result<FirstPod, Failure> {
        let began = Instant::now();
        self.lost_the_api.set(false);
        let outcome = if self.machine.disk().os() == Os::Windows && check.image.is_none() {
            Outcome::Refused("it needs rollout.checks.newPod.image on Windows".to_owned())
        } else {
            Box::pin(self.run_a_new_pod(plan.kubelet.present(), began + options.timeout)).await
        };
        match outcome {
            Outcome::Unseen(why) => Err(Failure::Inconclusive(format!("no new pod was seen: {why}"))),
            outcome if self.lost_the_api.get() && !outcome.unchecked().is_empty() => {
                Err(Failure::Inconclusive(OUTAGE.to_owned()))
            }
            outcome => Ok(FirstPod { outcome, took: began.elapsed() }),
        }
    }

    async fn draft(
        &self,
        request: &Request,
        options: &ApplyOptions,
        new_pod: Option<FirstPod>,
    ) -> Result<(Plan, NodeFacts), Failure> {
        let disk = self.machine.disk();
        let journal = Journal::read(disk)?;
        let snapshot = NodeSnapshot::take(disk, journal.record)?;
        if journal.transaction.is_some() {
            return Err(Failure::Busy("a change to this node is under way or was interrupted".to_owned()));
        }
        let mut facts = self.observe(&snapshot, request).await?;
        let mut plan = snapshot.plan(request, &facts, options)?;
        debug!("planned");
        self.observe_for_preflight(&plan, &mut facts, new_pod).await;
        plan.preflight(disk, &facts, options)?;
        Ok((plan, facts))
    }

    async fn observe(&self, snapshot: &NodeSnapshot<'_>, request: &Request) -> Result<NodeFacts, Failure> {
        let (launch, settings) = (&snapshot.launch, request.settings());
        let (version, state) = tokio::join!(self.kubelet_version(launch), self.machine.service_state(launch));
        // A service manager that does not answer, as while the node shuts down, says nothing against the settings.
        let kubelet = state.map_err(|fault| Failure::Unhealthy(fault.to_string()))?;
        let version = match version {
            None if !settings.is_empty() => Some(self.version_by_the_node().await?),
            version => version,
        };
        let (health, seen) = match (kubelet.process(), snapshot.effective(version.as_ref())) {
            (Some(process), Ok(current)) => match self.examine(&current, process, &settings).await {
                Ok((health, seen)) => (Ok(health), Some(seen)),
                Err(fault) => (Err(fault), Some(self.glance(&current, process))),
            },
            (Some(_), Err(fault)) => (Err(fault.to_string()), None),
            (None, _) => (Err(format!("{} is not running", launch.service)), None),
        };
        let cluster = if cloud_provider(&settings).is_some() { self.cluster().await } else { Cluster::NotAsked };
        let mounts = match request.paths() {
            paths if paths.is_empty() && !snapshot.has_paths() => None,
            paths => Some(self.mount_views(launch, kubelet.process(), &paths, true).await),
        };
        if mounts.is_some() && kubelet.process().is_some_and(|process| !self.machine.is_alive(process)) {
            return Err(Failure::Busy("the kubelet exited while it was being looked at".to_owned()));
        }
        let mut services = BTreeMap::new();
        for name in snapshot.services(request) {
            services.extend(self.machine.process_of(&name).await?.map(|process| (name, process)));
        }
        let mut bound = BTreeMap::new();
        for name in snapshot.readers(request) {
            bound.insert(name.clone(), self.machine.bound_to(&name).await);
        }
        let mut modules = BTreeMap::new();
        for name in settings.iter().filter_map(Setting::module).take(MAX_MODULES) {
            modules.extend(self.machine.find_module(name).await.map(|found| (name.to_owned(), found)));
        }
        let live = LiveFacts {
            now: SystemTime::now(),
            dependents: self.machine.dependents(launch)?,
            mounts: mounts.transpose()?,
            for_preflight: PreflightFacts::default(),
            kubelet,
            health,
            services,
            bound,
            modules,
        };
        let (node_name, hostname) = (self.name.clone(), Some(self.machine.hostname()));
        Ok(NodeFacts { origin: Origin::Live(Box::new(live)), version, node_name, hostname, seen, cluster })
    }

    async fn observe_for_preflight(&self, plan: &Plan, facts: &mut NodeFacts, new_pod: Option<FirstPod>) {
        if matches!(facts.cluster, Cluster::NotAsked) && plan.concerns_the_cluster() {
            facts.cluster = self.cluster().await;
        }
        let Origin::Live(live) = &mut facts.origin else { return };
        let (found, kubelet, disk) = (&mut live.for_preflight, &plan.kubelet, self.machine.disk());
        found.new_pod = new_pod;
        found.has_an_owner = step::writes(&plan.steps).next().is_some() && self.machine.runs(owners::daemon(disk.os()));
        for effect in &kubelet.preconditions {
            if found.unmet.is_none() && !self.machine.has_effect(*effect, kubelet.process.as_ref()).await {
                found.unmet = Some(*effect);
            }
        }
        if plan.restarts() {
            found.usage = self.machine.usage(&kubelet.files.target.root_directory());
            found.bound_to_the_kubelet = self.machine.bound_to(&kubelet.files.target.launch.service).await;
        }
        if plan.need == Need::Change {
            let has_a_lease = live.health.as_ref().is_ok_and(|health| health.contains(&"lease"));
            found.callers.extend(has_a_lease.then_some(Caller::Agent));
            let as_the_kubelet = Box::pin(self.probe.connects(&self.machine, Caller::Kubelet)).await;
            found.callers.extend(as_the_kubelet.ok().map(|()| Caller::Kubelet));
        }
        if step::restarted(&plan.steps).next().is_some() {
            found.runtime = Some(self.machine.runtime(&kubelet.present().runtime_endpoint()).await);
        }
        if plan.restarts() && matches!(facts.cluster, Cluster::Absent) && kubelet.has_joined(disk) {
            let name = kubelet.node_name.as_deref().unwrap_or_default();
            found.workloads = Some(self.probe.workloads_as_the_kubelet(&self.machine, name).await);
        }
    }

    async fn cluster(&self) -> Cluster {
        self.workloads().await.map_or_else(Cluster::Unreachable, |found| found.map_or(Cluster::Absent, Cluster::Has))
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

    async fn examine(
        &self,
        files: &Effective,
        process: &Process,
        settings: &[Setting],
    ) -> Result<(Vec<&'static str>, ObservedKubelet), String> {
        let (health, seen) = self
            .await_health(files, process, &[], Lease::Required, Instant::now())
            .await
            .map_err(|error| error.to_string())?;
        // The metrics are slow to fetch, and matter only if the gates alone decide about a restart.
        let is_there = |setting: &Setting| {
            setting.gate().is_some()
                || !setting.is_the_kubelets()
                || files.has(setting)
                || seen.has_by_default(setting, files)
        };
        let seen = if settings.iter().all(is_there) { self.look(files, process, settings).await? } else { seen };
        Ok((health, seen))
    }

    /// `for_data` also looks into the directories that would be mounted over.
    pub(super) async fn mount_views(
        &self,
        launch: &Launch,
        process: Option<&Process>,
        paths: &[PathSetting],
        for_data: bool,
    ) -> Result<MountViews> {
        let (on_the_host, inside) = MountViews::paths_for(paths);
        let host = self.machine.view(None, on_the_host, false).await?;
        let kubelet = match process.is_some() || launch.container.is_none() {
            true => Some(self.machine.view(process, inside, for_data).await?),
            false => None,
        };
        let socket_answers = match process.filter(|_| paths.contains(&SOCKET)) {
            Some(process) => self.machine.exposes_device_plugins(process).await,
            None => false,
        };
        Ok(MountViews { host, kubelet, socket_answers })
    }
}
