//! Where a file's strings and lists lie, which is all that an edit needs to know of its language.

use std::ops::Range;

use super::text::Text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Single,
    Double,
    HereSingle,
    HereDouble,
    /// A command's argument without quotes around it.
    Bare,
    Json,
    /// A line of a file, or a registry value.
    None,
}

pub struct Literal {
    pub quoting: Quoting,
    /// With its quotes.
    pub outer: Range<usize>,
    /// Where its content ends.
    pub end: usize,
    /// Its content, with one unknown character for each variable or expression.
    pub content: Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Joint {
    Comma,
    Space,
    Line,
}

/// Things in a row, of which one can be left out, or followed by another.
pub struct Row {
    pub joint: Joint,
    pub items: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Layout {
    pub literals: Vec<Literal>,
    pub rows: Vec<Row>,
}
