//! The commands' text and JSON, held to the files in `tests/snapshots`. `BLESS=1` writes those anew.

use serde::Serialize;

use super::*;
use crate::fleet::progress::{Current, Progress, Step};
use crate::fleet::tests::{config, host, member};
use crate::testing::from_yaml;

fn holds(name: &str, text: &str) {
    let path = format!("{}/tests/snapshots/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert_eq!(text, std::fs::read_to_string(path).unwrap(), "{name}");
}

fn both(name: &str, text: &str, answer: &impl Serialize) {
    holds(&format!("{name}.txt"), text);
    holds(&format!("{name}.json"), &format!("{:#}\n", json!(answer)));
}

async fn fleet() -> Vec<Member> {
    let mut members = Vec::new();
    for name in ["n1", "n2", "n3", "n4"] {
        members.push(member(&host("--v=2"), name).await);
    }
    members
        .push(member(&host("--v=4 --max-pods=50 --cloud-provider=gce --feature-gates=CSIMigration=true"), "n5").await);
    let edited = host("--v=2");
    edited.disk.replace("/etc/default/kubelet", "--v=2", "--v=2 --lock-file=/run/lock");
    members.push(member(&edited, "n6").await);
    members.push(Member { inventory: String::new(), ..member(&host(""), "n7").await });
    members
}

#[tokio::test(start_paused = true)]
async fn the_output_is_as_it_was() {
    let (members, planned) =
        (fleet().await, [config("kubelet: {args: {v: '4'}, config: {maxPods: 150}, cloudProvider: {mode: External}}")]);
    let preview = preview::preview(&planned, &[], &members);
    both("plan", &show::plan(&preview, false), &preview);
    let audit = fleet::audit::audit(&members);
    both("audit", &show::audit(&audit, false), &audit);
    let import = fleet::import::import(&members[4], "workers").unwrap();
    holds("import.yaml", &show::import(&import).unwrap());
    let declared = [config("kubelet: {featureGates: {SidecarContainers: false}}")];
    let check = fleet::upgrade::tests::checked(&declared, &members, "1.34");
    both("upgrade-check", &show::upgrade(&check, false), &check);

    let config = from_yaml(
        "{metadata: {name: workers, generation: 2}, spec: {nodeSelector: {}}, status: {observedGeneration: 2, matched: 9, ready: 4,
          updating: 1, failed: 1, problems: [{node: n2, reason: RolledBack, message: the kubelet exited}], conditions: [
          {type: Ready, status: 'False', reason: RollingOut, message: 4 of 9 nodes verified, lastTransitionTime: '2030-01-01T00:00:00Z'},
          {type: Reconciling, status: 'True', reason: RollingOut, message: '', lastTransitionTime: '2030-01-01T00:00:00Z'}]}}",
    );
    let progress = Progress::of(&config, vec![Current { node: "n6".to_owned(), step: Step::Changing }]);
    both("status", &show::status(&progress), &progress);
    let line = show::line(&progress, ", about 5 minutes left");
    assert!(line.starts_with("workers: 4/9 ready, 1 updating, 1 failed, about 5 minutes left; RollingOut: "), "{line}");
}

#[tokio::test(start_paused = true)]
async fn a_fleet_in_which_every_node_differs_fits_on_two_screens() {
    let mut members = Vec::new();
    for number in 0..60 {
        let arguments = format!(
            "--v={number} --max-pods={} --lock-file=/run/{number} --feature-gates=Gone{number}=true",
            number + 1
        );
        members.push(member(&host(&arguments), &format!("n{number}")).await);
    }
    let preview = preview::preview(&[config("kubelet: {config: {maxPods: 150}}")], &[], &members);
    let check = fleet::upgrade::tests::checked(&[], &members, "1.34");
    for text in
        [show::plan(&preview, false), show::audit(&fleet::audit::audit(&members), false), show::upgrade(&check, false)]
    {
        assert!(text.lines().count() <= 80 && text.contains("--all"), "{text}");
    }
    assert!(show::plan(&preview, true).contains("n59"));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_written_down_as_it_already_is_stays() {
    let members = [member(&host("--v=2"), "n1").await];
    let spec = "kubelet: {args: {v: '4'}, config: {containerLogMaxFiles: 5, streamingConnectionIdleTimeout: 240m}}";
    let text = show::plan(&preview::preview(&[config(spec)], &[], &members), false);
    assert!(text.contains("stays 5") && text.contains("stays \"240m\"") && text.contains("2 -> 4"), "{text}");
}

#[test]
fn a_spec_that_the_controller_has_not_seen_has_no_counts() {
    let text = show::status(&Progress::of(&config(""), Vec::new()));
    assert!(text.ends_with(": nodes not counted yet\n  Pending: the controller has yet to see this spec\n"), "{text}");
}

#[test]
fn what_a_node_says_stays_text() {
    let inventory = crate::fleet::inventory::Inventory::lacking("a\n````\n# [b](c) \x1b[2J").to_text();
    let preview = preview::preview(&[config("")], &[], &[Member { inventory, ..Member::default() }]);
    let text = show::plan_in_markdown(&preview, false);
    assert!(text.ends_with("  why: a ```` # [b](c) \\u{1b}[2J\n`````\n") && text.contains("\n\n`````text\n"), "{text}");
}
