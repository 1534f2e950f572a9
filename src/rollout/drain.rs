//! Which nodes are cordoned and drained. A node holds its turn from its agent's request for a drain
//! to the end of the change.

use super::node::NodeView;

/// How far the last round of evictions came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    Waiting(String),
    Blocked { message: String, stalled: bool },
    Done,
}

impl NodeView<'_> {
    /// Whether pods are to be evicted now. A change that has failed elsewhere is not worth that.
    pub fn is_to_drain(&self) -> bool {
        let is_current = self.wanted.as_ref().is_ok_and(|wanted| *wanted == self.spec);
        self.asks_for_drain() && is_current && self.halted_by.is_none() && self.awaits.is_none() && self.next.is_none()
    }

    /// Whether to cordon or uncordon, where that is to change. Somebody else's cordon has no mark, and
    /// is left alone.
    pub fn cordon(&self) -> Option<bool> {
        let is_changing = self.busy || self.is_released();
        let keeps_ours = is_changing && self.node.has_cordon_mark;
        match self.is_to_drain() || keeps_ours {
            true => (!self.node.unschedulable).then_some(true),
            false => self.node.has_cordon_mark.then_some(false),
        }
    }
}
