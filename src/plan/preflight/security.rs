//! Settings that weaken the kubelet's security or can cut the node off, and so need their name in
//! `allowUnsafe`.

use serde_json::Value;

use crate::error::{Error, Result, refusal};
use crate::kubelet::fields;
use crate::kubelet::key::{Key, key, keys};
use crate::kubelet::settings::Setting;
use crate::kubelet::values::{dotted, is_zero, overlap};
use crate::kubelet::view::View;
use crate::plan::files::paths;
use crate::text::did_you_mean;

#[derive(Clone, Copy)]
enum When {
    /// It takes a value like this.
    Becomes(fn(&Value) -> bool),
    /// It changes at all, even to nothing.
    Changes,
    /// It was on. Off is the default, so declaring that is no harm in itself.
    TurnsOff,
}

const IS_SET: When = When::Becomes(|value| !is_zero(value));
const IS_OFF: When = When::Becomes(|value| value == false);

const DEBUGGING: Key = key!("enableDebuggingHandlers");

const UNSAFE: [(Key, When, &str); 27] = [
    (key!("authentication.anonymous.enabled"), IS_SET, "lets anyone who can reach the kubelet call it"),
    (key!("authentication.webhook.enabled"), IS_OFF, "locks out everything that calls the kubelet with a token"),
    (key!("authentication.x509.clientCAFile"), When::Changes, "decides whose certificates the kubelet trusts"),
    (key!("authorization.mode"), When::Becomes(|mode| mode == "AlwaysAllow"), "lets every caller exec into every pod"),
    (key!("readOnlyPort"), IS_SET, "shows every pod's spec to anyone"),
    (key!("enableSystemLogQuery"), IS_SET, "opens the node's system logs"),
    (key!("allowedUnsafeSysctls"), IS_SET, "lets a pod affect others through the kernel"),
    (
        key!("tlsMinVersion"),
        When::Becomes(|least| least == "VersionTLS10" || least == "VersionTLS11"),
        "allows broken TLS",
    ),
    (
        key!("tlsCipherSuites"),
        When::Becomes(|all| ["RC4", "3DES"].iter().any(|weak| all.to_string().contains(weak))),
        "allows broken ciphers",
    ),
    (key!("seccompDefault"), When::TurnsOff, "lets pods make every system call"),
    (key!("protectKernelDefaults"), When::TurnsOff, "lets the kubelet change the kernel's settings"),
    (key!("rotateCertificates"), When::TurnsOff, "cuts the node off when its certificate expires"),
    (
        key!("serverTLSBootstrap"),
        IS_SET,
        "ends logs and exec until somebody approves the kubelet's certificate request",
    ),
    (key!("enableServer"), IS_OFF, "ends logs and exec on the node"),
    (DEBUGGING, IS_OFF, "ends logs and exec on the node"),
    (
        key!("address"),
        When::Becomes(|address| address != "0.0.0.0" && address != "::"),
        "can hide the kubelet from the API server",
    ),
    (key!("tlsCertFile"), When::Changes, "can cut the API server off from the kubelet"),
    (key!("tlsPrivateKeyFile"), When::Changes, "can cut the API server off from the kubelet"),
    (key!("staticPodPath"), When::Changes, "starts or ends pods that no admission control sees"),
    (key!("staticPodURL"), IS_SET, "starts pods that no admission control sees"),
    (key!("volumePluginDir"), IS_SET, "runs programs from there as root"),
    (key!("containerRuntimeEndpoint"), When::Changes, "hands every container to another program"),
    (key!("--kubeconfig"), When::Changes, "can cut the node off, or hand it to another cluster"),
    (key!("--bootstrap-kubeconfig"), IS_SET, "can hand the node to another cluster"),
    (key!("--cert-dir"), When::Changes, "can lose the node its identity"),
    (key!("--image-credential-provider-config"), IS_SET, "runs the programs that it names as root"),
    (key!("--image-credential-provider-bin-dir"), IS_SET, "runs programs from there as root"),
];

fn plain(name: &str) -> &str {
    ["--", "config.", "args.", "removeArgs."].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}

/// A field may be named by its flag too.
fn allows(entry: &str, name: &str) -> bool {
    plain(entry) == plain(name) || fields::by_flag(plain(entry)).is_some_and(|field| field.name == name)
}

/// The unsafe setting that an entry of `allowUnsafe` names.
pub fn unsafe_name(entry: &str) -> Option<&'static str> {
    UNSAFE.iter().map(|(key, ..)| key.name).find(|name| allows(entry, name))
}

/// Whether `setting` sets or removes the unsafe setting `name`.
pub fn decides(setting: &Setting, name: &str) -> bool {
    let setting = setting.subject();
    setting.flags().into_iter().any(|(flag, _)| allows(flag, name))
        || setting.config_path().is_some_and(|at| overlap(&at, &dotted(name)))
}

fn permit(name: &str, why: &str, allowed: &[String]) -> Result<()> {
    match allowed.iter().any(|entry| allows(entry, name)) {
        true => Ok(()),
        false => Err(refusal!("this setting of {name} {why}; if you mean that, add {} to allowUnsafe", plain(name))),
    }
}

/// With `nodes_judge`, closing the debugging handlers is left to each node, which minds it only where they are open.
pub fn declared(settings: &[Setting], allowed: &[String], nodes_judge: bool) -> Vec<Error> {
    let view = View::of_settings(settings, None);
    let is_unsafe = |(name, when, _): &(Key, When, &str)| match when {
        _ if nodes_judge && *name == DEBUGGING => false,
        When::Becomes(test) => view.get(*name).is_some_and(|value| test(&value)),
        When::Changes if is_left_to_the_nodes(*name, &view) => false,
        When::Changes => settings.iter().any(|setting| decides(setting, name.name)),
        When::TurnsOff => false,
    };
    UNSAFE.into_iter().filter(is_unsafe).filter_map(|(name, _, why)| permit(name.name, why, allowed).err()).collect()
}

/// A hardening guide has these declared, most often with the value that the node has.
fn is_left_to_the_nodes(name: Key, declared: &View) -> bool {
    keys!["authentication.x509.clientCAFile", "tlsCertFile", "tlsPrivateKeyFile"].contains(&name)
        && declared.is_set(name) == Some(true)
}

/// A warning for each of those.
pub fn left_to_the_nodes(settings: &[Setting], allowed: &[String]) -> Vec<String> {
    let view = View::of_settings(settings, None);
    let open = UNSAFE.into_iter().filter(|(name, ..)| is_left_to_the_nodes(*name, &view));
    let faults = open.filter_map(|(name, _, why)| permit(name.name, why, allowed).err());
    faults.map(|fault| format!("a node that has another value refuses: {fault}")).collect()
}

pub fn warnings(allowed: &[String]) -> Vec<String> {
    let needless = allowed.iter().filter(|entry| unsafe_name(entry).is_none() && paths::named_by(entry).is_none());
    let names = UNSAFE.map(|(key, ..)| plain(key.name));
    needless
        .map(|entry| format!("allowUnsafe: {entry:?} names no unsafe setting{}", did_you_mean(entry, names)))
        .collect()
}

/// Going back to the node's own value needs no permission, and neither does keeping one.
pub fn effective(base: &View, before: &View, after: &View, allowed: &[String]) -> Result<()> {
    for (name, when, why) in
        UNSAFE.into_iter().filter(|(name, ..)| after.differs(before, *name) && after.differs(base, *name))
    {
        let is_unsafe = match when {
            When::Becomes(test) => after.get(name).is_some_and(|value| test(&value)),
            When::Changes => true,
            When::TurnsOff => after.is_set(name) == Some(false),
        };
        if is_unsafe {
            permit(name.name, why, allowed)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_unsafe_setting() {
        for (name, ..) in super::UNSAFE {
            assert!(
                include_str!("../../../docs/preflight.md").contains(&format!("`{}`", super::plain(name.name))),
                "{name}"
            );
        }
    }
}
