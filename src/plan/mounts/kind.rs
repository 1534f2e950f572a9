//! The steps and checks for mounts and paths, and the refusal of what would hide or unmount data. Their files are
//! drafted with the kubelet's.

use std::collections::BTreeSet;

use super::{DEVICE_PLUGINS, MountViews, first_file};
use crate::api::paths::HostPathType::{DirectoryOrCreate, FileOrCreate};
use crate::error::{Result, refuse};
use crate::files::{self, Files};
use crate::kubelet::launch::Launch;
use crate::kubelet::settings::{self, PathSetting, Setting};
use crate::launch;
use crate::plan::check::{Deadline, Subject};
use crate::plan::step::{self, Step, Unit};
use crate::plan::{Input, Kind, Need, Plan};

pub const SOCKET: PathSetting = PathSetting::Socket { exposed: true };

pub struct Mounts;

impl Kind for Mounts {
    fn has(&self, setting: &Setting) -> bool {
        setting.path().is_some()
    }

    fn plan(&self, input: &Input, plan: &mut Plan) -> Result<()> {
        let (paths, units) = (plan.kubelet.paths.clone(), plan.kubelet.files.units.clone());
        let Some(views) = input.facts.mounts() else { return require_nothing_hidden(plan, input.files, None) };
        paths.iter().try_for_each(|setting| views.require_on_the_host(setting))?;
        require_nothing_hidden(plan, input.files, Some(views))?;
        let (is_contained, kubelet_holds) =
            (plan.kubelet.files.target.launch.container.is_some(), plan.proof.is_some());
        let (mut holding, mut to_stop) = (Vec::new(), BTreeSet::new());
        for setting in &paths {
            let own: Vec<&String> = units.iter().filter(|(name, _)| *name == setting.name()).map(|it| &it.1).collect();
            match views.prove(setting) {
                Ok(evidence) => {
                    holding.push(setting.name());
                    plan.add_evidence(&evidence);
                }
                Err(fault) if own.is_empty() && !is_contained && kubelet_holds => refuse!(
                    "{fault}; check the node's own mounts, and any setting in the kubelet's unit that isolates it"
                ),
                Err(cause) => {
                    let is_inside = plan.kubelet.files.layout.inside.iter().any(|(name, _)| *name == setting.name());
                    let needs_a_new_container = is_contained && (own.is_empty() || is_inside);
                    plan.require(if needs_a_new_container { Need::Restart } else { Need::Change }, cause);
                    to_stop.extend(own.into_iter().cloned());
                }
            }
        }
        to_stop.extend(rewritten_units(plan, input.files, &holding));
        if holding.len() == paths.len() && !to_stop.is_empty() {
            plan.require(Need::Change, format!("{} must change", Vec::from_iter(to_stop.clone()).join(", ")));
        }
        if to_stop.iter().any(|unit| unit.ends_with(".mount")) {
            require_unused(plan, views, &holding)?;
        }

        for name in to_stop {
            let was_running = plan.before.files.keys().any(|path| files::file_name(path) == name);
            let stays = units.iter().any(|(_, unit)| *unit == name);
            plan.cycle(Unit { name, has_process: false }, was_running, stays);
        }
        // The kubelet's record of which pod has which device would be hidden when its directory becomes the host's.
        if plan.need >= Need::Change && units.iter().any(|(name, _)| *name == SOCKET.name()) {
            plan.steps.push(Step::CopyOut { path: format!("{DEVICE_PLUGINS}/kubelet_internal_checkpoint") });
        }
        if !paths.is_empty() {
            plan.rechecks.push(Subject::Paths(paths.clone()));
            plan.check(Subject::Paths(paths), Deadline::Now);
        }
        Ok(())
    }
}

/// A runtime gives its containers a few devices, and links lead into mounts. That is not worth a restart.
pub fn is_seen_without_a_mount(setting: &Setting, launch: &Launch, views: Option<&MountViews>) -> bool {
    let Setting::Path(path @ PathSetting::Host(entry)) = setting else { return false };
    !matches!(entry.r#type, DirectoryOrCreate | FileOrCreate)
        && launch.on_the_host(&entry.path).as_ref() != Some(&entry.path)
        && views.is_some_and(|views| views.prove(path).is_ok())
}

/// With no running kubelet to look through, its files are looked at on the host.
fn require_nothing_hidden(plan: &Plan, files: &dyn Files, views: Option<&MountViews>) -> Result<()> {
    let earlier = settings::paths(&plan.before.intent.settings());
    for (name, mount) in &plan.kubelet.files.layout.covers {
        let was_ours = earlier.iter().any(|setting| setting.name() == *name);
        let hidden = match views.filter(|views| views.kubelet.is_some()) {
            Some(views) => views.hidden_by(mount, was_ours),
            None => (plan.kubelet.files.base.launch.on_the_host(&mount.target))
                .filter(|place| !was_ours && Some(place) != mount.source.as_ref())
                .and_then(|place| first_file(files, &place)),
        };
        if let Some(hidden) = hidden.filter(|_| plan.kubelet.paths.iter().any(|asked| asked.name() == *name)) {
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
fn rewritten_units(plan: &Plan, files: &dyn Files, holding: &[String]) -> Vec<String> {
    let supervisor = launch::supervisor(files.os());
    let holds =
        |unit: &String| plan.kubelet.files.units.iter().any(|(name, own)| own == unit && holding.contains(name));
    let units = step::writes(&plan.steps).filter_map(|it| Some((supervisor.step_of(&it.path)??, &it.edit)));
    units.filter(|(unit, edit)| edit.before.is_some() || !holds(unit)).map(|(unit, _)| unit).collect()
}

/// systemd unmounts whatever lies beneath a mount that it stops, such as pods' volumes.
fn require_unused(plan: &Plan, views: &MountViews, holding: &[String]) -> Result<()> {
    let [earlier, later] = [&plan.before.intent, &plan.after.intent].map(|intent| settings::paths(&intent.settings()));
    let stays =
        |it: &PathSetting| later.contains(it) && (holding.contains(&it.name()) || !plan.kubelet.paths.contains(it));
    let binds =
        earlier.iter().filter_map(|it| if let PathSetting::Bind(bind) = it { Some((it, bind.target())) } else { None });
    let going: Vec<&str> = binds.clone().filter(|(it, _)| !stays(it)).map(|(_, target)| target).collect();
    match views.mount_beneath(&going, &binds.map(|(_, target)| target).collect::<Vec<_>>()) {
        Some(path) => {
            refuse!("{path} is mounted beneath a bind mount that is to go or change; drain the node first")
        }
        None => Ok(()),
    }
}
