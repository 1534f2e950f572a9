//! Undoes a change after its commit, for harm that shows later. The guard watches for a kubelet that dies, and needs no
//! API server for that. While the kubelet lives, the way back is a change like any other, with its preflight.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::journal::{Journal, PendingTransaction, Watch};
use super::rollback::{GRACE, recovery};
use super::transaction::Transaction;
use super::{Failure, NodeReconciler};
use crate::host::machine::{Machine, ServiceState};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::exit_reason;
use crate::kubelet::secrets::Secrets;
use crate::plan::{ApplyOptions, Plan, Request};
use crate::text::{one_line, sha256};

/// How long a kubelet that has been seen healthy may be down, and one that has not, as after a boot.
const TO_RECOVER: Duration = Duration::from_secs(45);
const TO_BOOT: Duration = Duration::from_secs(150);
/// So many are a kubelet that keeps restarting. An administrator may well make one or two.
const RESTARTS: usize = 3;

/// What a guard has seen of the kubelet since a commit, or since the node's boot.
pub struct Vigil {
    pub watch: Watch,
    ends: Instant,
    kubelet: Option<Effective>,
    instance: Option<String>,
    restarts: usize,
    patience: Duration,
    unwell_since: Option<Instant>,
}

impl Vigil {
    pub fn of(watch: Watch) -> Self {
        let ends = Instant::now() + watch.time_left(Timestamp::now());
        Self { watch, ends, kubelet: None, instance: None, restarts: 0, patience: TO_BOOT, unwell_since: None }
    }

    /// Another change is under way, and its restarts are its own.
    pub fn look_away(&mut self) {
        (self.kubelet, self.instance, self.unwell_since) = (None, None, None);
    }

    /// How the kubelet has failed, once it has. `None` for a `state` that says nothing, as while the node shuts down.
    fn note(&mut self, state: Option<&ServiceState>, is_healthy: bool) -> Option<String> {
        if let Some(process) = state.and_then(ServiceState::process) {
            let earlier = self.instance.replace(process.instance.clone());
            self.restarts += usize::from(earlier.is_some_and(|earlier| earlier != process.instance));
        }
        self.patience = if is_healthy { TO_RECOVER } else { self.patience };
        let is_unwell = !is_healthy && state.is_some_and(|state| *state != ServiceState::Stopped);
        self.unwell_since = is_unwell.then(|| self.unwell_since.unwrap_or_else(Instant::now));
        match self.unwell_since.map(|since| since.elapsed()) {
            _ if self.restarts >= RESTARTS => Some(format!("the kubelet restarted {RESTARTS} times")),
            Some(span) if span > self.patience => Some(format!("the kubelet was down for {} s", span.as_secs())),
            _ => None,
        }
    }
}

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// Names what the kubelet would start with, so that a later edit or upgrade is not blamed on the change.
    async fn fingerprint(&self) -> Option<String> {
        let kubelet = self.files_now().await.ok()?;
        let config: Vec<_> = kubelet.config.iter().map(|(path, leaf)| (path, &leaf.value)).collect();
        let version = self.kubelet_version(&kubelet.launch).await.map(|version| version.to_string());
        let text = json!([kubelet.command_line.values(), config, version]).to_string();
        Some(sha256(text.as_bytes()))
    }

    /// What the journal keeps of a change that is about to be committed.
    pub(super) async fn watch_for(&self, plan: &Plan, pending: &PendingTransaction) -> Option<Watch> {
        let terms = plan.watch.clone()?;
        Some(Watch {
            change: pending.clone(),
            before: plan.before.clone(),
            committed: Timestamp::now(),
            seconds: terms.span.as_secs(),
            pressures: terms.pressures,
            kubelet: self.fingerprint().await?,
            failed: 0,
        })
    }

    /// The last change, unless it can no longer be undone.
    pub fn watch(&self) -> Option<Watch> {
        Journal::read(self.machine.disk()).ok()?.watch
    }

    /// One look by the guard, which ends the watch if its time is over or the kubelet has failed.
    pub(super) async fn keep(&self, vigil: &mut Vigil) -> Result<(), Failure> {
        if vigil.kubelet.is_none() {
            vigil.kubelet = self.files_now().await.ok();
        }
        let mut fault = None;
        if let Some(kubelet) = vigil.kubelet.clone() {
            let state = self.machine.service_state(&kubelet.launch).await.ok();
            let runs = state.as_ref().and_then(ServiceState::process).is_some();
            fault = vigil.note(state.as_ref(), runs && self.healthz(&kubelet).await.is_ok()).map(|it| (it, kubelet));
        }
        // An upgrade's restarts are its own. A kubelet that stays down is found so again once that is over.
        if fault.is_some() && self.machine.upgrader().is_some() {
            vigil.restarts = 0;
            return Ok(());
        }
        // A kubelet that has gone down as the time runs out is seen to its end.
        if fault.is_none() && (Instant::now() < vigil.ends || vigil.unwell_since.is_some()) {
            return Ok(());
        }
        let Some(mut transaction) = Transaction::watched(self.machine.disk(), &vigil.watch)? else { return Ok(()) };
        match fault {
            Some((fault, kubelet)) if self.fingerprint().await.as_ref() == Some(&vigil.watch.kubelet) => {
                let cause = self.with_its_last_words(&fault, &vigil.watch, &kubelet).await;
                info!("rolling back: {cause}");
                transaction.reopen();
                loop {
                    let _ = self.roll_back(&mut transaction, Some(&cause), |it| Some(recovery(Some(&cause), it))).await;
                    // A full disk that copies on write takes not even the mark, and the journal still has the watch.
                    if self.watch().as_ref() != Some(&vigil.watch) {
                        break;
                    }
                    sleep(GRACE).await;
                }
            }
            _ => match transaction.stop_watching() {
                Ok(()) => self.machine.disarm_guard().await,
                Err(fault) => warn!("{fault}"),
            },
        }
        Ok(())
    }

    async fn with_its_last_words(&self, fault: &str, watch: &Watch, kubelet: &Effective) -> String {
        let now = SystemTime::now();
        let log = self.machine.log(&kubelet.launch, now.checked_sub(2 * TO_RECOVER).unwrap_or(now), now).await;
        let declared = Journal::read(self.machine.disk()).map(|it| it.record.intent.settings()).unwrap_or_default();
        let secrets = Secrets::of(&declared, [kubelet]);
        let words = exit_reason::find(&log).map(|words| format!(": {}", secrets.hide(&words)));
        one_line(&format!("{}, {fault}{}", watch.when(Timestamp::now()), words.unwrap_or_default()), 600)
    }

    /// Gives the node the settings that it had before the change. That always ends as a failure of the change.
    pub async fn take_back(&self, watch: &Watch, harm: &str, options: &ApplyOptions) -> Failure {
        let cause = format!("{}, {harm}", watch.when(Timestamp::now()));
        info!("taking the last change back: {cause}");
        let verdict = super::rollback::report(&cause, Ok("The change was undone and the kubelet is healthy"));
        let options = ApplyOptions {
            drain: crate::api::rollout::DrainPolicy::Never,
            new_pod: None,
            watch: Duration::ZERO,
            min_ready: Duration::ZERO,
            verdict: Some(verdict.to_string()),
            ..options.clone()
        };
        let now = Journal::read(self.machine.disk()).map(|journal| journal.record.intent.declared).unwrap_or_default();
        let declared = watch.before.intent.declared.clone();
        let restored = now.into_keys().filter(|uid| !declared.contains_key(uid)).collect();
        match self.converge(&Request::Cluster { declared, restored, kept: Vec::new() }, &options).await {
            Ok(_) => verdict,
            Err(passing @ (Failure::Busy(_) | Failure::Inconclusive(_))) => Failure::Busy(passing.to_string()),
            Err(fault) => Failure::NotUndone(format!(
                "{cause}. The change could not be undone; edit the NodeConfig to give the node other settings. The \
                 cause: {fault}"
            )),
        }
    }
}
