//! What `node` is in an expression, where there is no cluster to ask.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::arguments::Place;
use super::manifests;
use crate::files::{Files, Os};
use crate::host::LocalMachine;
use crate::host::machine::Machine;
use crate::kubelet::settings::Setting;
use crate::kubelet::values::cpu_list;
use crate::plan::{Request, computed};
use crate::text::Encoding;
use crate::workloads::NodeRecord;
use crate::workloads::pressure::MEMORY;
use crate::yaml::{self, DuplicateKeys};

const FROM_A_FILE: &str = "pass --node-file, with what `kubectl get node NAME -o yaml` prints";

/// With the results in place of the expressions.
pub fn computed(request: Request, place: &Place) -> Result<Request> {
    let settings = request.settings();
    let mut expressions = settings.iter().filter(|setting| matches!(setting, Setting::Computed(_))).peekable();
    if expressions.peek().is_none() {
        return Ok(request);
    }
    let beyond_this_machine = expressions.find(|it| !place.local || computed::needs_the_node_object(it.subject()));
    let node = match (&place.node_file, beyond_this_machine) {
        (Some(path), _) => from_a_file(path)?,
        (None, Some(setting)) => bail!("{}: needs the Node; {FROM_A_FILE}", setting.name()),
        (None, None) => this_machine(place)?,
    };
    Ok(request.computed_for(&node)?)
}

fn from_a_file(path: &Path) -> Result<NodeRecord> {
    let name = path.display().to_string();
    let (text, _) = Encoding::decode(&manifests::read(path)?).with_context(|| format!("{name}: is not text"))?;
    let node = yaml::documents(&name, &text, DuplicateKeys::Refuse)?.into_iter().find(|it| it["kind"] == "Node");
    let node = node.with_context(|| format!("{name}: holds no Node; {FROM_A_FILE}"))?;
    serde_json::from_value(node).with_context(|| format!("{name}: its Node cannot be read"))
}

fn this_machine(place: &Place) -> Result<NodeRecord> {
    let machine = LocalMachine::open(Path::new("/"))?;
    let (cpus, os) = match machine.disk().os() {
        // The kubelet counts them all, whichever this process may use.
        Os::Linux => {
            let online = machine.disk().read_text("/sys/devices/system/cpu/online")?.unwrap_or_default();
            (cpu_list(online.trim()).map(|ranges| ranges.into_iter().flatten().count()), "linux")
        }
        Os::Windows => (std::thread::available_parallelism().ok().map(usize::from), "windows"),
    };
    let memory = machine.usage("/").signals.get(MEMORY).map(|level| level.capacity.to_string());
    let capacity = [("cpu", cpus.map(|count| count.to_string())), ("memory", memory)];
    Ok(NodeRecord {
        name: place.node_name.clone().unwrap_or_else(|| machine.hostname().to_lowercase()),
        capacity: capacity.into_iter().filter_map(|(name, amount)| Some((name.to_owned(), amount?))).collect(),
        os: os.to_owned(),
        arch: std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
        ..NodeRecord::default()
    })
}
