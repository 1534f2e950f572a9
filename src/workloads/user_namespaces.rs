//! The user and group ids that a kubelet hands to pods. It exits when `idsPerPod` does not fit the range that it was
//! given, or the mappings of a pod that is there.

use serde_json::Value;

use super::Pod;
use super::admission::Risk;
use crate::error::{Result, refuse};
use crate::files::Files;
use crate::kubelet::key::{Key, key};
use crate::kubelet::view::View;

const IDS_PER_POD: Key = key!("userNamespaces.idsPerPod");
const GATE: &str = "UserNamespacesSupport";
const BY_DEFAULT: i64 = 65536;
/// Earlier kubelets show the setting in `/configz`, and give every pod the default.
const HEEDED_SINCE: u32 = 35;

fn ids_per_pod(view: &View) -> i64 {
    view.number(IDS_PER_POD).filter(|count| *count > 0).unwrap_or(BY_DEFAULT)
}

/// `directory` has one of its own for each pod, named by uid.
pub fn predict(files: &dyn Files, directory: &str, pods: &[Pod], before: &View, after: &View) -> Result<Option<Risk>> {
    let (old, new) = (ids_per_pod(before), ids_per_pod(after));
    let is_ignored = after.minor.is_some_and(|minor| minor < HEEDED_SINCE);
    if is_ignored && new != old && new != BY_DEFAULT {
        refuse!(
            "{IDS_PER_POD}: the kubelet would start, but before 1.{HEEDED_SINCE} it gives pods {BY_DEFAULT} ids all the \
             same; upgrade first"
        );
    }
    let length = if is_ignored { BY_DEFAULT } else { new };
    let resizes = before.gate(GATE) != Some(true) || !is_ignored && new != old;
    if after.gate(GATE) != Some(true) {
        return Ok(None);
    }
    if resizes || after.number(key!("maxPods")) > before.number(key!("maxPods")) {
        require_room(files, length, after.number(key!("maxPods")).unwrap_or_default())?;
    }
    if !resizes {
        return Ok(None);
    }
    for entry in files.list(directory)?.into_iter().flatten().filter(|entry| entry.is_dir) {
        let mappings = files.read(&format!("{directory}/{}/userns", entry.name))?.unwrap_or_default();
        let mappings: Value = serde_json::from_slice(&mappings).unwrap_or_default();
        if let Some(has) =
            mappings.pointer("/uidMappings/0/length").and_then(Value::as_i64).filter(|has| *has != length)
        {
            let why = format!("has a user namespace of {has} ids, on which a kubelet with idsPerPod {length} exits");
            return Ok(Some(Risk::to_the_pod_with(&entry.name, pods, &why)));
        }
    }
    Ok(None)
}

fn require_room(files: &dyn Files, length: i64, pods: i64) -> Result<()> {
    let fields = |path: &str| -> Option<Vec<String>> {
        let text = files.read_text(path).ok()??;
        Some(text.lines().find_map(|line| line.strip_prefix("kubelet:"))?.split(':').map(str::to_owned).collect())
    };
    let range = fields("/etc/passwd").and(fields("/etc/subuid")).unwrap_or_default();
    let [first, count] = [0, 1].map(|index| range.get(index).and_then(|text| text.trim().parse::<i64>().ok()));
    let Some((first, count)) = first.zip(count) else { return Ok(()) };
    if first < length || first % length != 0 || count % length != 0 || count / length < pods {
        refuse!(
            "/etc/subuid gives the kubelet {count} ids from {first}, and it exits unless both are multiples of idsPerPod \
             ({length}) and there are enough for maxPods ({pods}); change that file and /etc/subgid first"
        );
    }
    Ok(())
}
