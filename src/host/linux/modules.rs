//! Kernel modules, through the node's own tools.

use super::programs::output;
use crate::error::{Result, refusal};
use crate::files::Files;
use crate::host::root::Root;

pub async fn find(root: &Root, name: &str) -> Option<String> {
    // systemd heeds the blacklist when it loads modules at boot.
    output(root, "modprobe", &["--use-blacklist", "--show-depends", "--", name], &[]).await
}

pub async fn load(root: &Root, name: &str) -> Result<()> {
    let fault = || refusal!("kernelModules.{name}: the kernel does not load it; see `dmesg` on the node");
    output(root, "modprobe", &["--", name], &[]).await.map(drop).ok_or_else(fault)
}

/// The kernel counts no device or network link as a use of its module, and destroys them with it. `modprobe -r` would
/// do that to the module's dependencies too, such as `bridge`.
pub async fn unload(root: &Root, name: &str) {
    let is_a_driver = root.list(&format!("/sys/module/{name}/drivers")) != Ok(None);
    let aliases = output(root, "modinfo", &["--field=alias", "--", name], &[]).await;
    if !is_a_driver && aliases.is_some_and(|aliases| !aliases.contains("rtnl-link-")) {
        output(root, "rmmod", &["--", name], &[]).await;
    }
}
