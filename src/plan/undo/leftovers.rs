//! Finds files that nodeconfig wrote and that its journal does not know, as after the journal was deleted.

use std::collections::BTreeSet;

use crate::files::{self, Files};
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::plan::Edits;

/// Where a service or a mount of ours is defined.
const UNITS: &str = "/etc/systemd/system";

/// Those that are not among the `known` edits. A file that cannot be read is nobody's.
pub fn leftovers(files: &dyn Files, kubelet: &Effective, known: &[&Edits]) -> Vec<String> {
    let within = |directory: String| {
        let entries = files.list(&directory).ok().flatten().unwrap_or_default();
        entries.into_iter().map(move |entry| (files::join(&directory, &entry.name), entry.is_dir))
    };
    let drop_in_directories = files.list_ending("/etc", ".d").unwrap_or_default();
    let top = [UNITS, "/etc/systemd/logind.conf.d", files.os().own_directory()]
        .into_iter()
        .chain(kubelet.drop_in_directory())
        .map(str::to_owned)
        .chain(drop_in_directories.iter().map(|name| files::join("/etc", name)))
        .flat_map(within);
    let nearby =
        top.flat_map(|(path, is_dir)| if is_dir { within(path).map(|(path, _)| path).collect() } else { vec![path] });
    let launch = kubelet.launch.files.iter().map(|file| file.path.clone());
    let read = launch.chain(kubelet.config_files().map(|file| file.path.clone()));
    let all: BTreeSet<String> = nearby.chain(read).filter_map(|path| files.resolve(&path).ok()).collect();
    let is_known = |path: &String| known.iter().any(|edits| edits.contains_key(path));
    let is_ours =
        |path: &String| files.read(path).ok().flatten().is_some_and(|it| it.starts_with(OWN_FILE_HEADER.as_bytes()));
    all.into_iter().filter(|path| !is_known(path) && is_ours(path)).collect()
}
