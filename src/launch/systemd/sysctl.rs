//! The kernel settings that `sysctl.d` gives a node at boot.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::files::{self, Files};

/// A file in a later one takes the place of its namesake.
const DIRECTORIES: [&str; 4] = ["/lib/sysctl.d", "/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d", "/etc/sysctl.d"];

/// Between a name with dots and its path under `/proc/sys`. In a name, a slash stands for a dot within one part.
pub fn swap_separators(name: &str) -> String {
    name.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

/// By their names with dots. The files are read in the order of their names, and the last line wins.
pub fn at_boot(files: &dyn Files) -> Result<BTreeMap<String, String>> {
    let mut by_name = BTreeMap::new();
    for directory in DIRECTORIES {
        let names = files.list_ending(directory, ".conf")?;
        by_name.extend(names.into_iter().map(|name| (name.clone(), files::join(directory, &name))));
    }
    let mut settings = BTreeMap::new();
    for path in by_name.values() {
        let text = String::from_utf8_lossy(&files.read(path)?.unwrap_or_default()).into_owned();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let key = key.trim().trim_start_matches('-');
            let is_a_path = key.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
            settings.insert(if is_a_path { swap_separators(key) } else { key.to_owned() }, value.trim().to_owned());
        }
    }
    Ok(settings)
}
