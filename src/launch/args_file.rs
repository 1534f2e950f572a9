//! A file of arguments, as MicroK8s has. It drops every quote, splits each line at spaces, and expands variables.

use std::ops::Range;

use super::editable_text;
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{ARGUMENTS, Arg, Embedding, Launch, LaunchFile, Source};
use crate::launch::line::Line;
use crate::launch::{Launcher, still};
use crate::text::line_ending;

const SNAP: &str = "/var/snap/microk8s";

struct Snap {
    line: Line,
    /// The revision's writable directory.
    data: String,
}

impl Snap {
    fn program_directory(&self) -> String {
        format!("/snap/microk8s/{}", files::file_name(&self.data))
    }

    fn expand(&self, mut text: &str) -> String {
        let mut result = String::new();
        while let Some((before, after)) = text.split_once('$') {
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            let (name, rest) = after.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or(after.split_at(end));
            result += before;
            result += &match name {
                "" => "$".to_owned(),
                "SNAP" => self.program_directory(),
                "SNAP_DATA" => self.data.clone(),
                "SNAP_COMMON" => format!("{SNAP}/common"),
                _ => self.line.value(name).to_owned(),
            };
            text = rest;
        }
        result + text
    }

    /// Each argument with its bytes in the file.
    fn args(&self, path: &str, text: &str) -> Vec<(Arg, Range<usize>)> {
        let (mut found, mut start) = (Vec::new(), 0);
        for (index, line) in text.split_inclusive('\n').enumerate() {
            for piece in line.split_inclusive(' ') {
                let (word, margin) = (piece.trim(), piece.len() - piece.trim_start().len());
                if !word.is_empty() && !line.trim_start().starts_with('#') {
                    let arg = Arg {
                        text: self.expand(&word.replace(['"', '\''], "")),
                        source: Source::line(path, index + 1),
                    };
                    found.push((arg, start + margin..start + margin + word.len()));
                }
                start += piece.len();
            }
        }
        found
    }
}

pub fn is_a_kubelets(line: &Line) -> bool {
    line.name() == "snap" && line.argv().iter().any(|it| it.starts_with("microk8s.daemon-kubel"))
}

/// With the path of the kubelet's file.
fn read(files: &dyn Files) -> Result<Option<(Snap, String)>> {
    let Some(line) = Line::of_the_node(files)?.filter(is_a_kubelets) else { return Ok(None) };
    let data = Some(line.directory().to_owned()).filter(|directory| files::beneath(SNAP, directory).is_some());
    let snap = Snap { data: data.unwrap_or(format!("{SNAP}/current")), line };
    let own = format!("{}/args/kubelite", snap.data);
    let own: Vec<Arg> =
        snap.args(&own, &files.read_text(&own)?.unwrap_or_default()).into_iter().map(|it| it.0).collect();
    let path = CommandLine::parse(&own).value("kubelet-args-file").unwrap_or(format!("{}/args/kubelet", snap.data));
    Ok(Some((snap, path)))
}

pub struct ArgsFile;

impl Launcher for ArgsFile {
    fn looks_for(&self) -> &'static str {
        "the MicroK8s snap with its arguments file"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let Some((snap, path)) = read(files)? else { return Ok(None) };
        let missing = || refusal!("{path}: does not exist, and the kubelet has no arguments without it; restore it");
        let argv = snap.args(&path, &files.read_text(&path)?.ok_or_else(missing)?).into_iter().map(|it| it.0).collect();
        let about = files.read_text(&format!("{}/meta/snap.yaml", snap.program_directory()))?.unwrap_or_default();
        let embedding = Embedding {
            company: "kube-proxy and this node's control plane".into(),
            version: about.lines().find_map(|line| Some(line.strip_prefix("version:")?.trim().to_owned())),
            takes_config: true,
            ..Embedding::default()
        };
        let mut launch = Launch { argv, embedding: Some(embedding), ..snap.line.launch(files, "args-file") };
        launch.files.push(LaunchFile { path, role: ARGUMENTS });
        Ok(Some(launch))
    }

    fn add(&self, files: &mut Overlay, word: &str, _: usize, _: Option<Range<usize>>) -> Result<()> {
        let (_, path) = still(read(files))?;
        if word.contains(|c: char| c.is_whitespace() || "\"'$".contains(c)) {
            let flag = word.split('=').next().unwrap_or_default();
            refuse!("{flag}: no value in {path} can hold a space, a quote or a $; choose another");
        }
        let text = editable_text(files, &path)?;
        let newline = line_ending(&text);
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { newline };
        files.write(&path, format!("{text}{gap}{word}{newline}"))
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let (snap, path) = still(read(files))?;
        let text = editable_text(files, &path)?;
        let Some((_, word)) = snap.args(&path, &text).into_iter().nth(index) else { return Ok(()) };
        let (before, after) = (text.get(..word.start).unwrap_or_default(), text.get(word.end..).unwrap_or_default());
        let (before, after) = (before.trim_end_matches([' ', '\t']), after.trim_start_matches([' ', '\t']));
        let next_line = after.trim_start_matches('\r').strip_prefix('\n');
        let edited = match (before.is_empty() || before.ends_with('\n'), next_line) {
            (true, next_line) => [before, next_line.unwrap_or(after)].concat(),
            (false, Some(_)) => [before, after].concat(),
            (false, None) => [before, " ", after].concat(),
        };
        files.write(&path, edited)
    }
}
