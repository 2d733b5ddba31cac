//! Sequence state on a card.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Stream};

use super::{Cuda, convert, executor::CudaExecutor};
use crate::{
    Result,
    backend::{
        ByPiece, Executor, Piece, Section, StateShape, StateStore,
        gpu::state::{GpuState, GrowthRound},
    },
    wait::BoxFuture,
};

pub(super) struct CudaState {
    pub cuda: Arc<Cuda>,
    pub state: GpuState<Arc<Buffer>>,
    /// All work on this state goes through it, and so runs in order.
    pub stream: Stream,
}

impl CudaState {
    pub fn new(cuda: Arc<Cuda>, shape: StateShape) -> Result<Self> {
        let state = GpuState::new(&*cuda.context, shape)?;
        let stream = Stream::new(&cuda.context.card).map_err(convert)?;
        Ok(Self { cuda, state, stream })
    }

    fn grow_by(&self, round: &GrowthRound) -> Result<()> {
        let larger = round.allocate(&*self.cuda.context)?;
        let copy =
            |old: &Arc<Buffer>, new: &Arc<Buffer>, bytes| self.stream.copy(old, 0..bytes, new, 0).map_err(convert);
        let left_over = self.state.lock().replace(round, larger, copy)?;
        self.stream.wait().map_err(convert)?;
        for buffer in left_over {
            // SAFETY: the store no longer has it, and a program that was bound to it is bound again before it starts.
            unsafe { buffer.free() };
        }
        Ok(())
    }
}

impl StateStore for CudaState {
    fn shape(&self) -> &StateShape {
        &self.state.shape
    }

    fn counts(&self) -> ByPiece<usize> {
        self.state.lock().counts()
    }

    fn grow(&self, piece: Piece, count: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let context = &*self.cuda.context;
            let growth = self.state.plan_growth(context, &context.profile, piece, count)?;
            growth.rounds.iter().try_for_each(|round| self.grow_by(round))
        })
    }

    fn copy(&self, piece: Piece, from: u32, to: u32) -> Result<()> {
        let buffers = self.state.lock();
        if self.state.shape.check_copy(piece, from, to, buffers.counts())? {
            for (buffer, source, target) in buffers.copies(piece, from, to) {
                self.stream.copy(buffer, source, buffer, target).map_err(convert)?;
            }
        }
        Ok(())
    }

    fn read<'a>(&'a self, section: &'a Section) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            self.state.check(section, None)?;
            let stored = {
                let buffers = self.state.lock();
                let place = buffers.locate(section);
                self.stream.read(place.buffer, &place.ranges).map_err(convert)?
            };
            Ok(self.state.to_neutral(section, &stored))
        })
    }

    fn write<'a>(&'a self, section: &'a Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.state.check(section, Some(bytes))?;
            let stored = self.state.to_stored(section, bytes);
            let buffers = self.state.lock();
            let place = buffers.locate(section);
            self.stream.wait().map_err(convert)?;
            for (offset, bytes) in place.writes(&stored) {
                place.buffer.write(offset, bytes).map_err(convert)?;
            }
            Ok(())
        })
    }

    fn executor(self: Arc<Self>, slots: usize) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(CudaExecutor::new(self, slots)?) as Box<dyn Executor>) })
    }
}
