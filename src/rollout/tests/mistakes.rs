//! Selectors that match nothing, and NodeConfigs that get in each other's way.

use kube::ResourceExt;

use super::*;
use crate::plan::request_for;

fn pool(name: &str, rest: &str) -> String {
    level("1", rest).replacen("{}", &format!("{{matchLabels: {{pool: {name}}}}}"), 1)
}

fn pool_of_two() -> Fleet {
    let mut fleet = Fleet::of(2);
    ["n1", "n2"].into_iter().for_each(|node| fleet.label(node, "{pool: x}"));
    fleet.apply("a", &pool("x", ""));
    fleet.settle();
    fleet
}

#[test]
fn an_edit_that_leaves_no_node_changes_nothing_until_it_is_corrected_or_deleted() {
    for rest in ["", "allowEmpty: true"] {
        let mut fleet = pool_of_two();
        let before = fleet.api.states.clone();
        fleet.apply("a", &pool("typo", rest));
        assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "NoMatchingNodes Stalled"));
        assert!(fleet.api.states == before && fleet.message("a").contains("the 2 that have its settings"));

        fleet.join("n3").has_startup_taint = true;
        fleet.label("n3", "{pool: x}");
        assert_eq!((fleet.settle().as_str(), fleet.node("n3").has_startup_taint), ("n3", false));
        fleet.apply("a", &pool("x", rest));
        assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", "Verified Ready"));

        fleet.apply("a", &pool("typo", rest));
        fleet.delete("a");
        fleet.settle();
        assert_eq!(fleet.levels(), ["-"; 3]);
    }
}

#[test]
fn a_range_of_versions_lets_go_of_each_node_that_is_upgraded_past_it_and_is_ready_with_none() {
    let mut fleet = Fleet::of(3);
    ["n1", "n2"].into_iter().for_each(|node| fleet.label(node, "{(kubeletVersion): '31'}"));
    fleet.apply("a", &level("1", "kubeletVersion: {min: '1.9', max: '1.31'}"));
    fleet.settle();
    assert_eq!(fleet.levels(), ["1", "1", "-"]);
    fleet.label("n1", "{(kubeletVersion): '32'}");
    assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("n1", "Verified Ready"));
    fleet.label("n2", "{(kubeletVersion): '32'}");
    fleet.settle();
    assert_eq!((fleet.levels(), fleet.says("a").as_str()), (vec!["-"; 3], "NoMatchingNodes Ready"));
}

#[test]
fn a_pool_that_empties_is_ready_and_a_selector_that_never_matched_is_not() {
    let mut fleet = pool_of_two();
    fleet.remove("n1");
    fleet.label("n2", "{}");
    assert_eq!((fleet.settle().as_str(), fleet.levels()), ("n2", vec!["-"]));
    assert_eq!(fleet.says("a"), "NoMatchingNodes Ready");
    // As after an upgrade, whose status has no digest.
    fleet.api.configs.get_mut("a").unwrap().status = None;
    for (spec, says) in [
        (pool("x", "priority: 1"), "NoMatchingNodes Ready"),
        (pool("typo", ""), "NoMatchingNodes Stalled"),
        (pool("typo", "allowEmpty: true"), "NoMatchingNodes Ready"),
        (pool("x", ""), "NoMatchingNodes Ready"),
    ] {
        fleet.apply("a", &spec);
        fleet.settle();
        assert_eq!(fleet.says("a"), says, "{spec}");
    }
}

#[test]
fn a_node_that_joins_during_a_conflict_gets_what_the_others_have_and_takes_pods() {
    let elsewhere = pool("z", "").replace("'1'", "'2'");
    for (earlier, conflicting) in [
        (None, level("2", "")),
        (Some(elsewhere.as_str()), level("2", "")),
        (Some("{nodeSelector: {}}"), level("2", "")),
        (None, level("x", "")),
    ] {
        let mut fleet = pool_of_two();
        fleet.label("n2", "{pool: z}");
        earlier.into_iter().for_each(|spec| fleet.apply("b", spec));
        fleet.settle();
        fleet.apply("b", &conflicting);
        fleet.settle();
        fleet.join("n3").has_startup_taint = true;
        fleet.label("n3", "{pool: x}");
        fleet.settle();
        assert_eq!((fleet.node("n3").has_startup_taint, fleet.levels()[2]), (false, "1"), "{earlier:?}");
        assert!(fleet.says("b").ends_with("Stalled"));
    }
}

#[test]
fn a_setting_that_a_higher_priority_overrides_is_listed_with_who_wins() {
    let mut fleet = Fleet::of(3);
    ["n1", "n2"].into_iter().for_each(|node| fleet.label(node, "{pool: x}"));
    fleet.apply("a", "{nodeSelector: {}, kubelet: {args: {v: '1'}, config: {maxPods: 50}}}");
    fleet.apply("b", &pool("x", "priority: 1").replace("v: '1'", "v: '1', max-pods: '60'"));
    fleet.settle();
    let listed =
        |name: &str| serde_json::json!(fleet.api.configs[name].status.as_ref().unwrap().overridden).to_string();
    assert_eq!([listed("a"), listed("b")], [r#"[{"setting":"config.maxPods","by":"b","nodes":2}]"#, "[]"]);
    assert_eq!(fleet.message("a"), "3 of 3 nodes verified; NodeConfig b overrides config.maxPods on 2");
}

fn merged(specs: [&str; 2]) -> crate::NodeConfigStateSpec {
    let objects = [("a", specs[0]), ("b", specs[1])].map(|(name, spec)| {
        let mut object = NodeConfig::new(name, from_yaml(&format!("{{nodeSelector: {{}}, {spec}}}")));
        object.metadata.uid = Some(name.to_owned());
        object
    });
    merge(&objects.each_ref().map(Config::new).each_ref()).unwrap()
}

#[test]
fn allow_unsafe_vouches_only_for_what_its_own_node_config_wins() {
    let vouches = "allowUnsafe: [seccomp-default]";
    let own = "allowUnsafe: [seccomp-default], kubelet: {config: {seccompDefault: false}}";
    for (a, b, is_allowed) in [
        (vouches, "kubelet: {config: {seccompDefault: false}}", false),
        (vouches, "kubelet: {removeArgs: [seccomp-default]}", false),
        (vouches, "kubelet: {removeArgs: [config]}", false),
        (own, "priority: 1, kubelet: {args: {seccomp-default: 'true'}}", false),
        (own, "kubelet: {args: {v: '1', config-dir: /etc/more}}", true),
        (vouches, "allowUnsafe: [seccompDefault], kubelet: {config: {seccompDefault: false}}", true),
        // It covers nothing, and a stored spec that has it is not written again.
        (vouches, "kubelet: {args: {v: '1'}}", true),
    ] {
        assert_eq!(!merged([a, b]).allow_unsafe.is_empty(), is_allowed, "{a} with {b}");
    }
}

#[test]
fn a_node_knows_that_services_stand_beside_a_provider_which_another_node_config_declares_too() {
    let external = "kubelet: {cloudProvider: {mode: External}}";
    let spec = merged([external, &format!("{external}, services: [{{name: manager, command: [/m]}}]")]);
    assert!(spec.sources.iter().all(|source| source.has_the_provider()));
    let names: Vec<String> = request_for(&spec).unwrap().settings().iter().map(|setting| setting.name()).collect();
    assert_eq!(names, ["cloudProvider", "services.manager"]);
}

#[test]
fn a_null_that_client_side_apply_dropped_is_refused_unless_the_first_release_has_rolled_it_out() {
    const APPLIED: &str = r#"{"spec": {"kubelet": {"config": {"maxPods": null}}}}"#;
    for (is_from_the_first_release, says) in [(false, "Refused Stalled"), (true, "Verified Ready")] {
        let mut fleet = pool_of_two();
        let annotations = fleet.api.configs.get_mut("a").unwrap().annotations_mut();
        annotations.insert("kubectl.kubernetes.io/last-applied-configuration".to_owned(), APPLIED.to_owned());
        if is_from_the_first_release {
            annotations.insert(LAST_GOOD.to_owned(), annotations[LAST_GOOD].replace(r#","checked":true"#, ""));
        }
        assert_eq!((fleet.settle().as_str(), fleet.says("a").as_str()), ("", says));
        let status = serde_json::json!(fleet.api.configs["a"].status).to_string();
        assert!(status.contains("spec.kubelet.config.maxPods: client-side apply dropped its null"), "{status}");
    }
}

#[test]
fn the_revision_of_a_spec_is_what_the_first_release_gave_it() {
    let mut object = NodeConfig::new(
        "a",
        from_yaml("{nodeSelector: {}, kubelet: {cloudProvider: {mode: External, controller: {}}}}"),
    );
    object.metadata.uid = Some("a".to_owned());
    assert_eq!(Config::new(&object).revision, "7b3304245e37");
}
