//! What others do to a managed node.

use serde_json::json;

use crate::cluster::*;

#[test]
fn drift_is_reported_or_repaired_an_upgrades_values_stay_and_a_fight_is_given_up() {
    let _lab = fresh();
    let spec = |policy: &str| format!("{N1}, kubelet: {{config: {{podPidsLimit: 4000}}}}, driftPolicy: {policy}");
    apply("steady", &spec("Report"));
    reaches("nc/steady", "Verified");

    // An upgrade rewrites the vendor's files, without our flag, and restarts the kubelet.
    sh(
        "n1",
        "echo KUBELET_EXTRA_ARGS=--max-pods=77 >/etc/default/kubelet; echo 'registryBurst: 33' >>/var/lib/kubelet/config.yaml",
    );
    assert_eq!(condition(&reaches("nc/steady", "Drifted"), "Drifted")["status"], "True");
    prepare("n1", "");
    reaches("nc/steady", "Drifted");
    assert_eq!(configz("n1")["podPidsLimit"], -1);
    apply("steady", &spec("Repair"));
    reaches("nc/steady", "Verified");
    let values = || ["podPidsLimit", "maxPods", "registryBurst"].map(|name| configz("n1")[name].take());
    assert_eq!(values(), [4000, 77, 33]);

    let kubelet = pid("n1");
    sh("n1", "sed -i 's/Burst: 33/Burst: 34/' /var/lib/kubelet/config.yaml");
    let config = eventually("Drifted", || Some(get("nc/steady")).filter(|config| config["status"]["drifted"] == 1));
    assert!(config["status"]["problems"][0]["message"].as_str().unwrap().contains("config.registryBurst"));
    assert_eq!(condition(&config, "Ready")["status"], "True");

    let own = "/etc/nodeconfig/kubelet.conf.d/zz-nodeconfig.conf";
    for _ in 0..2 {
        sh("n1", &format!("rm {own}; until test -e {own}; do sleep 0.5; done"));
        reaches("nc/steady", "Verified");
    }
    sh("n1", &format!("rm {own}"));
    let config = eventually("a stall", || {
        Some(get("nc/steady")).filter(|config| condition(config, "Stalled")["status"] == "True")
    });
    assert!(message(&config).contains("repairs have stopped"), "{}", message(&config));
    assert_eq!(pid("n1"), kubelet);

    prepare("n1", "");
    lab("kubectl delete nodeconfig/steady --timeout=200s");
    assert_eq!(json!(values()), json!([-1, 77, 34]));
}

#[test]
fn a_damaged_journal_is_reported_and_left_as_it_is() {
    let _lab = fresh();
    sh("n1", "mkdir /var/lib/nodeconfig; echo '{\"format\": 99}' >/var/lib/nodeconfig/journal.json");
    let before = (files("n1"), pid("n1"));
    apply("any", &format!("{N1}, kubelet: {{config: {{maxPods: 111}}}}"));
    assert!(message(&reaches("nc/any", "Refused")).contains("journal.json: has format 99"));
    assert_eq!((files("n1"), pid("n1")), before);
}
