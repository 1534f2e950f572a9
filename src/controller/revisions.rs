//! Keeps the spec of each revision in a NodeConfig's history as a ControllerRevision, as a DaemonSet's controller does.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use serde_json::json;

use super::unless_stale;
use crate::api::history::RevisionEntry;
use crate::api::node_config::{NodeConfig, NodeConfigSpec};
use crate::cluster::promptly;

/// Where the entry's spec is, unless one of `others` has it there too.
fn place<'a>(
    client: &Client,
    entry: &'a RevisionEntry,
    others: &[RevisionEntry],
) -> Option<(Api<ControllerRevision>, &'a str)> {
    let (namespace, name) = entry.stored_in.split_once('/')?;
    others
        .iter()
        .all(|other| other.stored_in != entry.stored_in)
        .then(|| (Api::namespaced(client.clone(), namespace), name))
}

fn history(config: &NodeConfig) -> &[RevisionEntry] {
    config.status.as_ref().map_or(&[], |status| &status.history)
}

/// Stores what the `new` history names and the present one does not. That is always the present `spec`, with
/// its files' digests.
pub async fn store(
    client: &Client,
    config: &NodeConfig,
    spec: &NodeConfigSpec,
    new: &[RevisionEntry],
) -> kube::Result<()> {
    let Some((entry, (api, name))) = new.last().and_then(|it| Some((it, place(client, it, history(config))?))) else {
        return Ok(());
    };
    let owner_references = Some(Vec::from_iter(config.controller_owner_ref(&())));
    let metadata = ObjectMeta { name: Some(name.to_owned()), owner_references, ..ObjectMeta::default() };
    let data = Some(RawExtension(json!({"spec": spec})));
    let revision = ControllerRevision { metadata, data, revision: entry.number };
    unless_stale(promptly(api.create(&PostParams::default(), &revision)).await).map(drop)
}

/// Deletes what only the `old` history names. One that is missed goes with its NodeConfig.
pub async fn prune(client: &Client, old: &[RevisionEntry], config: &NodeConfig) -> kube::Result<()> {
    for (api, name) in old.iter().filter_map(|entry| place(client, entry, history(config))) {
        unless_stale(promptly(api.delete(name, &DeleteParams::default())).await)?;
    }
    Ok(())
}
