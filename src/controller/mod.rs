//! The cluster-side reconciler: keeps a copy of the NodeConfigs, Nodes and states, asks `rollout`
//! what to do, and writes the answer.

mod cache;
mod drain;
mod leases;
mod slim_node;
mod writer;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::stream::{BoxStream, select_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tracing::{info, warn};

use self::cache::{Cluster, Update};
use self::writer::Writer;
use crate::text::causes;
use crate::{cluster, host};

/// An agent's silence raises no event, so a decision is also made this often.
const TICK: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

fn watch<K: cache::Object>(
    client: &Client,
    wrap: fn(watcher::Event<K>) -> Update,
) -> BoxStream<'static, watcher::Result<Update>> {
    watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff().map_ok(wrap).boxed()
}

pub async fn run(kubeconfig: Option<&Path>) -> Result<()> {
    let mut shutdown = pin!(host::shutdown_signal()?);
    let (_, client) = cluster::connect(kubeconfig).await?;
    let mut updates =
        select_all([watch(&client, Update::Config), watch(&client, Update::Node), watch(&client, Update::State)]);
    let (mut writer, mut cluster) = (Writer::new(client), Cluster::default());
    info!("nodeconfig controller {} is running", env!("CARGO_PKG_VERSION"));
    let mut due = tokio::time::Instant::now() + TICK;
    loop {
        let mut next = tokio::select! {
            () = &mut shutdown => return Ok(()),
            update = updates.next() => update,
            () = tokio::time::sleep_until(due) => None,
        };
        let mut changed = next.is_none();
        while let Some(update) = next {
            match update {
                Ok(update) => changed |= cluster.take(update),
                Err(error) if cluster::is_unauthorized(&error) => bail!("the API server rejects our credentials"),
                Err(error) => warn!("cannot watch the cluster (are the CRDs installed?): {}", causes(&error)),
            }
            next = updates.next().now_or_never().flatten();
        }
        if changed {
            let pause = match writer.reconcile(&mut cluster).await {
                Ok(true) => Duration::ZERO,
                Ok(false) => TICK,
                Err(error) => {
                    warn!("{error:#}");
                    RETRY
                }
            };
            due = tokio::time::Instant::now() + pause;
        }
    }
}
