//! When the next decision is made. Pure.

use std::time::Duration;

use tokio::time::Instant;

/// An agent's silence and a window's opening raise no event, so a decision is made at least this often.
pub const TICK: Duration = Duration::from_secs(5);
/// A decision looks at every node. Resting so many times as long bounds its share of a core at any fleet size.
const REST: u32 = 20;
/// So much rest may be owed, so that one slow decision does not hold up the next.
const CREDIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(16);

/// From half of it to all of it, so that clients do not come back in step.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Holds decisions to their share of a core.
pub struct Pace {
    /// When the rest that they have earned so far would be over.
    rested: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { rested: now }
    }

    /// The earliest time for the next decision, whatever happens.
    pub fn after(&mut self, began: Instant, decided_in: Duration) -> Instant {
        self.rested = self.rested.max(began) + decided_in.saturating_mul(REST).min(TICK);
        self.rested.checked_sub(CREDIT).unwrap_or(began).max(began)
    }
}

pub fn before_retry(failures_in_a_row: u32) -> Duration {
    let doublings = failures_in_a_row.saturating_sub(1);
    jittered(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(doublings)).min(LAST_RETRY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_decisions_follow_at_once_and_many_keep_to_their_share() {
        let (start, cost) = (Instant::now(), Duration::from_millis(25));
        let mut pace = Pace::new(start);
        for quiet_until in [start, start + Duration::from_secs(600)] {
            let mut now = quiet_until;
            let mut decide = |count| {
                (0..count).for_each(|_| now = pace.after(now, cost).max(now + cost));
                now - quiet_until
            };
            assert_eq!(decide(4), 4 * cost);
            assert_eq!(decide(96), Duration::from_secs(48));
        }
    }

    #[test]
    fn failures_back_off_up_to_a_limit() {
        for (failures, most) in [(1, 500), (3, 2000), (9, 16_000), (u32::MAX, 16_000)] {
            assert!((most / 2..=most).contains(&before_retry(failures).as_millis()), "{failures}");
        }
    }
}
