//! The node-side reconciler. It watches its own NodeConfigState, changes the node only when released,
//! and otherwise only says what it sees.

#[cfg(test)]
mod campaign;
mod inventory;
#[cfg(test)]
mod proofs;
mod report;
mod request;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod upgrades;
mod volumes;
mod watch;
mod worker;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use self::worker::{StatusSink, Worker};
use crate::api::conditions::api_time;
use crate::api::state::{NodeConfigState, NodeConfigStateStatus};
use crate::apply::NodeReconciler;
use crate::cluster;
use crate::host::probe::{Access, NetworkProbe};
use crate::host::{self, Events, LocalMachine};
use crate::text::causes;

/// How often `/healthz` is checked, and the files and the process too in case an event was missed.
const TICK: Duration = Duration::from_secs(5);

impl StatusSink for Api<NodeConfigState> {
    async fn put(&self, state: &NodeConfigState, status: &NodeConfigStateStatus) -> Result<(), String> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": state.uid()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(patch).map_err(|error| causes(&error))?);
        let answer = cluster::promptly(self.patch_status(&state.name_any(), &PatchParams::default(), &patch)).await;
        answer.map(drop).map_err(|error| causes(&error))
    }
}

pub async fn run(machine: LocalMachine, node_name: &str, kubeconfig: Option<&Path>, only_observes: bool) -> Result<()> {
    let mut shutdown = pin!(host::shutdown_signal()?);
    let offline = NodeReconciler::new(machine, NetworkProbe(None));
    if !only_observes {
        offline.machine.stage_guard().await.unwrap_or_else(|fault| warn!("{fault}"));
        offline.unreported_verdict().await.map(drop).unwrap_or_else(|failure| warn!("{failure}"));
    }
    let (config, client) = cluster::connect(kubeconfig).await?;
    let api: Api<NodeConfigState> = Api::all(client.clone());
    let probe = NetworkProbe(Some(Access::new(config, client, node_name)));
    let node = NodeReconciler::new(offline.machine, probe).named(Some(node_name.to_owned()));
    let mut worker = Worker::new(node, api.clone()).only_observing(only_observes).in_pod(own_pod());
    let mut updates = pin!(watcher::watch_object(api, node_name).default_backoff());
    info!("nodeconfig agent {} is running for node {node_name}", env!("CARGO_PKG_VERSION"));
    let events = Events::new();
    loop {
        let (directories, processes) = worker.interests().unzip();
        let is_newly_watched = directories.is_some_and(|directories| events.watch(&worker.node.machine, &directories));
        let pause = if worker.wants_a_look() || is_newly_watched { Duration::ZERO } else { TICK };
        let processes = processes.unwrap_or_default();
        // A step is never cut short, so a change under way is finished before the agent stops.
        tokio::select! {
            biased;
            () = &mut shutdown => break,
            update = updates.next() => match update {
                Some(Ok(state)) => worker.follow(state),
                Some(Err(error)) if cluster::is_unauthorized(&error) => bail!("the API server rejects our credentials"),
                Some(Err(error)) => warn!("cannot watch this node's NodeConfigState: {}", causes(&error)),
                None => bail!("the watch has ended"),
            },
            () = events.next(&processes) => {}
            () = tokio::time::sleep(pause) => {}
        }
        worker.step().await;
    }
    worker.say_goodbye().await;
    if !only_observes {
        worker.node.machine.unstage_guard();
    }
    Ok(())
}

/// Says for an agent that has gone what it could not say itself.
pub async fn report_stopped(node_name: &str, kubeconfig: Option<&Path>) -> Result<()> {
    let api: Api<NodeConfigState> = Api::all(cluster::connect(kubeconfig).await?.1);
    let state = cluster::promptly(api.get(node_name)).await?;
    let Some(mut status) = state.status.clone().filter(|status| status.agent.stopped_at.is_none()) else {
        return Ok(());
    };
    status.agent.stopped_at = Some(api_time(jiff::Timestamp::now()));
    api.put(&state, &status).await.map_err(anyhow::Error::msg)
}

/// As `namespace/name`, from the chart's downward API.
fn own_pod() -> Option<String> {
    Some(format!("{}/{}", std::env::var("POD_NAMESPACE").ok()?, std::env::var("POD_NAME").ok()?))
}
