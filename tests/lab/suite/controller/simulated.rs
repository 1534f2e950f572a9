//! Nodes that exist only in the API. Their kubelets start and end pods in no time, and their agents speak the real
//! protocol and succeed at every change. They ask for a drain where `maxPods` is 1.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::*;

#[derive(Default)]
struct Shared {
    has_ended: AtomicBool,
    /// By node: the config of each restart of its kubelet.
    restarts: Mutex<BTreeMap<String, Vec<Value>>>,
}

/// The nodes n1 and n2, and one controller.
pub struct Fleet {
    shared: Arc<Shared>,
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    pub fn start() -> Self {
        let this = Self { _turn: super::control_plane(), shared: Arc::default() };
        for node in NODES {
            create(&format!(
                "{{apiVersion: v1, kind: Node, metadata: {{name: {node},
                  labels: {{kubernetes.io/hostname: {node}, kubernetes.io/os: linux}}}}}}"
            ));
            let room = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
            let ready = json!([{"type": "Ready", "status": "True"}]);
            assert!(put_status(&format!("node/{node}"), &json!({"allocatable": room, "conditions": ready})));
            let mut agent = Agent { node, answered: (0, 0) };
            this.follow(format!("ncs --field-selector metadata.name={node}"), move |it, shared| {
                agent.answer(it, shared)
            });
        }
        lab("kubectl taint nodes --all node.kubernetes.io/not-ready-");
        this.follow("pods".to_owned(), |pod, _| run_pod(pod));
        NODES.iter().for_each(|node| _ = reaches(&format!("ncs/{node}"), "Unmanaged"));
        this
    }

    fn follow(&self, objects: String, mut handle: impl FnMut(&Value, &Shared) + Send + 'static) {
        let shared = self.shared.clone();
        std::thread::spawn(move || {
            let goes_on = || !shared.has_ended.load(Ordering::SeqCst);
            while goes_on() {
                watch(&objects).take_while(|_| goes_on()).for_each(|object| handle(&object, &shared));
                std::thread::sleep(Duration::from_millis(300));
            }
        });
    }

    pub fn restarts(&self, node: &str) -> Vec<Value> {
        self.shared.restarts.lock().unwrap().get(node).cloned().unwrap_or_default()
    }

    /// What its kubelet runs with.
    pub fn config(&self, node: &str) -> Value {
        self.restarts(node).pop().unwrap_or_default()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Ordering::SeqCst);
    }
}

fn put_status(object: &str, status: &Value) -> bool {
    let patch = json!({"status": status}).to_string();
    attempt(&["kubectl", "patch", object, "--subresource=status", "--type=merge", "-p", &patch], "").status.success()
}

fn run_pod(pod: &Value) {
    let name = format!("pod/{}", pod["metadata"]["name"].as_str().unwrap());
    if pod["metadata"]["deletionTimestamp"].is_string() {
        attempt(&["kubectl", "delete", &name, "--force", "--wait=false"], "");
    } else if pod["spec"]["nodeName"].is_string() && pod["status"]["phase"] == "Pending" {
        put_status(&name, &json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
    }
}

struct Agent {
    node: &'static str,
    /// The generation and the release.
    answered: (i64, i64),
}

impl Agent {
    fn answer(&mut self, state: &Value, shared: &Shared) {
        let (spec, generation) = (&state["spec"], state["metadata"]["generation"].as_i64().unwrap());
        let release = spec["release"].as_i64().unwrap();
        if generation <= self.answered.0 {
            return;
        }
        let is_managed = spec["sources"].as_array().into_iter().flatten().any(|source| source["leaving"] != true);
        // Its own pod takes one place.
        let pods =
            || get(&format!("pods --field-selector spec.nodeName={}", self.node))["items"].as_array().unwrap().len();
        let needs_a_drain = spec["kubelet"]["config"]["maxPods"] == 1 && pods() > 0;
        if release > self.answered.1 && !needs_a_drain {
            self.report(generation, self.answered.1, "RollingOut");
            std::thread::sleep(Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or_default().max(1)));
            let mut restarts = shared.restarts.lock().unwrap();
            restarts.entry(self.node.to_owned()).or_default().push(spec["kubelet"]["config"].clone());
        }
        let reason = match is_managed {
            true if needs_a_drain => "Draining",
            true => "Verified",
            false => "Unmanaged",
        };
        if self.report(generation, release, reason) {
            self.answered = (generation, release);
        }
    }

    fn report(&self, generation: i64, release: i64, reason: &str) -> bool {
        let ready = json!({
            "type": "Ready", "status": if reason == "Verified" { "True" } else { "False" }, "reason": reason,
            "message": "it is simulated", "observedGeneration": generation,
            "lastTransitionTime": Timestamp::now().strftime("%FT%TZ").to_string(),
        });
        let status = json!({"observedGeneration": generation, "release": release, "conditions": [ready]});
        put_status(&format!("ncs/{}", self.node), &status)
    }
}
