//! Whose settings a node carries. A request from the cluster never undoes what was applied locally
//! or kept, nor the other way round. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::node_config::{CloudProvider, CloudProviderMode};
use crate::kubelet::settings::{self, Declared, PathSetting, Setting, assemble, cloud_provider, flatten};

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Request {
    /// Each NodeConfig's settings, by its uid. `restored` are those that leave and take theirs along.
    Cluster {
        declared: BTreeMap<String, Declared>,
        restored: Vec<String>,
        kept: Vec<String>,
    },
    /// Takes the place of the last such request.
    Local(Declared),
    Restore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// By the NodeConfig's uid.
    pub declared: BTreeMap<String, Declared>,
    /// From `apply`.
    pub local: Declared,
    /// From NodeConfigs that have gone.
    pub kept: Declared,
    /// What the in-tree provider supplied, for as long as the node is without it.
    #[serde(default)]
    pub pinned: Declared,
}

fn is_covered(setting: &Setting, by: &[Setting]) -> bool {
    by.iter().any(|other| other.overlaps(setting))
}

/// The layers as one list. An earlier layer wins.
fn stack(layers: impl IntoIterator<Item = Vec<Setting>>) -> Vec<Setting> {
    layers.into_iter().fold(Vec::new(), |above, mut layer| {
        layer.retain(|setting| !is_covered(setting, &above));
        [above, layer].concat()
    })
}

impl Request {
    /// What the running kubelet must be seen to have.
    pub fn settings(&self) -> Vec<Setting> {
        match self {
            Self::Cluster { declared, .. } => declared.values().flat_map(flatten).collect(),
            Self::Local(spec) => flatten(spec),
            Self::Restore => Vec::new(),
        }
    }

    /// What it must be seen to have of the host's files.
    pub fn paths(&self) -> Vec<PathSetting> {
        let mut paths = settings::paths(&self.settings());
        paths.retain(|path| *path != PathSetting::Socket { exposed: false });
        paths
    }
}

impl Intent {
    pub fn settings(&self) -> Vec<Setting> {
        let layers = [&self.local, &self.kept, &self.pinned].map(flatten);
        stack([self.declared.values().flat_map(flatten).collect()].into_iter().chain(layers))
    }

    /// What no NodeConfig in the cluster stands behind.
    pub fn standing(&self) -> Vec<Setting> {
        stack([&self.local, &self.kept].map(flatten))
    }

    /// The intent after `request`, and every setting that the files must then have. Nobody enforces a
    /// local or kept setting, so one that no longer `holds` is forgotten. `pins` are asked for once.
    pub fn after(
        &self,
        request: &Request,
        holds: impl Fn(&Setting) -> bool,
        pins: impl FnOnce(&CloudProvider) -> Vec<Setting>,
    ) -> (Self, Vec<Setting>) {
        let in_force = self.settings();
        let standing = |spec: &Declared| -> Vec<Setting> {
            flatten(spec).into_iter().filter(|setting| holds(setting) || !in_force.contains(setting)).collect()
        };
        let asked = request.settings();
        let mut next = match request {
            Request::Restore => Self::default(),
            Request::Local(spec) => Self {
                declared: self.declared.clone(),
                local: spec.clone(),
                kept: assemble(&standing(&self.kept)),
                ..Self::default()
            },
            Request::Cluster { declared, restored, kept } => {
                let gone =
                    self.declared.iter().filter(|(uid, _)| !declared.contains_key(*uid) && !restored.contains(uid));
                // A NodeConfig that vanished without a word, as when the cluster is rebuilt from a
                // backup, has asked for no undoing. Its successor takes over what it declares.
                let left = gone.map(|(uid, spec)| {
                    let mut settings = standing(spec);
                    settings.retain(|setting| kept.contains(uid) || !is_covered(setting, &asked));
                    settings
                });
                let kept = assemble(&stack(left.chain([standing(&self.kept)])));
                Self { declared: declared.clone(), local: assemble(&standing(&self.local)), kept, ..Self::default() }
            }
        };
        let unpinned = stack([asked.clone(), next.settings()]);
        if let Some(provider) = cloud_provider(&unpinned).filter(|provider| provider.mode != CloudProviderMode::InTree)
        {
            next.pinned =
                if self.pinned == Declared::default() { assemble(&pins(provider)) } else { self.pinned.clone() };
        }
        let settings = stack([asked, next.settings()]);
        (next, settings)
    }
}
