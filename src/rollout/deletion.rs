//! When a deleted NodeConfig may go. Nodes that it leaves behind let go of it later, one at a time.

use jiff::Timestamp;

use super::budget::DELETION_TIMEOUT;
use super::config::Config;
use super::step::{Step, Wait};
use crate::api::node_config::DeletionPolicy;

pub enum Parting {
    NotYet,
    Done,
    /// With what to tell people.
    Unfinished(String),
}

/// `steps` are those of the nodes that it concerns.
pub fn parting(config: &Config, steps: &[&Step], now: Timestamp) -> Parting {
    let Some(deleted) = config.deleted_at() else { return Parting::NotYet };
    let holders: Vec<&Step> = steps.iter().copied().filter(|step| step.view.source(config.uid).is_some()).collect();
    let is_active = |step: &&Step| step.write.is_some() || step.is_moving();
    let would_restore = |step: &&Step| {
        step.view.source(config.uid).is_some_and(|source| source.deletion_policy == DeletionPolicy::Restore)
    };
    let is_stuck = |step: &&Step| step.view.is_lost() || matches!(step.wait, Some(Wait::Behind { .. }));
    let Some(first) = holders.iter().find(|step| step.view.is_lost()).or(holders.first()) else { return Parting::Done };
    if holders.iter().any(is_active) {
        Parting::NotYet
    } else if config.keeps() && !holders.iter().any(would_restore) {
        Parting::Done
    } else if now.duration_since(deleted) > DELETION_TIMEOUT && holders.iter().all(is_stuck) {
        Parting::Unfinished(format!(
            "{} node(s), such as {}, still have its settings, since they are out of reach or wait for a node that is \
             unavailable. They are restored one at a time once that ends",
            holders.len(),
            first.view.name
        ))
    } else {
        Parting::NotYet
    }
}
