//! Chooses the nodes that get their turn: never with a change that has failed elsewhere, only when their
//! NodeConfigs allow it, and within every budget.

use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;

use super::budget::{DisruptionBudget, domain};
use super::checks::{self, Standing};
use super::config::Config;
use super::drain::changes_of_a_turn;
use super::eviction::Progress;
use super::node::NodeView;
use super::revisions::{Pause, Revisions, Stop};
use super::step::{Need, Rule, Step, Wait, Write};
use super::{deadlock, migration};
use crate::api::checks::{MAX_CHECKS, NewPodCheck};
use crate::api::conditions::MAX_MESSAGE;
use crate::api::rollout::Rollout;
use crate::api::state::{ConfigSource, NodeConfigStateSpec, Turn, TurnChecks};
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
        if let Standing::Broken(cause) = &view.checks {
            (step.write, step.wait) = match undo(step, cause, &mut budget) {
                Ok(write) => (write, None),
                Err(wait) => (None, Some(wait)),
            };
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
        if view.checks == Standing::JustPassed && !step.is_released() {
            let write = step.write.take().unwrap_or_else(|| Write::note(Rc::new(view.spec.clone())));
            step.write = Some(Write { has_passed: true, ..write });
        }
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
    std::cmp::Reverse([
        is_draining,
        *need == Need::Undo,
        view.has_failed(),
        view.is_down(),
        desired.joining,
        is_a_worker,
    ])
}

impl Step<'_> {
    /// The release that it is waiting for, to check against PodDisruptionBudgets ahead of time.
    pub fn awaited_write(&self) -> Option<(String, Write)> {
        let undo = (self.need == Need::Undo).then(String::new);
        let wanted = if undo.is_some() { Rc::new(self.view.spec.clone()) } else { self.desired.wanted.clone().ok()? };
        let release = Some((Turn { undo, ..Turn::default() }, self.need == Need::Drain));
        Some((self.view.name.to_owned(), Write { release, ..Write::note(wanted) }))
    }
}

/// A turn with the same spec, in which the agent takes its last change back. It ends a change that has begun, so it
/// waits for no window. But a check may break on every node at once, so it keeps within the budgets.
fn undo<'a>(step: &Step<'a>, cause: &str, budget: &mut DisruptionBudget<'a>) -> Result<Option<Write>, Wait<'a>> {
    let spec = step.view.spec;
    if let Some(shortfall) = step.shortfall() {
        return Err(if shortfall.is_passing { Wait::InLine } else { Wait::PodBudget(shortfall) });
    }
    if !step.view.can_act() {
        return Ok(None);
    }
    budget.take(step, &spec.sources, None)?;
    let (undo, checks) = (Some(one_line(cause, MAX_MESSAGE)), Some(TurnChecks::default()));
    let turn = Turn { undo, checks, new_pod: None, min_ready_seconds: 0, ..spec.turn.clone() };
    let latest = step.desired.wanted.clone().ok().filter(|wanted| wanted.says_the_same(spec));
    Ok(Some(Write { release: Some((turn, false)), ..Write::note(latest.unwrap_or_else(|| Rc::new(spec.clone()))) }))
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
        Need::Nothing | Need::Undo => return Ok(None),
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
    let is_rescue = budget.is_rescue(step, &wanted.sources);
    sources().try_for_each(|(source, config)| is_time(step, source, config, (is_repair, is_rescue), now))?;
    if failures == Failures::Hold && !is_rescue {
        sources().try_for_each(|(source, config)| is_not_paused(step, source, config, revisions))?;
    }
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
    let turn = turn(step, wanted, budget, revisions);
    if !drained {
        budget.take(step, &wanted.sources, wanted.migrator().filter(|_| turn.min_ready_seconds > 0))?;
    }
    shortfall.map_or(Ok(Some(Write { release: Some((turn, drained)), ..note() })), |_| Err(Wait::InLine))
}

fn turn(step: &Step, wanted: &NodeConfigStateSpec, budget: &DisruptionBudget, revisions: &Revisions) -> Turn {
    let given: Vec<String> = wanted.sources.iter().map(|source| source.revision.clone()).collect();
    let migrator = wanted.migrator().filter(|uid| revisions.first_migrated(uid).is_none());
    let migrator = migrator.and_then(|uid| budget.config(uid));
    let changes = changes_of_a_turn(step.view, wanted);
    let config = |source: &ConfigSource| budget.config(&source.uid);
    let by_default = Rollout::default();
    let causes = wanted.sources.iter().filter(|source| changes.is_empty() || changes.contains(&source.uid));
    let rollouts: Vec<&Rollout> =
        causes.map(|it| config(it).map_or(&by_default, |it| &it.object.spec.rollout)).collect();
    // What has been on every node is not held up by a check, least of all on the way back from a failure.
    let is_untried = |source: &ConfigSource| {
        config(source).is_some_and(|it| it.revision == source.revision && !it.is_good(&source.revision))
    };
    let is_checked =
        wanted.sources.iter().any(is_untried) && !checks::of_a_node(&wanted.sources, budget.configs).is_empty();
    Turn {
        watch_seconds: rollouts.iter().map(|rollout| rollout.watch_seconds).max().unwrap_or_default(),
        new_pod: new_pod(&rollouts),
        checks: is_checked.then(TurnChecks::default),
        undo: None,
        retries: given.iter().filter(|revision| step.view.doubts(revision)).cloned().collect(),
        revisions: given,
        joining: step.desired.joining,
        changes,
        min_ready_seconds: migrator.map_or(0, |config| migration::seconds_to_watch(step, config)),
        drain_failure: None,
    }
}

/// One pod for all that ask for it, with the image of the strongest that names one.
fn new_pod(rollouts: &[&Rollout]) -> Option<NewPodCheck> {
    let asked = || rollouts.iter().map(|rollout| &rollout.checks.new_pod).filter(|check| check.enabled);
    let resolve: BTreeSet<&String> = asked().flat_map(|check| &check.resolve).collect();
    let (image, resolve) =
        (asked().find_map(|check| check.image.clone()), resolve.into_iter().take(MAX_CHECKS).cloned());
    asked().next().map(|_| NewPodCheck { enabled: true, image, resolve: resolve.collect() })
}

/// A hold is for nodes that have yet to try the revision.
fn is_not_paused<'a>(
    step: &Step,
    source: &ConfigSource,
    config: Option<&'a Config<'a>>,
    revisions: &Revisions<'a>,
) -> Result<(), Wait<'a>> {
    let (view, revision) = (step.view, &source.revision);
    let has_begun = step.need == Need::Drain || view.doubts(revision) || view.has(revision) && view.has_proven();
    let is_untried = |config: &&Config| !has_begun && config.revision == *revision && !config.is_good(revision);
    let Some(config) = config.filter(is_untried) else { return Ok(()) };
    match revisions.pause(revision) {
        None => Ok(()),
        Some(Pause::Step(number, hold)) => Err(Wait::Hold(config, number, hold)),
        Some(Pause::UnwellCanary(node)) => Err(Wait::Behind { node, rule: Rule::Canary, config: config.name }),
        Some(Pause::Checks(other)) if other.awaits_checks() || other.busy && !other.is_lost() => Err(Wait::InLine),
        Some(Pause::Checks(other)) => Err(Wait::Behind { node: other.name, rule: Rule::Checks, config: config.name }),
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
    (is_repair, is_rescue): (bool, bool),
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
    let opening = config.closed_until(now).filter(|_| !step.view.is_starting() && !is_rescue);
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
