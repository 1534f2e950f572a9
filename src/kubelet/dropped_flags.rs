//! What takes the place of a flag that some version dropped, by its deprecation notice and the release notes.

use serde_json::Value;

use super::flags;
use super::values::{self, Path};

#[derive(Clone, Debug, PartialEq)]
pub enum Successor {
    /// It can just be removed.
    None,
    /// The config field with the same effect.
    Config(Path, Value),
    /// Removing it loses something. This says what a person must do first.
    Manual(&'static str),
}

/// For a flag that `tables/flags.txt` shows to have been dropped, without its dashes.
pub fn successor(flag: &str, value: &str) -> Successor {
    let field =
        |name, value: Option<Value>| value.map_or(Successor::None, |it| Successor::Config(values::dotted(name), it));
    let is = |on: bool| flags::boolean(value) == Some(on.into());
    let advice = match flag {
        "experimental-kernel-memcg-notification" => return field("kernelMemcgNotification", flags::boolean(value)),
        "iptables-drop-bit" => return field("iptablesDropBit", flags::integer(value)),
        "iptables-masquerade-bit" => return field("iptablesMasqueradeBit", flags::integer(value)),
        _ if value.is_empty() => return Successor::None,
        "azure-container-registry-config" => {
            "install the ACR credential provider and name it in --image-credential-provider-config, or pulls from \
             ACR lose their credentials"
        }
        "container-runtime" if value != "remote" => "move the node to containerd, CRI-O or cri-dockerd",
        "keep-terminated-pod-volumes" if is(true) => {
            "copy what you need from the volumes of ended pods, since the kubelet will clean them up"
        }
        "log-dir" | "log-file" => {
            "read the kubelet's log from its standard error, or start it through kube-log-runner to keep a file"
        }
        "master-service-namespace" if value != "default" => {
            "make sure that pods can use the kubernetes Service in the namespace default"
        }
        "register-schedulable" if is(false) => {
            "give new nodes a NoSchedule taint with registerWithTaints, or they take pods as soon as they join"
        }
        _ => return Successor::None,
    };
    Successor::Manual(advice)
}
