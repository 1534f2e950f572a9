//! What `validate` says of values. The lab holds these rules to real kubelets; here are the versions and the operating
//! system that it lacks, and one mistake of each kind.

use crate::plan::preflight::all_faults;
use crate::testing::from_yaml;

const ANY: &str = "{}";
const LINUX: &str = "{matchLabels: {kubernetes.io/os: linux}}";
const WINDOWS: &str = "{matchExpressions: [{key: kubernetes.io/os, operator: NotIn, values: [linux]}]}";
const PINNING: &str = "cpuManagerPolicy: static, reservedSystemCPUs: '0'";

fn validate(version: &str, selector: &str, kubelet: &str) -> Result<Vec<String>, Vec<String>> {
    let spec = format!("{{nodeSelector: {selector}, allowUnsafe: [allowedUnsafeSysctls], kubelet: {{{kubelet}}}}}");
    all_faults(&from_yaml(&spec), version.parse().ok().as_ref().into())
        .map_err(|faults| faults.into_iter().map(|fault| fault.to_string()).collect())
}

#[test]
fn a_mistake_in_a_value_is_named_once() {
    for (kubelet, cause) in [
        ("config: {userNamespaces: {idsPerPod: 1000}}", "a multiple of 65536"),
        ("config: {userNamespaces: {idsPerPod: 67108864}, maxPods: 110}", "ids for 63 pods"),
        ("config: {tlsCipherSuites: [ECDHE-RSA-AES256-GCM-SHA384]}", "\"TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384\"?"),
        ("config: {tlsCipherSuites: [TLS_RSA_WITH_AES_128_GCM_SHA256]}", "for HTTP/2"),
        ("config: {tlsCurvePreferences: [29, 29]}", "29 is listed twice"),
        ("config: {registerWithTaints: [{key: a, effect: Never}]}", "not one of NoSchedule"),
        ("config: {registerWithTaints: ['a=b:NoSchedule']}", "a list of items such as"),
        ("args: {register-with-taints: 'a=b'}", "is not a taint"),
        ("args: {reserved-memory: '0:memory=1Gi,1:memory=1Gi'}", "a semicolon"),
        ("config: {reservedMemory: [{limits: {memory: 1Gi}}, {limits: {memory: 2Gi}}]}", "listed twice"),
        (
            "config: {memoryManagerPolicy: Static, kubeReserved: {memory: 2Gi}}, args: {reserved-memory: '0:memory=1Gi'}",
            "at least 2048Mi",
        ),
        (
            "config: {logging: {format: json, vmodule: [{filePattern: a, verbosity: 4}]}}",
            "needs the logging format text",
        ),
        ("config: {tracing: {endpoint: 'http://localhost:4317'}}", "not a gRPC address"),
        ("config: {resolvConf: resolv.conf}", "means another file in a drop-in"),
        ("config: {authentication: {x509: {clientCAFile: pki/ca.crt}}}", "give an absolute one"),
        ("config: {podLogsDir: /logs/}", "no slash at its end"),
        ("config: {memoryReservationPolicy: TieredReservation}", "needs the feature gate MemoryQoS"),
        ("config: {preloadedImagesVerificationAllowlist: ['example.com/a:1']}", "no tag or digest"),
        ("config: {shutdownGracePeriod: 500ms}", "at least 1s"),
        ("config: {showHiddenMetricsForVersion: '1.36'}", "before the kubelet's own"),
        (
            "args: {eviction-soft: pid.available<5%, eviction-soft-grace-period: memory.available=1m}",
            "needs evictionSoftGracePeriod",
        ),
        ("args: {hairpin-mode: ''}", "is not one of"),
        ("args: {node-ip: '192.0.2.1,192.0.2.2'}", "one IPv4 and one IPv6"),
        ("args: {housekeeping-interval: '10'}", "must be a duration"),
        ("args: {node-labels: pool=-a}", "is not a label"),
        ("config: {containerLogMaxSize: 50m}", "not a whole number of bytes"),
        ("config: {containerLogMaxSize: 1.5Gi}", "not a whole number of bytes"),
        ("config: {containerLogMaxSize: '50'}", "would start, but rotates every log"),
        ("config: {logging: {options: {text: {splitStream: true}}}}", "would start, but reads true as unset"),
        ("args: {log-text-split-stream: 'true'}", "needs the feature gate LoggingAlphaOptions"),
        ("args: {node-status-update-frequency: 0s}", "would start, but never pauses"),
        ("config: {enableDebuggingHandlers: false}", "add enableDebuggingHandlers to allowUnsafe"),
    ] {
        let faults = validate("1.36", ANY, kubelet).expect_err(kubelet);
        assert!(matches!(&faults[..], [only] if only.contains(cause)), "{kubelet}: {faults:?}");
    }
}

#[test]
fn the_answer_turns_with_the_version() {
    let option = |name| format!("config: {{{PINNING}, cpuManagerPolicyOptions: {{{name}: 'true'}}}}");
    let dual_stack = "cloudProvider: {mode: External}, args: {node-ip: '192.0.2.1,2001:db8::1'}";
    for (takes, rejects, kubelet) in [
        ("1.31", "1.30", "config: {cgroupsPerQOS: false, enforceNodeAllocatable: [none]}"),
        ("1.30", "1.31", "config: {enforceNodeAllocatable: [pods, pods]}"),
        ("1.32", "1.31", "config: {enforceNodeAllocatable: [kube-reserved-compressible], kubeReservedCgroup: /a}"),
        ("1.30", "1.29", "config: {logging: {options: {text: {splitStream: false}}}}"),
        ("1.25", "1.26", "config: {cpuCFSQuotaPeriod: 500us}, featureGates: {CustomCPUCFSQuotaPeriod: true}"),
        ("1.36", "1.35", "config: {cpuCFSQuotaPeriod: 50ms}"),
        ("1.28", "1.27", "config: {iptablesDropBit: 3, iptablesMasqueradeBit: 3}"),
        ("1.29", "1.28", dual_stack),
        ("1.27", "1.26", &format!("{dual_stack}, featureGates: {{AllAlpha: true}}")),
        ("1.33", "1.32", &option("strict-cpu-reservation")),
        ("1.34", "1.33", &option("prefer-align-cpus-by-uncorecache")),
        ("1.99", "1.37", &option("yet-to-come")),
        ("1.36", "1.37", "config: {memoryThrottlingFactor: 0.7}, featureGates: {MemoryQoS: false}"),
        ("1.37", "1.36", "config: {memoryReservationPolicy: TieredReservation}"),
        (
            "1.28",
            "1.27",
            "config: {topologyManagerPolicyOptions: {prefer-closest-numa-nodes: 'true'}, topologyManagerPolicy: restricted}",
        ),
    ] {
        assert_eq!(validate(takes, ANY, kubelet).err(), None, "{takes}: {kubelet}");
        assert!(validate(rejects, ANY, kubelet).is_err(), "{rejects}: {kubelet}");
    }
}

#[test]
fn default_sysctls_need_their_gate_linux_and_a_namespace() {
    let with =
        |name| format!("config: {{defaultPodSysctls: {{'{name}': '1'}}}}, featureGates: {{DefaultPodSysctls: true}}");
    assert_eq!(validate("1.37", LINUX, &with("net.ipv4.ip_forward")), Ok(vec![]));
    for (version, selector, kubelet, cause) in [
        ("1.36", ANY, with("net.ipv4.ip_forward"), "is new in 1.37"),
        ("1.37", WINDOWS, with("net.ipv4.ip_forward"), "exits on defaultPodSysctls on Windows"),
        ("1.37", ANY, with("vm.swappiness"), "belongs to the whole node"),
        ("1.37", ANY, with("net.*"), "with no *"),
        ("1.37", ANY, "config: {defaultPodSysctls: {kernel.sem: '1'}}".to_owned(), "needs the feature gate"),
    ] {
        let faults = validate(version, selector, &kubelet).expect_err(&kubelet);
        assert!(faults[0].contains(cause), "{kubelet}: {faults:?}");
    }
}

#[test]
fn the_answer_turns_with_the_operating_system_that_is_selected() {
    for (takes, rejects, kubelet) in [
        (LINUX, WINDOWS, "args: {housekeeping-interval: 30s}"),
        (LINUX, WINDOWS, "config: {singleProcessOOMKill: false}"),
        (LINUX, WINDOWS, "config: {imageServiceEndpoint: 'unix:///run/images.sock'}"),
        (WINDOWS, LINUX, "args: {windows-priorityclass: HIGH_PRIORITY_CLASS}"),
        (WINDOWS, LINUX, "config: {memoryManagerPolicy: BestEffort}"),
        (WINDOWS, LINUX, r"config: {podLogsDir: 'D:\logs'}"),
    ] {
        assert!(validate("1.34", takes, kubelet).is_ok() && validate("1.34", ANY, kubelet).is_ok(), "{kubelet}");
        assert!(validate("1.34", rejects, kubelet).is_err(), "{kubelet}");
    }
    let warnings = validate("1.34", WINDOWS, "config: {evictionHard: {nodefs.inodesFree: 7%}}").unwrap();
    assert_eq!(warnings[0], "evictionHard.nodefs.inodesFree has no effect on Windows");
}

#[test]
fn every_mistake_is_listed() {
    let kubelet = "featureGates: {Nope: true}, args: {max-pods: '5', anonymous-auth: 'true'}, \
        config: {maxPods: 6, port: -1, hairpinMode: veth, imageGCHighThresholdPercent: 5, imageGCLowThresholdPercent: 6}";
    let faults = validate("1.34", ANY, kubelet).unwrap_err();
    let causes = ["contradict", "Nope", "hairpinMode", "config.port", "must be less than", "allowUnsafe"];
    assert_eq!(faults.len(), causes.len(), "{faults:?}");
    assert!(faults.iter().zip(causes).all(|(fault, cause)| fault.contains(cause)), "{faults:?}");
}

#[test]
fn more_pods_than_addresses_is_a_warning() {
    let warnings =
        |pods| validate("1.34", ANY, &format!("config: {{maxPods: {pods}, podCIDR: 192.0.2.0/24}}")).unwrap();
    assert!(warnings(255)[0].contains("has addresses for 254 pods"));
    assert_eq!(warnings(254), Vec::<String>::new());
}

#[test]
fn a_reserved_cpu_that_is_named_twice_counts_once() {
    for (list, count) in [("", None), ("0,0", Some(1)), ("4-7,0,2-5,6", Some(7)), ("0-4294967295", Some(1 << 32))] {
        let settings = crate::testing::settings(&format!("config: {{reservedSystemCPUs: '{list}'}}"));
        assert_eq!(crate::kubelet::view::View::of_settings(&settings, None).reserved_cpus(), count, "{list}");
    }
}
