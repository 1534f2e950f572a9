//! Text in which each character knows where it was written, so that an argument leads back to its place in a file.

use std::ops::Range;

use crate::launch::windows::command_line;

/// Stands in a text for what is known only when the script runs.
pub const UNKNOWN: char = '\0';

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Its place among the sources of a reading.
    pub source: usize,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Char {
    pub c: char,
    pub at: Origin,
}

/// The same text is the same wherever it was written.
impl PartialEq for Char {
    fn eq(&self, other: &Self) -> bool {
        self.c == other.c
    }
}

pub type Text = Vec<Char>;

/// Why a script cannot be followed.
#[derive(Clone, Debug)]
pub struct Fault {
    pub at: Origin,
    pub why: String,
}

pub type Followed<T> = Result<T, Fault>;

pub fn fault<T>(at: Origin, why: impl Into<String>) -> Followed<T> {
    Err(Fault { at, why: why.into() })
}

pub fn of_source(text: &str, source: usize) -> Text {
    text.char_indices().map(|(offset, c)| Char { c, at: Origin { source, offset } }).collect()
}

/// Text that the code at `at` comes up with.
pub fn made(text: &str, at: Origin) -> Text {
    text.chars().map(|c| Char { c, at }).collect()
}

pub fn string(text: &[Char]) -> String {
    text.iter().map(|it| it.c).collect()
}

pub fn lowercase(text: &[Char]) -> String {
    string(text).to_lowercase()
}

pub fn is_known(text: &[Char]) -> bool {
    text.iter().all(|it| it.c != UNKNOWN)
}

pub fn trim(mut text: &[Char], (start, end): (bool, bool), goes: impl Fn(char) -> bool) -> &[Char] {
    while let Some((_, rest)) = text.split_first().filter(|(first, _)| start && goes(first.c)) {
        text = rest;
    }
    while let Some((_, rest)) = text.split_last().filter(|(last, _)| end && goes(last.c)) {
        text = rest;
    }
    text
}

pub fn trim_blanks(text: &[Char]) -> &[Char] {
    trim(text, (true, true), char::is_whitespace)
}

pub fn lines(text: &[Char]) -> Vec<&[Char]> {
    let all = text.split_inclusive(|it| it.c == '\n');
    all.map(|line| trim(line, (false, true), |c| c == '\r' || c == '\n')).collect()
}

/// A text beside its string, for what finds things by their bytes.
pub struct Indexed<'a> {
    text: &'a [Char],
    pub string: String,
    offsets: Vec<usize>,
}

impl<'a> Indexed<'a> {
    pub fn new(text: &'a [Char]) -> Self {
        let string = string(text);
        Self { text, offsets: string.char_indices().map(|(offset, _)| offset).collect(), string }
    }

    pub fn get(&self, bytes: Range<usize>) -> &'a [Char] {
        let index = |byte: usize| self.offsets.partition_point(|offset| *offset < byte);
        self.text.get(index(bytes.start)..index(bytes.end)).unwrap_or_default()
    }

    /// What is left around these matches.
    pub fn between(&self, matches: impl IntoIterator<Item = Range<usize>>) -> Vec<&'a [Char]> {
        let (mut parts, mut done) = (Vec::new(), 0);
        for found in matches {
            parts.push(self.get(done..found.start));
            done = found.end;
        }
        parts.push(self.get(done..self.string.len()));
        parts
    }
}

/// An argument of a program.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: Text,
    /// Where it begins, also if it is empty.
    pub at: Origin,
    /// How many characters of the command line come before it.
    pub column: usize,
}

/// Splits a command line as the program that gets it does.
pub fn words(line: &[Char]) -> Vec<Word> {
    let indexed = Indexed::new(line);
    let word = |word: command_line::Word| {
        let written = indexed.get(word.range.clone());
        let mut rest = written.iter();
        // Splitting only ever drops characters.
        let text: Text = word.text.chars().filter_map(|c| rest.find(|it| it.c == c).copied()).collect();
        let at = text.first().or(written.first()).map(|it| it.at).unwrap_or_default();
        Word { text, at, column: indexed.get(0..word.range.start).len() }
    };
    command_line::split(&indexed.string).into_iter().map(word).collect()
}
