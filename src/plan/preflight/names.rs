//! Whether a kubelet knows a gate, a flag, a field or a provider, by the tables.

use serde_json::Value;

use super::{Findings, Target};
use crate::api::node_config::{CloudProvider, CloudProviderMode};
use crate::api::validate::is_gate_name;
use crate::error::{Result, refusal, refuse};
use crate::kubelet::providers::{PROVIDERS, Provider};
use crate::kubelet::settings::Setting;
use crate::kubelet::tables::{FIELDS, FLAGS, GATES, MINORS, Table};
use crate::kubelet::{config_file, fields};
use crate::text::did_you_mean;

/// Why a kubelet does not take a name.
struct Objection {
    cause: String,
    /// Empty, or what to do after a semicolon.
    advice: String,
}

fn objection(cause: String, advice: &str) -> Objection {
    Objection { cause, advice: format!("; {advice}") }
}

impl Objection {
    fn to(self, subject: &str) -> Self {
        Self { cause: format!("{subject} {}", self.cause), ..self }
    }

    fn text(self) -> String {
        self.cause + &self.advice
    }
}

/// Why the target would not take this gate, flag or provider by its name, whatever else is wrong with it.
pub fn unknown_name(setting: &Setting, target: Target) -> Option<String> {
    let objection = in_tree(setting, target).or_else(|| doubts(setting, target).into_iter().flatten().next());
    Some(objection?.cause)
}

/// What the tables say of the setting's gate, and of each of its flags.
fn doubts(setting: &Setting, target: Target) -> Vec<Option<Objection>> {
    let on = if let Setting::Config { value, .. } = setting { value.as_bool() } else { None };
    let flags = setting.flags().into_iter().filter_map(|(name, value)| value.map(|_| flag(name, target)));
    setting.gate().zip(on).map(|(name, on)| gate(name, on, target)).into_iter().chain(flags).collect()
}

pub fn check(setting: &Setting, target: Target, findings: &mut Findings) -> Result<()> {
    let named = |cause: String| refusal!("{cause}").about(setting.name());
    if let Setting::Config { path, value } = setting {
        findings.warnings.extend(field(path, value, target).map_err(named)?.map(|it| named(it).to_string()));
        if value.is_boolean() && setting.gate().is_some_and(|name| !is_gate_name(name)) {
            return Err(named("a feature gate's name is letters and digits, such as KubeletPSI".to_owned()));
        }
    }
    in_tree(setting, target).map_or(Ok(()), |objection| Err(named(objection.text())))?;
    for (name, value) in setting.flags() {
        match value {
            None if name == "config" => refuse!(
                "removeArgs.config: without --config the kubelet loses every setting in that file; set the keys to \
                 null under config instead"
            ),
            Some(_) if matches!(name, "help" | "version") => return Err(named("it makes the kubelet exit".to_owned())),
            _ => {}
        }
    }
    let doubts = doubts(setting, target);
    findings.unjudged |= !doubts.is_empty() && target.minor().is_some_and(|minor| minor < *MINORS.start());
    findings.warnings.extend(perhaps_new(setting, target).map(|it| named(it).to_string()));
    findings.doubt = findings.doubt.take().or(doubts.into_iter().flatten().next().map(|it| named(it.text())));
    Ok(())
}

/// A gate or a flag that no version in the tables has, for a kubelet that is newer than they are.
fn perhaps_new(setting: &Setting, target: Target) -> Option<String> {
    let minor = target.minor().filter(|minor| minor > MINORS.end())?;
    let is_set = matches!(setting, Setting::Config { value: Value::Bool(_), .. });
    let gate = setting.gate().filter(|_| is_set).map(|name| (GATES, name));
    let flags = setting.flags().into_iter().filter_map(|(name, value)| value.map(|_| (FLAGS, name)));
    let (table, name) = gate.into_iter().chain(flags).find(|(table, name)| table.row(name).is_none())?;
    let hint = did_you_mean(name, table.rows().filter(|row| row.is_present_in(minor)).map(|row| row.name));
    Some(format!(
        "unknown up to 1.{}, and 1.{minor} is outside the tables, so only the kubelet itself can judge it{hint}",
        MINORS.end()
    ))
}

/// Why the target does not have `name`, if the tables can tell that it does not.
fn absence(table: Table, name: &str, target: Target) -> Option<Objection> {
    let unknown_to = |whom: String, minor: Option<u32>| {
        let others = table.rows().filter(|row| minor.is_none_or(|minor| !row.is_absent_in(minor)));
        Objection { cause: format!("is unknown to {whom}"), advice: did_you_mean(name, others.map(|row| row.name)) }
    };
    let new_in = |first: String, version| {
        objection(format!("is new in {first}, so kubelet {version} lacks it"), "upgrade first")
    };
    match (target, table.row(name)) {
        (Target::Unknown, None) => {
            Some(unknown_to(format!("every kubelet from 1.{} to 1.{}", MINORS.start(), MINORS.end()), None))
        }
        (Target::Version(version), None) if MINORS.contains(&version.minor) => {
            Some(unknown_to(format!("kubelet {version}"), Some(version.minor)))
        }
        (Target::Version(version), Some(row)) if row.is_absent_in(version.minor) => Some(match row.lifetime()? {
            (first, _) if version.minor < first => new_in(format!("1.{first}"), version),
            (_, last) => {
                objection(format!("was removed after 1.{last}, so kubelet {version} lacks it"), "leave it out")
            }
        }),
        (Target::Version(version), Some(row)) => {
            let (first, patch) = row.first_patch_of(version.minor).zip(version.patch())?;
            (patch < first).then(|| new_in(format!("1.{}.{first}", version.minor), version))
        }
        _ => None,
    }
}

fn gate(name: &str, on: bool, target: Target) -> Option<Objection> {
    if let Some(absence) = absence(GATES, name, target) {
        return Some(absence.to("this gate"));
    }
    let (row, minor) = GATES.row(name).zip(target.minor())?;
    (row.is_locked_in(minor) && row.default_in(minor) != Some(on)).then(|| {
        objection(format!("kubelet 1.{minor} has this gate locked to {}, and exits on {on}", !on), "leave it out")
    })
}

fn flag(name: &str, target: Target) -> Option<Objection> {
    let absence = absence(FLAGS, name, target)?;
    // Newer settings exist only in the config.
    let twin = FIELDS.rows().find(|row| row.name.eq_ignore_ascii_case(&name.replace('-', "")));
    Some(match twin.filter(|_| FLAGS.row(name).is_none()) {
        Some(row) => objection(format!("there is no flag --{name}"), &format!("set config.{} instead", row.name)),
        None => absence.to(&format!("--{name}")),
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
            absent.map_or(Ok(None), |absence| Err(absence.to("this field").text()))
        }
    }
}

fn in_tree(setting: &Setting, target: Target) -> Option<Objection> {
    let Setting::CloudProvider(CloudProvider { mode: CloudProviderMode::InTree, name, .. }) = setting else {
        return None;
    };
    let name = name.as_deref().unwrap_or_default();
    let Some(Provider { last_minor: last, .. }) = Provider::named(name) else {
        let advice = format!("use one of {}, or mode External", PROVIDERS.map(|provider| provider.name).join(", "));
        return Some(objection(format!("{name:?} is not an in-tree provider"), &advice));
    };
    let Target::Version(version) = target else { return None };
    let cause = format!("kubelet {version} has no in-tree {name} provider, which ended with 1.{last}");
    (version.minor > *last).then(|| objection(cause, "use mode External"))
}
