//! Where config values go on a node that writes the kubelet's config anew at each boot or start.

#[cfg(test)]
mod tests;

use super::draft::Draft;
use crate::error::{Result, refuse};
use crate::files::Files;
use crate::kubelet::drop_ins;
use crate::kubelet::launch::OWN_FILE_HEADER;
use crate::{kubelet::config_file, yaml};

/// The platform's own directory for drop-ins, unless it holds some that the kubelet does not load today.
pub fn drop_in_directory(draft: &Draft) -> Result<Option<String>> {
    let Some(directory) = draft.effective.launch.rewritten.as_ref().and_then(|it| it.drop_in_directory.clone()) else {
        return Ok(None);
    };
    let found = drop_ins::walk(&draft.files, &directory)?.unwrap_or_default();
    Ok(found.iter().all(|path| !drop_ins::is_drop_in(path)).then_some(directory))
}

pub fn may_be_copied(draft: &Draft, file: &str) -> bool {
    let is_main = draft.effective.main.as_ref().is_some_and(|main| main.path == file);
    is_main && draft.files.is_closed(file) && draft.effective.launch.rewritten.as_ref().is_some_and(|it| it.is_steady)
}

/// The last resort for an edit to such a `file`: the kubelet reads a copy of it instead. `None` for any other file.
pub fn lasting_copy(draft: &mut Draft, file: &str, copy: &str) -> Result<Option<String>> {
    let Some(rewritten) = draft.effective.launch.rewritten.as_ref().filter(|_| draft.files.is_closed(file)) else {
        return Ok(None);
    };
    if !may_be_copied(draft, file) {
        let hint = if draft.version.is_none() { ", or pass --kubelet-version if it is 1.30 or later" } else { "" };
        refuse!("needs an edit to {file}, which {} writes anew at each start; set it there{hint}", rewritten.by);
    }
    let text = draft.files.read_text(file)?.unwrap_or_default();
    let document = yaml::to_string(&config_file::document(file, &text)?)?;
    draft.files.write(copy, format!("{OWN_FILE_HEADER}{document}"))?;
    draft.set_flag("config", Some(copy))?;
    Ok(Some(copy.to_owned()))
}
