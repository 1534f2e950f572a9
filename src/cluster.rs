//! The way into a cluster, for the controller and the agent.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher;
use kube::{Client, Config};
use serde::de::DeserializeOwned;

use crate::workloads::{NodeRecord, Pod, PodList, new_pod};

/// From `kubeconfig`, else from `KUBECONFIG` or `~/.kube/config`, else from the pod's service account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<(Config, Client)> {
    connect_to(kubeconfig, None).await
}

pub async fn connect_to(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<(Config, Client)> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = match (kubeconfig, context) {
        (Some(path), _) => {
            let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
            read.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))?
        }
        (None, Some(name)) => Config::from_kubeconfig(&options)
            .await
            .with_context(|| format!("cannot use the context {name}; see `kubectl config get-contexts`"))?,
        (None, None) => Config::infer().await.context("found no cluster; pass --kubeconfig, or set KUBECONFIG")?,
    };
    config.connect_timeout = Some(Duration::from_secs(10));
    // A disruption budget refuses with 429, and a drain must hear that at once.
    config.default_retry = false;
    let client = Client::try_from(config.clone()).context("cannot use the cluster's credentials")?;
    Ok((config, client))
}

/// A request that outlasts this has met a dead connection.
pub async fn promptly<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = tokio::time::timeout(Duration::from_secs(20), request).await;
    answer.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}

pub async fn get<T: DeserializeOwned>(client: &Client, path: String) -> kube::Result<T> {
    promptly(client.request(http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?)).await
}

pub async fn node(client: &Client, name: &str) -> kube::Result<NodeRecord> {
    get(client, format!("/api/v1/nodes/{name}")).await
}

/// The query that lists a node's pods from the API server's cache, which has an index for that. etcd would read every
/// pod in the cluster.
pub fn on_node(node: &str) -> String {
    format!("resourceVersion=0&fieldSelector=spec.nodeName%3D{node}")
}

/// Without any that only proves the node.
pub async fn pods_on(client: &Client, node: &str) -> kube::Result<Vec<Pod>> {
    let PodList::<Pod> { mut items } = get(client, format!("/api/v1/pods?{}", on_node(node))).await?;
    items.retain(|pod| !pod.is_app(new_pod::APP));
    Ok(items)
}

/// Credentials are read once, so a process whose credentials have expired must be started again.
pub fn is_unauthorized(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 401,
        _ => false,
    }
}
