//! The images under one name: their way through a real registry to the nodes, and what Windows asks of its own.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

use super::PROJECT;
use crate::cluster::*;

const REGISTRY: &str = "192.0.2.1:5000";
/// The lab's user and password, in base64.
const LOGIN: &str = "bGFiOm9wZW4tc2VzYW1l";

/// A script beside the project's tools, on this machine's own network.
fn here(script: &str, folder: &Path) -> String {
    let script = format!("source scripts/tools.sh; work=$0; {script}");
    let mut bash = Command::new("bash");
    let output = output_of(bash.current_dir(PROJECT).args(["-euo", "pipefail", "-c", &script]).arg(folder), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The arm64 program is a stand-in, which would fail a node that took it for its own.
fn pack(folder: &Path) {
    let programs = r#"arm64=LICENSE "amd64=$NODECONFIG_BINARY" "windows=$NODECONFIG_WINDOWS/nodeconfig.exe""#;
    here(&format!("scripts/pack-index {REGISTRY}/nodeconfig:1 $work/images.tar {programs}"), folder);
}

/// With Docker's saved credentials in `folder`.
fn push(folder: &Path) -> Output {
    let script = r#"export DOCKER_CONFIG=$2 SSL_CERT_FILE=$(dirname "$KUBECONFIG")/registry.crt
                    "$0/scripts/push" "$1/nodeconfig:1" "$2/images.tar""#;
    attempt(&["run", "sh", "-c", script, PROJECT, REGISTRY, folder.to_str().unwrap()], "")
}

#[test]
fn one_command_installs_what_was_pushed_on_a_strict_cluster() {
    let _lab = fresh();
    let folder = tempfile::tempdir().unwrap();
    let (folder, saved) = (folder.path(), json!({"auths": {REGISTRY: {"auth": LOGIN}}}).to_string());
    here("need_conda crane crane", folder);
    lab("kubectl delete --ignore-not-found -k deploy");
    lab("registry");
    pack(folder);
    std::fs::write(folder.join("config.json"), "{}").unwrap();
    let refused = push(folder);
    assert!(
        !refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("docker login 192.0.2.1:5000")
    );
    std::fs::write(folder.join("config.json"), &saved).unwrap();
    let pushed = push(folder);
    assert!(pushed.status.success(), "{pushed:?}");
    let image = String::from_utf8(pushed.stdout).unwrap().trim().to_owned();
    assert!(image.starts_with("192.0.2.1:5000/nodeconfig:1@sha256:"), "{image}");

    for node in NODES {
        feed(&["exec", node, "install", "-D", "/dev/stdin", "/etc/ssl/certs/registry.pem"], &lab_file("registry.crt"));
        feed(&["exec", node, "install", "/dev/stdin", "/var/lib/kubelet/config.json"], &saved);
        prepare(node, "systemctl restart containerd");
    }
    super::admission::be_strict();
    let installation = here(&format!("scripts/manifests install {image} windows"), folder);
    let applied = attempt(&["kubectl", "apply", "--server-side", "-f", "-"], &installation);
    assert!(applied.status.success() && applied.stderr.is_empty(), "{applied:?}");
    NODES.iter().for_each(|node| _ = reaches(&format!("ncs/{node}"), "Unmanaged"));
    for pod in get("-n nodeconfig-system pods")["items"].as_array().unwrap() {
        assert_eq!(pod["spec"]["containers"][0]["image"], image);
    }

    // The pod that proves the node comes from the registry too.
    apply("pods", &format!("{N1}, kubelet: {{config: {{maxPods: 141}}}}, rollout: {{checks: {{newPod: {{}}}}}}"));
    verified("pods");
    let status = get("ncs/n1")["status"].take();
    assert!(status["health"].as_array().unwrap().contains(&json!("newPod")), "{status}");
}

#[test]
fn the_windows_image_is_one_that_containerd_picks_and_unpacks_and_the_same_programs_give_the_same_bytes() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] = folders.each_ref().map(|folder| {
        pack(folder.path());
        here("sha256sum <$work/images.tar", folder.path())
    });
    assert_eq!(first, second);

    let folder = folders[0].path();
    here("tar -C $work -xf $work/images.tar", folder);
    let blob = |descriptor: &Value| folder.join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"));
    let read = |path: &Path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let index = read(&blob(&read(&folder.join("index.json"))["manifests"][0]));
    let platforms: Vec<&Value> = index["manifests"].as_array().unwrap().iter().map(|it| &it["platform"]).collect();
    let expected = [("linux", "arm64"), ("linux", "amd64"), ("windows", "amd64")];
    assert_eq!(json!(platforms), json!(expected.map(|(os, cpu)| json!({"os": os, "architecture": cpu}))));

    let layer = blob(&read(&blob(&index["manifests"][2]))["layers"][0]);
    let listed = here(&format!("tar -C $work -xvzf {}", layer.display()), folder);
    let hives =
        ["DEFAULT", "SAM", "SECURITY", "SOFTWARE", "SYSTEM"].map(|it| format!("Files/Windows/System32/config/{it}"));
    let folders = "Files/\nFiles/Windows/\nFiles/Windows/System32/\nFiles/Windows/System32/config/";
    assert_eq!(listed, format!("{folders}\n{}\nFiles/nodeconfig.exe", hives.join("\n")));
    for hive in hives {
        let read = here(&format!("need_packages libhivex-bin; hivexml $work/{hive}"), folder);
        assert!(read.contains(r#"<node name="ROOT" root="1">"#), "{read}");
    }
}

#[test]
fn a_name_that_cannot_be_pushed_to_is_refused_before_anything_is_built() {
    let check =
        |name: &str| Command::new(format!("{PROJECT}/scripts/push")).arg(name).output().unwrap().status.success();
    for name in ["a.example.com/b/c:1", "a.example.com:5000/b:v1.0", "localhost:5000/b:1", "[::1]:5000/b:1", "me/b:1"] {
        assert!(check(name), "{name}");
    }
    for name in
        ["", "localhost/b:1", "a.example.com:5000/b", "a.example.com/B:1", "https://a/b:1", "a/b@sha256:00", "a/b:1 c"]
    {
        assert!(!check(name), "{name}");
    }
}
