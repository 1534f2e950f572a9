//! `validate` beside real kubelets, on every gate and flag that any version has had.

use std::collections::BTreeSet;

use crate::cluster::*;
use crate::controller::api::passes_validate;

fn names(table: &str) -> Vec<&str> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' ').nth(1).unwrap()).collect()
}

fn accepts(version: &str, kubelet: &str) -> Result<(), String> {
    passes_validate(&manifest("trial", &format!("{ALL}, kubelet: {{{kubelet}}}")), &["--kubelet-version", version])
}

/// What the kubelet says of each of these arguments. It exits before it has loaded any config.
fn trials(arguments: &[String]) -> Vec<String> {
    let script = "while read -r word; do kubelet \"$word\" --config=/dev/null/x 2>&1 | grep -m1 -E 'failed to|unknown flag' || echo -; done";
    feed(&["exec", "n1", "sh", "-c", script], &(arguments.join("\n") + "\n")).lines().map(str::to_owned).collect()
}

#[test]
fn at_length_validate_and_the_kubelet_know_the_same_names() {
    let _lab = fresh();
    let (gates, flags) = (
        names(include_str!("../../../src/kubelet/tables/gates.txt")),
        names(include_str!("../../../src/kubelet/tables/flags.txt")),
    );
    for version in ["1.29.4", "1.31.4", "1.33.4", "1.34.3"] {
        lab(&format!("kubelet n1 {version}"));
        let metrics = eventually("metrics", || {
            Some(attempt(&["kubectl", "get", "--raw", "/api/v1/nodes/n1/proxy/metrics"], ""))
                .filter(|page| page.status.success())
        });
        let metrics = String::from_utf8(metrics.stdout).unwrap();
        let known: BTreeSet<&str> = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("kubernetes_feature_enabled{name=\"")?.split('"').next())
            .collect();
        let every: BTreeSet<&str> = gates.iter().chain(&known).copied().collect();
        let pairs = every.iter().flat_map(|gate| [true, false].map(|on| (*gate, on)));
        let (taken, refused): (Vec<_>, Vec<_>) =
            pairs.partition(|(gate, on)| accepts(version, &format!("featureGates: {{{gate}: {on}}}")).is_ok());

        // One trial can show that many are taken, but each refusal needs its own.
        let all_that_are = |value: bool| {
            taken
                .iter()
                .filter(|(_, on)| *on == value)
                .map(|(gate, on)| format!("{gate}={on}"))
                .collect::<Vec<_>>()
                .join(",")
        };
        for answer in trials(&[true, false].map(|value| format!("--feature-gates={}", all_that_are(value)))) {
            assert!(answer.contains("/dev/null/x"), "{version}: {answer}");
        }
        let locked: Vec<String> = refused
            .iter()
            .filter(|(gate, _)| known.contains(gate))
            .map(|(gate, on)| format!("--feature-gates={gate}={on}"))
            .collect();
        for (gate, answer) in locked.iter().zip(trials(&locked)) {
            assert!(answer.contains("locked"), "{version}: validate refuses {gate}, and the kubelet says: {answer}");
        }

        let help = sh("n1", "kubelet --help").replace('_', "-");
        let listed: BTreeSet<&str> = help
            .lines()
            .filter_map(|line| {
                line.trim()
                    .trim_start_matches("-v, ")
                    .trim_start_matches("-h, ")
                    .strip_prefix("--")?
                    .split([' ', '['])
                    .next()
            })
            .collect();
        let unlisted: Vec<String> = flags
            .iter()
            .filter(|flag| !listed.contains(*flag) && !flag.starts_with("windows-"))
            .map(|flag| format!("--{flag}=1"))
            .collect();
        let hidden = unlisted
            .iter()
            .zip(trials(&unlisted))
            .map(|(word, answer)| (word[2..word.len() - 2].to_owned(), !answer.contains("unknown flag")));
        for (flag, exists) in listed.iter().map(|flag| ((*flag).to_owned(), true)).chain(hidden) {
            // No one value suits every flag, so only a complaint about the name counts.
            let complaint = accepts(version, &format!("args: {{{flag}: '1'}}")).err().unwrap_or_default();
            let is_unknown =
                ["is unknown to", "lacks it", "there is no flag"].iter().any(|words| complaint.contains(words));
            assert!(is_unknown != exists || complaint.contains("in cloudProvider"), "{version}: --{flag}: {complaint}");
        }
        println!(
            "{version}: agrees on {} gates ({} known, {} locked) and {} flags",
            every.len(),
            known.len(),
            locked.len(),
            listed.len() + unlisted.len()
        );
    }
}
