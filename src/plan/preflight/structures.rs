//! The lists of structures: taints, reserved memory, log levels by file, shutdown periods and TLS curves. Each is a
//! list in the config and, where it has a flag, a text with a syntax of its own.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::fault::{Checked, Fault, one_of, require};
use super::formats;

/// P-256, P-384, P-521, X25519, and the three hybrids with ML-KEM.
const CURVES: [u16; 7] = [23, 24, 25, 29, 4587, 4588, 4589];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Taint {
    key: Option<String>,
    value: Option<String>,
    effect: Option<String>,
    time_added: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NumaNode {
    numa_node: Option<i32>,
    limits: Option<Map<String, Value>>,
}

pub struct Reservation {
    pub numa_node: i32,
    pub resource: String,
    pub bytes: f64,
}

pub fn check(field: &str, value: &Value) -> Checked {
    match (field, value.as_str()) {
        ("registerWithTaints", Some(flag)) => taints_flag(flag),
        ("registerWithTaints", None) => items::<Taint>(value, "{key: team, value: blue, effect: NoSchedule}")?
            .into_iter()
            .try_for_each(listed_taint),
        ("reservedMemory", _) => reserved_memory(value),
        ("logging.vmodule", Some(flag)) => flag.split(',').filter(|part| !part.is_empty()).try_for_each(|part| {
            let (pattern, level) = part.split_once('=').unwrap_or_default();
            vmodule(pattern, level.parse().ok())
        }),
        ("logging.vmodule", None) => {
            items::<Map<String, Value>>(value, "{filePattern: eviction*, verbosity: 4}")?.iter().try_for_each(|item| {
                let pattern = item.get("filePattern").and_then(Value::as_str).unwrap_or_default();
                vmodule(pattern, item.get("verbosity").map_or(Some(0), Value::as_i64))
            })
        }
        ("shutdownGracePeriodByPodPriority", None) => shutdown_periods(value),
        ("tlsCurvePreferences", None) => curves(value),
        // The header is a secret, and so is not quoted.
        ("staticPodURLHeader", Some(flag)) => {
            require(flag.split(',').all(|pair| pair.is_empty() || pair.contains(':')), || "must be name:value pairs")
        }
        _ => Ok(()),
    }
}

fn items<T: DeserializeOwned>(list: &Value, example: &str) -> Result<Vec<T>, Fault> {
    Vec::deserialize(list).map_err(|error| format!("must be a list of items such as {example}: {error}").into())
}

fn taint(key: &str, value: &str, effect: &str) -> Checked {
    require(formats::is_label(key, value), || {
        format!("{key:?} and {value:?} are not a taint's key and value, which are written as a label's")
    })?;
    one_of("NoSchedule PreferNoSchedule NoExecute", effect)
}

fn listed_taint(Taint { key, value, effect, time_added }: Taint) -> Checked {
    require(time_added.is_none(), || "a taint here takes no timeAdded")?;
    let [key, value, effect] = [key, value, effect].map(Option::unwrap_or_default);
    let checked = taint(&key, &value, &effect);
    match effect.is_empty() && formats::is_label(&key, &value) {
        true => checked.map_err(|fault| fault.unchecked("cannot register a taint with no effect")),
        false => checked,
    }
}

fn taints_flag(flag: &str) -> Checked {
    let mut seen = BTreeSet::new();
    flag.split(',').filter(|_| !flag.is_empty()).try_for_each(|text| {
        if text.ends_with('-') {
            return Err(Fault::Harmful(format!("ignores {text:?}; remove a taint with `kubectl taint`")));
        }
        let (pair, effect) =
            text.split_once(':').ok_or_else(|| format!("{text:?} is not a taint such as team=blue:NoSchedule"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        taint(key, value, effect)?;
        require(seen.insert((key, effect)), || format!("{key} is listed twice with {effect}"))
    })
}

pub fn reservations(value: &Value) -> Result<Vec<Reservation>, Fault> {
    let reservation = |numa_node, resource: &str, amount: &str| {
        Ok(Reservation { numa_node, resource: resource.to_owned(), bytes: formats::quantity(amount)? })
    };
    let mut all = Vec::new();
    if let Some(flag) = value.as_str() {
        for part in flag.split(';').filter(|_| !flag.is_empty()) {
            let malformed =
                || Fault::from(format!("{part:?} is not like 0:memory=1Gi; put a semicolon between NUMA nodes"));
            let (node, limits) =
                part.split_once(':').filter(|(_, limits)| !limits.contains(':')).ok_or_else(malformed)?;
            for limit in limits.split(',') {
                let (resource, amount) = limit.split_once('=').ok_or_else(malformed)?;
                all.push(reservation(node.parse().map_err(|_| malformed())?, resource, amount));
            }
        }
    } else if !value.is_null() {
        for NumaNode { numa_node, limits } in items(value, "{numaNode: 0, limits: {memory: 1Gi}}")? {
            for (resource, amount) in limits.unwrap_or_default() {
                let amount = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
                all.push(reservation(numa_node.unwrap_or_default(), &resource, &amount));
            }
        }
    }
    all.into_iter().collect()
}

fn reserved_memory(value: &Value) -> Checked {
    let mut seen = BTreeSet::new();
    reservations(value)?.into_iter().try_for_each(|Reservation { numa_node, resource, bytes }| {
        require(resource == "memory" || resource.starts_with("hugepages-"), || {
            format!("{resource:?} is neither memory nor hugepages-SIZE")
        })?;
        require(bytes != 0.0, || format!("{resource} of NUMA node {numa_node} must not be zero; leave it out"))?;
        require(seen.insert((numa_node, resource.clone())), || {
            format!("{resource} of NUMA node {numa_node} is listed twice")
        })
    })
}

fn vmodule(pattern: &str, level: Option<i64>) -> Checked {
    let is_level = level.is_some_and(|level| (0..=i32::MAX.into()).contains(&level));
    require(
        is_level && !pattern.is_empty() && !pattern.contains(['=', ',']),
        || "each item needs a file pattern with no = or comma, and a verbosity from 0, as in eviction*=4",
    )
}

fn shutdown_periods(value: &Value) -> Checked {
    let example = "{priority: 0, shutdownGracePeriodSeconds: 30}";
    items::<Map<String, Value>>(value, example)?.iter().try_for_each(|item| {
        let number = |key| item.get(key).filter(|value| !value.is_null()).map_or(Some(0), Value::as_i64);
        let is_priority = number("priority").is_some_and(|priority| i32::try_from(priority).is_ok());
        require(is_priority && number("shutdownGracePeriodSeconds").is_some(), || {
            format!("each item takes whole numbers, as in {example}")
        })
    })
}

fn curves(value: &Value) -> Checked {
    let mut seen = BTreeSet::new();
    items::<u16>(value, "29, the number of X25519")?.into_iter().try_for_each(|curve| {
        require(CURVES.contains(&curve), || format!("{curve} is not one of the curves {CURVES:?}"))?;
        require(seen.insert(curve), || format!("{curve} is listed twice"))
    })
}
