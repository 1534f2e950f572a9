//! The directories such as `sysctl.d`, which systemd reads from several places as one.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::files::{self, Files};

/// A file in a later one takes the place of its namesake.
const PLACES: [&str; 4] = ["/lib", "/usr/lib", "/usr/local/lib", "/etc"];

/// The path and text of each that lasts over a boot, in the order of their names.
pub fn read(files: &dyn Files, directory: &str) -> Result<Vec<(String, String)>> {
    let mut by_name = BTreeMap::new();
    for directory in PLACES.map(|place| files::join(place, directory)) {
        let names = files.list_ending(&directory, ".conf")?;
        by_name.extend(names.into_iter().map(|name| (name.clone(), files::join(&directory, &name))));
    }
    by_name.into_values().map(|path| Ok((path.clone(), text_of(files, &path)?))).collect()
}

/// Empty where there is no file.
pub fn text_of(files: &dyn Files, path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&files.read(path)?.unwrap_or_default()).into_owned())
}
