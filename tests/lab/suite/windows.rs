//! The real nodeconfig.exe as an agent, under Wine's service manager and against the lab's API server.

use serde_json::json;

use crate::cluster::*;

/// Without its credential provider, which is a download.
fn sample() -> &'static str {
    include_str!("../../../config/azure-windows.yaml").split("    args:\n").next().unwrap()
}

fn image_path(service: &str) -> String {
    let printed = lab(&format!(r"exec w1 reg query HKLM\SYSTEM\CurrentControlSet\Services\{service} /v ImagePath"));
    printed.split_once("_SZ").unwrap().1.trim().to_owned()
}

/// The command line of the kubelet that runs, after its binary.
fn running() -> Option<String> {
    let output = attempt(&["exec", "w1", r"c:\k\nodeconfig.exe", "inspect", "-o", "json"], "");
    let seen: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
    Some(seen["running"]["argv"].as_array()?.iter().filter_map(|word| word.as_str()).collect::<Vec<_>>().join(" "))
}

fn with_level(level: u32) {
    create(&format!(
        "{}  rollout: {{timeoutSeconds: 15, migrationReadySeconds: 2}}\n",
        sample().replace("  kubelet:\n", &format!("  kubelet:\n    args: {{v: '{level}'}}\n"))
    ));
}

#[test]
fn a_windows_node_is_migrated_repaired_and_rolled_back_even_when_its_agent_is_killed() {
    let _lab = crate::controller::control_plane();
    lab("ccm start");
    lab(&format!("add w1 {}", std::env::var("NODECONFIG_WINDOWS").unwrap()));
    let (original, uid) = (image_path("kubelet"), get("node/w1")["metadata"]["uid"].take());
    let migrated = original
        .replace("--cloud-provider=azure --v=3 --cloud-config=c:\\k\\cloud.conf", "--cloud-provider=external --v=3");
    let is_migrated =
        || image_path("kubelet") == migrated && running().as_deref() == migrated.strip_prefix(r"c:\k\kubelet.exe ");
    assert_ne!(migrated, original);

    create(&format!("{}  rollout: {{migrationReadySeconds: 2}}\n", sample()));
    assert_eq!(message(&reaches("nc/azure-windows", "Verified|RolledBack|Refused")), "1 of 1 nodes verified");
    assert!(is_migrated() && get("node/w1")["metadata"]["uid"] == uid);
    assert_eq!(
        get("ncs/w1")["status"]["health"],
        json!(["process", "healthz", "containerManager", "lease", "identity"])
    );
    assert!(image_path("cloud-node-manager").contains("--node-name=w1"));
    assert!(lab("exec w1 sc query cloud-node-manager").contains("RUNNING"));

    feed(
        &[
            "exec",
            "w1",
            "reg",
            "add",
            r"HKLM\SYSTEM\CurrentControlSet\Services\kubelet",
            "/v",
            "ImagePath",
            "/d",
            &original,
            "/f",
        ],
        "",
    );
    eventually("the repair", || is_migrated().then_some(()));
    assert!(reaches("ncs/w1", "Verified")["status"]["history"].to_string().contains("Drifted"));

    with_level(666);
    assert!(message(&reaches("nc/azure-windows", "RolledBack")).contains("the level is cursed"));
    assert!(is_migrated());

    with_level(555);
    eventually("the change", || running()?.contains("--v=555").then_some(()));
    lab("exec w1 taskkill /f /im nodeconfig.exe");
    eventually("the guard", || is_migrated().then_some(()));
    // Windows would do this itself.
    lab("exec w1 sc start nodeconfig-agent");
    reaches("nc/azure-windows", "RolledBack");
    assert!(get("ncs/w1")["status"]["history"].to_string().contains("interrupted") && is_migrated());

    lab(r"exec w1 c:\k\nodeconfig.exe agent uninstall");
    lab(r"exec w1 c:\k\nodeconfig.exe restore --local");
    assert_eq!(image_path("kubelet").len(), original.len());
    assert!(running().unwrap().contains("--cloud-provider=azure"));
}
