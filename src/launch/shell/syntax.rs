//! Puts a script's words together into commands, branches, loops and functions.

use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;
use std::vec::IntoIter;

use super::words::{self, Fault, MAX_DEPTH, TOO_DEEP, Token, Word, bare};

const MALFORMED: Fault = "a block that is not closed, or a keyword out of its place";
const CLOSERS: [&str; 12] = ["then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", ";&", ";;&"];

#[derive(Clone, Debug, Default)]
pub struct Simple {
    pub words: Vec<Word>,
    /// From its first word to its last.
    pub range: Range<usize>,
    pub redirections: Vec<(&'static str, Word)>,
}

#[derive(Clone, Debug)]
pub enum Node {
    Simple(Simple),
    Sequence(Vec<Node>),
    /// A condition, what follows if it holds, and what if not. `&&` and `||` are these too.
    If(Box<[Node; 3]>),
    Not(Box<Node>),
    /// What it does to variables stays within it.
    Subshell(Box<Node>),
    /// With a `for`'s variable.
    Loop(Option<String>, Box<Node>),
    Case(Word, Vec<(Vec<Word>, Node)>),
    Function(String, Rc<Node>),
    /// A command that only has this outcome.
    Outcome(bool),
}

pub fn parse(text: &str) -> Result<Node, Fault> {
    let mut parser = Parser { tokens: words::tokens(text)?.into_iter().peekable(), depth: 0 };
    let all = parser.list()?;
    parser.tokens.next().map_or(Ok(all), |_| Err(MALFORMED))
}

struct Parser {
    tokens: Peekable<IntoIter<Token>>,
    depth: usize,
}

fn spelling(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word, _) => bare(word),
        Token::Operator(operator) => Some(operator),
        Token::Redirection(..) => None,
    }
}

impl Parser {
    fn takes(&mut self, wanted: &str) -> bool {
        self.tokens.next_if(|token| spelling(token) == Some(wanted)).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<(), Fault> {
        self.takes(wanted).then_some(()).ok_or(MALFORMED)
    }

    fn skip_lines(&mut self) {
        while self.takes("\n") {}
    }

    fn word(&mut self) -> Option<Word> {
        match self.tokens.next_if(|token| matches!(token, Token::Word(..)))? {
            Token::Word(word, _) => Some(word),
            _ => None,
        }
    }

    fn name(&mut self) -> Result<String, Fault> {
        self.word().as_ref().and_then(bare).map(str::to_owned).ok_or(MALFORMED)
    }

    fn deeper(&mut self) -> Result<(), Fault> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(TOO_DEEP) } else { Ok(()) }
    }

    fn list(&mut self) -> Result<Node, Fault> {
        let mut all = Vec::new();
        loop {
            while self.takes("\n") || self.takes(";") {}
            if self.tokens.peek().is_none_or(|token| spelling(token).is_some_and(|it| CLOSERS.contains(&it))) {
                return Ok(Node::Sequence(all));
            }
            let chain = self.chain()?;
            all.push(if self.takes("&") { Node::Subshell(chain.into()) } else { chain });
        }
    }

    fn list_until(&mut self, closer: &str) -> Result<Node, Fault> {
        let list = self.list()?;
        self.expect(closer).map(|()| list)
    }

    fn chain(&mut self) -> Result<Node, Fault> {
        let depth = self.depth;
        let mut left = self.pipeline()?;
        while let Some(operator) = ["&&", "||"].into_iter().find(|operator| self.takes(operator)) {
            self.deeper()?;
            self.skip_lines();
            let right = self.pipeline()?;
            left = Node::If(Box::new(match operator {
                "&&" => [left, right, Node::Outcome(false)],
                _ => [left, Node::Outcome(true), right],
            }));
        }
        self.depth = depth;
        Ok(left)
    }

    fn pipeline(&mut self) -> Result<Node, Fault> {
        let is_negated = self.takes("!");
        let mut all = vec![self.command()?];
        while self.takes("|") || self.takes("|&") {
            self.skip_lines();
            all.push(self.command()?);
        }
        let node = match <[Node; 1]>::try_from(all) {
            Ok([only]) => only,
            Err(all) => Node::Sequence(all.into_iter().map(|node| Node::Subshell(node.into())).collect()),
        };
        Ok(if is_negated { Node::Not(node.into()) } else { node })
    }

    fn command(&mut self) -> Result<Node, Fault> {
        let depth = self.depth;
        self.deeper()?;
        let openers = ["if", "while", "until", "for", "case", "{", "(", "function"];
        let node = match openers.into_iter().find(|opener| self.takes(opener)) {
            None => self.simple()?,
            Some("if") => self.branches()?,
            Some("for") => self.for_loop()?,
            Some("case") => self.case()?,
            Some("{") => self.list_until("}")?,
            Some("(") => Node::Subshell(self.list_until(")")?.into()),
            Some("function") => {
                let name = self.name()?;
                self.takes("(").then(|| self.takes(")"));
                self.function(name)?
            }
            Some(_) => Node::Loop(None, Node::Sequence(vec![self.list_until("do")?, self.list_until("done")?]).into()),
        };
        self.depth = depth;
        let mut redirections = Vec::new();
        while let Some(Token::Redirection(operator, target)) =
            self.tokens.next_if(|token| matches!(token, Token::Redirection(..)))
        {
            redirections.push((operator, target));
        }
        Ok(match redirections.is_empty() {
            true => node,
            false => Node::Sequence(vec![Node::Simple(Simple { redirections, ..Simple::default() }), node]),
        })
    }

    fn function(&mut self, name: String) -> Result<Node, Fault> {
        self.skip_lines();
        Ok(Node::Function(name, self.command()?.into()))
    }

    fn simple(&mut self) -> Result<Node, Fault> {
        let mut simple = Simple::default();
        while let Some(token) = self.tokens.next_if(|token| !matches!(token, Token::Operator(_))) {
            match token {
                Token::Word(word, range) => {
                    simple.range = if simple.words.is_empty() { range } else { simple.range.start..range.end };
                    simple.words.push(word);
                }
                Token::Redirection(operator, target) => simple.redirections.push((operator, target)),
                Token::Operator(_) => {}
            }
        }
        match &simple.words[..] {
            [name] if self.takes("(") => {
                self.expect(")")?;
                self.function(bare(name).ok_or(MALFORMED)?.to_owned())
            }
            [] if simple.redirections.is_empty() => Err(MALFORMED),
            _ => Ok(Node::Simple(simple)),
        }
    }

    fn branches(&mut self) -> Result<Node, Fault> {
        let (condition, body) = (self.list_until("then")?, self.list()?);
        let otherwise = if self.takes("elif") {
            self.deeper()?;
            self.branches()?
        } else {
            self.takes("else");
            self.list_until("fi")?
        };
        Ok(Node::If(Box::new([condition, body, otherwise])))
    }

    fn for_loop(&mut self) -> Result<Node, Fault> {
        let name = self.word().as_ref().and_then(bare).unwrap_or_default().to_owned();
        self.skip_lines();
        if self.takes("in") {
            while self.word().is_some() {}
        }
        while self.takes("\n") || self.takes(";") {}
        self.expect("do")?;
        Ok(Node::Loop(Some(name), self.list_until("done")?.into()))
    }

    fn case(&mut self) -> Result<Node, Fault> {
        let (subject, mut arms) = (self.word().ok_or(MALFORMED)?, Vec::new());
        self.skip_lines();
        self.expect("in")?;
        loop {
            self.skip_lines();
            if self.takes("esac") {
                return Ok(Node::Case(subject, arms));
            }
            self.takes("(");
            let patterns = std::iter::from_fn(|| self.word().inspect(|_| _ = self.takes("|"))).collect();
            self.expect(")")?;
            arms.push((patterns, self.list()?));
            self.takes(";;");
        }
    }
}
