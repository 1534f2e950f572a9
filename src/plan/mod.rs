//! From a node's files, what is known of it and the declared settings to a `Plan` of steps and checks, or a refusal.
//! Pure. `nodeconfig plan` prints that value and the executor runs it, so the two cannot disagree.

pub mod check;
pub mod cloud;
pub mod computed;
mod edit;
pub mod facts;
pub mod files;
mod intent;
pub mod kubelet;
mod modules;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports, reason = "only Linux has mounts to look at"))]
pub mod mounts;
mod options;
pub mod preflight;
mod request;
pub mod services;
mod shutdown;
mod snapshot;
pub mod step;
mod sysctls;
pub mod undo;
pub mod versions;
mod watch;

use std::time::Duration;

pub use self::edit::{Edit, Edits};
pub use self::intent::{Intent, Request};
pub use self::modules::MAX_MODULES;
pub use self::options::ApplyOptions;
pub use self::request::request_for;
pub use self::snapshot::{NodeSnapshot, PLANNER, Record};

use self::check::{Check, Deadline, Proof, Subject};
use self::cloud::ProviderNotReady;
use self::facts::NodeFacts;
use self::kubelet::KubeletPlan;
use self::step::{FileWrite, Step, Unit};
use self::watch::WatchTerms;
use crate::api::service::Download;
use crate::api::state::SettingEvidence;
use crate::error::Result;
use crate::files::{Files, Os, Overlay, Reads};
use crate::kubelet::secrets::Secrets;
use crate::kubelet::settings::{Declared, Setting};

/// They are planned in this order, after the kubelet's own settings.
const KINDS: &[&dyn Kind] = &[
    &modules::Modules,
    &sysctls::Sysctls,
    &shutdown::ShutdownDelay,
    &mounts::Mounts,
    &services::Services,
    &files::WholeFiles,
];

/// A kind of setting for the kubelet's host.
trait Kind {
    fn has(&self, setting: &Setting) -> bool;

    /// Refuses one of its settings that no node could have.
    fn validate(&self, _setting: &Setting) -> Result<()> {
        Ok(())
    }

    /// Whether an edit of ours is for this kind. The others are the kubelet's.
    fn owns(&self, _os: Os, _path: &str, _edit: &Edit) -> bool {
        false
    }

    /// Whether the node's files still have a setting that nobody enforces. If not, it is forgotten.
    fn holds(&self, _setting: &Setting, _files: &dyn Files, _node_name: Option<&str>) -> bool {
        true
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()>;
}

fn kind_of(setting: &Setting) -> Option<&'static dyn Kind> {
    KINDS.iter().copied().find(|kind| kind.has(setting))
}

pub fn is_for_the_kubelet(os: Os, path: &str, edit: &Edit) -> bool {
    !KINDS.iter().any(|kind| kind.owns(os, path, edit))
}

/// One kind's share of a request.
#[derive(Clone)]
struct Input<'a> {
    files: &'a dyn Files,
    /// The files that are declared whole, or were.
    layer: &'a files::Layer,
    allow_unsafe: &'a [String],
    facts: &'a NodeFacts,
    /// What must be seen in effect.
    asked: Vec<Setting>,
    /// What the files must have: that, and what was applied locally or kept.
    wanted: Vec<Setting>,
    /// What nodeconfig has changed for it so far, from the original bytes.
    owned: Edits,
}

/// What it takes to give a node its settings. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Files and the journal may be brought up to date, where that makes no difference to anything that runs.
    Nothing,
    /// The kubelet still has what its files have lost. They are written, and the node is planned for again.
    Rewrite,
    /// The kubelet can keep running.
    Change,
    Restart,
}

/// What keeps a plan from being run now.
#[derive(Clone, Debug)]
pub enum Obstacle {
    /// The files are right, and the kubelet is not well enough to prove it.
    Unhealthy(String),
    PodsUnreadable(String),
    /// Why.
    NeedsDrain(String),
}

pub struct Plan {
    pub need: Need,
    causes: Vec<String>,
    pub obstacle: Option<Obstacle>,
    /// Fetched before anything is changed, each for the setting of this name.
    pub downloads: Vec<(String, Download)>,
    pub steps: Vec<Step>,
    pub checks: Vec<Check>,
    /// From the first step to the last check.
    pub timeout: Duration,
    /// The settings that the running kubelet lacks and would get, so that a rollback can be seen to take them away.
    pub tried: Declared,
    /// Set where a live node has every setting already.
    pub proof: Option<Proof>,
    /// What the agent keeps checking while that proof stands, since no file or process would tell it.
    pub rechecks: Vec<Subject>,
    /// What the new pod cannot show, and why.
    pub unchecked: Vec<String>,
    pub watch: Option<WatchTerms>,
    /// As in `ApplyOptions`.
    pub verdict: Option<String>,
    pub provider_not_ready: Option<ProviderNotReady>,
    pub warnings: Vec<String>,
    pub secrets: Secrets,
    pub kubelet: KubeletPlan,
    /// The journal's record, and what a commit makes it.
    pub before: Record,
    pub after: Record,
    /// What the plan rests on.
    pub reads: Reads,
}

impl Plan {
    fn require(&mut self, need: Need, cause: String) {
        (self.need, self.proof) = (self.need.max(need), None);
        self.causes.push(cause);
    }

    fn check(&mut self, subject: Subject, deadline: Deadline) {
        self.checks.push(Check { subject, deadline });
    }

    /// It counts only for as long as the node needs no change.
    fn add_evidence(&mut self, evidence: &SettingEvidence) {
        self.proof.iter_mut().for_each(|proof| proof.add(evidence.clone()));
    }

    /// `owned` is all that the kind has changed once the writes are made.
    fn write(&mut self, writes: Edits, owned: Edits, for_kubelet: bool) {
        self.steps.extend(writes.into_iter().map(|(path, edit)| Step::Write(FileWrite::new(path, edit, for_kubelet))));
        self.after.files.extend(owned);
    }

    /// Plans the one file that a kind has to itself. `original` is the node without it. True if it is to change.
    fn write_own_file(&mut self, files: &dyn Files, original: &Overlay, draft: &Overlay) -> Result<bool> {
        let paths = draft.edits().keys().collect();
        let writes = edit::between(files, draft, &paths)?;
        let changes = !writes.is_empty();
        self.write(writes, edit::between(original, draft, &paths)?, false);
        Ok(changes)
    }

    /// Stops the unit before the writes, and starts it after them if it `stays`.
    fn cycle(&mut self, unit: Unit, was_running: bool, stays: bool) {
        self.steps.push(Step::Stop { unit: unit.clone(), was_running });
        self.steps.extend(stays.then_some(Step::Start { unit }));
    }

    pub fn why(&self) -> String {
        self.causes.join("; ")
    }

    pub fn unhealthy(&self) -> Option<&String> {
        if let Some(Obstacle::Unhealthy(fault)) = &self.obstacle { Some(fault) } else { None }
    }

    pub fn restarts(&self) -> bool {
        self.need == Need::Restart && self.unhealthy().is_none()
    }

    /// Whether running it would write anything, if only the journal.
    pub fn does_anything(&self) -> bool {
        let is_worth_a_journal = !self.after.files.is_empty() || !self.before.files.is_empty();
        !self.steps.is_empty() || is_worth_a_journal && self.after != self.before
    }

    /// How much longer than the timeout its checks may take.
    pub fn extra_time(&self) -> Duration {
        let waits = self.checks.iter().map(|check| match check.subject {
            Subject::StaysUp(span) => span,
            _ => Duration::ZERO,
        });
        let delays = self.checks.iter().filter_map(|check| match check.deadline {
            Deadline::Timeout(extra) => Some(extra),
            _ => None,
        });
        waits.sum::<Duration>() + delays.max().unwrap_or_default()
    }

    /// Whether the node was last changed for other settings than these.
    pub fn is_for_other_settings(&self) -> bool {
        !self.before.intent.declared.is_empty() && self.before.intent.declared != self.after.intent.declared
    }

    /// Whether the files are just as an earlier release wrote them for these same settings. What the plan would change
    /// is then due to an upgrade of nodeconfig, and is no drift.
    pub fn corrects_an_earlier_release(&self, files: &dyn Files) -> bool {
        let Record { files: owned, intent, planner, .. } = &self.before;
        let is_untouched = || owned.iter().all(|(path, edit)| files.read(path).is_ok_and(|now| now == edit.after));
        *planner < PLANNER && !owned.is_empty() && intent.declared == self.after.intent.declared && is_untouched()
    }
}
