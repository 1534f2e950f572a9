//! The CRD's own rules, for use with no API server. The lab checks that the two agree.

use super::node_config::{CloudProvider, CloudProviderMode, KubeletSpec, NodeConfig, NodeConfigSpec};
use super::rollout::{FROM_ZERO, Rollout, hundredths};
use super::selector::{NodeSelector, SelectorOperator};
use super::service::Service;
use super::window::Window;
use crate::refusal::{Refusal, refusal, refuse};

fn require(holds: bool, field: &str, rule: &str) -> Result<(), Refusal> {
    if !holds {
        refuse!("{field}: {rule}");
    }
    Ok(())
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

pub fn is_label_value(text: &str) -> bool {
    spelled(text, 0..=63, |c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, name)| (Some(p), name));
    prefix.is_none_or(is_domain) && !name.is_empty() && is_label_value(name)
}

fn is_plain_text(text: &str) -> bool {
    text.chars().count() <= 4096 && !text.chars().any(char::is_control)
}

pub fn is_gate_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic()) && spelled(name, 1..=128, |c| c.is_ascii_alphanumeric())
}

pub fn check(config: &NodeConfig) -> Result<(), Refusal> {
    require(
        config.metadata.name.as_deref().is_some_and(is_object_name),
        "metadata.name",
        "must be lower-case letters, digits, dashes and dots, with a letter or digit at each end",
    )?;
    selector(&config.spec.node_selector)?;
    kubelet(&config.spec.kubelet)?;
    services(&config.spec.services)?;
    paths(&config.spec)?;
    let allowed = &config.spec.allow_unsafe;
    let fits = allowed.len() <= 64 && allowed.iter().all(|name| name.chars().count() <= 128);
    require(fits, "spec.allowUnsafe", "may have at most 64 names of 128 characters")?;
    rollout(&config.spec.rollout)
}

fn selector(selector: &NodeSelector) -> Result<(), Refusal> {
    let field = "spec.nodeSelector";
    let terms = selector.match_labels.len().max(selector.match_expressions.len());
    require(terms <= 64, field, "may have at most 64 labels and 64 expressions")?;
    let labels = selector.match_labels.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
    let expressions = selector.match_expressions.iter().map(|term| (&term.key, &term.values[..]));
    for (key, values) in labels.chain(expressions) {
        require(is_label_key(key), field, &format!("{key:?} is not a label's name"))?;
        for value in values {
            require(is_label_value(value), field, &format!("{value:?} is not a label's value"))?;
        }
    }
    for (index, term) in selector.match_expressions.iter().enumerate() {
        require(
            matches!(term.operator, SelectorOperator::In | SelectorOperator::NotIn) != term.values.is_empty(),
            &format!("{field}.matchExpressions[{index}]"),
            "In and NotIn need values; Exists and DoesNotExist take none",
        )?;
    }
    Ok(())
}

fn kubelet(spec: &KubeletSpec) -> Result<(), Refusal> {
    const FLAG_NAME: &str = "a flag's name is lower-case letters, digits and inner dashes, such as max-pods";
    require(
        spec.feature_gates.len() <= 256 && spec.args.len() <= 128 && spec.remove_args.len() <= 128,
        "spec.kubelet",
        "may have at most 256 featureGates, 128 args and 128 removeArgs",
    )?;
    for name in spec.feature_gates.keys() {
        let rule = "a feature gate's name is letters and digits, such as KubeletPSI";
        require(is_gate_name(name), &format!("spec.kubelet.featureGates.{name}"), rule)?;
    }
    for (name, value) in &spec.args {
        let field = &format!("spec.kubelet.args.{name}");
        require(is_lower_name(name, 128), field, FLAG_NAME)?;
        let rule = "set gates in featureGates, which merges them with the node's own";
        require(name != "feature-gates", field, rule)?;
        let rule = "set the provider and its config in cloudProvider";
        require(name != "cloud-provider" && name != "cloud-config", field, rule)?;
        let rule = "a value is at most 4096 characters, with no line break or control character";
        require(is_plain_text(value), field, rule)?;
    }
    for (index, name) in spec.remove_args.iter().enumerate() {
        let field = &format!("spec.kubelet.removeArgs[{index}]");
        require(is_lower_name(name, 128), field, FLAG_NAME)?;
        let rule = format!("{name} cannot be in both args and removeArgs");
        require(!spec.args.contains_key(name), field, &rule)?;
        let repeated = spec.remove_args.iter().take(index).any(|earlier| earlier == name);
        require(!repeated, field, &format!("{name} is listed twice"))?;
    }
    spec.cloud_provider.as_ref().map_or(Ok(()), cloud_provider)
}

fn cloud_provider(provider: &CloudProvider) -> Result<(), Refusal> {
    let field = "spec.kubelet.cloudProvider.name";
    let in_tree = provider.mode == CloudProviderMode::InTree;
    let name = provider.name.as_deref();
    let rule = "a provider's name is lower-case letters, digits and dashes, such as azure";
    require(name.is_none_or(|name| is_lower_name(name, 63)), field, rule)?;
    let rule = "mode InTree needs the provider's name, such as azure";
    require(!in_tree || name.is_some_and(|name| name != "external"), field, rule)?;
    let rule = "mode None takes no name";
    require(provider.mode != CloudProviderMode::None || name.is_none(), field, rule)?;
    if let Some(controller) = &provider.controller {
        let (field, namespace) = ("spec.kubelet.cloudProvider.controller", &controller.lease_namespace);
        require(provider.mode == CloudProviderMode::External, field, "only mode External has a controller")?;
        let is_namespace = is_object_name(namespace) && namespace.len() <= 63 && !namespace.contains('.');
        require(is_namespace && is_object_name(&controller.lease_name), field, "must name a Lease and its namespace")?;
    }
    let Some(path) = &provider.config_path else { return Ok(()) };
    let field = "spec.kubelet.cloudProvider.configPath";
    require(in_tree, field, "only mode InTree reads configPath")?;
    require(is_absolute(path) && is_plain_text(path), field, "must be an absolute path")
}

/// On Linux or on Windows.
fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/', _, ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', _, ..])
}

fn is_url(text: &str) -> bool {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    text.len() <= 4096 && rest.is_some_and(|rest| spelled(rest, 1..=4096, |c| c.is_ascii_graphic()))
}

fn services(services: &[Service]) -> Result<(), Refusal> {
    require(services.len() <= 16, "spec.services", "may have at most 16")?;
    for (index, Service { name, command, download }) in services.iter().enumerate() {
        let field = |name: &str| format!("spec.services[{index}].{name}");
        require(is_lower_name(name, 63), &field("name"), "must be lower-case letters, digits and dashes")?;
        let rule = "kubelet and names that begin with nodeconfig are taken";
        require(name != "kubelet" && !name.starts_with("nodeconfig"), &field("name"), rule)?;
        let repeated = services.iter().take(index).any(|earlier| earlier.name == *name);
        require(!repeated, &field("name"), &format!("{name} is listed twice"))?;
        let rule = "must begin with the program's absolute path";
        require(command.first().is_some_and(|program| is_absolute(program)), &field("command"), rule)?;
        let rule = "may have 64 words of 4096 characters, with no line break or control character";
        require(command.len() <= 64 && command.iter().all(|word| is_plain_text(word)), &field("command"), rule)?;
        let Some(download) = download else { continue };
        let rule = "must be an https or http URL";
        require(is_url(&download.url), &field("download.url"), rule)?;
        require(download.proxy.as_deref().is_none_or(is_url), &field("download.proxy"), rule)?;
        let is_checksum = spelled(&download.sha256, 64..=64, |c| c.is_ascii_hexdigit());
        require(is_checksum, &field("download.sha256"), "must be 64 hexadecimal digits, as sha256sum prints them")?;
    }
    Ok(())
}

fn paths(spec: &NodeConfigSpec) -> Result<(), Refusal> {
    let check = |path: &String, field: String| {
        let is_plain = is_plain_text(path) && !path.contains(['\\', '"', '\'']) && !path.ends_with(' ');
        let rule = "must be an absolute path of at most 1024 characters, with no quote, backslash or space at its end";
        require(path.starts_with('/') && path.chars().count() <= 1024 && is_plain, &field, rule)
    };
    require(spec.bind_mounts.len() <= 32, "spec.bindMounts", "may have at most 32")?;
    require(spec.host_paths.len() <= 32, "spec.hostPaths", "may have at most 32")?;
    for (index, mount) in spec.bind_mounts.iter().enumerate() {
        check(&mount.host_path, format!("spec.bindMounts[{index}].hostPath"))?;
        mount.kubelet_path.iter().try_for_each(|path| check(path, format!("spec.bindMounts[{index}].kubeletPath")))?;
    }
    for (index, entry) in spec.host_paths.iter().enumerate() {
        let field = format!("spec.hostPaths[{index}].path");
        let repeated = spec.host_paths.iter().take(index).any(|earlier| earlier.path == entry.path);
        require(!repeated, &field, "is listed twice")?;
        check(&entry.path, field)?;
    }
    Ok(())
}

fn rollout(rollout: &Rollout) -> Result<(), Refusal> {
    require((0..=3600).contains(&rollout.min_ready_seconds), "spec.rollout.minReadySeconds", "must be from 0 to 3600")?;
    require(
        hundredths(&rollout.max_unavailable, 1).is_some_and(|amount| amount > 0),
        "spec.rollout.maxUnavailable",
        "must be a count of at least 1, or a percentage from 1% to 100%",
    )?;
    require(hundredths(&rollout.canary, 1).is_some(), "spec.rollout.canary", FROM_ZERO)?;
    require(hundredths(&rollout.max_failures, 1).is_some(), "spec.rollout.maxFailures", FROM_ZERO)?;
    let rule = "must be a label's name, such as topology.kubernetes.io/zone";
    require(rollout.topology_key.as_deref().is_none_or(is_label_key), "spec.rollout.topologyKey", rule)?;
    require(rollout.windows.len() <= 16, "spec.rollout.windows", "may have at most 16")?;
    for (index, window) in rollout.windows.iter().enumerate() {
        Window::parse(window).map_err(|fault| refusal!("spec.rollout.windows[{index}].{fault}"))?;
    }
    require((10..=3600).contains(&rollout.timeout_seconds), "spec.rollout.timeoutSeconds", "must be from 10 to 3600")
}
