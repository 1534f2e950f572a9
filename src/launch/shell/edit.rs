//! Edits the command that a shell runs. An edit is tried wherever it might belong, and kept only if the text then gives
//! exactly the arguments wanted. Positions are among the arguments of the program that the shell starts.

use std::ops::Range;

use super::words::{UNKNOWN, quote};
use super::{Reading, read};
use crate::error::{Error, Result, refusal};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::launch::still;
use crate::launch::systemd::words::{backslashed, is_space};
use crate::launch::systemd::{self, Command, Spot, edit};
use crate::text::line_ending;

const MAX_TRIES: usize = 400;

type Check<'a> = &'a dyn Fn(&Overlay) -> bool;

fn arguments(reading: &Reading) -> &[String] {
    reading.start.words.get(1..).unwrap_or_default()
}

fn arguments_in(files: &Overlay, spot: &Spot) -> Option<Vec<String>> {
    Some(arguments(&read(files, &spot.read(files).ok()?).ok()??).to_vec())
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
    check: Check,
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

fn unreachable(reading: &Reading, verb: &str, word: &str) -> Error {
    refusal!(
        "{}: no edit that nodeconfig may make {verb} {} there; change it yourself, or have the kubelet's command end in \
         $KUBELET_EXTRA_ARGS",
        reading.start.source,
        word.split('=').next().unwrap_or_default()
    )
}

/// Where a word could end in `text`, from its end on, after a token that holds `part`.
fn places<'a>(text: &'a str, part: &'a str) -> impl Iterator<Item = usize> + 'a {
    let holds_it = move |token: &Range<usize>| text.get(token.clone()).is_some_and(|it| it.contains(part));
    tokens(text).into_iter().rev().filter(holds_it).flat_map(|token| endings(text, &token))
}

fn in_the_unit<'a>(files: &Overlay<'a>, spot: &Spot, after: &str, word: &str, check: Check) -> Option<Overlay<'a>> {
    let mut copy = files.clone();
    let line = edit::editable_line(&mut copy, spot).ok()?;
    let escaped = backslashed(&format!(" {}", quote(word)), "\\\"'").replace('%', "%%");
    let escaped = escaped.replace('$', if line.expands { "$$" } else { "$" });
    let (text, whole) =
        (copy.read_text(&line.exec.path).ok()??, line.parts.first()?.range.start..=line.parts.last()?.range.end);
    let edits = places(&text, after).filter(|end| whole.contains(end)).map(|end| (end..end, escaped.clone()));
    first_that_works(&copy, &line.exec.path, edits, check)
}

/// In a file that the script reads, or in the script itself. Within quotes a word needs none of its own.
fn in_a_file<'a>(files: &Overlay<'a>, reading: &Reading, after: &str, word: &str, check: Check) -> Option<Overlay<'a>> {
    reading.files.iter().rev().filter(|path| files::may_edit(files, path) == Ok(true)).find_map(|path| {
        let text = files.read_text(path).ok()??;
        // Other programs may take a file that has a flag on each line line by line.
        let gap = if text.lines().all(|line| line.starts_with('-')) { line_ending(&text) } else { " " };
        let spellings = [format!("{gap}{}", quote(word)), format!("{gap}{word}"), word.to_owned()];
        let edits = places(&text, after).flat_map(|end| spellings.clone().map(|new| (end..end, new)));
        first_that_works(files, path, edits, check)
    })
}

/// Adds a flag at or after `not_before`, for a kubelet whose arguments begin at `first`.
pub fn add(
    files: &mut Overlay,
    command: &Command,
    reading: &Reading,
    first: usize,
    word: &str,
    not_before: usize,
) -> Result<()> {
    let old = arguments(reading);
    let check = |trial: &Overlay| {
        let Some(new) = arguments_in(trial, &command.spot) else { return false };
        let is_at = |at: usize| {
            new.get(at).is_some_and(|it| it == word)
                && new.get(..at) == old.get(..at)
                && new.get(at + 1..) == old.get(at..)
        };
        let flags = CommandLine::parse(new.get(first..).unwrap_or_default()).flags;
        flags.iter().map(|flag| first + flag.words.start).any(|at| at >= not_before && is_at(at))
    };
    let attempt = |edit: &dyn Fn(&mut Overlay) -> Result<()>| {
        let mut trial = files.clone();
        (edit(&mut trial).is_ok() && check(&trial)).then_some(trial)
    };
    let through_variable =
        |name: &String| attempt(&|trial| edit::extend_variable(trial, command, name, word, &|trial, _| check(trial)));
    let in_the_text = || match reading.start.end {
        Some(end) => {
            let path = reading.start.source.file.as_deref().filter(|path| files::may_edit(files, path) == Ok(true))?;
            first_that_works(files, path, [(end..end, format!(" {}", quote(word)))].into_iter(), &check)
        }
        None => in_the_unit(files, &command.spot, "", word, &check),
    };
    let variables = reading.used.iter().rev().filter(|name| systemd::is_variable_name(name));
    let (extra, others): (Vec<_>, Vec<_>) = variables.partition(|name| name.contains("EXTRA"));
    *files = (extra.into_iter().find_map(through_variable))
        .or_else(|| attempt(&|trial| edit::add(trial, command, 0, word, command.argv().len(), None)))
        .or_else(in_the_text)
        .or_else(|| others.into_iter().find_map(through_variable))
        .or_else(|| in_a_file(files, reading, "", word, &check))
        .ok_or_else(|| unreachable(reading, "adds", word))?;
    Ok(())
}

pub fn insert_after(files: &mut Overlay, command: &Command, index: usize, word: &str) -> Result<()> {
    let reading = still(read(files, command))?;
    let mut wanted = arguments(&reading).to_vec();
    let after = wanted.get(index).cloned().unwrap_or_default();
    wanted.insert(wanted.len().min(index + 1), word.to_owned());
    let check = |trial: &Overlay| arguments_in(trial, &command.spot).is_some_and(|new| new == wanted);
    *files = in_a_file(files, &reading, &after, word, &check)
        .or_else(|| in_the_unit(files, &command.spot, &after, word, &check))
        .ok_or_else(|| unreachable(&reading, "adds", word))?;
    Ok(())
}

pub fn remove<'a>(files: &mut Overlay<'a>, spot: &Spot, index: usize) -> Result<()> {
    let command = spot.read(files)?;
    let reading = still(read(files, &command))?;
    let old = arguments(&reading);
    let head = |index: Option<usize>| {
        let word = index.and_then(|index| old.get(index)?.split(['=', ' ']).next()).unwrap_or_default();
        word.split(UNKNOWN).next().unwrap_or_default()
    };
    let mut wanted = old.to_vec();
    wanted.drain(index.min(old.len())..old.len().min(index + 1));
    let check = |trial: &Overlay| arguments_in(trial, spot).is_some_and(|new| new == wanted);
    // The files as they are, then with a copy of ours of what a package owns.
    let mut bases = vec![files.clone()];
    for name in command.service.variables.keys().map(Some).chain([None]) {
        let mut copy = files.clone();
        let copied = match name {
            Some(name) => edit::editable(&mut copy, spot, name).is_ok(),
            None => edit::editable_line(&mut copy, spot).is_ok(),
        };
        bases.extend((copied && copy.edits() != files.edits()).then_some(copy));
    }
    let blanks = old.get(index).map_or(0, |word| word.matches(is_space).count());
    let cut = |base: &Overlay<'a>, previous: &str| {
        let own = spot.read(base).ok()?.service.files.into_iter().map(|it| (it.path, it.role != "environment"));
        own.chain(reading.files.iter().map(|path| (path.clone(), false))).rev().find_map(|(path, is_unit)| {
            let text = base.read_text(&path).ok()?.filter(|_| edit::may_edit(base, &path, is_unit) == Ok(true))?;
            let cuts = cuts(&text, head(Some(index)), previous, blanks);
            first_that_works(base, &path, cuts.into_iter().map(|cut| (cut, String::new())), &check)
        })
    };
    // The flag's own text goes rather than the variable that brings it, which others may use later.
    let by_its_name = |base| head(Some(index)).starts_with("--").then(|| cut(base, "")).flatten();
    let edited = bases.iter().find_map(|base| by_its_name(base).or_else(|| cut(base, head(index.checked_sub(1)))));
    *files = edited.ok_or_else(|| unreachable(&reading, "removes", head(Some(index))))?;
    Ok(())
}
