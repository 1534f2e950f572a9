//! What takes the place of a flag that some version dropped, by its deprecation notice and the release notes.

use serde_json::Value;

use super::flags;
use super::values::{self, Path};

const CONTAINERD: &str = "/run/containerd/containerd.sock";
const MACHINE_IDS: [&str; 2] = ["/etc/machine-id", "/var/lib/dbus/machine-id"];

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
        // cAdvisor keeps to its defaults for these.
        "containerd" if value.trim_start_matches("unix://").trim_start_matches("/var") != CONTAINERD => {
            "make /run/containerd/containerd.sock a link to this socket, or cAdvisor's metrics lose the containers"
        }
        "containerd-namespace" if value != "k8s.io" => {
            "run the pods in containerd's namespace k8s.io, or cAdvisor's metrics lose the containers"
        }
        "boot-id-file" if value != "/proc/sys/kernel/random/boot_id" => {
            "let the kubelet read its boot id from /proc/sys/kernel/random/boot_id"
        }
        "machine-id-file" if !value.split(',').all(|path| MACHINE_IDS.contains(&path)) => {
            "put that id into /etc/machine-id, or the Node reports another machineID"
        }
        "enable-load-reader" if is(true) => {
            "stop relying on container_cpu_load_average_10s and container_tasks_state, which are no longer exported"
        }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubelet::fields;
    use crate::kubelet::tables::{FLAGS, MINORS};

    /// Nothing is lost with these. A flag that a new version drops belongs here or in `successor`.
    const IDLE: &str = "add-dir-header alsologtostderr application-metrics-count-limit cloud-config container-hints \
        event-storage-age-limit event-storage-event-limit global-housekeeping-interval log-backtrace-at \
        log-cadvisor-usage log-file-max-size logtostderr one-output pod-infra-container-image skip-headers \
        skip-log-headers stderrthreshold storage-driver-buffer-duration storage-driver-db storage-driver-host \
        storage-driver-password storage-driver-secure storage-driver-table storage-driver-user";

    #[test]
    fn every_dropped_flag_has_been_decided() {
        let dropped = FLAGS.rows().filter(|row| row.is_removed_by(*MINORS.end())).map(|row| row.name);
        let idle = dropped.filter(|flag| ["0", "1"].iter().all(|value| successor(flag, value) == Successor::None));
        assert_eq!(idle.collect::<Vec<_>>(), IDLE.split_whitespace().collect::<Vec<_>>());
    }

    #[test]
    fn a_flag_with_a_field_moves_there_with_its_type() {
        for (flag, text, name, value) in [
            ("experimental-kernel-memcg-notification", "true", "kernelMemcgNotification", json!(true)),
            ("iptables-drop-bit", "0x10", "iptablesDropBit", json!(16)),
            ("iptables-masquerade-bit", "13", "iptablesMasqueradeBit", json!(13)),
        ] {
            assert!(fields::containing(&values::dotted(name)).unwrap().kind.admits(&value));
            assert_eq!(successor(flag, text), Successor::Config(values::dotted(name), value));
        }
    }

    #[test]
    fn a_person_is_needed_only_where_the_value_did_something() {
        for (flag, idle, in_use) in [
            ("azure-container-registry-config", "", "/etc/kubernetes/azure.json"),
            ("container-runtime", "remote", "docker"),
            ("containerd", "unix:///var/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"),
            ("enable-load-reader", "false", "true"),
            ("keep-terminated-pod-volumes", "false", "true"),
            ("log-file", "", "/var/log/kubelet.log"),
            ("machine-id-file", "/etc/machine-id", "/rootfs/etc/machine-id"),
            ("register-schedulable", "true", "false"),
        ] {
            assert_eq!(successor(flag, idle), Successor::None, "{flag}");
            assert!(matches!(successor(flag, in_use), Successor::Manual(_)), "{flag}");
        }
    }
}
