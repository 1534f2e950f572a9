//! A Node as large as a cloud's, and its heartbeats.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::Api;

/// A kubelet's `nodeStatusReportFrequency`. Its Lease is left out, since the controller does not watch those.
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(300);

pub fn name(number: usize) -> String {
    format!("ip-10-0-{:03}-{:03}.eu-west-1.compute.internal", number / 250, number % 250)
}

/// Each has a NodeConfig of its own, beside the one for the whole fleet.
pub const POOLS: usize = 99;

pub fn pool(number: usize) -> String {
    format!("pool-{}", number % POOLS)
}

pub const PODS_EACH: usize = 10;

pub fn pod(number: usize) -> Value {
    let container = json!({"name": "app", "image": "registry.example.com/app:1"});
    json!({"metadata": {"name": format!("app-{number}"), "labels": {"app": format!("app-{}", number % 500)}},
           "spec": {"nodeName": name(number / PODS_EACH), "containers": [container]}})
}

fn conditions() -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let condition = |kind: &str| {
        json!({"type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "reason": format!("Kubelet{kind}"),
               "message": "the kubelet is posting its status", "lastHeartbeatTime": now})
    };
    json!(["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition))
}

pub fn object(number: usize) -> Value {
    let name = name(number);
    let mut labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                            "topology.kubernetes.io/zone": format!("eu-west-{}", number % 3), "pool": pool(number)});
    labels["kubernetes.io/arch"] = ["amd64", "amd64", "arm64"][number % 3].into();
    (0..16).for_each(|index| {
        labels[format!("fleet.example.com/property-{index}")] = json!(format!("value-{}", number % 7))
    });
    let image = |index: usize| {
        let repository = format!("registry.example.com/team-{index}/service");
        json!({"names": [format!("{repository}@sha256:{:064x}", number * 100 + index), format!("{repository}:1.{index}.0")],
               "sizeBytes": 100_000_000 + index})
    };
    let cpus = 4 << (number % 4);
    let resources = json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", 4 * cpus), "ephemeral-storage": "100Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("example:///i-{number:017x}")},
        "status": {"capacity": resources, "allocatable": resources, "conditions": conditions(),
                   "addresses": [{"type": "Hostname", "address": name}],
                   "images": (0..36).map(image).collect::<Vec<Value>>()},
    })
}

pub async fn beat(api: Api, count: usize) -> Result<()> {
    let mut clock = tokio::time::interval(BETWEEN_HEARTBEATS / u32::try_from(count)?);
    for number in (0..count).cycle() {
        clock.tick().await;
        let (api, path) = (api.clone(), format!("/api/v1/nodes/{}/status", name(number)));
        tokio::spawn(async move { api.patch(&path, None, &json!({"status": {"conditions": conditions()}})).await });
    }
    Ok(())
}
