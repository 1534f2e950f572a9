//! A Kubernetes label selector, as a type of our own so that its schema can carry rules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects the objects that meet every one of its terms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[non_exhaustive]
pub struct NodeSelector {
    /// Labels that must be there, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = [{
        "rule": "self.all(key, key.matches('^([a-z0-9.-]{1,253}/)?[A-Za-z0-9._-]{1,63}$'))",
        "message": "every key must be a label's name, such as topology.kubernetes.io/zone",
    }], "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": "^[A-Za-z0-9._-]*$"}))]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements on the labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<SelectorRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
#[non_exhaustive]
pub struct SelectorRequirement {
    /// The label's name.
    #[schemars(pattern("^([a-z0-9.-]{1,253}/)?[A-Za-z0-9._-]{1,63}$"))]
    pub key: String,
    /// How the label must relate to `values`.
    pub operator: SelectorOperator,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern("^[A-Za-z0-9._-]*$")))]
    pub values: Vec<String>,
}

/// How a label must relate to a requirement's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SelectorOperator {
    In,
    NotIn,
    #[default]
    Exists,
    DoesNotExist,
}

impl NodeSelector {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.match_labels.keys().chain(self.match_expressions.iter().map(|term| &term.key)).map(String::as_str)
    }

    pub(crate) fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|term| {
                let value = label(&term.key);
                let listed = value.is_some_and(|value| term.values.iter().any(|it| it == value));
                match term.operator {
                    SelectorOperator::In => listed,
                    SelectorOperator::NotIn => !listed,
                    SelectorOperator::Exists => value.is_some(),
                    SelectorOperator::DoesNotExist => value.is_none(),
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn operators_follow_kubernetes() {
        let label = |key: &str| (key == "pool").then_some("gpu");
        for (selector, expected) in [
            ("{}", true),
            ("matchLabels: {pool: gpu}", true),
            ("matchLabels: {pool: gpu, zone: a}", false),
            ("matchExpressions: [{key: pool, operator: In, values: [cpu, gpu]}]", true),
            ("matchExpressions: [{key: zone, operator: In, values: [a]}]", false),
            ("matchExpressions: [{key: pool, operator: NotIn, values: [gpu]}]", false),
            ("matchExpressions: [{key: zone, operator: NotIn, values: [a]}]", true),
            ("matchExpressions: [{key: pool, operator: Exists}]", true),
            ("matchExpressions: [{key: pool, operator: DoesNotExist}]", false),
        ] {
            assert_eq!(from_yaml::<NodeSelector>(selector).matches(label), expected, "{selector}");
        }
    }
}
