//! The kubelet's controls of the CIS Kubernetes Benchmark 1.10, section 4.2, judged by what each kubelet runs with.

use serde::Serialize;
use serde_json::Value;

use super::{Group, Member, Unknown, each, grouped, sorted_out};
use crate::kubelet::evidence::differences;
use crate::kubelet::key::{Key, key};
use crate::kubelet::values::{self, is_zero};
use crate::kubelet::view::View;

/// Go has each ChaCha20 suite under two names.
const STRONG_CIPHERS: [&str; 10] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];
const ROTATION_GATE: &str = "RotateKubeletServerCertificate";

/// The setting to show, and whether its value passes among the others.
type Control = (Key, fn(&Value, &View) -> bool);

/// 4.2.1 comes first.
const CONTROLS: [Control; 13] = [
    (key!("authentication.anonymous.enabled"), |value, _| is_zero(value)),
    (key!("authorization.mode"), |value, _| value == "Webhook"),
    (key!("authentication.x509.clientCAFile"), |value, _| !is_zero(value)),
    (key!("readOnlyPort"), |value, _| is_zero(value)),
    (key!("streamingConnectionIdleTimeout"), |value, _| value.as_str().and_then(values::nanoseconds) != Some(0)),
    (key!("makeIPTablesUtilChains"), |value, _| value != false),
    (key!("--hostname-override"), |value, _| is_zero(value)),
    (key!("eventRecordQPS"), |value, _| value.as_i64().is_none_or(|rate| rate >= 0)),
    (key!("tlsCertFile"), |value, view| !is_zero(value) || view.is_set(key!("serverTLSBootstrap")) == Some(true)),
    (key!("rotateCertificates"), |value, _| value == true),
    (key!("featureGates"), |value, _| value != false),
    (key!("tlsCipherSuites"), |value, _| {
        let is_strong = |suite: &Value| STRONG_CIPHERS.iter().any(|name| suite == name);
        !is_zero(value) && value.as_array().is_some_and(|suites| suites.iter().all(is_strong))
    }),
    (key!("podPidsLimit"), |value, _| value.as_i64().is_some_and(|limit| limit > 0)),
];

#[derive(Debug, Serialize)]
pub struct Report {
    pub nodes: usize,
    pub controls: Vec<Group<Finding>>,
    pub unknown: Vec<Group<Unknown>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(skip)]
    number: usize,
    pub control: String,
    pub passes: bool,
    pub setting: String,
    /// As JSON text.
    pub value: String,
    /// `configz`, `commandLine`, or `files` where the agent may not ask the kubelet.
    pub evidence: &'static str,
}

fn findings(member: &Member) -> Result<Vec<Finding>, Unknown> {
    let (inventory, kubelet) = member.kubelet()?;
    let seen = inventory.seen();
    let view = View::of(&kubelet, inventory.version().map(|it| it.minor)).running(&differences(&kubelet, &seen));
    let finding = |(number, (key, passes)): (usize, Control)| {
        // A kubelet shows the certificate that it has signed itself as if it had been given it.
        let shown = seen.configz.as_ref().filter(|_| key != key!("tlsCertFile"));
        let running = shown.and_then(|configz| values::get(configz, &values::dotted(key.name)));
        let (setting, value) = match key == key!("featureGates") {
            true => (format!("featureGates.{ROTATION_GATE}"), view.gate(ROTATION_GATE).into()),
            false => (key.name.to_owned(), running.cloned().or_else(|| view.get(key)).unwrap_or_default()),
        };
        let evidence = match (key.flag(), &seen.configz) {
            (Some(_), _) => "commandLine",
            (None, Some(_)) => "configz",
            (None, None) => "files",
        };
        let (control, passes) = (format!("4.2.{number}"), passes(&value, &view));
        let value = if value == member.name() { "\"(its name)\"".to_owned() } else { value.to_string() };
        Finding { number, control, passes, setting, value, evidence }
    };
    Ok((1..).zip(CONTROLS).map(finding).collect())
}

pub fn report(members: &[Member]) -> Report {
    let (known, unknown) = sorted_out(each(members, findings));
    let mut controls = grouped(known.into_iter().flat_map(|(all, node)| all.into_iter().map(move |it| (it, node))));
    controls.sort_by_key(|group| (group.about.number, group.about.passes));
    Report { nodes: members.len(), controls, unknown }
}
