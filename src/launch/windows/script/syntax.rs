//! A PowerShell script as a tree. Every name in it is in lower case.

use std::rc::Rc;

use super::text::{Origin, Text};

pub struct Node {
    pub at: Origin,
    pub kind: Kind,
}

pub type Body = Vec<Node>;

pub enum Kind {
    Text(Text),
    Number(i64),
    /// Valid, and of no use to a kubelet, such as a fraction or a type.
    Unknown,
    Template(Vec<Node>),
    /// With its scope or drive, as in `env:path`.
    Variable(String),
    /// `$MyInvocation` in the script at this path.
    Invocation(Text),
    /// `a, b`
    List(Vec<Node>),
    /// `(a)`
    Group(Box<Node>),
    /// `$(a)`
    Output(Body),
    /// `@(a)`
    Array(Body),
    Table(Vec<(Node, Node)>),
    Block(Rc<Block>),
    Cast(String, Box<Node>),
    Unary(String, Box<Node>),
    /// Operators that apply from left to right.
    Chain(Box<Node>, Vec<(String, Node)>),
    Member(Box<Node>, Box<Node>),
    Index(Box<Node>, Box<Node>),
    Method(Box<Node>, Box<Node>, Vec<Node>),
    /// `[type]::name`, with arguments if it is a method.
    Static(String, String, Option<Vec<Node>>),
    /// With the operator of `+=` and its like.
    Assign(Box<Node>, Option<String>, Box<Node>),
    Pipeline(Vec<Stage>),
    If(Vec<(Node, Body)>, Body),
    Loop(Box<Loop>),
    ForEach(String, Box<Node>, Body),
    Switch(Box<Switch>),
    /// The body, each `catch`, and `finally`.
    Try(Body, Vec<Body>, Body),
    Function(String, Rc<Block>),
    Jump(Jump, Option<Box<Node>>),
    Sequence(Body),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Jump {
    Break,
    Continue,
    Return,
    Exit,
    Throw,
}

pub struct Loop {
    /// What must hold before each round.
    pub before: Option<Node>,
    pub body: Body,
    pub step: Option<Node>,
    /// The loop goes on while this has that truth.
    pub after: Option<(Node, bool)>,
}

pub struct Switch {
    pub subject: Node,
    pub operator: &'static str,
    pub clauses: Vec<(Node, Body)>,
    pub default: Body,
}

pub struct Stage {
    pub source: Producer,
    /// The files after `>`, each with whether it takes the output, as opposed to the errors.
    pub redirections: Vec<(Node, bool)>,
}

pub enum Producer {
    Expression(Node),
    Command { name: Node, arguments: Vec<Argument>, is_dotted: bool },
}

pub enum Argument {
    Value(Node),
    /// `a,b`, which a program gets as one argument unless there are blanks.
    List {
        items: Node,
        has_blanks: bool,
    },
    /// `-Name`, or `-Name:value` with whether a blank follows the colon.
    Name(Text, Option<(Node, bool)>),
    Splat(Node),
    /// What follows `--%`.
    Verbatim(Text),
}

#[derive(Default)]
pub struct Block {
    pub parameters: Vec<Parameter>,
    pub body: Body,
}

#[derive(Default)]
pub struct Parameter {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Option<String>,
    pub default: Option<Node>,
    pub position: Option<usize>,
    pub takes_the_rest: bool,
}
