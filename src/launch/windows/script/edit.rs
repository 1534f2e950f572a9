//! Changes one flag where a start script takes it from. The edits that a person might make are tried in turn, and the
//! first is kept with which the script gives exactly the arguments wanted.

use std::ops::Range;

use super::attempts::{self, Action};
use super::source::{Language, Source, is_signed};
use super::text::Origin;
use super::{Reading, place, strings};
use crate::error::{Result, refusal};
use crate::files::{self, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::launch::windows::list::{Syntax, is_plain};

/// How many of the last arguments a new one is tried after.
const MAX_NEIGHBOURS: usize = 12;

#[derive(Clone)]
pub enum Change<'a> {
    /// Puts a word, or nothing, in the place of these.
    Replace(Range<usize>, Option<&'a str>),
    /// Adds a word anywhere from this position on.
    Add(&'a str, usize),
}

/// `read` follows the script anew.
pub fn edit(
    files: &mut Overlay,
    reading: &Reading,
    change: &Change,
    read: &dyn Fn(&Overlay) -> Option<Reading>,
) -> Result<()> {
    let (word, places) = match change {
        Change::Replace(at, word) => {
            (*word, Vec::from_iter(reading.words.get(at.start).map(|it| (it.at, Action::Replace(at.len(), *word)))))
        }
        Change::Add(word, _) => {
            (Some(*word), neighbours(reading).into_iter().map(|at| (at, Action::Follow(word))).collect())
        }
    };
    let flag = word.map(str::to_owned).or_else(|| match change {
        Change::Replace(at, _) => strings(&reading.words).get(at.start).cloned(),
        Change::Add(..) => None,
    });
    let flag = flag.as_deref().and_then(|word| word.split('=').next()).unwrap_or_default();
    // A value that the script might take for code must leave it doing just what it does with a harmless one.
    let harmless = word.filter(|word| !is_plain(word)).map(|_| {
        let (mut trial, word) = (files.clone(), format!("{flag}=x"));
        let change = match change {
            Change::Replace(at, _) => Change::Replace(at.clone(), Some(&word)),
            Change::Add(_, first) => Change::Add(&word, *first),
        };
        edit(&mut trial, reading, &change, read).map(|()| read(&trial).map(|it| it.trace()))
    });
    let trace = harmless.transpose()?.flatten();
    let mut obstacle = None;
    for (at, action) in &places {
        let Some(source) = reading.findings.sources.get(at.source) else { continue };
        if !files::may_edit(files, &source.file.path)? {
            continue;
        }
        let texts = match allowed(source, at.offset, *action, flag) {
            Ok(texts) => texts,
            Err(cause) => {
                obstacle.get_or_insert(cause);
                continue;
            }
        };
        for text in texts {
            let mut trial = files.clone();
            let Some(bytes) = source.with_text(&text) else { continue };
            trial.put(&source.file.path, Some(bytes))?;
            if read(&trial)
                .is_some_and(|new| is_made(change, reading, &new) && trace.is_none_or(|it| it == new.trace()))
            {
                *files = trial;
                return Ok(());
            }
        }
    }
    let at = place(&reading.findings, places.first().map(|(at, _)| *at).unwrap_or_default());
    Err(obstacle.unwrap_or_else(|| match trace {
        Some(_) => refusal!(
            "{at}: the start script might take this value of {flag} for code; set it under config, or change it there"
        ),
        None => refusal!(
            "{at}: no edit that nodeconfig may make has the start script give {flag} as wanted; change it there"
        ),
    }))
}

/// The places that a new word may follow, the best first: a file that is made to hold flags, then the script from its end.
fn neighbours(reading: &Reading) -> Vec<Origin> {
    let sources = &reading.findings.sources;
    let is_a_list = |source: &Source| {
        source.language == Language::Data
            && Syntax::of_data_file(&source.file.path).is_some_and(|it| it.parse(&source.text).is_ok())
    };
    let lists =
        sources.iter().enumerate().filter(|(_, it)| is_a_list(it)).map(|(source, _)| Origin { source, offset: 0 });
    let start = reading.findings.starts.first();
    let words = start.into_iter().flat_map(|start| &start.words).rev().map(|word| word.at);
    let mut words: Vec<Origin> =
        words.filter(|at| !sources.get(at.source).is_some_and(is_a_list)).take(MAX_NEIGHBOURS).collect();
    words.sort_by_key(|at| sources.get(at.source).is_none_or(|it| it.language != Language::Data));
    let program = start.and_then(|start| start.program.last()).map(|last| last.at);
    lists.chain(words).chain(program).chain(start.map(|start| start.at)).collect()
}

fn is_made(change: &Change, old: &Reading, new: &Reading) -> bool {
    let (mut wanted, found) = (strings(&old.words), strings(&new.words));
    let (at, word) = match change {
        Change::Replace(at, word) => (at.clone(), *word),
        Change::Add(word, first) => {
            let line = CommandLine::parse(&found);
            let mut own = line
                .flags
                .iter()
                .filter(|it| it.words.len() == 1 && found.get(it.words.start).is_some_and(|it| it == word));
            let Some(flag) = own.rfind(|it| it.words.start >= *first && it.words.start <= wanted.len()) else {
                return false;
            };
            (flag.words.start..flag.words.start, Some(*word))
        }
    };
    wanted.splice(at, word.map(str::to_owned));
    let program = |reading: &Reading| reading.findings.starts.first().map(|start| start.program.clone());
    wanted == found && old.hidden.keys().eq(new.hidden.keys()) && program(old) == program(new)
}

/// The source's text after each edit that might do, unless none may be made.
fn allowed(source: &Source, offset: usize, action: Action, flag: &str) -> Result<Vec<String>> {
    let (path, text) = (&source.file.path, source.text.as_str());
    if source.language == Language::PowerShell && is_signed(text) {
        return Err(refusal!(
            "{path}: is signed, and would not run after an edit; change {flag} there and sign it again"
        ));
    }
    let word = match action {
        Action::Replace(_, word) => word,
        Action::Follow(word) => Some(word),
    };
    if let Some(syntax) = Syntax::of_data_file(path).filter(|_| source.language == Language::Data) {
        // Other scripts read these files too, and nobody can tell how.
        let spelled = word.map(|word| syntax.spell(word)).transpose();
        let spelled = spelled
            .map_err(|what| refusal!("{flag}: its value holds {what}; set it under config, or leave that out"))?;
        if let Ok(list) = syntax.parse(text) {
            let at = match action {
                Action::Follow(_) => Some(list.words.len()..list.words.len()),
                Action::Replace(count, _) => {
                    list.words.iter().position(|it| it.range.contains(&offset)).map(|at| at..at + count)
                }
            };
            if let Some(at) = at {
                return Ok(Vec::from_iter(list.splice(at, spelled.as_slice())));
            }
        }
    }
    if word.is_some_and(|word| word.contains(char::is_control)) {
        return Err(refusal!("{flag}: its value holds a control character; set it under config, or leave that out"));
    }
    Ok(attempts::all(source, offset, action))
}
