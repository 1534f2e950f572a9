//! What nodeconfig asks of Windows' Service Control Manager.

use std::io;

use crate::refusal::{Refusal, refusal};
use crate::windows::registry::{ACCOUNT, AUTOMATIC, Data, IMAGE_PATH, LOCAL_SYSTEM, START};

/// In milliseconds: how soon a service of ours is started again after it dies.
pub const RESTART_DELAY: u32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// By request, as far as its exit code tells.
    Stopped,
    /// Its process has gone without that.
    Dead,
    /// Starting or stopping.
    Pending(u32),
    Running(u32),
    /// NSSM is so while it waits to start a program that keeps dying.
    Paused(u32),
}

/// Each call returns at once, without waiting for the service. The numbers in a `State` are process ids.
pub trait ServiceManager {
    /// `None` if there is no such service.
    fn state(&self, service: &str) -> io::Result<Option<State>>;

    /// A value of its registry key, named as in `registry`.
    fn value(&self, service: &str, name: &str) -> io::Result<Option<Data>>;

    /// Changes that one value, and nothing else about the service.
    fn set_value(&self, service: &str, name: &str, data: &Data) -> io::Result<()>;

    /// As `new_service` describes it. It is started again when it dies.
    fn create(&self, service: &str, command_line: &str) -> io::Result<()>;

    fn delete(&self, service: &str) -> io::Result<()>;

    /// False if its process ended at once.
    fn start(&self, service: &str) -> io::Result<bool>;

    fn stop(&self, service: &str) -> io::Result<()>;

    /// The active services that need it, directly or not, in the order to stop them.
    fn dependents(&self, service: &str) -> io::Result<Vec<String>>;

    fn is_alive(&self, pid: u32) -> bool;

    fn terminate(&self, pid: u32);
}

pub fn new_service(command_line: &str) -> [(&'static str, Data); 5] {
    const OWN_PROCESS: u32 = 0x10;
    [
        ("Type", Data::Number(OWN_PROCESS)),
        (START, Data::Number(AUTOMATIC)),
        ("ErrorControl", Data::Number(1)),
        (IMAGE_PATH, Data::Text(command_line.to_owned())),
        (ACCOUNT, Data::Text(LOCAL_SYSTEM.to_owned())),
    ]
}

pub fn failed(verb: &'static str, service: &str) -> impl Fn(io::Error) -> Refusal {
    move |error| refusal!("Windows cannot {verb} the service {service}: {error}; see its System event log")
}
