//! Changes one value in the text of a config file, and leaves every other byte alone. The result is
//! parsed again, so an edit is either exact or refused.

use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

use super::{config_file, list_edit, values};
use crate::refusal::{Refusal, refusal};
use crate::text::{BOM, line_ending};

/// Sets the value at `path`, or removes it.
pub fn edit(name: &str, text: &str, path: &[String], value: Option<&Value>) -> Result<String, Refusal> {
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
    let whole = || {
        let (range, new) = splice(body, &outline(body)?, path, value)?;
        Some([body.get(..range.start)?, &new, body.get(range.end..)?].concat())
    };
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
                let map = is_map.then_some(Mapping { is_flow, entries });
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
fn splice(text: &str, parent: &Node, path: &[String], value: Option<&Value>) -> Option<(Range<usize>, String)> {
    let (map, (key, rest)) = (parent.map.as_ref()?, path.split_first()?);
    let index = map.entries.iter().rposition(|entry| entry.key == *key);
    let entry = index.and_then(|index| map.entries.get(index));
    if let Some(entry) = entry.filter(|entry| !rest.is_empty() && entry.value.map.is_some()) {
        let inner = entry.value.map.as_ref()?;
        if value.is_none() && rest.len() == 1 && inner.entries.len() == 1 && !inner.is_flow {
            // A block map cannot be empty: it would read as null, which means "use the defaults".
            let (lines, _) = remove(text, inner, 0)?;
            return Some((entry.colon..lines.end, format!(" {{}}{}", text.get(entry.colon..lines.start)?)));
        }
        return splice(text, &entry.value, rest, value);
    }
    let Some(value) = value else { return remove(text, map, index?) };
    let mut nested = Map::new();
    values::put(&mut nested, path, Some(value.clone()));
    let value = nested.get(key)?;
    let Some(entry) = entry else { return insert(text, parent, key, value) };

    let old = &entry.value.range;
    let on_its_line = !old.is_empty() && text.get(entry.colon..old.start)?.trim_matches(' ').is_empty();
    if map.is_flow || on_its_line && !value.is_object() {
        Some((old.clone(), inline(value, map.is_flow)))
    } else if old.is_empty() && value.is_object() {
        let end = line_end(text, entry.colon);
        Some((end..end, block(value, indent(text, entry.start), line_ending(text))))
    } else {
        Some((entry.colon..entry.end(), block(value, indent(text, entry.start), line_ending(text))))
    }
}

fn insert(text: &str, parent: &Node, key: &str, value: &Value) -> Option<(Range<usize>, String)> {
    let map = parent.map.as_ref()?;
    let newline = line_ending(text);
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
