//! What a NodeConfig reports, from how each of its nodes stands.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Drain;
use super::merge::Config;
use super::node::{Hold, NodeView, Report};
use crate::api::conditions::{self, MAX_MESSAGE, Phase, Reason, Summary};
use crate::api::node_config::{NodeConfigStatus, NodeProblem};
use crate::text::one_line;

const MAX_PROBLEMS: usize = 10;

/// How one node stands with one NodeConfig.
struct Standing<'a> {
    node: &'a str,
    matched: bool,
    reason: Reason,
    message: String,
    stalled: bool,
    drifted: bool,
}

fn standing<'a>(config: &Config, view: &NodeView<'a>) -> Standing<'a> {
    let matched = view.is_selected_by(config.uid);
    let conditions = view.state.and_then(|state| state.status.as_ref()).map_or(&[][..], |status| &status.conditions);
    let drifted = conditions::holds(conditions, "Drifted");
    let is = |reason, message: &str, stalled| Standing {
        node: view.name,
        matched,
        reason,
        message: message.to_owned(),
        stalled,
        drifted: drifted && matches!(reason, Reason::Drifted | Reason::Verified),
    };
    let under_way = if matched { Reason::RollingOut } else { Reason::Restoring };
    let given = view.source(config.uid);
    let is_current = match &view.wanted {
        Ok(wanted) => given.is_some() && given == wanted.sources.iter().find(|source| source.uid == config.uid),
        Err(_) => given.is_some_and(|source| source.generation == config.generation && source.leaving != matched),
    };
    let (released, has_provider) = (view.is_released(), config.object.spec.kubelet.cloud_provider.is_some());
    match (&view.report, &view.wanted, &view.halted_by) {
        (_, Err(Hold::Conflict(conflict)), _) if conflict.configs.iter().any(|name| name == config.name) => {
            is(Reason::Conflict, &conflict.message, true)
        }
        _ if view.has_failed() && is_current && !released => {
            let status = view.state.and_then(|state| state.status.as_ref());
            is(
                status.and_then(|status| status.reason()).unwrap_or(Reason::Refused),
                status.map_or("", |status| status.message()),
                true,
            )
        }
        (Report::Absent { message, overdue }, ..) => is(Reason::AgentMissing, message, *overdue),
        _ if view.busy || released => is(under_way, "", false),
        (Report::Given { message: why, .. }, ..) if view.is_to_drain() => match view.drain {
            Some(Drain::Blocked { message, stalled }) => is(Reason::DrainBlocked, message, *stalled),
            Some(Drain::Waiting(message)) => {
                is(Reason::Draining, &format!("{message}; it is drained since {why}"), false)
            }
            _ => is(Reason::Draining, why, false),
        },
        (Report::Given { reason, .. }, ..) if reason.is_settled() && view.unreachable => {
            is(Reason::KubeletUnhealthy, "the cluster has stopped hearing from its kubelet; check the node", false)
        }
        (Report::Given { reason, .. }, ..) if reason.is_about_the_cloud() && is_current && matched && !has_provider => {
            is(Reason::Verified, "", false)
        }
        (Report::Given { reason, .. }, _, None)
            if let Some(lease) = &view.awaits
                && !(is_current && *reason == Reason::Verified) =>
        {
            let message = format!(
                "no cloud controller manager holds the Lease {lease}; start one, or name its Lease in \
                 cloudProvider.controller"
            );
            is(Reason::WaitingForCloudController, &message, false)
        }
        (Report::Given { reason, message, stalled }, ..)
            if is_current && matched && !matches!(reason, Reason::Unmanaged | Reason::Draining) =>
        {
            is(*reason, message, *stalled)
        }
        (Report::Given { reason: Reason::KubeletUnhealthy, message, .. }, ..) => {
            is(Reason::KubeletUnhealthy, message, false)
        }
        (_, Err(Hold::Conflict(conflict)), _) => is(Reason::Blocked, &conflict.message, true),
        (_, Err(Hold::Invalid(other)), _) => {
            is(Reason::Blocked, &format!("NodeConfig {other} selects it too and is refused; correct that one"), true)
        }
        (_, _, Some((other, node))) if other != config.name => is(
            Reason::Blocked,
            &format!("NodeConfig {other} selects it too and failed on node {node}; correct that one"),
            true,
        ),
        _ => is(Reason::Pending, "", false),
    }
}

pub fn of(config: &Config, views: &[NodeView], now: Timestamp) -> NodeConfigStatus {
    let mut nodes: Vec<Standing> =
        views.iter().filter(|view| view.concerns(config.uid)).map(|view| standing(config, view)).collect();
    nodes.sort_by_key(|node| (node.reason, !node.stalled, node.node));
    let count =
        |test: fn(&Standing) -> bool| i32::try_from(nodes.iter().filter(|node| test(node)).count()).unwrap_or(i32::MAX);
    let problem = |node: &Standing| NodeProblem {
        node: node.node.to_owned(),
        reason: node.reason.as_str().to_owned(),
        message: one_line(&node.message, MAX_MESSAGE),
    };
    let mut status = NodeConfigStatus {
        observed_generation: config.generation,
        matched: count(|node| node.matched),
        ready: count(|node| node.matched && node.reason == Reason::Verified),
        updating: count(|node| {
            matches!(node.reason, Reason::RollingOut | Reason::Restoring | Reason::Draining | Reason::DrainBlocked)
        }),
        failed: count(|node| node.reason.is_failure()),
        drifted: count(|node| node.drifted),
        problems: nodes
            .iter()
            .filter(|node| node.reason < Reason::Pending || node.drifted)
            .take(MAX_PROBLEMS)
            .map(problem)
            .collect(),
        warnings: warnings(config, views),
        conditions: Vec::new(),
    };
    if config.fault.is_some() && !config.is_deleted() {
        status.problems.clear();
    }
    let old = config.object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    status.conditions = summary(config, &nodes, &status).conditions(old, config.generation, now);
    status
}

/// Each text once, since most nodes give the same.
fn warnings(config: &Config, views: &[NodeView]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let statuses = views.iter().filter(|view| view.source(config.uid).is_some());
    let statuses = statuses.filter_map(|view| Some((view.name, view.state?.status.as_ref()?)));
    let all = statuses.flat_map(|(node, status)| status.warnings.iter().map(move |warning| (node, warning)));
    let first = all.filter(|(_, warning)| seen.insert(*warning)).take(MAX_PROBLEMS);
    first.map(|(node, warning)| one_line(&format!("node {node}: {warning}"), MAX_MESSAGE)).collect()
}

fn summary(config: &Config, nodes: &[Standing], status: &NodeConfigStatus) -> Summary {
    let NodeConfigStatus { matched, ready, updating, drifted, .. } = *status;
    let is = |phase, reason, message| Summary { phase, reason, message, drifted: drifted > 0 };
    if let Some(fault) = config.fault.as_ref().filter(|_| !config.is_deleted()) {
        return is(Phase::Stalled, Reason::Refused, fault.to_string());
    }
    let Some(worst) = nodes.first() else {
        return is(
            Phase::Idle,
            Reason::NoMatchingNodes,
            "no node has the labels that nodeSelector asks for".to_owned(),
        );
    };
    let worst =
        nodes.iter().find(|node| node.reason == Reason::Draining && worst.reason == Reason::Pending).unwrap_or(worst);
    let leaving = nodes.iter().filter(|node| !node.matched).count();
    match worst.reason {
        Reason::Verified => is(Phase::Ready, Reason::Verified, format!("{ready} of {matched} nodes verified")),
        reason if reason < Reason::Pending || reason == Reason::Draining => {
            let others = nodes.iter().filter(|node| node.reason == reason).count() - 1;
            let more = if others == 0 { String::new() } else { format!(" (and {others} more)") };
            let stalled =
                worst.stalled && (reason <= Reason::Conflict || reason == Reason::DrainBlocked || updating == 0);
            let phase = if stalled { Phase::Stalled } else { Phase::Reconciling };
            is(phase, reason, format!("node {}{more}: {}", worst.node, worst.message))
        }
        _ if ready == matched => {
            is(Phase::Reconciling, Reason::Restoring, format!("{leaving} node(s) still to let go of"))
        }
        _ => is(
            Phase::Reconciling,
            Reason::RollingOut,
            format!("{ready} of {matched} nodes verified, {updating} updating"),
        ),
    }
}
