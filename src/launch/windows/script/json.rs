//! JSON, read so that its strings keep their places in the file.

use super::layout::{Joint, Layout, Literal, Quoting, Row};
use super::text::{self, Char, Text, UNKNOWN};
use super::value::{Class, Value};

struct Reader<'a> {
    rest: &'a [Char],
    layout: Layout,
}

pub fn parse(text: &[Char]) -> Option<(Value, Layout)> {
    // This settles that it is valid and not too deep, so that the reader need check neither.
    serde_json::from_str::<serde_json::Value>(&text::string(text).replace(UNKNOWN, "?")).ok()?;
    let mut reader = Reader { rest: text, layout: Layout::default() };
    Some((reader.value()?, reader.layout))
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [Char]> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn next(&mut self) -> Option<Char> {
        self.take(1)?.first().copied()
    }

    /// The next character that is more than punctuation between values.
    fn peek(&mut self) -> Option<Char> {
        self.rest = text::trim(self.rest, (true, false), |c| c.is_whitespace() || c == ',' || c == ':');
        self.rest.first().copied()
    }

    fn value(&mut self) -> Option<Value> {
        let first = self.peek()?;
        Some(match first.c {
            '"' => self.string()?.into(),
            '[' => {
                self.next();
                let (mut all, mut items) = (Vec::new(), Vec::new());
                while let Some(start) = self.peek().filter(|it| it.c != ']') {
                    all.push(self.value()?);
                    items.push(start.at.offset..self.rest.first()?.at.offset);
                }
                self.next();
                self.layout.rows.push(Row { joint: Joint::Comma, items });
                Value::list(all)
            }
            '{' => {
                self.next();
                let mut entries = Vec::new();
                while self.peek()?.c != '}' {
                    entries.push((self.string()?, self.value()?));
                }
                self.next();
                Value::table(Class::Object, entries)
            }
            _ => {
                let length = self.rest.iter().take_while(|it| it.c.is_alphanumeric() || "+-.".contains(it.c)).count();
                match text::string(self.take(length)?).as_str() {
                    "null" => Value::Null,
                    word @ ("true" | "false") => Value::Bool(word == "true"),
                    number => number.parse().map_or(Value::Unknown(first.at), Value::Number),
                }
            }
        })
    }

    fn string(&mut self) -> Option<Text> {
        let (start, mut content) = (self.next()?.at.offset, Text::new());
        loop {
            let mut next = self.next()?;
            if next.c == '"' {
                let end = next.at.offset;
                self.layout.literals.push(Literal {
                    quoting: Quoting::Json,
                    outer: start..end + 1,
                    end,
                    content: content.clone(),
                });
                return Some(content);
            }
            if next.c == '\\' {
                next.c = match self.next()?.c {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'b' | 'f' => UNKNOWN,
                    'u' => {
                        char::from_u32(u32::from_str_radix(&text::string(self.take(4)?), 16).ok()?).unwrap_or(UNKNOWN)
                    }
                    c => c,
                };
            }
            content.push(next);
        }
    }
}
