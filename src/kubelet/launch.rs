//! How a node starts its kubelet, whatever the mechanism.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::container::Container;
use super::drop_ins::Managed;
use super::flags::CommandLine;
use super::values::Path;
use crate::files::Os;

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

/// The files that the node writes anew before its kubelet starts, so that no edit to them would last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rewritten {
    /// The program or unit that writes them.
    pub by: String,
    pub paths: Vec<String>,
    /// Whether it gives a node the same values each time, so that a copy of one stays true.
    pub is_steady: bool,
    /// Where it has the kubelet look for drop-ins, when it has any of its own.
    pub drop_in_directory: Option<String>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewritten: Option<Rewritten>,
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

    pub fn rewrites(&self, path: &str) -> bool {
        self.rewritten.iter().flat_map(|rewritten| &rewritten.paths).any(|it| it == path)
    }

    pub fn built_in(&self) -> Option<&[(Path, Value)]> {
        self.embedding.as_ref()?.built_in.as_deref()
    }

    /// Whether `argv` is the whole of the kubelet's command line.
    pub fn is_whole(&self) -> bool {
        self.script.is_none() && self.built_in().is_none() && self.embedding.as_ref().is_none_or(|it| !it.has_child)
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
