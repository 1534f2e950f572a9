//! Services beside the kubelet. One that somebody else made is never changed.

use std::collections::BTreeSet;

use super::check::{Deadline, FileCheck, Subject};
use super::step::Unit;
use super::undo::without_our_files;
use super::{Edit, Edits, Input, Kind, Need, Plan, edit};
use crate::api::service::{Download, Service};
use crate::api::state::SettingEvidence;
use crate::error::{Result, refusal, refuse};
use crate::files::{self, BY_CHECKSUM, Files, Os, Overlay};
use crate::kubelet::process::Process;
use crate::kubelet::settings::Setting;
use crate::launch;
use crate::launch::Supervisor;

const NODE_NAME: &str = "$(NODE_NAME)";
/// Under this prefix, a program's path resolves to another if the node lets no download be written and run there.
const RUNNABLE: &str = "/.runnable";
/// SELinux lets systemd start only a program that is labelled as one, and lets this one start any.
pub const ENV: &str = "/usr/bin/env";

/// The program, if `path` asks where it can run.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has noexec mounts"))]
pub fn wants_to_run(path: &str) -> Option<&str> {
    path.strip_prefix(RUNNABLE).filter(|program| program.starts_with('/'))
}

/// Files that know of no mounts leave it where it is.
fn runnable(files: &dyn Files, program: &str) -> Result<String> {
    if !files::may_edit(files, program)? {
        return Ok(program.to_owned());
    }
    let place = files.resolve(&format!("{RUNNABLE}{}", files::clean(program)))?;
    Ok(if files::is_within(RUNNABLE, &place) { program.to_owned() } else { place })
}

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
    pub fn new(service: &Service, files: &dyn Files, node_name: Option<&str>) -> Result<Self> {
        let (name, os) = (service.name.clone(), files.os());
        let mut program = service.command.first().cloned().unwrap_or_default();
        if program.starts_with('/') != (os == Os::Linux) {
            refuse!("services.{name}: {program} is no path on {os:?}; select nodes by the label kubernetes.io/os");
        }
        if service.download.is_some() && os == Os::Linux {
            program = runnable(files, &program).map_err(|fault| fault.about(format!("services.{name}")))?;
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
        let is_it = |words: &[String]| words.first().is_some_and(is_program) && words.get(1..) == self.command.get(1..);
        is_it(command) || command.split_first().is_some_and(|(first, rest)| first == ENV && is_it(rest))
    }

    /// A download has the label that the policy gives its path, which need not be a program's.
    fn command_to_define(&self, files: &dyn Files) -> Vec<String> {
        let has_selinux = || files.mode("/sys/fs/selinux/enforce").is_some();
        // `env` would take such a path for a variable.
        let is_wrapped = self.download.is_some() && !self.program.contains('=') && has_selinux();
        is_wrapped.then(|| ENV.to_owned()).into_iter().chain(self.command.iter().cloned()).collect()
    }

    fn program_by_checksum(&self, files: &dyn Files) -> Result<String> {
        files.resolve(&crate::files::by_checksum(&self.program))
    }

    pub fn setting_name(&self) -> String {
        format!("services.{}", self.name)
    }

    /// What shows that the service's `process` is this one, or how it is not.
    pub fn prove(&self, process: Option<&Process>, files: &dyn Files) -> Result<SettingEvidence, String> {
        let (name, arguments) = (self.setting_name(), self.command.get(1..).unwrap_or_default());
        let Some(process) = process else { return Err(format!("{name}: is not running")) };
        // A script shows its interpreter's command line, and some programs rewrite their own.
        let shows_command = self.is_run_by(&[std::slice::from_ref(&process.program), arguments].concat(), files.os());
        if shows_command && process.argv != arguments {
            return Err(format!("{name}: runs with other arguments"));
        }
        if self.download.is_some() && files.changed_at(&self.program).is_some_and(|at| at > process.started) {
            return Err(format!("{name}: started before its program last changed"));
        }
        let evidence = ["process"].into_iter().chain(shows_command.then_some("commandLine"));
        Ok(SettingEvidence { name, evidence: evidence.map(str::to_owned).collect() })
    }
}

pub struct Services;

impl Kind for Services {
    fn has(&self, setting: &Setting) -> bool {
        setting.service().is_some()
    }

    fn owns(&self, os: Os, path: &str, edit: &Edit) -> bool {
        edit.before.is_none() && (path.starts_with(BY_CHECKSUM) || launch::supervisor(os).service_of(path).is_some())
    }

    fn holds(&self, setting: &Setting, files: &dyn Files, node_name: Option<&str>) -> bool {
        let Some(Ok(it)) = setting.service().map(|it| Companion::new(it, files, node_name)) else { return true };
        let defined = launch::supervisor(files.os()).read(files, &it.name).ok().flatten();
        defined.is_some_and(|found| it.is_run_by(&found.command, files.os()))
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        let [wanted, asked] = [&input.wanted, &input.asked].map(|settings| {
            let companion = |it| Companion::new(it, input.files, plan.kubelet.node_name.as_deref());
            settings.iter().filter_map(Setting::service).map(companion).collect::<Result<Vec<_>, _>>()
        });
        let (wanted, live) = (wanted?, input.facts.live());
        let mut to_stop = Vec::from_iter(define(input.files, &input.owned, &wanted, plan)?);
        to_stop.iter().for_each(|name| plan.require(Need::Change, format!("services.{name}: its files are to change")));
        if let Some(live) = live {
            for service in asked? {
                let process = live.services.get(&service.name).filter(|_| !to_stop.contains(&service.name));
                if let Err(cause) = service.prove(process, input.files)
                    && !to_stop.contains(&service.name)
                {
                    to_stop.push(service.name.clone());
                    plan.require(Need::Change, cause);
                }
                expect(service, process, input, plan)?;
            }
        }
        for name in to_stop {
            let was_running = live.is_some_and(|it| it.services.contains_key(&name));
            plan.cycle(Unit::service(&name), was_running, wanted.iter().any(|it| it.name == name));
        }
        Ok(())
    }
}

/// Adds the service's checks, and its evidence if the node needs no change.
fn expect(service: Companion, process: Option<&Process>, input: &Input, plan: &mut Plan) -> Result<()> {
    let files = input.files;
    let (name, path) = (service.setting_name(), service.program_by_checksum(files)?);
    let program = files.os().native(&service.program);
    let is_brought = service.download.is_some() || input.layer.provides(files, &service.program);
    if !is_brought && files.changed_at(&service.program).is_none() {
        refuse!("{name}: {program} is not on the node; put it there, or add download");
    }
    let checksum = service.download.as_ref().map(|download| FileCheck {
        path,
        words: Some(download.sha256.clone()),
        fault: format!("{name}: {program} has another checksum"),
        evidence: Some(SettingEvidence { name, evidence: vec!["checksum".to_owned()] }),
    });
    if let Some(proof) = &mut plan.proof {
        let evidence = service.prove(process, files).ok().into_iter();
        evidence.chain(checksum.clone().and_then(|file| file.evidence)).for_each(|found| proof.add(found));
        proof.services.extend(process.cloned());
    }
    plan.check(Subject::Service { service, before: process.cloned() }, Deadline::Now);
    checksum.into_iter().for_each(|file| plan.check(Subject::File(file), Deadline::Now));
    Ok(())
}

/// Adds the writes and the downloads. Returns the services that they concern, with those that they remove.
fn define(files: &dyn Files, owned: &Edits, all: &[Companion], plan: &mut Plan) -> Result<BTreeSet<String>> {
    let (supervisor, original) = (launch::supervisor(files.os()), without_our_files(files, owned)?);
    let mut wanted = original.clone();
    for service in all {
        place(&mut wanted, files, supervisor, service).map_err(|fault| fault.about(service.setting_name()))?;
    }
    let paths = wanted.edits().keys().collect();
    let writes = edit::between(files, &wanted, &paths)?;
    let mut touched: BTreeSet<String> = writes.keys().filter_map(|path| supervisor.service_of(path)).collect();
    // Somebody else's service is not ours to stop just because we make it start at boot, or no longer do.
    touched.retain(|name| !matches!(supervisor.read(&original, name), Ok(Some(_))));
    for service in all {
        if let Some(edit) = writes.get(&service.program_by_checksum(files)?) {
            touched.insert(service.name.clone());
            let download = service.download.clone().filter(|_| edit.after.is_some());
            plan.downloads.extend(download.map(|download| (service.setting_name(), download)));
        }
    }
    plan.write(writes, edit::between(&original, &wanted, &paths)?, false);
    Ok(touched)
}

fn place(files: &mut Overlay, now: &dyn Files, supervisor: &dyn Supervisor, it: &Companion) -> Result<()> {
    let is_new = supervisor.read(files, &it.name)?.is_none();
    if is_new {
        supervisor.define(files, now, &it.name, &it.command_to_define(now))?;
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
