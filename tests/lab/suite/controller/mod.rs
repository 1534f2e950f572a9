//! The real controller and API server, with no guest: the nodes and their agents are simulated.

pub mod api;
mod drains;
mod leaders;
mod pace;
pub mod simulated;
mod steps;

use crate::cluster::*;

/// The name and the port of each.
const CONTROLLERS: [(&str, u16); 2] = [("first", 8081), ("second", 8082)];

/// A control plane with one controller, and no node.
pub fn control_plane() -> std::sync::MutexGuard<'static, ()> {
    let turn = take_the_lab();
    lab("fresh");
    start(0);
    turn
}

pub fn start(number: usize) {
    let (name, port) = CONTROLLERS[number];
    feed(&["controller", name, &port.to_string(), &std::env::var("NODECONFIG_BINARY").unwrap()], "");
}
