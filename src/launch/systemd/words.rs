//! Splits text into words as systemd does, and writes words that it reads back unchanged.

use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `ExecStart=`: C escapes, and an unknown escape stays as written.
    Command,
    /// `Environment=`: C escapes, and an unknown escape is a fault.
    Environment,
    /// The value of `$VARIABLE`: a backslash protects any character, and a quote need not close.
    Variable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    /// Its bytes in the input, quotes included.
    pub range: Range<usize>,
}

pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

/// The words before the first fault, and that fault.
pub fn split(text: &str, dialect: Dialect) -> (Vec<Word>, Option<&'static str>) {
    let mut words = Vec::new();
    let mut input = text.char_indices().peekable();
    loop {
        while input.next_if(|(_, c)| is_space(*c)).is_some() {}
        let Some(&(start, _)) = input.peek() else { return (words, None) };
        match word(&mut input, dialect) {
            Ok(word) => {
                let end = input.peek().map_or(text.len(), |(at, _)| *at);
                words.push(Word { text: word, range: start..end });
            }
            Err(fault) => return (words, Some(fault)),
        }
    }
}

type Input<'a> = Peekable<CharIndices<'a>>;

fn word(input: &mut Input, dialect: Dialect) -> Result<String, &'static str> {
    let mut bytes = Vec::new();
    let mut quote = None;
    while let Some((_, c)) = input.next_if(|(_, c)| quote.is_some() || !is_space(*c)) {
        match c {
            '\\' if dialect == Dialect::Variable => bytes.extend(input.next().into_iter().flat_map(|(_, c)| utf8(c))),
            '\\' => {
                let mut ahead = input.clone();
                if let Some(decoded) = escape(&mut ahead) {
                    bytes.extend(decoded);
                    *input = ahead;
                } else if dialect == Dialect::Command {
                    bytes.push(b'\\');
                    bytes.extend(input.next().into_iter().flat_map(|(_, c)| utf8(c)));
                } else {
                    return Err("a backslash starts no known escape");
                }
            }
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ => bytes.extend(utf8(c)),
        }
    }
    if quote.is_some() && dialect != Dialect::Variable {
        return Err("a quote is not closed");
    }
    String::from_utf8(bytes).map_err(|_| "an escape gives bytes that are not UTF-8")
}

fn utf8(c: char) -> Vec<u8> {
    c.to_string().into_bytes()
}

fn escape(input: &mut Input) -> Option<Vec<u8>> {
    let (_, first) = input.next()?;
    let mut number = |start: u32, digits: usize, radix: u32| {
        (0..digits)
            .try_fold(start, |sum, _| Some(sum * radix + input.next()?.1.to_digit(radix)?))
            .filter(|value| *value != 0)
    };
    let byte = match first {
        'a' => 7,
        'b' => 8,
        't' => 9,
        'n' => 10,
        'v' => 11,
        'f' => 12,
        'r' => 13,
        's' => 32,
        '\\' | '"' | '\'' => u32::from(first),
        'x' => number(0, 2, 16)?,
        '0'..='7' => number(first.to_digit(8)?, 2, 8)?,
        'u' => return char::from_u32(number(0, 4, 16)?).map(utf8),
        'U' => return char::from_u32(number(0, 8, 16)?).map(utf8),
        _ => return None,
    };
    Some(vec![u8::try_from(byte).ok()?])
}

/// Puts a backslash before each of the `special` characters.
pub fn backslashed(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn needs_quotes(word: &str) -> bool {
    word.is_empty() || word == ";" || word.contains(|c| is_space(c) || "\"'\\".contains(c))
}

/// A word as it must stand in the value of a variable that is split.
pub fn for_variable(word: &str) -> String {
    if needs_quotes(word) { format!("'{}'", backslashed(word, "'\\")) } else { word.to_owned() }
}

/// Text as it must stand between quotes in a unit file.
pub fn escape_for_unit(text: &str) -> String {
    backslashed(text, "\"\\").replace('\n', "\\n").replace('\r', "\\r").replace('%', "%%")
}

/// A word as it must stand on an `ExecStart=` line. `expands` is false after a `:` prefix.
pub fn for_command(word: &str, expands: bool) -> String {
    let escaped = escape_for_unit(word);
    let escaped = if expands { escaped.replace('$', "$$") } else { escaped };
    if needs_quotes(word) { format!("\"{escaped}\"") } else { escaped }
}
