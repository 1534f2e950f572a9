//! Changes a list in YAML or JSON item by item, so that the other items keep their form and comments.

use serde_json::Value;

use super::config_edit::{inline, items, line_end, line_start, spliced};
use crate::text::line_ending;

/// `None` where the list has to be written anew. The caller checks the result.
pub fn edit(text: &str, path: &[String], old: &[Value], new: &[Value]) -> Option<String> {
    let mut kept = new.iter().peekable();
    let gone: Vec<usize> =
        old.iter().zip(0..).filter(|(item, _)| kept.next_if_eq(item).is_none()).map(|(_, index)| index).collect();
    if kept.next().is_none() {
        return remove(text, path, &gone);
    }
    let head = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old_rest, new_rest) = (old.get(head..)?, new.get(head..)?);
    let tail = old_rest.iter().rev().zip(new_rest.iter().rev()).take_while(|(old, new)| old == new).count();
    let added = new_rest.get(..new_rest.len() - tail)?;
    let first_gone = head + added.len();
    remove(&insert(text, path, head, added)?, path, &Vec::from_iter(first_gone..first_gone + old_rest.len() - tail))
}

/// What stands before an item on its line.
fn margin(text: &str, item: usize) -> Option<&str> {
    text.get(line_start(text, item)..item)
}

fn insert(text: &str, path: &[String], index: usize, values: &[Value]) -> Option<String> {
    let (all, newline) = (items(text, path)?, line_ending(text));
    let (neighbour, goes_first) = (all.get(index.saturating_sub(1))?, index == 0);
    let margin = margin(text, neighbour.start)?;
    let is_block = margin.trim() == "-";
    let gap = match margin.trim() {
        "-" => format!("{newline}{margin}"),
        "" => format!(",{newline}{margin}"),
        _ => ", ".to_owned(),
    };
    let at = match (goes_first, is_block) {
        (true, _) => neighbour.start,
        (false, true) => line_end(text, neighbour.end),
        (false, false) => neighbour.end,
    };
    let spelled = values.iter().map(|value| inline(value, !is_block));
    spliced(text, spelled.map(|item| (at..at, if goes_first { item + &gap } else { format!("{gap}{item}") })))
}

/// The `indices` rise.
fn remove(text: &str, path: &[String], indices: &[usize]) -> Option<String> {
    let (all, newline) = (items(text, path)?, line_ending(text));
    let is_block = margin(text, all.first()?.start)?.trim() == "-";
    let last_kept = (0..all.len()).rfind(|index| indices.binary_search(index).is_err());
    let cut = |index: &usize| {
        let item = all.get(*index)?;
        let range = if is_block {
            line_end(text, line_start(text, item.start).checked_sub(newline.len())?)..line_end(text, item.end)
        } else if *index < last_kept? {
            item.start..all.get(index + 1)?.start
        } else {
            all.get(index.checked_sub(1)?)?.end..item.end
        };
        Some((range, String::new()))
    };
    spliced(text, indices.iter().map(cut).collect::<Option<Vec<_>>>()?)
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
            ("a: [w, 'x', v, z]\n", json!(["x"]), "a: ['x']\n"),
            ("a:\n- x\n- 'v' # Stays.\n- z\n", json!(["v"]), "a:\n- 'v' # Stays.\n"),
            ("a:\n- x\n", json!([]), "a: []\n"),
        ] {
            assert_eq!(edit("file", text, &["a".to_owned()], Some(&list)).unwrap(), expected);
        }
    }
}
