//! Sequence state in wgpu's buffers.

use std::sync::Arc;

use wgpu::{Buffer, CommandEncoder};

use super::{WgpuDevice, executor::WgpuExecutor, receipt::Counter};
use crate::{
    Result,
    backend::{
        ByPiece, Device, Executor, Piece, Section, StateShape, StateStore,
        gpu::{
            memory::Allocator,
            state::{GpuState, GrowthRound},
        },
    },
    wait::BoxFuture,
};

pub(super) struct WgpuState {
    pub gpu: Arc<WgpuDevice>,
    pub state: GpuState<Buffer>,
    /// WebGPU copies only from one buffer to another, so a page goes by way of this.
    page_in_transit: Buffer,
    /// It counts the copies of pages, which no one waits for. The next step's receipt shows whether they ran.
    pub counter: Counter,
}

impl WgpuState {
    pub async fn new(gpu: Arc<WgpuDevice>, shape: StateShape) -> Result<Self> {
        let context = &*gpu.context;
        let state = context.guarded(|| GpuState::new(context, shape)).await?;
        let page_in_transit = context.guarded(|| context.zeros("a page", state.largest_page_bytes() as u64)).await?;
        let counter = context.guarded(|| Counter::new(context)).await?;
        Ok(Self { gpu, state, page_in_transit, counter })
    }

    async fn grow_by(&self, round: &GrowthRound) -> Result<()> {
        let context = &*self.gpu.context;
        let larger = context.all_or_none(|| round.allocate(context)).await?;
        let mut left_over = Vec::new();
        let replace = |encoder: &mut CommandEncoder, _: &Buffer| {
            let mut buffers = self.state.lock();
            left_over = buffers.replace(round, larger, |old, new, bytes| {
                encoder.copy_buffer_to_buffer(old, 0, new, 0, bytes as u64);
                Ok(())
            })?;
            Ok(buffers)
        };
        context.transfer(0, replace).await?;
        context.free(left_over).await
    }
}

/// A browser would free the buffers only when its garbage collector comes by.
#[cfg(target_family = "wasm")]
impl Drop for WgpuState {
    fn drop(&mut self) {
        self.state.lock().all().for_each(Buffer::destroy);
    }
}

impl StateStore for WgpuState {
    fn shape(&self) -> &StateShape {
        &self.state.shape
    }

    fn counts(&self) -> ByPiece<usize> {
        self.state.lock().counts()
    }

    fn grow(&self, piece: Piece, count: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let context = &*self.gpu.context;
            let growth = self.state.plan_growth(context, &context.profile, piece, count)?;
            // A round is never undone, so a later one that was refused would leave the earlier ones' memory of no use.
            if growth.rounds.len() > 1 && context.free_bytes().is_none() {
                self.gpu.check_room(growth.peak_bytes).await?;
            }
            for round in &growth.rounds {
                self.grow_by(round).await?;
            }
            Ok(())
        })
    }

    fn copy(&self, piece: Piece, from: u32, to: u32) -> Result<()> {
        let context = &*self.gpu.context;
        let buffers = self.state.lock();
        if !self.state.shape.check_copy(piece, from, to, buffers.counts())? {
            return Ok(());
        }
        context.without_panic(|| {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            for (buffer, source, target) in buffers.copies(piece, from, to) {
                let bytes = source.len() as u64;
                encoder.copy_buffer_to_buffer(buffer, source.start as u64, &self.page_in_transit, 0, bytes);
                encoder.copy_buffer_to_buffer(&self.page_in_transit, 0, buffer, target as u64, bytes);
            }
            self.counter.end_submission(&mut encoder.begin_compute_pass(&Default::default()));
            Ok(context.submit(encoder))
        })?;
        context.check()
    }

    fn read<'a>(&'a self, section: &'a Section) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let bytes = self.state.check(section, None)?;
            let gather = |encoder: &mut CommandEncoder, readback: &Buffer| {
                let buffers = self.state.lock();
                let place = buffers.locate(section);
                let mut offset = 0;
                for range in &place.ranges {
                    encoder.copy_buffer_to_buffer(
                        place.buffer,
                        range.start as u64,
                        readback,
                        offset,
                        range.len() as u64,
                    );
                    offset += range.len() as u64;
                }
                Ok(buffers)
            };
            Ok(self.state.to_neutral(section, &self.gpu.context.transfer(bytes, gather).await?))
        })
    }

    fn write<'a>(&'a self, section: &'a Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let context = &self.gpu.context;
            self.state.check(section, Some(bytes))?;
            let stored = self.state.to_stored(section, bytes);
            let scatter = |_: &mut CommandEncoder, _: &Buffer| {
                let buffers = self.state.lock();
                let place = buffers.locate(section);
                for (offset, bytes) in place.writes(&stored) {
                    context.queue.write_buffer(place.buffer, offset as u64, bytes);
                }
                Ok(buffers)
            };
            context.transfer(0, scatter).await.map(drop)
        })
    }

    fn executor(self: Arc<Self>, slots: usize) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(WgpuExecutor::new(self, slots).await?) as Box<dyn Executor>) })
    }
}
