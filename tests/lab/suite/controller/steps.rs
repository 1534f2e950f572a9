//! Steps, promotion, the history and undo, as the command line drives them.

use serde_json::{Value, json};

use super::simulated::Fleet;
use crate::cluster::*;
use crate::commands::{nodeconfig, text};

fn said(arguments: &str) -> String {
    text(&format!("rollout {arguments}"), "", 0)
}

fn spec(config: &str) -> String {
    format!("{ALL}, kubelet: {{config: {{{config}}}}}, rollout: {{steps: [{{nodes: 1, promote: Manual}}]}}")
}

#[test]
fn a_step_waits_for_its_promotion_and_an_undo_goes_back_with_none() {
    let fleet = Fleet::start();
    for config in ["maxPods: 120, podPidsLimit: null", "maxPods: 130"] {
        apply("a", &spec(config));
        let held = reaches("nc/a", "WaitingForPromotion");
        assert_eq!((held["status"]["ready"].clone(), crate::argocd::health(&held).as_str()), (json!(1), "Suspended"));
        assert_eq!(said("promote a"), "NodeConfig a goes on past step 1.\n");
        becomes("nc/a", "completed", |it| {
            has_reason(it, "Verified")
                && it["status"]["history"].as_array().unwrap().last().unwrap()["outcome"] == "Completed"
        });
    }
    assert!(!nodeconfig("rollout promote a", "").status.success());
    let history = said("history a");
    assert!(history.contains("by kubectl\n  config.maxPods       120 -> 130\n"), "{history}");

    assert_eq!(said("undo a"), "NodeConfig a goes back to revision 1.\n");
    reaches("nc/a", "Verified");
    assert_eq!(NODES.map(|node| fleet.config(node)), [(); 2].map(|()| json!({"maxPods": 120, "podPidsLimit": null})));
    let history: Value = serde_json::from_str(&said("history a -o json")).unwrap();
    assert_eq!(history["revisions"][2]["manager"], "nodeconfig-rollout");

    lab("kubectl label nodeconfig a kustomize.toolkit.fluxcd.io/name=nodes");
    let (before, refused) = (get("nc/a")["spec"].take(), nodeconfig("rollout undo a --to-revision 2", ""));
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("Flux owns NodeConfig a"));
    assert_eq!(get("nc/a")["spec"], before);
    let (manifest, mut expected) = (String::from_utf8(refused.stdout).unwrap(), before);
    expected["kubelet"]["config"] = json!({"maxPods": 130});
    let taken = feed(&["kubectl", "replace", "--dry-run=server", "-o", "json", "-f", "-"], &manifest);
    assert_eq!(serde_json::from_str::<Value>(&taken).unwrap()["spec"], expected);
    create(&manifest);
    reaches("nc/a", "Verified");
    assert_eq!(fleet.config("n2"), json!({"maxPods": 130}));

    let stored = || lab("kubectl -n nodeconfig-system get controllerrevisions -o name").matches("/nodeconfig-").count();
    let with_it = stored();
    lab("kubectl delete nodeconfig a --timeout=120s");
    eventually("its revisions to go", || (stored() == with_it - 2).then_some(()));
}

#[test]
fn after_an_undo_either_kind_of_apply_takes_out_what_its_file_lacks_and_leaves_a_pause() {
    let _fleet = Fleet::start();
    for (name, how) in [("a", "--server-side=false"), ("b", "--server-side=true")] {
        let apply = |args: &str| {
            let file =
                manifest(name, &format!("nodeSelector: {{matchLabels: {{pool: none}}}}, allowEmpty: true, {args}"));
            feed(&["kubectl", "apply", how, "-f", "-"], &format!("---\n{file}"));
            becomes(&format!("nc/{name}"), "seen", |it| {
                it["status"]["observedGeneration"] == it["metadata"]["generation"]
            })
        };
        apply("kubelet: {args: {v: '1', max-pods: '120'}}, sysctls: {vm.swappiness: '1'}");
        apply("kubelet: {args: {v: '2'}}");
        said(&format!("pause {name}"));
        said(&format!("undo {name}"));
        let spec = apply("kubelet: {args: {v: '3'}}")["spec"].take();
        assert_eq!(
            json!([spec["kubelet"], spec["sysctls"], spec["suspend"]]),
            json!([{"args": {"v": "3"}}, null, true])
        );
    }
}
