//! How a node starts its kubelet, whatever the mechanism, and the edits that every mechanism offers.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::{Container, HostStep, Mount};
use super::drop_ins::Managed;
use super::flags::CommandLine;
use super::values::Path;
use crate::files::{Files, Os, Overlay};
use crate::refusal::{Refusal, refuse};

/// The role of a file that holds the arguments of an embedded kubelet.
pub const ARGUMENTS: &str = "arguments";
/// What `Launch::locate` puts before a path that the host does not have.
const IN_THE_CONTAINER: &str = "/(container)";

pub const OWN_FILE_HEADER: &str = "# Written by nodeconfig, which undoes edits here. Change the NodeConfig instead.\n";

/// Where a value is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// `None` for a default of the kubelet's own.
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    /// The flag that carries it, for a config field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// The service whose program gives this default in place of the kubelet's own.
    #[serde(rename = "builtInto", skip_serializing_if = "Option::is_none")]
    pub built_into: Option<String>,
}

impl Source {
    pub fn file(path: &str) -> Self {
        Self { file: Some(path.to_owned()), ..Self::default() }
    }

    pub fn line(path: &str, line: usize) -> Self {
        Self { line: Some(line), ..Self::file(path) }
    }

    pub fn is_default(&self) -> bool {
        self.file.is_none()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(flag) = &self.flag {
            write!(f, "--{flag} in ")?;
        }
        match &self.built_into {
            Some(service) => write!(f, "a default or an option of {service}")?,
            None => f.write_str(self.file.as_deref().unwrap_or("the kubelet's default"))?,
        }
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        match &self.variable {
            Some(variable) => write!(f, " (${variable})"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub text: String,
    pub source: Source,
}

impl AsRef<str> for Arg {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LaunchFile {
    pub path: String,
    pub role: &'static str,
}

/// A start script. It is read and never run, so the order of the arguments and some values are unknown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub path: String,
    /// The flags that it works out as it runs.
    pub hidden: Vec<String>,
}

/// A program that has the kubelet within it or starts it itself, so that no command line shows its arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Embedding {
    /// What else restarts with the kubelet.
    pub company: Cow<'static, str>,
    /// What it gives the kubelet as flags that no file shows, unless it has a `managed` directory in use.
    pub built_in: Option<Vec<(Path, Value)>>,
    /// The built-in flags that the arguments add to, where any other use would replace them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extended: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed: Option<Managed>,
    /// The kubelet's credentials, on the host.
    #[serde(skip)]
    pub kubeconfig: Option<String>,
    /// Whether the kubelet is a child process, which the program starts again when it exits.
    #[serde(skip)]
    pub has_child: bool,
    /// The cloud provider that it may give a kubelet whose arguments name none.
    pub provider: Option<String>,
    pub version: Option<String>,
    /// Whether the program does no more on `--version` than print the kubelet's.
    pub tells_version: bool,
    /// Whether the kubelet can be given a `--config`.
    pub takes_config: bool,
}

/// An inventory has what is not skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Launch {
    pub os: Os,
    /// The mechanism, such as `systemd`.
    #[serde(skip)]
    pub launcher: &'static str,
    pub service: String,
    #[serde(skip)]
    pub binary: String,
    /// The arguments after the binary, as the kubelet receives them.
    #[serde(skip)]
    pub argv: Vec<Arg>,
    pub working_directory: String,
    /// In the order that they are read.
    #[serde(skip)]
    pub files: Vec<LaunchFile>,
    /// What looks as if it had an effect and has none.
    #[serde(skip)]
    pub notes: Vec<String>,
    pub script: Option<Script>,
    /// Where the kubelet's errors go, if that is a file.
    #[serde(skip)]
    pub log_file: Option<String>,
    pub container: Option<Container>,
    pub embedding: Option<Embedding>,
}

impl Launch {
    pub fn words(&self) -> Vec<String> {
        self.argv.iter().map(|arg| arg.text.clone()).collect()
    }

    pub fn hides(&self, flag: &str) -> bool {
        self.script.iter().flat_map(|script| &script.hidden).any(|hidden| hidden == flag)
    }

    /// As much of a process's command line as the files can be compared with.
    pub fn visible(&self, argv: &[String]) -> CommandLine {
        let mut line = CommandLine::parse(argv);
        line.flags.retain(|flag| !self.hides(&flag.name));
        line
    }

    /// Whether a process with these arguments could have been started this way.
    pub fn gives(&self, argv: &[String]) -> bool {
        match self.script {
            _ if self.embedding.is_some() => true,
            None => argv == self.words(),
            Some(_) => self.visible(argv).values() == CommandLine::parse(&self.argv).values(),
        }
    }

    /// The file that the kubelet means by `path`.
    pub fn locate(&self, path: &str) -> String {
        self.on_the_host(path).unwrap_or_else(|| format!("{IN_THE_CONTAINER}{path}"))
    }

    /// The file that a flag of `line` names.
    pub fn path_in(&self, line: &CommandLine, flag: &str) -> Option<String> {
        line.value(flag).filter(|path| !path.is_empty()).map(|path| self.locate(&path))
    }

    /// `None` where that file exists only in the kubelet's container.
    pub fn on_the_host(&self, path: &str) -> Option<String> {
        let path = self.os.locate(&self.working_directory, path);
        self.container.as_ref().map_or(Some(path.clone()), |container| container.on_the_host(&path))
    }

    pub fn built_in(&self) -> Option<&[(Path, Value)]> {
        self.embedding.as_ref()?.built_in.as_deref()
    }

    /// Whether `argv` is the whole of the kubelet's command line.
    pub fn is_whole(&self) -> bool {
        self.script.is_none() && self.built_in().is_none()
    }

    /// Whether the kubelet may get this flag unless its arguments say otherwise.
    pub fn assumes(&self, flag: &str) -> bool {
        flag == "cloud-provider" && self.assumed_provider().is_some()
    }

    fn assumed_provider(&self) -> Option<&str> {
        self.embedding.as_ref()?.provider.as_deref()
    }

    /// The cloud provider of a kubelet that was started this way, with this command line.
    pub fn provider(&self, line: &CommandLine) -> String {
        line.value("cloud-provider").or(self.assumed_provider().map(str::to_owned)).unwrap_or_default()
    }
}

/// One way of starting a kubelet. Its edits go to an overlay; only a transaction writes.
pub trait Launcher {
    /// What it looks for, for the message about a node that no launcher understands.
    fn looks_for(&self) -> &'static str;

    /// `None` if the node does not start its kubelet this way.
    fn observe(&self, files: &dyn Files) -> Result<Option<Launch>, Refusal>;

    /// Adds `word` anywhere from argv position `not_before` on. If it `supersedes` some words, it may
    /// take their place instead.
    fn add(
        &self,
        files: &mut Overlay,
        word: &str,
        not_before: usize,
        supersedes: Option<Range<usize>>,
    ) -> Result<(), Refusal>;

    /// Takes the word at `index` off the command line.
    fn remove(&self, files: &mut Overlay, index: usize) -> Result<(), Refusal>;

    /// Takes the words at these rising positions off the command line.
    fn remove_all(&self, files: &mut Overlay, indices: &[usize]) -> Result<(), Refusal> {
        indices.iter().rev().try_for_each(|index| self.remove(files, *index))
    }

    /// Takes out of the `original` files the copies that the node has made only because of what nodeconfig wrote.
    fn forget_copies(&self, _now: &dyn Files, _original: &mut Overlay) -> Result<(), Refusal> {
        Ok(())
    }

    /// Gives the kubelet's container the mounts at `target` that it has in the `original` files, and no others.
    fn put_mount_back(&self, _files: &mut Overlay, _original: &dyn Files, target: &str) -> Result<(), Refusal> {
        refuse!("{target}: this kubelet has no container to mount it in")
    }

    /// Gives the kubelet's container this mount, in place of any at the same target.
    fn mount(&self, _files: &mut Overlay, mount: &Mount) -> Result<(), Refusal> {
        refuse!("{}: this kubelet has no container to mount it in", mount.target)
    }
}

/// A service other than the kubelet, as its files define it.
pub struct Definition {
    pub command: Vec<String>,
    pub starts_at_boot: bool,
    pub source: Source,
}

/// A node's service manager, as far as its files go.
pub trait Supervisor {
    fn read(&self, files: &dyn Files, name: &str) -> Result<Option<Definition>, Refusal>;

    /// Writes a service of our own. `now` may hold one that we wrote before.
    fn define(&self, files: &mut Overlay, now: &dyn Files, name: &str, command: &[String]) -> Result<(), Refusal>;

    /// Makes a service start at boot.
    fn enable(&self, files: &mut Overlay, name: &str) -> Result<(), Refusal>;

    /// The service that `define` or `enable` would write this file for.
    fn service_of(&self, path: &str) -> Option<String>;

    /// Has the host take this step before the kubelet's `service` starts. Returns the unit of ours that takes it.
    fn prepare(&self, _files: &mut Overlay, _service: &str, _step: &HostStep) -> Result<Option<String>, Refusal> {
        refuse!("works only on Linux; select nodes by the label kubernetes.io/os")
    }

    /// Whether `prepare` writes this file, and then the unit that it defines, if any.
    fn step_of(&self, _path: &str) -> Option<Option<String>> {
        None
    }
}
