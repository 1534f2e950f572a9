//! Settings that a kubelet takes, shows in `/configz`, and then gives up on with a line in its log. Only the host can
//! show that they are in effect.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::effective::Effective;
use super::settings::Setting;
use super::values;

const SHUTDOWN: [&str; 3] =
    ["shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority"];

/// How long after its container manager a kubelet may take to set its other features up.
pub const TO_SHOW: Duration = Duration::from_secs(30);

/// What must be true of the host, or of the kubelet on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The kubelet holds a delay inhibitor, which logind honours for this long.
    DelaysShutdown(Duration),
    OpensFiles(u64),
    HasAddress(IpAddr),
    HasCgroupV2,
}

impl Effect {
    /// Whether it can be seen before the kubelet has the setting.
    pub fn is_the_hosts(self) -> bool {
        matches!(self, Self::HasAddress(_) | Self::HasCgroupV2)
    }

    /// The cause and the next step, where it does not hold.
    pub fn fault(self) -> String {
        match self {
            Self::DelaysShutdown(period) => format!(
                "shutdownGracePeriod is not in effect: the kubelet holds no inhibitor that logind honours for {} s; \
                 see `systemd-inhibit --list`, and check that systemd-logind runs",
                period.as_secs()
            ),
            Self::OpensFiles(count) => format!(
                "maxOpenFiles is not in effect: the kubelet could not raise its limit to {count}; raise the sysctl \
                 fs.nr_open, or ask for less"
            ),
            Self::HasAddress(address) => {
                format!("--node-ip: the kubelet would start, but this node has no address {address}; correct it")
            }
            Self::HasCgroupV2 => {
                "MemoryQoS: the kubelet would start, but this gate does nothing on cgroup v1; leave it out here"
                    .to_owned()
            }
        }
    }
}

/// What follows from the `asked` settings, for a kubelet with these files.
pub fn of(asked: &[Setting], kubelet: &Effective) -> Vec<Effect> {
    let is_asked = |name: &str| {
        let field = Setting::Config { path: values::dotted(name), value: Value::Null };
        asked.iter().any(|setting| setting.overlaps(&field))
    };
    let flags = asked.iter().flat_map(Setting::flags);
    let addresses =
        flags.filter_map(|(name, value)| value.filter(|_| name == "node-ip")).flat_map(|all| all.split(','));
    let addresses = addresses.filter_map(|text| text.trim().parse().ok()).filter(|it: &IpAddr| !it.is_unspecified());
    let open_files = kubelet.get(&["maxOpenFiles"]).and_then(Value::as_u64).filter(|_| is_asked("maxOpenFiles"));
    let shutdown = shutdown_period(kubelet).filter(|_| SHUTDOWN.iter().any(|name| is_asked(name)));
    let memory_qos = is_asked("featureGates.MemoryQoS") && kubelet.feature_gates().get("MemoryQoS") == Some(&true);
    addresses
        .map(Effect::HasAddress)
        .chain(memory_qos.then_some(Effect::HasCgroupV2))
        .chain(open_files.map(Effect::OpensFiles))
        .chain(shutdown.map(Effect::DelaysShutdown))
        .collect()
}

pub fn shutdown_period(kubelet: &Effective) -> Option<Duration> {
    let groups = kubelet.get(&["shutdownGracePeriodByPodPriority"]).and_then(Value::as_array);
    let seconds = match groups.filter(|groups| !groups.is_empty()) {
        Some(groups) => groups
            .iter()
            .filter_map(|group| group.get("shutdownGracePeriodSeconds")?.as_u64())
            .fold(0, u64::saturating_add),
        None => {
            u64::try_from(values::nanoseconds(kubelet.get(&["shutdownGracePeriod"])?.as_str()?)?).ok()? / 1_000_000_000
        }
    };
    (seconds > 0).then(|| Duration::from_secs(seconds))
}
