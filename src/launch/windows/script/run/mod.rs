//! Goes through a script as PowerShell would, and runs nothing. Where it cannot tell which way the script goes, it
//! takes every way. This file has the ways, and the jumps out of them.

mod batch;
mod call;
mod cmdlets;
mod disk;
mod expression;
mod modules;
mod programs;
mod state;
mod statement;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash};
use std::mem::take;

pub use self::programs::{is_a_batch, is_named};
use self::state::{Scope, State};
use super::source::Source;
use super::syntax::Jump;
use super::text::{self, Char, Fault, Followed, Origin, Text, UNKNOWN, Word, fault, made};
use super::value::{MAX_WAYS, Value};
use super::{Edition, operators};
use crate::error::Error;
use crate::files::{Files, Os};
use crate::launch::windows::command_line;

/// Roughly in characters copied.
const MAX_WORK: usize = 20_000_000;
/// What a step of the script costs beside those.
const STEP: usize = 100;
const MAX_DEPTH: usize = 64;
const LOCATION: &str = "location:";

/// One way in which the script may start the kubelet.
pub struct Start {
    pub at: Origin,
    pub program: Text,
    pub words: Vec<Word>,
    pub directory: Option<String>,
    pub log_file: Option<String>,
}

#[derive(Default)]
pub struct Findings {
    pub sources: Vec<Source>,
    pub starts: Vec<Start>,
    /// The files that it writes, in lower case: each by its path, or by its name where no more is known.
    pub written: Vec<(String, Origin)>,
    /// Why each file that it asks for cannot be read.
    pub unread: Vec<(String, Origin)>,
    /// The last fault in what was taken for a helper, which it was not if nothing else starts the kubelet.
    pub passed_over: Option<Fault>,
    /// The sources whose code shares the variables of a script that calls them.
    pub dotted: BTreeSet<usize>,
    /// A digest of the statements that it runs, and of all that it hands to commands that are not understood.
    pub trace: DefaultHasher,
    /// The disk's, which says nothing against the script.
    pub failure: Option<Error>,
}

pub struct Machine<'a> {
    files: &'a dyn Files,
    pub findings: Findings,
    state: State,
    /// The states that have left by a jump and not yet landed.
    pending: BTreeMap<Jump, State>,
    edition: Edition,
    /// Where the service starts it. .NET resolves paths there, whatever `Set-Location` has done.
    directory: String,
    /// Whether a file that is not there may have come by the time that the script looks.
    expects_files: bool,
    /// The variables that code which is not followed may set at any time.
    distrusted: BTreeSet<String>,
    /// The scope of each module that has been imported, by its source.
    modules: BTreeMap<usize, Scope>,
    open_tries: usize,
    open_scripts: usize,
    depth: usize,
    work: usize,
}

/// Where the first unknown thing among `values` is worked out, which is the line that a person needs.
fn unknown(values: &[Value], at: Origin) -> Value {
    let within = |value: &Value| match value {
        Value::Text(text) => text.iter().find(|it| it.c == UNKNOWN).map(|it| it.at),
        _ => value.uncounted(),
    };
    Value::Unknown(values.iter().find_map(within).unwrap_or(at))
}

impl<'a> Machine<'a> {
    /// `service` is the first source, which holds the command line.
    pub fn new(files: &'a dyn Files, service: Source, directory: &str, expects_files: bool) -> Self {
        let mut state = State { is_live: true, scopes: vec![Scope::default()], outputs: Vec::new() };
        for (name, value) in command_line::VARIABLES {
            state.set(&format!("env:{}", name.to_lowercase()), made(value, Origin::default()).into());
        }
        state.set(LOCATION, made(&Os::Windows.native(directory), Origin::default()).into());
        Self {
            files,
            findings: Findings { sources: vec![service], ..Findings::default() },
            state,
            pending: BTreeMap::new(),
            edition: Edition::Desktop,
            directory: directory.to_owned(),
            expects_files,
            distrusted: BTreeSet::new(),
            modules: BTreeMap::new(),
            open_tries: 0,
            open_scripts: 0,
            depth: 0,
            work: 0,
        }
    }

    pub fn follow(&mut self, program: &[Char], line: &[Char]) -> Followed<()> {
        let line = self.with_variables(line);
        self.launch(program, &line, None, Origin::default())
    }

    fn spend(&mut self, work: usize, at: Origin) -> Followed<()> {
        self.work = self.work.saturating_add(work);
        if self.work > MAX_WORK { fault(at, "it does more than nodeconfig follows") } else { Ok(()) }
    }

    fn deeper<T>(&mut self, at: Origin, run: impl FnOnce(&mut Self) -> Followed<T>) -> Followed<T> {
        self.spend(STEP, at)?;
        if self.depth >= MAX_DEPTH {
            return fault(at, "it is nested too deeply");
        }
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    /// Runs each way from the present state, and goes on from all that they end in.
    fn ways<T>(
        &mut self,
        ways: impl IntoIterator<Item = T>,
        at: Origin,
        mut run: impl FnMut(&mut Self, T) -> Followed<Value>,
    ) -> Followed<Value> {
        let start = self.state.clone();
        let (mut end, mut values) = (State { is_live: false, ..start.clone() }, Vec::new());
        for way in ways {
            self.spend(STEP + 10 * start.size(), at)?;
            self.state = start.clone();
            let value = run(self, way)?;
            values.extend(self.state.is_live.then_some(value));
            end.merge(take(&mut self.state), at);
        }
        self.state = end;
        Ok(Value::one_of(values, at))
    }

    fn either(
        &mut self,
        truth: Option<bool>,
        at: Origin,
        mut run: impl FnMut(&mut Self, bool) -> Followed<Value>,
    ) -> Followed<Value> {
        match truth {
            Some(truth) => run(self, truth),
            None => self.ways([true, false], at, run),
        }
    }

    /// Runs with every combination of what these values may be.
    fn each(
        &mut self,
        values: &[Value],
        at: Origin,
        mut run: impl FnMut(&mut Self, &[Value]) -> Followed<Value>,
    ) -> Followed<Value> {
        let count = values.iter().fold(1_usize, |count, value| count.saturating_mul(value.ways().len()));
        if count == 1 {
            return run(self, values);
        }
        if count > MAX_WAYS {
            let given_up = |value: &Value| if value.ways().len() > 1 { Value::Unknown(at) } else { value.clone() };
            return run(self, &values.iter().map(given_up).collect::<Vec<_>>());
        }
        self.ways(0..count, at, |this, mut number| {
            let pick = |value: &Value| {
                let ways = value.ways();
                let way = ways.get(number % ways.len()).cloned().unwrap_or_default();
                number /= ways.len();
                way
            };
            let picked: Vec<Value> = values.iter().map(pick).collect();
            this.spend(picked.iter().filter_map(Value::size).sum(), at)?;
            run(this, &picked)
        })
    }

    fn may_jump(&mut self, jump: Jump, at: Origin) {
        self.work += 10 * self.state.size();
        let mut state = self.state.clone();
        // What lies deeper than the other's is gone by the time that they land.
        let waiting = self.pending.entry(jump).or_default();
        if waiting.is_live {
            let scopes = waiting.scopes.len().min(state.scopes.len());
            let outputs = waiting.outputs.len().min(state.outputs.len());
            for side in [&mut state, &mut *waiting] {
                side.scopes.truncate(scopes);
                side.outputs.truncate(outputs);
            }
        }
        waiting.merge(state, at);
    }

    fn jump(&mut self, jump: Jump, at: Origin) {
        self.may_jump(jump, at);
        self.state.is_live = false;
    }

    /// Returns the state in which `run` leaves by that jump.
    fn intercept(&mut self, jump: Jump, run: impl FnOnce(&mut Self) -> Followed<()>) -> Followed<State> {
        let outer = self.pending.remove(&jump);
        run(self)?;
        let mut left = self.pending.remove(&jump).unwrap_or_default();
        self.pending.extend(outer.map(|outer| (jump, outer)));
        left.scopes.truncate(self.state.scopes.len());
        left.outputs.truncate(self.state.outputs.len());
        Ok(left)
    }

    /// That jump out of `run` comes to what follows it.
    fn landing(&mut self, jump: Jump, at: Origin, run: impl FnOnce(&mut Self) -> Followed<()>) -> Followed<()> {
        let left = self.intercept(jump, run)?;
        self.state.merge(left, at);
        Ok(())
    }

    /// The result of something that is not understood, which may also fail.
    fn opaque(&mut self, name: &str, given: &[Value], at: Origin) -> Value {
        name.hash(&mut self.findings.trace);
        for value in given.iter().flat_map(Value::ways) {
            text::string(&value.text(at)).hash(&mut self.findings.trace);
        }
        if self.open_tries > 0 {
            self.may_jump(Jump::Throw, at);
        }
        unknown(given, at)
    }

    fn put_out(&mut self, value: &Value, at: Origin) -> Followed<()> {
        let Some(output) = self.state.outputs.last().filter(|_| *value != Value::Nothing).cloned() else {
            return Ok(());
        };
        let ways = output.ways().len() * value.ways().len();
        self.spend(output.ways().iter().map(|it| it.items().len()).sum::<usize>() * value.ways().len(), at)?;
        let pairs = output.ways().iter().flat_map(|old| value.ways().iter().map(move |new| (old, new)));
        let all = pairs.map(|(old, new)| operators::binary("+", old, new, at).unwrap_or(old.clone()));
        let new = if ways > MAX_WAYS { Value::Unknown(at) } else { Value::one_of(all, at) };
        self.state.outputs.last_mut().into_iter().for_each(|output| *output = new.clone());
        Ok(())
    }

    /// What `run` puts out, as a list.
    fn collected(&mut self, run: impl FnOnce(&mut Self) -> Followed<()>) -> Followed<Value> {
        self.state.outputs.push(Value::list([Value::Nothing; 0]));
        run(self)?;
        Ok(self.state.outputs.pop().unwrap_or_default())
    }

    fn output(&mut self, at: Origin, run: impl FnOnce(&mut Self) -> Followed<()>) -> Followed<Value> {
        let all = self.collected(run)?;
        Ok(Value::one_of(all.ways().iter().map(|list| Value::output(list.items().to_vec())), at))
    }
}
