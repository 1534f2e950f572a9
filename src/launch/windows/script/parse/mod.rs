//! PowerShell's grammar, as far as start scripts use it. This file has the statements. Whatever it does not know is a
//! fault, never a guess.

mod command;
mod expression;
mod strings;

use std::ops::Range;
use std::rc::Rc;

use super::layout::{Joint, Layout, Row};
use super::syntax::{Block, Body, Jump, Kind, Loop, Node, Parameter, Producer, Stage, Switch};
use super::text::{Char, Followed, Origin, fault, lowercase};

pub use self::strings::{is_double_quote, is_single_quote};

const MAX_NESTING: usize = 48;

struct Parser<'a> {
    text: &'a [Char],
    index: usize,
    /// The script's own path, as Windows writes it.
    path: Option<&'a str>,
    depth: usize,
    is_in_a_function: bool,
    layout: Layout,
}

/// The layout means something only where `text` is a whole file.
pub fn parse(text: &[Char], path: Option<&str>) -> Followed<(Block, Layout)> {
    let mut parser = Parser { text, index: 0, path, depth: 0, is_in_a_function: false, layout: Layout::default() };
    let block = parser.block_content()?;
    match parser.peek() {
        None => Ok((block, parser.layout)),
        Some(_) => parser.unexpected(),
    }
}

fn is_dash(c: char) -> bool {
    matches!(c, '-' | '\u{2013}'..='\u{2015}')
}

fn is_line_end(c: char) -> bool {
    c == '\n' || c == '\r'
}

fn ends_a_word(c: char) -> bool {
    c.is_whitespace() || "&(),;{}|".contains(c)
}

/// Whether leaving the statement out does no more than leave something out of a list.
fn only_adds(statement: &Node) -> bool {
    match &statement.kind {
        Kind::Assign(_, Some(_), _) | Kind::Method(..) | Kind::Text(_) | Kind::Template(_) => true,
        Kind::Assign(target, None, value) => {
            matches!(&target.kind, Kind::Variable(name) if name == "null") && only_adds(value)
        }
        Kind::Cast(kind, value) => kind == "void" && only_adds(value),
        Kind::Pipeline(stages) => match stages.as_slice() {
            [
                Stage { source: Producer::Expression(first), .. },
                Stage { source: Producer::Command { name, .. }, .. },
            ] => only_adds(first) && matches!(&name.kind, Kind::Text(name) if lowercase(name) == "out-null"),
            _ => false,
        },
        _ => false,
    }
}

impl Parser<'_> {
    fn ahead(&self, distance: usize) -> Option<char> {
        self.text.get(self.index + distance).map(|it| it.c)
    }

    fn peek(&self) -> Option<char> {
        self.ahead(0)
    }

    fn next(&mut self) -> Option<Char> {
        self.text.get(self.index).copied().inspect(|_| self.index += 1)
    }

    fn at(&self) -> Origin {
        let past = |last: &Char| Origin { offset: last.at.offset + last.c.len_utf8(), ..last.at };
        self.text.get(self.index).map(|it| it.at).or(self.text.last().map(past)).unwrap_or_default()
    }

    fn since(&self, start: Origin) -> Range<usize> {
        start.offset..self.at().offset
    }

    fn sees(&self, text: &str) -> bool {
        text.chars().enumerate().all(|(distance, c)| self.ahead(distance) == Some(c))
    }

    fn takes(&mut self, text: &str) -> bool {
        let sees = self.sees(text);
        self.index += if sees { text.chars().count() } else { 0 };
        sees
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &[Char] {
        let start = self.index;
        while self.peek().is_some_and(&wanted) {
            self.index += 1;
        }
        self.text.get(start..self.index).unwrap_or_default()
    }

    fn unexpected<T>(&self) -> Followed<T> {
        match self.peek() {
            Some(c) => fault(self.at(), format!("nodeconfig does not understand the {c:?} there")),
            None => fault(self.at(), "it ends with a quote or a bracket open"),
        }
    }

    fn expect(&mut self, text: &str) -> Followed<()> {
        self.skip_lines();
        if self.takes(text) { Ok(()) } else { self.unexpected() }
    }

    /// Also comments, and a line's end after a backtick.
    fn skip_blanks(&mut self) {
        loop {
            self.take_while(|c| c.is_whitespace() && !is_line_end(c));
            if self.takes("<#") {
                while !self.takes("#>") && self.next().is_some() {}
            } else if self.sees("#") {
                self.take_while(|c| !is_line_end(c));
            } else if self.sees("`") && self.ahead(1).is_some_and(char::is_whitespace) {
                self.index += if self.sees("`\r\n") { 3 } else { 2 };
            } else {
                return;
            }
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while !self.take_while(is_line_end).is_empty() {
            self.skip_blanks();
        }
    }

    fn skip_separators(&mut self) {
        self.skip_lines();
        while self.takes(";") {
            self.skip_lines();
        }
    }

    /// Moves only if `read` finds something.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.index;
        let found = read(self);
        if found.is_none() {
            self.index = start;
        }
        found
    }

    /// The next thing on this line, if it is `text`.
    fn follows(&mut self, text: &str) -> bool {
        let found = self.attempt(|this| {
            this.skip_blanks();
            this.takes(text).then_some(())
        });
        found.is_some()
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Followed<T>) -> Followed<T> {
        if self.depth >= MAX_NESTING {
            return fault(self.at(), "it is nested too deeply");
        }
        self.depth += 1;
        let found = read(self);
        self.depth -= 1;
        found
    }

    fn keyword(&mut self, all: &[&'static str]) -> Option<&'static str> {
        self.attempt(|this| {
            this.skip_lines();
            let word = lowercase(this.take_while(|c| c.is_ascii_alphabetic()));
            let has_ended = this.peek().is_none_or(|c| ends_a_word(c) || c == '[' || c == '"' || c == '\'');
            all.iter().copied().find(|known| has_ended && *known == word)
        })
    }

    fn is_at_the_end(&mut self) -> bool {
        let more = self.index;
        self.skip_blanks();
        let has_ended = self.peek().is_none_or(|c| is_line_end(c) || ";)}|".contains(c));
        self.index = more;
        has_ended
    }

    fn block_content(&mut self) -> Followed<Block> {
        while self.keyword(&["using"]).is_some() {
            self.take_while(|c| !is_line_end(c));
        }
        let has_parameters = self.attempt(|this| {
            this.skip_lines();
            while this.sees("[") {
                this.bracketed().ok()?;
                this.skip_lines();
            }
            this.keyword(&["param"])
        });
        let parameters = if has_parameters.is_some() { self.parameters()? } else { Vec::new() };
        Ok(Block { parameters, body: self.statements()? })
    }

    /// A type or an attribute, without its brackets or blanks.
    fn bracketed(&mut self) -> Followed<String> {
        let (start, mut open) = (self.index, 0_usize);
        loop {
            match self.peek() {
                None => return self.unexpected(),
                Some(quote @ ('"' | '\'')) => {
                    self.index += 1;
                    self.take_while(|c| c != quote);
                    self.next();
                }
                Some(c) => {
                    self.index += 1;
                    open = (open + usize::from(c == '[')).saturating_sub(usize::from(c == ']'));
                }
            }
            if open == 0 {
                let name = lowercase(self.text.get(start + 1..self.index - 1).unwrap_or_default());
                return Ok(name.replace(char::is_whitespace, "").trim_start_matches("system.").to_owned());
            }
        }
    }

    fn parameters(&mut self) -> Followed<Vec<Parameter>> {
        self.expect("(")?;
        let mut all = Vec::new();
        loop {
            self.skip_lines();
            if self.takes(")") {
                return Ok(all);
            }
            let mut parameter = Parameter::default();
            while self.sees("[") {
                describe(&mut parameter, &self.bracketed()?);
                self.skip_lines();
            }
            self.expect("$")?;
            parameter.name = self.variable_name()?;
            self.skip_lines();
            if self.takes("=") {
                self.skip_lines();
                parameter.default = Some(self.expression(false)?);
                self.skip_lines();
            }
            all.push(parameter);
            self.takes(",");
        }
    }

    fn statements(&mut self) -> Followed<Body> {
        let (mut body, mut items) = (Vec::new(), Vec::new());
        loop {
            self.skip_separators();
            if self.peek().is_none_or(|c| c == ')' || c == '}') {
                self.layout.rows.push(Row { joint: Joint::Line, items });
                return Ok(body);
            }
            let start = self.at();
            let statement = self.statement()?;
            if only_adds(&statement) {
                items.push(self.since(start));
            } else if !items.is_empty() {
                self.layout.rows.push(Row { joint: Joint::Line, items: std::mem::take(&mut items) });
            }
            let ends_in_a_brace = self.text.get(self.index.saturating_sub(1)).is_some_and(|last| last.c == '}');
            if !ends_in_a_brace && !self.is_at_the_end() {
                self.skip_blanks();
                return self.unexpected();
            }
            body.push(statement);
        }
    }

    fn braced(&mut self) -> Followed<Body> {
        self.expect("{")?;
        let body = self.statements()?;
        self.expect("}").map(|()| body)
    }

    fn script_block(&mut self) -> Followed<Block> {
        self.expect("{")?;
        let was = std::mem::replace(&mut self.is_in_a_function, true);
        let block = self.block_content()?;
        self.is_in_a_function = was;
        self.expect("}").map(|()| block)
    }

    fn parenthesized(&mut self) -> Followed<Node> {
        self.expect("(")?;
        self.skip_lines();
        let inner = self.statement()?;
        self.expect(")").map(|()| inner)
    }

    fn statement(&mut self) -> Followed<Node> {
        const KEYWORDS: [&str; 20] = [
            "if", "while", "do", "for", "foreach", "switch", "try", "trap", "function", "filter", "return", "exit",
            "throw", "break", "continue", "begin", "process", "end", "class", "enum",
        ];
        let at = self.at();
        self.nested(|this| match this.keyword(&KEYWORDS) {
            Some(keyword) => Ok(Node { at, kind: this.after_keyword(keyword, at)? }),
            None => this.pipeline(),
        })
    }

    fn after_keyword(&mut self, keyword: &str, at: Origin) -> Followed<Kind> {
        match keyword {
            "if" => self.conditional(),
            "while" | "do" => self.plain_loop(keyword),
            "for" => self.counting_loop(at),
            "foreach" => self.for_each(),
            "switch" => self.switch(),
            "try" => self.guarded(),
            "function" | "filter" => self.function(),
            "begin" | "process" | "end" => self.braced().map(Kind::Sequence),
            // It has a scope of its own, and so leaves the script's variables alone.
            "trap" => self.handler().map(|_| Kind::Sequence(Vec::new())),
            "class" | "enum" => self.definition(at),
            "return" => self.jump(Jump::Return),
            "exit" => self.jump(Jump::Exit),
            "throw" => self.jump(Jump::Throw),
            "break" if self.is_at_the_end() => self.jump(Jump::Break),
            "continue" if self.is_at_the_end() => self.jump(Jump::Continue),
            _ => fault(at, format!("nodeconfig does not understand this use of `{keyword}`")),
        }
    }

    /// A type's methods give something unknown, so its text matters only if it reaches outside.
    fn definition(&mut self, at: Origin) -> Followed<Kind> {
        let (start, mut open) = (self.index, 0_usize);
        loop {
            self.skip_lines();
            match self.peek() {
                None => return self.unexpected(),
                Some(c) if is_single_quote(c) || is_double_quote(c) => _ = self.quoted()?,
                Some(c) => {
                    self.index += 1;
                    open = (open + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
                    if c == '}' && open == 0 {
                        break;
                    }
                }
            }
        }
        let code = lowercase(self.text.get(start..self.index).unwrap_or_default());
        match ["$script:", "$global:", "kubelet.exe"].iter().any(|it| code.contains(it)) {
            true => fault(at, "nodeconfig does not follow what a class does"),
            false => Ok(Kind::Sequence(Vec::new())),
        }
    }

    fn jump(&mut self, jump: Jump) -> Followed<Kind> {
        if self.is_at_the_end() {
            return Ok(Kind::Jump(jump, None));
        }
        self.skip_blanks();
        Ok(Kind::Jump(jump, Some(self.pipeline()?.into())))
    }

    fn conditional(&mut self) -> Followed<Kind> {
        let mut branches = Vec::new();
        loop {
            branches.push((self.parenthesized()?, self.braced()?));
            match self.keyword(&["elseif", "else"]) {
                Some("elseif") => {}
                Some(_) => return Ok(Kind::If(branches, self.braced()?)),
                None => return Ok(Kind::If(branches, Vec::new())),
            }
        }
    }

    fn plain_loop(&mut self, keyword: &str) -> Followed<Kind> {
        let before = (keyword == "while").then(|| self.parenthesized()).transpose()?;
        let mut this = Loop { before, body: self.braced()?, step: None, after: None };
        if this.before.is_none() {
            let Some(keyword) = self.keyword(&["while", "until"]) else { return self.unexpected() };
            this.after = Some((self.parenthesized()?, keyword == "while"));
        }
        Ok(Kind::Loop(this.into()))
    }

    fn counting_loop(&mut self, at: Origin) -> Followed<Kind> {
        self.expect("(")?;
        let mut part = || {
            self.skip_lines();
            let part = (!self.is_at_the_end()).then(|| self.statement()).transpose();
            self.follows(";");
            part
        };
        let (start, before, step) = (part()?, part()?, part()?);
        self.expect(")")?;
        let kind = Kind::Loop(Loop { before, body: self.braced()?, step, after: None }.into());
        Ok(Kind::Sequence(start.into_iter().chain([Node { at, kind }]).collect()))
    }

    fn for_each(&mut self) -> Followed<Kind> {
        self.expect("(")?;
        self.expect("$")?;
        let name = self.variable_name()?;
        if self.keyword(&["in"]).is_none() {
            return self.unexpected();
        }
        self.skip_lines();
        let items = self.statement()?;
        self.expect(")")?;
        Ok(Kind::ForEach(name, items.into(), self.braced()?))
    }

    fn switch(&mut self) -> Followed<Kind> {
        let mut operator = "eq";
        if self.follows("-") {
            operator = match self.keyword(&["regex", "wildcard", "exact"]) {
                Some("regex") => "match",
                Some("wildcard") => "like",
                Some(_) => "eq",
                None => return self.unexpected(),
            };
        }
        let mut this = Switch { subject: self.parenthesized()?, operator, clauses: Vec::new(), default: Vec::new() };
        self.expect("{")?;
        loop {
            self.skip_separators();
            if self.takes("}") {
                return Ok(Kind::Switch(this.into()));
            }
            match self.keyword(&["default"]) {
                Some(_) => this.default = self.braced()?,
                None => this.clauses.push((self.word()?, self.braced()?)),
            }
        }
    }

    fn handler(&mut self) -> Followed<Body> {
        self.skip_lines();
        while self.sees("[") {
            self.bracketed()?;
            self.follows(",");
            self.skip_lines();
        }
        self.braced()
    }

    fn guarded(&mut self) -> Followed<Kind> {
        let (body, mut handlers) = (self.braced()?, Vec::new());
        while self.keyword(&["catch"]).is_some() {
            handlers.push(self.handler()?);
        }
        let last = self.keyword(&["finally"]).map(|_| self.braced()).transpose()?;
        Ok(Kind::Try(body, handlers, last.unwrap_or_default()))
    }

    fn function(&mut self) -> Followed<Kind> {
        self.skip_lines();
        let name = lowercase(self.take_while(|c| !ends_a_word(c)));
        self.skip_lines();
        let mut parameters = if self.sees("(") { self.parameters()? } else { Vec::new() };
        let mut block = self.script_block()?;
        block.parameters.append(&mut parameters);
        Ok(Kind::Function(name, Rc::new(block)))
    }
}

/// Takes from a type or an attribute what decides which argument a parameter gets.
fn describe(parameter: &mut Parameter, bracketed: &str) {
    let Some((attribute, settings)) = bracketed.split_once('(') else {
        parameter.kind = Some(bracketed.to_owned());
        return;
    };
    for setting in settings.trim_end_matches(')').split(',') {
        match (attribute, setting.split_once('=').unwrap_or((setting, "$true"))) {
            ("alias", _) => parameter.aliases.push(setting.trim_matches(['"', '\'']).to_owned()),
            ("parameter", ("position", position)) => parameter.position = position.parse().ok(),
            ("parameter", ("valuefromremainingarguments", "$true")) => parameter.takes_the_rest = true,
            _ => {}
        }
    }
}
