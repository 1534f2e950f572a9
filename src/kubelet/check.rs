//! Judges declared settings with no node to look at.

use serde_json::Value;

use super::settings::Setting;
use super::version::{IN_TREE_PROVIDERS, KubeletVersion, flag_removed_in};
use super::{config_file, fields, flags};
use crate::api::node_config::CloudProviderMode;
use crate::api::validate::is_gate_name;
use crate::refusal::{Refusal, refusal, refuse};
use crate::text::did_you_mean;

/// What is known of the kubelet that will get the settings.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Version(&'a KubeletVersion),
    Unknown,
    /// Each node will judge for its own version, so only what is wrong everywhere is refused.
    AnyNode,
}

impl<'a> From<Option<&'a KubeletVersion>> for Target<'a> {
    fn from(version: Option<&'a KubeletVersion>) -> Self {
        version.map_or(Self::Unknown, Self::Version)
    }
}

/// Returns warnings.
pub fn check(settings: &[Setting], target: Target) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for (index, setting) in settings.iter().enumerate() {
        let name = setting.name();
        if let Some(other) = settings.iter().take(index).find(|other| other.contradicts(setting)) {
            refuse!("{} and {name} contradict each other; keep one", other.name());
        }
        let warning = one(setting, target).map_err(|cause| refusal!("{name}: {cause}"))?;
        warnings.extend(warning.map(|warning| format!("{name}: {warning}")));
    }
    Ok(warnings)
}

fn one(setting: &Setting, target: Target) -> Result<Option<String>, Refusal> {
    match setting {
        Setting::Config { path, value } => {
            if setting.gate().is_some_and(|gate| !is_gate_name(gate)) {
                refuse!("a feature gate's name is letters and digits, such as KubeletPSI");
            }
            return config(path, value, target);
        }
        Setting::CloudProvider(provider) if provider.mode == CloudProviderMode::InTree => {
            in_tree(provider.name.as_deref().unwrap_or_default(), target)?;
        }
        _ => {}
    }
    for (name, value) in setting.flags() {
        flag(name, value, target)?;
    }
    Ok(None)
}

fn config(path: &[String], value: &Value, target: Target) -> Result<Option<String>, Refusal> {
    if let Some(fault) = config_file::type_fault(path, value) {
        refuse!("{fault}");
    }
    // Removing a mistyped key from the nodes is a fair use of null.
    if value.is_null() || fields::containing(path).is_some() {
        return Ok(None);
    }
    let hint = did_you_mean(&path.join("."), fields::FIELDS.iter().map(|field| field.name));
    match target {
        Target::AnyNode => Ok(None),
        Target::Version(version) if version.minor > fields::COMPLETE_THROUGH => {
            Ok(Some(format!("unknown to nodeconfig, so only the /configz of kubelet {version} can prove it{hint}")))
        }
        _ => refuse!("unknown field of KubeletConfiguration, which the kubelet would ignore{hint}"),
    }
}

fn flag(name: &str, value: Option<&str>, target: Target) -> Result<(), Refusal> {
    let Some(value) = value else {
        if name == "config" {
            refuse!(
                "without --config the kubelet loses every setting in that file; set the keys \
                     to null under config instead"
            );
        }
        return Ok(());
    };
    if let (Target::Version(version), Some(minor)) = (target, flag_removed_in(name))
        && version.minor >= minor
    {
        refuse!("--{name} was removed in 1.{minor}, so kubelet {version} exits on it; leave it out");
    }
    match fields::by_flag(name).map(|field| flags::decode(field, value)) {
        Some(Err(expected)) => refuse!("the value must be {expected}"),
        _ => Ok(()),
    }
}

fn in_tree(name: &str, target: Target) -> Result<(), Refusal> {
    let Some((_, last)) = IN_TREE_PROVIDERS.iter().find(|(known, _)| *known == name) else {
        let known = IN_TREE_PROVIDERS.map(|(name, _)| name);
        refuse!("{name:?} is not an in-tree provider; use one of {}, or mode External", known.join(", "));
    };
    match target {
        Target::Version(version) if version.minor > *last => {
            refuse!("kubelet {version} has no in-tree {name} provider, which ended with 1.{last}; use mode External")
        }
        _ => Ok(()),
    }
}
