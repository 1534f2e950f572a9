//! What a NodeConfig declares, as a list of single settings: the unit that is merged, planned and proven.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields;
use super::flags::{self, CommandLine};
use super::providers::EXTERNAL;
use super::values::{self, Path, overlap};
use crate::api::file::File;
use crate::api::node_config::{CloudProvider, CloudProviderMode, KubeletSpec, NodeConfigSpec};
use crate::api::paths::{BindMount, DevicePlugins, HostPath};
use crate::api::service::Service;
use crate::api::state::NodeConfigStateSpec;
use crate::api::versions::VersionRange;
use crate::files::clean;

pub const GATES: &str = "featureGates";

/// The part of a spec that says how a node must be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Declared {
    #[serde(flatten)]
    pub kubelet: KubeletSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_plugins: Option<DevicePlugins>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind_mounts: Vec<BindMount>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_paths: Vec<HostPath>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_modules: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// Only in a node's request, where each NodeConfig has a `Declared` of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versions: Option<VersionRange>,
}

/// Both specs have the fields of `Declared`, by the same names.
macro_rules! declared_in_both_specs {
    ($($field:ident),+) => {
        impl NodeConfigSpec {
            pub(crate) fn declared(&self) -> Declared {
                Declared { $($field: self.$field.clone(),)+ versions: None }
            }

            pub(crate) fn declaring(self, declared: Declared) -> Self {
                Self { $($field: declared.$field,)+ ..self }
            }
        }

        impl NodeConfigStateSpec {
            pub(crate) fn declared(&self) -> Declared {
                Declared { $($field: self.$field.clone(),)+ versions: None }
            }

            pub(crate) fn declaring(self, declared: Declared) -> Self {
                Self { $($field: declared.$field,)+ ..self }
            }

            pub(crate) fn declares_the_same(&self, other: &Self) -> bool {
                $(self.$field == other.$field)&&+
            }
        }
    };
}

declared_in_both_specs!(kubelet, device_plugins, bind_mounts, host_paths, services, sysctls, kernel_modules, files);

/// Something that the kubelet must see of its host's files. Its paths are clean.
#[derive(Clone, Debug, PartialEq)]
pub enum PathSetting {
    Socket { exposed: bool },
    Bind(BindMount),
    Host(HostPath),
}

impl PathSetting {
    pub fn name(&self) -> String {
        match self {
            Self::Socket { .. } => "devicePlugins.exposeSocket".to_owned(),
            Self::Bind(mount) => format!("bindMounts.{}", mount.target()),
            Self::Host(entry) => format!("hostPaths.{}", entry.path),
        }
    }
}

impl BindMount {
    pub(crate) fn target(&self) -> &str {
        self.kubelet_path.as_deref().unwrap_or(&self.host_path)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Service(Service),
    Sysctl {
        name: String,
        value: String,
    },
    /// By its name with underscores, as the kernel has it.
    Module(String),
    File(Box<File>),
    Path(PathSetting),
    /// A `Flag` or a `Config` whose value is an expression. A node plans with the result.
    Computed(Box<Setting>),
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

pub fn flatten(declared: &Declared) -> Vec<Setting> {
    let Declared {
        kubelet: spec,
        device_plugins,
        bind_mounts,
        host_paths,
        services,
        sysctls,
        kernel_modules,
        files,
        ..
    } = declared;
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
    let mut computed = values::leaves(&spec.computed.config);
    computed.sort_by(|a, b| a.0.cmp(&b.0));
    let computed = computed.into_iter().map(|(path, value)| Setting::Config { path, value });
    let computed = spec.computed.args.iter().map(|(name, text)| flag(name, Some(text))).chain(computed);
    settings.extend(computed.map(Box::new).map(Setting::Computed));
    let socket = device_plugins.iter().map(|plugins| PathSetting::Socket { exposed: plugins.expose_socket });
    let binds = bind_mounts.iter().map(|mount| {
        let (host_path, target) = (clean(&mount.host_path), clean(mount.target()));
        PathSetting::Bind(BindMount { host_path, kubelet_path: Some(target), ..mount.clone() })
    });
    let typed = host_paths.iter().map(|it| PathSetting::Host(HostPath { path: clean(&it.path), ..it.clone() }));
    settings.extend(socket.chain(binds).chain(typed).map(Setting::Path));
    settings.extend(services.iter().cloned().map(Setting::Service));
    settings.extend(sysctls.clone().into_iter().map(|(name, value)| Setting::Sysctl { name, value }));
    let modules: BTreeSet<String> = kernel_modules.iter().map(|name| name.replace('-', "_")).collect();
    settings.extend(modules.into_iter().map(Setting::Module));
    settings.extend(files.iter().map(File::normal).map(Box::new).map(Setting::File));
    settings
}

pub fn assemble<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Declared {
    let mut declared = Declared::default();
    let Declared {
        kubelet: spec,
        device_plugins,
        bind_mounts,
        host_paths,
        services,
        sysctls,
        kernel_modules,
        files,
        ..
    } = &mut declared;
    for setting in settings {
        match setting.clone() {
            Setting::Service(service) => services.push(service),
            Setting::Sysctl { name, value } => drop(sysctls.insert(name, value)),
            Setting::Module(name) => kernel_modules.push(name),
            Setting::File(file) => files.push(*file),
            Setting::Computed(inner) => match *inner {
                Setting::Flag { name, value } => spec.computed.args.extend(value.map(|text| (name, text))),
                Setting::Config { path, value } => values::put(&mut spec.computed.config, &path, Some(value)),
                _ => {}
            },
            Setting::Path(PathSetting::Socket { exposed }) => {
                *device_plugins = Some(DevicePlugins { expose_socket: exposed });
            }
            Setting::Path(PathSetting::Bind(mount)) => bind_mounts.push(mount),
            Setting::Path(PathSetting::Host(entry)) => host_paths.push(entry),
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
    bind_mounts.sort_by(|a, b| a.target().cmp(b.target()));
    bind_mounts.dedup();
    host_paths.sort_by(|a, b| a.path.cmp(&b.path));
    host_paths.dedup();
    kernel_modules.sort();
    kernel_modules.dedup();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    declared
}

pub fn paths(settings: &[Setting]) -> Vec<PathSetting> {
    settings.iter().filter_map(Setting::path).cloned().collect()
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
    /// Its place under `spec.kubelet`, or for a setting of the host under `spec`.
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => format!("services.{}", service.name),
            Self::Sysctl { name, .. } => format!("sysctls.{name}"),
            Self::Module(name) => format!("kernelModules.{name}"),
            Self::File(file) => file.name(),
            Self::Path(path) => path.name(),
            Self::Computed(inner) => format!("computed.{}", inner.name()),
            Self::CloudProvider(_) => "cloudProvider".to_owned(),
            Self::Flag { name, value: Some(_) } => format!("args.{name}"),
            Self::Flag { name, value: None } => format!("removeArgs.{name}"),
            Self::Config { path, .. } => config_name(path),
        }
    }

    /// False for a setting of the kubelet's host, which is known by its name alone.
    pub fn is_the_kubelets(&self) -> bool {
        matches!(self, Self::CloudProvider(_) | Self::Flag { .. } | Self::Config { .. } | Self::Computed(_))
    }

    /// Itself, or the setting that it computes.
    pub fn subject(&self) -> &Self {
        if let Self::Computed(inner) = self { inner } else { self }
    }

    pub fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub fn module(&self) -> Option<&str> {
        if let Self::Module(name) = self { Some(name) } else { None }
    }

    pub fn path(&self) -> Option<&PathSetting> {
        if let Self::Path(path) = self { Some(path) } else { None }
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
            Self::Flag { name, value } => vec![(name, value.as_deref())],
            Self::CloudProvider(provider) => {
                let name = match provider.mode {
                    CloudProviderMode::External => Some(EXTERNAL),
                    CloudProviderMode::InTree => provider.name.as_deref(),
                    CloudProviderMode::None => None,
                };
                let path = provider.config_path.as_deref();
                let keeps_config = provider.mode == CloudProviderMode::InTree && path.is_none();
                let mut flags = vec![("cloud-provider", name)];
                flags.extend((!keeps_config).then_some(("cloud-config", path)));
                flags
            }
            _ => Vec::new(),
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
        let (this, other) = (self.subject(), other.subject());
        let theirs = other.flags();
        this.flags().iter().any(|(name, _)| theirs.iter().any(|(other, _)| name == other))
            || this.config_path().zip(other.config_path()).is_some_and(|(a, b)| overlap(&a, &b))
            || !this.is_the_kubelets() && this.name() == other.name()
    }

    /// Whether no kubelet can have both.
    pub fn contradicts(&self, other: &Self) -> bool {
        if !self.overlaps(other) {
            return false;
        }
        match (self, other) {
            _ if !self.is_the_kubelets() => self != other,
            (Self::Computed(_), _) | (_, Self::Computed(_)) => self != other,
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
