//! Whether a turn takes pods out of service. A kubelet before 1.35 forgets its probes' results when it restarts, and
//! reports each pod with a readiness or startup probe as not Ready until that has passed again.

use super::Member;
use super::preview::{beside_the_kubelet, foresee, only_the_node_can_judge};
use crate::api::rollout::DrainPolicy;
use crate::api::state::NodeConfigStateSpec;
use crate::kubelet::settings::flatten;
use crate::kubelet::view::View;

const REMEMBERS_FROM: u32 = 35;
/// It brings the old behaviour back.
const GATE: &str = "ChangeContainerStatusOnKubeletRestart";

/// The kubelet that runs now counts too, since a rollback restarts it.
pub(super) fn forgets_probes(member: &Member, spec: &NodeConfigStateSpec) -> bool {
    let Ok((inventory, kubelet)) = member.kubelet() else { return true };
    let minor = inventory.version().map(|version| version.minor);
    let views = [View::of(&kubelet, minor), View::of_settings(&flatten(&spec.declared()), minor)];
    minor.is_none_or(|minor| minor < REMEMBERS_FROM) || views.iter().any(|view| view.gate(GATE) == Some(true))
}

/// Whether a release with `spec` may do so. It may wherever that cannot be foreseen. `is_settled` says that the node
/// was last seen to have its present spec.
pub fn is_possible(member: &Member, spec: &NodeConfigStateSpec, is_settled: bool) -> bool {
    if spec.turn.undo.is_some() {
        return forgets_probes(member, spec);
    }
    let asks_for_a_drain_first = spec.drain == DrainPolicy::Always && !spec.drained;
    if asks_for_a_drain_first || !forgets_probes(member, spec) {
        return false;
    }
    let may_lack_one = !is_settled && flatten(&spec.declared()).iter().any(only_the_node_can_judge);
    let host_may_change = may_lack_one || !beside_the_kubelet(&member.spec, spec).1.is_empty();
    match foresee(member, spec) {
        Ok(foreseen) => foreseen.drain().is_none() && (foreseen.plan.restarts() || host_may_change),
        Err(_) => true,
    }
}
