//! When the next decision is made. Pure.

use std::time::Duration;

/// An agent's silence and a window's opening raise no event, so a decision is made at least this often.
pub const TICK: Duration = Duration::from_secs(5);
/// A decision looks at every node. Resting so many times as long bounds its share of a core at any fleet size.
const REST: u32 = 20;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(16);

/// From half of it to all of it, so that clients do not come back in step.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// How long no decision is made, whatever happens.
pub fn rest(decided_in: Duration, failures_in_a_row: u32) -> Duration {
    match failures_in_a_row.checked_sub(1) {
        None => decided_in.saturating_mul(REST).min(TICK),
        Some(doublings) => jittered(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(doublings)).min(LAST_RETRY)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_back_off_up_to_a_limit() {
        for (failures, most) in [(1, 500), (3, 2000), (9, 16_000), (u32::MAX, 16_000)] {
            assert!((most / 2..=most).contains(&rest(Duration::ZERO, failures).as_millis()), "{failures}");
        }
    }
}
