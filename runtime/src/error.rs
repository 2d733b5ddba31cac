//! The library's one error type.

use std::{
    error::Error as StdError,
    fmt::{self, Display},
    io,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a [kind](ErrorKind) for programs and a message that names the cause for people.
///
/// Where an I/O, network or parsing error lies behind it, [`source`](StdError::source) gives that error. The message
/// is complete without it.
#[derive(Clone)]
pub struct Error(Box<Details>);

/// They are boxed, so that a result is hardly larger than its value. Reading a GGUF header makes millions of results.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    overflow: Option<Overflow>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

// The source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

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
    /// An argument is out of range, a schema is faulty, or a prompt [does not fit](Error::is_context_full).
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

/// By how much a prompt [does not fit](Error::overflow).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// What the prompt has. That is an estimate for a text of over 256 KiB, and a lower bound if its images alone are
    /// too many.
    pub tokens: usize,
    /// The most that it may have, which is the context.
    pub limit: usize,
}

impl Error {
    /// An error of the caller's own, for code that builds on tokmill and reports its failures in the same way.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), overflow: None, source: None }))
    }

    /// Sets the error that lies behind this one. The message stays as it is.
    #[must_use]
    pub fn with_source(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether a prompt was refused for having more tokens than the context holds, so that a shorter one may do.
    ///
    /// The kind of such an error is [`ErrorKind::InvalidInput`].
    pub fn is_context_full(&self) -> bool {
        self.0.overflow.is_some()
    }

    /// The tokens of a prompt that [does not fit](Self::is_context_full), and their limit.
    pub fn overflow(&self) -> Option<Overflow> {
        self.0.overflow
    }

    /// A prompt of `length` tokens does not fit in `context`.
    pub(crate) fn context_full(length: usize, context: usize) -> Self {
        let message = format!("the prompt has {length} tokens, but the context holds {context}");
        Self::past_context(message, Overflow { tokens: length, limit: context })
    }

    /// A prompt does not fit in the context, for the reason in `message`.
    pub(crate) fn past_context(message: String, overflow: Overflow) -> Self {
        let mut error = Self::new(ErrorKind::InvalidInput, message);
        error.0.overflow = Some(overflow);
        error
    }

    /// An I/O failure on `subject`, usually a path.
    pub(crate) fn io(subject: impl Display, cause: io::Error) -> Self {
        let kind = if cause.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Io };
        Self::new(kind, format!("{subject}: {cause}")).with_source(cause)
    }

    /// Names the file or step in which the failure happened.
    pub(crate) fn within(mut self, subject: impl Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Details { kind, message, source, .. } = &*self.0;
        formatter.debug_struct("Error").field("kind", kind).field("message", message).field("source", source).finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// Advice names the reader's own options and functions, which on WebAssembly are those of the npm package.
pub(crate) const fn native_or_npm(native: &'static str, npm: &'static str) -> &'static str {
    if cfg!(target_family = "wasm") { npm } else { native }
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
        // Clippy would refuse `if !condition` for a comparison of floats.
        match $condition {
            true => {}
            false => $crate::error::bail!($($error)+),
        }
    };
}

pub(crate) use {bail, ensure, error};
