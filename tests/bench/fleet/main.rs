//! The fleet benchmark at one size: `fleet NODECONFIG COUNT`. Prints each figure's name, value and target.

mod agent;
mod api;
mod commands;
mod controller;
mod node;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{Api, CONFIG, STATES};
use crate::controller::{Audit, Controller};

const IDLE: Duration = Duration::from_secs(30);
/// A larger fleet has the pods of one this size, and only its rollout is measured. The rest would take an hour more of the
/// API server's time.
const LARGEST_COMPARED: usize = 5000;

async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eprintln!("==> Waiting for {what}");
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < Duration::from_mins(90), "waited in vain for {what}");
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Returns the generation.
async fn declare(api: &Api, pods: u8, pace: Value) -> Result<Value> {
    let kubelet = json!({"args": {"v": "2"}, "featureGates": {"KubeletPSI": true},
                         "config": {"maxPods": pods, "evictionHard": {"memory.available": "500Mi"}}});
    let spec = json!({"nodeSelector": {}, "kubelet": kubelet, "rollout": pace});
    let config = json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "fleet"}, "spec": spec});
    Ok(api.apply(CONFIG, &config).await?["metadata"]["generation"].take())
}

/// Returns the status once `count` nodes are `ready`, or `failed`.
async fn reach(api: &Api, generation: Value, outcome: &str, count: usize) -> Result<Value> {
    let mut status = Value::Null;
    until(&format!("{count} nodes to be {outcome}"), async || {
        status = api.get(CONFIG).await?["status"].take();
        Ok(status["observedGeneration"] == generation && status[outcome] == count)
    })
    .await?;
    Ok(status)
}

/// The release, the reports and the new pods of each node, for a tenth of them at a time, waiting for nothing else.
async fn write_bare(api: &Api, count: usize) -> Result<Duration> {
    eprintln!("==> Making the same writes with no controller");
    let mut state = api.get(&format!("{STATES}/{}", node::name(0))).await?;
    let next = |number: &Value| number.as_i64().map(|number| number + 1).context("no number");
    let (generation, release) = (next(&state["metadata"]["generation"])?, next(&state["spec"]["release"])?);
    state["spec"]["release"] = release.into();
    let (patch, began) = (&json!([{"op": "replace", "path": "/spec", "value": state["spec"]}]), Instant::now());
    let turn = async |node: String| {
        api.patch(&format!("{STATES}/{node}"), None, patch).await?;
        agent::take_turn(api, &node, (generation, release), true).await
    };
    stream::iter(0..count).map(node::name).map(Ok).try_for_each_concurrent((count / 10).max(1), turn).await?;
    Ok(began.elapsed())
}

fn spawn(task: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(async {
        if let Err(error) = task.await {
            eprintln!("error: {error:#}");
        }
    });
}

async fn measure(binary: &str, count: usize) -> Result<()> {
    let mut config = kube::Config::infer().await?;
    config.default_retry = false;
    let (api, nodes) = (&Api(config.try_into()?), count as f64);
    eprintln!("==> Creating {count} Nodes");
    let create = async |number: usize| api.create("/api/v1/nodes", &node::object(number)).await.map(drop);
    stream::iter(0..count).map(Ok).try_for_each_concurrent(16, create).await?;
    eprintln!("==> Creating their pods");
    api.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}})).await?;
    let create =
        async |number: usize| api.create("/api/v1/namespaces/default/pods", &node::pod(number)).await.map(drop);
    stream::iter(0..count.min(LARGEST_COMPARED) * node::PODS_EACH).map(Ok).try_for_each_concurrent(16, create).await?;
    let size = api.get(&format!("/api/v1/nodes/{}", node::name(0))).await?.to_string().len();
    spawn(node::beat(api.clone(), count));

    let no_pod = || json!({"newPod": {"enabled": false}});
    let reckless = || json!({"maxUnavailable": "100%", "maxFailures": "100%", "canary": 0, "checks": no_pod()});
    for pool in (0..node::POOLS).map(node::pool) {
        let kubelet = json!({"config": {"podPidsLimit": 4000 + pool.len(), "containerLogMaxFiles": 7}});
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": pool}}, "kubelet": kubelet, "rollout": reckless()});
        let config = json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": pool}, "spec": spec});
        api.apply(&CONFIG.replace("/fleet", &format!("/{pool}")), &config).await?;
    }
    let generation = declare(api, 120, reckless()).await?;
    let first = Controller::start(api, binary).await?;
    for number in 0..count {
        spawn(agent::run(api.clone(), node::name(number)));
        until_few_are_waiting(number).await;
    }
    reach(api, generation, "ready", count).await?;
    until("every revision to be recorded", async || {
        let configs = api.get(&CONFIG.replace("/fleet", "")).await?["items"].take();
        Ok(configs.as_array().into_iter().flatten().all(|it| it["status"]["history"][0]["outcome"] == "Completed"))
    })
    .await?;
    if std::env::var_os("COMMANDS_ONLY").is_some() {
        print!("nodes\t{count}\n{}", commands::measure(binary).await?);
        return Ok(());
    }
    // A leader that dies within one renewal of a release leaves its successor something to fence off.
    sleep(Duration::from_secs(7)).await;
    let first_peak = first.peak_mebibytes()?;
    drop(first);

    // This one lists a full cluster, once the Lease has run out.
    let (audit, controller) = (Audit::begin()?, Controller::start(api, binary).await?);
    eprintln!("==> Leaving a new controller idle");
    sleep(2 * IDLE).await;
    let idle = audit.count();

    let (audit, cpu, began) = (Audit::begin()?, controller.cpu_milliseconds()?, Instant::now());
    let tenth = json!({"maxUnavailable": "10%", "canarySeconds": 0, "checks": {"newPod": {"image": "nodeconfig"}}});
    reach(api, declare(api, 121, tenth).await?, "ready", count).await?;
    let (took, cpu) = (began.elapsed().as_secs_f64(), controller.cpu_milliseconds()? - cpu);
    sleep(Duration::from_secs(2)).await;
    let writes = audit.count();

    let peak = |controller: &Controller| controller.peak_mebibytes().map(|peak| peak.max(first_peak));
    let mut figures = vec![
        ("a Node, KiB", size as f64 / 1024.0, ""),
        ("writes while idle, its Lease aside", idle.for_nodes + idle.for_configs, "(target: 0)"),
        ("writes per node", (writes.for_nodes + writes.for_configs + writes.leases) / nodes, "(target: at most 8)"),
        ("of those, to its own objects", writes.for_nodes / nodes, ""),
        ("controller CPU per node, ms", cpu / nodes, ""),
        ("controller memory per node, KiB", 1024.0 * peak(&controller)? / nodes, ""),
        ("rollout, s", took, ""),
    ];
    let mut commands = String::new();
    if count <= LARGEST_COMPARED {
        eprintln!("==> Timing the commands");
        commands = commands::measure(binary).await?;

        agent::FAILING.store(true, Relaxed);
        let status = reach(api, declare(api, 122, reckless()).await?, "failed", count).await?.to_string().len();
        figures.push(("status with every node failed, KiB", status as f64 / 1024.0, "(target: under 16)"));
        figures.push(("controller's peak resident memory, MiB", peak(&controller)?, "(target: at most 64)"));
        drop(controller);

        agent::FAILING.store(false, Relaxed);
        agent::MUTE.store(true, Relaxed);
        let bare = write_bare(api, count).await?.as_secs_f64();
        figures.extend([("bare client, s", bare, ""), ("rollout / bare client", took / bare, "(target: at most 1.5)")]);
    }

    println!("nodes\t{count}");
    figures.iter().for_each(|(name, value, target)| println!("{name}\t{value:.2}\t{target}"));
    print!("{commands}");
    Ok(())
}

/// Thousands of handshakes at once would time out.
async fn until_few_are_waiting(started: usize) {
    while started > agent::REPORTED.load(Relaxed) + 200 {
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (binary, count) = arguments.next().zip(arguments.next()).context("run this through `make bench-fleet`")?;
    measure(&binary, count.parse()?).await
}
