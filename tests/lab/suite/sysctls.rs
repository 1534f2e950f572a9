//! Kernel settings, on a real kernel and through the agent's pod.

use serde_json::json;

use crate::cluster::*;

/// One for the whole host, one for its network namespace, one for its IPC namespace, and one with a long value.
const SYSCTLS: [(&str, &str); 4] = [
    ("kernel.shmmni", "8192"),
    ("net.core.somaxconn", "8000"),
    ("net.ipv4.ip_local_reserved_ports", "20001,20003,20005,20007,20009,20011-20020"),
    ("vm.max_map_count", "262144"),
];

fn values() -> [String; 4] {
    SYSCTLS.map(|(name, _)| sh("n1", &format!("sysctl -n {name}")))
}

fn spec(more: &str) -> String {
    let sysctls = SYSCTLS.map(|(name, value)| format!("{name}: '{value}'")).join(", ");
    format!("{N1}, sysctls: {{{sysctls}, {more}}}")
}

#[test]
fn sysctls_are_verified_repaired_rolled_back_set_at_boot_and_restored() {
    let _lab = fresh();
    let everything = || (values(), files("n1"), sh("n1", "sysctl vm.swappiness; cat /etc/sysctl.d/*.conf"));
    let (original, kubelet, wanted) = (everything(), pid("n1"), SYSCTLS.map(|(_, value)| value));
    apply("kernel", &spec(""));
    reaches("nc/kernel", "Verified");
    assert_eq!(values(), wanted);
    let evidence = json!({"name": "sysctls.vm.max_map_count", "evidence": ["kernel", "boot"]});
    assert_eq!(get("ncs/n1")["status"]["settings"][3], evidence);

    sh("n1", "sysctl -w vm.max_map_count=70000; until test $(sysctl -n vm.max_map_count) = 262144; do sleep 1; done");
    assert!(reaches("ncs/n1", "Verified")["status"]["history"].to_string().contains("Drifted"));

    let good = everything();
    for (more, cause) in [("vm.swappiness: '9999'", "the kernel rejects"), ("vm.swappiness: '0x10'", "another value")] {
        apply("kernel", &spec(more));
        let failed = reaches("nc/kernel", "RolledBack|Verified|Refused");
        assert!(has_reason(&failed, "RolledBack") && message(&failed).contains(cause), "{}", message(&failed));
        assert_eq!((everything(), pid("n1")), (good.clone(), kubelet.clone()));
    }
    apply("kernel", &format!("{}, kubelet: {{config: {{{FATAL}}}}}", spec("vm.swappiness: '10'")));
    assert!(message(&reaches("nc/kernel", "RolledBack")).contains(FATAL_WORDS));
    assert_eq!(everything(), good);
    apply("kernel", &spec(""));
    reaches("nc/kernel", "Verified");

    let history = History::begin();
    lab("reboot n1");
    assert_eq!(values(), wanted);
    verified_anew("n1");
    assert_eq!(history.turns(), "", "the node needs no agent for that");
    lab("kubectl delete nc/kernel --timeout=240s");
    assert_eq!(everything(), original);
}
