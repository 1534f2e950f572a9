//! Reads an `EnvironmentFile=` as systemd does. It looks like shell and is not: nothing expands,
//! and a quote counts only where the value, or a quoted part of it, begins.

use std::ops::Range;

use super::words::is_space;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// As written, so it may be invalid.
    pub name: String,
    pub value: String,
    pub line: usize,
    /// The value's bytes in the file, quotes included.
    pub range: Range<usize>,
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_newline(c: char) -> bool {
    c == '\n' || c == '\r'
}

struct Reader<'a> {
    text: &'a str,
    rest: std::str::Chars<'a>,
    line: usize,
}

impl Reader<'_> {
    fn position(&self) -> usize {
        self.text.len() - self.rest.as_str().len()
    }

    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let c = self.rest.clone().next().filter(|c| wanted(*c))?;
        self.line += usize::from(c == '\n');
        self.rest.next()
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&wanted)).collect()
    }

    fn skip_comment(&mut self, continues: bool) {
        while let Some(c) = self.next_if(|c| !is_newline(c)) {
            if c == '\\' && continues {
                self.next();
            }
        }
    }

    fn double_quoted(&mut self, value: &mut String) {
        while let Some(c) = self.next().filter(|c| *c != '"') {
            if c != '\\' {
                value.push(c);
                continue;
            }
            match self.next() {
                Some(c @ ('"' | '\\' | '`' | '$')) => value.push(c),
                Some('\n') | None => {}
                Some(c) => value.extend(['\\', c]),
            }
        }
    }

    /// Reads to the end of the line, and returns where the value ends: trailing blanks do not count.
    fn unquoted(&mut self, value: &mut String) -> Option<usize> {
        let (mut kept, mut end) = (value.len(), None);
        while let Some(c) = self.next_if(|c| !is_newline(c)) {
            value.extend(if c == '\\' { self.next().filter(|c| !is_newline(*c)) } else { Some(c) });
            if !is_space(c) {
                (kept, end) = (value.len(), Some(self.position()));
            }
        }
        value.truncate(kept);
        end
    }

    fn value(&mut self) -> (String, Range<usize>) {
        let is_blank = |c| c == ' ' || c == '\t';
        self.take_while(is_blank);
        let mut range = self.position()..self.position();
        let mut value = String::new();
        while let Some(quote) = self.next_if(|c| c == '"' || c == '\'') {
            if quote == '"' {
                self.double_quoted(&mut value);
            } else {
                value.push_str(&self.take_while(|c| c != '\''));
                self.next();
            }
            range.end = self.position();
            self.take_while(is_blank);
        }
        range.end = self.unquoted(&mut value).unwrap_or(range.end);
        (value, range)
    }
}

/// Before systemd 254, `comments_continue`: a comment that ends in a backslash takes the next line.
pub fn parse(text: &str, comments_continue: bool) -> Vec<Assignment> {
    let mut reader = Reader { text, rest: text.chars(), line: 1 };
    let mut assignments = Vec::new();
    loop {
        reader.take_while(is_space);
        let line = reader.line;
        match reader.next() {
            None => return assignments,
            Some('#' | ';') => reader.skip_comment(comments_continue),
            Some(first) => {
                let name = format!("{first}{}", reader.take_while(|c| c != '=' && !is_newline(c)));
                if reader.next_if(|c| c == '=').is_some() {
                    let (value, range) = reader.value();
                    let name = name.trim_end_matches(is_space).to_owned();
                    assignments.push(Assignment { name, value, line, range });
                }
            }
        }
    }
}
