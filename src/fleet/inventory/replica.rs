//! A node rebuilt from its inventory. Its config files are where they really are, and one file stands for all those
//! that hold arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::json;

use super::{Inventory, Picture};
use crate::error::{Result, refusal};
use crate::files::{self, Entry, Files, Os, Overlay};
use crate::kubelet::config_file::{API_VERSION, KIND};
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::{Launch, Source};
use crate::launch::Launcher;
use crate::plan::{Edit, Edits};

const ARGUMENTS: &str = "/(arguments)";

pub struct Replica<'a> {
    inventory: &'a Inventory,
    files: BTreeMap<String, Vec<u8>>,
}

fn contents(picture: &Picture) -> BTreeMap<String, Vec<u8>> {
    let configs = picture.files.iter().map(|(path, settings)| {
        let mut document = settings.clone();
        document.extend([("apiVersion".to_owned(), API_VERSION.into()), ("kind".to_owned(), KIND.into())]);
        (path.clone(), json!(document))
    });
    let all = configs.chain([(ARGUMENTS.to_owned(), json!(picture.arguments))]);
    all.map(|(path, document)| (path, document.to_string().into_bytes())).collect()
}

fn arguments(files: &dyn Files) -> Result<Vec<(String, Source)>> {
    serde_json::from_slice(&files.read(ARGUMENTS)?.unwrap_or_default())
        .map_err(|error| refusal!("{ARGUMENTS}: {error}"))
}

impl<'a> Replica<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let facts = inventory.facts.iter().map(|(path, text)| (path.clone(), text.clone().into_bytes()));
        Self { inventory, files: facts.chain(contents(&inventory.now)).collect() }
    }

    pub fn launch(&self) -> Launch {
        Launch { argv: self.inventory.now.argv(), ..self.inventory.launch.clone() }
    }

    pub fn effective(&self) -> Result<Effective> {
        Effective::read(self, self.launch(), self.inventory.version().as_ref())
    }

    /// What nodeconfig has changed, as the journal would have it.
    pub fn owned(&self) -> Edits {
        let Some(own) = self.inventory.own.as_ref().map(contents) else { return Edits::new() };
        let paths: BTreeSet<&String> = own.keys().chain(self.inventory.now.files.keys()).collect();
        let edit = |path: &String| Edit { before: own.get(path).cloned(), after: self.files.get(path).cloned() };
        paths.into_iter().map(|path| (path.clone(), edit(path))).filter(|(_, it)| it.before != it.after).collect()
    }
}

impl Files for Replica<'_> {
    fn os(&self) -> Os {
        self.inventory.launch.os
    }

    fn resolve(&self, path: &str) -> Result<String> {
        Ok(path.to_owned())
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.files.get(path).cloned())
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let entry = |rest: &str| {
            let (name, is_dir) = rest.split_once('/').map_or((rest, false), |(name, _)| (name, true));
            Entry { name: name.to_owned(), is_dir }
        };
        let entries: BTreeSet<Entry> =
            self.files.keys().filter_map(|file| files::beneath(path, file)).map(entry).collect();
        let mut pictures = self.inventory.own.iter().chain([&self.inventory.now]);
        let exists = !entries.is_empty() || pictures.any(|picture| picture.directory.as_deref() == Some(path));
        Ok(exists.then(|| entries.into_iter().collect()))
    }
}

impl Launcher for Replica<'_> {
    fn looks_for(&self) -> &'static str {
        "the arguments in an inventory"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let argv = Picture { arguments: arguments(files)?, ..Picture::default() }.argv();
        Ok(Some(Launch { argv, ..self.inventory.launch.clone() }))
    }

    fn add(&self, files: &mut Overlay, word: &str, _: usize, _: Option<Range<usize>>) -> Result<()> {
        let added = (word.to_owned(), Source::file(ARGUMENTS));
        files.write(ARGUMENTS, json!([arguments(files)?, vec![added]].concat()).to_string())
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let rest = arguments(files)?.into_iter().enumerate().filter(|(at, _)| *at != index);
        files.write(ARGUMENTS, json!(rest.map(|(_, argument)| argument).collect::<Vec<_>>()).to_string())
    }
}
