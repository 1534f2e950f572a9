//! Changes values in the text of a config file, and leaves every other byte alone. The result is
//! parsed again, so an edit is either exact or refused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use super::values::{self, Path};
use super::{config_file, list_edit};
use crate::error::{Result, refusal};
use crate::text::{BOM, line_ending};

/// With more changes than this to one file, a list is written anew, which takes no reading of its own.
const FEW: usize = 64;

/// Sets the value at `path`, or removes it.
pub fn edit(name: &str, text: &str, path: &[String], value: Option<&Value>) -> Result<String> {
    let before = config_file::document(name, text)?;
    let mut expected = before.clone();
    values::put(&mut expected, path, value.cloned());
    if expected == before {
        return Ok(text.to_owned());
    }
    let body = text.trim_start_matches(BOM);
    let bom = text.strip_suffix(body).unwrap_or_default();
    let lists = values::get(&before, path).and_then(Value::as_array).zip(value.and_then(Value::as_array));
    let by_item = lists.and_then(|(old, new)| list_edit::edit(body, path, old, new));
    let whole = || spliced(body, [splice(body, line_ending(body), &outline(body)?, path, value)?]);
    let is_exact = |edited: &String| config_file::document(name, edited).as_ref() == Ok(&expected);
    by_item.filter(is_exact).or_else(|| whole().filter(is_exact)).map(|edited| format!("{bom}{edited}")).ok_or_else(
        || {
            refusal!(
                "{name}: cannot change {} there without changing something else; if the file \
                 repeats that key or reaches it through a YAML alias, write it out once",
                path.join(".")
            )
        },
    )
}

/// As `edit` for one change after another, none of which lies within another, without a reading for each.
pub fn edit_all(name: &str, text: &str, changes: &[(Path, Option<Value>)]) -> Result<String> {
    let mut expected = config_file::document(name, text)?;
    let (mut by_item, mut whole) = (Vec::new(), Vec::new());
    for change @ (path, value) in changes {
        match (values::get(&expected, path), value) {
            (old, new) if old == new.as_ref() => {}
            (Some(Value::Array(_)), Some(Value::Array(_))) if changes.len() <= FEW => by_item.push(change),
            _ => whole.push(change),
        }
    }
    // The last key of a map is the cheapest to take out.
    for (path, value) in whole.iter().rev() {
        values::put(&mut expected, path, value.clone());
    }
    let body = text.trim_start_matches(BOM);
    let at_once = splice_all(body, whole.clone())
        .filter(|edited| config_file::document(name, edited).as_ref() == Ok(&expected))
        .map(|edited| format!("{}{edited}", text.strip_suffix(body).unwrap_or_default()));
    let (text, rest) = match at_once {
        Some(edited) => (edited, by_item),
        None => (text.to_owned(), [whole, by_item].concat()),
    };
    rest.into_iter().try_fold(text, |text, (path, value)| edit(name, &text, path, value.as_ref()))
}

/// Each round makes the changes that do not get in one another's way.
fn splice_all(text: &str, mut changes: Vec<&(Path, Option<Value>)>) -> Option<String> {
    let mut text = text.to_owned();
    while !changes.is_empty() {
        let (top, newline) = (outline(&text)?, line_ending(&text));
        let (mut splices, mut later) = (Vec::new(), Vec::new());
        let (mut begun, mut losing) = (BTreeSet::new(), BTreeSet::new());
        for change @ (path, value) in changes {
            let (depth, map) = deepest_map(&top, path)?;
            let (parent, key) = (path.get(..depth)?, path.get(..=depth)?);
            let is_an_end = map.entries.last().is_some_and(|last| Some(&last.key) == key.last());
            let must_wait = match value {
                // The last entry goes by itself: it may take a comma along, or leave the map empty.
                None => is_an_end && losing.contains(parent) || begun.contains(parent),
                Some(_) if map.entries.is_empty() => begun.contains(parent),
                Some(_) => begun.contains(key) || begun.contains(parent) || losing.contains(parent),
            };
            if must_wait {
                later.push(change);
                continue;
            }
            let changes_the_end = map.entries.is_empty() || value.is_none() && is_an_end;
            begun.insert(if changes_the_end { parent } else { key });
            losing.extend(value.is_none().then_some(parent));
            splices.push((depth, splice(&text, newline, &top, path, value.as_ref())?));
        }
        // Where two maps end on one line, the inner one's new keys come first.
        splices.sort_by_key(|(depth, (range, _))| (range.start, Reverse(*depth)));
        text = spliced(&text, splices.into_iter().map(|(_, splice)| splice))?;
        changes = later;
    }
    Some(text)
}

/// The innermost map on the way to `path`, after the number of keys that lead to it.
fn deepest_map<'a>(node: &'a Node, path: &[String]) -> Option<(usize, &'a Mapping)> {
    let (map, (key, rest)) = (node.map.as_ref()?, path.split_first()?);
    let inner = map.places.get(key).and_then(|index| deepest_map(&map.entries.get(*index)?.value, rest));
    Some(inner.map_or((0, map), |(depth, map)| (depth + 1, map)))
}

/// `None` unless the ranges are in order and apart.
pub(super) fn spliced(text: &str, splices: impl IntoIterator<Item = (Range<usize>, String)>) -> Option<String> {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for (range, new) in splices {
        result.extend([text.get(done..range.start)?, &new]);
        done = range.end;
    }
    Some(result + text.get(done..)?)
}

/// Where the items of the list at `path` lie in the text.
pub(super) fn items(text: &str, path: &[String]) -> Option<Vec<Range<usize>>> {
    let inner = |node: Node, key: &String| Some(node.map?.entries.into_iter().rfind(|entry| entry.key == *key)?.value);
    Some(path.iter().try_fold(outline(text)?, inner)?.items)
}

/// Where a value lies in the text and, for a map or a list, where its parts do.
#[derive(Default)]
struct Node {
    range: Range<usize>,
    map: Option<Mapping>,
    items: Vec<Range<usize>>,
}

struct Mapping {
    is_flow: bool,
    entries: Vec<Entry>,
    /// Where each key last stands among them.
    places: BTreeMap<String, usize>,
}

struct Entry {
    key: String,
    start: usize,
    /// Just past the colon.
    colon: usize,
    value: Node,
}

impl Entry {
    fn end(&self) -> usize {
        self.value.range.end.max(self.colon)
    }
}

type Events<'a> = dyn Iterator<Item = (Event<'a>, Range<usize>)> + 'a;

fn outline(text: &str) -> Option<Node> {
    let mut events = Parser::new_from_str(text)
        .map_while(|event| event.ok().and_then(|(event, span)| Some((event, span.byte_range()?))))
        .filter(|(event, _)| !matches!(event, Event::StreamStart | Event::DocumentStart(..) | Event::Comment(..)));
    let first = events.next()?;
    node(text, first, &mut events)
}

fn node<'a>(text: &str, (event, range): (Event<'a>, Range<usize>), events: &mut Events<'a>) -> Option<Node> {
    let (is_map, style) = match event {
        Event::MappingStart(style, ..) => (true, style),
        Event::SequenceStart(style, ..) => (false, style),
        Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..) => {
            return Some(Node { range: range.start..text.get(..range.end)?.trim_end().len(), ..Node::default() });
        }
        // An empty value takes up no text, wherever the parser places it.
        Event::Scalar(value, ScalarStyle::Plain, ..) if text.get(range.clone()) != Some(&value) && value.len() <= 1 => {
            return Some(Node::default());
        }
        _ => return Some(Node { range: if range.is_empty() { 0..0 } else { range }, ..Node::default() }),
    };
    let is_flow = style == StructureStyle::Flow;
    let (mut entries, mut items, mut end) = (Vec::new(), Vec::new(), range.start);
    loop {
        match events.next()? {
            (Event::MappingEnd | Event::SequenceEnd, closing) => {
                let end = if is_flow { closing.start + 1 } else { end };
                let places = entries.iter().map(|entry: &Entry| entry.key.clone()).zip(0..).collect();
                let map = is_map.then_some(Mapping { is_flow, entries, places });
                return Some(Node { range: range.start..end, map, items });
            }
            (Event::Scalar(key, ..), at) if is_map => {
                let colon = at.end + text.get(at.end..)?.find(':')? + 1;
                let value = node(text, events.next()?, events)?;
                let entry = Entry { key: key.into_owned(), start: at.start, colon, value };
                end = entry.end();
                entries.push(entry);
            }
            _ if is_map => return None,
            item => {
                let range = node(text, item, events)?.range;
                end = end.max(range.end);
                items.push(range);
            }
        }
    }
}

/// The bytes to replace, and what to put there.
fn splice(
    text: &str,
    newline: &str,
    parent: &Node,
    path: &[String],
    value: Option<&Value>,
) -> Option<(Range<usize>, String)> {
    let (map, (key, rest)) = (parent.map.as_ref()?, path.split_first()?);
    let index = map.places.get(key).copied();
    let entry = index.and_then(|index| map.entries.get(index));
    if let Some(entry) = entry.filter(|entry| !rest.is_empty() && entry.value.map.is_some()) {
        let inner = entry.value.map.as_ref()?;
        if value.is_none() && rest.len() == 1 && inner.entries.len() == 1 && !inner.is_flow {
            // A block map cannot be empty: it would read as null, which means "use the defaults".
            let (lines, _) = remove(text, inner, 0)?;
            return Some((entry.colon..lines.end, format!(" {{}}{}", text.get(entry.colon..lines.start)?)));
        }
        return splice(text, newline, &entry.value, rest, value);
    }
    let Some(value) = value else { return remove(text, map, index?) };
    let mut nested = Map::new();
    values::put(&mut nested, path, Some(value.clone()));
    let value = nested.get(key)?;
    let Some(entry) = entry else { return insert(text, newline, parent, key, value) };

    let old = &entry.value.range;
    let on_its_line = !old.is_empty() && text.get(entry.colon..old.start)?.trim_matches(' ').is_empty();
    if map.is_flow || on_its_line && !value.is_object() {
        Some((old.clone(), inline(value, map.is_flow)))
    } else if old.is_empty() && value.is_object() {
        let end = line_end(text, entry.colon);
        Some((end..end, block(value, indent(text, entry.start), newline)))
    } else {
        Some((entry.colon..entry.end(), block(value, indent(text, entry.start), newline)))
    }
}

fn insert(text: &str, newline: &str, parent: &Node, key: &str, value: &Value) -> Option<(Range<usize>, String)> {
    let map = parent.map.as_ref()?;
    let key = inline(&key.into(), map.is_flow);
    let (at, new) = match map.entries.last() {
        None => (parent.range.start + 1, format!("{key}: {}", inline(value, true))),
        Some(last) if map.is_flow => {
            let margin = text.get(line_start(text, last.start)..last.start)?;
            let gap = if margin.trim().is_empty() { format!("{newline}{margin}") } else { " ".to_owned() };
            (last.end(), format!(",{gap}{key}: {}", inline(value, true)))
        }
        Some(last) => {
            let depth = indent(text, last.start);
            let margin = " ".repeat(depth);
            (line_end(text, last.end()), format!("{newline}{margin}{key}:{}", block(value, depth, newline)))
        }
    };
    Some((at..at, new))
}

fn remove(text: &str, map: &Mapping, index: usize) -> Option<(Range<usize>, String)> {
    let entry = map.entries.get(index)?;
    let range = if map.is_flow {
        match (map.entries.get(index + 1), index.checked_sub(1).and_then(|i| map.entries.get(i))) {
            (Some(next), _) => entry.start..next.start,
            (None, Some(previous)) => previous.end()..entry.end(),
            (None, None) => entry.start..entry.end(),
        }
    } else {
        let after = text.get(entry.end()..)?.find('\n').map_or(text.len(), |at| entry.end() + at + 1);
        line_start(text, entry.start)..after
    };
    Some((range, String::new()))
}

pub(super) fn line_start(text: &str, at: usize) -> usize {
    text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1)
}

pub(super) fn line_end(text: &str, at: usize) -> usize {
    text.get(at..).and_then(|after| after.find(['\r', '\n'])).map_or(text.len(), |end| at + end)
}

fn indent(text: &str, at: usize) -> usize {
    at - line_start(text, at)
}

/// What follows a key's colon in block style.
fn block(value: &Value, depth: usize, newline: &str) -> String {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let margin = " ".repeat(depth + 2);
            let line = |(key, value): (&String, &Value)| {
                format!("{newline}{margin}{}:{}", inline(&key.as_str().into(), false), block(value, depth + 2, newline))
            };
            fields.iter().map(line).collect()
        }
        _ => format!(" {}", inline(value, false)),
    }
}

/// JSON, which is also YAML, or a bare word where no YAML dialect could take it for anything else.
pub(super) fn inline(value: &Value, must_be_json: bool) -> String {
    const SPECIAL: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = |text: &&str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c))
            && !SPECIAL.contains(&text.to_lowercase().as_str())
    };
    if let Some(word) = value.as_str().filter(is_word).filter(|_| !must_be_json) {
        return word.to_owned();
    }
    // YAML breaks lines at, or forbids, a few characters that JSON leaves bare.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | BOM | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn many_changes_at_once_give_the_bytes_of_one_after_another(
            text in proptest::sample::select(vec![
                "x: 1 # One.\na:\n  k: 1\n  l: 2 # Two.\nb:\n  k: 1\n",
                "\u{feff}a: {k: 1, l: 2}\r\nb: {}\r\nc:\r\n",
                "{\n  \"x\": 1,\n  \"a\": {\n    \"k\": 1,\n    \"l\": 2\n  }\n}",
            ]),
            paths in proptest::sample::subsequence(vec!["a.k", "a.l", "a.m", "b.k", "b.l", "c.k", "c.l", "x", "z"], 0..9),
            removes in any::<bool>(),
        ) {
            let changes: Vec<_> = paths.into_iter().map(|path| (values::dotted(path), (!removes).then(|| json!(7)))).collect();
            let one_by_one = changes.iter().fold(text.to_owned(), |text, (path, value)| edit("file", &text, path, value.as_ref()).unwrap());
            prop_assert_eq!(edit_all("file", text, &changes).unwrap(), one_by_one);
        }
    }
}
