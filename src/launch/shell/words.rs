//! Splits shell text into words and operators. Nothing is run or expanded.

use std::ops::Range;

/// Stands for text that only running the script would give. No file that is read holds it.
pub const UNKNOWN: &str = "\0";
pub const MAX_DEPTH: usize = 64;
pub const TOO_DEEP: &str = "text that is nested so deeply";
const OPEN: &str = "a quote or a bracket that is not closed";
/// The longest first.
const OPERATORS: [&str; 21] = [
    ";;&", "<<<", "<<-", "&>>", ";;", ";&", "&&", "||", "|&", "<<", ">>", "<&", ">&", "&>", ">|", ";", "&", "|", "(",
    ")", "\n",
];

/// What stops a text from being read.
pub type Fault = &'static str;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Outside quotes, where it may be a keyword or a pattern.
    Bare(String),
    Quoted(String),
    Expansion {
        what: Expansion,
        is_quoted: bool,
    },
    /// The items after `NAME=`.
    Array(Vec<Word>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expansion {
    /// `NAME`, `1`, `@` or `NAME[@]`, and perhaps an operator such as `:-` with its word.
    Parameter(String, Option<(&'static str, Word)>),
    /// The text of `$(...)`.
    Output(String),
    Unknown,
}

pub type Word = Vec<Piece>;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(Word, Range<usize>),
    Operator(&'static str),
    /// With its target.
    Redirection(&'static str, Word),
}

pub fn bare(word: &Word) -> Option<&str> {
    if let [Piece::Bare(text)] = &word[..] { Some(text) } else { None }
}

/// A word as a shell reads it back unchanged.
pub fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@%+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn tokens(text: &str) -> Result<Vec<Token>, Fault> {
    Scanner { text, at: 0, depth: 0, documents: Vec::new() }.tokens(false)
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The lines that end the here-documents which begin at the next line.
    documents: Vec<String>,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn takes(&mut self, wanted: &str) -> bool {
        let is_there = self.rest().starts_with(wanted);
        self.at += if is_there { wanted.len() } else { 0 };
        is_there
    }

    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        self.rest().chars().next().filter(|c| wanted(*c)).inspect(|c| self.at += c.len_utf8())
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = rest.split(|c| !wanted(c)).next().unwrap_or_default();
        self.at += taken.len();
        taken
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.depth += 1;
        let found = if self.depth > MAX_DEPTH { Err(TOO_DEEP) } else { read(self) };
        self.depth -= 1;
        found
    }

    fn skip_blanks(&mut self) {
        while self.next_if(|c| " \t".contains(c)).is_some() || self.takes("\\\n") {}
    }

    /// To the end of the text, or past the bracket that closes one which `is_open`.
    fn tokens(&mut self, is_open: bool) -> Result<Vec<Token>, Fault> {
        let (mut all, mut brackets, mut is_in_a_test) = (Vec::new(), 0_usize, false);
        loop {
            self.skip_blanks();
            let start = self.at;
            if self.rest().is_empty() {
                return if is_open { Err(OPEN) } else { Ok(all) };
            } else if self.takes("#") {
                self.take_while(|c| c != '\n');
            } else if is_in_a_test && !self.take_while(|c| "&|()<>\n".contains(c)).is_empty() {
                all.push(Token::Word(vec![Piece::Quoted(UNKNOWN.to_owned())], start..self.at));
            } else if self.rest().starts_with("((") || self.takes_one_of(&["<(", ">("]).is_some() {
                self.takes("(");
                self.nested(|this| this.tokens_or_arithmetic())?;
                all.push(Token::Word(vec![Piece::Quoted(UNKNOWN.to_owned())], start..self.at));
            } else if let Some(operator) = self.takes_one_of(&OPERATORS).or_else(|| self.takes_one_of(&["<", ">"])) {
                match operator {
                    "\n" => self.skip_documents(),
                    "(" => brackets += 1,
                    ")" if brackets == 0 && is_open => return Ok(all),
                    ")" => brackets = brackets.saturating_sub(1),
                    _ => {}
                }
                all.push(if operator.contains(['<', '>']) {
                    self.redirection(operator)?
                } else {
                    Token::Operator(operator)
                });
            } else {
                let word = self.word(false, "")?;
                is_in_a_test = bare(&word) == Some("[[") || is_in_a_test && bare(&word) != Some("]]");
                let is_descriptor = bare(&word).is_some_and(|it| it.parse::<u16>().is_ok());
                if !is_descriptor || !self.rest().starts_with(['<', '>']) {
                    all.push(Token::Word(word, start..self.at));
                }
            }
        }
    }

    fn takes_one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.takes(choice))
    }

    /// After an opening bracket. In arithmetic, `<<` begins no here-document.
    fn tokens_or_arithmetic(&mut self) -> Result<(), Fault> {
        if !self.rest().starts_with('(') {
            return self.tokens(true).map(drop);
        }
        let mut brackets = 1_usize;
        while brackets > 0 {
            let c = self.next_if(|_| true).ok_or(OPEN)?;
            brackets = brackets + usize::from(c == '(') - usize::from(c == ')');
        }
        Ok(())
    }

    fn redirection(&mut self, operator: &'static str) -> Result<Token, Fault> {
        self.skip_blanks();
        let start = self.at;
        let target = self.word(false, "")?;
        if ["<<", "<<-"].contains(&operator) {
            self.documents.push(self.text.get(start..self.at).unwrap_or_default().replace(['"', '\'', '\\'], ""));
        }
        Ok(Token::Redirection(operator, target))
    }

    fn skip_documents(&mut self) {
        for last in std::mem::take(&mut self.documents) {
            while !self.rest().is_empty() {
                let line = self.take_while(|c| c != '\n');
                self.takes("\n");
                if line.trim_start_matches('\t') == last {
                    break;
                }
            }
        }
    }

    /// Up to a blank or an operator, or within braces up to `end`.
    fn word(&mut self, is_within_quotes: bool, end: &str) -> Result<Word, Fault> {
        let end = if end.is_empty() { " \t\n;&|()<>" } else { end };
        let (mut pieces, mut has_open_quote) = (Vec::new(), false);
        while let Some(c) = self.next_if(|c| has_open_quote || !end.contains(c)) {
            let is_quoted = is_within_quotes || has_open_quote;
            let piece = match c {
                '"' => {
                    has_open_quote = !has_open_quote;
                    Piece::Quoted(String::new())
                }
                '\'' if !is_quoted => {
                    let text = self.take_while(|c| c != '\'');
                    self.takes("'").then(|| Piece::Quoted(text.to_owned())).ok_or(OPEN)?
                }
                '\\' => match self.next_if(|c| !is_quoted || "$`\"\\\n".contains(c)) {
                    Some('\n') => continue,
                    escaped => Piece::Quoted(escaped.unwrap_or('\\').into()),
                },
                '`' => {
                    let what = Expansion::Output(self.take_while(|c| c != '`').to_owned());
                    self.takes("`").then_some(Piece::Expansion { what, is_quoted }).ok_or(OPEN)?
                }
                '$' => match self.nested(|this| this.expansion(is_quoted))? {
                    Some(what) => Piece::Expansion { what, is_quoted },
                    None => Piece::Quoted("$".to_owned()),
                },
                _ if is_quoted => Piece::Quoted(c.into()),
                _ => Piece::Bare(c.into()),
            };
            match (pieces.last_mut(), piece) {
                (Some(Piece::Bare(text)), Piece::Bare(more)) | (Some(Piece::Quoted(text)), Piece::Quoted(more)) => {
                    text.push_str(&more);
                }
                (_, piece) => pieces.push(piece),
            }
        }
        if bare(&pieces).is_some_and(|text| text.ends_with('=')) && self.takes("(") {
            let word = |token| if let Token::Word(word, _) = token { Some(word) } else { None };
            pieces.push(Piece::Array(self.nested(|this| this.tokens(true))?.into_iter().filter_map(word).collect()));
        }
        if has_open_quote { Err(OPEN) } else { Ok(pieces) }
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    /// What follows a `$`. `None` if that is only a dollar sign.
    fn expansion(&mut self, is_quoted: bool) -> Result<Option<Expansion>, Fault> {
        Ok(Some(match self.next_if(|c| "({@*#?$!-".contains(c) || c.is_ascii_digit()) {
            Some('(') => {
                let start = self.at;
                self.tokens_or_arithmetic()?;
                Expansion::Output(self.text.get(start..self.at - 1).unwrap_or_default().to_owned())
            }
            Some('{') => self.braced(is_quoted)?,
            Some(special) => Expansion::Parameter(special.into(), None),
            None if !is_quoted && self.rest().starts_with(['\'', '"']) => Expansion::Unknown,
            None => match self.name() {
                "" => return Ok(None),
                name => Expansion::Parameter(name.to_owned(), None),
            },
        }))
    }

    fn braced(&mut self, is_quoted: bool) -> Result<Expansion, Fault> {
        let name = self.takes_one_of(&["@", "*"]).unwrap_or_else(|| self.name());
        let name = format!("{name}{}", self.takes_one_of(&["[@]", "[*]"]).unwrap_or_default());
        let operator = self.takes_one_of(&[":-", ":=", ":+", ":?", "-", "=", "+", "?"]);
        let word = self.word(is_quoted, "}")?;
        self.takes("}").then_some(()).ok_or(OPEN)?;
        Ok(match operator {
            _ if name.is_empty() => Expansion::Unknown,
            None if !word.is_empty() => Expansion::Unknown,
            _ => Expansion::Parameter(name, operator.map(|operator| (operator, word))),
        })
    }
}
