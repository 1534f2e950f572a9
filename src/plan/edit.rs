//! A change to a file, with the bytes that undo it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::files::{self, Files};

/// One file's content on either side of a change. `None` means no file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    #[serde(with = "content")]
    pub before: Option<Vec<u8>>,
    #[serde(with = "content")]
    pub after: Option<Vec<u8>>,
}

/// By resolved path.
pub type Edits = BTreeMap<String, Edit>;

impl Edit {
    /// New files come first and deletions last, so that no file ever names one that is missing.
    pub fn order(&self) -> (bool, bool) {
        (self.after.is_none(), self.before.is_some())
    }
}

pub fn between(from: &dyn Files, to: &dyn Files, paths: &BTreeSet<&String>) -> Result<Edits> {
    let mut edits = Edits::new();
    for path in paths {
        let (before, after) = (from.read(path)?, to.read(path)?);
        if before != after && after.as_ref().is_some_and(|after| after.len() as u64 > files::MAX_BYTES) {
            refuse!(
                "{path}: would grow past the {} MiB that nodeconfig reads, so the change could not be undone; make the \
                 file or the settings smaller",
                files::MAX_BYTES >> 20
            );
        }
        if before != after {
            edits.insert((*path).clone(), Edit { before, after });
        }
    }
    Ok(edits)
}

/// As base64. A missing key is damage: read as "no file", it would have a restore delete one.
mod content {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|bytes| STANDARD.encode(bytes)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map(|text| STANDARD.decode(text)).transpose().map_err(serde::de::Error::custom)
    }
}
