//! The settings that a node must be rid of once its kubelet is of another version: those that it would exit on, and
//! those of a NodeConfig that is for other versions.

use std::slice;

use super::preflight::{self, Target};
use super::{Intent, Record, Request};
use crate::kubelet::settings::{Declared, Setting, assemble, flatten};
use crate::kubelet::tables::MINORS;
use crate::kubelet::version::KubeletVersion;

/// Why a kubelet of this version would not take the setting, by the tables.
pub fn objection(setting: &Setting, version: &KubeletVersion) -> Option<String> {
    let by_value = || preflight::on_their_own(slice::from_ref(setting), Target::Version(version)).err();
    let by_name = preflight::unknown_name(setting.subject(), Target::Version(version));
    by_name.or_else(|| Some(by_value()?.cause().to_string())).filter(|_| setting.is_the_kubelets())
}

/// A vendor's kubelet may take what the tables hold against it, so only what is new against a setting counts.
pub fn ends_between(setting: &Setting, from: u32, to: u32) -> bool {
    let is_refused_by = |minor: u32| format!("1.{minor}").parse().is_ok_and(|it| objection(setting, &it).is_some());
    setting.is_the_kubelets() && is_refused_by(to) && !is_refused_by(from)
}

impl Declared {
    fn is_for(&self, minor: u32) -> bool {
        self.versions.as_ref().is_none_or(|range| range.has(minor))
    }
}

impl Record {
    /// Whether a kubelet of this minor version must not find the files as they are.
    pub fn is_outlived_by(&self, minor: u32) -> bool {
        self.kubelet_minor.is_some_and(|from| from != minor && self.intent.for_version(from, minor) != self.intent)
    }

    /// Whether an upgrade or a downgrade that nodeconfig can foresee would make it so.
    pub fn may_be_outlived(&self) -> bool {
        self.intent.declared.values().any(|declared| declared.versions.is_some()) || self.is_outlived_by(*MINORS.end())
    }
}

impl Intent {
    pub(super) fn for_version(&self, from: u32, to: u32) -> Self {
        let lasting = |declared: &Declared| {
            let (ended, rest): (Vec<_>, Vec<_>) =
                flatten(declared).into_iter().partition(|it| ends_between(it, from, to));
            if ended.is_empty() {
                declared.clone()
            } else {
                Declared { versions: declared.versions.clone(), ..assemble(&rest) }
            }
        };
        let declared = self.declared.iter().filter(|(_, declared)| declared.is_for(to));
        Self {
            declared: declared.map(|(uid, declared)| (uid.clone(), lasting(declared))).collect(),
            local: lasting(&self.local),
            kept: lasting(&self.kept),
            migrated: lasting(&self.migrated),
            pinned: self.pinned.clone(),
        }
    }
}

impl Request {
    /// The controller learns of an upgrade only once the new kubelet has started, and asks for the old settings till then.
    pub(super) fn for_version(&self, minor: Option<u32>) -> Self {
        let mut request = self.clone();
        if let (Self::Cluster { declared, restored, .. }, Some(minor)) = (&mut request, minor) {
            restored.extend(declared.extract_if(.., |_, declared| !declared.is_for(minor)).map(|(uid, _)| uid));
        }
        request
    }
}
