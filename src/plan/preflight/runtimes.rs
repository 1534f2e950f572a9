//! Refuses a restart of a container runtime that would take its containers with it.

use crate::api::service::stem;
use crate::error::{Result, refuse};
use crate::files::{Files, Os};
use crate::launch::systemd;
use crate::plan::step::Step;

/// A change starts the runtime on the planned files and its rollback on the present ones, so both have to be harmless.
pub fn require_lasting_containers(steps: &[Step], present: &dyn Files, planned: &dyn Files) -> Result<()> {
    for step in steps {
        let Step::Restart { service, dependents, .. } = step else { continue };
        for name in dependents.iter().chain([service]).map(|name| stem(name)) {
            if let Some(need) = lacks(name, present)? {
                refuse!("a restart of {service} would end every container of {name}'s; first give the node {need}");
            }
            if let Some(need) = lacks(name, planned)? {
                refuse!("with these files, a restart would end every container of {name}'s; keep {need}");
            }
        }
    }
    Ok(())
}

/// The shims that hold containers are in their runtime's unit. CRI-O moves its own out.
fn lacks(runtime: &str, files: &dyn Files) -> Result<Option<String>> {
    if runtime == "docker" && !has_live_restore(files) {
        return Ok(Some("live-restore in Docker's daemon.json".to_owned()));
    }
    let unit = format!("{runtime}.service");
    let has_shims = files.os() == Os::Linux && ["containerd", "docker"].contains(&runtime);
    Ok((has_shims && systemd::stop_ends_children(files, &unit)?).then(|| format!("KillMode=process in {unit}")))
}

fn has_live_restore(files: &dyn Files) -> bool {
    let config = files.read("/etc/docker/daemon.json").ok().flatten().unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(&config).is_ok_and(|config| config["live-restore"] == true)
}
