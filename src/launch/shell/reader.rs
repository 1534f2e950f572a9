//! Follows a script to the command that starts the kubelet. A branch that the files do not decide is taken both ways,
//! and what the two disagree on is unknown, as is all that another program prints.

use std::collections::{BTreeMap, BTreeSet};

use super::expand::{Outcome, assignment};
use super::scripts::{self, Script};
use super::state::{Flow, State, Text, Value, unknown};
use super::syntax::{self, Node, Simple};
use super::words::{MAX_DEPTH, TOO_DEEP, UNKNOWN, Word, bare};
use crate::error::{Error, Result, refusal, refuse};
use crate::files::{self, Files};
use crate::kubelet::launch::Source;
use crate::launch::programs;

const MAX_FILES: usize = 32;
const MAX_WORK: usize = 200_000;
const DECLARATIONS: [&str; 5] = ["declare", "export", "local", "readonly", "typeset"];

#[derive(Clone, Debug)]
pub struct Start {
    /// The program, then its arguments.
    pub words: Vec<String>,
    pub source: Source,
    /// Where the command ends in that file, unless it stands within a unit or a string.
    pub end: Option<usize>,
    pub directory: String,
    pub environment: BTreeMap<String, String>,
    /// The files that have been written anew by then.
    pub written: BTreeSet<String>,
}

/// What a function or a sourced file has to give back.
#[derive(Default)]
struct Frame {
    locals: BTreeMap<String, Option<Value>>,
    /// How things stood at each `return`.
    returns: Vec<State>,
}

pub struct Reader<'a> {
    pub files: &'a dyn Files,
    pub state: State,
    /// The variables that were expanded, each with its turn.
    pub used: BTreeMap<String, usize>,
    pub read: Vec<String>,
    /// The files that may have been written.
    pub touched: BTreeSet<String>,
    pub start: Option<Start>,
    /// Why another script that this one runs could not be followed.
    pub doubt: Option<Error>,
    frames: Vec<Frame>,
    loops: usize,
    depth: usize,
    work: usize,
}

fn unclear(origin: &Source, what: &str) -> Error {
    refusal!("{origin}: nodeconfig cannot follow {what}; start the kubelet from a simpler script")
}

fn source_of(simple: &Simple, Text { text, origin }: &Text) -> Source {
    let line = || text.bytes().take(simple.range.start).filter(|byte| *byte == b'\n').count() + 1;
    Source { line: Some(origin.line.unwrap_or_else(line)), ..origin.clone() }
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a dyn Files, state: State) -> Self {
        let (used, read, touched, frames) = Default::default();
        Self { files, state, used, read, touched, start: None, doubt: None, frames, loops: 0, depth: 0, work: 0 }
    }

    /// False once the script has taken more than its share.
    pub fn spend(&mut self, work: usize) -> bool {
        self.work += work;
        self.work <= MAX_WORK
    }

    pub fn note_file(&mut self, path: &str) {
        if self.read.iter().all(|known| known != path) {
            self.read.push(path.to_owned());
        }
    }

    /// Runs these words as a process of their own, if they name a shell or a script.
    pub fn follow(&mut self, words: &[String], source: &Source) -> Result<()> {
        let found = scripts::find(self.files, words, &self.state.directory, source)?;
        let Some(Script { text, name, arguments, variables }) = found else { return Ok(()) };
        let variables = self.state.environment().into_iter().chain(variables);
        let variables: BTreeMap<String, Value> = variables.map(|(name, value)| (name, [value].into())).collect();
        let (exported, directory) = (variables.keys().cloned().collect(), self.state.directory.clone());
        let written = self.state.written.clone();
        let child = State { variables, exported, name, arguments, directory, written, ..State::default() };
        let (parent, frames) = (std::mem::replace(&mut self.state, child), std::mem::take(&mut self.frames));
        let (known, had_started) = (self.read.len(), self.start.is_some());
        let outcome = self.run_text(&text);
        if had_started || self.start.is_none() {
            self.read.truncate(known);
        }
        self.state = State { written: std::mem::take(&mut self.state.written), ..parent };
        self.frames = frames;
        outcome.map(drop)
    }

    fn run_text(&mut self, text: &Text) -> Result<Outcome> {
        if let Some(path) = text.origin.file.as_deref().filter(|_| text.origin.line.is_none()) {
            self.note_file(path);
        }
        if self.read.len() > MAX_FILES {
            refuse!("{}: is one of more than {MAX_FILES} files that the start script reads; use fewer", text.origin);
        }
        self.spend(text.text.len() / 64);
        self.run(&syntax::parse(&text.text).map_err(|what| unclear(&text.origin, what))?, text)
    }

    fn run(&mut self, node: &Node, text: &Text) -> Result<Outcome> {
        if self.state.flow != Flow::Runs {
            return Ok(None);
        } else if !self.spend(1) {
            return Err(unclear(&text.origin, "a script that does so much"));
        } else if self.depth > 2 * MAX_DEPTH {
            return Err(unclear(&text.origin, TOO_DEEP));
        }
        self.depth += 1;
        let outcome = self.step(node, text);
        self.depth -= 1;
        outcome
    }

    fn step(&mut self, node: &Node, text: &Text) -> Result<Outcome> {
        Ok(match node {
            Node::Simple(simple) => self.simple(simple, text)?,
            Node::Sequence(all) => all.iter().try_fold(Some(true), |_, node| self.run(node, text))?,
            Node::Outcome(outcome) => Some(*outcome),
            Node::Not(node) => self.run(node, text)?.map(|outcome| !outcome),
            Node::If(parts) => {
                let [condition, body, otherwise] = &**parts;
                let holds = self.run(condition, text)?;
                self.branch(&[(holds, body), (Some(true), otherwise)], text)?
            }
            Node::Case(subject, arms) => {
                let subject = self.text(subject);
                let mut ways = Vec::new();
                for (patterns, body) in arms {
                    let each: Vec<Outcome> = patterns.iter().map(|pattern| self.matches(pattern, &subject)).collect();
                    let is_taken = each.contains(&Some(true));
                    ways.push(((is_taken || !each.contains(&None)).then_some(is_taken), body));
                }
                self.branch(&[&ways[..], &[(Some(true), &Node::Outcome(true))]].concat(), text)?
            }
            Node::Subshell(node) => {
                let before = self.fork();
                let returns = self.frames.last().map_or(0, |frame| frame.returns.len());
                self.run(node, text)?;
                self.frames.last_mut().into_iter().for_each(|frame| frame.returns.truncate(returns));
                self.state = State { written: std::mem::take(&mut self.state.written), ..before };
                None
            }
            Node::Loop(variable, body) => self.repeat(variable.as_ref(), body, text).map(|()| None)?,
            Node::Function(name, body) => {
                self.state.functions.insert(name.clone(), (body.clone(), text.clone()));
                Some(true)
            }
        })
    }

    fn fork(&mut self) -> State {
        self.spend((self.state.variables.len() + self.state.functions.len() + self.state.arguments.len()) / 16);
        self.state.clone()
    }

    /// Takes each of the ways that may be the first whose condition holds.
    fn branch(&mut self, ways: &[(Outcome, &Node)], text: &Text) -> Result<Outcome> {
        let open = ways.iter().position(|(holds, _)| *holds == Some(true)).map_or(ways.len(), |last| last + 1);
        let open: Vec<&Node> = ways.iter().take(open).filter(|way| way.0 != Some(false)).map(|way| way.1).collect();
        if let ([only], _) | ([only, ..], Flow::Returned | Flow::Ended) = (&open[..], self.state.flow) {
            return self.run(only, text);
        }
        let (before, mut ends, mut outcomes) = (self.fork(), Vec::new(), BTreeSet::new());
        for node in open {
            self.state = before.clone();
            let outcome = self.run(node, text)?;
            // What has returned is with its frame.
            if self.state.flow == Flow::Runs {
                outcomes.insert(outcome);
                ends.push(self.fork());
            }
        }
        self.state = ends.into_iter().reduce(State::merge).unwrap_or(State { flow: Flow::Returned, ..before });
        Ok(outcomes.pop_first().filter(|_| outcomes.is_empty()).flatten())
    }

    /// Twice is enough for whatever the body changes to become unknown.
    fn repeat(&mut self, variable: Option<&String>, body: &Node, text: &Text) -> Result<()> {
        self.loops += 1;
        for _ in 0..2 {
            variable.into_iter().for_each(|name| self.state.set(name, unknown()));
            self.frames.push(Frame::default());
            let before = self.fork();
            let outcome = self.run(body, text);
            let Frame { locals, returns } = self.frames.pop().unwrap_or_default();
            outcome?;
            // A `break` is taken for a return, and so each may be either.
            let ends = returns.iter().cloned().chain((self.state.flow == Flow::Runs).then(|| self.state.clone()));
            self.state = ends.fold(before, State::merge);
            if let Some(frame) = self.frames.last_mut() {
                frame.returns.extend(returns);
                locals.into_iter().for_each(|(name, old)| _ = frame.locals.entry(name).or_insert(old));
            }
        }
        self.loops -= 1;
        Ok(())
    }

    /// Runs a function or a sourced file, with these arguments if any.
    fn call(
        &mut self,
        arguments: Option<&[String]>,
        run: impl FnOnce(&mut Self) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let own = arguments.map(|arguments| std::mem::replace(&mut self.state.arguments, arguments.to_vec()));
        self.frames.push(Frame::default());
        let outcome = run(self);
        let Frame { locals, returns } = self.frames.pop().unwrap_or_default();
        let outcome = outcome?.filter(|_| returns.is_empty());
        let flow = if self.state.flow == Flow::Runs { Flow::Runs } else { Flow::Ended };
        self.state = returns.into_iter().fold(State { flow, ..std::mem::take(&mut self.state) }, State::merge);
        self.restore(locals);
        self.state.arguments = own.unwrap_or(std::mem::take(&mut self.state.arguments));
        Ok(outcome)
    }

    fn restore(&mut self, variables: BTreeMap<String, Option<Value>>) {
        for (name, old) in variables {
            self.state.variables.remove(&name);
            self.state.variables.extend(old.map(|old| (name, old)));
        }
    }

    fn writes(&mut self, path: &str, is_whole: bool) {
        let path = files::clean(&files::join(&self.state.directory, path));
        self.state.written.extend(is_whole.then(|| path.clone()));
        self.touched.insert(path);
    }

    fn simple(&mut self, simple: &Simple, text: &Text) -> Result<Outcome> {
        for (operator, target) in simple.redirections.iter().filter(|(operator, _)| operator.contains('>')) {
            let path = self.text(target);
            self.writes(&path, [">", ">|", "&>"].contains(operator));
        }
        let (assignments, rest) = simple.words.split_at(simple.words.iter().map_while(assignment).count());
        match rest.split_first().map(|(first, rest)| (bare(first).unwrap_or_default(), rest)) {
            None => {
                assignments.iter().for_each(|word| _ = self.assign(word));
                return Ok(None);
            }
            Some((verb, rest)) if DECLARATIONS.contains(&verb) => return self.declare(verb, rest, text),
            Some(("[[", rest)) => {
                let words: Vec<String> = rest.iter().map(|word| self.text(word)).collect();
                return Ok(self.test(&Vec::from_iter(words.iter().map(String::as_str).take_while(|it| *it != "]]"))));
            }
            _ => {}
        }
        let words: Vec<String> = rest.iter().flat_map(|word| self.fields(word)).collect();
        // Before a command, an assignment is for that command alone.
        let names = || assignments.iter().filter_map(assignment).map(|(name, ..)| name.to_owned());
        let old = names().map(|name| (name.clone(), self.state.variables.get(&name).cloned())).collect();
        let exported = Vec::from_iter(names().filter(|name| self.state.exported.insert(name.clone())));
        assignments.iter().for_each(|word| _ = self.assign(word));
        let outcome = self.command(&words, simple, text);
        self.restore(old);
        self.state.exported.retain(|name| !exported.contains(name));
        outcome
    }

    fn declare(&mut self, verb: &str, words: &[Word], text: &Text) -> Result<Outcome> {
        let options: String = words.iter().filter_map(bare).filter(|word| word.starts_with('-')).collect();
        for word in words.iter().filter(|word| bare(word).is_none_or(|word| !word.starts_with('-'))) {
            let given = if assignment(word).is_some() { Vec::new() } else { self.fields(word) };
            let pairs = given.iter().map(|it| it.split_once('=').map_or((&**it, None), |(name, to)| (name, Some(to))));
            for (name, value) in pairs.chain(assignment(word).map(|(name, ..)| (name, None))) {
                if name.contains(UNKNOWN) {
                    return Err(unclear(&text.origin, "variables whose names another program prints"));
                }
                let old = self.state.variables.get(name).cloned();
                if let Some(frame) = self.frames.last_mut().filter(|_| verb == "local") {
                    frame.locals.entry(name.to_owned()).or_insert(old);
                }
                self.state.exported.extend((verb == "export" || options.contains('x')).then(|| name.to_owned()));
                match value {
                    _ if options.contains(['A', 'i', 'l', 'n', 'u']) => self.state.set(name, unknown()),
                    Some(value) => self.state.set(name, [value.to_owned()].into()),
                    None if !self.assign(word) && verb == "local" => _ = self.state.variables.remove(name),
                    None => {}
                }
                // Under -a, a text in brackets is read again as an array's items.
                let items =
                    self.state.get(name).filter(|it| options.contains('a') && it.len() == 1).map(|it| it.concat());
                if let Some(items) = items.filter(|it| it.starts_with('(') && it.ends_with(')')) {
                    let origin = Source { line: text.origin.line.or(Some(1)), ..text.origin.clone() };
                    self.run_text(&Text { text: format!("{name}={items}").into(), origin })?;
                }
            }
        }
        Ok(Some(true))
    }

    fn command(&mut self, words: &[String], simple: &Simple, text: &Text) -> Result<Outcome> {
        let rest = words.get(1..).unwrap_or_default();
        if let Some((body, text)) = words.first().and_then(|name| self.state.functions.get(name)).cloned() {
            return self.call(Some(rest), |this| this.run(&body, &text));
        }
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [":" | "true", ..] | ["exec"] => return Ok(Some(true)),
            ["false"] => return Ok(Some(false)),
            ["[", words @ .., "]"] | ["test", words @ ..] => return Ok(self.test(words)),
            ["." | "source", path, ..] => return self.source(path, rest.get(1..).unwrap_or_default(), &text.origin),
            ["eval", first, ..] if first.starts_with(UNKNOWN) => {
                return Err(unclear(&source_of(simple, text), "eval of what another program prints"));
            }
            ["eval", ..] => {
                return self.run_text(&Text { text: rest.join(" ").into(), origin: source_of(simple, text) });
            }
            ["exit", ..] => self.state.flow = Flow::Ended,
            ["return" | "break" | "continue", ..] => {
                let state = self.fork();
                self.frames.last_mut().into_iter().for_each(|frame| frame.returns.push(state.clone()));
                self.state.flow = Flow::Returned;
            }
            ["shift", count @ ..] => match count.first().map_or(Ok(1), |count| count.parse::<usize>()) {
                Ok(count) if self.state.arguments.iter().all(|word| word != UNKNOWN) => {
                    self.state.arguments.drain(..count.min(self.state.arguments.len()));
                }
                _ => self.state.arguments = unknown().to_vec(),
            },
            ["set", words @ ..] => self.set(words),
            ["unset", names @ ..] => self.state.variables.retain(|name, _| !names.contains(&name.as_str())),
            ["read" | "mapfile" | "readarray" | "getopts" | "let", names @ ..] | ["printf", "-v", names @ ..] => {
                names.iter().filter_map(|it| it.split('=').next()).for_each(|name| self.state.set(name, unknown()));
            }
            ["cd" | "pushd", .., directory] => self.state.directory = files::join(&self.state.directory, directory),
            ["tee", options @ .., target] => self.writes(target, !options.contains(&"-a")),
            ["cp" | "install" | "mv", options @ .., target] => {
                self.writes(target, !options.iter().any(|option| ["-n", "-u"].contains(option)));
            }
            ["sed" | "touch" | "rm" | "ln", .., target] => self.writes(target, false),
            _ => self.program(words, simple, text)?,
        }
        Ok(None)
    }

    fn set(&mut self, mut words: &[&str]) {
        while let [option, rest @ ..] = words
            && option.starts_with(['-', '+'])
            && *option != "--"
        {
            let (named, rest) = rest.split_at(usize::from(option.ends_with('o')).min(rest.len()));
            if option.contains('a') || named == ["allexport"] {
                self.state.exports_all = option.starts_with('-');
            }
            words = rest;
        }
        if !words.is_empty() {
            self.state.arguments = words.strip_prefix(&["--"]).unwrap_or(words).iter().map(|it| (*it).into()).collect();
        }
    }

    fn source(&mut self, path: &str, arguments: &[String], origin: &Source) -> Result<Outcome> {
        let path = files::clean(&files::join(&self.state.directory, path));
        if path.contains(UNKNOWN) || self.state.written.contains(&path) {
            refuse!("{origin}: sources a file that it names or writes as it runs; source one that is there already");
        }
        let Some(text) = self.files.read_text(&path)? else { return Ok(Some(false)) };
        let text = Text { text: text.into(), origin: Source::file(&path) };
        self.call(Some(arguments).filter(|it| !it.is_empty()), |this| this.run_text(&text))
    }

    fn program(&mut self, words: &[String], simple: &Simple, text: &Text) -> Result<()> {
        let is_exec = words.first().is_some_and(|first| first == "exec");
        let (words, source) = (words.get(usize::from(is_exec)..).unwrap_or_default(), || source_of(simple, text));
        match programs::in_a_script(words, is_exec).and_then(|at| words.get(at..)) {
            Some(_) if self.loops > 0 => return Err(unclear(&source(), "a kubelet that is started in a loop")),
            Some(words) if self.start.as_ref().is_some_and(|other| other.words != words) => {
                return Err(unclear(&source(), "a kubelet that is started in two ways"));
            }
            Some(words) => {
                let (directory, environment) = (self.state.directory.clone(), self.state.environment());
                let (end, written) =
                    (text.origin.line.is_none().then_some(simple.range.end), self.state.written.clone());
                self.start =
                    Some(Start { words: words.to_vec(), source: source(), end, directory, environment, written });
            }
            None => {
                let (start, loops) = (self.start.is_some(), self.loops);
                if let Err(fault) = self.follow(words, &source()) {
                    self.loops = loops;
                    // One that only prepares the node need not be understood.
                    if is_exec || start != self.start.is_some() {
                        return Err(fault);
                    }
                    self.doubt.get_or_insert(fault);
                }
            }
        }
        self.state.flow = if is_exec { Flow::Ended } else { self.state.flow };
        Ok(())
    }
}
