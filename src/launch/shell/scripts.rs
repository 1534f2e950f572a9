//! Finds the shell text that a command runs: after `sh -c`, in a script, or in the script of a snap's app.

use super::state::Text;
use super::words::UNKNOWN;
use crate::error::Result;
use crate::files::{self, Files};
use crate::kubelet::launch::Source;
use crate::launch::systemd::is_variable_name;
use crate::launch::{document, programs};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "ksh"];

pub struct Script {
    pub text: Text,
    /// `$0`, then `$1` and on.
    pub name: String,
    pub arguments: Vec<String>,
    /// What the programs before it add to its environment.
    pub variables: Vec<(String, String)>,
}

fn is_shell(program: &str) -> bool {
    SHELLS.contains(&files::file_name(program))
}

fn in_a_file(path: &str, text: String, arguments: &[String]) -> Script {
    let text = Text { text: text.into(), origin: Source::file(path) };
    Script { text, name: path.to_owned(), arguments: arguments.to_vec(), variables: Vec::new() }
}

pub fn find(files: &dyn Files, words: &[String], directory: &str, source: &Source) -> Result<Option<Script>> {
    let places = if words.first().is_some_and(|first| programs::is_a_plain_wrapper(first)) { words.len() } else { 1 };
    for (before, rest) in (0..places).filter_map(|at| words.split_at_checked(at)) {
        let Some((program, arguments)) = rest.split_first().filter(|it| !it.0.contains(UNKNOWN)) else { continue };
        let found = match files::file_name(program) {
            name if is_shell(name) => {
                return Ok(given_to_a_shell(files, arguments, directory, source)?.map(|it| with(before, it)));
            }
            "snap" => of_a_snap(files, arguments, directory),
            _ if program.contains('/') && !program.starts_with('-') => {
                program_text(files, &files::join(directory, program), arguments)
            }
            _ => None,
        };
        if let Some(script) = found {
            return Ok(Some(with(before, script)));
        }
    }
    Ok(None)
}

/// With the assignments among a wrapper's words, as `env` and `sudo` take them.
fn with(wrapper: &[String], mut script: Script) -> Script {
    let pairs = wrapper.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| is_variable_name(name));
    script.variables.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
    script
}

/// A program may be too large to read, or no text.
fn program_text(files: &dyn Files, path: &str, arguments: &[String]) -> Option<Script> {
    let text = files.read_text(Some(path).filter(|path| !path.contains(UNKNOWN))?).ok()??;
    let is_script = text.strip_prefix("#!")?.lines().next()?.split_whitespace().any(is_shell);
    is_script.then(|| in_a_file(path, text, arguments))
}

fn given_to_a_shell(
    files: &dyn Files,
    mut words: &[String],
    directory: &str,
    source: &Source,
) -> Result<Option<Script>> {
    let mut is_inline = false;
    while let Some(option) = words.first().filter(|word| word.starts_with('-')) {
        is_inline |= !option.starts_with("--") && option.contains('c');
        words = words.get(1 + usize::from(option.ends_with('o'))..).unwrap_or_default();
    }
    let Some((first, rest)) = words.split_first() else { return Ok(None) };
    if is_inline {
        return Ok(Some(Script {
            text: Text { text: first.as_str().into(), origin: source.clone() },
            name: rest.first().map_or(UNKNOWN, String::as_str).to_owned(),
            arguments: rest.iter().skip(1).cloned().collect(),
            variables: Vec::new(),
        }));
    }
    let Some(path) = Some(files::join(directory, first)).filter(|path| !path.contains(UNKNOWN)) else {
        return Ok(None);
    };
    Ok(files.read_text(&path)?.map(|text| in_a_file(&path, text, rest)))
}

/// `snap run NAME.APP`, in a unit that snapd wrote. MicroK8s has a launcher of its own.
fn of_a_snap(files: &dyn Files, words: &[String], directory: &str) -> Option<Script> {
    let [verb, app, arguments @ ..] = words else { return None };
    let (name, app) = app.split_once('.').unwrap_or((app, app));
    (verb == "run" && name != "microk8s" && !name.contains(UNKNOWN)).then_some(())?;
    let revision = files::beneath(&format!("/var/snap/{name}"), directory).unwrap_or("current");
    let snap = format!("/snap/{name}/{revision}");
    let about = document(files, &format!("{snap}/meta/snap.yaml")).ok()??;
    let mut command = about.get("apps")?.get(app)?.get("command")?.as_str()?.split_whitespace().map(str::to_owned);
    let (program, own) = (command.next()?, Vec::from_iter(command.chain(arguments.iter().cloned())));
    let variables = [
        ("SNAP", snap.clone()),
        ("SNAP_COMMON", format!("/var/snap/{name}/common")),
        ("SNAP_DATA", format!("/var/snap/{name}/{revision}")),
        ("SNAP_NAME", name.to_owned()),
        ("SNAP_REVISION", revision.to_owned()),
    ];
    let script = program_text(files, &files::join(&snap, &program), &own)?;
    Some(Script { variables: variables.map(|(name, value)| (name.to_owned(), value)).into(), ..script })
}
