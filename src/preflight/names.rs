//! Whether a kubelet knows a gate, a flag, a field or a provider, by the tables.

use serde_json::Value;

use super::{Findings, Target};
use crate::api::node_config::CloudProviderMode;
use crate::api::validate::is_gate_name;
use crate::cloud::{PROVIDERS, Provider};
use crate::kubelet::settings::Setting;
use crate::kubelet::tables::{FIELDS, FLAGS, GATES, MINORS, Table};
use crate::kubelet::{config_file, fields};
use crate::refusal::{Refusal, refusal, refuse};
use crate::text::did_you_mean;

pub fn check(setting: &Setting, target: Target, findings: &mut Findings) -> Result<(), Refusal> {
    let named = |cause: String| refusal!("{}: {cause}", setting.name());
    let mut doubts = Vec::new();
    match setting {
        Setting::Config { path, value } => {
            findings.warnings.extend(field(path, value, target).map_err(named)?.map(|warning| named(warning).0));
            if let Some((name, on)) = setting.gate().zip(value.as_bool()) {
                if !is_gate_name(name) {
                    return Err(named("a feature gate's name is letters and digits, such as KubeletPSI".to_owned()));
                }
                doubts.push(gate(name, on, target));
            }
        }
        Setting::CloudProvider(provider) if provider.mode == CloudProviderMode::InTree => {
            in_tree(provider.name.as_deref().unwrap_or_default(), target).map_err(named)?;
        }
        _ => {}
    }
    for (name, value) in setting.flags() {
        match value {
            None if name == "config" => refuse!(
                "removeArgs.config: without --config the kubelet loses every setting in that file; set the keys to \
                 null under config instead"
            ),
            None => continue,
            Some(_) if matches!(name, "help" | "version") => return Err(named("it makes the kubelet exit".to_owned())),
            Some(_) => {}
        }
        doubts.push(flag(name, target));
    }
    findings.unjudged |= !doubts.is_empty() && target.minor().is_some_and(|minor| !MINORS.contains(&minor));
    findings.doubt = findings.doubt.take().or(doubts.into_iter().flatten().next().map(named));
    Ok(())
}

/// Why the target does not have `name`, if the tables can tell that it does not.
fn absence(table: Table, name: &str, target: Target) -> Option<String> {
    let others =
        |minor: Option<u32>| table.rows().filter(move |row| minor.is_none_or(|minor| !row.is_absent_in(minor)));
    let hint = |minor| did_you_mean(name, others(minor).map(|row| row.name));
    match (target, table.row(name)) {
        (Target::Unknown, None) => {
            Some(format!("is unknown to every kubelet from 1.{} to 1.{}{}", MINORS.start(), MINORS.end(), hint(None)))
        }
        (Target::Version(version), None) if MINORS.contains(&version.minor) => {
            Some(format!("is unknown to kubelet {version}{}", hint(Some(version.minor))))
        }
        (Target::Version(version), Some(row)) if row.is_absent_in(version.minor) => Some(match row.lifetime()? {
            (first, _) if version.minor < first => {
                format!("is new in 1.{first}, so kubelet {version} lacks it; upgrade first")
            }
            (_, last) => format!("was removed after 1.{last}, so kubelet {version} lacks it; leave it out"),
        }),
        (Target::Version(version), Some(row)) => {
            let (first, patch) = row.first_patch_of(version.minor).zip(version.patch())?;
            (patch < first)
                .then(|| format!("is new in 1.{}.{first}, so kubelet {version} lacks it; upgrade first", version.minor))
        }
        _ => None,
    }
}

fn gate(name: &str, on: bool, target: Target) -> Option<String> {
    if let Some(absence) = absence(GATES, name, target) {
        return Some(format!("this gate {absence}"));
    }
    let (row, minor) = GATES.row(name).zip(target.minor())?;
    (row.is_locked_in(minor) && row.default_in(minor) != Some(on))
        .then(|| format!("kubelet 1.{minor} has this gate locked to {}, and exits on {on}; leave it out", !on))
}

fn flag(name: &str, target: Target) -> Option<String> {
    let absence = absence(FLAGS, name, target)?;
    // Newer settings exist only in the config.
    let twin = FIELDS.rows().find(|row| row.name.eq_ignore_ascii_case(&name.replace('-', "")));
    Some(match twin.filter(|_| FLAGS.row(name).is_none()) {
        Some(row) => format!("there is no flag --{name}; set config.{} instead", row.name),
        None => format!("--{name} {absence}"),
    })
}

/// Returns a warning. The kubelet ignores a field that it does not know, so it cannot be asked.
fn field(path: &[String], value: &Value, target: Target) -> Result<Option<String>, String> {
    if let Some(fault) = config_file::type_fault(path, value) {
        return Err(fault);
    }
    // Removing a mistyped key from the nodes is a fair use of null.
    if value.is_null() || matches!(target, Target::AnyNode) {
        return Ok(None);
    }
    let is_newer = target.minor().is_some_and(|minor| minor > *MINORS.end());
    let hint = || {
        let by_flag = path.first().and_then(|key| {
            fields::FIELDS.iter().find(|field| {
                field.flag.is_some_and(|flag| flag.replace('-', "").eq_ignore_ascii_case(&key.replace('-', "")))
            })
        });
        by_flag.map_or_else(
            || did_you_mean(&path.join("."), fields::FIELDS.iter().map(|field| field.name)),
            |field| format!("; did you mean {:?}?", field.name),
        )
    };
    match fields::containing(path) {
        None if is_newer => {
            Ok(Some(format!("unknown to nodeconfig, so only the kubelet's /configz can prove it{}", hint())))
        }
        None => Err(format!("unknown field of KubeletConfiguration, which the kubelet would ignore{}", hint())),
        Some(field) => {
            // The table has only the top level. The logging options came one by one, each with its flag.
            let flag = field.flag.filter(|_| field.name.starts_with("logging.options."));
            let absent = path.first().and_then(|key| absence(FIELDS, key, target));
            let absent = absent.or_else(|| absence(FLAGS, flag?, target));
            absent.map_or(Ok(None), |absence| Err(format!("this field {absence}")))
        }
    }
}

fn in_tree(name: &str, target: Target) -> Result<(), String> {
    let Some(Provider { last_minor: last, .. }) = Provider::named(name) else {
        let known = PROVIDERS.map(|provider| provider.name);
        return Err(format!("{name:?} is not an in-tree provider; use one of {}, or mode External", known.join(", ")));
    };
    match target {
        Target::Version(version) if version.minor > *last => Err(format!(
            "kubelet {version} has no in-tree {name} provider, which ended with 1.{last}; use mode External"
        )),
        _ => Ok(()),
    }
}
