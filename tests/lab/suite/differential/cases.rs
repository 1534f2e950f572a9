//! Makes configs from `values.yaml` and a seed, and writes each as a NodeConfig and as a kubelet's own input.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Map, Value, json};

const FIELDS: &str = include_str!("../../../../src/kubelet/tables/fields.txt");
const FLAGS: &str = include_str!("../../../../src/kubelet/tables/flags.txt");
const GATES: &str = include_str!("../../../../src/kubelet/tables/gates.txt");

/// Names, each with its values.
type Group = Map<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Corpus {
    single: Vec<Group>,
    together: Vec<Group>,
    on_the_node: Vec<Group>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Case {
    /// By a field's dotted name, or by `--flag`.
    pub values: BTreeMap<String, Value>,
    /// Every name of its group in every spelling, whether it has a value or is left out on purpose.
    pub names: BTreeSet<String>,
    pub needs_a_node: bool,
}

fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut words = line.split(' ');
        (words.next().unwrap(), words.next().unwrap())
    })
}

/// The table's letter for this field, flag or gate.
fn letter(name: &str, minor: usize) -> char {
    let (table, name) = match (name.strip_prefix("--"), name.strip_prefix("featureGates.")) {
        (Some(flag), _) => (FLAGS, flag),
        (_, Some(gate)) => (GATES, gate),
        _ if name.starts_with("logging.options.text.") => (FLAGS, "log-text-split-stream"),
        _ => (FIELDS, name.split('.').next().unwrap()),
    };
    rows(table).find(|(_, known)| *known == name).unwrap().0.chars().nth(minor - 24).unwrap()
}

/// Boundary values of the type of `valid`, and now and then one of another type.
fn mutations(valid: &Value, rng: &mut Rng) -> Vec<Value> {
    let is_duration = |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(['s', 'm', 'h']);
    let (mut bounds, broken) = match valid {
        Value::Bool(_) => (vec![], vec![json!("maybe"), json!(2), json!("true")]),
        Value::Number(_) => (
            vec![json!(-1), json!(0), json!(1), json!(rng.i32(2..10))],
            vec![json!("ten"), json!("5"), json!(1.5), json!(1_i64 << 31), json!(-(1_i64 << 31) - 1)],
        ),
        Value::String(text) if is_duration(text) => (
            vec![json!("0s"), json!("-1s"), json!(format!("{}m{}s", rng.u8(3..5), rng.u8(..60)))],
            vec![json!("10"), json!(10), json!("1d"), json!("1 m"), json!("")],
        ),
        _ => (vec![], vec![]),
    };
    // Every field fails alike on these, and each costs a start.
    bounds.extend(rng.choice(broken).filter(|_| rng.u8(..3) == 0));
    bounds
}

fn as_flag(flag: &str, value: &Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let separator = if matches!(flag, "--eviction-hard" | "--eviction-soft") { '<' } else { '=' };
    let parts: Vec<String> = match value {
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, value)| format!("{key}{separator}{}", text(value))).collect()
        }
        other => vec![text(other)],
    };
    parts.join(",").into()
}

/// Names that the version lacks, and locked gates, are left to the test of names.
fn combinations(group: &Group, minor: usize, rng: &mut Rng) -> Vec<Case> {
    let names = group.keys().flat_map(|key| key.split(' ')).map(str::to_owned).collect();
    let mut cases = vec![Case { names, ..Case::default() }];
    for (key, values) in group {
        let spellings: Vec<&str> = key.split(' ').filter(|name| letter(name, minor) != '-').collect();
        if spellings.is_empty() && key.starts_with("featureGates.") {
            continue;
        }
        let mut extend = |case: &Case, value: &Value| {
            let (mut case, name) = (case.clone(), *rng.choice(&spellings)?);
            match (letter(name, minor), value) {
                ('T', Value::Bool(false)) | ('F', Value::Bool(true)) => return None,
                (_, Value::Null) => {}
                _ if name.starts_with("--") => _ = case.values.insert(name.to_owned(), as_flag(name, value)),
                _ => _ = case.values.insert(name.to_owned(), value.clone()),
            }
            Some(case)
        };
        let pairs = cases.iter().flat_map(|case| values.as_array().unwrap().iter().map(move |value| (case, value)));
        cases = pairs.filter_map(|(case, value)| extend(case, value)).collect();
    }
    cases
}

/// In the order of the seed.
pub fn generate(minor: usize, seed: u64) -> Vec<Case> {
    let text =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/suite/differential/values.yaml"));
    let Corpus { mut single, together, on_the_node } = serde_saphyr::from_str(&text.unwrap()).unwrap();
    require_every_name(&[&single[..], &together, &on_the_node].concat());
    // Each group draws on its own, so that a new one changes no other's configs.
    let seed = seed << 8 | minor as u64;
    let rng_of = |group: &Group| {
        Rng::with_seed(
            group.keys().flat_map(|key| key.bytes()).fold(seed, |sum, byte| sum.rotate_left(5) ^ u64::from(byte)),
        )
    };
    for group in &mut single {
        let mut rng = rng_of(group);
        let values = group.values_mut().next().unwrap().as_array_mut().unwrap();
        values.extend(mutations(&values[0], &mut rng));
    }
    let mut cases = Vec::new();
    for (groups, needs_a_node) in [(single, false), (together, false), (on_the_node, true)] {
        let made = groups.iter().flat_map(|group| combinations(group, minor, &mut rng_of(group)));
        cases.extend(made.map(|case| Case { needs_a_node, ..case }));
    }
    let mut seen = BTreeSet::new();
    cases.retain(|case| seen.insert(case.to_string()));
    Rng::with_seed(seed).shuffle(&mut cases);
    cases
}

fn require_every_name(groups: &[Group]) {
    let names = groups.iter().flat_map(Map::keys).flat_map(|key| key.split(' '));
    let names: BTreeSet<&str> = names.map(|name| name.split('.').next().unwrap()).collect();
    // A NodeConfig cannot give these as flags, and only an in-tree provider, which needs a cloud, reads the second.
    let elsewhere = ["--feature-gates", "--cloud-config"];
    let flags = rows(FLAGS).map(|(_, flag)| format!("--{flag}"));
    for name in rows(FIELDS).map(|(_, field)| field.to_owned()).chain(flags) {
        assert!(names.contains(&*name) || elsewhere.contains(&&*name), "values.yaml has no values for {name}");
    }
}

impl Case {
    pub fn merged<'a>(cases: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for case in cases {
            all.values.extend(case.values.clone());
            all.names.extend(case.names.clone());
        }
        all
    }

    fn config(&self) -> Value {
        let mut config = json!({});
        for (name, value) in self.values.iter().filter(|(name, _)| !name.starts_with("--")) {
            *name.split('.').fold(&mut config, |within, step| &mut within[step]) = value.clone();
        }
        config
    }

    fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().filter_map(|(name, value)| Some((name.strip_prefix("--")?, value.as_str()?)))
    }

    pub fn for_the_kubelet(&self) -> Value {
        let flags: Vec<String> = self.flags().map(|(name, value)| format!("--{name}={value}")).collect();
        json!({"config": self.config(), "flags": flags})
    }

    /// Every unsafe setting is allowed, so that no refusal is for want of permission.
    pub fn manifest(&self) -> String {
        let mut kubelet = json!({"config": self.config(), "args": {}});
        for (name, value) in self.flags() {
            match name {
                "cloud-provider" => kubelet["cloudProvider"] = json!({"mode": "External"}),
                _ => kubelet["args"][name] = value.into(),
            }
        }
        let manual = include_str!("../../../../docs/preflight.md").split_once("## Unsafe settings").unwrap().1;
        let allowed: BTreeSet<&str> = manual.split('`').skip(1).step_by(2).collect();
        let selector = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
        let spec = json!({"nodeSelector": selector, "allowUnsafe": allowed, "kubelet": kubelet});
        json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "trial"}, "spec": spec})
            .to_string()
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", json!(self.values))
    }
}
