//! Which NodeConfigs select a node. Nodes with the same values for the labels that selectors name get the same answer,
//! so a fleet of pools costs one pass over the selectors for each pool.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Config;
use super::facts::Labels;
use crate::api::state::NodeConfigStateSpec;

pub struct Selection<'a> {
    configs: &'a [Config<'a>],
    keys: BTreeSet<&'a str>,
    /// With every emptied NodeConfig, since it rests on more than labels which nodes those keep.
    known: BTreeMap<Vec<Option<&'a str>>, Vec<&'a Config<'a>>>,
}

impl<'a> Selection<'a> {
    pub fn new(configs: &'a [Config<'a>]) -> Self {
        let keys = configs.iter().flat_map(|config| config.object.spec.selector_keys()).collect();
        Self { configs, keys, known: BTreeMap::new() }
    }

    pub fn of(&mut self, labels: &'a Labels, given: &NodeConfigStateSpec) -> Vec<&'a Config<'a>> {
        let selects = |config: &Config| config.selects(|key| labels.get(key), given);
        let find = || self.configs.iter().filter(|config| config.is_emptied || selects(config)).collect();
        let known = self.known.entry(self.keys.iter().map(|key| labels.get(key)).collect()).or_insert_with(find);
        known.iter().copied().filter(|config| !config.is_emptied || selects(config)).collect()
    }
}
