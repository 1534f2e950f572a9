//! The formats in which a Windows node holds a kubelet's arguments. Pure, so they work on any platform.

pub mod command_line;
pub mod list;
pub mod registry;
pub mod script;
#[cfg(test)]
mod tests;

use self::list::Syntax;
use self::registry::{APP_PARAMETERS, Export, IMAGE_PATH};
use crate::files::is_drive;
use crate::text::Encoding;

/// A file's text for a person. In a service's key, a command line in hexadecimal would tell them nothing.
pub fn readable(bytes: &[u8]) -> String {
    let Some((mut text, _)) = Encoding::decode(bytes) else { return String::from_utf8_lossy(bytes).into_owned() };
    for name in [IMAGE_PATH, APP_PARAMETERS] {
        let plain = Export::parse(&text)
            .ok()
            .and_then(|export| export.with_data(name, &registry::spell(export.text(name)?, None, "")));
        text = plain.unwrap_or(text);
    }
    text
}

/// Takes our edit, from `before` to `after`, out of `now`. `None` if the file is in none of these formats.
pub fn undo(path: &str, [before, after, now]: [&[u8]; 3]) -> Option<Vec<u8>> {
    let ((before, _), (after, _)) = (Encoding::decode(before)?, Encoding::decode(after)?);
    let (mut now, encoding) = Encoding::decode(now)?;
    if registry::service_of(path).is_none() {
        let syntax = Syntax::of_data_file(path).filter(|_| path.split('/').nth(1).is_some_and(is_drive))?;
        return Some(encoding.encode(&list::undo(syntax, &before, &after, &now).unwrap_or(now)));
    }
    for name in [IMAGE_PATH, APP_PARAMETERS] {
        let value = |text: &str| Export::parse(text).ok()?.text(name).map(str::to_owned);
        let [Some(old), Some(ours), Some(current)] = [&before, &after, &now].map(|text| value(text)) else { continue };
        let undone = if ours == current { old } else { list::undo(Syntax::CommandLine, &old, &ours, &current)? };
        if undone != current {
            now = Export::parse(&now).ok()?.with_text(name, &undone)?;
        }
    }
    Some(encoding.encode(&now))
}
