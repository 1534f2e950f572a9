//! Reads NodeConfigs from a manifest as kubectl would, and as strictly as the API server.

use serde_json::Value;

use super::node_config::{NodeConfig, NodeConfigSpec};
use crate::refusal::{Refusal, refusal, refuse};
use crate::text::{Encoding, did_you_mean};
use crate::yaml::{self, DuplicateKeys};

pub const MAX_BYTES: u64 = 4 << 20;
const API_VERSION: &str = "nodeconfig.dev/v1alpha1";

/// The NodeConfigs in a file called `name`. Documents of other kinds are passed over.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<NodeConfig>, Refusal> {
    // PowerShell's `>` writes UTF-16, and kubectl reads it.
    let (text, _) =
        Encoding::decode(bytes).ok_or_else(|| refusal!("{name}: not UTF-8 or UTF-16 text; save it as UTF-8"))?;
    // `kubectl get -o json` and jq print objects one after another, which is not YAML.
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let documents = match json {
        Ok(documents) if documents.len() > 1 => documents,
        _ => yaml::documents(name, &text, DuplicateKeys::Refuse)?,
    };
    let schema = super::crds::spec_schema();
    let mut configs = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        let place = format!("{name}: document {}", index + 1);
        for object in unlist(document) {
            if is_node_config(&object).map_err(|cause| refusal!("{place}: {cause}"))? {
                let place = match object.pointer("/metadata/name").and_then(Value::as_str) {
                    Some(config) => format!("{name}: NodeConfig {config:?}"),
                    None => place.clone(),
                };
                configs.push(node_config(object, &schema).map_err(|e| refusal!("{place}: {e}"))?);
            }
        }
    }
    Ok(configs)
}

fn unlist(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

/// A near miss is an error: passing over a mistyped NodeConfig would undo its settings on `apply`.
fn is_node_config(object: &Value) -> Result<bool, Refusal> {
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        refuse!("not a Kubernetes object: give it an apiVersion and a kind");
    };
    let group = version.split('/').next().unwrap_or_default();
    // EKS and Karpenter have kinds of this name in groups of their own.
    let ours =
        strsim::damerau_levenshtein(group, "nodeconfig.dev") <= 3 || (kind == "NodeConfig" && !group.contains('.'));
    match (version, kind) {
        (API_VERSION, "NodeConfig") => Ok(true),
        (API_VERSION, "NodeConfigState") => Ok(false),
        _ if ours => refuse!("{version} has no kind {kind}; write NodeConfig in {API_VERSION}"),
        _ => Ok(false),
    }
}

fn node_config(mut object: Value, schema: &Value) -> Result<NodeConfig, Refusal> {
    const TOP: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut keys = object.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(key) = keys.find(|key| !TOP.contains(&key.as_str())) {
        refuse!("unknown field {key:?}{}", did_you_mean(key, TOP));
    }
    let Some(name) = object["metadata"]["name"].as_str().map(str::to_owned) else {
        refuse!("metadata.name is missing or not a string; give it a name");
    };
    let Some(mut spec) = object.get_mut("spec").map(Value::take) else {
        refuse!("spec is missing; add one, with a nodeSelector");
    };
    prune(&mut spec, schema, "spec")?;
    let spec: NodeConfigSpec = serde_path_to_error::deserialize(spec).map_err(|error| {
        let cause = error.inner().to_string();
        let hint = if cause.ends_with("expected a string") { "; put the value in quotes" } else { "" };
        refusal!("{}: {cause}{hint}", format!("spec.{}", error.path()).trim_end_matches('.'))
    })?;
    Ok(NodeConfig::new(&name, spec))
}

/// Drops fields left empty, as the API server does, and refuses those that the schema lacks.
fn prune(value: &mut Value, schema: &Value, path: &str) -> Result<(), Refusal> {
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => {
            for (key, field) in fields.iter_mut() {
                let Some(schema) = known.get(key) else {
                    let hint = did_you_mean(key, known.keys().map(String::as_str));
                    refuse!("unknown field \"{path}.{key}\"{hint}");
                };
                prune(field, schema, &format!("{path}.{key}"))?;
            }
            fields.retain(|_, field| !field.is_null());
        }
        // serde would fill a struct from a list, in field order.
        (Value::Array(_), Some(_)) => refuse!("{path}: expected a map, found a list"),
        (Value::Array(items), None) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, &schema["items"], &format!("{path}[{index}]"))?;
            }
        }
        _ => {}
    }
    Ok(())
}
