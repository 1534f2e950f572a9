//! A Windows command line, split as a Go program splits it, and written so that the C runtime agrees.

use std::ops::Range;

/// What these are on every standard installation.
pub const VARIABLES: [(&str, &str); 5] = [
    ("SystemDrive", "C:"),
    ("SystemRoot", r"C:\Windows"),
    ("windir", r"C:\Windows"),
    ("ProgramFiles", r"C:\Program Files"),
    ("ProgramData", r"C:\ProgramData"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    /// Its bytes in the line.
    pub range: Range<usize>,
}

pub fn split(line: &str) -> Vec<Word> {
    let is_blank = |c: char| c == ' ' || c == '\t';
    let mut words = Vec::new();
    let mut rest = line.char_indices().peekable();
    loop {
        while rest.next_if(|(_, c)| is_blank(*c)).is_some() {}
        let Some(&(start, _)) = rest.peek() else { return words };
        let (mut text, mut quoted, mut slashes) = (String::new(), false, 0_usize);
        while let Some((_, c)) = rest.next_if(|(_, c)| quoted || !is_blank(*c)) {
            if c == '\\' {
                slashes += 1;
                continue;
            }
            text += &r"\".repeat(if c == '"' { slashes / 2 } else { slashes });
            if c != '"' || slashes % 2 == 1 {
                text.push(c);
            } else {
                // Unlike the C runtime, Go ends the quoting at a doubled quote.
                text.extend(rest.next_if(|(_, next)| quoted && *next == '"').map(|(_, quote)| quote));
                quoted = !quoted;
            }
            slashes = 0;
        }
        text += &r"\".repeat(slashes);
        words.push(Word { text, range: start..rest.peek().map_or(line.len(), |(end, _)| *end) });
    }
}

pub fn words(line: &str) -> Vec<String> {
    split(line).into_iter().map(|word| word.text).collect()
}

pub fn quote(word: &str) -> String {
    if !word.is_empty() && !word.contains([' ', '\t', '"']) {
        return word.to_owned();
    }
    let (mut written, mut slashes) = (String::from('"'), 0);
    for c in word.chars() {
        if c == '"' {
            written += &r"\".repeat(slashes + 1);
        }
        slashes = if c == '\\' { slashes + 1 } else { 0 };
        written.push(c);
    }
    written + &r"\".repeat(slashes) + "\""
}

pub fn join(words: &[impl AsRef<str>]) -> String {
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The first `%NAME%`, with what is before and after it. Windows has no way to escape one.
pub fn variable(line: &str) -> Option<(&str, &str, &str)> {
    line.match_indices('%').find_map(|(at, _)| {
        let (name, after) = line.get(at + 1..)?.split_once('%')?;
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_()".contains(c));
        is_name.then_some((line.get(..at)?, name, after))
    })
}

/// Fails with the name of a variable whose value only the node's environment has.
pub fn expand(mut line: &str) -> Result<String, &str> {
    let mut expanded = String::new();
    while let Some((before, name, after)) = variable(line) {
        let (_, value) = VARIABLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or(name)?;
        expanded.extend([before, value]);
        line = after;
    }
    Ok(expanded + line)
}
