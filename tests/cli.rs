//! The binary on real directories, as a user runs it. Trees with links need Unix.
#![cfg(unix)]

#[path = "common/server.rs"]
mod server;
#[path = "common/tree.rs"]
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const HEAD: &str =
    "apiVersion: nodeconfig.dev/v1alpha1\nkind: NodeConfig\nmetadata: {name: test}\nspec:\n  nodeSelector: {}\n";
const JOURNAL: &str = "/var/lib/nodeconfig/journal.json";
const CHANGE: &str = "  kubelet:\n    featureGates: {KubeletPSI: false}\n    args: {v: '4'}\n    config: {maxPods: 250}\n    cloudProvider: {mode: External}\n";

/// A directory that holds a fixture as `root`, and the manifest as `nc.yaml`.
struct Bench(TempDir);

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON: {}", self.err))
    }
}

impl Bench {
    fn new(fixture: &str) -> Self {
        let this = Self(TempDir::new().unwrap());
        for (name, item) in tree::load(fixture) {
            let path = if name.starts_with('/') { this.node(&name) } else { this.0.path().join(name) };
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match item {
                tree::Item::File(text) => fs::write(path, text).unwrap(),
                tree::Item::Link(target) => symlink(target, path).unwrap(),
            }
        }
        this.manifest(format!("{HEAD}{CHANGE}"));
        this
    }

    fn node(&self, path: &str) -> PathBuf {
        self.0.path().join(format!("root{path}"))
    }

    fn manifest(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("nc.yaml"), bytes).unwrap();
    }

    fn run(&self, line: &str) -> Run {
        let output = Command::new(env!("CARGO_BIN_EXE_nodeconfig"))
            .env_clear()
            .args(line.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn ok(&self, line: &str) -> Run {
        let run = self.run(line);
        assert_eq!(run.code, 0, "{line}: {}", run.err);
        run
    }

    /// Every file, link and directory, with its mode.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        fn walk(path: &Path, found: &mut BTreeMap<PathBuf, (u32, Vec<u8>)>) {
            let metadata = fs::symlink_metadata(path).unwrap();
            let content = if metadata.is_file() { fs::read(path).unwrap() } else { Vec::new() };
            found.insert(path.to_owned(), (metadata.permissions().mode(), content));
            if metadata.is_dir() {
                fs::read_dir(path).unwrap().for_each(|entry| walk(&entry.unwrap().path(), found));
            }
        }
        let mut found = BTreeMap::new();
        walk(self.0.path(), &mut found);
        found
    }

    /// Leaves the journal as a process does that dies before its commit. Returns that one's writes.
    fn reopen_the_transaction(&self) -> Value {
        let mut journal: Value = serde_json::from_slice(&fs::read(self.node(JOURNAL)).unwrap()).unwrap();
        let writes = std::mem::replace(&mut journal["files"], json!({}));
        let step =
            |(path, edit)| json!({"step": "write", "path": path, "edit": edit, "mode": 0o600, "forKubelet": true});
        let steps: Value = writes.as_object().unwrap().iter().map(step).collect();
        journal["transaction"] = json!({
            "phase": "applying", "steps": steps, "timeoutSeconds": 30, "extraSeconds": 0, "wasHealthy": true, "tried": {},
            "holder": "",
        });
        fs::write(self.node(JOURNAL), journal.to_string()).unwrap();
        writes
    }

    fn refuses(&self, cause: &str) -> String {
        let before = self.snapshot();
        let run = self.run("apply -f nc.yaml --root root");
        assert!(run.code == 1 && run.err.contains(cause), "exit {}, and no {cause:?} in: {}", run.code, run.err);
        assert!(self.snapshot() == before);
        run.err
    }
}

#[test]
fn inspect_gives_what_each_fixture_expects() {
    for name in tree::names() {
        let bench = Bench::new(&name);
        let expected: Value = serde_json::from_slice(&fs::read(bench.0.path().join("expected.json")).unwrap()).unwrap();
        let found = bench.ok("inspect --root root -o json").json();
        for key in ["argv", "cloudProvider", "featureGates"] {
            assert_eq!(found[key], expected[key], "{name}: {key}");
        }
    }
}

/// What nodeconfig refuses of the trees in the shape of public projects, with words of the refusal.
const REFUSED_IN_THE_SURVEY: [(&str, &str); 3] = [
    ("microshift", "within MicroShift"),
    ("nixos", "NixOS's configuration"),
    ("windows-rke2", "follows only on Linux"),
];

#[test]
fn the_set_ups_of_public_projects_are_read_changed_and_restored() {
    for name in tree::names_in("survey") {
        let (bench, place) = (Bench::new(&format!("survey/{name}")), "--root root --kubelet-version 1.31.4");
        bench.manifest(format!(
            "{HEAD}  kubelet: {{args: {{v: '7'}}, config: {{podsPerCore: 71, containerLogMaxFiles: 9}}, \
             featureGates: {{NodeLogQuery: true}}}}"
        ));
        if let Some((_, cause)) = REFUSED_IN_THE_SURVEY.iter().find(|(refused, _)| *refused == name) {
            bench.refuses(cause);
            continue;
        }
        let expected: Value = serde_json::from_slice(&fs::read(bench.0.path().join("expected.json")).unwrap()).unwrap();
        let (original, found) = (bench.snapshot(), bench.ok(&format!("inspect {place} -o json")).json());
        for key in ["argv", "cloudProvider", "featureGates"] {
            assert_eq!(found[key], expected[key], "{name}: {key}");
        }
        let shown = bench.ok(&format!("inspect {place}")).out;
        for (flag, value) in expected["flags"].as_object().into_iter().flatten() {
            let value = value.as_str().unwrap();
            let has_it = [format!("--{flag}={value} "), format!("--{flag} ")].iter().any(|word| shown.contains(word));
            assert!(has_it && (value == "true" || shown.contains(value)), "{name}: --{flag}\n{shown}");
        }

        bench.ok(&format!("apply -f nc.yaml {place}"));
        let now = bench.ok(&format!("inspect {place} -o json")).json();
        let values = ["logging.verbosity", "podsPerCore", "containerLogMaxFiles"]
            .map(|key| &now["settings"][format!("config.{key}")]["value"]);
        assert_eq!(json!([values, now["featureGates"]["NodeLogQuery"]]), json!([[7, 71, 9], true]), "{name}");
        bench.ok("restore --root root");
        assert!(bench.snapshot() == original, "{name}");
    }
}

#[test]
fn upgrade_check_on_a_tree_fails_until_its_own_fix_is_given_or_applied() {
    let bench = Bench::new("flags-only");
    let unit = bench.ok("inspect --root root -o json").json()["settings"]["config.maxPods"]["source"]["file"].clone();
    let unit = bench.node(unit.as_str().unwrap());
    let old = "--pod-infra-container-image=pause:1 --iptables-drop-bit=13 --max-pods";
    fs::write(&unit, fs::read_to_string(&unit).unwrap().replacen("--max_pods", old, 1)).unwrap();
    bench.manifest(format!("{HEAD}  kubelet: {{cloudProvider: {{mode: External}}}}"));
    let (place, original) = ("--root root --kubelet-version 1.29.4", bench.snapshot());
    let check = format!("upgrade-check --to 1.35 {place}");
    let found = bench.run(&check);
    assert!(found.code == 1 && found.out.contains("args.iptables-drop-bit") && found.out.contains("cloudProvider"));
    assert!(bench.run(&format!("{check} --fix")).out.contains("# cloudProvider"));

    let fix = bench.ok(&format!("{check} --fix -f nc.yaml")).out;
    assert!(bench.snapshot() == original);
    fs::write(bench.0.path().join("fix.yaml"), fix).unwrap();
    for version in ["1.29.4", "1.35.0"] {
        bench.ok(&format!("validate -f fix.yaml --kubelet-version {version}"));
    }
    bench.ok(&format!("{check} -f nc.yaml -f fix.yaml"));
    bench.ok(&format!("apply -f nc.yaml -f fix.yaml {place}"));
    bench.ok(&check);
    assert_eq!(bench.ok("inspect --root root -o json").json()["settings"]["config.iptablesDropBit"]["value"], 13);
}

#[test]
fn a_node_config_for_other_versions_is_passed_over_and_judged_by_its_own() {
    let bench = Bench::new("kubeadm");
    bench.manifest(format!(
        "{HEAD}  kubeletVersion: {{max: '1.26'}}\n  kubelet: {{args: {{container-runtime: remote}}}}"
    ));
    bench.ok("validate -f nc.yaml --kubelet-version 1.33.1");
    let applied = bench.ok("apply -f nc.yaml --root root --kubelet-version 1.33.1");
    assert!(applied.out.contains("No changes") && applied.err.contains("passed over"));
    bench.refuses("is only for some versions; pass --kubelet-version");
    bench.manifest(format!("{HEAD}  kubeletVersion: {{max: 1.30}}"));
    bench.refuses("kubeletVersion.max");
}

#[test]
fn inspect_and_plan_read_as_their_snapshots_do() {
    let bench = Bench::new("kubeadm");
    for (line, name) in [
        ("inspect --root root", "inspect.txt"),
        ("plan -f nc.yaml --root root --kubelet-version 1.33", "plan-on-a-tree.txt"),
    ] {
        let (path, text) = (format!("{}/tests/snapshots/{name}", env!("CARGO_MANIFEST_DIR")), bench.ok(line).out);
        if std::env::var_os("BLESS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert_eq!(text, fs::read_to_string(path).unwrap(), "BLESS=1 accepts the new output");
    }
}

#[test]
fn apply_takes_effect_repeats_as_nothing_and_restore_leaves_no_trace() {
    for (name, version) in tree::names().iter().flat_map(|name| [(name, ""), (name, " --kubelet-version 1.33")]) {
        let bench = Bench::new(name);
        let original = bench.snapshot();
        let place = format!("-f nc.yaml --root root{version}");
        assert_eq!(bench.run(&format!("plan {place} --exit-code")).code, 3);
        assert!(bench.snapshot() == original);

        let applied = bench.ok(&format!("apply {place}"));
        assert_eq!(applied.err.contains("version checks were skipped"), version.is_empty());
        let seen = bench.ok("inspect --root root -o json").json();
        let values =
            [&seen["cloudProvider"], &seen["featureGates"]["KubeletPSI"], &seen["settings"]["config.maxPods"]["value"]];
        assert_eq!(json!(values), json!(["external", false, 250]), "{name}");
        let after = bench.snapshot();
        assert_eq!(bench.ok(&format!("apply {place} -o json")).json()["changed"], false);
        bench.ok(&format!("plan {place} --exit-code"));
        assert!(bench.snapshot() == after);

        bench.ok("restore --root root");
        assert_eq!(bench.snapshot().keys().collect::<Vec<_>>(), original.keys().collect::<Vec<_>>());
        assert!(bench.snapshot() == original);
    }
}

#[test]
fn an_edited_file_keeps_its_mode_its_line_endings_and_the_link_to_it() {
    let bench = Bench::new("kubeadm");
    let (link, real) = (bench.node("/etc/default/kubelet"), bench.node("/etc/site.env"));
    fs::write(&real, "# Site.\r\nKUBELET_EXTRA_ARGS=\"--max-pods=90\"\r\n").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::remove_file(&link).unwrap();
    symlink("/etc/site.env", &link).unwrap();
    bench.manifest(format!("{HEAD}  kubelet: {{config: {{maxPods: 250}}}}"));
    bench.ok("apply -f nc.yaml --root root");
    assert!(link.is_symlink());
    assert_eq!(bench.snapshot()[&real], (0o100640, b"# Site.\r\nKUBELET_EXTRA_ARGS=\"--max-pods=250\"\r\n".to_vec()));
}

#[test]
fn a_link_put_in_place_of_a_file_never_costs_the_node_what_it_leads_to() {
    const APPLY: &str = "apply -f nc.yaml --root root --kubelet-version 1.33";
    let applied = || {
        let bench = Bench::new("kubeadm");
        bench.manifest(format!("{HEAD}{CHANGE}  services: [{{name: helper, command: [/bin/true]}}]\n"));
        fs::create_dir(bench.node("/dev")).unwrap();
        let before = bench.snapshot();
        bench.ok(APPLY);
        (bench, before)
    };
    let (model, before) = applied();
    let written: Vec<_> = (model.snapshot().into_iter())
        .filter(|(path, now)| path.is_file() && before.get(path) != Some(now))
        .map(|(path, _)| (path.strip_prefix(model.node("")).unwrap().to_owned(), !before.contains_key(&path)))
        .filter(|(path, _)| !path.starts_with("var/lib/nodeconfig"))
        .collect();
    assert!(written.len() >= 3, "{written:?}");
    for (path, is_new) in written {
        let cases = [("/dev/null", APPLY), ("/dev/null", "restore --root root"), ("/etc/site", "restore --root root")];
        for (target, line) in cases.into_iter().take(if is_new { 3 } else { 2 }) {
            let (bench, _) = applied();
            let link = bench.node("/").join(&path);
            fs::write(bench.node(target), "# Not ours.\n").unwrap();
            fs::remove_file(&link).unwrap();
            symlink(target, &link).unwrap();
            let run = bench.run(line);
            let case = format!("{line} with {path:?} -> {target}: {}", run.err);
            assert_eq!(fs::read_to_string(bench.node(target)).ok().as_deref(), Some("# Not ours.\n"), "{case}");
            assert!(
                run.code == 0 || line == APPLY && run.code == 1 && run.err.contains(path.to_str().unwrap()),
                "{case}"
            );
        }
    }
}

#[test]
fn a_rollback_spares_what_a_link_leads_to_even_if_it_cannot_read_it() {
    const CONFIG: &str = "/var/lib/kubelet/config.yaml";
    let too_large = "# Not ours.\n".repeat(100_000);
    let targets = [("/dev/null", ""), ("/etc/site", "not: [ours\n"), ("/etc/large", &too_large)];
    // Before 1.30 the main config is edited, and from then on a file is created.
    for (version, path) in [("1.29", CONFIG), ("1.33", "/etc/nodeconfig/kubelet.conf.d/zz-nodeconfig.conf")] {
        for (target, content) in targets {
            let bench = Bench::new("kubeadm");
            bench.manifest(format!("{HEAD}  kubelet: {{args: {{v: '4'}}, config: {{podPidsLimit: 900}}}}\n"));
            let flags = || fs::read_to_string(bench.node("/etc/default/kubelet")).unwrap();
            let original = flags();
            bench.ok(&format!("apply -f nc.yaml --root root --kubelet-version {version}"));
            let (file, writes) = (bench.node(JOURNAL), bench.reopen_the_transaction());
            assert!(writes[path].is_object() && flags() != original, "{writes:#}");
            fs::create_dir(bench.node("/dev")).unwrap();
            fs::write(bench.node(target), content).unwrap();
            fs::remove_file(bench.node(path)).unwrap();
            symlink(target, bench.node(path)).unwrap();

            let case = format!("{path} -> {target}: {}", bench.run("restore --root root").err);
            assert!(fs::read_to_string(bench.node(target)).is_ok_and(|now| now == content), "{case}");
            assert_eq!((flags(), file.exists()), (original, false), "{case}");
        }
    }
}

#[test]
fn no_link_leads_out_of_the_root() {
    let bench = Bench::new("kubeadm");
    let outside = bench.0.path().join("outside");
    fs::create_dir(&outside).unwrap();
    symlink(&outside, bench.node("/etc/nodeconfig")).unwrap();
    symlink("../../../outside", bench.node("/var/lib/nodeconfig")).unwrap();
    bench.ok("apply -f nc.yaml --root root --kubelet-version 1.33");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    assert!(bench.node("/outside/journal.json").exists());
}

#[test]
fn manifests_work_however_they_were_saved() {
    let bench = Bench::new("kubeadm");
    let plan = || bench.ok("plan -f nc.yaml --root root").out;
    let (expected, clean) = (plan(), format!("{HEAD}{CHANGE}"));
    let object = json!({"apiVersion": "nodeconfig.dev/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "test"}, "spec": {
        "nodeSelector": {}, "kubelet": {"featureGates": {"KubeletPSI": false}, "args": {"v": "4"}, "config": {"maxPods": 250},
        "cloudProvider": {"mode": "External"}}}});
    for saved in [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}# Why.\n{clean}  # More.").into_bytes(),
        format!("---\n---\napiVersion: v1\nkind: Namespace\n---\n{clean}---\n# The end.\n").into_bytes(),
        format!("{object:#}").replace("  ", "\t").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string().into_bytes(),
        format!("{0}\r\n  {object:#}{0}\n", json!({"apiVersion": "v1", "kind": "Namespace"})).into_bytes(),
        format!("{clean}  rollout:\n  services:\n  priority:\n").into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        bench.manifest(saved);
        assert_eq!(plan(), expected);
    }
}

#[test]
fn a_bad_manifest_is_refused_by_name() {
    let bench = Bench::new("kubeadm");
    let aliases: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    for (text, cause) in [
        (
            format!("{HEAD}  kublet: {{}}"),
            "nc.yaml: NodeConfig \"test\": unknown field \"spec.kublet\"; did you mean \"kubelet\"?",
        ),
        (format!("{HEAD}  kubelet: {{args: {{v: 4}}}}"), "spec.kubelet.args.v: invalid type"),
        (format!("{HEAD}  kubelet: {{config: {{maxPod: 4}}}}"), "config.maxPod: unknown field"),
        (format!("{HEAD}  kubelet: {{config: {{syncFrequency: 1d}}}}"), "syncFrequency must be a duration"),
        (format!("{HEAD}  kubelet: {{args: {{max-pods: '1'}}, config: {{maxPods: 2}}}}"), "contradict"),
        (format!("{HEAD}  priority: 1\n  priority: 2\n"), "line 7"),
        (format!("{HEAD}  kubelet: [\n"), "nc.yaml: not valid YAML"),
        (format!("{HEAD}---\n{HEAD}"), "an earlier one has that name"),
        (HEAD.replace("v1alpha1", "v1"), "write NodeConfig in nodeconfig.dev/v1alpha1"),
        (String::new(), "holds no NodeConfig"),
        ("#".repeat((4 << 20) + 1), "limit of 4 MiB"),
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "may nest 64 deep"),
        (format!("{{}}\n{}1{}", "{\"a\":".repeat(70), "}".repeat(70)), "may nest 64 deep"),
        ("{}".repeat(10_001), "10000 documents"),
        (format!("{{}}{{\"a\": [{}1]}}", "1,".repeat(250_000)), "250000 keys and values"),
        ("{}\n{\"a\": 1,\n\"a\": 2}".to_owned(), "line 3"),
        (HEAD.replace("{}", "{matchLabels: {pool: }}"), "spec.nodeSelector.matchLabels.pool: has no value"),
        (HEAD.replace("{}", "{matchLabels: }"), "spec.nodeSelector.matchLabels: has no value"),
        (HEAD.replace("{}", "{matchExpressions: }"), "spec.nodeSelector.matchExpressions: has no value"),
        (format!("{HEAD}  kubelet: {{featureGates: {{KubeletPSI: }}}}"), "featureGates.KubeletPSI: has no value"),
        (format!("{HEAD}  rollout: {{windows: }}"), "spec.rollout.windows: has no value"),
        (format!("a0: &a0 x\n{aliases}"), "simplify or split"),
    ] {
        bench.manifest(text);
        bench.refuses(cause);
    }
}

#[test]
fn validate_lists_every_mistake_of_every_node_config_once() {
    let bench = Bench::new("kubeadm");
    let first = "  priority: high
  suspnd: true
  kubelet:
    args: {v: 4, Bad: a}
    cloudProvider: {mode: external, name: aws}
    config: {maxPod: 1, syncFrequency: 1d}
  services: [7, {name: a}, {name: kubelet, command: [/a]}]
  rollout: {canary: -1, timeoutSeconds: 1}
";
    bench.manifest(format!("{HEAD}{first}---\n{}", HEAD.replace("test", "other").replace("{}", "{matchLabels: }")));
    fs::write(bench.0.path().join("broken.yaml"), "a: [").unwrap();
    let run = bench.run("validate -f broken.yaml -f nc.yaml -o json");
    let expected = "broken.yaml spec.priority spec.suspnd args.v args.Bad cloudProvider.mode maxPod: syncFrequency \
                    services[0] services[1].command services[2].name canary timeoutSeconds matchLabels";
    for field in expected.split(' ') {
        assert_eq!(run.err.lines().filter(|line| line.contains(field)).count(), 1, "{field} in {}", run.err);
    }
    let counts = [run.err.lines().count(), run.json()["error"]["mistakes"].as_array().unwrap().len()];
    assert_eq!((run.code, counts), (1, [expected.split(' ').count(); 2]), "{}", run.err);
}

#[test]
fn a_directory_is_read_whole_and_no_node_config_in_it_is_passed_over_in_silence() {
    let bench = Bench::new("kubeadm");
    let put = |name: &str, text: &str| {
        let path = bench.0.path().join("repo").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    put("B.YAML", &HEAD.replace("test", "upper"));
    put("pools/gpu/a.yml", &HEAD.replace("test", "nested"));
    put("kustomization.yaml", "resources: [B.YAML]\n");
    put("._B.YAML", "\0\u{5}");
    put(".git/a.yaml", "a: [");
    symlink("me@host.1", bench.0.path().join("repo/.#B.YAML")).unwrap();
    symlink("..", bench.0.path().join("repo/pools/up")).unwrap();
    let run = bench.ok("validate -f repo -o json");
    assert_eq!(run.json(), json!({"nodeConfigs": ["upper", "nested"], "warnings": []}));

    put(".draft.yaml", HEAD);
    put("eks.yaml", "{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {}}}");
    put("values.yaml", "replicas: 1\n");
    assert_eq!(bench.ok("validate -f repo").err.matches("passed over").count(), 3);
    for (right, wrong) in [
        ("nodeconfig.dev", "nodeconfig.k8s.io"),
        ("nodeconfig.dev", "example.com"),
        ("kind: NodeConfig", "kind: Nodeconfig"),
        ("apiVersion", "apiversion"),
    ] {
        put("pools/typo.yaml", &HEAD.replace(right, wrong));
        let run = bench.run("validate -f repo");
        assert!(run.code == 1 && run.err.contains("error: repo/pools/typo.yaml"), "{wrong}: {}", run.err);
    }
}

#[test]
fn k3s_keeps_no_copy_after_a_rollback_and_needs_no_restart_after_its_upgrade() {
    const COPY: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/10-cli-config.conf";
    let bench = Bench::new("yaml-list");
    fs::create_dir_all(bench.node(COPY).parent().unwrap()).unwrap();
    fs::write(bench.node("/etc/site.yaml"), "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration}")
        .unwrap();
    let original = bench.snapshot();
    bench.manifest(format!("{HEAD}  kubelet: {{args: {{config: /etc/site.yaml}}}}"));
    bench.ok("apply -f nc.yaml --root root --kubelet-version 1.33");
    fs::copy(bench.node("/etc/site.yaml"), bench.node(COPY)).unwrap();
    bench.reopen_the_transaction();
    bench.ok("restore --root root");
    assert!(bench.snapshot().keys().eq(original.keys()));

    bench.manifest(format!(
        "{HEAD}  kubelet: {{config: {{shutdownGracePeriod: 47s, evictionHard: {{pid.available: 1%}}}}}}"
    ));
    bench.ok("apply -f nc.yaml --root root --kubelet-version 1.31");
    fs::copy(bench.node("/etc/nodeconfig/kubelet.yaml"), bench.node(COPY)).unwrap();
    bench.ok("plan -f nc.yaml --root root --kubelet-version 1.32 --exit-code");
    bench.ok("restore --root root");
    assert!(bench.snapshot().keys().eq(original.keys()));
}

#[test]
fn a_broken_node_is_refused_by_file_and_line() {
    let (unit, config) = ("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", "/var/lib/kubelet/config.yaml");
    for (file, added, cause) in [
        (unit, &b"ExecStart=/usr/bin/kubelet\n"[..], "10-kubeadm.conf:8: a second ExecStart="),
        (unit, b"EnvironmentFile=/absent\n", "10-kubeadm.conf:8: /absent does not exist"),
        (unit, b"# caf\xe9\n", "10-kubeadm.conf:8: is not UTF-8"),
        (config, b"podPidsLimit: many\n", "config.yaml: podPidsLimit must be a whole number"),
        (config, b"\tbad: [\n", "config.yaml: not valid YAML"),
        (config, &[b'#'; 1 << 20], "limit of 1 MiB"),
        ("/etc/default/kubelet", b"KUBELET_EXTRA_ARGS=--fail-swap-on false\n", "/etc/default/kubelet:3"),
        ("/etc/os-release", b"ID=bottlerocket\n", "settings API"),
    ] {
        let bench = Bench::new("kubeadm");
        fs::write(bench.node(file), [&fs::read(bench.node(file)).unwrap_or_default(), added].concat()).unwrap();
        bench.refuses(cause);
    }
}

#[test]
fn secrets_and_terminal_escapes_are_not_printed() {
    let bench = Bench::new("kubeadm");
    fs::write(bench.node("/etc/default/kubelet"), "TOKEN=hunter2xyz\nKUBELET_EXTRA_ARGS=--cert-dir=\x1b[2J\n").unwrap();
    bench.manifest(format!("{HEAD}  kubelet: {{args: {{manifest-url-header: 'Key:hunter2abc'}}}}"));
    for line in ["plan -f nc.yaml --root root -o json", "apply -f nc.yaml --root root", "inspect --root root"] {
        let out = bench.ok(line).out;
        assert!(out.contains("[hidden]") && !out.contains("hunter2") && !out.contains('\x1b'), "{out}");
    }
}

#[test]
fn bad_usage_exits_2_and_the_samples_are_valid() {
    let bench = Bench::new("kubeadm");
    for line in [
        "apply -f nc.yaml",
        "restore --local --root root",
        "validate",
        "inspect -o yaml",
        "validate -f nc.yaml --kubelet-version new",
        "plan -f nc.yaml --root root --context prod",
        "plan -f nc.yaml --kubelet-version 1.34",
        "status --timeout 1m",
        "rollout stop workers",
        "upgrade-check",
    ] {
        assert_eq!(bench.run(line).code, 2, "{line}");
    }
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/config"), bench.0.path().join("samples")).unwrap();
    assert!(bench.ok("validate -f samples -o json").json()["nodeConfigs"].as_array().unwrap().contains(&json!("demo")));
}

#[test]
fn completions_the_plugin_name_and_a_closed_pipe_follow_convention() {
    let bench = Bench::new("kubeadm");
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(bench.ok(&format!("completions {shell}")).out.contains("upgrade-check"), "{shell}");
    }
    for command in ["inspect", "validate", "plan", "apply", "status", "rollout", "audit", "import", "upgrade-check"] {
        assert!(bench.ok(&format!("{command} --help")).out.contains(&format!("  nodeconfig {command}")), "{command}");
    }
    let plugin = bench.0.path().join("kubectl-nodeconfig");
    symlink(env!("CARGO_BIN_EXE_nodeconfig"), &plugin).unwrap();
    let help = Command::new(&plugin).args(["audit", "--help"]).output().unwrap().stdout;
    assert!(String::from_utf8(help).unwrap().contains("Usage: kubectl nodeconfig audit"));
    for line in [&["crds"][..], &["completions", "bash"], &["--help"]] {
        let closed = std::io::pipe().unwrap().1;
        let output = Command::new(&plugin).args(line).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{line:?}");
    }
}

#[test]
fn a_cluster_is_chosen_by_file_and_context_and_its_refusal_has_a_next_step() {
    let bench = Bench::new("kubeadm");
    let cluster = |name: &str, status: &str, body: Value| {
        let body = body.to_string();
        let url = server::answer(format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into());
        json!({"name": name, "cluster": {"server": url}, "context": {"cluster": name}})
    };
    let denial = json!({"kind": "Status", "status": "Failure", "code": 403, "message": "no \u{1b}[2J"});
    let both =
        [cluster("open", "200 OK", json!({"metadata": {}, "items": []})), cluster("shut", "403 Forbidden", denial)];
    let config = json!({"clusters": both, "contexts": both, "current-context": "open"});
    fs::write(bench.0.path().join("kc"), config.to_string()).unwrap();
    assert_eq!(bench.ok("status --kubeconfig kc").out, "There is no NodeConfig.\n");
    for (line, words) in [
        ("status --kubeconfig kc --context shut", "ask for that permission"),
        ("status absent --kubeconfig kc", "there is no NodeConfig absent"),
        ("audit --kubeconfig kc --context absent", "absent"),
        ("audit --kubeconfig absent", "cannot use the kubeconfig absent"),
        ("import A/b --kubeconfig kc", "cannot be a name"),
        ("upgrade-check --to 1.9 --kubeconfig kc", "knows kubelets from 1.24"),
    ] {
        let run = bench.run(line);
        assert!(run.code == 1 && run.err.contains(words) && !run.err.contains('\u{1b}'), "{line}: {}", run.err);
    }
}

fn with_download(download: &Value) -> String {
    format!(
        "{HEAD}  rollout: {{timeoutSeconds: 10}}\n  services: [{{name: helper, command: [/opt/h/helper], download: {download}}}]"
    )
}

#[test]
fn a_program_is_downloaded_directly_or_through_a_redirect_or_a_proxy_and_goes_with_its_service() {
    let bench = Bench::new("kubeadm");
    let redirect = format!("HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n", server::serve(b"two"));
    for (program, mut download) in [
        ("one", json!({"url": server::serve(b"one")})),
        ("two", json!({"url": server::answer(redirect.into())})),
        ("three", json!({"url": "http://programs.invalid/a", "proxy": server::serve(b"three")})),
    ] {
        download["sha256"] = server::sha256(program.as_bytes()).to_uppercase().into();
        bench.manifest(with_download(&download));
        let original = bench.snapshot();
        bench.ok("apply -f nc.yaml --root root");
        assert_eq!(bench.snapshot()[&bench.node("/opt/h/helper")], (0o100755, program.into()));
        assert_eq!(bench.ok("apply -f nc.yaml --root root -o json").json()["changed"], false);
        bench.ok("restore --root root");
        assert_eq!(bench.snapshot().keys().collect::<Vec<_>>(), original.keys().collect::<Vec<_>>());
    }
}

#[test]
fn a_download_that_is_wrong_large_or_slow_changes_nothing_and_shows_no_token() {
    let bench = Bench::new("kubeadm");
    let head = |text: &str| server::answer(format!("HTTP/1.1 {text}\r\n\r\n").into());
    for (url, cause) in [
        (server::serve(b"other"), "the download has the sha256 d9298a10"),
        (head("404 Not Found\r\nContent-Length: 0"), "cannot download from 127.0.0.1: it answers 404"),
        (head("200 OK\r\nContent-Length: 536870913"), "limit of 512 MiB"),
        (head("200 OK\r\nContent-Length: 1"), "raise rollout.timeoutSeconds"),
    ] {
        bench
            .manifest(with_download(&json!({"url": format!("{url}/a?sig=hunter2"), "sha256": server::sha256(b"one")})));
        assert!(!bench.refuses(cause).contains("hunter2"));
    }
}

#[test]
fn a_windows_tree_is_read_in_any_case_and_keeps_its_utf_16() {
    let bench = Bench::new("windows-script-json");
    let utf16 = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()
    };
    let data = fs::read_to_string(bench.node("/c/k/kubeclusterconfig.json")).unwrap();
    for path in ["/services/kubelet.reg", "/c/k/start.ps1", "/c/k/kubeclusterconfig.json"].map(|path| bench.node(path))
    {
        fs::write(&path, utf16(&fs::read_to_string(&path).unwrap())).unwrap();
    }
    fs::rename(bench.node("/c/k"), bench.node("/c/K")).unwrap();
    fs::rename(bench.node("/services/kubelet.reg"), bench.node("/services/Kubelet.REG")).unwrap();
    let service = r"services: [{name: helper, command: ['c:\k\helper.exe', '--node=$(NODE_NAME)']}]";
    bench.manifest(format!("{HEAD}  kubelet: {{cloudProvider: {{mode: External}}}}\n  {service}"));
    bench.refuses("pass --node-name");
    assert!(bench.ok("plan -f nc.yaml --root root --node-name w1").out.contains("A rollback cannot undo"));
    bench.ok("apply -f nc.yaml --root root --node-name w1");
    let expected = data.replace("\"--cloud-config=c:\\\\k\\\\azure.json\",\n    ", "").replace("=azure", "=external");
    assert!(fs::read(bench.node("/c/K/kubeclusterconfig.json")).unwrap() == utf16(&expected));
    assert!(
        fs::read_to_string(bench.node("/services/helper.reg")).unwrap().contains(r#""c:\\k\\helper.exe --node=w1""#)
    );
}

#[test]
fn only_the_files_that_a_machine_config_holds_are_off_limits() {
    let bench = Bench::new("kubeadm");
    let config = json!({"spec": {"config": {"storage": {"files": [{"path": "/etc/default/kubelet"}]}}}});
    fs::create_dir(bench.node("/etc/machine-config-daemon")).unwrap();
    fs::write(bench.node("/etc/machine-config-daemon/currentconfig"), config.to_string()).unwrap();
    bench.refuses("Machine Config Daemon owns /etc/default/kubelet");
    bench.manifest(format!("{HEAD}  kubelet: {{config: {{podPidsLimit: 900}}}}"));
    bench.ok("apply -f nc.yaml --root root");
}

#[test]
fn a_mount_that_would_hide_a_file_is_refused_and_one_over_empty_directories_is_not() {
    let bench = Bench::new("kubeadm");
    bench.manifest(format!("{HEAD}  bindMounts: [{{hostPath: /srv/plugins, kubeletPath: /var/lib/kubelet/plugins}}]"));
    fs::create_dir_all(bench.node("/var/lib/kubelet/plugins/csi")).unwrap();
    bench.ok("plan -f nc.yaml --root root");
    fs::write(bench.node("/var/lib/kubelet/plugins/csi/state"), "").unwrap();
    bench.refuses("would hide what the kubelet has there (/var/lib/kubelet/plugins/csi/state)");
}

#[test]
fn plan_says_what_else_restarts_and_what_a_boot_undoes() {
    assert!(
        Bench::new("yaml-list").ok("plan -f nc.yaml --root root").err.contains("includes containerd and kube-proxy")
    );
    let bench = Bench::new("kubeadm");
    fs::write(bench.node("/etc/os-release"), "ID=cos\n").unwrap();
    assert!(bench.ok("plan -f nc.yaml --root root").err.contains("the guard cannot outlive a reboot"));
}

#[test]
fn files_of_every_source_reach_a_tree_with_their_modes_and_no_secret_is_shown() {
    let bench = Bench::new("kubeadm");
    let download = json!({"url": server::serve(b"program"), "sha256": server::sha256(b"program")});
    let files = format!(
        "  files:\n  - {{path: /etc/own, secret: {{name: s, key: k}}}}\n  - {{path: /etc/new/b, configMap: {{name: m, key: k}}}}\n  \
         - {{path: /etc/new/c, content: \"c\\r\\n\", mode: '0440'}}\n  - {{path: /opt/d, download: {download}, mode: '0750'}}\n"
    );
    let sources = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: pw}}\n---\n\
                   {apiVersion: v1, kind: ConfigMap, metadata: {name: m}, binaryData: {k: /wA=}}\n";
    bench.manifest(format!("{HEAD}{files}"));
    bench.refuses("there is no Secret s among the manifests");
    bench.manifest(format!("{HEAD}{files}{sources}"));
    fs::write(bench.node("/etc/own"), "its own").unwrap();
    fs::set_permissions(bench.node("/etc/own"), fs::Permissions::from_mode(0o664)).unwrap();
    let original = bench.snapshot();

    let applied = bench.ok("apply -f nc.yaml --root root").out;
    assert!(applied.contains("edit /etc/own\nmode 0664 -> 0600\n[hidden]\n"), "{applied}");
    let found =
        ["/etc/own", "/etc/new/b", "/etc/new/c", "/opt/d"].map(|path| bench.snapshot()[&bench.node(path)].clone());
    let wanted: [(u32, &[u8]); 4] = [(0o600, b"pw"), (0o644, b"\xff\0"), (0o440, b"c\r\n"), (0o750, b"program")];
    assert_eq!(found.map(|(mode, bytes)| (mode & 0o777, bytes)), wanted.map(|(mode, bytes)| (mode, bytes.to_vec())));
    assert_eq!(bench.ok("plan -f nc.yaml --root root -o json").json()["changed"], false);
    assert!(!bench.ok("restore --root root").out.contains("pw"));
    assert!(bench.snapshot() == original);
}

#[test]
fn a_tree_gets_computed_values_from_a_nodes_manifest() {
    let bench = Bench::new("kubeadm");
    bench.manifest(format!("{HEAD}  kubelet: {{computed: {{config: {{maxPods: node.cpus * 8}}}}}}\n"));
    bench.refuses("--node-file");
    fs::write(bench.0.path().join("node.yaml"), "kind: Node\nstatus: {capacity: {cpu: '4', memory: 16Gi}}\n").unwrap();
    let planned = bench.ok("plan -f nc.yaml --root root --node-file node.yaml -o json").json();
    assert_eq!((&planned["changes"][0]["name"], &planned["changes"][0]["to"]), (&json!("config.maxPods"), &json!(32)));
}
