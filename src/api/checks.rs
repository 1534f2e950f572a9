//! A NodeConfig's `rollout.checks`: what a node must still do once it has been changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selector::NodeSelector;

pub const MAX_CHECKS: usize = 8;
const NODE_NAME: &str = "$(NODE_NAME)";

/// What a node must still do once it has been changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Checks {
    /// A short-lived pod that starts on the node before the change and after it.
    pub new_pod: NewPodCheck,
    /// Pods that must be Ready on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub pods: Vec<PodCheck>,
    /// Conditions that the Node must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub node_conditions: Vec<NodeConditionCheck>,
    /// Prometheus queries that must return nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub prometheus: Vec<PrometheusCheck>,
}

/// A pod that does what ordinary pods do. What it could do before a change and cannot do after it is rolled back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NewPodCheck {
    /// Whether the pod is started.
    pub enabled: bool,
    /// An image whose entry point is nodeconfig. Unset, it is nodeconfig's own on Linux, and Windows nodes get no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[!-~]{1,512}$"))]
    pub image: Option<String>,
    /// Host names that the pod resolves, beside the cluster's own `kubernetes.default.svc`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(pattern("^[a-z0-9][a-z0-9.-]{0,252}$")))]
    pub resolve: Vec<String>,
}

impl Default for NewPodCheck {
    fn default() -> Self {
        Self { enabled: true, image: None, resolve: Vec::new() }
    }
}

/// The node must have at least one such pod, and each must be Ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PodCheck {
    /// The pods' namespace.
    #[schemars(pattern("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"))]
    pub namespace: String,
    /// Selects the pods by their labels.
    pub selector: NodeSelector,
}

/// One of a Node's conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeConditionCheck {
    /// The condition, such as `KernelDeadlock`.
    #[schemars(pattern("^([a-z0-9.-]{1,253}/)?[A-Za-z0-9._-]{1,63}$"))]
    pub r#type: String,
    /// The status that it must have: `"True"` or `"False"`, in quotes.
    #[schemars(pattern("^(True|False)$"))]
    pub status: String,
}

/// An instant query, which the controller makes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PrometheusCheck {
    /// The server, such as `http://prometheus.monitoring:9090`.
    #[schemars(length(max = 4096), pattern("^https?://[!-~]+$"))]
    pub url: String,
    /// PromQL. Within its quotes, `$(NODE_NAME)` stands for the node's name.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

impl PrometheusCheck {
    /// The query about one node. `None` if it has the name outside quotes, where that would be read as PromQL.
    pub(crate) fn query_for(&self, node: &str) -> Option<String> {
        let (mut text, mut rest) = (String::new(), self.query.as_str());
        // The open quote, and whether what it holds is a regular expression.
        let mut string: Option<(char, bool)> = None;
        let mut follows_a_tilde = false;
        while let Some(next) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix(NODE_NAME) {
                let (_, is_a_pattern) = string?;
                text.push_str(&if is_a_pattern { node.replace('.', "[.]") } else { node.to_owned() });
                rest = after;
                continue;
            }
            let length = match (string, next) {
                (None, '#') => rest.find('\n').unwrap_or(rest.len()),
                (Some(('"' | '\'', _)), '\\') => rest.chars().take(2).map(char::len_utf8).sum(),
                _ => next.len_utf8(),
            };
            match (string, next) {
                (None, '"' | '\'' | '`') => string = Some((next, std::mem::take(&mut follows_a_tilde))),
                (Some((quote, _)), _) if next == quote => string = None,
                (None, _) if next != '#' && !next.is_whitespace() => follows_a_tilde = next == '~',
                _ => {}
            }
            let (taken, after) = rest.split_at_checked(length)?;
            text.push_str(taken);
            rest = after;
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn about(query: &str) -> Option<String> {
        PrometheusCheck { url: String::new(), query: query.to_owned() }.query_for("a-1.b")
    }

    #[test]
    fn a_nodes_name_stays_text() {
        for (query, expected) in [
            (r#"up{node="$(NODE_NAME)"}"#, Some(r#"up{node="a-1.b"}"#)),
            (r#"up{at=~ '$(NODE_NAME):.*',n="$(NODE_NAME)"}"#, Some(r#"up{at=~ 'a-1[.]b:.*',n="a-1.b"}"#)),
            (r#"up{a="\"",b!~`\`,c="$(NODE_NAME)"}"#, Some(r#"up{a="\"",b!~`\`,c="a-1.b"}"#)),
            ("# it's $(NODE_NAME)\nup", Some("# it's $(NODE_NAME)\nup")),
            ("# it's\n$(NODE_NAME)", None),
            (r#"up{node="x"} or $(NODE_NAME)"#, None),
        ] {
            assert_eq!(about(query).as_deref(), expected, "{query}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn a_query_without_the_name_is_left_as_it_is(query in "[a\"'`\\\\#~é \n]{0,20}") {
            prop_assert_eq!(about(&query), Some(query));
        }
    }
}
