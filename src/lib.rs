//! The custom resources of nodeconfig, a Kubernetes operator that brings the kubelets of existing
//! nodes to a declared state: [`NodeConfig`], which users write, and [`NodeConfigState`], which
//! reports on one node.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod agent;
mod api;
mod apply;
mod cli;
mod cluster;
mod controller;
mod error;
mod files;
mod fleet;
mod host;
mod kubelet;
mod launch;
mod plan;
mod rollout;
#[cfg(test)]
mod testing;
mod text;
mod workloads;
mod yaml;

pub use api::checks::{Checks, NewPodCheck, NodeConditionCheck, PodCheck, PrometheusCheck};
pub use api::file::{File, KeyReference};
pub use api::history::{RevisionEntry, RevisionOutcome, StepStatus};
pub use api::node_config::{
    CloudController, CloudProvider, CloudProviderMode, Computed, DeletionPolicy, DriftPolicy, Halt, KubeletSpec,
    NodeConfig, NodeConfigSpec, NodeConfigStatus, NodeProblem, Overridden,
};
pub use api::paths::{BindMount, DevicePlugins, HostPath, HostPathType, MountPropagation};
pub use api::rollout::{DrainOptions, DrainPolicy, FailurePolicy, Promotion, Rollout, RolloutStep};
pub use api::selector::{NodeSelector, SelectorOperator, SelectorRequirement};
pub use api::service::{Download, Service};
pub use api::state::{
    AgentInfo, Cause, ConfigSource, HistoryEntry, KubeletInfo, NodeConfigState, NodeConfigStateSpec,
    NodeConfigStateStatus, SettingEvidence, Turn, TurnChecks, VolumeFailure,
};
pub use api::versions::VersionRange;
pub use api::window::MaintenanceWindow;

/// The binary's entry point. It is not part of the library's interface.
#[doc(hidden)]
pub use cli::run as run_command_line;
