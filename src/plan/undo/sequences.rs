//! For every launcher: apply, edit the files as people do, apply again, and restore. The settings must end as the
//! original's plus the edits.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::files::Files;
use crate::kubelet::launch::{LaunchFile, OWN_FILE_HEADER};
use crate::launch::windows;
use crate::plan::kubelet::FilePlan;
use crate::plan::kubelet::tests::Tree;
use crate::testing::{seeded, settings, tree};

/// Each setting in effect by its name, with a flag's labels one by one.
type Reading = BTreeMap<String, Value>;

fn reading(node: &Tree) -> Option<Reading> {
    let kubelet = node.effective().ok().filter(|kubelet| kubelet.stray_word().is_none())?;
    let mut all: Reading = kubelet.config.iter().map(|(path, leaf)| (path.join("."), leaf.value.clone())).collect();
    let mut flags = kubelet.flag_only_values();
    let labels = flags.remove("node-labels").unwrap_or_default();
    let labels = labels.split(',').filter_map(|label| label.split_once('='));
    all.extend(labels.map(|(key, value)| (format!("label {key}"), json!(value))));
    all.extend(flags.into_iter().map(|(name, value)| (format!("--{name}"), json!(value))));
    let mounts = kubelet.launch.container.iter().flat_map(|container| &container.mounts);
    all.extend(mounts.map(|mount| (format!("mount {}", mount.target), json!([mount.source, mount.read_only]))));
    Some(all)
}

/// What an edit of form must leave alone too, though it has no effect for now.
fn hidden(node: &Tree) -> Option<(Vec<String>, Vec<LaunchFile>)> {
    let kubelet = node.effective().ok()?;
    let flags = kubelet.command_line.flags.iter().map(|flag| format!("{}={}", flag.name, flag.value));
    let mut flags: Vec<String> = flags.collect();
    flags.sort();
    Some((flags, kubelet.launch.files))
}

/// Of each row, one or none is declared.
const DECLARED: [&[&str]; 9] = [
    &["cloudProvider: {mode: External}", "cloudProvider: {mode: None}"],
    &["args: {v: '7'}", "removeArgs: [v]"],
    &["args: {node-labels: 'ours=1,also=2'}", "removeArgs: [node-labels]"],
    &["args: {max-pods: '131'}", "config: {maxPods: 131}", "config: {maxPods: null}"],
    &["featureGates: {NodeSwap: true}", "featureGates: {NodeSwap: false}", "config: {featureGates: {NodeSwap: null}}"],
    &["config: {evictionHard: {memory.available: 333Mi}}", "args: {eviction-hard: 'memory.available<333Mi'}"],
    &["config: {clusterDNS: [192.0.2.53]}", "args: {cluster-dns: 192.0.2.53}"],
    &["args: {lock-file: /run/my lock}", "removeArgs: [node-ip]", "removeArgs: [cert-dir]"],
    &["bindMounts: [{hostPath: /srv/new, kubeletPath: /data}]", "hostPaths: [{path: /dev/fuse, type: CharDevice}]"],
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Edit {
    Quote,
    Reorder,
    CommentACopy,
    Wrap,
    AddAComment,
    AddAFlag,
    AddAKey,
    AddAMount,
    AddALabel,
    AddAGate,
    AddAServer,
    ChangeTheLimit,
    ChangeTheThreshold,
}

use Edit::*;

const OF_FORM: [Edit; 5] = [Quote, Reorder, CommentACopy, Wrap, AddAComment];
const OF_SUBSTANCE: [Edit; 8] =
    [AddAFlag, AddAKey, AddAMount, AddALabel, AddAGate, AddAServer, ChangeTheLimit, ChangeTheThreshold];

/// The text with each occurrence of `old` in turn replaced by each of the `new`.
fn replaced(text: &str, old: &str, new: &[&str]) -> Vec<String> {
    let at = |(at, _)| new.iter().map(move |new| [&text[..at], new, &text[at + old.len()..]].concat());
    text.match_indices(old).flat_map(at).collect()
}

impl Edit {
    /// What a person might type. The caller keeps one that does in that file what they meant.
    fn attempts(self, text: &str) -> Vec<String> {
        let flags: Vec<&str> = text.split([' ', '\n', '"', '\'', '\t']).filter(|word| word.contains("--")).collect();
        let flags: Vec<&str> = flags.into_iter().map(|word| &word[word.find("--").unwrap()..]).collect();
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        let each = |items: &[&str], new: &dyn Fn(&str) -> Vec<String>| -> Vec<String> {
            let of = |old: &&str| replaced(text, old, &new(old).iter().map(String::as_str).collect::<Vec<_>>());
            items.iter().flat_map(of).collect()
        };
        let swapped = |items: &[&str]| -> Vec<String> {
            let swap =
                |pair: &[&str]| text.replacen(pair[0], "\0", 1).replacen(pair[1], pair[0], 1).replace('\0', pair[1]);
            items.windows(2).map(swap).collect()
        };
        let split = |text: &str, mark: char, quote: &str| {
            text.split_once(mark).map(|(name, value)| format!("{name}{mark}{quote}{}{quote}", value.trim()))
        };
        match self {
            Quote => [
                each(&flags, &|flag| {
                    ["\"", "'", "\\\""]
                        .into_iter()
                        .flat_map(|q| [split(flag, '=', q), Some(format!("{q}{flag}{q}"))])
                        .flatten()
                        .collect()
                }),
                each(&lines, &|line| {
                    ["\"", "'"]
                        .into_iter()
                        .filter_map(|q| Some(split(&line.replace('"', ""), '=', q)? + "\n"))
                        .collect()
                }),
            ]
            .concat(),
            Reorder => [swapped(&flags), swapped(&lines)].concat(),
            CommentACopy => each(&lines, &|line| {
                vec![format!("# {line}{line}"), format!("{line}#{line}"), format!("; {line}{line}")]
            }),
            Wrap => [replaced(text, " --", &[" \\\n  --", "\n--"]), replaced(text, "\", \"", &["\",\n  \""])].concat(),
            AddAComment => replaced(text, "\n", &["\n# Ask the platform team.\n", "\n\n"]),
            AddAFlag => [
                replaced(text, "--", &["--runtime-cgroups=/theirs --"]),
                replaced(text, "\"--", &["\"--runtime-cgroups=/theirs\", \"--"]),
                replaced(
                    text,
                    "\n",
                    &[
                        " --runtime-cgroups=/theirs\n",
                        "\n  - runtime-cgroups=/theirs\n",
                        "\n  runtime-cgroups: [/theirs]\n",
                    ],
                ),
                replaced(text, "[", &["[\"runtime-cgroups=/theirs\", "]),
            ]
            .concat(),
            AddAKey => {
                [replaced(text, "\n", &["\nregistryBurst: 77\n"]), replaced(text, "{", &["{\"registryBurst\": 77, "])]
                    .concat()
            }
            AddAMount => [
                replaced(text, " run ", &[" run -v /srv/theirs:/theirs "]),
                replaced(text, "[", &[r#"[{"type": "bind", "source": "/srv/theirs", "destination": "/theirs"}, "#]),
            ]
            .concat(),
            AddALabel => {
                [replaced(text, "ours=1", &["ours=1,theirs=3"]), replaced(text, "pool=a", &["pool=a,theirs=3"])]
                    .concat()
            }
            AddAGate => [
                replaced(text, "NodeSwap=", &["KubeletTracing=false,NodeSwap="]),
                replaced(
                    text,
                    "NodeSwap: ",
                    &["KubeletTracing: false\n  NodeSwap: ", "KubeletTracing: false, NodeSwap: "],
                ),
                replaced(text, "\"NodeSwap\"", &["\"KubeletTracing\": false, \"NodeSwap\""]),
            ]
            .concat(),
            AddAServer => [
                replaced(text, "192.0.2.53", &["192.0.2.53,192.0.2.99", "192.0.2.53\", \"192.0.2.99"]),
                replaced(text, "192.0.2.53\"", &["192.0.2.53\"\n- 192.0.2.99"]),
            ]
            .concat(),
            ChangeTheLimit => replaced(text, "131", &["77"]),
            ChangeTheThreshold => replaced(text, "333Mi", &["500Mi"]),
        }
    }

    fn meant(self, mut reading: Reading) -> Reading {
        let (name, value) = match self {
            Quote | Reorder | CommentACopy | Wrap | AddAComment => return reading,
            AddAFlag => ("--runtime-cgroups", json!("/theirs")),
            AddAKey => ("registryBurst", json!(77)),
            AddAMount => ("mount /theirs", json!(["/srv/theirs", false])),
            AddALabel => ("label theirs", json!("3")),
            AddAGate => ("featureGates.KubeletTracing", json!(false)),
            AddAServer => {
                let servers = reading.get("clusterDNS").and_then(Value::as_array).cloned().unwrap_or_default();
                ("clusterDNS", json!([servers, vec![json!("192.0.2.99")]].concat()))
            }
            ChangeTheLimit => ("maxPods", json!(77)),
            ChangeTheThreshold => ("evictionHard.memory.available", json!("500Mi")),
        };
        reading.insert(name.to_owned(), value);
        reading
    }

    /// To a file that nodeconfig has edited. False if none has a place for it.
    fn make(self, node: &Tree, plan: &FilePlan, rng: &mut Rng) -> bool {
        let mut attempts = Vec::new();
        for path in plan.owned.iter().filter(|(_, edit)| edit.before.is_some()).map(|(path, _)| path) {
            let text = windows::readable(&node.disk.read(path).unwrap().unwrap());
            attempts.extend(self.attempts(&text).into_iter().filter(|new| *new != text).map(|new| (path, new)));
        }
        if attempts.is_empty() {
            return false;
        }
        rng.shuffle(&mut attempts);
        let now = reading(node).unwrap();
        let (meant, unseen) = (Some(self.meant(now)), hidden(node));
        attempts.into_iter().take(12).any(|(path, new)| {
            let old = node.disk.text(path);
            node.disk.set(path, &new);
            let works = reading(node) == meant && (!OF_FORM.contains(&self) || hidden(node) == unseen);
            if !works {
                node.disk.set(path, &old);
            }
            works
        })
    }
}

enum Outcome {
    /// The launcher takes no such settings, or they changed no file that people edit.
    NotRun,
    Right,
    Wrong(String),
    Refused(String),
}

fn sequence(fixture: &str, rng: &mut Rng) -> Outcome {
    const PACKAGED: &str = "/usr/lib/systemd/system/kubelet.service";
    // The older kubelet has its config edited in place.
    let mut node = Tree::running(fixture, ["1.25", "1.33"][rng.usize(..2)]);
    if let Some(unit) = node.disk.all().get(PACKAGED).filter(|_| rng.u8(..4) > 0) {
        node.disk.set("/etc/systemd/system/kubelet.service", unit);
    }
    let mut expected = reading(&node).unwrap();
    let chosen: Vec<&str> = DECLARED.iter().filter_map(|row| row.get(rng.usize(..2 * row.len())).copied()).collect();
    let declared: Vec<_> = chosen.iter().copied().flat_map(settings).collect();
    let Ok(mut plan) = node.try_apply(&declared) else { return Outcome::NotRun };

    let mut edits: Vec<Edit> = OF_FORM.into_iter().chain(OF_SUBSTANCE).collect();
    rng.shuffle(&mut edits);
    let wanted = rng.usize(1..=4);
    let made: Vec<Edit> = edits.into_iter().filter(|edit| edit.make(&node, &plan, rng)).take(wanted).collect();
    if made.is_empty() {
        return Outcome::NotRun;
    }
    expected = made.iter().fold(expected, |reading, edit| edit.meant(reading));
    let edited = plan.owned.iter().filter(|(_, edit)| edit.before.is_some());
    let edited: Vec<String> = edited.map(|(path, _)| format!("{path}:\n{}", node.disk.text(path))).collect();
    let story = format!("{fixture}: {chosen:?}, then {made:?}, which gave\n{}", edited.join(""));

    if rng.bool() {
        plan = match node.try_apply(&declared) {
            Ok(plan) => plan,
            Err(refusal) => return Outcome::Refused(format!("{story}apply: {refusal}")),
        };
        let (kubelet, meant) = (node.effective().unwrap(), reading(&node));
        let has_theirs = |edit: &Edit| {
            !matches!(edit, AddAFlag | AddAKey | AddAMount | AddAGate)
                || meant.clone().map(|it| edit.meant(it)) == meant
        };
        if !declared.iter().all(|setting| kubelet.has(setting)) || meant.is_none() || !made.iter().all(has_theirs) {
            return Outcome::Wrong(format!("{story}apply gave {meant:?}"));
        }
        OF_FORM[rng.usize(..OF_FORM.len())].make(&node, &plan, rng);
    }
    let restored = match node.try_apply(&[]) {
        Ok(plan) => plan,
        Err(refusal) => return Outcome::Refused(format!("{story}restore: {refusal}")),
    };
    let has_remains = !restored.owned.is_empty() || node.disk.all().values().any(|text| text.contains(OWN_FILE_HEADER));
    let found = reading(&node).unwrap_or_default();
    if found == expected && !has_remains {
        return Outcome::Right;
    }
    let differing = found.keys().chain(expected.keys()).filter(|name| found.get(*name) != expected.get(*name));
    let differing: Vec<_> = differing.map(|name| (name, found.get(name), expected.get(name))).collect();
    Outcome::Wrong(format!("{story}restore left files of ours: {has_remains}; found and expected: {differing:?}"))
}

#[test]
fn the_settings_end_as_the_originals_plus_what_people_edited() {
    let each = seeded(15).cases as usize;
    let (mut ran, mut wrong, mut refused) = (0, Vec::new(), Vec::new());
    // On these nodeconfig edits no file but its own.
    for fixture in tree::names().into_iter().filter(|name| !["nodeadm", "nodeup"].contains(&name.as_str())) {
        let outcomes = (0..20 * each as u64).map(|seed| sequence(&fixture, &mut Rng::with_seed(seed)));
        let outcomes: Vec<Outcome> = outcomes.filter(|it| !matches!(it, Outcome::NotRun)).take(each).collect();
        assert_eq!(outcomes.len(), each, "too few sequences ran on {fixture}");
        ran += outcomes.len();
        for outcome in outcomes {
            match outcome {
                Outcome::Wrong(story) => wrong.push(story),
                Outcome::Refused(story) => refused.push(story),
                Outcome::NotRun | Outcome::Right => {}
            }
        }
    }
    let summary = format!("{ran} sequences ran, {} went wrong, and {} were refused", wrong.len(), refused.len());
    println!("{summary}");
    assert!(wrong.is_empty() && refused.is_empty(), "{}\n\n{summary}", [wrong, refused].concat().join("\n\n"));
}
