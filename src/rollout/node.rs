//! One node as a rollout sees it: what it has been given, what it should have, and what its agent says.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::merge::{Config, Conflict, merge, terms};
use super::{Drain, World};
use crate::api::conditions::{self, Reason};
use crate::api::state::{ConfigSource, NodeConfigState, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::cloud::EXTERNAL;
use crate::workloads::NodeRecord;

/// How long an agent may take to notice a new spec.
const TO_ANSWER: SignedDuration = SignedDuration::from_secs(30);
/// How long an agent may be away, as when its pod is replaced, before that needs a person.
const GRACE: SignedDuration = SignedDuration::from_secs(60);

/// What the agent last said, as far as that still counts.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// There is no agent to give a turn to.
    Absent {
        message: &'static str,
        overdue: bool,
    },
    /// It has yet to answer the spec.
    Awaited,
    Given {
        reason: Reason,
        message: String,
        stalled: bool,
    },
}

/// Why a node gets no new spec, whatever the budget.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Conflict(Conflict),
    /// The name of a NodeConfig that no node can have.
    Invalid(String),
}

pub struct NodeView<'a> {
    pub name: &'a str,
    pub node: &'a NodeRecord,
    pub state: Option<&'a NodeConfigState>,
    pub spec: NodeConfigStateSpec,
    pub selected: Vec<&'a Config<'a>>,
    /// The spec that it should have, but for `release` and `updated_at`.
    pub wanted: Result<NodeConfigStateSpec, Hold>,
    pub report: Report,
    /// It has been released and has not finished.
    pub busy: bool,
    /// The cluster has stopped hearing from its kubelet.
    pub unreachable: bool,
    pub drain: Option<&'a Drain>,
    /// The spec that this decision writes.
    pub next: Option<NodeConfigStateSpec>,
    /// The NodeConfig, and the node, that keep it waiting.
    pub halted_by: Option<(String, String)>,
    /// The cloud controller's Lease that somebody must hold before the node gets what it should have.
    pub awaits: Option<String>,
}

/// Most nodes share their set of NodeConfigs with many others.
pub type Merges<'a> = BTreeMap<Vec<&'a str>, Result<NodeConfigStateSpec, Conflict>>;

impl<'a> NodeView<'a> {
    pub fn new(
        name: &'a str,
        node: &'a NodeRecord,
        world: &World<'a>,
        configs: &'a [Config<'a>],
        merges: &mut Merges<'a>,
    ) -> Self {
        let (state, now) = (world.states.get(name).copied(), world.now);
        let selects = |config: &&Config| !config.is_deleted() && config.object.spec.node_selector.matches(&node.labels);
        let selected: Vec<&Config> = configs.iter().filter(selects).collect();
        let spec = state.map(|state| state.spec.clone()).unwrap_or_default();
        let status = state.and_then(|state| state.status.as_ref());
        let busy = spec.release > status.map_or(0, |status| status.release);
        let report = report(state, busy, now);

        let merged = match selected.iter().find(|config| config.fault.is_some()) {
            Some(invalid) => Err(Hold::Invalid(invalid.name.to_owned())),
            None => {
                let names = selected.iter().map(|config| config.name).collect();
                merges.entry(names).or_insert_with(|| merge(&selected)).clone().map_err(Hold::Conflict)
            }
        };
        let has_left = !busy && matches!(report, Report::Given { reason, .. } if reason.is_settled());
        let wanted = merged.map(|merged| {
            let leaving = spec.sources.iter().filter(|old| selected.iter().all(|config| config.uid != old.uid));
            let leaving: Vec<_> =
                leaving.filter(|old| !(old.leaving && has_left)).map(|old| leave(old, configs)).collect();
            // Undoing a NodeConfig's settings is a change like any other, and on its terms.
            let gone = configs.iter().filter(|config| leaving.iter().any(|source| source.uid == config.uid));
            let base = if leaving.is_empty() {
                merged.clone()
            } else {
                terms(&selected.iter().copied().chain(gone).collect::<Vec<_>>())
            };
            let (release, updated_at, drained) = (spec.release, spec.updated_at.clone(), spec.drained);
            let (declared, sources) = (merged.declared(), [merged.sources, leaving].concat());
            NodeConfigStateSpec { sources, release, updated_at, drained, ..base }.declaring(declared)
        });
        let drain = world.drains.get(name).filter(|(release, _)| *release == spec.release).map(|(_, drain)| drain);
        let is_external =
            status.and_then(|status| status.kubelet.as_ref()).is_some_and(|it| it.cloud_provider == EXTERNAL);
        let lease = wanted.as_ref().ok().and_then(|wanted| wanted.kubelet.cloud_provider.as_ref()?.awaited_lease());
        let awaits = lease.filter(|lease| !is_external && !world.leases.contains(lease));
        let unreachable = node.ready == "Unknown";
        Self {
            name,
            node,
            state,
            spec,
            selected,
            wanted,
            report,
            busy,
            unreachable,
            drain,
            next: None,
            halted_by: None,
            awaits,
        }
    }

    pub fn is_released(&self) -> bool {
        self.next.as_ref().is_some_and(|next| next.release > self.spec.release)
    }

    pub fn asks_for_drain(&self) -> bool {
        !self.busy && self.last_reason() == Some(Reason::Draining)
    }

    pub fn reason(&self) -> Option<Reason> {
        if let Report::Given { reason, .. } = self.report { Some(reason) } else { None }
    }

    /// What it said last stands even once its agent has gone.
    pub fn has_failed(&self) -> bool {
        !self.busy && self.last_reason().is_some_and(Reason::is_failure)
    }

    fn last_reason(&self) -> Option<Reason> {
        self.state?.status.as_ref()?.reason()
    }

    pub fn is_down(&self) -> bool {
        self.unreachable || matches!(self.last_reason(), Some(Reason::KubeletUnhealthy | Reason::RollbackFailed))
    }

    pub fn source(&self, uid: &str) -> Option<&ConfigSource> {
        self.spec.sources.iter().find(|source| source.uid == uid)
    }

    pub fn is_selected_by(&self, uid: &str) -> bool {
        self.selected.iter().any(|config| config.uid == uid)
    }

    pub fn concerns(&self, uid: &str) -> bool {
        self.is_selected_by(uid) || self.source(uid).is_some()
    }
}

fn leave(old: &ConfigSource, configs: &[Config]) -> ConfigSource {
    let config = configs.iter().find(|config| config.uid == old.uid);
    ConfigSource {
        generation: config.map_or(old.generation, |config| config.generation),
        deletion_policy: config.map_or(old.deletion_policy, |config| config.object.spec.deletion_policy),
        settings: Vec::new(),
        leaving: true,
        ..old.clone()
    }
}

fn report(state: Option<&NodeConfigState>, busy: bool, now: Timestamp) -> Report {
    const NEVER: &str = "no agent has reported; check that the nodeconfig-agent pod or service runs on it";
    const STOPPED: &str = "its agent has stopped; check the nodeconfig-agent pod or service on it";
    const SILENT: &str = "its agent does not answer; check the node, and the nodeconfig-agent pod or service on it";
    let age = |time: Option<&Time>| time.map_or(SignedDuration::ZERO, |time| now.duration_since(time.0));
    let Some(state) = state else { return Report::Absent { message: NEVER, overdue: false } };
    let Some(status) = &state.status else {
        return Report::Absent { message: NEVER, overdue: age(state.metadata.creation_timestamp.as_ref()) > GRACE };
    };
    if let Some(stopped) = &status.agent.stopped_at {
        return Report::Absent { message: STOPPED, overdue: age(Some(stopped)) > GRACE };
    }
    let answered = Some(status.observed_generation) == state.metadata.generation;
    // Waiting for a sick kubelet, the downloads, the change, and its rollback.
    let timeout = i64::from(state.spec.timeout_seconds.unwrap_or(120));
    let downloads = if state.spec.services.iter().any(|service| service.download.is_some()) { timeout } else { 0 };
    let seconds = 2 * timeout + downloads + timeout.max(120) + i64::from(state.spec.min_ready_seconds);
    let to_finish = SignedDuration::from_secs(seconds) + GRACE;
    let waited = age(state.spec.updated_at.as_ref());
    match (answered, busy) {
        (false, _) if waited > TO_ANSWER => Report::Absent { message: SILENT, overdue: waited > GRACE },
        (true, true) if waited > to_finish => Report::Absent { message: SILENT, overdue: true },
        (false, _) | (true, true) => Report::Awaited,
        (true, false) => given(status),
    }
}

fn given(status: &NodeConfigStateStatus) -> Report {
    let stalled = conditions::holds(&status.conditions, "Stalled");
    // A newer agent's reason is shown, and is never taken for success or for a request.
    let reason = status.reason().unwrap_or(Reason::Blocked);
    Report::Given { reason, message: status.message().to_owned(), stalled }
}
