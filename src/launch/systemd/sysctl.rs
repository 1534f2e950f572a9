//! The kernel settings that `sysctl.d` gives a node at boot.

use std::collections::BTreeMap;

use super::conf_files;
use crate::error::Result;
use crate::files::Files;

/// Between a name with dots and its path under `/proc/sys`. In a name, a slash stands for a dot within one part.
pub fn swap_separators(name: &str) -> String {
    name.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

/// By their names with dots. The files are read in the order of their names, and the last line wins.
pub fn at_boot(files: &dyn Files) -> Result<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    for (_, text) in conf_files::read(files, "sysctl.d")? {
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let key = key.trim().trim_start_matches('-');
            let is_a_path = key.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
            settings.insert(if is_a_path { swap_separators(key) } else { key.to_owned() }, value.trim().to_owned());
        }
    }
    Ok(settings)
}
