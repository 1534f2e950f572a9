//! The first node that a NodeConfig moves to an external cloud provider goes alone, and is watched until the cloud
//! controller has rewritten its addresses. The revision's canaries do not show that: they may be external already.

use super::config::Config;
use super::node::NodeView;
use super::step::Step;
use crate::api::node_config::CloudProviderMode;
use crate::api::state::NodeConfigStateSpec;

impl NodeConfigStateSpec {
    /// The uid of the NodeConfig that makes the node external.
    pub(super) fn migrator(&self) -> Option<&str> {
        self.kubelet.cloud_provider.as_ref().filter(|provider| provider.mode == CloudProviderMode::External)?;
        self.sources.iter().find(|source| source.has_the_provider()).map(|source| source.uid.as_str())
    }
}

impl NodeView<'_> {
    pub fn is_external(&self) -> bool {
        self.answer().is_some_and(|answer| answer.is_external)
    }

    /// The uid of the NodeConfig that it went first for, in its last turn.
    pub fn went_first_for(&self) -> Option<&str> {
        self.spec.migrator().filter(|_| self.spec.turn.min_ready_seconds > 0)
    }
}

/// The node that has come through it. The status remembers, since a node keeps only its last turn.
pub fn first_migrated<'a>(config: &'a Config, views: &[NodeView<'a>]) -> Option<&'a str> {
    config.object.spec.kubelet.cloud_provider.as_ref().filter(|it| it.mode == CloudProviderMode::External)?;
    let has_come_through =
        |view: &&NodeView| view.went_first_for() == Some(config.uid) && view.has_proven() && view.is_external();
    let recorded = config.object.status.as_ref().and_then(|status| status.first_migrated_node.as_deref());
    recorded.or_else(|| Some(views.iter().find(has_come_through)?.name))
}

/// How long the node is watched if `config` moves it now, and no node has yet come through that.
pub(super) fn seconds_to_watch(step: &Step, config: &Config) -> i32 {
    // A node that joins with the last good settings gets what the others run with.
    let has_run_elsewhere = |good: &Config| {
        good.object.spec.kubelet.cloud_provider.as_ref().is_some_and(|it| it.mode == CloudProviderMode::External)
    };
    let follows_the_rest = step.desired.joining && config.good.as_deref().is_some_and(has_run_elsewhere);
    if step.view.is_external() || follows_the_rest { 0 } else { config.object.spec.rollout.migration_ready_seconds }
}
