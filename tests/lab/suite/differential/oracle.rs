//! What a real kubelet makes of a config: it is started on it, in a guest, and comes up or does not.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

use serde::{Deserialize, Serialize};

use super::cases::Case;
use crate::cluster::{command, sh};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// The kubelet's last words.
    pub rejection: Option<String>,
    /// Whether it had logged that it had started.
    pub late: bool,
}

pub struct Oracle {
    node: &'static str,
    helper: Child,
    answers: BufReader<ChildStdout>,
    known: BTreeMap<String, Verdict>,
    /// Keeps the verdicts from one run to the next.
    cache: Option<PathBuf>,
    pub starts: usize,
}

impl Oracle {
    /// Stops the node's own kubelet, until `finish`.
    pub fn on(node: &'static str, cache: Option<PathBuf>) -> Self {
        sh(node, "systemctl stop kubelet");
        let mut helper = command(&["exec", node, "try-kubelets.py"]);
        let mut helper = helper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(helper.stdout.take().unwrap());
        let kept = cache.iter().filter_map(|path| std::fs::read_to_string(path).ok()).collect::<String>();
        let known = kept.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut this = Self { node, helper, answers, known, cache, starts: 0 };
        assert_eq!(this.start(&Case::default()).rejection, None, "the kubelet must come up with no settings");
        this
    }

    pub fn finish(mut self) {
        drop(self.helper.stdin.take());
        assert!(self.helper.wait().unwrap().success());
        sh(self.node, "systemctl start kubelet; until curl -fs http://127.0.0.1:10248/healthz; do sleep 1; done");
    }

    pub fn verdict(&self, case: &Case) -> Option<&Verdict> {
        self.known.get(&case.to_string())
    }

    fn start(&mut self, case: &Case) -> Verdict {
        self.starts += 1;
        writeln!(self.helper.stdin.as_mut().unwrap(), "{}", case.for_the_kubelet()).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn learn(&mut self, case: &Case, verdict: Verdict) {
        if let Some(path) = &self.cache {
            let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
            writeln!(file, "{}", serde_json::json!([case.to_string(), verdict])).unwrap();
        }
        self.known.insert(case.to_string(), verdict);
    }

    /// One start shows that many are taken. Each rejection needs its own, so a batch that fails is split.
    pub fn judge(&mut self, batch: &[&Case]) {
        if batch.is_empty() {
            return;
        }
        let verdict = self.start(&Case::merged(batch.iter().copied()));
        let Some(words) = verdict.rejection.as_ref().filter(|_| batch.len() > 1) else {
            return batch.iter().for_each(|case| self.learn(case, verdict.clone()));
        };
        // The kubelet often names the culprit, which saves most of the halving.
        let words = words.split(", path: &").next().unwrap().to_lowercase();
        let is_named = |name: &String| words.contains(&name.rsplit('.').next().unwrap().to_lowercase());
        let (suspects, others): (Vec<&Case>, Vec<&Case>) =
            batch.iter().partition(|case| case.names.iter().any(is_named));
        let (first, second) = match suspects.is_empty() || others.is_empty() {
            true => batch.split_at(batch.len() / 2),
            false => (&suspects[..], &others[..]),
        };
        self.judge(first);
        self.judge(second);
    }
}

/// Cases in a batch have no name in common, so none overrides or supplies what another depends on.
pub fn batches<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<Vec<&'a Case>> {
    let mut batches: Vec<Vec<&Case>> = Vec::new();
    for case in cases {
        match batches.iter_mut().find(|batch| batch.iter().all(|other| other.names.is_disjoint(&case.names))) {
            Some(batch) => batch.push(case),
            None => batches.push(vec![case]),
        }
    }
    batches
}
