//! The annotations that go with a cordon. An autoscaler removes a node that a drain has emptied, cordoned or not, so it
//! is asked to keep the node for as long.

use std::collections::BTreeMap;

use crate::workloads::CORDON_MARK;

/// Lists those of `KEEPERS` that nodeconfig set, and so may remove.
pub const KEPT_MARK: &str = "nodeconfig.dev/kept-by";
const KEEPERS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// The annotations to set, and with `None` to remove, on a Node that has these. Somebody else's stay, whatever they say.
pub fn marks(present: &BTreeMap<String, String>, is_cordoned: bool) -> BTreeMap<&'static str, Option<String>> {
    let is_listed = |key: &str| present.get(KEPT_MARK).is_some_and(|list| list.split(',').any(|it| it == key));
    let is_ours = |key: &&str| present.get(*key).is_none_or(|value| value == "true" && is_listed(key));
    let ours: Vec<&str> = KEEPERS.into_iter().filter(is_ours).collect();
    let list = (KEPT_MARK, is_cordoned.then(|| ours.join(",")));
    ours.into_iter()
        .chain([CORDON_MARK])
        .map(|key| (key, is_cordoned.then(|| "true".to_owned())))
        .chain([list])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut annotations: BTreeMap<String, String>, is_cordoned: bool) -> BTreeMap<String, String> {
        for (key, value) in marks(&annotations, is_cordoned) {
            match value {
                Some(value) => annotations.insert(key.to_owned(), value),
                None => annotations.remove(key),
            };
        }
        annotations
    }

    #[test]
    fn autoscalers_keep_a_cordoned_node_and_its_own_annotations_outlast_the_cordon() {
        let values = [None, Some("true"), Some("false")];
        for own in values.into_iter().flat_map(|first| values.map(|second| [first, second])) {
            let pairs = KEEPERS.into_iter().zip(own);
            let before: BTreeMap<_, _> =
                pairs.clone().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect();
            // Somebody lifted the first cordon by hand.
            let cordoned = after(after(before.clone(), true), true);
            pairs.for_each(|(key, value)| assert_eq!(cordoned[key], value.unwrap_or("true")));
            assert_eq!(after(cordoned, false), before);
        }
    }
}
