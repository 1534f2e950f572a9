//! The parts of a Pod that matter here. Its commands and environment are never held.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{APP_LABEL, CONTROLLER, NodeRecord, Quantities, amount};

#[derive(Deserialize)]
pub struct PodList<P = Pod> {
    pub items: Vec<P>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

/// Only these are held, since `last-applied-configuration` has the environment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Annotations {
    /// On a static pod's mirror, the uid that the pod has on its node.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
    /// Names of volumes, with commas between them.
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    expendable_volumes: String,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    uid: String,
    controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    overhead: Quantities,
    pub resources: Resources,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    pub security_context: SecurityContext,
    pub host_users: Option<bool>,
    pub resource_claims: Vec<IgnoredAny>,
    pub image_pull_secrets: Vec<IgnoredAny>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub sysctls: Vec<Sysctl>,
    pub app_armor_profile: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Sysctl {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: Option<IgnoredAny>,
    /// A claim that is deleted with the pod.
    ephemeral: Option<IgnoredAny>,
    pub image: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub period_seconds: u32,
    pub success_threshold: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    pub image: String,
    pub readiness_probe: Option<Probe>,
    pub startup_probe: Option<Probe>,
    pub security_context: SecurityContext,
    restart_policy: Option<String>,
    pub restart_policy_rules: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Quantities,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    /// Set where the kubelet itself ended the pod.
    pub reason: String,
    pub qos_class: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    terminated: Ending,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ending {
    finished_at: Option<Timestamp>,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Pod {
    pub fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// The uid in the kubelet's metrics and directories.
    pub fn uid_on_the_node(&self) -> &str {
        self.metadata.annotations.mirror_of.as_ref().unwrap_or(&self.metadata.uid)
    }

    /// The init containers too.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    /// When one of its containers last ended and was started again.
    pub fn last_crash(&self) -> Option<Timestamp> {
        self.status.container_statuses.iter().filter_map(|container| container.last_state.terminated.finished_at).max()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it is Ready only once a probe has passed. Of the init containers, only sidecars can have one.
    pub fn is_probed(&self) -> bool {
        self.all_containers().any(|it| it.readiness_probe.is_some() || it.startup_probe.is_some())
    }

    /// It is in service, and would not be if its kubelet forgot the results of its probes. The controller serves
    /// nobody, and its replicas may well share a node.
    pub fn relies_on_probes(&self) -> bool {
        self.is_probed() && self.is_ready() && !self.is_terminating() && !self.is_app(CONTROLLER)
    }

    fn owner(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    /// Its controller's kind.
    pub fn controller(&self) -> Option<&str> {
        self.owner().map(|owner| owner.kind.as_str())
    }

    pub fn controller_uid(&self) -> Option<&str> {
        self.owner().map(|owner| owner.uid.as_str())
    }

    /// The annotation by which it asks autoscalers to leave it alone.
    pub fn forbids_eviction(&self) -> Option<&'static str> {
        let Annotations { safe_to_evict, do_not_disrupt, .. } = &self.metadata.annotations;
        match (safe_to_evict.as_deref(), do_not_disrupt.as_deref()) {
            (Some("false"), _) => Some("cluster-autoscaler.kubernetes.io/safe-to-evict: \"false\""),
            (_, Some(value)) if value != "false" => Some("karpenter.sh/do-not-disrupt"),
            _ => None,
        }
    }

    /// A volume whose data ends with the pod, and that its annotations do not give up.
    pub fn volume_lost_by_eviction(&self) -> Option<&str> {
        let Annotations { safe_to_evict, expendable_volumes, .. } = &self.metadata.annotations;
        let is_given_up = |name: &str| {
            safe_to_evict.as_deref() == Some("true") || expendable_volumes.split(',').any(|it| it.trim() == name)
        };
        let local = self.spec.volumes.iter().filter(|it| it.empty_dir.is_some() || it.ephemeral.is_some());
        local.map(|volume| volume.name.as_str()).find(|name| !is_given_up(name))
    }

    pub fn is_app(&self, name: &str) -> bool {
        self.metadata.labels.get(APP_LABEL).is_some_and(|app| app == name)
    }

    /// A drain leaves these: they would come straight back, or in the controller's case end the drain.
    pub fn stays_in_a_drain(&self) -> bool {
        matches!(self.controller(), Some("DaemonSet" | "Node")) || self.is_app(CONTROLLER)
    }

    /// As the scheduler and the kubelet count it.
    pub fn request(&self, resource: &str) -> f64 {
        let (mut sidecars, mut starting) = (0.0, 0.0_f64);
        for container in &self.spec.init_containers {
            let own = amount(&container.resources.requests, resource);
            starting = starting.max(sidecars + own);
            sidecars += if container.is_sidecar() { own } else { 0.0 };
        }
        let running: f64 =
            self.spec.containers.iter().map(|container| amount(&container.resources.requests, resource)).sum();
        starting.max(running + sidecars).max(amount(&self.spec.resources.requests, resource))
            + amount(&self.spec.overhead, resource)
    }

    pub fn is_allowed_on(&self, node: &NodeRecord) -> bool {
        let holds = |term: &NodeSelectorTerm| {
            let labels = term.match_expressions.iter().flatten().map(|rule| (rule, node.labels.get(&rule.key)));
            labels
                .chain(term.match_fields.iter().flatten().map(|rule| (rule, Some(&node.name))))
                .all(|(rule, value)| satisfies(rule, value))
        };
        let required = &self.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        self.spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && required.as_ref().is_none_or(|required| required.node_selector_terms.iter().any(holds))
    }
}

fn satisfies(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let order = number(value).zip(number(values.first())).map(|(has, limit)| has.cmp(&limit));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order.is_some_and(std::cmp::Ordering::is_gt),
        "Lt" => order.is_some_and(std::cmp::Ordering::is_lt),
        _ => true,
    }
}
