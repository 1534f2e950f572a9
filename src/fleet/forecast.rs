//! What a node's agent would make of a request, worked out from its inventory by the agent's own planner and preflight.

use super::inventory::{Inventory, Replica};
use crate::error::{Result, refusal};
use crate::kubelet::evidence::ObservedKubelet;
use crate::kubelet::settings::{Declared, Setting};
use crate::kubelet::view::View;
use crate::plan::facts::{Cluster, NodeFacts, Origin};
use crate::plan::{ApplyOptions, Intent, NodeSnapshot, Obstacle, Plan, Record, Request};
use crate::workloads::Workloads;

pub struct Forecast {
    pub plan: Plan,
    pub seen: ObservedKubelet,
}

impl Forecast {
    /// Why the node would be drained first.
    pub fn drain(&self) -> Option<&String> {
        if let Some(Obstacle::NeedsDrain(why)) = &self.plan.obstacle { Some(why) } else { None }
    }
}

/// An inventory tells nothing of the host.
fn kubelet_only(request: &Request) -> Request {
    let Request::Cluster { declared, restored, kept } = request.clone() else { return request.clone() };
    let declared = declared
        .into_iter()
        .map(|(uid, all)| (uid, Declared { kubelet: all.kubelet, versions: all.versions, ..Declared::default() }));
    Request::Cluster { declared: declared.collect(), restored, kept }
}

/// `given` is what the node has been asked for so far.
pub fn forecast(
    inventory: &Inventory,
    given: &Request,
    request: &Request,
    options: &ApplyOptions,
    workloads: &Workloads,
) -> Result<Forecast> {
    inventory.refusal().map_or(Ok(()), |refusal| Err(refusal!("{refusal}")))?;
    let (replica, version, request) = (Replica::of(inventory), inventory.version(), kubelet_only(request));
    let declared =
        if let Request::Cluster { declared, .. } = kubelet_only(given) { declared } else { Default::default() };
    let (kept, pinned) = inventory.standing();
    let record = Record {
        intent: Intent { declared, kept, pinned, ..Intent::default() },
        files: replica.owned(),
        ..Record::default()
    };
    let snapshot = NodeSnapshot::launched_by(&replica, replica.launch(), &replica, record);

    // An agent that may read /configz may read the gates' metric too, and the tables know what that says.
    let (mut seen, asked) = (inventory.seen(), request.settings());
    let now = View::of(&snapshot.effective(version.as_ref())?, version.as_ref().map(|version| version.minor));
    let gates = asked.iter().filter_map(Setting::gate).filter(|_| seen.configz.is_some());
    seen.gates = gates.filter_map(|gate| Some((gate.to_owned(), now.gate(gate)?))).collect();
    let facts = NodeFacts {
        origin: Origin::Inventory,
        version,
        node_name: Some(workloads.node.name.clone()),
        hostname: Some(inventory.hostname().to_owned()),
        seen: Some(seen),
        cluster: Cluster::Has(workloads.clone()),
    };
    let mut plan = snapshot.plan(&request, &facts, options)?;
    plan.preflight(&replica, &facts, options)?;
    Ok(Forecast { plan, seen: facts.seen.unwrap_or_default() })
}
