//! What a NodeConfig reports, from how each of its nodes stands.

use jiff::Timestamp;

use super::config::Config;
use super::revisions::{Revisions, Stop};
use super::standing::Standing;
use super::step::Step;
use crate::api::conditions::{MAX_MESSAGE, Phase, Reason, Summary};
use crate::api::node_config::{Halt, NodeConfigStatus, NodeProblem};
use crate::text::one_line;

const MAX_PROBLEMS: usize = 10;
/// Of the status as JSON. Every client that watches NodeConfigs gets all of it at every change.
const MAX_BYTES: usize = 15 << 10;

pub fn of(config: &Config, steps: &[Step], revisions: &Revisions, now: Timestamp) -> NodeConfigStatus {
    let nodes: Vec<Standing> =
        steps.iter().filter(|step| step.view.concerns(config.uid)).map(|step| Standing::of(config, step)).collect();
    let count =
        |test: fn(&Standing) -> bool| i32::try_from(nodes.iter().filter(|node| test(node)).count()).unwrap_or(i32::MAX);
    let problem = |node: &&Standing| NodeProblem {
        node: node.step.view.name.to_owned(),
        reason: node.reason.as_str().to_owned(),
        message: one_line(&node.message(), MAX_MESSAGE),
    };
    let mut troubled: Vec<&Standing> = nodes.iter().filter(|node| node.reason.is_trouble() || node.drifted).collect();
    troubled.sort_by_key(|node| rank(node));
    let is_refused = config.fault.is_some() && !config.is_deleted();
    let stop = revisions.stop(Some(config), &config.revision).filter(|_| !config.is_deleted());
    let mut status = NodeConfigStatus {
        observed_generation: config.generation,
        matched: count(|node| node.matched),
        ready: count(|node| node.matched && node.reason == Reason::Verified),
        updating: count(|node| {
            matches!(node.reason, Reason::RollingOut | Reason::Restoring | Reason::Draining | Reason::DrainBlocked)
        }),
        failed: count(|node| node.reason.is_failure()),
        drifted: count(|node| node.drifted),
        problems: troubled.iter().take(if is_refused { 0 } else { MAX_PROBLEMS }).map(problem).collect(),
        warnings: warnings(config, &nodes),
        halt: stop.and_then(|stop| halt(config, stop)),
        conditions: Vec::new(),
    };
    let gone = if let Some(Stop::Gone(halt)) = stop { Some(halt) } else { None };
    let old = config.object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    status.conditions = summary(config, &nodes, &status, gone).conditions(old, config.generation, now);
    while serde_json::to_vec(&status).is_ok_and(|json| json.len() > MAX_BYTES)
        && (status.warnings.pop().is_some() || status.problems.pop().is_some())
    {}
    status
}

fn rank<'a>(node: &Standing<'a>) -> (Reason, bool, &'a str) {
    (node.reason, !node.stalled, node.step.view.name)
}

fn halt(config: &Config, stop: Stop) -> Option<Halt> {
    let view = match stop {
        Stop::At(view) => view,
        Stop::Gone(halt) => return Some(halt.clone()),
        Stop::Retrying => return None,
    };
    let (state, answer) = (view.state?, view.answer()?);
    (view.source(config.uid)?.generation == config.generation).then(|| Halt {
        generation: config.generation,
        revision: config.revision.clone(),
        node: view.name.to_owned(),
        state_uid: state.uid.clone(),
        reason: answer.reason.as_str().to_owned(),
        message: one_line(&answer.message, MAX_MESSAGE),
    })
}

/// Each text once, since most nodes give the same.
fn warnings(config: &Config, nodes: &[Standing]) -> Vec<String> {
    let mut first: Vec<(&str, &String)> = Vec::new();
    let views = nodes.iter().map(|node| node.step.view).filter(|view| view.source(config.uid).is_some());
    let mut all: Vec<(&str, &String)> = views
        .flat_map(|view| view.answer().into_iter().flat_map(|it| &it.warnings).map(|it| (view.name, it)))
        .collect();
    all.sort_by_key(|(node, _)| *node);
    for (node, warning) in all {
        if first.len() < MAX_PROBLEMS && first.iter().all(|(_, known)| *known != warning) {
            first.push((node, warning));
        }
    }
    first.into_iter().map(|(node, warning)| one_line(&format!("node {node}: {warning}"), MAX_MESSAGE)).collect()
}

fn summary(config: &Config, nodes: &[Standing], status: &NodeConfigStatus, gone: Option<&Halt>) -> Summary {
    let NodeConfigStatus { matched, ready, updating, drifted, .. } = *status;
    let is = |phase, reason, message| Summary { phase, reason, message, drifted: drifted > 0 };
    if let Some(fault) = config.fault.as_ref().filter(|_| !config.is_deleted()) {
        return is(Phase::Stalled, Reason::Refused, fault.to_string());
    }
    if let Some(Halt { node, reason, message, .. }) = gone {
        let message =
            format!("node {node} failed and has since gone; edit the NodeConfig to go on. It said: {message}");
        return is(Phase::Stalled, Reason::parse(reason).unwrap_or(Reason::RolledBack), message);
    }
    let Some(worst) = nodes.iter().min_by_key(|node| rank(node)) else {
        return is(
            Phase::Idle,
            Reason::NoMatchingNodes,
            "no node has the labels that nodeSelector asks for".to_owned(),
        );
    };
    let first = |reason: Reason| nodes.iter().filter(|node| node.reason == reason).min_by_key(|node| rank(node));
    let about = |node: &Standing| {
        let others = nodes.iter().filter(|other| other.reason == node.reason).count() - 1;
        let more = if others == 0 { String::new() } else { format!(" (and {others} more)") };
        format!("node {}{more}: {}", node.step.view.name, node.message())
    };
    let progress = format!("{ready} of {matched} nodes verified");
    let held = [Reason::Suspended, Reason::WaitingForWindow, Reason::WaitingForNode].into_iter().find_map(first);
    let is_halted = status.halt.is_some() || config.is_deleted() && worst.reason.is_failure();
    let is_to_go_on =
        !is_halted && (updating > 0 || first(Reason::Pending).is_some() || held.is_some_and(|it| !it.stalled));
    match (worst.reason, held.filter(|_| updating == 0)) {
        (Reason::Verified, _) => is(Phase::Ready, Reason::Verified, progress),
        // In a large fleet some node is always unwell, and that must not hide why the rest stand still.
        (reason, Some(held)) if !is_halted && reason != Reason::Conflict && held.reason != Reason::WaitingForNode => {
            let phase = if held.stalled { Phase::Stalled } else { Phase::Reconciling };
            is(phase, held.reason, format!("{progress}; {}", held.message()))
        }
        (reason, held) if reason.is_trouble() => {
            let stalled = match reason {
                Reason::Conflict | Reason::DrainBlocked => true,
                reason if reason.is_failure() => !is_to_go_on,
                _ => updating == 0,
            };
            let phase = if worst.stalled && stalled { Phase::Stalled } else { Phase::Reconciling };
            let behind = held.filter(|_| !is_halted).map(|held| format!(". Also {}", about(held)));
            is(phase, reason, about(worst) + &behind.unwrap_or_default())
        }
        (_, Some(held)) => is(Phase::Reconciling, held.reason, about(held)),
        _ if let Some(draining) = first(Reason::Draining) => is(Phase::Reconciling, Reason::Draining, about(draining)),
        _ if ready == matched => {
            let leaving = nodes.iter().filter(|node| !node.matched).count();
            is(Phase::Reconciling, Reason::Restoring, format!("{leaving} node(s) still to let go of"))
        }
        _ => is(Phase::Reconciling, Reason::RollingOut, format!("{progress}, {updating} updating")),
    }
}
