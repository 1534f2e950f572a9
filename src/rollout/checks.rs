//! The user's own checks: which of them a node must pass, and what their verdicts mean for it. The controller evaluates
//! them, since it can reach a Service, and an agent on the host's network may not.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::config::{Config, hash};
use super::facts::NodeFacts;
use super::node::NodeView;
use crate::api::checks::{NodeConditionCheck, PodCheck, PrometheusCheck};
use crate::api::node_config::NodeConfig;
use crate::api::state::ConfigSource;
use crate::workloads::Pod;

/// How long a check must fail before that counts. A pod may be restarting, and a metric is a scrape behind.
const TO_COUNT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug)]
pub enum Subject {
    Pods(PodCheck),
    NodeCondition(NodeConditionCheck),
    Prometheus(PrometheusCheck),
}

#[derive(Debug)]
pub struct Check {
    /// A digest of it, which outlasts an edit to its neighbours.
    pub id: String,
    /// Its place, for messages. A URL may hold a password.
    name: String,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail(String),
    /// It cannot be evaluated.
    Unknown(String),
}

/// The verdicts on one node since its last turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdicts {
    pub release: i64,
    /// By id, each with since when it has been of that kind.
    by_check: BTreeMap<String, (Verdict, Timestamp)>,
}

/// How a node stands with its checks, the gravest last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Passed,
    /// Its state has yet to say so.
    JustPassed,
    Awaited,
    /// A check fails, and the change is not known to be the cause.
    Failing(String),
    Unknown(String),
    /// A check fails that passed before, so the change is to be undone.
    Broken(String),
}

pub fn declared_in(object: &NodeConfig) -> Vec<Arc<Check>> {
    let checks = &object.spec.rollout.checks;
    let check = |list: &str, index: usize, id: serde_json::Value, subject: Subject| {
        let name = format!("checks.{list}[{index}] of NodeConfig {}", object.metadata.name.as_deref().unwrap_or(""));
        Arc::new(Check { id: hash(&id), name, subject })
    };
    let pods = checks.pods.iter().enumerate().map(|(at, it)| check("pods", at, json!(it), Subject::Pods(it.clone())));
    let conditions = checks.node_conditions.iter().enumerate();
    let conditions =
        conditions.map(|(at, it)| check("nodeConditions", at, json!(it), Subject::NodeCondition(it.clone())));
    let queries = checks.prometheus.iter().enumerate();
    let queries = queries.map(|(at, it)| check("prometheus", at, json!(it), Subject::Prometheus(it.clone())));
    pods.chain(conditions).chain(queries).collect()
}

/// A node takes its NodeConfigs together, so the checks of each hold for a change by any.
pub fn of_a_node(sources: &[ConfigSource], configs: &[Config]) -> Vec<Arc<Check>> {
    let is_given = |config: &&Config| sources.iter().any(|source| source.uid == config.uid && !source.leaving);
    let checked = configs.iter().filter(|config| !config.checks.is_empty() && config.fault.is_none());
    checked.filter(is_given).flat_map(|config| config.checks.iter().cloned()).collect()
}

/// `pods` are those of the check's namespace on the node.
pub fn judge_pods(check: &PodCheck, pods: &[Pod]) -> Verdict {
    let is_meant = |pod: &&Pod| {
        check.selector.matches(|key| pod.metadata.labels.get(key).map(String::as_str))
            && !pod.is_terminating()
            && pod.status.phase != "Succeeded"
    };
    let (ended, running): (Vec<&Pod>, Vec<&Pod>) = pods.iter().filter(is_meant).partition(|pod| pod.has_ended());
    // A pod that has failed stays listed beside the one that took its place.
    match running.iter().find(|pod| !pod.is_ready()).or(ended.first().filter(|_| running.is_empty())) {
        Some(pod) => Verdict::Fail(format!("pod {} is not Ready", pod.name())),
        None if running.is_empty() => {
            Verdict::Unknown(format!("no pod in {} on this node has those labels", check.namespace))
        }
        None => Verdict::Pass,
    }
}

pub fn judge_condition(NodeConditionCheck { r#type, status }: &NodeConditionCheck, node: &NodeFacts) -> Verdict {
    match node.conditions.get(r#type) {
        Some(found) if found == status => Verdict::Pass,
        Some(found @ ("True" | "False")) => Verdict::Fail(format!("{type} is {found}")),
        Some(_) => Verdict::Unknown(format!("{type} is Unknown")),
        None => Verdict::Unknown(format!("the Node has no condition {type}")),
    }
}

impl Verdicts {
    /// These, after one more evaluation at that release.
    pub fn after(&self, release: i64, found: impl IntoIterator<Item = (String, Verdict)>, now: Timestamp) -> Self {
        let date = |(id, verdict): (String, Verdict)| {
            let is_alike = |old: &Verdict| std::mem::discriminant(old) == std::mem::discriminant(&verdict);
            let old = self.by_check.get(&id).filter(|(old, _)| self.release == release && is_alike(old));
            (id, (verdict, old.map_or(now, |(_, since)| *since)))
        };
        Self { release, by_check: found.into_iter().map(date).collect() }
    }
}

impl NodeView<'_> {
    /// The checks that its last turn has yet to pass, or must go on passing.
    pub fn open_checks(&self, configs: &[Config]) -> Vec<Arc<Check>> {
        let is_open = self.spec.turn.checks.as_ref().is_some_and(|record| !record.passed || self.is_watched);
        if is_open && self.has_proven() { of_a_node(&self.spec.sources, configs) } else { Vec::new() }
    }

    pub fn judge_checks(&self, verdicts: Option<&Verdicts>, configs: &[Config], now: Timestamp) -> Standing {
        let Some(record) = &self.spec.turn.checks else { return Standing::Passed };
        // On a node that is down, as in a reboot, every check fails and none says anything about the change.
        let verdicts = verdicts.filter(|it| it.release == self.spec.release && !self.is_down());
        let judge = |check: &Arc<Check>| match verdicts.and_then(|it| it.by_check.get(&check.id)) {
            None | Some((Verdict::Pass, _)) if record.passed => Standing::Passed,
            None => Standing::Awaited,
            Some((Verdict::Pass, _)) => Standing::JustPassed,
            Some((Verdict::Unknown(why), _)) => Standing::Unknown(format!("{} cannot be evaluated: {why}", check.name)),
            Some((Verdict::Fail(why), since)) => {
                let has_passed = record.passed || record.passed_before.contains(&check.id);
                match has_passed && self.is_watched {
                    _ if now.duration_since(*since) < TO_COUNT => Standing::Awaited,
                    true => Standing::Broken(format!("{} fails: {why}", check.name)),
                    false => Standing::Failing(format!("{} fails: {why}", check.name)),
                }
            }
        };
        self.open_checks(configs).iter().map(judge).max().unwrap_or(Standing::Passed)
    }

    /// It has proven its spec, and passed its checks with it.
    pub fn has_passed(&self) -> bool {
        self.has_proven() && self.checks == Standing::Passed
    }

    /// It is down, or is not known to do its job.
    pub fn is_unavailable(&self) -> bool {
        self.is_down() || self.checks != Standing::Passed
    }

    /// Its checks will have come to a verdict soon.
    pub fn awaits_checks(&self) -> bool {
        matches!(self.checks, Standing::JustPassed | Standing::Awaited | Standing::Broken(_))
            && !self.is_down()
            && !self.is_lost()
    }
}
