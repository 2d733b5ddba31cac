//! The kernel catalogue: WGSL for every op, and hand-written kernels for those that take the time.

#[cfg(any(test, target_family = "wasm"))]
mod compact;
mod hand_written;
mod wgsl;

pub use hand_written::{HandWritten, NativeKernel, with_includes};
pub use wgsl::{Error, Features, Matrices, Rendered, WgslKernel, fingerprint};

/// How a kernel uses a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// As a uniform.
    Uniform,
    /// As read-only storage.
    Read,
    /// As writable storage.
    ReadWrite,
}

/// The text of a file, from a list of names and texts.
fn file_named<'a>(name: &str, files: &[(&str, &'a str)]) -> Option<&'a str> {
    let (_, text) = files.iter().find(|(known, _)| *known == name)?;
    Some(text)
}
