//! Condition reasons, and the one function that turns a reason into kstatus conditions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::text::one_line;

/// An Event's note may hold 1 KiB, and the same text goes into conditions.
pub const MAX_MESSAGE: usize = 1000;

macro_rules! reasons {
    ($($name:ident),+ $(,)?) => {
        /// Why a NodeConfig or a node is as it is. The most pressing comes first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($name),+ }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$name),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Reason::$name => stringify!($name)),+ }
            }
        }
    };
}

reasons! {
    RollbackFailed, RolledBack, Refused, NotComputed, Conflict, AgentMissing, KubeletUnhealthy, DrainBlocked, Blocked,
    NotInitialized, WaitingForCloudController, CheckNotPassed, Drifted, Suspended, WaitingForPromotion, Holding,
    WaitingForWindow, WaitingForNode, WaitingForDisruptionBudget,
    Upgrading, Pending, Draining, Restoring, RollingOut, NoMatchingNodes, Unmanaged, Verified,
}

impl Reason {
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == text)
    }

    /// Whether an agent that gives this reason has found its node as its spec says.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Verified | Self::Unmanaged) || self.is_about_the_cloud()
    }

    pub fn is_about_the_cloud(self) -> bool {
        matches!(self, Self::NotInitialized | Self::WaitingForCloudController)
    }

    /// Whether somebody should look at it.
    pub fn is_trouble(self) -> bool {
        self <= Self::Drifted
    }

    /// Whether a node with this reason has tried in vain. All but `NotComputed` halt the rollouts that it is part of.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::RollbackFailed | Self::RolledBack | Self::Refused | Self::NotComputed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ready,
    Reconciling,
    /// Only a person can move it on.
    Stalled,
    /// Nothing to do and nothing proven.
    Idle,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
    pub drifted: bool,
}

pub fn ready(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == "Ready")
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == kind && condition.status == "True")
}

/// The API keeps whole seconds, and a status must equal what is read back or it would be rewritten.
pub fn api_time(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

impl Summary {
    pub fn conditions(&self, old: &[Condition], generation: i64, now: Timestamp) -> Vec<Condition> {
        let message = one_line(&self.message, MAX_MESSAGE);
        let condition = |kind: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            let unchanged = old.iter().find(|old| old.type_ == kind && old.status == status);
            Condition {
                type_: kind.to_owned(),
                status: status.to_owned(),
                reason: self.reason.as_str().to_owned(),
                message: if holds || kind == "Ready" { message.clone() } else { String::new() },
                observed_generation: Some(generation),
                last_transition_time: unchanged.map_or_else(|| api_time(now), |old| old.last_transition_time.clone()),
            }
        };
        vec![
            condition("Ready", self.phase == Phase::Ready),
            condition("Reconciling", self.phase == Phase::Reconciling),
            condition("Stalled", self.phase == Phase::Stalled),
            condition("Drifted", self.drifted),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_reasons() {
        let manual = include_str!("../../docs/conditions.md");
        let table = manual.split("## Reasons").nth(1).unwrap().split("\n## ").next().unwrap();
        let mut listed: Vec<_> = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
        let mut known: Vec<_> = Reason::ALL.iter().map(|reason| reason.as_str()).collect();
        listed.sort_unstable();
        known.sort_unstable();
        assert_eq!(listed, known);
    }
}
