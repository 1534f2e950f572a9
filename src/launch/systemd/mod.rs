//! Units, read and edited by systemd's own rules.

mod command;
pub mod conf_files;
pub mod edit;
mod env_file;
mod host_steps;
mod service;
mod specifiers;
mod supervisor;
pub mod sysctl;
mod unit_file;
pub mod words;

pub use self::command::{Command, Spot};
pub use self::env_file::is_variable_name;
pub use self::service::{UNIT_DIRECTORIES, stop_ends_children};
use crate::files::Files;

pub struct Systemd;

/// The `ID` in os-release, which is an environment file.
pub fn os_id(files: &dyn Files) -> Option<String> {
    ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(|path| {
        let mut assignments = env_file::parse(&files.read_text(path).ok()??, false).into_iter();
        assignments.rfind(|assignment| assignment.name == "ID").map(|assignment| assignment.value)
    })
}
