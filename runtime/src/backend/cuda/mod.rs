//! The CUDA back end: hand-written kernels for what takes the time, and the WGSL, printed as CUDA C, for the rest.

mod context;
mod executor;
mod program;
mod state;
#[cfg(test)]
pub(super) mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use context::Context;
use tokmill_cuda::{Buffer, Stream};

use super::{
    Backend, Capabilities, Device, Room, StateShape, StateStore,
    gpu::{
        self, Gpu,
        memory::{Allocator, Weights},
        profile::Profile,
        variants::Choices,
    },
};
use crate::{Error, ErrorKind, Result, plan::Graph, wait::BoxFuture, weights::Stack};

pub(super) struct Cuda {
    context: Arc<Context>,
    capabilities: Capabilities,
    weights: Arc<Weights<Arc<Buffer>>>,
    choices: Choices,
}

/// If `automatic`, nobody will see the error, so a missing compiler is mentioned.
pub(super) fn open(automatic: bool, stacks: &[Stack]) -> Result<Arc<Cuda>> {
    let context = Context::open(automatic)?;
    let choices = Choices::defaults(&context.profile);
    Cuda::allocate(context.into(), stacks, choices)
}

impl Cuda {
    fn allocate(context: Arc<Context>, stacks: &[Stack], choices: Choices) -> Result<Arc<Self>> {
        let weights = Weights::new(&*context, stacks);
        let weights = weights.map_err(|error| gpu::no_room_for_weights(error, stacks, &context.profile.name))?;
        Ok(Self::new(context, weights.into(), choices))
    }

    fn new(context: Arc<Context>, weights: Arc<Weights<Arc<Buffer>>>, choices: Choices) -> Arc<Self> {
        let capabilities = gpu::capabilities(Backend::Cuda, &choices, context.max_binding);
        Arc::new(Self { context, capabilities, weights, choices })
    }
}

impl Device for Cuda {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn upload<'a>(&'a self, stack: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut destinations = self.weights.destinations(stack, first_band, bands);
            destinations.try_for_each(|(buffer, offset, bytes)| buffer.write(offset, bytes)).map_err(convert)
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
        Box::pin(async move { Ok(Arc::new(state::CudaState::new(self, shape)?) as Arc<dyn StateStore>) })
    }

    fn check_room(&self, bytes: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.context.trial_buffers(bytes).map(drop) })
    }
}

impl Gpu for Cuda {
    fn profile(&self) -> &Profile {
        &self.context.profile
    }

    fn with_choices(&self, choices: Choices) -> Arc<dyn Device> {
        Self::new(self.context.clone(), self.weights.clone(), choices)
    }

    fn with_stacks<'a>(&'a self, stacks: &'a [Stack], choices: Choices) -> BoxFuture<'a, Result<Arc<dyn Device>>> {
        Box::pin(async move { Ok(Self::allocate(self.context.clone(), stacks, choices)? as Arc<dyn Device>) })
    }

    fn time_copies(&self, bytes: u64, times: u32) -> BoxFuture<'_, Result<Duration>> {
        Box::pin(async move {
            let from = self.context.constant(&gpu::noise(bytes))?;
            let to = self.context.zeros("a copy", bytes)?;
            let stream = Stream::new(&self.context.card).map_err(convert)?;
            let start = Instant::now();
            for _ in 0..times {
                stream.copy(&from, 0..bytes as usize, &to, 0).map_err(convert)?;
            }
            stream.wait().map_err(convert)?;
            Ok(start.elapsed())
        })
    }
}

/// It is not a `From`, which would make the other crate's error part of our API.
fn convert(cause: tokmill_cuda::Error) -> Error {
    use tokmill_cuda::Error::*;
    let kind = match cause {
        NoCard(_) | NoCompiler(_) => ErrorKind::Unavailable,
        OutOfMemory(_) => ErrorKind::OutOfMemory,
        Kernel(_) | Driver(_) => ErrorKind::Device,
    };
    Error::new(kind, cause.to_string())
}
