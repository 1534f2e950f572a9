//! Drives the lab as a user would: with kubectl, and with commands on the nodes.

use std::io::{BufReader, Write};
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const NODES: [&str; 2] = ["n1", "n2"];
pub const ALL: &str = "nodeSelector: {}";
pub const N1: &str = "nodeSelector: {matchLabels: {kubernetes.io/hostname: n1}}";

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
    command.args(arguments).stdin(Stdio::null());
    command
}

pub fn output_of(command: &mut Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

pub fn attempt(arguments: &[&str], input: &str) -> Output {
    output_of(&mut command(arguments), input)
}

pub fn feed(arguments: &[&str], input: &str) -> String {
    let output = attempt(arguments, input);
    assert!(output.status.success(), "lab {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The words of `line` are the arguments.
pub fn lab(line: &str) -> String {
    feed(&line.split(' ').collect::<Vec<_>>(), "")
}

pub fn sh(node: &str, script: &str) -> String {
    feed(&["exec", node, "timeout", "240", "sh", "-ec", script], "")
}

pub fn get(what: &str) -> Value {
    serde_json::from_str(&lab(&format!("kubectl get {what} -o json"))).unwrap()
}

pub fn manifest(name: &str, spec: &str) -> String {
    format!("{{apiVersion: nodeconfig.dev/v1alpha1, kind: NodeConfig, metadata: {{name: {name}}}, spec: {{{spec}}}}}")
}

pub fn create(yaml: &str) {
    feed(&["kubectl", "apply", "--server-side", "-f", "-"], &format!("---\n{yaml}"));
}

pub fn apply_as_it_is(name: &str, spec: &str) {
    create(&manifest(name, spec));
}

/// With no hold, no new pod and no watch, unless it names them. Those take minutes, and `checks.rs` has them.
pub fn apply(name: &str, spec: &str) {
    apply_quickly(serde_saphyr::from_str(&manifest(name, spec)).unwrap());
}

/// The same for one of `config/`, on n1, with each first text replaced by the second.
pub fn apply_recipe(name: &str, edits: &[(&str, &str)]) {
    let text = std::fs::read_to_string(format!("{}/config/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let edit = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{name} has no {old}");
        text.replace(old, new)
    };
    let mut config: Value = serde_saphyr::from_str(&edits.iter().fold(text, edit)).unwrap();
    config["spec"]["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "n1"}});
    apply_quickly(config);
}

/// Waits for the NodeConfig's rollout, which must end well.
pub fn verified(name: &str) {
    let config = reaches(&format!("nc/{name}"), "Verified|Refused|NotComputed|RolledBack|RollbackFailed");
    assert!(has_reason(&config, "Verified"), "{name}: {}", message(&config));
}

/// Cuts the node's power, and waits for its agent.
pub fn resize(node: &str, cpus: u8) {
    sh(node, "sync");
    lab(&format!("crash {node}"));
    lab(&format!("boot {node} {cpus}"));
    eventually("the agent", || is_about_this_kubelet(&get(&format!("ncs/{node}")), node).then_some(()));
}

fn apply_quickly(mut config: Value) {
    let quick =
        [("canarySeconds", json!(0)), ("watchSeconds", json!(0)), ("checks", json!({"newPod": {"enabled": false}}))];
    for (field, value) in quick {
        let place = &mut config["spec"]["rollout"][field];
        *place = if place.is_null() { value } else { place.take() };
    }
    create(&config.to_string());
}

pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(240);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}:\n{}", lab("kubectl get nc,ncs -o wide"));
        std::thread::sleep(Duration::from_millis(500));
    }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// The objects that `kubectl get` finds with these arguments, and each later version. It ends after a few seconds.
pub fn watch(arguments: &str) -> impl Iterator<Item = Value> + use<> {
    let line = format!("kubectl get {arguments} --watch -o json --request-timeout=15s");
    let mut child =
        command(&line.split(' ').collect::<Vec<_>>()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let objects = serde_json::Deserializer::from_reader(BufReader::new(child.stdout.take().unwrap())).into_iter();
    std::thread::spawn(move || child.wait());
    objects.map_while(Result::ok)
}

/// The first version of `KIND/NAME`, from now on, that passes the test.
pub fn becomes(object: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    let (kind, name) = object.split_once('/').unwrap();
    eventually(&format!("{object} to be {what}"), || {
        watch(&format!("{kind} --field-selector metadata.name={name}")).find(&test)
    })
}

/// Whether it has one of these reasons, as in `Verified|RolledBack`, at its present generation.
pub fn has_reason(object: &Value, reasons: &str) -> bool {
    let ready = condition(object, "Ready");
    ready["observedGeneration"] == object["metadata"]["generation"]
        && reasons.split('|').any(|reason| ready["reason"] == reason)
}

pub fn reaches(object: &str, reasons: &str) -> Value {
    becomes(object, reasons, |it| has_reason(it, reasons))
}

pub fn stalls(name: &str, reason: &str) -> Value {
    let is_stalled = |config: &Value| has_reason(config, reason) && condition(config, "Stalled")["status"] == "True";
    let config = becomes(&format!("nc/{name}"), &format!("stalled as {reason}"), is_stalled);
    assert_eq!(crate::argocd::health(&config), "Degraded");
    config
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Every version that the objects at `path` take from now on.
pub fn versions(path: &str) -> impl Fn() -> Vec<Value> + use<> {
    let list: Value = serde_json::from_str(&lab(&format!("kubectl get --raw {path}"))).unwrap();
    let since = list["metadata"]["resourceVersion"].as_str().unwrap();
    let watch = format!("kubectl get --raw {path}&watch=1&timeoutSeconds=1&resourceVersion={since}");
    move || {
        let object = |line: &str| {
            let mut event: Value = serde_json::from_str(line).unwrap();
            assert_ne!(event["type"], "ERROR", "{event}");
            event["object"].take()
        };
        lab(&watch).lines().map(object).collect()
    }
}

pub const SLEEPER: &str = "name: sleeper, image: 'lab.invalid/busybox:1', command: [sleep, '9999']";

/// `pod` and `container` have further fields.
pub fn deploy(name: &str, replicas: u8, pod: &str, container: &str) {
    create(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}}}, spec: {{replicas: {replicas},
          selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}},
          spec: {{terminationGracePeriodSeconds: 1, containers: [{{{SLEEPER}, {container}}}], {pod}}}}}}}}}"
    ));
    lab(&format!("kubectl rollout status deployment/{name} --timeout=200s"));
}

/// A file of the running lab.
pub fn lab_file(name: &str) -> String {
    feed(&["run", "sh", "-c", r#"cat "$(dirname "$KUBECONFIG")/$0""#, name], "")
}

pub fn writes_to_states() -> usize {
    lab_file("audit.log").matches(r#""resource":"nodeconfigstates""#).count()
}

pub fn message(object: &Value) -> &str {
    condition(object, "Ready")["message"].as_str().unwrap()
}

pub fn configz(node: &str) -> Value {
    eventually("/configz", || {
        let page = attempt(&["kubectl", "get", "--raw", &format!("/api/v1/nodes/{node}/proxy/configz")], "");
        Some(serde_json::from_slice::<Value>(&page.stdout).ok()?["kubeletconfig"].take())
    })
}

pub fn pid(node: &str) -> String {
    sh(node, "pgrep -ox kubelet")
}

/// Since the node's boot.
pub fn kubelet_starts(node: &str) -> u32 {
    sh(node, "journalctl -b _PID=1 | grep -c 'Started kubelet'").parse().unwrap()
}

pub fn argv(node: &str) -> Vec<String> {
    sh(node, "cat /proc/$(pgrep -ox kubelet)/cmdline").split_terminator('\0').skip(1).map(str::to_owned).collect()
}

/// The name, mode, owner and checksum of every file that nodeconfig could have touched.
pub fn files(node: &str) -> String {
    let places = "/etc/default/kubelet /etc/nodeconfig /etc/systemd/system/kubelet.service* /var/lib/nodeconfig \
                  /usr/lib/systemd/system/kubelet.service* /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env";
    sh(
        node,
        &format!(
            "set +e; (find {places} -printf '%p %m %u\\n'; find {places} -type f -exec cksum {{}} +) 2>/dev/null | sort"
        ),
    )
}

/// Changes a node as its administrator would have, long before nodeconfig came.
pub fn prepare(node: &str, script: &str) {
    sh(node, &format!("{script}\ntouch /run/stamp; systemctl restart kubelet"));
    sh(node, "until test /var/lib/kubelet/device-plugins/kubelet.sock -nt /run/stamp; do sleep 1; done");
}

/// A pod called `on-NODE` on each.
pub fn start_pods(nodes: &[&str]) {
    for node in nodes {
        create(&format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: on-{node}}}, spec: {{nodeName: {node}, terminationGracePeriodSeconds: 0,
              containers: [{{name: sleeper, image: 'lab.invalid/busybox:1', command: [sleep, '9999']}}]}}}}"
        ));
    }
    nodes.iter().for_each(|node| wait_for_pod(&format!("on-{node}")));
}

/// Waits until the pod is Ready.
pub fn wait_for_pod(name: &str) {
    lab(&format!("kubectl wait pod/{name} --for=condition=Ready --timeout=200s"));
}

/// A node with its agent running. `version` is empty, or begins with a space.
pub fn add_node(node: &str, version: &str) {
    lab(&format!("add {node}{version}"));
    start_agent(node);
}

/// One of the files in `on-node`, into `/usr/local/bin`.
pub fn copy_helper(node: &str, name: &str) {
    lab(&format!("copy {node} {}/tests/lab/suite/on-node/{name} /usr/local/bin/{name}", env!("CARGO_MANIFEST_DIR")));
}

/// A node with no agent yet.
pub fn add_guest(node: &str, kind: &str) {
    let version = get("node/n1")["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().replace('v', "");
    feed(&["add", node, &version, kind], "");
}

pub fn on(node: &str) -> String {
    format!("nodeSelector: {{matchLabels: {{kubernetes.io/hostname: {node}}}}}")
}

/// A pod with the host's `path` at `/v`. `more` goes into its container.
pub fn pod_with(node: &str, name: &str, path: &str, kind: &str, more: &str) {
    create(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: {node}, terminationGracePeriodSeconds: 0,
          volumes: [{{name: v, hostPath: {{path: '{path}', type: {kind}}}}}],
          containers: [{{name: c, image: 'lab.invalid/busybox:1', volumeMounts: [{{name: v, mountPath: /v}}], {more}}}]}}}}"
    ));
}

/// What the script prints in the pod, once that runs.
pub fn in_pod(name: &str, script: &str) -> String {
    eventually(&format!("pod {name}"), || {
        let output = attempt(&["kubectl", "exec", name, "--", "sh", "-c", script], "");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    })
}

fn is_about_this_kubelet(state: &Value, node: &str) -> bool {
    sh(node, "pgrep -ox kubelet || true").parse::<i64>().is_ok_and(|pid| state["status"]["kubelet"]["pid"] == pid)
}

/// Waits until the agent has verified the kubelet that runs now.
pub fn verified_anew(node: &str) -> Value {
    eventually("the new kubelet to be verified", || {
        let state = reaches(&format!("ncs/{node}"), "Verified");
        is_about_this_kubelet(&state, node).then_some(state)
    })
}

pub fn load_agent(node: &str) {
    lab(&format!("load {node} {}", std::env::var("NODECONFIG_ARCHIVE").unwrap()));
    lab(&format!("kubectl -n nodeconfig-system delete pods --field-selector spec.nodeName={node}"));
}

pub fn start_agent(node: &str) {
    load_agent(node);
    eventually("the agent", || {
        is_about_this_kubelet(&reaches(&format!("ncs/{node}"), "Unmanaged"), node).then_some(())
    });
}

/// Everything that happens to the nodes' states from now on.
pub struct History(String);

impl History {
    const STATES: &str = "/apis/nodeconfig.dev/v1alpha1/nodeconfigstates";

    pub fn begin() -> Self {
        let list: Value = serde_json::from_str(&lab(&format!("kubectl get --raw {}", Self::STATES))).unwrap();
        Self(list["metadata"]["resourceVersion"].as_str().unwrap().to_owned())
    }

    /// `+n1` where that node's turn begins, and `-n1` where it ends.
    pub fn turns(&self) -> String {
        let events =
            lab(&format!("kubectl get --raw {}?watch=1&timeoutSeconds=1&resourceVersion={}", Self::STATES, self.0));
        let (mut busy, mut turns) = (std::collections::BTreeSet::new(), Vec::new());
        for event in events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let state = &event["object"];
            let node = state["metadata"]["name"].as_str().unwrap().to_owned();
            match state["spec"]["release"].as_i64().unwrap() > state["status"]["release"].as_i64().unwrap_or(0) {
                true => turns.extend(busy.insert(node.clone()).then(|| format!("+{node}"))),
                false => turns.extend(busy.remove(&node).then(|| format!("-{node}"))),
            }
        }
        turns.join(" ")
    }
}

/// Tests share one lab, so they take turns.
pub fn take_the_lab() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Two nodes as they were just after nodeconfig was installed.
pub fn fresh() -> MutexGuard<'static, ()> {
    let turn = take_the_lab();
    feed(&["fresh", &std::env::var("NODECONFIG_ARCHIVE").expect("run this through make")], "");
    turn
}

/// The same, with routes between them, kube-proxy and CoreDNS.
pub fn networked() -> MutexGuard<'static, ()> {
    let turn = take_the_lab();
    feed(&["fresh", &std::env::var("NODECONFIG_ARCHIVE").expect("run this through make"), "networked"], "");
    turn
}

/// A config that ends the kubelet only once it has started, since SSH has that port. Then the kubelet's own words.
pub const FATAL: &str = "port: 22";
pub const FATAL_WORDS: &str = "address already in use";
