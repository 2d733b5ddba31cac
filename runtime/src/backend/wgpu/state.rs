//! Sequence state in wgpu's buffers.

use std::sync::Arc;

use super::{WgpuDevice, executor::WgpuExecutor};
use crate::{
    Result,
    backend::{
        Executor, Section, StateShape, StateStore,
        gpu::state::{StateBuffers, no_room_for_context},
    },
    wait::BoxFuture,
};

pub(super) struct WgpuState {
    pub gpu: Arc<WgpuDevice>,
    pub buffers: StateBuffers<wgpu::Buffer>,
}

impl WgpuState {
    pub async fn new(gpu: Arc<WgpuDevice>, shape: StateShape) -> Result<Self> {
        let tokens = shape.context;
        let buffers = gpu.context.guarded(|| StateBuffers::new(&*gpu.context, shape)).await;
        Ok(Self { buffers: buffers.map_err(|error| no_room_for_context(error, tokens))?, gpu })
    }
}

/// A browser would free the buffers only when its garbage collector comes by.
#[cfg(target_family = "wasm")]
impl Drop for WgpuState {
    fn drop(&mut self) {
        for buffer in self.buffers.caches.iter().chain(&self.buffers.banks) {
            buffer.destroy();
        }
    }
}

impl StateStore for WgpuState {
    fn shape(&self) -> &StateShape {
        &self.buffers.shape
    }

    fn read(&self, section: Section) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let stored = self.gpu.context.flush_and_read(Some(self.buffers.locate(section))).await?;
            Ok(self.buffers.to_neutral(section, stored))
        })
    }

    fn write<'a>(&'a self, section: Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let context = &self.gpu.context;
            let stored = self.buffers.to_stored(section, bytes);
            let place = self.buffers.locate(section);
            context.without_panic(|| {
                for (offset, bytes) in place.writes(&stored) {
                    context.queue.write_buffer(place.buffer, offset as u64, bytes);
                }
                Ok(())
            })?;
            context.flush().await
        })
    }

    fn executor(self: Arc<Self>) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(WgpuExecutor::new(self).await?) as Box<dyn Executor>) })
    }
}
