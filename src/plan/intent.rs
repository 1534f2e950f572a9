//! Whose settings a node carries. A request from the cluster never undoes what was applied locally
//! or kept, nor the other way round. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::node_config::{CloudProvider, CloudProviderMode};
use crate::kubelet::index::SettingIndex;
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
    /// Takes out what a kubelet that goes between these minor versions has outlived, and leaves the rest.
    Upgraded {
        from: u32,
        to: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// By the NodeConfig's uid.
    pub declared: BTreeMap<String, Declared>,
    /// From `apply`.
    pub local: Declared,
    /// From NodeConfigs that have gone.
    pub kept: Declared,
    /// A provider that no NodeConfig declares any more, with what was declared for its sake. Only another provider
    /// ends it, so that no deletion, revert or relabelling sends a node back to its old one.
    #[serde(default, skip_serializing_if = "is_nothing")]
    pub migrated: Declared,
    /// What the in-tree provider supplied, for as long as the node is without it.
    #[serde(default)]
    pub pinned: Declared,
}

fn is_nothing(declared: &Declared) -> bool {
    *declared == Declared::default()
}

/// Whether a node may need this setting for as long as it has the provider that was declared beside it.
fn goes_with_the_provider(setting: &Setting) -> bool {
    const FLAGS: [&str; 4] =
        ["image-credential-provider-", "hostname-override", "node-ip", "azure-container-registry-"];
    const GATES: [&str; 5] = [
        "DisableCloudProviders",
        "DisableKubeletCloudCredentialProviders",
        "KubeletCredentialProviders",
        "CSIMigration",
        "InTreePlugin",
    ];
    match setting {
        Setting::CloudProvider(_) | Setting::Service(_) | Setting::File(_) => true,
        Setting::Flag { name, .. } => FLAGS.iter().any(|flag| name.starts_with(flag)),
        other => other.gate().is_some_and(|name| GATES.iter().any(|gate| name.starts_with(gate))),
    }
}

/// The layers as one list. An earlier layer wins.
fn stack(layers: impl IntoIterator<Item = Vec<Setting>>) -> Vec<Setting> {
    layers.into_iter().fold(Vec::new(), |above, mut layer| {
        let index = SettingIndex::of(&above);
        layer.retain(|setting| !index.overlaps(setting));
        [above, layer].concat()
    })
}

/// NodeConfigs may share the provider, and no other setting.
fn all_of(declared: &BTreeMap<String, Declared>) -> Vec<Setting> {
    let mut has_provider = false;
    let mut is_repeated =
        |it: &Setting| matches!(it, Setting::CloudProvider(_)) && std::mem::replace(&mut has_provider, true);
    declared.values().flat_map(flatten).filter(|setting| !is_repeated(setting)).collect()
}

impl Request {
    /// What the running kubelet must be seen to have.
    pub fn settings(&self) -> Vec<Setting> {
        match self {
            Self::Cluster { declared, .. } => all_of(declared),
            Self::Local(spec) => flatten(spec),
            Self::Restore | Self::Upgraded { .. } => Vec::new(),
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
        let layers = [&self.migrated, &self.local, &self.kept, &self.pinned].map(flatten);
        stack([all_of(&self.declared)].into_iter().chain(layers))
    }

    /// What no NodeConfig in the cluster stands behind.
    pub fn standing(&self) -> Vec<Setting> {
        stack([&self.migrated, &self.local, &self.kept].map(flatten))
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
        let in_force = SettingIndex::of(&in_force);
        let is_in_force = |setting: &Setting| in_force.overlapping(setting).iter().any(|(it, ())| *it == setting);
        let standing = |spec: &Declared| -> Vec<Setting> {
            flatten(spec).into_iter().filter(|setting| holds(setting) || !is_in_force(setting)).collect()
        };
        let asked = request.settings();
        let taken_over = SettingIndex::of(&asked);
        let mut next = match request {
            Request::Restore => Self::default(),
            Request::Upgraded { from, to } => {
                let next = self.for_version(*from, *to);
                return (next.clone(), next.settings());
            }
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
                    settings.retain(|setting| kept.contains(uid) || !taken_over.overlaps(setting));
                    settings
                });
                let kept = assemble(&stack(left.chain([standing(&self.kept)])));
                Self { declared: declared.clone(), local: assemble(&standing(&self.local)), kept, ..Self::default() }
            }
        };
        if *request != Request::Restore {
            next.migrated = assemble(&self.migrated_after(request, &asked, standing));
        }
        let unpinned = stack([asked.clone(), next.settings()]);
        if let Some(provider) = cloud_provider(&unpinned).filter(|provider| provider.mode != CloudProviderMode::InTree)
        {
            next.pinned =
                if self.pinned == Declared::default() { assemble(&pins(provider)) } else { self.pinned.clone() };
        }
        let settings = stack([asked, next.settings()]);
        (next, settings)
    }

    fn migrated_after(
        &self,
        request: &Request,
        asked: &[Setting],
        standing: impl Fn(&Declared) -> Vec<Setting>,
    ) -> Vec<Setting> {
        let has_provider = |spec: &Declared| spec.kubelet.cloud_provider.is_some();
        // Of a NodeConfig that goes in any other way, everything is kept.
        let withdraws_it = |uid: &String| match request {
            Request::Cluster { declared, restored, .. } => {
                restored.contains(uid) || declared.get(uid).is_some_and(|now| !has_provider(now))
            }
            _ => false,
        };
        let withdrawn = self.declared.iter().filter(|(uid, spec)| has_provider(spec) && withdraws_it(uid));
        let withdrawn = withdrawn.map(|(_, spec)| standing(spec).into_iter().filter(goes_with_the_provider).collect());
        let mode = |settings: &[Setting]| cloud_provider(settings).map(|provider| provider.mode);
        let stays = |layer: &Vec<Setting>| mode(asked).is_none_or(|declared| mode(layer) == Some(declared));
        let mut settings = stack(withdrawn.chain([standing(&self.migrated)]).filter(stays));
        // Whoever declares one of them takes it over. The provider stays, to say what the rest are for.
        let taken_over = SettingIndex::of(asked);
        settings.retain(|setting| matches!(setting, Setting::CloudProvider(_)) || !taken_over.overlaps(setting));
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{from_yaml, settings};

    const MIGRATION: &str = "{cloudProvider: {mode: External}, args: {v: '3', image-credential-provider-config: /c},
                              services: [{name: manager, command: [/m]}]}";
    const KEPT: [&str; 4] =
        ["args.image-credential-provider-config", "args.node-ip", "cloudProvider", "services.manager"];

    /// The intent after each request in turn, as a journal would give it back. A source without settings leaves.
    fn after(requests: &[&[(&str, Option<&str>)]]) -> Intent {
        requests.iter().fold(Intent::default(), |intent, sources| {
            let declared = sources.iter().filter_map(|(uid, spec)| Some(((*uid).to_owned(), from_yaml((*spec)?))));
            let restored = sources.iter().filter(|(_, spec)| spec.is_none()).map(|(uid, _)| (*uid).to_owned());
            let request =
                Request::Cluster { declared: declared.collect(), restored: restored.collect(), kept: Vec::new() };
            let (next, _) = intent.after(&request, |_| true, |_| settings("args: {node-ip: 10.0.0.1}"));
            serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap()
        })
    }

    fn names(intent: &Intent) -> Vec<String> {
        let mut names: Vec<String> = intent.settings().iter().map(Setting::name).collect();
        names.sort();
        names
    }

    #[test]
    fn a_provider_and_what_it_needs_outlast_its_node_config_and_its_field() {
        for withdrawal in [None, Some("{}")] {
            assert_eq!(names(&after(&[&[("a", Some(MIGRATION))], &[("a", withdrawal)]])), KEPT);
            assert_eq!(names(&after(&[&[("a", Some(MIGRATION))], &[("a", withdrawal)], &[("b", Some("{}"))]])), KEPT);
        }
    }

    #[test]
    fn declaring_another_provider_is_the_way_back_and_that_one_stays_too() {
        let back = "cloudProvider: {mode: InTree, name: azure}";
        let intent = after(&[&[("a", Some(MIGRATION))], &[("a", None)], &[("b", Some(back))], &[("b", None)]]);
        assert_eq!(intent.settings(), settings(back));
        assert_eq!(intent.after(&Request::Restore, |_| true, |_| Vec::new()), (Intent::default(), Vec::new()));
    }

    #[test]
    fn a_service_goes_when_it_is_taken_out_from_beside_a_provider_that_is_declared() {
        let (whole, bare) = (Some(MIGRATION), Some("cloudProvider: {mode: External}"));
        assert_eq!(names(&after(&[&[("a", whole)], &[("a", None), ("b", bare)]])), KEPT);
        let intent = after(&[&[("a", whole)], &[("a", None)], &[("b", whole)], &[("b", bare)]]);
        assert_eq!(names(&intent), ["args.node-ip", "cloudProvider"]);
        let unrelated = Some("services: [{name: other, command: [/o]}]");
        assert_eq!(names(&after(&[&[("a", whole), ("b", unrelated)], &[("a", None), ("b", None)]])), KEPT);
    }
}
