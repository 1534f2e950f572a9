//! `NodeConfig`: what a user declares. Doc comments here become the CRD's descriptions, and the CEL
//! rules have twins in `validate`, for use with no cluster.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::file::File;
use super::history::{RevisionEntry, StepStatus};
use super::paths::{BindMount, DevicePlugins, HostPath};
use super::rollout::Rollout;
use super::selector::NodeSelector;
use super::service::Service;
use super::versions::VersionRange;

/// Maps in which a key alone says that something is meant, so that `nulls` refuses an entry with no value.
pub(super) const MAPS: &[&str] = &[
    "spec.nodeSelector.matchLabels",
    "spec.kubelet.args",
    "spec.kubelet.featureGates",
    "spec.kubelet.computed.args",
    "spec.sysctls",
];

/// The kubelet settings that the selected nodes must run with, and how to get there.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodeconfig.dev",
    version = "v1alpha1",
    kind = "NodeConfig",
    shortname = "nc",
    status = "NodeConfigStatus",
    derive = "PartialEq",
    doc = "Declares kubelet settings for the nodes that it selects. Whoever may write one is root on those nodes.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"),
    printcolumn(name = "Verified", type_ = "integer", json_path = ".status.ready"),
    printcolumn(name = "Updating", type_ = "integer", json_path = ".status.updating"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type=='Ready')].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeConfigSpec {
    /// Selects nodes by their labels. An empty selector, `{}`, selects every node.
    pub node_selector: NodeSelector,
    /// Of those, only the nodes whose kubelet is of these versions. A node that is upgraded past them is rid of the
    /// settings before its new kubelet starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // On the type, this rule would cost more than the API server allows for a NodeConfigState's list of sources.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.min) || !has(self.max) || int(self.min.substring(2)) <= int(self.max.substring(2))",
        "message": "min must not be above max",
    }]))]
    pub kubelet_version: Option<VersionRange>,
    /// Whether it is `Ready` while its selector has yet to match a node, as for a pool that starts with none.
    #[serde(default)]
    pub allow_empty: bool,
    /// Where two NodeConfigs set the same key on a node, the higher priority wins.
    #[serde(default)]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: i32,
    /// The kubelet's settings. Anything not named here stays as the node has it.
    #[serde(default, skip_serializing_if = "KubeletSpec::is_empty")]
    pub kubelet: KubeletSpec,
    /// What device plugins need of a Linux kubelet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_plugins: Option<DevicePlugins>,
    /// Directories of the host that a Linux kubelet must see, and where.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub bind_mounts: Vec<BindMount>,
    /// Paths that must be the same for a Linux host and its kubelet. What is missing for that is mounted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub host_paths: Vec<HostPath>,
    /// Services to keep running beside the kubelet, such as Azure's cloud-node-manager.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub services: Vec<Service>,
    /// Kernel settings of a Linux host by their names with dots, such as `vm.max_map_count`: now, and at every boot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 128,
        "additionalProperties" = {"type": "string", "maxLength": 1024, "pattern": "^[^\\x00-\\x1f\\x7f-\\x9f]*$"},
        "x-kubernetes-validations" = [{
            "rule": "self.all(name, name.matches('^[a-z]+[.]([-\\\\w]+[./])*[-\\\\w]+$'))",
            "message": "a sysctl's name is words with dots between them, such as vm.max_map_count",
        }],
    ))]
    pub sysctls: BTreeMap<String, String>,
    /// Modules that the kernel of a Linux host must have, such as `br_netfilter`: now, and at every boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 55), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9_]*$")))]
    pub kernel_modules: Vec<String>,
    /// Files that the node must have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "super::file::declared")]
    pub files: Vec<File>,
    /// How fast a change spreads, and how long a node gets to prove it.
    #[serde(default)]
    pub rollout: Rollout,
    /// While true, no node begins to change for this NodeConfig. Nodes that join still get its last good settings.
    #[serde(default)]
    pub suspend: bool,
    /// What happens to a node's settings when this NodeConfig is deleted or stops selecting it. A cloud provider stays
    /// either way, with the services that are declared beside it.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// What happens when something else changes these settings on a node.
    #[serde(default)]
    pub drift_policy: DriftPolicy,
    /// The settings here that may weaken the kubelet's security or cut the node off, each by its config
    /// field or its flag, such as `readOnlyPort`, or a file by its path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 128)))]
    pub allow_unsafe: Vec<String>,
}

/// Settings of a kubelet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.args) || !has(self.removeArgs) || self.removeArgs.all(name, !(name in self.args))",
    "message": "a flag cannot be in both args and removeArgs",
}]))]
#[non_exhaustive]
pub struct KubeletSpec {
    /// The kubelet's cloud provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_provider: Option<CloudProvider>,
    /// Feature gates to turn on or off, by name. The node's other gates stay as they are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256, "x-kubernetes-validations" = [{
        "rule": "self.all(name, name.matches('^[A-Za-z][A-Za-z0-9]{0,127}$'))",
        "message": "a feature gate's name is letters and digits, such as KubeletPSI",
    }]))]
    pub feature_gates: BTreeMap<String, bool>,
    /// Flags to set: the name without its leading dashes, and the flag's whole value as a string.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 128,
        "additionalProperties" = {"type": "string", "maxLength": 4096, "pattern": "^[^\\x00-\\x1f\\x7f-\\x9f]*$"},
        "x-kubernetes-validations" = [{
            "rule": "self.all(name, name.matches('^[a-z][a-z0-9-]{0,127}$'))",
            "message": "a flag's name is lower-case letters, digits and inner dashes, such as max-pods",
        }, {
            "rule": "!('feature-gates' in self)",
            "message": "set gates in featureGates, which merges them with the node's own",
        }, {
            "rule": "!('cloud-provider' in self) && !('cloud-config' in self)",
            "message": "set the provider and its config in cloudProvider",
        }],
    ))]
    pub args: BTreeMap<String, String>,
    /// Flags to remove, wherever the node defines them, by name without the leading dashes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 128), pattern("^[a-z][a-z0-9-]*$")))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub remove_args: Vec<String>,
    /// A merge patch on KubeletConfiguration: maps merge, lists replace, and null removes a key.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "super::crds::free_form_object")]
    pub config: Map<String, Value>,
    /// Settings whose values are CEL expressions, evaluated for each node.
    #[serde(default, skip_serializing_if = "Computed::is_empty")]
    pub computed: Computed,
}

/// Each value is a CEL expression over `node`, such as `node.cpus * 8`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Computed {
    /// As `kubelet.args`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "maxLength": 1024},
        "x-kubernetes-validations" = [{
            "rule": "self.all(name, name.matches('^[a-z][a-z0-9-]{0,127}$'))",
            "message": "a flag's name is lower-case letters, digits and inner dashes, such as max-pods",
        }, {
            "rule": "!('feature-gates' in self) && !('cloud-provider' in self) && !('cloud-config' in self)",
            "message": "feature-gates, cloud-provider and cloud-config cannot be computed",
        }],
    ))]
    pub args: BTreeMap<String, String>,
    /// As `kubelet.config`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "super::crds::free_form_object")]
    pub config: Map<String, Value>,
}

impl Computed {
    pub(crate) fn is_empty(&self) -> bool {
        self.args.is_empty() && self.config.is_empty()
    }
}

impl KubeletSpec {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Which cloud provider the kubelet runs with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.mode != 'InTree' || (has(self.name) && self.name != 'external')",
    "message": "mode InTree needs the provider's name, such as azure",
}, {
    "rule": "self.mode != 'None' || !has(self.name)",
    "message": "mode None takes no name",
}, {
    "rule": "self.mode == 'InTree' || !has(self.configPath)",
    "message": "only mode InTree reads configPath",
}, {
    "rule": "self.mode == 'External' || !has(self.controller)",
    "message": "only mode External has a controller",
}]))]
#[non_exhaustive]
pub struct CloudProvider {
    /// `External` leaves the cloud to a cloud controller manager, `InTree` uses the provider built
    /// into the kubelet, and `None` uses no provider. `External` and `None` drop `--cloud-config`.
    pub mode: CloudProviderMode,
    /// The provider, such as `azure`. Required for `InTree`, optional for `External`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern("^[a-z][a-z0-9-]*$"))]
    pub name: Option<String>,
    /// The absolute path of the in-tree provider's config on the node. Unset, the node's stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), pattern(r"^(/|[A-Za-z]:[/\\])[^\x00-\x1f\x7f-\x9f]+$"))]
    pub config_path: Option<String>,
    /// How to tell that the cloud controller manager is alive. No kubelet becomes `External` until it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<CloudController>,
}

/// The Lease that a cloud controller manager holds while it leads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct CloudController {
    /// The Lease's namespace.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"))]
    pub lease_namespace: String,
    /// The Lease's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$"))]
    pub lease_name: String,
    /// False for one that holds no Lease in this cluster, where you vouch for it yourself.
    pub wait: bool,
}

impl Default for CloudController {
    fn default() -> Self {
        Self {
            lease_namespace: "kube-system".to_owned(),
            lease_name: "cloud-controller-manager".to_owned(),
            wait: true,
        }
    }
}

impl CloudProvider {
    /// The Lease, as `namespace/name`, that must be held before a kubelet gets this provider.
    pub(crate) fn awaited_lease(&self) -> Option<String> {
        let CloudController { lease_namespace, lease_name, wait } = self.controller.clone().unwrap_or_default();
        (wait && self.mode == CloudProviderMode::External).then(|| format!("{lease_namespace}/{lease_name}"))
    }
}

/// How the kubelet meets its cloud.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum CloudProviderMode {
    External,
    InTree,
    #[default]
    None,
}

/// `Repair` puts the settings back within the rollout's budget. `Report` only sets `Drifted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DriftPolicy {
    #[default]
    Repair,
    Report,
}

/// What becomes of settings that are no longer declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum DeletionPolicy {
    #[default]
    Restore,
    Keep,
}

/// How far the selected nodes have come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct NodeConfigStatus {
    /// The generation that this status describes, or -1 before the controller has seen one.
    pub observed_generation: i64,
    /// Nodes that the selector matches.
    pub matched: i32,
    /// Matched nodes whose running kubelet is verified at this generation.
    pub ready: i32,
    /// Nodes that are being changed now.
    pub updating: i32,
    /// Nodes that refused the change or rolled it back.
    pub failed: i32,
    /// Nodes that were verified and have since been changed by something else.
    pub drifted: i32,
    /// Nodes on which one of `rollout.checks` fails or cannot be evaluated.
    pub unchecked: i32,
    /// Up to ten nodes that need attention, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<NodeProblem>,
    /// Up to ten things to know that stop nothing, each with the first node that it concerns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Up to ten of its settings that some nodes do not have, since a NodeConfig of higher priority sets them otherwise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overridden: Vec<Overridden>,
    /// Since when the rollout has stood still. It is `Stalled` after `rollout.progressDeadlineSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    /// A digest of the last selector that matched a node. It tells a pool that has scaled to zero from a mistake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched_selector_hash: Option<String>,
    /// The node that went first to an external cloud provider and kept its addresses, so that the others may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_migrated_node: Option<String>,
    /// The failure that halts the rollout. It stands if its node is deleted, until the spec is edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// The step that the rollout is at, until its revision has reached every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepStatus>,
    /// The last ten revisions, the newest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RevisionEntry>,
    /// `Ready`, `Reconciling` and `Stalled`, as kstatus defines them, and `Drifted`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Default for NodeConfigStatus {
    fn default() -> Self {
        Self {
            observed_generation: -1,
            matched: 0,
            ready: 0,
            updating: 0,
            failed: 0,
            drifted: 0,
            unchecked: 0,
            problems: Vec::new(),
            warnings: Vec::new(),
            overridden: Vec::new(),
            waiting_since: None,
            matched_selector_hash: None,
            first_migrated_node: None,
            halt: None,
            step: None,
            history: Vec::new(),
            conditions: Vec::new(),
        }
    }
}

/// A node that needs attention.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeProblem {
    /// The node's name.
    pub node: String,
    /// The kind of problem, as a condition's reason.
    pub reason: String,
    /// The cause and the next step.
    pub message: String,
}

/// A setting that another NodeConfig wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Overridden {
    /// The setting, such as `config.maxPods`.
    pub setting: String,
    /// The name of the NodeConfig that wins it.
    pub by: String,
    /// On how many nodes.
    pub nodes: i32,
}

/// A failure that halts a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Halt {
    /// The NodeConfig's generation when it failed.
    pub generation: i64,
    /// The revision of its settings that failed.
    pub revision: String,
    /// The node that it failed on.
    pub node: String,
    /// The uid of that node's NodeConfigState, which a new node of the same name does not have.
    pub state_uid: String,
    /// The kind of failure, as a condition's reason.
    pub reason: String,
    /// The node's own message.
    pub message: String,
}
