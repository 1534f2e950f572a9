//! Which NodeConfigs select a node. Nodes with the same values for the labels that selectors name get the same answer,
//! so a fleet of pools costs one pass over the selectors for each pool.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Config;
use super::facts::Labels;
use crate::api::state::NodeConfigStateSpec;

pub struct Selection<'a> {
    configs: &'a [Config<'a>],
    /// `None` where the answer may rest on more than labels.
    keys: Option<BTreeSet<&'a str>>,
    known: BTreeMap<Vec<Option<&'a str>>, Vec<&'a Config<'a>>>,
}

impl<'a> Selection<'a> {
    pub fn new(configs: &'a [Config<'a>]) -> Self {
        let keys = configs.iter().flat_map(|config| config.object.spec.node_selector.keys()).collect();
        Self { configs, keys: configs.iter().all(|config| !config.is_emptied).then_some(keys), known: BTreeMap::new() }
    }

    pub fn of(&mut self, labels: &'a Labels, given: &NodeConfigStateSpec) -> Vec<&'a Config<'a>> {
        let find = || self.configs.iter().filter(|config| config.selects(|key| labels.get(key), given)).collect();
        let Some(keys) = &self.keys else { return find() };
        self.known.entry(keys.iter().map(|key| labels.get(key)).collect()).or_insert_with(find).clone()
    }
}
