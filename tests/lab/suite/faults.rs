//! The fault campaign on real nodes. A run's number fixes its change, its step and its fault.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Barrier;
use std::time::Duration;

use crate::cluster::*;
use crate::files::{NO_CRI, runtime_config};

/// Each with whether the change is one that ends the kubelet.
const STEPS: [(&str, bool); 12] = [
    ("journalled", false),
    ("armed", false),
    ("written", false),
    ("restarted", false),
    ("healthy", false),
    ("armed", true),
    ("written", true),
    ("restarted", true),
    ("healthy", true),
    ("rolling_back", true),
    ("put_back", true),
    ("restarted_back", true),
];
/// The same for a change with a new pod and a watch. A bad one is a `clusterDNS` that nothing answers at.
const POD_STEPS: [(&str, bool); 4] =
    [("pod_before", false), ("pod_after", false), ("pod_after", true), ("watched", false)];
const FIRST_POD_RUN: usize = 100;
/// And for a change of the CPU manager's reservation, with a module to load.
const STATE_STEPS: [(&str, bool); 2] = [("set_aside", false), ("set_aside", true)];
const FIRST_STATE_RUN: usize = 200;
/// And for a file that restarts containerd. A bad one has it serve no CRI.
const FILE_STEPS: [(&str, bool); 2] = [("runtime_stopped", false), ("runtime_restarted", true)];
const FIRST_FILE_RUN: usize = 300;
const MODULES: [&str; 3] = ["ip_vs_rr", "ip_vs_sh", "ip_vs_lc"];
const FAULTS: [&str; 6] = ["kill", "power", "network", "api", "disk", "hang"];
/// An agent that hangs is waited for until its deadline, so only these runs of that fault are made.
const HANGS: std::ops::Range<usize> = 66..69;
/// It passes preflight and `/healthz`, and ends the kubelet when the container manager looks for a slice of that name.
const POISON: &str =
    "kubeReservedCgroup: /init.scope, kubeReserved: {memory: 9Mi}, enforceNodeAllocatable: [pods, kube-reserved]";

struct Run {
    step: &'static str,
    is_bad: bool,
    fault: &'static str,
    has_a_pod: bool,
    timeout_seconds: u64,
    outage: Duration,
}

impl Run {
    fn numbered(number: usize) -> Self {
        let has_a_pod = (FIRST_POD_RUN..FIRST_STATE_RUN).contains(&number);
        let (steps, index, timeout_seconds) = match number {
            ..FIRST_POD_RUN => (&STEPS[..], number, 40),
            FIRST_POD_RUN..FIRST_STATE_RUN => (&POD_STEPS[..], number - FIRST_POD_RUN, 80),
            FIRST_STATE_RUN..FIRST_FILE_RUN => (&STATE_STEPS[..], number - FIRST_STATE_RUN, 40),
            FIRST_FILE_RUN.. => (&FILE_STEPS[..], number - FIRST_FILE_RUN, 60),
        };
        let (step, is_bad) = steps[index % steps.len()];
        let fault = FAULTS.get(index / steps.len()).unwrap_or_else(|| panic!("there is no run {number}"));
        // Some outages end in time for the change, and some do not.
        let outage = Duration::from_secs(if (number / 2).is_multiple_of(2) { timeout_seconds + 10 } else { 8 });
        Self { step, is_bad, fault, has_a_pod, timeout_seconds, outage }
    }
}

/// A full disk must not cost the node its images, since the lab has no registry. One start uses up systemd's limit.
fn ready_for_faults(node: &str) {
    prepare(
        node,
        "grep -q ^imageGC /var/lib/kubelet/config.yaml ||
           printf 'evictionHard: {memory.available: 100Mi}\\nimageGCHighThresholdPercent: 100\\n' >>/var/lib/kubelet/config.yaml
         mkdir -p /etc/systemd/system/kubelet.service.d
         printf '[Unit]\\nStartLimitIntervalSec=1h\\nStartLimitBurst=1\\n' >/etc/systemd/system/kubelet.service.d/limit.conf
         systemctl daemon-reload; systemctl reset-failed kubelet",
    );
    copy_helper(node, "trap.bash");
    sh(node, "sync");
}

fn strike(node: &str, agent: &str, &Run { fault, outage, .. }: &Run, together: &Barrier) {
    let go_on = format!("kill -CONT {agent}");
    match fault {
        "kill" => _ = sh(node, &format!("kill -KILL {agent}")),
        "hang" => {}
        "power" => _ = (lab(&format!("crash {node}")), lab(&format!("boot {node}"))),
        "network" => {
            sh(node, &format!("(sleep 2; {go_on}) >/dev/null 2>&1 &"));
            lab(&format!("link {node} down"));
            std::thread::sleep(outage);
            lab(&format!("link {node} up"));
            eventually("the network", || attempt(&["exec", node, "true"], "").status.success().then_some(()));
        }
        "api" => {
            let is_leader = together.wait().is_leader();
            is_leader.then(|| lab("api stop"));
            together.wait();
            sh(node, &go_on);
            std::thread::sleep(outage);
            is_leader.then(|| lab("api start"));
            together.wait();
        }
        _ => {
            let fill = "fallocate -l $(($(stat -fc '(%f - 8192) * %S' /))) /filler; cat /dev/zero >>/filler || true";
            sh(node, &format!("{fill}; {go_on}; sleep 15; rm /filler"));
        }
    }
}

/// What the kubelet runs with, and the files that it would start from.
fn standing(node: &str) -> (serde_json::Value, Vec<String>, String) {
    (
        configz(node),
        argv(node),
        sh(node, "cat /etc/default/kubelet /etc/nodeconfig/*/* /var/lib/kubelet/config.yaml 2>/dev/null || true")
            + &sh(
                node,
                "cat /var/lib/kubelet/cpu_manager_state /etc/containerd/config.toml; ls /sys/module | grep ^ip_vs_ || true",
            ),
    )
}

/// Returns the ending.
fn run_one(node: &str, run: usize, together: &Barrier) -> String {
    let terms @ Run { step, is_bad, fault, has_a_pod, timeout_seconds, .. } = Run::numbered(run);
    let (old, limit) = (standing(node), 5000 + run);
    let mut trap = command(&["exec", node, "timeout", "300", "chrt", "1", "bash", "/usr/local/bin/trap.bash", step])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(trap.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    let harm = match has_a_pod {
        _ if !is_bad || run >= FIRST_FILE_RUN => "",
        false => POISON,
        true => "clusterDNS: [198.51.100.53]",
    };
    let (policy, more) = match run {
        ..FIRST_STATE_RUN => Default::default(),
        FIRST_FILE_RUN.. => {
            (String::new(), format!(", {}", runtime_config(if is_bad { NO_CRI } else { "" }, &format!("# run {run}"))))
        }
        _ => (
            format!("cpuManagerPolicy: static, systemReserved: {{cpu: {run}m}},"),
            format!(", kernelModules: [{}]", MODULES[run % MODULES.len()]),
        ),
    };
    let config = format!("{{podPidsLimit: {limit}, {policy} {harm}}}");
    let kubelet = format!("kubelet: {{args: {{max-open-files: '{limit}0'}}, config: {config}}}{more}");
    let spec = format!("{}, {kubelet}, rollout: {{timeoutSeconds: {timeout_seconds}}}", on(node));
    if has_a_pod {
        apply_as_it_is(node, &spec)
    } else {
        apply(node, &spec)
    }
    let agent = lines.next().unwrap_or_else(|| panic!("run {run} never came to {step}"));
    trap.wait().unwrap();
    strike(node, &agent, &terms, together);

    let config = reaches(&format!("nc/{node}"), "Verified|RolledBack|RollbackFailed");
    let ending = condition(&config, "Ready")["reason"].as_str().unwrap().to_owned();
    let story = format!("run {run}: {fault} at {step} of a {} change: {ending}", if is_bad { "bad" } else { "good" });
    println!("{story}: {}", message(&config));
    let new = standing(node);
    if ending == "Verified" {
        assert!(!is_bad && new.0["podPidsLimit"] == limit, "{story}, untruly");
        assert!(
            new.1.contains(&format!("--max-open-files={limit}0")) && new.2.matches(&limit.to_string()).count() == 2,
            "{story}"
        );
    } else {
        assert_eq!((ending.as_str(), new), ("RolledBack", old), "{story}");
        assert_ne!(step, "watched", "{story}, for a fault that is not the change's");
    }
    sh(
        node,
        "curl -fs 127.0.0.1:10248/healthz; while grep -qs '\"transaction\": {' /var/lib/nodeconfig/journal.json; do sleep 1; done",
    );
    eventually("the agent", || {
        attempt(&["exec", node, "pgrep", "-f", "^/nodeconfig agent"], "").status.success().then_some(())
    });
    ending
}

#[test]
fn the_guard_and_the_journal_see_a_node_through_a_kill_and_a_power_cut() {
    let _lab = fresh();
    ready_for_faults("n1");
    let endings = [7, 14].map(|run| run_one("n1", run, &Barrier::new(1)));
    assert_eq!(endings, ["RolledBack", "Verified"]);
    let history = get("ncs/n1")["status"]["history"].to_string();
    assert!(history.contains("interrupted"), "{history}");
    assert_eq!(sh("n1", "journalctl -b _PID=1 | grep 'obsolete .* transient' || true"), "");
}

/// Runs the controller beside the control plane, in place of its pods.
fn move_the_controller_out() {
    lab("kubectl -n nodeconfig-system scale deployment/nodeconfig-controller --replicas=0");
    lab(
        "kubectl -n nodeconfig-system wait pods -l app.kubernetes.io/name=nodeconfig-controller --for=delete --timeout=120s",
    );
    crate::controller::start(0);
}

/// The `usual` runs. If `RUN` is set, those of its runs that are of the same hundred.
fn chosen(usual: impl Iterator<Item = usize>) -> Vec<usize> {
    let usual: Vec<usize> = usual.collect();
    let Ok(named) = std::env::var("RUN") else { return usual };
    let named = named.split(',').map(|run| run.parse().expect("RUN is numbers with commas between them"));
    named.filter(|run| run / 100 == usual[0] / 100).collect()
}

#[test]
fn at_length_every_fault_at_every_step() {
    strike_both_nodes(&chosen((0..STEPS.len() * (FAULTS.len() - 1)).chain(HANGS)));
}

#[test]
fn at_length_every_fault_while_a_managers_state_is_aside() {
    strike_both_nodes(&chosen(FIRST_STATE_RUN..FIRST_STATE_RUN + STATE_STEPS.len() * (FAULTS.len() - 1)));
}

#[test]
fn at_length_every_fault_while_containerd_restarts() {
    strike_both_nodes(&chosen(FIRST_FILE_RUN..FIRST_FILE_RUN + FILE_STEPS.len() * (FAULTS.len() - 1)));
}

fn strike_both_nodes(runs: &[usize]) {
    let _lab = fresh();
    // Every node is struck, and a third guest would starve the others on two cores.
    move_the_controller_out();
    let nodes = NODES;
    std::thread::scope(|scope| {
        nodes.map(|node| scope.spawn(move || ready_for_faults(node))).map(|it| it.join().unwrap())
    });
    let mut endings = std::collections::BTreeMap::new();
    for round in runs.chunk_by(|a, b| a / 2 == b / 2) {
        let together = &Barrier::new(round.len());
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                nodes.iter().zip(round).map(|(node, run)| scope.spawn(move || run_one(node, *run, together))).collect();
            threads.into_iter().for_each(|thread| *endings.entry(thread.join().unwrap()).or_insert(0) += 1);
        });
    }
    println!("{} runs, no node lost, no untrue Ready: {endings:?}", runs.len());
}

/// Only n1 is struck, since n2 has the resolver.
#[test]
fn at_length_every_fault_at_each_new_pod_and_in_the_watch() {
    let _lab = networked();
    let runs = chosen(FIRST_POD_RUN..FIRST_POD_RUN + POD_STEPS.len() * (FAULTS.len() - 1));
    move_the_controller_out();
    ready_for_faults("n1");
    let mut endings = std::collections::BTreeMap::new();
    for run in &runs {
        *endings.entry(run_one("n1", *run, &Barrier::new(1))).or_insert(0) += 1;
        eventually("the new pods to go", || crate::checks::new_pods().is_empty().then_some(()));
    }
    println!("{} runs, no node lost, no untrue Ready, no pod left: {endings:?}", runs.len());
}
