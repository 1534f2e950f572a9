//! The CRD's own rules, for use with no API server. The lab checks that the two agree.

use std::collections::BTreeSet;

use super::checks::{Checks, MAX_CHECKS};
use super::file::{self, File};
use super::node_config::{CloudProvider, CloudProviderMode, KubeletSpec, NodeConfig, NodeConfigSpec};
use super::rollout::{FROM_ONE, FROM_ZERO, Rollout, hundredths};
use super::selector::{NodeSelector, SelectorOperator};
use super::service::{Download, Service};
use super::versions::{VersionRange, minor_of};
use super::window::Window;
use crate::error::{Error, Result, refusal};

/// A rule that a field breaks.
pub struct Fault {
    pub field: String,
    rule: String,
}

impl From<Fault> for Error {
    fn from(Fault { field, rule }: Fault) -> Self {
        refusal!("{field}: {rule}")
    }
}

#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    fn require(&mut self, holds: bool, field: &str, rule: &str) {
        if !holds {
            self.0.push(Fault { field: field.to_owned(), rule: rule.to_owned() });
        }
    }
}

fn spelled(text: &str, lengths: std::ops::RangeInclusive<usize>, allowed: fn(char) -> bool) -> bool {
    lengths.contains(&text.len()) && text.chars().all(allowed)
}

fn is_lower_name(name: &str, limit: usize) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && spelled(name, 1..=limit, |c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

fn is_domain(name: &str) -> bool {
    spelled(name, 1..=253, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
}

pub fn is_object_name(name: &str) -> bool {
    is_domain(name) && name.split('.').all(|part| !part.is_empty() && part.trim_matches('-') == part)
}

fn is_namespace(name: &str) -> bool {
    is_object_name(name) && name.len() <= 63 && !name.contains('.')
}

pub fn is_label_value(text: &str) -> bool {
    spelled(text, 0..=63, |c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, name)| (Some(p), name));
    prefix.is_none_or(is_domain) && !name.is_empty() && is_label_value(name)
}

pub fn is_plain_text(text: &str) -> bool {
    text.chars().count() <= 4096 && !text.chars().any(char::is_control)
}

pub fn is_gate_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic()) && spelled(name, 1..=128, |c| c.is_ascii_alphanumeric())
}

/// The first of the `faults`.
pub fn check(config: &NodeConfig) -> Result<()> {
    faults(config).into_iter().next().map_or(Ok(()), |fault| Err(fault.into()))
}

pub fn faults(config: &NodeConfig) -> Vec<Fault> {
    let mut all = Faults::default();
    let found = &mut all;
    found.require(
        config.metadata.name.as_deref().is_some_and(is_object_name),
        "metadata.name",
        "must be lower-case letters, digits, dashes and dots, with a letter or digit at each end",
    );
    selector(&config.spec.node_selector, "spec.nodeSelector", found);
    config.spec.kubelet_version.iter().for_each(|range| versions(range, found));
    kubelet(&config.spec.kubelet, found);
    services(&config.spec.services, found);
    files(&config.spec.files, found);
    paths(&config.spec, found);
    let allowed = &config.spec.allow_unsafe;
    let fits = allowed.len() <= 64 && allowed.iter().all(|name| name.chars().count() <= 128);
    found.require(fits, "spec.allowUnsafe", "may have at most 64 names of 128 characters");
    rollout(&config.spec.rollout, found);
    all.0
}

fn versions(range: &VersionRange, found: &mut Faults) {
    for (name, bound) in [("min", &range.min), ("max", &range.max)] {
        let is_a_minor = bound.as_deref().is_none_or(|bound| minor_of(bound).is_some());
        found.require(
            is_a_minor,
            &format!("spec.kubeletVersion.{name}"),
            "must be a minor version in quotes, such as \"1.30\"",
        );
    }
    found.require(range.bounds().0 <= range.bounds().1, "spec.kubeletVersion", "min must not be above max");
}

fn selector(selector: &NodeSelector, field: &str, found: &mut Faults) {
    let terms = selector.match_labels.len().max(selector.match_expressions.len());
    found.require(terms <= 64, field, "may have at most 64 labels and 64 expressions");
    let labels =
        selector.match_labels.iter().map(|(key, value)| ("matchLabels".to_owned(), key, std::slice::from_ref(value)));
    let expressions = selector.match_expressions.iter().enumerate();
    let expressions =
        expressions.map(|(index, term)| (format!("matchExpressions[{index}]"), &term.key, &term.values[..]));
    for (part, key, values) in labels.chain(expressions) {
        let field = &format!("{field}.{part}");
        found.require(is_label_key(key), field, &format!("{key:?} is not a label's name"));
        for value in values {
            found.require(is_label_value(value), field, &format!("{value:?} is not a label's value"));
        }
    }
    for (index, term) in selector.match_expressions.iter().enumerate() {
        found.require(
            matches!(term.operator, SelectorOperator::In | SelectorOperator::NotIn) != term.values.is_empty(),
            &format!("{field}.matchExpressions[{index}]"),
            "In and NotIn need values; Exists and DoesNotExist take none",
        );
    }
}

fn kubelet(spec: &KubeletSpec, found: &mut Faults) {
    const FLAG_NAME: &str = "a flag's name is lower-case letters, digits and inner dashes, such as max-pods";
    found.require(
        spec.feature_gates.len() <= 256 && spec.args.len() <= 128 && spec.remove_args.len() <= 128,
        "spec.kubelet",
        "may have at most 256 featureGates, 128 args and 128 removeArgs",
    );
    for name in spec.feature_gates.keys() {
        let rule = "a feature gate's name is letters and digits, such as KubeletPSI";
        found.require(is_gate_name(name), &format!("spec.kubelet.featureGates.{name}"), rule);
    }
    for (name, value) in &spec.args {
        let field = &format!("spec.kubelet.args.{name}");
        found.require(is_lower_name(name, 128), field, FLAG_NAME);
        let rule = "set gates in featureGates, which merges them with the node's own";
        found.require(name != "feature-gates", field, rule);
        let rule = "set the provider and its config in cloudProvider";
        found.require(name != "cloud-provider" && name != "cloud-config", field, rule);
        let rule = "a value is at most 4096 characters, with no line break or control character";
        found.require(is_plain_text(value), field, rule);
    }
    found.require(spec.computed.args.len() <= 32, "spec.kubelet.computed.args", "may have at most 32");
    for name in spec.computed.args.keys() {
        let field = &format!("spec.kubelet.computed.args.{name}");
        found.require(is_lower_name(name, 128), field, FLAG_NAME);
        let has_its_own_field = ["feature-gates", "cloud-provider", "cloud-config"].contains(&name.as_str());
        found.require(!has_its_own_field, field, "cannot be computed");
    }
    let mut listed = BTreeSet::new();
    for (index, name) in spec.remove_args.iter().enumerate() {
        let field = &format!("spec.kubelet.removeArgs[{index}]");
        found.require(is_lower_name(name, 128), field, FLAG_NAME);
        let rule = format!("{name} cannot be in both args and removeArgs");
        found.require(!spec.args.contains_key(name), field, &rule);
        found.require(listed.insert(name), field, &format!("{name} is listed twice"));
    }
    if let Some(provider) = &spec.cloud_provider {
        cloud_provider(provider, found);
    }
}

fn cloud_provider(provider: &CloudProvider, found: &mut Faults) {
    let field = "spec.kubelet.cloudProvider.name";
    let in_tree = provider.mode == CloudProviderMode::InTree;
    let name = provider.name.as_deref();
    let rule = "a provider's name is lower-case letters, digits and dashes, such as azure";
    found.require(name.is_none_or(|name| is_lower_name(name, 63)), field, rule);
    let rule = "mode InTree needs the provider's name, such as azure";
    found.require(!in_tree || name.is_some_and(|name| name != "external"), field, rule);
    let rule = "mode None takes no name";
    found.require(provider.mode != CloudProviderMode::None || name.is_none(), field, rule);
    if let Some(controller) = &provider.controller {
        let (field, namespace) = ("spec.kubelet.cloudProvider.controller", &controller.lease_namespace);
        found.require(provider.mode == CloudProviderMode::External, field, "only mode External has a controller");
        found.require(
            is_namespace(namespace) && is_object_name(&controller.lease_name),
            field,
            "must name a Lease and its namespace",
        );
    }
    let Some(path) = &provider.config_path else { return };
    let field = "spec.kubelet.cloudProvider.configPath";
    found.require(in_tree, field, "only mode InTree reads configPath");
    found.require(is_absolute(path) && is_plain_text(path), field, "must be an absolute path");
}

/// On Linux or on Windows.
fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/', _, ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', _, ..])
}

fn is_url(text: &str) -> bool {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    text.len() <= 4096 && rest.is_some_and(|rest| spelled(rest, 1..=4096, |c| c.is_ascii_graphic()))
}

fn services(services: &[Service], found: &mut Faults) {
    found.require(services.len() <= 16, "spec.services", "may have at most 16");
    let mut listed = BTreeSet::new();
    for (index, Service { name, command, download }) in services.iter().enumerate() {
        let field = |name: &str| format!("spec.services[{index}].{name}");
        found.require(is_lower_name(name, 63), &field("name"), "must be lower-case letters, digits and dashes");
        let rule = "kubelet and names that begin with nodeconfig are taken";
        found.require(name != "kubelet" && !name.starts_with("nodeconfig"), &field("name"), rule);
        found.require(listed.insert(name), &field("name"), &format!("{name} is listed twice"));
        let rule = "must begin with the program's absolute path";
        found.require(command.first().is_some_and(|program| is_absolute(program)), &field("command"), rule);
        let rule = "may have 64 words of 4096 characters, with no line break or control character";
        found.require(command.len() <= 64 && command.iter().all(|word| is_plain_text(word)), &field("command"), rule);
        download.iter().for_each(|it| self::download(it, &field("download"), found));
    }
}

fn download(Download { url, sha256, proxy }: &Download, field: &str, found: &mut Faults) {
    let rule = "must be an https or http URL";
    found.require(is_url(url), &format!("{field}.url"), rule);
    found.require(proxy.as_deref().is_none_or(is_url), &format!("{field}.proxy"), rule);
    let rule = "must be 64 hexadecimal digits, as sha256sum prints them";
    found.require(spelled(sha256, 64..=64, |c| c.is_ascii_hexdigit()), &format!("{field}.sha256"), rule);
}

fn files(files: &[File], found: &mut Faults) {
    found.require(files.len() <= file::MAX_FILES, "spec.files", &format!("may have at most {}", file::MAX_FILES));
    let mut listed = BTreeSet::new();
    for (index, File { path, content, config_map, secret, download, mode, restart, digest, fault, .. }) in
        files.iter().enumerate()
    {
        let whole = &format!("spec.files[{index}]");
        let field = |name: &str| format!("{whole}.{name}");
        let is_a_path = is_absolute(path) && is_plain_text(path) && !path.ends_with(['/', '\\', ' ']);
        let rule = "must be a file's absolute path of at most 1024 characters, with no slash or space at its end";
        found.require(is_a_path && path.chars().count() <= 1024, &field("path"), rule);
        found.require(listed.insert(file::normal_path(path)), &field("path"), "is listed twice");
        let sources = [content.is_some(), config_map.is_some(), secret.is_some(), download.is_some()];
        found.require(digest.is_some() || sources.into_iter().filter(|it| *it).count() == 1, whole, file::ONE_SOURCE);
        let rule = format!("may be at most {} KiB; use download", file::MAX_BYTES >> 10);
        found.require(content.as_ref().is_none_or(|text| text.len() <= file::MAX_BYTES), &field("content"), &rule);
        for (kind, entry) in [("configMap", config_map), ("secret", secret)] {
            let is_a_key = |key| spelled(key, 1..=253, |c| c.is_ascii_alphanumeric() || "-._".contains(c));
            let is_named = entry.as_ref().is_none_or(|it| is_object_name(&it.name) && is_a_key(&it.key));
            found.require(is_named, &field(kind), "must name an object and one of its keys");
        }
        download.iter().for_each(|it| self::download(it, &field("download"), found));
        let is_a_mode = |mode: &str| {
            spelled(mode.strip_prefix('0').filter(|_| mode.len() == 4).unwrap_or(mode), 3..=3, |c| c.is_digit(8))
        };
        found.require(mode.as_deref().is_none_or(is_a_mode), &field("mode"), r#"must be octal, such as "0644""#);
        let is_a_service = |name: &String| {
            let stem = name.strip_suffix(".service").unwrap_or(name);
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.len() <= 128
                && stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_@".contains(c))
        };
        let rule = "may name 8 services, such as containerd";
        found.require(restart.len() <= 8 && restart.iter().all(is_a_service), &field("restart"), rule);
        fault.iter().for_each(|fault| found.require(false, whole, fault));
    }
}

fn paths(spec: &NodeConfigSpec, found: &mut Faults) {
    let check = |path: &String, field: String, found: &mut Faults| {
        let is_plain = is_plain_text(path) && !path.contains(['\\', '"', '\'']) && !path.ends_with(' ');
        let rule = "must be an absolute path of at most 1024 characters, with no quote, backslash or space at its end";
        found.require(path.starts_with('/') && path.chars().count() <= 1024 && is_plain, &field, rule);
    };
    found.require(spec.bind_mounts.len() <= 32, "spec.bindMounts", "may have at most 32");
    found.require(spec.host_paths.len() <= 32, "spec.hostPaths", "may have at most 32");
    for (index, mount) in spec.bind_mounts.iter().enumerate() {
        check(&mount.host_path, format!("spec.bindMounts[{index}].hostPath"), found);
        if let Some(path) = &mount.kubelet_path {
            check(path, format!("spec.bindMounts[{index}].kubeletPath"), found);
        }
    }
    let mut listed = BTreeSet::new();
    for (index, entry) in spec.host_paths.iter().enumerate() {
        let field = format!("spec.hostPaths[{index}].path");
        found.require(listed.insert(&entry.path), &field, "is listed twice");
        check(&entry.path, field, found);
    }
}

fn rollout(rollout: &Rollout, found: &mut Faults) {
    let is_from_one = |amount| hundredths(amount, 1).is_some_and(|amount| amount > 0);
    found.require(is_from_one(&rollout.max_unavailable), "spec.rollout.maxUnavailable", FROM_ONE);
    found.require(rollout.steps.len() <= 16, "spec.rollout.steps", "may have at most 16");
    for (index, step) in rollout.steps.iter().enumerate() {
        let field = |name: &str| format!("spec.rollout.steps[{index}].{name}");
        found.require(is_from_one(&step.nodes), &field("nodes"), FROM_ONE);
        found.require((0..=604_800).contains(&step.hold_seconds), &field("holdSeconds"), "must be from 0 to 604800");
    }
    checks(&rollout.checks, found);
    found.require(hundredths(&rollout.canary, 1).is_some(), "spec.rollout.canary", FROM_ZERO);
    found.require(hundredths(&rollout.max_failures, 1).is_some(), "spec.rollout.maxFailures", FROM_ZERO);
    let rule = "must be a label's name, such as topology.kubernetes.io/zone";
    found.require(rollout.topology_key.as_deref().is_none_or(is_label_key), "spec.rollout.topologyKey", rule);
    found.require(rollout.windows.len() <= 16, "spec.rollout.windows", "may have at most 16");
    for (index, window) in rollout.windows.iter().enumerate() {
        if let Err((part, rule)) = Window::parse(window) {
            found.require(false, &format!("spec.rollout.windows[{index}].{part}"), &rule);
        }
    }
    for (name, seconds, least, most) in [
        ("canarySeconds", rollout.canary_seconds, 0, 604_800),
        ("watchSeconds", rollout.watch_seconds, 0, 86400),
        ("minReadySeconds", rollout.min_ready_seconds, 0, 3600),
        ("migrationReadySeconds", rollout.migration_ready_seconds, 0, 3600),
        ("timeoutSeconds", rollout.timeout_seconds, 10, 3600),
        ("progressDeadlineSeconds", rollout.progress_deadline_seconds, 10, 86400),
        ("drainOptions.timeoutSeconds", rollout.drain_options.timeout_seconds, 10, 86400),
    ] {
        let rule = format!("must be from {least} to {most}");
        found.require((least..=most).contains(&seconds), &format!("spec.rollout.{name}"), &rule);
    }
}

fn checks(Checks { new_pod, pods, node_conditions, prometheus }: &Checks, found: &mut Faults) {
    let field = |name: &str| format!("spec.rollout.checks.{name}");
    for (list, length) in [
        ("newPod.resolve", new_pod.resolve.len()),
        ("pods", pods.len()),
        ("nodeConditions", node_conditions.len()),
        ("prometheus", prometheus.len()),
    ] {
        found.require(length <= MAX_CHECKS, &field(list), &format!("may have at most {MAX_CHECKS}"));
    }
    let is_an_image = |image: &str| spelled(image, 1..=512, |c| c.is_ascii_graphic());
    found.require(new_pod.image.as_deref().is_none_or(is_an_image), &field("newPod.image"), "must name an image");
    for (index, name) in new_pod.resolve.iter().enumerate() {
        let is_a_host = is_domain(name) && !name.starts_with(['.', '-']);
        found.require(is_a_host, &field(&format!("newPod.resolve[{index}]")), "must be a host name, in lower case");
    }
    for (index, check) in pods.iter().enumerate() {
        let field = |name: &str| field(&format!("pods[{index}].{name}"));
        found.require(is_namespace(&check.namespace), &field("namespace"), "must name a namespace");
        selector(&check.selector, &field("selector"), found);
    }
    for (index, check) in node_conditions.iter().enumerate() {
        let field = |name: &str| field(&format!("nodeConditions[{index}].{name}"));
        found.require(is_label_key(&check.r#type), &field("type"), "must name a condition, such as KernelDeadlock");
        found.require(matches!(&*check.status, "True" | "False"), &field("status"), r#"must be "True" or "False""#);
    }
    for (index, check) in prometheus.iter().enumerate() {
        let field = |name: &str| field(&format!("prometheus[{index}].{name}"));
        found.require(is_url(&check.url), &field("url"), "must be an https or http URL");
        let length = check.query.chars().count();
        found.require((1..=4096).contains(&length), &field("query"), "must have from 1 to 4096 characters");
        let rule = r#"$(NODE_NAME) must be within quotes, as in node="$(NODE_NAME)""#;
        found.require(check.query_for("").is_some(), &field("query"), rule);
    }
}
