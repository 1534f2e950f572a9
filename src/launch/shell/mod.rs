//! A unit that starts the kubelet through `sh -c` or a shell script. The text is read and never run.

pub mod edit;
mod expand;
mod reader;
mod scripts;
mod state;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeSet;

use self::reader::Reader;
pub use self::reader::Start;
use self::state::State;
pub use self::words::UNKNOWN;
use super::systemd::Command;
use crate::error::Result;
use crate::files::Files;

#[derive(Clone, Debug)]
pub struct Reading {
    pub start: Start,
    /// The variables that the text expands, in that order.
    used: Vec<String>,
    /// The scripts, and the files that they read.
    pub files: Vec<String>,
}

fn follow<'a>(files: &'a dyn Files, command: &Command) -> Result<Reader<'a>> {
    let variables = command.service.variables.iter().map(|(name, set)| (name.clone(), [set.value.clone()].into()));
    let state = State {
        variables: variables.collect(),
        exported: command.service.variables.keys().cloned().collect(),
        directory: command.working_directory.clone(),
        ..State::default()
    };
    let mut reader = Reader::new(files, state);
    reader.follow(&command.words(), &command.exec.source()).map(|()| reader)
}

/// `None` if the command is no shell, or one that starts no kubelet.
pub fn read(files: &dyn Files, command: &Command) -> Result<Option<Reading>> {
    let Reader { start, used, read, doubt, .. } = follow(files, command)?;
    let Some(start) = start else { return doubt.map_or(Ok(None), Err) };
    let mut used = Vec::from_iter(used);
    used.sort_by_key(|(_, turn)| *turn);
    Ok(Some(Reading { start, used: used.into_iter().map(|(name, _)| name).collect(), files: read }))
}

/// The files that the command surely writes anew, if it is a shell.
pub fn written_by(files: &dyn Files, command: &Command) -> BTreeSet<String> {
    follow(files, command).map(|reader| reader.state.written).unwrap_or_default()
}
