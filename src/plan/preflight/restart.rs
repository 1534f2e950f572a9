//! Settings that a restart cannot change.

use serde_json::Value;

use crate::error::{Result, refuse};
use crate::files::{Files, Os};
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::launch::Launch;
use crate::kubelet::providers::Provider;
use crate::kubelet::settings::Setting;
use crate::kubelet::view::View;
use crate::workloads::NodeRecord;

const BY_HAND: &str = "drain the node, stop the kubelet, run `nodeconfig apply --root /`";

const RENAMES: &str = "--hostname-override makes this another Node, which its certificate does not cover";

/// Each with what it would do to a node that is in use.
const STRANDING: [(Key, &str); 5] = [
    (key!("cgroupDriver"), "strands the running pods in the old cgroups, and must match the container runtime's"),
    (key!("cgroupRoot"), "strands the running pods in the old cgroups"),
    (key!("cgroupsPerQOS"), "strands the running pods in the old cgroups"),
    (key!("containerRuntimeEndpoint"), "strands the running pods in the old runtime"),
    (key!("--root-dir"), "strands the running pods' volumes"),
];

#[derive(Clone, Copy)]
pub enum Registration<'a> {
    /// A file tree, or a node that has yet to join.
    NotInUse,
    /// It has joined, and there is no cluster to ask.
    Joined,
    Known(&'a NodeRecord),
}

pub struct Situation<'a> {
    /// What the kubelet runs with, as far as that can be seen.
    pub before: &'a View,
    pub after: &'a View,
    pub asked: &'a [Setting],
    pub files: &'a dyn Files,
    pub launch: &'a Launch,
    pub registration: Registration<'a>,
}

impl Situation<'_> {
    pub(super) fn changes(&self, name: Key) -> bool {
        let spelled = |view: &View| {
            let text = view.text(name).filter(|text| !text.is_empty())?;
            Some(text.replace("/var/run/", "/run/").trim_start_matches("unix://").trim_end_matches('/').to_owned())
        };
        self.before.differs(self.after, name) && spelled(self.before).is_none_or(|old| Some(old) != spelled(self.after))
    }
}

/// Returns warnings.
pub fn check(situation: &Situation) -> Result<Vec<String>> {
    let is_a_service = |view: &View| view.is_set(key!("--windows-service")) == Some(true);
    if situation.launch.os == Os::Windows && is_a_service(situation.before) != is_a_service(situation.after) {
        refuse!(
            "--windows-service must be on where the service runs kubelet.exe itself, and off where a script does, or \
             the service cannot start; leave it as it is"
        );
    }
    let node = match situation.registration {
        Registration::NotInUse => return Ok(passed_over(situation)),
        Registration::Joined => None,
        Registration::Known(node) => Some(node),
    };
    if let Some((name, harm)) = STRANDING.iter().find(|(name, _)| situation.changes(*name)) {
        refuse!("changing {name} {harm}; replace the node, or {BY_HAND} and reboot");
    }
    if renames(situation, node) {
        refuse!("changing {RENAMES}; replace the node");
    }
    registered_once(situation, node).map(|()| Vec::new())
}

/// What only a node that has joined refuses. Files alone do not tell whether this one has.
fn passed_over(situation: &Situation) -> Vec<String> {
    let stranding = STRANDING.iter().filter(|(name, _)| situation.changes(*name));
    let mut harms: Vec<String> = stranding.map(|(name, harm)| format!("changing {name} {harm}")).collect();
    harms.extend(renames(situation, None).then(|| format!("changing {RENAMES}")));
    let sent_once =
        keys!["--node-labels", "registerWithTaints", "providerID"].into_iter().filter(|name| situation.changes(*name));
    harms.extend(sent_once.map(|name| format!("{name} has an effect only if the node has yet to register")));
    harms.into_iter().map(|harm| format!("a node that has joined would refuse this: {harm}")).collect()
}

fn renames(situation: &Situation, node: Option<&NodeRecord>) -> bool {
    let keeps_name = node.is_some_and(|node| {
        situation.after.text(key!("--hostname-override")).is_some_and(|name| name.eq_ignore_ascii_case(&node.name))
    });
    let provider = situation.after.text(key!("--cloud-provider")).and_then(|name| Provider::named(&name));
    let is_ignored = provider.is_some_and(|provider| provider.names_the_node);
    situation.changes(key!("--hostname-override")) && !keeps_name && !is_ignored
}

/// The kubelet sends labels, taints and the provider's id only when it creates its Node.
fn registered_once(situation: &Situation, node: Option<&NodeRecord>) -> Result<()> {
    let asked = View::of_settings(situation.asked, None);
    let taints = match asked.get(key!("registerWithTaints")) {
        Some(Value::String(flag)) => {
            flag.split(',').map(|taint| taint.replacen("=:", ":", 1)).filter(|taint| !taint.is_empty()).collect()
        }
        Some(Value::Array(list)) => list.iter().map(crate::workloads::taint_text).collect(),
        _ => Vec::new(),
    };
    let labels = asked.text(key!("--node-labels")).unwrap_or_default();
    let labels =
        labels.split(',').filter(|label| !label.is_empty()).map(|label| label.split_once('=').unwrap_or((label, "")));
    let labels = labels.map(|(key, value)| (key.trim(), value.trim()));
    let id = asked.text(key!("providerID")).filter(|id| !id.is_empty());
    let lacking =
        |has: &dyn Fn(&NodeRecord) -> bool, name: Key| node.map_or(situation.changes(name), |node| !has(node));
    let name = node.map_or("NODE", |node| &node.name);
    for (key, value) in labels {
        if lacking(&|node| node.labels.get(key).is_some_and(|has| has == value), key!("--node-labels")) {
            refuse!(
                "--node-labels has no effect on a Node that exists; first run `kubectl label node {name} --overwrite \
                 {key}={value}`, and apply this through the cluster"
            );
        }
    }
    // A taint that is meant to be removed once the node is set up is rightly missing.
    for taint in taints.iter().filter(|_| situation.changes(key!("registerWithTaints"))) {
        if lacking(&|node| node.taints.contains(taint), key!("registerWithTaints")) {
            refuse!(
                "registerWithTaints has no effect on a Node that exists; first run `kubectl taint node {name} {taint}`, \
                 and apply this through the cluster"
            );
        }
    }
    if id.is_some_and(|id| lacking(&|node| node.provider_id == id, key!("providerID"))) {
        refuse!(
            "providerID has no effect on a Node that exists; replace the node, or set spec.providerID of Node {name} if it is empty"
        );
    }
    Ok(())
}
