//! The wgpu back end: the WGSL kernels, on Vulkan, Metal, DX12 or WebGPU. With hand-written MSL for the kernels
//! that take the time, it is the Metal back end.

mod adapter;
mod budget;
mod context;
mod dx12;
mod executor;
mod matrices;
mod pipeline;
mod program;
mod receipt;
mod state;
#[cfg(test)]
pub(super) mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub(super) use adapter::Request;
use context::Context;
use web_time::Instant;
use wgpu::BufferUsages;

use super::{
    Backend, Capabilities, Device, Room, StateShape, StateStore,
    gpu::{
        self, Gpu,
        memory::{Allocator, Weights},
        profile::Profile,
        variants::Choices,
    },
};
use crate::{Result, plan::Graph, wait::BoxFuture, weights::Stack};

/// Uploads are staged in host memory until they are submitted.
const STAGING_BYTES: u64 = 64 << 20;

pub(super) struct WgpuDevice {
    context: Arc<Context>,
    capabilities: Capabilities,
    weights: Arc<Weights<wgpu::Buffer>>,
    choices: Choices,
    weight_bytes: u64,
    uploaded: AtomicU64,
}

pub(super) async fn open(request: Request, stacks: &[Stack]) -> Result<Arc<WgpuDevice>> {
    WgpuDevice::with_defaults(Context::new(request.open().await?), stacks).await
}

/// Runs on a device that the app has opened, and goes on using.
#[cfg(not(target_family = "wasm"))]
pub(crate) async fn borrow(device: wgpu::Device, queue: wgpu::Queue, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    Ok(WgpuDevice::with_defaults(Context::new(adapter::Opened::borrowed(device, queue)?), stacks).await?)
}

impl WgpuDevice {
    async fn with_defaults(context: Context, stacks: &[Stack]) -> Result<Arc<Self>> {
        let choices = Choices::defaults(&context.profile);
        Self::allocate(context.into(), stacks, choices).await
    }

    async fn allocate(context: Arc<Context>, stacks: &[Stack], choices: Choices) -> Result<Arc<Self>> {
        let weights = context.guarded(|| Weights::new(&*context, stacks)).await;
        let weights = weights.map_err(|error| gpu::no_room_for_weights(error, stacks, &context.profile.name))?;
        Ok(Self::new(context, weights.into(), choices))
    }

    fn new(context: Arc<Context>, weights: Arc<Weights<wgpu::Buffer>>, choices: Choices) -> Arc<Self> {
        let backend = if context.profile.dialect.is_some() { Backend::Metal } else { Backend::Wgpu };
        let weight_bytes = weights.stacks.iter().map(Stack::bytes).sum();
        let capabilities = gpu::capabilities(backend, &choices, context.max_binding());
        Arc::new(Self { context, capabilities, weights, choices, weight_bytes, uploaded: 0.into() })
    }
}

impl Device for WgpuDevice {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn upload<'a>(&'a self, stack: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let context = &self.context;
            let before = self.uploaded.fetch_add(bands.len() as u64, Relaxed);
            context.without_panic(|| {
                for (buffer, offset, bytes) in self.weights.destinations(stack, first_band, bands) {
                    context.queue.write_buffer(buffer, offset as u64, bytes);
                }
                Ok(())
            })?;
            let is_last = before + bands.len() as u64 == self.weight_bytes;
            let is_staging_full = before % STAGING_BYTES + bands.len() as u64 >= STAGING_BYTES;
            if is_last || is_staging_full { context.flush().await } else { context.check() }
        })
    }

    fn as_gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn rooms(&self, graphs: &[&Graph]) -> Vec<Room> {
        vec![gpu::state::room(&*self.context, &self.context.profile, graphs)]
    }

    fn allocate_state(self: Arc<Self>, graph: &Graph) -> BoxFuture<'static, Result<Arc<dyn StateStore>>> {
        let shape = StateShape::of(graph);
        Box::pin(async move { Ok(Arc::new(state::WgpuState::new(self, shape).await?) as Arc<dyn StateStore>) })
    }

    fn check_room(&self, bytes: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let buffers = self.context.all_or_none(|| self.context.trial_buffers(bytes)).await?;
            self.context.free(buffers).await
        })
    }
}

impl Gpu for WgpuDevice {
    fn profile(&self) -> &Profile {
        &self.context.profile
    }

    fn with_choices(&self, choices: Choices) -> Arc<dyn Device> {
        Self::new(self.context.clone(), self.weights.clone(), choices)
    }

    fn with_stacks<'a>(&'a self, stacks: &'a [Stack], choices: Choices) -> BoxFuture<'a, Result<Arc<dyn Device>>> {
        Box::pin(async move { Ok(Self::allocate(self.context.clone(), stacks, choices).await? as Arc<dyn Device>) })
    }

    fn time_copies(&self, bytes: u64, times: u32) -> BoxFuture<'_, Result<Duration>> {
        Box::pin(async move {
            let context = &self.context;
            let make = || {
                context.afford(2 * bytes)?;
                let from = context.buffer("a copy", bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
                context.queue.write_buffer(&from, 0, &gpu::noise(bytes));
                Ok([from, context.buffer("a copy", bytes, BufferUsages::COPY_DST)?])
            };
            let [from, to] = context.guarded(make).await?;
            context.flush().await?;
            let start = Instant::now();
            context.without_panic(|| {
                let mut encoder = context.device.create_command_encoder(&Default::default());
                for _ in 0..times {
                    encoder.copy_buffer_to_buffer(&from, 0, &to, 0, bytes);
                }
                Ok(context.submit(encoder))
            })?;
            context.flush().await?;
            Ok(start.elapsed())
        })
    }
}
