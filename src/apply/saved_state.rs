//! Moves the state of the kubelet's managers out of the way, and back. No kubelet may run meanwhile.

#[cfg(test)]
mod tests;

use crate::error::Result;
use crate::host::root::Disk;
use crate::plan::step::{self, SavedState, Step, saved_policy};

pub fn set_aside(disk: &impl Disk, states: &[SavedState]) -> Result<()> {
    let mut present = states.iter().filter(|state| disk.changed_at(&state.path).is_some());
    present.try_for_each(|state| disk.rename(&state.path, &state.aside))
}

/// Those that `put_back` has yet to deal with.
pub fn displaced<'a>(disk: &impl Disk, steps: &'a [Step]) -> Vec<&'a SavedState> {
    let is_displaced = |state: &&SavedState| {
        disk.changed_at(&state.aside).is_some()
            || saved_policy(disk, &state.path).is_some_and(|saved| saved != state.policy)
    };
    step::saved_states(steps).filter(is_displaced).collect()
}

pub fn put_back(disk: &impl Disk, steps: &[Step]) -> Result<()> {
    displaced(disk, steps).into_iter().try_for_each(|SavedState { path, aside, .. }| match disk.changed_at(aside) {
        Some(_) => disk.rename(aside, path),
        None => disk.remove(path),
    })
}

/// Removes what was set aside in the kubelet's directory, unless undoing the `watched` steps would need it.
pub fn discard(disk: &impl Disk, directory: &str, watched: &[Step]) {
    for path in SavedState::all_aside(disk, directory) {
        if step::saved_states(watched).all(|state| state.aside != path) {
            let _ = disk.remove(&path);
        }
    }
}
