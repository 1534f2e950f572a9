//! What an agent tells the cluster of its kubelet: enough for the real planner to run without the node, and no secret.
//! Pure.

mod replica;

use std::collections::BTreeMap;

pub use replica::Replica;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::files::Files;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{Known, ObservedKubelet};
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Arg, Launch, Source};
use crate::kubelet::requirements::Host;
use crate::kubelet::secrets::{self, HIDDEN};
use crate::kubelet::settings::{Declared, Setting, assemble};
use crate::kubelet::tables::FLAGS;
use crate::kubelet::version::KubeletVersion;
use crate::kubelet::{fields, values};
use crate::plan::preflight;

/// Goes up when a reader would draw wrong conclusions from a newer inventory. Adding a field does not need that.
const FORMAT: u32 = 1;
/// The status is written whole at every step of a rollout.
const MAX_BYTES: usize = 64 << 10;

/// The arguments and config files that a kubelet would start with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Picture {
    arguments: Vec<(String, Source)>,
    files: BTreeMap<String, Map<String, Value>>,
    directory: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    format: u32,
    /// Why there is nothing else here.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
    /// Why the node takes no change at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
    version: Option<String>,
    hostname: String,
    host: Host,
    /// Without its arguments.
    launch: Launch,
    now: Picture,
    /// Without nodeconfig, where that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    own: Option<Picture>,
    /// The files that preflight reads beside those.
    facts: BTreeMap<String, String>,
    /// The process's arguments, where they are not the files'.
    #[serde(skip_serializing_if = "Option::is_none")]
    running: Option<Vec<String>>,
    known: Known,
    configz: Option<Map<String, Value>>,
    newer_files: Vec<String>,
    /// The settings that were applied locally or kept, and those that a migration pinned.
    standing: Declared,
    pinned: Declared,
}

pub struct Parts<'a> {
    pub version: Option<&'a KubeletVersion>,
    pub hostname: String,
    pub host: Host,
    pub now: &'a Effective,
    pub own: &'a Effective,
    pub seen: &'a ObservedKubelet,
    pub standing: Vec<Setting>,
    pub pinned: &'a Declared,
    pub refusal: Option<String>,
    pub files: &'a dyn Files,
}

/// Text under a name that we do not know could be anything.
fn flag_word(name: &str, value: &str) -> String {
    let is_known = fields::by_flag(name).is_some() || FLAGS.row(name).is_some();
    let is_plain = value.is_empty() || value.parse::<bool>().is_ok() || value.parse::<u16>().is_ok();
    let is_hidden = secrets::is_secret(name) && !value.is_empty() || !is_known && !is_plain;
    // The kubelet reads this one as a map.
    let cover = if name == "manifest-url-header" { format!("{HIDDEN}:{HIDDEN}") } else { HIDDEN.to_owned() };
    format!("--{name}={}", if is_hidden { &cover } else { value })
}

fn masked(settings: &Map<String, Value>) -> Map<String, Value> {
    let mut shown = settings.clone();
    for (path, value) in values::leaves(settings) {
        let is_text = value.is_string() || value.is_array();
        if is_text
            && !values::is_zero(&value)
            && (secrets::is_secret(&path.join(".")) || fields::containing(&path).is_none())
        {
            values::put(
                &mut shown,
                &path,
                Some(if value.is_array() { [HIDDEN].as_slice().into() } else { HIDDEN.into() }),
            );
        }
    }
    shown
}

impl Picture {
    fn of(kubelet: &Effective) -> Self {
        let line = &kubelet.command_line;
        let flags = line.flags.iter().map(|flag| (flag_word(&flag.name, &flag.value), flag.words.start));
        let words = flags.chain(line.strays.iter().map(|index| (HIDDEN.to_owned(), *index)));
        Self {
            arguments: words.map(|(word, index)| (word, kubelet.word_source(index))).collect(),
            files: kubelet.config_files().map(|file| (file.path.clone(), masked(&file.settings))).collect(),
            directory: kubelet.path_flag("config-dir"),
        }
    }

    fn argv(&self) -> Vec<Arg> {
        self.arguments.iter().cloned().map(|(text, source)| Arg { text, source }).collect()
    }
}

impl Inventory {
    pub fn of(parts: Parts) -> Self {
        let Parts { version, hostname, host, now, own, seen, mut standing, pinned, refusal, files } = parts;
        let (picture, original) = (Picture::of(now), Picture::of(own));
        let words = || seen.command_line.flags.iter().map(|flag| flag_word(&flag.name, &flag.value)).collect();
        standing.retain(|it| it.is_the_kubelets() && !secrets::is_secret(&it.name()));
        Self {
            format: FORMAT,
            fault: None,
            refusal,
            version: version.map(ToString::to_string),
            hostname,
            host,
            launch: Launch { argv: Vec::new(), ..now.launch.clone() },
            own: (original != picture).then_some(original),
            now: picture,
            facts: preflight::facts(files, now),
            running: (seen.command_line.values() != now.command_line.values()).then(words),
            known: seen.known.clone(),
            configz: seen.configz.as_ref().map(masked),
            newer_files: seen.newer_files.clone(),
            standing: assemble(&standing),
            pinned: pinned.clone(),
        }
    }

    pub fn lacking(fault: &str) -> Self {
        Self { format: FORMAT, fault: Some(fault.to_owned()), ..Self::default() }
    }

    pub fn to_text(&self) -> String {
        match serde_json::to_string(self).unwrap_or_default() {
            text if text.len() <= MAX_BYTES => text,
            _ => {
                Self::lacking("its kubelet's settings take more than 64 KiB; use `nodeconfig inspect` on it").to_text()
            }
        }
    }

    /// The error is about the node, as "its agent ...".
    pub fn parse(text: &str) -> Result<Self, String> {
        match serde_json::from_str::<Self>(text) {
            _ if text.is_empty() => Err("its agent has not reported; check that it runs".to_owned()),
            Ok(Self { fault: Some(fault), .. }) => Err(fault),
            Ok(this) if this.format == FORMAT => Ok(this),
            _ => {
                Err("its agent reports in a form that this nodeconfig does not know; use the agent's version"
                    .to_owned())
            }
        }
    }

    pub fn version(&self) -> Option<KubeletVersion> {
        self.version.as_ref()?.parse().ok()
    }

    pub fn hostname(&self) -> &str {
        &self.hostname
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// What was applied locally or kept, and what was pinned.
    pub fn standing(&self) -> (Declared, Declared) {
        (self.standing.clone(), self.pinned.clone())
    }

    /// The gates' metric is not in it.
    pub fn seen(&self) -> ObservedKubelet {
        ObservedKubelet {
            command_line: self
                .running
                .as_deref()
                .map_or_else(|| CommandLine::parse(&self.now.argv()), CommandLine::parse),
            known: self.known.clone(),
            configz: self.configz.clone(),
            gates: BTreeMap::new(),
            newer_files: self.newer_files.clone(),
        }
    }
}
