//! Rollouts on a fake fleet: an API server that is a few maps, and agents that answer on command.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use proptest::prelude::*;

use super::*;
use crate::api::conditions::{self, Phase, Reason, Summary};
use crate::api::node_config::{DrainPolicy, KubeletSpec, NodeConfigSpec};
use crate::api::validate::budget;
use crate::testing::{from_yaml, seeded};

/// A node rolls back any spec with this value.
const POISON: &str = "666";

#[derive(Default)]
struct Fleet {
    configs: BTreeMap<String, NodeConfig>,
    nodes: BTreeMap<String, NodeRecord>,
    states: BTreeMap<String, NodeConfigState>,
    running: BTreeMap<String, KubeletSpec>,
    drains: BTreeMap<String, (i64, Drain)>,
    /// The nodes with a pod that may not be evicted.
    guarded: Vec<&'static str>,
    leases: BTreeSet<String>,
    now: Timestamp,
    created: u32,
}

impl Fleet {
    fn of(count: usize) -> Self {
        let mut fleet =
            Self { nodes: (1..=count).map(|n| (format!("n{n}"), NodeRecord::default())).collect(), ..Self::default() };
        fleet.settle();
        fleet
    }

    fn apply(&mut self, name: &str, spec: &str) {
        let spec: NodeConfigSpec = from_yaml(spec);
        self.created += 1;
        let config = self.configs.entry(name.to_owned()).or_insert_with(|| NodeConfig::new(name, spec.clone()));
        config.metadata.uid.get_or_insert(format!("{name}-{}", self.created));
        *config.metadata.generation.get_or_insert(0) += 1;
        config.spec = spec;
    }

    fn delete(&mut self, name: &str) {
        if let Some(config) = self.configs.get_mut(name) {
            config.metadata.deletion_timestamp = Some(Time(self.now));
            *config.metadata.generation.get_or_insert(0) += 1;
        }
        self.configs
            .retain(|_, config| config.metadata.deletion_timestamp.is_none() || config.metadata.finalizers.is_some());
    }

    /// Whether the controller wrote anything.
    fn control(&mut self) -> bool {
        let before = (self.configs.clone(), self.states.clone(), self.nodes.clone(), self.drains.clone());
        let decision = decide(&World {
            configs: self.configs.values().collect(),
            nodes: self.nodes.iter().map(|(name, facts)| (name.as_str(), facts)).collect(),
            states: self.states.iter().map(|(name, state)| (name.as_str(), state)).collect(),
            drains: &self.drains,
            leases: &self.leases,
            now: self.now,
        });
        for (node, on) in decision.cordons {
            let node = self.nodes.get_mut(&node).unwrap();
            (node.unschedulable, node.has_cordon_mark) = (on, on);
        }
        let progress = |node: &str| match self.guarded.contains(&node) {
            true => Drain::Blocked { message: "pod web may not go".to_owned(), stalled: false },
            false => Drain::Done,
        };
        self.drains =
            decision.drains.iter().map(|(node, release)| (node.clone(), (*release, progress(node)))).collect();
        for (name, wanted) in decision.finalizers {
            match wanted {
                true => self.configs.get_mut(&name).unwrap().metadata.finalizers = Some(vec![FINALIZER.to_owned()]),
                false => _ = self.configs.remove(&name),
            }
        }
        for (node, spec) in decision.specs {
            let state = self.states.entry(node.clone()).or_insert_with(|| NodeConfigState::new(&node, spec.clone()));
            state.metadata.creation_timestamp.get_or_insert(Time(self.now));
            *state.metadata.generation.get_or_insert(0) += 1;
            state.spec = spec;
        }
        for (name, status) in decision.statuses {
            self.configs.get_mut(&name).unwrap().status = Some(status);
        }
        before != (self.configs.clone(), self.states.clone(), self.nodes.clone(), self.drains.clone())
    }

    fn answer(&mut self, node: &str) {
        let Some(state) = self.states.get_mut(node) else { return };
        let (generation, spec, status) =
            (state.metadata.generation.unwrap(), &state.spec, state.status.get_or_insert_default());
        let running = self.running.entry(node.to_owned()).or_default();
        let released = spec.release > status.release;
        let must_drain = spec.drain == DrainPolicy::Always && !spec.drained && *running != spec.kubelet;
        if released && !must_drain && spec.kubelet.args.values().all(|value| value != POISON) {
            running.clone_from(&spec.kubelet);
        }
        let (phase, reason) = match *running == spec.kubelet {
            true if spec.sources.iter().all(|source| source.leaving) => (Phase::Idle, Reason::Unmanaged),
            true => (Phase::Ready, Reason::Verified),
            false if must_drain && (released || status.reason() == Some(Reason::Draining)) => {
                (Phase::Reconciling, Reason::Draining)
            }
            false if released || status.reason() == Some(Reason::RolledBack) => (Phase::Stalled, Reason::RolledBack),
            false => (Phase::Reconciling, Reason::Drifted),
        };
        let summary = Summary { phase, reason, message: "as the agent put it".to_owned(), drifted: false };
        status.conditions = summary.conditions(&status.conditions, generation, self.now);
        (status.observed_generation, status.release) = (generation, spec.release);
    }

    fn decide(&mut self) -> Vec<&str> {
        while self.control() {}
        let is_busy =
            |state: &NodeConfigState| state.spec.release > state.status.as_ref().map_or(0, |status| status.release);
        self.states.iter().filter(|(_, state)| is_busy(state)).map(|(name, _)| name.as_str()).collect()
    }

    fn settle(&mut self) {
        for _ in 0..100 {
            self.decide();
            let before = self.states.clone();
            self.nodes
                .clone()
                .iter()
                .filter(|(_, facts)| facts.ready != "Unknown")
                .for_each(|(node, _)| self.answer(node));
            if before == self.states {
                return;
            }
        }
        panic!("the fleet never comes to rest");
    }

    /// The reason, and the conditions that hold.
    fn says(&self, name: &str) -> String {
        let conditions = &self.configs[name].status.as_ref().unwrap().conditions;
        let holding =
            conditions.iter().filter(|condition| condition.status == "True").map(|condition| condition.type_.as_str());
        [conditions::ready(conditions).unwrap().reason.as_str()]
            .into_iter()
            .chain(holding)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn cordoned(&self) -> Vec<&str> {
        self.nodes.iter().filter(|(_, node)| node.unschedulable).map(|(name, _)| name.as_str()).collect()
    }

    fn levels(&self) -> Vec<&str> {
        self.running.values().map(|kubelet| kubelet.args.get("v").map_or("-", String::as_str)).collect()
    }
}

fn level(value: &str, rest: &str) -> String {
    format!("{{nodeSelector: {{}}, kubelet: {{args: {{v: '{value}'}}}}, {rest}}}")
}

#[test]
fn nodes_go_within_the_budget_and_ready_waits_for_the_last() {
    let mut fleet = Fleet::of(5);
    fleet.apply("a", &level("1", "rollout: {maxUnavailable: 50%}"));
    assert_eq!(fleet.decide(), ["n1", "n2"]);
    fleet.answer("n2");
    assert_eq!(fleet.decide(), ["n1", "n3"]);
    assert_eq!(fleet.says("a"), "RollingOut Reconciling");
    fleet.settle();
    assert_eq!(fleet.says("a"), "Verified Ready");
}

#[test]
fn a_failure_halts_the_rollout_and_a_correction_starts_at_the_failed_node() {
    let mut fleet = Fleet::of(3);
    fleet.nodes.get_mut("n1").unwrap().ready = "Unknown".into();
    fleet.apply("a", &level(POISON, ""));
    fleet.settle();
    fleet.nodes.get_mut("n1").unwrap().ready = "True".into();
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "RolledBack Stalled");
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.decide(), ["n2"]);
    fleet.settle();
    assert_eq!(fleet.levels(), ["1"; 3]);
}

#[test]
fn any_edit_retries_a_failed_node_and_restarts_no_other() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.apply("a", &level("1", "rollout: {timeoutSeconds: 300}"));
    assert_eq!(fleet.decide(), [""; 0]);
    fleet.apply("a", &level(POISON, ""));
    fleet.settle();
    fleet.apply("a", &level(POISON, "rollout: {timeoutSeconds: 600}"));
    assert_eq!(fleet.decide(), ["n1"]);
}

#[test]
fn the_higher_priority_wins_even_through_a_flag_and_a_tie_is_a_conflict() {
    let mut fleet = Fleet::of(1);
    fleet.apply("a", "{nodeSelector: {}, kubelet: {args: {max-pods: '50', v: '1'}}}");
    fleet.apply("b", "{nodeSelector: {}, kubelet: {config: {maxPods: 60}}}");
    fleet.settle();
    assert_eq!([fleet.says("a"), fleet.says("b")], ["Conflict Stalled"; 2]);
    assert_eq!(fleet.levels(), ["-"]);
    fleet.apply("b", "{nodeSelector: {}, priority: 1, kubelet: {config: {maxPods: 60}}}");
    fleet.settle();
    assert_eq!(fleet.running["n1"], from_yaml("{args: {v: '1'}, config: {maxPods: 60}}"));
    assert_eq!([fleet.says("a"), fleet.says("b")], ["Verified Ready"; 2]);
}

#[test]
fn a_node_without_an_agent_is_never_ready_and_holds_up_no_other() {
    let mut fleet = Fleet::of(1);
    fleet.nodes.insert("n0".to_owned(), NodeRecord::default());
    fleet.apply("a", &level("1", ""));
    assert_eq!(fleet.decide(), ["n1"]);
    fleet.answer("n1");
    fleet.decide();
    assert_eq!(fleet.says("a"), "AgentMissing Reconciling");
    fleet.now += SignedDuration::from_secs(61);
    fleet.decide();
    assert_eq!(fleet.says("a"), "AgentMissing Stalled");
    fleet.delete("a");
    fleet.decide();
    for _ in 0..2 {
        fleet.answer("n1");
        fleet.decide();
    }
    assert!(fleet.configs.is_empty());
}

#[test]
fn an_agent_that_falls_silent_keeps_its_turn() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.now += SignedDuration::from_hours(1);
    assert_eq!(fleet.decide(), ["n1"]);
    assert_eq!(fleet.says("a"), "AgentMissing Stalled");
}

#[test]
fn a_node_that_dies_after_its_change_is_not_ready_and_uses_up_the_budget() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.decide();
    fleet.answer("n1");
    fleet.nodes.get_mut("n1").unwrap().ready = "Unknown".into();
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "KubeletUnhealthy Reconciling");
}

#[test]
fn deleting_restores_within_the_budget_before_the_object_goes() {
    let mut fleet = Fleet::of(2);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.delete("a");
    assert_eq!(fleet.decide(), ["n1"]);
    assert_eq!(fleet.says("a"), "Restoring Reconciling");
    fleet.settle();
    assert_eq!(fleet.levels(), ["-"; 2]);
    assert!(fleet.configs.is_empty() && fleet.states.values().all(|state| state.spec.sources.is_empty()));
}

#[test]
fn a_node_config_that_no_node_can_have_changes_none() {
    let mut fleet = Fleet::of(1);
    fleet.apply("a", &level("1", ""));
    fleet.settle();
    fleet.apply("a", "{nodeSelector: {}, kubelet: {config: {maxPods: many}}}");
    fleet.apply("b", "{nodeSelector: {}, kubelet: {config: {podPidsLimit: 9}}}");
    fleet.apply("c", "{nodeSelector: {matchLabels: {pool: none}}}");
    fleet.settle();
    assert_eq!(
        [fleet.says("a"), fleet.says("b"), fleet.says("c")],
        ["Refused Stalled", "Blocked Stalled", "NoMatchingNodes"]
    );
    assert_eq!(fleet.levels(), ["1"]);
}

#[test]
fn a_blocked_drain_keeps_its_turn_and_only_our_own_cordons_are_lifted() {
    let mut fleet = Fleet::of(3);
    fleet.nodes.get_mut("n3").unwrap().unschedulable = true;
    fleet.guarded = vec!["n1"];
    fleet.apply("a", &level("1", "rollout: {drain: Always}"));
    fleet.settle();
    assert_eq!(
        (fleet.says("a").as_str(), fleet.cordoned(), fleet.levels()),
        ("DrainBlocked Reconciling", vec!["n1", "n3"], vec!["-"; 3])
    );
    fleet.guarded.clear();
    fleet.settle();
    assert_eq!((fleet.says("a").as_str(), fleet.cordoned()), ("Verified Ready", vec!["n3"]));
}

#[test]
fn deleting_a_node_config_that_failed_or_is_draining_leaves_no_cordon() {
    for guarded in [vec![], vec!["n1"]] {
        let mut fleet = Fleet { guarded, ..Fleet::of(2) };
        fleet.apply("a", &level(POISON, "rollout: {drain: Always}"));
        fleet.settle();
        fleet.delete("a");
        fleet.settle();
        assert!(fleet.configs.is_empty() && fleet.cordoned().is_empty());
    }
}

#[derive(Clone, Debug)]
enum Act {
    Apply { name: &'static str, value: &'static str, pool: bool, budget: u8 },
    Delete(&'static str),
    Relabel(usize),
    Drift(usize),
    Answer(usize),
}

fn act() -> impl Strategy<Value = Act> {
    let name = || proptest::sample::select(vec!["a", "b"]);
    let value = proptest::sample::select(vec!["1", "2", "3", POISON]);
    prop_oneof![
        2 => (name(), value, any::<bool>(), 1..3_u8).prop_map(|(name, value, pool, budget)| Act::Apply { name, value, pool, budget }),
        1 => name().prop_map(Act::Delete),
        1 => (1..=5_usize).prop_map(Act::Relabel),
        1 => (1..=5_usize).prop_map(Act::Drift),
        8 => (1..=5_usize).prop_map(Act::Answer),
    ]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_history_overspends_a_budget_or_makes_ready_untrue(acts in proptest::collection::vec(act(), 1..50)) {
        let mut fleet = Fleet::of(5);
        for act in acts {
            match act {
                Act::Apply { name, value, pool, budget } => {
                    let selector = if pool { "{matchLabels: {pool: x}}" } else { "{}" };
                    let drain = if value == "2" { "Always" } else { "IfNeeded" };
                    let rest = format!("kubelet: {{args: {{{name}: '{value}'}}}}, rollout: {{maxUnavailable: {budget}, drain: {drain}}}");
                    fleet.apply(name, &format!("{{nodeSelector: {selector}, {rest}}}"));
                }
                Act::Delete(name) => fleet.delete(name),
                Act::Relabel(n) => {
                    let labels = &mut fleet.nodes.get_mut(&format!("n{n}")).unwrap().labels;
                    if labels.remove("pool").is_none() {
                        labels.insert("pool".to_owned(), "x".to_owned());
                    }
                }
                Act::Drift(n) => {
                    fleet.running.insert(format!("n{n}"), KubeletSpec::default());
                    fleet.answer(&format!("n{n}"));
                }
                Act::Answer(n) => fleet.answer(&format!("n{n}")),
            }
            let before = fleet.states.clone();
            let busy: Vec<String> = fleet.decide().into_iter().map(str::to_owned).collect();
            for (name, config) in &fleet.configs {
                let carries = |node: &&String| fleet.states[*node].spec.sources.iter().any(|source| source.name == *name);
                let is_new = |node: &String| {
                    let was_draining = before[node].status.as_ref().unwrap().reason() == Some(Reason::Draining);
                    fleet.states[node].spec.release > before[node].spec.release && !was_draining
                };
                if busy.iter().filter(carries).any(is_new) {
                    prop_assert!(busy.iter().filter(carries).count() <= budget(&config.spec.rollout.max_unavailable, 5).unwrap());
                }
                let matched = fleet.nodes.iter().filter(|(_, facts)| config.spec.node_selector.matches(&facts.labels));
                for (node, _) in matched.filter(|_| fleet.says(name).contains("Ready")) {
                    prop_assert_eq!(fleet.running[node].args.get(name), config.spec.kubelet.args.get(name));
                }
            }
        }
        fleet.delete("a");
        fleet.delete("b");
        fleet.settle();
        prop_assert!(fleet.configs.is_empty(), "{:?}", fleet.configs);
        prop_assert!(fleet.running.values().all(KubeletSpec::is_empty) && fleet.cordoned().is_empty());
    }
}

#[test]
fn no_node_becomes_external_until_the_named_cloud_controller_is_alive() {
    let mut fleet = Fleet::of(2);
    fleet.leases.insert("kube-system/cloud-controller-manager".to_owned());
    fleet.apply("a", "{nodeSelector: {}, kubelet: {cloudProvider: {mode: External, controller: {leaseName: ours}}}}");
    assert_eq!(fleet.decide(), [""; 0]);
    assert_eq!(fleet.says("a"), "WaitingForCloudController Reconciling");
    fleet.leases.insert("kube-system/ours".to_owned());
    assert_eq!(fleet.decide(), ["n1"]);

    fleet.leases.clear();
    fleet.answer("n1");
    assert_eq!(fleet.decide(), [""; 0]);
    fleet.states.get_mut("n2").unwrap().status.as_mut().unwrap().kubelet = Some(from_yaml("{cloudProvider: external}"));
    assert_eq!(fleet.decide(), ["n2"], "one that is external already has nothing to lose");
}
