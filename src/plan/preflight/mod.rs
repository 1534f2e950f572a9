//! Finds, before anything is written, what would end the kubelet, have no effect, or do harm that no
//! rollback undoes. Pure.

mod combinations;
mod command_line;
mod credentials;
mod dependencies;
mod fault;
mod formats;
mod hardware;
mod harm;
mod live;
mod managers;
mod names;
pub mod owners;
mod platform;
mod restart;
mod runtimes;
mod saved_state;
mod security;
mod structures;
#[cfg(test)]
mod tests;
mod values;

pub use names::unknown_name;
pub use restart::{Registration, Situation};
pub use saved_state::facts;
pub use security::{decides, unsafe_name};

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use crate::api::node_config::NodeConfigSpec;
use crate::error::{Error, Result, refusal, refuse};
use crate::files::{Files, Os};
use crate::kubelet::effective::Effective;
use crate::kubelet::index::SettingIndex;
use crate::kubelet::settings::{PathSetting, Setting, flatten};
use crate::kubelet::tables::MINORS;
use crate::kubelet::version::KubeletVersion;
use crate::kubelet::view::View;

/// What is known of the kubelet that will get the settings.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Version(&'a KubeletVersion),
    Unknown,
    /// Each node will judge for its own kubelet, so only what is wrong everywhere is refused.
    AnyNode,
}

impl<'a> From<Option<&'a KubeletVersion>> for Target<'a> {
    fn from(version: Option<&'a KubeletVersion>) -> Self {
        version.map_or(Self::Unknown, Self::Version)
    }
}

impl Target<'_> {
    fn minor(self) -> Option<u32> {
        if let Self::Version(version) = self { Some(version.minor) } else { None }
    }

    /// Whether the kubelet is, or for all we know is, of one of these minor versions.
    fn may_be(self, minors: impl RangeBounds<u32>) -> bool {
        self.minor().is_none_or(|minor| minors.contains(&minor))
    }

    /// Whether a name that we do not know is a mistake, and not perhaps one of a newer kubelet.
    fn is_in_the_tables(self) -> bool {
        !matches!(self, Self::AnyNode) && self.may_be(..=*MINORS.end())
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// What the tables hold against a gate's or a flag's name. A vendor's kubelet may know better.
    pub doubt: Option<Error>,
    /// Whether a name was declared for a kubelet that is older than the tables.
    unjudged: bool,
}

impl Findings {
    /// For where there is no kubelet to ask. Returns the warnings.
    pub fn trusting_the_tables(self) -> Result<Vec<String>> {
        self.doubt.map_or(Ok(self.warnings), Err)
    }
}

/// Judges settings on their own, with no node to look at.
pub fn require_sound(settings: &[Setting], allow_unsafe: &[String], target: Target) -> Result<Findings> {
    let findings = on_their_own(settings, target)?;
    let alone = View::of_settings(settings, target.minor());
    together(settings, &alone, allow_unsafe, target).into_iter().next().map_or(Ok(findings), Err)
}

/// Every mistake of a NodeConfig, or else its warnings. No node is going to be asked, so the tables are trusted, and a
/// gate that is not declared has its default.
pub fn all_faults(spec: &NodeConfigSpec, target: Target) -> Result<Vec<String>, Vec<Error>> {
    let settings = flatten(&spec.declared());
    let (mut findings, mut faults, mut sound) = (Findings::default(), contradicting(&settings), Vec::new());
    for setting in &settings {
        match one(setting, target, &mut findings).err().or(findings.doubt.take()) {
            Some(fault) => faults.push(fault),
            None => sound.push(setting.clone()),
        }
    }
    // A wrong value would only be blamed again for what it does to others, and a wrong gate may be the one they need.
    let alone = View::of_settings(&sound, target.minor());
    let gates = |settings: &[Setting]| settings.iter().filter_map(Setting::gate).count();
    let alone = if gates(&sound) == gates(&settings) { alone.with_default_gates() } else { alone };
    faults.extend(together(&settings, &alone, &spec.allow_unsafe, target));
    if let Some(os) = platform::selected(&spec.node_selector) {
        faults.extend(
            [platform::faults(&alone, os), platform::harms(&alone, os)].concat().into_iter().map(Error::Refused),
        );
        findings.warnings.extend(platform::warnings(&alone, os));
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    note_the_version(&mut findings, target);
    findings.warnings.extend(security::left_to_the_nodes(&settings, &spec.allow_unsafe));
    Ok([findings.warnings, warnings(alone, &spec.allow_unsafe)].concat())
}

fn together(settings: &[Setting], alone: &View, allow_unsafe: &[String], target: Target) -> Vec<Error> {
    // A node minds harm only where it is new, so that what it already runs with stays as it is.
    let nodes_judge = matches!(target, Target::AnyNode);
    let harms = if nodes_judge { Vec::new() } else { harm::faults(alone) };
    let faults = combinations::faults(alone).into_iter().chain(harms).map(Error::Refused);
    let files = settings.iter().filter_map(Setting::file);
    let files = files.filter_map(|file| super::files::paths::require_safe(file, allow_unsafe).err());
    faults.chain(security::declared(settings, allow_unsafe, nodes_judge)).chain(files).collect()
}

fn warnings(alone: View, allow_unsafe: &[String]) -> Vec<String> {
    let certain = harm::warnings(&alone);
    let plain = alone.on_a_plain_node();
    let likely = combinations::faults(&plain).into_iter().chain(new(&certain, harm::warnings(&plain)));
    let likely = likely.map(|fault| format!("on a node with the kubelet's defaults, {fault}")).collect();
    [certain, likely, security::warnings(allow_unsafe)].concat()
}

fn contradicting(settings: &[Setting]) -> Vec<Error> {
    let (mut earlier, mut faults) = (SettingIndex::default(), Vec::new());
    for setting in settings {
        let rival = earlier.overlapping(setting).into_iter().find(|(other, ())| other.contradicts(setting));
        faults
            .extend(rival.map(|(other, ())| {
                refusal!("{} and {} contradict each other; keep one", other.name(), setting.name())
            }));
        earlier.push(setting, ());
    }
    faults
}

/// Where both the name and the value are in doubt, the name is the likelier mistake.
fn one(setting: &Setting, target: Target, findings: &mut Findings) -> Result<()> {
    if let Some(kind) = super::kind_of(setting) {
        return kind.validate(setting).map_err(|fault| fault.about(setting.name()));
    }
    if let Setting::Computed(inner) = setting {
        let samples = super::computed::samples(inner).map_err(|fault| fault.about(setting.name()))?;
        let named = samples.iter().try_for_each(|sample| names::check(sample, target, findings));
        return named.map_err(|fault| fault.cause().clone().about(setting.name()));
    }
    names::check(setting, target, findings)?;
    values::check(setting, target)
        .map_err(|fault| findings.doubt.take().unwrap_or(refusal!("{fault}").about(setting.name())))
}

pub fn on_their_own(settings: &[Setting], target: Target) -> Result<Findings> {
    let mut findings = Findings::default();
    contradicting(settings).into_iter().next().map_or(Ok(()), Err)?;
    settings.iter().try_for_each(|setting| one(setting, target, &mut findings))?;
    note_the_version(&mut findings, target);
    Ok(findings)
}

fn note_the_version(findings: &mut Findings, target: Target) {
    if let (Target::Version(version), true) = (target, findings.unjudged) {
        findings.warnings.push(format!(
            "kubelet {version} is outside the tables, which cover 1.{} to 1.{}, so only the kubelet itself can judge \
             names",
            MINORS.start(),
            MINORS.end()
        ));
    }
}

/// A kubelet that lives with something shows that our rule does not hold for it, or that it is not our doing.
fn new(before: &[String], after: Vec<String>) -> Vec<String> {
    let known: BTreeSet<&String> = before.iter().collect();
    after.into_iter().filter(|fault| !known.contains(fault)).collect()
}

fn exits(view: &View, os: Os) -> Vec<String> {
    [platform::faults(view, os), combinations::faults(view)].concat()
}

/// Judges what the node's files would become. `base` is what they give without nodeconfig. Returns warnings.
pub fn merged(base: &Effective, situation: &Situation, allow_unsafe: &[String]) -> Result<Vec<String>> {
    let (Situation { before, after, .. }, os) = (situation, situation.launch.os);
    if let Some(fault) = new(&exits(before, os), exits(after, os)).first() {
        refuse!("with the node's own settings, {fault}");
    }
    let harms = |view: &View| [harm::faults(view), platform::harms(view, os)].concat();
    let asked = View::of_settings(situation.asked, after.minor);
    if let Some(harm) = new(&harms(before), harms(&asked)).into_iter().chain(harm::ineffective(&asked, after)).next() {
        refuse!("{harm}");
    }
    security::effective(&View::of(base, after.minor), before, after, allow_unsafe)?;
    let warnings = |view| [harm::warnings(view), platform::warnings(view, os)].concat();
    Ok([restart::check(situation)?, new(&warnings(before), warnings(after))].concat())
}

/// Judges the files and the hardware that the settings depend on, and so needs all of the node's files. `planned` has
/// those that the change places, and `paths` are those that it makes. Where the node is not in use they may yet arrive,
/// and are among the warnings returned.
pub fn dependencies(situation: &Situation, planned: &dyn Files, paths: &[PathSetting]) -> Result<Vec<String>> {
    let Situation { files, launch, .. } = *situation;
    let [before, after] = [(files, situation.before), (planned, situation.after)]
        .map(|(files, view)| dependencies::Node { files, launch, view, paths });
    if let (None, Some(fault)) = (before.drop_in_switch(), after.drop_in_switch()) {
        refuse!("{fault}");
    }
    let faults = |node: dependencies::Node| [node.faults(), node.harms(), hardware::faults(files, node.view)].concat();
    let faults = new(&faults(before), faults(after));
    if let Some(fault) = faults.first().filter(|_| !matches!(situation.registration, Registration::NotInUse)) {
        refuse!("{fault}");
    }
    Ok([faults, new(&before.warnings(), after.warnings())].concat())
}

/// Why this version would exit on the kubelet's settings, whatever else is on the node.
pub fn fatal_settings(kubelet: &Effective, version: &KubeletVersion) -> Option<String> {
    let together = || exits(&View::of(kubelet, Some(version.minor)), kubelet.launch.os).into_iter().next();
    values::fatal(kubelet, Target::Version(version)).or_else(together)
}

/// Why a kubelet would exit on these files. What it would only ignore or suffer from does not count.
pub fn fatal(files: &dyn Files, kubelet: &Effective, minor: Option<u32>) -> Option<String> {
    let version: Option<KubeletVersion> = minor.and_then(|minor| format!("1.{minor}").parse().ok());
    let (view, launch) = (&View::of(kubelet, minor), &kubelet.launch);
    let first = |faults: Vec<String>| faults.into_iter().next();
    values::fatal(kubelet, version.as_ref().map_or(Target::AnyNode, Target::Version))
        .or_else(|| first(exits(view, launch.os)))
        .or_else(|| saved_state::foreign(files, launch, view))
        .or_else(|| first(dependencies::Node { files, launch, view, paths: &[] }.faults()))
        .or_else(|| first(hardware::faults(files, view)))
}
