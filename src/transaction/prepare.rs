//! The half of a transaction that only reads: from a request to a plan. `plan` shows it and `apply`
//! and the agent carry it out, so they cannot disagree.

use std::cell::OnceCell;

use super::Terms;
use super::intent::{Intent, Request};
use super::journal::Journal;
use crate::files::{Files, Reads, Snapshot};
use crate::host;
use crate::host::root::Disk;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::{self, Seen};
use crate::kubelet::launch::{Launch, Launcher};
use crate::kubelet::secrets::Secrets;
use crate::kubelet::settings::Setting;
use crate::kubelet::version::KubeletVersion;
use crate::plan::{self, Input, Plan};
use crate::preflight::{self, Findings, Registration, Situation, View};
use crate::refusal::Refusal;

/// One view of a node's files.
pub struct Survey<'a> {
    files: Snapshot<'a>,
    journal: Journal,
    launcher: &'static dyn Launcher,
    pub launch: Launch,
    /// Set where the files give no launch, so that `launch` is the one without our changes.
    broken: Option<Refusal>,
    effective: OnceCell<Result<Effective, Refusal>>,
}

pub struct Prepared {
    pub plan: Plan,
    /// What the files gave before the plan, unless they were broken.
    pub current: Option<Effective>,
    pub secrets: Secrets,
    /// What the plan rests on.
    pub reads: Reads,
    pub(super) journal: Journal,
    pub(super) intent: Intent,
    /// What the running kubelet must be seen to have.
    pub(super) asked: Vec<Setting>,
    /// As in `Findings`.
    pub(super) doubt: Option<Refusal>,
    pub(super) unjudged: bool,
}

impl<'a> Survey<'a> {
    pub fn take(disk: &'a impl Disk) -> Result<Self, Refusal> {
        let (files, journal) = (Snapshot::new(disk), Journal::read(disk)?);
        let found = host::detect(&files);
        let broken = found.as_ref().err().cloned();
        let (launcher, launch) = found.or_else(|fault| {
            let original = plan::without_our_changes(&files, &journal.files);
            original.and_then(|original| host::detect(&original)).map_err(|_| fault)
        })?;
        Ok(Self { files, journal, launcher, launch, broken, effective: OnceCell::new() })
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

    pub fn is_mid_change(&self) -> bool {
        self.journal.transaction.is_some()
    }

    /// With what was `seen` of the running kubelet, settings that it has by default are not worth a restart.
    pub fn prepare(
        self,
        request: &Request,
        version: Option<&KubeletVersion>,
        seen: Option<&Seen>,
    ) -> Result<Prepared, Refusal> {
        host::require_changeable(&self.files)?;
        let asked = request.settings();
        let Findings { mut warnings, doubt, unjudged } = preflight::on_their_own(&asked, version.into())?;
        if version.is_none() && !asked.is_empty() {
            warnings.push(
                "the kubelet's version is unknown, so version checks were skipped; pass --kubelet-version".into(),
            );
        }
        let current = self.effective(version).ok();
        let holds = |setting: &Setting| current.as_ref().is_none_or(|current| current.has(setting));
        let (intent, mut settings) = self.journal.intent.after(request, holds);
        if let Some((seen, current)) = seen.zip(current.as_ref())
            && settings.iter().all(|setting| current.has(setting) || seen.has_by_default(setting, current))
        {
            settings.retain(|setting| current.has(setting));
        }
        let mut plan = plan::plan(&Input {
            files: &self.files,
            launcher: self.launcher,
            version,
            current: current.as_ref(),
            owned: &self.journal.files,
            settings: &settings,
        })?;
        plan.warnings.splice(..0, warnings);
        let secrets = Secrets::of(&asked, current.iter().chain([&plan.target]));
        Ok(Prepared {
            plan,
            current,
            secrets,
            reads: self.files.into_reads(),
            journal: self.journal,
            intent,
            asked,
            doubt,
            unjudged,
        })
    }
}

impl Prepared {
    pub fn for_tree(
        disk: &impl Disk,
        request: &Request,
        terms: &Terms,
        version: Option<&KubeletVersion>,
    ) -> Result<Self, Refusal> {
        let mut this = Survey::take(disk)?.prepare(request, version, None)?;
        this.doubt.clone().map_or(Ok(()), Err)?;
        this.preflight(disk, version, None, Registration::NotInUse, terms)?;
        Ok(this)
    }

    /// Returns what the kubelet has, and what it would have.
    pub(super) fn preflight(
        &mut self,
        files: &dyn Files,
        version: Option<&KubeletVersion>,
        seen: Option<&Seen>,
        registration: Registration,
        terms: &Terms,
    ) -> Result<(View, View), Refusal> {
        let (minor, current) = (version.map(|version| version.minor), self.current.as_ref().unwrap_or(&self.plan.base));
        let unloaded = seen.map(|seen| evidence::differences(current, seen)).unwrap_or_default();
        let (before, after) = (View::of(current, minor).running(&unloaded), View::of(&self.plan.target, minor));
        let situation = Situation { before: &before, after: &after, asked: &self.asked, files, registration };
        let warnings = preflight::merged(&self.plan.base, &situation, &terms.allow_unsafe)?;
        self.plan.warnings.extend(warnings);
        Ok((before, after))
    }

    /// Whether carrying it out would write anything, if only the journal.
    pub(super) fn writes_anything(&self) -> bool {
        !self.plan.writes.is_empty()
            || self.plan.owned != self.journal.files
            || !self.plan.owned.is_empty() && self.intent != self.journal.intent
    }
}
