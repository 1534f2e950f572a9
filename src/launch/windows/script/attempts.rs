//! The edits that a person might make to change a word in a script or its data. Nothing here knows whether one works.

use std::ops::Range;

use super::layout::{Joint, Layout, Literal, Quoting, Row};
use super::parse::{is_double_quote, is_single_quote};
use super::source::{Language, Source};
use crate::launch::windows::command_line;
use crate::launch::windows::list::is_plain;
use crate::text::line_ending;

/// What is done where a word is written.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// To so many words.
    Replace(usize, Option<&'a str>),
    Follow(&'a str),
}

type Splice = (Range<usize>, String);

/// The source's text after each, the likeliest first. `offset` is that of the word's first character.
pub fn all(source: &Source, offset: usize, action: Action) -> Vec<String> {
    let text = &source.text;
    let layout = source.layout();
    let literal = layout.literals.iter().filter(|it| it.outer.contains(&offset)).min_by_key(|it| it.outer.len());
    let editor = Editor { source, layout: &layout, offset, action };
    let (within, around) = (literal.map(|it| editor.within(it)).unwrap_or_default(), editor.around(literal));
    let is_alone =
        literal.is_none_or(|it| it.quoting == Quoting::Bare || !it.content.iter().any(|it| it.c.is_whitespace()));
    let all = if is_alone { [around, within] } else { [within, around] };
    let mut texts: Vec<String> = Vec::new();
    for (range, new) in all.into_iter().flatten() {
        let edited = text.get(..range.start).zip(text.get(range.end..)).map(|(head, tail)| [head, &new, tail].concat());
        texts.extend(edited.filter(|edited| !texts.contains(edited)));
    }
    texts
}

fn single_quoted(text: &str) -> String {
    format!("'{}'", escaped(text, Quoting::Single))
}

/// As it is written within a literal.
fn escaped(text: &str, quoting: Quoting) -> String {
    let one = |c: char| match quoting {
        Quoting::Single if is_single_quote(c) => format!("{c}{c}"),
        Quoting::Double | Quoting::HereDouble if "`$".contains(c) || is_double_quote(c) => format!("`{c}"),
        Quoting::Json if "\\\"".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.chars().map(one).collect()
}

/// The word as it might have to be written for a command line, which the script may put together in any way.
fn on_a_command_line(word: &str) -> Vec<String> {
    let quoted = command_line::quote(word);
    let only_escaped = quoted.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(word).to_owned();
    let mut all = vec![word.to_owned(), only_escaped, quoted];
    all.dedup();
    all
}

struct Editor<'a> {
    source: &'a Source,
    layout: &'a Layout,
    /// Of the word's first character.
    offset: usize,
    action: Action<'a>,
}

impl Editor<'_> {
    fn text(&self, range: Range<usize>) -> &str {
        self.source.text.get(range).unwrap_or_default()
    }

    /// The contents that might give this word. The script may read them as code, where quotes are the safer.
    fn contents(&self, word: &str) -> Vec<String> {
        let forms = on_a_command_line(word);
        if self.source.language == Language::Batch {
            let quoted = format!("\"{word}\"");
            return forms.iter().chain([&quoted]).map(|form| form.replace('%', "%%")).collect();
        }
        let as_code = forms.iter().map(|form| single_quoted(form)).collect();
        if is_plain(word) { [forms, as_code] } else { [as_code, forms] }.concat()
    }

    /// Whole literals that might give this word, in the style of the one beside it where that is safe.
    fn literals(&self, word: &str, beside: Option<&Literal>) -> Vec<String> {
        let quoting = beside.map_or(Quoting::Single, |it| it.quoting);
        let written = |content: &String| match quoting {
            Quoting::Json => format!("\"{}\"", escaped(content, quoting)),
            Quoting::Double if is_plain(content) => format!("\"{content}\""),
            Quoting::Bare if is_plain(content) && !content.contains(',') => content.clone(),
            Quoting::None => content.clone(),
            _ => single_quoted(content),
        };
        self.contents(word).iter().map(written).collect()
    }

    /// Edits to the words within a string.
    fn within(&self, literal: &Literal) -> Vec<Splice> {
        if literal.quoting == Quoting::Bare {
            return Vec::new();
        }
        let content = &literal.content;
        let byte = |index: usize| content.get(index).map_or(literal.end, |it| it.at.offset);
        let is = |index: usize, wanted: fn(char) -> bool| content.get(index).is_some_and(|it| wanted(it.c));
        let own = content.partition_point(|it| it.at.offset < self.offset);
        let is_quoted = own > 0 && is(own - 1, |c| c == '"' || c == '\'');
        let count = if let Action::Replace(count, _) = self.action { count } else { 1 };
        // A quote before it may be its own or the whole list's, and a quote after it likewise.
        let mut spans = Vec::from_iter(is_quoted.then(|| own - 1..end_of_words(literal, own - 1, count, true)));
        spans.extend([true, false].map(|minds_quotes| own..end_of_words(literal, own, count, minds_quotes)));
        let spelled = |word: &str| self.contents(word).into_iter().map(|it| escaped(&it, literal.quoting));
        let mut all = Vec::new();
        for span in spans {
            let range = byte(span.start)..byte(span.end);
            let blanks_before = (0..span.start).rev().take_while(|index| is(*index, |c| c == ' ' || c == '\t')).count();
            let blanks_after = (span.end..).take_while(|index| is(*index, |c| c == ' ' || c == '\t')).count();
            match self.action {
                Action::Replace(_, Some(word)) => all.extend(spelled(word).map(|new| (range.clone(), new))),
                Action::Follow(word) => all.extend(spelled(word).map(|new| (range.end..range.end, format!(" {new}")))),
                Action::Replace(_, None) => {
                    let line = self.whole_lines(
                        range.start
                            ..byte(
                                span.end
                                    + blanks_after
                                    + usize::from(is(span.end + blanks_after, |c| c == '^' || c == '`')),
                            ),
                    );
                    let with_blanks =
                        [byte(span.start - blanks_before)..range.end, range.start..byte(span.end + blanks_after)];
                    let ranges = line
                        .into_iter()
                        .chain(with_blanks.into_iter().filter(|it| *it != range))
                        .chain([range.clone()]);
                    all.extend(ranges.map(|range| (range, String::new())));
                }
            }
        }
        all
    }

    /// The range with its indentation and its line's end, if nothing else is on those lines.
    fn whole_lines(&self, range: Range<usize>) -> Option<Range<usize>> {
        let head = self.text(0..range.start).trim_end_matches([' ', '\t']);
        let tail = self.source.text.get(range.end..)?.trim_start_matches([' ', '\t', '\r']).strip_prefix('\n')?;
        (head.is_empty() || head.ends_with('\n')).then(|| head.len()..self.source.text.len() - tail.len())
    }

    /// Edits to the lists that have the word in an item, from the innermost out.
    fn around(&self, literal: Option<&Literal>) -> Vec<Splice> {
        let holding = |row: &Row| {
            row.items.iter().enumerate().find(|(_, it)| it.contains(&self.offset)).map(|(index, it)| (index, it.len()))
        };
        let mut rows: Vec<_> = self.layout.rows.iter().filter_map(|row| Some((row, holding(row)?))).collect();
        // A literal on a line of its own is also a list of one, and its neighbours show which is meant.
        rows.sort_by_key(|(row, (_, length))| {
            (row.joint == Joint::Comma && row.items.len() == 1 && !self.is_on_one_line(row), *length)
        });
        let in_row = |(row, (index, _)): (&Row, (usize, usize))| self.in_row(row, index, literal).unwrap_or_default();
        rows.into_iter().take(5).flat_map(in_row).collect()
    }

    /// Whether a list of one is not in a statement that begins a line.
    fn is_on_one_line(&self, row: &Row) -> bool {
        let statements = self.layout.rows.iter().filter(|it| it.joint == Joint::Line).flat_map(|it| &it.items);
        let own =
            statements.filter(|it| row.items.iter().all(|item| it.contains(&item.start))).min_by_key(|it| it.len());
        !own.is_some_and(|statement| self.text(0..statement.start).trim_end_matches([' ', '\t']).ends_with('\n'))
    }

    fn in_row(&self, row: &Row, index: usize, literal: Option<&Literal>) -> Option<Vec<Splice>> {
        let item = row.items.get(index)?.clone();
        // An item such as `$flags += "--v=2"` is more than its literal.
        let rewritten =
            |new: &String| match literal.filter(|it| item.start <= it.outer.start && row.joint == Joint::Line) {
                Some(own) => [self.text(item.start..own.outer.start), new, self.text(own.outer.end..item.end)].concat(),
                None => new.clone(),
            };
        let items = |word: &str| self.literals(word, literal).iter().map(rewritten).collect::<Vec<_>>();
        let (count, word) = match self.action {
            Action::Replace(count, word) => (count, word),
            Action::Follow(word) => {
                // What follows a command's name may as well follow all its arguments.
                let last = (row.joint == Joint::Space && index == 0).then(|| row.items.len() - 1);
                let places = last.into_iter().chain([index]).filter_map(|index| self.after(row, index));
                let each = |(at, separator): (usize, String)| {
                    items(word).into_iter().map(move |new| (at..at, format!("{separator}{new}")))
                };
                return Some(places.flat_map(each).collect());
            }
        };
        let mut all = Vec::new();
        for last in (index..index + count).rev() {
            let Some(range) = row.items.get(last).map(|last| item.start..last.end) else { continue };
            match word {
                Some(word) => all.extend(items(word).into_iter().map(|new| (range.clone(), new))),
                None => all.extend(self.without(row, index..last + 1, range)),
            }
        }
        Some(all)
    }

    /// Where an item after this one goes, and what comes before it.
    fn after(&self, row: &Row, index: usize) -> Option<(usize, String)> {
        let item = row.items.get(index)?;
        let head = self.text(0..item.start);
        let indent: String = head.rsplit('\n').next()?.chars().take_while(|c| c.is_whitespace()).collect();
        let newline = line_ending(&self.source.text);
        let before =
            index.checked_sub(1).and_then(|index| row.items.get(index)).map(|it| self.text(it.end..item.start));
        Some(match (row.joint, before.filter(|it| !it.contains('#'))) {
            (Joint::Line, _) => {
                // A comment stays with the line that it is about.
                let rest = self.source.text.get(item.end..)?.split(['\r', '\n']).next()?;
                (
                    item.end + if rest.trim_start().starts_with('#') { rest.len() } else { 0 },
                    format!("{newline}{indent}"),
                )
            }
            (_, Some(separator)) => (item.end, separator.to_owned()),
            (Joint::Comma, None) => (item.end, ", ".to_owned()),
            (Joint::Space, None) => (item.end, " ".to_owned()),
        })
    }

    fn without(&self, row: &Row, items: Range<usize>, range: Range<usize>) -> Vec<Splice> {
        if row.joint == Joint::Line {
            return vec![(self.whole_lines(range.clone()).unwrap_or(range), String::new())];
        }
        let (before, after) =
            (items.start.checked_sub(1).and_then(|index| row.items.get(index)), row.items.get(items.end));
        let gaps = [before.map(|it| it.end..range.start), after.map(|it| range.end..it.start)];
        let mut all: Vec<Splice> = Vec::new();
        // Only a comma goes from a gap that has somebody's comment in it.
        for gap in gaps.into_iter().flatten() {
            let kept = Some(self.text(gap.clone())).filter(|it| it.contains('#')).map(|it| it.replacen(',', "", 1));
            all.push((gap.start.min(range.start)..gap.end.max(range.end), kept.unwrap_or_default()));
        }
        all.sort_by_key(|(_, kept)| kept.len());
        match (row.joint, before.xor(after)) {
            // What is left of two is no longer a list, unless it says so.
            (Joint::Comma, Some(other)) if row.items.len() == items.len() + 1 => {
                all.push((
                    other.start.min(range.start)..other.end.max(range.end),
                    format!("@({})", self.text(other.clone())),
                ));
            }
            (Joint::Comma, None) if row.items.len() == items.len() => {
                all.extend([String::new(), "@()".to_owned()].map(|nothing| (range.clone(), nothing)));
            }
            _ => {}
        }
        all
    }
}

/// The index in the literal's content at which so many words from `start` on have ended.
fn end_of_words(literal: &Literal, start: usize, mut count: usize, minds_quotes: bool) -> usize {
    let (mut quote, mut before) = (None, ' ');
    for (index, c) in literal.content.iter().map(|it| it.c).enumerate().skip(start) {
        match quote {
            _ if before == '\\' && c == '"' && minds_quotes => {}
            Some(open) => quote = quote.filter(|_| c != open),
            None if c == '"' || c == '\'' => match minds_quotes {
                true => quote = Some(c),
                false => return index,
            },
            None if c.is_whitespace() && !before.is_whitespace() => {
                count = count.saturating_sub(1);
                if count == 0 {
                    return index;
                }
            }
            None => {}
        }
        before = c;
    }
    literal.content.len()
}
