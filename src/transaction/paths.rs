//! The mounts' side of a transaction: looking at the files as the host and as the kubelet, refusing what would
//! hide or unmount data, and proving the rest.

use super::{Node, Prepared, Verdict};
use crate::api::state::SettingEvidence;
use crate::files::Files;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::root::Disk;
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::{self, PathSetting};
use crate::mounts::{self, DEVICE_PLUGINS, Sights};
use crate::refusal::{Refusal, refuse};

const SOCKET: PathSetting = PathSetting::Socket { exposed: true };

/// Whether a name among a change's services is that of a mount or a step, which has no process to look for.
pub fn is_step(service: &str) -> bool {
    service.ends_with(".mount") || service.ends_with(".service")
}

impl<M: Machine, P: Probe> Node<M, P> {
    /// `for_data` also looks into the directories that would be mounted over.
    pub(super) async fn sights(
        &self,
        launch: &Launch,
        process: Option<&Process>,
        paths: &[PathSetting],
        for_data: bool,
    ) -> Result<Sights, Refusal> {
        let (on_the_host, inside) = Sights::paths_for(paths);
        let host = self.machine.sight(None, on_the_host, false).await?;
        let kubelet = match process.is_some() || launch.container.is_none() {
            true => Some(self.machine.sight(process, inside, for_data).await?),
            false => None,
        };
        let socket_answers = match process.filter(|_| paths.contains(&SOCKET)) {
            Some(process) => self.machine.exposes_device_plugins(process).await,
            None => false,
        };
        Ok(Sights { host, kubelet, socket_answers })
    }

    pub async fn prove_paths(
        &self,
        launch: &Launch,
        process: &Process,
        paths: &[PathSetting],
    ) -> Result<Vec<SettingEvidence>, String> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let sights = self.sights(launch, Some(process), paths, false).await.map_err(|fault| fault.0)?;
        paths.iter().map(|setting| sights.prove(setting)).collect()
    }

    /// The kubelet's record of which pod has which device goes along when its directory becomes the host's, and
    /// would otherwise be hidden.
    pub(super) fn carry_checkpoint(&self, prepared: &Prepared, process: Option<&Process>) -> Result<(), Refusal> {
        let path = format!("{DEVICE_PLUGINS}/kubelet_internal_checkpoint");
        let is_needed = prepared.plan.units.iter().any(|(name, _)| *name == SOCKET.name());
        let Some(process) = process.filter(|_| is_needed) else { return Ok(()) };
        match self.machine.read_as(process, &path) {
            Some(bytes) if self.machine.disk().read(&path)?.as_ref() != Some(&bytes) => {
                self.machine.disk().write(&path, &bytes, 0o600)
            }
            _ => Ok(()),
        }
    }
}

impl Prepared {
    /// With no running kubelet to look through, its files are looked at on the host.
    pub(super) fn require_nothing_hidden(&self, files: &dyn Files, sights: Option<&Sights>) -> Result<(), Refusal> {
        let earlier = settings::paths(&self.journal.intent.settings());
        for (name, mount) in &self.plan.layout.covers {
            let was_ours = earlier.iter().any(|setting| setting.name() == *name);
            let hidden = match sights.filter(|sights| sights.kubelet.is_some()) {
                Some(sights) => sights.hidden_by(mount, was_ours),
                None => (self.plan.base.launch.on_the_host(&mount.target))
                    .filter(|place| !was_ours && Some(place) != mount.source.as_ref())
                    .and_then(|place| mounts::first_file(files, &place)),
            };
            if let Some(hidden) = hidden.filter(|_| self.paths.iter().any(|asked| asked.name() == *name)) {
                refuse!(
                    "{name}: a mount at {} would hide what the kubelet has there ({hidden}); move that away, or choose \
                     another path",
                    mount.target
                );
            }
        }
        Ok(())
    }

    /// The units whose files change, but for a new one whose setting holds already.
    fn touched_steps(&self, files: &dyn Files, holding: &[String]) -> Vec<String> {
        let supervisor = crate::host::supervisor(files.os());
        let holds = |unit: &String| self.plan.units.iter().any(|(name, own)| own == unit && holding.contains(name));
        let units = self.plan.writes.iter().filter_map(|(path, edit)| Some((supervisor.step_of(path)??, edit)));
        units.filter(|(unit, edit)| edit.before.is_some() || !holds(unit)).map(|(unit, _)| unit).collect()
    }

    /// Adds the paths to a verdict on the kubelet, and names the units to stop and start for them.
    pub(super) fn judge_paths(
        &self,
        files: &dyn Files,
        sights: &Sights,
        verdict: Verdict,
    ) -> Result<(Verdict, Vec<String>), Refusal> {
        self.paths.iter().try_for_each(|setting| sights.require_on_the_host(setting))?;
        self.require_nothing_hidden(files, Some(sights))?;
        let (mut proven, mut why, mut units, mut restarts) = (Vec::new(), Vec::new(), Vec::new(), false);
        let (plan, is_contained) = (&self.plan, self.plan.target.launch.container.is_some());
        for setting in &self.paths {
            let fault = match sights.prove(setting) {
                Ok(evidence) => {
                    proven.push(evidence);
                    continue;
                }
                Err(fault) => fault,
            };
            let own: Vec<_> =
                plan.units.iter().filter(|(name, _)| *name == setting.name()).map(|it| it.1.clone()).collect();
            if own.is_empty() && !is_contained && matches!(verdict, Verdict::Holds(_)) {
                refuse!("{fault}; check the node's own mounts, and any setting in the kubelet's unit that isolates it");
            }
            restarts |= is_contained && (own.is_empty() || plan.layout.inside.iter().any(|it| it.0 == setting.name()));
            why.push(fault);
            units.extend(own);
        }
        let holding: Vec<String> = proven.iter().map(|evidence| evidence.name.clone()).collect();
        units.extend(self.touched_steps(files, &holding));
        units.sort();
        units.dedup();
        if why.is_empty() && !units.is_empty() {
            why.push(format!("{} must change", units.join(", ")));
        }
        if units.iter().any(|unit| unit.ends_with(".mount")) {
            self.require_unused(sights, &holding)?;
        }
        let verdict = match verdict {
            Verdict::Holds(mut proof) if why.is_empty() => {
                proof.settings.extend(proven);
                Verdict::Holds(proof)
            }
            Verdict::NeedsRestart(first) => Verdict::NeedsRestart([vec![first], why].concat().join("; ")),
            Verdict::Unhealthy(fault) => Verdict::Unhealthy(fault),
            _ if restarts => Verdict::NeedsRestart(why.join("; ")),
            Verdict::NeedsServices(first) => Verdict::NeedsServices([vec![first], why].concat().join("; ")),
            _ if !why.is_empty() => Verdict::NeedsServices(why.join("; ")),
            other => other,
        };
        Ok((verdict, units))
    }

    /// systemd unmounts whatever lies beneath a mount that it stops, such as pods' volumes.
    fn require_unused(&self, sights: &Sights, holding: &[String]) -> Result<(), Refusal> {
        let [earlier, later] = [&self.journal.intent, &self.intent].map(|intent| settings::paths(&intent.settings()));
        let stays = |it: &PathSetting| later.contains(it) && (holding.contains(&it.name()) || !self.paths.contains(it));
        let binds = earlier
            .iter()
            .filter_map(|it| if let PathSetting::Bind(bind) = it { Some((it, bind.target())) } else { None });
        let going: Vec<&str> = binds.clone().filter(|(it, _)| !stays(it)).map(|(_, target)| target).collect();
        match sights.mount_beneath(&going, &binds.map(|(_, target)| target).collect::<Vec<_>>()) {
            Some(path) => {
                refuse!("{path} is mounted beneath a bind mount that is to go or change; drain the node first")
            }
            None => Ok(()),
        }
    }
}
