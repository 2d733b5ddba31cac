//! Sequence state on a card.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Stream};

use super::{Cuda, convert, executor::CudaExecutor};
use crate::{
    Result,
    backend::{
        Executor, Section, StateShape, StateStore,
        gpu::state::{StateBuffers, no_room_for_context},
    },
    wait::BoxFuture,
};

pub(super) struct CudaState {
    pub cuda: Arc<Cuda>,
    pub buffers: StateBuffers<Arc<Buffer>>,
    /// All work on this state goes through it, and so runs in order.
    pub stream: Stream,
}

impl CudaState {
    pub fn new(cuda: Arc<Cuda>, shape: StateShape) -> Result<Self> {
        let tokens = shape.context;
        let buffers = StateBuffers::new(&*cuda.context, shape).map_err(|error| no_room_for_context(error, tokens))?;
        let stream = Stream::new(&cuda.context.card).map_err(convert)?;
        Ok(Self { cuda, buffers, stream })
    }
}

impl StateStore for CudaState {
    fn shape(&self) -> &StateShape {
        &self.buffers.shape
    }

    fn read(&self, section: Section) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let place = self.buffers.locate(section);
            let stored = self.stream.read(place.buffer, &place.ranges).map_err(convert)?;
            Ok(self.buffers.to_neutral(section, stored))
        })
    }

    fn write<'a>(&'a self, section: Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let stored = self.buffers.to_stored(section, bytes);
            let place = self.buffers.locate(section);
            self.stream.wait().map_err(convert)?;
            for (offset, bytes) in place.writes(&stored) {
                place.buffer.write(offset, bytes).map_err(convert)?;
            }
            Ok(())
        })
    }

    fn executor(self: Arc<Self>) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(CudaExecutor::new(self)?) as Box<dyn Executor>) })
    }
}
