//! The services that read a file only when they start. Each is restarted once, however many of its files change.

use super::layer::Entry;
use crate::api::service::stem;
use crate::error::{Result, refuse};
use crate::files::{self, Files};
use crate::kubelet::effective::Effective;
use crate::kubelet::process::Process;
use crate::plan::check::{Deadline, Subject, extend_once};
use crate::plan::facts::LiveFacts;
use crate::plan::kubelet::KubeletPlan;
use crate::plan::step::{self, Step, Unit};
use crate::plan::{Need, Obstacle, Plan};

/// The kubelet reads what these flags name once, and exits on what it cannot use.
const READ_AT_START: [&str; 2] = ["image-credential-provider-config", "cloud-config"];

fn is_the_kubelet(service: &str, kubelet: &KubeletPlan) -> bool {
    ["kubelet", stem(&kubelet.files.target.launch.service)].iter().any(|it| it.eq_ignore_ascii_case(stem(service)))
}

pub fn require_possible(service: &str) -> Result<()> {
    if service.starts_with("nodeconfig") || service.starts_with("dbus") {
        refuse!("nodeconfig needs {service} while it changes a node, and cannot restart it; take it out of restart");
    }
    Ok(())
}

fn is_read_at_the_start(entry: &Entry, files: &dyn Files, kubelet: &KubeletPlan) -> bool {
    let named = READ_AT_START.iter().filter_map(|flag| kubelet.files.target.path_flag(flag));
    let is_it =
        |path: String| files.resolve(&path).is_ok_and(|it| it == entry.path || it == files::parent(&entry.path));
    entry.restart.iter().any(|service| is_the_kubelet(service, kubelet)) || named.into_iter().any(is_it)
}

/// A change to such a file would otherwise be tried at the kubelet's next start, with nobody to undo it.
pub(super) fn is_for_the_kubelet(entry: &Entry, files: &dyn Files, kubelet: &KubeletPlan) -> bool {
    let reads_it = |side: &Effective| entry.is_read_by(files, side);
    is_read_at_the_start(entry, files, kubelet) || reads_it(kubelet.present()) || reads_it(&kubelet.files.target)
}

/// Returns whether anything that runs has to start after the file's last change.
pub(super) fn plan(
    entry: &Entry,
    (changes, for_kubelet): (bool, bool),
    files: &dyn Files,
    live: &LiveFacts,
    plan: &mut Plan,
) -> Result<bool> {
    let is_stale = |process: &Process| files.changed_at(&entry.path).is_some_and(|at| at > process.started);
    let cause = |service: &str| format!("{}: {service} has to read it", entry.name);
    let mut has_readers = is_read_at_the_start(entry, files, &plan.kubelet);
    if changes && for_kubelet {
        // The change may be what mends it.
        plan.obstacle.take_if(|obstacle| matches!(obstacle, Obstacle::Unhealthy(_)));
        plan.require(Need::Restart, cause("the kubelet"));
    } else if has_readers && plan.kubelet.process.as_ref().is_some_and(is_stale) {
        plan.require(Need::Restart, cause("the kubelet"));
    }
    for service in &entry.restart {
        let process = live.services.get(service);
        match process {
            _ if is_the_kubelet(service, &plan.kubelet) => continue,
            _ if step::stops(&plan.steps, service) => {}
            Some(process) if !changes && !is_stale(process) => {
                plan.proof.iter_mut().for_each(|proof| extend_once(&mut proof.services, [process.clone()]));
            }
            None if !changes || entry.declared.is_none() => {
                plan.warnings.push(format!("{}: {service} does not run, and so has not read it", entry.name));
                continue;
            }
            None if !entry.is_established => {
                refuse!("no service {service} runs on this node; correct restart, or start it")
            }
            _ => {
                plan.require(Need::Change, cause(service));
                restart(service, process, live, plan)?;
            }
        }
        has_readers = true;
    }
    Ok(has_readers)
}

fn restart(service: &str, process: Option<&Process>, live: &LiveFacts, plan: &mut Plan) -> Result<()> {
    if step::restarted(&plan.steps).any(|(name, _)| name == service) {
        return Ok(());
    }
    let bound = live.bound.get(service).cloned().unwrap_or_default();
    bound.iter().map(|name| stem(name)).chain([service]).try_for_each(require_possible)?;
    let (kubelet, mut dependents): (Vec<String>, Vec<String>) =
        bound.into_iter().partition(|name| is_the_kubelet(name, &plan.kubelet));
    if !kubelet.is_empty() {
        plan.require(Need::Restart, format!("the kubelet stops with {service}"));
    }
    dependents.retain(|name| !step::stops(&plan.steps, stem(name)));
    plan.steps.extend(dependents.iter().map(|name| Step::Start { unit: Unit::service(stem(name)) }));
    let instance = process.map(|process| process.instance.clone());
    plan.steps.push(Step::Restart { service: service.to_owned(), instance, dependents });
    plan.check(Subject::Runs(service.to_owned()), Deadline::Now);
    Ok(())
}
