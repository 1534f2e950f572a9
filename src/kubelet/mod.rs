//! What a kubelet makes of its command line and config files. Pure: no I/O and no clock.

pub mod config_edit;
pub mod config_file;
pub mod container;
pub mod defaults;
pub mod drop_ins;
#[allow(dead_code, reason = "upgrade-check is to call it")]
pub mod dropped_flags;
pub mod effective;
pub mod effects;
pub mod evidence;
pub mod exit_reason;
pub mod fields;
pub mod flags;
pub mod index;
pub mod key;
pub mod launch;
mod list_edit;
#[allow(dead_code, reason = "upgrade-check is to call it")]
pub mod moved_defaults;
pub mod process;
pub mod providers;
#[allow(dead_code, reason = "upgrade-check is to call it")]
pub mod requirements;
pub mod runtime;
pub mod secrets;
pub mod settings;
pub mod tables;
pub mod trial;
pub mod values;
pub mod version;
pub mod view;
