//! Pipelines, and the rules by which a command's arguments are read, which are not those of an expression.

use super::{Parser, ends_a_word, is_dash, is_double_quote, is_line_end, is_single_quote};
use crate::launch::windows::script::layout::{Joint, Literal, Quoting, Row};
use crate::launch::windows::script::syntax::{Argument, Kind, Node, Producer, Stage};
use crate::launch::windows::script::text::{Followed, UNKNOWN, fault, lowercase, string};

fn is_quote(c: char) -> bool {
    is_single_quote(c) || is_double_quote(c)
}

/// Within a list, such a word is passed on as its value, as 1024 for `1kb`.
fn is_a_number(word: &str) -> bool {
    let word = ["kb", "mb", "gb", "tb", "pb"].iter().find_map(|unit| word.strip_suffix(unit)).unwrap_or(word);
    let digits = word.trim_end_matches(['u', 'l', 's', 'y', 'n', 'd']);
    let has_a_base = ["0x", "0b"].iter().any(|base| word.trim_start_matches(['+', '-']).starts_with(base));
    has_a_base || digits.contains(|c: char| c.is_ascii_digit()) && digits.parse::<f64>().is_ok()
}

impl Parser<'_> {
    pub(super) fn pipeline(&mut self) -> Followed<Node> {
        let at = self.at();
        let first = if self.sees_an_expression() {
            let value = self.expression(true)?;
            if let Some(operator) = self.assignment() {
                self.skip_lines();
                return Ok(Node { at, kind: Kind::Assign(value.into(), operator, self.statement()?.into()) });
            }
            let mut redirections = Vec::new();
            while self.redirection(&mut redirections)? {}
            Stage { source: Producer::Expression(value), redirections }
        } else {
            self.command()?
        };
        let mut stages = vec![first];
        while self.follows("|") {
            self.skip_lines();
            stages.push(self.command()?);
        }
        match stages.pop() {
            Some(Stage { source: Producer::Expression(value), redirections }) if redirections.is_empty() => Ok(value),
            last => Ok(Node { at, kind: Kind::Pipeline(stages.into_iter().chain(last).collect()) }),
        }
    }

    fn assignment(&mut self) -> Option<Option<String>> {
        let operator = ["=", "+=", "-=", "*=", "/=", "%="].into_iter().find(|operator| self.follows(operator))?;
        Some(operator.strip_suffix('=').filter(|it| !it.is_empty()).map(str::to_owned))
    }

    fn sees_an_expression(&mut self) -> bool {
        let start = self.index;
        let word = lowercase(self.take_while(|c| c.is_ascii_alphanumeric()));
        self.index = start;
        is_a_number(&word) || self.peek().is_some_and(|c| "$(@[{+!,".contains(c) || is_quote(c) || is_dash(c))
    }

    fn redirection(&mut self, all: &mut Vec<(Node, bool)>) -> Followed<bool> {
        let stream = self.attempt(|this| {
            this.skip_blanks();
            let stream = string(this.take_while(|c| "123456*".contains(c)));
            (stream.len() < 2 && this.takes(">")).then_some(stream)
        });
        let Some(stream) = stream else { return Ok(false) };
        if !self.takes("&1") {
            self.takes(">");
            self.skip_blanks();
            all.push((self.word()?, ["", "1", "*"].contains(&stream.as_str())));
        }
        Ok(true)
    }

    fn command(&mut self) -> Followed<Stage> {
        let is_dotted = self.sees(".") && self.ahead(1).is_some_and(|c| ends_a_word(c) || is_quote(c) || c == '$');
        let is_called = is_dotted || self.sees("&");
        self.index += usize::from(is_called);
        self.skip_blanks();
        let start = self.at();
        let name = if is_called { self.word()? } else { self.bare()? };
        if let Kind::Text(text) = &name.kind
            && text.last().is_some_and(|last| last.c == UNKNOWN)
        {
            return fault(text.last().map_or(start, |last| last.at), "it runs code that it works out as it goes");
        }
        let (mut arguments, mut redirections, mut items) = (Vec::new(), Vec::new(), vec![self.since(start)]);
        while !self.is_at_the_end() {
            if !self.redirection(&mut redirections)? {
                self.skip_blanks();
                let start = self.at();
                arguments.push(self.argument()?);
                items.push(self.since(start));
            }
        }
        self.layout.rows.push(Row { joint: Joint::Space, items });
        Ok(Stage { source: Producer::Command { name, arguments, is_dotted }, redirections })
    }

    fn argument(&mut self) -> Followed<Argument> {
        let at = self.at();
        if self.sees("--%") && self.ahead(3).is_none_or(char::is_whitespace) {
            self.index += 3;
            let content = self.take_while(|c| !is_line_end(c) && c != '|').to_vec();
            if content.iter().filter(|it| it.c == '"').count() % 2 == 1 {
                return fault(at, "a quote after --% is open");
            }
            let outer = self.since(at);
            self.layout.literals.push(Literal {
                quoting: Quoting::None,
                end: outer.end,
                outer,
                content: content.clone(),
            });
            return Ok(Argument::Verbatim(content));
        }
        if self.sees("@") && self.ahead(1).is_some_and(|c| c.is_alphanumeric() || c == '_') {
            self.index += 1;
            let name = self.variable_name()?;
            return match self.peek().is_none_or(ends_a_word) {
                true => Ok(Argument::Splat(Node { at, kind: Kind::Variable(name) })),
                false => self.unexpected(),
            };
        }
        if self.peek().is_some_and(is_dash) && self.ahead(1).is_some_and(|c| c.is_alphabetic() || "_?".contains(c)) {
            let start = self.index;
            let mut name = self.take_while(|c| !ends_a_word(c) && !".[:".contains(c) && !is_quote(c)).to_vec();
            if !self.peek().is_some_and(is_quote) {
                if !self.sees(":") {
                    return Ok(Argument::Name(name, None));
                }
                name.extend(self.next());
                let has_a_blank = self.peek().is_some_and(char::is_whitespace);
                self.skip_blanks();
                return Ok(Argument::Name(name, Some((self.words()?.0, has_a_blank))));
            }
            if name.iter().any(|it| "$`".contains(it.c)) {
                return self.unexpected();
            }
            self.index = start;
        }
        Ok(match self.words()? {
            (items, Some(has_blanks)) => Argument::List { items, has_blanks },
            (word, None) => Argument::Value(word),
        })
    }

    /// One word, or a list of them with whether it has blanks.
    fn words(&mut self) -> Followed<(Node, Option<bool>)> {
        let at = self.at();
        let first = self.word()?;
        let (mut end, mut items) = (self.index, vec![self.since(at)]);
        if !self.follows(",") {
            return Ok((first, None));
        }
        let (mut all, mut has_blanks) = (vec![first], false);
        loop {
            self.skip_lines();
            has_blanks |= self.index > end + 1;
            let start = self.at();
            // It would be cut short as a parameter's name is.
            if self.peek().is_some_and(is_dash) && self.ahead(1).is_some_and(|c| !is_dash(c)) {
                return self.unexpected();
            }
            all.push(self.word()?);
            items.push(self.since(start));
            end = self.index;
            if !self.follows(",") {
                break;
            }
        }
        if has_blanks || all.iter().all(|it| self.is_quoted(it)) {
            self.layout.rows.push(Row { joint: Joint::Comma, items });
        }
        for item in all.iter_mut().filter(|it| !self.is_quoted(it)) {
            if matches!(&item.kind, Kind::Text(text) if is_a_number(&lowercase(text))) {
                item.kind = Kind::Unknown;
            }
        }
        Ok((Node { at, kind: Kind::List(all) }, Some(has_blanks)))
    }

    fn is_quoted(&self, node: &Node) -> bool {
        let found = self.text.binary_search_by_key(&node.at.offset, |it| it.at.offset);
        found.ok().and_then(|index| self.text.get(index)).is_some_and(|it| is_quote(it.c))
    }

    pub(super) fn word(&mut self) -> Followed<Node> {
        let is_a_variable = self.sees_an_expansion() && !self.sees("$(");
        if is_a_variable {
            let start = self.index;
            self.expansion()?;
            let is_braced = self.text.get(start + 1).is_some_and(|it| it.c == '{');
            let stands_alone = self.peek().is_none_or(|c| ends_a_word(c) || ".[".contains(c) || c == '=' && !is_braced);
            self.index = start;
            return if stands_alone { self.postfixed(true) } else { self.bare() };
        }
        match self.peek() {
            Some(c) if "(@{".contains(c) || is_quote(c) || self.sees("$(") => self.postfixed(true),
            Some('<' | '>' | '#') => self.unexpected(),
            Some('.') if self.ahead(1).is_some_and(|c| c == '$' || is_quote(c)) => self.unexpected(),
            _ => self.bare().map(|word| match &word.kind {
                Kind::Text(text) => match string(text).parse::<u32>() {
                    Ok(number) if number.to_string() == string(text) => {
                        Node { kind: Kind::Number(number.into()), ..word }
                    }
                    _ => word,
                },
                _ => word,
            }),
        }
    }
}
