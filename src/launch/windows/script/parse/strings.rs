//! Strings in all their forms, with the variables in them.

use super::{Parser, ends_a_word, is_line_end};
use crate::launch::windows::script::layout::{Literal, Quoting};
use crate::launch::windows::script::syntax::{Kind, Node};
use crate::launch::windows::script::text::{Char, Followed, Origin, Text, UNKNOWN, fault, lowercase, made};

/// PowerShell takes typographic quotes for plain ones.
pub fn is_single_quote(c: char) -> bool {
    matches!(c, '\'' | '\u{2018}'..='\u{201b}')
}

pub fn is_double_quote(c: char) -> bool {
    matches!(c, '"' | '\u{201c}'..='\u{201e}')
}

fn is_in_a_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '?'
}

#[derive(Default)]
struct Content {
    parts: Vec<Node>,
    /// As in a `Literal`.
    outline: Text,
}

impl Content {
    fn push(&mut self, new: Char) {
        self.outline.push(new);
        match self.parts.last_mut() {
            Some(Node { kind: Kind::Text(text), .. }) => text.push(new),
            _ => self.parts.push(Node { at: new.at, kind: Kind::Text(vec![new]) }),
        }
    }
}

impl Parser<'_> {
    /// What follows a `$`.
    pub(super) fn variable_name(&mut self) -> Followed<String> {
        if self.takes("{") {
            let name = lowercase(self.take_while(|c| c != '}'));
            return self.expect("}").map(|()| name);
        }
        if self.takes("$") || self.takes("^") || self.takes("?") {
            return Ok("?".to_owned());
        }
        let mut name = lowercase(self.take_while(is_in_a_name));
        while !self.sees("::") && self.takes(":") {
            name = format!("{name}:{}", lowercase(self.take_while(is_in_a_name)));
        }
        match name.is_empty() || name.ends_with(':') {
            true => fault(self.at(), "a variable's name is incomplete"),
            false => Ok(name),
        }
    }

    pub(super) fn sees_an_expansion(&self) -> bool {
        self.sees("$") && self.ahead(1).is_some_and(|c| is_in_a_name(c) || "({$^:".contains(c))
    }

    /// A variable or `$(...)`.
    pub(super) fn expansion(&mut self) -> Followed<Node> {
        let at = self.at();
        if self.takes("$(") {
            let body = self.statements()?;
            return self.expect(")").map(|()| Node { at, kind: Kind::Output(body) });
        }
        self.expect("$")?;
        let name = self.variable_name()?;
        let own = |text: &str| Kind::Template(vec![Node { at, kind: Kind::Text(made(text, at)) }]);
        let kind = match (name.trim_start_matches("script:"), self.path) {
            ("psscriptroot", Some(path)) => match path.rsplit_once('\\').unwrap_or_default().0 {
                drive if drive.ends_with(':') => own(&format!("{drive}\\")),
                directory => own(directory),
            },
            ("pscommandpath", Some(path)) => own(path),
            ("myinvocation", Some(path)) if !self.is_in_a_function => Kind::Invocation(made(path, at)),
            _ => Kind::Variable(name),
        };
        Ok(Node { at, kind })
    }

    /// One character, escape or expansion of a text that has those.
    fn expandable(&mut self, content: &mut Content) -> Followed<()> {
        if self.sees_an_expansion() {
            content.outline.push(Char { c: UNKNOWN, at: self.at() });
            content.parts.push(self.expansion()?);
            return Ok(());
        }
        let Some(mut new) = self.next() else { return self.unexpected() };
        if new.c == '`' {
            new.c = match self.next().map_or('`', |it| it.c) {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                // Control characters, and escapes that only some versions have.
                '0' | 'a' | 'b' | 'e' | 'f' | 'u' | 'v' => UNKNOWN,
                c => c,
            };
        }
        content.push(new);
        Ok(())
    }

    /// Returns where the content ends.
    fn between_quotes(&mut self, content: &mut Content) -> Followed<Origin> {
        let expands = self.next().is_some_and(|it| is_double_quote(it.c));
        let closes = if expands { is_double_quote } else { is_single_quote };
        loop {
            let at = self.at();
            match self.peek() {
                None => return self.unexpected(),
                Some(c) if closes(c) => {
                    self.index += 1;
                    let Some(c) = self.peek().filter(|c| closes(*c)) else { return Ok(at) };
                    self.index += 1;
                    content.push(Char { c, at });
                }
                Some(_) if expands => self.expandable(content)?,
                Some(c) => {
                    self.index += 1;
                    content.push(Char { c, at });
                }
            }
        }
    }

    fn literal(&mut self, quoting: Quoting, (at, end): (Origin, Origin), content: Content) -> Node {
        let Content { mut parts, outline } = content;
        self.layout.literals.push(Literal { quoting, outer: self.since(at), end: end.offset, content: outline });
        match parts.as_mut_slice() {
            [Node { kind: Kind::Text(text), .. }] => Node { at, kind: Kind::Text(std::mem::take(text)) },
            _ => Node { at, kind: Kind::Template(parts) },
        }
    }

    pub(super) fn quoted(&mut self) -> Followed<Node> {
        let (at, mut content) = (self.at(), Content::default());
        let quoting = if self.peek().is_some_and(is_double_quote) { Quoting::Double } else { Quoting::Single };
        let end = self.between_quotes(&mut content)?;
        Ok(self.literal(quoting, (at, end), content))
    }

    pub(super) fn here_string(&mut self) -> Followed<Node> {
        let (at, mut content) = (self.at(), Content::default());
        let expands = self.ahead(1).is_some_and(is_double_quote);
        let (quoting, close) = if expands { (Quoting::HereDouble, "\"@") } else { (Quoting::HereSingle, "'@") };
        self.index += 2;
        self.take_while(|c| c.is_whitespace() && !is_line_end(c));
        if !self.takes("\r\n") && !self.takes("\n") {
            return self.unexpected();
        }
        let mut end = self.at();
        let mut has_ended = self.takes(close);
        while !has_ended {
            end = self.at();
            let line_end =
                |this: &mut Self| ((this.takes("\r\n") || this.takes("\n")) && this.takes(close)).then_some(());
            has_ended = self.attempt(line_end).is_some();
            match self.peek() {
                _ if has_ended => {}
                Some(c) if !expands => {
                    self.index += 1;
                    content.push(Char { c, at: end });
                }
                _ => self.expandable(&mut content)?,
            }
        }
        Ok(self.literal(quoting, (at, end), content))
    }

    /// A command's name or argument that does not begin with a quote, though it may have some.
    pub(super) fn bare(&mut self) -> Followed<Node> {
        let (at, start, mut content) = (self.at(), self.index, Content::default());
        while let Some(c) = self.peek().filter(|c| !ends_a_word(*c)) {
            if is_single_quote(c) || is_double_quote(c) {
                self.between_quotes(&mut content)?;
            } else {
                self.expandable(&mut content)?;
            }
        }
        if self.index == start {
            return self.unexpected();
        }
        Ok(self.literal(Quoting::Bare, (at, self.at()), content))
    }
}
