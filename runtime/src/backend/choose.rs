//! Which back ends there are, and which one a model gets.

use std::{fmt, num::NonZero, sync::Arc};

use super::{Device, cpu};
use crate::{Result, error::error, weights::Stack};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The first of the others, in this order, that has hardware here and on which the model loads.
    #[default]
    Auto,
    /// Native kernels on an NVIDIA card of compute capability 7.5 or more. It needs the driver and NVRTC.
    Cuda,
    /// Native kernels on an Apple GPU, from the M1 and A14 on.
    Metal,
    /// WGSL kernels on Vulkan, Metal, DX12 or WebGPU. It takes a software adapter if there is no other.
    Wgpu,
    /// Threads and SIMD.
    Cpu,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Backend {
    /// What [`Self::Auto`] tries, in order.
    pub(crate) const PREFERRED: [Self; 4] = [Self::Cuda, Self::Metal, Self::Wgpu, Self::Cpu];
}

/// A back end, as this machine has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Never [`Backend::Auto`].
    pub backend: Backend,
    /// A description of the device that it would use, or why it is unavailable.
    pub device: Result<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeviceOptions {
    pub threads: Option<NonZero<usize>>,
    /// The user named no back end. A GPU that is emulated on the CPU is then refused, since the CPU back end is faster.
    #[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
    pub automatic: bool,
}

/// Each back end, in the order that [`Backend::Auto`] tries them.
pub async fn devices() -> Vec<DeviceInfo> {
    let mut devices = Vec::new();
    for backend in Backend::PREFERRED {
        let device = open(backend, DeviceOptions::default(), &[]).await;
        devices.push(DeviceInfo { backend, device: device.map(|device| device.capabilities().name.clone()) });
    }
    devices
}

/// Opens a device and reserves all of `stacks`, so that a model that does not fit fails before any upload.
pub(crate) async fn open(backend: Backend, options: DeviceOptions, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    match backend {
        Backend::Cpu if cfg!(not(tokmill_without_cpu)) => cpu::Isa::chosen()?.open(options.threads, stacks),
        #[cfg(feature = "cuda")]
        Backend::Cuda => Ok(super::cuda::open(options.automatic, stacks)?),
        #[cfg(feature = "wgpu")]
        Backend::Metal | Backend::Wgpu => {
            let request = super::wgpu::Request::new(options.automatic, backend == Backend::Metal)?;
            Ok(super::wgpu::open(request, stacks).await?)
        }
        _ => Err(error!(Unavailable, "this build of tokmill has no {backend} back end")),
    }
}

/// Whether a kernel that fails is an error. In tests, another variant or another back end must not hide it.
pub(crate) fn is_strict() -> bool {
    cfg!(test) || std::env::var_os("TOKMILL_STRICT").is_some_and(|value| value == "1")
}
