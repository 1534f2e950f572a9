//! The gates, flags and config fields of each kubelet version, from the generated files in `tables/`.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

const FIRST: u32 = 24;
pub const MINORS: RangeInclusive<u32> = FIRST..=FIRST + FLAGS.width() - 1;

pub const GATES: Table = Table(include_str!("tables/gates.txt"), 0);
pub const FLAGS: Table = Table(include_str!("tables/flags.txt"), 1);
/// Only the top level of KubeletConfiguration.
pub const FIELDS: Table = Table(include_str!("tables/fields.txt"), 2);

/// Each table's rows, by its number. A large fleet's plan looks names up a million times.
static ROWS: LazyLock<[Vec<Row>; 3]> = LazyLock::new(|| [GATES, FLAGS, FIELDS].map(Table::parse));

#[derive(Clone, Copy)]
pub struct Table(&'static str, usize);

/// One name through the versions.
#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    letters: &'static str,
    notes: &'static str,
}

impl Table {
    pub const fn text(self) -> &'static str {
        self.0
    }

    /// How many versions it covers: the letters of its first row.
    const fn width(self) -> u32 {
        let (mut text, mut is_comment, mut width) = (self.0.as_bytes(), false, 0);
        while let [byte, rest @ ..] = text {
            match *byte {
                b'#' => is_comment = true,
                b'\n' => is_comment = false,
                _ if is_comment => {}
                b' ' => break,
                _ => width += 1,
            }
            text = rest;
        }
        width
    }

    fn parse(self) -> Vec<Row> {
        let row = |line: &'static str| {
            let (letters, rest) = line.split_once(' ')?;
            let (name, notes) = rest.split_once(' ').unwrap_or((rest, ""));
            Some(Row { name, letters, notes })
        };
        self.0.lines().filter(|line| !line.starts_with('#')).filter_map(row).collect()
    }

    pub fn rows(self) -> impl Iterator<Item = Row> {
        ROWS.get(self.1).into_iter().flatten().copied()
    }

    pub fn row(self, name: &str) -> Option<Row> {
        self.rows().find(|row| row.name == name)
    }
}

impl Row {
    /// `None` where the tables cannot tell. Past their end, what was removed or locked stays so.
    fn letter(self, minor: u32) -> Option<char> {
        let column = usize::try_from(minor.min(*MINORS.end()).checked_sub(FIRST)?).ok()?;
        let letter = char::from(*self.letters.as_bytes().get(column)?);
        (minor <= *MINORS.end() || !letter.is_ascii_lowercase()).then_some(letter)
    }

    /// A version outside the tables counts as the nearest one in them.
    pub fn is_present_in(self, minor: u32) -> bool {
        !self.is_absent_in(minor.max(FIRST))
    }

    pub fn is_absent_in(self, minor: u32) -> bool {
        self.letter(minor) == Some('-')
    }

    /// The first and the last minor version that have it.
    pub fn lifetime(self) -> Option<(u32, u32)> {
        let present = || MINORS.filter(|minor| !self.is_absent_in(*minor));
        present().next().zip(present().next_back())
    }

    /// Whether it went before this version. What has gone never comes back.
    pub fn is_removed_by(self, minor: u32) -> bool {
        self.lifetime().is_some_and(|(_, last)| last < minor.min(*MINORS.end()))
    }

    /// A gate's value where nothing sets it.
    pub fn default_in(self, minor: u32) -> Option<bool> {
        self.letter(minor).filter(|letter| *letter != '-').map(|letter| letter.eq_ignore_ascii_case(&'t'))
    }

    pub fn is_locked_in(self, minor: u32) -> bool {
        self.letter(minor).is_some_and(|letter| letter.is_ascii_uppercase())
    }

    /// The patch release that brought it to this minor version, if the first lacked it.
    pub fn first_patch_of(self, minor: u32) -> Option<u32> {
        self.notes_on(minor, '.').find_map(|patch| patch.parse().ok())
    }

    /// The gates that must be on while this one is.
    pub fn needs_in(self, minor: u32) -> impl Iterator<Item = &'static str> {
        self.notes_on(minor, ':')
    }

    fn notes_on(self, minor: u32, separator: char) -> impl Iterator<Item = &'static str> {
        let notes = self.notes.split(' ').filter_map(move |note| note.split_once(separator));
        notes.filter(move |(at, _)| at.parse() == Ok(minor)).map(|(_, rest)| rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubelet::fields;

    #[test]
    fn every_row_covers_every_version() {
        for row in [GATES, FLAGS, FIELDS].into_iter().flat_map(Table::rows) {
            assert_eq!(row.letters.len(), MINORS.count(), "{}", row.name);
        }
    }

    #[test]
    fn every_generated_field_has_a_type_and_every_typed_flag_exists() {
        for row in FIELDS.rows() {
            assert!(fields::overlapping(&[row.name.to_owned()]).next().is_some(), "{}", row.name);
        }
        for flag in fields::FIELDS.iter().filter_map(|field| field.flag) {
            assert!(FLAGS.row(flag).is_some(), "{flag}");
        }
    }
}
