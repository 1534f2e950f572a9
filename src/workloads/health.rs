//! Whether a node's pods and devices are as well after a restart as before it.
//!
//! Just after a restart the API still shows what the old kubelet wrote. So the new one must first be
//! seen to have taken up the pods, by its own metrics, or failing that by its first Node status.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::pod::{Container, Probe};
use super::{Pod, Workloads, amount, is_extended};
use crate::kubelet::key::key;
use crate::kubelet::version::KubeletVersion;
use crate::kubelet::view::View;
use crate::workloads::identity::Identity;

/// A pod that crashed this recently may well do so again, whatever the kubelet does.
const SHAKY_FOR: SignedDuration = SignedDuration::from_mins(10);
/// A pod whose probes take longer than this to come round is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// What was well before the change.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    pods: Vec<Pod>,
    /// The agent's own pod, shaky ones and slow ones, which the kubelet counts too.
    unwatched: Vec<String>,
    devices: Vec<(String, f64)>,
    node_was_ready: bool,
    heartbeat: Option<Timestamp>,
    identity: Option<Identity>,
}

/// The new kubelet's `/metrics` and `/metrics/probes`, where they can be read.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub metrics: Option<String>,
    pub probes: Option<String>,
    /// Whether it has had time to post its Node's status, and is of a version that does so only if that has changed.
    pub has_nothing_to_post: bool,
}

/// How long a kubelet of 1.32.0 to 1.32.2, which posts its Node's status only if that has changed, takes to find that it
/// has not. It compares once in each period, and the first may have begun before it was ready.
pub fn quiet_after(kubelet: &View, version: Option<&KubeletVersion>) -> Option<Duration> {
    version.filter(|it| it.minor == 32 && it.patch().is_some_and(|patch| patch < 3))?;
    let period = kubelet.nanoseconds(key!("nodeStatusUpdateFrequency")).and_then(|it| u64::try_from(it).ok());
    Some(2 * period.filter(|it| *it > 0).map_or(Duration::from_secs(10), Duration::from_nanos))
}

/// A new kubelet first waits for up to one period, and runs a readiness probe only once the startup probe has passed.
fn time_to_probe(pod: &Pod) -> Duration {
    let seconds = |probe: &Probe| u64::from(probe.period_seconds) * u64::from(probe.success_threshold.max(1));
    let both =
        |it: &Container| it.readiness_probe.iter().chain(&it.startup_probe).map(seconds).fold(0, u64::saturating_add);
    Duration::from_secs(pod.all_containers().map(both).max().unwrap_or_default())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    NotYet(String),
    ForGood(String),
}

impl Baseline {
    pub fn of(Workloads { node, pods }: &Workloads, now: Timestamp) -> Self {
        let is_watched = |pod: &Pod| {
            !["nodeconfig-agent", "nodeconfig-agent-windows"].iter().any(|app| pod.is_app(app))
                && pod.last_crash().is_none_or(|at| now.duration_since(at) > SHAKY_FOR)
                && time_to_probe(pod) <= LONGEST_WAIT
        };
        let well = pods.iter().filter(|pod| pod.is_ready() && pod.metadata.deletion_timestamp.is_none());
        let (pods, others): (Vec<Pod>, Vec<Pod>) = well.cloned().partition(is_watched);
        let devices = node.allocatable.keys().filter(|resource| is_extended(resource));
        Self {
            pods,
            unwatched: others.into_iter().map(|pod| pod.metadata.uid).collect(),
            devices: devices
                .map(|name| (name.clone(), amount(&node.allocatable, name)))
                .filter(|(_, count)| *count > 0.0)
                .collect(),
            node_was_ready: node.ready == "True",
            heartbeat: node.heartbeat,
            identity: None,
        }
    }

    pub fn keeping(self, identity: Option<Identity>) -> Self {
        Self { identity, ..self }
    }

    /// The names of the evidence that `check` gives.
    pub fn evidence(&self) -> Vec<&'static str> {
        [("pods", self.pods.is_empty()), ("devices", self.devices.is_empty()), ("identity", self.identity.is_none())]
            .into_iter()
            .filter(|(_, none)| !none)
            .map(|(name, _)| name)
            .collect()
    }

    /// How much longer than the kubelet itself its pods may take to be seen Ready.
    pub fn time_to_probe(&self) -> Duration {
        self.pods.iter().map(time_to_probe).max().unwrap_or_default()
    }

    pub fn has_probes(&self) -> bool {
        self.pods.iter().flat_map(|pod| &pod.spec.containers).any(|container| container.readiness_probe.is_some())
    }

    /// `progress` must have been read before `now`.
    pub fn check(&self, now: &Workloads, progress: &Progress, started: Timestamp) -> Result<(), Trouble> {
        let wait = |why: String| Err(Trouble::NotYet(why));
        let is_there = |uid: &str| now.pods.iter().find(|pod| pod.metadata.uid == uid);
        let remaining: Vec<&Pod> = self.pods.iter().filter_map(|pod| is_there(&pod.metadata.uid)).collect();
        if let Some(pod) = remaining.iter().find(|pod| pod.status.phase == "Failed" && !pod.status.reason.is_empty()) {
            return Err(Trouble::ForGood(format!("the kubelet ended pod {}: {}", pod.name(), pod.status.reason)));
        }
        if let Some(mismatch) = self.identity.as_ref().and_then(|identity| identity.mismatch(&now.node)) {
            return Err(Trouble::ForGood(mismatch));
        }
        let lives = |pod: &&Pod| !pod.has_ended() && pod.metadata.deletion_timestamp.is_none();
        let remaining: Vec<&Pod> = remaining.into_iter().filter(lives).collect();
        // The API keeps whole seconds.
        let has_posted = progress.has_nothing_to_post
            || now.node.heartbeat != self.heartbeat
                && now.node.heartbeat.is_some_and(|at| at.as_second() >= started.as_second());
        let expected = remaining.len() + self.unwatched.iter().filter_map(|uid| is_there(uid)).filter(lives).count();
        let taken_up =
            progress.metrics.as_deref().map(|page| samples(page, "kubelet_pod_start_duration_seconds_count", &[]));
        if !has_posted && (taken_up.is_none() || !self.devices.is_empty() || self.identity.is_some()) {
            return wait("the kubelet has not posted its Node's status".to_owned());
        }
        if has_posted && self.node_was_ready && now.node.ready != "True" {
            return wait("the Node is no longer Ready".to_owned());
        }
        if let Some(pod) = remaining.iter().find(|pod| !pod.is_ready() || !passes_probes(pod, progress)) {
            return wait(format!("pod {} is no longer Ready", pod.name()));
        }
        if let Some(count) = taken_up.filter(|count| *count < expected as f64) {
            return wait(format!("the kubelet has taken up only {count} of its {expected} running pods"));
        }
        match self.devices.iter().find(|(name, count)| amount(&now.node.allocatable, name) < *count) {
            Some((name, count)) => {
                wait(format!("{} of {name} are allocatable, where {count} were", amount(&now.node.allocatable, name)))
            }
            None => Ok(()),
        }
    }
}

fn passes_probes(pod: &Pod, progress: &Progress) -> bool {
    let Some(page) = &progress.probes else { return true };
    // Some versions cut the generated part off the pod's name there.
    pod.spec.containers.iter().filter(|container| container.readiness_probe.is_some()).all(|container| {
        let labels = [
            ("probe_type", "Readiness"),
            ("result", "successful"),
            ("container", &container.name),
            ("pod_uid", pod.uid_on_the_node()),
        ];
        samples(page, "prober_probe_total", &labels) > 0.0
    })
}

/// The sum of a metric's samples that have these labels.
fn samples(page: &str, metric: &str, labels: &[(&str, &str)]) -> f64 {
    let wanted: Vec<String> = labels.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect();
    let value = |line: &str| {
        let (found, value) = line.strip_prefix(metric)?.rsplit_once(' ')?;
        let has = |label: &String| found.trim_matches(['{', '}']).split(',').any(|one| one == label);
        (wanted.iter().all(has) && (found.is_empty() || found.starts_with('{'))).then(|| value.parse::<f64>().ok())?
    };
    page.lines().filter_map(value).fold(0.0, |sum, value| sum + value)
}
