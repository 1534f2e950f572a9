//! The agent's part in watching a change after its commit: the harm that only the cluster shows.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

use crate::api::conditions::api_time;
use crate::apply::{NodeReconciler, Watch};
use crate::host::machine::Machine;
use crate::host::probe::Probe;

const BETWEEN_NODE_READS: Duration = Duration::from_secs(10);

/// It lives only as long as the agent that made the change, so that nothing after a reboot is blamed on that.
pub struct Watched {
    pub watch: Watch,
    ends: Instant,
    looked: Option<Instant>,
}

impl Watched {
    pub fn of(watch: Watch) -> Self {
        Self { ends: Instant::now() + watch.time_left(Timestamp::now()), watch, looked: None }
    }

    pub fn until(&self) -> Time {
        api_time(self.watch.until())
    }

    /// A pressure that the node has come under, and that the change explains.
    pub async fn harm(&mut self, node: &NodeReconciler<impl Machine, impl Probe>) -> Option<String> {
        let is_due = self.looked.is_none_or(|at| at.elapsed() >= BETWEEN_NODE_READS) && Instant::now() < self.ends;
        if self.watch.pressures.is_empty() || !is_due {
            return None;
        }
        self.looked = Some(Instant::now());
        let conditions = node.workloads().await.ok()??.node.conditions;
        let holds = |kind: &&String| conditions.get(*kind).is_some_and(|status| status == "True");
        self.watch.pressures.iter().find(holds).map(|kind| format!("the node came under {kind}"))
    }
}
