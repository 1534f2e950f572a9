//! Small helpers for text that people read: in a terminal, a condition or an Event.

pub const BOM: char = '\u{feff}';

/// Escapes control characters, so that text from a node or a manifest cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// One printable line of at most `limit` bytes.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut line = printable(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit.saturating_sub(3)));
        line.push_str("...");
    }
    line
}

/// `; did you mean "x"?` for the nearest candidate, or nothing when none is near.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name: String = name.to_lowercase().chars().take(100).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&name, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, nearest)| format!("; did you mean {nearest:?}?"))
        .unwrap_or_default()
}

/// The line ending that `text` uses.
pub fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// An error and its causes, without the repeats that layered errors produce.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut next = error.source();
    while let Some(cause) = next {
        let part = cause.to_string();
        if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
        next = cause.source();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_become_text() {
        assert_eq!(printable("a\x1b[2J\rb\n"), "a\\u{1b}[2J\\rb\n");
    }

    #[test]
    fn long_lines_are_cut_between_characters() {
        assert_eq!(one_line("a\n b", 10), "a b");
        assert_eq!(one_line("ééééé", 8), "éé...");
    }
}
