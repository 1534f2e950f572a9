//! Undoes our changes to a YAML or JSON file, key by key and item by item.

use serde_json::{Map, Value};

use super::{Sides, items, lines};
use crate::error::Result;
use crate::kubelet::effective::Effective;
use crate::kubelet::values::{self, Path};
use crate::kubelet::{config_edit, config_file, defaults};

/// The keys that say what an item of a list is about: a mount, reserved memory, a grace period, a taint, a log level.
const SUBJECTS: [&str; 5] = ["destination", "numaNode", "priority", "key", "filePattern"];

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// What the files gave before our change.
    pub base: Option<&'a Effective>,
    /// A file, and the defaults that it must go on holding still.
    pub held: Option<(&'a str, &'a [(Path, Value)])>,
    /// Whether arguments get their old text back. Otherwise they are left to the launcher.
    pub keeps_spelling: bool,
}

pub fn is_one(path: &str, text: &str) -> bool {
    let is_named_so = [".json", ".yaml", ".yml"].iter().any(|ending| path.to_lowercase().ends_with(ending));
    is_named_so || config_file::parse(path, text).is_ok()
}

pub fn undo(name: &str, texts: Sides<&str>, context: Context) -> Result<String> {
    let read = |text| config_file::document(name, text);
    let (mut before, after, now) = (read(texts.before)?, read(texts.after)?, read(texts.now)?);
    for (path, value) in context.held.iter().filter(|(file, _)| *file == name).flat_map(|(_, held)| *held) {
        values::put(&mut before, path, Some(value.clone()));
    }
    let is_config = after.get("kind").is_some_and(|kind| kind == config_file::KIND);
    let mut walk = Walk { context, is_config, changes: Vec::new() };
    walk.map(&[], Sides { before: &before, after: &after, now: &now });
    let by_key = config_edit::edit_all(name, texts.now, &walk.changes)?;
    let (by_line, _) = lines::undo(texts);
    Ok(if read(&by_line) == read(&by_key) { by_line } else { by_key })
}

/// The list that a kubelet had where no file or flag of ours gave it one.
pub fn list_without_us(base: Option<&Effective>, path: &[String]) -> Vec<Value> {
    let set = base.and_then(|base| base.config.get(path)).map(|leaf| leaf.value.clone());
    set.or_else(|| defaults::fixed(&path.join("."))).and_then(|list| list.as_array().cloned()).unwrap_or_default()
}

struct Walk<'a> {
    context: Context<'a>,
    /// Other files hold arguments and mounts.
    is_config: bool,
    changes: Vec<(Path, Option<Value>)>,
}

impl Walk<'_> {
    fn map(&mut self, path: &[String], maps: Sides<&Map<String, Value>>) {
        for key in maps.before.keys().chain(maps.after.keys().filter(|key| !maps.before.contains_key(*key))) {
            self.value([path, std::slice::from_ref(key)].concat(), maps.map(|map| map.get(key)));
        }
    }

    fn value(&mut self, path: Path, sides: Sides<Option<&Value>>) {
        let Sides { before, after, now } = sides;
        let is_still_ours = after == now || after.zip(now).is_some_and(|(a, b)| values::same(&path, a, b));
        let is_a_map = |value: Option<&Value>| value.is_some_and(Value::is_object);
        if before == after {
            return;
        }
        if is_a_map(now) && (is_a_map(before) || !is_still_ours) {
            let empty = Map::new();
            self.map(&path, sides.map(|value| value.and_then(Value::as_object).unwrap_or(&empty)));
        } else if is_still_ours {
            self.changes.push((path, before.cloned()));
        } else if after.is_some_and(Value::is_array) && now.is_some() {
            self.list(path, sides);
        }
    }

    fn list(&mut self, path: Path, sides: Sides<Option<&Value>>) {
        let mut lists = sides.map(|value| match value {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(items)) => items.clone(),
            Some(one) => vec![(*one).clone()],
        });
        let was_unset = sides.before.is_none_or(Value::is_null);
        if was_unset && self.is_config {
            lists.before = list_without_us(self.context.base, &path);
        }
        let lists = lists.map(Vec::as_slice);
        let holds_arguments = !self.is_config && !lists.now.iter().any(Value::is_object);
        if holds_arguments && !self.context.keeps_spelling || self.is_config && items::is_replaced(lists) {
            return;
        }
        let undone = items::undo(lists, |item| SUBJECTS.iter().find_map(|key| item.get(key)).unwrap_or(item));
        if was_unset && undone == lists.before {
            self.changes.push((path, sides.before.cloned()));
        } else if undone != lists.now {
            self.changes.push((path, Some(undone.into())));
        }
    }
}
