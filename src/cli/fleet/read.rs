//! Reads a cluster, a page at a time, and keeps only what the commands use.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ListParams, ObjectMeta};
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::conditions::Reason;
use crate::api::node_config::NodeConfig;
use crate::api::state::{NodeConfigState, NodeConfigStateSpec};
use crate::cli::arguments::Cluster;
use crate::cluster;
use crate::fleet::{Member, progress};
use crate::text::causes;
use crate::workloads::{NodeRecord, Pod, Workloads};

const PAGE: u32 = 500;
/// For more nodes than this, one list of every pod is less work than a list for each.
const FEW: usize = 100;

/// A node writes the status, so nothing in it has a stricter type than the API server enforces.
#[derive(Resource, Clone, Debug, Default, Deserialize)]
#[resource(inherit = NodeConfigState)]
#[serde(from = "Wire")]
pub struct State {
    pub metadata: ObjectMeta,
    pub spec: NodeConfigStateSpec,
    pub step: Option<progress::Step>,
    owner: Option<String>,
    inventory: String,
    is_verified: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: NodeConfigStateSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    resource_version: Option<String>,
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    new_pod: Option<String>,
    release: f64,
    agent: BTreeMap<String, serde::de::IgnoredAny>,
    conditions: Vec<Condition>,
    inventory: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    reason: String,
}

impl From<Wire> for State {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let said = status.conditions.iter().find(|it| it.r#type == "Ready").and_then(|it| Reason::parse(&it.reason));
        Self {
            step: progress::step(&spec, status.release as i64, said, status.new_pod.is_some()),
            is_verified: said == Some(Reason::Verified) && status.release as i64 == spec.release,
            spec,
            owner: metadata.owner_references.into_iter().next().map(|owner| owner.uid),
            metadata: ObjectMeta {
                name: metadata.name,
                resource_version: metadata.resource_version,
                ..Default::default()
            },
            inventory: if status.agent.contains_key("stoppedAt") { String::new() } else { status.inventory },
        }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: BTreeMap<String, serde_json::Value>,
    items: Vec<T>,
}

pub async fn connect(cluster: &Cluster) -> Result<Client> {
    Ok(cluster::connect_to(cluster.kubeconfig.as_deref(), cluster.context.as_deref()).await?.1)
}

/// `deed` is what could not be done, as in "list nodes".
pub fn explain(deed: &str, error: &kube::Error) -> anyhow::Error {
    let next = match error {
        kube::Error::Api(status) if status.code == 404 => {
            "check the name, and that nodeconfig is installed in this cluster"
        }
        kube::Error::Api(status) if status.code == 403 => "ask for that permission",
        kube::Error::Api(status) if status.code == 400 => "correct it",
        _ => "check --kubeconfig and --context, and that `kubectl get nodes` works",
    };
    let cause = if let kube::Error::Api(status) = error { status.message.clone() } else { causes(error) };
    anyhow!("cannot {deed}: {}; {next}", cause.trim())
}

async fn list<T: DeserializeOwned>(client: &Client, path: &str, mut params: ListParams) -> Result<Vec<T>> {
    let (mut all, deed) = (Vec::new(), format!("list {}", path.rsplit('/').next().unwrap_or(path)));
    params.limit = Some(PAGE);
    loop {
        let page = cluster::promptly(client.request::<Page<T>>(kube::core::Request::new(path).list(&params)?)).await;
        let page = page.map_err(|error| explain(&deed, &error))?;
        all.extend(page.items);
        match page.metadata.get("continue").and_then(|token| token.as_str()).filter(|token| !token.is_empty()) {
            Some(token) => params.continue_token = Some(token.to_owned()),
            None => return Ok(all),
        }
    }
}

pub async fn configs(client: &Client) -> Result<Vec<NodeConfig>> {
    list(client, &NodeConfig::url_path(&(), None), ListParams::default()).await
}

pub async fn states(client: &Client, params: ListParams) -> Result<Vec<State>> {
    list(client, &State::url_path(&(), None), params).await
}

/// The Nodes that `params` select, without their pods. There is at least one.
pub async fn members(client: &Client, params: ListParams) -> Result<Vec<Member>> {
    let by_name = ListParams { label_selector: None, ..params.clone() };
    let (nodes, states) =
        tokio::try_join!(list::<NodeRecord>(client, "/api/v1/nodes", params), states(client, by_name))?;
    ensure!(!nodes.is_empty(), "found no such node; see `kubectl get nodes --show-labels`");
    let mut states: BTreeMap<_, _> = states.into_iter().filter_map(|it| Some((it.owner.clone()?, it))).collect();
    let member = |node: NodeRecord| {
        let State { spec, inventory, is_verified, .. } = states.remove(&node.uid).unwrap_or_default();
        Member { workloads: Workloads { node, pods: Vec::new() }, spec, inventory, is_verified }
    };
    Ok(nodes.into_iter().map(member).collect())
}

pub async fn add_pods(client: &Client, members: &mut [Member]) -> Result<()> {
    let selectors: Vec<String> = match members.len() <= FEW {
        true => members.iter().map(|member| format!("spec.nodeName={}", member.name())).collect(),
        false => vec!["status.phase!=Succeeded,status.phase!=Failed".to_owned()],
    };
    let lists =
        stream::iter(selectors).map(|fields| list(client, "/api/v1/pods", ListParams::default().fields(&fields)));
    let mut by_node = BTreeMap::<String, Vec<Pod>>::new();
    for pod in lists.buffer_unordered(8).try_concat().await? {
        let pod: Pod = pod;
        by_node.entry(pod.spec.node_name.clone()).or_default().push(pod);
    }
    members.iter_mut().for_each(|member| member.workloads.pods = by_node.remove(member.name()).unwrap_or_default());
    Ok(())
}
