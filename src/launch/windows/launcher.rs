//! The launcher for a kubelet that a Windows service starts: directly, through kube-log-runner, through
//! NSSM, or through a start script.

use std::ops::Range;

use super::{Scm, TextFile, log_file};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Os, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Arg, Launch, LaunchFile, Source};
use crate::launch::Launcher;
use crate::launch::windows::command_line;
use crate::launch::windows::list::{List, Syntax};
use crate::launch::windows::registry::{self, APP_DIRECTORY, APP_PARAMETERS, APP_STDERR, APPLICATION, IMAGE_PATH};
use crate::launch::windows::script::{self, Change, Command, Reading};

const SYSTEM32: &str = "/c/Windows/System32";

/// Where the arguments can be edited.
enum Place {
    /// In this value of the service's key, from this word of it on.
    Value {
        key: TextFile,
        name: &'static str,
        list: List,
        first: usize,
    },
    Script(Box<Reading>),
}

fn is_named(path: &str, name: &str) -> bool {
    let path = path.trim().trim_matches('"').replace('\\', "/").to_lowercase();
    files::file_name(&path).trim_end_matches(".exe") == name
}

fn expand(text: &str, source: &Source) -> Result<String> {
    command_line::expand(text)
        .map_err(|name| refusal!("{source}: nodeconfig cannot tell what %{name}% is; write it out"))
}

fn find(files: &dyn Files) -> Result<Option<(Launch, Place)>> {
    let Some(key) = TextFile::read(files, &registry::path("kubelet"))? else {
        if files.read(&registry::path("rke2"))?.is_some() {
            refuse!(
                "the service rke2 starts this node's kubelet, which nodeconfig follows only on Linux; set kubelet-arg in \
                 C:\\etc\\rancher\\rke2\\config.yaml"
            );
        }
        return Ok(None);
    };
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
    if script::is_an_interpreter(&program) {
        let (line, program) = (export.text(value).unwrap_or_default(), (outside > 0).then_some(program.as_str()));
        let command = Command { key: &key, value, line, program, directory: &launch.working_directory };
        let reading = script::read(files, &command)?;
        reading.describe(&mut launch);
        return Ok(Some((launch, Place::Script(reading.into()))));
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
             follows kubelet.exe, kube-log-runner.exe, NSSM, PowerShell and batch files, with quotes around a path that has a \
             space"
        );
    };
    launch.binary = words.get(at).cloned().unwrap_or_default();
    launch.argv = words.iter().skip(at + 1).map(|text| Arg { text: text.clone(), source: source.clone() }).collect();
    let logs = [words.get(..at), words.get(at..)].into_iter().flatten().find_map(log_file);
    launch.log_file = logs.map(|path| launch.locate(&path)).or(launch.log_file.take());
    Ok(Some((launch, Place::Value { key, name: value, list, first: at + 1 - outside })))
}

/// Makes the change, and reads the result back.
fn make(files: &mut Overlay, change: &Change) -> Result<()> {
    let (launch, place) = find(files)?.ok_or_else(|| refusal!("the kubelet's service has gone; check the node"))?;
    let (key, name, list, first) = match place {
        Place::Value { key, name, list, first } => (key, name, list, first),
        Place::Script(reading) => {
            return script::edit(files, &reading, change, &|files| match find(files).ok()?? {
                (_, Place::Script(reading)) => Some(*reading),
                (_, Place::Value { .. }) => None,
            });
        }
    };
    let (at, word) = match change {
        Change::Replace(at, word) => (at.clone(), *word),
        Change::Add(word, _) => (launch.argv.len()..launch.argv.len(), Some(*word)),
    };
    let spelled = word.map(|word| {
        let flag = word.split('=').next().unwrap_or_default();
        Syntax::CommandLine
            .spell(word)
            .map_err(|what| refusal!("{flag}: its value holds {what}; set it under config, or leave that out"))
    });
    let edited = list.splice(first + at.start..first + at.end, spelled.transpose()?.as_slice());
    let text = edited.and_then(|line| key.export().ok()?.with_text(name, &line));
    let mut wanted = launch.words();
    wanted.splice(at, word.map(str::to_owned));
    let mut trial = files.clone();
    trial.put(&key.path, text.map(|text| key.encoding.encode(&text)))?;
    if !files::may_edit(files, &key.path)? || !find(&trial).is_ok_and(|it| it.is_some_and(|it| it.0.words() == wanted))
    {
        refuse!("{}: no edit there gives the kubelet exactly the arguments wanted; check for an open quote", key.path);
    }
    *files = trial;
    Ok(())
}

impl Launcher for Scm {
    fn looks_for(&self) -> &'static str {
        "a Windows service called kubelet"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(find(files)?.map(|(launch, _)| launch))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        let Some(at) = supersedes else { return make(files, &Change::Add(word, not_before)) };
        make(files, &Change::Replace(at, Some(word)))
            .or_else(|cause| make(files, &Change::Add(word, not_before)).map_err(|_| cause))
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        make(files, &Change::Replace(index..index + 1, None))
    }

    /// A flag and its value go together, since in a script either alone may not be a thing that can go.
    fn remove_all(&self, files: &mut Overlay, indices: &[usize]) -> Result<()> {
        let line = CommandLine::parse(&self.observe(files)?.unwrap_or_default().argv);
        let is_one_flag = |a: &usize, b: &usize| line.flags.iter().any(|flag| flag.words == (*a..b + 1));
        indices.chunk_by(is_one_flag).rev().try_for_each(|words| {
            let first = words.first().copied().unwrap_or_default();
            make(files, &Change::Replace(first..first + words.len(), None))
        })
    }
}
