//! A kubelet and other services under Windows, read and edited as exports of their registry keys.

pub mod command_line;
mod launcher;
pub mod list;
pub mod registry;
mod script;
mod supervisor;
#[cfg(test)]
mod tests;

use self::list::Syntax;
use self::registry::{APP_PARAMETERS, Export, IMAGE_PATH};
pub use self::script::is_signed;
#[cfg(test)]
pub use self::script::tests::{cases, node};
use crate::error::{Result, refusal};
use crate::files::{Files, is_drive};
use crate::kubelet::flags::CommandLine;
use crate::text::Encoding;

pub struct Scm;

#[derive(Clone)]
struct TextFile {
    path: String,
    text: String,
    encoding: Encoding,
}

impl TextFile {
    fn read(files: &dyn Files, path: &str) -> Result<Option<Self>> {
        let Some(bytes) = files.read(path)? else { return Ok(None) };
        let decoded = Encoding::decode(&bytes).filter(|(text, _)| !text.contains('\0'));
        let (text, encoding) =
            decoded.ok_or_else(|| refusal!("{path}: is not UTF-8 or UTF-16 text; save it as either"))?;
        Ok(Some(Self { path: files.resolve(path)?, text, encoding }))
    }

    fn export(&self) -> Result<Export<'_>> {
        Export::parse(&self.text)
            .map_err(|line| refusal!("{}:{line}: is not as `reg export` writes it; export the key again", self.path))
    }
}

/// The `--log-file` among these words. kube-log-runner's flags have one dash or two.
fn log_file(words: &[String]) -> Option<String> {
    let with_two = |word: &String| word.replacen("--log-file", "-log-file", 1).replacen("-log-file", "--log-file", 1);
    CommandLine::parse(&words.iter().map(with_two).collect::<Vec<_>>()).value("log-file")
}

/// Whether the node has this service, set to start at boot.
pub fn starts_at_boot(files: &dyn Files, service: &str) -> Result<bool> {
    TextFile::read(files, &registry::path(service))?.map_or(Ok(false), |key| Ok(key.export()?.starts_at_boot()))
}

/// A file's text for a person. In a service's key, a command line in hexadecimal would tell them nothing.
pub fn readable(bytes: &[u8]) -> String {
    let Some((mut text, _)) = Encoding::decode(bytes) else { return String::from_utf8_lossy(bytes).into_owned() };
    for name in [IMAGE_PATH, APP_PARAMETERS] {
        let plain = Export::parse(&text)
            .ok()
            .and_then(|export| export.with_data(name, &registry::spell(export.text(name)?, None, "")));
        text = plain.unwrap_or(text);
    }
    text
}

/// Whether the file is a start script, or has flags for one in a form that only the script knows.
pub fn holds_words(path: &str) -> bool {
    let path = path.to_lowercase();
    Syntax::of_data_file(&path).is_some()
        || [".ps1", ".psm1", ".cmd", ".bat", ".txt", ".env"].iter().any(|ending| path.ends_with(ending))
}

/// Takes our edit, from `before` to `after`, out of `now`. `None` if the file is in none of these formats.
pub fn undo(path: &str, [before, after, now]: [&[u8]; 3]) -> Option<Vec<u8>> {
    let ((before, _), (after, _)) = (Encoding::decode(before)?, Encoding::decode(after)?);
    let (mut now, encoding) = Encoding::decode(now)?;
    if registry::service_of(path).is_none() {
        let syntax = Syntax::of_data_file(path).filter(|_| path.split('/').nth(1).is_some_and(is_drive))?;
        return Some(encoding.encode(&list::undo(syntax, &before, &after, &now)?));
    }
    for name in [IMAGE_PATH, APP_PARAMETERS] {
        let value = |text: &str| Export::parse(text).ok()?.text(name).map(str::to_owned);
        let [Some(old), Some(ours), Some(current)] = [&before, &after, &now].map(|text| value(text)) else { continue };
        let undone = if ours == current { old } else { list::undo(Syntax::CommandLine, &old, &ours, &current)? };
        if undone != current {
            now = Export::parse(&now).ok()?.with_text(name, &undone)?;
        }
    }
    Some(encoding.encode(&now))
}
