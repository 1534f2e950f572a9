//! Finds the unit that starts the kubelet, whatever it is called. On a live node that is the one which owns the running
//! kubelet. Otherwise it is told by what it runs.

use std::collections::BTreeSet;

use super::line::Line;
use super::programs::{self, RUNTIMES};
use super::run_line::Run;
use super::systemd::{Command, UNIT_DIRECTORIES};
use super::{args_file, bundle, k0s};
use crate::error::{Result, refuse};
use crate::files::Files;

/// A unit of such a name is the kubelet's even if it cannot be read, so that the fault is what is reported.
const USUAL: [&str; 9] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "snap.microk8s.daemon-kubelite.service",
    "snap.microk8s.daemon-kubelet.service",
    "origin-node.service",
    "atomic-openshift-node.service",
];
/// A kubelet may be in the cgroup of such a service, which has not started it.
const KEEPERS: [&str; 6] = ["containerd", "cri-o", "crio", "docker", "podman", "ssh"];
const OWN: &str = "/etc/systemd/system";

/// The `ExecStart=` of that unit. Packages install units that a node does not use, so one that is enabled comes first.
pub fn find(files: &dyn Files) -> Result<Option<Command>> {
    let owners = files.kubelet_owners();
    for owner in &owners {
        match Command::read(files, owner) {
            found if USUAL.contains(&owner.as_str()) && !matches!(found, Ok(None)) => return found,
            Ok(Some(command)) if starts_a_kubelet(files, &command) => return Ok(Some(command)),
            _ => {}
        }
    }
    // It starts the kubelet in a way that no launcher knows. No other unit's files would be that kubelet's.
    if let Some(owner) = owners.first().filter(|owner| !KEEPERS.iter().any(|name| owner.contains(name)))
        && let Some(command) = Command::read(files, owner)?
    {
        return Ok(Some(command));
    }
    let first_of = |names: &mut dyn Iterator<Item = &str>| {
        names.map(|name| Command::read(files, name)).find_map(Result::transpose).transpose()
    };
    let is_wanted = |unit: &&str| listed(files, &format!("{OWN}/multi-user.target.wants"), unit).any(|it| it == *unit);
    if let Some(command) = first_of(&mut USUAL.into_iter().filter(is_wanted))? {
        return Ok(Some(command));
    }
    let targets = listed(files, OWN, ".wants").chain(listed(files, OWN, ".requires"));
    let enabled = targets.flat_map(|target| listed(files, &format!("{OWN}/{target}"), ".service")).collect();
    if let Some(command) = the_one_among(files, enabled)? {
        return Ok(Some(command));
    }
    if let Some(command) = first_of(&mut USUAL.into_iter())? {
        return Ok(Some(command));
    }
    let all = UNIT_DIRECTORIES.into_iter().flat_map(|directory| listed(files, directory, ".service")).collect();
    the_one_among(files, all)
}

fn listed(files: &dyn Files, directory: &str, ending: &str) -> impl Iterator<Item = String> + use<> {
    files.list_ending(directory, ending).unwrap_or_default().into_iter()
}

fn the_one_among(files: &dyn Files, names: BTreeSet<String>) -> Result<Option<Command>> {
    let commands = names.iter().filter(|name| !name.ends_with("@.service") && may_start_one(files, name));
    let commands = commands.filter_map(|name| Command::read(files, name).ok()?);
    let mut found: Vec<Command> = commands.filter(|command| starts_a_kubelet(files, command)).collect();
    found.sort_by(|a, b| a.service.name.cmp(&b.service.name));
    found.dedup_by(|a, b| a.service.name == b.service.name);
    if let [first, second, ..] = &found[..] {
        let (first, second) = (&first.service.name, &second.service.name);
        refuse!("both {first} and {second} start a kubelet; enable only the one that this node uses");
    }
    Ok(found.pop())
}

/// Spares the hundreds of units that packages bring a full reading.
fn may_start_one(files: &dyn Files, name: &str) -> bool {
    let read = |directory: &str| files.read_text(&format!("{directory}/{name}")).ok().flatten();
    let hints = |text: &str| ["kube", "k8s", "k3s", "k0s", "rke2", "openshift"].iter().any(|hint| text.contains(hint));
    hints(name)
        || UNIT_DIRECTORIES.into_iter().filter_map(|it| Some((it, read(it)?))).any(|(directory, text)| {
            directory == OWN && files.resolve(&format!("{OWN}/{name}")).is_ok_and(|it| it.starts_with(OWN))
                || hints(&text)
        })
}

fn starts_a_kubelet(files: &dyn Files, command: &Command) -> bool {
    let Ok(line) = Line::of(files, command.clone()) else { return false };
    match line.name() {
        "k0s" => k0s::has_a_worker(&line),
        name if RUNTIMES.contains(&name) => bundle::runs_a_kubelet(files, &line),
        _ if programs::find_starter(&[vec![line.program.clone()], line.argv()].concat()).is_some() => true,
        _ => args_file::is_a_kubelets(&line) || Run::find(files, &line).is_some_and(|run| run.names_a_kubelet()),
    }
}
