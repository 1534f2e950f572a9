//! The CRDs on a real API server.

use std::process::Command;

use crate::cluster::*;

pub fn passes_validate(manifest: &str, flags: &[&str]) -> Result<(), String> {
    let mut command = Command::new(std::env::var("NODECONFIG_BINARY").unwrap());
    let output = output_of(command.args(["validate", "-f", "-"]).args(flags), manifest);
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn the_api_server_and_validate_accept_and_reject_the_same() {
    let good = [
        "kubelet: {cloudProvider: {mode: InTree, name: azure, configPath: 'c:\\k\\azure.json'}}",
        "kubelet: {args: {lock-file: ''}, removeArgs: [node-ip], config: {maxPods: null}}",
        "rollout: {maxUnavailable: 100%, timeoutSeconds: 10}, priority: -5, deletionPolicy: Keep",
        "kubelet: {cloudProvider: {mode: External, controller: {leaseName: a.b, wait: false}}}",
        "devicePlugins: {}, bindMounts: [{hostPath: /, kubeletPath: '/mnt/a b'}], hostPaths: [{path: '/a:b', type: Socket}]",
        "services: [{name: a, command: ['c:\\a.exe', '']}, {name: b, command: [/b]}]",
        "suspend: true, rollout: {canary: 0%, maxFailures: 100%, topologyKey: topology.kubernetes.io/zone}",
        "rollout: {windows: [{schedule: '0 2 * * SAT', duration: 1h30m, timeZone: Europe/Berlin}]}",
    ];
    let bad = [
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
        "priority: 2147483648",
        "deletionPolicy: Delete",
    ];
    let selectors = [
        ("nodeSelector: {matchExpressions: [{key: example.com/a, operator: NotIn, values: ['']}]}", true),
        ("nodeSelector: {matchExpressions: [{key: a, operator: In}]}", false),
        ("nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}", false),
        ("nodeSelector: {matchLabels: {'a b': c}}", false),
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

#[test]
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

#[test]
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

#[test]
fn a_node_may_write_its_own_status_and_no_other() {
    lab(concat!("kubectl apply -k ", env!("CARGO_MANIFEST_DIR"), "/deploy/host-service"));
    let pods =
        get("-n nodeconfig-system pods -l app.kubernetes.io/name=nodeconfig-agent --field-selector spec.nodeName=n2");
    let token = |binding: &str| {
        let token = lab(&format!("kubectl -n nodeconfig-system create token nodeconfig-agent{binding}"));
        format!("--kubeconfig /dev/null -s https://192.0.2.1 --certificate-authority ca.crt --token {token}")
    };
    let pod = pods["items"][0]["metadata"]["name"].as_str().unwrap();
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
