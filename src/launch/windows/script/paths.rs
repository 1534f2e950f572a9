//! Windows paths as a script puts them together and takes them apart.

use super::text::{self, Char, Origin, Text, UNKNOWN, made};

fn is_slash(c: char) -> bool {
    c == '\\' || c == '/'
}

/// As `[IO.Path]::Combine`.
pub fn combine(parts: impl Iterator<Item = Text>, at: Origin) -> Text {
    let mut path = Text::new();
    for part in parts.filter(|part| !part.is_empty()) {
        if part.first().is_some_and(|it| is_slash(it.c)) || part.get(1).is_some_and(|it| it.c == ':') {
            path.clear();
        } else if path.last().is_some_and(|last| !is_slash(last.c)) {
            path.extend(made("\\", at));
        }
        path.extend(part);
    }
    path
}

/// As `Join-Path`.
pub fn join(parent: &[Char], child: &[Char], at: Origin) -> Text {
    let parts = [text::trim(parent, (false, true), is_slash), text::trim(child, (true, false), is_slash)];
    let joined = parts.join(made("\\", at).as_slice());
    joined.into_iter().map(|it| Char { c: if it.c == '/' { '\\' } else { it.c }, ..it }).collect()
}

/// The directory, and the name within it.
pub fn split(path: &[Char]) -> Option<(Text, &[Char])> {
    let path = text::trim(path, (false, true), is_slash);
    let (directory, name) = path.split_at_checked(path.iter().rposition(|it| is_slash(it.c))? + 1)?;
    let is_a_root = directory.len() == 1 || directory.len() == 3 && directory.get(1)?.c == ':';
    let directory = if is_a_root { directory } else { text::trim(directory, (false, true), is_slash) };
    let directory = directory.iter().map(|it| Char { c: if it.c == '/' { '\\' } else { it.c }, ..*it });
    text::is_known(name).then(|| (directory.collect(), name))
}

/// In lower case. Where only its end is known, it begins with what is unknown.
pub fn file_name(path: &[Char]) -> String {
    text::lowercase(path).rsplit(is_slash).next().unwrap_or_default().to_owned()
}

/// Whether it can be looked for among the node's files, as a pipe, a share, a registry key or a pattern cannot.
pub fn is_a_file(path: &str) -> bool {
    let on_a_drive = path.split_once(':').is_none_or(|(drive, _)| crate::files::is_drive(drive));
    on_a_drive
        && !path.is_empty()
        && !path.contains([UNKNOWN, '*', '?', '['])
        && !path.replace('\\', "/").starts_with("//")
}
