//! Looks on the host for what a kubelet's settings should have brought about.

use std::time::Duration;

use zbus::OwnedVariant;

use super::LocalMachine;
use crate::files::Files;
use crate::host::machine::{Process, has_address};
use crate::kubelet::effects::Effect;

const LOGIND: &str = "org.freedesktop.login1";
const LOGIND_PATH: &str = "/org/freedesktop/login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";

fn open_files(process: &Process) -> Option<u64> {
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.pid)).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max open files")?.split_whitespace().next()?.parse().ok())
}

impl LocalMachine {
    pub(super) async fn shows(&self, effect: Effect, kubelet: Option<&Process>) -> bool {
        match effect {
            Effect::DelaysShutdown(period) => self.shutdown_delay().await >= Some(period),
            Effect::OpensFiles(count) => kubelet.and_then(open_files) >= Some(count),
            Effect::HasAddress(address) => has_address(address),
            Effect::HasCgroupV2 => self.root.changed_at("/sys/fs/cgroup/cgroup.controllers").is_some(),
        }
    }

    /// How long logind would wait for the kubelet, if that holds an inhibitor.
    async fn shutdown_delay(&self) -> Option<Duration> {
        self.unit("systemd-logind.service").await.ok()?;
        let bus = self.bus.borrow().clone()?;
        let reply = bus.call_method(Some(LOGIND), LOGIND_PATH, Some(MANAGER), "ListInhibitors", &()).await.ok()?;
        let inhibitors: Vec<(String, String, String, String, u32, u32)> = reply.body().deserialize().ok()?;
        inhibitors
            .iter()
            .find(|(what, who, _, mode, ..)| what.contains("shutdown") && who == "kubelet" && mode == "delay")?;
        let (properties, delay) = (Some("org.freedesktop.DBus.Properties"), (MANAGER, "InhibitDelayMaxUSec"));
        let reply = bus.call_method(Some(LOGIND), LOGIND_PATH, properties, "Get", &delay).await.ok()?;
        let value: OwnedVariant = reply.body().deserialize().ok()?;
        Some(Duration::from_micros(value.try_into().ok()?))
    }
}
