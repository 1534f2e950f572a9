//! Graceful node shutdown, under a real logind.

use crate::cluster::*;

const LOGIND: &str = "/usr/lib/systemd/logind.conf.d";

#[test]
fn a_pod_gets_its_grace_period_at_a_shutdown_where_the_vendor_caps_the_delay() {
    let _lab = fresh();
    let cap = |name: &str| {
        let write = format!("printf '[Login]\\nInhibitDelayMaxSec=3\\n' >{LOGIND}/{name}.conf");
        sh("n1", &format!("mkdir -p {LOGIND}; rm -f {LOGIND}/*; {write}; systemctl restart systemd-logind"));
    };
    cap("zzz");
    apply_recipe("graceful-shutdown", &[("60s", "61s")]);
    assert!(
        message(&reaches("nc/graceful-shutdown", "Refused|RolledBack|Verified")).contains("zzz.conf has logind wait")
    );
    cap("unattended-upgrades-logind-maxdelay");
    let delay = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager \
                 InhibitDelayMaxUSec";
    let everything = || (files("n1"), sh("n1", &format!("find /etc/systemd -path '*logind*'; {delay}")));
    let original = everything();
    apply_recipe("graceful-shutdown", &[]);
    reaches("nc/graceful-shutdown", "Verified");

    // Only the kubelet runs such a hook, and this one takes far longer than the vendor allows.
    create(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: slow}}, spec: {{nodeName: n1, terminationGracePeriodSeconds: 25,
          volumes: [{{name: v, hostPath: {{path: /var/tmp}}}}],
          containers: [{{{SLEEPER}, volumeMounts: [{{name: v, mountPath: /v}}],
            lifecycle: {{preStop: {{exec: {{command: [sh, -c, 'sleep 15; echo done >/v/ended']}}}}}}}}]}}}}"
    ));
    in_pod("slow", "true");
    lab("reboot n1");
    assert_eq!(sh("n1", "cat /var/tmp/ended"), "done");

    verified_anew("n1");
    lab("kubectl delete nc/graceful-shutdown --timeout=240s");
    assert_eq!(everything(), original);
}
