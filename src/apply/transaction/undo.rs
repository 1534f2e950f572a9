//! What a rollback writes. It keeps what others have edited meanwhile, as a restore does, but it cannot refuse: the
//! kubelet must come back. So a file that cannot be undone by setting gets its old bytes, and its text is kept aside.

use tracing::warn;

use crate::error::Result;
use crate::files::{self, Files, Overlay, Snapshot};
use crate::host::root::Disk;
use crate::launch;
use crate::plan::step::{self, FileWrite, Step};
use crate::plan::{Edit, Edits, undo};

/// `Disk::overwrite` can be cut short between writing the old bytes and cutting off the new ones.
fn is_half_overwritten(edit: &Edit, now: Option<&[u8]>) -> bool {
    let (Some(old), Some(new), Some(now)) = (&edit.before, &edit.after, now) else { return false };
    now.strip_prefix(old.as_slice()) == new.get(old.len()..) && now.starts_with(old)
}

/// From what each file holds now to what it must hold without the steps, in the order to write them.
pub fn writes(disk: &impl Disk, steps: &[Step]) -> Vec<FileWrite> {
    let (kubelets, others): (Vec<&FileWrite>, _) =
        step::writes(steps).partition(|write| write.for_kubelet && write.whole.is_none());
    let edits = kubelets_edits(disk, &kubelets.iter().map(|it| (it.path.clone(), it.edit.clone())).collect());
    let mut writes: Vec<FileWrite> = edits.into_iter().map(|(path, edit)| FileWrite::new(path, edit, true)).collect();
    for write @ FileWrite { path, edit, .. } in others {
        let found = disk.read(path);
        let now = found.clone().unwrap_or_else(|_| edit.after.clone());
        let old_mode = write.whole.and_then(|whole| whole.old_mode);
        let is_back = now == edit.before && old_mode.zip(disk.mode(path)).is_none_or(|(old, now)| old == now);
        if !is_back && !undo::is_displaced(disk, path, edit, &now, found.is_err()) {
            let (edit, mode) = (Edit { before: now, after: edit.before.clone() }, old_mode.unwrap_or(write.mode));
            writes.push(FileWrite { edit, mode, ..write.clone() });
        }
    }
    writes.sort_by_key(|write| write.edit.order());
    writes
}

fn kubelets_edits(disk: &impl Disk, writes: &Edits) -> Edits {
    let snapshot = Snapshot::new(disk);
    let (mut legible, mut ours, mut found) = (Overlay::new(&snapshot), Edits::new(), Vec::new());
    for (path, edit) in writes {
        let now = snapshot.read(path);
        let is_illegible = now.as_ref().map_or(true, |now| is_half_overwritten(edit, now.as_deref()));
        let now = now.unwrap_or_else(|_| edit.after.clone());
        if undo::is_displaced(disk, path, edit, &now, is_illegible) {
            continue;
        }
        if !is_illegible || legible.put(path, edit.after.clone()).is_ok() {
            ours.insert(path.clone(), edit.clone());
        }
        found.push((path, edit, !is_illegible && undo::is_edited_since(edit, &now), now));
    }
    let has_their_edits = found.iter().any(|(_, _, is_edited, _)| *is_edited);
    let undone =
        has_their_edits.then(|| by_setting(&legible, &ours).inspect_err(|fault| warn!("{fault}")).ok()).flatten();
    let (mut edits, mut tried, mut back) = (Edits::new(), legible.clone(), legible.clone());
    for (path, edit, is_edited, now) in found {
        let after = match undone.as_ref().and_then(|undone| undone.read(path).ok()) {
            Some(after) => after,
            None if is_edited && undo::is_displaced(disk, path, edit, &now, true) => continue,
            None => {
                now.iter().filter(|_| is_edited).for_each(|theirs| set_aside(disk, path, theirs));
                edit.before.clone()
            }
        };
        // These two only serve to find copies, so a path that they cannot take does not matter.
        let _ = (tried.put(path, edit.after.clone()), back.put(path, after.clone()));
        if now != after {
            edits.insert(path.clone(), Edit { before: now, after });
        }
    }
    edits.extend(copies(&tried, back).inspect_err(|fault| warn!("{fault}")).unwrap_or_default());
    edits
}

/// Takes out the copies that the node has made of what was `tried`, which would outlive it.
fn copies(tried: &Overlay, back: Overlay) -> Result<Edits> {
    let mut without = back.clone();
    launch::detect(&back)?.0.forget_copies(tried, &mut without)?;
    let new = without.edits().iter().filter(|(path, _)| !back.edits().contains_key(*path));
    new.map(|(path, after)| Ok((path.clone(), Edit { before: back.read(path)?, after: after.clone() }))).collect()
}

fn by_setting<'a>(files: &'a dyn Files, writes: &Edits) -> Result<Overlay<'a>> {
    let (launcher, _) = launch::detect(&undo::without_our_files(files, writes)?)?;
    undo::without_our_changes(files, launcher, None, writes)
}

fn set_aside(disk: &impl Disk, path: &str, content: &[u8]) {
    let name = format!("overwritten{}", path.replace('/', "-"));
    let copy = files::join(disk.os().state_directory(), &name);
    match disk.write(&copy, content, 0o600) {
        Ok(()) => warn!("{path} gets its old bytes back, and somebody's edit to it is kept as {copy}"),
        Err(fault) => warn!("{path} gets its old bytes back, and somebody's edit to it is lost: {fault}"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::{Transaction, put};
    use super::*;
    use crate::apply::{apply_to_tree, plan_for_tree, tree};
    use crate::host::root::{Root, half_written};
    use crate::plan::Request;
    use crate::testing::from_yaml;

    const DEFAULTS: &str = "/etc/default/kubelet";
    const ORIGINAL: &str = "ARGS=--v=2 --max-pods=9\n";

    fn node() -> (tempfile::TempDir, Root) {
        let directory = tempfile::tempdir().unwrap();
        let root = Root::open(directory.path()).unwrap();
        let unit = format!("[Service]\nEnvironmentFile={DEFAULTS}\nExecStart=/usr/bin/kubelet $ARGS\n");
        root.write("/etc/systemd/system/kubelet.service", unit.as_bytes(), 0o644).unwrap();
        root.write(DEFAULTS, ORIGINAL.as_bytes(), 0o644).unwrap();
        (directory, root)
    }

    async fn begin(root: &Root) -> Transaction<'_, Root> {
        let request = Request::Local(from_yaml("{removeArgs: [v], config: {maxPods: 20}}"));
        let plan = plan_for_tree(root, &request, &Default::default(), &Default::default()).unwrap();
        tree::begin(root, &plan).await.unwrap()
    }

    async fn rolled_back_after(edited: &str) -> (String, Option<String>) {
        let (_directory, root) = node();
        let mut transaction = begin(&root).await;
        step::writes(&transaction.pending.steps).for_each(|write| put(&root, write).unwrap());
        root.write(DEFAULTS, edited.as_bytes(), 0o644).unwrap();
        assert!(transaction.put_back(Some("it failed")).unwrap());
        assert!(!transaction.put_back(Some("it is done again")).unwrap());
        let read = |path| root.read(path).unwrap().map(|bytes| String::from_utf8(bytes).unwrap());
        (read(DEFAULTS).unwrap(), read("/var/lib/nodeconfig/overwritten-etc-default-kubelet"))
    }

    #[tokio::test]
    async fn a_rollback_keeps_an_edit_that_was_made_meanwhile() {
        let undone = rolled_back_after("ARGS=\"--port=1 --max-pods=20\"\n").await;
        assert_eq!(undone, ("ARGS=\"--port=1 --max-pods=9 --v=2\"\n".to_owned(), None));
    }

    #[tokio::test]
    async fn an_edit_that_would_keep_the_kubelet_down_is_set_aside() {
        for edited in ["ARGS=--max-pods=20 stray\n", "ARGS=--max-pods=20 --port=x\n", "ARGS=\0"] {
            assert_eq!(rolled_back_after(edited).await, (ORIGINAL.to_owned(), Some(edited.to_owned())));
        }
    }

    #[tokio::test]
    async fn what_a_killed_process_had_half_written_is_removed() {
        const STATE: &str = "/var/lib/nodeconfig";
        for has_begun in [true, false] {
            let (_directory, root) = node();
            let mut remains = vec![half_written(&format!("{STATE}/journal.json"))];
            if has_begun {
                drop(begin(&root).await);
                remains.push(half_written(DEFAULTS));
            }
            for place in remains.iter().map(|path| root.locate(path).unwrap()) {
                fs::create_dir_all(place.parent().unwrap()).unwrap();
                fs::write(place, "half").unwrap();
            }
            apply_to_tree(&root, &Request::Restore, &Default::default(), &Default::default()).await.unwrap();
            assert_eq!((root.list("/etc/default").unwrap().unwrap().len(), root.list(STATE)), (1, Ok(None)));
        }
    }
}
