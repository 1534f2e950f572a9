//! Has the node's own kubelet judge a candidate, and the files to go back to, before anything is written.

use tracing::debug;

use super::{Failure, NodeReconciler};
use crate::error::refusal;
use crate::files::Files;
use crate::host::child::NoAnswer;
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::evidence::ObservedKubelet;
use crate::kubelet::trial::{Judgement, Trial};
use crate::kubelet::version::KubeletVersion;
use crate::plan::Plan;
use crate::plan::preflight;
use crate::plan::step::{self, Step};
use crate::text::one_line;

/// A node that waits for its turn plans the same change again and again, and so asks about the same two.
const REMEMBERED: usize = 2;

/// What one version of the kubelet made of one trial.
pub struct Precedent(Option<KubeletVersion>, Trial, Judgement);

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// `seen` is of the kubelet that runs, if one does.
    pub(super) async fn ask_the_kubelet(&self, plan: &Plan, seen: Option<&ObservedKubelet>) -> Result<(), Failure> {
        let (kubelet, version) = (&plan.kubelet, plan.kubelet.version.as_ref());
        let running = kubelet.current.as_ref().zip(seen);
        let is_edited = |(files, seen): &(&Effective, &ObservedKubelet)| {
            !seen.newer_files.is_empty() || seen.command_line.values() != files.command_line.values()
        };
        let says = |words: &str| one_line(&plan.secrets.hide(words), 700);

        // A repair or a restore mends files that would not survive a reboot, and is better tried than not.
        let is_new = !kubelet.asked.is_empty() && plan.after.intent != plan.before.intent;
        if let Some((files, _)) = running.filter(|it| is_new && is_edited(it)) {
            let fault = match self.judge(files, &[], version).await? {
                Judgement::Rejects(words) => Some(words),
                _ => preflight::fatal(self.machine.disk(), files, version.map(|it| it.minor)),
            };
            if let Some(words) = fault {
                return Err(Failure::Refused(refusal!(
                    "the kubelet's files have been edited since it started, and it would not start on them, so a \
                     change could not be undone: {}. See `nodeconfig inspect`, and correct that edit",
                    says(&words)
                )));
            }
        }

        let mut judgement = self.judge(&kubelet.files.target, &plan.steps, version).await?;
        // If it says the same of the files that it runs with, the cause is the trial's surroundings.
        if let (Judgement::Rejects(_), Some((files, _))) = (&judgement, running.filter(|it| !is_edited(it)))
            && self.judge(files, &[], version).await? == judgement
        {
            judgement = Judgement::Unclear;
        }
        // It has the last word on names, since it may be newer than the tables or a vendor's own.
        match (judgement, &kubelet.doubt) {
            (Judgement::Accepts, _) | (Judgement::Unclear, None) => {}
            (Judgement::Unclear, Some(doubt)) => return Err(doubt.clone().into()),
            (Judgement::Rejects(words), doubt) => {
                let next = doubt.as_ref().map_or("Correct them".to_owned(), ToString::to_string);
                return Err(refusal!("this node's kubelet rejects the settings: {}. {next}", says(&words)).into());
            }
        }

        Ok(())
    }

    async fn judge(
        &self,
        kubelet: &Effective,
        steps: &[Step],
        version: Option<&KubeletVersion>,
    ) -> Result<Judgement, Failure> {
        let disk = self.machine.disk();
        let trial = Trial::of(kubelet, |path| {
            let real = disk.resolve(path)?;
            let written = step::writes(steps).find(|write| write.path == real).map(|write| write.edit.after.clone());
            Ok(written.map_or_else(|| disk.read(path), Ok)?.unwrap_or_default())
        })?;
        let is_the_same = |it: &&Precedent| it.0.as_ref() == version && it.1 == trial;
        if let Some(Precedent(.., judgement)) = self.cache.borrow().precedents.iter().find(is_the_same) {
            return Ok(judgement.clone());
        }
        let judgement = match self.machine.try_kubelet(&kubelet.launch, &trial).await {
            Ok(output) => trial.judgement(&output),
            Err(NoAnswer::Unavailable) => return Ok(Judgement::Unclear),
            Err(NoAnswer::TooSlow) => {
                return Err(Failure::Inconclusive(
                    "the node is too busy for its kubelet to judge the settings".to_owned(),
                ));
            }
        };
        debug!("the kubelet has judged");
        let precedents = &mut self.cache.borrow_mut().precedents;
        precedents.truncate(REMEMBERED - 1);
        precedents.insert(0, Precedent(version.cloned(), trial, judgement.clone()));
        Ok(judgement)
    }
}
