//! The CRDs on a real API server.

use std::process::Command;

use super::simulated::Fleet;
use crate::cluster::*;

pub fn passes_validate(manifest: &str, flags: &[&str]) -> Result<(), String> {
    let mut command = Command::new(std::env::var("NODECONFIG_BINARY").unwrap());
    let output = output_of(command.args(["validate", "-f", "-"]).args(flags), manifest);
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

fn the_api_server_and_validate_accept_and_reject_the_same() {
    let good = [
        "kubelet: {cloudProvider: {mode: InTree, name: azure, configPath: 'c:\\k\\azure.json'}}",
        "kubelet: {args: {lock-file: ''}, removeArgs: [node-ip], config: {maxPods: null}}",
        "rollout: {maxUnavailable: 100%, timeoutSeconds: 10}, priority: -5, deletionPolicy: Keep",
        "kubelet: {cloudProvider: {mode: External, controller: {leaseName: a.b, wait: false}}}",
        "devicePlugins: {}, bindMounts: [{hostPath: /, kubeletPath: '/mnt/a b'}], hostPaths: [{path: '/a:b', type: Socket}]",
        "services: [{name: a, command: ['c:\\a.exe', '']}, {name: b, command: [/b]}]",
        "sysctls: {vm.max_map_count: '1', net.ipv4.conf.eth0/100.rp_filter: '2', net.ipv4.ip_local_reserved_ports: ''}",
        "kernelModules: [br_netfilter, dm-crypt, 8021q]",
        "files: [{path: /a, content: '', mode: '644', restart: [a@b.service]}, {path: 'c:\\a', secret: {name: a.b, key: .K_}}]",
        "kubelet: {computed: {args: {v: node.cpus}, config: {kubeReserved: reserved.gke(node)}}}",
        "suspend: true, rollout: {canary: 0%, maxFailures: 100%, topologyKey: topology.kubernetes.io/zone}",
        "rollout: {windows: [{schedule: '0 2 * * SAT', duration: 1h30m, timeZone: Europe/Berlin}]}",
        "rollout: {steps: [{nodes: 10%, holdSeconds: 604800}, {nodes: 9, promote: Manual}], onFailure: Revert, watchSeconds: 0}",
        "rollout: {checks: {newPod: {image: 'a/b:1', resolve: [a.b.]}, pods: [{namespace: a, selector: {}}],
                   nodeConditions: [{type: a.b/C, status: 'True'}], prometheus: [{url: 'http://p:9090', query: up}]}}",
    ];
    let bad = [
        "rollout: {steps: [{nodes: 0}]}",
        "rollout: {steps: [{holdSeconds: 1}]}",
        "rollout: {steps: [{nodes: 1, promote: manual}]}",
        "rollout: {canarySeconds: -1}",
        "rollout: {watchSeconds: 86401}",
        "rollout: {checks: {newPod: {resolve: [--child]}}}",
        "rollout: {checks: {pods: [{namespace: a/b, selector: {}}]}}",
        "rollout: {checks: {pods: [{namespace: a, selector: {matchLabels: {'a b': c}}}]}}",
        "rollout: {checks: {nodeConditions: [{type: A, status: false}]}}",
        "rollout: {checks: {prometheus: [{url: p, query: up}]}}",
        "kubelet: {cloudProvider: {mode: InTree}}",
        "kubelet: {cloudProvider: {mode: None, name: azure}}",
        "kubelet: {cloudProvider: {mode: External, configPath: /a}}",
        "kubelet: {cloudProvider: {mode: InTree, name: azure, configPath: a}}",
        "kubelet: {cloudProvider: {mode: external}}",
        "kubelet: {args: {--v: '1'}}",
        "kubelet: {args: {v: 1}}",
        "kubelet: {args: {cert-dir: \"a\\nExecStart=b\"}}",
        "kubelet: {args: {feature-gates: A=true}}",
        "kubelet: {args: {cloud-provider: external}}",
        "kubelet: {args: {v: '1'}, removeArgs: [v]}",
        "kubelet: {removeArgs: [v, v]}",
        "kubelet: {featureGates: {'A=true,B': true}}",
        "kubelet: {featureGate: {A: true}}",
        "kubelet: {cloudProvider: {mode: None, controller: {}}}",
        "kubelet: {cloudProvider: {mode: External, controller: {leaseName: a/b}}}",
        "services: [{name: kubelet, command: [/a]}]",
        "services: [{name: ../a, command: [/a]}]",
        "services: [{name: a, command: [a]}]",
        "services: [{name: a, command: []}]",
        "services: [{name: a, command: [/a, \"b\\nExecStartPre=/c\"]}]",
        "services: [{name: a, command: [/a]}, {name: a, command: [/b]}]",
        "services: [{name: a, command: [/a], download: {url: 'https://example.com/a', sha256: abc}}]",
        "sysctls: {vm/swappiness: '1'}",
        "sysctls: {vm.//.a: '1'}",
        "sysctls: {vm.swappiness: 1}",
        "sysctls: {vm.swappiness: \"1\\nkernel.panic=0\"}",
        "files: [{path: /a}]",
        "files: [{path: /a, content: a, configMap: {name: a, key: a}}]",
        "files: [{path: /a, content: a, digest: a}]",
        "files: [{path: a, content: a}]",
        "files: [{path: /a/, content: a}]",
        "files: [{path: /a, content: a}, {path: /a, content: b}]",
        "files: [{path: /a, content: a, mode: 0644}]",
        "files: [{path: /a, content: a, mode: '4755'}]",
        "files: [{path: /a, content: a, restart: [a.mount]}]",
        "files: [{path: /a, secret: {name: a, key: a/b}}]",
        "kubelet: {computed: {args: {v: 1}}}",
        "kubelet: {computed: {args: {v: }}}",
        "kubelet: {computed: {args: {cloud-provider: node.name}}}",
        "kernelModules: ['-r']",
        "kernelModules: [\"a\\nb\"]",
        "bindMounts: [{hostPath: a}]",
        "bindMounts: [{hostPath: /a, kubeletPath: \"/b\\nWhat=/c\"}]",
        "bindMounts: [{hostPath: '/a\\'}]",
        "bindMounts: [{hostPath: '/a '}]",
        "bindMounts: [{hostPath: /a, propagation: rshared}]",
        "hostPaths: [{path: /a}]",
        "hostPaths: [{path: /a, type: File}, {path: /a, type: File}]",
        "rollout: {maxUnavailable: 0}",
        "rollout: {maxUnavailable: 101%}",
        "rollout: {maxUnavailable: '1'}",
        "rollout: {timeoutSeconds: 9}",
        "rollout: {minReadySeconds: -1}",
        "rollout: {drain: Sometimes}",
        "rollout: {canary: -1}",
        "rollout: {maxFailures: 101%}",
        "rollout: {topologyKey: 'a b'}",
        "rollout: {windows: [{schedule: '0 2 * *', duration: 1h}]}",
        "rollout: {windows: [{schedule: '0 2 * * *', duration: 1d}]}",
        "rollout: {windows: [{schedule: '0 2 * * *'}]}",
        "rollout: {drainOptions: {timeoutSeconds: 9}}",
        "rollout: {progressDeadlineSeconds: 86401}",
        "rollout: {migrationReadySeconds: 3601}",
        "kubelet: {args: {v: }}",
        "kubelet: {featureGates: {KubeletPSI: }}",
        "priority: 2147483648",
        "deletionPolicy: Delete",
    ];
    let selectors = [
        ("nodeSelector: {matchExpressions: [{key: example.com/a, operator: NotIn, values: ['']}]}", true),
        ("nodeSelector: {matchExpressions: [{key: a, operator: In}]}", false),
        ("nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}", false),
        ("nodeSelector: {matchLabels: {'a b': c}}", false),
        ("nodeSelector: {matchLabels: {}, matchExpressions: []}, kubelet: , suspend: ", true),
        ("nodeSelector: {matchLabels: {pool: }}", false),
        ("nodeSelector: {matchLabels: }", false),
        ("nodeSelector: {matchExpressions: }", false),
        ("nodeSelector: {pool: a}", false),
        ("priority: 1", false),
    ];
    let rest = good.map(|spec| (spec, true)).into_iter().chain(bad.map(|spec| (spec, false)));
    let cases =
        rest.map(|(spec, ok)| (format!("{ALL}, {spec}"), ok)).chain(selectors.map(|(spec, ok)| (spec.to_owned(), ok)));
    lab("kubectl get crd nodeconfigs.nodeconfig.dev");
    lab(concat!("kubectl apply --dry-run=server -k ", env!("CARGO_MANIFEST_DIR"), "/deploy/windows"));
    for (spec, expected) in cases {
        let text = format!("---\n{}", manifest("trial", &spec));
        let server = attempt(&["kubectl", "create", "--dry-run=server", "-f", "-"], &text);
        let answers = [server.status.success(), passes_validate(&text, &[]).is_ok()];
        assert_eq!(answers, [expected; 2], "{spec}: {}", String::from_utf8_lossy(&server.stderr));
    }
}

/// The API server's objection, if it has one.
fn objection(how: &str, spec: &str) -> Option<String> {
    let line = format!("kubectl {how} -f -");
    let output = attempt(&line.split(' ').collect::<Vec<_>>(), &format!("---\n{}", manifest("nulls", spec)));
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn a_null_that_would_widen_or_drop_something_is_refused_under_both_kinds_of_apply() {
    for (spec, field) in [
        ("nodeSelector: {matchLabels: {zone: a, pool: }}", "matchLabels"),
        ("nodeSelector: {matchLabels: }", "matchLabels"),
        ("nodeSelector: {matchExpressions: }", "matchExpressions"),
        ("nodeSelector: {}, kubelet: {args: {v: }}", "args"),
        ("nodeSelector: {}, kubelet: {featureGates: {KubeletPSI: }}", "featureGates"),
        ("nodeSelector: {}, sysctls: {vm.swappiness: }", "sysctls"),
        ("nodeSelector: {}, rollout: {windows: }", "windows"),
    ] {
        for how in ["apply --dry-run=server", "apply --server-side --dry-run=server"] {
            let objection = objection(how, spec).unwrap_or_default();
            assert!(objection.contains(field) || objection.contains("has no value"), "{how}: {spec}: {objection}");
        }
        assert!(passes_validate(&manifest("nulls", spec), &[]).unwrap_err().contains(field), "{spec}");
    }
    let harmless = "nodeSelector: {matchLabels: {a: 'null'}}, priority: , kubelet: {args: {lock-file: ':null}'}}";
    assert_eq!(objection("apply --dry-run=server", harmless), None);
}

fn a_null_in_the_config_is_kept_or_refused_and_a_stale_annotation_stops_nothing() {
    let spec =
        |config: &str| format!("nodeSelector: {{matchLabels: {{pool: none}}}}, kubelet: {{config: {{{config}}}}}");
    let is_refused = |config| objection("apply", &spec(config)).is_some_and(|why| why.contains("--server-side"));
    assert!(is_refused("maxPods: null"));
    assert_eq!(objection("apply", &spec("maxPods: 9")), None);
    assert!(is_refused("maxPods: 9, logging: {options: {json: {splitStream: null}}}"));

    assert_eq!(objection("apply --server-side", &spec("maxPods: null")), None);
    assert_eq!(get("nc/nulls")["spec"]["kubelet"]["config"], serde_json::json!({"maxPods": null}));
    assert_eq!(objection("apply --server-side --field-manager other --force-conflicts", &spec("maxPods: 8")), None);
    lab("kubectl delete nc/nulls");
}

fn every_sample_and_every_manifest_in_the_docs_is_accepted() {
    let read = |folder: &str| -> Vec<String> {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
    };
    let pages = [read("docs"), vec![std::fs::read_to_string("README.md").unwrap()]].concat();
    let blocks =
        pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)).map(|rest| rest.split("```").next().unwrap());
    let whole = |block: &str| match block.strip_prefix("spec:\n") {
        Some(spec) => {
            let selector = if spec.contains("nodeSelector") { "" } else { "  nodeSelector: {}\n" };
            format!(
                "apiVersion: nodeconfig.dev/v1alpha1\nkind: NodeConfig\nmetadata: {{name: trial}}\nspec:\n{selector}{spec}"
            )
        }
        None => block.to_owned(),
    };
    let in_the_docs: Vec<String> = blocks.filter(|block| !block.contains("fluxcd.io")).map(whole).collect();
    assert!(in_the_docs.len() > 1);
    for text in [read("config"), in_the_docs].concat() {
        let server = attempt(&["kubectl", "create", "--dry-run=server", "-f", "-"], &text);
        assert!(server.status.success(), "{text}{}", String::from_utf8_lossy(&server.stderr));
        assert_eq!(passes_validate(&text, &[]), Ok(()), "{text}");
    }
}

fn the_agent_may_not_exec_on_nodes_or_change_what_it_is_told() {
    let may = |what: &str| {
        let line = format!("kubectl auth can-i {what} --as system:serviceaccount:nodeconfig-system:nodeconfig-agent");
        String::from_utf8(attempt(&line.split(' ').collect::<Vec<_>>(), "").stdout).unwrap()
    };
    assert_eq!(may("get nodes --subresource configz"), "yes\n");
    for what in [
        "get nodes --subresource proxy",
        "patch nodeconfigstates",
        "create nodeconfigs",
        "patch nodes",
        "create pods --subresource eviction",
        "get secrets",
    ] {
        assert_eq!(may(what), "no\n", "{what}");
    }
}

fn a_node_may_write_its_own_status_and_no_other() {
    lab(concat!("kubectl apply -k ", env!("CARGO_MANIFEST_DIR"), "/deploy/host-service"));
    let agents =
        "-n nodeconfig-system pods -l app.kubernetes.io/name=nodeconfig-agent --field-selector spec.nodeName=n2";
    let pod = eventually("the agent's pod", || watch(agents).next());
    let token = |binding: &str| {
        let token = lab(&format!("kubectl -n nodeconfig-system create token nodeconfig-agent{binding}"));
        format!("--kubeconfig /dev/null -s https://192.0.2.1 --certificate-authority ca.crt --token {token}")
    };
    let pod = pod["metadata"]["name"].as_str().unwrap();
    for (credentials, allowed) in [
        (token(&format!(" --bound-object-kind Pod --bound-object-name {pod}")), [false, true]),
        (token(""), [false, false]),
        ("--as system:node:n2 --as-group system:nodes".to_owned(), [false, true]),
        ("--as somebody --as-group system:nodes".to_owned(), [false, false]),
        (String::new(), [true, true]),
    ] {
        let answers = NODES.map(|node| {
            let script = format!(
                r#"cd "$(dirname "$KUBECONFIG")" && kubectl {credentials} apply --server-side --subresource status \
                   --force-conflicts --validate=false --dry-run=server -f -"#
            );
            let state = format!(
                "---\n{{apiVersion: nodeconfig.dev/v1alpha1, kind: NodeConfigState, metadata: {{name: {node}}}, status: {{release: 99}}}}"
            );
            let output = attempt(&["run", "sh", "-c", &script], &state);
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() || error.contains(&format!("only the agent on node {node}")), "{error}");
            output.status.success()
        });
        assert_eq!(answers, allowed, "{:.40}", credentials);
    }
}

/// None of these leaves anything behind, so they share one cluster.
#[test]
fn the_api_server_keeps_the_rules() {
    let _fleet = Fleet::start();
    the_api_server_and_validate_accept_and_reject_the_same();
    a_null_that_would_widen_or_drop_something_is_refused_under_both_kinds_of_apply();
    a_null_in_the_config_is_kept_or_refused_and_a_stale_annotation_stops_nothing();
    every_sample_and_every_manifest_in_the_docs_is_accepted();
    the_agent_may_not_exec_on_nodes_or_change_what_it_is_told();
    a_node_may_write_its_own_status_and_no_other();
}
