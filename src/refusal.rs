//! The error for anything that stops nodeconfig before it has changed a node.

/// Names the thing, the cause and the next step. It becomes a `Refused` condition or exit code 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

macro_rules! refusal {
    ($($format:tt)*) => { $crate::refusal::Refusal(format!($($format)*)) };
}

macro_rules! refuse {
    ($($format:tt)*) => { return Err($crate::refusal::Refusal(format!($($format)*))) };
}

pub(crate) use {refusal, refuse};
