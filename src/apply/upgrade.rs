//! Sees a node through an upgrade of its kubelet: keeps out of the upgrade's way, and takes out of the files what the new
//! version must not find there. That needs neither a kubelet nor the API server.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::journal::Journal;
use super::{Failure, NodeReconciler, snapshot, tree};
use crate::files::Files;
use crate::host::machine::Machine;
use crate::host::probe::Probe;
use crate::kubelet::launch::Launch;
use crate::plan::facts::NodeFacts;
use crate::plan::{ApplyOptions, Record, Request};

/// How long a rollback waits for an upgrade. The kubelet may be down meanwhile, and its pods are evicted after five
/// minutes.
pub const WAIT_FOR_AN_UPGRADE: Duration = Duration::from_secs(90);
/// How long a kubelet whose binary has just been replaced may be down with nobody to blame.
const TO_START_ANEW: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(1);
const TRIES: usize = 10;

impl<M: Machine, P: Probe> NodeReconciler<M, P> {
    /// Why the node is to be left alone for now.
    pub fn upgrade_under_way(&self) -> Option<Failure> {
        let program = self.machine.upgrader()?;
        Some(Failure::Upgrading(format!("{program} is at work on the node, which is left alone until that ends")))
    }

    /// The same for a kubelet that is not well, which a new binary may explain.
    pub fn upgrade_just_made(&self) -> Option<Failure> {
        let disk = self.machine.disk();
        let launch = snapshot(disk).ok()?.launch;
        let age = disk.changed_at(&launch.locate(&launch.binary))?.elapsed().ok()?;
        (age < TO_START_ANEW).then(|| Failure::Upgrading("the kubelet's binary has just been replaced".to_owned()))
    }

    pub(super) async fn wait_out_an_upgrade(&self) {
        let deadline = Instant::now() + WAIT_FOR_AN_UPGRADE;
        while Instant::now() < deadline && self.machine.upgrader().is_some() {
            sleep(POLL).await;
        }
    }

    /// Has the host call `after_an_upgrade` for as long as there may be something for that to do.
    pub(super) async fn expect_upgrades(&self, launch: &Launch, record: &Record) {
        let launch = Some(launch).filter(|launch| launch.container.is_none() && record.may_be_outlived());
        self.machine.watch_the_binary(launch).await.unwrap_or_else(|fault| warn!("{fault}"));
    }

    /// As the host calls it, when the kubelet's binary has changed and at boot. An installer may write that binary in
    /// several steps, and another nodeconfig may hold the lock.
    pub async fn after_an_upgrade(&self) -> Result<(), Failure> {
        let disk = self.machine.disk();
        let launch = snapshot(disk)?.launch;
        let written = || disk.changed_at(&launch.locate(&launch.binary));
        for _ in 0..TRIES {
            let before = written();
            match self.shed_outlived_settings().await {
                Err(Failure::Busy(_)) => sleep(POLL).await,
                outcome if written() == before => return outcome,
                _ => {}
            }
        }
        self.shed_outlived_settings().await
    }

    /// Whether the new kubelet runs well on the files as they are, so that they can change in a turn like any other.
    async fn has_started_anew(&self, launch: &Launch) -> bool {
        let state = self.machine.service_state(launch).await;
        let is_new = state.is_ok_and(|state| state.process().is_some_and(|process| !process.binary_is_replaced));
        // A process shows that its file was replaced, but not that a link to it was.
        let binary = launch.locate(&launch.binary);
        let can_tell = launch.container.is_some() || self.machine.disk().resolve(&binary) == Ok(binary);
        match self.files_now().await {
            Ok(kubelet) if is_new && can_tell => matches!(self.healthz(&kubelet).await, Ok(Some(_))),
            _ => false,
        }
    }

    /// It restarts nothing. The kubelet that runs is the old one, or none does.
    pub async fn shed_outlived_settings(&self) -> Result<(), Failure> {
        let disk = self.machine.disk();
        if !Journal::read(disk)?.record.may_be_outlived() {
            return Ok(());
        }
        let node = snapshot(disk)?;
        let version = self.kubelet_version(&node.launch).await;
        let Some((from, to)) = node.record.kubelet_minor.zip(version.as_ref().map(|it| it.minor)) else {
            return Ok(());
        };
        if !node.record.is_outlived_by(to) || self.has_started_anew(&node.launch).await {
            return Ok(());
        }
        let facts = NodeFacts { version, node_name: self.name.clone(), ..NodeFacts::default() };
        let plan = node.plan(&Request::Upgraded { from, to }, &facts, &ApplyOptions::default())?;
        let changes: Vec<String> = plan.kubelet.files.changes.iter().map(ToString::to_string).collect();
        info!("the kubelet goes from 1.{from} to 1.{to}, and so: {}", plan.secrets.hide(&changes.join("; ")));
        tree::write(disk, &plan).await?;
        Ok(self.reload(&plan.kubelet.files.target.launch, &plan.steps, Instant::now() + plan.timeout).await?)
    }
}
