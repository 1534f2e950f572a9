//! The real agent on a simulated node, one release at a time.

use std::cell::RefCell;

use super::worker::{StatusSink, Worker};
use crate::api::state::{NodeConfigState, NodeConfigStateSpec, NodeConfigStateStatus};
use crate::fleet::inventory::Inventory;
use crate::testing::simulated::Simulated;

impl StatusSink for &RefCell<Vec<NodeConfigStateStatus>> {
    async fn put(&self, _: &NodeConfigState, status: &NodeConfigStateStatus) -> Result<(), String> {
        self.borrow_mut().push(status.clone());
        Ok(())
    }
}

/// Every status that an agent writes which is released with `spec`, and then looks again.
pub async fn release(host: &Simulated, spec: &NodeConfigStateSpec, only_observes: bool) -> Vec<NodeConfigStateStatus> {
    let written = RefCell::new(Vec::new());
    let mut worker = Worker::new(host.node(), &written).only_observing(only_observes);
    worker.follow(Some(NodeConfigState::new("n1", NodeConfigStateSpec { release: 1, ..spec.clone() })));
    worker.step().await;
    worker.step().await;
    written.take()
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_was_still_starting_is_asked_again() {
    let (host, written) = (Simulated::new(), RefCell::new(Vec::new()));
    let mut worker = Worker::new(host.node(), &written);
    worker.follow(Some(NodeConfigState::new("n1", NodeConfigStateSpec::default())));
    for is_silent in [true, true, false, false] {
        host.is_silent.set(is_silent);
        worker.step().await;
        tokio::time::advance(std::time::Duration::from_secs(601)).await;
    }
    let has_configz =
        |status: &NodeConfigStateStatus| Inventory::parse(&status.inventory).unwrap().seen().configz.is_some();
    assert_eq!(written.borrow().iter().map(has_configz).collect::<Vec<_>>(), [false, true]);
}
