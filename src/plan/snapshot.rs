//! One view of a node's files, and the plan that follows from it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::check::{Deadline, Subject};
use super::facts::{FirstPod, NodeFacts};
use super::files::{Layer, Placed, paths};
use super::kubelet::{self, KubeletPlan};
use super::preflight::{self, Findings};
use super::step::{self, Step};
use super::{ApplyOptions, Edits, Input, Intent, KINDS, Need, Plan, Request, cloud, kind_of, undo};
use crate::api::node_config::CloudProvider;
use crate::api::validate::is_object_name;
use crate::error::{Error, Result, refuse};
use crate::files::{Files, Reads, Snapshot};
use crate::kubelet::effective::Effective;
use crate::kubelet::launch::Launch;
use crate::kubelet::providers::Provider;
use crate::kubelet::secrets::Secrets;
use crate::kubelet::settings::{self, Setting};
use crate::kubelet::version::KubeletVersion;
use crate::launch::{self, Launcher};
use crate::workloads::new_pod::Outcome;

/// Goes up when a release may write other files for the same settings. A journal from before it was kept has 0.
pub const PLANNER: u32 = 1;

/// What nodeconfig has done to a node so far. The journal keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub intent: Intent,
    /// From the original bytes.
    pub files: Edits,
    /// More of those that are declared whole.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placed: BTreeMap<String, Placed>,
    /// The `PLANNER` that last agreed with `files`.
    #[serde(default)]
    pub planner: u32,
    /// The minor version that `files` were last known to be right for.
    #[serde(default, rename = "kubeletMinor", skip_serializing_if = "Option::is_none")]
    pub kubelet_minor: Option<u32>,
}

pub struct NodeSnapshot<'a> {
    files: Snapshot<'a>,
    pub record: Record,
    launcher: &'a dyn Launcher,
    pub launch: Launch,
    /// Set where the files give no launch, so that `launch` is the one without our changes.
    broken: Option<Error>,
    effective: OnceCell<Result<Effective>>,
}

impl<'a> NodeSnapshot<'a> {
    pub fn take(files: &'a dyn Files, record: Record) -> Result<Self> {
        let files = Snapshot::new(files);
        let found = launch::detect(&files);
        let broken = found.as_ref().err().cloned();
        let (launcher, launch) = found.or_else(|fault| {
            let original = undo::without_our_files(&files, &record.files);
            original.and_then(|original| launch::detect(&original)).map_err(|_| fault)
        })?;
        Ok(Self { files, record, launcher, launch, broken, effective: OnceCell::new() })
    }

    pub fn launched_by(launcher: &'a dyn Launcher, launch: Launch, files: &'a dyn Files, record: Record) -> Self {
        Self { files: Snapshot::new(files), record, launcher, launch, broken: None, effective: OnceCell::new() }
    }

    /// What the files give without the kubelet's declared settings.
    pub fn original(&self, version: Option<&KubeletVersion>) -> Result<Effective> {
        let mut edits = self.record.files.clone();
        edits.retain(|path, _| !self.record.placed.contains_key(path));
        if edits.is_empty() {
            return self.effective(version);
        }
        let files = undo::without_our_changes(&self.files, self.launcher, version, &edits)?;
        Effective::read(&files, self.launcher.observe(&files)?.unwrap_or_default(), version)
    }

    pub fn into_reads(self) -> Reads {
        self.files.into_reads()
    }

    /// It is worked out once, for the first `version` given.
    pub fn effective(&self, version: Option<&KubeletVersion>) -> Result<Effective> {
        self.broken.clone().map_or(Ok(()), Err)?;
        self.effective.get_or_init(|| Effective::read(&self.files, self.launch.clone(), version)).clone()
    }

    pub fn has_paths(&self) -> bool {
        !settings::paths(&self.record.intent.settings()).is_empty()
    }

    /// The services whose processes a plan for this request needs to know.
    pub fn services(&self, request: &Request) -> BTreeSet<String> {
        let (supervisor, ours) = (launch::supervisor(self.files.os()), self.record.files.iter());
        let defined =
            ours.filter(|(_, edit)| edit.before.is_none()).filter_map(|(path, _)| supervisor.service_of(path));
        let declared = [request.settings(), self.record.intent.settings()].concat();
        let companions = declared.iter().filter_map(|setting| Some(setting.service()?.name.clone()));
        companions.chain(defined).chain(self.readers(request)).collect()
    }

    /// Those of them that a file may restart.
    pub fn readers(&self, request: &Request) -> BTreeSet<String> {
        let asked = request.settings();
        let named = asked.iter().filter_map(Setting::file).flat_map(paths::readers);
        named.chain(self.record.placed.values().flat_map(|placed| placed.restart.clone())).collect()
    }

    /// It may be run once it has passed `Plan::preflight`.
    pub fn plan(self, request: &Request, facts: &NodeFacts, options: &ApplyOptions) -> Result<Plan> {
        let (files, os, version) = (&self.files, self.files.os(), facts.version.as_ref());
        launch::require_changeable(files)?;
        let request = &request.for_version(facts.minor());
        let asked = request.settings();
        if let Some(computed) = asked.iter().find(|setting| matches!(setting, Setting::Computed(_))) {
            refuse!("{}: has not been evaluated for this node", computed.name());
        }
        let Findings { mut warnings, doubt, .. } = preflight::on_their_own(&asked, version.into())?;
        if version.is_none() && asked.iter().any(Setting::is_the_kubelets) {
            let skipped = "the kubelet's version is unknown, so version checks were skipped; pass --kubelet-version";
            warnings.push(skipped.to_owned());
        }
        let current = self.effective(version).ok();
        let running = facts.seen.as_ref().map(|seen| &seen.command_line);
        let command_line = running.or(current.as_ref().map(|current| &current.command_line));
        let provider = command_line.map(|line| self.launch.provider(line)).unwrap_or_default();
        let node_name = self.node_name(facts, current.as_ref());

        let holds = |setting: &Setting| match kind_of(setting) {
            Some(kind) => kind.holds(setting, files, node_name.as_deref()),
            None => current.as_ref().is_none_or(|current| current.has(setting)),
        };
        let pins = |to: &CloudProvider| match (Provider::named(&provider), &current, facts.workloads()) {
            (Some(from), Some(files), Some(found)) => {
                let hostname = facts.hostname.as_deref().unwrap_or_default();
                cloud::pins(from, to.mode, files, &found.node, hostname, facts.minor())
            }
            _ => Vec::new(),
        };
        let (intent, wanted) = self.record.intent.after(request, holds, pins);
        let layer = &Layer::of(files, &self.record, &wanted)?;
        let is_whole = |path: &str| layer.covers(path) || self.record.placed.contains_key(path);
        let share = |has: &dyn Fn(&Setting) -> bool, owns: &dyn Fn(&str, &super::Edit) -> bool| Input {
            files,
            layer,
            allow_unsafe: &options.allow_unsafe,
            facts,
            asked: asked.iter().filter(|it| has(it)).cloned().collect(),
            wanted: wanted.iter().filter(|it| has(it)).cloned().collect(),
            owned: self
                .record
                .files
                .iter()
                .filter(|it| owns(it.0, it.1) && !is_whole(it.0))
                .map(|it| (it.0.clone(), it.1.clone()))
                .collect(),
        };

        // A container's mounts lie in the same files as its arguments, so the two are drafted together.
        let is_drafted = |setting: &Setting| setting.is_the_kubelets() || setting.path().is_some();
        let input = share(&is_drafted, &|path, edit| super::is_for_the_kubelet(os, path, edit));
        let draft = layer.draft(&input, self.launcher, &self.launch, current.as_ref())?;
        let by_files = draft.given_by_files(&wanted);
        let judged = preflight::on_their_own(&by_files, version.into()).map_err(|fault| fault.about("files"))?;
        let secrets = [&wanted[..], &self.record.intent.settings()].concat();
        let mut plan = Plan {
            need: Need::Nothing,
            causes: Vec::new(),
            obstacle: None,
            downloads: Vec::new(),
            steps: Vec::new(),
            checks: Vec::new(),
            timeout: options.timeout,
            tried: Default::default(),
            proof: None,
            rechecks: Vec::new(),
            unchecked: Vec::new(),
            watch: None,
            verdict: options.verdict.clone(),
            provider_not_ready: None,
            warnings,
            secrets: Secrets::of(&secrets, current.iter().chain([&draft.target])),
            kubelet: KubeletPlan {
                asked: asked.iter().filter(|it| it.is_the_kubelets()).cloned().chain(by_files).collect(),
                paths: request.paths(),
                process: facts.process().cloned(),
                is_healthy: facts.live().is_some_and(|live| live.health.is_ok()),
                version: facts.version.clone(),
                preconditions: Vec::new(),
                files: draft,
                current,
                provider,
                node_name,
                doubt: doubt.or(judged.doubt),
            },
            before: self.record.clone(),
            after: Record { intent, planner: PLANNER, kubelet_minor: self.minor_after(facts), ..Record::default() },
            reads: Reads::default(),
        };
        kubelet::plan(&input, &mut plan);
        for kind in KINDS {
            kind.plan(&share(&|setting| kind.has(setting), &|path, edit| kind.owns(os, path, edit)), &mut plan)?;
        }
        plan.arrange_steps(facts);
        Ok(Plan { reads: self.files.into_reads(), ..plan })
    }

    /// A binary that has yet to start says nothing for the files.
    fn minor_after(&self, facts: &NodeFacts) -> Option<u32> {
        let is_untried = facts.live().is_some() && facts.process().is_none_or(|process| process.binary_is_replaced);
        self.record.kubelet_minor.filter(|_| is_untried).or(facts.minor()).or(self.record.kubelet_minor)
    }

    /// As the kubelet chooses it, where nobody has said.
    fn node_name(&self, facts: &NodeFacts, files: Option<&Effective>) -> Option<String> {
        let overridden = || files?.command_line.value("hostname-override").filter(|name| !name.is_empty());
        let host = || facts.hostname.clone().or_else(|| self.files.read_text("/etc/hostname").ok()?);
        let name = facts.node_name.clone().or_else(overridden).or_else(host)?;
        Some(name.trim().to_lowercase()).filter(|name| is_object_name(name))
    }
}

impl Plan {
    /// Adds the steps that the kinds share, so that a change of several restarts the kubelet once.
    fn arrange_steps(&mut self, facts: &NodeFacts) {
        if let Some(live) = facts.live() {
            let mut dependents = live.dependents.clone();
            dependents.retain(|name| !step::stops(&self.steps, name));
            self.steps.extend(self.restarts().then_some(Step::RestartKubelet { dependents, states: Vec::new() }));
            self.steps.extend((!self.steps.is_empty()).then_some(Step::Reload));
        }
        self.steps.sort_by(|a, b| a.order().cmp(&b.order()));
    }

    /// Only a change has checks, and they pass twice where the kubelet must stay up in between.
    pub(super) fn arrange_checks(&mut self, facts: &NodeFacts, options: &ApplyOptions) {
        if self.need < Need::Change {
            self.checks.clear();
        } else if !options.min_ready.is_zero() {
            let again = self.checks.clone();
            self.check(Subject::StaysUp(options.min_ready), Deadline::Now);
            self.checks.extend(again);
        }
        // It comes last, since the pods that it needs, such as a resolver's, may be on this node.
        let new_pod = facts.live().and_then(|live| live.for_preflight.new_pod.as_ref());
        if let Some(FirstPod { outcome, took }) = new_pod.filter(|_| self.need >= Need::Change) {
            self.unchecked = outcome.unchecked();
            if let Outcome::Ran(before) = outcome.clone() {
                // A node that was slow before must not have that held against the change.
                self.check(Subject::NewPod { before }, Deadline::Timeout((options.timeout / 2).max(3 * *took)));
            }
        }
    }
}
