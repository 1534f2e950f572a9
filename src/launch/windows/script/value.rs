//! What a variable can hold when the script is read and not run: a value, one of several, or anything at all.

use std::rc::Rc;

use super::syntax::Block;
use super::text::{self, Char, Origin, Text, UNKNOWN, made};

/// The most values that one is followed with. Each condition that cannot be decided may double them.
pub const MAX_WAYS: usize = 256;
/// The longest text that an operation may give.
pub const MAX_TEXT: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Default)]
pub enum Value {
    /// What a command gives that puts nothing out. Unlike `$null`, it adds no item to a list.
    #[default]
    Nothing,
    Null,
    Bool(bool),
    Number(i64),
    Version(Vec<i64>),
    Text(Rc<[Char]>),
    List(Rc<List>),
    Table(Rc<Table>),
    Block(Rc<Block>),
    /// Never within a list or within another.
    OneOf(Rc<[Value]>),
    /// With the place that works it out.
    Unknown(Origin),
}

/// What stays the same when a list or a table is changed in place, so that the change shows under all its names.
pub type Identity = Rc<()>;

#[derive(Clone, Default)]
pub struct List {
    pub identity: Identity,
    /// An unknown item may stand for any number of them.
    pub items: Vec<Value>,
    /// Whether it has `Add`, as an array does not.
    pub grows: bool,
    /// Whether that puts the new item's index out, as an `ArrayList` does.
    pub tells_index: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Hashtable,
    Object,
    /// It has more members than those listed.
    Partial,
    Process,
}

#[derive(Clone)]
pub struct Table {
    pub identity: Identity,
    pub class: Class,
    pub entries: Vec<(Text, Value)>,
}

impl Table {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries.iter().find(|(name, _)| text::string(name).eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub fn with(&self, key: Text, value: Value) -> Value {
        let (mut new, name) = (self.clone(), text::lowercase(&key));
        match new.entries.iter_mut().find(|(old, _)| text::lowercase(old) == name) {
            Some((_, old)) => *old = value,
            None => new.entries.push((key, value)),
        }
        Value::Table(new.into())
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nothing, Self::Nothing) | (Self::Null, Self::Null) | (Self::Unknown(_), Self::Unknown(_)) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::Version(a), Self::Version(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => Rc::ptr_eq(a, b) || a == b,
            (Self::List(a), Self::List(b)) => Rc::ptr_eq(a, b) || (a.grows, &a.items) == (b.grows, &b.items),
            (Self::Table(a), Self::Table(b)) => Rc::ptr_eq(a, b) || (a.class, &a.entries) == (b.class, &b.entries),
            (Self::Block(a), Self::Block(b)) => Rc::ptr_eq(a, b),
            (Self::OneOf(a), Self::OneOf(b)) => {
                Rc::ptr_eq(a, b) || a.len() == b.len() && a.iter().all(|it| b.contains(it))
            }
            _ => false,
        }
    }
}

impl From<&[Char]> for Value {
    fn from(text: &[Char]) -> Self {
        match text {
            [first, ..] if text.iter().all(|it| it.c == UNKNOWN) => Self::Unknown(first.at),
            _ => Self::Text(text.into()),
        }
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        text.as_slice().into()
    }
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(List { items: items.into_iter().map(Into::into).collect(), ..List::default() }.into())
    }

    pub fn table(class: Class, entries: Vec<(Text, Self)>) -> Self {
        Self::Table(Table { identity: Identity::default(), class, entries }.into())
    }

    /// What a pipeline gives that has put these out.
    pub fn output(items: Vec<Self>) -> Self {
        match <[Self; 1]>::try_from(items) {
            Ok([only]) => only,
            Err(items) if items.is_empty() => Self::Nothing,
            Err(items) => Self::list(items),
        }
    }

    pub fn one_of(values: impl IntoIterator<Item = Self>, at: Origin) -> Self {
        let mut all: Vec<Self> = Vec::new();
        for value in values {
            for way in value.ways() {
                match way {
                    Self::Unknown(_) => return way.clone(),
                    _ if all.contains(way) => {}
                    _ if all.len() == MAX_WAYS => return Self::Unknown(at),
                    _ => all.push(way.clone()),
                }
            }
        }
        if all.len() > 1 { Self::OneOf(all.into()) } else { all.pop().unwrap_or_default() }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Nothing | Self::Null)
    }

    pub fn ways(&self) -> &[Self] {
        if let Self::OneOf(ways) = self { ways } else { std::slice::from_ref(self) }
    }

    /// As a pipeline or `foreach` takes it apart.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Nothing => &[],
            Self::List(list) => &list.items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Where the first thing is worked out that leaves the number of its items open.
    pub fn uncounted(&self) -> Option<Origin> {
        self.items().iter().find_map(|item| if let Self::Unknown(at) = item { Some(*at) } else { None })
    }

    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Nothing | Self::Null => Some(false),
            Self::Bool(truth) => Some(*truth),
            Self::Number(number) => Some(*number != 0),
            Self::Text(text) => Some(!text.is_empty()),
            Self::List(list) => match list.items.as_slice() {
                [Self::List(inner)] => Some(!inner.items.is_empty()),
                [only] => only.truth(),
                items => self.uncounted().is_none().then_some(!items.is_empty()),
            },
            Self::Version(_) | Self::Table(_) | Self::Block(_) => Some(true),
            Self::OneOf(ways) => ways.iter().map(Self::truth).reduce(|a, b| a.filter(|_| a == b)).flatten(),
            Self::Unknown(_) => None,
        }
    }

    /// As it reads within a string that is written at `at`.
    pub fn text(&self, at: Origin) -> Text {
        match self {
            Self::Nothing | Self::Null => Text::new(),
            Self::Bool(truth) => made(if *truth { "True" } else { "False" }, at),
            Self::Number(number) => made(&number.to_string(), at),
            Self::Version(parts) => made(&parts.iter().map(i64::to_string).collect::<Vec<_>>().join("."), at),
            Self::Text(text) => text.to_vec(),
            Self::List(_) => self.joined(&made(" ", at), at),
            Self::Unknown(at) => vec![Char { c: UNKNOWN, at: *at }],
            Self::Table(_) | Self::Block(_) | Self::OneOf(_) => Self::Unknown(at).text(at),
        }
    }

    /// As an item of a list reads, where a list within it gives only the name of its type.
    pub fn item_text(&self, at: Origin) -> Text {
        if let Self::List(_) = self { Self::Unknown(at).text(at) } else { self.text(at) }
    }

    pub fn joined(&self, separator: &[Char], at: Origin) -> Text {
        if self.items().len().saturating_mul(separator.len()) > MAX_TEXT {
            return Self::Unknown(at).text(at);
        }
        self.items().iter().map(|item| item.item_text(at)).collect::<Vec<_>>().join(separator)
    }

    /// `None` unless all of it is known.
    pub fn string(&self) -> Option<String> {
        Some(text::string(&self.text(Origin::default()))).filter(|it| !it.contains(UNKNOWN))
    }

    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Nothing | Self::Null => Some(0),
            Self::Number(number) => Some(*number),
            Self::Text(text) => text::string(text).trim().parse().ok(),
            _ => None,
        }
    }

    pub fn identity(&self) -> Option<&Identity> {
        match self {
            Self::List(list) => Some(&list.identity),
            Self::Table(table) => Some(&table.identity),
            _ => None,
        }
    }

    /// The value with `new` wherever it held the list or table of this identity. `None` if it held none.
    pub fn updated(&self, identity: &Identity, new: &Self, at: Origin) -> Option<Self> {
        let all = |values: Vec<&Self>| {
            let updated: Vec<Option<Self>> = values.iter().map(|it| it.updated(identity, new, at)).collect();
            let has_changed = updated.iter().any(Option::is_some);
            let merged = updated.into_iter().zip(values).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
            has_changed.then(|| merged.collect::<Vec<_>>())
        };
        Some(match self {
            _ if self.identity().is_some_and(|own| Rc::ptr_eq(own, identity)) => new.clone(),
            Self::List(list) => {
                Self::List(List { items: all(list.items.iter().collect())?, ..List::clone(list) }.into())
            }
            Self::Table(table) => {
                let values = all(table.entries.iter().map(|(_, value)| value).collect())?;
                let entries = table.entries.iter().map(|(key, _)| key.clone()).zip(values).collect();
                Self::Table(Table { entries, identity: table.identity.clone(), class: table.class }.into())
            }
            Self::OneOf(ways) => Self::one_of(all(ways.iter().collect())?, at),
            _ => return None,
        })
    }

    /// About how much work it is to copy it. `None` if it is nested too deeply.
    pub fn size(&self) -> Option<usize> {
        self.size_at(0)
    }

    fn size_at(&self, depth: usize) -> Option<usize> {
        let inner = |value: &Self| value.size_at(depth + 1);
        let within: Option<usize> = match self {
            _ if depth > MAX_DEPTH => None,
            Self::Text(text) => Some(text.len()),
            Self::List(list) => list.items.iter().map(inner).sum(),
            Self::OneOf(ways) => ways.iter().map(inner).sum(),
            Self::Table(table) => table.entries.iter().map(|(_, value)| inner(value)).sum(),
            _ => Some(0),
        };
        Some(within? + 1)
    }
}
