//! Which of a node's pods a drain evicts, which ones forbid it, and when it gives up. Pure.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::workloads::Pod;

/// What the NodeConfigs that cause a drain allow it.
#[derive(Clone, Debug, PartialEq)]
pub struct DrainTerms {
    /// The name of one that does not set `deleteEmptyDirData`.
    pub data_kept_by: Option<String>,
    pub timeout: SignedDuration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DrainOrder {
    /// The release that the agent asked for it in.
    pub release: i64,
    pub terms: DrainTerms,
    /// The node was drained for that release, and its agent still found pods that would not last.
    pub is_repeat: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// No pod forbids it, so the node may be cordoned.
    #[default]
    Allowed,
    /// Why a pod must not be evicted. The node is not cordoned for a drain that cannot end.
    Forbidden(String),
    Waiting(String),
    /// The API server has refused an eviction.
    Blocked {
        message: String,
        stalled: bool,
    },
    /// The name of a pod that took the place of an evicted one, and keeps the node from its change.
    CameBack(String),
    Done,
}

/// One node's drain, from round to round.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drain {
    pub release: i64,
    pub progress: Progress,
    /// When the node was first seen cordoned.
    began: Option<Timestamp>,
    /// The uids of the controllers that have had a pod evicted.
    owners: BTreeSet<String>,
    /// The uids of the pods that were there before their controller lost one. Any other has come back.
    originals: BTreeSet<String>,
}

fn is_to_leave(pod: &&Pod) -> bool {
    !pod.has_ended() && !pod.stays_in_a_drain()
}

impl DrainTerms {
    /// Why a node with these pods must not be drained.
    pub fn objection<'p>(&self, pods: impl IntoIterator<Item = &'p Pod>) -> Option<String> {
        let mut pods = pods.into_iter().filter(is_to_leave).filter(|pod| !pod.is_terminating());
        pods.find_map(|pod| Some(format!("pod {} {}", pod.name(), self.objection_of(pod)?)))
    }

    fn objection_of(&self, pod: &Pod) -> Option<String> {
        if let Some(annotation) = pod.forbids_eviction() {
            return Some(format!("has the annotation {annotation}; wait for it to end, or move it yourself"));
        }
        if pod.controller().is_none() {
            return Some("has no controller to bring it back; move or delete it yourself".to_owned());
        }
        let (config, volume) = (self.data_kept_by.as_ref()?, pod.volume_lost_by_eviction()?);
        Some(format!(
            "would lose the data in its volume {volume}; move it yourself, or set \
             rollout.drainOptions.deleteEmptyDirData in NodeConfig {config}"
        ))
    }
}

impl Drain {
    /// Takes in the node's pods, and returns those to evict now.
    pub fn round<'p>(&mut self, order: &DrainOrder, pods: &'p [Pod], cordoned: bool, now: Timestamp) -> Vec<&'p Pod> {
        if self.release != order.release && !order.is_repeat {
            *self = Self::default();
        }
        self.release = order.release;
        let has_lost_one = |pod: &Pod| pod.controller_uid().is_some_and(|owner| self.owners.contains(owner));
        let (leaving, back): (Vec<&Pod>, Vec<&Pod>) = pods
            .iter()
            .filter(is_to_leave)
            .partition(|pod| !has_lost_one(pod) || self.originals.contains(&pod.metadata.uid));
        if let Some(why) = order.terms.objection(leaving.iter().copied()) {
            *self = Self { release: order.release, progress: Progress::Forbidden(why), ..Self::default() };
            return Vec::new();
        }
        if !cordoned {
            self.progress = Progress::Allowed;
            return Vec::new();
        }
        self.began.get_or_insert(now);
        self.originals = leaving.iter().map(|pod| pod.metadata.uid.clone()).collect();
        self.progress = match (leaving.first(), back.first()) {
            (Some(pod), _) => Progress::Waiting(format!("waiting for pod {} to end", pod.name())),
            (None, Some(pod)) if order.is_repeat => Progress::CameBack(pod.name()),
            // Only the agent can tell whether the pods that came back are in the way.
            (None, _) => Progress::Done,
        };
        leaving.into_iter().filter(|pod| !pod.is_terminating()).collect()
    }

    pub fn note_eviction(&mut self, pod: &Pod) {
        self.owners.extend(pod.controller_uid().map(str::to_owned));
    }

    /// Why it gives up, if it does. `afterwards` is what keeps a node that is empty from its change.
    pub(super) fn failure(&self, terms: &DrainTerms, afterwards: &str, now: Timestamp) -> Option<String> {
        let cause = match &self.progress {
            Progress::CameBack(pod) => {
                return Some(format!(
                    "the drain gave up: pod {pod} came straight back, as one does that tolerates a cordon or names \
                     its node; keep it off the node"
                ));
            }
            Progress::Allowed | Progress::Forbidden(_) => return None,
            Progress::Waiting(message) | Progress::Blocked { message, .. } => message,
            Progress::Done => afterwards,
        };
        let is_late = self.began.is_some_and(|began| now.duration_since(began) > terms.timeout);
        is_late.then(|| format!("the drain gave up after {} s: {cause}", terms.timeout.as_secs()))
    }
}
