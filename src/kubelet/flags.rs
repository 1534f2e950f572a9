//! The kubelet's command line, read as its flag library (pflag) reads it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::fields::{self, Field, Kind};
use super::values::Path;

/// Flags with no config field that take no value unless it follows an `=`.
const BARE: &str = "add-dir-header alsologtostderr enable-load-reader exit-on-lock-contention \
    experimental-allocatable-ignore-eviction experimental-kernel-memcg-notification help \
    keep-terminated-pod-volumes log-cadvisor-usage logtostderr one-output register-schedulable \
    skip-headers skip-log-headers storage-driver-secure version windows-service";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    /// Without its dashes, and with `_` as `-`.
    pub name: String,
    pub value: String,
    /// Its one or two words in argv.
    pub words: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    pub flags: Vec<Flag>,
    /// Words that are no flag and no flag's value. The kubelet exits on one.
    pub strays: Vec<usize>,
}

pub fn is_bare(name: &str) -> bool {
    BARE.split_whitespace().any(|bare| bare == name)
        || fields::by_flag(name).is_some_and(|field| field.kind == Kind::Bool)
}

/// Whether repeats of the flag add up, where for other flags the last one wins.
pub fn accumulates(name: &str) -> bool {
    name == "node-labels"
        || (name != "register-with-taints" && fields::by_flag(name).is_some_and(|field| !field.kind.is_scalar()))
}

impl CommandLine {
    pub fn parse(argv: &[impl AsRef<str>]) -> Self {
        let mut line = Self::default();
        let mut words = argv.iter().map(AsRef::as_ref).enumerate().peekable();
        while let Some((start, word)) = words.next() {
            let (name, value) = match (word.strip_prefix("--"), word.strip_prefix("-v")) {
                (Some(""), _) => {
                    line.strays.extend(words.by_ref().map(|(index, _)| index));
                    break;
                }
                (Some(long), _) => long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v))),
                (None, Some("")) => ("v", None),
                (None, Some(level)) => ("v", Some(level.strip_prefix('=').unwrap_or(level))),
                (None, None) => {
                    line.strays.push(start);
                    continue;
                }
            };
            let name = name.replace('_', "-");
            let (value, length) = match value {
                Some(value) => (value, 1),
                None if is_bare(&name) => ("true", 1),
                // A flag that we do not know may be bare, so it never swallows another flag.
                None => words
                    .next_if(|(_, next)| !next.starts_with("--") || fields::by_flag(&name).is_some())
                    .map_or(("true", 1), |(_, next)| (next, 2)),
            };
            line.flags.push(Flag { name, value: value.to_owned(), words: start..start + length });
        }
        line
    }

    pub fn named<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a Flag> {
        self.flags.iter().filter(move |flag| flag.name == name)
    }

    /// The value that the kubelet ends up with.
    pub fn value(&self, name: &str) -> Option<String> {
        let last = self.named(name).next_back()?;
        if !accumulates(name) {
            return Some(last.value.clone());
        }
        let parts = self.named(name).map(|flag| flag.value.as_str()).filter(|part| !part.is_empty());
        Some(parts.collect::<Vec<_>>().join(","))
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        let mut values: BTreeMap<String, String> = BTreeMap::new();
        for Flag { name, value, .. } in &self.flags {
            let whole = values.entry(name.clone()).or_default();
            if !accumulates(name) {
                whole.clear();
            } else if !whole.is_empty() && !value.is_empty() {
                whole.push(',');
            }
            whole.push_str(value);
        }
        values
    }

    /// Whether the flag has this value, or is absent where `wanted` is `None`.
    pub fn has(&self, name: &str, wanted: Option<&str>) -> bool {
        match (self.value(name), wanted) {
            (Some(value), Some(wanted)) => same_value(name, &value, wanted),
            // An empty provider, as OpenShift writes it, is no provider.
            (Some(value), None) => value.is_empty() && name == "cloud-provider",
            (None, wanted) => wanted.is_none(),
        }
    }
}

fn same_value(name: &str, a: &str, b: &str) -> bool {
    let entries = |text| map_entries(text, '=').collect::<BTreeMap<_, _>>();
    let decoded = |field, text| Some(decode(field, text).ok()?.into_iter().collect::<BTreeMap<_, _>>());
    a == b
        || match fields::by_flag(name) {
            Some(field) => decoded(field, a).is_some_and(|a| Some(a) == decoded(field, b)),
            None => name == "node-labels" && entries(a) == entries(b),
        }
}

fn map_entries(text: &str, separator: char) -> impl Iterator<Item = (&str, Option<&str>)> {
    text.split(',')
        .filter(|entry| !entry.is_empty())
        .map(move |entry| entry.split_once(separator).map_or((entry, None), |(k, v)| (k.trim(), Some(v.trim()))))
}

fn separator(field: &Field) -> char {
    if matches!(field.name, "evictionHard" | "evictionSoft") { '<' } else { '=' }
}

pub fn boolean(text: &str) -> Option<Value> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true.into()),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false.into()),
        _ => None,
    }
}

/// Go reads a base from the prefix, so `--max-pods=010` is eight.
pub fn integer(text: &str) -> Option<Value> {
    let text = text.replace('_', "").to_lowercase();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.as_str()), |digits| (-1, digits));
    let (digits, radix) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)))
        .filter(|(digits, _)| !digits.is_empty())
        .unwrap_or((digits, 10));
    Some(i64::from_str_radix(digits, radix).ok()?.checked_mul(sign)?.into())
}

/// The config leaves that a flag's value stands for, or what the value should have been. A flag with
/// a syntax of its own stays one string.
pub fn decode(field: &Field, text: &str) -> Result<Vec<(Path, Value)>, String> {
    let value = match field.kind {
        Kind::TextMap | Kind::BoolMap => {
            let entry = |(key, value): (&str, Option<&str>)| {
                let value = if field.kind == Kind::BoolMap { boolean(value?)? } else { value?.into() };
                Some(([field.path(), vec![key.to_owned()]].concat(), value))
            };
            let value = if field.kind == Kind::BoolMap { "true|false" } else { "value" };
            return map_entries(text, separator(field))
                .map(entry)
                .collect::<Option<_>>()
                .ok_or_else(|| format!("name{}{value} pairs, joined by commas", separator(field)));
        }
        Kind::Bool => boolean(text),
        Kind::Int => integer(text),
        Kind::Duration | Kind::DurationOrNanos => super::values::nanoseconds(text).map(|_| text.into()),
        Kind::TextList => Some(text.split(',').filter(|item| !item.is_empty()).collect()),
        Kind::Float | Kind::Text | Kind::Quantity | Kind::List | Kind::ListMap => Some(text.into()),
    };
    value.map(|value| vec![(field.path(), value)]).ok_or_else(|| field.kind.description().to_owned())
}

pub fn encode_scalar(field: &Field, value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other if field.kind == Kind::DurationOrNanos => format!("{other}ns"),
        other => other.to_string(),
    }
}

pub fn encode_map<'a>(field: &Field, entries: impl Iterator<Item = (&'a Path, &'a Value)>) -> String {
    let entry = |(path, value): (&Path, &Value)| {
        Some(format!("{}{}{}", path.last()?, separator(field), encode_scalar(field, value)))
    };
    entries.filter_map(entry).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> CommandLine {
        CommandLine::parse(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_of_a_flag_is_the_same_flag() {
        for line in ["--v=4", "--v 4", "-v=4", "-v 4", "-v4", "--v=2 -v 4"] {
            assert!(parse(line).has("v", Some("4")), "{line}");
        }
        assert!(parse("--max_pods 0x10").has("max-pods", Some("16")));
        assert!(parse("--oom-score-adj -900").has("oom-score-adj", Some("-900")));
        assert!(parse("--rotate-certificates --v=1").has("rotate-certificates", Some("true")));
    }

    #[test]
    fn a_boolean_leaves_the_next_word_stray() {
        assert_eq!(parse("--fail-swap-on false --v=1 -- --v=2").strays, [1, 4]);
    }

    #[test]
    fn maps_and_lists_add_up() {
        let line = parse("--node-labels=a=1 --cluster-dns=x --node-labels b=2 --cluster-dns=y");
        assert!(line.has("node-labels", Some("b=2,a=1")));
        assert!(!line.has("node-labels", Some("b=2")));
        assert!(line.has("cluster-dns", Some("x,y")));
    }
}
