//! Lets a device choose its kernels for a model. Only a GPU has a choice.

use std::sync::Arc;

use serde::Serialize;

use super::Device;
use crate::{Result, plan::Graph};

#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(crate) struct Tune<'a> {
    /// They have been optimised.
    pub graphs: Vec<&'a Graph>,
    pub effort: Effort,
    /// The threads of the CPU back end, if that should be taken where it beats an integrated GPU.
    #[cfg_attr(tokmill_without_cpu, allow(dead_code))]
    pub rival_threads: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Keeps earlier choices, and spends a short time on those that are missing.
    Load,
    /// Checks and times every variant again.
    Thorough,
}

/// What tuning found on a device.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tuned {
    /// The device's name.
    pub device: String,
    /// Bytes read and written a second, in a copy between two of its buffers.
    pub copy_bytes_per_second: Option<f64>,
    /// Each variant that was tried.
    pub timings: Vec<Timing>,
}

/// One variant of one kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// Such as `Q4_0 mat-vec`.
    pub kernel: String,
    /// Such as `int8, large`.
    pub variant: String,
    /// Whether it is the one that runs.
    pub chosen: bool,
    /// Why it failed its check, if it did.
    pub fault: Option<String>,
    /// The mean time of one of the model's ops, with the quantisation of its input.
    pub seconds: Option<f64>,
    /// The bytes of weights, or of keys and values, that such an op reads.
    pub bytes: u64,
}

/// The same device with the kernels that it has chosen. No weights have been uploaded yet.
pub(crate) async fn tune(device: Arc<dyn Device>, request: &Tune<'_>) -> Result<(Arc<dyn Device>, Tuned)> {
    #[cfg(not(target_family = "wasm"))]
    if let Some(split) = device.as_split() {
        return split.tune(request).await;
    }
    tune_plain(device, request).await
}

/// The same, for a device that is not split.
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(unused_variables))]
pub(super) async fn tune_plain(device: Arc<dyn Device>, request: &Tune<'_>) -> Result<(Arc<dyn Device>, Tuned)> {
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    if let Some(gpu) = device.as_gpu() {
        return super::gpu::tuning::tune(gpu, request).await;
    }
    let tuned = Tuned { device: device.capabilities().name.clone(), ..Tuned::default() };
    Ok((device, tuned))
}
