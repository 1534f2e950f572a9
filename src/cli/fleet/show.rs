//! The answers about a cluster as text. Unless `all` is asked for, each fits on a screen or two at any fleet size.

use serde_json::Value;

use crate::api::conditions::Reason;
use crate::cli::output::{fenced, table};
use crate::error::Error;
use crate::fleet::audit::{Audit, Spread};
use crate::fleet::history::Revision;
use crate::fleet::import::Import;
use crate::fleet::preview::{Change, Drain, Effect, Interruption, Outcome, Overridden, Preview};
use crate::fleet::progress::{Phase, Progress, Step};
use crate::fleet::upgrade::{Check, MovedDefault, Obstacle};
use crate::fleet::{Group, Unknown, cis};
use crate::text::{one_line, printable};
use crate::yaml;

const LINE: usize = 1000;

/// The text of the first `most`, and a line on the rest.
fn some<T>(items: &[T], most: usize, all: bool, text: impl Fn(&T) -> String) -> String {
    let shown = if all { items.len() } else { most };
    let rest = items.len().saturating_sub(shown);
    let more = if rest == 0 { String::new() } else { format!("  ... and {rest} more; --all shows them\n") };
    items.iter().take(shown).map(text).chain([more]).collect()
}

fn count(number: usize) -> String {
    format!("{number} node{}", if number == 1 { "" } else { "s" })
}

fn names(nodes: &[String], most: usize, all: bool) -> String {
    match nodes.split_at_checked(most).filter(|(_, rest)| !all && !rest.is_empty()) {
        Some((first, rest)) => format!("{} and {} more", first.join(", "), rest.len()),
        None => nodes.join(", "),
    }
}

fn value(json: &str, all: bool) -> String {
    one_line(if json == "null" { "unset" } else { json }, if all { LINE } else { 60 })
}

/// Nothing if there are no rows.
fn section(title: &str, rows: &[Vec<String>], most: usize, all: bool) -> String {
    let lines: Vec<String> = table(rows).lines().map(|line| format!("{line}\n")).collect();
    if rows.is_empty() { String::new() } else { format!("{title}:\n{}\n", some(&lines, most, all, String::clone)) }
}

fn unknown(groups: &[Group<Unknown>], all: bool) -> String {
    let row = |it: &Group<Unknown>| vec![names(&it.nodes, 2, all), one_line(&it.about.reason, LINE)];
    section("Nothing is known of", &groups.iter().map(row).collect::<Vec<_>>(), 5, all)
}

fn words(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Refused => "would be refused",
        Outcome::DrainBlocked => "would wait for a drain that a pod forbids",
        Outcome::Drain => "would be drained and restarted",
        Outcome::Restart => "would restart",
        Outcome::MayRestart => "may restart",
        Outcome::Change => "would change with no restart",
        Outcome::Unknown => "cannot be foreseen",
        Outcome::Unchanged => "would stay unchanged",
    }
}

fn effect(group: &Group<Effect>, preview: &Preview, all: bool) -> String {
    let (Group { about, nodes }, note) =
        (group, |kind: &str, text: &str| format!("  {kind}: {}\n", one_line(text, LINE)));
    let row = |it: &Change| {
        let (from, to) = (value(&it.from, all), value(&it.to, all));
        let change = if it.stays { format!("stays {to}") } else { format!("{from} -> {to}") };
        vec![it.name.clone(), change, if it.from == "null" { String::new() } else { format!("now from {}", it.source) }]
    };
    let changes: Vec<String> =
        table(&about.changes.iter().map(row).collect::<Vec<_>>()).lines().map(str::to_owned).collect();
    let is_here = |node: &String| nodes.binary_search(node).is_ok();
    let drains: Vec<_> = preview.drains.iter().filter(|it| is_here(&it.node)).collect();
    let drain = |Drain { node, reason, blocked }: &&Drain| {
        let blocked: String = blocked.iter().map(|why| note("blocked", why)).collect();
        note(&format!("drain of {node}"), reason) + &blocked
    };
    let interruptions: Vec<_> = preview.interruptions.iter().filter(|it| is_here(&it.node)).collect();
    let interruption = |it: &&Interruption| {
        let pods = printable(&names(&it.pods, 3, all));
        format!("  not Ready for a moment on {}: {pods}\n", it.node)
    };
    let overridden = |Overridden { node_config, setting, by }: &Overridden| {
        note("overridden", &format!("{setting} of NodeConfig {node_config}, by NodeConfig {by}"))
    };
    [
        format!("{} {}: {}\n", count(nodes.len()), words(about.outcome), names(nodes, 3, all)),
        about.reason.iter().map(|reason| note("why", reason)).collect(),
        some(&changes, 12, all, |line| format!("{line}\n")),
        about.leaves.iter().map(|config| note("no longer selected by", &format!("NodeConfig {config}"))).collect(),
        some(&about.overridden, 3, all, overridden),
        some(&drains, 2, all, drain),
        some(&interruptions, 2, all, interruption),
        about.irreversible.iter().map(|effect| note("a rollback cannot undo", effect)).collect(),
        some(&about.warnings, 3, all, |warning| note("warning", warning)),
        "\n".to_owned(),
    ]
    .concat()
}

fn summary(preview: &Preview) -> String {
    let kinds = preview.groups.chunk_by(|a, b| a.about.outcome == b.about.outcome);
    let part = |groups: &[Group<Effect>]| {
        Some(format!(
            "{} {}",
            count(groups.iter().map(|it| it.nodes.len()).sum()),
            words(groups.first()?.about.outcome)
        ))
    };
    let parts: Vec<String> = kinds.filter_map(part).collect();
    if parts.is_empty() { "no node has the labels that nodeSelector asks for".to_owned() } else { parts.join(", ") }
}

fn details(preview: &Preview, all: bool) -> String {
    some(&preview.groups, 6, all, |group| effect(group, preview, all))
}

pub fn plan(preview: &Preview, all: bool) -> String {
    format!("{}Plan: {}.\n", details(preview, all), summary(preview))
}

/// All that a node or a manifest has said is within the block.
pub fn plan_in_markdown(preview: &Preview, all: bool) -> String {
    let block = if preview.groups.is_empty() { String::new() } else { format!("\n{}", fenced(&details(preview, all))) };
    format!("**nodeconfig plan:** {}.\n{block}", summary(preview))
}

pub fn audit(audit: &Audit, all: bool) -> String {
    let spread = |Spread { name, values }: &Spread| -> Vec<Vec<String>> {
        let shown = if all || values.len() <= 4 { values.len() } else { 3 };
        let rows = values
            .iter()
            .take(shown)
            .map(|it| vec![value(&it.about.value.to_string(), all), count(it.nodes.len()), names(&it.nodes, 1, all)]);
        let rest = (values.len() > shown).then(|| vec![format!("{} more values", values.len() - shown)]);
        let first_column = std::iter::once(name.clone()).chain(std::iter::repeat(String::new()));
        first_column.zip(rows.chain(rest)).map(|(name, row)| [vec![name], row].concat()).collect()
    };
    let differences: Vec<_> = audit.differences.iter().flat_map(spread).collect();
    let unloaded = audit.unloaded.iter().map(|Group { about, nodes }| {
        vec![about.name.clone(), one_line(&about.difference, if all { LINE } else { 120 }), names(nodes, 2, all)]
    });
    let in_tree = audit.in_tree.iter().map(|Group { about, nodes }| {
        vec![about.provider.clone(), format!("ends with kubelet {}", about.last_version), names(nodes, 2, all)]
    });
    let total = |groups: &mut dyn Iterator<Item = &Vec<String>>| {
        groups.flatten().collect::<std::collections::BTreeSet<_>>().len()
    };
    [
        section("Kubelets differ from one another in", &differences, 50, all),
        section(
            "Kubelets differ from their own files, so a restart would change",
            &unloaded.collect::<Vec<_>>(),
            15,
            all,
        ),
        section("In-tree cloud providers", &in_tree.collect::<Vec<_>>(), 5, all),
        unknown(&audit.unknown, all),
        format!(
            "Audit of {}. Settings that differ: {}. Nodes unlike their files: {}. In-tree: {}. Unknown: {}.\n",
            count(audit.nodes),
            audit.differences.len(),
            total(&mut audit.unloaded.iter().map(|group| &group.nodes)),
            total(&mut audit.in_tree.iter().map(|group| &group.nodes)),
            total(&mut audit.unknown.iter().map(|group| &group.nodes)),
        ),
    ]
    .concat()
}

pub fn cis(report: &cis::Report, all: bool) -> String {
    let row = |Group { about, nodes }: &Group<cis::Finding>| {
        let [verdict, evidence] = [if about.passes { "pass" } else { "FAIL" }, about.evidence].map(str::to_owned);
        vec![
            about.control.clone(),
            verdict,
            about.setting.clone(),
            value(&about.value, all),
            evidence,
            names(nodes, 2, all),
        ]
    };
    let failed = report.controls.iter().filter(|group| !group.about.passes).map(|group| &group.about.control);
    let failed = failed.collect::<std::collections::BTreeSet<_>>().len();
    [
        section(
            "CIS Kubernetes Benchmark 1.10, section 4.2",
            &Vec::from_iter(report.controls.iter().map(row)),
            60,
            all,
        ),
        unknown(&report.unknown, all),
        format!("Audit of {}. Controls that fail on some node: {failed}.\n", count(report.nodes)),
    ]
    .concat()
}

pub fn import(import: &Import) -> Result<String, Error> {
    let note = |(name, why): &(String, String)| format!("#   {}\n", one_line(&format!("{name}: {why}"), LINE));
    let notes: String = import.left_out.iter().map(note).collect();
    Ok(format!("{}{}{notes}", yaml::to_string(&import.manifest)?, if notes.is_empty() { "" } else { "# Left out:\n" }))
}

pub fn upgrade(check: &Check, all: bool) -> String {
    let obstacle = |it: &Obstacle, nodes: &[String]| {
        let on = if nodes.is_empty() { String::new() } else { format!(", on {}", names(nodes, 2, all)) };
        let rows = [("why", it.cause.clone()), ("from", format!("{}{on}", it.source)), ("fix", it.fix.clone())];
        format!("{}\n{}\n", one_line(&it.name, LINE), table(&rows.map(|(kind, text)| vec![kind.to_owned(), text])))
    };
    let verdict = match (check.node_configs.len(), check.nodes.len()) {
        (0, 0) if check.unknown.is_empty() => "Nothing stands in the way of that version.\n".to_owned(),
        (0, 0) => "Nothing that is known stands in the way of that version.\n".to_owned(),
        (declared, found) => format!("To correct before the upgrade: {declared} in NodeConfigs, {found} on nodes.\n"),
    };
    let warning = |it: &Group<Obstacle>| {
        one_line(&format!("warning: {}, on {}: {}", it.about.name, names(&it.nodes, 1, all), it.about.cause), 2 * LINE)
            + "\n"
    };
    // Gates are many, and most are other components'.
    let (gates, fields): (Vec<_>, Vec<_>) =
        check.defaults.iter().partition(|it| it.about.name.starts_with("featureGates."));
    let moved = |it: &&Group<MovedDefault>| {
        let MovedDefault { name, from, to } = &it.about;
        format!("  {}\n", one_line(&format!("{name}: {from} -> {to}, on {}", names(&it.nodes, 1, all)), LINE))
    };
    let defaults = some(&[fields, gates].concat(), 6, all, moved);
    [
        some(&check.node_configs, 4, all, |it| obstacle(it, &[])),
        some(&check.nodes, 8, all, |it| obstacle(&it.about, &it.nodes)),
        some(&check.warnings, 3, all, warning),
        if defaults.is_empty() { defaults } else { format!("Defaults that change:\n{defaults}\n") },
        unknown(&check.unknown, all),
        verdict,
    ]
    .concat()
}

pub fn counts(progress: &Progress) -> String {
    if progress.matched == 0 && progress.reason == Reason::Pending.as_str() {
        return "nodes not counted yet".to_owned();
    }
    let others = [
        ("updating", progress.updating),
        ("failed", progress.failed),
        ("drifted", progress.drifted),
        ("unchecked", progress.unchecked),
    ];
    let others: String =
        others.iter().filter(|(_, count)| *count > 0).map(|(kind, count)| format!(", {count} {kind}")).collect();
    format!("{}/{} ready{others}", progress.ready, progress.matched)
}

fn doing(step: Step) -> &'static str {
    match step {
        Step::Released => "waiting for its agent",
        Step::Draining => "draining",
        Step::Changing => "changing and verifying",
        Step::Checking => "waiting for a new pod",
        Step::Undoing => "undoing its change, which broke a check",
        Step::Restoring => "restoring",
    }
}

/// The lines beneath a NodeConfig's counts.
pub fn activity(progress: &Progress) -> String {
    let line = |text: String| format!("  {}\n", one_line(&text, LINE));
    let mut problems = progress.problems.clone();
    problems.retain(|problem| !progress.message.contains(&format!("node {}: ", problem.node)));
    let current = progress.current.iter().take(5).map(|it| line(format!("{}: {}", it.node, doing(it.step))));
    let more = (progress.current.len() > 5).then(|| line(format!("and {} more nodes", progress.current.len() - 5)));
    let problems = problems.iter().map(|it| line(format!("{}: {}: {}", it.node, it.reason, it.message)));
    let warnings = progress.warnings.iter().map(|warning| line(format!("warning: {warning}")));
    // The message of one that is Ready has them.
    let overridden = progress.overridden.iter().filter(|_| progress.phase != Phase::Ready);
    let overridden =
        overridden.map(|it| line(format!("NodeConfig {} overrides {} on {}", it.by, it.setting, it.nodes)));
    let first = line(format!("{}: {}", progress.reason, progress.message));
    [first].into_iter().chain(current).chain(more).chain(problems).chain(overridden).chain(warnings).collect()
}

pub fn status(progress: &Progress) -> String {
    format!("{}: {}\n{}", progress.name, counts(progress), activity(progress))
}

/// The status on one line. `left` follows the counts, since after a node's step it would read as that node's.
pub fn line(progress: &Progress, left: &str) -> String {
    let parts: Vec<String> = activity(progress).lines().map(|line| line.trim().to_owned()).collect();
    format!("{}: {}{left}; {}\n", progress.name, counts(progress), parts.join("; "))
}

pub fn history(revisions: &[Revision]) -> String {
    const SHOWN: usize = 20;
    let side = |value: &Value| if value.is_null() { "unset".to_owned() } else { one_line(&value.to_string(), 80) };
    let one = |Revision { entry, changes }: &Revision| {
        let by = if entry.manager.is_empty() { String::new() } else { format!(" by {}", entry.manager) };
        let rows = changes
            .iter()
            .flatten()
            .take(SHOWN)
            .map(|it| vec![it.name.clone(), format!("{} -> {}", side(&it.from), side(&it.to))]);
        let rest = match changes.as_ref().map(|changes| changes.len().saturating_sub(SHOWN)) {
            None => "  what differed is no longer known\n".to_owned(),
            Some(0) => String::new(),
            Some(more) => format!("  ... and {more} more; -o json shows them\n"),
        };
        format!(
            "Revision {}: {:?}, applied {}{by}\n{}{rest}",
            entry.number,
            entry.outcome,
            entry.time.0,
            table(&Vec::from_iter(rows))
        )
    };
    if revisions.is_empty() {
        "The controller has recorded no revision yet.\n".to_owned()
    } else {
        revisions.iter().map(one).collect()
    }
}
