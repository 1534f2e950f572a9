//! Finds in the kubelet's log why pods cannot mount their volumes. Events say the same, but no node can be given
//! access to only its own.

use jiff::{SignedDuration, Timestamp};

use super::Pod;
use crate::api::state::VolumeFailure;

const MAX_PODS: usize = 10;
/// How long a new try may take to fail and reach the log.
const RETRY_TAKES: SignedDuration = SignedDuration::from_secs(10);

pub fn may_be_stuck(pod: &Pod) -> bool {
    !pod.is_ready() && !pod.has_ended() && pod.metadata.deletion_timestamp.is_none()
}

/// Whether the next try that this error announces should have been logged by now, had it failed.
fn is_outlived(line: &str, now: Timestamp) -> bool {
    let Some((_, rest)) = line.split_once("No retries permitted until ") else { return false };
    let time = rest.split(' ').take(3).collect::<Vec<_>>().join(" ");
    Timestamp::strptime("%Y-%m-%d %H:%M:%S%.f %z", time).is_ok_and(|retry| now.duration_since(retry) > RETRY_TAKES)
}

fn message(lines: &[&str], uid: &str, now: Timestamp) -> Option<String> {
    const ERROR: &str = "Error: MountVolume.";
    let last = |mark: &str, counts: &dyn Fn(&str) -> bool| {
        let mut found = lines.iter().enumerate().rev().filter(|(_, line)| line.contains(uid) && counts(line));
        found.find_map(|(index, line)| Some((index, line.get(line.find(mark)?..)?)))
    };
    // The kubelet logs no success, and many mounts fail once while it starts. So an outlived error counts only if the
    // pod has waited in vain, which is also all that is said of a volume that is not attached or has no driver.
    let waited = || last("unmounted volumes=", &|_| true).map(|wait| last(ERROR, &|_| true).unwrap_or(wait));
    let (index, first) = last(ERROR, &|line| !is_outlived(line, now)).or_else(waited)?;
    let output = lines.iter().skip(index + 1).take(4).find(|line| line.starts_with("Output:"));
    let first = first.trim_start_matches("Error: ");
    Some(
        output
            .filter(|_| first.contains("mount failed"))
            .map_or(first.to_owned(), |output| format!("{first}. {output}")),
    )
}

pub fn failures(pods: &[Pod], log: &str, now: Timestamp) -> Vec<VolumeFailure> {
    let lines: Vec<&str> = log.lines().collect();
    let failure =
        |pod: &Pod| Some(VolumeFailure { pod: pod.name(), message: message(&lines, &pod.metadata.uid, now)? });
    pods.iter().filter(|pod| may_be_stuck(pod)).filter_map(failure).take(MAX_PODS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_yaml;

    #[test]
    fn a_stuck_pod_gets_its_own_latest_error_and_a_ready_one_none() {
        let pods: Vec<Pod> = from_yaml(
            "[{metadata: {namespace: a, name: stuck, uid: u1}}, {metadata: {namespace: a, name: slow, uid: u3}},
              {metadata: {uid: u2}, status: {conditions: [{type: Ready, status: 'True'}]}}]",
        );
        let log = "E1 op.go:1] Retry later. Error: MountVolume.SetUp failed for volume \"v\" (UID: \"u1\") : old
E2 op.go:1] Retry later. Error: MountVolume.SetUp failed for volume \"v\" (UID: \"u1\") : mount failed: exit status 32
Mounting command: mount
Output: no route
E3 op.go:1] Retry later. Error: MountVolume.SetUp failed for volume \"v\" (UID: \"u2\") : since cured";
        let message =
            "MountVolume.SetUp failed for volume \"v\" (UID: \"u1\") : mount failed: exit status 32. Output: no route";
        assert_eq!(
            failures(&pods, log, Timestamp::MAX),
            [VolumeFailure { pod: "a/stuck".into(), message: message.into() }]
        );
    }

    #[test]
    fn an_error_that_did_not_come_again_counts_only_if_the_pod_still_waits() {
        let error = |retry: &str, cause: &str| {
            format!(
                "u1 failed. No retries permitted until 2026-01-01 {retry} m=+1.5. Error: MountVolume.SetUp: {cause}"
            )
        };
        let (passing, lasting) = (error("13:00:00.25 +0100 CET", "passing"), error("12:00:25 +0000 UTC", "lasting"));
        let waited = "u1 err=unmounted volumes=[v]";
        for (lines, cause) in [
            (vec![&*passing], None),
            (vec![&lasting, &passing], Some("MountVolume.SetUp: lasting")),
            (vec![&passing, waited], Some("MountVolume.SetUp: passing")),
            (vec![waited], Some("unmounted volumes=[v]")),
        ] {
            assert_eq!(message(&lines, "u1", "2026-01-01T12:00:30Z".parse().unwrap()).as_deref(), cause, "{lines:?}");
        }
    }
}
