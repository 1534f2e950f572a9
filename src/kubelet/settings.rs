//! What a NodeConfig declares, as a list of single settings: the unit that is merged, planned and proven.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields;
use super::flags::{self, CommandLine};
use super::values::{self, Path, overlap};
use crate::api::node_config::{CloudProvider, CloudProviderMode, KubeletSpec, NodeConfigSpec};
use crate::api::service::Service;
use crate::api::state::NodeConfigStateSpec;

pub const GATES: &str = "featureGates";

/// The part of a spec that says how a node must be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    #[serde(flatten)]
    pub kubelet: KubeletSpec,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
}

impl NodeConfigSpec {
    pub(crate) fn declared(&self) -> Declared {
        Declared { kubelet: self.kubelet.clone(), services: self.services.clone() }
    }
}

impl NodeConfigStateSpec {
    pub(crate) fn declared(&self) -> Declared {
        Declared { kubelet: self.kubelet.clone(), services: self.services.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Service(Service),
    CloudProvider(CloudProvider),
    /// `None` removes the flag.
    Flag {
        name: String,
        value: Option<String>,
    },
    /// A leaf of the config, gates included. Null returns it to its default.
    Config {
        path: Path,
        value: Value,
    },
}

pub fn flatten(Declared { kubelet: spec, services }: &Declared) -> Vec<Setting> {
    let flag = |name: &String, value: Option<&String>| Setting::Flag { name: name.clone(), value: value.cloned() };
    let gates = spec.feature_gates.iter().map(|(name, on)| (values::path(&[GATES, name]), (*on).into()));
    let mut config = values::leaves(&spec.config);
    // People paste whole config files.
    config.retain(|(path, _)| !matches!(&path[..], [key] if key == "apiVersion" || key == "kind"));
    config.sort_by(|a, b| a.0.cmp(&b.0));

    let mut settings: Vec<Setting> = spec.cloud_provider.iter().cloned().map(Setting::CloudProvider).collect();
    settings.extend(spec.remove_args.iter().map(|name| flag(name, None)));
    settings.extend(spec.args.iter().map(|(name, value)| flag(name, Some(value))));
    settings.extend(gates.chain(config).map(|(path, value)| Setting::Config { path, value }));
    settings.extend(services.iter().cloned().map(Setting::Service));
    settings
}

pub fn assemble<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Declared {
    let (mut spec, mut services) = (KubeletSpec::default(), Vec::new());
    for setting in settings {
        match setting.clone() {
            Setting::Service(service) => services.push(service),
            Setting::CloudProvider(provider) => spec.cloud_provider = Some(provider),
            Setting::Flag { name, value: Some(value) } => drop(spec.args.insert(name, value)),
            Setting::Flag { name, value: None } => spec.remove_args.push(name),
            Setting::Config { path, value } => match (setting.gate(), value) {
                (Some(gate), Value::Bool(on)) => drop(spec.feature_gates.insert(gate.to_owned(), on)),
                (_, value) => values::put(&mut spec.config, &path, Some(value)),
            },
        }
    }
    spec.remove_args.sort();
    spec.remove_args.dedup();
    services.sort_by(|a, b| a.name.cmp(&b.name));
    Declared { kubelet: spec, services }
}

pub fn cloud_provider(settings: &[Setting]) -> Option<&CloudProvider> {
    settings
        .iter()
        .find_map(|setting| if let Setting::CloudProvider(provider) = setting { Some(provider) } else { None })
}

/// The name of a config leaf in a NodeConfig.
pub fn config_name(path: &[String]) -> String {
    match path {
        [first, _] if first == GATES => path.join("."),
        _ => format!("config.{}", path.join(".")),
    }
}

impl Setting {
    /// Its place under `spec.kubelet`, or for a service under `spec`.
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => format!("services.{}", service.name),
            Self::CloudProvider(_) => "cloudProvider".to_owned(),
            Self::Flag { name, value: Some(_) } => format!("args.{name}"),
            Self::Flag { name, value: None } => format!("removeArgs.{name}"),
            Self::Config { path, .. } => config_name(path),
        }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub fn gate(&self) -> Option<&str> {
        match self {
            Self::Config { path, .. } if path.len() == 2 && path.first()? == GATES => Some(path.last()?),
            _ => None,
        }
    }

    /// The flags that it sets, or with `None` removes.
    pub fn flags(&self) -> Vec<(&str, Option<&str>)> {
        match self {
            Self::Config { .. } | Self::Service(_) => Vec::new(),
            Self::Flag { name, value } => vec![(name, value.as_deref())],
            Self::CloudProvider(provider) => {
                let name = match provider.mode {
                    CloudProviderMode::External => Some("external"),
                    CloudProviderMode::InTree => provider.name.as_deref(),
                    CloudProviderMode::None => None,
                };
                let path = provider.config_path.as_deref();
                let keeps_config = provider.mode == CloudProviderMode::InTree && path.is_none();
                let mut flags = vec![("cloud-provider", name)];
                flags.extend((!keeps_config).then_some(("cloud-config", path)));
                flags
            }
        }
    }

    pub fn is_on(&self, command_line: &CommandLine) -> bool {
        self.flags().into_iter().all(|(name, value)| command_line.has(name, value))
    }

    /// The part of the config that it decides, directly or through a flag.
    pub fn config_path(&self) -> Option<Path> {
        match self {
            Self::Config { path, .. } => Some(path.clone()),
            Self::Flag { name, value: Some(_) } => Some(fields::by_flag(name)?.path()),
            _ => None,
        }
    }

    /// Whether the two decide the same thing, as `args.max-pods` and `config.maxPods` do.
    pub fn overlaps(&self, other: &Self) -> bool {
        let theirs = other.flags();
        self.flags().iter().any(|(name, _)| theirs.iter().any(|(other, _)| name == other))
            || self.config_path().zip(other.config_path()).is_some_and(|(a, b)| overlap(&a, &b))
            || self.service().zip(other.service()).is_some_and(|(a, b)| a.name == b.name)
    }

    /// Whether no kubelet can have both.
    pub fn contradicts(&self, other: &Self) -> bool {
        if !self.overlaps(other) {
            return false;
        }
        match (self, other) {
            (Self::Service(a), Self::Service(b)) => a != b,
            (Self::Config { path, value: a }, Self::Config { path: other, value: b }) => {
                !(a.is_null() && b.is_null() || path == other && values::same(path, a, b))
            }
            (Self::Config { path, value }, Self::Flag { name, value: Some(text) })
            | (Self::Flag { name, value: Some(text) }, Self::Config { path, value }) => {
                let decoded = fields::by_flag(name).and_then(|field| flags::decode(field, text).ok());
                !decoded.iter().flatten().any(|(at, set)| at == path && values::same(path, set, value))
            }
            _ => {
                let theirs = other.flags();
                self.flags().iter().any(|(name, a)| theirs.iter().any(|(other, b)| name == other && a != b))
            }
        }
    }
}
