//! Gives the lines that we changed, and that nobody has touched since, their old bytes. That keeps an original's
//! spelling and comments. It proves nothing: the caller reads the result back.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::Sides;
use crate::text::line_ending;

/// Also whether every line of ours was found.
pub fn undo(texts: Sides<&str>) -> (String, bool) {
    let Sides { before, after, now } = texts.map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let from_ours =
        |to: &[&str]| capture_diff_slices(Algorithm::Patience, &after, to).into_iter().map(|op| op.as_tag_tuple());
    let untouched: Vec<_> = from_ours(&now).filter(|(tag, ..)| *tag == DiffTag::Equal).collect();
    let (mut undone, mut done, mut has_all) = (String::new(), 0, true);
    for (_, ours, original) in from_ours(&before).filter(|(tag, ..)| *tag != DiffTag::Equal) {
        let run = untouched.get(untouched.partition_point(|(_, run, _)| run.end < ours.end));
        let start = run.and_then(|(_, run, moved)| Some(moved.start + ours.start.checked_sub(run.start)?));
        let Some((start, between)) = start.and_then(|start| Some((start, now.get(done..start)?))) else {
            has_all = false;
            continue;
        };
        undone.extend(between.iter().chain(before.get(original).unwrap_or_default()).copied());
        done = start + ours.len();
        // The original may have ended the file without a line break.
        if done < now.len() && !undone.is_empty() && !undone.ends_with('\n') {
            undone += line_ending(texts.now);
        }
    }
    undone.extend(now.iter().skip(done).copied());
    (undone, has_all)
}
