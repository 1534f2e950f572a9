//! Gives a new file the label that the node's SELinux policy wants. By itself it would get its directory's, or one that
//! the policy has for what a container creates.

use std::path::Path;

use rustix::fs::{XattrFlags, lsetxattr, statfs};

use super::programs;
use crate::host::root::Root;

const SELINUXFS: u32 = 0xf97c_ff8c;

fn is_enabled(root: &Root) -> bool {
    statfs(root.directory().join("sys/fs/selinux")).is_ok_and(|it| it.f_type as u32 == SELINUXFS)
}

/// `new` is, or is about to become, the node's `path`. Where the policy cannot be asked, the label stays as it is.
pub fn label(root: &Root, path: &str, new: &Path) {
    if !is_enabled(root) {
        return;
    }
    let kind = if new.is_dir() { "dir" } else { "file" };
    let answer = programs::quick_output(root, "matchpathcon", &["-Nnm", kind, "--", path]).unwrap_or_default();
    // It says `<<none>>` of a path that the policy leaves open.
    if let Some(context) = Some(answer.trim()).filter(|it| it.contains(':'))
        && let Err(error) = lsetxattr(new, "security.selinux", context.as_bytes(), XattrFlags::empty())
    {
        tracing::warn!("{path}: cannot label it {context}: {error}; run `restorecon` on it");
    }
}
