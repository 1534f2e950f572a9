//! The two custom resources, their schemas, their validation and their conditions.

pub mod checks;
pub mod conditions;
pub mod contents;
pub mod crds;
pub mod file;
pub mod history;
pub mod manifest;
pub mod node_config;
pub mod nulls;
pub mod paths;
pub mod rollout;
pub mod selector;
pub mod service;
mod shape;
pub mod state;
pub mod validate;
pub mod versions;
pub mod window;
