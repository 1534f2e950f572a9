//! Edits held in memory on top of other files, so that a plan can be read back before it is written.

use std::collections::BTreeMap;

use super::{Entry, Files, Os, beneath, resolve_to_write};
use crate::error::{Result, refuse};

#[derive(Clone)]
pub struct Overlay<'a> {
    below: &'a dyn Files,
    /// By resolved path. `None` deletes.
    edits: BTreeMap<String, Option<Vec<u8>>>,
    /// The only files that may be edited, if there is such a limit.
    open: Option<Vec<String>>,
    /// The modes of the files that are placed whole, and that nothing may edit.
    placed: BTreeMap<String, u32>,
    /// The files in which an edit would not last.
    closed: Vec<String>,
}

impl<'a> Overlay<'a> {
    pub fn new(below: &'a dyn Files) -> Self {
        Self { below, edits: BTreeMap::new(), open: None, placed: BTreeMap::new(), closed: Vec::new() }
    }

    pub fn put(&mut self, path: &str, content: Option<Vec<u8>>) -> Result<()> {
        self.edits.insert(resolve_to_write(self.below, path)?, content);
        Ok(())
    }

    /// `path` is resolved.
    pub fn place(&mut self, path: &str, content: Option<Vec<u8>>, mode: u32) {
        self.edits.insert(path.to_owned(), content);
        self.placed.insert(path.to_owned(), mode);
    }

    pub fn write(&mut self, path: &str, text: String) -> Result<()> {
        self.put(path, Some(text.into_bytes()))
    }

    /// Makes an edit for which `may_edit` is false of all but the `open` files, whole or not at all.
    pub fn confined(&mut self, open: &[String], edit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut trial = Self { open: Some(open.to_vec()), ..self.clone() };
        edit(&mut trial)?;
        let is_new = |(path, content): &(&String, &Option<Vec<u8>>)| self.edits.get(*path) != Some(content);
        if let Some((path, _)) = trial.edits.iter().filter(is_new).find(|(path, _)| !open.contains(path)) {
            refuse!("{path}: is not among the files that may be edited");
        }
        self.edits = trial.edits;
        Ok(())
    }

    /// Makes `may_edit` false of these files.
    pub fn close<'p>(&mut self, paths: impl IntoIterator<Item = &'p String>) {
        self.closed.extend(paths.into_iter().filter_map(|path| self.below.resolve(path).ok()));
    }

    pub fn is_closed(&self, path: &str) -> bool {
        !self.closed.is_empty() && self.resolve(path).is_ok_and(|real| self.closed.contains(&real))
    }

    pub fn edits(&self) -> &BTreeMap<String, Option<Vec<u8>>> {
        &self.edits
    }
}

impl Files for Overlay<'_> {
    fn os(&self) -> Os {
        self.below.os()
    }

    fn resolve(&self, path: &str) -> Result<String> {
        self.below.resolve(path)
    }

    fn is_open(&self, path: &str) -> bool {
        let is_listed = self.open.as_ref().is_none_or(|open| open.iter().any(|open| open == path));
        is_listed && !self.is_closed(path) && !self.placed.contains_key(path) && self.below.is_open(path)
    }

    fn kubelet_owners(&self) -> Vec<String> {
        self.below.kubelet_owners()
    }

    fn mode(&self, path: &str) -> Option<u32> {
        self.placed.get(&self.resolve(path).ok()?).copied().or_else(|| self.below.mode(path))
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.edits.get(&self.resolve(path)?) {
            Some(content) => Ok(content.clone()),
            None => self.below.read(path),
        }
    }

    fn list_ending(&self, path: &str, ending: &str) -> Result<Vec<String>> {
        let directory = self.resolve(path)?;
        let mut names = self.below.list_ending(path, ending)?;
        for (rest, content) in
            self.edits.iter().filter_map(|(edited, content)| Some((beneath(&directory, edited)?, content)))
        {
            names.retain(|name| name != rest);
            names.extend(
                rest.split('/').next().filter(|name| content.is_some() && name.ends_with(ending)).map(str::to_owned),
            );
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let directory = self.resolve(path)?;
        let mut entries = self.below.list(path)?;
        for (edited, content) in &self.edits {
            let Some(rest) = beneath(&directory, edited) else { continue };
            let (name, is_dir) = rest.split_once('/').map_or((rest, false), |(name, _)| (name, true));
            if content.is_some() {
                let entries = entries.get_or_insert_default();
                if entries.iter().all(|entry| entry.name != name) {
                    entries.push(Entry { name: name.to_owned(), is_dir });
                    entries.sort();
                }
            } else if let (Some(entries), false) = (&mut entries, is_dir) {
                entries.retain(|entry| entry.name != name);
            }
        }
        Ok(entries)
    }
}
