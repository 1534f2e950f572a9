//! The kubelet versions that a NodeConfig is for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node_config::NodeConfigSpec;

/// Stands among a node's labels for its kubelet's minor version. No label can have this name.
pub const VERSION_LABEL: &str = "(kubeletVersion)";

/// A range of minor versions, both ends included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct VersionRange {
    /// The oldest, in quotes, such as `"1.30"`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5), pattern("^1[.][0-9]{1,3}$"))]
    pub min: Option<String>,
    /// The newest, with all its patch releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5), pattern("^1[.][0-9]{1,3}$"))]
    pub max: Option<String>,
}

/// Of `1.30`, and of nothing longer.
pub(crate) fn minor_of(bound: &str) -> Option<u32> {
    bound.strip_prefix("1.").filter(|it| it.len() < 4 && it.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
}

impl VersionRange {
    pub(crate) fn bounds(&self) -> (u32, u32) {
        let minor = |bound: &Option<String>| minor_of(bound.as_deref()?);
        (minor(&self.min).unwrap_or(0), minor(&self.max).unwrap_or(u32::MAX))
    }

    pub(crate) fn has(&self, minor: u32) -> bool {
        let (min, max) = self.bounds();
        min <= minor && minor <= max
    }
}

/// The part of a Node's `kubeletVersion` that `VERSION_LABEL` stands for.
pub(crate) fn version_label(reported: &str) -> Option<&str> {
    reported.trim_start_matches('v').strip_prefix("1.")?.split(|c: char| !c.is_ascii_digit()).next()
}

impl NodeConfigSpec {
    pub(crate) fn is_for(&self, minor: u32) -> bool {
        self.kubelet_version.as_ref().is_none_or(|range| range.has(minor))
    }

    /// A range takes in no node whose version is unknown.
    pub(crate) fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let is_in_range = || label(VERSION_LABEL).and_then(|it| it.parse().ok()).is_some_and(|it| self.is_for(it));
        (self.kubelet_version.is_none() || is_in_range()) && self.node_selector.matches(label)
    }

    /// The labels that `selects` asks for.
    pub(crate) fn selector_keys(&self) -> impl Iterator<Item = &str> {
        self.node_selector.keys().chain(self.kubelet_version.as_ref().map(|_| VERSION_LABEL))
    }
}
