//! What nodeconfig asks of Windows' Service Control Manager.

use std::io;

use crate::error::{Error, io_error};
use crate::launch::windows::registry::Data;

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

pub fn failed(verb: &'static str, service: &str) -> impl Fn(io::Error) -> Error {
    move |error| io_error!("Windows cannot {verb} the service {service}: {error}; see its System event log")
}
