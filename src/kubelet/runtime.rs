//! The kubelet's container runtime, as CRI shows it.

use super::effective::Effective;
use crate::files::Os;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuntimeStatus {
    /// Those that are true, such as `RuntimeReady`.
    pub conditions: Vec<String>,
    /// The ids of the sandboxes that are ready.
    pub pods: Vec<String>,
}

impl RuntimeStatus {
    /// How it is worse than `before`. A few pods may have ended meanwhile, but not all.
    pub fn loss(&self, before: &Self) -> Option<String> {
        let is_gone = |name: &&String| name.ends_with("Ready") && !self.conditions.contains(name);
        let has_lost_its_pods = before.pods.len() > 1 && before.pods.iter().all(|id| !self.pods.contains(id));
        match before.conditions.iter().find(is_gone) {
            Some(name) => Some(format!("the container runtime is no longer {name}")),
            None => has_lost_its_pods.then(|| "the container runtime no longer knows its running pods".to_owned()),
        }
    }
}

impl Effective {
    /// As the host has it.
    pub fn runtime_endpoint(&self) -> String {
        let given = self.get(&["containerRuntimeEndpoint"]).and_then(|value| value.as_str());
        match (given.filter(|text| !text.is_empty()), self.launch.os) {
            (Some(text), Os::Linux) => {
                let path = text.trim_start_matches("unix://");
                self.launch.on_the_host(path).unwrap_or_else(|| path.to_owned())
            }
            (Some(text), Os::Windows) => text.to_owned(),
            (None, Os::Linux) => "/run/containerd/containerd.sock".to_owned(),
            (None, Os::Windows) => "npipe:////./pipe/containerd-containerd".to_owned(),
        }
    }
}
