//! From declared services to the files that define them. One that somebody else made is never changed.

use std::collections::BTreeSet;

use super::{Edit, Edits, edits_between, without_our_files};
use crate::api::service::{Download, Service};
use crate::files::{self, BY_CHECKSUM, Files, Os, Overlay};
use crate::kubelet::launch::Supervisor;
use crate::refusal::{Refusal, refusal, refuse};

const NODE_NAME: &str = "$(NODE_NAME)";

/// A service as this node is to run it.
#[derive(Clone, Debug, PartialEq)]
pub struct Companion {
    pub name: String,
    pub command: Vec<String>,
    /// The file that the command's first word names.
    pub program: String,
    pub download: Option<Download>,
}

impl Companion {
    pub fn new(service: &Service, os: Os, node_name: Option<&str>) -> Result<Self, Refusal> {
        let (name, program) = (service.name.clone(), service.command.first().cloned().unwrap_or_default());
        if program.starts_with('/') != (os == Os::Linux) {
            refuse!("services.{name}: {program} is no path on {os:?}; select nodes by the label kubernetes.io/os");
        }
        let expand = |word: &String| {
            let parts = word.split("$$(NODE_NAME)").map(|part| match part.contains(NODE_NAME) {
                true => node_name.map(|node| part.replace(NODE_NAME, node)),
                false => Some(part.to_owned()),
            });
            Some(parts.collect::<Option<Vec<_>>>()?.join(NODE_NAME))
        };
        let command = [Some(program.clone())].into_iter().chain(service.command.iter().skip(1).map(expand));
        let command = command.collect::<Option<_>>();
        let command =
            command.ok_or_else(|| refusal!("services.{name}: the node's name is unknown; pass --node-name"))?;
        let download = service.download.clone().map(|it| Download { sha256: it.sha256.to_lowercase(), ..it });
        Ok(Self { name, command, program: os.locate("/", &program), download })
    }

    /// Whether a service with this command is this one.
    pub fn is_run_by(&self, command: &[String], os: Os) -> bool {
        let is_program = |word: &String| match os {
            Os::Linux => *word == self.program,
            Os::Windows => os.locate("/", word).eq_ignore_ascii_case(&self.program),
        };
        command.first().is_some_and(is_program) && command.get(1..) == self.command.get(1..)
    }

    pub fn program_by_checksum(&self, files: &dyn Files) -> Result<String, Refusal> {
        files.resolve(&format!("{BY_CHECKSUM}{}", self.program))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ServicePlan {
    pub writes: Edits,
    pub owned: Edits,
    pub declared: BTreeSet<String>,
    /// The services that the writes concern, with those that they remove.
    pub touched: BTreeSet<String>,
    /// What must be fetched before the writes.
    pub downloads: Vec<(String, Download)>,
}

/// Whether an edit of ours is for a service, and not for the kubelet.
pub fn is_for_a_service(supervisor: &dyn Supervisor, path: &str, edit: &Edit) -> bool {
    edit.before.is_none() && (path.starts_with(BY_CHECKSUM) || supervisor.service_of(path).is_some())
}

pub fn plan(
    files: &dyn Files,
    supervisor: &dyn Supervisor,
    owned: &Edits,
    companions: &[Companion],
) -> Result<ServicePlan, Refusal> {
    let original = without_our_files(files, owned)?;
    let mut wanted = original.clone();
    for companion in companions {
        place(&mut wanted, files, supervisor, companion)
            .map_err(|fault| refusal!("services.{}: {fault}", companion.name))?;
    }
    let paths = wanted.edits().keys().collect();
    let writes = edits_between(files, &wanted, &paths)?;
    let mut touched: BTreeSet<String> = writes.keys().filter_map(|path| supervisor.service_of(path)).collect();
    // Somebody else's service is not ours to stop just because we make it start at boot, or no longer do.
    touched.retain(|name| !matches!(supervisor.read(&original, name), Ok(Some(_))));
    let mut downloads = Vec::new();
    for companion in companions {
        if let Some(edit) = writes.get(&companion.program_by_checksum(files)?) {
            touched.insert(companion.name.clone());
            let download = companion.download.clone().filter(|_| edit.after.is_some());
            downloads.extend(download.map(|download| (companion.name.clone(), download)));
        }
    }
    let declared = companions.iter().map(|companion| companion.name.clone()).collect();
    Ok(ServicePlan { declared, owned: edits_between(&original, &wanted, &paths)?, writes, touched, downloads })
}

fn place(files: &mut Overlay, now: &dyn Files, supervisor: &dyn Supervisor, it: &Companion) -> Result<(), Refusal> {
    let is_new = supervisor.read(files, &it.name)?.is_none();
    if is_new {
        supervisor.define(files, now, &it.name, &it.command)?;
    }
    let found = supervisor.read(files, &it.name)?.ok_or_else(|| refusal!("its definition cannot be read back"))?;
    match (it.is_run_by(&found.command, files.os()), is_new) {
        (true, _) => {}
        (false, true) => {
            refuse!("{} gives it another command than the one declared; remove what overrides it", found.source)
        }
        (false, false) => refuse!(
            "the node has a service of that name with another command, in {}, and nodeconfig did not create it; \
             declare that command, choose another name, or remove that service",
            found.source
        ),
    }
    if !found.starts_at_boot {
        supervisor.enable(files, &it.name)?;
    }
    let Some(download) = &it.download else { return Ok(()) };
    let (path, program) = (it.program_by_checksum(files)?, files.os().native(&it.program));
    match files.read(&path)? {
        Some(checksum) if checksum == download.sha256.as_bytes() => Ok(()),
        Some(_) => refuse!(
            "{program} has another checksum, and nodeconfig did not put it there; choose another path, or remove it"
        ),
        None if !files::may_edit(files, &it.program)? => {
            refuse!(
                "{program} is in a directory that nodeconfig never writes to; choose another, such as /opt or C:\\k"
            )
        }
        None => files.write(&path, download.sha256.clone()),
    }
}
