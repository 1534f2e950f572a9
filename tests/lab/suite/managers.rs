//! The policies of the CPU and memory managers, changed in place.

use serde_json::{Value, json};

use crate::cluster::*;

/// `more` goes into its config.
fn reserve(mebibytes: u32, more: &str) {
    let [own, sum] = [mebibytes, mebibytes + 100].map(|amount| format!("{amount}Mi"));
    apply_recipe(
        "latency-pool",
        &[("500Mi", &sum), ("400Mi", &own), ("config:\n", &format!("config:\n      {more}\n"))],
    );
}

fn saved(manager: &str) -> Value {
    serde_json::from_str(&sh("n1", &format!("cat /var/lib/kubelet/{manager}_manager_state"))).unwrap()
}

#[test]
fn a_guaranteed_pod_gets_its_own_cpu_after_a_drain_and_deletion_goes_back() {
    let _lab = fresh();
    resize("n1", 3);
    // A stop of the kubelet stops this, where a restart would start it again.
    sh("n1", "printf '[Unit]\nRequires=kubelet.service\n[Service]\nExecStart=/bin/sleep 9999\n' >/run/systemd/system/bound.service
              systemctl daemon-reload; systemctl start bound");
    let everything = || (files("n1"), sh("n1", "cd /var/lib/kubelet; cksum cpu_manager* memory_manager*"));
    let original = everything();
    let class = "resources: {limits: {cpu: 1, memory: 64Mi}}";
    deploy("pinned", 1, "nodeSelector: {kubernetes.io/hostname: n1}", class);
    let cpus = || in_pod("deployment/pinned", "awk '/Cpus_allowed_list/ {print $2}' /proc/1/status");
    assert_eq!(cpus(), "0-2");

    for mebibytes in [50, 80] {
        reserve(mebibytes, "");
        verified("latency-pool");
        assert_eq!(cpus(), "1");
        assert_eq!(saved("cpu")["defaultCpuSet"], "0,2");
        let reserved = &saved("memory")["machineState"]["0"]["memoryMap"]["memory"]["systemReserved"];
        assert_eq!(*reserved, json!((mebibytes + 100) << 20));
    }

    reserve(60, FATAL);
    let config = reaches("nc/latency-pool", "Verified|Refused|RolledBack|RollbackFailed");
    assert!(has_reason(&config, "RolledBack") && message(&config).contains(FATAL_WORDS), "{}", message(&config));
    assert_eq!(cpus(), "1");

    lab("kubectl delete nc/latency-pool --timeout=300s");
    assert_eq!((cpus().as_str(), everything()), ("0-2", original));
    assert_eq!(sh("n1", "systemctl is-active bound"), "active");
}
