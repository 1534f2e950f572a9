//! What a node's spec asks of it, once its expressions are evaluated and its files' contents are fetched.

use std::cell::RefCell;

use crate::api::contents::Contents;
use crate::api::state::NodeConfigStateSpec;
use crate::apply::Failure;
use crate::error::refusal;
use crate::host::probe::Probe;
use crate::plan::{Request, request_for};
use crate::workloads::NodeRecord;

/// What has been read from the cluster, so that a node can be looked at while that is out of reach.
#[derive(Default)]
pub struct Requests {
    contents: RefCell<Contents>,
    node: RefCell<Option<NodeRecord>>,
}

impl Requests {
    pub async fn of(&self, spec: &NodeConfigStateSpec, probe: &impl Probe) -> Result<Request, Failure> {
        let mut request = request_for(spec)?;
        if !spec.kubelet.computed.is_empty() {
            let node = probe.node_alone().await.or_else(|fault| self.node.borrow().clone().ok_or(fault));
            let node = node.map_err(|fault| Failure::Inconclusive(format!("the Node cannot be read: {fault}")))?;
            request = request.computed_for(self.node.borrow_mut().insert(node)).map_err(Failure::NotComputed)?;
        }
        let named = || spec.files.iter().filter_map(|file| Some((file, file.digest.as_ref()?)));
        self.contents.borrow_mut().retain(|known, _| named().any(|(_, digest)| digest == known));
        for (file, digest) in named().filter(|(_, digest)| !self.contents.borrow().contains_key(*digest)) {
            let found = probe.content(spec.files_namespace.as_deref().unwrap_or_default(), digest).await;
            let unread = |fault| Failure::Inconclusive(format!("{}: its content cannot be read: {fault}", file.name()));
            let gone = || refusal!("the controller no longer has its content; edit the NodeConfig").about(file.name());
            self.contents.borrow_mut().insert(digest.clone(), found.map_err(unread)?.ok_or_else(gone)?);
        }
        Ok(request.with_contents(&self.contents.borrow()))
    }
}
