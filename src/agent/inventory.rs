//! Takes a node's inventory, as the text that goes into its status.

use crate::api::conditions::MAX_MESSAGE;
use crate::host::machine::{Machine, Process};
use crate::host::probe::Probe;
use crate::host::require_changeable;
use crate::inventory::{Inventory, Parts};
use crate::kubelet::effective::Effective;
use crate::kubelet::version::KubeletVersion;
use crate::text::one_line;
use crate::transaction::{Intent, Node};

/// `now` and `own` are what the files give with and without nodeconfig.
pub async fn take(
    node: &Node<impl Machine, impl Probe>,
    [now, own]: [&Effective; 2],
    process: &Process,
    intent: &Intent,
    version: Option<&KubeletVersion>,
) -> String {
    // What the kubelet says is remembered, so a first change need not wait for it.
    let seen = &node.look(now, process, &[]).await.unwrap_or_else(|_| node.glance(now, process));
    let (files, hostname) = (node.machine.disk(), node.machine.hostname());
    let (standing, refusal) = (intent.standing(), require_changeable(files).err().map(|refusal| refusal.0));
    Inventory::of(Parts { version, hostname, now, own, seen, standing, pinned: &intent.pinned, refusal, files })
        .to_text()
}

pub fn lacking(why: &str) -> String {
    Inventory::lacking(&one_line(why, MAX_MESSAGE)).to_text()
}
