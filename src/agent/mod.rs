//! The node-side reconciler. It watches its own NodeConfigState, changes the node only when released,
//! and otherwise only says what it sees.

mod report;
mod request;
mod worker;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tracing::{info, warn};

use self::worker::Worker;
use crate::api::state::NodeConfigState;
use crate::cluster;
use crate::host::probe::{Access, NetworkProbe};
use crate::host::{self, LocalMachine};
use crate::text::causes;
use crate::transaction::Node;

/// How often the node's files and the kubelet's process are checked. That needs no API call.
const TICK: Duration = Duration::from_secs(5);

pub async fn run(machine: LocalMachine, node_name: &str, kubeconfig: Option<&Path>) -> Result<()> {
    let mut shutdown = pin!(host::shutdown_signal()?);
    let offline = Node::new(machine, NetworkProbe(None));
    let recovery = offline.recover().await.unwrap_or_else(|failure| {
        warn!("{failure}");
        None
    });
    let (config, client) = cluster::connect(kubeconfig).await?;
    let api: Api<NodeConfigState> = Api::all(client.clone());
    let probe = NetworkProbe(Some(Access { config, client, node: node_name.to_owned() }));
    let mut worker = Worker::new(Node::new(offline.machine, probe), api.clone(), recovery);
    let mut updates = pin!(watcher::watch_object(api, node_name).default_backoff());
    info!("nodeconfig agent {} is running for node {node_name}", env!("CARGO_PKG_VERSION"));
    loop {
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
            () = tokio::time::sleep(TICK) => {}
        }
        worker.step().await;
    }
    worker.say_goodbye().await;
    Ok(())
}
