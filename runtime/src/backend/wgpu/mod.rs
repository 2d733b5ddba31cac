//! The wgpu back end: the WGSL kernels, on Vulkan, Metal, DX12 or WebGPU.

mod adapter;
mod context;
mod executor;
mod launch;
mod program;
#[cfg(test)]
pub(super) mod tests;
mod uniform;

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub(super) use adapter::Request;
use context::Context;

use super::{Backend, Capabilities, Device, Executor};
use crate::{Result, error::ensure, plan::Graph, source::BoxFuture, weights::Stack};

/// Steps in flight. Two hide the wait for a token, and the third a browser's coarser polling.
const DEPTH: usize = 3;
/// Uploads are staged in host memory until they are submitted.
const STAGING_BYTES: u64 = 64 << 20;

pub(super) struct Gpu {
    context: Context,
    capabilities: Capabilities,
    stacks: Vec<Stack>,
    /// For each stack, the bands that each of its buffers holds, and the buffers.
    shards: Vec<Vec<Range<usize>>>,
    weights: Vec<Vec<wgpu::Buffer>>,
    uploaded: AtomicU64,
}

pub(super) async fn open(request: Request, stacks: &[Stack]) -> Result<Arc<Gpu>> {
    let opened = request.open().await?;
    let (name, context) = (opened.name.clone(), Context::new(opened));
    let shards = stacks.iter().map(|stack| shard(stack, context.max_binding)).collect::<Result<Vec<_>>>()?;
    let allocate = |(stack, shards): (&Stack, &Vec<Range<usize>>)| {
        shards.iter().map(|bands| context.storage("weights", (bands.len() * stack.band_bytes()) as u64)).collect()
    };
    let total: u64 = stacks.iter().map(Stack::bytes).sum();
    let weights = context.guarded(|| stacks.iter().zip(&shards).map(allocate).collect()).await;
    let weights =
        weights.map_err(|error| error.within(format_args!("cannot place {total} bytes of weights on {name}")))?;
    // Leaves room in the arena for other values.
    let max_value_bytes = context.max_binding.min(256 << 20);
    let capabilities =
        Capabilities { backend: Backend::Wgpu, name, depth: DEPTH, prefill_columns: 256, max_value_bytes };
    Ok(Arc::new(Gpu { context, capabilities, stacks: stacks.to_vec(), shards, weights, uploaded: 0.into() }))
}

/// Splits a stack that is over the binding limit by rows, or by whole experts.
fn shard(stack: &Stack, limit: u64) -> Result<Vec<Range<usize>>> {
    let unit = if stack.experts() > 1 { stack.bands_per_expert() } else { 1 };
    let (units, bytes) = (stack.bands() / unit, (unit * stack.band_bytes()) as u64);
    ensure!(
        bytes <= limit,
        OutOfMemory,
        "{} needs a buffer of {bytes} bytes, and this GPU can bind {limit}",
        stack.names()[0]
    );
    let size = unit * units.div_ceil(units.div_ceil((limit / bytes) as usize));
    Ok((0..stack.bands()).step_by(size).map(|start| start..stack.bands().min(start + size)).collect())
}

impl Device for Gpu {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn upload<'a>(&'a self, stack: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (context, band_bytes) = (&self.context, self.stacks[stack].band_bytes());
            let before = self.uploaded.fetch_add(bands.len() as u64, Relaxed);
            let flushed = context.without_panic(|| {
                for (shard, buffer) in self.shards[stack].iter().zip(&self.weights[stack]) {
                    let (start, end) =
                        (shard.start.max(first_band), shard.end.min(first_band + bands.len() / band_bytes));
                    if start < end {
                        let bytes = &bands[(start - first_band) * band_bytes..(end - first_band) * band_bytes];
                        context.queue.write_buffer(buffer, ((start - shard.start) * band_bytes) as u64, bytes);
                    }
                }
                Ok((before % STAGING_BYTES + bands.len() as u64 >= STAGING_BYTES).then(|| context.queue.submit([])))
            })?;
            flushed.map_or_else(|| context.check(), |submission| context.wait(submission))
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
