//! Config values as flat paths and leaves, and equality as the kubelet sees it: `1m` is `1m0s`.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::fields::{self, Kind};

/// The keys from the top of KubeletConfiguration down to a value. Keys may hold dots.
pub type Path = Vec<String>;

pub fn path(steps: &[&str]) -> Path {
    steps.iter().map(|step| (*step).to_owned()).collect()
}

/// The path of a field, whose name has a dot between its steps.
pub fn dotted(name: &str) -> Path {
    name.split('.').map(str::to_owned).collect()
}

/// Whether one path is the other or lies within it.
pub fn overlap(a: &[String], b: &[String]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}

/// Everything in `map` that is not itself a map. Lists are leaves, since a merge patch replaces them.
pub fn leaves(map: &Map<String, Value>) -> Vec<(Path, Value)> {
    let mut found = Vec::new();
    for (key, value) in map {
        match value {
            Value::Object(inner) => found.extend(leaves(inner).into_iter().map(|(mut path, leaf)| {
                path.insert(0, key.clone());
                (path, leaf)
            })),
            leaf => found.push((vec![key.clone()], leaf.clone())),
        }
    }
    found
}

pub fn get<'a>(map: &'a Map<String, Value>, path: &[String]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(map.get(first)?, |value, step| value.get(step))
}

/// Sets the value at `path`, making maps on the way, or removes it.
pub fn put(map: &mut Map<String, Value>, path: &[String], value: Option<Value>) {
    match (path, value) {
        ([], _) => {}
        ([key], Some(value)) => drop(map.insert(key.clone(), value)),
        ([key], None) => drop(map.shift_remove(key)),
        ([key, rest @ ..], value) => {
            if value.is_some() && !map.get(key).is_some_and(Value::is_object) {
                map.insert(key.clone(), Value::Object(Map::new()));
            }
            if let Some(Value::Object(inner)) = map.get_mut(key) {
                put(inner, rest, value);
            }
        }
    }
}

/// Go's `time.ParseDuration`.
pub fn nanoseconds(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        total += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            return (total < 9.2e18).then_some((sign * total).round() as i64);
        }
    }
}

/// A Kubernetes quantity.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |letter: &str, letters: [&str; 6]| (1..).zip(letters).find(|(_, l)| *l == letter).map(|(n, _)| n);
    let scale = match text.get(number.len()..)? {
        "" => 1.0,
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        suffix => match suffix.strip_suffix('i') {
            Some(letter) => 1024_f64.powi(power(letter, ["K", "M", "G", "T", "P", "E"])?),
            None => 1000_f64.powi(power(suffix, ["k", "M", "G", "T", "P", "E"])?),
        },
    };
    let has_two_scales = number.contains(['e', 'E']) && number.len() < text.len();
    Some(number.parse::<f64>().ok().filter(|_| !has_two_scales)? * scale)
}

fn as_nanoseconds(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| nanoseconds(value.as_str()?))
}

fn as_quantity(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| quantity(value.as_str()?))
}

/// Whether Go leaves this value out when it writes JSON.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Whether the kubelet reads `a` and `b` as the same value of the field at `path`.
pub fn same(path: &[String], a: &Value, b: &Value) -> bool {
    a == b
        || match fields::containing(path).map(|field| field.kind) {
            Some(Kind::Duration | Kind::DurationOrNanos) => {
                as_nanoseconds(a).is_some_and(|a| Some(a) == as_nanoseconds(b))
            }
            Some(Kind::Quantity | Kind::Float | Kind::List) => same_structure(a, b),
            Some(_) => false,
            // A field newer than our table may be of any kind.
            None => same_structure(a, b) || as_nanoseconds(a).is_some_and(|a| Some(a) == as_nanoseconds(b)),
        }
}

fn same_structure(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_structure(a, b)),
        (Value::Object(a), Value::Object(b)) => [(a, b), (b, a)].iter().all(|(one, other)| {
            one.iter()
                .all(|(key, value)| other.get(key).map_or_else(|| is_zero(value), |twin| same_structure(value, twin)))
        }),
        _ => a == b || as_quantity(a).is_some_and(|a| Some(a) == as_quantity(b)),
    }
}

pub fn cpu_list(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    text.split(',').map(range).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn durations_follow_go() {
        assert_eq!(nanoseconds("1h30m"), Some(5_400_000_000_000));
        assert_eq!(nanoseconds("-1.5ms"), Some(-1_500_000));
        assert_eq!(nanoseconds("0"), Some(0));
        for text in ["", "5", "9d", "m", "1 m", "1.2.3s", "1m5", "9999999h"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }

    #[test]
    fn equality_depends_on_the_field() {
        assert!(same(&path(&["syncFrequency"]), &json!("90s"), &json!("1m30s")));
        assert!(same(&path(&["logging", "flushFrequency"]), &json!("5s"), &json!(5_000_000_000_i64)));
        assert!(same(
            &path(&["reservedMemory"]),
            &json!([{"limits": {"memory": "1024Mi"}}]),
            &json!([{"numaNode": 0, "limits": {"memory": "1Gi"}}]),
        ));
        assert!(!same(&path(&["clusterDomain"]), &json!("60s"), &json!("1m")));
        assert!(!same(&path(&["reservedMemory"]), &json!([{"numaNode": 1}]), &json!([{}])));
    }
}
