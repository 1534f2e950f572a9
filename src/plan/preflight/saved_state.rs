//! The CPU and memory managers save what they have handed out, and the kubelet exits when that is of another policy or
//! of other reservations.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::Situation;
use crate::error::{Result, refuse};
use crate::files::{self, Files};
use crate::kubelet::effective::Effective;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::launch::Launch;
use crate::kubelet::view::View;
use crate::plan::step::{SavedState, saved_policy};
use crate::workloads::Pod;
use crate::workloads::admission::Risk;

struct Manager {
    resource: &'static str,
    policy: Key,
    /// What its static policy rests on, beside the reservations of its resource.
    shaping: &'static [Key],
}

const MANAGERS: [Manager; 2] = [
    Manager {
        resource: "cpu",
        policy: key!("cpuManagerPolicy"),
        shaping: &keys!["reservedSystemCPUs", "cpuManagerPolicyOptions"],
    },
    Manager { resource: "memory", policy: key!("memoryManagerPolicy"), shaping: &[key!("reservedMemory")] },
];

/// A state that the kubelet would exit on.
pub struct Outdated {
    field: Key,
    path: String,
    /// The policy that the files give now.
    policy: String,
    exists: bool,
}

impl Manager {
    fn path(&self, launch: &Launch, view: &View) -> String {
        let root = launch.locate(&view.text(key!("--root-dir")).unwrap_or_default());
        files::join(&root, &format!("{}_manager_state", self.resource))
    }

    fn outdated(&self, situation: &Situation) -> Option<Outdated> {
        let Situation { before, after, files, launch, .. } = *situation;
        let [old, new] = [before, after].map(|view| view.text(self.policy).unwrap_or_default());
        let is_reshaped = new.eq_ignore_ascii_case("static")
            && (self.shaping.iter().any(|name| situation.changes(*name))
                || before.reserved(self.resource) != after.reserved(self.resource));
        let (path, is_replaced) = (self.path(launch, after), situation.changes(self.policy));
        let saved = saved_policy(files, &path);
        // Where none is saved yet, the new kubelet's is in the way of a rollback.
        let is_in_the_way = saved.as_ref().map_or(is_replaced, |saved| is_reshaped || is_replaced && *saved != new);
        is_in_the_way.then(|| Outdated { field: self.policy, path, policy: old, exists: saved.is_some() })
    }
}

pub fn outdated(situation: &Situation) -> Vec<Outdated> {
    MANAGERS.iter().filter_map(|manager| manager.outdated(situation)).collect()
}

impl Outdated {
    pub fn to_set_aside(&self, now: SystemTime) -> SavedState {
        let stamp = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        SavedState::new(self.path.clone(), stamp, self.policy.clone())
    }

    /// A pod keeps the CPUs and memory that it was started with. One that is Guaranteed may also be rejected.
    pub fn risk(&self, pods: &[Pod], may_drain: bool) -> Option<Risk> {
        let mut movable = pods.iter().filter(|pod| !pod.has_ended() && !pod.stays_in_a_drain());
        let pod = movable.find(|pod| may_drain || pod.status.qos_class == "Guaranteed")?;
        Some(Risk::to(pod, &format!("was placed under another {}, or other reservations", self.field)))
    }

    /// Files do not tell whether a kubelet runs on them, which would save its state again.
    pub fn refuse_in_a_tree(&self) -> Result<()> {
        let Self { field, path, exists, .. } = self;
        if *exists {
            refuse!(
                "the kubelet exits when {field} or its reservations differ from those saved in {path}; apply this \
                 through the cluster or with --local, or delete that file where no kubelet runs"
            );
        }
        Ok(())
    }
}

/// Why a kubelet with these settings would exit on the state that another policy has saved.
pub fn foreign(files: &dyn Files, launch: &Launch, view: &View) -> Option<String> {
    MANAGERS.iter().find_map(|manager| {
        let (path, field) = (manager.path(launch, view), manager.policy);
        let [saved, policy] = [saved_policy(files, &path), view.text(field)].map(|it| it.filter(|it| !it.is_empty()));
        let (saved, policy) = saved.zip(policy).filter(|(saved, policy)| saved != policy)?;
        Some(format!("{field} is {policy}, and the kubelet exits while {path} is of {saved}"))
    })
}

/// Files that make `outdated` say what the node's own would, and hold nothing else.
pub fn facts(files: &dyn Files, kubelet: &Effective) -> BTreeMap<String, String> {
    let view = View::of(kubelet, None);
    let policy = |manager: &Manager| {
        let path = manager.path(&kubelet.launch, &view);
        Some((path.clone(), json!({"policyName": saved_policy(files, &path)?}).to_string()))
    };
    MANAGERS.iter().filter_map(policy).collect()
}
