//! Follows a script's variables to the command that starts the kubelet. What depends on a branch or on another
//! program is unknown.

use std::collections::BTreeMap;

use super::syntax::{self, Piece, Simple, UNKNOWN, Word};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files};
use crate::kubelet::launch::Source;
use crate::launch::systemd::{self, is_variable_name};

/// The shell or systemd sets these.
const AMBIENT: [&str; 9] = ["HOME", "HOSTNAME", "INVOCATION_ID", "PATH", "PPID", "PWD", "RANDOM", "UID", "USER"];
const MAX_SOURCED: usize = 32;
const MAX_VALUE: usize = 1 << 17;

#[derive(Clone, Debug)]
pub struct Start {
    /// The kubelet's binary, then its arguments.
    pub words: Vec<String>,
    pub source: Source,
    /// Where the command ends in that file, unless it stands in the unit.
    pub end: Option<usize>,
}

pub struct Reader<'a> {
    pub files: &'a dyn Files,
    pub variables: BTreeMap<String, String>,
    /// `$1` and on.
    pub arguments: Vec<String>,
    pub directory: String,
    /// The variables that were expanded, and the files that were read.
    pub used: Vec<String>,
    pub sourced: Vec<String>,
    pub start: Option<Start>,
}

fn plain(word: &Word) -> Option<&str> {
    if let [Piece::Text(text)] = &word[..] { Some(text) } else { None }
}

impl Reader<'_> {
    fn value(&mut self, text: &str) -> String {
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        let (name, rest) = text.split_at(end);
        self.used.push(name.to_owned());
        let set = match name.parse::<usize>() {
            _ if text == "@" || text == "*" => return self.arguments.join(" "),
            Ok(number) if number > 0 => self.arguments.get(number - 1).cloned(),
            _ if !is_variable_name(name) => Some(UNKNOWN.to_owned()),
            _ => self.variables.get(name).cloned().or(AMBIENT.contains(&name).then(|| UNKNOWN.to_owned())),
        };
        let default = |text: &&str| !text.contains(['$', '`', '"', '\'', '\\']);
        match (rest.strip_prefix(":-").filter(default), rest.strip_prefix('-').filter(default)) {
            (Some(default), _) => set.filter(|value| !value.is_empty()).unwrap_or(default.to_owned()),
            (_, Some(default)) => set.unwrap_or(default.to_owned()),
            _ if rest.is_empty() => set.unwrap_or_default(),
            _ => {
                if rest.trim_start_matches(':').starts_with('=') {
                    self.variables.insert(name.to_owned(), UNKNOWN.to_owned());
                }
                UNKNOWN.to_owned()
            }
        }
    }

    fn fields(&mut self, word: &Word) -> Vec<String> {
        let is_all = |piece: &Piece| matches!(piece, Piece::Variable { text, quoted: true } if text == "@");
        if word.iter().any(is_all) && word.iter().all(|piece| is_all(piece) || *piece == Piece::Text(String::new())) {
            return self.arguments.clone();
        }
        let (mut fields, mut open): (Vec<String>, Option<String>) = (Vec::new(), None);
        for piece in word {
            match piece {
                Piece::Text(text) => open.get_or_insert_default().push_str(text),
                Piece::Variable { text, quoted: true } => open.get_or_insert_default().push_str(&self.value(text)),
                Piece::Variable { text, .. } => self.value(text).chars().for_each(|c| match c {
                    ' ' | '\t' | '\n' => fields.extend(open.take()),
                    c => open.get_or_insert_default().push(c),
                }),
            }
        }
        fields.extend(open);
        fields
    }

    /// False if the word is no assignment.
    fn assign(&mut self, word: &Word, is_sure: bool) -> bool {
        let Some((Piece::Text(first), rest)) = word.split_first() else { return false };
        let Some((target, head)) = first.split_once('=') else { return false };
        let name = target.trim_end_matches('+');
        if !is_variable_name(name) {
            return false;
        }
        let mut value = if name == target { head.to_owned() } else { self.value(name) + head };
        for piece in rest {
            value += &match piece {
                Piece::Text(text) => text.clone(),
                Piece::Variable { text, .. } => self.value(text),
            };
        }
        let value = if is_sure && value.len() <= MAX_VALUE { value } else { UNKNOWN.to_owned() };
        self.variables.insert(name.to_owned(), value);
        true
    }

    /// `origin` has a line if the text stands in a unit. `is_sure` is false for text that may not run at all.
    pub fn read(&mut self, text: &str, origin: &Source, is_sure: bool) -> Result<()> {
        let unclear =
            |what| refusal!("{origin}: nodeconfig cannot follow {what}; start the kubelet from a simpler script");
        let (mut depth, mut tested) = (0_usize, None);
        for mut simple in syntax::commands(text).map_err(unclear)? {
            while let Some(keyword) = simple.words.first().and_then(plain) {
                match keyword {
                    "if" | "while" | "until" | "{" | "for" | "case" => depth += 1,
                    "fi" | "done" | "}" | "esac" => depth = depth.saturating_sub(1),
                    "then" | "do" | "else" | "elif" | "!" | "time" | "command" => {}
                    _ => break,
                }
                if ["for", "case"].contains(&keyword) {
                    break;
                }
                simple.words.remove(0);
            }
            let line = || text.bytes().take(simple.start).filter(|byte| *byte == b'\n').count() + 1;
            let runs = is_sure && depth == 0;
            let Some(words) = self.command(&simple, runs, &mut tested).map_err(unclear)? else { continue };
            match &words[..] {
                [dot, path] if [".", "source"].contains(&dot.as_str()) => {
                    let is_sure = runs && !simple.is_chained || is_sure && depth <= 1 && tested.as_ref() == Some(path);
                    self.source(path, origin, is_sure)?;
                }
                words => {
                    let Some(words) = kubelet_in(words) else { continue };
                    if !runs || self.start.is_some() {
                        return Err(unclear("a kubelet that is started in a branch, or twice"));
                    }
                    let source = Source { line: Some(origin.line.unwrap_or_else(line)), ..origin.clone() };
                    self.start = Some(Start { words, source, end: origin.line.is_none().then_some(simple.end) });
                }
            }
        }
        Ok(())
    }

    /// Does what a command does to the variables. Returns its words unless that is all it does.
    fn command(
        &mut self,
        simple: &Simple,
        runs: bool,
        tested: &mut Option<String>,
    ) -> Result<Option<Vec<String>>, &'static str> {
        let is_sure = runs && !simple.is_chained && !simple.opens_bracket;
        let declares =
            |word: &Word| plain(word).is_some_and(|it| ["export", "readonly", "declare", "local"].contains(&it));
        let before = self.variables.clone();
        let assigned = simple.words.iter().take_while(|word| declares(word) || self.assign(word, is_sure)).count();
        if simple.words.first().is_none_or(declares) || assigned == simple.words.len() {
            simple.words.iter().skip(assigned).for_each(|word| _ = self.assign(word, is_sure));
            return if self.variables.contains_key("IFS") { Err("a changed IFS") } else { Ok(None) };
        }
        // Before a command, an assignment is for that command alone.
        self.variables = before;
        let words: Vec<String> = simple.words.iter().skip(assigned).flat_map(|word| self.fields(word)).collect();
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["eval", ..] => return Err("eval"),
            ["shift", ..] => self.arguments = vec![UNKNOWN.to_owned()],
            ["set", rest @ ..]
                if rest.contains(&"--") || rest.first().is_some_and(|it| !it.starts_with(['-', '+'])) =>
            {
                self.arguments = vec![UNKNOWN.to_owned()];
            }
            ["unset", names @ ..] if is_sure => self.variables.retain(|name, _| !names.contains(&name.as_str())),
            ["unset" | "read" | "mapfile", names @ ..] => {
                self.variables.extend(names.iter().map(|name| ((*name).to_owned(), UNKNOWN.to_owned())));
            }
            ["for", name, ..] => _ = self.variables.insert((*name).to_owned(), UNKNOWN.to_owned()),
            ["cd", directory] => self.directory = files::join(&self.directory, &directory.replace(UNKNOWN, "?")),
            ["[" | "[[" | "test", "-e" | "-f" | "-r" | "-s", path, ..] => *tested = Some((*path).to_owned()),
            _ => return Ok(Some(words)),
        }
        Ok(None)
    }

    fn source(&mut self, path: &str, origin: &Source, is_sure: bool) -> Result<()> {
        if path.contains(UNKNOWN) || self.sourced.len() >= MAX_SOURCED {
            refuse!("{origin}: reads a file that nodeconfig cannot name, or more than {MAX_SOURCED}; name each once");
        }
        let path = files::join(&self.directory, path);
        let Some(text) = self.files.read_text(&path)? else { return Ok(()) };
        self.sourced.push(path.clone());
        self.read(&text, &Source::file(&path), is_sure)
    }
}

/// Other commands name the kubelet's binary too, so behind anything but `exec` it must have flags.
fn kubelet_in(words: &[String]) -> Option<Vec<String>> {
    let is_exec = words.first()? == "exec";
    let words = words.get(usize::from(is_exec)..)?;
    let index = systemd::find_kubelet(words)?;
    let (before, own) = words.split_at(index);
    let only_asks = own.iter().any(|word| ["--version", "--help"].contains(&word.as_str()));
    let only_prints = before.first().is_some_and(|first| ["echo", "printf", "logger"].contains(&first.as_str()));
    let has_flags = own.get(1).is_some_and(|word| word.starts_with('-'));
    (!only_asks && !only_prints && (is_exec || index == 0 || has_flags)).then(|| own.to_vec())
}
