//! Reads NodeConfigs from a manifest as kubectl would, and as strictly as the API server. It goes on past a mistake,
//! so that one run lists them all.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;

use super::contents::{Source, SourceKind};
use super::node_config::{NodeConfig, NodeConfigSpec};
use super::shape::{self, Fields, Repairs};
use super::validate;
use crate::error::{Error, refusal};
use crate::text::{Encoding, did_you_mean};
use crate::yaml::{self, DuplicateKeys};

pub const MAX_BYTES: u64 = 4 << 20;
const GROUP: &str = "nodeconfig.dev";
const API_VERSION: &str = "nodeconfig.dev/v1alpha1";
const KIND: &str = "NodeConfig";

pub struct Loaded {
    /// Where it has `faults`, only the settings that they leave sound.
    pub config: NodeConfig,
    /// The file and the NodeConfig, for messages.
    pub place: String,
    pub faults: Vec<Error>,
}

pub enum Document {
    NodeConfig(Box<Loaded>),
    /// By its name, what a file's content may come from.
    Source(SourceKind, String, Source),
    /// It cannot be read, or is a NodeConfig with a mistyped `apiVersion` or `kind`.
    Broken(Error),
    /// Of our kind's name, in somebody else's group. The text is a warning.
    Namesake(String),
    /// No Kubernetes object at all, such as a chart's values.
    Stray(Error),
}

/// What a file called `name` holds. Objects that are nothing to a NodeConfig are passed over.
pub fn parse(name: &str, bytes: &[u8]) -> Vec<Document> {
    // PowerShell's `>` writes UTF-16, and kubectl reads it.
    let text = Encoding::decode(bytes).ok_or_else(|| refusal!("{name}: not UTF-8 or UTF-16 text; save it as UTF-8"));
    let documents =
        match text.and_then(|(text, _)| yaml::documents(name, &yaml::separate_json(&text), DuplicateKeys::Refuse)) {
            Ok(documents) => documents,
            Err(fault) => return vec![Document::Broken(fault)],
        };
    let schema = super::crds::spec_schema();
    let objects = (1..).zip(documents).flat_map(|(number, it)| unlist(it).into_iter().map(move |it| (number, it)));
    objects.filter_map(|(number, object)| classify(object, name, number, &schema)).collect()
}

fn unlist(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items).into_iter().flat_map(unlist).collect(),
        _ => vec![document],
    }
}

fn is_near(text: &str, word: &str, edits: usize) -> bool {
    text.len() <= 64 && strsim::damerau_levenshtein(&text.to_lowercase(), &word.to_lowercase()) <= edits
}

/// A near miss is an error: passing over a mistyped NodeConfig would undo its settings on `apply`.
fn classify(object: Value, file: &str, number: usize, schema: &Value) -> Option<Document> {
    let place = format!("{file}: document {number}");
    let (version, kind) = (object["apiVersion"].as_str(), object["kind"].as_str());
    let group = version.and_then(|version| version.split('/').next()).unwrap_or_default();
    let has_our_kind = kind.is_some_and(|kind| is_near(kind, KIND, 2));
    let has_our_group = is_near(group, GROUP, 3);
    let (Some(version), Some(kind)) = (version, kind) else {
        let fault = refusal!("{place}: not a Kubernetes object: give it an apiVersion and a kind");
        let has_our_spec = ["/spec/nodeSelector", "/spec/kubelet"].iter().any(|field| object.pointer(field).is_some());
        return Some(if has_our_kind || has_our_group || has_our_spec {
            Document::Broken(fault)
        } else {
            Document::Stray(fault)
        });
    };
    // EKS, Harvester and others have a kind of this name, and none of theirs has a nodeSelector.
    let is_meant_for_us = !group.contains('.')
        || group.to_lowercase().replace('-', "").contains("nodeconfig")
        || object.pointer("/spec/nodeSelector").is_some();
    match (version, kind) {
        (API_VERSION, KIND) => {
            let name = object.pointer("/metadata/name").and_then(Value::as_str);
            let place = name.map_or(place, |name| format!("{file}: NodeConfig {name:?}"));
            Some(Document::NodeConfig(Box::new(node_config(object, place, schema))))
        }
        (API_VERSION, "NodeConfigState") => None,
        ("v1", "ConfigMap") => source::<ConfigMap>(SourceKind::ConfigMap, object),
        ("v1", "Secret") => source::<Secret>(SourceKind::Secret, object),
        _ if has_our_group || has_our_kind && is_meant_for_us => {
            Some(Document::Broken(refusal!("{place}: {version} has no kind {kind}; write {KIND} in {API_VERSION}")))
        }
        (_, KIND) => {
            Some(Document::Namesake(format!("{place}: passed over, since it is of {version}, not {API_VERSION}")))
        }
        _ => None,
    }
}

fn source<K: serde::de::DeserializeOwned + Into<Source>>(kind: SourceKind, object: Value) -> Option<Document> {
    let name = object.pointer("/metadata/name")?.as_str()?.to_owned();
    Some(Document::Source(kind, name, serde_json::from_value::<K>(object).ok()?.into()))
}

fn node_config(mut object: Value, place: String, schema: &Value) -> Loaded {
    const TOP: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    let keys = object.as_object().into_iter().flat_map(|fields| fields.keys());
    let unknown = keys.filter(|key| !TOP.contains(&key.as_str()));
    let mut faults: Vec<Error> =
        unknown.map(|key| refusal!("unknown field {key:?}{}", did_you_mean(key, TOP))).collect();

    let mut spec = object.get_mut("spec").map(Value::take).unwrap_or_default();
    let Repairs { faults: misshapen, mut spoiled } = shape::repair(&mut spec, schema);
    faults.extend(misshapen);
    let name = object["metadata"]["name"].as_str();
    if name.is_none() {
        faults.push(refusal!("metadata.name is missing or not a string; give it a name"));
        spoiled.add("metadata.name");
    }
    let spec = serde_path_to_error::deserialize(spec).unwrap_or_else(|error| {
        faults.push(refusal!("spec.{}: {}", error.path(), error.inner()));
        NodeConfigSpec::default()
    });
    let mut config = NodeConfig::new(name.unwrap_or_default(), spec);
    let mut broken_rules = validate::faults(&config);
    broken_rules.retain(|fault| !spoiled.covers(&fault.field));
    for fault in broken_rules {
        spoiled.add(&fault.field);
        faults.push(fault.into());
    }
    keep_sound_settings(&mut config.spec, &spoiled);
    Loaded { config, faults: faults.into_iter().map(|fault| refusal!("{place}: {fault}")).collect(), place }
}

/// Leaves the preflight nothing that has been found wrong already.
fn keep_sound_settings(spec: &mut NodeConfigSpec, spoiled: &Fields) {
    fn keep_items<T>(items: &mut Vec<T>, list: &str, spoiled: &Fields) {
        let mut indices = 0..;
        items.retain(|_| indices.next().is_some_and(|index: usize| !spoiled.touches(&format!("spec.{list}[{index}]"))));
    }
    let kubelet = &mut spec.kubelet;
    kubelet.feature_gates.retain(|name, _| !spoiled.covers(&format!("spec.kubelet.featureGates.{name}")));
    kubelet.args.retain(|name, _| !spoiled.covers(&format!("spec.kubelet.args.{name}")));
    kubelet.computed.args.retain(|name, _| !spoiled.covers(&format!("spec.kubelet.computed.args.{name}")));
    kubelet.cloud_provider.take_if(|_| spoiled.touches("spec.kubelet.cloudProvider"));
    keep_items(&mut kubelet.remove_args, "kubelet.removeArgs", spoiled);
    keep_items(&mut spec.services, "services", spoiled);
    keep_items(&mut spec.files, "files", spoiled);
    keep_items(&mut spec.bind_mounts, "bindMounts", spoiled);
    keep_items(&mut spec.host_paths, "hostPaths", spoiled);
}
