//! Companions under the real systemd.

use serde_json::json;

use crate::cluster::*;

/// The download is busybox, which is whichever program its file is named after.
fn helper(checksum: &str, words: &str) -> String {
    let download = format!("{{url: 'http://127.0.0.1:8000/busybox', sha256: '{checksum}'}}");
    format!("{N1}, services: [{{name: helper, command: [/opt/helper/sh, -c, {words}], download: {download}}}]")
}

fn running() -> (String, Vec<String>) {
    let pid = sh("n1", "systemctl show -P MainPID helper");
    let words = sh("n1", &format!("cat /proc/{pid}/cmdline || true"));
    (pid, words.split_terminator('\0').skip(3).map(str::to_owned).collect())
}

#[test]
fn a_service_is_downloaded_rolled_back_repaired_started_at_boot_and_removed() {
    let _lab = fresh();
    sh("n1", "systemd-run --collect busybox httpd -f -p 127.0.0.1:8000 -h /bin");
    let (kubelet, checksum) = (pid("n1"), sh("n1", "sha256sum /bin/busybox | cut -c-64"));
    let good = helper(&checksum, r#"'while sleep 9; do :; done', '$(NODE_NAME)', ';', '', '%n $A ${B} "c" \d'"#);
    let words = ["n1", ";", "", r#"%n $A ${B} "c" \d"#];
    apply("helper", &helper(&"0".repeat(64), "'true'"));
    assert!(message(&reaches("nc/helper", "Refused")).contains(&checksum));
    sh("n1", "test ! -e /opt/helper && test ! -e /var/lib/nodeconfig");

    apply("helper", &good);
    reaches("nc/helper", "Verified");
    let evidence = json!([{"name": "services.helper", "evidence": ["process", "commandLine", "checksum"]}]);
    assert_eq!((get("ncs/n1")["status"]["settings"].take(), running().1), (evidence, words.map(String::from).into()));

    apply("helper", &helper(&checksum, "'sleep 1; exit 1'"));
    assert!(message(&reaches("nc/helper", "RolledBack")).contains("helper"));
    assert_eq!(running().1, words);
    apply("helper", &good);
    reaches("nc/helper", "Verified");

    let old = running().0;
    sh("n1", "rm /opt/helper/sh; systemctl stop helper");
    eventually("the repair", || Some(running()).filter(|(pid, now)| *pid != old && *now == words));
    reaches("nc/helper", "Verified");
    assert_eq!(pid("n1"), kubelet);

    let history = History::begin();
    lab("reboot n1");
    assert_eq!((running().1, history.turns()), (words.map(String::from).into(), String::new()));
    lab("kubectl delete nc/helper --timeout=240s");
    sh("n1", "! systemctl -q is-active helper && ! ls -d /etc/systemd/system/*helper* && test ! -e /opt/helper");
}
