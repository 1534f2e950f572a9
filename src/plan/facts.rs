//! What is known of a node beyond its files.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::check::Caller;
use super::mounts::MountViews;
use crate::kubelet::effects::Effect;
use crate::kubelet::evidence::ObservedKubelet;
use crate::kubelet::process::{Process, ServiceState};
use crate::kubelet::runtime::RuntimeStatus;
use crate::kubelet::version::KubeletVersion;
use crate::workloads::Workloads;
use crate::workloads::new_pod::Outcome;
use crate::workloads::pressure::Usage;

#[derive(Default)]
pub struct NodeFacts {
    pub origin: Origin,
    pub version: Option<KubeletVersion>,
    pub node_name: Option<String>,
    pub hostname: Option<String>,
    /// The running kubelet. Settings that it has by default are not worth a restart.
    pub seen: Option<ObservedKubelet>,
    pub cluster: Cluster,
}

#[derive(Default)]
pub enum Origin {
    /// Files in which nothing runs.
    #[default]
    Tree,
    /// What an agent has reported. It has only the kubelet's own files, so the absence of another says nothing.
    Inventory,
    Live(Box<LiveFacts>),
}

/// What the API server says of the Node and its pods.
#[derive(Default)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Cluster {
    #[default]
    NotAsked,
    /// There is none to ask.
    Absent,
    Unreachable(String),
    Has(Workloads),
}

pub struct LiveFacts {
    pub now: SystemTime,
    pub kubelet: ServiceState,
    /// What shows the kubelet to be healthy, or why it is not.
    pub health: Result<Vec<&'static str>, String>,
    /// The running services that a restart of the kubelet stops, in the order to start them.
    pub dependents: Vec<String>,
    /// By name, those of `NodeSnapshot::services` that run.
    pub services: BTreeMap<String, Process>,
    /// By name, for those of `NodeSnapshot::readers`: the running services that stop with it.
    pub bound: BTreeMap<String, Vec<String>>,
    /// What `modprobe --show-depends` prints for each module that is asked for, and that it finds.
    pub modules: BTreeMap<String, String>,
    /// Only where a mount or a path is declared, or was.
    pub mounts: Option<MountViews>,
    pub for_preflight: PreflightFacts,
}

/// These cost more to find, so they are looked for only once there is a plan that they bear on.
#[derive(Default)]
pub struct PreflightFacts {
    /// Whether the daemon runs that `owners` knows for this operating system.
    pub has_an_owner: bool,
    /// The first of the plan's preconditions that does not hold.
    pub unmet: Option<Effect>,
    pub usage: Usage,
    /// The running services that a stop of the kubelet stops.
    pub bound_to_the_kubelet: Vec<String>,
    /// Where the plan restarts a service, which may be the container runtime.
    pub runtime: Option<Result<RuntimeStatus, String>>,
    /// Where the kubelet is to keep running: those that reach the API server now.
    pub callers: Vec<Caller>,
    pub new_pod: Option<FirstPod>,
    /// Where there is no cluster to ask, as the kubelet's own credentials show them.
    pub workloads: Option<Result<Workloads, String>>,
}

/// What became of a pod that was started before the change.
#[derive(Clone)]
pub struct FirstPod {
    pub outcome: Outcome,
    pub took: Duration,
}

impl NodeFacts {
    pub fn live(&self) -> Option<&LiveFacts> {
        if let Origin::Live(live) = &self.origin { Some(live) } else { None }
    }

    pub fn process(&self) -> Option<&Process> {
        self.live()?.kubelet.process()
    }

    pub fn mounts(&self) -> Option<&MountViews> {
        self.live()?.mounts.as_ref()
    }

    pub fn workloads(&self) -> Option<&Workloads> {
        if let Cluster::Has(workloads) = &self.cluster { Some(workloads) } else { None }
    }

    pub fn minor(&self) -> Option<u32> {
        self.version.as_ref().map(|version| version.minor)
    }
}
