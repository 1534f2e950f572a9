//! The step that a revision is at: its canaries, one of `rollout.steps`, or the rest. The status remembers the step and
//! since when it holds, so a new leader goes on from there.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::config::Config;
use crate::api::conditions::api_time;
use crate::api::history::{PROMOTE, StepStatus};
use crate::api::rollout::{Promotion, Rollout};

/// The nodes that have taken a turn for the revision and passed their checks.
#[derive(Clone, Copy, Default)]
pub struct Headcount {
    pub proven: usize,
    /// Those of them that are Ready now.
    pub well: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Until(Timestamp),
    ForPromotion,
}

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub number: usize,
    /// How many nodes may have the revision. `None` once that is all of them.
    pub limit: Option<usize>,
    /// With since when.
    pub hold: Option<(Hold, Timestamp)>,
}

/// How many nodes a step is for, and what it then waits for.
fn terms(rollout: &Rollout, number: usize, size: usize) -> Option<(usize, i32, Promotion)> {
    let Some(index) = number.checked_sub(1) else {
        let canaries = rollout.canaries(size);
        return Some((canaries, if canaries > 0 { rollout.canary_seconds } else { 0 }, Promotion::Automatic));
    };
    rollout.steps.get(index).map(|step| (step.nodes_of(size), step.hold_seconds, step.promote))
}

impl Stage {
    /// `recorded` is where to go on from. No hold runs while the revision `is_stopped`.
    pub fn of(
        config: &Config,
        recorded: Option<&StepStatus>,
        (size, count): (usize, Headcount),
        is_stopped: bool,
        now: Timestamp,
    ) -> Self {
        let mut number = recorded.and_then(|step| usize::try_from(step.number).ok()).unwrap_or_default();
        let mut reached_at = recorded.and_then(|step| Some(step.reached_at.as_ref()?.0));
        while let Some((nodes, seconds, promotion)) = terms(&config.object.spec.rollout, number, size) {
            let stage = Self { number, limit: Some(nodes), hold: None };
            // Among hundreds of nodes one is always going, and that must not start a long hold over.
            let is_reached =
                if number == 0 { count.well >= nodes } else { count.proven >= nodes || reached_at.is_some() };
            let has_a_hold = (seconds > 0 || promotion == Promotion::Manual) && !stage.is_promoted(config);
            if !is_reached || has_a_hold && is_stopped {
                return stage;
            }
            let since = reached_at.take().unwrap_or(api_time(now).0);
            let end = since.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(since);
            let hold = match promotion {
                _ if now < end => Some(Hold::Until(end)),
                Promotion::Manual => Some(Hold::ForPromotion),
                Promotion::Automatic => None,
            };
            if let Some(hold) = hold.filter(|_| has_a_hold) {
                return Self { hold: Some((hold, since)), ..stage };
            }
            number += 1;
        }
        Self { number, limit: None, hold: None }
    }

    fn is_promoted(&self, config: &Config) -> bool {
        config.object.annotations().get(PROMOTE) == Some(&self.status(config, 0).promotion(config.generation))
    }

    pub fn status(&self, config: &Config, size: usize) -> StepStatus {
        let small = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        StepStatus {
            revision: config.revision.clone(),
            number: small(self.number),
            nodes: small(self.limit.map_or(size, |limit| limit.min(size))),
            reached_at: self.hold.map(|(_, since)| api_time(since)),
            hold_until: if let Some((Hold::Until(end), _)) = self.hold { Some(api_time(end)) } else { None },
        }
    }
}
