//! Follows links step by step, as the node's own kernel would.

use std::fs;
use std::path::{Component, Path};

use super::{Layout, Root};
use crate::error::{Result, refuse};
use crate::files::Os;

const MAX_LINKS: usize = 40;

impl Root {
    pub(super) fn follow_links(&self, path: &str) -> Result<String> {
        let mut pending: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let mut resolved = String::new();
        let mut links = 0;
        while let Some(step) = pending.pop() {
            match step.as_str() {
                "" | "." => continue,
                ".." => {
                    resolved.truncate(resolved.rfind('/').unwrap_or(0));
                    continue;
                }
                // On Windows one step could be `C:` or `..\..`.
                _ if Path::new(&step).components().ne([Component::Normal(step.as_ref())]) => {
                    refuse!("{path}: {step:?} cannot be a file's name here; correct the path")
                }
                _ => {}
            }
            let next = format!("{resolved}/{}", self.spelling(&resolved, step));
            let Ok(target) = fs::read_link(self.place(&next)) else {
                resolved = next;
                continue;
            };
            links += 1;
            let Some(target) = target.to_str().filter(|_| links <= MAX_LINKS) else {
                refuse!("{path}: its links loop or are not UTF-8; correct {next}");
            };
            let target =
                if self.layout == Layout::Linux { target.to_owned() } else { Os::Windows.locate(&resolved, target) };
            if target.starts_with('/') {
                resolved.clear();
            }
            pending.extend(target.rsplit('/').map(str::to_owned));
        }
        Ok(if resolved.is_empty() { "/".to_owned() } else { resolved })
    }

    /// The name that the directory has for `step`, where case makes no difference.
    fn spelling(&self, directory: &str, step: String) -> String {
        if self.layout == Layout::Linux {
            return step;
        }
        let entries = fs::read_dir(self.place(directory)).into_iter().flatten().flatten();
        let lowered = step.to_lowercase();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.to_lowercase() == lowered).max_by_key(|name| *name == step).unwrap_or(step)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::files::Files;

    #[test]
    fn the_short_cut_gives_what_following_every_step_gives() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("dir/dir")).unwrap();
        for place in [top.path().to_owned(), top.path().join("dir")] {
            fs::write(place.join("file"), "").unwrap();
            for (name, target) in [("abs", "/dir"), ("up", "../.."), ("lost", "/absent/x"), ("loop", "loop")] {
                symlink(target, place.join(name)).unwrap();
            }
        }
        let root = Root::open(top.path()).unwrap();
        let steps = ["dir", "file", "abs", "up", "lost", "loop", "absent", "..", ".", ""];
        let mut paths = vec![String::new()];
        for _ in 0..4 {
            paths = paths.iter().flat_map(|path| steps.map(|step| format!("{path}/{step}"))).collect();
            for path in &paths {
                assert_eq!(root.resolve(path), root.follow_links(path), "{path}");
            }
        }
        assert_eq!(root.resolve("/dir/up/abs/lost").unwrap(), "/absent/x");
    }
}
