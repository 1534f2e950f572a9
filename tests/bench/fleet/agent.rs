//! A simulated agent. It watches and writes as the real one does, and its kubelet restarts in no time.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};
use nodeconfig::NodeConfigState;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, STATES};

/// Every change is rolled back, with the longest message that an agent gives.
pub static FAILING: AtomicBool = AtomicBool::new(false);
/// The agents keep their watches and write nothing.
pub static MUTE: AtomicBool = AtomicBool::new(false);
pub static REPORTED: AtomicUsize = AtomicUsize::new(0);

/// What the agent of a lab node reported, with a name and an address of this node's own.
fn inventory(node: &str) -> String {
    let numbers = node.split(['-', '.']).filter_map(|part| part.parse::<u8>().ok()).take(4);
    let address = numbers.map(|number| number.to_string()).collect::<Vec<String>>().join(".");
    let versions = ["1.34.3", "1.34.1", "1.33.4"];
    let version = versions[address.bytes().map(usize::from).sum::<usize>() % versions.len()];
    include_str!("inventory.json")
        .trim()
        .replace(versions[0], version)
        .replace("NODE", node)
        .replace("ADDRESS", &address)
}

fn status(generation: i64, release: i64, reason: &str) -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let message =
        if reason == "RolledBack" { "\"failed\" ".repeat(110) } else { "the running kubelet has every setting".into() };
    let condition = |(kind, when): (&str, &str)| {
        json!({"type": kind, "status": if reason == when { "True" } else { "False" }, "reason": reason, "message": message,
               "observedGeneration": generation, "lastTransitionTime": now})
    };
    let kinds =
        [("Ready", "Verified"), ("Reconciling", "RollingOut"), ("Stalled", "RolledBack"), ("Drifted", "Drifted")];
    let setting = |name: &str| json!({"name": name, "evidence": ["configz"]});
    let entry = json!({"time": now, "release": release, "reason": "Verified", "message": "the running kubelet has every setting"});
    json!({
        "observedGeneration": generation, "release": release, "agent": {"version": env!("CARGO_PKG_VERSION")},
        "kubelet": {"version": "1.34.3", "pid": 1000 + release},
        "settings": (["config.maxPods", "args.v", "featureGates.KubeletPSI", "config.evictionHard"].map(setting)),
        "health": ["process", "healthz", "containerManager", "lease", "pods"],
        "history": vec![entry; 10],
        "conditions": kinds.map(condition),
    })
}

async fn report(api: &Api, node: &str, mut status: Value) -> Result<()> {
    status["inventory"] = inventory(node).into();
    let patch = json!([{"op": "add", "path": "/status", "value": status}]);
    api.patch(&format!("{STATES}/{node}/status"), Some(node), &patch).await
}

const PODS: &str = "/api/v1/namespaces/nodeconfig-system/pods";

/// Asks for a new pod, and waits until the controller has made it. With no controller, it makes the same writes itself.
async fn new_pod(api: &Api, node: &str, mut status: Value) -> Result<()> {
    let request = format!("{:016x}", fastrand::u64(..));
    status["newPod"] = request.clone().into();
    report(api, node, status).await?;
    if MUTE.load(Ordering::Relaxed) {
        let spec = json!({"nodeName": node, "serviceAccountName": "nodeconfig-check", "containers": [{"name": "c", "image": "c"}]});
        api.create(PODS, &json!({"metadata": {"name": request}, "spec": spec})).await?;
        let path = format!("{PODS}/{request}?gracePeriodSeconds=0");
        return api.send(http::Method::DELETE, &path, None, "application/json", None).await.map(|IgnoredAny| ());
    }
    let path = format!(
        "{PODS}?resourceVersion=0&fieldSelector=spec.nodeName%3D{node}&labelSelector=nodeconfig.dev/check%3D{request}"
    );
    while api.get(&path).await?["items"][0].is_null() {
        // Thousands of real agents have a core each, and these share two with the API server.
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    Ok(())
}

pub async fn take_turn(api: &Api, node: &str, (generation, release): (i64, i64), has_new_pods: bool) -> Result<()> {
    let working = status(generation, release - 1, "RollingOut");
    if has_new_pods {
        new_pod(api, node, working.clone()).await?;
        new_pod(api, node, working).await?;
    } else {
        report(api, node, working).await?;
    }
    let reason = if FAILING.load(Ordering::Relaxed) { "RolledBack" } else { "Verified" };
    report(api, node, status(generation, release, reason)).await
}

pub async fn run(api: Api, node: String) -> Result<()> {
    let states: kube::Api<NodeConfigState> = kube::Api::all(api.0.clone());
    let (mut updates, mut answered) = (pin!(watcher::watch_object(states, &node).default_backoff()), (0, 0));
    while let Some(update) = updates.next().await {
        let Ok(Some(state)) = update else { continue };
        let (generation, release) = (state.metadata.generation.unwrap_or_default(), state.spec.release);
        if generation <= answered.0 || MUTE.load(Ordering::Relaxed) {
            continue;
        }
        match release > answered.1 {
            true => take_turn(&api, &node, (generation, release), state.spec.turn.new_pod.is_some()).await?,
            false if state.spec.sources.is_empty() => {
                report(&api, &node, status(generation, release, "Unmanaged")).await?
            }
            false => report(&api, &node, status(generation, release, "Verified")).await?,
        }
        REPORTED.fetch_add((answered.0 == 0).into(), Ordering::Relaxed);
        answered = (generation, release);
    }
    Ok(())
}
