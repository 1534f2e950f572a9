//! `NodeConfigState`: the conversation between the controller, which writes its spec, and one node's
//! agent, which writes its status.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::NewPodCheck;
use super::conditions::{self, Reason};
use super::file::File;
use super::node_config::{DeletionPolicy, DriftPolicy, KubeletSpec};
use super::paths::{BindMount, DevicePlugins, HostPath};
use super::rollout::DrainPolicy;
use super::service::Service;
use super::versions::VersionRange;

/// What this node may apply now. Only the controller writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeconfig.dev",
    version = "v1alpha1",
    kind = "NodeConfigState",
    shortname = "ncs",
    status = "NodeConfigStateStatus",
    derive = "PartialEq",
    doc = "One node's merged settings and what its agent found. It is named after the Node and owned by it.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Kubelet", type_ = "string", json_path = ".status.kubelet.version"),
    printcolumn(name = "Pid", type_ = "integer", json_path = ".status.kubelet.pid"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type=='Ready')].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.release >= oldSelf.release",
    "message": "release never goes back",
}]))]
#[non_exhaustive]
pub struct NodeConfigStateSpec {
    /// Goes up by one each time the node gets its turn. The agent changes the node only while this
    /// is above `status.release`, and until then the node counts against `maxUnavailable`.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub release: i64,
    /// What that release was for.
    #[serde(default)]
    pub turn: Turn,
    /// When the controller last wrote this spec. An agent that does not answer is reported missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Time>,
    /// The settings of every NodeConfig that selects the node, merged by priority.
    #[serde(default, skip_serializing_if = "KubeletSpec::is_empty")]
    pub kubelet: KubeletSpec,
    /// What they ask for device plugins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_plugins: Option<DevicePlugins>,
    /// Their bind mounts, merged by the kubelet's path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind_mounts: Vec<BindMount>,
    /// Their host paths, merged by path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_paths: Vec<HostPath>,
    /// Their services, merged by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub services: Vec<Service>,
    /// Their kernel settings, merged by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<String, String>,
    /// All their kernel modules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_modules: Vec<String>,
    /// Their files, merged by path. Each names its content by a digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// The namespace in which the controller keeps that content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files_namespace: Option<String>,
    /// The shortest `rollout.timeoutSeconds` among the sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 3600))]
    pub timeout_seconds: Option<i32>,
    /// The longest `rollout.minReadySeconds` among the sources.
    #[serde(default)]
    #[schemars(range(min = 0, max = 3600))]
    pub min_ready_seconds: i32,
    /// The `rollout.drain` of the strongest source that says other than `IfNeeded`.
    #[serde(default)]
    pub drain: DrainPolicy,
    /// Whether the controller drained the node for this release.
    #[serde(default)]
    pub drained: bool,
    /// `Report` if any source says so.
    #[serde(default)]
    pub drift_policy: DriftPolicy,
    /// The sources' `allowUnsafe`, without the names of settings that a source won and does not list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_unsafe: Vec<String>,
    /// The NodeConfigs behind this spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<ConfigSource>,
}

/// The controller's record of a node's last release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Turn {
    /// The revisions that the node was released with, and so can be a canary for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    /// Those that had failed on it before. They count as failed until it is verified.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<String>,
    /// Whether the node was new to the cluster, and got the last good settings.
    pub joining: bool,
    /// The uids of the sources that it was to change the node for, whose `drainOptions` count. Empty means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Takes the place of a shorter `minReadySeconds`, where the node is the first of a migration.
    #[schemars(range(min = 0, max = 3600))]
    pub min_ready_seconds: i32,
    /// Why the drain that the agent then asked for gave up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_failure: Option<String>,
    /// The longest `rollout.watchSeconds` among the sources that it was to change the node for.
    #[schemars(range(min = 0, max = 86400))]
    pub watch_seconds: i32,
    /// Set where one of those sources asks for a new pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_pod: Option<NewPodCheck>,
    /// Set where the node has a new revision, and any source has checks of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<TurnChecks>,
    /// The check that has failed, where the turn is to undo the node's last change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<String>,
}

/// How a node has fared with the checks that the controller evaluates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct TurnChecks {
    /// Digests of those that passed before the turn. Only these can count against its change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_before: Vec<String>,
    /// Whether all have passed since.
    pub passed: bool,
}

/// One NodeConfig's part in a node's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConfigSource {
    /// The NodeConfig's name.
    pub name: String,
    /// The NodeConfig's uid.
    pub uid: String,
    /// The generation that was merged. A later one that changes nothing for this node is not written here.
    pub generation: i64,
    /// A digest of the NodeConfig's settings and priority.
    #[serde(default)]
    pub revision: String,
    /// The settings that it won, such as `config.maxPods`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    /// What happens to those settings when it leaves.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// True once the NodeConfig is deleted or no longer selects the node.
    #[serde(default)]
    pub leaving: bool,
    /// The versions that it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_version: Option<VersionRange>,
}

impl NodeConfigStateSpec {
    /// For the present turn.
    pub(crate) fn seconds_to_stay_up(&self) -> i32 {
        self.min_ready_seconds.max(self.turn.min_ready_seconds)
    }
}

impl ConfigSource {
    pub(crate) fn has_the_provider(&self) -> bool {
        self.settings.iter().any(|name| name == "cloudProvider")
    }

    /// It goes, and its settings stay as they are.
    pub(crate) fn is_let_be(&self) -> bool {
        self.leaving && self.deletion_policy == DeletionPolicy::Keep
    }
}

/// What the node's agent found and did. Only that agent writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct NodeConfigStateStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The last `spec.release` that the agent has finished with, well or badly.
    pub release: i64,
    /// The agent itself.
    pub agent: AgentInfo,
    /// The kubelet that the agent last saw running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<KubeletInfo>,
    /// Each verified setting, and what proved it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<SettingEvidence>,
    /// What showed the kubelet to be healthy: `process`, `healthz`, `containerManager`, `lease`,
    /// `pods`, `devices`, `identity`, `newPod`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<String>,
    /// What the new pod of the last change could not show, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// Names the new pod that the agent asks the controller to start on its node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{16}$"))]
    pub new_pod: Option<String>,
    /// Until when a failure counts against the last change, by the node's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched_until: Option<Time>,
    /// The files that nodeconfig has created or edited on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Things to know about these settings on this node, which stop nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Up to ten pods that have failed to mount a volume since the last change or the kubelet's start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume_failures: Vec<VolumeFailure>,
    /// `Ready`, `Reconciling` and `Stalled`, as kstatus defines them, and `Drifted`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The last ten outcomes, the newest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// Up to ten settings, or needs of the host, that the next minor version of the kubelet would exit on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub upgrade_obstacles: Vec<String>,
    /// The kubelet's settings and their sources, with credentials hidden, for `nodeconfig plan`, `audit`, `import`
    /// and `upgrade-check`. Its form may change, so read it through those.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub inventory: String,
}

impl NodeConfigStateStatus {
    /// The `Ready` condition's reason, if this version knows it.
    pub(crate) fn reason(&self) -> Option<Reason> {
        Reason::parse(&conditions::ready(&self.conditions)?.reason)
    }

    pub(crate) fn message(&self) -> &str {
        conditions::ready(&self.conditions).map_or("", |ready| &ready.message)
    }
}

/// A node's agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AgentInfo {
    /// The agent's version.
    pub version: String,
    /// When the agent shut down. Unset while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<Time>,
    /// The pod that it runs in, as `namespace/name`. The controller notices when that dies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

/// A running kubelet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct KubeletInfo {
    /// The version of the kubelet's binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Its process id.
    pub pid: i64,
    /// Names this one run of the kubelet, where a process id may be reused.
    pub instance: String,
    /// The `--cloud-provider` that it runs with.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cloud_provider: String,
}

/// The proof of one setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SettingEvidence {
    /// The setting, such as `config.maxPods`.
    pub name: String,
    /// Where the running kubelet was seen to have it: `commandLine`, `configz` or `metrics`. The
    /// weakest is `files`: the kubelet could not be asked, but started after its files last changed.
    /// A service has `process`, `commandLine` and `checksum`. A mount has `mountTable`, a host
    /// path `fileType`, and the device-plugin socket `connection`. A sysctl or a module has `kernel` and `boot`.
    /// A file has `content`, and `restart` where services have started since it changed.
    pub evidence: Vec<String>,
}

/// A pod that cannot mount a volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct VolumeFailure {
    /// The pod, as `namespace/name`.
    pub pod: String,
    /// The kubelet's own message.
    pub message: String,
}

/// One outcome on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When it happened, by the node's clock.
    pub time: Time,
    /// The `spec.release` that it belongs to.
    pub release: i64,
    /// The outcome, as a condition's reason.
    pub reason: String,
    /// Set where the agent acts on the entry later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// What happened.
    pub message: String,
}

/// What lies behind an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Cause {
    /// The change was cut short and undone. It is tried once more.
    Interrupted,
    /// Something keeps undoing the settings, so drift is not repaired until a NodeConfig is edited.
    RepairsStopped,
    /// The change did harm after its commit and could not be undone, so the node is not `Ready` though it has it.
    NotUndone,
}
