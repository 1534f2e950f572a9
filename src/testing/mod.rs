//! What the unit tests share: YAML as values, a disk in memory, and seeded property tests.

pub mod simulated;
#[path = "../../tests/common/tree.rs"]
pub mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::files::{self, Entry, Files, Os};
use crate::kubelet::settings::{Setting, flatten};
use crate::yaml::{DuplicateKeys, documents};

pub fn from_yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(documents("test", text, DuplicateKeys::Refuse).unwrap().remove(0)).unwrap()
}

pub fn settings(kubelet: &str) -> Vec<Setting> {
    flatten(&from_yaml(kubelet))
}

/// The same cases on every run. `PROPTEST_CASES` asks for more.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Directories exist while they hold a file, and each write moves the clock on.
#[derive(Clone, Default)]
pub struct Memory {
    files: RefCell<BTreeMap<String, (Vec<u8>, SystemTime)>>,
    links: BTreeMap<String, String>,
    clock: Cell<u64>,
    /// When a file was last removed from each directory.
    removals: RefCell<BTreeMap<String, SystemTime>>,
}

impl Memory {
    pub fn fixture(name: &str) -> Self {
        let mut this = Self::default();
        for (path, item) in tree::load(name).into_iter().filter(|(path, _)| path.starts_with('/')) {
            match item {
                tree::Item::File(text) => this.set(&path, &text),
                tree::Item::Link(target) => _ = this.links.insert(path, target),
            }
        }
        this
    }

    pub fn tick(&self) -> SystemTime {
        self.clock.set(self.clock.get() + 1);
        UNIX_EPOCH + Duration::from_secs(self.clock.get())
    }

    pub fn set(&self, path: &str, text: &str) {
        self.files.borrow_mut().insert(path.to_owned(), (text.into(), self.tick()));
    }

    pub fn text(&self, path: &str) -> String {
        self.read_text(path).unwrap().unwrap_or_else(|| panic!("no {path}"))
    }

    pub fn replace(&self, path: &str, old: &str, new: &str) {
        assert!(self.text(path).contains(old), "{path} has no {old:?}:\n{}", self.text(path));
        self.set(path, &self.text(path).replacen(old, new, 1));
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        self.files
            .borrow()
            .iter()
            .map(|(path, (bytes, _))| (path.clone(), String::from_utf8_lossy(bytes).into()))
            .collect()
    }

    pub fn put(&self, path: &str, content: Option<&[u8]>) {
        let path = self.resolve(path).unwrap();
        match content {
            Some(content) => self.files.borrow_mut().insert(path, (content.to_vec(), self.tick())),
            None => {
                self.removals.borrow_mut().insert(files::parent(&path).to_owned(), self.tick());
                self.files.borrow_mut().remove(&path)
            }
        };
    }

    pub fn changed_at(&self, path: &str) -> Option<SystemTime> {
        let (path, all) = (self.resolve(path).ok()?, self.files.borrow());
        all.iter()
            .filter(|(at, _)| **at == path || files::beneath(&path, at).is_some())
            .map(|(_, (_, time))| *time)
            .max()
            .map(|latest| self.removals.borrow().get(&path).map_or(latest, |removal| latest.max(*removal)))
    }
}

impl Files for Memory {
    fn os(&self) -> Os {
        let all = self.files.borrow();
        if all.last_key_value().is_some_and(|(path, _)| path.starts_with("/services/")) {
            Os::Windows
        } else {
            Os::Linux
        }
    }

    fn resolve(&self, path: &str) -> Result<String> {
        let mut resolved = String::new();
        for step in path.split('/').filter(|step| !step.is_empty()) {
            resolved = if step == ".." {
                files::parent(&resolved).trim_end_matches('/').to_owned()
            } else {
                format!("{resolved}/{step}")
            };
            if let Some(target) = self.links.get(&resolved) {
                resolved = self.resolve(&files::join(files::parent(&resolved), target))?;
            }
        }
        Ok(resolved)
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = self.resolve(path)?;
        Ok(self.files.borrow().get(&path).map(|(bytes, _)| bytes.clone()).or((path == "/dev/null").then(Vec::new)))
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let (directory, all) = (self.resolve(path)?, self.files.borrow());
        let within = all.keys().chain(self.links.keys()).filter_map(|path| files::beneath(&directory, path));
        let entry = |rest: &str| Entry { name: rest.split('/').next().unwrap().to_owned(), is_dir: rest.contains('/') };
        let mut entries: Vec<Entry> = within.map(entry).collect();
        entries.sort();
        entries.dedup();
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    }
}
