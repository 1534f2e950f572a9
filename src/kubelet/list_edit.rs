//! Changes a list in YAML or JSON item by item, so that the other items keep their form and comments.

use serde_json::Value;

use super::config_edit::{inline, items, line_end, line_start};
use crate::text::line_ending;

/// `None` where the list has to be written anew. The caller checks the result.
pub fn edit(text: &str, path: &[String], old: &[Value], new: &[Value]) -> Option<String> {
    let head = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old_rest, new_rest) = (old.get(head..)?, new.get(head..)?);
    let tail = old_rest.iter().rev().zip(new_rest.iter().rev()).take_while(|(old, new)| old == new).count();
    let added = new_rest.get(..new_rest.len() - tail)?;
    let mut text = text.to_owned();
    for (offset, value) in added.iter().enumerate() {
        insert(&mut text, path, head + offset, value)?;
    }
    for _ in tail..old_rest.len() {
        remove(&mut text, path, head + added.len())?;
    }
    Some(text)
}

/// What stands before an item on its line.
fn margin(text: &str, item: usize) -> Option<&str> {
    text.get(line_start(text, item)..item)
}

fn insert(text: &mut String, path: &[String], index: usize, value: &Value) -> Option<()> {
    let (all, newline) = (items(text, path)?, line_ending(text));
    let (neighbour, goes_first) = (all.get(index.saturating_sub(1))?, index == 0);
    let margin = margin(text, neighbour.start)?;
    let gap = if margin.trim().is_empty() { format!("{newline}{margin}") } else { " ".to_owned() };
    let (at, new) = match (margin.trim() == "-", goes_first) {
        (true, true) => (neighbour.start, format!("{}{newline}{margin}", inline(value, false))),
        (true, false) => (line_end(text, neighbour.end), format!("{newline}{margin}{}", inline(value, false))),
        (false, true) => (neighbour.start, format!("{},{gap}", inline(value, true))),
        (false, false) => (neighbour.end, format!(",{gap}{}", inline(value, true))),
    };
    *text = [text.get(..at)?, &new, text.get(at..)?].concat();
    Some(())
}

fn remove(text: &mut String, path: &[String], index: usize) -> Option<()> {
    let all = items(text, path)?;
    let item = all.get(index)?;
    let range = if margin(text, item.start)?.trim() == "-" {
        line_end(text, line_start(text, item.start).checked_sub(line_ending(text).len())?)..line_end(text, item.end)
    } else if let Some(next) = all.get(index + 1) {
        item.start..next.start
    } else {
        all.get(index.checked_sub(1)?)?.end..item.end
    };
    *text = [text.get(..range.start)?, text.get(range.end..)?].concat();
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::kubelet::config_edit::edit;

    #[test]
    fn the_other_items_keep_their_bytes() {
        for (text, list, expected) in [
            (
                "a:\r\n- x # One.\r\n# Two.\r\n- 'z'\r\n",
                json!(["x", "w", "z"]),
                "a:\r\n- x # One.\r\n- w\r\n# Two.\r\n- 'z'\r\n",
            ),
            ("a:\n  - x\n  - 'z' # Two.\nb: 1\n", json!(["z"]), "a:\n  - 'z' # Two.\nb: 1\n"),
            ("{\"a\": [\n  1,\n  {\"b\": 2}\n]}", json!([0, {"b": 2}]), "{\"a\": [\n  0,\n  {\"b\": 2}\n]}"),
            ("a: ['x', z]\n", json!(["x"]), "a: ['x']\n"),
            ("a:\n- x\n", json!([]), "a: []\n"),
        ] {
            assert_eq!(edit("file", text, &["a".to_owned()], Some(&list)).unwrap(), expected);
        }
    }
}
