//! The library's one error type.

use std::{fmt::Display, io};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a [kind](ErrorKind) for programs and a message that names the cause for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The option or the limit that it is about, for front ends that report one.
    pub(crate) subject: Option<Box<str>>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, folder or hub model does not exist.
    NotFound,
    /// Reading or writing a local file failed.
    Io,
    /// The hub could not be reached, or refused a request.
    Download,
    /// A model's files are damaged or contradict themselves.
    InvalidModel,
    /// A model is sound, but needs something that tokmill does not implement.
    Unsupported,
    /// An argument is out of range, a schema is faulty, or a prompt does not fit.
    InvalidInput,
    /// The chat template refused the conversation, or is faulty.
    Template,
    /// This machine or this build does not have the back end.
    Unavailable,
    /// The back end failed while running, or gave logits that are not finite.
    Device,
    /// The model does not fit in the device's memory.
    OutOfMemory,
    /// A load was cancelled. A reply that is cancelled ends without an error.
    Cancelled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), subject: None }
    }

    /// An I/O failure on `subject`, usually a path.
    pub(crate) fn io(subject: impl Display, cause: io::Error) -> Self {
        let kind = if cause.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Io };
        Self::new(kind, format!("{subject}: {cause}"))
    }

    /// Names the file or step in which the failure happened.
    pub(crate) fn within(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn about(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// `error!(Kind, "format", …)` makes an [`Error`].
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// `bail!(Kind, "format", …)` returns an [`Error`].
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

/// `ensure!(condition, Kind, "format", …)` returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::bail!($($error)+),
        }
    };
}

pub(crate) use {bail, ensure, error};
