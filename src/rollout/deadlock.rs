//! Finds nodes that wait only for each other's retries.
//!
//! A failure counts against every revision that the node was given, since nobody can tell which one caused it. Two
//! nodes may so each hold back what the other is to try next, or one may hold the turn that the other needs.

use std::collections::BTreeSet;

use super::step::{Need, Step, Wait};
use crate::api::conditions::Reason;

fn doubted<'s>(step: &'s Step) -> impl Iterator<Item = &'s str> {
    step.view.spec.sources.iter().map(|source| source.revision.as_str()).filter(|revision| step.view.doubts(revision))
}

/// It has failed and is to try again, or it has its turn already.
fn is_candidate(step: &Step) -> bool {
    let is_due = step.need == Need::Drain || step.need == Need::Turn && doubted(step).next().is_some();
    is_due
        && matches!(step.wait, Some(Wait::InLine | Wait::Halted { .. }))
        && step.view.can_act()
        && step.view.outcome() != Some(Reason::RollbackFailed)
}

/// Their places among `steps`, once every node that may go has been let go.
pub fn members(steps: &[Step]) -> Vec<usize> {
    let mut deadlock: BTreeSet<usize> =
        (0..).zip(steps).filter(|(_, step)| is_candidate(step)).map(|it| it.0).collect();
    if deadlock.is_empty() {
        return Vec::new();
    }
    let moving = steps.iter().filter(|step| step.is_released() || step.is_moving() && step.wait.is_none());
    let under_way: BTreeSet<&str> = moving.flat_map(|step| step.view.uids()).collect();
    loop {
        let outside = (0..).zip(steps).filter(|(place, _)| !deadlock.contains(place));
        let halted: BTreeSet<&str> = outside.flat_map(|(_, step)| doubted(step)).collect();
        let has_other_cause = |step: &Step| {
            step.desired.wanted.iter().flat_map(|wanted| &wanted.sources).any(|source| {
                under_way.contains(source.uid.as_str())
                    || halted.contains(source.revision.as_str()) && !step.view.doubts(&source.revision)
            })
        };
        let before = deadlock.len();
        deadlock.retain(|place| !steps.get(*place).is_some_and(has_other_cause));
        if deadlock.len() == before {
            return deadlock.into_iter().collect();
        }
    }
}
