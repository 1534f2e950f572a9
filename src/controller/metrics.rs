//! The controller's Prometheus metrics. No label names a node, so their number does not grow with the fleet.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::node_config::NodeConfigStatus;

/// Each has up to thirteen series.
const MAX_CONFIGS: usize = 200;
const OUT_OF_TOUCH: Duration = Duration::from_secs(30);

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub upgrade_blocked: Gauge,
    pub releases: Counter,
    pub api_errors: Counter,
    pub decisions: Histogram,
    nodes: Gauges,
    conditions: Gauges,
    step: Gauges,
    hold_until: Gauges,
    revision: Gauges,
    reached: Cell<Option<Instant>>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("nodeconfig"),
            leader: Gauge::default(),
            upgrade_blocked: Gauge::default(),
            releases: Counter::default(),
            api_errors: Counter::default(),
            decisions: Histogram::new(exponential_buckets(0.001, 4.0, 7)),
            nodes: Family::default(),
            conditions: Family::default(),
            step: Family::default(),
            hold_until: Family::default(),
            revision: Family::default(),
            reached: Cell::new(None),
        };
        it.registry.register("leader", "1 for the controller that leads", it.leader.clone());
        let blocked = "Nodes that the next minor version of the kubelet would break";
        it.registry.register("upgrade_blocked_nodes", blocked, it.upgrade_blocked.clone());
        it.registry.register("releases", "Turns given to nodes", it.releases.clone());
        it.registry.register("api_errors", "Watches, renewals and rounds of writes that failed", it.api_errors.clone());
        it.registry.register("decision_seconds", "The time taken to decide who goes next", it.decisions.clone());
        it.registry.register("nodes", "A NodeConfig's nodes, as its status counts them", it.nodes.clone());
        it.registry.register("condition", "1 where a NodeConfig's condition is True", it.conditions.clone());
        it.registry.register("step", "The step that a rollout is at, from 0 for its canaries", it.step.clone());
        it.registry.register("hold_end_seconds", "When a step's hold ends, as Unix time", it.hold_until.clone());
        it.registry.register("revision", "The number of a NodeConfig's present revision", it.revision.clone());
        it
    }

    pub fn reached_the_api(&self) {
        self.reached.set(Some(Instant::now()));
    }

    /// Whether this controller leads, or could.
    pub fn is_ready(&self) -> bool {
        self.reached.get().is_some_and(|reached| reached.elapsed() < OUT_OF_TOUCH)
    }

    pub fn show(&self, statuses: &BTreeMap<String, NodeConfigStatus>) {
        [&self.nodes, &self.conditions, &self.step, &self.hold_until, &self.revision]
            .into_iter()
            .for_each(Gauges::clear);
        for (name, status) in statuses.iter().take(MAX_CONFIGS) {
            let NodeConfigStatus { matched, ready, updating, failed, drifted, unchecked, .. } = *status;
            let counts = [
                ("matched", matched),
                ("ready", ready),
                ("updating", updating),
                ("failed", failed),
                ("drifted", drifted),
                ("unchecked", unchecked),
            ];
            for (state, count) in counts {
                self.nodes.get_or_create(&vec![("name", name.clone()), ("state", state.to_owned())]).set(count.into());
            }
            let step = status.step.as_ref();
            for (gauges, value) in [
                (&self.step, step.map(|step| step.number.into())),
                (&self.hold_until, step.and_then(|step| Some(step.hold_until.as_ref()?.0.as_second()))),
                (&self.revision, status.history.last().map(|entry| entry.number)),
            ] {
                value.into_iter().for_each(|value| _ = gauges.get_or_create(&vec![("name", name.clone())]).set(value));
            }
            for it in &status.conditions {
                let labels = vec![("name", name.clone()), ("type", it.type_.clone()), ("reason", it.reason.clone())];
                self.conditions.get_or_create(&labels).set((it.status == "True").into());
            }
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::testing::from_yaml;

    fn status() -> NodeConfigStatus {
        from_yaml(
            "{matched: 3, step: {holdUntil: '2030-01-01T00:00:00Z'},
              history: [{number: 1, revision: a, generation: 1, time: '2030-01-01T00:00:00Z', outcome: Halted, storedIn: a/b}],
              conditions: [{type: Ready, status: 'True', reason: Verified, message: '', lastTransitionTime: '2030-01-01T00:00:00Z'}]}",
        )
    }

    #[test]
    fn series_are_bounded_and_go_with_their_node_config() {
        let metrics = Metrics::new();
        metrics.show(&(0..999).map(|number| (format!("c{number}"), status())).collect());
        assert_eq!(metrics.text().matches("state=\"matched\"} 3").count(), MAX_CONFIGS);
        metrics.show(&BTreeMap::new());
        assert!(!metrics.text().contains("name="));
    }

    #[test]
    fn the_alerts_the_dashboard_and_the_manual_name_only_metrics_that_exist() {
        let metrics = Metrics::new();
        metrics.show(&[("a".to_owned(), status())].into());
        let names = |text: &str| -> BTreeSet<String> {
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            words.filter(|word| word.starts_with("nodeconfig_")).map(str::to_owned).collect()
        };
        for text in [
            include_str!("../../deploy/monitoring/alerts.yaml"),
            include_str!("../../deploy/monitoring/dashboard.json"),
            include_str!("../../docs/monitoring.md"),
        ] {
            assert!(names(text).len() > 2 && names(text).is_subset(&names(&metrics.text())), "{:?}", names(text));
        }
    }
}
