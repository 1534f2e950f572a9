//! The real Argo CD, which syncs folders of a git repository with client-side and with server-side apply.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// Each is an Application and its folder. The first uses client-side apply.
const SIDES: [&str; 2] = ["client", "server"];

fn in_git(script: &str, input: &str) -> String {
    feed(&["run", "sh", "-ec", &format!("cd \"$(dirname \"$KUBECONFIG\")/git\"\n{script}"), PROJECT], input)
}

fn write(path: &str, text: &str) {
    in_git(&format!("mkdir -p $(dirname {path}) && cat >{path}"), text);
}

/// Tells Argo CD, as a webhook would.
fn commit() -> String {
    let revision = in_git("git add -A && git commit -qm change && git rev-parse HEAD", "");
    lab("kubectl -n argocd annotate applications --all --overwrite argocd.argoproj.io/refresh=normal");
    revision
}

fn follow(side: &str) {
    let spec = json!({
        "project": "default",
        "source": {"repoURL": format!("file://{}", in_git("pwd", "")), "path": side, "targetRevision": "main"},
        "destination": {"server": "https://kubernetes.default.svc"},
        "syncPolicy": {
            "automated": {"prune": true, "selfHeal": true, "allowEmpty": true},
            "syncOptions": [format!("ServerSideApply={}", side == "server")],
        },
    });
    let metadata = json!({"name": side, "namespace": "argocd"});
    let application =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec});
    create(&application.to_string());
}

fn status_once(side: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    let status = || get(&format!("-n argocd application/{side}"))["status"].take();
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(240);
    loop {
        let status = status();
        if test(&status) {
            return status;
        }
        assert!(std::time::Instant::now() < deadline, "{side} never was {what}: {status}\n{}", lab("kubectl get nc"));
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
}

/// `health` is one or more, as in `Healthy|Degraded`.
fn synced(side: &str, revision: &str, health: &str) -> Value {
    status_once(side, &format!("Synced and {health}"), |it| {
        let is_synced = it["sync"]["revision"] == revision && it["sync"]["status"] == "Synced";
        is_synced && health.split('|').any(|health| it["health"]["status"] == health)
    })
}

/// Compares anew, now that the API server and the controller have added all that they add.
fn stays_synced(side: &str) {
    lab(&format!("kubectl -n argocd annotate application/{side} --overwrite argocd.argoproj.io/refresh=hard"));
    let application = eventually("the comparison", || {
        let application = get(&format!("-n argocd application/{side}"));
        application["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null().then_some(application)
    });
    let status = &application["status"];
    assert_eq!((&status["sync"]["status"], &status["conditions"]), (&json!("Synced"), &Value::Null), "{status}");
}

fn declare(side: &str, node: &str, config: &str) {
    let rollout = "rollout: {canarySeconds: 0, watchSeconds: 0, checks: {newPod: {enabled: false}}}";
    let spec = format!("{}, kubelet: {{config: {{{config}}}}}, {rollout}", on(node));
    write(&format!("{side}/pool.yaml"), &format!("---\n{}", manifest(side, &spec)));
}

#[test]
fn a_commit_is_healthy_once_its_node_has_it_a_bad_one_degraded_and_a_revert_and_a_prune_undo_them() {
    let _lab = fresh();
    lab("argocd");
    let (pairs, original) = (SIDES.into_iter().zip(NODES), NODES.map(files));
    let ends_as = |revision: &str, health: &str| {
        for (side, node) in pairs.clone() {
            let status = synced(side, revision, "Healthy|Degraded");
            assert_eq!(status["health"]["status"], health, "{}", message(&get(&format!("nc/{side}"))));
            assert_eq!(configz(node)["maxPods"], 141);
        }
        SIDES.into_iter().for_each(stays_synced);
    };
    for (side, node) in pairs.clone() {
        write(&format!("{side}/.keep"), "");
        declare(side, node, "maxPods: 141");
    }
    let good = commit();
    SIDES.into_iter().for_each(follow);
    ends_as(&good, "Healthy");

    pairs.clone().for_each(|(side, node)| declare(side, node, &format!("maxPods: 142, {FATAL}")));
    ends_as(&commit(), "Degraded");
    SIDES.iter().for_each(|side| assert!(message(&get(&format!("nc/{side}"))).contains(FATAL_WORDS)));

    in_git("git revert --no-commit HEAD", "");
    ends_as(&commit(), "Healthy");

    in_git("git rm -q */pool.yaml", "");
    let pruned = commit();
    for side in SIDES {
        assert_eq!(synced(side, &pruned, "Healthy")["resources"], Value::Null);
        // One sync for each commit, and none to heal what was never wrong.
        assert_eq!(get(&format!("-n argocd application/{side}"))["status"]["history"].as_array().unwrap().len(), 4);
    }
    assert_eq!((lab("kubectl get nc -o name").as_str(), NODES.map(files)), ("", original));
    assert_eq!(NODES.map(|node| configz(node)["maxPods"].take()), [110; 2]);
}

#[test]
fn nodeconfig_itself_and_every_sample_stay_in_sync() {
    const ANY: &str = "Healthy|Degraded|Progressing|Suspended";
    let _lab = crate::controller::control_plane();
    lab("argocd");
    let installation =
        Command::new(format!("{PROJECT}/scripts/manifests")).args(["install", "a.invalid/a:1", "windows"]).output();
    let installation = String::from_utf8(installation.unwrap().stdout).unwrap();
    for side in SIDES {
        write(&format!("{side}/nodeconfig.yaml"), &installation);
        in_git(&format!("cp \"$0\"/config/*.yaml {side}"), "");
        // No sample has these lists.
        let rollout = "rollout: {steps: [{nodes: 1}, {nodes: 50%, holdSeconds: 0}], checks: {nodeConditions: []}}";
        let selector = "nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}";
        write(&format!("{side}/lists.yaml"), &format!("---\n{}", manifest("lists", &format!("{selector}, {rollout}"))));
        let revision = commit();
        follow(side);
        let resources = synced(side, &revision, ANY)["resources"].take();
        let count = |kind: &str| resources.as_array().unwrap().iter().filter(|it| it["kind"] == kind).count();
        assert!(count("NodeConfig") > 10 && count("DaemonSet") == 2, "{resources}");
        eventually("the controller's writes", || {
            let is_seen = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
            get("nc")["items"].as_array().unwrap().iter().all(is_seen).then_some(())
        });
        stays_synced(side);

        declare(side, "n1", "maxPods: 141, shutdownGracePeriod: null");
        let revision = commit();
        if side == "client" {
            status_once(side, "refused", |it| it["operationState"].to_string().contains("ServerSideApply=true"));
        } else {
            synced(side, &revision, ANY);
            assert_eq!(get("nc/server")["spec"]["kubelet"]["config"].get("shutdownGracePeriod"), Some(&Value::Null));
            stays_synced(side);
        }
        lab(&format!("kubectl -n argocd delete application/{side}"));
        lab("kubectl delete nc --all --timeout=120s");
    }
}
