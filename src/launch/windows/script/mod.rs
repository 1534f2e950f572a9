//! Reads a start script without running it: the arguments that it gives the kubelet, in its own order, and where each is
//! written. A flag that differs between the ways that the script may go, or has something unknown in it, is hidden.

mod attempts;
mod edit;
mod json;
mod layout;
mod members;
mod operators;
mod parse;
mod paths;
mod run;
mod source;
mod syntax;
#[cfg(test)]
pub mod tests;
mod text;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

pub use self::edit::{Change, edit};
use self::run::{Findings, Machine, Start};
pub use self::source::is_signed;
use self::source::{Language, Source};
use self::text::{Fault, Followed, Origin, UNKNOWN, Word, fault};
use super::TextFile;
use crate::error::{Error, Result, refusal};
use crate::files::{self, Files, Os};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{self, Arg, Launch, LaunchFile, Rewritten, Script};

/// Without these, nothing else about the kubelet can be known.
const ESSENTIAL: [&str; 3] = ["config", "config-dir", "cloud-provider"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Edition {
    /// Windows PowerShell 5.1, `powershell.exe`.
    Desktop,
    /// PowerShell 7, `pwsh.exe`.
    Core,
}

/// What a service runs.
pub struct Command<'a> {
    pub key: &'a TextFile,
    /// The value in that key which has the program's arguments.
    pub value: &'static str,
    pub line: &'a str,
    /// `None` where the line begins with it.
    pub program: Option<&'a str>,
    pub directory: &'a str,
}

pub struct Reading {
    findings: Findings,
    /// The arguments that are the same whichever way the script goes.
    words: Vec<Word>,
    /// The other flags, each with where it is worked out.
    hidden: BTreeMap<String, Origin>,
}

pub fn is_an_interpreter(program: &str) -> bool {
    let program = text::made(program, Origin::default());
    ["powershell", "pwsh", "cmd"].iter().any(|name| run::is_named(&program, name)) || run::is_a_batch(&program)
}

pub fn read(files: &dyn Files, command: &Command) -> Result<Reading> {
    let follow = |expects_files| {
        let source = Source {
            file: command.key.clone(),
            language: Language::Value(command.value),
            text: command.line.to_owned(),
        };
        let line = source.chars(0, false);
        let words = text::words(&line);
        let (program, line) = match (command.program, words.first()) {
            (None, Some(first)) => {
                (first.text.clone(), words.get(1).and_then(|it| line.get(it.column..)).unwrap_or_default())
            }
            (program, _) => (text::made(program.unwrap_or_default(), Origin::default()), line.as_slice()),
        };
        let mut machine = Machine::new(files, source, command.directory, expects_files);
        (machine.follow(&program, line), machine.findings)
    };
    let (mut outcome, mut findings) = follow(false);
    // It may give up over a file that comes only when the node joins.
    if outcome.is_ok() && findings.starts.is_empty() {
        (outcome, findings) = follow(true);
    }
    if let Some(failure) = findings.failure {
        return Err(failure);
    }
    match outcome.and_then(|()| agree(&findings)) {
        Ok((words, hidden)) => Reading { findings, words, hidden }.checked(),
        Err(fault) => Err(refusal_of(&findings, &fault)),
    }
}

fn place(findings: &Findings, at: Origin) -> launch::Source {
    findings
        .sources
        .get(at.source)
        .map(|source| launch::Source::line(&source.file.path, source.line(at)))
        .unwrap_or_default()
}

fn refusal_of(findings: &Findings, Fault { at, why }: &Fault) -> Error {
    match findings.unread.iter().find(|(_, asked_at)| asked_at == at) {
        Some((cause, _)) => refusal!("{cause} ({} reads it)", place(findings, *at)),
        None => refusal!(
            "{}: nodeconfig cannot follow this start script safely, since {why}; make the change there, or have the \
             service run kubelet.exe itself",
            place(findings, *at)
        ),
    }
}

fn strings(words: &[Word]) -> Vec<String> {
    words.iter().map(|word| text::string(&word.text)).collect()
}

fn first_unknown(words: &[Word]) -> Option<Origin> {
    words.iter().flat_map(|word| &word.text).find(|it| it.c == UNKNOWN).map(|it| it.at)
}

/// The words that all starts agree on, and the flags that they do not.
fn agree(findings: &Findings) -> Followed<(Vec<Word>, BTreeMap<String, Origin>)> {
    let Some(first) = findings.starts.first() else {
        findings.passed_over.clone().map_or(Ok(()), Err)?;
        let start = Origin { source: findings.sources.len().min(2) - 1, offset: 0 };
        return fault(findings.unread.last().map_or(start, |(_, at)| *at), "it is not seen to start kubelet.exe");
    };
    let (mut hidden, mut all) = (BTreeMap::new(), Vec::new());
    for start in &findings.starts {
        let line = CommandLine::parse(&strings(&start.words));
        let mut uses: BTreeMap<String, (Vec<String>, Origin)> = BTreeMap::new();
        for flag in line.flags {
            let words = start.words.get(flag.words).unwrap_or_default();
            let at = first_unknown(words).or(words.last().map(|word| word.at)).unwrap_or(start.at);
            if flag.name.contains(UNKNOWN) {
                return fault(at, "it works out a flag's name as it runs");
            }
            if flag.value.contains(UNKNOWN) {
                hidden.entry(flag.name.clone()).or_insert(at);
            }
            uses.entry(flag.name).or_insert((Vec::new(), at)).0.push(flag.value);
        }
        let strays: Vec<Word> = line.strays.iter().filter_map(|index| start.words.get(*index).cloned()).collect();
        if let Some(at) = first_unknown(&strays) {
            return fault(at, "it works out whole arguments as it runs");
        }
        all.push((uses, strays));
    }
    for pair in all.windows(2) {
        let [(a, a_strays), (b, b_strays)] = pair else { continue };
        if let Some(word) = a_strays.iter().chain(b_strays).next().filter(|_| strings(a_strays) != strings(b_strays)) {
            return fault(word.at, "it may give the kubelet a word that is no flag");
        }
        for (name, (_, at)) in
            a.iter().chain(b).filter(|(name, _)| a.get(*name).map(|it| &it.0) != b.get(*name).map(|it| &it.0))
        {
            hidden.entry(name.clone()).or_insert(*at);
        }
    }
    let mut words = first.words.clone();
    for flag in CommandLine::parse(&strings(&words)).flags.into_iter().rev().filter(|it| hidden.contains_key(&it.name))
    {
        words.drain(flag.words);
    }
    Ok((words, hidden))
}

impl Reading {
    /// The sources that the arguments are written in or decided by, the service's key aside.
    fn drawn_on(&self) -> impl Iterator<Item = &Source> {
        let chars = self
            .findings
            .starts
            .iter()
            .flat_map(|start| start.words.iter().flat_map(|word| &word.text).map(|it| it.at).chain([start.at]));
        let numbers: BTreeSet<usize> = chars.map(|at| at.source).chain(self.findings.dotted.iter().copied()).collect();
        let is_drawn_on = move |(number, source): &(usize, &Source)| {
            let is_a_list = super::list::Syntax::of_data_file(&source.file.path).is_some();
            *number > 0 && (numbers.contains(number) || is_a_list)
        };
        self.findings.sources.iter().enumerate().filter(is_drawn_on).map(|(_, source)| source)
    }

    fn directory(&self) -> Option<&str> {
        let first = self.findings.starts.first()?.directory.as_deref();
        first.filter(|_| self.findings.starts.iter().all(|start| start.directory.as_deref() == first))
    }

    fn checked(self) -> Result<Self> {
        let refused = |at: Origin, why: String| Err(refusal_of(&self.findings, &Fault { at, why }));
        if let Some((flag, at)) = ESSENTIAL.iter().find_map(|flag| self.hidden.get_key_value(*flag)) {
            return refused(*at, format!("it works out --{flag} as it runs"));
        }
        let line = CommandLine::parse(&strings(&self.words));
        let configs: Vec<String> = ["config", "config-dir"].iter().filter_map(|flag| line.value(flag)).collect();
        if let (None, Some(start)) = (self.directory(), self.findings.starts.first())
            && configs.iter().any(|path| !path.contains(':'))
        {
            return refused(
                start.at,
                "the kubelet's config is relative to a directory that it works out as it runs".to_owned(),
            );
        }
        let rewritten =
            self.drawn_on().find_map(|it| Some((self.findings.writer_of(&it.file.path)?, it.file.path.clone())));
        match rewritten {
            Some((at, path)) => refused(at, format!("it writes {path} as it runs")),
            None => Ok(self),
        }
    }

    fn trace(&self) -> u64 {
        self.findings.trace.finish()
    }

    /// Fills in what the service's key does not say.
    pub fn describe(&self, launch: &mut Launch) {
        let findings = &self.findings;
        let Some(Start { at, program, log_file, .. }) = findings.starts.first() else { return };
        let script = findings.sources.iter().find(|it| matches!(it.language, Language::PowerShell | Language::Batch));
        let path = script.map(|it| it.file.path.clone()).or(place(findings, *at).file).unwrap_or_default();
        let beside = || Os::Windows.native(&files::join(files::parent(&path), "kubelet.exe"));
        launch.launcher = "start-script";
        launch.binary = Some(text::string(program)).filter(|it| !it.contains(UNKNOWN)).unwrap_or_else(beside);
        launch.argv =
            self.words.iter().map(|it| Arg { text: text::string(&it.text), source: place(findings, it.at) }).collect();
        if let Some(directory) = self.directory() {
            directory.clone_into(&mut launch.working_directory);
        }
        let config = launch.path_in(&CommandLine::parse(&launch.argv), "config");
        launch.rewritten = config.and_then(|config| {
            let by = place(findings, findings.writer_of(&config)?).to_string();
            Some(Rewritten { by, paths: vec![config], ..Rewritten::default() })
        });
        launch.log_file = log_file.clone().or(launch.log_file.take());
        launch.files.extend(self.drawn_on().map(|source| LaunchFile {
            path: source.file.path.clone(),
            role: if source.language == Language::Data { launch::ARGUMENTS } else { "script" },
        }));
        let note = |(flag, at): (&String, &Origin)| {
            format!("{}: works out --{flag} as it runs, so that is not shown", place(findings, *at))
        };
        launch.notes.extend(self.hidden.iter().map(note));
        launch.script = Some(Script { path, hidden: self.hidden.keys().cloned().collect() });
    }
}
