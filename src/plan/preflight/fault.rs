//! What is wrong with one value, and the small checks that many values share.

use std::fmt;

use crate::text::did_you_mean;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The kubelet exits on it.
    Fatal(String),
    /// The kubelet starts with it, and ignores it or does harm. Says which, and what to do.
    Harmful(String),
}

pub type Checked = Result<(), Fault>;

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Fatal(cause)
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self::Fatal(cause.to_owned())
    }
}

impl Fault {
    /// For where the kubelet does not check what was checked here. `harm` is what comes of it instead.
    pub fn unchecked(self, harm: &str) -> Self {
        let (Self::Fatal(cause) | Self::Harmful(cause)) = self;
        Self::Harmful(format!("{harm}: {cause}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fatal(cause) => f.write_str(cause),
            Self::Harmful(harm) => write!(f, "the kubelet would start, but {harm}"),
        }
    }
}

pub fn require<F: Into<Fault>>(holds: bool, fault: impl FnOnce() -> F) -> Checked {
    if holds { Ok(()) } else { Err(fault().into()) }
}

/// Whether `name` is among `names`, which are separated by spaces.
pub fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub fn one_of(choices: &str, text: &str) -> Checked {
    let all = || choices.split_whitespace();
    require(lists(choices, text), || {
        format!("{text:?} is not one of {}{}", all().collect::<Vec<_>>().join(", "), did_you_mean(text, all()))
    })
}
