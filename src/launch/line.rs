//! The program that a unit's command comes to, past any shell and plain wrapper, with its arguments. Launchers read
//! and edit a `Line`, so that each of them works within a shell too.

use std::ops::Range;

use super::shell::{self, Reading, UNKNOWN};
use super::systemd::{Command, edit};
use super::{programs, rewritten, unit};
use crate::error::{Result, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Arg, Launch, LaunchFile, Script, Source};

#[derive(Clone)]
pub struct Line {
    pub command: Command,
    pub program: String,
    /// Under a shell they may hold `UNKNOWN`.
    pub args: Vec<Arg>,
    shell: Option<Reading>,
    /// How many of the command's arguments come before these.
    skip: usize,
}

impl Line {
    /// That of the unit which starts the kubelet.
    pub fn of_the_node(files: &dyn Files) -> Result<Option<Self>> {
        unit::find(files)?.map(|command| Self::of(files, command)).transpose()
    }

    pub fn of(files: &dyn Files, command: Command) -> Result<Self> {
        let words = command.words();
        let found = programs::find_starter(&words);
        let skip = found.unwrap_or_default();
        // A script that is handed the kubelet's command may add to it. One that cannot be followed is taken not to.
        let shell = match found {
            Some(0) => None,
            Some(_) => {
                shell::read(files, &command).ok().flatten().filter(|it| Some(&*it.start.words) != words.get(skip..))
            }
            None => shell::read(files, &command)?,
        };
        let (program, args) = match &shell {
            None => (words.into_iter().nth(skip), command.args().into_iter().skip(skip).collect()),
            Some(Reading { start, .. }) => {
                let arg = |text: &String| Arg { text: text.clone(), source: start.source.clone() };
                (start.words.first().cloned(), start.words.iter().skip(1).map(arg).collect())
            }
        };
        Ok(Self { command, program: program.unwrap_or_default(), args, shell, skip })
    }

    /// The same line after an edit.
    pub fn again(&self, files: &dyn Files) -> Result<Self> {
        Self::of(files, self.command.spot.read(files)?)
    }

    /// Those of the unit's `ExecStartPre=` lines that can be read.
    pub fn earlier(&self, files: &dyn Files) -> impl DoubleEndedIterator<Item = Self> {
        self.command.earlier(files).into_iter().filter_map(|command| Self::of(files, command).ok())
    }

    /// The program's name without its directory.
    pub fn name(&self) -> &str {
        files::file_name(&self.program)
    }

    pub fn argv(&self) -> Vec<String> {
        self.args.iter().map(|arg| arg.text.clone()).collect()
    }

    pub fn is_in_a_shell(&self) -> bool {
        self.shell.is_some()
    }

    pub fn source(&self) -> Source {
        self.shell.as_ref().map_or_else(|| self.command.exec.source(), |shell| shell.start.source.clone())
    }

    pub fn directory(&self) -> &str {
        self.shell.as_ref().map_or(&self.command.working_directory, |shell| &shell.start.directory)
    }

    /// A variable of the program's environment.
    pub fn value(&self, name: &str) -> &str {
        match &self.shell {
            Some(shell) => shell.start.environment.get(name).map_or("", String::as_str),
            None => self.command.value(name),
        }
    }

    /// Refuses a word on which too much depends, if only running the script would give it.
    pub fn require_known(&self, word: &str, what: &str) -> Result<()> {
        if word.contains(UNKNOWN) {
            refuse!("{}: {what} depends on what happens as this runs; write it out", self.source());
        }
        Ok(())
    }

    /// A launch with no arguments, for a launcher to complete.
    pub fn launch(&self, files: &dyn Files, launcher: &'static str) -> Launch {
        let mut launch = Launch {
            binary: self.program.replace(UNKNOWN, "?"),
            argv: Vec::new(),
            working_directory: self.directory().replace(UNKNOWN, "?"),
            ..self.command.launch(launcher)
        };
        let scripts = self.shell.iter().flat_map(|shell| &shell.files);
        launch.files.extend(scripts.map(|path| LaunchFile { path: path.clone(), role: "script" }));
        let written = self.shell.iter().flat_map(|shell| shell.start.written.clone());
        launch.rewritten = rewritten::at_each_start(files, &self.command, written);
        launch
    }

    /// The launch of a kubelet whose arguments are these, from the one at `first` on.
    pub fn kubelet(&self, files: &dyn Files, launcher: &'static str, first: usize) -> Result<Launch> {
        let launch = self.hide_unknown(self.args.get(first..).unwrap_or_default(), self.launch(files, launcher))?;
        Ok(rewritten::with_those_of_a_boot(&self.command, launch))
    }

    /// Gives the launch these arguments, but for the flags whose values the script works out.
    pub fn hide_unknown(&self, args: &[Arg], launch: Launch) -> Result<Launch> {
        let (hidden, shown) = shown(args);
        let argv: Vec<Arg> = shown.into_iter().filter_map(|index| args.get(index).cloned()).collect();
        let mut words = argv.iter().map(|arg| &arg.text).chain(&hidden);
        if words.any(|word| word.contains(UNKNOWN)) {
            refuse!(
                "{}: which flags the kubelet gets depends on what happens as this runs; write each flag's name out",
                self.source()
            );
        }
        let script = (!hidden.is_empty()).then(|| Script { path: self.source().to_string(), hidden });
        Ok(Launch { argv, script, ..launch })
    }

    /// Where the kubelet's word at `index` stands among these arguments, if its own begin at `first`.
    fn place(&self, first: usize, index: usize) -> usize {
        let shown = shown(self.args.get(first..).unwrap_or_default()).1;
        shown.get(index).map_or(self.args.len(), |at| first + at)
    }

    /// As `Launcher::add`, for a kubelet whose arguments begin at `first`.
    pub fn add(
        &self,
        files: &mut Overlay,
        first: usize,
        word: &str,
        not_before: usize,
        supersedes: Option<Range<usize>>,
    ) -> Result<()> {
        match &self.shell {
            None => edit::add(files, &self.command, self.skip + first, word, not_before, supersedes),
            Some(shell) => {
                let not_before = not_before.checked_sub(1).map_or(first, |last| self.place(first, last) + 1);
                shell::edit::add(files, &self.command, shell, first, word, not_before.min(self.args.len()))
            }
        }
    }

    /// As `Launcher::remove`, for the same.
    pub fn remove(&self, files: &mut Overlay, first: usize, index: usize) -> Result<()> {
        self.cut(files, self.place(first, index)..self.place(first, index) + 1)
    }

    /// Takes these arguments out.
    pub fn cut(&self, files: &mut Overlay, words: Range<usize>) -> Result<()> {
        words.rev().try_for_each(|index| match self.is_in_a_shell() {
            true => shell::edit::remove(files, &self.command.spot, index),
            false => edit::replace(files, &self.command.spot, self.skip + index, None),
        })
    }

    /// Puts an option in the place of these arguments, or under a shell wherever it can go.
    pub fn replace(&self, files: &mut Overlay, words: Range<usize>, word: &str) -> Result<()> {
        if self.is_in_a_shell() || words.is_empty() {
            self.cut(files, words)?;
            let now = self.again(files)?;
            return now.add(files, 0, word, now.args.len(), None);
        }
        self.cut(files, words.start + 1..words.end)?;
        edit::replace(files, &self.command.spot, self.skip + words.start, Some(word))
    }

    /// Puts `word` right after the argument at `index`.
    pub fn insert_after(&self, files: &mut Overlay, index: usize, word: &str) -> Result<()> {
        let command = self.command.spot.read(files)?;
        match self.is_in_a_shell() {
            true => shell::edit::insert_after(files, &command, index, word),
            false => edit::insert_after(files, &command, self.skip + index, word),
        }
    }
}

/// The flags that have an unknown value, and the positions of all other words.
fn shown(args: &[Arg]) -> (Vec<String>, Vec<usize>) {
    let flags = CommandLine::parse(args).flags;
    let mut hidden: Vec<String> =
        flags.iter().filter(|it| it.value.contains(UNKNOWN)).map(|it| it.name.clone()).collect();
    hidden.sort();
    hidden.dedup();
    let gone: Vec<usize> =
        flags.iter().filter(|it| hidden.contains(&it.name)).flat_map(|it| it.words.clone()).collect();
    (hidden, (0..args.len()).filter(|index| gone.binary_search(index).is_err()).collect())
}
