//! Expressions, with PowerShell's precedence: a comma binds more tightly than any operator between two values.

use std::rc::Rc;

use super::{MAX_NESTING, Parser, is_dash, is_double_quote, is_single_quote};
use crate::launch::windows::script::layout::{Joint, Row};
use crate::launch::windows::script::syntax::{Kind, Node};
use crate::launch::windows::script::text::{Followed, fault, lowercase};

const COMPARISONS: &str = "eq ne lt le gt ge like notlike match notmatch contains notcontains in notin replace split";

/// The higher, the more tightly it binds.
fn precedence(operator: &str) -> Option<usize> {
    let compares = |name: &str| COMPARISONS.split(' ').any(|known| known == name);
    Some(match operator {
        "and" | "or" | "xor" => 1,
        "band" | "bor" | "bxor" => 2,
        "join" | "is" | "isnot" | "as" | "shl" | "shr" => 3,
        _ if compares(operator) || operator.strip_prefix(['c', 'i']).is_some_and(compares) => 3,
        "+" | "-" => 4,
        "*" | "/" | "%" => 5,
        "f" => 6,
        ".." => 7,
        _ => return None,
    })
}

fn step(target: Node, operator: &str) -> Kind {
    let one = Node { at: target.at, kind: Kind::Number(1) };
    Kind::Assign(target.into(), Some(operator.to_owned()), one.into())
}

impl Parser<'_> {
    /// Among a method's arguments, a comma ends it.
    pub(super) fn expression(&mut self, takes_commas: bool) -> Followed<Node> {
        self.above(0, takes_commas)
    }

    fn above(&mut self, level: usize, takes_commas: bool) -> Followed<Node> {
        let first = if takes_commas { self.list()? } else { self.unary()? };
        let mut rest = Vec::new();
        while let Some((operator, own)) = self.attempt(|this| this.operator().filter(|(_, own)| *own > level)) {
            self.skip_lines();
            rest.push((operator, self.above(own, takes_commas)?));
        }
        Ok(if rest.is_empty() { first } else { Node { at: first.at, kind: Kind::Chain(first.into(), rest) } })
    }

    fn operator(&mut self) -> Option<(String, usize)> {
        self.skip_blanks();
        let name = match self.next()?.c {
            '.' if self.takes(".") => "..".to_owned(),
            _ if self.sees("=") || self.sees(">") => return None,
            c if is_dash(c) && self.peek()?.is_alphabetic() => lowercase(self.take_while(char::is_alphabetic)),
            c if is_dash(c) => "-".to_owned(),
            c if "+*/%".contains(c) => c.to_string(),
            _ => return None,
        };
        precedence(&name).map(|level| (name, level))
    }

    fn list(&mut self) -> Followed<Node> {
        let (at, mut all, mut items) = (self.at(), Vec::new(), Vec::new());
        loop {
            let start = self.at();
            all.push(self.unary()?);
            items.push(self.since(start));
            if !self.follows(",") {
                break;
            }
            self.skip_lines();
        }
        self.layout.rows.push(Row { joint: Joint::Comma, items });
        Ok(match <[Node; 1]>::try_from(all) {
            Ok([only]) => only,
            Err(all) => Node { at, kind: Kind::List(all) },
        })
    }

    fn unary(&mut self) -> Followed<Node> {
        let at = self.at();
        let operand = |this: &mut Self| {
            this.skip_lines();
            this.nested(Self::unary)
        };
        let kind = match self.peek() {
            Some('[') => return self.typed(),
            _ if self.takes("++") => step(operand(self)?, "+"),
            _ if self.takes("--") => step(operand(self)?, "-"),
            _ if self.takes(",") => Kind::List(vec![operand(self)?]),
            _ if self.takes("!") => Kind::Unary("not".to_owned(), operand(self)?.into()),
            Some(c) if is_dash(c) || c == '+' => {
                self.index += 1;
                let name = lowercase(self.take_while(char::is_alphabetic));
                Kind::Unary(if name.is_empty() { c.to_string() } else { name }, operand(self)?.into())
            }
            _ => return self.postfixed(false),
        };
        Ok(Node { at, kind })
    }

    /// A type, and what is asked of it or cast to it.
    fn typed(&mut self) -> Followed<Node> {
        let (at, name) = (self.at(), self.bracketed()?);
        if self.takes("::") {
            let member = lowercase(self.take_while(|c| c.is_alphanumeric() || c == '_'));
            let arguments = self.sees("(").then(|| self.method_arguments()).transpose()?;
            return self.suffixes(Node { at, kind: Kind::Static(name, member, arguments) }, false);
        }
        let casts = self.attempt(|this| {
            this.skip_blanks();
            let begins_a_value = |c: &char| "$(@[{!".contains(*c) || is_single_quote(*c) || is_double_quote(*c);
            this.peek().filter(|c| begins_a_value(c) || c.is_ascii_digit())
        });
        match casts {
            Some(_) => Ok(Node { at, kind: Kind::Cast(name, self.nested(Self::unary)?.into()) }),
            None => self.suffixes(Node { at, kind: Kind::Unknown }, false),
        }
    }

    pub(super) fn postfixed(&mut self, is_an_argument: bool) -> Followed<Node> {
        let value = self.nested(Self::primary)?;
        self.suffixes(value, is_an_argument)
    }

    fn suffixes(&mut self, mut value: Node, is_an_argument: bool) -> Followed<Node> {
        let at = value.at;
        for _ in 0..MAX_NESTING / 2 {
            let kind = if self.takes("[") {
                self.skip_lines();
                let index = self.nested(|this| this.expression(true))?;
                self.expect("]")?;
                Kind::Index(value.into(), index.into())
            } else if !self.sees("..") && (self.takes(".") || self.takes("::")) {
                if !is_an_argument {
                    self.skip_lines();
                }
                let name = self.name()?.into();
                match self.peek() {
                    Some('(') => Kind::Method(value.into(), name, self.method_arguments()?),
                    Some('{') if !is_an_argument => Kind::Method(value.into(), name, vec![self.nested(Self::primary)?]),
                    _ => Kind::Member(value.into(), name),
                }
            } else if !is_an_argument && self.takes("++") {
                step(value, "+")
            } else if !is_an_argument && self.takes("--") {
                step(value, "-")
            } else {
                return Ok(value);
            };
            value = Node { at, kind };
        }
        fault(at, "it is nested too deeply")
    }

    /// Of a member, or of a key in a table.
    fn name(&mut self) -> Followed<Node> {
        let at = self.at();
        match self.take_while(|c| c.is_alphanumeric() || c == '_') {
            [] => self.nested(Self::primary),
            name => Ok(Node { at, kind: Kind::Text(name.to_vec()) }),
        }
    }

    fn method_arguments(&mut self) -> Followed<Vec<Node>> {
        self.expect("(")?;
        let mut all = Vec::new();
        loop {
            self.skip_lines();
            if self.takes(")") {
                return Ok(all);
            }
            if !all.is_empty() {
                self.expect(",")?;
                self.skip_lines();
            }
            all.push(self.nested(|this| this.expression(false))?);
        }
    }

    fn primary(&mut self) -> Followed<Node> {
        let (at, is_quote) = (self.at(), |c: char| is_single_quote(c) || is_double_quote(c));
        let kind = match self.peek() {
            Some('$') => return self.expansion(),
            Some(c) if is_quote(c) => return self.quoted(),
            Some('@') if self.ahead(1).is_some_and(is_quote) => return self.here_string(),
            Some('(') => Kind::Group(self.parenthesized()?.into()),
            Some('{') => Kind::Block(Rc::new(self.script_block()?)),
            Some(c) if c.is_ascii_digit() => self.number(),
            _ if self.takes("@(") => {
                let body = self.statements()?;
                self.expect(")").map(|()| Kind::Array(body))?
            }
            _ if self.takes("@{") => self.table()?,
            _ => return self.unexpected(),
        };
        Ok(Node { at, kind })
    }

    fn number(&mut self) -> Kind {
        let digits = lowercase(self.take_while(|c| c.is_ascii_alphanumeric()));
        if self.sees(".") && self.ahead(1).is_some_and(|c| c.is_ascii_digit()) {
            self.take_while(|c| c.is_ascii_alphanumeric() || c == '.');
            return Kind::Unknown;
        }
        digits.parse().map_or(Kind::Unknown, Kind::Number)
    }

    fn table(&mut self) -> Followed<Kind> {
        let mut entries = Vec::new();
        loop {
            self.skip_separators();
            if self.takes("}") {
                return Ok(Kind::Table(entries));
            }
            let key = self.name()?;
            let key = self.suffixes(key, true)?;
            self.expect("=")?;
            self.skip_lines();
            entries.push((key, self.statement()?));
        }
    }
}
