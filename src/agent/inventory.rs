//! Takes a node's inventory, as the text that goes into its status.

use std::time::Duration;

use crate::api::conditions::MAX_MESSAGE;
use crate::apply::NodeReconciler;
use crate::fleet::inventory::{Inventory, Parts};
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::kubelet::effective::Effective;
use crate::kubelet::requirements::Host;
use crate::kubelet::version::KubeletVersion;
use crate::launch::require_changeable;
use crate::plan::Intent;
use crate::text::one_line;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// `now` and `own` are what the files give with and without nodeconfig. Also returns when to take it again, if the
/// kubelet did not answer: the younger it is, the sooner.
pub async fn take(
    node: &NodeReconciler<impl Machine, impl Probe>,
    [now, own]: [&Effective; 2],
    process: &Process,
    intent: &Intent,
    version: Option<&KubeletVersion>,
) -> (String, Option<Duration>) {
    // What the kubelet says is remembered, so a first change need not wait for it.
    let answer = node.look(now, process, &[]).await;
    let pause = answer.is_err().then(|| process.started.elapsed().unwrap_or_default().min(LONGEST_PAUSE));
    let seen = &answer.unwrap_or_else(|_| node.glance(now, process));
    let (files, hostname) = (node.machine.disk(), node.machine.hostname());
    let (standing, refusal) = (intent.standing(), require_changeable(files).err().map(|refusal| refusal.to_string()));
    let own_facts = Host::read(files);
    let host = Host {
        runtime: node.machine.runtime_version(&now.runtime_endpoint()).await.or(own_facts.runtime),
        ..own_facts
    };
    let parts = Parts { version, host, hostname, now, own, seen, standing, pinned: &intent.pinned, refusal, files };
    (Inventory::of(parts).to_text(), pause)
}

pub fn lacking(why: &str) -> String {
    Inventory::lacking(&one_line(why, MAX_MESSAGE)).to_text()
}
