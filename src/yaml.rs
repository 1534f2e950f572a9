//! The one place that reads and writes YAML (and so JSON), with Kubernetes' dialect and our limits.

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options};

use crate::error::{Error, Result, refusal};
use crate::text::BOM;

const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 10_000;
/// Maps, lists, keys and values.
const MAX_NODES: usize = 250_000;
const MAX_ALIASES: usize = 1_000;
const MAX_ALIAS_EVENTS: usize = 100_000;

#[derive(Clone, Copy)]
pub enum DuplicateKeys {
    Refuse,
    /// As the kubelet reads its config.
    LastWins,
}

/// The documents in `text`, less the empty ones. `name` is the file to blame in an error.
pub fn documents(name: &str, text: &str, duplicates: DuplicateKeys) -> Result<Vec<Value>> {
    let options: Options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            // No more of these than of nodes, so that the limits in a message are all that there are.
            max_anchors: MAX_NODES,
            max_merge_keys: MAX_NODES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        duplicate_keys: match duplicates {
            DuplicateKeys::Refuse => DuplicateKeyPolicy::Error,
            DuplicateKeys::LastWins => DuplicateKeyPolicy::LastWins,
        },
        legacy_octal_numbers: true,
        // A snippet would copy the file's neighbouring lines, secrets included, into a condition.
        with_snippet: false,
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text.trim_start_matches(BOM), options)
        .map_err(|error| explain(name, &error))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// `kubectl get -o json` and jq print objects one after another. This marks each as a YAML document, on its own line
/// where it has one, so that the limits and the line numbers hold.
pub fn separate_json(text: &str) -> String {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut marked, mut copied) = (String::new(), 0);
    let starts_an_object = |at: usize| text.get(at..).is_some_and(|rest| rest.trim_start().starts_with('{'));
    while starts_an_object(copied) && matches!(objects.next(), Some(Ok(_))) && starts_an_object(objects.byte_offset()) {
        let rest = text.get(objects.byte_offset()..).unwrap_or_default().trim_start();
        let start = text.len() - rest.len();
        marked.push_str(text.get(copied..start).unwrap_or_default().trim_end_matches([' ', '\t']));
        marked.push_str(if marked.ends_with('\n') { "--- " } else { "\n--- " });
        copied = start;
    }
    marked + text.get(copied..).unwrap_or_default()
}

fn explain(name: &str, error: &serde_saphyr::Error) -> Error {
    let detail = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let lowered = detail.to_lowercase();
    if ["limit", "budget", "too large", "too complex"].iter().any(|word| lowered.contains(word)) {
        refusal!(
            "{name}: {detail}. YAML or JSON may nest {MAX_DEPTH} deep and hold {MAX_DOCUMENTS} documents, {MAX_NODES} keys \
             and values, and {MAX_ALIASES} aliases that expand to {MAX_ALIAS_EVENTS} items; simplify or split the file"
        )
    } else {
        refusal!("{name}: not valid YAML or JSON: {detail}; correct the file")
    }
}

pub fn to_string(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(|error| refusal!("cannot write YAML: {error}"))
}
