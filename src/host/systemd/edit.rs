//! Adds, replaces and removes one of the kubelet's arguments, with the smallest edit that works.
//! Each attempt is read back by systemd's rules and kept only if it gives exactly the argv wanted.

use std::ops::Range;

use super::UNIT;
use super::command::{Command, Part};
use super::service::Variable;
use super::words::{self, backslashed, escape_for_unit, is_space};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{OWN_FILE_HEADER, Source};
use crate::refusal::{Refusal, refusal};

/// Named to sort last, since the last drop-in wins.
const OWN_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-nodeconfig.conf";
const OWN_ENVIRONMENT: &str = "/etc/nodeconfig/kubelet.env";
const SHELL_SPECIAL: &str = "\"\\`$";

fn read(files: &Overlay) -> Result<Command, Refusal> {
    Command::read(files)?.ok_or_else(|| refusal!("{UNIT} has gone; check the node"))
}

fn text_of(files: &Overlay, path: &str) -> Result<String, Refusal> {
    Ok(files.read_text(path)?.unwrap_or_default())
}

pub fn add(
    files: &mut Overlay,
    word: &str,
    not_before: usize,
    supersedes: Option<Range<usize>>,
) -> Result<(), Refusal> {
    let command = read(files)?;
    let slots = slots(files, &command, not_before)?;
    if let Some(old) = supersedes
        && slots.first().is_none_or(|(part, _)| part.positions().contains(&old.start))
    {
        for index in old.clone().skip(1).rev() {
            replace(files, index, None)?;
        }
        return replace(files, old.start, Some(word));
    }
    let with_word_at = |position: usize| {
        let mut argv = command.argv();
        argv.insert(position.min(argv.len()), word.to_owned());
        argv
    };
    for (part, name) in slots {
        let end = command.value(name).trim_end_matches(is_space).len();
        let new = format!("{}{}", if end == 0 { "" } else { " " }, words::for_variable(word));
        let mut trial = files.clone();
        if edit_variable(&mut trial, name, end..end, &new, &with_word_at(part.positions().end)).is_ok() {
            *files = trial;
            return Ok(());
        }
    }
    edit_line(files, &with_word_at(usize::MAX), |command, _| {
        let line = &command.exec.directive;
        let end = line.in_file(&(0..line.value.len())).end;
        (end..end, format!(" {}", words::for_command(word, command.expands)))
    })
}

/// The variables that could take one more flag, the best first.
fn slots<'a>(files: &Overlay, command: &'a Command, not_before: usize) -> Result<Vec<(&'a Part, &'a str)>, Refusal> {
    let flags = CommandLine::parse(&command.argv()).flags;
    let starts_flag = |position| flags.iter().any(|flag| flag.words.start == position);
    let splits_flag = |position| flags.iter().any(|flag| flag.words.start < position && position < flag.words.end);
    let mut ranked = Vec::new();
    for (part, name) in command.variables() {
        let Range { start, end } = part.positions();
        if end < not_before || splits_flag(end) || start < end && !starts_flag(start) {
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

pub fn replace(files: &mut Overlay, index: usize, word: Option<&str>) -> Result<(), Refusal> {
    let command = read(files)?;
    let found = command.parts.iter().enumerate().find(|(_, part)| part.positions().contains(&index));
    let Some((part_index, part)) = found else { return Ok(()) };
    let mut wanted = command.argv();
    wanted.splice(index..=index, word.map(str::to_owned));

    if let (Some(name), Some(old)) = (&part.variable, part.words.get(index - part.first)) {
        let (range, new) = match word {
            Some(word) => (old.range.clone(), words::for_variable(word)),
            None => (with_a_blank(command.value(name), old.range.clone()), String::new()),
        };
        return edit_variable(files, name, range, &new, &wanted);
    }
    edit_line(files, &wanted, |command, text| {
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
fn with_its_gap(text: &str, word: Range<usize>) -> Range<usize> {
    let before = text.get(..word.start).unwrap_or_default().trim_end_matches([' ', '\t']);
    let continued = before.trim_end_matches(['\r', '\n']).strip_suffix('\\');
    let is_comment = |text: &&str| text.lines().last().is_some_and(|line| line.trim_start().starts_with(['#', ';']));
    let before = continued.filter(|text| !is_comment(text)).map_or(before, |text| text.trim_end_matches([' ', '\t']));
    before.len()..word.end
}

fn may_edit(files: &Overlay, path: &str, is_unit: bool) -> Result<bool, Refusal> {
    // Outside /etc, a unit belongs to a package even where it is not under /usr.
    Ok(files::may_edit(files, path)? && (!is_unit || files.resolve(path)?.starts_with("/etc/")))
}

/// Applies the first of the `edits` to `path` that gives the kubelet the `wanted` arguments.
fn first_that_works(
    files: &mut Overlay,
    source: &Source,
    edits: impl IntoIterator<Item = (Range<usize>, String)>,
    wanted: &[String],
) -> Result<(), Refusal> {
    let path = source.file.as_deref().unwrap_or_default();
    let text = text_of(files, path)?;
    let others = |command: &Command| -> Vec<(String, String)> {
        let rest = command.service.variables.iter().filter(|(name, _)| Some(*name) != source.variable.as_ref());
        rest.map(|(name, variable)| (name.clone(), variable.value.clone())).collect()
    };
    let before = others(&read(files)?);
    for (range, new) in edits {
        let (Some(head), Some(tail)) = (text.get(..range.start), text.get(range.end..)) else { continue };
        let mut trial = files.clone();
        trial.write(path, [head, &new, tail].concat())?;
        if read(&trial).is_ok_and(|command| command.argv() == wanted && others(&command) == before) {
            *files = trial;
            return Ok(());
        }
    }
    Err(refusal!(
        "{source}: no edit there gives the kubelet exactly the arguments wanted; check for a drop-in \
         that sorts after {OWN_DROP_IN}, or a variable that ExecStart= uses twice"
    ))
}

fn append_own(files: &mut Overlay, path: &str, start: &str, lines: &str) -> Result<(), Refusal> {
    if !files::may_edit(files, path)? {
        return Err(refusal!("{path}: is a link into a directory that nodeconfig never edits; remove the link"));
    }
    let old = files.read_text(path)?.unwrap_or_else(|| format!("{OWN_FILE_HEADER}{start}"));
    files.write(path, format!("{}\n{lines}\n", old.trim_end()))
}

fn append_to_drop_in(files: &mut Overlay, lines: &str) -> Result<(), Refusal> {
    append_own(files, OWN_DROP_IN, "[Service]", lines)
}

fn restates(source: &Source) -> String {
    let place = crate::text::one_line(&source.to_string(), 500);
    format!("# Restates {place}, and is derived again when that changes.")
}

fn outranked(source: &Source) -> Refusal {
    refusal!("{source}: cannot be edited, and overrides {OWN_DROP_IN}; rename it so that it sorts first")
}

/// Edits `ExecStart=` where it stands, or a copy of it in our drop-in.
fn edit_line(
    files: &mut Overlay,
    wanted: &[String],
    edit: impl Fn(&Command, &str) -> (Range<usize>, String),
) -> Result<(), Refusal> {
    let mut command = read(files)?;
    if !may_edit(files, &command.exec.path, true)? {
        let (note, line) = (restates(&command.exec.source()), &command.exec.directive.value);
        append_to_drop_in(files, &format!("{note}\n#   ExecStart={line}\nExecStart=\nExecStart={line}"))?;
        command = read(files)?;
        if !may_edit(files, &command.exec.path, true)? {
            return Err(outranked(&command.exec.source()));
        }
    }
    let edit = edit(&command, &text_of(files, &command.exec.path)?);
    first_that_works(files, &command.exec.source(), [edit], wanted)
}

/// A variable's definition where it may be edited: its own, or a copy in a file of ours.
fn editable(files: &mut Overlay, name: &str) -> Result<Variable, Refusal> {
    let command = read(files)?;
    match command.service.variables.get(name) {
        Some(variable) if may_edit(files, &variable.path, variable.in_unit)? => return Ok(variable.clone()),
        Some(Variable { value, path, line, in_unit: true, .. }) => {
            let note = restates(&Source::line(path, *line));
            append_to_drop_in(files, &format!("{note}\nEnvironment=\"{name}={}\"", escape_for_unit(value)))?;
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
                append_to_drop_in(files, &format!("EnvironmentFile=-{OWN_ENVIRONMENT}"))?;
            }
        }
        None => append_to_drop_in(files, &format!("Environment=\"{name}=\""))?,
    }
    match read(files)?.service.variables.remove(name) {
        Some(variable) if may_edit(files, &variable.path, variable.in_unit)? => Ok(variable),
        Some(variable) => Err(outranked(&Source::line(&variable.path, variable.line))),
        None => Err(refusal!("the unit unsets ${name} after {OWN_DROP_IN} sets it")),
    }
}

/// Replaces `range` of a variable's value by `new`.
fn edit_variable(
    files: &mut Overlay,
    name: &str,
    range: Range<usize>,
    new: &str,
    wanted: &[String],
) -> Result<(), Refusal> {
    const MAX_TRIES: usize = 16;
    let Variable { value, path, line, range: place, in_unit } = editable(files, name)?;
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
    let mut spots: Vec<Range<usize>> = Vec::new();
    if old.is_empty() {
        let inside = written.get(..written.len() - usize::from(quoted)).unwrap_or_default();
        spots.extend([inside.trim_end_matches(' ').len(), written.len()].map(|end| end..end));
    } else {
        for old in [spell(old), old.to_owned(), spell(old.trim())] {
            spots.extend(written.match_indices(&old).take(MAX_TRIES).map(|(at, _)| at..at + old.len()));
        }
    }
    let small = spots.into_iter().filter(|_| keeps_form);
    let small = small.map(|spot| (place.start + spot.start..place.start + spot.end, spell(new)));
    let rewritten = match in_unit {
        true => format!("\"{name}={}\"", escape_for_unit(&whole)),
        false => format!("\"{}\"", backslashed(&whole, SHELL_SPECIAL)),
    };
    let source = Source { variable: Some(name.to_owned()), ..Source::line(&path, line) };
    first_that_works(files, &source, small.chain([(place.clone(), rewritten)]), wanted)
}
