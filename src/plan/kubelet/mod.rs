//! The kubelet's own settings: its flags, config, feature gates and cloud provider.

mod changes;
mod config;
mod draft;
mod files;
mod outlived;
mod rewritten;
#[cfg(test)]
pub mod tests;

use std::mem::take;

pub use self::changes::{Change, between};
pub use self::files::FilePlan;
use super::check::{Deadline, FileCheck, Proof, Subject};
use super::facts::{NodeFacts, Origin};
use super::preflight::owners;
use super::{Input, Need, Obstacle, Plan, cloud, mounts};
use crate::error::{Error, Result};
use crate::kubelet::effective::Effective;
use crate::kubelet::effects::{self, Effect};
use crate::kubelet::evidence::{self, ObservedKubelet, are_shown};
use crate::kubelet::launch::Launch;
use crate::kubelet::process::Process;
use crate::kubelet::settings::{Declared, PathSetting, Setting, assemble};
use crate::kubelet::version::KubeletVersion;
use crate::launch::{self, Launcher};

/// The kubelet before and after a plan.
pub struct KubeletPlan {
    pub files: FilePlan,
    /// What the files give now, unless they are broken.
    pub current: Option<Effective>,
    pub process: Option<Process>,
    pub is_healthy: bool,
    pub version: Option<KubeletVersion>,
    /// The `--cloud-provider` that it has now.
    pub provider: String,
    pub node_name: Option<String>,
    /// What it must be seen to have.
    pub asked: Vec<Setting>,
    /// What it must be seen to have of the host's files.
    pub paths: Vec<PathSetting>,
    /// What must hold on a live node before the plan is run, or its proof counts.
    pub preconditions: Vec<Effect>,
    /// As in `preflight::Findings`.
    pub doubt: Option<Error>,
}

impl KubeletPlan {
    /// What the files give now, or would without nodeconfig where they are broken.
    pub fn present(&self) -> &Effective {
        self.current.as_ref().unwrap_or(&self.files.base)
    }

    /// What may come of the change that a rollback does not undo.
    pub fn irreversible(&self) -> Vec<String> {
        cloud::irreversible(&self.provider, &self.files.target.cloud_provider())
    }
}

pub(super) fn draft(
    input: &Input,
    launcher: &dyn Launcher,
    launch: &Launch,
    current: Option<&Effective>,
) -> Result<FilePlan> {
    let (Input { files, facts, owned, .. }, mut settings) = (input, input.wanted.clone());
    settings.retain(|setting| !mounts::is_seen_without_a_mount(setting, launch, facts.mounts()));
    if let Some((seen, current)) = facts.seen.as_ref().zip(current)
        && settings.iter().all(|setting| current.has(setting) || seen.has_by_default(setting, current))
    {
        settings.retain(|setting| current.has(setting));
    }
    let (supervisor, version) = (launch::supervisor(files.os()), facts.version.as_ref());
    files::plan(&files::Input { files: *files, launcher, supervisor, version, current, owned, settings: &settings })
}

pub(super) fn plan(input: &Input, plan: &mut Plan) {
    let (facts, draft) = (input.facts, &mut plan.kubelet.files);
    plan.warnings.append(&mut draft.warnings);
    plan.warnings.extend(cloud::losses(&draft.base, &draft.target, facts.workloads().map(|it| &it.node)));
    plan.warnings.extend(owners::cautions(input.files, draft));
    let (writes, owned) = (take(&mut draft.writes), take(&mut draft.owned));
    plan.write(writes, owned, true);
    if !matches!(facts.origin, Origin::Tree) {
        compare_with_the_running_kubelet(facts, plan);
    }
    if facts.live().is_some() {
        plan.tried = tried(&plan.kubelet, facts.seen.as_ref());
        add_checks(plan);
    }
}

fn compare_with_the_running_kubelet(facts: &NodeFacts, plan: &mut Plan) {
    let (KubeletPlan { files, asked, .. }, health) = (&plan.kubelet, facts.live().map(|live| &live.health));
    if files.restarts {
        let mut changes: Vec<&Change> = files.changes.iter().collect();
        changes.sort_by_key(|change| !change.is_asked_for(asked));
        let cause = match changes.is_empty() {
            true => "the files that nodeconfig wrote have to be replaced".to_owned(),
            false => changes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        };
        let outcome: Vec<Setting> = changes.iter().map(|change| change.setting.clone()).collect();
        let has_them = facts.seen.as_ref().is_some_and(|seen| are_shown(&outcome, &files.target, seen));
        return plan.require(if has_them { Need::Rewrite } else { Need::Restart }, cause);
    }
    let (Some(seen), None | Some(Ok(_))) = (&facts.seen, health) else {
        let fault = health.and_then(|health| health.clone().err()).unwrap_or_default();
        plan.obstacle = Some(Obstacle::Unhealthy(plan.secrets.hide(&fault)));
        return;
    };
    match evidence::prove(asked, &files.target, seen) {
        Ok(settings) => {
            plan.proof = facts.process().zip(health).map(|(process, health)| Proof {
                health: health.clone().unwrap_or_default(),
                settings,
                unloaded: evidence::differences(&files.target, seen).into_iter().map(|it| it.name).collect(),
                ..Proof::of(process.clone())
            });
        }
        Err(cause) => plan.require(Need::Restart, cause),
    }
}

fn tried(kubelet: &KubeletPlan, seen: Option<&ObservedKubelet>) -> Declared {
    let Some((files, seen)) = kubelet.current.as_ref().zip(seen) else { return Declared::default() };
    let is_new = |setting: &&Setting| setting.is_the_kubelets() && !seen.may_have(setting, files);
    assemble(kubelet.files.changes.iter().map(|change| &change.setting).filter(is_new))
}

fn add_checks(plan: &mut Plan) {
    let KubeletPlan { files: FilePlan { target, .. }, current, asked, .. } = &plan.kubelet;
    let bootstraps = |kubelet: &Effective| kubelet.get(&["serverTLSBootstrap"]) == Some(&true.into());
    let begins_to_bootstrap = bootstraps(target) && current.as_ref().is_some_and(|now| !bootstraps(now));
    let certificate = begins_to_bootstrap.then(|| FileCheck {
        path: crate::files::join(&target.certificate_directory(), "kubelet-server-current.pem"),
        words: None,
        evidence: None,
        fault: "nobody has approved the kubelet's serving certificate, so logs and exec fail (see `kubectl get csr`)"
            .to_owned(),
    });
    let effects = effects::of(asked, target);

    plan.check(Subject::Kubelet(asked.clone()), Deadline::TIMEOUT);
    certificate.into_iter().for_each(|file| plan.check(Subject::File(file), Deadline::TIMEOUT));
    effects.iter().for_each(|effect| plan.check(Subject::Effect(*effect), Deadline::Within(effects::TO_SHOW)));
    let can_be_seen_now = |effect: &Effect| plan.proof.is_some() || effect.is_the_hosts() && plan.need > Need::Nothing;
    plan.kubelet.preconditions = effects.into_iter().filter(can_be_seen_now).collect();
}
