//! The controller's copy of the cluster. It takes in the answers to the controller's own writes too,
//! so that a slow watch can never make a released node look free.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::agents::{Image, OwnPod, PodFacts};
use super::projection::{BudgetProjection, NodeProjection, OwnedState, StateProjection};
use crate::api::contents::Source;
use crate::api::node_config::NodeConfig;
use crate::rollout::checks::Verdicts;
use crate::rollout::disruption::{HeldTurn, PodBudget};
use crate::rollout::facts::{NodeFacts, StateFacts};
use crate::rollout::{Drain, Member, World};

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    /// What is kept of it.
    type Facts: PartialEq;

    fn into_facts(self) -> Self::Facts;
}

impl Object for NodeConfig {
    type Facts = Self;

    /// Of its field managers, only the one that last wrote to the spec stays, and only by name.
    fn into_facts(mut self) -> Self {
        let has_the_spec =
            |it: &ManagedFieldsEntry| it.fields_v1.as_ref().is_some_and(|it| it.0.get("f:spec").is_some());
        let managers = self.metadata.managed_fields.take().into_iter().flatten().filter(has_the_spec);
        let last = managers.max_by_key(|manager| manager.time.clone());
        self.metadata.managed_fields = last.map(|last| vec![ManagedFieldsEntry { fields_v1: None, ..last }]);
        self
    }
}

impl Object for NodeProjection {
    type Facts = NodeFacts;

    fn into_facts(self) -> NodeFacts {
        self.facts
    }
}

impl Object for StateProjection {
    type Facts = OwnedState;

    fn into_facts(self) -> OwnedState {
        self.facts
    }
}

impl Object for BudgetProjection {
    type Facts = PodBudget;

    fn into_facts(self) -> PodBudget {
        self.facts
    }
}

impl Object for OwnPod {
    type Facts = PodFacts;

    fn into_facts(self) -> PodFacts {
        self.facts
    }
}

impl Object for ConfigMap {
    type Facts = Source;

    fn into_facts(self) -> Source {
        self.into()
    }
}

impl Object for Secret {
    type Facts = Source;

    fn into_facts(self) -> Source {
        self.into()
    }
}

pub enum Update {
    ConfigMap(Box<Event<ConfigMap>>),
    Secret(Box<Event<Secret>>),
    Pod(Box<Event<OwnPod>>),
    Budget(Box<Event<BudgetProjection>>),
    Config(Box<Event<NodeConfig>>),
    Node(Box<Event<NodeProjection>>),
    State(Box<Event<StateProjection>>),
}

pub struct Known<F> {
    pub uid: String,
    pub version: String,
    pub facts: F,
}

pub struct Cache<K: Object> {
    /// Boxed, since a map's nodes are half empty.
    pub objects: BTreeMap<String, Box<Known<K::Facts>>>,
    /// The names that a list under way has given so far.
    listing: Option<BTreeSet<String>>,
    pub has_been_listed: bool,
}

impl<K: Object> Default for Cache<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), listing: Some(BTreeSet::new()), has_been_listed: false }
    }
}

impl<K: Object> Cache<K> {
    /// Keeps `object` unless a newer version is known. Returns whether a decision could now differ.
    pub fn put(&mut self, object: K) -> bool {
        let (name, uid, version) =
            (object.name_any(), object.uid().unwrap_or_default(), object.resource_version().unwrap_or_default());
        let (known, number) = (self.objects.get(&name), |version: &str| version.parse::<u128>().ok());
        if known.and_then(|known| number(&known.version)).zip(number(&version)).is_some_and(|(known, new)| new <= known)
        {
            return false;
        }
        let facts = object.into_facts();
        let is_news = known.is_none_or(|known| known.uid != uid || known.facts != facts);
        self.objects.insert(name, Box::new(Known { uid, version, facts }));
        is_news
    }

    fn take(&mut self, event: Event<K>) -> bool {
        match event {
            Event::Apply(object) => return self.put(object),
            Event::Delete(object) => {
                let name = object.name_any();
                if self.objects.get(&name).is_some_and(|known| Some(&known.uid) == object.meta().uid.as_ref()) {
                    self.objects.remove(&name);
                }
            }
            // Nothing is written during a list, so it is the truth, even if etcd was restored and
            // its versions have gone back.
            Event::Init => self.listing = Some(BTreeSet::new()),
            Event::InitApply(object) => {
                self.listing.get_or_insert_default().insert(object.name_any());
                self.objects.remove(&object.name_any());
                self.put(object);
            }
            Event::InitDone => {
                self.has_been_listed = true;
                let listed = self.listing.take().unwrap_or_default();
                self.objects.retain(|name, _| listed.contains(name));
            }
        }
        true
    }
}

#[derive(Default)]
pub struct Cluster {
    pub configs: Cache<NodeConfig>,
    /// By name, those that have files, with the digests of their contents.
    pub resolved: BTreeMap<String, NodeConfig>,
    /// Those of the controller's namespace.
    pub config_maps: Cache<ConfigMap>,
    pub secrets: Cache<Secret>,
    pub nodes: Cache<NodeProjection>,
    pub states: Cache<StateProjection>,
    pub pods: Cache<OwnPod>,
    /// By node: when its agent was first missed.
    missed: BTreeMap<String, Timestamp>,
    budgets: Cache<BudgetProjection>,
    pub drains: BTreeMap<String, Drain>,
    pub held: BTreeMap<String, HeldTurn>,
    pub verdicts: BTreeMap<String, Verdicts>,
    /// The cloud controllers' Leases that were held when they were last read.
    pub leases: BTreeSet<String>,
}

impl Cluster {
    /// Whether a decision could now differ.
    pub fn take(&mut self, update: Update) -> bool {
        match update {
            Update::Pod(event) => self.pods.take(*event),
            Update::ConfigMap(event) => self.config_maps.take(*event),
            Update::Secret(event) => self.secrets.take(*event),
            // Budgets are read when a turn is checked, so only the end of their list lets a decision be made.
            Update::Budget(event) => {
                let is_listed = matches!(*event, Event::InitDone);
                self.budgets.take(*event) && is_listed
            }
            Update::Config(event) => self.configs.take(*event),
            Update::Node(event) => self.nodes.take(*event),
            Update::State(event) => self.states.take(*event),
        }
    }

    pub fn is_listed(&self) -> bool {
        [&self.configs.listing, &self.nodes.listing, &self.states.listing, &self.budgets.listing]
            .iter()
            .all(|listing| listing.is_none())
    }

    /// Without the controller's own, which every cluster has and which is there for other people's drains.
    pub fn budgets(&self) -> impl Iterator<Item = &PodBudget> {
        self.budgets.objects.values().map(|known| &known.facts).filter(|budget| !budget.is_the_controllers())
    }

    /// Has each agent whose pod in `namespace` has died or gone count as one that has stopped.
    pub fn miss_dead_agents(&mut self, namespace: &str, now: Timestamp) {
        if self.pods.listing.is_some() {
            return;
        }
        let before = std::mem::take(&mut self.missed);
        #[allow(clippy::borrowed_box, reason = "the cache holds boxes")]
        let is_dead = |pod: &Box<Known<PodFacts>>| matches!(pod.facts, PodFacts::Agent { has_died: true, .. });
        for (node, known) in &mut self.states.objects {
            let OwnedState { pod: Some(pod), state: StateFacts { answer: Some(answer), .. }, .. } = &mut known.facts
            else {
                continue;
            };
            let name = pod.split_once('/').filter(|(own, _)| *own == namespace).map(|(_, name)| name);
            let has_died = name.is_some_and(|name| self.pods.objects.get(name).is_none_or(is_dead));
            answer.stopped_at = has_died.then(|| before.get(node).copied().unwrap_or(now));
            self.missed.extend(answer.stopped_at.map(|since| (node.clone(), since)));
        }
    }

    /// The names of the pods that prove nodes, once they are known.
    pub fn new_pods(&self) -> Option<BTreeSet<String>> {
        let new = self.pods.objects.iter().filter(|(_, pod)| pod.facts == PodFacts::New);
        self.pods.listing.is_none().then(|| new.map(|(name, _)| name.clone()).collect())
    }

    /// That of the node's agent, which the node has. For an agent that is no pod, the controller's.
    pub fn image_for(&self, node: &str) -> Option<&Image> {
        let agent = || {
            let (_, name) = self.states.objects.get(node)?.facts.pod.as_ref()?.split_once('/')?;
            if let PodFacts::Agent { image, .. } = &self.pods.objects.get(name)?.facts { Some(image) } else { None }
        };
        let mut pods = self.pods.objects.values().map(|pod| &pod.facts);
        agent().or_else(|| pods.find_map(|pod| if let PodFacts::Controller(image) = pod { Some(image) } else { None }))
    }

    pub fn config(&self, name: &str) -> Option<&NodeConfig> {
        self.configs.objects.get(name).map(|known| &known.facts)
    }

    pub fn world<'a>(&'a self, namespace: &'a str, now: Timestamp) -> World<'a> {
        let nodes = self.nodes.objects.iter();
        World {
            configs: self
                .configs
                .objects
                .iter()
                .map(|(name, it)| self.resolved.get(name).unwrap_or(&it.facts))
                .collect(),
            nodes: nodes.map(|(name, it)| Member { name, node: &it.facts, state: self.state(name, &it.uid) }).collect(),
            drains: &self.drains,
            held: &self.held,
            leases: &self.leases,
            verdicts: &self.verdicts,
            namespace,
            now,
        }
    }

    pub fn nodes_that_block_an_upgrade(&self) -> usize {
        self.states.objects.values().filter(|known| known.facts.blocks_an_upgrade).count()
    }

    /// The state of an earlier Node of the same name says nothing about this one.
    fn state(&self, name: &str, node_uid: &str) -> Option<&StateFacts> {
        self.states.objects.get(name).filter(|known| known.facts.owner == node_uid).map(|known| &known.facts.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn an_agent_is_missed_from_when_its_pod_died_until_it_runs_again() {
        let mut cluster = Cluster::default();
        cluster.states.put(from_yaml("{metadata: {name: n1}, status: {agent: {pod: ours/a}}}"));
        let pod = |status: &str| -> OwnPod {
            from_yaml(&format!("{{metadata: {{name: a}}, status: {{containerStatuses: [{{name: agent, {status}}}]}}}}"))
        };
        let crashed = "state: {waiting: {}}, lastState: {terminated: {}}";
        let story = [
            (Event::InitApply(pod(crashed)), None),
            (Event::InitDone, Some(1)),
            (Event::Apply(pod("state: {terminated: {}}")), Some(1)),
            (Event::Apply(pod("state: {running: {}}, lastState: {terminated: {}}")), None),
            (Event::Apply(pod("state: {waiting: {}}")), None),
            (Event::Init, None),
            (Event::InitDone, Some(6)),
        ];
        for (second, (event, since)) in (0..).zip(story) {
            cluster.take(Update::Pod(Box::new(event)));
            cluster.miss_dead_agents("ours", Timestamp::from_second(second).unwrap());
            let answer = cluster.states.objects["n1"].facts.state.answer.as_ref().unwrap();
            assert_eq!(answer.stopped_at.map(Timestamp::as_second), since, "at {second}");
        }
    }

    #[test]
    fn a_slow_watch_takes_nothing_back_and_a_new_list_replaces_everything() {
        let state = |name: &str, version: u8, release: u8| -> StateProjection {
            from_yaml(&format!(
                "{{metadata: {{name: {name}, resourceVersion: '{version}'}}, spec: {{release: {release}}}}}"
            ))
        };
        let releases = |cache: &Cache<StateProjection>| {
            cache.objects.values().map(|it| it.facts.state.spec.release).collect::<Vec<_>>()
        };
        let mut cache = Cache::default();
        assert!(cache.put(state("a", 10, 2)) && cache.put(state("b", 11, 5)));
        assert!(!cache.take(Event::Apply(state("a", 9, 1))) && !cache.take(Event::Apply(state("a", 12, 2))));
        assert_eq!(releases(&cache), [2, 5]);
        for event in [Event::Init, Event::InitApply(state("a", 3, 0)), Event::InitDone] {
            cache.take(event);
        }
        assert_eq!(releases(&cache), [0]);
    }
}
