//! Windows services. All of it is portable: the launcher works on exports of their registry keys, and
//! the rest on a `ServiceManager`, which only `host/windows` has a real one of.

pub mod control;
pub mod disk;
mod launcher;
pub mod log;
pub mod manager;
mod supervisor;
#[cfg(test)]
mod tests;

use crate::files::Files;
use crate::refusal::{Refusal, refusal};
use crate::text::Encoding;
use crate::windows::registry::{self, Export};

pub struct Scm;

struct TextFile {
    path: String,
    text: String,
    encoding: Encoding,
}

impl TextFile {
    fn read(files: &dyn Files, path: &str) -> Result<Option<Self>, Refusal> {
        let Some(bytes) = files.read(path)? else { return Ok(None) };
        let decoded = Encoding::decode(&bytes).filter(|(text, _)| !text.contains('\0'));
        let (text, encoding) =
            decoded.ok_or_else(|| refusal!("{path}: is not UTF-8 or UTF-16 text; save it as either"))?;
        Ok(Some(Self { path: files.resolve(path)?, text, encoding }))
    }

    fn export(&self) -> Result<Export<'_>, Refusal> {
        Export::parse(&self.text)
            .map_err(|line| refusal!("{}:{line}: is not as `reg export` writes it; export the key again", self.path))
    }
}

/// Whether the node has this service, set to start at boot.
pub fn starts_at_boot(files: &dyn Files, service: &str) -> Result<bool, Refusal> {
    TextFile::read(files, &registry::path(service))?.map_or(Ok(false), |key| Ok(key.export()?.starts_at_boot()))
}
