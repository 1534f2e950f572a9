//! How one node stands with one NodeConfig.

use std::borrow::Cow;

use super::checks::Standing;
use super::config::Config;
use super::desired::Hold;
use super::eviction::Progress;
use super::report::Report;
use super::stage;
use super::step::{Rule, Step, Wait};
use crate::api::conditions::Reason;

pub struct NodeRolloutStatus<'a> {
    pub step: &'a Step<'a>,
    pub matched: bool,
    pub reason: Reason,
    pub stalled: bool,
    pub drifted: bool,
    /// `None` where its wait or its hold is the cause. Few nodes are ever asked for their message.
    said: Option<&'a str>,
}

/// Whether its spec has what the NodeConfig now asks of it.
fn is_current(config: &Config, step: &Step, matched: bool) -> bool {
    let Some(given) = step.view.source(config.uid) else { return false };
    let is_latest = given.generation == config.generation;
    let has_yet_to_join_or_leave = given.leaving == matched;
    let has_another_revision = matched && given.revision != config.revision;
    match &step.desired.wanted {
        _ if has_yet_to_join_or_leave || has_another_revision => false,
        Ok(wanted) => {
            wanted.sources.iter().any(|source| source.says_the_same(given))
                && (is_latest || wanted.has_the_same_terms(step.view.spec))
        }
        Err(_) => is_latest,
    }
}

impl<'a> NodeRolloutStatus<'a> {
    pub fn of(config: &Config, step: &'a Step<'a>) -> Self {
        let view = step.view;
        let matched = view.is_selected_by(config.uid);
        let (reason, said, stalled) = judge(config, step, matched);
        let drifted = view.answer().is_some_and(|answer| answer.drifted)
            && matches!(view.reason(), Some(Reason::Drifted | Reason::Verified))
            && matches!(reason, Reason::Drifted | Reason::Verified);
        Self { step, matched, reason, stalled, drifted, said }
    }

    /// It waits for something that may never happen.
    pub fn is_stuck(&self) -> bool {
        match self.reason {
            Reason::Drifted => matches!(self.step.wait, Some(Wait::Behind { .. } | Wait::PodBudget(_))),
            Reason::AgentMissing
            | Reason::CheckNotPassed
            | Reason::KubeletUnhealthy
            | Reason::WaitingForCloudController
            | Reason::WaitingForNode
            | Reason::WaitingForDisruptionBudget => true,
            _ => false,
        }
    }

    pub fn message(&self) -> Cow<'a, str> {
        let step = self.step;
        let why = step.view.answer().map_or("", |answer| &answer.message);
        match (self.said, self.reason, step.view.drain_progress()) {
            (_, Reason::DrainBlocked, _) if let Some(failure) = step.drain_failure() => format!(
                "{failure}. The cordon is lifted; edit the NodeConfig or run `nodeconfig rollout retry` to try again"
            )
            .into(),
            (_, Reason::DrainBlocked, Some(Progress::Forbidden(what))) => {
                format!("{what}. It needs a drain since {why}").into()
            }
            (_, Reason::Draining, Some(Progress::Waiting(what))) => format!("{what}; it is drained since {why}").into(),
            (Some(said), Reason::CheckNotPassed, _) => match (&step.view.checks, step.wait.as_ref().and_then(explain)) {
                (Standing::Broken(_), Some(wait)) => format!("{said}. The change is to be undone, but {wait}").into(),
                (Standing::Broken(_), None) => format!("{said}. The change is to be undone").into(),
                (Standing::Failing(_), _) => {
                    format!("{said}. The change is not known to be the cause, so it stays; mend the node, or the check")
                        .into()
                }
                _ => format!("{said}; put that right, or take the check out").into(),
            },
            (Some(said), Reason::Drifted, _) => match step.wait.as_ref().and_then(explain) {
                Some(wait) => format!("{wait}. It is {said}").into(),
                None => said.into(),
            },
            (Some(said), ..) => said.into(),
            (None, Reason::WaitingForCloudController, _) => format!(
                "no cloud controller manager holds the Lease {}; start one, or name its Lease in cloudProvider.controller. \
                 For one that runs without a Lease, as Hetzner's does, set cloudProvider.controller.wait to false",
                step.awaits.as_deref().unwrap_or_default()
            )
            .into(),
            (None, ..) => match &step.desired.wanted {
                Err(Hold::Conflict(conflict)) => conflict.message.as_str().into(),
                Err(Hold::Invalid(other)) => format!("NodeConfig {other} selects it too and is refused; correct that one").into(),
                Ok(_) => step.wait.as_ref().and_then(explain).unwrap_or_default().into(),
            },
        }
    }
}

fn explain(wait: &Wait) -> Option<String> {
    Some(match wait {
        Wait::InLine | Wait::CloudController | Wait::Retry => return None,
        Wait::PodBudget(shortfall) => shortfall.message.clone(),
        Wait::Halted { config, node } => {
            format!("NodeConfig {config} selects it too and failed on node {node}; correct that one")
        }
        Wait::Suspended(config) => format!("NodeConfig {} is suspended; set its spec.suspend to false", config.name),
        Wait::Hold(Config { name, object, .. }, number, hold) => {
            let step = match number {
                0 => format!("NodeConfig {name} watches its canaries"),
                _ => format!("NodeConfig {name} holds at step {number} of {}", object.spec.rollout.steps.len()),
            };
            match hold {
                stage::Hold::Until(end) => format!("{step} until {end}"),
                stage::Hold::ForPromotion => format!("{step}; run `nodeconfig rollout promote {name}` to go on"),
            }
        }
        Wait::Window(config, opening) => format!("the next window of NodeConfig {} opens at {opening}", config.name),
        Wait::Behind { node, rule, config } => {
            let of = if config.is_empty() { "a deleted NodeConfig".to_owned() } else { format!("NodeConfig {config}") };
            match rule {
                Rule::Budget => format!(
                    "it waits for node {node}, which is unavailable and uses up maxUnavailable of {of}; mend or delete \
                     that Node, or raise maxUnavailable"
                ),
                Rule::Canary => {
                    format!("it waits for node {node}, a canary of {of} that is unwell; mend or delete that Node")
                }
                Rule::Checks => format!("it waits for node {node}, where a check of {of} cannot be evaluated"),
                Rule::Domain => format!(
                    "it waits for node {node}, which has not finished in another topology domain; check that node"
                ),
                Rule::ControlPlane => {
                    format!(
                        "it is in the control plane and waits for node {node}, which is unavailable; mend or delete that Node"
                    )
                }
            }
        }
    })
}

/// The reason, the message unless it has to be put together, and whether only a person can move it on.
fn judge<'a>(config: &Config, step: &'a Step<'a>, matched: bool) -> (Reason, Option<&'a str>, bool) {
    let view = step.view;
    let (is_current, released) = (is_current(config, step, matched), step.is_released());
    let is_unedited = view.source(config.uid).is_some_and(|given| given.generation == config.generation);
    if matches!(&step.desired.wanted, Err(Hold::Conflict(it)) if it.configs.iter().any(|name| name == config.name)) {
        return (Reason::Conflict, None, true);
    }
    if let Some(answer) = view.answer().filter(|_| view.has_failed() && is_current && is_unedited && !released) {
        return (answer.reason, Some(&answer.message), true);
    }
    let answer = match view.report {
        Report::Absent { message, overdue } => return (Reason::AgentMissing, Some(message), overdue),
        _ if view.busy || released => {
            return (if matched { Reason::RollingOut } else { Reason::Restoring }, Some(""), false);
        }
        Report::Awaited => return (Reason::Pending, Some(""), false),
        Report::Given(answer) => answer,
    };
    let (reason, said) = (answer.reason, Some(answer.message.as_str()));
    let has_provider = config.object.spec.kubelet.cloud_provider.is_some();
    let is_halted = matches!(step.wait, Some(Wait::Halted { .. }));
    let speaks = is_current && matched;
    let lacks_only_anothers_provider = speaks && reason.is_about_the_cloud() && !has_provider;
    let awaits_the_cloud = step.awaits.is_some() && !is_halted && !(is_current && reason == Reason::Verified);
    let is_between_turns = matches!(reason, Reason::Unmanaged | Reason::Draining | Reason::Pending);
    let gives_up = step.write.as_ref().and_then(|write| write.drain_failure.as_deref());
    match view.drain_progress() {
        _ if gives_up.is_some() || step.is_undrainable() => (Reason::DrainBlocked, gives_up, true),
        Some(Progress::Blocked { message, stalled }) if step.is_to_drain() => {
            (Reason::DrainBlocked, Some(message), *stalled)
        }
        _ if step.is_to_drain() => (Reason::Draining, step.shortfall().map(|it| it.message.as_str()).or(said), false),
        _ if reason.is_settled() && view.is_unreachable() => {
            (Reason::KubeletUnhealthy, Some("the cluster has stopped hearing from its kubelet; check the node"), false)
        }
        _ if let Standing::Failing(why) | Standing::Unknown(why) | Standing::Broken(why) = &view.checks => {
            (Reason::CheckNotPassed, Some(why), false)
        }
        _ if view.awaits_checks() && speaks => (Reason::RollingOut, Some(""), false),
        _ if view.checks == Standing::Awaited && speaks && reason.is_settled() => {
            (Reason::CheckNotPassed, Some("its checks cannot be evaluated while it is not Ready"), false)
        }
        _ if lacks_only_anothers_provider => (Reason::Verified, Some(""), false),
        _ if awaits_the_cloud => (Reason::WaitingForCloudController, None, false),
        _ if speaks && !reason.is_failure() && !is_between_turns => (reason, said, answer.stalled),
        _ if reason == Reason::KubeletUnhealthy => (reason, said, false),
        _ => match (&step.desired.wanted, &step.wait) {
            (Err(_), _) => (Reason::Blocked, None, true),
            (_, Some(Wait::Halted { config: other, .. })) if other != config.name => (Reason::Blocked, None, true),
            (_, Some(Wait::Suspended(_))) => (Reason::Suspended, None, true),
            (_, Some(Wait::Hold(.., stage::Hold::ForPromotion))) => (Reason::WaitingForPromotion, None, true),
            (_, Some(Wait::Hold(..))) => (Reason::Holding, None, false),
            (_, Some(Wait::Window(..))) => (Reason::WaitingForWindow, None, false),
            (_, Some(Wait::Behind { .. })) => (Reason::WaitingForNode, None, false),
            (_, Some(Wait::PodBudget(_))) => (Reason::WaitingForDisruptionBudget, None, false),
            _ => (Reason::Pending, Some(""), false),
        },
    }
}
