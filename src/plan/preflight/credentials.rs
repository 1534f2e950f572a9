//! A CredentialProviderConfig, as the kubelet checks it when it starts. The file may hold secrets in a plugin's
//! arguments and environment, so no message quotes more of it than a name.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::fault::lists;
use crate::kubelet::values::nanoseconds;
use crate::yaml::{self, DuplicateKeys};

const KEYS: &str = "name apiVersion matchImages defaultCacheDuration args env tokenAttributes";

/// The names of the plugins, or why the kubelet exits on this file.
pub fn plugins(text: &str, minor: Option<u32>) -> Result<Vec<String>, String> {
    let documents = yaml::documents("", text, DuplicateKeys::LastWins).map_err(|_| "is not YAML or JSON")?;
    let document = documents.into_iter().next().unwrap_or_default();
    if document["kind"] != "CredentialProviderConfig"
        || !is_version(&document["apiVersion"], "kubelet.config.k8s.io", minor)
    {
        return Err(
            "needs kind CredentialProviderConfig, and an apiVersion of kubelet.config.k8s.io that this kubelet has"
                .into(),
        );
    }
    let providers = document["providers"].as_array().filter(|all| !all.is_empty()).ok_or("has no providers")?;
    let name = |(index, provider): (usize, &Value)| {
        let provider =
            provider.as_object().ok_or_else(|| format!("has something other than a map as providers[{index}]"))?;
        match fault(provider, minor) {
            Some(fault) => Err(format!("needs {fault} in providers[{index}]")),
            None => Ok(provider.get("name").and_then(Value::as_str).unwrap_or_default().to_owned()),
        }
    };
    providers.iter().enumerate().map(name).collect()
}

/// A name that two providers have, where the kubelet minds that.
pub fn repeated(plugins: &[String], minor: Option<u32>) -> Option<&String> {
    let mut seen = BTreeSet::new();
    plugins.iter().find(|name| !seen.insert(*name)).filter(|_| minor >= Some(33))
}

fn is_version(value: &Value, group: &str, minor: Option<u32>) -> bool {
    match value.as_str().and_then(|text| text.strip_prefix(group)) {
        Some("/v1") => minor.is_none_or(|minor| minor >= 26),
        version => matches!(version, Some("/v1beta1" | "/v1alpha1")),
    }
}

/// What a provider lacks.
fn fault(provider: &Map<String, Value>, minor: Option<u32>) -> Option<String> {
    let get = |key| provider.get(key).unwrap_or(&Value::Null);
    let is_file_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['/', ' ']);
    let are_texts = |list: &Value| list.as_array().is_some_and(|items| items.iter().all(Value::is_string));
    let is_variable = |item: &Value| {
        item.is_object() && ["name", "value"].iter().all(|key| item[key].is_string() || item[key].is_null())
    };
    let token = get("tokenAttributes");
    let names_its_token = token["serviceAccountTokenAudience"].as_str().is_some_and(|audience| !audience.is_empty())
        && token["requireServiceAccount"].is_boolean()
        && (minor < Some(34) || token["cacheType"].as_str().is_some_and(|kind| lists("Token ServiceAccount", kind)));
    let needs = [
        (get("name").as_str().is_some_and(is_file_name), "a name that is the plugin's file name"),
        (
            is_version(get("apiVersion"), "credentialprovider.kubelet.k8s.io", minor),
            "an apiVersion of credentialprovider.kubelet.k8s.io that this kubelet has",
        ),
        (are_texts(get("matchImages")) && !get("matchImages")[0].is_null(), "matchImages with at least one image"),
        (get("defaultCacheDuration").as_str().and_then(nanoseconds) >= Some(0), "a defaultCacheDuration such as 10m"),
        (get("args").is_null() || are_texts(get("args")), "a list of strings as args"),
        (
            get("env").is_null() || get("env").as_array().is_some_and(|items| items.iter().all(is_variable)),
            "a list of names and values, all strings, as env",
        ),
        (
            token.is_null() || minor < Some(33) || names_its_token,
            "serviceAccountTokenAudience, requireServiceAccount and from 1.34 cacheType under tokenAttributes",
        ),
        (minor < Some(33) || provider.keys().all(|key| lists(KEYS, key)), "only the keys that the kubelet knows"),
    ];
    let lacking: Vec<&str> = needs.into_iter().filter(|(holds, _)| !holds).map(|(_, need)| need).collect();
    (!lacking.is_empty()).then(|| lacking.join(", and "))
}
