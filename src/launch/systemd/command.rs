//! Expands one of a unit's command lines into a program and its arguments, and keeps where each came from.

use std::ops::Range;

use super::env_file::is_variable_name;
use super::service::{Placed, Service};
use super::words::{self, Dialect, Word};
use crate::error::{Result, refusal, refuse};
use crate::files::Files;
use crate::kubelet::launch::{Arg, Launch, Source};

/// Which command line of which unit.
#[derive(Clone, Debug)]
pub struct Spot {
    pub unit: String,
    /// Its place among the `ExecStartPre=` lines. `None` for `ExecStart=`.
    pub earlier: Option<usize>,
}

impl Spot {
    pub fn key(&self) -> &'static str {
        if self.earlier.is_some() { "ExecStartPre" } else { "ExecStart" }
    }

    pub fn read(&self, files: &dyn Files) -> Result<Command> {
        let service = Service::read(files, &self.unit)?;
        Command::new(files, service.ok_or_else(|| refusal!("{} has gone; check the node", self.unit))?, self.clone())
    }
}

/// One word of the line after the program.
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
    pub spot: Spot,
    pub service: Service,
    pub exec: Placed,
    /// False after a `:` prefix, which turns variables off.
    pub expands: bool,
    pub program: String,
    pub parts: Vec<Part>,
    pub working_directory: String,
}

impl Command {
    /// The `ExecStart=` of `unit`.
    pub fn read(files: &dyn Files, unit: &str) -> Result<Option<Self>> {
        let spot = Spot { unit: unit.to_owned(), earlier: None };
        Service::read(files, unit)?.map(|service| Self::new(files, service, spot)).transpose()
    }

    /// Those of the unit's `ExecStartPre=` lines that can be read.
    pub fn earlier(&self, files: &dyn Files) -> Vec<Self> {
        let spots =
            (0..self.service.list("ExecStartPre").len()).map(|at| Spot { earlier: Some(at), ..self.spot.clone() });
        spots.filter_map(|spot| Self::new(files, self.service.clone(), spot).ok()).collect()
    }

    fn new(files: &dyn Files, service: Service, spot: Spot) -> Result<Self> {
        let exec = match spot.earlier.and_then(|index| service.list(spot.key()).into_iter().nth(index)) {
            Some(exec) => exec,
            None => only_command(&service)?,
        };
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
        let skip = 1 + usize::from(prefixes.contains('@'));
        let working_directory = match service.list("WorkingDirectory").last() {
            Some(placed) => service.expand(files, placed, placed.directive.value.trim_start_matches('-'))?,
            None => "/".to_owned(),
        };
        let working_directory = if working_directory == "~" { "/root".to_owned() } else { working_directory };
        let expands = !prefixes.contains(':');
        let program = path.to_owned();
        let mut command = Self { spot, service, exec, expands, program, parts: Vec::new(), working_directory };
        for word in line.iter().skip(skip) {
            command.push(word);
        }
        Ok(command)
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

    /// The program, then its arguments.
    pub fn words(&self) -> Vec<String> {
        [vec![self.program.clone()], self.argv()].concat()
    }

    pub fn args(&self) -> Vec<Arg> {
        let mut argv = Vec::new();
        for part in &self.parts {
            let source = match part.variable.as_ref().and_then(|name| self.service.variables.get(name)) {
                Some(set) => Source { variable: part.variable.clone(), ..Source::line(&set.path, set.line) },
                None => self.exec.source(),
            };
            argv.extend(part.words.iter().map(|word| Arg { text: word.text.clone(), source: source.clone() }));
        }
        argv
    }

    /// The launch of a kubelet that is this program, for a launcher to correct.
    pub fn launch(&self, launcher: &'static str) -> Launch {
        Launch {
            launcher,
            service: self.service.name.clone(),
            binary: self.program.clone(),
            argv: self.args(),
            working_directory: self.working_directory.clone(),
            files: self.service.files.clone(),
            notes: self.service.notes.clone(),
            ..Launch::default()
        }
    }
}

fn only_command(service: &Service) -> Result<Placed> {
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
