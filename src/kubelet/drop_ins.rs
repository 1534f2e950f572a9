//! Lists a drop-in directory as the kubelet walks it, and one that k3s or RKE2 manages as it will be once they have
//! copied the files of `config=` and `config-dir=` into it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::Path;
use super::version::KubeletVersion;
use crate::error::{Result, refuse};
use crate::files::{self, Files};

const MAX_DEPTH: usize = 16;
const MANAGED_SINCE: u32 = 32;
const CONFIG_COPY: &str = "10-cli-config.conf";
const CONFIG_DIR_COPY: &str = "20-cli-config-dir";

/// The `--config-dir` that k3s and RKE2 give their kubelet from 1.32 on. It then never gets a `--config`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Managed {
    pub directory: String,
    pub exists: bool,
    /// The drop-in that is written anew at each start, so that no edit to it lasts.
    pub defaults_file: String,
    /// What the next start will write there.
    pub defaults: Vec<(Path, Value)>,
    /// What still comes as a flag, and so beats every drop-in.
    pub flags: Vec<(Path, Value)>,
}

impl Managed {
    pub fn is_used_by(&self, version: Option<&KubeletVersion>) -> bool {
        version.map_or(self.exists, |version| version.minor >= MANAGED_SINCE)
    }

    pub fn config_copy(&self) -> String {
        files::join(&self.directory, CONFIG_COPY)
    }

    /// Each copy that a start makes, with its source. No start ever removes one.
    pub fn copies(
        &self,
        files: &dyn Files,
        config: Option<&str>,
        config_dir: Option<&str>,
    ) -> Result<BTreeMap<String, String>> {
        let is_elsewhere = |path: &&str| !path.starts_with(&self.directory);
        let mut copies = BTreeMap::from_iter(config.filter(is_elsewhere).map(|it| (self.config_copy(), it.to_owned())));
        if let Some(from) = config_dir.filter(is_elsewhere) {
            let to = files::join(&self.directory, CONFIG_DIR_COPY);
            let sources = walk(files, from)?.unwrap_or_default().into_iter().filter(|path| is_drop_in(path));
            copies.extend(sources.filter_map(|source| Some((files::moved(&source, from, &to)?, source))));
        }
        Ok(copies)
    }
}

pub fn is_drop_in(path: &str) -> bool {
    path.ends_with(".conf")
}

/// Whether the kubelet loads `a` before `b`.
pub fn order(a: &str, b: &str) -> std::cmp::Ordering {
    a.split('/').cmp(b.split('/'))
}

/// Every file beneath `directory`, in the order of loading. `None` if there is no such directory.
pub fn walk(files: &dyn Files, directory: &str) -> Result<Option<Vec<String>>> {
    walk_at(files, directory, 0)
}

fn walk_at(files: &dyn Files, directory: &str, depth: usize) -> Result<Option<Vec<String>>> {
    if depth > MAX_DEPTH {
        refuse!("{directory}: lies more than {MAX_DEPTH} directories deep; move it up");
    }
    let Some(entries) = files.list(directory)? else { return Ok(None) };
    let mut found = Vec::new();
    for entry in entries {
        let path = files::join(directory, &entry.name);
        match entry.is_dir {
            true => found.extend(walk_at(files, &path, depth + 1)?.unwrap_or_default()),
            false => found.push(path),
        }
    }
    Ok(Some(found))
}
