//! Finds in the kubelet's log why pods cannot mount their volumes. Events say the same, but no node can be given
//! access to only its own.

use super::Pod;
use crate::api::state::VolumeFailure;

const MAX_PODS: usize = 10;

pub fn may_be_stuck(pod: &Pod) -> bool {
    !pod.is_ready() && !pod.has_ended() && pod.metadata.deletion_timestamp.is_none()
}

fn message(lines: &[&str], uid: &str) -> Option<String> {
    let last = |mark: &str| {
        let mut found = lines.iter().enumerate().rev().filter(|(_, line)| line.contains(uid));
        found.find_map(|(index, line)| Some((index, line.get(line.find(mark)?..)?)))
    };
    // The second is all that the kubelet says of a volume that is not attached or has no driver.
    let (index, first) = last("Error: MountVolume.").or_else(|| last("unmounted volumes="))?;
    let output = lines.iter().skip(index + 1).take(4).find(|line| line.starts_with("Output:"));
    let first = first.trim_start_matches("Error: ");
    Some(
        output
            .filter(|_| first.contains("mount failed"))
            .map_or(first.to_owned(), |output| format!("{first}. {output}")),
    )
}

pub fn failures(pods: &[Pod], log: &str) -> Vec<VolumeFailure> {
    let lines: Vec<&str> = log.lines().collect();
    let failure = |pod: &Pod| Some(VolumeFailure { pod: pod.name(), message: message(&lines, &pod.metadata.uid)? });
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
        assert_eq!(failures(&pods, log), [VolumeFailure { pod: "a/stuck".into(), message: message.into() }]);
    }
}
