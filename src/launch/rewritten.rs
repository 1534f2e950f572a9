//! Finds the files that a node writes anew before its kubelet starts, in which no edit would last.

use super::shell;
use super::systemd::Command;
use crate::files::Files;
use crate::kubelet::flags::CommandLine;
use crate::kubelet::launch::{Launch, Rewritten};

/// A program that writes the kubelet's unit, environment and config at each boot.
struct Bootstrapper {
    name: &'static str,
    /// The variable that it puts the arguments in, and that variable's file.
    arguments: (&'static str, &'static str),
    /// Its own place for the kubelet's drop-ins, and the one that it writes there.
    drop_ins: Option<(&'static str, &'static str)>,
}

const BOOTSTRAPPERS: [Bootstrapper; 2] = [
    Bootstrapper {
        name: "nodeadm",
        arguments: ("NODEADM_KUBELET_ARGS", "/etc/eks/kubelet/environment"),
        drop_ins: Some(("/etc/kubernetes/kubelet/config.json.d", "40-nodeadm.conf")),
    },
    Bootstrapper { name: "kOps's nodeup", arguments: ("DAEMON_ARGS", "/etc/sysconfig/kubelet"), drop_ins: None },
];

/// Those that the unit's own scripts write: the `written` ones, and those of `ExecStartPre=`.
pub fn at_each_start(files: &dyn Files, command: &Command, written: impl Iterator<Item = String>) -> Option<Rewritten> {
    let earlier = command.earlier(files).into_iter().flat_map(|command| shell::written_by(files, &command));
    let paths: Vec<String> =
        written.chain(earlier).filter(|path| !path.contains(shell::UNKNOWN) && !path.starts_with("/dev/")).collect();
    (!paths.is_empty()).then(|| Rewritten { by: command.service.name.clone(), paths, ..Rewritten::default() })
}

pub fn with_those_of_a_boot(command: &Command, mut launch: Launch) -> Launch {
    let has_its_file = |it: &&Bootstrapper| launch.files.iter().any(|file| file.path == it.arguments.1);
    let is_used = |it: &&Bootstrapper| command.variables().any(|(_, name)| name == it.arguments.0);
    let Some(found) = BOOTSTRAPPERS.iter().filter(has_its_file).find(is_used) else { return launch };
    // Its own --config, whichever one nodeconfig has given since.
    let line = CommandLine::parse(&launch.argv);
    let config = line.named("config").next().map(|flag| launch.locate(&flag.value));
    let unit = launch.files.first().map(|file| file.path.clone());
    let drop_in = found.drop_ins.map(|(directory, name)| format!("{directory}/{name}"));
    let mut paths = launch.rewritten.take().map(|own| own.paths).unwrap_or_default();
    paths.extend([Some(found.arguments.1.to_owned()), config, unit, drop_in].into_iter().flatten());
    let drop_in_directory = found.drop_ins.map(|(directory, _)| directory.to_owned());
    let rewritten = Rewritten { by: found.name.to_owned(), paths, is_steady: true, drop_in_directory };
    Launch { rewritten: Some(rewritten), ..launch }
}
