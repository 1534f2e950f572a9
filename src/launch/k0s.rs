//! k0s, which starts the kubelet as its child: with flags of its own, a config file that it writes at each start, and
//! the flags in `--kubelet-extra-args`. Each of those replaces the earlier one of its name.

use std::collections::BTreeMap;
use std::ops::Range;

use super::line::Line;
use super::shell::UNKNOWN;
use super::{Launcher, still};
use crate::error::{Result, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::flags::{self, CommandLine};
use crate::kubelet::launch::{Arg, Embedding, Launch, Rewritten, Source};
use crate::kubelet::providers::EXTERNAL;

const EXTRA: &str = "kubelet-extra-args";
const CLOUD: &str = "enable-cloud-provider";
const CONFIG: &str = "/run/k0s/kubelet/config.yaml";
/// Where older releases put it, in the data directory.
const OLD_CONFIG: &str = "kubelet-config.yaml";
/// The options that take no value, and that may be followed by a join token.
const SWITCHES: [&str; 4] = [CLOUD, "enable-worker", "single", "no-taints"];

struct Node {
    line: Line,
    options: CommandLine,
}

fn options(line: &Line) -> CommandLine {
    let mut words = line.argv();
    let mut previous = String::new();
    for word in &mut words {
        // This one takes the next word even if that has dashes.
        if previous.strip_prefix("--") == Some(EXTRA) {
            word.insert(0, ' ');
        } else if word == "-l" || word.starts_with("-l=") {
            *word = word.replacen("-l", "--logging", 1);
        } else if word.strip_prefix("--").is_some_and(|name| SWITCHES.contains(&name)) {
            word.push_str("=true");
        }
        previous.clone_from(word);
    }
    CommandLine::parse(&words)
}

fn is_on(options: &CommandLine, switch: &str) -> bool {
    options.value(switch).is_some_and(|value| ["1", "t", "true"].contains(&value.to_lowercase().as_str()))
}

pub fn has_a_worker(line: &Line) -> bool {
    let options = options(line);
    let verb = options.strays.first().and_then(|index| line.args.get(*index));
    verb.is_some_and(|verb| verb.text == "worker") || is_on(&options, "enable-worker") || is_on(&options, "single")
}

fn read(files: &dyn Files) -> Result<Option<Node>> {
    let line = Line::of_the_node(files)?.filter(|line| line.name() == "k0s" && has_a_worker(line));
    Ok(line.map(|line| Node { options: options(&line), line }))
}

fn name_of(word: &str) -> &str {
    word.split('=').next().unwrap_or_default()
}

impl Node {
    fn path(&self, option: &str, default: &str) -> String {
        let path = self.options.value(option).filter(|path| !path.is_empty()).unwrap_or(default.to_owned());
        files::clean(&files::join(self.line.directory(), &path))
    }

    fn data(&self, name: &str) -> String {
        files::join(&self.path("data-dir", "/var/lib/k0s"), name)
    }

    fn config(&self, files: &dyn Files) -> String {
        let exists = |path: &str| matches!(files.read(path), Ok(Some(_)));
        Some(self.data(OLD_CONFIG)).filter(|old| !exists(CONFIG) && exists(old)).unwrap_or(CONFIG.to_owned())
    }

    fn pairs(&self, option: &str) -> Vec<String> {
        let values = self.options.named(option).flat_map(|flag| flag.value.split(','));
        values.filter(|pair| !pair.is_empty()).map(str::to_owned).collect()
    }

    fn extra(&self) -> Vec<String> {
        self.options.value(EXTRA).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    }

    /// By name, which is also the order that k0s passes them in. It adds some that no file shows.
    fn args(&self, files: &dyn Files) -> BTreeMap<String, Arg> {
        let root = self.path("kubelet-root-dir", &self.data("kubelet"));
        let levels = self.pairs("logging");
        let level = levels.iter().rev().find_map(|pair| pair.strip_prefix("kubelet=")).unwrap_or("1");
        let own = [
            ("cert-dir", files::join(&root, "pki")),
            ("cloud-provider", if is_on(&self.options, CLOUD) { EXTERNAL } else { "" }.to_owned()),
            ("config", self.config(files)),
            ("kubeconfig", self.data("kubelet.conf")),
            ("node-labels", self.pairs("labels").join(",")),
            ("root-dir", root),
            ("v", level.to_owned()),
        ];
        let built_in = Source { built_into: Some(self.line.command.service.name.clone()), ..self.line.source() };
        let own = own.into_iter().filter(|(_, value)| !value.is_empty());
        let own = own.map(|(name, value)| Arg { text: format!("--{name}={value}"), source: built_in.clone() });
        let place = self.options.named(EXTRA).next_back().and_then(|flag| self.line.args.get(flag.words.start));
        let extra = self.extra().into_iter().map(|word| Arg {
            text: if word.contains('=') { word } else { word + "=" },
            source: place.map(|arg| arg.source.clone()).unwrap_or_default(),
        });
        own.chain(extra).map(|arg| (name_of(&arg.text).to_owned(), arg)).collect()
    }

    fn put_extra(&self, files: &mut Overlay, words: &[String]) -> Result<()> {
        let (place, text) = (self.options.named(EXTRA).next_back().map(|flag| flag.words.clone()), words.join(" "));
        self.line.require_known(&text, "--kubelet-extra-args")?;
        match place {
            Some(place) if words.is_empty() && self.options.named(EXTRA).count() == 1 => self.line.cut(files, place),
            place => self.line.replace(files, place.unwrap_or_default(), &format!("--{EXTRA}={text}")),
        }
    }
}

pub struct K0s;

impl Launcher for K0s {
    fn looks_for(&self) -> &'static str {
        "k0s with a worker"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        let Some(node) = read(files)? else { return Ok(None) };
        node.line.require_known(&node.data(""), "k0s's data directory")?;
        let is_unknown = |index: &usize| node.line.args.get(*index).is_some_and(|arg| arg.text == UNKNOWN);
        node.line.require_known(if node.options.strays.iter().any(is_unknown) { UNKNOWN } else { "" }, "an option")?;
        let is_worker = !is_on(&node.options, "enable-worker") && !is_on(&node.options, "single");
        let embedding = Embedding {
            company: if is_worker { "containerd" } else { "containerd and this node's control plane" }.into(),
            has_child: true,
            tells_version: true,
            takes_config: true,
            ..Embedding::default()
        };
        let mut launch = node.line.launch(files, "k0s");
        let mut paths = launch.rewritten.take().map(|own| own.paths).unwrap_or_default();
        paths.push(node.config(files));
        let rewritten = Some(Rewritten { by: "k0s".to_owned(), paths, ..Rewritten::default() });
        let launch = Launch { binary: node.data("bin/kubelet"), embedding: Some(embedding), rewritten, ..launch };
        node.line.hide_unknown(&Vec::from_iter(node.args(files).into_values()), launch).map(Some)
    }

    fn add(&self, files: &mut Overlay, word: &str, _: usize, _: Option<Range<usize>>) -> Result<()> {
        let node = still(read(files))?;
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        if word.contains(char::is_whitespace) {
            refuse!("{name}: no value in k0s's --{EXTRA} can hold a space; choose another");
        }
        let adds_up = flags::accumulates(name.trim_start_matches('-'));
        let old = node.args(files).remove(name).filter(|old| adds_up && !old.text.ends_with('='));
        let new = match old {
            Some(old) if value.is_empty() => old.text,
            Some(old) => format!("{},{value}", old.text),
            None => word.to_owned(),
        };
        let mut words = node.extra();
        match words.iter_mut().rfind(|other| name_of(other) == name) {
            Some(place) => *place = new,
            None => words.push(new),
        }
        node.put_extra(files, &words)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let gone = still(self.observe(files))?.argv.into_iter().nth(index);
        let Some(name) = gone.as_ref().map(|arg| name_of(&arg.text)) else { return Ok(()) };
        let node = still(read(files))?;
        let (old, mut words) = (node.extra(), node.extra());
        words.retain(|word| name_of(word) != name);
        if words != old {
            node.put_extra(files, &words)?;
        }
        // k0s's own value would count again. Where an option gives it, that goes too.
        let option = [("--cloud-provider", CLOUD), ("--node-labels", "labels")].into_iter().find(|it| it.0 == name);
        let node = still(read(files))?;
        match option {
            Some((_, option)) => {
                node.options.named(option).rev().try_for_each(|it| node.line.cut(files, it.words.clone()))
            }
            None if words == old => {
                refuse!("{name} is one of k0s's own, which cannot be removed; give it another value")
            }
            None => Ok(()),
        }
    }
}
