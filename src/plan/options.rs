//! How a change may be made, as against what it is.

use std::time::Duration;

use crate::api::checks::NewPodCheck;
use crate::api::rollout::{DrainPolicy, Rollout};
use crate::api::state::NodeConfigStateSpec;

#[derive(Clone, Debug)]
pub struct ApplyOptions {
    pub timeout: Duration,
    pub min_ready: Duration,
    pub drain: DrainPolicy,
    pub drained: bool,
    pub allow_unsafe: Vec<String>,
    pub new_pod: Option<NewPodCheck>,
    /// How long the change is watched after its commit.
    pub watch: Duration,
    /// Set where the change takes an earlier one back, to what is then to be said of that.
    pub verdict: Option<String>,
}

impl From<&NodeConfigStateSpec> for ApplyOptions {
    fn from(spec: &NodeConfigStateSpec) -> Self {
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        Self {
            timeout: seconds(spec.timeout_seconds.unwrap_or(Rollout::default().timeout_seconds)),
            min_ready: seconds(spec.seconds_to_stay_up()),
            drain: spec.drain,
            drained: spec.drained,
            allow_unsafe: spec.allow_unsafe.clone(),
            new_pod: spec.turn.new_pod.clone(),
            watch: seconds(spec.turn.watch_seconds),
            verdict: None,
        }
    }
}

impl Default for ApplyOptions {
    fn default() -> Self {
        Self::from(&NodeConfigStateSpec::default())
    }
}
