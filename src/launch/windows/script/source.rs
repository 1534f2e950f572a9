//! A text that a reading has drawn on, and that an edit may change: a file, or a value in the service's key.

use super::layout::{Joint, Layout, Literal, Quoting, Row};
use super::text::{self, Char, Origin, Text, UNKNOWN};
use super::{json, parse};
use crate::launch::windows::TextFile;
use crate::text::Encoding;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    PowerShell,
    Batch,
    Data,
    /// The registry value of this name.
    Value(&'static str),
}

pub struct Source {
    pub file: TextFile,
    pub language: Language,
    /// The file's, or the value's.
    pub text: String,
}

pub fn is_signed(script: &str) -> bool {
    script.contains("# SIG # Begin signature block")
}

impl Source {
    /// With `is_ansi`, a file without a byte order mark is read in the node's code page, of which only ASCII is known.
    pub fn chars(&self, number: usize, is_ansi: bool) -> Text {
        let is_ansi = is_ansi && self.file.encoding == Encoding::Utf8;
        let read = |it: Char| Char { c: if is_ansi && !it.c.is_ascii() { UNKNOWN } else { it.c }, ..it };
        text::of_source(&self.text, number).into_iter().map(read).collect()
    }

    pub fn line(&self, at: Origin) -> usize {
        match self.language {
            Language::Value(name) => self.file.export().map_or(1, |export| export.line(name)),
            _ => 1 + self.file.text.bytes().take(at.offset).filter(|byte| *byte == b'\n').count(),
        }
    }

    /// The file's bytes with this as the source's text.
    pub fn with_text(&self, text: &str) -> Option<Vec<u8>> {
        Some(match self.language {
            Language::Value(name) => self.file.encoding.encode(&self.file.export().ok()?.with_text(name, text)?),
            _ => self.file.encoding.encode(text),
        })
    }

    pub fn layout(&self) -> Layout {
        let chars = self.chars(0, false);
        let structured = match self.language {
            Language::PowerShell => parse::parse(&chars, None).ok().map(|(_, layout)| layout),
            Language::Data => json::parse(&chars).map(|(_, layout)| layout),
            Language::Batch | Language::Value(_) => None,
        };
        structured.unwrap_or_else(|| self.by_lines(&chars))
    }

    fn by_lines(&self, chars: &[Char]) -> Layout {
        let mut layout = Layout::default();
        for line in text::lines(chars).into_iter().map(text::trim_blanks) {
            let Some((first, last)) = line.first().zip(line.last()) else { continue };
            let outer = first.at.offset..last.at.offset + last.c.len_utf8();
            if self.language == Language::Data && text::string(line).starts_with("--") {
                layout.rows.push(Row { joint: Joint::Line, items: vec![outer.clone()] });
            }
            layout.literals.push(Literal { quoting: Quoting::None, end: outer.end, outer, content: line.to_vec() });
        }
        layout
    }
}
