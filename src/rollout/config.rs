//! A NodeConfig, with what every node would otherwise work out for itself.

use std::sync::OnceLock;

use jiff::Timestamp;
use kube::ResourceExt;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::node_config::{DeletionPolicy, NodeConfig, NodeConfigSpec};
use crate::api::validate;
use crate::api::window::Window;
use crate::kubelet::settings::{Setting, flatten};
use crate::preflight::{self, Target};
use crate::refusal::Refusal;

pub const FINALIZER: &str = "nodeconfig.dev/restore";
/// The annotation that holds the last spec that every node took, for nodes that join later.
pub const LAST_GOOD: &str = "nodeconfig.dev/last-good";
/// An object's annotations may hold 256 KiB in all, and kubectl keeps a copy of the spec there too.
const MAX_LAST_GOOD: usize = 96 << 10;

pub struct Config<'a> {
    pub object: &'a NodeConfig,
    pub name: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub settings: Vec<Setting>,
    /// Names its settings and their priority, so it outlasts an edit to the rollout's pace.
    pub revision: String,
    /// Why no node can have it.
    pub fault: Option<Refusal>,
    /// It as it was when every node last had it.
    pub good: Option<Box<Config<'a>>>,
    closed_until: OnceLock<Option<Timestamp>>,
}

#[derive(Serialize, Deserialize)]
struct LastGood {
    uid: String,
    generation: i64,
    spec: NodeConfigSpec,
}

/// Without a spec, the revision is that of letting the NodeConfig go.
pub fn revision(uid: &str, spec: Option<&NodeConfigSpec>) -> String {
    let text = json!([uid, spec.map(|spec| (spec.priority, spec.declared()))]).to_string();
    digest(&SHA256, text.as_bytes()).as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

/// An annotation that was copied from another NodeConfig says nothing about this one.
pub fn last_good(object: &NodeConfig) -> Option<NodeConfig> {
    let LastGood { uid, generation, spec } = serde_json::from_str(object.annotations().get(LAST_GOOD)?).ok()?;
    let mut good = NodeConfig::new(&object.name_any(), spec);
    (good.metadata.uid, good.metadata.generation) = (Some(uid), Some(generation));
    (good.metadata.uid == object.metadata.uid).then_some(good)
}

impl<'a> Config<'a> {
    pub fn new(object: &'a NodeConfig) -> Self {
        let (settings, metadata) = (flatten(&object.spec.declared()), &object.metadata);
        let uid = metadata.uid.as_deref().unwrap_or_default();
        Self {
            object,
            name: metadata.name.as_deref().unwrap_or_default(),
            uid,
            generation: metadata.generation.unwrap_or_default(),
            revision: revision(uid, Some(&object.spec)),
            fault: validate::check(object)
                .and_then(|()| preflight::declared(&settings, &object.spec.allow_unsafe, Target::AnyNode))
                .err(),
            settings,
            good: None,
            closed_until: OnceLock::new(),
        }
    }

    pub fn with_good(self, good: Option<&'a NodeConfig>) -> Self {
        Self { good: good.map(Config::new).filter(|good| good.fault.is_none()).map(Box::new), ..self }
    }

    pub fn is_good(&self, revision: &str) -> bool {
        self.good.as_ref().is_some_and(|good| good.revision == revision)
    }

    /// The value of `LAST_GOOD` that stands for it as it is now.
    pub fn as_last_good(&self) -> Option<String> {
        let record = LastGood { uid: self.uid.to_owned(), generation: self.generation, spec: self.object.spec.clone() };
        serde_json::to_string(&record).ok().filter(|text| text.len() <= MAX_LAST_GOOD)
    }

    /// When its next window opens, unless a change may begin now. Windows that cannot be read never open.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        *self.closed_until.get_or_init(|| {
            let windows = self.object.spec.rollout.windows.iter();
            let openings =
                windows.map(|it| Window::parse(it).ok().and_then(|it| it.opening(now)).unwrap_or(Timestamp::MAX));
            openings.min().filter(|opening| *opening > now)
        })
    }

    pub fn deleted_at(&self) -> Option<Timestamp> {
        self.object.metadata.deletion_timestamp.as_ref().map(|time| time.0)
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted_at().is_some()
    }

    pub fn keeps(&self) -> bool {
        self.object.spec.deletion_policy == DeletionPolicy::Keep
    }

    pub fn has_finalizer(&self) -> bool {
        self.object.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
    }
}
