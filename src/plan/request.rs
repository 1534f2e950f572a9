//! Turns a node's spec into a request, and fills in what only that node can.

use std::collections::BTreeMap;

use super::{Request, computed};
use crate::api::contents::Contents;
use crate::api::file::File;
use crate::api::node_config::DeletionPolicy;
use crate::api::state::NodeConfigStateSpec;
use crate::error::{Result, refuse};
use crate::kubelet::settings::{Declared, Setting, assemble, flatten};
use crate::workloads::NodeRecord;

pub fn request_for(spec: &NodeConfigStateSpec) -> Result<Request> {
    let settings = flatten(&spec.declared());
    let names: Vec<String> = settings.iter().map(Setting::name).collect();
    let claimed = || spec.sources.iter().flat_map(|source| &source.settings);
    // Fields that this version lacks vanish as the spec is read, and must not pass for verified.
    if let Some(unknown) = claimed().find(|name| !names.contains(name)) {
        refuse!("{unknown}: agent {} does not know this setting; upgrade the agent", env!("CARGO_PKG_VERSION"));
    }
    if let Some(stray) = names.iter().find(|name| claimed().all(|claimed| claimed != *name)) {
        refuse!("{stray}: no NodeConfig declares it; edit NodeConfigs, never a NodeConfigState");
    }
    let (mut declared, mut restored, mut kept) = (BTreeMap::new(), Vec::new(), Vec::new());
    for source in &spec.sources {
        let own = settings.iter().filter(|setting| source.settings.contains(&setting.name()));
        match (source.leaving, source.deletion_policy) {
            (false, _) => {
                declared
                    .insert(source.uid.clone(), Declared { versions: source.kubelet_version.clone(), ..assemble(own) });
            }
            (true, DeletionPolicy::Restore) => restored.push(source.uid.clone()),
            (true, DeletionPolicy::Keep) => kept.push(source.uid.clone()),
        }
    }
    Ok(Request::Cluster { declared, restored, kept })
}

impl Request {
    fn parts(&mut self) -> Vec<&mut Declared> {
        match self {
            Self::Cluster { declared, .. } => declared.values_mut().collect(),
            Self::Local(declared) => vec![declared],
            Self::Restore | Self::Upgraded { .. } => Vec::new(),
        }
    }

    /// With the results in place of the expressions.
    pub fn computed_for(mut self, node: &NodeRecord) -> Result<Self> {
        for declared in self.parts().into_iter().filter(|declared| !declared.kubelet.computed.is_empty()) {
            let results =
                flatten(declared).iter().map(|it| computed::evaluate(it, node)).collect::<Result<Vec<_>>>()?;
            *declared = Declared { versions: declared.versions.take(), ..assemble(results.iter().flatten()) };
        }
        Ok(self)
    }

    pub fn with_contents(mut self, contents: &Contents) -> Self {
        let fill = |file: &mut File| file.data = file.digest.as_ref().and_then(|digest| contents.get(digest)).cloned();
        self.parts().into_iter().flat_map(|declared| &mut declared.files).for_each(fill);
        self
    }
}
