//! Reads a KubeletConfiguration file, and refuses one that the kubelet would exit on.

use serde_json::{Map, Value};

use super::fields;
use super::values::leaves;
use crate::error::{Result, refuse};
use crate::yaml::{self, DuplicateKeys};

pub const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
pub const KIND: &str = "KubeletConfiguration";

/// The file's first document, which is all that the kubelet reads.
pub fn document(name: &str, text: &str) -> Result<Map<String, Value>> {
    match yaml::documents(name, text, DuplicateKeys::LastWins)?.into_iter().next() {
        Some(Value::Object(document)) => Ok(document),
        _ => refuse!("{name}: is empty or not a map; the kubelet needs a {KIND} there"),
    }
}

/// The settings in the file, without `apiVersion` and `kind`.
pub fn parse(name: &str, text: &str) -> Result<Map<String, Value>> {
    let mut document = document(name, text)?;
    for (key, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        if document.shift_remove(key).is_none_or(|value| value != expected) {
            refuse!("{name}: the kubelet needs \"{key}: {expected}\" there; correct the file");
        }
    }
    for (path, value) in leaves(&document) {
        if let Some(fault) = type_fault(&path, &value) {
            refuse!("{name}: {fault}, or the kubelet exits; correct the file");
        }
    }
    Ok(document)
}

/// Why the kubelet cannot decode this leaf, if it is of a known field and it cannot.
pub fn type_fault(path: &[String], value: &Value) -> Option<String> {
    let Some(field) = fields::containing(path) else {
        let is_group = fields::overlapping(path).next().is_some();
        return (is_group && !value.is_null()).then(|| format!("{} must be a map", path.join(".")));
    };
    let depth = field.name.split('.').count() + usize::from(field.kind.is_map());
    let name = path.get(..depth).unwrap_or(path).join(".");
    if path.len() <= depth && value.is_null() {
        None
    } else if path.len() < depth {
        Some(format!("{name} must be a map"))
    } else {
        (path.len() > depth || !field.kind.admits(value))
            .then(|| format!("{name} must be {}", field.kind.description()))
    }
}
