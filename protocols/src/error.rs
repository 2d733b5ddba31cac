//! An error that knows which member of the JSON it is about.

use std::fmt::{self, Display};

use serde_json::Value;
use tokmill::ErrorKind;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`tokmill::Error`], with the parameter that it is about. Each of the two converts into the other.
#[derive(Clone, Debug)]
pub struct Error {
    inner: tokmill::Error,
    parameter: Option<String>,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.inner.kind()
    }

    /// The member of the request or of the options that is at fault, if it is a single one.
    pub fn parameter(&self) -> Option<&str> {
        self.parameter.as_deref()
    }

    /// OpenAI's `code` for the error, if it has one.
    pub fn code(&self) -> Option<&'static str> {
        match self.kind() {
            _ if self.inner.is_context_full() => Some("context_length_exceeded"),
            ErrorKind::Unsupported => Some("unsupported_parameter"),
            ErrorKind::OutOfMemory => Some("out_of_memory"),
            _ => None,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        tokmill::Error::new(ErrorKind::InvalidInput, message).into()
    }

    /// The member `name` should have been `expected`, but is `value`, of which only the start is quoted.
    pub(crate) fn mistyped(name: &str, expected: &str, value: &Value) -> Self {
        Self::invalid(format!("{name} must be {expected}, not {:.100}", value.to_string())).about(name)
    }

    pub(crate) fn about(self, parameter: &str) -> Self {
        Self { parameter: Some(parameter.into()), ..self }
    }

    /// Says that the fault lies in this item of the list `name`.
    pub(crate) fn in_item(self, name: &str, index: usize) -> Self {
        Self::from(tokmill::Error::new(self.kind(), format!("{name}[{index}]: {self}"))).about(name)
    }
}

impl From<tokmill::Error> for Error {
    fn from(inner: tokmill::Error) -> Self {
        Self { inner, parameter: None }
    }
}

impl From<Error> for tokmill::Error {
    fn from(error: Error) -> Self {
        error.inner
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner.source()
    }
}
