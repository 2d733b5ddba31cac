//! Errors and panics, as a code and a message.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use tokmill::ErrorKind;

/// How a call went. Later releases may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    TOKMILL_OK = 0,
    /// A null pointer, bad UTF-8, a faulty option, schema or image, or a prompt that does not fit.
    TOKMILL_INVALID_INPUT = 1,
    /// A file, folder or hub model does not exist.
    TOKMILL_NOT_FOUND = 2,
    /// Reading or writing a local file failed.
    TOKMILL_IO = 3,
    /// The hub could not be reached, or refused a request.
    TOKMILL_DOWNLOAD = 4,
    /// A model's files are damaged.
    TOKMILL_INVALID_MODEL = 5,
    /// A model needs something that tokmill does not implement.
    TOKMILL_UNSUPPORTED = 6,
    /// The chat template is missing or faulty, or refused the conversation.
    TOKMILL_TEMPLATE = 7,
    /// This machine does not have the back end.
    TOKMILL_UNAVAILABLE = 8,
    /// The back end failed while running.
    TOKMILL_DEVICE = 9,
    /// The model or its context does not fit.
    TOKMILL_OUT_OF_MEMORY = 10,
    /// The progress callback ended a load.
    TOKMILL_CANCELLED = 11,
    /// The chat is in another call.
    TOKMILL_BUSY = 12,
    /// A bug in tokmill. A chat that it happens to can only be freed.
    TOKMILL_INTERNAL = 13,
    /// The handle, or the GPU, belongs to the process that this one was forked from.
    TOKMILL_FORKED = 14,
}

/// What a call that fails returns, and what `tokmill_last_error` then says.
pub struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<tokmill::Error> for Failure {
    fn from(error: tokmill::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => Status::TOKMILL_INVALID_INPUT,
            ErrorKind::NotFound => Status::TOKMILL_NOT_FOUND,
            ErrorKind::Io => Status::TOKMILL_IO,
            ErrorKind::Download => Status::TOKMILL_DOWNLOAD,
            ErrorKind::InvalidModel => Status::TOKMILL_INVALID_MODEL,
            ErrorKind::Unsupported => Status::TOKMILL_UNSUPPORTED,
            ErrorKind::Template => Status::TOKMILL_TEMPLATE,
            ErrorKind::Unavailable => Status::TOKMILL_UNAVAILABLE,
            ErrorKind::Device => Status::TOKMILL_DEVICE,
            ErrorKind::OutOfMemory => Status::TOKMILL_OUT_OF_MEMORY,
            ErrorKind::Cancelled => Status::TOKMILL_CANCELLED,
            _ => Status::TOKMILL_INTERNAL,
        };
        Self::new(status, error.to_string())
    }
}

impl From<tokmill_protocols::Error> for Failure {
    fn from(error: tokmill_protocols::Error) -> Self {
        tokmill::Error::from(error).into()
    }
}

pub fn invalid(message: String) -> Failure {
    Failure::new(Status::TOKMILL_INVALID_INPUT, message)
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A NUL would end the string early, so it is replaced.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The body of every call that can fail or panic.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(Status::TOKMILL_INTERNAL, format!("a bug in tokmill: {}", message.unwrap_or("a panic"))))
    });
    let Err(Failure { status, message }) = outcome else { return Status::TOKMILL_OK };
    // A thread that is ending has already lost its thread-local storage.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// The message of this thread's last failure, or "". It lasts until the thread's next one.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
