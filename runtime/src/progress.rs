//! The progress of a load, as its caller is told of it.

/// How far a load has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: Stage,
    /// How much of this stage is done: bytes, or for [`Stage::Compile`] kinds of step.
    pub done: u64,
    /// How much there is in all.
    pub total: u64,
}

/// A part of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching files from the hub.
    Download,
    /// Bringing weights onto the device.
    Upload,
    /// Compiling kernels for a GPU, where that is done ahead of the first reply.
    Compile,
}
