//! What a node's agent would make of a request, worked out from its inventory by the agent's own planner and preflight.
//! Pure.

use super::assess::runs_with_the_changes;
use super::clearance::{Restart, need_for_drain, refuse_unloaded};
use super::intent::Intent;
use super::prepare::NodeFiles;
use super::{Given, Prepared, Request, Survey, Terms};
use crate::inventory::{Inventory, Replica};
use crate::kubelet::evidence::{self, Seen};
use crate::kubelet::settings::{Declared, Setting};
use crate::preflight::{Registration, View};
use crate::refusal::Refusal;
use crate::workloads::Workloads;

pub struct Forecast {
    pub prepared: Prepared,
    pub seen: Seen,
    pub restarts: bool,
    /// Why the node would be drained first.
    pub drain: Option<String>,
}

/// An inventory tells nothing of services and mounts.
fn kubelet_only(request: &Request) -> Request {
    let Request::Cluster { declared, restored, kept } = request.clone() else { return request.clone() };
    let declared =
        declared.into_iter().map(|(uid, all)| (uid, Declared { kubelet: all.kubelet, ..Declared::default() }));
    Request::Cluster { declared: declared.collect(), restored, kept }
}

/// `given` is what the node has been asked for so far.
pub fn forecast(
    inventory: &Inventory,
    given: &Request,
    request: &Request,
    terms: &Terms,
    workloads: &Workloads,
) -> Result<Forecast, Refusal> {
    inventory.refusal().map_or(Ok(()), |refusal| Err(Refusal(refusal.to_owned())))?;
    let (replica, version, request) = (Replica::of(inventory), inventory.version(), kubelet_only(request));
    let declared =
        if let Request::Cluster { declared, .. } = kubelet_only(given) { declared } else { Default::default() };
    let (kept, pinned) = inventory.standing();
    let survey = Survey::of_replica(&replica, Intent { declared, kept, pinned, ..Intent::default() });

    let (mut seen, node, version) = (inventory.seen(), &workloads.node, version.as_ref());
    // An agent that may read /configz may read the gates' metric too, and the tables know what that says.
    let now = View::of(&survey.effective(version)?, version.map(|version| version.minor));
    let asked = request.settings();
    let gates = asked.iter().filter_map(Setting::gate).filter(|_| seen.configz.is_some());
    seen.gates = gates.filter_map(|gate| Some((gate.to_owned(), now.gate(gate)?))).collect();
    let name = Some(node.name.as_str());
    let hostname = Some(inventory.hostname());
    let known = Given { version, node_name: name, hostname, seen: Some(&seen), node: Some(node), sights: None };
    let mut prepared = survey.prepare(&request, known)?;

    let restarts = match prepared.plan.restarts {
        true => !runs_with_the_changes(&prepared.plan, &seen),
        false => evidence::prove(&prepared.asked, &prepared.plan.target, &seen).is_err(),
    };
    if restarts {
        refuse_unloaded(&prepared, &seen)?;
        prepared.doubt.clone().map_or(Ok(()), Err)?;
    }
    let (before, after) =
        prepared.preflight(NodeFiles::Inventory(&replica), version, Some(&seen), Registration::Known(node), terms)?;
    let restart =
        Restart { prepared: &prepared, version, before: &before, after: &after, hostname: inventory.hostname() };
    let drain = if restarts { need_for_drain(restart.risk(workloads, &replica)?, terms)? } else { None };
    Ok(Forecast { prepared, seen, restarts, drain })
}
