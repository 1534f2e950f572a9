//! Seeded histories of edits, failures, churn, stale caches and restarts. `SEED=n` replays one, and says what it does.

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::fleet::Api;
use super::*;
use crate::api::conditions::Reason;
use crate::api::state::ConfigSource;
use crate::rollout::checks::Verdict;
use crate::{DrainPolicy, NodeConfigSpec};

const NODES: [&str; 6] = ["n1", "n2", "n3", "n4", "n5", "n6"];
/// Each sets a flag of its own, which is its name.
const CONFIGS: [&str; 2] = ["a", "b"];

const STEPS: &str = "[{nodes: 2, holdSeconds: 300}, {nodes: 3, promote: Manual}]";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    SilenceEndsATurn,
    OwnWritesAreForgotten,
    RollbacksPassForSuccess,
    RestartsUnderWayAreForgotten,
    HoldsAreSkipped,
}

struct History {
    fleet: Fleet,
    random: Rng,
    bug: Option<Bug>,
    canary: i32,
    /// Whether every NodeConfig has `STEPS`.
    has_steps: bool,
    /// When each revision first went to a node.
    begun: BTreeMap<String, Timestamp>,
    /// The revisions that have been on every node, and those that somebody has promoted.
    completed: BTreeSet<String>,
    promoted: BTreeSet<String>,
}

macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

fn said(state: &StateFacts) -> Option<Reason> {
    state.answer.as_ref().filter(|_| !state.is_busy()).map(|answer| answer.reason)
}

fn has_failed(state: &StateFacts) -> bool {
    said(state) == Some(Reason::RolledBack) || !state.spec.turn.retries.is_empty()
}

/// Its NodeConfigs are not what they were when it was given its spec. Another node that failed may then go before it.
fn is_to_retry(seen: &Api, node: &str) -> bool {
    let Some(state) = seen.states.get(node) else { return false };
    let now = seen.configs.values().filter(|it| it.spec.node_selector.matches(|key| seen.nodes[node].labels.get(key)));
    let now: BTreeSet<_> = now.map(|it| (it.metadata.uid.clone(), it.metadata.generation)).collect();
    now != state.spec.sources.iter().map(|it| (Some(it.uid.clone()), Some(it.generation))).collect()
}

impl History {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn spec(&mut self, name: &str, value: &str) -> NodeConfigSpec {
        let mut spec = NodeConfigSpec::default();
        spec.kubelet.args.insert(name.to_owned(), value.to_owned());
        spec.node_selector
            .match_labels
            .extend(self.pick(&[None, None, Some(("pool".into(), "x".into()))].each_ref()).clone());
        spec.rollout.max_unavailable = self
            .pick(&[IntOrString::Int(1), IntOrString::Int(2), IntOrString::String("50%".into())].each_ref())
            .clone();
        spec.rollout.canary = IntOrString::Int(self.canary);
        spec.rollout.max_failures = IntOrString::Int(self.pick(&[0, 0, 1]));
        spec.rollout.drain = self.pick(&[DrainPolicy::IfNeeded, DrainPolicy::IfNeeded, DrainPolicy::Always]);
        spec.rollout.topology_key = self.pick(&[None, None, Some("zone")]).map(str::to_owned);
        spec.rollout.steps = from_yaml(if self.has_steps { STEPS } else { "[]" });
        spec.rollout.on_failure = self.pick(&[FailurePolicy::Halt, FailurePolicy::Revert]);
        spec.rollout.checks = from_yaml(self.pick(&["{}", "{}", "{prometheus: [{url: 'http://p', query: up}]}"]));
        spec
    }

    fn relabel(&mut self, node: &str) {
        let zone = if node < "n4" { "east" } else { "west" };
        let labels =
            [("zone", zone), ("pool", self.pick(&["x", "y"]))].map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.fleet.node(node).labels = (&BTreeMap::from(labels)).into();
        self.fleet.node(node).is_control_plane = node == "n1" || node == "n6";
    }

    fn act(&mut self) -> Result<String, String> {
        let (node, name, number) = (self.pick(&NODES), self.pick(&CONFIGS), self.random.u8(..112));
        let is_there = self.fleet.api.nodes.contains_key(node);
        let is_alive = is_there && self.fleet.node(node).readiness != Readiness::Unknown;
        let is_busy = self.fleet.api.states.get(node).is_some_and(StateFacts::is_busy);
        match number {
            0..7 => {
                let value = self.pick(&["1", "2", "3", POISON]);
                let spec = NodeConfigSpec { suspend: number == 0, ..self.spec(name, value) };
                self.fleet.put(name, spec);
            }
            7 => self.fleet.delete(name),
            8..10 if is_there => self.relabel(node),
            10 => self.fleet.remove(node),
            11..13 => {
                self.fleet.join(node).has_startup_taint = number == 11;
                self.relabel(node);
                // The cache tells a node from an earlier one of its name by uid, which these have none of.
                self.fleet.cache.nodes.remove(node);
                self.fleet.cache.states.remove(node);
            }
            13..17 if is_there => {
                self.fleet.node(node).readiness =
                    self.pick(&[Readiness::Ready, Readiness::Ready, Readiness::NotReady, Readiness::Unknown]);
            }
            17 => _ = self.fleet.brittle.insert(node.to_owned()),
            18 if is_alive && !is_busy => {
                self.fleet.running.insert(node.to_owned(), Default::default());
                self.fleet.answer(node);
            }
            19..22 if is_alive && is_busy => self.fleet.say(node, Reason::Pending),
            22..25 => self.fleet.wait(6),
            25..55 => {
                for node in NODES {
                    let is_alive = self.fleet.api.nodes.get(node).is_some_and(|it| it.readiness != Readiness::Unknown);
                    (is_alive && self.random.bool()).then(|| self.fleet.answer(node));
                }
            }
            55..100 => self.control()?,
            100..102 if is_alive && !is_busy => self.fleet.fail_late(node),
            102..104 => {
                let verdicts = [Verdict::Pass, Verdict::Fail(String::new()), Verdict::Unknown(String::new())];
                let verdict = self.pick(&verdicts.each_ref()).clone();
                self.fleet.verdict.insert(node, verdict);
            }
            104..106 => {
                let step = self.fleet.api.configs.get(name).and_then(|it| it.status.as_ref()?.step.clone());
                self.promoted.extend(step.filter(|step| step.reached_at.is_some()).map(|step| step.revision));
                self.fleet.promote(name);
            }
            106..112 => self.fleet.wait(1),
            _ => {}
        }
        Ok(format!("{number} {node} {name}"))
    }

    /// One decision, on watches that may lag, by a controller that may die before it has written all of it.
    fn control(&mut self) -> Result<(), String> {
        let Fleet { api, cache, .. } = &mut self.fleet;
        (self.random.u8(..4) > 0).then(|| cache.configs.clone_from(&api.configs));
        (self.random.u8(..4) > 0).then(|| cache.nodes.clone_from(&api.nodes));
        (self.random.u8(..4) > 0).then(|| cache.states.clone_from(&api.states));
        let (seen, mut shown) = (cache.clone(), cache.clone());
        for state in shown.states.values_mut() {
            let is_overdue = state.spec.updated_at.as_ref().is_some_and(|at| at.0 < self.fleet.now);
            match (self.bug, &mut state.answer) {
                (Some(Bug::SilenceEndsATurn), Some(answer)) if is_overdue => answer.release = state.spec.release,
                (Some(Bug::RollbacksPassForSuccess), Some(it)) if it.reason.is_failure() => {
                    it.reason = Reason::Verified
                }
                _ => {}
            }
        }
        for step in shown.configs.values_mut().filter_map(|config| config.status.as_mut()?.step.as_mut()) {
            step.number += i32::from(self.bug == Some(Bug::HoldsAreSkipped) && step.reached_at.is_some());
        }
        let good = self.fleet.api.configs.values().filter_map(last_good);
        self.completed.extend(good.map(|good| Config::new(&good).revision));
        let mut decision = self.fleet.decide_on(&shown);
        if self.bug == Some(Bug::RestartsUnderWayAreForgotten) {
            decision.restarts.clear();
        }
        self.fleet.consult_budgets(&mut decision);
        let dies_after = if self.random.u8(..10) == 0 { self.random.usize(..3) } else { usize::MAX };
        for (node, write) in decision.specs.iter().take(dies_after) {
            if self.fleet.write(node, write) && write.release.is_some() {
                self.judge(node, &seen, &decision)?;
                self.judge_pods(node, &seen)?;
                self.judge_holds(node, &seen)?;
            }
        }
        if self.bug == Some(Bug::OwnWritesAreForgotten) {
            self.fleet.cache.states.clone_from(&seen.states);
        }
        if dies_after < usize::MAX {
            self.fleet.cache = self.fleet.api.clone();
            (self.fleet.drains, self.fleet.held, self.fleet.verdicts) = Default::default();
            return Ok(());
        }
        for (name, _) in
            decision.statuses.iter().filter(|(_, it)| crate::api::conditions::holds(&it.conditions, "Ready"))
        {
            let spec = &seen.configs[name].spec;
            let matched = seen.nodes.iter().filter(|(_, node)| spec.node_selector.matches(|key| node.labels.get(key)));
            for (node, _) in matched.filter(|(node, _)| self.fleet.api.states.get(*node) == seen.states.get(*node)) {
                require!(
                    self.fleet.running[node].args.get(name) == spec.kubelet.args.get(name),
                    "untrue Ready on {node}"
                );
            }
        }
        self.fleet.write_the_rest(decision);
        Ok(())
    }

    /// No node follows a canary at once, and none goes past a step that waits for a person.
    fn judge_holds(&mut self, node: &str, seen: &Api) -> Result<(), String> {
        let (states, before) = (&self.fleet.api.states, &seen.states[node]);
        for ConfigSource { revision, .. } in &states[node].spec.sources {
            let begun = *self.begun.entry(revision.clone()).or_insert(self.fleet.now);
            let is_new = before.spec.sources.iter().all(|source| source.revision != *revision);
            let is_present = seen.configs.values().any(|config| Config::new(config).revision == *revision);
            let is_free = self.completed.contains(revision) || self.promoted.contains(revision);
            // A node that has failed may have to go before the others can try again.
            if !is_new || !is_present || is_free || has_failed(before) {
                continue;
            }
            let has_proven_it = |(name, state): &(&String, &StateFacts)| {
                state.spec.turn.revisions.contains(revision)
                    && said(state) == Some(Reason::Verified)
                    && seen.nodes.get(*name).is_some_and(|node| node.readiness == Readiness::Ready)
            };
            let proven = seen.states.iter().filter(has_proven_it).count();
            require!(self.canary == 0 || proven == 0 || begun < self.fleet.now, "{node} went past a hold");
            require!(!self.has_steps || proven < 3, "{node} went past a step");
        }
        Ok(())
    }

    /// Where there is a PodDisruptionBudget, each node has one of its pods, and it can spare one.
    fn judge_pods(&self, node: &str, seen: &Api) -> Result<(), String> {
        let Fleet { api, running, budgets, .. } = &self.fleet;
        let restarts = |(name, state): &(&String, &StateFacts)| {
            let drains_first = state.spec.drain == DrainPolicy::Always && !state.spec.drained;
            seen.nodes.contains_key(*name) && state.is_busy() && !drains_first && running[*name] != state.spec.kubelet
        };
        let restarting: Vec<&str> = api.states.iter().filter(restarts).map(|(name, _)| name.as_str()).collect();
        let is_bound = !budgets.is_empty() && restarting.contains(&node);
        require!(!is_bound || restarting.len() == 1, "{node} took a pod too many out of service");
        Ok(())
    }

    /// Turns are counted as they really are. Specs, labels and health are what the controller could know of them.
    fn judge(&self, node: &str, seen: &Api, decision: &Decision) -> Result<(), String> {
        let states = &self.fleet.api.states;
        let (spec, before) = (&states[node].spec, &seen.states[node]);
        let is_starting =
            |node: &str| seen.nodes[node].has_startup_taint && !decision.untaint.iter().any(|it| it == node);
        let is_down = |node: &str| seen.nodes[node].readiness != Readiness::Ready;
        let known = || states.iter().filter(|(name, _)| seen.nodes.contains_key(*name));
        let has_turn = |name: &String, state: &StateFacts| state.is_busy() || decision.drains.contains_key(name);
        if seen.nodes[node].is_control_plane {
            let count =
                known().filter(|(name, state)| seen.nodes[*name].is_control_plane && has_turn(name, state)).count();
            require!(count <= 1, "two control-plane nodes at once");
        }
        // A node that is down goes back at once to what has been on every node.
        let mut news =
            spec.sources.iter().filter(|new| before.spec.sources.iter().all(|old| old.revision != new.revision));
        let is_rescued =
            is_down(node) && news.clone().count() > 0 && news.all(|it| self.completed.contains(&it.revision));
        for source in &spec.sources {
            let carries =
                |state: &StateFacts, test: &dyn Fn(&ConfigSource) -> bool| state.spec.sources.iter().any(test);
            let has_it = |state: &StateFacts| carries(state, &|it| it.revision == source.revision);
            let config = seen.configs.values().find(|config| config.metadata.uid.as_ref() == Some(&source.uid));
            let rollout = config.map(|config| config.spec.rollout.clone()).unwrap_or_default();
            let selects = |name: &str| {
                let config = config.filter(|config| config.metadata.deletion_timestamp.is_none());
                config.is_some_and(|it| it.spec.node_selector.matches(|key| seen.nodes[name].labels.get(key)))
            };
            let belongs = |name: &str, state: Option<&StateFacts>| {
                selects(name) || state.is_some_and(|state| carries(state, &|it| it.uid == source.uid))
            };
            let size = seen.nodes.keys().filter(|name| belongs(name, seen.states.get(*name))).count();

            if !has_it(before) {
                let counts = |name: &String| !has_failed(before) || !is_to_retry(seen, name);
                let present = seen.states.iter().filter(|(name, _)| seen.nodes.contains_key(*name) && counts(name));
                let failed = present.filter(|(_, it)| has_it(it) && said(it) == Some(Reason::RolledBack)).count();
                require!(failed <= rollout.tolerance(size), "a halted revision spread to {node}");
                let is_poison =
                    spec.kubelet.args.get(&source.name).is_some_and(|value| value == POISON) && !source.leaving;
                let struck = known().filter(|(name, it)| {
                    has_it(it) && (it.is_busy() || said(it) == Some(Reason::RolledBack) && counts(name))
                });
                require!(
                    !is_poison || self.canary == 0 || struck.count() <= 1,
                    "a halted revision got past its canary"
                );
            }
            if is_starting(node) || is_rescued {
                continue;
            }
            // A deletion does without nodes that are lost.
            let is_going = config.is_none_or(|config| config.metadata.deletion_timestamp.is_some());
            let members = || known().filter(|(name, it)| belongs(name, Some(it)) && !is_starting(name));
            let changing = || {
                let counts = |it: &ConfigSource| it.uid == source.uid && (it.leaving || !is_going);
                members().filter(move |(name, it)| has_turn(name, it) && carries(it, &counts))
            };
            // A turn that began with a drain is finished, whoever has gone down since.
            let minds = !is_down(node) && !is_going && !spec.drained && spec.turn.undo.is_none();
            let down = members().filter(|(name, it)| minds && is_down(name) && !has_turn(name, it));
            require!(changing().count() + down.count() <= rollout.budget(size), "{node} overspent the budget");
            let zones =
                changing().filter(|(_, it)| !it.spec.turn.joining).map(|(name, _)| seen.nodes[name].labels.get("zone"));
            let is_bound = rollout.topology_key.is_some() && !spec.turn.joining;
            require!(!is_bound || zones.collect::<BTreeSet<_>>().len() <= 1, "two domains at once");
        }
        Ok(())
    }

    /// Faults stop, and people correct what they broke.
    fn converge(&mut self) -> Result<(), String> {
        self.fleet.brittle.clear();
        self.fleet.verdict.clear();
        self.fleet.api.nodes.values_mut().for_each(|node| node.readiness = Readiness::Ready);
        for name in CONFIGS {
            if let Some(config) = self.fleet.api.configs.get(name) {
                let mut spec = NodeConfigSpec { suspend: false, ..config.spec.clone() };
                spec.kubelet
                    .args
                    .values_mut()
                    .filter(|value| *value == POISON)
                    .for_each(|value| *value = "1".to_owned());
                let nodes = || self.fleet.api.nodes.values();
                if !nodes().any(|node| spec.node_selector.matches(|key| node.labels.get(key))) {
                    spec.node_selector = Default::default();
                }
                self.fleet.put(name, spec);
            }
        }
        for _ in 0..4 {
            self.fleet.settle();
            CONFIGS.into_iter().for_each(|name| self.fleet.promote(name));
        }
        // What failed on its way out of a NodeConfig that has since gone is tried again by any that selects the node.
        if self.fleet.api.states.values().any(|it| matches!(said(it), Some(Reason::RolledBack | Reason::Draining))) {
            self.fleet.put("c", NodeConfigSpec::default());
            self.fleet.settle();
            self.fleet.delete("c");
            self.fleet.settle();
        }
        let Fleet { api, running, .. } = &self.fleet;
        for name in api.configs.keys() {
            let says = self.fleet.says(name);
            require!(
                says == "Verified Ready" || says.starts_with("NoMatchingNodes") && api.nodes.is_empty(),
                "{name} is stuck: {says}: {}",
                self.fleet.message(name)
            );
        }
        for (name, node) in &api.nodes {
            let selected = api.configs.values().filter(|it| it.spec.node_selector.matches(|key| node.labels.get(key)));
            let wanted: BTreeMap<String, String> =
                selected.flat_map(|config| config.spec.kubelet.args.clone()).collect();
            require!(running[name].args == wanted && !node.unschedulable && !node.has_startup_taint, "{name} is stuck");
        }
        Ok(())
    }
}

fn run(seed: u64, bug: Option<Bug>) -> Result<(), String> {
    let mut history = History {
        fleet: Fleet::of(NODES.len()),
        random: Rng::with_seed(seed),
        bug,
        canary: (seed % 2) as i32,
        has_steps: seed % 7 < 3,
        begun: BTreeMap::new(),
        completed: BTreeSet::new(),
        promoted: BTreeSet::new(),
    };
    NODES.into_iter().for_each(|node| history.relabel(node));
    if seed % 5 == 4 {
        let pod = |node| {
            from_yaml(&format!(
                "{{metadata: {{namespace: default, labels: {{app: dns}}, ownerReferences: [{{kind: DaemonSet, controller: true}}]}},
                  spec: {{nodeName: {node}, containers: [{{readinessProbe: {{}}}}]}},
                  status: {{conditions: [{{type: Ready, status: 'True'}}]}}}}"
            ))
        };
        history.fleet.pods = NODES.map(pod).into();
        history.fleet.protect("dns", "maxUnavailable: 1");
    }
    let spec = history.spec("a", "1");
    history.fleet.put("a", spec);
    if seed.is_multiple_of(3) {
        history.fleet.settle();
        history.fleet.promote("a");
        history.fleet.settle();
    }
    let is_replay = std::env::var_os("SEED").is_some();
    let show = |history: &History, act: &str| {
        for (name, state) in history.fleet.api.states.iter().filter(|_| is_replay) {
            let node = &history.fleet.api.nodes[name];
            println!(
                "{act}: {name} {:?} {:?} {:?} {:?}",
                node.readiness,
                said(state),
                state.spec.kubelet.args,
                state.spec.turn
            );
        }
    };
    for _ in 0..100 {
        let act = history.act();
        show(&history, act.as_deref().unwrap_or("last"));
        act?;
    }
    history.converge().inspect_err(|_| show(&history, "end"))
}

#[test]
fn no_history_overspends_a_budget_spreads_a_halted_revision_or_fails_to_converge() {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("HISTORIES").unwrap_or(500), |seed| seed..seed + 1);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| -> Vec<String> {
        let own = seeds.clone().skip(first).step_by(cores);
        own.filter_map(|seed| run(seed, None).err().map(|fault| format!("SEED={seed}: {fault}"))).collect()
    };
    let faults: Vec<String> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{} histories, and none broke a rule", seeds.count());
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, words) in [
        (Bug::SilenceEndsATurn, "overspent"),
        (Bug::OwnWritesAreForgotten, "overspent"),
        (Bug::RollbacksPassForSuccess, "halted"),
        (Bug::RestartsUnderWayAreForgotten, "out of service"),
        (Bug::HoldsAreSkipped, "went past"),
    ] {
        let seed = (0..2000).find(|seed| run(*seed, Some(bug)).is_err_and(|fault| fault.contains(words)));
        println!("{bug:?}: caught by history {}", seed.unwrap_or_else(|| panic!("{bug:?} is never caught")));
    }
}
