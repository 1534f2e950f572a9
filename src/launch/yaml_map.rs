//! Flags as a map of lists, `kubeletArguments` in OpenShift 3's node config. The node may run on the host, from a
//! bundle or from a run line.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::bundle::Config;
use super::run_line::Run;
use super::{built_in, document, items, put, text};
use crate::error::{Result, refusal, refuse};
use crate::files::{self, Files, Overlay};
use crate::kubelet::container::Mount;
use crate::kubelet::flags::{self, CommandLine};
use crate::kubelet::launch::{ARGUMENTS, Arg, Embedding, Launch, LaunchFile, Source};
use crate::launch::line::Line;
use crate::launch::{Launcher, still};

const KEY: &str = "kubeletArguments";

struct Node {
    line: Line,
    /// All but the arguments.
    launch: Launch,
    path: String,
    /// Each flag's name and values.
    lists: Vec<(String, Vec<Value>)>,
}

fn embedding(line: &Line, config: &Map<String, Value>, directory: &str) -> Embedding {
    let certificate = config.get("servingInfo").and_then(|serving| serving["certFile"].as_str());
    let minor = line.value("IMAGE_VERSION").strip_prefix("v3.").and_then(|rest| rest.split('.').next());
    Embedding {
        company: "OpenShift's proxy, DNS and network plugin, up to 3.9".into(),
        built_in: Some(built_in(json!({
            "authentication": {"anonymous": {"enabled": true}}, "healthzPort": 0, "maxPods": 250, "podsPerCore": 10,
            "cgroupDriver": "systemd", "tlsCertFile": certificate.map(|file| files::join(directory, file)),
            "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
                "imagefs.available": "15%"},
        }))),
        version: minor.map(|minor| format!("1.{minor}")),
        ..Embedding::default()
    }
}

fn read(files: &dyn Files) -> Result<Option<Node>> {
    let Some(line) = Line::of_the_node(files)? else { return Ok(None) };
    let (bundle, run) = (Config::find(files, &line)?, Run::find(files, &line));
    let by_flag = CommandLine::parse(&line.argv()).value("config").filter(|_| line.name() == "openshift");
    let by_variable = run.as_ref().and_then(|run| run.variable("CONFIG_FILE")).unwrap_or(line.value("CONFIG_FILE"));
    let named = by_flag.unwrap_or(by_variable.to_owned());
    let container = bundle.as_ref().map(Config::container).or(run.as_ref().map(Run::container));
    let mut launch = Launch { container, ..line.launch(files, "yaml-map") };
    let path = launch.locate(&named);
    let config = if named.is_empty() { None } else { document(files, &path)? };
    let Some(config) = config.filter(|config| config.get("kind").is_some_and(|kind| kind == "NodeConfig")) else {
        if !named.is_empty() && line.command.spot.unit.ends_with("-node.service") {
            refuse!(
                "{path}: is missing or lacks \"kind: NodeConfig\", and the node needs its config there; restore it"
            );
        }
        return Ok(None);
    };
    let lists = match config.get(KEY) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Object(map)) => map.iter().map(|(name, values)| (name.clone(), items(Some(values)))).collect(),
        Some(_) => refuse!("{path}: {KEY} must be a map of lists; correct the file"),
    };
    launch.embedding = Some(embedding(&line, &config, files::parent(&named)));
    launch.files.extend(bundle.iter().map(Config::file).chain([LaunchFile { path: path.clone(), role: ARGUMENTS }]));
    Ok(Some(Node { line, launch, path, lists }))
}

impl Node {
    fn set(&self, files: &mut Overlay, name: &str, values: Vec<Value>) -> Result<()> {
        let map = self.line.value("BOOTSTRAP_CONFIG_NAME");
        if !map.is_empty() {
            refuse!(
                "OpenShift's sync pod owns {}, and would put it back within minutes; edit the ConfigMap {map} in \
                 openshift-node instead",
                self.path
            );
        }
        put(files, &self.path, &[KEY, name], (!values.is_empty()).then(|| values.into()))
    }
}

pub struct YamlMap;

impl Launcher for YamlMap {
    fn looks_for(&self) -> &'static str {
        "an OpenShift 3 node config with kubeletArguments"
    }

    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>> {
        Ok(read(files)?.map(|Node { launch, path, lists, .. }| {
            let words =
                lists.iter().flat_map(|(name, values)| values.iter().map(move |it| format!("--{name}={}", text(it))));
            Launch { argv: words.map(|text| Arg { text, source: Source::file(&path) }).collect(), ..launch }
        }))
    }

    fn add(&self, files: &mut Overlay, word: &str, _: usize, _: Option<Range<usize>>) -> Result<()> {
        let node = still(read(files))?;
        let (name, value) = word.trim_start_matches('-').split_once('=').unwrap_or_default();
        let found = node.lists.iter().rfind(|(key, _)| key.replace('_', "-") == name);
        let (key, mut values) = found.cloned().unwrap_or((name.to_owned(), Vec::new()));
        // Some versions keep only the last item of a map's list.
        let last = values.pop().as_ref().map(text).filter(|last| flags::accumulates(name) && !last.is_empty());
        values.push(last.map_or(value.to_owned(), |last| format!("{last},{value}")).into());
        node.set(files, &key, values)
    }

    fn remove(&self, files: &mut Overlay, index: usize) -> Result<()> {
        let node = still(read(files))?;
        let mut places = node.lists.iter().flat_map(|list| (0..list.1.len()).map(move |at| (list, at)));
        let Some(((name, values), at)) = places.nth(index) else { return Ok(()) };
        let mut values = values.clone();
        values.remove(at);
        node.set(files, name, values)
    }

    fn mount(&self, files: &mut Overlay, mount: &Mount) -> Result<()> {
        let line = still(read(files))?.line;
        match Config::find(files, &line)? {
            Some(bundle) => bundle.mount(files, mount),
            None => Run::find(files, &line).ok_or_else(|| refusal!("the node has no container"))?.mount(files, mount),
        }
    }

    fn put_mount_back(&self, files: &mut Overlay, original: &dyn Files, target: &str) -> Result<()> {
        Run::put_mount_back(files, original, target)
    }
}
