//! Declared files, with a real containerd and a real registry.

use serde_json::json;

use crate::cluster::*;

const PASSWORD: &str = "open-sesame";
/// It starts, and serves no kubelet.
pub const NO_CRI: &str = r#"disabled_plugins = ["io.containerd.grpc.v1.cri"]"#;

/// The lab's own config of containerd, between these lines.
pub fn runtime_config(first: &str, last: &str) -> String {
    let content = json!(format!("{first}\n{}{last}\n", include_str!("../node/etc/containerd/config.toml")));
    format!("files: [{{path: /etc/containerd/config.toml, content: {content}, restart: [containerd]}}]")
}

fn everything() -> (String, String) {
    let places = "/etc/containerd /etc/kubernetes";
    (
        files("n1"),
        sh("n1", &format!("(find {places} -printf '%p %m\\n'; find {places} -type f -exec cksum {{}} +) | sort")),
    )
}

fn container() -> String {
    get("pod/on-n1")["status"]["containerStatuses"][0]["containerID"].to_string()
}

fn source(kind: &str, name: &str, field: &str, entries: serde_json::Value) {
    let metadata = json!({"name": name, "namespace": "nodeconfig-system"});
    create(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: entries}).to_string());
}

#[test]
fn an_image_is_pulled_through_the_mirror_with_the_plugins_credentials_and_deletion_leaves_nothing() {
    let _lab = fresh();
    lab("registry");
    start_pods(&["n1"]);
    let (original, kubelet, running) = (everything(), pid("n1"), container());
    let hosts = "[plugins.\"io.containerd.grpc.v1.cri\".registry]\nconfig_path = \"/etc/containerd/certs.d\"";
    apply("runtime", &format!("{N1}, {}", runtime_config("", hosts)));
    verified("runtime");
    assert_eq!(get("ncs/n1")["status"]["warnings"], json!(null));
    // The lab's nodes must ask no name outside it.
    let hub = ("https://registry-1.docker.io", "https://192.0.2.1:1");
    apply_recipe("registry-mirror", &[("mirror.example.com", "192.0.2.1:5000"), hub]);
    assert!(message(&reaches("nc/registry-mirror", "Refused")).contains("there is no ConfigMap mirror-ca"));
    source("ConfigMap", "mirror-ca", "data", json!({"ca.crt": lab_file("registry.crt")}));
    reaches("nc/registry-mirror", "Verified");
    assert_eq!(pid("n1"), kubelet);

    let answer = json!({
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse", "cacheKeyType": "Image",
        "cacheDuration": "0s", "auth": {"docker.io": {"username": "lab", "password": "PASSWORD"}},
    });
    let plugin = format!("#!/bin/sh\nsed \"s/PASSWORD/$(cat /etc/kubernetes/password)/\" <<'END'\n{answer}\nEND\n");
    feed(&["exec", "n1", "sh", "-c", "cat >/var/tmp/plugin"], &plugin);
    sh("n1", "systemd-run --collect busybox httpd -f -p 127.0.0.1:8000 -h /var/tmp");
    source("Secret", "login", "stringData", json!({"password": "wrong"}));
    let checksum = sh("n1", "sha256sum /var/tmp/plugin | cut -c-64");
    let before = kubelet_starts("n1");
    apply_recipe(
        "credential-provider",
        &[
            ("https://example.com", "http://127.0.0.1:8000"),
            (&"0".repeat(64), &checksum),
            ("registry.example.com", "docker.io"),
            ("  files:\n", "  files:\n    - {path: /etc/kubernetes/password, secret: {name: login, key: password}}\n"),
        ],
    );
    verified("credential-provider");
    let pull = |name: &str| {
        lab(&format!("kubectl run {name} --image=pulled:1 --overrides={}", json!({"spec": {"nodeName": "n1"}})))
    };
    pull("refused");
    becomes("pod/refused", "refused", |pod| pod["status"].to_string().contains("ImagePull"));
    lab("kubectl delete pod/refused --wait=false");

    source("Secret", "login", "stringData", json!({"password": PASSWORD}));
    becomes("nc/credential-provider", "at a new revision", |it| it["status"]["history"][1]["outcome"] == "Completed");
    pull("pulled");
    wait_for_pod("pulled");
    assert_eq!((kubelet_starts("n1"), sh("n1", "stat -c %a /etc/kubernetes/password").as_str()), (before + 1, "600"));
    let logs = lab("kubectl -n nodeconfig-system logs -l app.kubernetes.io/name --tail=-1");
    let shown = lab("kubectl get nc,ncs,events,controllerrevisions -A -o yaml") + &logs;
    assert!(!shown.contains(PASSWORD) && !shown.contains("b3Blbi1zZXNhbWU"));
    let may_read = |name: &str| {
        let account = "--as=system:serviceaccount:nodeconfig-system:nodeconfig-agent";
        attempt(&["kubectl", "auth", "can-i", "-n", "nodeconfig-system", "get", name, account], "").status.success()
    };
    assert_eq!(["secrets/login", "secrets/nodeconfig-files-0"].map(may_read), [false, true]);

    lab("kubectl delete nc --all --timeout=240s");
    assert_eq!((everything(), container()), (original, running));
    eventually("the contents to go", || {
        (lab("kubectl -n nodeconfig-system get secrets -o name") == "secret/login").then_some(())
    });
}

#[test]
fn a_broken_config_of_containerd_is_rolled_back_by_the_agent_and_with_the_agent_dead() {
    let _lab = fresh();
    start_pods(&["n1"]);
    let (original, running) = (everything(), container());
    let kill = "cat >/run/killer <<'END'
                  until grep -q broken /etc/containerd/config.toml && ! systemctl -q is-active containerd; do sleep 0.1; done
                  pkill -KILL -f '^/nodeconfig agent'
END
                systemd-run sh /run/killer";
    for (line, cause, kills) in [(NO_CRI, "does not serve CRI", false), ("broken", "containerd exited", true)] {
        kills.then(|| sh("n1", kill));
        apply("runtime", &format!("{N1}, {}, rollout: {{timeoutSeconds: 30}}", runtime_config(line, "")));
        let config = reaches("nc/runtime", "Verified|Refused|RolledBack|RollbackFailed");
        assert!(has_reason(&config, "RolledBack") && message(&config).contains(cause), "{}", message(&config));
        eventually("the journal to go", || (everything() == original).then_some(()));
    }
    assert!(sh("n1", "journalctl -u 'nodeconfig-guard-*' -o cat").contains("rolling back a change that was left open"));
    assert_eq!((in_pod("on-n1", "echo well").as_str(), container()), ("well", running));
}

#[test]
fn the_command_line_applies_every_kind_on_the_node_with_one_restart_and_restores_it() {
    let _lab = fresh();
    lab(&format!("copy n1 {} /usr/local/bin/nodeconfig", std::env::var("NODECONFIG_BINARY").unwrap()));
    let (original, starts) = (everything(), kubelet_starts("n1"));
    let size = get("node/n1")["status"]["capacity"]["memory"].as_str().unwrap().replace("Ki", "");
    let computed = "kubelet: {computed: {config: {podPidsLimit: node.memoryBytes / 1024 + node.cpus}}}";
    let spec = format!("{ALL}, {computed}, kernelModules: [ip_vs_rr], {}", runtime_config("# ours", ""));
    let run = |line: &str| feed(&["exec", "n1", "sh", "-c", line], &manifest("local", &spec));
    let planned = run("nodeconfig plan --local -f -");
    assert!(planned.contains("load ip_vs_rr\nrestart containerd\n") && planned.contains("+# ours"), "{planned}");
    run("nodeconfig apply --local -f -");
    assert_eq!(
        (configz("n1")["podPidsLimit"].as_u64(), kubelet_starts("n1")),
        (Some(size.parse::<u64>().unwrap() + 1), starts + 1)
    );
    assert!(run("nodeconfig apply --local -f -").starts_with("No changes."));
    sh("n1", "nodeconfig restore --local; test ! -d /sys/module/ip_vs_rr");
    assert_eq!(everything(), original);
}
