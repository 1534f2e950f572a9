//! Flags as a list, `kubelet-arg` in the config files and on the command line of k3s and RKE2.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::{built_in, document, items, put, text};
use crate::files::{self, Files, Overlay};
use crate::host::systemd::{self, Command, edit, still};
use crate::kubelet::flags::{CommandLine, Flag};
use crate::kubelet::launch::{ARGUMENTS, Arg, Embedding, Launch, LaunchFile, Launcher, OWN_FILE_HEADER, Source};
use crate::refusal::{Refusal, refuse};

const KEY: &str = "kubelet-arg";
/// A later file's list replaces the earlier ones, unless it has this key.
const APPENDING: &str = "kubelet-arg+";
/// Named to sort last.
const OWN_FILE: &str = "zz-nodeconfig.yaml";

enum Origin {
    Item {
        key: String,
        list: Vec<Value>,
        index: usize,
    },
    /// These words of the unit's line.
    Line(Range<usize>),
    /// RKE2's `cloud-provider-config`.
    CloudConfig,
}

struct Node {
    command: Command,
    line: CommandLine,
    /// The main config file, and those that exist with it in the order that they are read.
    main: String,
    paths: Vec<String>,
    /// The keys other than ours, merged.
    others: Map<String, Value>,
    args: Vec<(Arg, Origin)>,
}

fn arg(item: &str, source: Source) -> Arg {
    let bare = item.trim_start_matches('-');
    Arg { text: format!("--{bare}{}", if bare.contains('=') { "" } else { "=true" }), source }
}

fn read(files: &dyn Files) -> Result<Option<Node>, Refusal> {
    let command = systemd::node_command(files)?.filter(|command| ["k3s", "rke2"].contains(&command.name()));
    let Some(command) = command else { return Ok(None) };
    let words: Vec<String> =
        command.argv().into_iter().map(|it| if it == "-c" { "--config".into() } else { it }).collect();
    let line = CommandLine::parse(&words);
    let by_variable = command.value(&format!("{}_CONFIG_FILE", command.name().to_uppercase()));
    let named = Some(by_variable.to_owned()).filter(|path| !path.is_empty()).or(line.value("config"));
    let main = named.unwrap_or(format!("/etc/rancher/{}/config.yaml", command.name()));
    let main = files::join(&command.working_directory, &main);
    let mut node = Node { command, line, main, paths: Vec::new(), others: Map::new(), args: Vec::new() };

    let is_yaml = |name: &str| [".yaml", ".yml"].iter().any(|ending| name.to_lowercase().ends_with(ending));
    let entries = files.list(&node.directory())?.unwrap_or_default();
    let drop_ins = entries.iter().filter(|entry| !entry.is_dir && is_yaml(&entry.name));
    for path in
        [vec![node.main.clone()], drop_ins.map(|it| files::join(&node.directory(), &it.name)).collect()].concat()
    {
        node.read_file(files, path)?;
    }
    let sources = node.command.args();
    for Flag { value, words, .. } in node.line.named(KEY) {
        let source = sources.get(words.start).map(|arg| arg.source.clone()).unwrap_or_default();
        node.args.push((arg(value, source), Origin::Line(words.clone())));
    }
    if let Some(path) =
        node.option("cloud-provider-config").filter(|_| node.provider().is_some_and(|it| it != "external"))
    {
        node.args.insert(0, (arg(&format!("cloud-config={path}"), Source::file(&node.main)), Origin::CloudConfig));
    }
    Ok(Some(node))
}

impl Node {
    fn directory(&self) -> String {
        format!("{}.d", self.main)
    }

    fn read_file(&mut self, files: &dyn Files, path: String) -> Result<(), Refusal> {
        let Some(map) = document(files, &path)? else { return Ok(()) };
        for (key, value) in map {
            if key == KEY {
                self.args.clear();
            } else if key != APPENDING {
                self.others.insert(key, value);
                continue;
            }
            let list = items(Some(&value));
            for (index, item) in list.iter().enumerate() {
                let origin = Origin::Item { key: key.clone(), list: list.clone(), index };
                self.args.push((arg(&text(item), Source::file(&path)), origin));
            }
        }
        self.paths.push(path);
        Ok(())
    }

    fn option(&self, name: &str) -> Option<String> {
        self.line.value(name).or(self.others.get(name).map(text)).filter(|value| !value.is_empty())
    }

    /// An agent learns from its server whether the built-in cloud controller runs, which by default it does.
    fn provider(&self) -> Option<String> {
        let is_external = |name: &String| ["rancher-vsphere", "harvester"].contains(&name.as_str());
        let is_disabled = self.option("disable-cloud-controller").is_some_and(|value| value == "true");
        match self.option("cloud-provider-name") {
            Some(name) if !is_external(&name) => Some(name),
            named => (named.is_some() || !is_disabled).then(|| "external".to_owned()),
        }
    }

    fn embedding(&self) -> Embedding {
        let data = self.option("data-dir").unwrap_or(format!("/var/lib/rancher/{}", self.command.name()));
        let is_server = self.command.argv().iter().any(|word| word == "server");
        Embedding {
            company: match (self.command.name(), is_server) {
                ("k3s", true) => "containerd, kube-proxy and this node's control plane",
                ("k3s", false) => "containerd and kube-proxy",
                _ => "containerd",
            }
            .into(),
            built_in: Some(built_in(json!({
                "authentication": {"anonymous": {"enabled": false}}, "tlsCertFile": format!("{data}/agent/serving-kubelet.crt"),
                "evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"},
            }))),
            provider: self.provider(),
            version: None,
            tells_version: true,
            takes_config: true,
        }
    }
}

pub struct YamlList;

impl Launcher for YamlList {
    fn looks_for(&self) -> &'static str {
        "k3s or rke2 with kubelet-arg"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>, Refusal> {
        let Some(node) = read(files)? else { return Ok(None) };
        let mut launch = Launch { embedding: Some(node.embedding()), ..node.command.launch("yaml-list") };
        let directory = files.list(&node.directory())?.map(|_| node.directory());
        launch.files.extend(node.paths.into_iter().chain(directory).map(|path| LaunchFile { path, role: ARGUMENTS }));
        Ok(Some(Launch { argv: node.args.into_iter().map(|(arg, _)| arg).collect(), ..launch }))
    }

    fn add(&self, files: &mut Overlay, word: &str, not_before: usize, _: Option<Range<usize>>) -> Result<(), Refusal> {
        let (node, item) = (still(read(files))?, word.trim_start_matches('-'));
        let own = files::join(&node.directory(), OWN_FILE);
        let sorts_later = |path: &String| *path != node.main && *path > own;
        let is_later = |(arg, origin): &(Arg, Origin)| {
            matches!(origin, Origin::Line(_)) || arg.source.file.as_ref().is_some_and(sorts_later)
        };
        let mut trial = files.clone();
        let text = trial.read_text(&own)?.unwrap_or(format!("{OWN_FILE_HEADER}{APPENDING}:\n"));
        trial.write(&own, format!("{text}- {}\n", json!(item)))?;
        let survives = still(read(&trial))?.args.len() > node.args.len();
        if survives && files::may_edit(files, &own)? && !node.args.iter().take(not_before).any(is_later) {
            *files = trial;
            return Ok(());
        }
        let last = node.line.named(KEY).next_back().map_or(1, |flag| flag.words.end);
        edit::add(files, &node.command, 0, &format!("--{KEY}={item}"), last, None)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<(), Refusal> {
        let node = still(read(files))?;
        match node.args.into_iter().nth(index) {
            Some((arg, Origin::Item { key, mut list, index })) => {
                list.remove(index);
                put(files, &arg.source.file.unwrap_or_default(), &[&key], Some(list.into()))
            }
            Some((_, Origin::Line(words))) => {
                words.rev().try_for_each(|index| edit::replace(files, &node.command.spot, index, None))
            }
            Some((_, Origin::CloudConfig)) => refuse!(
                "--cloud-config comes from cloud-provider-config, which RKE2 gives its control plane too; change \
                 cloud-provider-name and that key in {}",
                node.main
            ),
            None => Ok(()),
        }
    }
}
