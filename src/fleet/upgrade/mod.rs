//! What stands between a fleet and another kubelet version: its settings, its hosts and its NodeConfigs.

pub mod fix;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::inventory::Inventory;
use super::{Group, Member, Unknown, grouped, preview, sorted_out};
use crate::api::node_config::{CloudProvider, CloudProviderMode, NodeConfig};
use crate::api::state::ConfigSource;
use crate::kubelet::dropped_flags::{Successor, successor};
use crate::kubelet::effective::Effective;
use crate::kubelet::providers::Provider;
use crate::kubelet::requirements::{self, Host, Unmet};
use crate::kubelet::settings::{GATES, Setting, flatten};
use crate::kubelet::version::KubeletVersion;
use crate::kubelet::{moved_defaults, values};
use crate::plan::preflight::{self, Target};
use crate::plan::versions::objection;

const MIGRATE: &str = "migrate with kubelet.cloudProvider: {mode: External}";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Obstacle {
    pub name: String,
    pub cause: String,
    /// The file or the NodeConfig that sets it, or the host.
    pub source: String,
    pub fix: String,
}

/// With its values as JSON.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MovedDefault {
    pub name: String,
    pub from: String,
    pub to: String,
}

impl Serialize for MovedDefault {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [from, to] = [&self.from, &self.to].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
        serde_json::json!({"name": self.name, "from": from, "to": to}).serialize(serializer)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub node_configs: Vec<Obstacle>,
    pub nodes: Vec<Group<Obstacle>>,
    /// What the version would only warn of.
    pub warnings: Vec<Group<Obstacle>>,
    pub defaults: Vec<Group<MovedDefault>>,
    pub unknown: Vec<Group<Unknown>>,
}

impl Check {
    pub fn is_clear(&self) -> bool {
        self.node_configs.is_empty() && self.nodes.is_empty() && self.unknown.is_empty()
    }
}

/// The version to go to, and the API server's if that is known.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub to: &'a KubeletVersion,
    pub api_server: Option<&'a KubeletVersion>,
}

/// One node as it is, or as some NodeConfigs would leave it.
pub struct Node {
    pub kubelet: Effective,
    pub version: Option<KubeletVersion>,
    pub host: Host,
    pub sources: Vec<ConfigSource>,
}

pub struct Finding {
    pub obstacle: Obstacle,
    /// The settings that clear it and that both versions take. None where that needs a person.
    pub cure: Vec<Setting>,
}

#[derive(Default)]
pub struct Findings {
    pub fatal: Vec<Finding>,
    warnings: Vec<Obstacle>,
    defaults: Vec<MovedDefault>,
}

fn in_config(config: &NodeConfig, to: &KubeletVersion) -> Vec<Obstacle> {
    let source = format!("NodeConfig {}", config.metadata.name.as_deref().unwrap_or_default());
    let limit = format!("limit the NodeConfig with kubeletVersion: {{max: \"1.{}\"}}", to.minor.saturating_sub(1));
    let (mut found, mut taken) = (Vec::new(), Vec::new());
    for setting in flatten(&config.spec.declared()) {
        let fix = if let Setting::CloudProvider(_) = setting {
            MIGRATE.to_owned()
        } else {
            format!("take it out, or {limit}")
        };
        match objection(&setting, to) {
            Some(cause) => found.push(Obstacle { name: setting.name(), cause, source: source.clone(), fix }),
            None => taken.push(setting),
        }
    }
    let judge = |target| preflight::require_sound(&taken, &config.spec.allow_unsafe, target).err();
    if let (Some(fault), None) = (judge(Target::Version(to)), judge(Target::AnyNode)) {
        found.push(Obstacle {
            name: "spec".to_owned(),
            cause: fault.to_string(),
            source,
            fix: format!("correct that, or {limit}"),
        });
    }
    found
}

fn unset(path: &[String]) -> Setting {
    Setting::Config { path: path.to_vec(), value: Value::Null }
}

/// As a NodeConfig would have it.
fn spelled(path: &[String], value: &Value) -> String {
    format!(
        "set kubelet.config: {}",
        path.iter().rev().fold(value.to_string(), |inner, key| format!("{{{key}: {inner}}}"))
    )
}

impl Node {
    pub fn of(member: &Member) -> Result<Self, Unknown> {
        let (inventory, kubelet) = member.kubelet()?;
        Ok(Self::with(member, &inventory, kubelet, member.spec.sources.clone()))
    }

    /// The Node has later news of the runtime than an inventory.
    pub(super) fn with(member: &Member, inventory: &Inventory, kubelet: Effective, sources: Vec<ConfigSource>) -> Self {
        let (node, mut host) = (&member.workloads.node, inventory.host().clone());
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        (host.runtime, host.kernel) =
            (given(&node.runtime_version).or(host.runtime), host.kernel.or(given(&node.kernel_version)));
        Self { kubelet, version: inventory.version(), host, sources }
    }

    fn flag_finding(&self, name: String, value: String, to: &KubeletVersion) -> Option<(Setting, Finding)> {
        let setting = Setting::Flag { name: name.clone(), value: Some(value.clone()) };
        let cause = preflight::unknown_name(&setting, Target::Version(to))?;
        let (removal, remove) =
            (Setting::Flag { name: name.clone(), value: None }, format!("kubelet.removeArgs: [{name}]"));
        let is_the_providers = name == "cloud-config" && Provider::named(&self.kubelet.cloud_provider()).is_some();
        let (fix, cure) = match successor(&name, &value) {
            _ if is_the_providers => (MIGRATE.to_owned(), Vec::new()),
            Successor::None => (format!("set {remove}"), vec![removal]),
            Successor::Manual(step) => (format!("{step}, then set {remove}"), Vec::new()),
            Successor::Config(path, value) => {
                (format!("{}, and {remove}", spelled(&path, &value)), vec![removal, Setting::Config { path, value }])
            }
        };
        let source = self.kubelet.flag_source(&name).to_string();
        Some((setting.clone(), Finding { obstacle: Obstacle { name: setting.name(), cause, source, fix }, cure }))
    }

    /// Each with the setting that it is about.
    fn in_settings(&self, to: &KubeletVersion) -> Vec<(Setting, Finding)> {
        let (kubelet, mut found) = (&self.kubelet, Vec::new());
        let mut add = |setting: Setting, cause: Option<String>, source: String, fix: String, cure: Vec<Setting>| {
            let obstacle = cause.map(|cause| Obstacle { name: setting.name(), cause, source, fix });
            found.extend(obstacle.map(|obstacle| (setting, Finding { obstacle, cure })));
        };
        let name = kubelet.cloud_provider();
        if Provider::named(&name).is_some() {
            let provider = CloudProvider {
                mode: CloudProviderMode::InTree,
                name: Some(name),
                config_path: None,
                controller: None,
            };
            let (setting, source) =
                (Setting::CloudProvider(provider), kubelet.flag_source("cloud-provider").to_string());
            add(setting.clone(), objection(&setting, to), source, MIGRATE.to_owned(), Vec::new());
        }
        for (path, leaf) in kubelet.within(&values::path(&[GATES])) {
            let setting = Setting::Config { path: path.clone(), value: leaf.value.clone() };
            let cause = preflight::unknown_name(&setting, Target::Version(to));
            add(setting, cause, leaf.source.to_string(), spelled(path, &Value::Null), vec![unset(path)]);
        }
        let flags = kubelet.command_line.values().into_iter();
        found.extend(flags.filter_map(|(name, value)| self.flag_finding(name, value, to)));
        found
    }

    /// A value or a combination that the kubelet lives with today, and that the version would exit on.
    fn in_values(&self, to: &KubeletVersion) -> Option<Obstacle> {
        let cause = preflight::fatal_settings(&self.kubelet, to)?;
        let is_new = self.version.as_ref().is_none_or(|from| preflight::fatal_settings(&self.kubelet, from).is_none());
        let fix = "declare a value that both versions take".to_owned();
        is_new.then(|| Obstacle { name: "config".to_owned(), cause, source: "the node's files".to_owned(), fix })
    }

    pub fn findings(&self, Goal { to, api_server }: Goal) -> Findings {
        let mut findings = Findings::default();
        for (setting, mut finding) in self.in_settings(to) {
            let names = [setting.name(), format!("computed.{}", setting.name())];
            match self.sources.iter().find(|source| names.iter().any(|name| source.settings.contains(name))) {
                // It goes with the upgrade, and what it has replaced stays away.
                Some(owner) if owner.kubelet_version.as_ref().is_some_and(|range| !range.has(to.minor)) => continue,
                Some(owner) => {
                    finding.obstacle.source = format!("NodeConfig {}", owner.name);
                    (finding.obstacle.fix, finding.cure) = ("correct that NodeConfig".to_owned(), Vec::new());
                }
                None => {}
            }
            findings.fatal.push(finding);
        }
        let unmet = requirements::unmet(&self.host, &self.kubelet, self.version.as_ref(), to, api_server);
        // A rule of the host may be about the same value, and has a cure for it.
        let has_a_cure = |obstacle: &Obstacle| {
            let names = |path: &[String]| path.last().is_some_and(|field| obstacle.cause.contains(field.as_str()));
            unmet.iter().any(|it| matches!(&it.cure, Some(Setting::Config { path, .. }) if names(path)))
        };
        let in_values = self.in_values(to).filter(|obstacle| !has_a_cure(obstacle));
        findings.fatal.extend(in_values.map(|obstacle| Finding { obstacle, cure: Vec::new() }));
        for Unmet { name, cause, fix, is_fatal, cure } in unmet {
            let obstacle = Obstacle { name: format!("host.{name}"), cause, source: "the host".to_owned(), fix };
            match is_fatal {
                true => findings.fatal.push(Finding { obstacle, cure: cure.into_iter().collect() }),
                false => findings.warnings.push(obstacle),
            }
        }
        let moved = self.version.iter().flat_map(|from| moved_defaults::between(&self.kubelet, from, to));
        findings.defaults =
            moved.map(|it| MovedDefault { name: it.name, from: it.from.to_string(), to: it.to.to_string() }).collect();
        findings
    }

    /// The names of what the next minor version would exit on.
    pub fn obstacles_to_the_next(&self) -> Vec<String> {
        let next = self.version.as_ref().and_then(|it| format!("1.{}", it.minor.saturating_add(1)).parse().ok());
        let fatal = next.iter().flat_map(|to| self.findings(Goal { to, api_server: None }).fatal);
        fatal.map(|finding| finding.obstacle.name).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// `work` on each member as it would be with the `planned` NodeConfigs, which take the place of their namesakes.
pub fn each_node<'a, T: Send>(
    planned: &[NodeConfig],
    present: &[NodeConfig],
    members: &'a [Member],
    work: impl Fn(&Node) -> T + Sync,
) -> Vec<(Result<T, Unknown>, &'a str)> {
    preview::each_with(planned, present, members, |configs, member| {
        let node =
            if preview::concerns(planned, member) { preview::node_after(configs, member) } else { Node::of(member) };
        node.map(|node| work(&node))
    })
}

pub fn check(configs: &[NodeConfig], answers: Vec<(Result<Findings, Unknown>, &str)>, to: &KubeletVersion) -> Check {
    let (known, unknown) = sorted_out(answers);
    let (mut nodes, mut warnings, mut defaults) = (Vec::new(), Vec::new(), Vec::new());
    for (findings, node) in known {
        nodes.extend(findings.fatal.into_iter().map(|it| (it.obstacle, node)));
        warnings.extend(findings.warnings.into_iter().map(|it| (it, node)));
        defaults.extend(findings.defaults.into_iter().map(|it| (it, node)));
    }
    // A later one takes the place of its namesake.
    let by_name: BTreeMap<_, _> = configs.iter().map(|config| (&config.metadata.name, config)).collect();
    let for_it = by_name.into_values().filter(|config| config.spec.is_for(to.minor));
    let node_configs = for_it.flat_map(|config| in_config(config, to)).collect();
    Check { node_configs, nodes: grouped(nodes), warnings: grouped(warnings), defaults: grouped(defaults), unknown }
}
