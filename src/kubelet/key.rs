//! The name of a kubelet setting that a rule reads. A mistyped one does not compile.

use std::fmt;

use super::fields::{FIELDS, Field};
use super::tables::FLAGS;

/// A config field by its dotted name, or a flag that has no field as `--name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: &'static str,
    pub field: Option<&'static Field>,
}

macro_rules! key {
    ($name:literal) => {
        const { $crate::kubelet::key::Key::known($name) }
    };
}

macro_rules! keys {
    ($($name:literal),+ $(,)?) => { [$($crate::kubelet::key::key!($name)),+] };
}

pub(crate) use {key, keys};

impl Key {
    /// Only for `key!`, which has the compiler run it.
    pub const fn known(name: &'static str) -> Self {
        let mut fields = FIELDS;
        while let [field, rest @ ..] = fields {
            if matches!(after(field.name.as_bytes(), name.as_bytes()), Some([])) {
                return Self { name, field: Some(field) };
            }
            fields = rest;
        }
        let is_a_flag = matches!(name.as_bytes(), [b'-', b'-', flag @ ..] if has_word(FLAGS.text().as_bytes(), flag));
        assert!(is_a_flag, "the kubelet has no such field or flag");
        Self { name, field: None }
    }

    pub fn flag(self) -> Option<&'static str> {
        self.name.strip_prefix("--")
    }
}

const fn after<'a>(mut text: &'a [u8], mut prefix: &[u8]) -> Option<&'a [u8]> {
    while let [wanted, more @ ..] = prefix {
        match text {
            [found, rest @ ..] if *found == *wanted => (text, prefix) = (rest, more),
            _ => return None,
        }
    }
    Some(text)
}

const fn has_word(mut text: &[u8], word: &[u8]) -> bool {
    while let [first, rest @ ..] = text {
        if *first == b' ' && matches!(after(rest, word), Some([b' ' | b'\n', ..])) {
            return true;
        }
        text = rest;
    }
    false
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
