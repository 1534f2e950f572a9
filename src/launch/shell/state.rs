//! What a shell knows at one point of a script, and what is left of that after a branch which may go either way.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::syntax::Node;
use super::words::UNKNOWN;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::Source;

/// The shell or systemd sets these.
const AMBIENT: &str = "BASH_VERSION EUID HOME HOSTNAME HOSTTYPE INVOCATION_ID LOGNAME OSTYPE PATH PPID PWD RANDOM \
    RUNTIME_DIRECTORY SECONDS SHELL STATE_DIRECTORY UID USER";

/// An array's items, or one text.
pub type Value = Rc<[String]>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Runs,
    Returned,
    Ended,
}

/// A text that is being read.
#[derive(Clone, Debug)]
pub struct Text {
    pub text: Rc<str>,
    /// It has a line if the text stands within a unit or another script.
    pub origin: Source,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub variables: BTreeMap<String, Value>,
    pub exported: BTreeSet<String>,
    pub exports_all: bool,
    /// `$0`.
    pub name: String,
    /// `$1` and on.
    pub arguments: Vec<String>,
    pub directory: String,
    pub functions: BTreeMap<String, (Rc<Node>, Text)>,
    /// The files that it has written anew.
    pub written: BTreeSet<String>,
    pub flow: Flow,
}

pub fn unknown() -> Value {
    [UNKNOWN.to_owned()].into()
}

/// What stands for either list of words. Where they differ only in flags, just those flags' values are unknown.
pub fn either(a: &[String], b: &[String]) -> Vec<String> {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let mut merged: Vec<String> = a.iter().take(same).cloned().collect();
    let rests = [a, b].map(|words| CommandLine::parse(words.get(same..).unwrap_or_default()));
    if rests.iter().any(|rest| !rest.strays.is_empty()) {
        return vec![UNKNOWN.to_owned()];
    }
    let names: BTreeSet<&String> = rests.iter().flat_map(|rest| &rest.flags).map(|flag| &flag.name).collect();
    merged.extend(names.into_iter().map(|name| format!("--{name}={UNKNOWN}")));
    merged
}

fn either_value(a: Option<&Value>, b: Option<&Value>) -> Value {
    let [a, b] = [a, b].map(|value| value.map_or(&[][..], |value| value));
    if a.len() > 1 || b.len() > 1 {
        return either(a, b).into();
    }
    let [a, b] = [a, b].map(|text| Vec::from_iter(text.iter().flat_map(|it| it.split_whitespace()).map(str::to_owned)));
    let merged = either(&a, &b);
    // Unset and empty differ too. One word must stay one, since it may be used in quotes.
    if a == b || merged.len() > a.len().max(b.len()) { unknown() } else { [merged.join(" ")].into() }
}

impl State {
    pub fn get(&self, name: &str) -> Option<Value> {
        let is_ambient = || AMBIENT.split_whitespace().any(|ambient| ambient == name);
        self.variables.get(name).cloned().or_else(|| is_ambient().then(unknown))
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.exported.extend(self.exports_all.then(|| name.to_owned()));
        self.variables.insert(name.to_owned(), value);
    }

    /// As a program that it starts finds them.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let exported = self.variables.iter().filter(|(name, _)| self.exported.contains(*name));
        exported.map(|(name, value)| (name.clone(), value.concat())).collect()
    }

    /// A way that has ended leads to no kubelet, and so does not count.
    pub fn merge(mut self, other: Self) -> Self {
        match (self.flow, other.flow) {
            (_, Flow::Ended) => return self,
            (Flow::Ended, _) => return other,
            _ => {}
        }
        let names: BTreeSet<String> = self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names {
            let (a, b) = (self.variables.get(&name), other.variables.get(&name));
            let is_exported_by_one = self.exported.contains(&name) != other.exported.contains(&name);
            if a != b || is_exported_by_one {
                self.variables.insert(name, if a == b { unknown() } else { either_value(a, b) });
            }
        }
        if self.directory != other.directory {
            self.directory = format!("/{UNKNOWN}");
        }
        self.arguments = either(&self.arguments, &other.arguments);
        self.exported.extend(other.exported);
        self.functions.extend(other.functions);
        self.written.retain(|path| other.written.contains(path));
        self
    }
}
