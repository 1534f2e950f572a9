//! Windows services, on a `ServiceManager` of which the tests have a fake.

pub mod control;
pub mod disk;
pub mod manager;
#[cfg(test)]
mod tests;
