//! The nulls that must not get lost on their way into a cluster. Dropped, `matchLabels: {pool: }` selects every node,
//! and a null under `kubelet.config` no longer removes its key. Elsewhere a null is a field left out.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::node_config::{MAPS, NodeConfig};
use crate::error::{Error, refusal};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SELECTOR: &str = "spec.nodeSelector";
const CONFIG: &str = "spec.kubelet.config";
/// Fields that limit a change, so that it spreads further without them.
const LIMITS: [&str; 7] = [
    "spec.nodeSelector.matchLabels",
    "spec.nodeSelector.matchExpressions",
    "spec.rollout.windows",
    "spec.rollout.steps",
    "spec.rollout.checks.pods",
    "spec.rollout.checks.nodeConditions",
    "spec.rollout.checks.prometheus",
];

/// Why `field` may not be null, unless it may.
pub fn objection(field: &str) -> Option<&'static str> {
    if LIMITS.contains(&field) {
        return Some("has no value, and would limit nothing; fill it in, or remove it");
    }
    let is_entry = MAPS.iter().any(|map| field.strip_prefix(map).is_some_and(|key| key.starts_with('.')));
    is_entry.then_some("has no value, and would be dropped; give it one, or remove it")
}

fn schema_of<'a>(root: &'a mut Value, field: &str) -> Option<&'a mut Value> {
    field.split('.').try_fold(root, |schema, name| schema.get_mut("properties")?.get_mut(name))
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) -> Option<()> {
    let rules = schema.as_object_mut()?.entry("x-kubernetes-validations").or_insert(json!([]));
    rules.as_array_mut()?.push(json!({"rule": rule, "message": message}));
    Some(())
}

fn make_nullable(schema: &mut Value) {
    schema.as_object_mut().into_iter().for_each(|schema| drop(schema.insert("nullable".to_owned(), true.into())));
}

/// Has the API server refuse these nulls in a NodeConfig's schema. It prunes one that is not nullable before any rule
/// can see it.
pub fn guard(root: &mut Value) {
    for field in MAPS {
        let Some(map) = schema_of(root, field) else { continue };
        map.get_mut("additionalProperties").map(make_nullable);
        add_rule(map, "self.all(key, dyn(self[key]) != null)", "an entry has no value; give it one, or remove it");
    }
    let Some(selector) = schema_of(root, SELECTOR) else { return };
    let terms = selector.get_mut("properties").and_then(Value::as_object_mut);
    terms.into_iter().flat_map(|terms| terms.values_mut()).for_each(make_nullable);
    // To `has`, a null is absent, yet it counts in the size. Going through the keys costs too much for Kubernetes 1.29.
    add_rule(
        selector,
        "size(dyn(self)) == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)",
        "matchLabels or matchExpressions has no value, and would limit nothing; fill it in, or remove it",
    );
}

/// What `object` has at `field` and beneath it, by name, without the empty lists that a round trip loses.
fn leaves(object: &Value, field: &str) -> BTreeMap<String, Value> {
    fn gather(name: String, value: &Value, found: &mut BTreeMap<String, Value>) {
        match value {
            Value::Object(map) => map.iter().for_each(|(key, inner)| gather(format!("{name}.{key}"), inner, found)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| gather(format!("{name}[{index}]"), item, found));
            }
            leaf => drop(found.insert(name, leaf.clone())),
        }
    }
    let mut found = BTreeMap::new();
    if let Some(value) = field.split('.').try_fold(object, |value, name| value.get(name)) {
        gather(field.to_owned(), value, &mut found);
    }
    found
}

/// The first null that client-side apply dropped, as its annotation shows. Other writers leave the annotation as it
/// was, so it speaks for a part of the spec only while that part is still what it says.
pub fn lost(config: &NodeConfig) -> Option<Error> {
    let text = config.annotations().get(LAST_APPLIED).filter(|text| text.contains("null"))?;
    let (applied, stored) = (serde_json::from_str::<Value>(text).ok()?, json!({"spec": config.spec}));
    let others = MAPS.iter().copied().chain(LIMITS).filter(|part| !part.starts_with(SELECTOR));
    [SELECTOR].into_iter().chain(others).chain([CONFIG]).find_map(|part| {
        let (applied, stored) = (leaves(&applied, part), leaves(&stored, part));
        let is_stated = |(_, value): &(&String, &Value)| !value.is_null();
        let is_current = applied.iter().filter(is_stated).eq(stored.iter().filter(is_stated));
        let mut dropped =
            applied.iter().filter(|(name, value)| is_current && value.is_null() && !stored.contains_key(*name));
        dropped.find_map(|(field, _)| {
            // A null within a list's item is a zero, with or without it.
            let removes_a_key = part == CONFIG && field != CONFIG && !field.contains('[');
            let cause = objection(field).or(removes_a_key.then_some(
                "client-side apply dropped its null; apply with --server-side, or in Argo CD with ServerSideApply=true",
            ))?;
            Some(refusal!("{field}: {cause}. If you no longer apply it that way, remove the annotation {LAST_APPLIED}"))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    fn lost_field(applied: &str, stored: &str) -> Option<String> {
        let mut config = NodeConfig::new("a", from_yaml(&format!("{{{stored}}}")));
        let applied: Value = from_yaml(&format!("{{metadata: {{creationTimestamp: null}}, spec: {{{applied}}}}}"));
        config.annotations_mut().insert(LAST_APPLIED.to_owned(), applied.to_string());
        lost(&config).map(|fault| fault.to_string().split(": ").next().unwrap().to_owned())
    }

    #[test]
    fn a_null_that_client_side_apply_dropped_is_found_in_its_annotation() {
        for (applied, stored, field) in [
            (
                "nodeSelector: {matchLabels: {a: b, pool: }}",
                "nodeSelector: {matchLabels: {a: b}}",
                "nodeSelector.matchLabels.pool",
            ),
            ("nodeSelector: {matchLabels: }", "nodeSelector: {}", "nodeSelector.matchLabels"),
            ("nodeSelector: {matchExpressions: }", "nodeSelector: {}", "nodeSelector.matchExpressions"),
            ("kubelet: {args: {v: }}", "nodeSelector: {}", "kubelet.args.v"),
            ("rollout: {windows: }", "nodeSelector: {}", "rollout.windows"),
            (
                "kubelet: {config: {maxPods: 9, evictionHard: {pid.available: }}}",
                "nodeSelector: {}, kubelet: {config: {maxPods: 9, evictionHard: {}}}",
                "kubelet.config.evictionHard.pid.available",
            ),
        ] {
            assert_eq!(lost_field(applied, stored), Some(format!("spec.{field}")));
        }
    }

    #[test]
    fn a_stale_annotation_a_kept_null_and_a_harmless_one_are_no_fault() {
        for (applied, stored) in [
            ("nodeSelector: {matchLabels: {pool: }}", "nodeSelector: {matchLabels: {pool: a}}"),
            ("kubelet: {config: {maxPods: }}", "nodeSelector: {}, kubelet: {config: {podPidsLimit: 9}}"),
            ("kubelet: {config: {maxPods: }}", "nodeSelector: {}, kubelet: {config: {maxPods: }}"),
            ("kubelet: {config: , args: }, priority: ", "nodeSelector: {}"),
        ] {
            assert_eq!(lost_field(applied, stored), None, "{applied}");
        }
    }
}
