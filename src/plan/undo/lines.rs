//! Gives the lines that we changed, and that nobody has touched since, their old bytes. That keeps an original's
//! spelling and comments. It proves nothing: the caller reads the result back.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::Sides;
use crate::text::line_ending;

/// Also whether every line of ours was found.
pub fn undo(texts: Sides<&str>) -> (String, bool) {
    by_pieces(texts.map(|text| text.split_inclusive('\n').collect()), Some(line_ending(texts.now)))
}

/// For a script, where one line may hold all the flags, ours and somebody else's.
pub fn undo_words(texts: Sides<&str>) -> (String, bool) {
    match undo(texts) {
        (undone, true) => (undone, true),
        _ => by_pieces(texts.map(|text| words(text)), None),
    }
}

/// A flag is one piece with its value, so that a value which somebody has changed is never half undone.
fn words(text: &str) -> Vec<&str> {
    let is_a_mark = |c: char| c.is_whitespace() || "\"'".contains(c);
    let pieces = text.split_inclusive(is_a_mark).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(is_a_mark).len());
        [word, mark]
    });
    pieces.filter(|piece| !piece.is_empty()).collect()
}

fn by_pieces(Sides { before, after, now }: Sides<Vec<&str>>, ending: Option<&str>) -> (String, bool) {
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
            undone += ending.unwrap_or_default();
        }
    }
    undone.extend(now.iter().skip(done).copied());
    (undone, has_all)
}
