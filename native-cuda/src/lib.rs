//! An NVIDIA card, the compiler for it, and the kernels as CUDA C.
//!
//! The driver and NVRTC are loaded at run time, so a binary needs no toolkit to build and neither of them to start.

mod card;
mod memory;
mod nvrtc;
mod print;
mod source;
mod stream;

pub use card::Card;
pub use memory::{Buffer, Pinned};
pub use nvrtc::Compiler;
pub use source::{FEATURES, Source};
pub use stream::{Call, Event, Graph, Kernel, Stream};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is no driver or no card, or one is too old.
    #[error("{0}")]
    NoCard(String),
    /// No NVRTC suits the card and its driver.
    #[error("{0}")]
    NoCompiler(String),
    /// A kernel cannot be printed or compiled.
    #[error("{0}")]
    Kernel(String),
    /// An allocation failed. The text, which may be empty, says by how much.
    #[error("the GPU is out of memory{0}")]
    OutOfMemory(String),
    /// Any other call failed.
    #[error("{0}")]
    Driver(String),
}
