//! Chooses the nodes that get their turn: within every budget, and never with a change that has
//! failed elsewhere.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Drain;
use super::merge::Config;
use super::node::{NodeView, Report};
use crate::api::conditions::{Reason, api_time};
use crate::api::node_config::DriftPolicy;
use crate::api::state::{ConfigSource, NodeConfigStateSpec};
use crate::api::validate::budget;

enum Need {
    Nothing,
    /// New sources for the same settings, which restarts nothing.
    Note,
    Turn,
    /// And then a turn.
    Drain,
}

fn need(view: &NodeView, wanted: &NodeConfigStateSpec) -> Need {
    let asks = matches!(view.report, Report::Given { reason: Reason::Pending | Reason::Drifted, stalled: false, .. });
    let differs = *wanted != view.spec;
    // Any edit to a NodeConfig that failed, such as a longer timeout, is a request to try again.
    let is_to_repair = view.reason() == Some(Reason::Drifted) && wanted.drift_policy == DriftPolicy::Repair;
    let starts_over = differs && (view.has_failed() || view.asks_for_drain() || is_to_repair);
    if differs && wanted.declared() != view.spec.declared() || starts_over || asks && !wanted.sources.is_empty() {
        Need::Turn
    } else if view.asks_for_drain() {
        Need::Drain
    } else if differs {
        Need::Note
    } else {
        Need::Nothing
    }
}

/// Whether the node uses up one of this NodeConfig's `maxUnavailable`. A node that went down with the
/// present settings may have done so because of them.
fn is_unavailable(view: &NodeView, uid: &str, configs: &[Config]) -> bool {
    let is_present = |source: &ConfigSource| {
        configs.iter().all(|config| config.uid != uid || config.generation == source.generation)
    };
    view.busy
        || view.asks_for_drain() && view.source(uid).is_some()
        || view.is_down() && view.source(uid).is_some_and(is_present)
}

/// How many more nodes each NodeConfig allows, by uid. One that was removed by force allows one.
fn room(views: &[NodeView], configs: &[Config]) -> BTreeMap<String, usize> {
    let listed = views.iter().flat_map(|view| &view.spec.sources).map(|source| source.uid.as_str());
    let mut room = BTreeMap::new();
    for uid in configs.iter().map(|config| config.uid).chain(listed) {
        if room.contains_key(uid) {
            continue;
        }
        let members = || views.iter().filter(|view| view.concerns(uid));
        let config = configs.iter().find(|config| config.uid == uid);
        let allowed = config.and_then(|config| budget(&config.object.spec.rollout.max_unavailable, members().count()));
        let used = members().filter(|view| is_unavailable(view, uid, configs)).count();
        room.insert(uid.to_owned(), allowed.unwrap_or(1).saturating_sub(used));
    }
    room
}

/// Sets each view's `next` and `halted_by`, and returns the specs to write.
pub fn release(views: &mut [NodeView], configs: &[Config], now: Timestamp) -> BTreeMap<String, NodeConfigStateSpec> {
    let mut room = room(views, configs);
    let mut failures: BTreeMap<(String, i64), String> = BTreeMap::new();
    for view in views.iter().filter(|view| view.has_failed()) {
        for source in &view.spec.sources {
            failures.entry((source.uid.clone(), source.generation)).or_insert_with(|| view.name.to_owned());
        }
    }
    // A correction is tried first where the fault showed.
    let mut order: Vec<&mut NodeView> = views.iter_mut().collect();
    order.sort_by_key(|view| (!view.has_failed(), !view.is_down(), view.name));
    let mut specs = BTreeMap::new();
    for view in order {
        view.next = match (&view.wanted, view.state) {
            (_, None) => Some(NodeConfigStateSpec::default()),
            (Ok(wanted), Some(_)) if !view.busy && view.selected.iter().all(|config| config.has_finalizer()) => {
                let wanted = NodeConfigStateSpec { updated_at: Some(api_time(now)), ..wanted.clone() };
                match need(view, &NodeConfigStateSpec { updated_at: view.spec.updated_at.clone(), ..wanted.clone() }) {
                    Need::Nothing => None,
                    // With nobody to answer, naming a new source would only hold up its deletion.
                    Need::Note
                        if !can_act(view) && wanted.sources.iter().any(|new| view.source(&new.uid).is_none()) =>
                    {
                        None
                    }
                    Need::Note => Some(wanted),
                    Need::Turn => {
                        view.halted_by = halt(view, &wanted, &failures);
                        let goes = view.halted_by.is_none()
                            && view.awaits.is_none()
                            && can_act(view)
                            && take_room(view, &wanted, configs, &mut room);
                        goes.then(|| NodeConfigStateSpec {
                            release: wanted.release.saturating_add(1),
                            drained: false,
                            ..wanted
                        })
                    }
                    Need::Drain => {
                        view.halted_by = halt(view, &wanted, &failures);
                        let is_empty = view.drain == Some(&Drain::Done) && view.node.unschedulable;
                        let goes = is_empty && view.halted_by.is_none() && view.awaits.is_none() && can_act(view);
                        goes.then(|| NodeConfigStateSpec {
                            release: wanted.release.saturating_add(1),
                            drained: true,
                            ..wanted
                        })
                    }
                }
            }
            _ => None,
        };
        specs.extend(view.next.clone().map(|spec| (view.name.to_owned(), spec)));
    }
    specs
}

/// A turn given to a dead node would never come back. One whose agent outlives its kubelet says so.
fn can_act(view: &NodeView) -> bool {
    let is_heard = |reason: Reason| !view.unreachable || !reason.is_settled();
    view.reason().is_some_and(is_heard)
}

fn halt(
    view: &NodeView,
    wanted: &NodeConfigStateSpec,
    failures: &BTreeMap<(String, i64), String>,
) -> Option<(String, String)> {
    let is_new = |source: &&ConfigSource| view.source(&source.uid) != Some(source) || view.asks_for_drain();
    let mut new = wanted.sources.iter().filter(is_new).filter(|_| !view.has_failed());
    new.find_map(|source| Some((source.name.clone(), failures.get(&(source.uid.clone(), source.generation))?.clone())))
}

fn take_room(
    view: &NodeView,
    wanted: &NodeConfigStateSpec,
    configs: &[Config],
    room: &mut BTreeMap<String, usize>,
) -> bool {
    let uids = wanted.sources.iter().map(|source| &source.uid).filter(|uid| !is_unavailable(view, uid, configs));
    if uids.clone().any(|uid| room.get(uid) == Some(&0)) {
        return false;
    }
    for uid in uids {
        room.entry(uid.clone()).and_modify(|left| *left = left.saturating_sub(1));
    }
    true
}
