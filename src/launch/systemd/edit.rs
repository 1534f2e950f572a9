//! Adds, replaces and removes one argument on a unit's command line, with the smallest edit that works.
//! Each attempt is read back by systemd's rules and kept only if it gives exactly the arguments wanted.

use std::ops::Range;

use super::command::{Command, Part, Spot};
use super::service::Variable;
use super::words::{self, backslashed, escape_for_unit, is_space};
use crate::error::{Error, Result, refusal};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{OWN_FILE_HEADER, Source};

const OWN_ENVIRONMENT: &str = "/etc/nodeconfig/kubelet.env";
const SHELL_SPECIAL: &str = "\"\\`$";

/// Whether the files, and the command that they give, are as an edit was to leave them.
pub type Check<'a> = &'a dyn Fn(&Overlay, &Command) -> bool;

fn text_of(files: &Overlay, path: &str) -> Result<String> {
    Ok(files.read_text(path)?.unwrap_or_default())
}

/// Named to sort last, since the last drop-in wins.
fn own_drop_in(spot: &Spot) -> String {
    format!("/etc/systemd/system/{}.d/zz-nodeconfig.conf", spot.unit)
}

/// As `Launcher::add`, for a kubelet whose arguments begin after `skip` others.
pub fn add(
    files: &mut Overlay,
    command: &Command,
    skip: usize,
    word: &str,
    not_before: usize,
    supersedes: Option<Range<usize>>,
) -> Result<()> {
    let (spot, slots) = (&command.spot, slots(files, command, skip, not_before)?);
    if let Some(old) = supersedes.map(|old| old.start + skip..old.end + skip)
        && command
            .variables()
            .all(|(part, name)| !part.positions().contains(&old.start) || !is_rewritten(files, command, name))
        && slots.first().is_none_or(|(part, _)| part.positions().contains(&old.start))
    {
        for index in old.clone().skip(1).rev() {
            replace(files, spot, index, None)?;
        }
        return replace(files, spot, old.start, Some(word));
    }
    for (part, name) in slots {
        let (mut trial, wanted) = (files.clone(), with_word_at(command, part.positions().end, word));
        let check = |_: &Overlay, now: &Command| now.argv() == wanted;
        if extend_variable(&mut trial, command, name, &words::for_variable(word), &check).is_ok() {
            *files = trial;
            return Ok(());
        }
    }
    edit_line(files, spot, &with_word_at(command, usize::MAX, word), |command, _| {
        let line = &command.exec.directive;
        let end = line.in_file(&(0..line.value.len())).end;
        (end..end, format!(" {}", words::for_command(word, command.expands)))
    })
}

/// Puts `word` on the line itself, right after the argument at `index`.
pub fn insert_after(files: &mut Overlay, command: &Command, index: usize, word: &str) -> Result<()> {
    edit_line(files, &command.spot, &with_word_at(command, index + 1, word), |command, _| {
        let end = command.parts.iter().find(|part| part.positions().contains(&index)).map_or(0, |part| part.range.end);
        (end..end, format!(" {}", words::for_command(word, command.expands)))
    })
}

pub fn extend_variable(files: &mut Overlay, command: &Command, name: &str, text: &str, check: Check) -> Result<()> {
    let end = command.value(name).trim_end_matches(is_space).len();
    edit_variable(files, &command.spot, name, end..end, &format!("{}{text}", if end == 0 { "" } else { " " }), check)
}

/// A copy of such a variable would hide what its writer gives the next time, so a flag rather goes after it.
fn is_rewritten(files: &Overlay, command: &Command, name: &str) -> bool {
    command.service.variables.get(name).is_some_and(|variable| files.is_closed(&variable.path))
}

fn with_word_at(command: &Command, position: usize, word: &str) -> Vec<String> {
    let mut argv = command.argv();
    argv.insert(position.min(argv.len()), word.to_owned());
    argv
}

/// The variables that could take one more flag, the best first.
fn slots<'a>(
    files: &Overlay,
    command: &'a Command,
    skip: usize,
    not_before: usize,
) -> Result<Vec<(&'a Part, &'a str)>> {
    let flags = CommandLine::parse(command.argv().get(skip..).unwrap_or_default()).flags;
    let starts_flag = |position| flags.iter().any(|flag| flag.words.start == position);
    let splits_flag = |position| flags.iter().any(|flag| flag.words.start < position && position < flag.words.end);
    let mut ranked = Vec::new();
    for (part, name) in command.variables().filter(|(part, _)| part.first >= skip) {
        let (start, end) = (part.first - skip, part.positions().end - skip);
        if is_rewritten(files, command, name)
            || end < not_before
            || splits_flag(end)
            || start < end && !starts_flag(start)
        {
            continue;
        }
        let rank = match command.service.variables.get(name) {
            Some(variable) if !may_edit(files, &variable.path, variable.in_unit)? => 0,
            // Distributions leave a variable of this name for the administrator.
            _ if name.contains("EXTRA") => 3,
            None => 2,
            Some(_) => 1,
        };
        ranked.push((rank, (part, name)));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().rev().map(|(_, slot)| slot).collect())
}

pub fn replace(files: &mut Overlay, spot: &Spot, index: usize, word: Option<&str>) -> Result<()> {
    let command = spot.read(files)?;
    let found = command.parts.iter().enumerate().find(|(_, part)| part.positions().contains(&index));
    let Some((part_index, part)) = found else { return Ok(()) };
    let mut wanted = command.argv();
    wanted.splice(index..=index, word.map(str::to_owned));

    if let (Some(name), Some(old)) = (&part.variable, part.words.get(index - part.first)) {
        let (range, new) = match word {
            Some(word) => (old.range.clone(), words::for_variable(word)),
            None => (with_a_blank(command.value(name), old.range.clone()), String::new()),
        };
        return edit_variable(files, spot, name, range, &new, &|_, now| now.argv() == wanted);
    }
    edit_line(files, spot, &wanted, |command, text| {
        let range = command.parts.get(part_index).map(|part| part.range.clone()).unwrap_or_default();
        match word {
            Some(word) => (range, words::for_command(word, command.expands)),
            None => (with_its_gap(text, range), String::new()),
        }
    })
}

/// A word's range with one of the blanks beside it.
fn with_a_blank(value: &str, word: Range<usize>) -> Range<usize> {
    let is_blank = |at: usize| matches!(value.as_bytes().get(at), Some(b' ' | b'\t'));
    match word.start.checked_sub(1).filter(|before| is_blank(*before)) {
        Some(before) => before..word.end,
        None => word.start..word.end + usize::from(is_blank(word.end)),
    }
}

/// A word's range with the blanks before it, and the line break too if it begins a continued line.
pub fn with_its_gap(text: &str, word: Range<usize>) -> Range<usize> {
    let before = text.get(..word.start).unwrap_or_default().trim_end_matches([' ', '\t']);
    let continued = before.trim_end_matches(['\r', '\n']).strip_suffix('\\');
    let is_comment = |text: &&str| text.lines().last().is_some_and(|line| line.trim_start().starts_with(['#', ';']));
    let before = continued.filter(|text| !is_comment(text)).map_or(before, |text| text.trim_end_matches([' ', '\t']));
    before.len()..word.end
}

pub fn may_edit(files: &Overlay, path: &str, is_unit: bool) -> Result<bool> {
    // Outside /etc, a unit belongs to a package even where it is not under /usr.
    Ok(files::may_edit(files, path)? && (!is_unit || files.resolve(path)?.starts_with("/etc/")))
}

/// Applies the first of the `edits` to the source's file that passes the check.
fn first_that_works(
    files: &mut Overlay,
    spot: &Spot,
    source: &Source,
    edits: impl IntoIterator<Item = (Range<usize>, String)>,
    check: Check,
) -> Result<()> {
    let path = source.file.as_deref().unwrap_or_default();
    let text = text_of(files, path)?;
    let others = |command: &Command| -> Vec<(String, String)> {
        let rest = command.service.variables.iter().filter(|(name, _)| Some(*name) != source.variable.as_ref());
        rest.map(|(name, variable)| (name.clone(), variable.value.clone())).collect()
    };
    let before = others(&spot.read(files)?);
    for (range, new) in edits {
        let (Some(head), Some(tail)) = (text.get(..range.start), text.get(range.end..)) else { continue };
        let mut trial = files.clone();
        trial.write(path, [head, &new, tail].concat())?;
        if spot.read(&trial).is_ok_and(|command| check(&trial, &command) && others(&command) == before) {
            *files = trial;
            return Ok(());
        }
    }
    Err(refusal!(
        "{source}: no edit there gives the kubelet exactly the arguments wanted; check for a drop-in \
         that sorts after {}, or a variable that ExecStart= uses twice",
        own_drop_in(spot)
    ))
}

pub(super) fn append_own(files: &mut Overlay, path: &str, start: &str, lines: &str) -> Result<()> {
    if !files::may_edit(files, path)? {
        return Err(refusal!("{path}: is a link into a directory that nodeconfig never edits; remove the link"));
    }
    let old = files.read_text(path)?.unwrap_or_else(|| format!("{OWN_FILE_HEADER}{start}"));
    files.write(path, format!("{}\n{lines}\n", old.trim_end()))
}

fn append_to_drop_in(files: &mut Overlay, spot: &Spot, lines: &str) -> Result<()> {
    append_own(files, &own_drop_in(spot), "[Service]", lines)
}

fn restates(source: &Source) -> String {
    let place = crate::text::one_line(&source.to_string(), 500);
    format!("# Restates {place}, and is derived again when that changes.")
}

fn outranked(spot: &Spot, source: &Source) -> Error {
    refusal!("{source}: cannot be edited, and overrides {}; rename it so that it sorts first", own_drop_in(spot))
}

/// The command where it may be edited: where it stands, or a copy of it in our drop-in.
pub fn editable_line(files: &mut Overlay, spot: &Spot) -> Result<Command> {
    let (command, key) = (spot.read(files)?, spot.key());
    if may_edit(files, &command.exec.path, true)? {
        return Ok(command);
    }
    let (note, line) = (restates(&command.exec.source()), &command.exec.directive.value);
    let all: String = command.service.list(key).iter().map(|it| format!("\n{key}={}", it.directive.value)).collect();
    append_to_drop_in(files, spot, &format!("{note}\n#   {key}={line}\n{key}={all}"))?;
    let copy = spot.read(files)?;
    match may_edit(files, &copy.exec.path, true)? && copy.service.list(key).len() == command.service.list(key).len() {
        true => Ok(copy),
        false => Err(outranked(spot, &copy.exec.source())),
    }
}

fn edit_line(
    files: &mut Overlay,
    spot: &Spot,
    wanted: &[String],
    edit: impl Fn(&Command, &str) -> (Range<usize>, String),
) -> Result<()> {
    let command = editable_line(files, spot)?;
    let edit = edit(&command, &text_of(files, &command.exec.path)?);
    first_that_works(files, spot, &command.exec.source(), [edit], &|_, now| now.argv() == wanted)
}

/// A variable's definition where it may be edited: its own, or a copy in a file of ours.
pub fn editable(files: &mut Overlay, spot: &Spot, name: &str) -> Result<Variable> {
    let command = spot.read(files)?;
    match command.service.variables.get(name) {
        Some(variable) if may_edit(files, &variable.path, variable.in_unit)? => return Ok(variable.clone()),
        Some(Variable { value, path, line, in_unit: true, .. }) => {
            let note = restates(&Source::line(path, *line));
            append_to_drop_in(files, spot, &format!("{note}\nEnvironment=\"{name}={}\"", escape_for_unit(value)))?;
        }
        // Only a later environment file beats an environment file.
        Some(Variable { value, path, line, .. }) => {
            let note = restates(&Source::line(path, *line));
            append_own(
                files,
                OWN_ENVIRONMENT,
                "",
                &format!("{note}\n{name}=\"{}\"", backslashed(value, SHELL_SPECIAL)),
            )?;
            if command.service.files.iter().all(|file| file.path != OWN_ENVIRONMENT) {
                append_to_drop_in(files, spot, &format!("EnvironmentFile=-{OWN_ENVIRONMENT}"))?;
            }
        }
        None => append_to_drop_in(files, spot, &format!("Environment=\"{name}=\""))?,
    }
    match spot.read(files)?.service.variables.remove(name) {
        Some(variable) if may_edit(files, &variable.path, variable.in_unit)? => Ok(variable),
        Some(variable) => Err(outranked(spot, &Source::line(&variable.path, variable.line))),
        None => Err(refusal!("the unit unsets ${name} after {} sets it", own_drop_in(spot))),
    }
}

/// Replaces `range` of a variable's value by `new`.
fn edit_variable(
    files: &mut Overlay,
    spot: &Spot,
    name: &str,
    range: Range<usize>,
    new: &str,
    check: Check,
) -> Result<()> {
    const MAX_TRIES: usize = 16;
    let Variable { value, path, line, range: place, in_unit } = editable(files, spot, name)?;
    let text = text_of(files, &path)?;
    let written = text.get(place.clone()).unwrap_or_default();
    let part = |range: Range<usize>| value.get(range).unwrap_or_default();
    let old = part(range.clone());
    let whole = [part(0..range.start), new, part(range.end..value.len())].concat();

    // Shell scripts source these files too, so a value that gains a space also gains quotes.
    let quoted = written.ends_with(['"', '\'']);
    let keeps_form = quoted || in_unit || written.contains(' ') || !whole.contains(' ');
    let spell = |text: &str| match in_unit {
        true => escape_for_unit(text),
        false if written.starts_with('\'') => text.to_owned(),
        false if quoted => backslashed(text, SHELL_SPECIAL),
        false => backslashed(text, "\\"),
    };
    let mut places: Vec<Range<usize>> = Vec::new();
    if old.is_empty() {
        let inside = written.get(..written.len() - usize::from(quoted)).unwrap_or_default();
        places.extend([inside.trim_end_matches(' ').len(), written.len()].map(|end| end..end));
    } else {
        for old in [spell(old), old.to_owned(), spell(old.trim())] {
            places.extend(written.match_indices(&old).take(MAX_TRIES).map(|(at, _)| at..at + old.len()));
        }
    }
    let small = places.into_iter().filter(|_| keeps_form);
    let small = small.map(|at| (place.start + at.start..place.start + at.end, spell(new)));
    let rewritten = match in_unit {
        true => format!("\"{name}={}\"", escape_for_unit(&whole)),
        false => format!("\"{}\"", backslashed(&whole, SHELL_SPECIAL)),
    };
    let source = Source { variable: Some(name.to_owned()), ..Source::line(&path, line) };
    first_that_works(files, spot, &source, small.chain([(place.clone(), rewritten)]), check)
}
