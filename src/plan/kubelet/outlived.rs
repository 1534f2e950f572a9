//! A provider, a flag or a gate that nodeconfig once took away must not come back to a kubelet that has since been
//! upgraded past it, and would exit on it.

use serde_json::Value;

use super::files::Input;
use crate::kubelet::effective::Effective;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::index::SettingIndex;
use crate::kubelet::providers::{EXTERNAL, Provider};
use crate::kubelet::settings::{self, Setting};
use crate::kubelet::tables::{FLAGS, GATES, MINORS};
use crate::kubelet::values;

/// Something that the files have only without nodeconfig.
struct Original {
    name: String,
    /// The first minor version that exits on it.
    ends: u32,
    /// What keeps it away.
    instead: Setting,
    /// What must then stay too.
    along: Vec<Setting>,
}

/// The settings that keep them away, and a warning for each. `base` is what the files give without nodeconfig.
pub fn settings(input: &Input, base: &Effective) -> (Vec<Setting>, Vec<String>) {
    let (mut settings, mut warnings) = (Vec::new(), Vec::new());
    if input.owned.is_empty() {
        return (settings, warnings);
    }
    let declared = SettingIndex::of(input.settings);
    // Our own config file may be broken while the command line can still be read.
    let observed = || input.launcher.observe(input.files).ok().flatten().map(|launch| CommandLine::parse(&launch.argv));
    let line = input.current.map(|current| current.command_line.clone()).or_else(observed);
    let flags = line.iter().flat_map(|line| provider(base, line).into_iter().chain(flags(base, line)));
    let drops_gates = declared.overlaps(&Setting::Flag { name: "feature-gates".to_owned(), value: None });
    let gates = input.current.into_iter().filter(|_| !drops_gates).flat_map(|current| gates(base, current));
    for Original { name, ends, instead, along } in flags.chain(gates).filter(|it| !declared.overlaps(&it.instead)) {
        match input.version {
            Some(version) if version.minor < ends => {}
            Some(version) => {
                warnings.push(format!("{name} is not put back, since kubelet {version} exits on it"));
                settings.push(instead);
                settings.extend(along.into_iter().filter(|setting| !declared.overlaps(setting)));
            }
            None => warnings.push(format!(
                "{name} is put back, and a kubelet of 1.{ends} or later exits on it; the version is unknown, so pass \
                 --kubelet-version"
            )),
        }
    }
    (settings, warnings)
}

fn provider(base: &Effective, now: &CommandLine) -> Option<Original> {
    let (old, name) = (Provider::named(&base.command_line.value("cloud-provider")?)?, "cloud-provider");
    let value = now.value(name).filter(|value| !value.is_empty());
    // One in-tree provider may have stood in for another, and has ended too.
    let instead = Setting::Flag { name: name.to_owned(), value: value.as_ref().map(|_| EXTERNAL.to_owned()) };
    // The provider supplied the node's name and address, which these have held since.
    let pin = |name: &str| {
        let value = now.value(name).filter(|_| old.names_the_node || base.command_line.value(name).is_none())?;
        Some(Setting::Flag { name: name.to_owned(), value: Some(value) })
    };
    let along = ["hostname-override", "node-ip"].into_iter().filter_map(pin).collect();
    (value.as_deref() != Some(old.name)).then(|| Original {
        name: format!("--{name}={}", old.name),
        ends: old.last_minor + 1,
        instead,
        along,
    })
}

fn flags(base: &Effective, now: &CommandLine) -> Vec<Original> {
    let there = now.values();
    let original = |name: String| {
        let row = FLAGS.row(&name)?;
        let ends = MINORS.filter(|minor| row.is_removed_by(*minor)).min()?;
        Some(Original {
            name: format!("--{name}"),
            ends,
            instead: Setting::Flag { name, value: None },
            along: Vec::new(),
        })
    };
    base.command_line.values().into_keys().filter(|name| !there.contains_key(name)).filter_map(original).collect()
}

fn gates(base: &Effective, now: &Effective) -> Vec<Original> {
    let there = now.feature_gates();
    let original = |(name, on): (String, bool)| {
        let row = GATES.row(&name)?;
        let is_locked_otherwise = |minor| row.is_locked_in(minor) && row.default_in(minor) != Some(on);
        let ends = MINORS.filter(|minor| row.is_removed_by(*minor) || is_locked_otherwise(*minor)).min()?;
        let instead = Setting::Config { path: values::path(&[settings::GATES, &name]), value: Value::Null };
        Some(Original { name: format!("the feature gate {name}={on}"), ends, instead, along: Vec::new() })
    };
    base.feature_gates().into_iter().filter(|(name, on)| there.get(name) != Some(on)).filter_map(original).collect()
}
