//! What a NodeConfig reports, from how each of its nodes stands.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::World;
use super::config::Config;
use super::history;
use super::merge::overrides;
use super::node_status::NodeRolloutStatus;
use super::revisions::{Revisions, Stop};
use super::step::Step;
use crate::api::conditions::{MAX_MESSAGE, Phase, Reason, Summary, api_time};
use crate::api::history::RevisionOutcome;
use crate::api::node_config::{Halt, NodeConfigStatus, NodeProblem, Overridden};
use crate::text::one_line;

const MAX_PROBLEMS: usize = 10;
const MAX_NAME: usize = 200;
/// Of the status as JSON. Every client that watches NodeConfigs gets all of it at every change.
const MAX_BYTES: usize = 15 << 10;

/// `steps` are those of the nodes that it concerns.
pub fn of(config: &Config, steps: &[&Step], revisions: &Revisions, world: &World) -> NodeConfigStatus {
    let now = world.now;
    let nodes: Vec<NodeRolloutStatus> = steps.iter().map(|step| NodeRolloutStatus::of(config, step)).collect();
    let count = |test: fn(&NodeRolloutStatus) -> bool| {
        i32::try_from(nodes.iter().filter(|node| test(node)).count()).unwrap_or(i32::MAX)
    };
    let problem = |node: &&NodeRolloutStatus| NodeProblem {
        node: node.step.view.name.to_owned(),
        reason: node.reason.as_str().to_owned(),
        message: one_line(&node.message(), MAX_MESSAGE),
    };
    let mut troubled: Vec<&NodeRolloutStatus> =
        nodes.iter().filter(|node| node.reason.is_trouble() || node.drifted).collect();
    troubled.sort_by_key(|node| rank(node));
    let is_refused = config.fault.is_some() && !config.is_deleted();
    let stop = revisions.stop(Some(config), &config.revision).filter(|_| !config.is_deleted());
    let mut status = NodeConfigStatus {
        observed_generation: config.generation,
        matched: if config.is_emptied { 0 } else { count(|node| node.matched) },
        ready: if config.is_emptied { 0 } else { count(|node| node.matched && node.reason == Reason::Verified) },
        updating: count(|node| {
            matches!(node.reason, Reason::RollingOut | Reason::Restoring | Reason::Draining | Reason::DrainBlocked)
        }),
        failed: count(|node| node.reason.is_failure()),
        drifted: count(|node| node.drifted),
        unchecked: count(|node| node.reason == Reason::CheckNotPassed),
        problems: troubled.iter().take(if is_refused { 0 } else { MAX_PROBLEMS }).map(problem).collect(),
        warnings: warnings(config, &nodes),
        overridden: overridden(config, &nodes),
        waiting_since: None,
        matched_selector_hash: None,
        first_migrated_node: revisions.first_migrated(config.uid).map(str::to_owned),
        halt: stop.and_then(|stop| halt(config, stop)),
        step: revisions.stage(&config.revision).map(|stage| stage.status(config, revisions.size(config.uid))),
        history: history::of(config, outcome(config, revisions), world.namespace, now),
        conditions: Vec::new(),
    };
    let gone = if let Some(Stop::Gone(halt)) = stop { Some(halt) } else { None };
    let old = config.object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    status.matched_selector_hash =
        if status.matched > 0 { Some(config.selector_hash()) } else { config.matched_selector_hash() };
    let mut summary = summary(config, &nodes, &status, gone);
    if revisions.reverts(config) {
        summary.message = format!("{}; {}", reverting(config, &nodes), summary.message);
    }
    let has_a_time = matches!(summary.reason, Reason::WaitingForWindow | Reason::Holding);
    let could_go_on = summary.phase == Phase::Reconciling && !has_a_time;
    if could_go_on && status.updating == 0 && nodes.iter().any(NodeRolloutStatus::is_stuck) {
        status.waiting_since = Some(stall_after_the_deadline(config, &mut summary, now));
    }
    status.conditions = summary.conditions(old, config.generation, now);
    while serde_json::to_vec(&status).is_ok_and(|json| json.len() > MAX_BYTES)
        && (status.warnings.pop().is_some() || status.problems.pop().is_some())
    {}
    status
}

fn outcome(config: &Config, revisions: &Revisions) -> RevisionOutcome {
    match revisions.stop(Some(config), &config.revision) {
        _ if config.is_good(&config.revision) => RevisionOutcome::Completed,
        _ if revisions.reverts(config) => RevisionOutcome::Reverted,
        Some(Stop::At(_) | Stop::Gone(_)) => RevisionOutcome::Halted,
        // One that has been on nodes is no less so for a mistake in a later edit of its selector or its pace.
        _ if config.fault.is_some() => config.entries().0.map_or(RevisionOutcome::Refused, |entry| entry.outcome),
        _ => RevisionOutcome::RollingOut,
    }
}

fn reverting(config: &Config, nodes: &[NodeRolloutStatus]) -> String {
    let has_yet_to = |node: &&NodeRolloutStatus| {
        let view = node.step.view;
        view.busy || view.has(&config.revision) && !view.doubts(&config.revision)
    };
    let goal = if config.good.is_some() { "the last good revision" } else { "their own settings" };
    match nodes.iter().filter(has_yet_to).count() {
        0 => format!("the nodes are back on {goal}"),
        left => format!("{left} node(s) have yet to go back to {goal}"),
    }
}

/// For a rollout that stands still. Returns since when it has, which an edit sets back.
fn stall_after_the_deadline(config: &Config, summary: &mut Summary, now: Timestamp) -> Time {
    let old = config.object.status.as_ref().filter(|old| old.observed_generation == config.generation);
    let since = old.and_then(|old| old.waiting_since.clone()).unwrap_or(api_time(now));
    let seconds = config.object.spec.rollout.progress_deadline_seconds;
    if now.duration_since(since.0) > SignedDuration::from_secs(seconds.into()) {
        summary.phase = Phase::Stalled;
        summary.message = format!("no progress for {seconds} s: {}", summary.message);
    }
    since
}

fn overridden(config: &Config, nodes: &[NodeRolloutStatus]) -> Vec<Overridden> {
    // Most nodes are selected by the same NodeConfigs as many others.
    let mut alike = BTreeMap::<Vec<&str>, (&[&Config], i32)>::new();
    let is_outranked = |node: &&NodeRolloutStatus| {
        node.matched && node.step.view.selected.iter().any(|it| it.object.spec.priority > config.object.spec.priority)
    };
    for selected in nodes.iter().filter(is_outranked).map(|node| &node.step.view.selected) {
        alike.entry(selected.iter().map(|config| config.uid).collect()).or_insert((selected, 0)).1 += 1;
    }
    let mut counts = BTreeMap::new();
    for (selected, count) in alike.into_values() {
        for lost in overrides(selected).into_iter().filter(|lost| lost.config == config.name) {
            *counts.entry((lost.setting, lost.by)).or_default() += count;
        }
    }
    let entry = |((setting, by), nodes): ((String, &str), i32)| Overridden {
        setting: one_line(&setting, MAX_NAME),
        by: by.to_owned(),
        nodes,
    };
    counts.into_iter().take(MAX_PROBLEMS).map(entry).collect()
}

fn rank<'a>(node: &NodeRolloutStatus<'a>) -> (Reason, bool, &'a str) {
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
fn warnings(config: &Config, nodes: &[NodeRolloutStatus]) -> Vec<String> {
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
    let of_nodes = first.into_iter().map(|(node, warning)| format!("node {node}: {warning}"));
    let all = config.tolerated_loss.iter().map(ToString::to_string).chain(of_nodes);
    all.take(MAX_PROBLEMS).map(|warning| one_line(&warning, MAX_MESSAGE)).collect()
}

fn summary(config: &Config, nodes: &[NodeRolloutStatus], status: &NodeConfigStatus, gone: Option<&Halt>) -> Summary {
    let NodeConfigStatus { matched, ready, updating, drifted, .. } = *status;
    let is = |phase, reason, message| Summary { phase, reason, message, drifted: drifted > 0 };
    if let Some(fault) = config.fault.as_ref().filter(|_| !config.is_deleted()) {
        let reason = if config.is_emptied { Reason::NoMatchingNodes } else { Reason::Refused };
        return is(Phase::Stalled, reason, fault.to_string());
    }
    if let Some(Halt { node, reason, message, .. }) = gone {
        let message =
            format!("node {node} failed and has since gone; edit the NodeConfig to go on. It said: {message}");
        return is(Phase::Stalled, Reason::parse(reason).unwrap_or(Reason::RolledBack), message);
    }
    let Some(worst) = nodes.iter().min_by_key(|node| rank(node)) else {
        const NONE: &str = "no node has the labels that nodeSelector asks for";
        return match config.has_matched() || config.object.spec.allow_empty {
            true => is(Phase::Ready, Reason::NoMatchingNodes, format!("{NONE} at the moment")),
            false => {
                let next =
                    "compare it with `kubectl get nodes --show-labels`, or set allowEmpty if they are yet to come";
                is(Phase::Stalled, Reason::NoMatchingNodes, format!("{NONE}, and none ever had; {next}"))
            }
        };
    };
    let first = |reason: Reason| nodes.iter().filter(|node| node.reason == reason).min_by_key(|node| rank(node));
    let about = |node: &NodeRolloutStatus| {
        let others = nodes.iter().filter(|other| other.reason == node.reason).count() - 1;
        let more = if others == 0 { String::new() } else { format!(" (and {others} more)") };
        format!("node {}{more}: {}", node.step.view.name, node.message())
    };
    let progress = format!("{ready} of {matched} nodes verified");
    let waits = [
        Reason::Suspended,
        Reason::WaitingForPromotion,
        Reason::Holding,
        Reason::WaitingForWindow,
        Reason::WaitingForNode,
        Reason::WaitingForDisruptionBudget,
    ];
    let held = waits.into_iter().find_map(first);
    let is_halted = status.halt.is_some() || config.is_deleted() && worst.reason.is_failure();
    let is_to_go_on =
        !is_halted && (updating > 0 || first(Reason::Pending).is_some() || held.is_some_and(|it| !it.stalled));
    match (worst.reason, held.filter(|_| updating == 0)) {
        (Reason::Verified, _) => is(Phase::Ready, Reason::Verified, progress + &without(&status.overridden)),
        // In a large fleet some node is always unwell, and that must not hide why the rest stand still.
        (reason, Some(held)) if !is_halted && reason != Reason::Conflict && !held.is_stuck() => {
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
        _ => is(
            Phase::Reconciling,
            Reason::RollingOut,
            format!("{progress}, {updating} updating{}{}", in_step(config, status), watched(nodes)),
        ),
    }
}

fn without(overridden: &[Overridden]) -> String {
    let one =
        |Overridden { setting, by, nodes }: &Overridden| format!("; NodeConfig {by} overrides {setting} on {nodes}");
    overridden.iter().map(one).collect()
}

fn in_step(config: &Config, status: &NodeConfigStatus) -> String {
    let steps = config.object.spec.rollout.steps.len();
    let step =
        status.step.as_ref().filter(|step| usize::try_from(step.number).is_ok_and(|it| (1..=steps).contains(&it)));
    step.map(|step| format!(" in step {} of {steps}, which ends at {} nodes", step.number, step.nodes))
        .unwrap_or_default()
}

fn watched(nodes: &[NodeRolloutStatus]) -> String {
    let first = nodes.iter().map(|node| node.step.view).find(|view| view.busy && view.went_first_for().is_some());
    let why = |seconds| format!("is the first to migrate, and is watched for {seconds} s in case its addresses change");
    first.map(|view| format!("; node {} {}", view.name, why(view.spec.seconds_to_stay_up()))).unwrap_or_default()
}
