//! Flags as a list, `kubelet-arg` in the config files and on the command line of k3s and RKE2.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Value, json};

use super::rancher::Rancher;
use super::{document, items, put, text};
use crate::error::{Result, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::{CommandLine, Flag};
use crate::kubelet::launch::{ARGUMENTS, Arg, Launch, LaunchFile, OWN_FILE_HEADER, Source};
use crate::kubelet::providers::EXTERNAL;
use crate::launch::line::Line;
use crate::launch::shell::UNKNOWN;
use crate::launch::{Launcher, still};

const KEY: &str = "kubelet-arg";
/// A later file's list replaces the earlier ones, unless it has this key.
const APPENDING: &str = "kubelet-arg+";
/// Named to sort last.
const OWN_FILE: &str = "zz-nodeconfig.yaml";
const SHORT_NAMES: [(&str, &str); 3] = [("c", "config"), ("d", "data-dir"), ("i", "node-ip")];
/// The options that bear on the kubelet and that a variable such as `K3S_NODE_NAME` may give.
const BY_VARIABLE: [&str; 6] =
    ["cloud-provider-config", "cloud-provider-name", "data-dir", "node-name", "profile", "resolv-conf"];

enum Origin {
    Item {
        key: &'static str,
        index: usize,
    },
    /// These words of the unit's line.
    Line(Range<usize>),
    /// RKE2's `cloud-provider-config`.
    CloudConfig,
}

struct Argument {
    arg: Arg,
    origin: Origin,
    /// Written `name+=value`, so that it adds to the built-in flag instead of replacing it.
    extends: bool,
}

impl Argument {
    fn new(item: &str, source: Source, origin: Origin) -> Self {
        let bare = item.trim_start_matches('-');
        let (written, value) = bare.split_once('=').unwrap_or((bare, "true"));
        let name = written.trim_end_matches(['+', '-']);
        Self { arg: Arg { text: format!("--{name}={value}"), source }, origin, extends: name != written }
    }
}

fn flag_name(arg: &Arg) -> &str {
    arg.text.trim_start_matches('-').split('=').next().unwrap_or_default()
}

struct Node {
    command: Line,
    line: CommandLine,
    /// The main config file, and those that exist with it in the order that they are read.
    main: String,
    paths: Vec<String>,
    program: Rancher,
    args: Vec<Argument>,
}

fn long_name(name: &str) -> &str {
    SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long)
}

/// Their flags take one dash or two, and `--kubelet-arg` takes the next word even if that has dashes.
fn with_long_names(argv: Vec<String>) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in argv {
        let bare = word.trim_start_matches('-');
        let is_item = words.last().is_some_and(|last| last.strip_prefix("--") == Some(KEY));
        let (name, value) = bare.split_at(bare.find('=').unwrap_or(bare.len()));
        words.push(if is_item || bare == word { bare.to_owned() } else { format!("--{}{value}", long_name(name)) });
    }
    words
}

fn read(files: &dyn Files) -> Result<Option<Node>> {
    let command = Line::of_the_node(files)?.filter(|command| ["k3s", "rke2"].contains(&command.name()));
    let Some(command) = command else { return Ok(None) };
    let words = with_long_names(command.argv());
    let line = CommandLine::parse(&words);
    let variable = |option: &str| {
        let name = format!("{}_{option}", command.name()).to_uppercase().replace('-', "_");
        Some((command.value(&name).to_owned(), name)).filter(|(value, _)| !value.is_empty())
    };
    let named = variable("config-file").map(|(path, _)| path).or(line.value("config"));
    let main = named.unwrap_or(format!("/etc/rancher/{}/config.yaml", command.name()));
    let main = files::join(command.directory(), &main);
    let by_variable = |option: &str| {
        let (value, name) = variable(if option == "profile" { "cis-profile" } else { option })?;
        Some((option.to_owned(), (vec![value], Source { variable: Some(name), ..command.source() })))
    };
    let program = Rancher {
        is_rke2: command.name() == "rke2",
        is_server: words.iter().take_while(|word| *word != "agent").any(|word| word == "server"),
        working_directory: command.directory().to_owned(),
        options: BTreeMap::new(),
    };
    let from_variables: Vec<_> = BY_VARIABLE.into_iter().filter_map(by_variable).collect();
    let mut node = Node { command, line, main, paths: Vec::new(), program, args: Vec::new() };

    let is_yaml = |name: &str| [".yaml", ".yml"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let entries = files.list(&node.directory())?.unwrap_or_default();
    let drop_ins = entries.iter().filter(|entry| !entry.is_dir && is_yaml(&entry.name));
    for path in
        [vec![node.main.clone()], drop_ins.map(|it| files::join(&node.directory(), &it.name)).collect()].concat()
    {
        node.read_file(files, path)?;
    }
    node.read_line();
    for (option, given) in from_variables {
        node.program.options.entry(option).or_insert(given);
    }
    node.require_known()?;
    let is_in_tree = node.program.provider().is_some_and(|it| it != EXTERNAL);
    if let Some(path) = node.program.option("cloud-provider-config").filter(|_| is_in_tree) {
        let item = format!("cloud-config={path}");
        node.args.insert(0, Argument::new(&item, Source::file(&node.main), Origin::CloudConfig));
    }
    Ok(Some(node))
}

impl Node {
    fn directory(&self) -> String {
        format!("{}.d", self.main)
    }

    /// A start script may work out an option's value, if that is only the value of one of the kubelet's flags.
    fn require_known(&self) -> Result<()> {
        let strays = self.line.strays.iter().filter_map(|index| self.command.args.get(*index));
        let words = strays.chain(self.args.iter().map(|it| &it.arg)).map(|arg| arg.text.as_str());
        let names = self.program.options.keys().map(String::as_str);
        let data = self.program.in_agent_directory("");
        let mut all = words.chain(names).chain([self.main.as_str(), &data]);
        all.try_for_each(|word| self.command.require_known(word, &format!("an option of {}", self.command.name())))
    }

    fn add_option(&mut self, name: &str, values: impl Iterator<Item = String>, source: Source) {
        let (known, last) = self.program.options.entry(long_name(name).to_owned()).or_default();
        known.extend(values);
        *last = source;
    }

    fn read_file(&mut self, files: &dyn Files, path: String) -> Result<()> {
        let Some(map) = document(files, &path)? else { return Ok(()) };
        require_one_list(&path, &files.read_text(&path)?.unwrap_or_default())?;
        for (written, value) in map {
            let list = items(Some(&value));
            let Some(key) = [KEY, APPENDING].into_iter().find(|key| *key == written) else {
                if !written.ends_with('+') {
                    self.program.options.remove(long_name(&written));
                }
                self.add_option(written.trim_end_matches('+'), list.iter().map(text), Source::file(&path));
                continue;
            };
            if key == KEY {
                self.args.clear();
            }
            for (index, item) in list.iter().enumerate() {
                if item.is_object() || item.is_array() || item.is_null() {
                    refuse!("{path}: item {} of {key} is no flag, and the kubelet exits; write name=value", index + 1);
                }
                self.args.push(Argument::new(&text(item), Source::file(&path), Origin::Item { key, index }));
            }
        }
        self.paths.push(path);
        Ok(())
    }

    /// The files' options come before the line's, so the line wins or adds to a list.
    fn read_line(&mut self) {
        let sources = self.command.args.clone();
        for Flag { name, value, words } in self.line.flags.clone() {
            let source = sources.get(words.start).map(|arg| arg.source.clone()).unwrap_or_default();
            match name == KEY {
                true => self.args.push(Argument::new(&value, source, Origin::Line(words))),
                false => self.add_option(&name, [value].into_iter(), source),
            }
        }
    }

    fn launch(mut self, files: &dyn Files) -> Result<Launch> {
        let mut own_flags = self.program.flags(files)?;
        self.program.options.retain(|_, (values, _)| values.iter().all(|value| !value.contains(UNKNOWN)));
        let names =
            |extends: bool| self.args.iter().filter(move |it| it.extends == extends).map(|it| flag_name(&it.arg));
        let replaced: BTreeSet<&str> = names(false).collect();
        let mut embedding = self.program.embedding(files)?;
        embedding.extended = names(true).filter(|name| !replaced.contains(name)).map(str::to_owned).collect();
        own_flags.retain(|arg| !replaced.contains(flag_name(arg)));

        let mut launch = self.command.launch(files, "yaml-list");
        let copy =
            embedding.managed.as_ref().map(|managed| managed.config_copy()).filter(|_| !replaced.contains("config"));
        if let Some(copy) = copy.filter(|copy| matches!(files.read(copy), Ok(Some(_)))) {
            launch.notes.push(format!(
                "{copy}: is the copy of a config= that is gone, and the kubelet still loads it; delete it unless you \
                 want its settings"
            ));
        }
        launch.log_file = embedding.has_child.then(|| self.program.in_agent_directory("logs/kubelet.log"));
        let directory = files.list(&self.directory())?.map(|_| self.directory());
        launch.files.extend(self.paths.into_iter().chain(directory).map(|path| LaunchFile { path, role: ARGUMENTS }));
        // The options' flags come last, so that one which comes or goes moves no other.
        let argv: Vec<Arg> = self.args.into_iter().map(|it| it.arg).chain(own_flags).collect();
        self.command.hide_unknown(&argv, Launch { embedding: Some(embedding), ..launch })
    }
}

/// They add up a repeated `kubelet-arg+`, of which a YAML map keeps only the last.
fn require_one_list(path: &str, text: &str) -> Result<()> {
    let is_list =
        |line: &str| line.split(':').next().unwrap_or_default().trim_end().trim_matches(['"', '\'']) == APPENDING;
    match (1..).zip(text.lines()).filter(|(_, line)| is_list(line)).nth(1) {
        Some((line, _)) => refuse!("{path}:{line}: repeats {APPENDING}; join the lists into one"),
        None => Ok(()),
    }
}

/// The copies that k3s and RKE2 make at each start, by these files.
fn copies(files: &dyn Files) -> Result<BTreeMap<String, String>> {
    let Some(launch) = YamlList.observe(files)? else { return Ok(BTreeMap::new()) };
    let line = CommandLine::parse(&launch.argv);
    let [config, directory] = ["config", "config-dir"].map(|flag| launch.path_in(&line, flag));
    let managed = launch.embedding.as_ref().and_then(|it| it.managed.as_ref());
    managed.map_or(Ok(BTreeMap::new()), |it| it.copies(files, config.as_deref(), directory.as_deref()))
}

pub struct YamlList;

impl Launcher for YamlList {
    fn looks_for(&self) -> &'static str {
        "k3s or rke2 with kubelet-arg"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        read(files)?.map(|node| node.launch(files)).transpose()
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, _: Option<Range<usize>>) -> Result<()> {
        let (node, item) = (still(read(files))?, word.trim_start_matches('-'));
        let own = files::join(&node.directory(), OWN_FILE);
        let sorts_later = |path: &String| *path != node.main && *path > own;
        let is_later = |it: &Argument| {
            matches!(it.origin, Origin::Line(_)) || it.arg.source.file.as_ref().is_some_and(sorts_later)
        };
        let would_lose = not_before.checked_sub(1).and_then(|last| node.args.get(last)).is_some_and(is_later);
        let mut trial = files.clone();
        let text = trial.read_text(&own)?.unwrap_or(format!("{OWN_FILE_HEADER}{APPENDING}:\n"));
        trial.write(&own, format!("{text}- {}\n", json!(item)))?;
        let survives = still(read(&trial))?.args.len() > node.args.len();
        if survives && files::may_edit(files, &own)? && !would_lose {
            *files = trial;
            return Ok(());
        }
        let last = node.line.named(KEY).next_back().map_or(1, |flag| flag.words.end);
        node.command.add(files, 0, &format!("--{KEY}={item}"), last, None)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        self.remove_all(files, &[index])
    }

    /// An option's flag is not removed. It gives way to one of the same name in `kubelet-arg`.
    fn remove_all(&self, files: &mut Overlay, indices: &[usize]) -> Result<()> {
        let node = still(read(files))?;
        let mut lists: BTreeMap<(&str, &str), BTreeSet<usize>> = BTreeMap::new();
        for Argument { arg, origin, .. } in indices.iter().rev().filter_map(|index| node.args.get(*index)) {
            match origin {
                Origin::Item { key, index } => {
                    lists.entry((arg.source.file.as_deref().unwrap_or_default(), key)).or_default().insert(*index);
                }
                Origin::Line(words) => node.command.cut(files, words.clone())?,
                Origin::CloudConfig => refuse!(
                    "--cloud-config comes from cloud-provider-config, which RKE2 gives its control plane too; change \
                     cloud-provider-name and that key in {}",
                    node.main
                ),
            }
        }
        for ((path, key), doomed) in lists {
            let list = items(document(files, path)?.unwrap_or_default().get(key)).into_iter().enumerate();
            let rest: Vec<Value> = list.filter(|(index, _)| !doomed.contains(index)).map(|(_, item)| item).collect();
            put(files, path, &[key], Some(rest.into()))?;
        }
        Ok(())
    }

    fn forget_copies(&self, now: &dyn Files, original: &mut Overlay) -> Result<()> {
        let (Ok(made), Ok(theirs)) = (copies(now), copies(original)) else { return Ok(()) };
        for (copy, source) in made {
            let is_undone = original.edits().contains_key(&original.resolve(&copy)?);
            if theirs.get(&copy) != Some(&source) && !is_undone && original.read(&copy)?.is_some() {
                original.put(&copy, None)?;
            }
        }
        Ok(())
    }
}
