use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::kubelet::settings::assemble;
use crate::plan::preflight::{Target, on_their_own};
use crate::testing::{from_yaml, seeded, settings};

fn node(cpus: u32, gibibytes: f64) -> NodeRecord {
    from_yaml(&format!(
        r#"{{metadata: {{name: n1, labels: {{pool: a}}, annotations: {{example.com/ip: 192.0.2.7, lines: "a\nb"}}}},
            status: {{capacity: {{cpu: '{cpus}', memory: {gibibytes}Gi}}, nodeInfo: {{architecture: arm64}}}}}}"#
    ))
}

fn computed(spec: &str, node: &NodeRecord) -> Result<Value> {
    let declared = settings(&format!("computed: {spec}"));
    on_their_own(&declared, Target::Unknown)?;
    let results = declared.iter().map(|it| evaluate(it, node)).collect::<Result<Vec<_>>>()?;
    Ok(json!(assemble(results.iter().flatten())))
}

#[test]
fn an_expression_gives_a_value_of_the_kind_that_its_setting_takes() {
    let spec = r#"{args: {node-ip: "node.annotations['example.com/ip']", v: "node.arch == 'arm64' ? 4 : 2"}, config: {
        maxPods: "math.least(node.cpus * 8, 250)", systemReserved: {memory: "node.memoryBytes / 64"},
        clusterDNS: "[node.labels[?'dns'].orValue('192.0.2.10')]", featureGates: {KubeletPSI: "'pool' in node.labels"},
        imageMinimumGCAge: "string(node.cpus) + 'm'"}}"#;
    let config = json!({"clusterDNS": ["192.0.2.10"], "imageMinimumGCAge": "4m", "maxPods": 32,
                        "systemReserved": {"memory": "268435456"}});
    assert_eq!(
        computed(spec, &node(4, 16.0)).unwrap(),
        json!({"featureGates": {"KubeletPSI": true}, "args": {"node-ip": "192.0.2.7", "v": "4"}, "config": config})
    );
}

/// AKS publishes its CPU values as a table, and EKS's memory for 29 pods is what an m5.large has.
#[test]
fn the_reservations_are_the_published_ones() {
    for (call, cpus, gibibytes, cpu, memory) in [
        ("gke(node)", 1, 0.6, 60, 255),
        ("gke(node)", 2, 8.0, 70, 1843),
        ("gke(node)", 8, 32.0, 90, 3645),
        ("gke(node)", 96, 256.0, 310, 12165),
        ("eks(node, 29)", 2, 8.0, 70, 574),
        ("eks(node)", 4, 16.0, 80, 1465),
        ("aks(node, 30)", 2, 8.0, 100, 650),
        ("aks(node, 70)", 4, 4.0, 140, 1024),
        ("aks(node, 250)", 64, 256.0, 740, 5050),
    ] {
        let found =
            computed(&format!("{{config: {{kubeReserved: 'reserved.{call}'}}}}"), &node(cpus, gibibytes)).unwrap();
        assert_eq!(found["config"]["kubeReserved"], json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")}));
    }
}

#[test]
fn a_mistake_is_found_with_no_node() {
    let (long, deep) = (format!("'{}1'", "1+".repeat(200)), format!("'{}1{}'", "[".repeat(99), "]".repeat(99)));
    for (expression, cause) in [
        ("node.cpu", "did you mean \"cpus\""),
        ("node.cpus * 1.5", "no * for (int, double)"),
        ("node.name", "a whole number"),
        ("nodes", "no variable nodes"),
        ("'node.cpus >'", "cannot be read as CEL at character"),
        ("'reserved.gce(node)'", "no reserved.gce"),
        ("'size([1].map(x, x))'", "no bounded cost"),
        ("110", "put it in quotes"),
        (&long, "128"),
        (&deep, "32"),
    ] {
        let declared = settings(&format!("computed: {{config: {{maxPods: {expression}}}}}"));
        let fault = on_their_own(&declared, Target::AnyNode).unwrap_err().to_string();
        assert!(fault.starts_with("computed.config.maxPods: ") && fault.contains(cause), "{expression}: {fault}");
    }
    let twice = settings("{args: {max-pods: '1'}, computed: {config: {maxPods: '1'}}}");
    assert!(on_their_own(&twice, Target::AnyNode).unwrap_err().to_string().contains("contradict"));
}

#[test]
fn what_turns_on_the_node_fails_there() {
    for (expression, cause) in [
        ("node.labels.zone", "No such key: zone"),
        ("1 / (node.cpus - 4)", "zero"),
        ("node.annotations.lines", "one line"),
        ("1.0 / 0.0", "no finite number"),
    ] {
        let fault = computed(&format!("{{args: {{v: '{expression}'}}}}"), &node(4, 16.0)).unwrap_err().to_string();
        assert!(fault.contains(cause), "{expression}: {fault}");
    }
}

fn expressions() -> impl Strategy<Value = String> {
    let leaves = [
        "0",
        "-1",
        "9223372036854775807",
        "1.5",
        "true",
        "'a'",
        "'7'",
        "node",
        "node.cpus",
        "node.name",
        "node.labels",
        "[1]",
    ];
    let forms = [
        "(A + B)",
        "(A - B)",
        "(A * B)",
        "(A / B)",
        "(A % B)",
        "(A < B)",
        "(A == B)",
        "(A && B)",
        "(A in B)",
        "A[B]",
        "(-A)",
        "(true ? A : B)",
        "int(A)",
        "double(A)",
        "string(A)",
        "size(A)",
        "(A).contains(B)",
        "A[?B].orValue('')",
        "[A, B]",
        "math.least(A, B)",
        "reserved.aks(node, A).memory",
        "{'k': A}",
    ];
    prop::sample::select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(3, 8, 2, move |inner| {
        (prop::sample::select(forms.to_vec()), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// The real interpreter judges the type checker.
    #[test]
    fn what_type_checks_has_that_type_or_fails_for_its_values(text in expressions()) {
        let Ok((expression, expected)) = compile(&Setting::Flag { name: "v".to_owned(), value: Some(text) }) else { return Ok(()) };
        match context(&node(4, 16.0)).unwrap().resolve(&expression) {
            Ok(value) => {
                let found = value.type_of().to_string().replace("float", "double");
                prop_assert!(expected.to_string().replace("reserved", "map").starts_with(&found), "{expected} {found}");
            }
            Err(fault) => prop_assert!(
                !matches!(fault, ExecutionError::NoSuchOverload(_) | ExecutionError::UnsupportedBinaryOperator(..)), "{fault}"
            ),
        }
    }

    #[test]
    fn no_text_is_a_cause_for_panic(text in r#"([-+*/%<>=!&|?:.,(){}\[\]'"\\ 0-9a-fxurb]|node|é|\u{1F600}|in|has){0,24}"#) {
        let _ = evaluate(&Setting::Computed(Box::new(Setting::Flag { name: "v".to_owned(), value: Some(text) })), &node(1, 1.0));
    }
}
