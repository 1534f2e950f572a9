//! `validate` and a node's own preflight beside real kubelets, on generated configs.
//!
//! `SEED=n` makes other configs, `VERSIONS="1.30.3 1.32.3"` takes other kubelets, `SAMPLE=n` starts a kubelet on that
//! many of the refused configs (`all` for every config), `VERDICTS=directory` keeps what the kubelets said for the
//! next run, and `OFFLINE=1` leaves out the half on the node.

mod cases;
mod oracle;

use std::env::var;
use std::path::Path;

use crate::cluster::*;
use crate::controller::api::passes_validate;
use cases::Case;
use oracle::{Oracle, Verdict, batches};

/// A guest of its own, since a kubelet on trial would end the pods of another.
const NODE: &str = "n7";

/// What a refusal says where it does not claim that the kubelet would exit.
const ON_PURPOSE: &str = "the kubelet would start, but";

/// A node in use refuses some values of these for the sake of its pods, its identity or its next boot, or since it
/// could no longer be checked.
const GUARDED: &str = "cgroupDriver cgroupRoot cgroupsPerQOS containerRuntimeEndpoint --container-runtime-endpoint \
    --root-dir --hostname-override --node-labels registerWithTaints --register-with-taints providerID --cloud-provider \
    cpuManagerPolicy memoryManagerPolicy protectKernelDefaults evictionHard evictionSoft imageGCHighThresholdPercent \
    imageGCLowThresholdPercent shutdownGracePeriod shutdownGracePeriodByPodPriority mergeDefaultEvictionSettings";

#[derive(Clone, Copy, PartialEq)]
enum Offline {
    Accepted,
    Refused,
    RefusedOnPurpose,
    NeedsANode,
}

struct Judged {
    case: Case,
    offline: Offline,
    refusal: String,
}

fn validated(case: Case, version: &str) -> Judged {
    let refusal = passes_validate(&case.manifest(), &["--kubelet-version", version]).err();
    let offline = match &refusal {
        None if case.needs_a_node => Offline::NeedsANode,
        None => Offline::Accepted,
        Some(refusal) if refusal.contains(ON_PURPOSE) => Offline::RefusedOnPurpose,
        Some(_) => Offline::Refused,
    };
    Judged { case, offline, refusal: refusal.unwrap_or_default() }
}

/// The sample leans against `validate`: it has a part of what that refuses, and most of what it accepts.
fn try_a_sample(oracle: &mut Oracle, all: &[Judged], sample: usize) {
    let of = |offline| all.iter().filter(move |it| it.offline == offline).map(|it| &it.case);
    for case in of(Offline::NeedsANode).take(sample.div_ceil(8)).chain(of(Offline::Refused).take(sample)) {
        if oracle.verdict(case).is_none() {
            oracle.judge(&[case]);
        }
    }
    let together = [(Offline::Accepted, sample.div_ceil(5)), (Offline::RefusedOnPurpose, sample.div_ceil(50))];
    for (offline, starts) in together {
        let chosen = batches(of(offline)).into_iter().take(starts).flatten();
        let untried: Vec<&Case> = chosen.filter(|case| oracle.verdict(case).is_none()).collect();
        batches(untried).iter().for_each(|batch| oracle.judge(batch));
    }
}

/// Returns what is wrong.
fn compare_offline(version: &str, tried: &[(&Judged, Verdict)]) -> Vec<String> {
    let those = |offline, rejected| {
        tried.iter().filter(move |(it, verdict)| it.offline == offline && verdict.rejection.is_some() == rejected)
    };
    let caught = those(Offline::Refused, true).count() + those(Offline::RefusedOnPurpose, true).count();
    let rejected = caught + those(Offline::Accepted, true).count();
    for (it, verdict) in those(Offline::Accepted, true) {
        println!("{version}: missed {}: {}", it.case, verdict.rejection.as_ref().unwrap());
    }
    println!(
        "{version}: the kubelet rejects {rejected}, of which validate refuses {caught}; it takes {}, of which validate \
         refuses {} on purpose and {} falsely",
        tried.iter().filter(|(it, verdict)| it.offline != Offline::NeedsANode && verdict.rejection.is_none()).count(),
        those(Offline::RefusedOnPurpose, false).count(),
        those(Offline::Refused, false).count(),
    );
    let falsely = those(Offline::Refused, false).map(|(it, _)| format!("{version}: takes {}: {}", it.case, it.refusal));
    let too_few = rejected == 0 || caught * 100 < rejected * 98;
    falsely.chain(too_few.then(|| format!("{version}: validate refuses only {caught} of {rejected}"))).collect()
}

fn on_the_node(verb: &str, case: &Case) -> Result<(), String> {
    let output = attempt(&["exec", NODE, "nodeconfig", verb, "--local", "-f", "-"], &case.manifest());
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

/// Returns what is wrong.
fn compare_on_the_node(version: &str, tried: &[(&Judged, Verdict)]) -> Vec<String> {
    let (mut wrong, mut refused, mut late, mut kubelet) = (Vec::new(), 0, 0, pid(NODE));
    for (Judged { case, .. }, verdict) in tried.iter().filter(|(_, verdict)| verdict.rejection.is_some()) {
        if verdict.late && on_the_node("plan", case).is_ok() {
            println!("{version}: left to the rollback, since it shows only after start-up: {case}");
            late += 1;
        } else if on_the_node("apply", case).is_err() && sh(NODE, "pgrep -ox kubelet || true") == kubelet {
            refused += 1;
        } else {
            wrong.push(format!("{version}: the node tried {case}: {}", verdict.rejection.as_ref().unwrap()));
            lab(&format!("reset {NODE}"));
            kubelet = pid(NODE);
        }
    }
    let is_fair = |(it, verdict): &&(&Judged, Verdict)| {
        let is_guarded = GUARDED.split_whitespace().any(|name| it.case.names.contains(name));
        matches!(it.offline, Offline::Accepted | Offline::NeedsANode) && verdict.rejection.is_none() && !is_guarded
    };
    let taken: Vec<&Case> = tried.iter().filter(is_fair).map(|(it, _)| &it.case).collect();
    let mut pending = batches(taken.iter().copied());
    while let Some(batch) = pending.pop() {
        match (on_the_node("plan", &Case::merged(batch.iter().copied())), &batch[..]) {
            (Ok(()), _) => {}
            (Err(refusal), [case]) if refusal.contains(ON_PURPOSE) => {
                println!("{version}: the node refuses {case} on purpose")
            }
            (Err(refusal), [case]) => wrong.push(format!("{version}: the node refuses {case}: {refusal}")),
            (Err(_), _) => pending.extend(batch.chunks(batch.len().div_ceil(2)).map(<[_]>::to_vec)),
        }
    }
    println!(
        "{version}: on the node, {refused} rejected configs are refused with the same pid, {late} show only after \
         start-up, and {} good ones are planned, with {} wrong answers",
        taken.len(),
        wrong.len()
    );
    wrong
}

#[test]
fn at_length_validate_and_a_node_refuse_what_the_kubelet_rejects() {
    let seed = var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let sample = var("SAMPLE").map_or(50, |sample| if sample == "all" { usize::MAX } else { sample.parse().unwrap() });
    let versions = var("VERSIONS").unwrap_or("1.34.3 1.31.4 1.29.4".to_owned());
    let _lab = fresh();
    lab(&format!("add {NODE}"));
    // The agent's pod would need a share of the one CPU, which some good configs reserve.
    lab(&format!("kubectl label node {NODE} --overwrite nodeconfig.dev/agent=host"));
    lab(&format!("kubectl -n nodeconfig-system delete pods --force --field-selector spec.nodeName={NODE}"));
    copy_helper(NODE, "try-kubelets.py");
    feed(&["copy", NODE, &var("NODECONFIG_BINARY").unwrap(), "/usr/local/bin/nodeconfig"], "");

    let mut wrong = Vec::new();
    for version in versions.split(' ') {
        if !sh(NODE, "kubelet --version").ends_with(version) {
            lab(&format!("kubelet {NODE} {version}"));
        }
        let known = wrong.len();
        let generated = cases::generate(version.split('.').nth(1).unwrap().parse().unwrap(), seed);
        let all: Vec<Judged> = generated.into_iter().map(|case| validated(case, version)).collect();
        let mut oracle = Oracle::on(NODE, var("VERDICTS").ok().map(|directory| Path::new(&directory).join(version)));
        try_a_sample(&mut oracle, &all, sample);
        let tried: Vec<_> = all.iter().filter_map(|it| Some((it, oracle.verdict(&it.case)?.clone()))).collect();
        println!(
            "{version}: {} of {} configs tried, in {} starts (SEED={seed})",
            tried.len(),
            all.len(),
            oracle.starts
        );
        oracle.finish();
        wrong.extend(compare_offline(version, &tried));
        if var("OFFLINE").is_err() {
            wrong.extend(compare_on_the_node(version, &tried));
        }
        wrong[known..].iter().for_each(|answer| println!("{answer}"));
    }
    assert!(wrong.is_empty(), "{} wrong answers, printed above", wrong.len());
}
