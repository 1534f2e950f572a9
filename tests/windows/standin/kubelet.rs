//! As much of a kubelet as nodeconfig can see: `/healthz`, a Node and its Lease. `--v=666` ends it, and with
//! `--v=555` it never becomes healthy.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::json;

use crate::programs::{flag, log};

/// On the TLS port this is no handshake, so nodeconfig finds the pages there closed.
fn answer(port: u16) {
    for mut stream in TcpListener::bind(("127.0.0.1", port)).unwrap().incoming().flatten() {
        if stream.read(&mut [0; 8192]).is_ok_and(|count| count > 0) {
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok");
        }
    }
}

/// As far as a kubelet gets in a trial. It takes every level of `--v` but 777, so long as it can read its config.
pub fn judge() {
    let is_readable = flag("config").is_none_or(|path| std::fs::read(path).is_ok());
    let error = match flag("v").as_deref() {
        _ if !is_readable => "failed to load kubelet config file",
        Some("777") => "invalid configuration: the level is unlucky",
        _ => "cannot exit on lock file contention: no lock file specified",
    };
    eprintln!("E1225 08:00:00.000000 1 run.go:74] \"command failed\" err=\"{error}\"");
    std::process::exit(1);
}

pub fn run() {
    match flag("v").as_deref() {
        Some("666") => {
            let line = "E1225 08:00:00.000000 1 run.go:74] \"command failed\" err=\"the level is cursed\"";
            log().map_or_else(|| eprintln!("{line}"), |mut log| writeln!(log, "{line}").unwrap());
            std::process::exit(1);
        }
        Some("555") => loop {
            std::thread::park();
        },
        _ => {}
    }
    std::fs::create_dir_all(r"C:\var\lib\kubelet\device-plugins").unwrap();
    std::fs::write(r"C:\var\lib\kubelet\device-plugins\kubelet.sock", "a file, since Wine has no such sockets")
        .unwrap();
    std::thread::spawn(|| answer(10250));
    if let Some(kubeconfig) = flag("kubeconfig").and_then(|path| Kubeconfig::read_from(path).ok()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(be_a_node(kubeconfig)));
    }
    answer(10248);
}

async fn be_a_node(kubeconfig: Kubeconfig) {
    let name = kubeconfig.auth_infos[0].name.clone();
    let client = Client::try_from(kubeconfig).unwrap();
    let (nodes, leases) = (Api::<Node>::all(client.clone()), Api::<Lease>::namespaced(client, "kube-node-lease"));
    let labels =
        json!({"kubernetes.io/os": "windows", "kubernetes.io/hostname": name, "topology.kubernetes.io/zone": "lab-1"});
    let taints = json!([{"key": "os", "value": "Windows", "effect": "NoSchedule"}]);
    let node = json!({"metadata": {"name": name, "labels": labels}, "spec": {"providerID": format!("azure:///{name}"), "taints": taints}});
    let _ = nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await;
    let apply = PatchParams::apply("kubelet").force();
    loop {
        let now = Timestamp::now();
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{now:.0}")});
        let status =
            json!({"status": {"conditions": [ready], "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}});
        let _ = nodes.patch_status(&name, &Default::default(), &Patch::Merge(status)).await;
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": format!("{now:.6}")});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec});
        let _ = leases.patch(&name, &apply, &Patch::Apply(lease)).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}
