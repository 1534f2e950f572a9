//! Daemons that own the kubelet's files, and would revert or punish an edit to them.

use serde_json::Value;

use crate::error::{Result, refuse};
use crate::files::{Files, Os};
use crate::launch::windows::registry;
use crate::launch::{systemd, windows};
use crate::plan::Plan;
use crate::plan::kubelet::FilePlan;
use crate::plan::step;

const WICD: &str = "windows-instance-config-daemon";
const MCD: &str = "machine-config-daemon";
/// The MachineConfig that the node has now.
const MACHINE_CONFIG: &str = "/etc/machine-config-daemon/currentconfig";

/// The one that a node with this operating system may have.
pub fn daemon(os: Os) -> &'static str {
    if os == Os::Windows { WICD } else { MCD }
}

/// `runs` tells whether that runs on a live node. On a tree, it counts if it would once the node boots.
pub fn check(disk: &dyn Files, plan: &Plan, runs: Option<bool>) -> Result<()> {
    // Undoing an edit of ours is no fight.
    let is_theirs = |path: &&String| plan.after.files.get(*path).is_some_and(|edit| edit.before.is_some());
    let kubelets = step::writes(&plan.steps).filter(|write| write.for_kubelet || write.whole.is_some());
    let mut edits = kubelets.map(|write| &write.path).filter(is_theirs).peekable();
    if edits.peek().is_none() {
        return Ok(());
    }
    if disk.os() == Os::Windows {
        let edits_the_service = edits.any(|path| registry::service_of(path).is_some());
        if edits_the_service && (windows::starts_at_boot(disk, WICD)? || runs == Some(true)) {
            refuse!(
                "OpenShift's Windows Instance Config Daemon (the service {WICD}) owns the kubelet's command line, and \
                 would put it back within minutes; make the change through the Windows Machine Config Operator, or \
                 stop and disable that service. Settings under config still work"
            );
        }
    } else if runs.unwrap_or_else(|| disk.changed_at(MACHINE_CONFIG).is_some()) {
        let owned = machine_config_files(disk);
        if let Some(path) = edits.find(|path| owned.as_ref().is_none_or(|owned| owned.contains(path))) {
            refuse!(
                "OpenShift's Machine Config Daemon owns {path}, and an edit there would degrade the node; make the \
                 change with a MachineConfig or a KubeletConfig"
            );
        }
    }
    Ok(())
}

/// What a user should know about the way that this node runs its kubelet.
pub fn cautions(files: &dyn Files, plan: &FilePlan) -> Vec<String> {
    let launch = &plan.base.launch;
    let mut found = Vec::from_iter(launch.embedding.as_ref().filter(|_| plan.restarts).map(|embedding| {
        format!("the kubelet restarts with all of {}, which includes {}", launch.service, embedding.company)
    }));
    if !plan.owned.is_empty() && launch.os == Os::Linux && systemd::os_id(files).is_some_and(|id| id == "cos") {
        let lapses = "/etc is volatile here, so after a reboot the settings may lapse until the agent has repaired them, \
                      and the guard cannot outlive a reboot";
        found.push(lapses.to_owned());
    }
    found
}

/// `None` if that cannot be told.
fn machine_config_files(disk: &dyn Files) -> Option<Vec<String>> {
    let config: Value = serde_json::from_slice(&disk.read_up_to(MACHINE_CONFIG, 16 << 20).ok()??).ok()?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let ignition = config.pointer("/spec/config")?;
    let mut paths: Vec<String> = list(&ignition["storage"]["files"]).iter().map(|file| text(&file["path"])).collect();
    for unit in list(&ignition["systemd"]["units"]) {
        let path = format!("/etc/systemd/system/{}", text(&unit["name"]));
        paths.extend(list(&unit["dropins"]).iter().map(|drop_in| format!("{path}.d/{}", text(&drop_in["name"]))));
        paths.push(path);
    }
    paths.iter().map(|path| disk.resolve(path).ok()).collect()
}
