//! The controller's copy of the cluster. It takes in the answers to the controller's own writes too,
//! so that a slow watch can never make a released node look free.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use jiff::Timestamp;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::slim_node::SlimNode;
use crate::api::node_config::NodeConfig;
use crate::api::state::NodeConfigState;
use crate::rollout::{Drain, World};

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Object for K {}

pub enum Update {
    Config(Event<NodeConfig>),
    Node(Event<SlimNode>),
    State(Event<NodeConfigState>),
}

pub struct Cache<K> {
    pub objects: BTreeMap<String, K>,
    /// The names that a list under way has given so far.
    listing: Option<BTreeSet<String>>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), listing: Some(BTreeSet::new()) }
    }
}

fn version(object: &impl Object) -> Option<u128> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

impl<K: Object> Cache<K> {
    /// Keeps `object` unless a newer version is known.
    pub fn put(&mut self, mut object: K) -> bool {
        object.meta_mut().managed_fields = None;
        let known = self.objects.get(&object.name_any()).and_then(version);
        let is_news = known.zip(version(&object)).is_none_or(|(known, offered)| offered > known);
        if is_news {
            self.objects.insert(object.name_any(), object);
        }
        is_news
    }

    fn take(&mut self, event: Event<K>) -> bool {
        match event {
            Event::Apply(object) => return self.put(object),
            Event::Delete(object) => {
                let name = object.name_any();
                if self.objects.get(&name).is_some_and(|known| known.uid() == object.uid()) {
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
    pub nodes: Cache<SlimNode>,
    pub states: Cache<NodeConfigState>,
    pub drains: BTreeMap<String, (i64, Drain)>,
    /// The cloud controllers' Leases that were held when they were last read.
    pub leases: BTreeSet<String>,
}

impl Cluster {
    /// Whether a decision could now differ.
    pub fn take(&mut self, update: Update) -> bool {
        match update {
            Update::Config(event) => self.configs.take(event),
            Update::State(event) => self.states.take(event),
            Update::Node(Event::Apply(node)) => {
                let known = self.nodes.objects.get(&node.name_any());
                let same = known.is_some_and(|known| known.record == node.record && known.uid() == node.uid());
                self.nodes.put(node) && !same
            }
            Update::Node(event) => self.nodes.take(event),
        }
    }

    /// `None` while any of it is still being listed.
    pub fn world(&self, now: Timestamp) -> Option<World<'_>> {
        if self.configs.listing.is_some() || self.nodes.listing.is_some() || self.states.listing.is_some() {
            return None;
        }
        let states = self.states.objects.iter().filter(|(name, state)| !self.is_stale(name, state));
        Some(World {
            configs: self.configs.objects.values().collect(),
            nodes: self.nodes.objects.iter().map(|(name, node)| (name.as_str(), &node.record)).collect(),
            states: states.map(|(name, state)| (name.as_str(), state)).collect(),
            drains: &self.drains,
            leases: &self.leases,
            now,
        })
    }

    /// Whether the state is that of an earlier Node of the same name, and says nothing about this one.
    pub fn is_stale(&self, name: &str, state: &NodeConfigState) -> bool {
        let uid = self.nodes.objects.get(name).and_then(ResourceExt::uid);
        state.owner_references().iter().all(|owner| Some(&owner.uid) != uid.as_ref())
    }
}
