//! Why nodeconfig cannot go on. Each message names the thing, the cause and the next step.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The settings or the node's files rule it out, and will until one of them changes.
    #[error("{0}")]
    Refused(String),
    /// The node's disk, service manager or network has failed, which says nothing against the settings.
    #[error("{0}")]
    Io(String),
    /// An error about the setting of this name.
    #[error("{0}: {1}")]
    About(String, Box<Error>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn about(self, setting: impl Into<String>) -> Self {
        Self::About(setting.into(), Box::new(self))
    }

    /// Without the name of the setting.
    pub fn cause(&self) -> &Self {
        if let Self::About(_, cause) = self { cause.cause() } else { self }
    }
}

macro_rules! refusal {
    ($($format:tt)*) => { $crate::error::Error::Refused(format!($($format)*)) };
}

macro_rules! refuse {
    ($($format:tt)*) => { return Err($crate::error::Error::Refused(format!($($format)*))) };
}

macro_rules! io_error {
    ($($format:tt)*) => { $crate::error::Error::Io(format!($($format)*)) };
}

pub(crate) use {io_error, refusal, refuse};
