//! The node's files as a script sees them, and the ones that it writes.

use super::{LOCATION, Machine, unknown};
use crate::error::Error;
use crate::files::{self, Os};
use crate::launch::windows::TextFile;
use crate::launch::windows::script::source::{Language, Source};
use crate::launch::windows::script::text::{self, Followed, Origin};
use crate::launch::windows::script::value::Value;
use crate::launch::windows::script::{Edition, paths};

const MAX_SOURCES: usize = 64;

impl super::Findings {
    pub fn writer_of(&self, path: &str) -> Option<Origin> {
        let path = files::clean(path).to_lowercase();
        self.written.iter().find(|(written, _)| *written == path || written == files::file_name(&path)).map(|it| it.1)
    }
}

impl Machine<'_> {
    pub(super) fn location(&self) -> Option<String> {
        Some(Os::Windows.locate(&self.directory, &self.state.get(LOCATION)?.string()?))
    }

    pub(super) fn locate(&self, path: &Value) -> Option<String> {
        let path = path.string().filter(|it| paths::is_a_file(it) && path.items().len() == 1)?;
        let directory = if path.contains(':') { self.directory.clone() } else { self.location()? };
        Some(files::clean(&Os::Windows.locate(&directory, &path)))
    }

    pub(super) fn writes(&mut self, path: &Value, at: Origin) {
        for path in path.ways().iter().flat_map(Value::items) {
            let known = self.locate(path).unwrap_or_else(|| paths::file_name(&path.text(at))).to_lowercase();
            if self.findings.written.iter().all(|(written, _)| *written != known) {
                self.findings.written.push((known, at));
            }
        }
    }

    /// Returns its number among the sources.
    pub(super) fn open(&mut self, path: &Value, language: Language, at: Origin) -> Option<usize> {
        let path = self.locate(path)?;
        let sources = &mut self.findings.sources;
        let is_it = |it: &Source| it.file.path.eq_ignore_ascii_case(&path) && it.language == language;
        if let Some(number) = sources.iter().position(is_it) {
            return Some(number);
        }
        self.work += 100 * super::STEP;
        match TextFile::read(self.files, &path) {
            Ok(Some(file)) if sources.len() < MAX_SOURCES => {
                sources.push(Source { text: file.text.clone(), file, language });
                return Some(sources.len() - 1);
            }
            Ok(Some(_)) => {}
            Ok(None) => self
                .findings
                .unread
                .push((format!("{path}: does not exist, so the kubelet cannot start; create it"), at)),
            Err(failure @ Error::Io(_)) => self.findings.failure = Some(failure),
            Err(refusal) => self.findings.unread.push((refusal.to_string(), at)),
        }
        None
    }

    /// As `Get-Content`.
    pub(super) fn content(&mut self, path: &Value, is_whole: bool, is_utf8: bool, at: Origin) -> Followed<Value> {
        if let Some(writer) = self.locate(path).and_then(|path| self.findings.writer_of(&path)) {
            return Ok(Value::Unknown(writer));
        }
        let number = self.open(path, Language::Data, at);
        let Some((number, source)) = number.and_then(|number| Some((number, self.findings.sources.get(number)?)))
        else {
            self.opaque("", &[], at);
            return Ok(unknown(std::slice::from_ref(path), at));
        };
        let text = source.chars(number, !is_utf8 && self.edition == Edition::Desktop);
        self.spend(text.len(), at)?;
        Ok(match is_whole {
            true if text.is_empty() => Value::Nothing,
            true => text.into(),
            false => Value::output(text::lines(&text).into_iter().map(Value::from).collect()),
        })
    }

    /// As `Test-Path`. A program is too large to read, and is often left out of a copy of a node.
    pub(super) fn exists(&mut self, path: &Value, at: Origin) -> Value {
        self.work += 100 * super::STEP;
        let is_a_program = |path: &str| [".exe", ".dll"].iter().any(|ending| path.to_lowercase().ends_with(ending));
        let path = self.locate(path).filter(|path| !is_a_program(path) && self.findings.writer_of(path).is_none());
        let found = path
            .and_then(|path| Some(self.files.read(&path).ok()?.is_some() || self.files.list(&path).ok()?.is_some()));
        found.filter(|found| *found || !self.expects_files).map_or(Value::Unknown(at), Value::Bool)
    }
}
