//! Whether PodDisruptionBudgets can bear a kubelet restart that takes pods out of service. Pure.
//!
//! A budget's status lags behind its pods and knows nothing of restarts that are about to happen. So only the number
//! that it asks for is taken from there, and the healthy pods are counted anew for each batch of turns.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use crate::api::rollout::hundredths;
use crate::api::state::NodeConfigStateSpec;
use crate::workloads::{APP_LABEL, CONTROLLER, Pod};

#[derive(Clone, Debug, PartialEq)]
pub struct PodBudget {
    pub namespace: String,
    pub name: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    /// From its status, unless that is out of date or could not be worked out, as for a DaemonSet.
    desired_healthy: Option<usize>,
}

impl From<PodDisruptionBudget> for PodBudget {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let spec = spec.unwrap_or_default();
        let status = status.filter(|it| it.observed_generation == metadata.generation && it.expected_pods > 0);
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            selector: spec.selector.and_then(|selector| selector.try_into().ok()),
            min_available: spec.min_available,
            max_unavailable: spec.max_unavailable,
            desired_healthy: status.and_then(|status| status.desired_healthy.try_into().ok()),
        }
    }
}

impl PodBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.metadata.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }

    pub fn is_the_controllers(&self) -> bool {
        self.selector == Some(Selector::from_iter([(APP_LABEL, CONTROLLER)]))
    }

    /// How many of its pods must stay healthy. Kubernetes rounds both percentages up.
    fn required(&self, expected: usize) -> usize {
        let pods = |amount: &IntOrString| hundredths(amount, expected).unwrap_or_default().div_ceil(100);
        let by_unavailable = self.max_unavailable.as_ref().map(|most| expected.saturating_sub(pods(most)));
        self.desired_healthy.or(by_unavailable).or(self.min_available.as_ref().map(pods)).unwrap_or_default()
    }
}

/// A node whose kubelet may restart at any moment, or just has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    UnderWay,
    /// It has its turn, and nobody knows when that will end.
    Overdue,
}

/// The pods of one budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headcount {
    expected: usize,
    /// Those that are Ready, and that no restart is about to take out of service.
    healthy: usize,
    /// Those that should be back once the restarts under way have ended.
    returning: usize,
}

impl Headcount {
    pub fn add(&mut self, pod: &Pod, restart: Option<Restart>) {
        if pod.has_ended() || pod.is_terminating() {
            return;
        }
        self.expected += 1;
        match restart.filter(|_| pod.is_probed()) {
            None => self.healthy += usize::from(pod.is_ready()),
            Some(Restart::UnderWay) => self.returning += 1,
            Some(Restart::Overdue) => {}
        }
    }
}

/// A budget that cannot spare some pods now.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub message: String,
    /// It can once the restarts under way have ended.
    pub is_passing: bool,
}

/// A turn that was decided on and not given.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldTurn {
    /// The node's release at the time.
    pub release: i64,
    pub wanted: Rc<NodeConfigStateSpec>,
    pub shortfall: Shortfall,
}

/// What each budget can still spare, within one batch.
#[derive(Default)]
pub struct Ledger<'a> {
    counts: BTreeMap<(&'a str, &'a str), (&'a PodBudget, Headcount)>,
}

impl<'a> Ledger<'a> {
    /// Whether the budget's pods must be counted before `pods` are taken.
    pub fn lacks(&self, budget: &PodBudget, pods: &[Pod]) -> bool {
        pods.iter().any(|pod| budget.covers(pod)) && !self.counts.contains_key(&(&*budget.namespace, &*budget.name))
    }

    pub fn enter(&mut self, budget: &'a PodBudget, count: Headcount) {
        self.counts.insert((&budget.namespace, &budget.name), (budget, count));
    }

    /// Counts these healthy pods as out of service, if every budget can spare them all at once.
    pub fn take(&mut self, pods: &[Pod]) -> Result<(), Shortfall> {
        let shortfalls = self.counts.values().filter_map(|(budget, count)| shortfall(budget, count, pods));
        if let Some(worst) = shortfalls.min_by_key(|shortfall| shortfall.is_passing) {
            return Err(worst);
        }
        for (budget, count) in self.counts.values_mut() {
            let taken = pods.iter().filter(|pod| budget.covers(pod)).count();
            (count.healthy, count.returning) = (count.healthy.saturating_sub(taken), count.returning + taken);
        }
        Ok(())
    }
}

fn shortfall(budget: &PodBudget, count: &Headcount, pods: &[Pod]) -> Option<Shortfall> {
    let covered: Vec<&Pod> = pods.iter().filter(|pod| budget.covers(pod)).collect();
    let (first, required) = (covered.first()?.name(), budget.required(count.expected));
    if count.healthy.saturating_sub(covered.len()) >= required {
        return None;
    }
    let spare = (count.healthy + count.returning).saturating_sub(required);
    let (which, next) = match covered.len() {
        1 => (format!("pod {first}"), "add a healthy replica, or relax the budget"),
        all => (
            format!("pod {first} and {} more", all - 1),
            "spread the pods, relax the budget, or set rollout.drain to Always to move them one by one",
        ),
    };
    let message = format!(
        "a restart of its kubelet would take {which} out of service for a moment, and PodDisruptionBudget {}/{} can \
         spare {spare}; {next}",
        budget.namespace, budget.name
    );
    Some(Shortfall { message, is_passing: spare >= covered.len() })
}
