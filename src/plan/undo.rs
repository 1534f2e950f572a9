//! Takes nodeconfig's edits out of a file, and keeps what anyone else has done to it since.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::{Edit, Edits};
use crate::files::{DEV_NULL, Files, Overlay};
use crate::kubelet::{config_edit, config_file, values};
use crate::refusal::Refusal;
use crate::windows;

pub fn without_our_changes<'a>(files: &'a dyn Files, owned: &Edits) -> Result<Overlay<'a>, Refusal> {
    let mut original = Overlay::new(files);
    for (path, edit) in owned {
        let now = files.read(path)?;
        if !is_displaced(files, path, edit, &now, false) {
            original.put(path, undo(path, edit, now)?)?;
        }
    }
    Ok(original)
}

/// Whether `path` has become a link to something that was never ours, which undoing `edit` would destroy. A `blind`
/// undo puts the old bytes back whole. Edits are recorded under resolved paths, so any link is newer than `edit`.
pub fn is_displaced(files: &dyn Files, path: &str, edit: &Edit, now: &Option<Vec<u8>>, blind: bool) -> bool {
    let would_be_lost = blind || edit.before.is_none() && now.is_some() && *now != edit.after;
    files.resolve(path).is_ok_and(|real| real == DEV_NULL || would_be_lost && !real.eq_ignore_ascii_case(path))
}

/// What the file that holds `now` would hold had `edit` never been made.
pub fn undo(path: &str, edit: &Edit, now: Option<Vec<u8>>) -> Result<Option<Vec<u8>>, Refusal> {
    if now == edit.after || edit.before.is_none() {
        return Ok(edit.before.clone());
    }
    if let (Some(before), Some(after), Some(now)) = (&edit.before, &edit.after, &now)
        && let Some(undone) = windows::undo(path, [before, after, now])
    {
        return Ok(Some(undone));
    }
    let texts = [&edit.before, &edit.after, &now].map(|bytes| str::from_utf8(bytes.as_deref()?).ok());
    let [Some(before), Some(after), Some(current)] = texts else { return Ok(now) };
    let text = match config_file::parse(path, after) {
        _ if current == before => return Ok(now),
        Ok(_) => undo_keys(path, before, after, current, false)?,
        Err(_) if [".json", ".yaml", ".yml"].iter().any(|ending| path.ends_with(ending)) => {
            undo_keys(path, before, after, current, true)?
        }
        Err(_) => undo_words(before, after, current),
    };
    Ok(Some(text.into_bytes()))
}

/// The list `now`, without the items that we added and with those that we removed.
fn undo_items(before: &[Value], after: &[Value], now: &[Value]) -> Vec<Value> {
    // What an item is about: a mount's destination, or a flag's name.
    let subject = |item: &Value| match item.as_str() {
        Some(text) => text.split('=').next().map(|name| name.trim_start_matches('-').to_owned()),
        None => item.get("destination").map(ToString::to_string),
    };
    let mut items: Vec<Value> =
        now.iter().filter(|item| before.contains(item) || !after.contains(item)).cloned().collect();
    for (index, item) in before.iter().enumerate().filter(|(_, item)| !after.contains(item)) {
        if now.iter().all(|theirs| after.contains(theirs) || subject(theirs) != subject(item)) {
            let previous =
                before.iter().take(index).rev().find_map(|earlier| items.iter().position(|it| it == earlier));
            items.insert(previous.map_or(0, |at| at + 1), item.clone());
        }
    }
    items
}

/// A list in the kubelet's own config is one value. Elsewhere it is undone `by_item`.
fn undo_keys(name: &str, before: &str, after: &str, now: &str, by_item: bool) -> Result<String, Refusal> {
    let mut text = now.to_owned();
    let parse = |text| config_file::document(name, text);
    let (before, after, now) = (parse(before)?, parse(after)?, parse(now)?);
    let paths: BTreeSet<_> = [&before, &after].into_iter().flat_map(values::leaves).map(|(path, _)| path).collect();
    for path in paths {
        let [old, ours, current] = [&before, &after, &now].map(|document| values::get(document, &path));
        if let [Some(Value::Array(old)), Some(Value::Array(ours)), Some(Value::Array(current))] = [old, ours, current]
            && by_item
        {
            text = config_edit::edit(name, &text, &path, Some(&undo_items(old, ours, current).into()))?;
            continue;
        }
        if old == ours || ours != current {
            continue;
        }
        text = config_edit::edit(name, &text, &path, old)?;
        // A map that we made goes too: an empty evictionHard is not the same as none.
        for parent in (1..path.len()).rev().filter_map(|length| path.get(..length)) {
            let is_empty = values::get(&config_file::document(name, &text)?, parent).is_some_and(values::is_zero);
            if is_empty && values::get(&before, parent).is_none() {
                text = config_edit::edit(name, &text, parent, None)?;
            }
        }
    }
    Ok(text)
}

fn is_quote(token: &str) -> bool {
    matches!(token, "\"" | "'")
}

fn is_word(token: &str) -> bool {
    !is_quote(token) && token != "\\" && !token.trim().is_empty()
}

/// Words, single blanks and quotes, and the `NAME=` that begins an assignment.
fn tokens(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| c.is_whitespace() || c == '"' || c == '\'').unwrap_or(rest.len());
        let name = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let end = match name.filter(|end| *end > 0 && rest.as_bytes().get(*end) == Some(&b'=')) {
            Some(name) => name + 1,
            None => word.max(first.len_utf8()),
        };
        let (token, tail) = rest.split_at(end);
        found.push(token);
        rest = tail;
    }
    found
}

fn flag_name(token: &str) -> Option<&str> {
    token.strip_prefix("--")?.split('=').next()
}

/// `range`, widened to the line breaks on either side.
fn whole_lines(tokens: &[&str], range: &Range<usize>) -> Range<usize> {
    let is_break = |index: &usize| tokens.get(*index) == Some(&"\n");
    let start = (0..range.start).rfind(is_break).map_or(0, |index| index + 1);
    start..(range.end..tokens.len()).find(is_break).unwrap_or(tokens.len())
}

fn undo_words(before: &str, after: &str, now: &str) -> String {
    let (before, after, now) = (tokens(before), tokens(after), tokens(now));
    // Where each of our tokens is now, if it is still there.
    let mut moved: Vec<Option<usize>> = vec![None; after.len()];
    for (tag, ours, theirs) in capture_diff_slices(Algorithm::Patience, &after, &now).iter().map(|op| op.as_tag_tuple())
    {
        if tag == DiffTag::Equal {
            moved.splice(ours, theirs.map(Some));
        }
    }
    let place = |index: usize| moved.get(index).copied().flatten();
    let survivors: BTreeSet<usize> = moved.iter().flatten().copied().collect();
    let new_tokens = now.iter().enumerate().filter(|(index, _)| !survivors.contains(index));
    let their_flags: Vec<&str> = new_tokens.filter_map(|(_, token)| flag_name(token)).collect();

    let mut result: Vec<String> = now.iter().map(|token| (*token).to_owned()).chain([String::new()]).collect();
    for (tag, ours, theirs) in
        capture_diff_slices(Algorithm::Patience, &after, &before).iter().map(|op| op.as_tag_tuple())
    {
        if tag == DiffTag::Equal {
            continue;
        }
        let edges = |range: &Range<usize>| {
            let left = range.start.checked_sub(1).map_or(Some(0), |index| Some(place(index)? + 1));
            (left, if range.end == after.len() { Some(now.len()) } else { place(range.end) })
        };
        let lines = whole_lines(&after, &ours);
        let (left, right) = edges(&lines);
        let left_alone = left.zip(right).is_some_and(|(left, right)| lines.map(place).eq((left..right).map(Some)));
        let (left, right) = edges(&ours);
        // Among other people's edits, our quotes and blanks may have become theirs too.
        let doomed = ours.clone().filter_map(place).filter(|at| left_alone || now.get(*at).is_some_and(|t| is_word(t)));
        let doomed: Vec<usize> = doomed.collect();
        for at in &doomed {
            result.get_mut(*at).into_iter().for_each(String::clear);
        }

        let mut original = before.get(theirs).unwrap_or_default().to_vec();
        let redefined = original.iter().filter_map(|token| flag_name(token)).any(|name| their_flags.contains(&name));
        let ours = after.get(ours).unwrap_or_default();
        let replaced_by_them = doomed.is_empty() && ours.iter().any(|token| is_word(token));
        if !left_alone && ours.iter().any(|token| is_quote(token)) {
            original.retain(|token| !is_quote(token));
        }
        let at = doomed.first().copied().or(left).or(right);
        match at.and_then(|at| result.get_mut(at)) {
            Some(_) if redefined || replaced_by_them => {}
            Some(slot) if left_alone => slot.insert_str(0, &original.concat()),
            Some(slot) if original.iter().any(|token| is_word(token)) => {
                slot.insert_str(0, &format!(" {} ", original.concat().trim_matches(' ')));
            }
            _ => {}
        }
    }
    result.concat()
}
