//! How an agent in a Windows HostProcess pod reaches the API server. Such a pod has the node's network, from which a
//! Service's address is often out of reach, and kube-proxy stops with the kubelet. So it takes the kubelet's way there,
//! with its own token.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::config::{Cluster, Kubeconfig};
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Launch;

/// containerd sets it in such a pod, and in no other.
const MOUNT_POINT: &str = "CONTAINER_SANDBOX_MOUNT_POINT";
const TOKEN: &str = "var/run/secrets/kubernetes.io/serviceaccount/token";

/// A kubeconfig that holds no secret, and lasts as long as the result. `None` outside such a pod.
pub fn kubeconfig(launch: &Launch) -> Result<Option<TempPath>> {
    let Some(root) = std::env::var_os(MOUNT_POINT) else { return Ok(None) };
    let named = CommandLine::parse(&launch.argv).value("kubeconfig");
    let places = named.as_deref().into_iter().chain(crate::host::USUAL_KUBECONFIGS);
    let mut places = places.map(|path| PathBuf::from(launch.os.native(&launch.locate(path))));
    let path = places.find(|path| path.is_file()).context("the kubelet's kubeconfig was not found")?;
    let config = json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "kubelet", "user": "pod"}}],
        "clusters": [{"name": "kubelet", "cluster": cluster_in(&path)?}],
        "users": [{"name": "pod", "user": {"tokenFile": Path::new(&root).join(TOKEN).to_string_lossy()}}],
    });
    let file = NamedTempFile::new().context("cannot make a temporary file")?;
    serde_json::to_writer(&file, &config).context("cannot write a temporary file")?;
    Ok(Some(file.into_temp_path()))
}

fn cluster_in(path: &Path) -> Result<Cluster> {
    // A parser's message may quote the key.
    let config = Kubeconfig::read_from(path).ok().with_context(|| format!("{} is not a kubeconfig", path.display()))?;
    let context = config.contexts.iter().find(|it| Some(&it.name) == config.current_context.as_ref());
    let name = context.and_then(|it| it.context.as_ref()).map(|it| &it.cluster);
    let cluster = config.clusters.iter().find(|it| Some(&it.name) == name).and_then(|it| it.cluster.clone());
    cluster.with_context(|| format!("{} has no current cluster", path.display()))
}
