//! The last spec that every node took, which the controller keeps in an annotation. Nodes that join get it, and a revert
//! goes back to it.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::config::Config;
use crate::api::file::File;
use crate::api::node_config::{NodeConfig, NodeConfigSpec};

pub const LAST_GOOD: &str = "nodeconfig.dev/last-good";
/// An object's annotations may hold 256 KiB in all, and kubectl keeps a copy of the spec there too.
const MAX_BYTES: usize = 96 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    uid: String,
    generation: i64,
    spec: NodeConfigSpec,
    /// Whether it is known to have lost no null. A record of the first release does not say.
    #[serde(default)]
    pub checked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probation: Option<Probation>,
}

/// Nodes are still watched after the last one has changed, and a revision that halts meanwhile was not good after all.
#[derive(Clone, Serialize, Deserialize)]
struct Probation {
    until: Timestamp,
    before: Option<Box<Record>>,
}

impl Record {
    /// An annotation that was copied from another NodeConfig says nothing about this one.
    pub fn of(object: &NodeConfig) -> Option<Self> {
        let record: Self = serde_json::from_str(object.annotations().get(LAST_GOOD)?).ok()?;
        (object.metadata.uid.as_ref() == Some(&record.uid)).then_some(record)
    }

    fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|text| text.len() <= MAX_BYTES)
    }
}

/// `object` with another spec, as of that generation.
fn with_spec(object: &NodeConfig, spec: NodeConfigSpec, generation: i64) -> NodeConfig {
    let mut other = NodeConfig::new(&object.name_any(), spec);
    (other.metadata.uid, other.metadata.generation) = (object.metadata.uid.clone(), Some(generation));
    other
}

pub fn last_good(object: &NodeConfig) -> Option<NodeConfig> {
    Record::of(object).map(|record| with_spec(object, record.spec, record.generation))
}

/// It with no settings, which is what a node had of it before its first revision.
pub fn blank(object: &NodeConfig) -> NodeConfig {
    let NodeConfigSpec { node_selector, kubelet_version, rollout, deletion_policy, allow_unsafe, .. } =
        object.spec.clone();
    with_spec(
        object,
        NodeConfigSpec { node_selector, kubelet_version, rollout, deletion_policy, allow_unsafe, ..Default::default() },
        0,
    )
}

/// The annotation that stands for the NodeConfig as it is now.
pub fn promoted(config: &Config, now: Timestamp) -> Option<String> {
    let (old, spec) = (Record::of(config.object), config.object.spec.clone());
    let spec = NodeConfigSpec { files: spec.files.iter().map(File::normal).collect(), ..spec };
    let probation = match old {
        Some(old) if config.is_good(&config.revision) => old.probation,
        old => now
            .checked_add(SignedDuration::from_secs(spec.rollout.watch_seconds.into()))
            .ok()
            .map(|until| Probation { until, before: old.map(|old| Box::new(Record { probation: None, ..old })) }),
    };
    let record = Record { uid: config.uid.to_owned(), generation: config.generation, spec, checked: true, probation };
    record.text().or_else(|| Record { probation: None, ..record }.text())
}

/// For a last good revision that has halted: the annotation as it was before, if it is still on probation.
pub fn demoted(config: &Config, now: Timestamp) -> Option<Option<String>> {
    let probation = Record::of(config.object)?.probation.filter(|probation| now < probation.until)?;
    Some(probation.before.and_then(|before| before.text()))
}
