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

#[test]
fn modules_their_sysctls_and_protected_defaults_come_with_one_restart_and_last_over_a_boot() {
    let _lab = fresh();
    let loaded = || sh("n1", "lsmod | grep -oE '^(ip_vs_rr|sctp|dummy) ' | sort | xargs");
    let everything = || (files("n1"), sh("n1", "cksum /etc/sysctl.d/* /etc/modules-load.d/*"));
    let (original, kubelet) = (everything(), pid("n1"));
    sh("n1", "echo 'blacklist ip_vs_sh' >/etc/modprobe.d/site.conf");
    for (module, cause) in [("ip_vs_r", "no such module"), ("ip_vs_sh", "blacklists"), ("ip_conntrack", "another name")]
    {
        apply("kernel", &format!("{N1}, kernelModules: [{module}]"));
        let refused = reaches("nc/kernel", "Refused|Verified|RolledBack");
        assert!(message(&refused).contains(cause), "{module}: {}", message(&refused));
    }
    let modules = format!("{N1}, kernelModules: [ip-vs-rr, sctp, dummy, ext4], sysctls: {{net.sctp.rto_min: '500'}}");
    apply("kernel", &modules.replace("rto_min", "rto_mni"));
    assert!(message(&reaches("nc/kernel", "Refused|Verified|RolledBack")).contains("the kernel lacks it"));
    assert!(!loaded().contains("ip_vs_rr"));
    assert_eq!((everything(), pid("n1")), (original.clone(), kubelet));

    let before = kubelet_starts("n1");
    apply("kernel", &format!("{modules}, kubelet: {{config: {{protectKernelDefaults: true}}}}"));
    reaches("nc/kernel", "Verified");
    assert_eq!(kubelet_starts("n1"), before + 1);
    sh("n1", "rmmod ip_vs_rr; until test -d /sys/module/ip_vs_rr; do sleep 1; done");
    reaches("ncs/n1", "Verified");

    let history = History::begin();
    lab("reboot n1");
    assert_eq!((loaded().as_str(), sh("n1", "sysctl -n net.sctp.rto_min").as_str()), ("dummy ip_vs_rr sctp", "500"));
    verified_anew("n1");
    assert_eq!((history.turns().as_str(), kubelet_starts("n1")), ("", 1));
    sh("n1", "ip link add kept type dummy");
    lab("kubectl delete nc/kernel --timeout=240s");
    assert_eq!(everything(), original);
    assert!(!loaded().contains("ip_vs_rr"));
    sh("n1", "ip link show kept");
}

#[test]
fn a_sysctl_that_cuts_the_node_off_is_undone_by_the_guard_or_the_agent_and_then_blamed() {
    let _lab = fresh();
    // Once the reverse path filter heeds this mark, it drops what comes from the kubelet's address of the API server, but
    // for connections that are open. The agent has another address.
    sh(
        "n1",
        "ip link add void type dummy; ip link set void up; ip route add default dev void table 7; ip rule add fwmark 7 table 7
         sysctl -w $(sysctl -Nar 'ipv4.conf.*\\.rp_filter' | sed 's/$/=1/')
         iptables -t mangle -A PREROUTING -s 192.0.2.1 -j MARK --set-mark 7
         cat >/run/killer <<'END'
           is_cut() { read -r value </proc/sys/net/ipv4/conf/all/src_valid_mark; test $value = 1; }
           until is_cut; do sleep 0.1; done
           while is_cut; do pkill -KILL -f '^/nodeconfig agent'; sleep 0.1; done
END
         systemd-run sh /run/killer",
    );
    let original = (files("n1"), pid("n1"));
    apply(
        "kernel",
        &format!("{N1}, sysctls: {{net.ipv4.conf.all.src_valid_mark: '1'}}, rollout: {{timeoutSeconds: 15}}"),
    );
    let failed = reaches("nc/kernel", "RolledBack|Verified|Refused");
    assert!(message(&failed).contains("no new connection to the API server"), "{}", message(&failed));
    assert!(sh("n1", "journalctl -u 'nodeconfig-guard-*' -o cat").contains("rolling back a change that was left open"));
    assert_eq!((files("n1"), pid("n1")), original);
}
