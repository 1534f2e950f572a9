//! A NodeConfig, with what every node would otherwise work out for itself.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::checks::{self, Check};
use super::last_good::Record;
use crate::api::file::File;
use crate::api::node_config::{DeletionPolicy, NodeConfig, NodeConfigSpec};
use crate::api::state::NodeConfigStateSpec;
use crate::api::window::Window;
use crate::api::{nulls, validate};
use crate::error::{Error, refusal};
use crate::kubelet::settings::{Declared, Setting, flatten};
use crate::plan::preflight::{self, Target};
use crate::text::sha256;

pub const FINALIZER: &str = "nodeconfig.dev/restore";

pub struct Config<'a> {
    pub object: &'a NodeConfig,
    pub name: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub settings: Vec<Setting>,
    /// Names its settings and their priority, so it outlasts an edit to the rollout's pace.
    pub revision: String,
    /// Why no node can have it.
    pub fault: Option<Error>,
    /// A null that client-side apply dropped, where the nodes had the result before that was refused.
    pub tolerated_loss: Option<Error>,
    /// Its selector was edited to match no node, while nodes have its settings. That is its fault, and they stay.
    pub is_emptied: bool,
    /// It as it was when every node last had it.
    pub good: Option<Box<Config<'a>>>,
    /// It with no settings, where it may revert.
    blank: Option<Box<Config<'a>>>,
    pub checks: Vec<Arc<Check>>,
    closed_until: OnceLock<Option<Timestamp>>,
}

/// Without a spec, the revision is that of letting the NodeConfig go.
pub fn revision(uid: &str, spec: Option<&NodeConfigSpec>) -> String {
    let declared =
        |spec: &NodeConfigSpec| Declared { files: spec.files.iter().map(File::normal).collect(), ..spec.declared() };
    hash(&json!([uid, spec.map(|spec| (spec.priority, declared(spec)))]))
}

pub fn hash(value: &Value) -> String {
    sha256(value.to_string().as_bytes()).chars().take(12).collect()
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
                .and_then(|()| preflight::require_sound(&settings, &object.spec.allow_unsafe, Target::AnyNode))
                .err(),
            settings,
            tolerated_loss: None,
            is_emptied: false,
            good: None,
            blank: None,
            checks: checks::declared_in(object),
            closed_until: OnceLock::new(),
        }
    }

    /// Adds what its annotations say.
    pub fn with_good(mut self, good: Option<&'a NodeConfig>) -> Self {
        self.good = good.map(Config::new).filter(|good| good.fault.is_none()).map(Box::new);
        match nulls::lost(self.object) {
            Some(loss) if self.is_as_last_good() && !self.is_checked() => self.tolerated_loss = Some(loss),
            loss => self.fault = self.fault.or(loss),
        }
        self
    }

    /// Holds its selector against the nodes, each as its labels and the spec that it has been given.
    pub fn among<'n, L>(mut self, nodes: impl Iterator<Item = (L, &'n NodeConfigStateSpec)> + Clone) -> Self
    where
        L: Fn(&str) -> Option<&'n str>,
    {
        let spec = &self.object.spec;
        if self.is_deleted() || self.has_matched() || nodes.clone().any(|(label, _)| spec.selects(label)) {
            return self;
        }
        let holders = nodes.filter(|(_, given)| self.is_given_in(given)).count();
        if holders > 0 {
            self.is_emptied = true;
            self.fault = Some(refusal!(
                "nodeSelector now matches no node, so the {holders} that have its settings are left as they are; \
                 compare it with `kubectl get nodes --show-labels`, or delete the NodeConfig to let go of them"
            ));
        }
        self
    }

    pub fn selects<'n>(&self, label: impl Fn(&str) -> Option<&'n str>, given: &NodeConfigStateSpec) -> bool {
        match self.is_emptied {
            true => self.is_given_in(given) || self.was_good_for(label),
            false => !self.is_deleted() && self.object.spec.selects(label),
        }
    }

    /// Whether its last good settings were for nodes with these labels.
    pub fn was_good_for<'n>(&self, label: impl Fn(&str) -> Option<&'n str>) -> bool {
        self.good.as_ref().is_some_and(|good| good.object.spec.selects(label))
    }

    fn is_given_in(&self, spec: &NodeConfigStateSpec) -> bool {
        spec.sources.iter().any(|source| source.uid == self.uid && !source.leaving)
    }

    pub fn selector_hash(&self) -> String {
        let NodeConfigSpec { node_selector, kubelet_version, .. } = &self.object.spec;
        hash(&kubelet_version.as_ref().map_or_else(|| json!(node_selector), |range| json!([node_selector, range])))
    }

    /// Of the last selector that is known to have matched a node.
    pub fn matched_selector_hash(&self) -> Option<String> {
        let recorded = self.object.status.as_ref().and_then(|status| status.matched_selector_hash.clone());
        recorded.or_else(|| self.good.as_ref().map(|good| good.selector_hash()))
    }

    /// Whether its selector, as it is now, has ever matched a node.
    pub fn has_matched(&self) -> bool {
        self.matched_selector_hash() == Some(self.selector_hash())
    }

    /// Whether `LAST_GOOD` has all that there is to say of it.
    pub fn is_recorded_as_good(&self) -> bool {
        self.is_as_last_good() && (self.tolerated_loss.is_some() || self.is_checked())
    }

    fn is_checked(&self) -> bool {
        Record::of(self.object).is_some_and(|record| record.checked)
    }

    fn is_as_last_good(&self) -> bool {
        let has_the_selector = |good: &Config| good.selector_hash() == self.selector_hash();
        self.is_good(&self.revision) && self.good.as_deref().is_some_and(has_the_selector)
    }

    pub fn is_good(&self, revision: &str) -> bool {
        self.good.as_ref().is_some_and(|good| good.revision == revision)
    }

    /// Adds the NodeConfig with no settings.
    pub fn with_blank(self, blank: Option<&'a NodeConfig>) -> Self {
        Self { blank: blank.map(Config::new).map(Box::new), ..self }
    }

    /// What a revert gives a node with these labels, if that is known and is not the present revision.
    pub fn fallback<'n>(&self, label: impl Fn(&str) -> Option<&'n str>) -> Option<&Config<'a>> {
        let fallback = if self.was_good_for(label) { &self.good } else { &self.blank };
        fallback.as_deref().filter(|fallback| fallback.revision != self.revision)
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
