//! Splits shell text into simple commands and their words. Nothing is run or expanded.

use std::iter::Peekable;
use std::str::CharIndices;

/// Stands for text that only running the script would give. No file that is read holds it.
pub const UNKNOWN: &str = "\0";

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// What follows the `$`, without braces: `NAME`, `@` or `NAME:-default`.
    Variable {
        text: String,
        quoted: bool,
    },
}

pub type Word = Vec<Piece>;

#[derive(Clone, Debug, Default)]
pub struct Simple {
    pub words: Vec<Word>,
    /// Where its first word begins and its last one ends.
    pub start: usize,
    pub end: usize,
    /// Whether it follows `&&` or `||`.
    pub is_chained: bool,
    /// Whether a `(` follows it at once, as in an array's assignment.
    pub opens_bracket: bool,
}

type Input<'a> = Peekable<CharIndices<'a>>;

fn next_is(input: &mut Input, wanted: impl Fn(char) -> bool) -> Option<char> {
    input.next_if(|(_, c)| wanted(*c)).map(|(_, c)| c)
}

fn take_while(input: &mut Input, wanted: impl Fn(char) -> bool) -> String {
    std::iter::from_fn(|| next_is(input, &wanted)).collect()
}

/// Or what stops it from being read.
pub fn commands(text: &str) -> Result<Vec<Simple>, &'static str> {
    let (mut all, mut open, mut is_redirected) = (Vec::new(), Simple::default(), false);
    let mut input = text.char_indices().peekable();
    while let Some(&(start, c)) = input.peek() {
        match c {
            ' ' | '\t' => _ = input.next(),
            '\\' if text.get(start..start + 2) == Some("\\\n") => _ = input.nth(1),
            '#' => _ = take_while(&mut input, |c| c != '\n'),
            '<' | '>' => {
                if take_while(&mut input, |c| "<>&|".contains(c)) == "<<" {
                    return Err("a here-document");
                }
                is_redirected = true;
            }
            '\n' | ';' | '&' | '|' | '(' | ')' => {
                input.next();
                let doubled = "&|".contains(c) && next_is(&mut input, |next| next == c).is_some();
                let is_chained = doubled || open.words.is_empty() && open.is_chained;
                open.opens_bracket = c == '(' && open.end == start;
                all.push(std::mem::replace(&mut open, Simple { is_chained, ..Simple::default() }));
            }
            _ => {
                let word = word(&mut input)?;
                let (end, next) = input.peek().copied().unwrap_or((text.len(), ' '));
                let is_descriptor = "<>".contains(next) && c.is_ascii_digit() && end == start + 1;
                if !std::mem::take(&mut is_redirected) && !is_descriptor {
                    (open.start, open.end) = (if open.words.is_empty() { start } else { open.start }, end);
                    open.words.push(word);
                }
            }
        }
    }
    all.push(open);
    all.retain(|command| !command.words.is_empty());
    Ok(all)
}

fn word(input: &mut Input) -> Result<Word, &'static str> {
    const OPEN: &str = "a quote that is not closed";
    let (mut pieces, mut quoted) = (Vec::new(), false);
    while let Some(c) = next_is(input, |c| quoted || !" \t\n;&|()<>".contains(c)) {
        let piece = match c {
            '"' => {
                quoted = !quoted;
                Piece::Text(String::new())
            }
            '\'' if !quoted => {
                let text = take_while(input, |c| c != '\'');
                input.next().ok_or(OPEN)?;
                Piece::Text(text)
            }
            '\\' => match next_is(input, |c| !quoted || "$`\"\\\n".contains(c)) {
                Some('\n') => continue,
                escaped => Piece::Text(escaped.unwrap_or('\\').into()),
            },
            '`' => {
                take_while(input, |c| c != '`');
                input.next().ok_or(OPEN)?;
                Piece::Text(UNKNOWN.to_owned())
            }
            '$' => expansion(input, quoted).ok_or("a bracket that is not closed")?,
            _ => Piece::Text(c.into()),
        };
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text(text)), Piece::Text(more)) => text.push_str(&more),
            (_, piece) => pieces.push(piece),
        }
    }
    if quoted { Err(OPEN) } else { Ok(pieces) }
}

fn expansion(input: &mut Input, quoted: bool) -> Option<Piece> {
    let text = match next_is(input, |c| "({@*#?$!-".contains(c) || c.is_ascii_digit()) {
        Some('(') => return bracketed(input, '(', ')').map(|_| Piece::Text(UNKNOWN.to_owned())),
        Some('{') => bracketed(input, '{', '}')?,
        Some(special) => special.into(),
        None if !quoted && input.peek().is_some_and(|(_, c)| *c == '\'') => {
            return Some(Piece::Text(UNKNOWN.to_owned()));
        }
        None => take_while(input, |c| c.is_ascii_alphanumeric() || c == '_'),
    };
    Some(if text.is_empty() { Piece::Text("$".to_owned()) } else { Piece::Variable { text, quoted } })
}

fn bracketed(input: &mut Input, opening: char, closing: char) -> Option<String> {
    let (mut text, mut depth) = (String::new(), 1_usize);
    loop {
        let (_, c) = input.next()?;
        depth = depth + usize::from(c == opening) - usize::from(c == closing);
        if depth == 0 {
            return Some(text);
        }
        text.push(c);
    }
}

/// A word as a shell reads it back unchanged.
pub fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@%+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
