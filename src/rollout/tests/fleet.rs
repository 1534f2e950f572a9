//! A fake fleet: an API server that is a few maps, a controller with a cache, and agents that answer on command.

use jiff::SignedDuration;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::api::conditions::{self, Reason};
use crate::api::history::PROMOTE;
use crate::api::node_config::{CloudProviderMode, KubeletSpec, NodeConfigSpec};
use crate::api::rollout::DrainPolicy;
use crate::rollout::checks::Verdict;
use crate::rollout::disruption::{Headcount, HeldTurn, Ledger, PodBudget, Restart};
use crate::rollout::facts::{Answer, Readiness};
use crate::rollout::*;
use crate::testing::from_yaml;
use crate::workloads::Pod;

/// A node rolls back any spec with this value.
pub const POISON: &str = "666";

#[derive(Clone, Default, PartialEq)]
pub struct Api {
    pub configs: BTreeMap<String, NodeConfig>,
    pub nodes: BTreeMap<String, NodeFacts>,
    pub states: BTreeMap<String, StateFacts>,
}

#[derive(Default)]
pub struct Fleet {
    pub api: Api,
    /// The controller's copy.
    pub cache: Api,
    pub running: BTreeMap<String, KubeletSpec>,
    pub drains: BTreeMap<String, Drain>,
    pub held: BTreeMap<String, HeldTurn>,
    pub pods: Vec<Pod>,
    pub budgets: Vec<PodBudget>,
    /// The names of the pods that were evicted. One that is called `sticky` is replaced on its node.
    pub evicted: Vec<String>,
    /// The nodes with a pod that may not be evicted.
    pub guarded: Vec<&'static str>,
    /// The nodes that roll every change back.
    pub brittle: BTreeSet<String>,
    pub leases: BTreeSet<String>,
    /// What each node's checks come to, unless they pass.
    pub verdict: BTreeMap<&'static str, Verdict>,
    pub verdicts: BTreeMap<String, Verdicts>,
    /// By node: what it ran with before its last change, and until when that is watched.
    pub watches: BTreeMap<String, (KubeletSpec, Timestamp)>,
    pub now: Timestamp,
    pub created: u32,
}

impl Fleet {
    /// They joined an hour ago. It is a Thursday, at one in the morning.
    pub fn of(count: usize) -> Self {
        let mut fleet = Self::default();
        (1..=count).for_each(|number| _ = fleet.join(&format!("n{number}")));
        fleet.settle();
        fleet.wait(60);
        fleet
    }

    pub fn wait(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
    }

    pub fn join(&mut self, name: &str) -> &mut NodeFacts {
        self.remove(name);
        self.running.insert(name.to_owned(), KubeletSpec::default());
        self.api.nodes.entry(name.to_owned()).or_insert(NodeFacts { created: self.now, ..NodeFacts::default() })
    }

    pub fn remove(&mut self, name: &str) {
        self.api.nodes.remove(name);
        self.api.states.remove(name);
        self.running.remove(name);
        self.watches.remove(name);
    }

    pub fn node(&mut self, name: &str) -> &mut NodeFacts {
        self.api.nodes.get_mut(name).unwrap()
    }

    pub fn label(&mut self, name: &str, labels: &str) {
        self.node(name).labels = (&from_yaml::<BTreeMap<String, String>>(labels)).into();
    }

    /// A Ready pod of a ReplicaSet that has its name. `metadata` and `spec` have further fields.
    pub fn run(&mut self, node: &str, name: &str, metadata: &str, spec: &str) -> &mut Pod {
        self.created += 1;
        self.pods.push(from_yaml(&format!(
            "{{metadata: {{name: {name}, namespace: default, uid: '{}', labels: {{app: {name}}},
                         ownerReferences: [{{kind: ReplicaSet, uid: {name}, controller: true}}], {metadata}}},
              spec: {{nodeName: {node}, {spec}}}, status: {{conditions: [{{type: Ready, status: 'True'}}]}}}}",
            self.created
        )));
        self.pods.last_mut().unwrap()
    }

    /// Gives the pods of that name a PodDisruptionBudget, in place of any earlier one.
    pub fn protect(&mut self, name: &str, limit: &str) {
        let budget: PodDisruptionBudget = from_yaml(&format!(
            "{{metadata: {{name: {name}, namespace: default}}, spec: {{selector: {{matchLabels: {{app: {name}}}}}, {limit}}}}}"
        ));
        self.budgets.retain(|old| old.name != name);
        self.budgets.push(budget.into());
    }

    pub fn apply(&mut self, name: &str, spec: &str) {
        self.put(name, from_yaml(spec));
    }

    pub fn put(&mut self, name: &str, spec: NodeConfigSpec) {
        self.created += 1;
        let config = self.api.configs.entry(name.to_owned()).or_insert_with(|| NodeConfig::new(name, spec.clone()));
        config.metadata.uid.get_or_insert(format!("{name}-{}", self.created));
        *config.metadata.generation.get_or_insert(0) += 1;
        config.spec = spec;
    }

    pub fn delete(&mut self, name: &str) {
        if let Some(config) = self.api.configs.get_mut(name) {
            config.metadata.deletion_timestamp.get_or_insert(Time(self.now));
            *config.metadata.generation.get_or_insert(0) += 1;
        }
        self.api.configs.retain(|_, it| it.metadata.deletion_timestamp.is_none() || it.metadata.finalizers.is_some());
    }

    pub fn promote(&mut self, name: &str) {
        let Some(config) = self.api.configs.get_mut(name) else { return };
        let step = config.status.as_ref().and_then(|status| status.step.clone()).filter(|it| it.reached_at.is_some());
        let value = step.map(|step| step.promotion(config.metadata.generation.unwrap()));
        config.annotations_mut().extend(value.map(|value| (PROMOTE.to_owned(), value)));
    }

    /// Its guard undoes its last change, if that is still watched.
    pub fn fail_late(&mut self, node: &str) {
        if let Some((before, _)) = self.watches.remove(node).filter(|(_, until)| self.now < *until) {
            self.running.insert(node.to_owned(), before);
            self.say(node, Reason::RolledBack);
        }
    }

    fn evaluate(&self, node: &str, checks: &[Arc<Check>]) -> Vec<(String, Verdict)> {
        checks
            .iter()
            .map(|check| (check.id.clone(), self.verdict.get(node).cloned().unwrap_or(Verdict::Pass)))
            .collect()
    }

    pub fn decide_on(&self, cache: &Api) -> Decision {
        let nodes = cache.nodes.iter().map(|(name, node)| Member { name, node, state: cache.states.get(name) });
        let (drains, leases) = (&self.drains, &self.leases);
        decide(&World {
            configs: cache.configs.values().collect(),
            nodes: nodes.collect(),
            drains,
            held: &self.held,
            leases,
            verdicts: &self.verdicts,
            namespace: "own",
            now: self.now,
        })
    }

    /// As with a resource version, a write fails unless the cache has the object as it is.
    fn edit<T: Clone + PartialEq>(
        &mut self,
        map: fn(&mut Api) -> &mut BTreeMap<String, T>,
        name: &str,
        edit: impl FnOnce(&mut T),
    ) -> bool {
        let Some(object) = map(&mut self.api).get_mut(name).filter(|it| map(&mut self.cache).get(name) == Some(it))
        else {
            return false;
        };
        edit(object);
        map(&mut self.cache).insert(name.to_owned(), object.clone());
        true
    }

    /// Whether it was written.
    pub fn write(&mut self, node: &str, write: &Write) -> bool {
        let now = self.now;
        if !self.api.states.contains_key(node)
            && !self.cache.states.contains_key(node)
            && self.api.nodes.contains_key(node)
        {
            self.created += 1;
            let state = StateFacts { uid: self.created.to_string(), created: now, ..StateFacts::default() };
            self.api.states.insert(node.to_owned(), state.clone());
            self.cache.states.insert(node.to_owned(), state);
        }
        self.edit(
            |it| &mut it.states,
            node,
            |it| (it.generation, it.spec) = (it.generation + 1, write.spec(&it.spec, now)),
        )
    }

    fn would_restart(&self, node: &str, write: &Write) -> bool {
        let drains_first = write.wanted.drain == DrainPolicy::Always && write.release.as_ref().is_some_and(|it| !it.1);
        let undoes = write.release.as_ref().is_some_and(|(turn, _)| turn.undo.is_some());
        write.release.is_some()
            && (undoes || !drains_first)
            && (undoes || self.running.get(node) != Some(&write.wanted.kubelet))
    }

    /// Takes out the releases that budgets do not allow, and looks again at those that are held.
    pub fn consult_budgets(&mut self, decision: &mut Decision) {
        let mut ledger = Ledger::default();
        for budget in &self.budgets {
            let mut count = Headcount::default();
            let restart = |pod: &Pod| -> Option<Restart> { decision.restarts.get(&pod.spec.node_name).copied() };
            self.pods.iter().filter(|pod| budget.covers(pod)).for_each(|pod| count.add(pod, restart(pod)));
            ledger.enter(budget, count);
        }
        let mut held = BTreeMap::new();
        for (node, write) in decision.specs.iter().chain(&decision.held).filter(|it| self.would_restart(&it.0, &it.1)) {
            let pods = self.pods.iter().filter(|pod| pod.spec.node_name == *node && pod.relies_on_probes());
            if let Err(shortfall) = ledger.take(&pods.cloned().collect::<Vec<_>>()) {
                let release = self.cache.states.get(node).map_or(0, |state| state.spec.release);
                held.insert(node.clone(), HeldTurn { release, wanted: write.wanted.clone(), shortfall });
            }
        }
        decision.specs.retain(|(node, write)| write.release.is_none() || !held.contains_key(node));
        self.held = held;
        for (node, write) in &mut decision.specs {
            let record = write.release.as_mut().and_then(|(turn, _)| turn.checks.as_mut());
            if let Some((record, checks)) = record.zip(decision.checks_before.get(node)) {
                let passed = self.evaluate(node, checks).into_iter().filter(|(_, verdict)| *verdict == Verdict::Pass);
                record.passed_before = passed.map(|(id, _)| id).collect();
            }
        }
    }

    fn drain(&mut self, node: &str, order: &DrainOrder) {
        let pods: Vec<Pod> = self.pods.iter().filter(|pod| pod.spec.node_name == node).cloned().collect();
        let is_cordoned = self.cache.nodes.get(node).is_some_and(|node| node.unschedulable);
        let mut drain = self.drains.remove(node).unwrap_or_default();
        for pod in drain.round(order, &pods, is_cordoned, self.now) {
            drain.note_eviction(pod);
            self.pods.retain(|other| other.metadata.uid != pod.metadata.uid);
            self.evicted.push(pod.metadata.name.clone());
            (pod.metadata.name == "sticky").then(|| self.run(node, "sticky", "", ""));
        }
        if is_cordoned && self.guarded.contains(&node) {
            drain.progress = Progress::Blocked { message: "pod web may not go".to_owned(), stalled: false };
        }
        self.drains.insert(node.to_owned(), drain);
    }

    /// All but the specs.
    pub fn write_the_rest(&mut self, decision: Decision) {
        for (node, on) in decision.cordons {
            self.edit(|it| &mut it.nodes, &node, |node| (node.unschedulable, node.has_cordon_mark) = (on, on));
        }
        for node in decision.untaint {
            self.edit(|it| &mut it.nodes, &node, |node| node.has_startup_taint = false);
        }
        let is_busy = |node: &String| self.cache.states.get(node).is_some_and(StateFacts::is_busy);
        self.drains.retain(|node, _| decision.drains.contains_key(node) || is_busy(node));
        decision.drains.iter().for_each(|(node, order)| self.drain(node, order));
        let verdicts = decision.checks.iter().filter_map(|(node, checks)| {
            let (old, release) = (self.verdicts.get(node).cloned(), self.cache.states.get(node)?.spec.release);
            Some((node.clone(), old.unwrap_or_default().after(release, self.evaluate(node, checks), self.now)))
        });
        self.verdicts = verdicts.collect();
        for (name, status) in decision.statuses {
            self.edit(|it| &mut it.configs, &name, |config| config.status = Some(status));
        }
        for (name, text) in decision.last_good {
            self.edit(
                |it| &mut it.configs,
                &name,
                |it| {
                    it.annotations_mut().remove(LAST_GOOD);
                    it.annotations_mut().extend(text.map(|text| (LAST_GOOD.to_owned(), text)));
                },
            );
        }
        for (name, wanted) in decision.finalizers {
            let finalizers = wanted.then(|| vec![FINALIZER.to_owned()]);
            if self.edit(|it| &mut it.configs, &name, |config| config.metadata.finalizers = finalizers) && !wanted {
                self.api.configs.remove(&name);
            }
        }
    }

    /// Whether the controller wrote anything.
    fn control(&mut self) -> bool {
        self.cache = self.api.clone();
        let (api, drains, held) = (self.api.clone(), self.drains.clone(), self.held.clone());
        let verdicts = self.verdicts.clone();
        let mut decision = self.decide_on(&self.api);
        self.consult_budgets(&mut decision);
        decision.specs.iter().for_each(|(node, write)| assert!(self.write(node, write)));
        if held == self.held {
            self.write_the_rest(decision);
        }
        api != self.api || drains != self.drains || held != self.held || verdicts != self.verdicts
    }

    /// The agent says `reason` and ends its turn, with no change to the node.
    pub fn say(&mut self, node: &str, reason: Reason) {
        let Some(state) = self.api.states.get_mut(node) else { return };
        let provider = self.running.get(node).and_then(|kubelet| kubelet.cloud_provider.as_ref());
        let is_external = provider.is_some_and(|provider| provider.mode == CloudProviderMode::External);
        state.answer = Some(Answer {
            generation: state.generation,
            release: state.spec.release,
            stopped_at: None,
            reason,
            message: "as the agent put it".to_owned(),
            stalled: reason.is_failure(),
            drifted: reason == Reason::Drifted,
            is_external,
            warnings: Vec::new(),
            watched_until: self.watches.get(node).map(|(_, until)| *until).filter(|_| !reason.is_failure()),
            new_pod: None,
        });
    }

    pub fn answer(&mut self, node: &str) {
        let is_to_undo = self.api.states.get(node).is_some_and(|it| it.is_busy() && it.spec.turn.undo.is_some());
        if is_to_undo && let Some((before, _)) = self.watches.remove(node) {
            self.running.insert(node.to_owned(), before);
            return self.say(node, Reason::RolledBack);
        }
        let (Some(state), Some(running)) = (self.api.states.get(node), self.running.get_mut(node)) else { return };
        let (spec, released, said) = (&state.spec, state.is_busy(), state.answer.as_ref().map(|answer| answer.reason));
        let pods = self.pods.iter().filter(|pod| pod.spec.node_name == node).count() as u64;
        let is_too_full = spec.kubelet.config.get("maxPods").is_some_and(|limit| limit.as_u64() < Some(pods));
        let must_drain =
            (is_too_full || spec.drain == DrainPolicy::Always && !spec.drained) && *running != spec.kubelet;
        if released && !must_drain && !self.brittle.contains(node) && spec.kubelet.args.values().all(|it| it != POISON)
        {
            let before = std::mem::replace(running, spec.kubelet.clone());
            let until = self.now + SignedDuration::from_secs(spec.turn.watch_seconds.into());
            self.watches.extend((before != spec.kubelet).then(|| (node.to_owned(), (before, until))));
        }
        let reason = match said {
            _ if *running == spec.kubelet && spec.sources.iter().all(|source| source.leaving) => Reason::Unmanaged,
            _ if *running == spec.kubelet => Reason::Verified,
            _ if released => {
                if must_drain {
                    Reason::Draining
                } else {
                    Reason::RolledBack
                }
            }
            Some(reason @ (Reason::Draining | Reason::RolledBack | Reason::Pending)) => reason,
            _ => Reason::Drifted,
        };
        self.say(node, reason);
    }

    /// Lets the controller do all that it can, and returns the nodes that then have their turn.
    pub fn decide(&mut self) -> Vec<&str> {
        assert!((0..100).any(|_| !self.control()), "the controller never comes to rest");
        self.api.states.iter().filter(|(_, state)| state.is_busy()).map(|(name, _)| name.as_str()).collect()
    }

    /// Until nothing moves, with the time of each hold passing. Returns the nodes that went together, as in `n1 n2+n3`.
    pub fn settle(&mut self) -> String {
        let mut waves = vec![self.settle_for_now()];
        while let Some(end) = self.end_of_a_hold() {
            self.now = end;
            waves.push(self.settle_for_now());
        }
        waves.retain(|wave| !wave.is_empty());
        waves.join(" ")
    }

    fn end_of_a_hold(&self) -> Option<Timestamp> {
        let steps = self.api.configs.values().filter_map(|config| config.status.as_ref()?.step.as_ref());
        steps.filter_map(|step| Some(step.hold_until.as_ref()?.0)).filter(|end| *end > self.now).min()
    }

    pub fn settle_for_now(&mut self) -> String {
        let mut waves = Vec::new();
        for _ in 0..100 {
            let mut wave: Vec<String> = self.decide().into_iter().map(str::to_owned).collect();
            let before = self.api.states.clone();
            let alive = self.api.nodes.iter().filter(|(_, node)| node.readiness != Readiness::Unknown);
            let alive: Vec<String> = alive.map(|(name, _)| name.clone()).collect();
            alive.iter().for_each(|node| self.answer(node));
            wave.retain(|node| alive.contains(node));
            waves.extend((!wave.is_empty()).then(|| wave.join("+")));
            if before == self.api.states {
                return waves.join(" ");
            }
        }
        panic!("the fleet never comes to rest");
    }

    /// The reason, and the conditions that hold.
    pub fn says(&self, name: &str) -> String {
        let conditions = &self.api.configs[name].status.as_ref().unwrap().conditions;
        let holding = conditions.iter().filter(|it| it.status == "True").map(|it| it.type_.as_str());
        [conditions::ready(conditions).unwrap().reason.as_str()]
            .into_iter()
            .chain(holding)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn message(&self, name: &str) -> &str {
        &conditions::ready(&self.api.configs[name].status.as_ref().unwrap().conditions).unwrap().message
    }

    pub fn cordoned(&self) -> Vec<&str> {
        self.api.nodes.iter().filter(|(_, node)| node.unschedulable).map(|(name, _)| name.as_str()).collect()
    }

    pub fn levels(&self) -> Vec<&str> {
        self.running.values().map(|kubelet| kubelet.args.get("v").map_or("-", String::as_str)).collect()
    }
}

pub fn level(value: &str, rest: &str) -> String {
    format!("{{nodeSelector: {{}}, kubelet: {{args: {{v: '{value}'}}}}, {rest}}}")
}
