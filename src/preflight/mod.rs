//! Finds, before anything is written, what would end the kubelet, have no effect, or do harm that no
//! rollback undoes. Pure.

mod combinations;
mod names;
mod restart;
mod security;
#[cfg(test)]
mod tests;
mod values;
mod view;

pub use names::{kubelet_objects, trial_arguments};
pub use restart::{Registration, Situation, facts};
pub use security::{decides, unsafe_name};
pub use view::View;

use crate::api::node_config::NodeConfigSpec;
use crate::files::Files;
use crate::kubelet::effective::Effective;
use crate::kubelet::settings::{Setting, flatten};
use crate::kubelet::tables::MINORS;
use crate::kubelet::version::KubeletVersion;
use crate::refusal::{Refusal, refuse};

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
}

#[derive(Debug, Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// What the tables hold against a gate's or a flag's name. A vendor's kubelet may know better.
    pub doubt: Option<Refusal>,
    /// Whether a name was declared that the tables cannot judge.
    pub unjudged: bool,
}

impl Findings {
    /// For where there is no kubelet to ask. Returns the warnings.
    pub fn trusting_the_tables(self) -> Result<Vec<String>, Refusal> {
        self.doubt.map_or(Ok(self.warnings), Err)
    }
}

/// Judges settings on their own, with no node to look at.
pub fn declared(settings: &[Setting], allow_unsafe: &[String], target: Target) -> Result<Findings, Refusal> {
    let mut findings = on_their_own(settings, target)?;
    let alone = View::of_settings(settings, target.minor());
    if let Some(fault) = combinations::faults(&alone).into_iter().next() {
        refuse!("{fault}");
    }
    let on_defaults = combinations::faults(&alone.with_defaults()).into_iter();
    findings.warnings.extend(on_defaults.map(|fault| format!("on a node with the kubelet's defaults, {fault}")));
    findings.warnings.extend(security::declared(settings, allow_unsafe)?);
    Ok(findings)
}

/// Every mistake of a NodeConfig, or else its warnings.
pub fn all_faults(spec: &NodeConfigSpec, target: Target) -> Result<Vec<String>, Vec<Refusal>> {
    let findings = declared(&flatten(&spec.declared()), &spec.allow_unsafe, target);
    findings.and_then(Findings::trusting_the_tables).map_err(|fault| vec![fault])
}

/// Why a kubelet would exit on these files.
pub fn fatal(_files: &dyn Files, kubelet: &Effective, minor: Option<u32>) -> Option<String> {
    combinations::faults(&View::of(kubelet, minor)).into_iter().next()
}

pub fn on_their_own(settings: &[Setting], target: Target) -> Result<Findings, Refusal> {
    let mut findings = Findings::default();
    for (index, setting) in settings.iter().enumerate() {
        if let Some(other) = settings.iter().take(index).find(|other| other.contradicts(setting)) {
            refuse!("{} and {} contradict each other; keep one", other.name(), setting.name());
        }
        names::check(setting, target, &mut findings)?;
        values::check(setting, target.minor()).map_err(|fault| findings.doubt.take().unwrap_or(fault))?;
    }
    if let (Target::Version(version), true) = (target, findings.unjudged) {
        findings.warnings.push(format!(
            "kubelet {version} is outside the tables, which cover 1.{} to 1.{}, so only the kubelet itself can judge \
             names",
            MINORS.start(),
            MINORS.end()
        ));
    }
    Ok(findings)
}

/// Why the target would not take this gate, flag or provider by its name, whatever else is wrong with it.
pub fn unknown_name(setting: &Setting, target: Target) -> Option<Refusal> {
    let mut findings = Findings::default();
    names::check(setting, target, &mut findings).err().or(findings.doubt)
}

/// Judges what the node's files would become. `base` is what they give without nodeconfig.
pub fn merged(base: &Effective, situation: &Situation, allow_unsafe: &[String]) -> Result<Vec<String>, Refusal> {
    let Situation { before, after, .. } = situation;
    // A kubelet that lives with something shows that our rule does not hold for it.
    let known = combinations::faults(before);
    if let Some(fault) = combinations::faults(after).into_iter().find(|fault| !known.contains(fault)) {
        refuse!("with the node's own settings, {fault}");
    }
    security::effective(&View::of(base, after.minor), before, after, allow_unsafe)?;
    restart::check(situation)
}
