//! The launcher for a kubelet that a Windows service starts: directly, through kube-log-runner, through
//! NSSM, or through a start script under NSSM.

use std::ops::Range;

use super::{Scm, TextFile};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Os, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Arg, Launch, LaunchFile, Script, Source};
use crate::launch::Launcher;
use crate::launch::windows::list::{List, Syntax};
use crate::launch::windows::registry::{self, APP_DIRECTORY, APP_PARAMETERS, APP_STDERR, APPLICATION, IMAGE_PATH};
use crate::launch::windows::{command_line, script};

const SYSTEM32: &str = "/c/Windows/System32";

/// The launch, and the one place where its arguments can be edited.
struct Found {
    launch: Launch,
    file: TextFile,
    /// The registry value that holds the list, where the file is not the list itself.
    value: Option<&'static str>,
    syntax: Syntax,
    list: List,
    /// For each argument, its place in the list. The script's own have none.
    places: Vec<Option<usize>>,
}

fn is_named(path: &str, name: &str) -> bool {
    let path = path.trim().trim_matches('"').replace('\\', "/").to_lowercase();
    files::file_name(&path).trim_end_matches(".exe") == name
}

fn expand(text: &str, source: &Source) -> Result<String> {
    command_line::expand(text)
        .map_err(|name| refusal!("{source}: nodeconfig cannot tell what %{name}% is; write it out"))
}

fn find(files: &dyn Files) -> Result<Option<Found>> {
    let Some(key) = TextFile::read(files, &registry::path("kubelet"))? else { return Ok(None) };
    let export = key.export()?;
    let source_of = |name: &str| Source::line(&key.path, export.line(name));
    let text_of = |name: &str| export.text(name).map(|text| expand(text, &source_of(name))).transpose();
    let image =
        text_of(IMAGE_PATH)?.ok_or_else(|| refusal!("{}: has no {IMAGE_PATH}; export the key again", key.path))?;
    let mut launch = Launch {
        os: Os::Windows,
        launcher: "windows-service",
        service: export.service.to_owned(),
        working_directory: SYSTEM32.to_owned(),
        files: vec![LaunchFile { path: key.path.clone(), role: "service" }],
        ..Launch::default()
    };
    let (mut value, mut words) = (IMAGE_PATH, Vec::new());
    if is_named(&image, "nssm") {
        let application = text_of(APPLICATION)?;
        let application =
            application.ok_or_else(|| refusal!("{}: NSSM has no {APPLICATION} to run; set one", key.path))?;
        let directory = text_of(APP_DIRECTORY)?.filter(|directory| !directory.is_empty());
        let own = files::parent(&launch.locate(&application)).to_owned();
        launch.working_directory = directory.map_or(own, |directory| launch.locate(&directory));
        (launch.launcher, launch.log_file) = ("nssm", text_of(APP_STDERR)?.map(|path| launch.locate(&path)));
        (value, words) = (APP_PARAMETERS, vec![application.trim_matches('"').to_owned()]);
    }
    let (source, outside) = (source_of(value), words.len());
    words.extend(command_line::words(&text_of(value)?.unwrap_or_default()));
    let program = words.first().cloned().unwrap_or_default();
    if ["powershell", "pwsh"].iter().any(|shell| is_named(&program, shell)) {
        return through_script(files, launch, &words, &source).map(Some);
    }
    let at = words.iter().position(|word| is_named(word, "kubelet"));
    let list = Syntax::CommandLine
        .parse(export.text(value).unwrap_or_default())
        .map_err(|fault| refusal!("{source}: {fault}"))?;
    let Some(at) = at
        .filter(|at| (*at == 0 || is_named(&program, "kube-log-runner")) && outside + list.words.len() == words.len())
    else {
        refuse!(
            "{source}: the service runs {program}, and nodeconfig cannot see the kubelet's arguments through it; it \
             follows kubelet.exe, kube-log-runner.exe, NSSM and PowerShell, with quotes around a path that has a space"
        );
    };
    launch.binary = words.get(at).cloned().unwrap_or_default();
    launch.argv = words.iter().skip(at + 1).map(|text| Arg { text: text.clone(), source: source.clone() }).collect();
    // The runner's flags have one dash or two.
    let own: Vec<String> = words
        .iter()
        .map(|word| word.replacen("--log-file", "-log-file", 1).replacen("-log-file", "--log-file", 1))
        .collect();
    let logs = [own.get(..at), own.get(at..)]
        .into_iter()
        .flatten()
        .find_map(|words| CommandLine::parse(words).value("log-file"));
    launch.log_file = logs.map(|path| launch.locate(&path)).or(launch.log_file.take());
    let places = (at + 1 - outside..list.words.len()).map(Some).collect();
    Ok(Some(Found { launch, file: key, value: Some(value), syntax: Syntax::CommandLine, list, places }))
}

fn through_script(files: &dyn Files, mut launch: Launch, words: &[String], source: &Source) -> Result<Found> {
    let Some(path) = words.last().filter(|word| word.to_lowercase().ends_with(".ps1")).map(|word| launch.locate(word))
    else {
        refuse!("{source}: nodeconfig follows PowerShell only to a .ps1 file that takes no arguments; use one");
    };
    let read = |path: &str| {
        TextFile::read(files, path)?
            .ok_or_else(|| refusal!("{path}: does not exist, so the kubelet cannot start; create it"))
    };
    let start = read(&path)?;
    let reading = script::read(&start.text).map_err(|why| {
        refusal!(
            "{}: nodeconfig cannot follow this start script safely, since {why}; make the change there, or have the \
             service run kubelet.exe itself",
            start.path
        )
    })?;
    let file = read(&launch.locate(&reading.data_file))?;
    let list =
        reading.syntax.parse(&file.text).map_err(|form| refusal!("{}: must be {form}; correct it", file.path))?;
    let from_data = list.words.iter().enumerate().map(|(index, word)| {
        (Some(index), Arg { text: word.text.clone(), source: Source::line(&file.path, list.line_of(word)) })
    });
    let own =
        reading.fixed.into_iter().map(|(text, line)| (None, Arg { text, source: Source::line(&start.path, line) }));
    let (mut places, mut argv): (Vec<_>, Vec<_>) = from_data.chain(own).unzip();
    for flag in CommandLine::parse(&argv).flags.into_iter().rev().filter(|flag| reading.hidden.contains(&flag.name)) {
        places.drain(flag.words.clone());
        argv.drain(flag.words);
    }
    let beside = || Os::Windows.native(&files::join(files::parent(&start.path), "kubelet.exe"));
    (launch.launcher, launch.binary, launch.argv) = ("start-script", reading.binary.unwrap_or_else(beside), argv);
    launch.files.extend(
        [(&start, "script"), (&file, "arguments")].map(|(file, role)| LaunchFile { path: file.path.clone(), role }),
    );
    let note = |flag: &String| format!("{}: works out --{flag} as it runs, so that is not shown", start.path);
    launch.notes.extend(reading.hidden.iter().map(note));
    launch.script = Some(Script { path: start.path.clone(), hidden: reading.hidden.into_iter().collect() });
    Ok(Found { launch, file, value: None, syntax: reading.syntax, list, places })
}

/// Puts `word`, or nothing, in the place of these arguments, and reads the result back.
fn splice(files: &mut Overlay, at: Option<Range<usize>>, word: Option<&str>, not_before: usize) -> Result<()> {
    let gone = || refusal!("the kubelet's service has gone; check the node");
    let Found { launch, file, value, syntax, list, places } = find(files)?.ok_or_else(gone)?;
    let end = places.iter().flatten().count();
    let at = at.unwrap_or(end..end);
    let last = at.end.max(not_before);
    if let Some(Arg { text, source }) = launch.argv.get(end..last).and_then(<[Arg]>::last) {
        let flag = text.split('=').next().unwrap_or_default();
        refuse!("{source}: the start script sets {flag} itself, and nodeconfig never edits a script; change it there");
    }
    let spelled = word.map(|word| {
        let flag = word.split('=').next().unwrap_or_default();
        syntax
            .spell(word)
            .map_err(|what| refusal!("{flag}: its value holds {what}; set it under config, or leave that out"))
    });
    let first = places.get(at.start).copied().flatten().unwrap_or(list.words.len());
    let edited = list.splice(first..first + at.len(), spelled.transpose()?.as_slice());
    let text = match value {
        Some(name) => edited.and_then(|line| file.export().ok()?.with_text(name, &line)),
        None => edited,
    };
    let mut wanted = launch.words();
    wanted.splice(at, word.map(str::to_owned));
    let mut trial = files.clone();
    trial.put(&file.path, text.map(|text| file.encoding.encode(&text)))?;
    if !files::may_edit(files, &file.path)?
        || !find(&trial).is_ok_and(|it| it.is_some_and(|it| it.launch.words() == wanted))
    {
        refuse!("{}: no edit there gives the kubelet exactly the arguments wanted; check for an open quote", file.path);
    }
    *files = trial;
    Ok(())
}

impl Launcher for Scm {
    fn looks_for(&self) -> &'static str {
        "a Windows service called kubelet"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(find(files)?.map(|found| found.launch))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        splice(files, supersedes, Some(word), not_before)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        splice(files, Some(index..index + 1), None, 0)
    }
}
