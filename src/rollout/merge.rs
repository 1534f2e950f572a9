//! Merges the NodeConfigs that select one node, by priority.

use std::collections::BTreeSet;

use super::config::Config;
use crate::api::node_config::DriftPolicy;
use crate::api::rollout::DrainPolicy;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};
use crate::kubelet::settings::{Setting, assemble, flatten};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Conflict {
    pub configs: [String; 2],
    pub message: String,
}

pub fn merge(configs: &[&Config]) -> Result<NodeConfigStateSpec, Conflict> {
    let mut ranked = configs.to_vec();
    ranked.sort_by_key(|config| (std::cmp::Reverse(config.object.spec.priority), config.name));
    let mut won: Vec<(&Config, &Setting)> = Vec::new();
    for config in &ranked {
        for setting in &config.settings {
            let rivals: Vec<_> =
                won.iter().filter(|(owner, other)| owner.name != config.name && other.overlaps(setting)).collect();
            let is_peer = |owner: &Config| owner.object.spec.priority == config.object.spec.priority;
            if rivals.iter().any(|(owner, other)| !is_peer(owner) && other.contradicts(setting)) {
                continue;
            }
            if let Some((owner, other)) = rivals.iter().find(|(_, other)| other.contradicts(setting)) {
                let message = format!(
                    "{} in NodeConfig {} contradicts {} in NodeConfig {}, at the same priority; give one a higher \
                     priority, or change a selector",
                    other.name(),
                    owner.name,
                    setting.name(),
                    config.name
                );
                return Err(Conflict { configs: [owner.name.to_owned(), config.name.to_owned()], message });
            }
            if rivals.iter().all(|(_, other)| other.name() != setting.name()) {
                won.push((config, setting));
            }
        }
    }
    let declared = assemble(won.iter().map(|(_, setting)| *setting));
    // One null can take another along, and a source must name only what the agent will find.
    let present: Vec<String> = flatten(&declared).iter().map(Setting::name).collect();
    let source = |config: &&Config| ConfigSource {
        name: config.name.to_owned(),
        uid: config.uid.to_owned(),
        generation: config.generation,
        revision: config.revision.clone(),
        settings: won
            .iter()
            .filter(|(owner, _)| owner.name == config.name)
            .map(|(_, setting)| setting.name())
            .filter(|name| present.contains(name))
            .collect(),
        deletion_policy: config.object.spec.deletion_policy,
        leaving: false,
    };
    Ok(NodeConfigStateSpec { sources: ranked.iter().map(source).collect(), ..terms(&ranked) }.declaring(declared))
}

/// A spec with nothing but how a change may be made, which is the most careful that any of them asks for.
pub fn terms(ranked: &[&Config]) -> NodeConfigStateSpec {
    let specs = || ranked.iter().map(|config| &config.object.spec);
    let allowed: BTreeSet<&String> = specs().flat_map(|spec| &spec.allow_unsafe).collect();
    NodeConfigStateSpec {
        timeout_seconds: specs().map(|spec| spec.rollout.timeout_seconds).min(),
        min_ready_seconds: specs().map(|spec| spec.rollout.min_ready_seconds).max().unwrap_or_default(),
        drain: specs().map(|spec| spec.rollout.drain).find(|drain| *drain != DrainPolicy::IfNeeded).unwrap_or_default(),
        drift_policy: specs()
            .map(|spec| spec.drift_policy)
            .find(|policy| *policy == DriftPolicy::Report)
            .unwrap_or_default(),
        allow_unsafe: allowed.into_iter().cloned().collect(),
        ..NodeConfigStateSpec::default()
    }
}
