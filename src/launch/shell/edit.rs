//! A unit that starts the kubelet through `sh -c` or a shell script. The text is read and never run. An edit is
//! tried wherever it might belong, and kept only if the text then gives exactly the arguments wanted.

mod reader;
mod syntax;

use std::ops::Range;

use self::reader::{Reader, Start};
use self::syntax::UNKNOWN;
use crate::error::{Error, Result, refusal, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Arg, Launch, LaunchFile, Script, Source};
use crate::launch::Launcher;
use crate::launch::systemd::words::{backslashed, is_space};
use crate::launch::systemd::{self, Command, edit, still};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "ksh"];
const MAX_TRIES: usize = 400;

struct Found {
    command: Command,
    start: Start,
    launch: Launch,
    /// The variables that the text expands.
    used: Vec<String>,
}

fn is_shell(program: &str) -> bool {
    SHELLS.contains(&files::file_name(program))
}

/// The text that the shell runs, where it stands, and its arguments.
fn script(files: &dyn Files, command: &Command) -> Result<Option<(String, Source, Vec<String>)>> {
    let words = [vec![command.program.clone()], command.argv()].concat();
    let Some(shell) = words.iter().take(2).position(|word| is_shell(word)) else {
        // A program may be too large to read, or no text.
        let text = files.read_text(&command.program).ok().flatten().unwrap_or_default();
        let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
        let is_script = interpreter.split_whitespace().any(is_shell);
        return Ok(is_script.then(|| (text, Source::file(&command.program), command.argv())));
    };
    let (mut rest, mut is_inline) = (words.into_iter().skip(shell + 1).peekable(), false);
    while let Some(option) = rest.next_if(|word| word.starts_with('-')) {
        is_inline |= !option.starts_with("--") && option.contains('c');
        option.ends_with('o').then(|| rest.next());
    }
    let Some(first) = rest.next() else { return Ok(None) };
    if is_inline {
        return Ok(Some((first, command.exec.source(), rest.skip(1).collect())));
    }
    let path = files::join(&command.working_directory, &first);
    Ok(files.read_text(&path)?.map(|text| (text, Source::file(&path), rest.collect())))
}

fn read(files: &dyn Files) -> Result<Option<Found>> {
    let Some(command) = systemd::node_command(files)? else { return Ok(None) };
    let Some((text, origin, arguments)) = script(files, &command)? else { return Ok(None) };
    let mut reader = Reader {
        files,
        variables: command.service.variables.iter().map(|(name, set)| (name.clone(), set.value.clone())).collect(),
        arguments,
        directory: command.working_directory.clone(),
        used: Vec::new(),
        sourced: origin.file.iter().filter(|_| origin.line.is_none()).cloned().collect(),
        start: None,
    };
    reader.read(&text, &origin, true)?;
    let Reader { start: Some(start), used, sourced, directory, .. } = reader else { return Ok(None) };
    let (binary, words) = start.words.split_first().map(|(first, rest)| (first.clone(), rest)).unwrap_or_default();
    let line = CommandLine::parse(words);
    let hidden: Vec<String> =
        line.flags.iter().filter(|it| it.value.contains(UNKNOWN)).map(|it| it.name.clone()).collect();
    let is_hidden = |index: &usize| line.flags.iter().any(|it| it.words.contains(index) && hidden.contains(&it.name));
    let visible = words.iter().enumerate().filter(|(index, _)| !is_hidden(index));
    let argv: Vec<Arg> = visible.map(|(_, text)| Arg { text: text.clone(), source: start.source.clone() }).collect();
    if argv.iter().map(|arg| &arg.text).chain(&hidden).chain([&binary]).any(|text| text.contains(UNKNOWN)) {
        refuse!(
            "{}: which flags the kubelet gets depends on what happens as this runs; write each flag's name out",
            start.source
        );
    }
    let script = (!hidden.is_empty()).then(|| Script { path: start.source.to_string(), hidden });
    let mut launch = Launch { binary, argv, script, working_directory: directory, ..command.launch("shell") };
    launch.files.extend(sourced.into_iter().map(|path| LaunchFile { path, role: "script" }));
    Ok(Some(Found { command, start, launch, used }))
}

/// The runs of text between blanks.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let mut start = 0;
    let ranges = text.split(is_space).map(|token| {
        start += token.len() + 1;
        start - token.len() - 1..start - 1
    });
    ranges.filter(|range| !range.is_empty()).collect()
}

/// Where a word that ends with this token could end, given that quotes may close there.
fn endings(text: &str, token: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    let bare = text.get(token.clone()).unwrap_or_default().trim_end_matches(['"', '\'', '\\', ';']);
    token.start + bare.len()..=token.end
}

fn first_that_works<'a>(
    files: &Overlay<'a>,
    path: &str,
    edits: impl Iterator<Item = (Range<usize>, String)>,
    check: &dyn Fn(&Overlay) -> bool,
) -> Option<Overlay<'a>> {
    let text = files.read_text(path).ok()??;
    edits.take(MAX_TRIES).find_map(|(range, new)| {
        let mut trial = files.clone();
        trial.write(path, [text.get(..range.start)?, &new, text.get(range.end..)?].concat()).ok()?;
        check(&trial).then_some(trial)
    })
}

/// The ways to cut a word out of `text`: from a token that holds `head`, or follows one that holds `previous`.
/// The word has this many `blanks` in it.
fn cuts(text: &str, head: &str, previous: &str, blanks: usize) -> Vec<Range<usize>> {
    let (all, mut found) = (tokens(text), Vec::new());
    let at = |token: &Range<usize>, part: &str| text.get(token.clone())?.find(part).filter(|_| !part.is_empty());
    for (index, token) in all.iter().enumerate() {
        let follows =
            all.iter().take(index).rfind(|it| text.get((*it).clone()) != Some("\\")).and_then(|it| at(it, previous));
        let Some(offset) = at(token, head).or(follows.map(|_| 0)) else { continue };
        for start in [token.start, token.start + offset] {
            let ends = all.iter().skip(index).take(6 + blanks).flat_map(|last| endings(text, last));
            found.extend(ends.filter(|end| *end > start).map(|end| edit::with_its_gap(text, start..end)));
        }
    }
    found.sort_by_key(Range::len);
    found
}

fn unreachable(found: &Found, verb: &str, word: &str) -> Error {
    refusal!(
        "{}: no edit that nodeconfig may make {verb} {} there; change it yourself, or have the kubelet's command end in \
         $KUBELET_EXTRA_ARGS",
        found.start.source,
        word.split('=').next().unwrap_or_default()
    )
}

pub struct Shell;

impl Launcher for Shell {
    fn looks_for(&self) -> &'static str {
        "sh -c or a shell script that runs the kubelet"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(read(files)?.map(|found| found.launch))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, _: Option<Range<usize>>) -> Result<()> {
        let found = still(read(files))?;
        let (command, old) = (&found.command, found.launch.words());
        let check = |trial: &Overlay| {
            let Ok(Some(Found { launch, start, .. })) = read(trial) else { return false };
            let new = launch.words();
            let is_at = |at: usize| {
                new.get(at).is_some_and(|it| it == word)
                    && new.get(..at) == old.get(..at)
                    && new.get(at + 1..) == old.get(at..)
            };
            start.words.len() == found.start.words.len() + 1
                && CommandLine::parse(&new)
                    .flags
                    .iter()
                    .any(|flag| flag.words.start >= not_before && is_at(flag.words.start))
        };
        let attempt = |edit: &dyn Fn(&mut Overlay) -> Result<()>| {
            let mut trial = files.clone();
            (edit(&mut trial).is_ok() && check(&trial)).then_some(trial)
        };
        let through_variable = |name: &String| {
            attempt(&|trial| edit::extend_variable(trial, command, name, word, &|trial, _| check(trial)))
        };
        let in_the_text = || {
            let (mut copy, quoted) = (files.clone(), format!(" {}", syntax::quote(word)));
            if let Some(end) = found.start.end {
                let path =
                    found.start.source.file.as_deref().filter(|path| files::may_edit(files, path) == Ok(true))?;
                return first_that_works(files, path, [(end..end, quoted)].into_iter(), &check);
            }
            let line = edit::editable_line(&mut copy, &command.spot).ok()?;
            let escaped =
                backslashed(&quoted, "\\\"'").replace('%', "%%").replace('$', if line.expands { "$$" } else { "$" });
            let (text, whole) = (
                copy.read_text(&line.exec.path).ok()??,
                line.parts.first()?.range.start..=line.parts.last()?.range.end,
            );
            let ends = tokens(&text)
                .into_iter()
                .rev()
                .flat_map(|token| endings(&text, &token))
                .filter(|end| whole.contains(end));
            first_that_works(&copy, &line.exec.path, ends.map(|end| (end..end, escaped.clone())), &check)
        };
        let in_a_file_of_variables = || {
            let scripts = found.launch.files.iter().rev().filter(|file| file.role == "script");
            scripts.filter(|file| files::may_edit(files, &file.path) == Ok(true)).find_map(|file| {
                let text = files.read_text(&file.path).ok()??;
                let ends = tokens(&text).into_iter().rev().flat_map(|token| endings(&text, &token));
                let edits = ends.flat_map(|end| [" ", ""].map(|gap| (end..end, format!("{gap}{word}"))));
                first_that_works(files, &file.path, edits, &check)
            })
        };
        let variables = found.used.iter().rev().filter(|name| systemd::is_variable_name(name));
        let (extra, others): (Vec<_>, Vec<_>) = variables.partition(|name| name.contains("EXTRA"));
        *files = (extra.into_iter().find_map(through_variable))
            .or_else(|| attempt(&|trial| edit::add(trial, command, 0, word, command.argv().len(), None)))
            .or_else(in_the_text)
            .or_else(|| others.into_iter().find_map(through_variable))
            .or_else(in_a_file_of_variables)
            .ok_or_else(|| unreachable(&found, "adds", word))?;
        Ok(())
    }

    fn remove<'a>(&self, files: &mut Overlay<'a>, index: usize) -> Result<()> {
        let found = still(read(files))?;
        let (old, spot) = (found.launch.words(), &found.command.spot);
        let head =
            |index: Option<usize>| index.and_then(|index| old.get(index)?.split(['=', ' ']).next()).unwrap_or_default();
        let mut wanted = old.clone();
        wanted.drain(index.min(old.len())..old.len().min(index + 1));
        let check = |trial: &Overlay| {
            read(trial)
                .ok()
                .flatten()
                .is_some_and(|now| now.launch.words() == wanted && now.start.words.len() + 1 == found.start.words.len())
        };
        // The files as they are, then with a copy of ours of what a package owns.
        let mut bases = vec![files.clone()];
        for name in found.command.service.variables.keys().map(Some).chain([None]) {
            let mut copy = files.clone();
            let copied = match name {
                Some(name) => edit::editable(&mut copy, spot, name).is_ok(),
                None => edit::editable_line(&mut copy, spot).is_ok(),
            };
            bases.extend((copied && copy.edits() != files.edits()).then_some(copy));
        }
        let blanks = old.get(index).map_or(0, |word| word.matches(is_space).count());
        let cut = |base: &Overlay<'a>, previous: &str| {
            read(base).ok()??.launch.files.iter().rev().find_map(|LaunchFile { path, role }| {
                let is_unit = ["unit", "dropIn"].contains(role);
                let text = base.read_text(path).ok()?.filter(|_| edit::may_edit(base, path, is_unit) == Ok(true))?;
                let cuts = cuts(&text, head(Some(index)), previous, blanks);
                first_that_works(base, path, cuts.into_iter().map(|cut| (cut, String::new())), &check)
            })
        };
        // The flag's own text goes rather than the variable that brings it, which others may use later.
        let by_its_name = |base| head(Some(index)).starts_with("--").then(|| cut(base, "")).flatten();
        let edited = bases.iter().find_map(|base| by_its_name(base).or_else(|| cut(base, head(index.checked_sub(1)))));
        *files = edited.ok_or_else(|| unreachable(&found, "removes", head(Some(index))))?;
        Ok(())
    }
}
