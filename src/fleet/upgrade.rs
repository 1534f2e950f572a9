//! The gates, flags and providers that another kubelet version would exit on.

use serde::Serialize;

use super::{Group, Member, Unknown, each, grouped, sorted_out};
use crate::api::node_config::{CloudProvider, CloudProviderMode, NodeConfig};
use crate::kubelet::providers::Provider;
use crate::kubelet::settings::{GATES, Setting, flatten};
use crate::kubelet::values;
use crate::kubelet::version::KubeletVersion;
use crate::plan::preflight::{self, Target};

const MIGRATE: &str = "migrate with kubelet.cloudProvider: {mode: External}";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Obstacle {
    pub name: String,
    pub cause: String,
    /// The file or the NodeConfig that sets it.
    pub source: String,
    pub fix: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub node_configs: Vec<Obstacle>,
    pub nodes: Vec<Group<Obstacle>>,
    pub unknown: Vec<Group<Unknown>>,
}

fn obstacle(setting: &Setting, to: &KubeletVersion, source: String, fix: String) -> Option<Obstacle> {
    Some(Obstacle { name: setting.name(), cause: preflight::unknown_name(setting, Target::Version(to))?, source, fix })
}

fn in_config(config: &NodeConfig, to: &KubeletVersion) -> Vec<Obstacle> {
    let source = format!("NodeConfig {}", config.metadata.name.as_deref().unwrap_or_default());
    let judge = |setting: &Setting| {
        let fix = if let Setting::CloudProvider(_) = setting { MIGRATE } else { "take it out of the NodeConfig" };
        obstacle(setting, to, source.clone(), fix.to_owned())
    };
    let settings = flatten(&config.spec.declared());
    settings
        .iter()
        .map(Setting::subject)
        .filter(|it| it.gate().is_some() || !it.flags().is_empty())
        .filter_map(judge)
        .collect()
}

fn on_node(member: &Member, to: &KubeletVersion) -> Result<Vec<Obstacle>, Unknown> {
    let (_, kubelet) = member.kubelet()?;
    let mut found: Vec<(Setting, String, String)> = Vec::new();
    let name = kubelet.cloud_provider();
    if Provider::named(&name).is_some() {
        let provider =
            CloudProvider { mode: CloudProviderMode::InTree, name: Some(name), config_path: None, controller: None };
        found.push((
            Setting::CloudProvider(provider),
            kubelet.flag_source("cloud-provider").to_string(),
            MIGRATE.to_owned(),
        ));
    }
    for (name, value) in kubelet.command_line.values() {
        let (source, fix) = (kubelet.flag_source(&name).to_string(), format!("set kubelet.removeArgs: [{name}]"));
        found.push((Setting::Flag { name, value: Some(value) }, source, fix));
    }
    for (path, leaf) in kubelet.within(&values::path(&[GATES])) {
        let fix = format!("set kubelet.config: {{featureGates: {{{}: null}}}}", path.last().map_or("", String::as_str));
        found.push((Setting::Config { path: path.clone(), value: leaf.value.clone() }, leaf.source.to_string(), fix));
    }
    let judge = |(setting, source, fix): (Setting, String, String)| {
        let (name, mut sources) = (setting.name(), member.spec.sources.iter());
        match sources.find(|source| source.settings.contains(&name)) {
            Some(owner) => {
                obstacle(&setting, to, format!("NodeConfig {}", owner.name), "correct that NodeConfig".to_owned())
            }
            None => obstacle(&setting, to, source, fix),
        }
    };
    Ok(found.into_iter().filter_map(judge).collect())
}

pub fn check(configs: &[NodeConfig], members: &[Member], to: &KubeletVersion) -> Check {
    let (known, unknown) = sorted_out(each(members, |member| on_node(member, to)));
    let nodes = grouped(known.into_iter().flat_map(|(found, node)| found.into_iter().map(move |it| (it, node))));
    Check { node_configs: configs.iter().flat_map(|config| in_config(config, to)).collect(), nodes, unknown }
}
