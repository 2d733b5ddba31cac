//! The wgpu back end: the WGSL kernels, on Vulkan, Metal, DX12 or WebGPU. With hand-written MSL for the kernels
//! that take the time, it is the Metal back end.

mod adapter;
mod context;
mod executor;
mod program;
#[cfg(test)]
pub(super) mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub(super) use adapter::Request;
use context::Context;
use tokmill_shaders::Variant;

use super::{
    Backend, Capabilities, Device, Executor,
    gpu::{
        self,
        check::{Choice, Host},
        memory::{Allocator, Weights},
    },
};
use crate::{Result, plan::Graph, source::BoxFuture, weights::Stack};

/// Uploads are staged in host memory until they are submitted.
const STAGING_BYTES: u64 = 64 << 20;

pub(super) struct Gpu {
    context: Arc<Context>,
    capabilities: Capabilities,
    weights: Weights<wgpu::Buffer>,
    choice: Choice,
    weight_bytes: u64,
    uploaded: AtomicU64,
}

pub(super) async fn open(request: Request, stacks: &[Stack]) -> Result<Arc<Gpu>> {
    Gpu::new(Context::new(request.open().await?).into(), stacks, Choice::Checked).await
}

/// Runs on a device that the app has opened, and goes on using.
#[cfg(not(target_family = "wasm"))]
pub(crate) async fn borrow(device: wgpu::Device, queue: wgpu::Queue, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    Ok(Gpu::new(Context::new(adapter::Opened::borrowed(device, queue)?).into(), stacks, Choice::Checked).await?)
}

impl Gpu {
    async fn new(context: Arc<Context>, stacks: &[Stack], choice: Choice) -> Result<Arc<Self>> {
        let weights = context.guarded(|| Weights::new(&*context, stacks)).await;
        let weights = weights.map_err(|error| gpu::no_room_for_weights(error, stacks, &context.name))?;
        let backend = if context.dialect.is_some() { Backend::Metal } else { Backend::Wgpu };
        let weight_bytes = stacks.iter().map(Stack::bytes).sum();
        let capabilities = gpu::capabilities(backend, &context.name, context.max_binding());
        Ok(Arc::new(Self { context, capabilities, weights, choice, weight_bytes, uploaded: 0.into() }))
    }
}

impl Device for Gpu {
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
            // A browser reports a loss by itself.
            if before + bands.len() as u64 == self.weight_bytes && !cfg!(target_family = "wasm") {
                context.confirm().await
            } else if before % STAGING_BYTES + bands.len() as u64 >= STAGING_BYTES {
                context.flush().await
            } else {
                context.check()
            }
        })
    }

    fn executor(
        self: Arc<Self>,
        graph: &Graph,
        slots: usize,
        banks: usize,
    ) -> BoxFuture<'_, Result<Box<dyn Executor>>> {
        Box::pin(async move {
            Ok(Box::new(executor::GpuExecutor::new(self, graph, slots, banks).await?) as Box<dyn Executor>)
        })
    }
}

impl Host for Gpu {
    fn identity(&self) -> &str {
        &self.context.identity
    }

    fn source(&self, variant: &Variant) -> String {
        variant.metal()
    }

    fn sibling<'a>(&'a self, stacks: &'a [Stack], choice: Choice) -> BoxFuture<'a, Result<Arc<dyn Device>>> {
        Box::pin(async move { Ok(Self::new(self.context.clone(), stacks, choice).await? as Arc<dyn Device>) })
    }
}
