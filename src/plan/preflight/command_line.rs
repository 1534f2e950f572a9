//! The values of flags that have no field in the config.

use super::fault::{Checked, Fault, lists, one_of, require};
use super::formats;
use crate::kubelet::{flags, values};

const DURATIONS: &str =
    "global-housekeeping-interval housekeeping-interval minimum-container-ttl-duration storage-driver-buffer-duration";

const WHOLE_NUMBERS: &str = "application-metrics-count-limit log-file-max-size";
const SMALL_NUMBERS: &str = "maximum-dead-containers maximum-dead-containers-per-container";

const PRIORITY_CLASSES: &str = "IDLE_PRIORITY_CLASS BELOW_NORMAL_PRIORITY_CLASS NORMAL_PRIORITY_CLASS \
    ABOVE_NORMAL_PRIORITY_CLASS HIGH_PRIORITY_CLASS REALTIME_PRIORITY_CLASS";

/// The labels in Kubernetes' own namespaces that a kubelet may give its Node.
const OWN_LABELS: &str = "kubernetes.io/hostname kubernetes.io/os kubernetes.io/arch beta.kubernetes.io/os \
    beta.kubernetes.io/arch beta.kubernetes.io/instance-type topology.kubernetes.io/zone topology.kubernetes.io/region \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region";

pub fn check(name: &str, text: &str) -> Checked {
    if lists(DURATIONS, name) {
        let span = values::nanoseconds(text).ok_or("must be a duration in h, m, s or ms, such as 1h30m")?;
        return match name {
            "minimum-container-ttl-duration" => require(span >= 0, || "must not be negative"),
            "global-housekeeping-interval" => require(span > 0, || "must be above zero"),
            "housekeeping-interval" => {
                require(span > 0, || Fault::Harmful("never pauses unless this is above zero".into()))
            }
            _ => Ok(()),
        };
    }
    let number = || flags::integer(text).and_then(|number| number.as_i64()).ok_or("must be a whole number");
    match name {
        _ if lists(SMALL_NUMBERS, name) => require(i32::try_from(number()?).is_ok(), || "must fit into 32 bits"),
        _ if lists(WHOLE_NUMBERS, name) => {
            require(number()? >= 0 || name != "log-file-max-size", || "must not be negative")
        }
        _ if flags::is_bare(name) => require(flags::boolean(text).is_some(), || "must be true or false"),
        "node-ip" => node_addresses(text),
        "node-labels" => text.split(',').filter(|label| !label.is_empty()).try_for_each(label),
        "container-runtime" => one_of("remote", text),
        "hostname-override" => require(text.is_empty() || !text.trim().is_empty(), || "must not be only spaces"),
        "root-dir" => require(!text.is_empty(), || "must not be empty"),
        "windows-priorityclass" => one_of(PRIORITY_CLASSES, text),
        "log-backtrace-at" => {
            let is_place =
                |(file, line): (&str, &str)| file.contains('.') && line.parse::<u32>().is_ok_and(|line| line > 0);
            require(text.is_empty() || text.split_once(':').is_some_and(is_place), || "must be like kubelet.go:234")
        }
        "stderrthreshold" if text.parse::<i32>().is_err() => one_of("INFO WARNING ERROR FATAL", &text.to_uppercase()),
        _ => Ok(()),
    }
}

fn node_addresses(text: &str) -> Checked {
    let parts = || text.split(',').filter(|part| !part.is_empty()).map(formats::address);
    match parts().flatten().collect::<Vec<_>>()[..] {
        [] | [_] => {}
        [first, second] if first.to_canonical().is_ipv4() != second.to_canonical().is_ipv4() => {
            require(!first.is_unspecified() && !second.is_unspecified(), || "a pair cannot hold 0.0.0.0 or ::")?;
        }
        _ => return Err("must be one address, or one IPv4 and one IPv6 address".into()),
    }
    parts().find_map(Result::err).map_or(Ok(()), |fault: Fault| Err(fault.unchecked("ignores this")))
}

fn label(label: &str) -> Checked {
    let (key, value) = label.split_once('=').unwrap_or((label, ""));
    let (key, value) = (key.trim(), value.trim());
    require(formats::is_label(key, value), || format!("{label:?} is not a label such as pool=gpu"))?;
    let domain = key.split_once('/').map(|(domain, _)| format!(".{domain}")).unwrap_or_default();
    let within = |zones: [&str; 2]| zones.iter().any(|zone| domain.ends_with(zone));
    let is_open = !within([".kubernetes.io", ".k8s.io"]) || within([".kubelet.kubernetes.io", ".node.kubernetes.io"]);
    require(is_open || lists(OWN_LABELS, key), || {
        format!("the kubelet exits on {key}; set it with `kubectl label node`")
    })
}
