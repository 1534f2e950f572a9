//! Writes the nodes' specs. Each write names the version that it was decided on, so a stale decision fails instead
//! of acting.

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource};
use serde_json::json;
use tracing::info;

use super::cache::Cluster;
use super::leadership::Leadership;
use super::projection::StateProjection;
use super::unless_stale;
use crate::api::state::NodeConfigState;
use crate::cluster::promptly;
use crate::rollout::Write;

/// The watches are not read meanwhile, and the names must fit into the Lease.
pub const MAX_BATCH: usize = 100;
const AT_ONCE: usize = 8;
const FENCE: &str = "nodeconfig.dev/fence";

pub struct States<'a> {
    api: Api<StateProjection>,
    /// The controller's own.
    namespace: &'a str,
    /// The nodes whose spec may or may not have been written, or may yet be.
    unsure: Vec<String>,
}

impl<'a> States<'a> {
    pub fn new(client: &Client, namespace: &'a str, unsure: Vec<String>) -> Self {
        Self { api: Api::all(client.clone()), namespace, unsure }
    }

    /// Gives each unsure state a new version, so that what comes back is the last word on it.
    pub async fn fence(&mut self, cluster: &mut Cluster) -> Result<()> {
        while let Some(node) = self.unsure.last() {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {FENCE: fastrand::u64(..).to_string()}}}));
            let state = unless_stale(promptly(self.api.patch(node, &PatchParams::default(), &patch)).await);
            let state = state.with_context(|| format!("cannot write the state of {node}"))?;
            state.into_iter().for_each(|state| _ = cluster.states.put(state));
            self.unsure.pop();
        }
        Ok(())
    }

    /// Returns how many nodes were released. A write that fails does not keep the others from being made.
    pub async fn write(
        &mut self,
        cluster: &mut Cluster,
        leadership: &Leadership,
        batch: &[(String, Write)],
    ) -> Result<u64> {
        let released: Vec<&str> =
            batch.iter().filter(|(_, it)| it.release.is_some()).map(|(node, _)| &**node).collect();
        if !released.is_empty() {
            leadership.announce(&released).await?;
        }
        let writes = futures::stream::iter(batch).map(|(node, write)| self.write_one(cluster, node, write));
        let answers: Vec<kube::Result<Option<StateProjection>>> = writes.buffered(AT_ONCE).collect().await;
        let (mut count, mut fault) = (0, None);
        for ((node, write), answer) in batch.iter().zip(answers) {
            match answer {
                Ok(None) => {}
                Ok(Some(state)) => {
                    if write.release.is_some() {
                        info!(node, release = state.facts.state.spec.release, "released");
                        count += 1;
                    }
                    cluster.states.put(state);
                }
                Err(error) => {
                    let is_refused = matches!(&error, kube::Error::Api(status) if (400..500).contains(&status.code));
                    self.unsure.extend((write.release.is_some() && !is_refused).then(|| node.clone()));
                    fault =
                        fault.or(Some(anyhow::Error::from(error).context(format!("cannot write the state of {node}"))));
                }
            }
        }
        fault.map_or(Ok(count), Err)
    }

    async fn write_one(&self, cluster: &Cluster, name: &str, write: &Write) -> kube::Result<Option<StateProjection>> {
        let Some(node) = cluster.nodes.objects.get(name) else { return Ok(None) };
        unless_stale(match cluster.states.objects.get(name) {
            Some(old) if old.facts.owner != node.uid => {
                let preconditions = Some(Preconditions { uid: Some(old.uid.clone()), resource_version: None });
                let params = DeleteParams { preconditions, ..DeleteParams::default() };
                return unless_stale(promptly(self.api.delete(name, &params)).await).map(|_| None);
            }
            Some(old) => {
                let mut spec = write.spec(&old.facts.state.spec, Timestamp::now());
                spec.files_namespace = (!spec.files.is_empty()).then(|| self.namespace.to_owned());
                let patch = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": old.version},
                    {"op": "replace", "path": "/spec", "value": spec},
                ]);
                let patch = Patch::Json::<()>(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
                promptly(self.api.patch(name, &PatchParams::default(), &patch)).await
            }
            None => {
                let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid});
                let mut state = json!(NodeConfigState::new(name, (*write.wanted).clone()));
                state["metadata"]["ownerReferences"] = json!([owner]);
                let request = kube::core::Request::new(StateProjection::url_path(&(), None));
                let request = request.create(&PostParams::default(), state.to_string().into_bytes());
                promptly(self.api.clone().into_client().request(request.map_err(kube::Error::BuildRequest)?)).await
            }
        })
    }
}
