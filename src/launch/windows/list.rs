//! A list of arguments within a text, with each one's place, so that an edit leaves every other byte alone.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::command_line::{self, Word};
use crate::files::file_name;
use crate::kubelet::flags::CommandLine;

const ENV_START: &str = "KUBELET_KUBEADM_ARGS=";
/// What reaches the kubelet unchanged whether or not PowerShell reads it as code first.
const SAFE_IN_A_SCRIPT: &str = r"-_./\:=,+%";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    CommandLine,
    /// `kubeadm-flags.env`, which a start script takes as one line.
    KubeadmFlags,
    /// `Kubernetes.Kubelet.ConfigArgs` in `kubeclusterconfig.json`, whose items a start script joins with spaces.
    ConfigArgs,
}

pub struct List {
    text: String,
    pub words: Vec<Word>,
    /// Where a first word would go.
    start: usize,
    separator: String,
}

fn is_safe(c: char) -> bool {
    c.is_ascii_alphanumeric() || SAFE_IN_A_SCRIPT.contains(c)
}

pub fn is_plain(word: &str) -> bool {
    word.chars().all(is_safe)
}

impl Syntax {
    pub fn of_data_file(path: &str) -> Option<Self> {
        match file_name(&path.replace('\\', "/")).to_lowercase().as_str() {
            "kubeadm-flags.env" => Some(Self::KubeadmFlags),
            "kubeclusterconfig.json" => Some(Self::ConfigArgs),
            _ => None,
        }
    }

    /// Fails with what the text should be.
    pub fn parse(self, text: &str) -> Result<List, &'static str> {
        let found = match self {
            Self::CommandLine => Ok((0, command_line::split(text))),
            Self::KubeadmFlags => kubeadm_flags(text).ok_or("one line, KUBELET_KUBEADM_ARGS=\"...\""),
            Self::ConfigArgs => {
                config_args(text).ok_or("JSON with one argument in each item of Kubernetes.Kubelet.ConfigArgs")
            }
        };
        let (start, words) = found?;
        let separator = match (self, words.first()) {
            (Self::ConfigArgs, Some(first)) => format!(",{}", text.get(start..first.range.start).unwrap_or_default()),
            (Self::ConfigArgs, None) => ",".to_owned(),
            _ => " ".to_owned(),
        };
        Ok(List { text: text.to_owned(), words, start, separator })
    }

    /// Fails with what cannot be written safely.
    pub fn spell(self, word: &str) -> Result<String, String> {
        if self == Self::CommandLine {
            return match command_line::variable(word) {
                Some((_, name, _)) => Err(format!("%{name}%, which Windows would take for a variable")),
                None => Ok(command_line::quote(word)),
            };
        }
        match word.chars().find(|c| !is_safe(*c)) {
            Some(c) => Err(format!("{c:?}, which the start script may take for code")),
            None if self == Self::ConfigArgs => Ok(Value::from(word).to_string()),
            None => Ok(word.to_owned()),
        }
    }
}

fn kubeadm_flags(text: &str) -> Option<(usize, Vec<Word>)> {
    let line = text.trim_end_matches(['\r', '\n']).strip_prefix(ENV_START)?;
    let value = line.strip_prefix('"')?.strip_suffix('"').filter(|value| !value.contains(['\r', '\n']))?;
    let start = ENV_START.len() + 1;
    let shift = |word: Word| Word { range: start + word.range.start..start + word.range.end, ..word };
    Some((start, command_line::split(value).into_iter().map(shift).collect()))
}

fn config_args(text: &str) -> Option<(usize, Vec<Word>)> {
    let document: Value = serde_json::from_str(text).ok()?;
    let items = document.pointer("/Kubernetes/Kubelet/ConfigArgs")?.as_array()?;
    // kube-proxy's list has the same name, and is told from the kubelet's by what it holds and follows.
    let kubelet = text.find("\"Kubelet\"")?;
    text.match_indices("\"ConfigArgs\"").filter(|(at, _)| *at > kubelet).find_map(|(at, key)| {
        let offset = |rest: &str| text.len() - rest.len();
        let mut rest = text.get(at + key.len()..)?.trim_start().strip_prefix(':')?.trim_start().strip_prefix('[')?;
        let (start, mut words) = (offset(rest), Vec::new());
        for item in items {
            rest = rest.trim_start().trim_start_matches(',').trim_start();
            let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            let found = stream.next()?.ok().filter(|found| item == found)?;
            let [word] = command_line::words(&found).try_into().ok()?;
            words.push(Word { text: word, range: offset(rest)..offset(rest) + stream.byte_offset() });
            rest = rest.get(stream.byte_offset()..)?;
        }
        rest.trim_start().starts_with(']').then_some((start, words))
    })
}

impl List {
    pub fn texts(&self) -> Vec<&str> {
        self.words.iter().map(|word| word.text.as_str()).collect()
    }

    /// The text with these words replaced by others, which are spelled already.
    pub fn splice(&self, at: Range<usize>, new: &[String]) -> Option<String> {
        let (old, joined) = (self.words.get(at.clone())?, new.join(&self.separator));
        let before = at.start.checked_sub(1).and_then(|index| self.words.get(index)).map(|word| word.range.end);
        let after = self.words.get(at.end).map(|word| word.range.start);
        let (from, to, text) = match (old.first().zip(old.last()), before, after) {
            (None, ..) if new.is_empty() => (0, 0, joined),
            (None, Some(end), _) => (end, end, format!("{}{joined}", self.separator)),
            (None, None, Some(start)) => (start, start, format!("{joined}{}", self.separator)),
            (None, None, None) => (self.start, self.start, joined),
            (Some((_, last)), Some(end), _) if new.is_empty() => (end, last.range.end, joined),
            (Some((first, _)), None, Some(start)) if new.is_empty() => (first.range.start, start, joined),
            (Some((first, last)), ..) => (first.range.start, last.range.end, joined),
        };
        Some([self.text.get(..from)?, &text, self.text.get(to..)?].concat())
    }

    /// The words of each use of a flag.
    fn uses(&self, flag: &str) -> Vec<Range<usize>> {
        CommandLine::parse(&self.texts()).named(flag).map(|flag| flag.words.clone()).collect()
    }

    fn spelled(&self, at: Range<usize>) -> Vec<String> {
        let words = self.words.get(at).unwrap_or_default().iter();
        words.filter_map(|word| self.text.get(word.range.clone())).map(str::to_owned).collect()
    }
}

/// Gives each flag that we changed from `before` to `after` its old words, unless somebody has changed it since.
pub fn undo(syntax: Syntax, before: &str, after: &str, now: &str) -> Option<String> {
    let (before, after, mut now) = (syntax.parse(before).ok()?, syntax.parse(after).ok()?, syntax.parse(now).ok()?);
    let values = |list: &List| CommandLine::parse(&list.texts()).values();
    let (old, ours, current) = (values(&before), values(&after), values(&now));
    for flag in old.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
        if old.get(flag) == ours.get(flag) || ours.get(flag) != current.get(flag) {
            continue;
        }
        let place = now.uses(flag).first().map_or(now.words.len(), |words| words.start);
        for words in now.uses(flag).into_iter().rev() {
            now = syntax.parse(&now.splice(words, &[])?).ok()?;
        }
        let original: Vec<String> = before.uses(flag).into_iter().flat_map(|words| before.spelled(words)).collect();
        now = syntax.parse(&now.splice(place..place, &original)?).ok()?;
    }
    Some(now.text)
}
