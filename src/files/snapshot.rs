//! Reads each path once, so that a plan rests on one view of the node and can later tell whether
//! that view still holds.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, Files, Os, file_name, own_path, parent};
use crate::error::Result;

type Answers<T> = BTreeMap<String, Result<T>>;

/// Every question that was put to a snapshot, with its answer.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    links: Answers<String>,
    contents: Answers<Option<Vec<u8>>>,
    listings: Answers<Option<Vec<Entry>>>,
    modes: Answers<Option<u32>>,
    /// By `directory/*ending`.
    selections: Answers<Vec<String>>,
}

impl Reads {
    /// The first path for which `files` now gives another answer.
    pub fn first_change(&self, files: &dyn Files) -> Option<&str> {
        fn differs<T: PartialEq>(answers: &Answers<T>, ask: impl Fn(&str) -> Result<T>) -> Option<&str> {
            answers.iter().find(|(path, old)| ask(path) != **old).map(|(path, _)| path.as_str())
        }
        differs(&self.contents, |path| files.read(path))
            .or_else(|| differs(&self.listings, |path| files.list(path)))
            .or_else(|| differs(&self.modes, |path| Ok(files.mode(path))))
            .or_else(|| differs(&self.links, |path| files.resolve(path)))
            .or_else(|| {
                differs(&self.selections, |key| files.list_ending(parent(key), file_name(key).trim_start_matches('*')))
            })
    }

    /// The directories in which a change could give another answer.
    pub fn directories(&self, files: &dyn Files) -> BTreeSet<String> {
        let named = self.contents.keys().chain(self.selections.keys()).map(|path| own_path(path));
        let parents = named.flat_map(|path| [path.to_owned(), files.resolve(path).unwrap_or_default()]);
        parents.map(|path| parent(&path).to_owned()).chain(self.listings.keys().cloned()).collect()
    }
}

pub struct Snapshot<'a> {
    below: &'a dyn Files,
    reads: RefCell<Reads>,
}

impl<'a> Snapshot<'a> {
    pub fn new(below: &'a dyn Files) -> Self {
        Self { below, reads: RefCell::default() }
    }

    pub fn into_reads(self) -> Reads {
        self.reads.into_inner()
    }
}

fn remember<T: Clone>(answers: &mut Answers<T>, path: &str, ask: impl FnOnce() -> Result<T>) -> Result<T> {
    answers.entry(path.to_owned()).or_insert_with(ask).clone()
}

impl Files for Snapshot<'_> {
    fn os(&self) -> Os {
        self.below.os()
    }

    fn resolve(&self, path: &str) -> Result<String> {
        remember(&mut self.reads.borrow_mut().links, path, || self.below.resolve(path))
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        remember(&mut self.reads.borrow_mut().contents, path, || self.below.read(path))
    }

    fn kubelet_owners(&self) -> Vec<String> {
        self.below.kubelet_owners()
    }

    fn mode(&self, path: &str) -> Option<u32> {
        remember(&mut self.reads.borrow_mut().modes, path, || Ok(self.below.mode(path))).ok()?
    }

    fn changed_at(&self, path: &str) -> Option<std::time::SystemTime> {
        self.below.changed_at(path)
    }

    fn list_ending(&self, path: &str, ending: &str) -> Result<Vec<String>> {
        let key = format!("{path}/*{ending}");
        remember(&mut self.reads.borrow_mut().selections, &key, || self.below.list_ending(path, ending))
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        remember(&mut self.reads.borrow_mut().listings, path, || self.below.list(path))
    }
}
