//! The CUDA back end: hand-written kernels for what takes the time, and the WGSL, printed as CUDA C, for the rest.

mod context;
mod executor;
mod program;
#[cfg(test)]
pub(super) mod tests;

use std::sync::Arc;

use context::Context;
use tokmill_cuda::Buffer;
use tokmill_shaders::Variant;

use super::{
    Backend, Capabilities, Device, Executor,
    gpu::{
        self,
        check::{Choice, Host},
        memory::Weights,
    },
};
use crate::{Error, ErrorKind, Result, plan::Graph, source::BoxFuture, weights::Stack};

pub(super) struct Cuda {
    context: Arc<Context>,
    capabilities: Capabilities,
    weights: Weights<Arc<Buffer>>,
    choice: Choice,
}

/// If `automatic`, nobody will see the error, so a missing compiler is mentioned.
pub(super) fn open(automatic: bool, stacks: &[Stack]) -> Result<Arc<Cuda>> {
    Cuda::new(Context::open(automatic)?.into(), stacks, Choice::Checked)
}

impl Cuda {
    fn new(context: Arc<Context>, stacks: &[Stack], choice: Choice) -> Result<Arc<Self>> {
        let weights =
            Weights::new(&*context, stacks).map_err(|error| gpu::no_room_for_weights(error, stacks, &context.name))?;
        let capabilities = gpu::capabilities(Backend::Cuda, &context.name, context.max_binding);
        Ok(Arc::new(Self { context, capabilities, weights, choice }))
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

    fn executor(
        self: Arc<Self>,
        graph: &Graph,
        slots: usize,
        banks: usize,
    ) -> BoxFuture<'_, Result<Box<dyn Executor>>> {
        Box::pin(
            async move { Ok(Box::new(executor::CudaExecutor::new(self, graph, slots, banks)?) as Box<dyn Executor>) },
        )
    }
}

impl Host for Cuda {
    fn identity(&self) -> &str {
        &self.context.identity
    }

    fn source(&self, variant: &Variant) -> String {
        self.context.hand_written(variant).text
    }

    fn sibling<'a>(&'a self, stacks: &'a [Stack], choice: Choice) -> BoxFuture<'a, Result<Arc<dyn Device>>> {
        Box::pin(async move { Ok(Self::new(self.context.clone(), stacks, choice)? as Arc<dyn Device>) })
    }
}

/// Not a `From`, which would make the other crate's error part of our API.
fn convert(cause: tokmill_cuda::Error) -> Error {
    use tokmill_cuda::Error::*;
    let kind = match cause {
        NoCard(_) | NoCompiler(_) => ErrorKind::Unavailable,
        OutOfMemory(_) => ErrorKind::OutOfMemory,
        Kernel(_) | Driver(_) => ErrorKind::Device,
    };
    Error::new(kind, cause.to_string())
}
