//! The half of a transaction that only reads: from a request to a plan. `plan` shows it and `apply`
//! and the agent carry it out, so they cannot disagree.

use std::cell::OnceCell;

use super::Terms;
use super::intent::{Intent, Request};
use super::journal::{Journal, PLANNER};
use crate::api::node_config::CloudProvider;
use crate::api::paths::HostPathType::{DirectoryOrCreate, FileOrCreate};
use crate::api::validate::is_object_name;
use crate::cloud::{self, Provider};
use crate::files::{Files, Reads, Snapshot};
use crate::host;
use crate::host::root::Disk;
use crate::inventory::Replica;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{self, Seen};
use crate::kubelet::launch::{Launch, Launcher};
use crate::kubelet::secrets::Secrets;
use crate::kubelet::settings::{self, PathSetting, Setting, cloud_provider};
use crate::kubelet::version::KubeletVersion;
use crate::mounts::Sights;
use crate::plan::services::{self, Companion, ServicePlan};
use crate::plan::{self, Edits, Input, Plan};
use crate::preflight::{self, Findings, Registration, Situation, View};
use crate::refusal::Refusal;
use crate::workloads::NodeRecord;

/// One view of a node's files.
pub struct Survey<'a> {
    files: Snapshot<'a>,
    journal: Journal,
    launcher: &'a dyn Launcher,
    pub launch: Launch,
    /// Set where the files give no launch, so that `launch` is the one without our changes.
    broken: Option<Refusal>,
    effective: OnceCell<Result<Effective, Refusal>>,
}

/// What is known of a node beyond its files.
#[derive(Clone, Copy, Default)]
pub struct Given<'a> {
    pub version: Option<&'a KubeletVersion>,
    pub node_name: Option<&'a str>,
    pub hostname: Option<&'a str>,
    /// What was seen of the running kubelet. Settings that it has by default are not worth a restart.
    pub seen: Option<&'a Seen>,
    pub node: Option<&'a NodeRecord>,
    pub sights: Option<&'a Sights>,
}

/// The files that a preflight can read.
#[derive(Clone, Copy)]
pub(super) enum NodeFiles<'a> {
    Whole(&'a dyn Files),
    /// Only the kubelet's own, so the absence of another says nothing.
    Inventory(&'a dyn Files),
}

pub struct Prepared {
    /// With the services' writes and files among the kubelet's.
    pub plan: Plan,
    pub services: ServicePlan,
    /// The `--cloud-provider` that the kubelet has now.
    pub provider: String,
    /// What the files gave before the plan, unless they were broken.
    pub current: Option<Effective>,
    pub secrets: Secrets,
    /// What the plan rests on.
    pub reads: Reads,
    pub(super) journal: Journal,
    pub intent: Intent,
    /// What the running kubelet must be seen to have.
    pub(super) asked: Vec<Setting>,
    /// What it must be seen to have of the host's files.
    pub paths: Vec<PathSetting>,
    /// The services that must be seen to run.
    pub(super) companions: Vec<Companion>,
    /// As in `Findings`.
    pub(super) doubt: Option<Refusal>,
    /// As the kubelet chooses it, where nobody has said.
    pub(super) node_name: Option<String>,
}

impl<'a> Survey<'a> {
    pub fn take(disk: &'a impl Disk) -> Result<Self, Refusal> {
        let (files, journal) = (Snapshot::new(disk), Journal::read(disk)?);
        let found = host::detect(&files);
        let broken = found.as_ref().err().cloned();
        let (launcher, launch) = found.or_else(|fault| {
            let original = plan::without_our_files(&files, &journal.files);
            original.and_then(|original| host::detect(&original)).map_err(|_| fault)
        })?;
        Ok(Self { files, journal, launcher, launch, broken, effective: OnceCell::new() })
    }

    pub(super) fn of_replica(replica: &'a Replica, intent: Intent) -> Self {
        let (files, journal) =
            (Snapshot::new(replica), Journal { intent, files: replica.owned(), ..Journal::default() });
        Self { files, journal, launcher: replica, launch: replica.launch(), broken: None, effective: OnceCell::new() }
    }

    /// What the files give without nodeconfig.
    pub fn original(&self, version: Option<&KubeletVersion>) -> Result<Effective, Refusal> {
        if self.journal.files.is_empty() {
            return self.effective(version);
        }
        let files = plan::without_our_changes(&self.files, self.launcher, version, &self.journal.files)?;
        Effective::read(&files, self.launcher.observe(&files)?.unwrap_or_default(), version)
    }

    pub fn intent(&self) -> &Intent {
        &self.journal.intent
    }

    pub fn into_reads(self) -> Reads {
        self.files.into_reads()
    }

    /// It is worked out once, for the first `version` given.
    pub fn effective(&self, version: Option<&KubeletVersion>) -> Result<Effective, Refusal> {
        self.broken.clone().map_or(Ok(()), Err)?;
        self.effective.get_or_init(|| Effective::read(&self.files, self.launch.clone(), version)).clone()
    }

    /// The files that nodeconfig has created or edited.
    pub fn owned(&self) -> Vec<String> {
        self.journal.files.keys().cloned().collect()
    }

    pub fn has_paths(&self) -> bool {
        !settings::paths(&self.journal.intent.settings()).is_empty()
    }

    pub fn is_mid_change(&self) -> bool {
        self.journal.transaction.is_some()
    }

    pub fn prepare(self, request: &Request, given: Given) -> Result<Prepared, Refusal> {
        let Given { version, seen, .. } = given;
        host::require_changeable(&self.files)?;
        let (asked_services, mut asked): (Vec<_>, Vec<_>) =
            request.settings().into_iter().partition(|it| it.service().is_some());
        let Findings { mut warnings, doubt, .. } = preflight::on_their_own(&asked, version.into())?;
        asked.retain(|setting| setting.path().is_none());
        if version.is_none() && !asked.is_empty() {
            warnings.push(
                "the kubelet's version is unknown, so version checks were skipped; pass --kubelet-version".into(),
            );
        }
        let current = self.effective(version).ok();
        let running = seen.map(|seen| &seen.command_line).or(current.as_ref().map(|current| &current.command_line));
        let provider = running.map(|line| self.launch.provider(line)).unwrap_or_default();
        let pins = |to: &CloudProvider| match (Provider::named(&provider), &current, given.node) {
            (Some(from), Some(files), Some(node)) => {
                cloud::pins(from, to.mode, files, node, given.hostname.unwrap_or_default(), version.map(|it| it.minor))
            }
            _ => Vec::new(),
        };
        let supervisor = host::supervisor(self.files.os());
        let owned = self.journal.files.clone().into_iter();
        let (owned_services, owned): (Edits, Edits) =
            owned.partition(|(path, edit)| services::is_for_a_service(supervisor, path, edit));
        let node_name = self.node_name(given, current.as_ref());
        let companion =
            |setting: &Setting| Some(Companion::new(setting.service()?, self.files.os(), node_name.as_deref()));
        let is_defined = |it: Companion| {
            supervisor
                .read(&self.files, &it.name)
                .ok()
                .flatten()
                .is_some_and(|found| it.is_run_by(&found.command, self.files.os()))
        };
        let holds = |setting: &Setting| match companion(setting) {
            Some(companion) => companion.map_or(true, is_defined),
            None => current.as_ref().is_none_or(|current| current.has(setting)),
        };
        let (intent, mut settings) = self.journal.intent.after(request, holds, pins);
        let companions = settings.iter().filter_map(companion).collect::<Result<Vec<_>, _>>()?;
        let services = services::plan(&self.files, supervisor, &owned_services, &companions)?;
        let companions = asked_services.iter().filter_map(companion).collect::<Result<_, _>>()?;
        settings.retain(|setting| setting.service().is_none() && !self.sees_without_a_mount(setting, given.sights));
        if let Some((seen, current)) = seen.zip(current.as_ref())
            && settings.iter().all(|setting| current.has(setting) || seen.has_by_default(setting, current))
        {
            settings.retain(|setting| current.has(setting));
        }
        let mut plan = plan::plan(&Input {
            files: &self.files,
            launcher: self.launcher,
            supervisor,
            version,
            current: current.as_ref(),
            owned: &owned,
            settings: &settings,
        })?;
        plan.warnings.splice(..0, warnings);
        plan.warnings.extend(cloud::losses(&plan.base, &plan.target, given.node));
        plan.warnings.extend(host::owners::cautions(&self.files, &plan));
        plan.writes.extend(services.writes.clone());
        plan.owned.extend(services.owned.clone());
        let secrets = Secrets::of(&asked, current.iter().chain([&plan.target]));
        Ok(Prepared {
            plan,
            services,
            provider,
            companions,
            current,
            secrets,
            reads: self.files.into_reads(),
            journal: self.journal,
            intent,
            asked,
            paths: request.paths(),
            doubt,
            node_name,
        })
    }

    /// A runtime gives its containers a few devices, and links lead into mounts. That is not worth a restart.
    fn sees_without_a_mount(&self, setting: &Setting, sights: Option<&Sights>) -> bool {
        let Setting::Path(path @ PathSetting::Host(entry)) = setting else { return false };
        !matches!(entry.r#type, DirectoryOrCreate | FileOrCreate)
            && self.launch.on_the_host(&entry.path).as_ref() != Some(&entry.path)
            && sights.is_some_and(|sights| sights.prove(path).is_ok())
    }

    /// As the kubelet chooses it, where nobody has said.
    fn node_name(&self, given: Given, files: Option<&Effective>) -> Option<String> {
        let overridden = || files?.command_line.value("hostname-override").filter(|name| !name.is_empty());
        let host = || given.hostname.map(str::to_owned).or_else(|| self.files.read_text("/etc/hostname").ok()?);
        let name = given.node_name.map(str::to_owned).or_else(overridden).or_else(host)?;
        Some(name.trim().to_lowercase()).filter(|name| is_object_name(name))
    }
}

impl Prepared {
    pub fn for_tree(disk: &impl Disk, request: &Request, terms: &Terms, given: Given) -> Result<Self, Refusal> {
        let mut this = Survey::take(disk)?.prepare(request, given)?;
        host::owners::check(disk, &this.plan, None)?;
        this.require_nothing_hidden(disk, None)?;
        this.doubt.clone().map_or(Ok(()), Err)?;
        this.preflight(NodeFiles::Whole(disk), given.version, None, Registration::NotInUse, terms)?;
        Ok(this)
    }

    /// Returns what the kubelet has, and what it would have.
    pub(super) fn preflight(
        &mut self,
        seen_files: NodeFiles,
        version: Option<&KubeletVersion>,
        seen: Option<&Seen>,
        registration: Registration,
        terms: &Terms,
    ) -> Result<(View, View), Refusal> {
        if let Some(wanted) = cloud_provider(&self.asked) {
            let node = if let Registration::Known(node) = registration { Some(node) } else { None };
            cloud::check(wanted, &self.provider, node, !matches!(registration, Registration::NotInUse))?;
        }
        let (minor, current) = (version.map(|version| version.minor), self.current.as_ref().unwrap_or(&self.plan.base));
        let unloaded = seen.map(|seen| evidence::differences(current, seen)).unwrap_or_default();
        let (before, after) = (View::of(current, minor).running(&unloaded), View::of(&self.plan.target, minor));
        let launch = &self.plan.target.launch;
        let (NodeFiles::Whole(files) | NodeFiles::Inventory(files)) = seen_files;
        let situation = Situation { before: &before, after: &after, asked: &self.asked, files, launch, registration };
        let mut warnings = preflight::merged(&self.plan.base, &situation, &terms.allow_unsafe)?;
        if matches!(seen_files, NodeFiles::Whole(_)) {
            warnings.extend(preflight::dependencies(&situation, &self.paths)?);
        }
        self.plan.warnings.extend(warnings);
        Ok((before, after))
    }

    /// Whether a companion or a unit of this name is to exist afterwards.
    pub fn declares(&self, service: &str) -> bool {
        self.services.declared.contains(service) || self.plan.units.iter().any(|(_, unit)| unit == service)
    }

    /// What may come of it that a rollback does not undo.
    pub fn irreversible(&self) -> Vec<String> {
        cloud::irreversible(&self.provider, &self.plan.target.cloud_provider())
    }

    /// Whether carrying it out would write anything, if only the journal.
    pub(super) fn writes_anything(&self) -> bool {
        !self.plan.writes.is_empty()
            || self.plan.owned != self.journal.files
            || !self.plan.owned.is_empty() && (self.intent != self.journal.intent || self.journal.planner != PLANNER)
    }

    /// Whether the files are just as an earlier release wrote them for these same settings. What the plan would change
    /// is then due to an upgrade of nodeconfig, and is no drift.
    pub fn finds_an_earlier_plan(&self, disk: &impl Disk) -> bool {
        let Journal { files, intent, planner, .. } = &self.journal;
        let is_untouched = files.iter().all(|(path, edit)| disk.read(path).is_ok_and(|now| now == edit.after));
        *planner < PLANNER && !files.is_empty() && intent.declared == self.intent.declared && is_untouched
    }
}
