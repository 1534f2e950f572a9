//! Merges the NodeConfigs that select one node, by priority.

use std::collections::BTreeSet;

use super::config::Config;
use crate::api::node_config::DriftPolicy;
use crate::api::rollout::DrainPolicy;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};
use crate::kubelet::index::SettingIndex;
use crate::kubelet::settings::{Setting, assemble, cloud_provider, flatten};
use crate::plan::files::paths::named_by;
use crate::plan::preflight::{decides, unsafe_name};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Conflict {
    pub configs: [String; 2],
    pub message: String,
}

/// A setting that a NodeConfig of higher priority sets otherwise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Override<'a> {
    pub config: &'a str,
    pub setting: String,
    pub by: &'a str,
}

/// Who gets each setting.
struct Contest<'c, 'a> {
    ranked: Vec<&'c Config<'a>>,
    won: Vec<(&'c Config<'a>, &'c Setting)>,
    overrides: Vec<Override<'a>>,
}

fn contest<'c, 'a>(configs: &[&'c Config<'a>]) -> Result<Contest<'c, 'a>, Conflict> {
    let mut ranked = configs.to_vec();
    ranked.sort_by_key(|config| (std::cmp::Reverse(config.object.spec.priority), config.name));
    let (mut won, mut overrides): (Vec<(&Config, &Setting)>, _) = (Vec::new(), Vec::new());
    let mut index = SettingIndex::<&Config>::default();
    for config in &ranked {
        for setting in &config.settings {
            let rivals = index.overlapping(setting).into_iter().map(|(other, owner)| (*owner, *other));
            let rivals: Vec<_> = rivals.filter(|(owner, _)| owner.name != config.name).collect();
            let is_peer = |owner: &Config| owner.object.spec.priority == config.object.spec.priority;
            if let Some((owner, _)) = rivals.iter().find(|(owner, other)| !is_peer(owner) && other.contradicts(setting))
            {
                overrides.push(Override { config: config.name, setting: setting.name(), by: owner.name });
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
            // A node keeps the services and files that were declared beside its provider, and must know which those are.
            let has_company = !config.object.spec.services.is_empty() || !config.object.spec.files.is_empty();
            let is_shared = matches!(setting, Setting::CloudProvider(_)) && has_company;
            if is_shared || rivals.iter().all(|(_, other)| other.name() != setting.name()) {
                won.push((config, setting));
                index.push(setting, config);
            }
        }
    }
    Ok(Contest { ranked, won, overrides })
}

/// Nothing where they are in conflict.
pub fn overrides<'a>(configs: &[&Config<'a>]) -> Vec<Override<'a>> {
    contest(configs).map(|contest| contest.overrides).unwrap_or_default()
}

pub fn merge(configs: &[&Config]) -> Result<NodeConfigStateSpec, Conflict> {
    let Contest { ranked, won, .. } = contest(configs)?;
    let settings: Vec<Setting> = won.iter().map(|(_, setting)| (*setting).clone()).collect();
    let mut declared = assemble(&settings);
    // Of those that share the provider, the strongest names its controller.
    declared.kubelet.cloud_provider = cloud_provider(&settings).cloned();
    // One null can take another along, and a source must name only what the agent will find.
    let present: BTreeSet<String> = flatten(&declared).iter().map(Setting::name).collect();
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
        kubelet_version: config.object.spec.kubelet_version.clone(),
    };
    let sources: Vec<ConfigSource> = ranked.iter().map(source).collect();
    let terms = terms(&ranked, &sources);
    Ok(NodeConfigStateSpec { sources, ..terms }.declaring(declared))
}

/// Whether each NodeConfig that decides this entry's setting lists it itself. `sources` say what each has won.
fn is_vouched_for(entry: &str, ranked: &[&Config], sources: &[ConfigSource]) -> bool {
    let winners = |test: &dyn Fn(&Setting) -> bool| -> Vec<&Config> {
        let has_won = |config: &Config, setting: &Setting| {
            sources.iter().any(|source| source.name == config.name && source.settings.contains(&setting.name()))
        };
        ranked
            .iter()
            .copied()
            .filter(|config| config.settings.iter().any(|it| test(it) && has_won(config, it)))
            .collect()
    };
    if let Some(path) = named_by(entry) {
        let lists_it =
            |config: &&Config| config.object.spec.allow_unsafe.iter().any(|own| named_by(own).as_ref() == Some(&path));
        return winners(&|setting| setting.file().is_some_and(|file| file.path == path)).iter().all(lists_it);
    }
    let Some(name) = unsafe_name(entry) else { return true };
    let mut deciders = winners(&|setting| decides(setting, name));
    if deciders.is_empty() {
        // Another config file, or none, may change any field.
        let names_one =
            |it: &Setting| it.subject().flags().iter().any(|(flag, _)| ["config", "config-dir"].contains(flag));
        deciders = winners(&|setting| names_one(setting) || setting.file().is_some());
    }
    deciders.iter().all(|config| config.object.spec.allow_unsafe.iter().any(|own| unsafe_name(own) == Some(name)))
}

/// A spec with nothing but how a change may be made, which is the most careful that any of them asks for.
pub fn terms(ranked: &[&Config], sources: &[ConfigSource]) -> NodeConfigStateSpec {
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
        allow_unsafe: allowed.into_iter().filter(|entry| is_vouched_for(entry, ranked, sources)).cloned().collect(),
        ..NodeConfigStateSpec::default()
    }
}
