//! The one place that reads and writes YAML (and so JSON), with Kubernetes' dialect and our limits.

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options};

use crate::refusal::{Refusal, refusal};
use crate::text::BOM;

const MAX_DEPTH: usize = 64;
const MAX_ALIASES: usize = 1_000;
const MAX_ALIAS_EVENTS: usize = 100_000;

#[derive(Clone, Copy)]
pub enum DuplicateKeys {
    Refuse,
    /// As the kubelet reads its config.
    LastWins,
}

/// The documents in `text`, less the empty ones. `name` is the file to blame in an error.
pub fn documents(name: &str, text: &str, duplicates: DuplicateKeys) -> Result<Vec<Value>, Refusal> {
    let options: Options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false,
            max_documents: 10_000,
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

fn explain(name: &str, error: &serde_saphyr::Error) -> Refusal {
    let detail = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let lowered = detail.to_lowercase();
    if ["limit", "budget", "too large", "too complex"].iter().any(|word| lowered.contains(word)) {
        refusal!(
            "{name}: {detail}. YAML may nest {MAX_DEPTH} deep and hold {MAX_ALIASES} aliases that \
             expand to {MAX_ALIAS_EVENTS} items; simplify or split the file"
        )
    } else {
        refusal!("{name}: not valid YAML or JSON: {detail}; correct the file")
    }
}

pub fn to_string(value: &impl Serialize) -> Result<String, Refusal> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(|error| refusal!("cannot write YAML: {error}"))
}
