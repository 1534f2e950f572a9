//! What k3s and RKE2 give their kubelet beside `kubelet-arg`: their own defaults, and what follows from their own
//! options. Before 1.32 all of it comes as flags, and from then on most of it as a drop-in.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::built_in;
use crate::error::Result;
use crate::files::{self, Files};
use crate::kubelet::config_file;
use crate::kubelet::drop_ins::Managed;
use crate::kubelet::launch::{Arg, Embedding, Source};
use crate::kubelet::providers::EXTERNAL;
use crate::kubelet::values::{self, Path};

const CREDENTIAL_PROVIDERS: &str = "/var/lib/rancher/credentialprovider";

/// The program, with its options from the environment, its config files and its command line.
#[derive(Default)]
pub struct Rancher {
    pub is_rke2: bool,
    pub is_server: bool,
    pub working_directory: String,
    /// Each value, and where the last one is written.
    pub options: BTreeMap<String, (Vec<String>, Source)>,
}

fn is_ipv6(address_or_range: &str) -> bool {
    address_or_range.split('/').next().and_then(|it| it.parse::<IpAddr>().ok()).is_some_and(|it| it.is_ipv6())
}

fn leaves(config: &Value) -> Vec<(Path, Value)> {
    config.as_object().into_iter().flat_map(values::leaves).filter(|(_, value)| !value.is_null()).collect()
}

/// A later layer's leaf replaces an earlier one's.
fn merged(layers: &[&[(Path, Value)]]) -> Vec<(Path, Value)> {
    layers.iter().copied().flatten().cloned().collect::<BTreeMap<_, _>>().into_iter().collect()
}

fn loopback_and_any(is_ipv6: bool) -> (&'static str, &'static str) {
    if is_ipv6 { ("::1", "::") } else { ("127.0.0.1", "0.0.0.0") }
}

impl Rancher {
    fn name(&self) -> &'static str {
        if self.is_rke2 { "rke2" } else { "k3s" }
    }

    pub fn option(&self, name: &str) -> Option<String> {
        self.options.get(name)?.0.last().filter(|value| !value.is_empty()).cloned()
    }

    fn list(&self, name: &str) -> Vec<&str> {
        let given = self.options.get(name).into_iter().flat_map(|(values, _)| values);
        given.flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    fn switch(&self, name: &str) -> Option<bool> {
        Some(["1", "t", "true"].contains(&self.option(name)?.to_lowercase().as_str()))
    }

    fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn in_agent_directory(&self, name: &str) -> String {
        let data = self.option("data-dir").unwrap_or(format!("/var/lib/rancher/{}", self.name()));
        files::clean(&format!("{}/agent/{name}", files::join(&self.working_directory, &data)))
    }

    /// An agent learns from its server whether the built-in cloud controller runs, which by default it does.
    pub fn provider(&self) -> Option<String> {
        let is_external = |name: &String| ["rancher-vsphere", "harvester"].contains(&name.as_str());
        match self.option("cloud-provider-name") {
            Some(name) if !is_external(&name) => Some(name),
            named => (named.is_some() || !self.is_on("disable-cloud-controller")).then(|| EXTERNAL.to_owned()),
        }
    }

    /// The kubelet's flags that have no config field and that an option decides.
    pub fn flags(&self, files: &dyn Files) -> Result<Vec<Arg>> {
        let mut name = self.option("node-name").map(|name| name.to_lowercase());
        if self.is_on("with-node-id") {
            let id = files.read_text("/etc/rancher/node/id")?;
            name = name.zip(id).map(|(name, id)| format!("{name}-{}", id.trim()));
        }
        let addresses = self.list("node-ip");
        // Without its own cloud controller it leaves a dual-stack node's addresses to the cloud's.
        let passes_addresses = addresses.len() == 1 || !self.is_on("disable-cloud-controller");
        let mut given = vec![
            ("node-name", "hostname-override", name.unwrap_or_default()),
            ("node-ip", "node-ip", if passes_addresses { addresses.join(",") } else { String::new() }),
            ("node-label", "node-labels", self.list("node-label").join(",")),
        ];
        let [programs, config] =
            [("image-credential-provider-bin-dir", "bin"), ("image-credential-provider-config", "config.yaml")]
                .map(|(flag, name)| (flag, flag, self.option(flag).unwrap_or(files::join(CREDENTIAL_PROVIDERS, name))));
        if matches!((files.list(&programs.2), files.read(&config.2)), (Ok(Some(_)), Ok(Some(_)))) {
            given.extend([programs, config]);
        }
        let arg = |(option, flag, value): (&str, &str, String)| Arg {
            source: self.options.get(option).map_or_else(|| Source::file(&value), |(_, source)| source.clone()),
            text: format!("--{flag}={value}"),
        };
        Ok(given.into_iter().filter(|(.., value)| !value.is_empty()).map(arg).collect())
    }

    /// Whether the node's first address is an IPv6 one, where the options settle that.
    fn is_surely_ipv6(&self) -> Option<bool> {
        match self.list("node-ip")[..] {
            [only] => Some(is_ipv6(only)),
            // Of two addresses, the one of the cluster's first family comes first.
            _ => self.list("cluster-cidr").first().map(|range| is_ipv6(range)),
        }
    }

    /// The kubelet reaches its server through the loopback address of the family that the node was found to have.
    fn seems_ipv6(&self, files: &dyn Files) -> bool {
        let kubeconfig = || files.read_text(&self.in_agent_directory("kubelet.kubeconfig")).ok().flatten();
        match self.list("node-ip").first() {
            Some(first) => is_ipv6(first),
            None => kubeconfig().is_some_and(|text| text.contains("//[::1]:")),
        }
    }

    /// What it gives unless an option or the node says otherwise.
    fn usual(&self, files: &dyn Files) -> Vec<(Path, Value)> {
        let (loopback, any) = loopback_and_any(self.seems_ipv6(files));
        let has_own_containerd = self.option("container-runtime-endpoint").is_none() && !self.is_on("docker");
        let has_service_lb = match (self.is_server, self.is_rke2) {
            (false, _) => true,
            (true, true) => self.is_on("enable-servicelb"),
            (true, false) => !self.list("disable").contains(&"servicelb"),
        };
        let file = |name| self.in_agent_directory(name);
        built_in(json!({
            "address": any,
            "allowedUnsafeSysctls": has_service_lb.then_some(["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"]),
            "authentication": {"anonymous": {"enabled": false}, "x509": {"clientCAFile": file("client-ca.crt")}},
            "cgroupDriver": has_own_containerd.then_some("systemd"),
            "containerRuntimeEndpoint": "unix:///run/k3s/containerd/containerd.sock",
            "evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"},
            "evictionMinimumReclaim": {"imagefs.available": "10%", "nodefs.available": "10%"},
            "healthzBindAddress": loopback,
            "serializeImagePulls": false,
            "staticPodPath": file("pod-manifests"),
            "tlsCertFile": file("serving-kubelet.crt"),
            "tlsPrivateKeyFile": file("serving-kubelet.key"),
        }))
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .collect()
    }

    /// What the options say, which the next start goes by whatever the last one wrote.
    fn chosen(&self) -> Vec<(Path, Value)> {
        let (loopback, any) = self.is_surely_ipv6().map(loopback_and_any).unzip();
        let socket = |option| self.option(option).map(|it| format!("unix://{}", it.trim_start_matches("unix://")));
        let docker = self.is_on("docker").then(|| "unix:///run/k3s/cri-dockerd/cri-dockerd.sock".to_owned());
        let is_hardened = self.is_rke2 && self.option("profile").is_some_and(|profile| profile.starts_with("cis"));
        let some = |option| Some(self.list(option)).filter(|items| !items.is_empty());
        leaves(&json!({
            "address": self.option("bind-address").as_deref().or(any),
            "clusterDNS": some("cluster-dns"),
            "clusterDomain": self.option("cluster-domain"),
            "containerRuntimeEndpoint": socket("container-runtime-endpoint").or(docker),
            "healthzBindAddress": loopback,
            "imageServiceEndpoint": socket("image-service-endpoint"),
            "logging": {"verbosity": self.option("v").and_then(|level| level.parse::<u32>().ok())},
            "protectKernelDefaults": is_hardened.then_some(true).or(self.switch("protect-kernel-defaults")),
            "registerWithTaints": some("node-taint").map(|taints| Vec::from_iter(taints.into_iter().map(taint))),
            "resolvConf": self.option("resolv-conf"),
        }))
    }

    /// What is a flag in every version.
    fn always_flags(&self) -> Vec<(Path, Value)> {
        let rke2 = json!({
            "fileCheckFrequency": "5s", "syncFrequency": "30s", "volumePluginDir": "/var/lib/kubelet/volumeplugins",
        });
        [leaves(&json!({"readOnlyPort": 0})), if self.is_rke2 { leaves(&rke2) } else { Vec::new() }].concat()
    }

    pub fn embedding(&self, files: &dyn Files) -> Result<Embedding> {
        let (usual, chosen, flags) = (self.usual(files), self.chosen(), self.always_flags());
        let directory = self.in_agent_directory("etc/kubelet.conf.d");
        let defaults_file = files::join(&directory, &format!("00-{}-defaults.conf", self.name()));
        let written = last_written(files, &defaults_file);
        let managed = Managed {
            exists: files.list(&directory)?.is_some(),
            defaults: merged(&[&without_guesses(&usual, &written), &written, &chosen]),
            directory,
            defaults_file,
            flags: flags.clone(),
        };
        Ok(Embedding {
            company: match (self.is_rke2, self.is_server) {
                (false, true) => "containerd, kube-proxy and this node's control plane",
                (false, false) => "containerd and kube-proxy",
                (true, _) => "containerd",
            }
            .into(),
            built_in: Some(merged(&[&usual, &chosen, &flags])),
            managed: Some(managed),
            provider: self.provider(),
            kubeconfig: Some(self.in_agent_directory("kubelet.kubeconfig")),
            has_child: self.is_rke2,
            tells_version: true,
            takes_config: true,
            ..Embedding::default()
        })
    }
}

/// `key=value:Effect`, as the config has it.
fn taint(text: &str) -> Value {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let parts = [("key", key), ("value", value), ("effect", effect)].into_iter().filter(|(_, part)| !part.is_empty());
    parts.map(|(name, part)| (name.to_owned(), part.into())).collect::<Map<_, _>>().into()
}

/// The defaults as of the last start, which knew what only the server or the kernel can tell. A damaged file is no
/// fault, since the next start replaces it.
fn last_written(files: &dyn Files, path: &str) -> Vec<(Path, Value)> {
    let settings = files.read_text(path).ok().flatten().and_then(|text| config_file::parse(path, &text).ok());
    // Go writes out a duration or a number that is not set, and the kubelet gives it its default.
    let is_unset = |value: &Value| !value.is_boolean() && (values::is_zero(value) || value == "0s");
    settings.iter().flat_map(values::leaves).filter(|(_, value)| !is_unset(value)).collect()
}

/// Where the defaults were written, a value that they lack is not given.
fn without_guesses(usual: &[(Path, Value)], written: &[(Path, Value)]) -> Vec<(Path, Value)> {
    let has = |field: &String| written.iter().any(|(path, _)| path.first() == Some(field));
    let is_a_guess = |field: &String| ["allowedUnsafeSysctls", "cgroupDriver"].contains(&field.as_str());
    let is_settled =
        |field: &String| !written.is_empty() && is_a_guess(field) || field.starts_with("eviction") && has(field);
    usual.iter().filter(|(path, _)| !path.first().is_some_and(is_settled)).cloned().collect()
}
