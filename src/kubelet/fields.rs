//! The fields of KubeletConfiguration v1beta1: each one's type, and the flag that overrides it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::Value;

use Kind::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Text,
    Duration,
    DurationOrNanos,
    Quantity,
    TextList,
    /// Of structures or numbers. Its flag, if it has one, has a syntax of its own.
    List,
    TextMap,
    BoolMap,
    /// Its flag has a syntax of its own.
    ListMap,
}

impl Kind {
    pub fn is_map(self) -> bool {
        matches!(self, TextMap | BoolMap | ListMap)
    }

    pub fn is_scalar(self) -> bool {
        !self.is_map() && !matches!(self, TextList | List)
    }

    /// Whether the kubelet can decode `value` as this kind, or as one entry where it is a map.
    pub fn admits(self, value: &Value) -> bool {
        match self {
            Bool | BoolMap => value.is_boolean(),
            Int => value.is_i64(),
            Float => value.is_number(),
            Text | TextMap => value.is_string(),
            Duration => value.as_str().and_then(super::values::nanoseconds).is_some(),
            DurationOrNanos => value.is_i64() || Duration.admits(value),
            Quantity => value.is_string() || value.is_number(),
            TextList | ListMap => value.as_array().is_some_and(|v| v.iter().all(Value::is_string)),
            List => value.is_array(),
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Bool | BoolMap => "true or false",
            Int => "a whole number",
            Float => "a number",
            Text | TextMap => "a string (put a number in quotes)",
            Duration | DurationOrNanos => "a duration in h, m, s or ms, such as 1h30m",
            Quantity => "a quantity such as 1Mi",
            TextList | ListMap => "a list of strings",
            List => "a list",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Field {
    /// Nested names are joined by dots.
    pub name: &'static str,
    pub kind: Kind,
    pub flag: Option<&'static str>,
}

impl Field {
    pub fn path(&self) -> Vec<String> {
        super::values::dotted(self.name)
    }
}

pub fn by_flag(flag: &str) -> Option<&'static Field> {
    static BY_FLAG: LazyLock<BTreeMap<&str, &Field>> =
        LazyLock::new(|| FIELDS.iter().filter_map(|field| Some((field.flag?, field))).collect());
    BY_FLAG.get(flag).copied()
}

/// The field that `path` names or lies within.
pub fn containing(path: &[String]) -> Option<&'static Field> {
    static BY_PATH: LazyLock<BTreeMap<Vec<String>, &Field>> =
        LazyLock::new(|| FIELDS.iter().map(|field| (field.path(), field)).collect());
    (1..=path.len()).find_map(|length| BY_PATH.get(path.get(..length)?).copied())
}

/// The fields that `path` names, lies within or holds.
pub fn overlapping(path: &[String]) -> impl Iterator<Item = &'static Field> {
    FIELDS.iter().filter(|field| field.name.split('.').zip(path.iter()).all(|(a, b)| a == b))
}

const fn field(name: &'static str, kind: Kind, flag: &'static str) -> Field {
    Field { name, kind, flag: if flag.is_empty() { None } else { Some(flag) } }
}

#[rustfmt::skip]
pub const FIELDS: &[Field] = &[
    field("address", Text, "address"),
    field("allowedUnsafeSysctls", TextList, "allowed-unsafe-sysctls"),
    field("authentication.anonymous.enabled", Bool, "anonymous-auth"),
    field("authentication.webhook.cacheTTL", Duration, "authentication-token-webhook-cache-ttl"),
    field("authentication.webhook.enabled", Bool, "authentication-token-webhook"),
    field("authentication.x509.clientCAFile", Text, "client-ca-file"),
    field("authorization.mode", Text, "authorization-mode"),
    field("authorization.webhook.cacheAuthorizedTTL", Duration, "authorization-webhook-cache-authorized-ttl"),
    field("authorization.webhook.cacheUnauthorizedTTL", Duration, "authorization-webhook-cache-unauthorized-ttl"),
    field("cgroupDriver", Text, "cgroup-driver"),
    field("cgroupRoot", Text, "cgroup-root"),
    field("cgroupsPerQOS", Bool, "cgroups-per-qos"),
    field("clusterDNS", TextList, "cluster-dns"),
    field("clusterDomain", Text, "cluster-domain"),
    field("configMapAndSecretChangeDetectionStrategy", Text, ""),
    field("containerLogMaxFiles", Int, "container-log-max-files"),
    field("containerLogMaxSize", Text, "container-log-max-size"),
    field("containerLogMaxWorkers", Int, ""),
    field("containerLogMonitorInterval", Duration, ""),
    field("containerRuntimeEndpoint", Text, "container-runtime-endpoint"),
    field("contentType", Text, "kube-api-content-type"),
    field("cpuCFSQuota", Bool, "cpu-cfs-quota"),
    field("cpuCFSQuotaPeriod", Duration, "cpu-cfs-quota-period"),
    field("cpuManagerPolicy", Text, "cpu-manager-policy"),
    field("cpuManagerPolicyOptions", TextMap, "cpu-manager-policy-options"),
    field("cpuManagerReconcilePeriod", Duration, "cpu-manager-reconcile-period"),
    field("crashLoopBackOff.maxContainerRestartPeriod", Duration, ""),
    field("defaultPodSysctls", TextMap, ""),
    field("enableContentionProfiling", Bool, "contention-profiling"),
    field("enableControllerAttachDetach", Bool, "enable-controller-attach-detach"),
    field("enableDebugFlagsHandler", Bool, ""),
    field("enableDebuggingHandlers", Bool, "enable-debugging-handlers"),
    field("enableProfilingHandler", Bool, ""),
    field("enableServer", Bool, "enable-server"),
    field("enableSystemLogHandler", Bool, ""),
    field("enableSystemLogQuery", Bool, ""),
    field("enforceNodeAllocatable", TextList, "enforce-node-allocatable"),
    field("eventBurst", Int, "event-burst"),
    field("eventRecordQPS", Int, "event-qps"),
    field("evictionHard", TextMap, "eviction-hard"),
    field("evictionMaxPodGracePeriod", Int, "eviction-max-pod-grace-period"),
    field("evictionMinimumReclaim", TextMap, "eviction-minimum-reclaim"),
    field("evictionPressureTransitionPeriod", Duration, "eviction-pressure-transition-period"),
    field("evictionSoft", TextMap, "eviction-soft"),
    field("evictionSoftGracePeriod", TextMap, "eviction-soft-grace-period"),
    field("failCgroupV1", Bool, "fail-cgroupv1"),
    field("failSwapOn", Bool, "fail-swap-on"),
    field("featureGates", BoolMap, "feature-gates"),
    field("fileCheckFrequency", Duration, "file-check-frequency"),
    field("hairpinMode", Text, "hairpin-mode"),
    field("healthzBindAddress", Text, "healthz-bind-address"),
    field("healthzPort", Int, "healthz-port"),
    field("httpCheckFrequency", Duration, "http-check-frequency"),
    field("imageGCHighThresholdPercent", Int, "image-gc-high-threshold"),
    field("imageGCLowThresholdPercent", Int, "image-gc-low-threshold"),
    field("imageMaximumGCAge", Duration, ""),
    field("imageMinimumGCAge", Duration, "minimum-image-ttl-duration"),
    field("imagePullCredentialsVerificationPolicy", Text, ""),
    field("imageServiceEndpoint", Text, "image-service-endpoint"),
    field("iptablesDropBit", Int, "iptables-drop-bit"),
    field("iptablesMasqueradeBit", Int, "iptables-masquerade-bit"),
    field("kernelMemcgNotification", Bool, "kernel-memcg-notification"),
    field("kubeAPIBurst", Int, "kube-api-burst"),
    field("kubeAPIQPS", Int, "kube-api-qps"),
    field("kubeletCgroups", Text, "kubelet-cgroups"),
    field("kubeReserved", TextMap, "kube-reserved"),
    field("kubeReservedCgroup", Text, "kube-reserved-cgroup"),
    field("localStorageCapacityIsolation", Bool, "local-storage-capacity-isolation"),
    field("logging.flushFrequency", DurationOrNanos, "log-flush-frequency"),
    field("logging.format", Text, "logging-format"),
    field("logging.options.json.infoBufferSize", Quantity, "log-json-info-buffer-size"),
    field("logging.options.json.splitStream", Bool, "log-json-split-stream"),
    field("logging.options.text.infoBufferSize", Quantity, "log-text-info-buffer-size"),
    field("logging.options.text.splitStream", Bool, "log-text-split-stream"),
    field("logging.verbosity", Int, "v"),
    field("logging.vmodule", List, "vmodule"),
    field("makeIPTablesUtilChains", Bool, "make-iptables-util-chains"),
    field("maxOpenFiles", Int, "max-open-files"),
    field("maxParallelImagePulls", Int, ""),
    field("maxPods", Int, "max-pods"),
    field("memoryManagerPolicy", Text, "memory-manager-policy"),
    field("memoryReservationPolicy", Text, ""),
    field("memorySwap.swapBehavior", Text, ""),
    field("memoryThrottlingFactor", Float, ""),
    field("mergeDefaultEvictionSettings", Bool, ""),
    field("nodeLeaseDurationSeconds", Int, ""),
    field("nodeStatusMaxImages", Int, "node-status-max-images"),
    field("nodeStatusReportFrequency", Duration, ""),
    field("nodeStatusUpdateFrequency", Duration, "node-status-update-frequency"),
    field("oomScoreAdj", Int, "oom-score-adj"),
    field("podCIDR", Text, "pod-cidr"),
    field("podLogsDir", Text, ""),
    field("podPidsLimit", Int, "pod-max-pids"),
    field("podsPerCore", Int, "pods-per-core"),
    field("port", Int, "port"),
    field("preloadedImagesVerificationAllowlist", TextList, ""),
    field("protectKernelDefaults", Bool, "protect-kernel-defaults"),
    field("providerID", Text, "provider-id"),
    field("qosReserved", TextMap, "qos-reserved"),
    field("readOnlyPort", Int, "read-only-port"),
    field("registerNode", Bool, "register-node"),
    field("registerWithTaints", List, "register-with-taints"),
    field("registryBurst", Int, "registry-burst"),
    field("registryPullQPS", Int, "registry-qps"),
    field("reservedMemory", List, "reserved-memory"),
    field("reservedSystemCPUs", Text, "reserved-cpus"),
    field("resolvConf", Text, "resolv-conf"),
    field("rotateCertificates", Bool, "rotate-certificates"),
    field("runOnce", Bool, "runonce"),
    field("runtimeRequestTimeout", Duration, "runtime-request-timeout"),
    field("seccompDefault", Bool, "seccomp-default"),
    field("serializeImagePulls", Bool, "serialize-image-pulls"),
    field("serverTLSBootstrap", Bool, "rotate-server-certificates"),
    field("showHiddenMetricsForVersion", Text, ""),
    field("shutdownGracePeriod", Duration, ""),
    field("shutdownGracePeriodByPodPriority", List, ""),
    field("shutdownGracePeriodCriticalPods", Duration, ""),
    field("singleProcessOOMKill", Bool, ""),
    field("staticPodPath", Text, "pod-manifest-path"),
    field("staticPodURL", Text, "manifest-url"),
    field("staticPodURLHeader", ListMap, "manifest-url-header"),
    field("streamingConnectionIdleTimeout", Duration, "streaming-connection-idle-timeout"),
    field("syncFrequency", Duration, "sync-frequency"),
    field("systemCgroups", Text, "system-cgroups"),
    field("systemReserved", TextMap, "system-reserved"),
    field("systemReservedCgroup", Text, "system-reserved-cgroup"),
    field("tlsCertFile", Text, "tls-cert-file"),
    field("tlsCipherSuites", TextList, "tls-cipher-suites"),
    field("tlsCurvePreferences", List, ""),
    field("tlsMinVersion", Text, "tls-min-version"),
    field("tlsPrivateKeyFile", Text, "tls-private-key-file"),
    field("topologyManagerPolicy", Text, "topology-manager-policy"),
    field("topologyManagerPolicyOptions", TextMap, "topology-manager-policy-options"),
    field("topologyManagerScope", Text, "topology-manager-scope"),
    field("tracing.endpoint", Text, ""),
    field("tracing.samplingRatePerMillion", Int, ""),
    field("userNamespaces.idsPerPod", Int, ""),
    field("volumePluginDir", Text, "volume-plugin-dir"),
    field("volumeStatsAggPeriod", Duration, "volume-stats-agg-period"),
];
