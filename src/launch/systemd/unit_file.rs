//! Reads the directives in a unit file or drop-in, and remembers where their bytes lie.

use std::ops::Range;

use super::words::is_space;
use crate::error::{Result, refuse};
use crate::text::BOM;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    pub section: String,
    pub key: String,
    /// With continued lines joined.
    pub value: String,
    pub line: usize,
    /// Where each byte of `value` lies in the file.
    offsets: Vec<usize>,
}

impl Directive {
    /// The file's bytes for a range of the value.
    pub fn in_file(&self, range: &Range<usize>) -> Range<usize> {
        let at = |index: usize| self.offsets.get(index).copied().unwrap_or_default();
        at(range.start)..at(range.end.saturating_sub(1)) + 1
    }
}

/// One line, with its continuations.
#[derive(Default)]
struct Logical {
    text: String,
    offsets: Vec<usize>,
    line: usize,
}

fn logical_lines(text: &str) -> Vec<Logical> {
    let mut lines = Vec::new();
    let mut open: Option<Logical> = None;
    let mut rest = text.strip_prefix(BOM).unwrap_or(text);
    for number in 1.. {
        if rest.is_empty() {
            break;
        }
        let offset = text.len() - rest.len();
        let (line, tail) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
        rest = ["\r\n", "\n\r", "\n", "\r"].iter().find_map(|end| tail.strip_prefix(end)).unwrap_or(tail);
        if line.trim_start_matches(is_space).starts_with(['#', ';']) {
            continue;
        }
        let mut logical = open.take().unwrap_or(Logical { line: number, ..Logical::default() });
        logical.text.push_str(line);
        logical.offsets.extend(offset..offset + line.len());
        if (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            logical.text.pop();
            logical.text.push(' ');
            open = Some(logical);
        } else {
            lines.push(logical);
        }
    }
    lines.extend(open);
    lines
}

pub fn parse(name: &str, text: &str) -> Result<Vec<Directive>> {
    let mut directives = Vec::new();
    let mut section = String::new();
    for Logical { text, offsets, line } in logical_lines(text) {
        let text = text.trim_end_matches(is_space);
        if let Some(header) = text.trim_start_matches(is_space).strip_prefix('[') {
            let Some(header) = header.strip_suffix(']') else {
                refuse!("{name}:{line}: a section header has no closing bracket; correct it");
            };
            header.clone_into(&mut section);
        } else if let Some((key, value)) = text.split_once('=') {
            let value = value.trim_start_matches(is_space);
            directives.push(Directive {
                section: section.clone(),
                key: key.trim_matches(is_space).to_owned(),
                value: value.to_owned(),
                line,
                offsets: offsets.get(text.len() - value.len()..text.len()).unwrap_or_default().to_vec(),
            });
        }
    }
    Ok(directives)
}
