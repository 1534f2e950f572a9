//! The properties and methods of .NET that only work a value out. Each gives `None` where that cannot be told.

use super::operators::{self, begin_differently};
use super::text::{self, Char, Indexed, Origin, Text, UNKNOWN, is_known, made};
use super::value::{Class, MAX_TEXT, Value};
use super::{Edition, paths};

fn count(length: usize) -> Option<Value> {
    length.try_into().ok().map(Value::Number)
}

/// A list passes on to its items what it does not have itself.
fn of_each(list: &Value, mut ask: impl FnMut(&Value) -> Option<Value>) -> Option<Value> {
    let all =
        list.items().iter().map(|item| ask(item).filter(|it| it.ways().len() == 1)).collect::<Option<Vec<_>>>()?;
    Some(Value::output(all.iter().flat_map(Value::items).cloned().collect()))
}

pub fn property(value: &Value, name: &str, at: Origin) -> Option<Value> {
    match (value, name) {
        (Value::Table(table), _) if table.get(name).is_some() => table.get(name).cloned(),
        (Value::Table(table), _) => match (table.class, name) {
            (Class::Hashtable, "keys") => Some(Value::list(table.entries.iter().map(|(key, _)| key.clone()))),
            (Class::Hashtable, "count") => count(table.entries.len()),
            (Class::Object, "psobject") => {
                Some(Value::table(Class::Partial, vec![(made("Properties", at), pairs(&table.entries, at))]))
            }
            (Class::Partial | Class::Process, _) | (_, "count" | "length" | "values" | "psobject" | "psbase") => None,
            _ => Some(Value::Null),
        },
        (Value::Text(text), "length") => count(text::string(text).encode_utf16().count()).filter(|_| is_known(text)),
        (Value::List(list), "length") if list.grows => None,
        (Value::Null, "count" | "length") => count(0),
        (_, "count" | "length") if value.uncounted().is_none() => count(value.items().len()),
        (_, "count" | "length" | "rank" | "capacity") => None,
        (Value::List(_), _) => of_each(value, |item| property(item, name, at)),
        (Value::Nothing | Value::Null, _) => Some(Value::Null),
        (Value::Bool(_), "ispresent") | (Value::Unknown(_), _) => Some(value.clone()),
        (Value::Version(parts), _) => {
            parts.get(["major", "minor", "build"].iter().position(|it| *it == name)?).copied().map(Value::Number)
        }
        _ => None,
    }
}

fn pairs(entries: &[(Text, Value)], at: Origin) -> Value {
    let pair = |(key, value): &(Text, Value)| {
        let members = [("Key", key.clone().into()), ("Name", key.clone().into()), ("Value", value.clone())];
        Value::table(Class::Partial, members.map(|(name, value)| (made(name, at), value)).into())
    };
    Value::list(entries.iter().map(pair))
}

/// Where an index points among this many, which from the end is a negative one.
pub fn position(index: &Value, length: usize) -> Option<usize> {
    let index = index.number()?;
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    Some(if index < 0 { length.checked_sub(distance).unwrap_or(length) } else { distance })
}

pub fn element(value: &Value, index: &Value) -> Option<Value> {
    match (value, index) {
        (Value::Table(table), Value::Text(_) | Value::Number(_)) if table.class == Class::Hashtable => {
            Some(table.get(&index.string()?).cloned().unwrap_or(Value::Null))
        }
        (Value::List(_), Value::List(_)) => {
            of_each(index, |index| element(value, index).map(|it| if it.is_null() { Value::Nothing } else { it }))
                .map(|it| Value::list(it.items().to_vec()))
        }
        (Value::List(list), _) if value.uncounted().is_none() => {
            Some(list.items.get(position(index, list.items.len())?).cloned().unwrap_or(Value::Null))
        }
        (Value::Text(text), _) if is_known(text) => Some(vec![*text.get(position(index, text.len())?)?].into()),
        _ => None,
    }
}

pub fn method(value: &Value, name: &str, arguments: &[Value], edition: Edition, at: Origin) -> Option<Value> {
    match (value, name, arguments) {
        (Value::Text(text), ..) => of_text(text, name, arguments, edition, at),
        (Value::Unknown(_), ..) => None,
        (Value::Number(_) | Value::Bool(_) | Value::Version(_), "tostring", []) => Some(value.text(at).into()),
        (Value::List(list), "toarray" | "clone", []) => Some(Value::list(list.items.clone())),
        (Value::List(list), "contains", [wanted]) if value.string().and(wanted.string()).is_some() => {
            Some(Value::Bool(list.items.contains(wanted)))
        }
        (Value::List(_), "trim" | "trimstart" | "trimend" | "replace" | "split" | "substring" | "tolower", _) => {
            of_each(value, |item| method(item, name, arguments, edition, at))
        }
        (Value::Table(table), "containskey" | "contains", [key]) if table.class == Class::Hashtable => {
            Some(Value::Bool(table.get(&key.string()?).is_some()))
        }
        (Value::Table(table), "getenumerator", []) => Some(pairs(&table.entries, at)),
        _ => None,
    }
}

fn of_text(text: &[Char], name: &str, arguments: &[Value], edition: Edition, at: Origin) -> Option<Value> {
    let indexed = Indexed::new(text);
    let (whole, known) = (indexed.string.as_str(), is_known(text));
    let index = |value: &Value| usize::try_from(value.number()?).ok();
    let texts = || {
        let all = arguments.iter().flat_map(Value::items);
        all.map(|it| it.string().filter(|_| matches!(it, Value::Text(_)))).collect::<Option<Vec<_>>>()
    };
    let recased = |change: fn(&char) -> char| {
        let all = text.iter().map(|it| Char { c: change(&it.c), ..*it });
        whole.is_ascii().then(|| all.collect::<Text>().into())
    };
    match (name, arguments) {
        ("tostring", []) => Some(text.into()),
        ("tolower" | "tolowerinvariant", []) => recased(char::to_ascii_lowercase),
        ("toupper" | "toupperinvariant", []) => recased(char::to_ascii_uppercase),
        ("trim" | "trimstart" | "trimend", _) => {
            let (set, ends) = (texts()?.concat(), (name != "trimend", name != "trimstart"));
            Some(text::trim(text, ends, |c| if set.is_empty() { c.is_whitespace() } else { set.contains(c) }).into())
        }
        ("replace", [old, new]) => {
            let (old, new) = (old.string().filter(|old| !old.is_empty())?, new.text(at));
            let parts = indexed.between(whole.match_indices(&old).map(|(start, _)| start..start + old.len()));
            (parts.len().saturating_mul(new.len()) < MAX_TEXT).then(|| parts.join(new.as_slice()).into())
        }
        ("split", _) => split(&indexed, arguments, edition, at),
        ("substring", [start]) => {
            let (head, rest) = text.split_at_checked(index(start)?)?;
            is_known(head).then(|| rest.into())
        }
        ("substring", [start, length]) if known => Some(text.get(index(start)?..)?.get(..index(length)?)?.into()),
        ("startswith", [start]) => match start.string()? {
            start if whole.starts_with(&start) => Some(Value::Bool(true)),
            start => (known || begin_differently(whole, &start)).then_some(Value::Bool(false)),
        },
        ("endswith", [end]) if known => Some(Value::Bool(whole.ends_with(&end.string()?))),
        ("contains", [part]) => Some(whole.contains(&part.string()?)).filter(|found| *found || known).map(Value::Bool),
        ("equals", [Value::Text(other)]) if known && is_known(other) => Some(Value::Bool(text == &**other)),
        ("indexof" | "lastindexof", [part]) if known && whole.is_ascii() => {
            let part = part.string()?;
            if name == "indexof" { whole.find(&part) } else { whole.rfind(&part) }
                .map_or(Some(Value::Number(-1)), count)
        }
        _ => None,
    }
}

fn split(text: &Indexed, arguments: &[Value], edition: Edition, at: Origin) -> Option<Value> {
    let is_the_option = |it: &Value| it.string().is_some_and(|it| it.eq_ignore_ascii_case("RemoveEmptyEntries"));
    let (separator, most, drops_empty) = match arguments {
        [] => (made(" \t\r\n", at).into(), usize::MAX, false),
        [separator] => (separator.clone(), usize::MAX, false),
        [separator, Value::Number(most)] => (separator.clone(), usize::try_from(*most).ok()?.checked_sub(1)?, false),
        [separator, option] if is_the_option(option) => (separator.clone(), usize::MAX, true),
        _ => return None,
    };
    let Value::Text(separator) = separator else { return None };
    let separator = Some(text::string(&separator)).filter(|it| !it.is_empty() && !it.contains(UNKNOWN))?;
    let range = |(start, found): (usize, &str)| start..start + found.len();
    // The older one has only the overload that takes each character for a separator.
    let found = match edition {
        Edition::Core if !arguments.is_empty() => text.string.match_indices(&separator).map(range).take(most).collect(),
        _ => text.string.match_indices(|c| separator.contains(c)).map(range).take(most).collect(),
    };
    let parts = operators::parts(text, found)?;
    Some(Value::list(parts.into_iter().filter(|part| !drops_empty || part.truth() != Some(false))))
}

pub fn of_a_type(kind: &str, name: &str, arguments: Option<&[Value]>, at: Origin) -> Option<Value> {
    Some(match (kind, name, arguments) {
        ("string", "empty", None) => Text::new().into(),
        ("environment", "newline", None) => made("\r\n", at).into(),
        ("stringsplitoptions", _, None) => made(name, at).into(),
        ("string", "isnullorempty", Some([value])) => Value::Bool(!Value::from(value.text(at)).truth()?),
        ("string", "isnullorwhitespace", Some([value])) => {
            Value::Bool(!Value::from(text::trim_blanks(&value.text(at))).truth()?)
        }
        ("string", "join", Some([separator, items])) => items.joined(&separator.text(at), at).into(),
        ("string", "join", Some([separator, items @ ..])) => {
            Value::list(items.to_vec()).joined(&separator.text(at), at).into()
        }
        ("string", "format", Some([pattern, items @ ..])) => {
            operators::format(&pattern.text(at), &Value::list(items.to_vec()), at)?.into()
        }
        ("regex", "replace", Some([text, pattern, new @ Value::Text(_)])) => {
            operators::replace(&text.text(at), &pattern.string()?, &new.text(at), true)?.into()
        }
        ("regex", "match", Some([text, pattern])) => operators::first_match(&text.text(at), &pattern.string()?, at)?,
        ("io.path", "combine", Some(parts)) => paths::combine(parts.iter().map(|part| part.text(at)), at).into(),
        ("io.path", "getdirectoryname", Some([path])) => paths::split(&path.text(at))?.0.into(),
        ("io.path", "getfilename", Some([path])) => paths::split(&path.text(at))?.1.into(),
        ("version", "parse" | "new", Some([text])) => operators::cast(kind, text, at)?,
        (_, "new", Some(arguments)) => new(kind, arguments, at)?,
        _ => return None,
    })
}

pub fn new(kind: &str, arguments: &[Value], at: Origin) -> Option<Value> {
    let start_info = |program: Value, line: Value| {
        let list = operators::cast("arraylist", &Value::Nothing, at)?;
        let members = [("FileName", program), ("Arguments", line), ("ArgumentList", list)];
        Some(Value::table(Class::Partial, members.map(|(name, value)| (made(name, at), value)).into()))
    };
    match (kind.trim_start_matches("diagnostics."), arguments) {
        ("process", []) => Some(Value::table(
            Class::Process,
            vec![(made("StartInfo", at), start_info(Value::Nothing, Value::Nothing)?)],
        )),
        ("processstartinfo", [] | [_] | [_, _]) => {
            start_info(arguments.first().cloned().unwrap_or_default(), arguments.get(1).cloned().unwrap_or_default())
        }
        (_, []) if operators::grows(kind) => operators::cast(kind, &Value::Nothing, at),
        _ => None,
    }
}
