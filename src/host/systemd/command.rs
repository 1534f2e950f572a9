//! Expands `ExecStart=` into the kubelet's arguments, and keeps where each one came from.

use std::ops::Range;

use super::UNIT;
use super::env_file::is_variable_name;
use super::service::{Placed, Service};
use super::words::{self, Dialect, Word};
use crate::files::{self, Files};
use crate::kubelet::launch::{Arg, Launch, Source};
use crate::refusal::{Refusal, refuse};

/// Programs that give the kubelet other files or arguments than their own command line shows.
const OPAQUE_WRAPPERS: [&str; 11] =
    ["docker", "podman", "nerdctl", "ctr", "runc", "crun", "rkt", "chroot", "sh", "bash", "dash"];

type Finder = fn(&str, bool, &[Word]) -> Option<(String, usize)>;

/// One word of `ExecStart=` after the kubelet's binary.
#[derive(Clone, Debug)]
pub struct Part {
    /// Its bytes in the unit file.
    pub range: Range<usize>,
    /// Set where the word is `$NAME`, which stands for any number of arguments.
    pub variable: Option<String>,
    /// The arguments that it gives. A variable's have ranges in its value.
    pub words: Vec<Word>,
    /// The position of the first of them in argv.
    pub first: usize,
}

impl Part {
    pub fn positions(&self) -> Range<usize> {
        self.first..self.first + self.words.len()
    }
}

#[derive(Clone, Debug)]
pub struct Command {
    pub service: Service,
    pub exec: Placed,
    /// False after a `:` prefix, which turns variables off.
    pub expands: bool,
    pub parts: Vec<Part>,
    binary: String,
    working_directory: String,
}

impl Command {
    pub fn read(files: &dyn Files) -> Result<Option<Self>, Refusal> {
        Self::read_unit(files, UNIT, find_kubelet)
    }

    pub fn read_companion(files: &dyn Files, unit: &str) -> Result<Option<Self>, Refusal> {
        Self::read_unit(files, unit, |program, has_argv0, _| Some((program.to_owned(), 1 + usize::from(has_argv0))))
    }

    fn read_unit(files: &dyn Files, unit: &str, find_program: Finder) -> Result<Option<Self>, Refusal> {
        let Some(service) = Service::read(files, unit)? else { return Ok(None) };
        let exec = only_command(&service)?;
        let source = exec.source();
        let (mut line, fault) = words::split(&exec.directive.value, Dialect::Command);
        if let Some(fault) = fault {
            refuse!("{source}: {fault} in ExecStart=, so systemd cannot start the kubelet; correct it");
        }
        for word in &mut line {
            word.text = match exec.directive.value.get(word.range.clone()) {
                Some(";") => refuse!("{source}: ExecStart= holds several commands; leave only the kubelet's"),
                Some("\\;") => ";".to_owned(),
                _ => service.expand(files, &exec, &word.text)?,
            };
        }
        let program = line.first().map(|word| word.text.as_str()).unwrap_or_default();
        let path = program.trim_start_matches(['-', '@', ':', '+', '!']);
        let prefixes = program.strip_suffix(path).unwrap_or_default();
        let Some((binary, skip)) = find_program(path, prefixes.contains('@'), &line) else {
            refuse!(
                "{source}: ExecStart= runs {path}, and nodeconfig cannot see the kubelet's arguments \
                 through it; it needs a unit that runs the kubelet directly or through a plain wrapper"
            );
        };
        let working_directory = match service.list("WorkingDirectory").last() {
            Some(placed) => service.expand(files, placed, placed.directive.value.trim_start_matches('-'))?,
            None => "/".to_owned(),
        };
        let working_directory = if working_directory == "~" { "/root".to_owned() } else { working_directory };
        let expands = !prefixes.contains(':');
        let mut command = Self { service, exec, expands, parts: Vec::new(), binary, working_directory };
        for word in line.iter().skip(skip) {
            command.push(word);
        }
        Ok(Some(command))
    }

    fn push(&mut self, word: &Word) {
        let variable = word.text.strip_prefix('$').filter(|name| self.expands && !name.starts_with(['{', '$']));
        let words = match variable {
            Some(name) => words::split(self.value(name), Dialect::Variable).0,
            None if self.expands => vec![Word { text: self.substitute(&word.text), range: 0..0 }],
            None => vec![word.clone()],
        };
        self.parts.push(Part {
            range: self.exec.directive.in_file(&word.range),
            variable: variable.map(str::to_owned),
            words,
            first: self.parts.last().map_or(0, |part| part.positions().end),
        });
    }

    pub fn value(&self, variable: &str) -> &str {
        self.service.variables.get(variable).map_or("", |variable| &variable.value)
    }

    /// Within a word, `${NAME}` expands, `$$` is a dollar sign, and `$NAME` is plain text.
    fn substitute(&self, mut text: &str) -> String {
        let mut result = String::new();
        while let Some((before, after)) = text.split_once('$') {
            result.push_str(before);
            let braced = after.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            text = match braced.filter(|(name, _)| !name.contains(':')) {
                Some((name, rest)) => {
                    result.push_str(self.value(name));
                    rest
                }
                None => {
                    result.push('$');
                    after.strip_prefix('$').unwrap_or(after)
                }
            };
        }
        result + text
    }

    pub fn argv(&self) -> Vec<String> {
        self.parts.iter().flat_map(|part| &part.words).map(|word| word.text.clone()).collect()
    }

    /// The parts that are variables which could be given a value.
    pub fn variables(&self) -> impl Iterator<Item = (&Part, &str)> {
        let named = self.parts.iter().filter_map(|part| Some((part, part.variable.as_deref()?)));
        named.filter(|(_, name)| is_variable_name(name))
    }

    pub fn into_launch(self) -> Launch {
        let mut argv = Vec::new();
        for part in &self.parts {
            let source = match part.variable.as_ref().and_then(|name| self.service.variables.get(name)) {
                Some(set) => Source { variable: part.variable.clone(), ..Source::line(&set.path, set.line) },
                None => self.exec.source(),
            };
            argv.extend(part.words.iter().map(|word| Arg { text: word.text.clone(), source: source.clone() }));
        }
        Launch {
            launcher: "systemd",
            service: self.service.name,
            binary: self.binary,
            argv,
            working_directory: self.working_directory,
            files: self.service.files,
            notes: self.service.notes,
            ..Launch::default()
        }
    }
}

fn only_command(service: &Service) -> Result<Placed, Refusal> {
    match &service.list("ExecStart")[..] {
        [only] => Ok(only.clone()),
        [] => {
            let unit = service.files.first().map_or(service.name.as_str(), |file| &file.path);
            refuse!("{unit}: it and its drop-ins leave no ExecStart= under [Service]; add one")
        }
        [_, second, ..] => refuse!(
            "{}: a second ExecStart= makes the unit invalid; put an empty ExecStart= before it",
            second.source()
        ),
    }
}

/// The kubelet's binary, and how many words of the line come before its arguments.
fn find_kubelet(program: &str, has_argv0: bool, line: &[Word]) -> Option<(String, usize)> {
    let is_kubelet = |path: &str| {
        let version = files::file_name(path).strip_prefix("kubelet");
        version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || "-_.v".contains(c)))
    };
    let skip = 1 + usize::from(has_argv0);
    if is_kubelet(program) {
        return Some((program.to_owned(), skip));
    }
    let (index, word) =
        line.iter().enumerate().skip(skip).find(|(_, word)| word.text.starts_with('/') && is_kubelet(&word.text))?;
    let mut wrappers = line.iter().take(index).map(|word| word.text.as_str()).chain([program]);
    let opaque = wrappers.any(|path| OPAQUE_WRAPPERS.contains(&files::file_name(path)));
    // In `start.sh --root-dir /var/lib/kubelet`, that path is no program.
    let in_bin = word.text.contains("bin/");
    (in_bin && !opaque).then(|| (word.text.clone(), index + 1))
}
