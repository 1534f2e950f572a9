//! Whether a change is watched after its commit, and for what.

use std::time::Duration;

use super::{Plan, step};
use crate::files::BY_CHECKSUM;

#[derive(Clone, Debug)]
pub struct WatchTerms {
    pub span: Duration,
    /// The Node's conditions that the change would explain.
    pub pressures: Vec<String>,
}

impl Plan {
    /// A repair gives the node what it has run with before, and a node that nodeconfig leaves keeps no journal.
    pub(super) fn watch_terms(&self, span: Duration, pressures: Vec<String>) -> Option<WatchTerms> {
        let is_new = self.after.files != self.before.files && !self.after.files.is_empty();
        // A program that it replaces is kept only until the commit.
        let loses_a_program =
            step::writes(&self.steps).any(|it| it.path.starts_with(BY_CHECKSUM) && it.edit.before.is_some());
        (is_new && !self.checks.is_empty() && !loses_a_program && !span.is_zero())
            .then_some(WatchTerms { span, pressures })
    }
}
