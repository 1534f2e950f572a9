//! PowerShell's operators and casts. Each gives `None` where its result cannot be told.

use std::cmp::Ordering;

use regex::{Captures, Regex, RegexBuilder};

use super::text::{self, Char, Indexed, Origin, Text, UNKNOWN, is_known, made};
use super::value::{Class, List, MAX_TEXT, Value};

pub fn unary(operator: &str, value: &Value, at: Origin) -> Option<Value> {
    Some(match operator {
        "not" => Value::Bool(!value.truth()?),
        "-" => Value::Number(value.number()?.checked_neg()?),
        "join" => value.joined(&[], at).into(),
        "split" => {
            let text = value.text(at);
            Value::list(text.split(|it| it.c.is_whitespace()).filter(|part| !part.is_empty()))
        }
        _ => return None,
    })
}

pub fn binary(operator: &str, left: &Value, right: &Value, at: Origin) -> Option<Value> {
    let numbers = |apply: fn(i64, i64) -> Option<i64>| match left {
        Value::Number(left) => apply(*left, right.number()?).map(Value::Number),
        _ => None,
    };
    let (name, minds_case) = match operator {
        "contains" | "in" | "is" | "isnot" => (operator, false),
        _ => (operator.strip_prefix(['c', 'i']).unwrap_or(operator), operator.starts_with('c')),
    };
    match name {
        // It is an empty list to some of these, and an empty text to others.
        "match" | "notmatch" | "like" | "notlike" | "replace" | "split" if *left == Value::Nothing => None,
        "+" => add(left, right, at),
        "-" => numbers(i64::checked_sub),
        "*" => numbers(i64::checked_mul),
        ".." => {
            let (from, to) = (left.number()?, right.number()?);
            let steps = i64::try_from(from.abs_diff(to)).ok().filter(|steps| *steps < 1000)?;
            Some(Value::list((0..=steps).map(|step| Value::Number(from + step * (to - from).signum()))))
        }
        "xor" => Some(Value::Bool(left.truth()? != right.truth()?)),
        "join" => Some(left.joined(&right.text(at), at).into()),
        "f" => format(&left.text(at), right, at).map(Value::from),
        "replace" => {
            let (pattern, new) = match right.items() {
                [pattern] => (pattern, Text::new()),
                [pattern, new] if !matches!(new, Value::Block(_)) => (pattern, new.text(at)),
                _ => return None,
            };
            let one =
                |item: &Value| replace(&item.item_text(at), &pattern.string()?, &new, minds_case).map(Value::from);
            match left {
                Value::List(list) => list.items.iter().map(one).collect::<Option<Vec<_>>>().map(Value::list),
                _ => one(left),
            }
        }
        "split" => {
            let parts = left.items().iter().map(|item| split(&item.item_text(at), right.items(), minds_case));
            Some(Value::list(parts.collect::<Option<Vec<_>>>()?.concat()))
        }
        "contains" | "notcontains" => Some(Value::Bool(contains(left, right, minds_case)? == (name == "contains"))),
        "in" | "notin" => Some(Value::Bool(contains(right, left, minds_case)? == (name == "in"))),
        _ => match left {
            Value::List(list) => {
                let kept =
                    list.items.iter().map(|item| Some(compare(name, item, right, minds_case)?.then(|| item.clone())));
                Some(Value::list(kept.collect::<Option<Vec<_>>>()?.into_iter().flatten()))
            }
            _ => compare(name, left, right, minds_case).map(Value::Bool),
        },
    }
}

fn add(left: &Value, right: &Value, at: Origin) -> Option<Value> {
    Some(match (left, right) {
        (Value::Nothing | Value::Null, _) => right.clone(),
        (Value::Text(text), _) => [text.to_vec(), right.text(at)].concat().into(),
        (Value::List(list), _) => Value::list([&list.items, right.items()].concat()),
        (Value::Number(number), _) => Value::Number(number.checked_add(right.number()?)?),
        (Value::Table(a), Value::Table(b)) => Value::table(a.class, [a.entries.clone(), b.entries.clone()].concat()),
        _ => return None,
    })
}

fn contains(list: &Value, wanted: &Value, minds_case: bool) -> Option<bool> {
    let found: Vec<Option<bool>> = list.items().iter().map(|item| compare("eq", item, wanted, minds_case)).collect();
    if found.contains(&Some(true)) { Some(true) } else { found.iter().all(Option::is_some).then_some(false) }
}

/// Whether two texts part ways before either has something unknown.
pub fn begin_differently(a: &str, b: &str) -> bool {
    a.chars().zip(b.chars()).take_while(|(a, b)| *a != UNKNOWN && *b != UNKNOWN).any(|(a, b)| a != b)
}

fn compare(name: &str, left: &Value, right: &Value, minds_case: bool) -> Option<bool> {
    let folded = |value: &Value| {
        let text = value.text(Origin::default());
        if minds_case { text::string(&text) } else { text::lowercase(&text) }
    };
    let order = || match left {
        Value::Number(number) => Some(number.cmp(&right.number()?)),
        // Every language puts digits and dots in this order.
        Value::Text(_) => {
            let plain = |value: &Value| value.string().filter(|it| it.chars().all(|c| c.is_ascii_digit() || c == '.'));
            Some(plain(left)?.cmp(&plain(right)?))
        }
        Value::Version(own) => Some(own.cmp(&version(right)?)),
        _ => None,
    };
    match name {
        "ne" => compare("eq", left, right, minds_case).map(|it| !it),
        "notlike" | "notmatch" => compare(name.strip_prefix("not")?, left, right, minds_case).map(|it| !it),
        "eq" => match (left, right) {
            (Value::Unknown(_), _) | (_, Value::Unknown(_)) => None,
            _ if left.is_null() || right.is_null() => Some(left.is_null() && right.is_null()),
            (Value::Bool(own), _) => Some(*own == right.truth()?),
            (Value::Text(_), _) => match (folded(left), folded(right)) {
                (a, b) if !a.contains(UNKNOWN) && !b.contains(UNKNOWN) => Some(a == b),
                (a, b) => (begin_differently(&a, &b) || a.is_empty() || b.is_empty()).then_some(false),
            },
            _ => order().map(Ordering::is_eq),
        },
        "lt" => order().map(Ordering::is_lt),
        "le" => order().map(Ordering::is_le),
        "gt" => order().map(Ordering::is_gt),
        "ge" => order().map(Ordering::is_ge),
        "like" => {
            let (text, pattern) = (folded(left), folded(right));
            let head = pattern.split(['*', '?', '[', '`']).next()?;
            let known = text.split(UNKNOWN).next()?;
            match pattern.contains([UNKNOWN, '[', '`']) {
                _ if begin_differently(&text, head) => Some(false),
                false if known == text => Some(wildmatch::WildMatch::new(&pattern).matches(&text)),
                false if pattern.ends_with('*') => wildmatch::WildMatch::new(&pattern).matches(known).then_some(true),
                _ => None,
            }
        }
        "match" => {
            let (text, pattern) = (text::string(&left.text(Origin::default())), right.string()?);
            if text.contains(UNKNOWN) {
                let literal = pattern.strip_prefix('^').filter(|_| !pattern.contains(['|', '?', '*', '{']))?;
                let head = literal.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()?;
                return begin_differently(&text.to_lowercase(), &head.to_lowercase()).then_some(false);
            }
            Some(expression(&pattern, &text, minds_case)?.is_match(&text))
        }
        _ => None,
    }
}

/// A pattern of .NET's, where the regex crate takes it to mean the same for this text.
pub fn expression(pattern: &str, text: &str, minds_case: bool) -> Option<Regex> {
    const OURS_ALONE: [&str; 7] = ["&&", "~~", "[[", "-[", r"\<", r"\>", r"\x{"];
    // There, `$` also matches before a line break that ends the text.
    let minds_the_end = pattern.contains('$') && !pattern.starts_with("(?m") && text.ends_with('\n');
    if OURS_ALONE.iter().any(|it| pattern.contains(it)) || minds_the_end && text.matches('\n').count() > 1 {
        return None;
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(!minds_case).multi_line(minds_the_end).size_limit(1 << 20).build().ok()
}

/// Each group by its number, or by its name if it has one.
pub fn groups(expression: &Regex, found: &Captures, text: &Indexed, at: Origin) -> Value {
    let names: Vec<Option<&str>> = expression.capture_names().collect();
    // .NET numbers the groups with a name last.
    let (unnamed, named): (Vec<_>, Vec<_>) = names.iter().zip(found.iter()).partition(|(name, _)| name.is_none());
    let entries = unnamed.into_iter().chain(named).enumerate().filter_map(|(number, (name, group))| {
        Some((made(name.unwrap_or(&number.to_string()), at), text.get(group?.range()).into()))
    });
    Value::table(Class::Hashtable, entries.collect())
}

/// As `[regex]::Match`, where it finds something and no group has a name.
pub fn first_match(text: &[Char], pattern: &str, at: Origin) -> Option<Value> {
    let text = Some(Indexed::new(text)).filter(|_| is_known(text))?;
    let expression =
        expression(pattern, &text.string, true).filter(|it| it.capture_names().all(|name| name.is_none()))?;
    let found = expression.captures(&text.string)?;
    let value = |group: Option<regex::Match>| (made("Value", at), text.get(group.map_or(0..0, |it| it.range())).into());
    let groups = Value::list(found.iter().map(|group| Value::table(Class::Partial, vec![value(group)])));
    Some(Value::table(
        Class::Partial,
        vec![value(found.get(0)), (made("Success", at), Value::Bool(true)), (made("Groups", at), groups)],
    ))
}

pub fn replace(text: &[Char], pattern: &str, new: &[Char], minds_case: bool) -> Option<Text> {
    let text = Indexed::new(text);
    let expression = expression(pattern, &text.string, minds_case)?;
    let has_names = expression.capture_names().any(|name| name.is_some());
    let (mut replaced, mut done) = (Text::new(), 0);
    for found in expression.captures_iter(&text.string) {
        let whole = found.get(0)?.range();
        if !is_known(text.get(whole.clone())) || replaced.len() > MAX_TEXT {
            return None;
        }
        replaced.extend(text.get(done..whole.start));
        done = whole.end;
        let mut rest = new.iter().peekable();
        while let Some(next) = rest.next() {
            let is_special = |it: &&Char| next.c == '$' && (it.c.is_ascii_digit() || "$&`'+_{".contains(it.c));
            let group = match rest.next_if(is_special).map(|it| it.c) {
                None | Some('$') => {
                    replaced.push(*next);
                    continue;
                }
                Some('&') => 0,
                Some(_) if has_names || rest.peek().is_some_and(|it| it.c.is_ascii_digit()) => return None,
                Some(digit) => usize::try_from(digit.to_digit(10)?).ok().filter(|group| *group < found.len())?,
            };
            replaced.extend(found.get(group).into_iter().flat_map(|group| text.get(group.range())));
        }
    }
    replaced.extend(text.get(done..text.string.len()));
    Some(replaced)
}

/// What is unknown is taken to stay within its word, so only blanks can be said to split around it.
pub fn parts(text: &Indexed, separators: Vec<std::ops::Range<usize>>) -> Option<Vec<Value>> {
    let is_blank = |range: &std::ops::Range<usize>| text::trim_blanks(text.get(range.clone())).is_empty();
    let is_sure = !text.string.contains(UNKNOWN) || !separators.is_empty() && separators.iter().all(is_blank);
    is_sure.then(|| text.between(separators).into_iter().map(Value::from).collect())
}

fn split(text: &[Char], arguments: &[Value], minds_case: bool) -> Option<Vec<Value>> {
    let (pattern, most) = match arguments {
        [pattern] => (pattern, usize::MAX),
        [pattern, most] => (pattern, usize::try_from(most.number()?).ok()?.checked_sub(1)?),
        _ => return None,
    };
    let text = Indexed::new(text);
    let expression = expression(&pattern.string()?, &text.string, minds_case).filter(|it| it.captures_len() == 1)?;
    parts(&text, expression.find_iter(&text.string).map(|found| found.range()).take(most).collect())
}

pub fn format(pattern: &[Char], arguments: &Value, at: Origin) -> Option<Text> {
    let (mut text, mut rest) = (Text::new(), pattern.iter().peekable());
    while let Some(next) = rest.next() {
        if !"{}".contains(next.c) || rest.next_if(|it| it.c == next.c).is_some() {
            text.push(*next);
            continue;
        }
        let number: String = rest.by_ref().map(|it| it.c).take_while(|c| *c != '}').collect();
        let value =
            arguments.items().get(number.parse::<usize>().ok()?).filter(|_| next.c == '{' && text.len() < MAX_TEXT)?;
        text.extend(value.item_text(at));
    }
    Some(text)
}

fn version(value: &Value) -> Option<Vec<i64>> {
    let parts = value.string()?.split('.').map(|part| part.trim().parse().ok()).collect::<Option<Vec<_>>>()?;
    (2..=4).contains(&parts.len()).then_some(parts)
}

pub fn grows(kind: &str) -> bool {
    let kind = kind.trim_start_matches("collections.").trim_start_matches("generic.");
    kind == "arraylist" || ["list[string]", "list[system.string]", "list[object]"].contains(&kind)
}

pub fn cast(kind: &str, value: &Value, at: Origin) -> Option<Value> {
    Some(match (kind, value) {
        ("void", _) => Value::Nothing,
        ("object" | "psobject" | "ordered" | "hashtable" | "scriptblock", _) | (_, Value::Unknown(_)) => value.clone(),
        ("string", _) => value.text(at).into(),
        ("char", Value::Number(code)) => made(&char::from_u32((*code).try_into().ok()?)?.to_string(), at).into(),
        ("char" | "char[]", Value::Text(text)) if text.len() == 1 => value.clone(),
        ("bool" | "boolean" | "switch", _) => Value::Bool(value.truth()?),
        ("int" | "int32" | "int64" | "long" | "uint16" | "uint32", _) => Value::Number(value.number()?),
        ("version", _) => Value::Version(version(value)?),
        ("pscustomobject", Value::Table(table)) => Value::table(Class::Object, table.entries.clone()),
        ("array" | "object[]" | "string[]", Value::Nothing | Value::Null) => Value::Null,
        ("array" | "object[]", Value::List(_)) => value.clone(),
        ("array" | "object[]", _) => Value::list(value.items().to_vec()),
        ("string[]", _) => Value::list(value.items().iter().map(|item| item.item_text(at))),
        (_, Value::List(list)) if list.grows && grows(kind) => value.clone(),
        (_, Value::Null) => Value::Null,
        _ if grows(kind) => {
            let (items, tells_index) = (value.items().to_vec(), kind.ends_with("arraylist"));
            Value::List(List { items, grows: true, tells_index, ..List::default() }.into())
        }
        _ => return None,
    })
}
