//! The services' side of a transaction: fetching their programs, stopping and starting them, and proving
//! that they run.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::verify::Setback;
use super::{Node, Prepared, Terms, is_step};
use crate::api::state::SettingEvidence;
use crate::files::Files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::plan::services::Companion;
use crate::refusal::{Refusal, refusal, refuse};

/// A service has no health page that we know of, so it must outlive the errors of its start.
const TO_SETTLE: Duration = Duration::from_secs(3);

/// A companion that was seen to run.
#[derive(Clone, Debug)]
pub struct Running {
    pub process: Process,
    pub evidence: SettingEvidence,
}

pub async fn fetch_programs(disk: &impl Disk, prepared: &Prepared, terms: &Terms) -> Result<(), Refusal> {
    let deadline = Instant::now() + terms.timeout;
    for (name, download) in &prepared.services.downloads {
        if let Err(fault) = disk.fetch(download, deadline.saturating_duration_since(Instant::now())).await {
            disk.forget_programs();
            refuse!("services.{name}: {fault}");
        }
    }
    Ok(())
}

impl<M: Machine, P: Probe> Node<M, P> {
    /// The inner error says how it is not running as declared.
    pub(super) async fn find_companion(&self, it: &Companion) -> Result<Result<Running, String>, Refusal> {
        let (name, os) = (format!("services.{}", it.name), self.machine.disk().os());
        let Some(process) = self.machine.process_of(&it.name).await? else {
            return Ok(Err(format!("{name}: is not running")));
        };
        // A script shows its interpreter's command line, and some programs rewrite their own.
        let shows_command = it
            .is_run_by(&[std::slice::from_ref(&process.program), it.command.get(1..).unwrap_or_default()].concat(), os);
        if shows_command && Some(&process.argv[..]) != it.command.get(1..) {
            return Ok(Err(format!("{name}: runs with other arguments")));
        }
        let is_old =
            it.download.is_some() && self.machine.disk().changed_at(&it.program).is_some_and(|at| at > process.started);
        if is_old {
            return Ok(Err(format!("{name}: started before its program last changed")));
        }
        let found = [("process", true), ("commandLine", shows_command), ("checksum", it.download.is_some())];
        let evidence = found.into_iter().filter(|(_, seen)| *seen).map(|(kind, _)| kind.to_owned()).collect();
        Ok(Ok(Running { process, evidence: SettingEvidence { name, evidence } }))
    }

    pub(super) fn require_programs(&self, prepared: &Prepared) -> Result<(), Refusal> {
        let disk = self.machine.disk();
        match prepared.companions.iter().find(|it| it.download.is_none() && disk.changed_at(&it.program).is_none()) {
            Some(it) => refuse!(
                "services.{}: {} is not on the node; put it there, or add download",
                it.name,
                disk.os().native(&it.program)
            ),
            None => Ok(()),
        }
    }

    pub(super) async fn stop_services(&self, services: &[String], deadline: Instant) -> Result<(), Refusal> {
        for service in services {
            let late = |_| refusal!("the service {service} did not stop in time");
            timeout_at(deadline, self.machine.stop_service(service)).await.map_err(late)??;
        }
        Ok(())
    }

    /// Tries them all, and gives the first failure.
    pub(super) async fn start_services(&self, services: &[String], deadline: Instant) -> Result<(), Refusal> {
        let mut outcome = Ok(());
        for service in services {
            let start = async {
                self.machine.start_service(service).await?;
                if is_step(service) {
                    return Ok(());
                }
                let process = self.machine.process_of(service).await?;
                process
                    .map(drop)
                    .ok_or_else(|| refusal!("the service {service} exited as it started; see its log on the node"))
            };
            let late = |_| Err(refusal!("the service {service} did not start in time"));
            outcome = outcome.and(timeout_at(deadline, start).await.unwrap_or_else(late));
        }
        outcome
    }

    pub(super) async fn find_companions(&self, prepared: &Prepared) -> Result<Vec<Running>, Setback> {
        let mut found = Vec::new();
        for companion in &prepared.companions {
            found.push(self.find_companion(companion).await?.map_err(Setback::Failed)?);
        }
        Ok(found)
    }

    /// Finds them again, no sooner than they have settled since `began`, and as the same processes.
    pub(super) async fn stayed_up(
        &self,
        prepared: &Prepared,
        first: &[Running],
        began: Instant,
    ) -> Result<Vec<Running>, Setback> {
        if !first.is_empty() {
            sleep((began + TO_SETTLE).saturating_duration_since(Instant::now())).await;
        }
        match first.iter().find(|running| !self.machine.is_alive(&running.process)) {
            Some(dead) => Err(Setback::Failed(format!("{}: exited; see its log on the node", dead.evidence.name))),
            None => self.find_companions(prepared).await,
        }
    }
}
