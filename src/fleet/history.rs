//! What `rollout history` says of a NodeConfig's revisions, and what `rollout undo` makes of one.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::file::File;
use crate::api::history::{RevisionEntry, RevisionOutcome};
use crate::api::node_config::{NodeConfig, NodeConfigSpec};
use crate::api::nulls::LAST_APPLIED;
use crate::error::{Result, refusal, refuse};
use crate::kubelet::secrets::mask;
use crate::kubelet::settings::{Setting, flatten};

/// Each GitOps tool with its field managers, and the labels and annotations by which it marks what is its own.
const OWNERS: [(&str, &[&str], &[&str]); 2] = [
    (
        "Flux",
        &["kustomize-controller", "helm-controller"],
        &["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"],
    ),
    (
        "Argo CD",
        &["argocd-controller", "argocd-application-controller"],
        &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"],
    ),
];

#[derive(Serialize)]
pub struct Revision {
    #[serde(flatten)]
    pub entry: RevisionEntry,
    /// From the revision before it. `None` where the spec of either is no longer known.
    pub changes: Option<Vec<Change>>,
}

/// Null stands for a setting that is not declared.
#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub name: String,
    pub from: Value,
    pub to: Value,
}

/// Each setting as it is shown, and as it is compared. A service's command may hold a credential.
fn values(spec: &NodeConfigSpec) -> BTreeMap<String, (Value, Option<Setting>)> {
    let shown = |setting: &Setting| match setting.subject() {
        Setting::Config { value: Value::Null, .. } => json!("(the default)"),
        Setting::Config { value, .. } => value.clone(),
        Setting::Flag { value: Some(value), .. } | Setting::Sysctl { value, .. } => json!(value),
        Setting::CloudProvider(provider) => json!(provider),
        _ => json!("(declared)"),
    };
    let settings =
        flatten(&spec.declared()).into_iter().map(|it| (it.name(), (mask(&it.name(), &shown(&it)), Some(it))));
    settings.chain([("priority".to_owned(), (json!(spec.priority), None))]).collect()
}

pub fn changes(old: &NodeConfigSpec, new: &NodeConfigSpec) -> Vec<Change> {
    let (old, new) = (values(old), values(new));
    let names: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let change = |name: &String| {
        let [from, to] = [&old, &new].map(|side| side.get(name).map(|it| it.0.clone()).unwrap_or_default());
        Change { name: name.clone(), from, to }
    };
    names.into_iter().map(change).collect()
}

/// `specs` go with the `entries`.
pub fn revisions(entries: &[RevisionEntry], specs: &[Option<NodeConfigSpec>]) -> Vec<Revision> {
    let nothing = entries.first().filter(|first| first.generation == 1).map(|_| NodeConfigSpec::default());
    let earlier = [&nothing].into_iter().chain(specs);
    let revision = |(entry, (old, new)): (&RevisionEntry, (&Option<_>, &Option<_>))| Revision {
        entry: entry.clone(),
        changes: old.as_ref().zip(new.as_ref()).map(|(old, new)| changes(old, new)),
    };
    entries.iter().zip(earlier.zip(specs)).map(revision).collect()
}

/// The revision of that number, or else the latest that is not the `present` one and has not failed.
pub fn target<'a>(entries: &'a [RevisionEntry], present: &str, number: Option<i64>) -> Result<&'a RevisionEntry> {
    let Some(number) = number else {
        let has_failed = |revision: &str| {
            let latest = entries.iter().rfind(|entry| entry.revision == revision).map(|entry| entry.outcome);
            matches!(latest, Some(RevisionOutcome::Refused | RevisionOutcome::Halted | RevisionOutcome::Reverted))
        };
        let found = entries.iter().rfind(|entry| entry.revision != present && !has_failed(&entry.revision));
        return found.ok_or_else(|| {
            refusal!(
                "it has no earlier revision that did not fail; pass --to-revision, or delete it to restore its nodes"
            )
        });
    };
    match entries.iter().find(|entry| entry.number == number) {
        Some(entry) if entry.revision == present => refuse!("it has the settings of revision {number} already"),
        found => found.ok_or_else(|| refusal!("it has no revision {number}; `nodeconfig rollout history` lists them")),
    }
}

/// The `present` spec with the settings of an `earlier` one. Its selector and its pace stay.
pub fn undone(present: &NodeConfigSpec, earlier: &NodeConfigSpec) -> NodeConfigSpec {
    let NodeConfigSpec { priority, allow_unsafe, .. } = earlier.clone();
    let mut spec = NodeConfigSpec { priority, allow_unsafe, ..present.clone() }.declaring(earlier.declared());
    spec.files.iter_mut().for_each(|file| file.digest = None);
    spec
}

/// The files whose ConfigMap or Secret has been edited since, which no change to the spec undoes.
pub fn edited_sources(present: &NodeConfigSpec, earlier: &NodeConfigSpec) -> Vec<String> {
    let is_edited =
        |old: &&File| present.files.iter().any(|new| new.has_the_source_of(old) && new.digest != old.digest);
    earlier.files.iter().filter(is_edited).map(|file| file.path.clone()).collect()
}

/// The GitOps tool that would undo an undo.
pub fn owner(config: &NodeConfig) -> Option<&'static str> {
    let has_mark = |mark: &&str| config.labels().contains_key(*mark) || config.annotations().contains_key(*mark);
    let manages = |name: &&str| config.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(name));
    OWNERS.iter().find(|(_, managers, marks)| managers.iter().any(manages) || marks.iter().any(has_mark)).map(|it| it.0)
}

/// kubectl's note of what was applied client-side, with what an undo to `spec` changes. The next such apply takes out
/// whatever the note has and its own file lacks, so a pause must stay out of it.
pub fn last_applied(config: &NodeConfig, spec: &NodeConfigSpec) -> Option<String> {
    let mut applied: Value = serde_json::from_str(config.annotations().get(LAST_APPLIED)?).ok()?;
    let (noted, old, new) = (applied.get_mut("spec")?.as_object_mut()?, json!(config.spec), json!(spec));
    let is_kept = |key: &String| old.get(key) == new.get(key);
    noted.retain(|key, _| is_kept(key));
    noted.extend(new.as_object()?.clone().into_iter().filter(|(key, _)| !is_kept(key)));
    Some(applied.to_string())
}

/// The field managers, once what an undo by `manager` has written belongs to whoever applies the spec server-side. Else
/// their next apply would meet a conflict, and take nothing of it out. `None` if nobody applies it that way.
pub fn handed_back(config: &NodeConfig, manager: &str) -> Option<Vec<ManagedFieldsEntry>> {
    fn spec_of(entry: &mut ManagedFieldsEntry) -> Option<&mut Value> {
        entry.fields_v1.as_mut()?.0.get_mut("f:spec")
    }
    let mut entries = config.managed_fields().to_vec();
    let ours = entries.iter_mut().find(|entry| entry.manager.as_deref() == Some(manager))?;
    let ours = ours.fields_v1.as_mut()?.0.as_object_mut()?;
    let mut restored = std::mem::take(ours.remove("f:spec")?.as_object_mut()?);
    // No apply is to end a pause, or to undo a retry.
    let kept: Value = ["f:suspend", "f:rollout"].into_iter().filter_map(|key| restored.remove_entry(key)).collect();
    // An empty set would claim the spec itself.
    ours.extend((kept != json!({})).then(|| ("f:spec".to_owned(), kept)));
    let appliers = entries.iter_mut().filter(|entry| entry.operation.as_deref() == Some("Apply"));
    let theirs = appliers.filter_map(spec_of).find(|spec| spec.get("f:nodeSelector").is_some())?;
    json_patch::merge(theirs, &Value::Object(restored));
    Some(entries)
}

/// What is to be committed: nothing that the cluster or a tool has added, and no default.
pub fn manifest(config: &NodeConfig, spec: &NodeConfigSpec) -> Value {
    fn drop_defaults(value: &mut Value, defaults: &Value) {
        let Value::Object(fields) = value else { return };
        fields.retain(|key, field| defaults.get(key) != Some(field) || key == "nodeSelector");
        for (key, field) in fields.iter_mut() {
            defaults.get(key).into_iter().for_each(|defaults| drop_defaults(field, defaults));
        }
    }
    let own = |marks: &BTreeMap<String, String>| -> BTreeMap<String, String> {
        let is_added = |key: &str| {
            key.starts_with("nodeconfig.dev/")
                || key.starts_with("kubectl.kubernetes.io/")
                || key.ends_with("toolkit.fluxcd.io/namespace")
                || OWNERS.iter().any(|(.., marks)| marks.contains(&key))
        };
        marks.clone().into_iter().filter(|(key, _)| !is_added(key)).collect()
    };
    let mut bare = NodeConfig::new(&config.name_any(), spec.clone());
    [bare.metadata.labels, bare.metadata.annotations] =
        [config.labels(), config.annotations()].map(|marks| Some(own(marks)).filter(|marks| !marks.is_empty()));
    let mut manifest = json!(bare);
    drop_defaults(&mut manifest["spec"], &json!(NodeConfigSpec::default()));
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    fn spec(rest: &str) -> NodeConfigSpec {
        from_yaml(&format!("{{nodeSelector: {{}}, {rest}}}"))
    }

    fn entries(story: &str) -> Vec<RevisionEntry> {
        let entry = |(number, pair): (i64, &str)| {
            let (revision, outcome) = pair.split_once(':').unwrap();
            from_yaml(&format!(
                "{{number: {number}, revision: {revision}, generation: {number}, time: '2030-01-01T00:00:00Z',
                  outcome: {outcome}, storedIn: a/b}}"
            ))
        };
        (1..).zip(story.split(' ')).map(entry).collect()
    }

    #[test]
    fn an_undo_passes_over_the_revisions_that_failed() {
        for (story, expected) in [
            ("a:Completed b:Halted c:Refused x:Halted", Some(1)),
            ("a:Completed b:Superseded x:RollingOut", Some(2)),
            ("a:Completed b:Completed c:Completed b:Halted x:Halted", Some(3)),
            ("x:Completed b:Halted x:Completed", None),
        ] {
            assert_eq!(target(&entries(story), "x", None).ok().map(|entry| entry.number), expected, "{story}");
        }
        let entries = entries("a:Halted x:Halted");
        assert_eq!([1, 2, 3].map(|number| target(&entries, "x", Some(number)).is_ok()), [true, false, false]);
    }

    #[test]
    fn a_credential_is_seen_to_change_and_is_not_shown() {
        let with = |token: &str| {
            spec(&format!(
                "kubelet: {{config: {{staticPodURL: 'https://{token}@a'}}}}, services: [{{name: s, command: [/s, {token}]}}]"
            ))
        };
        let found = changes(&with("hunter2"), &with("hunter3"));
        assert!(found.len() == 2 && !json!(found).to_string().contains("hunter"), "{found:?}");
    }

    #[test]
    fn the_manifest_to_commit_has_the_old_settings_the_present_pace_and_nothing_of_the_clusters() {
        let present = spec("kubelet: {args: {v: '2'}}, sysctls: {vm.a: '1'}, rollout: {canary: 2}");
        let mut config = NodeConfig::new("a", present);
        assert_eq!(owner(&config), None);
        config.metadata.labels = from_yaml("{team: x, kustomize.toolkit.fluxcd.io/name: nodes}");
        config.metadata.annotations = from_yaml("{nodeconfig.dev/last-good: x}");
        let undone = undone(&config.spec, &spec("kubelet: {config: {maxPods: null}}, rollout: {canary: 9}"));
        let expected: Value = from_yaml(
            "{apiVersion: nodeconfig.dev/v1alpha1, kind: NodeConfig, metadata: {name: a, labels: {team: x}},
              spec: {nodeSelector: {}, kubelet: {config: {maxPods: null}}, rollout: {canary: 2}}}",
        );
        assert_eq!((owner(&config), manifest(&config, &undone)), (Some("Flux"), expected));
    }
}
