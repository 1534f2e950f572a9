//! An OCI bundle that the unit runs with runc or crun.

use std::ops::Range;

use serde_json::{Value, json};

use super::{document, items, put, text};
use crate::error::{Result, refusal};
use crate::files::{self, Files, Overlay};
use crate::kubelet::container::{Container, Mount, Sharing};
use crate::kubelet::launch::{Arg, Launch, LaunchFile, Source};
use crate::launch::line::Line;
use crate::launch::programs::{RUNTIMES, find_kubelet};
use crate::launch::{Launcher, still};

pub struct Config {
    path: String,
    json: Value,
}

/// One that names no propagation has that of the `root`.
fn mount_of(entry: &Value, bundle: &str, root: Sharing) -> Mount {
    let options: Vec<String> = items(entry.get("options")).iter().map(text).collect();
    let is_bind = options.iter().map(String::as_str).chain(entry["type"].as_str()).any(|word| word.ends_with("bind"));
    let source = entry["source"].as_str().filter(|_| is_bind).map(|source| files::join(bundle, source));
    let options = [root.option()].into_iter().chain(options.iter().map(String::as_str));
    Mount::new(source.as_deref(), entry["destination"].as_str().unwrap_or_default(), options)
}

impl Config {
    pub fn find(files: &dyn Files, line: &Line) -> Result<Option<Self>> {
        let argv = line.argv();
        if !RUNTIMES.contains(&line.name()) || argv.iter().all(|word| word != "run") {
            return Ok(None);
        }
        let apart = argv.iter().skip_while(|word| !["-b", "--bundle"].contains(&word.as_str())).nth(1);
        let named = apart.map(String::as_str).or(argv.iter().find_map(|word| word.strip_prefix("--bundle=")));
        let bundle = files::join(line.directory(), named.unwrap_or("."));
        let path = files::clean(&files::join(&bundle, "config.json"));
        line.require_known(&path, "the bundle's path")?;
        let missing = || refusal!("{}: {path} does not exist, so the kubelet cannot start; restore it", line.source());
        Ok(Some(Self { json: document(files, &path)?.ok_or_else(missing)?.into(), path }))
    }

    pub fn file(&self) -> LaunchFile {
        LaunchFile { path: self.path.clone(), role: "bundle" }
    }

    fn list(&self, pointer: &str) -> Vec<Value> {
        items(self.json.pointer(pointer))
    }

    fn first_flag(&self) -> Option<usize> {
        Some(find_kubelet(&self.list("/process/args").iter().map(text).collect::<Vec<_>>())? + 1)
    }

    fn get(&self, pointer: &str) -> Option<&str> {
        self.json.pointer(pointer)?.as_str()
    }

    fn root_sharing(&self) -> Sharing {
        self.get("/linux/rootfsPropagation").and_then(Sharing::from_option).unwrap_or(Sharing::Slave)
    }

    pub fn container(&self) -> Container {
        let bundle = files::parent(&self.path);
        Container {
            source: Source::file(&self.path),
            mounts: self.list("/mounts").iter().map(|entry| mount_of(entry, bundle, self.root_sharing())).collect(),
            root: self.get("/root/path").map(|root| files::clean(&files::join(bundle, root))),
        }
    }

    pub fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        let (mut entries, old) = (self.list("/mounts"), self.container().mounts);
        // No mount crosses where the root does not let it. The others keep what they had from it.
        let root = self.root_sharing();
        if root < mount.sharing {
            put(
                files,
                &self.path,
                &["linux", "rootfsPropagation"],
                Some(format!("r{}", mount.sharing.option()).into()),
            )?;
            for index in (0..old.len()).filter(|index| old.get(*index).is_some_and(|old| old.source.is_some())) {
                let Some(entry) = entries.get_mut(index).and_then(Value::as_object_mut) else { continue };
                let mut options = items(entry.get("options"));
                if options.iter().all(|option| Sharing::from_option(&text(option)).is_none()) {
                    options.push(format!("r{}", root.option()).into());
                    entry.insert("options".to_owned(), options.into());
                    put(files, &self.path, &["mounts"], Some(entries.clone().into()))?;
                }
            }
        }
        // They are mounted in order, so one must come before any that is beneath it.
        let at = old.iter().position(|old| files::is_within(&mount.target, &old.target)).unwrap_or(old.len());
        let options = ["rbind", mount.access(), &format!("r{}", mount.sharing.option())];
        let new = json!({"type": "bind", "source": mount.source, "destination": mount.target, "options": options});
        let kept = entries.into_iter().zip(&old).filter(|(_, old)| old.target != mount.target);
        let mut entries: Vec<Value> = kept.map(|(entry, _)| entry).collect();
        entries.insert(at, new);
        put(files, &self.path, &["mounts"], Some(entries.into()))
    }
}

/// With the number of words in `process.args` before the kubelet's own.
fn read(files: &dyn Files) -> Result<Option<(Line, Config, usize)>> {
    let Some(line) = Line::of_the_node(files)? else { return Ok(None) };
    Ok(Config::find(files, &line)?.and_then(|config| config.first_flag().map(|skip| (line, config, skip))))
}

pub fn runs_a_kubelet(files: &dyn Files, line: &Line) -> bool {
    Config::find(files, line).is_ok_and(|config| config.is_some_and(|config| config.first_flag().is_some()))
}

fn splice(files: &mut Overlay, words: Option<Range<usize>>, word: Option<&str>) -> Result<()> {
    let (_, config, skip) = still(read(files))?;
    let mut args = config.list("/process/args");
    let place = |index: usize| (index + skip).min(args.len());
    let words = words.map_or(args.len()..args.len(), |words| place(words.start)..place(words.end));
    args.splice(words, word.map(Value::from));
    put(files, &config.path, &["process", "args"], Some(args.into()))
}

pub struct Bundle;

impl Launcher for Bundle {
    fn looks_for(&self) -> &'static str {
        "runc or crun with a bundle that runs the kubelet"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let Some((line, config, skip)) = read(files)? else { return Ok(None) };
        let args = config.list("/process/args");
        let mut words = args.iter().skip(skip - 1).map(text);
        let mut launch = Launch {
            binary: words.next().unwrap_or_default(),
            argv: words.map(|text| Arg { text, source: Source::file(&config.path) }).collect(),
            working_directory: config.get("/process/cwd").unwrap_or("/").to_owned(),
            container: Some(config.container()),
            ..line.launch(files, "oci-bundle")
        };
        launch.files.push(config.file());
        Ok(Some(launch))
    }

    fn add(&self, files: &mut Overlay, word: &str, _: usize, supersedes: Option<Range<usize>>) -> Result<()> {
        splice(files, supersedes, Some(word))
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        splice(files, Some(index..index + 1), None)
    }

    fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        still(read(files))?.1.mount(files, mount)
    }
}
