//! nodeconfig.exe under Wine, with the variables and the token that containerd gives a HostProcess pod.

use std::process::Stdio;

use crate::cluster::*;

#[test]
fn an_agent_in_a_pod_takes_the_kubelets_way_to_the_api_server_with_its_own_token() {
    const ACCOUNT: &str = "system:serviceaccount:nodeconfig-system:nodeconfig-agent";
    let _lab = crate::controller::control_plane();
    lab(&format!("add w1 {}", std::env::var("NODECONFIG_WINDOWS").unwrap()));
    reaches("ncs/w1", "Unmanaged");
    lab(r"exec w1 c:\k\nodeconfig.exe agent uninstall");
    lab("kubectl delete -k deploy/host-service");
    let token = lab(
        "kubectl -n nodeconfig-system create token nodeconfig-agent --bound-object-kind=Node --bound-object-name=w1",
    );
    let place = r#"install -D /dev/stdin "$WINEPREFIX/drive_c/hpc/var/run/secrets/kubernetes.io/serviceaccount/token""#;
    feed(&["run", "sh", "-c", place], &token);

    // Nothing in the lab has that Service address.
    let variables = [
        ("CONTAINER_SANDBOX_MOUNT_POINT", r"C:\hpc\"),
        ("KUBERNETES_SERVICE_HOST", "198.51.100.77"),
        ("NODE_NAME", "w1"),
    ];
    let settings = variables.map(|(name, value)| format!("{name}={value}"));
    let mut line = vec!["run", "env", "-u", "KUBECONFIG", "KUBERNETES_SERVICE_PORT=443"];
    line.extend(settings.iter().map(String::as_str).chain(["/usr/lib/wine/wine64", r"c:\k\nodeconfig.exe", "agent"]));
    let mut agent = command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

    apply("level", "nodeSelector: {}, kubelet: {args: {v: '4'}}");
    verified("level");
    let log = lab_file("audit.log");
    let last = log.lines().rfind(|line| line.contains("nodeconfigstates/w1/status")).unwrap();
    assert!(last.contains(ACCOUNT), "{last}");
    lab("remove w1");
    agent.wait().unwrap();
}
