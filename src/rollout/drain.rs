//! Which nodes are cordoned and drained. A node holds its turn from its agent's request for a drain
//! to the end of the change.

use super::step::{Need, Step};

/// How far the last round of evictions came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    Waiting(String),
    Blocked { message: String, stalled: bool },
    Done,
}

impl Step<'_> {
    /// Whether pods are to be evicted now. A change that may not go on is not worth that.
    pub fn is_to_drain(&self) -> bool {
        self.need == Need::Drain && self.wait.is_none() && self.write.is_none()
    }

    /// Whether to cordon or uncordon, where that is to change. Somebody else's cordon has no mark, and
    /// is left alone.
    pub fn cordon(&self) -> Option<bool> {
        let node = self.view.node;
        let keeps_ours = (self.view.busy || self.is_released()) && node.has_cordon_mark;
        match self.is_to_drain() || keeps_ours {
            true => (!node.unschedulable).then_some(true),
            false => node.has_cordon_mark.then_some(false),
        }
    }
}
