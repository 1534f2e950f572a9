//! Chooses the nodes that get their turn: never with a change that has failed elsewhere, only when their
//! NodeConfigs allow it, and within every budget.

use std::rc::Rc;

use jiff::Timestamp;

use super::budget::{DisruptionBudget, domain};
use super::config::Config;
use super::drain::changes_of_a_turn;
use super::eviction::Progress;
use super::node::NodeView;
use super::revisions::{Revisions, Stop};
use super::step::{Need, Step, Wait, Write};
use super::{deadlock, migration};
use crate::api::conditions::MAX_MESSAGE;
use crate::api::state::{ConfigSource, NodeConfigStateSpec, Turn};
use crate::text::one_line;

/// Puts the steps in the order in which nodes go, and sets the `write` or the `wait` of each.
pub fn release<'a>(steps: &mut [Step<'a>], configs: &'a [Config<'a>], revisions: &'a Revisions<'a>, now: Timestamp) {
    let mut budget = DisruptionBudget::new(steps, configs, revisions, now);
    steps.sort_by_cached_key(|step| {
        (urgency(step), step.view.uids().find_map(|uid| domain(step.view, budget.config(uid))))
    });
    for step in steps.iter_mut() {
        let view = step.view;
        if view.state.is_none() {
            step.write = Some(Write::note(Rc::default()));
            continue;
        }
        if let Ok(wanted) = step.desired.wanted.clone()
            && view.selected.iter().all(|config| config.has_finalizer())
        {
            match advance(step, &wanted, &mut budget, revisions, Failures::Hold, now) {
                Ok(write) => step.write = write,
                Err(wait) => step.wait = Some(wait),
            }
        }
        step.write = step.write.take().or_else(|| new_policies(view, &budget));
    }
    for place in deadlock::members(steps) {
        if let Some(step) = steps.get_mut(place)
            && let Ok(wanted) = step.desired.wanted.clone()
            && let Ok(write) = advance(step, &wanted, &mut budget, revisions, Failures::AwaitThisNode, now)
        {
            (step.wait, step.write) = (None, write.or(step.write.take()));
            break;
        }
    }
}

/// The lower goes first. A correction is tried first where the fault showed.
fn urgency(Step { view, desired, need, .. }: &Step) -> impl Ord + use<> {
    let is_draining = *need == Need::Drain && view.node.has_cordon_mark;
    let is_a_worker = !view.node.is_control_plane;
    std::cmp::Reverse([is_draining, view.has_failed(), view.is_down(), desired.joining, is_a_worker])
}

impl Step<'_> {
    /// The release that it is waiting for, to check against PodDisruptionBudgets ahead of time.
    pub fn awaited_write(&self) -> Option<(String, Write)> {
        let release = Some((Turn::default(), self.need == Need::Drain));
        Some((self.view.name.to_owned(), Write { release, ..Write::note(self.desired.wanted.clone().ok()?) }))
    }
}

/// What failures on other nodes mean for this one.
#[derive(Clone, Copy, PartialEq)]
enum Failures {
    Hold,
    /// Those nodes cannot try again before this one has gone.
    AwaitThisNode,
}

fn advance<'a>(
    step: &Step<'a>,
    wanted: &Rc<NodeConfigStateSpec>,
    budget: &mut DisruptionBudget<'a>,
    revisions: &Revisions<'a>,
    failures: Failures,
    now: Timestamp,
) -> Result<Option<Write>, Wait<'a>> {
    let view = step.view;
    let note = || Write::note(wanted.clone());
    match step.need {
        Need::Nothing => return Ok(None),
        // With nobody to answer, naming a new source would only hold up its deletion.
        Need::Note if !view.can_act() && wanted.sources.iter().any(|new| view.source(&new.uid).is_none()) => {
            return Ok(None);
        }
        Need::Note => return Ok(Some(note())),
        Need::Drain if step.drain_failure().is_some() => return Err(Wait::Retry),
        Need::Turn | Need::Drain => {}
    }
    if let Some(why) = step.new_drain_failure(budget.configs, now) {
        return Ok(Some(Write { drain_failure: Some(one_line(&why, MAX_MESSAGE)), ..note() }));
    }
    let sources = || wanted.sources.iter().map(|source| (source, budget.config(&source.uid)));
    sources().try_for_each(|(source, config)| is_sound(view, source, config, revisions, failures))?;
    let is_repair = wanted.sources.iter().all(|source| view.has(&source.revision));
    sources().try_for_each(|(source, config)| is_time(step, source, config, is_repair, now))?;
    if step.awaits.is_some() {
        return Err(Wait::CloudController);
    }
    let drained = step.need == Need::Drain;
    if drained {
        budget.confirm(step, &wanted.sources)?;
    }
    let is_empty = view.drain_progress() == Some(&Progress::Done) && view.node.unschedulable;
    if !view.can_act() || drained && !is_empty {
        return Ok(None);
    }
    // A node that is stuck leaves its place to others. One that waits for their restarts to end keeps it.
    let shortfall = step.shortfall();
    if let Some(shortfall) = shortfall.filter(|shortfall| drained || !shortfall.is_passing) {
        return Err(Wait::PodBudget(shortfall));
    }
    let turn = turn(step, wanted, budget.configs, revisions);
    if !drained {
        budget.take(step, &wanted.sources, wanted.migrator().filter(|_| turn.min_ready_seconds > 0))?;
    }
    shortfall.map_or(Ok(Some(Write { release: Some((turn, drained)), ..note() })), |_| Err(Wait::InLine))
}

fn turn(step: &Step, wanted: &NodeConfigStateSpec, configs: &[Config], revisions: &Revisions) -> Turn {
    let given: Vec<String> = wanted.sources.iter().map(|source| source.revision.clone()).collect();
    let migrator = wanted.migrator().filter(|uid| revisions.first_migrated(uid).is_none());
    let migrator = configs.iter().find(|config| Some(config.uid) == migrator);
    Turn {
        retries: given.iter().filter(|revision| step.view.doubts(revision)).cloned().collect(),
        revisions: given,
        joining: step.desired.joining,
        changes: changes_of_a_turn(step.view, wanted),
        min_ready_seconds: migrator.map_or(0, |config| migration::seconds_to_watch(step, config)),
        drain_failure: None,
    }
}

/// A halted revision goes only to a node that it has failed on or that has run well with it.
fn is_sound<'a>(
    view: &NodeView,
    source: &ConfigSource,
    config: Option<&Config>,
    revisions: &Revisions<'a>,
    failures: Failures,
) -> Result<(), Wait<'a>> {
    let revision = &source.revision;
    if view.doubts(revision) || view.has(revision) && view.has_proven() || source.is_let_be() {
        return Ok(());
    }
    match revisions.stop(config, revision) {
        None => Ok(()),
        Some(Stop::Retrying | Stop::At(_)) if failures == Failures::AwaitThisNode => Ok(()),
        Some(Stop::Retrying) => Err(Wait::InLine),
        Some(Stop::At(failed)) => Err(Wait::Halted { config: source.name.clone(), node: failed.name }),
        Some(Stop::Gone(halt)) => Err(Wait::Halted { config: source.name.clone(), node: &halt.node }),
    }
}

fn is_time<'a>(
    step: &Step,
    source: &ConfigSource,
    config: Option<&'a Config<'a>>,
    is_repair: bool,
    now: Timestamp,
) -> Result<(), Wait<'a>> {
    let Some(config) = config.filter(|_| !source.is_let_be()) else { return Ok(()) };
    if step.desired.joining && config.is_good(&source.revision) {
        return Ok(());
    }
    // Another NodeConfig's change may pass one that is suspended with nothing to do here.
    let is_settled = step.view.has(&source.revision) && step.view.has_proven();
    if config.object.spec.suspend && (is_repair || !is_settled) {
        return Err(Wait::Suspended(config));
    }
    let opening = config.closed_until(now).filter(|_| !step.view.is_starting());
    opening.map_or(Ok(()), |opening| Err(Wait::Window(config, opening)))
}

/// A NodeConfig may be gone by the time that a node lets go of it, so its `deletionPolicy` cannot wait for a turn.
fn new_policies(view: &NodeView, budget: &DisruptionBudget) -> Option<Write> {
    let policy =
        |old: &ConfigSource| budget.config(&old.uid).map_or(old.deletion_policy, |it| it.object.spec.deletion_policy);
    let is_under_way = view.busy && !view.is_lost();
    if is_under_way || view.spec.sources.iter().all(|old| policy(old) == old.deletion_policy) {
        return None;
    }
    let mut spec = view.spec.clone();
    spec.sources.iter_mut().for_each(|old| old.deletion_policy = policy(old));
    Some(Write::note(Rc::new(spec)))
}
