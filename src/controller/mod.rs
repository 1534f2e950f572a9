//! The cluster-side reconciler: while it leads, it keeps a copy of the NodeConfigs, Nodes and states, asks `rollout`
//! what to do, and writes the answer.

mod agents;
mod budgets;
mod cache;
mod checks;
mod configs;
mod contents;
mod drain;
mod http;
mod leadership;
mod leases;
mod metrics;
mod new_pods;
mod pace;
mod projection;
mod prometheus;
mod revisions;
mod states;
mod writer;

use std::path::Path;
use std::pin::pin;

use anyhow::{Result, bail};
use futures::stream::{BoxStream, select_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use self::cache::{Cluster, Update};
use self::leadership::Leadership;
use self::metrics::Metrics;
use self::pace::{Pace, TICK};
use self::writer::Writer;
use crate::text::causes;
use crate::{cluster, host};

/// A page is held whole, and a Node takes some 10 KiB.
const PAGE: u32 = 200;

pub struct Options<'a> {
    pub kubeconfig: Option<&'a Path>,
    pub lease_namespace: &'a str,
    pub port: Option<u16>,
}

/// `None` where the object has moved on, which the watch will tell of.
fn unless_stale<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 409 || status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}

fn watch<K: cache::Object>(
    client: &Client,
    wrap: fn(Box<watcher::Event<K>>) -> Update,
) -> BoxStream<'static, watcher::Result<Update>> {
    watch_some(Api::all(client.clone()), watcher::Config::default(), wrap)
}

fn watch_some<K: cache::Object>(
    api: Api<K>,
    config: watcher::Config,
    wrap: fn(Box<watcher::Event<K>>) -> Update,
) -> BoxStream<'static, watcher::Result<Update>> {
    let events = watcher(api, config.page_size(PAGE));
    events.default_backoff().map_ok(Box::new).map_ok(wrap).boxed()
}

pub async fn run(options: Options<'_>) -> Result<()> {
    let mut shutdown = pin!(host::shutdown_signal()?);
    let (_, client) = cluster::connect(options.kubeconfig).await?;
    let listener = futures::future::OptionFuture::from(options.port.map(http::listen)).await.transpose()?;
    let metrics = Metrics::new();
    let name = std::env::var("HOSTNAME").unwrap_or_else(|_| "controller".to_owned());
    let identity = format!("{name}_{}_{:08x}", std::process::id(), fastrand::u32(..));
    info!("nodeconfig controller {} is running as {identity}", env!("CARGO_PKG_VERSION"));
    let terms = async {
        loop {
            let leadership = tokio::select! {
                () = &mut shutdown => return Ok(()),
                leadership = Leadership::acquire(&client, options.lease_namespace, &identity, &metrics) => leadership?,
            };
            info!("leading");
            metrics.leader.set(1);
            // Writes may be cut short at any point, since whoever leads next fences them off.
            let ending = tokio::select! {
                () = &mut shutdown => Some(Ok(())),
                outcome = lead(&client, options.lease_namespace, &leadership, &metrics) => Some(outcome),
                () = leadership.keep(&metrics) => None,
            };
            if let Some(outcome) = ending {
                leadership.resign().await;
                return outcome;
            }
            info!("standing by");
            metrics.leader.set(0);
            metrics.upgrade_blocked.set(0);
            metrics.show(&Default::default());
        }
    };
    tokio::select! {
        outcome = terms => outcome,
        never = http::serve(listener, &metrics) => match never {},
    }
}

async fn lead(client: &Client, namespace: &str, leadership: &Leadership, metrics: &Metrics) -> Result<()> {
    let mut updates = select_all([
        watch(client, Update::Config),
        watch(client, Update::Node),
        watch(client, Update::State),
        watch(client, Update::Budget),
        watch_some(Api::namespaced(client.clone(), namespace), watcher::Config::default(), Update::ConfigMap),
        watch_some(
            Api::namespaced(client.clone(), namespace),
            watcher::Config::default().fields(contents::SECRETS),
            Update::Secret,
        ),
        watch_some(
            Api::namespaced(client.clone(), namespace),
            watcher::Config::default().labels(agents::SELECTOR),
            Update::Pod,
        ),
    ]);
    let (mut writer, mut cluster) = (Writer::new(client, namespace, leadership, metrics).await, Cluster::default());
    let (mut earliest, mut due, mut failures) = (Instant::now(), Instant::now() + TICK, 0_u32);
    let mut pace = Pace::new(earliest);
    loop {
        let mut next = tokio::select! {
            update = updates.next() => update,
            () = sleep_until(due) => None,
        };
        while let Some(update) = next {
            match update {
                Ok(update) => due = if cluster.take(update) { due.min(earliest) } else { due },
                Err(error) if cluster::is_unauthorized(&error) => bail!("the API server rejects our credentials"),
                Err(error) => {
                    metrics.api_errors.inc();
                    warn!(
                        "cannot watch the cluster (are the CRDs and the ClusterRole up to date?): {}",
                        causes(&error)
                    );
                }
            }
            next = updates.next().now_or_never().flatten();
        }
        if Instant::now() < due {
            continue;
        }
        if !cluster.is_listed() || !leadership.is_fresh() {
            due = Instant::now() + TICK / 5;
            continue;
        }
        cluster.miss_dead_agents(namespace, jiff::Timestamp::now());
        let (began, round) = (Instant::now(), writer.reconcile(&mut cluster).await);
        failures = round.error.as_ref().map_or(0, |error| {
            metrics.api_errors.inc();
            warn!("{}", causes(error.as_ref()));
            failures.saturating_add(1)
        });
        earliest = match failures {
            0 => pace.after(began, round.decided_in),
            _ => Instant::now() + pace::before_retry(failures),
        };
        due = earliest.max(Instant::now() + if failures == 0 { round.again_in } else { Default::default() });
    }
}
