//! Companions as Windows services.

use super::registry::{RESTART_DELAY, new_service};
use super::{Scm, TextFile};
use crate::error::{Result, refuse};
use crate::files::{Files, Overlay};
use crate::kubelet::launch::Source;
use crate::launch::windows::command_line;
use crate::launch::windows::registry::{self, ACCOUNT, Data, IMAGE_PATH, START};
use crate::launch::{Definition, Supervisor};

/// As the registry holds SERVICE_FAILURE_ACTIONS: restart after every failure.
fn failure_actions() -> Data {
    const RESTART: u32 = 1;
    let (reset_seconds, count, offset) = (86_400, 1, 20);
    Data::Bytes(
        [reset_seconds, 0, 0, count, offset, RESTART, RESTART_DELAY].into_iter().flat_map(u32::to_le_bytes).collect(),
    )
}

impl Supervisor for Scm {
    fn read(&self, files: &dyn Files, name: &str) -> Result<Option<Definition>> {
        let Some(key) = TextFile::read(files, &registry::path(name))? else { return Ok(None) };
        let export = key.export()?;
        let line = export.text(IMAGE_PATH).unwrap_or_default();
        Ok(Some(Definition {
            command: command_line::words(command_line::expand(line).as_deref().unwrap_or(line)),
            starts_at_boot: export.starts_at_boot(),
            source: Source::line(&key.path, export.line(IMAGE_PATH)),
        }))
    }

    fn define(&self, files: &mut Overlay, now: &dyn Files, name: &str, command: &[String]) -> Result<()> {
        let (path, line) = (registry::path(name), command_line::join(command));
        if let Some((_, variable, _)) = command_line::variable(&line) {
            refuse!("Windows would take %{variable}% in its command for a variable; write the value out");
        }
        let values = new_service(&line);
        // A live node shows only some of a key's values, so its bytes are never those that were written.
        let is_right = |key: &TextFile| {
            let wanted = values.iter().filter(|(name, _)| [IMAGE_PATH, START, ACCOUNT].contains(name));
            key.export().is_ok_and(|export| wanted.clone().all(|(name, data)| export.get(name) == Some(data)))
        };
        if TextFile::read(now, &path).ok().flatten().as_ref().is_some_and(is_right) {
            return files.put(&path, now.read(&path)?);
        }
        let rest = [("DisplayName", Data::Text(name.to_owned())), ("FailureActions", failure_actions())];
        files.write(&path, registry::render(name, &[&values[..], &rest].concat()))
    }

    fn enable(&self, _: &mut Overlay, name: &str) -> Result<()> {
        refuse!(
            "the node's service of that name does not start at boot, and nodeconfig did not create it; run \
             `sc.exe config {name} start= auto`, or remove it"
        )
    }

    fn service_of(&self, path: &str) -> Option<String> {
        registry::service_of(path)
    }
}
