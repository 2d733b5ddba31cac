//! The memory that a load asks of a device for its sequences.

use std::sync::Arc;

use super::{Lookahead, Options, estimate::activation_bytes};
use crate::{
    Backend, Result,
    backend::{Device, Piece, bytes_on_cpu},
    error::ensure,
    plan::Network,
    state::{Demand, Limits, Needs, StatePool},
    weights::Stack,
};

/// If no context is asked for, a device is taken only if it has room for this many tokens in each slot.
const ASSURED_CONTEXT: usize = 4096;

pub(crate) fn assured_context(network: &Network, options: &Options) -> usize {
    options.context.unwrap_or(ASSURED_CONTEXT).min(network.trunk.context)
}

fn demand(device: &dyn Device, network: &Network, options: &Options) -> Result<Demand> {
    let capabilities = device.capabilities();
    let lookahead = Lookahead::new(capabilities, &network.trunk, options.speculation());
    Ok(Demand {
        needs: Needs { window: network.window(), banks: lookahead.banks },
        context: network.trunk.context,
        assured_context: assured_context(network, options),
        is_context_asked: options.context.is_some(),
        slots: options.slots.unwrap_or(1),
        budget: options.cache_memory,
        activations: activation_bytes(network, capabilities.prefill_columns)?,
    })
}

/// An empty pool, whose limits follow from the memory that the device has free now.
pub(super) async fn open_pool(
    device: &Arc<dyn Device>,
    network: &Network,
    options: &Options,
) -> Result<Arc<StatePool>> {
    let graphs: Vec<_> = network.graphs().collect();
    let limits = Limits::new(&demand(&**device, network, options)?, &device.rooms(&graphs))?;
    let asked = options.context.unwrap_or(0);
    let most = limits.context;
    ensure!(asked <= most, OutOfMemory, "cannot hold a context of {asked} tokens: the KV cache has room for {most}");
    let pool = StatePool::new(device.clone(), graphs.into_iter().cloned().map(Arc::new).collect(), limits).await?;
    #[cfg(not(target_family = "wasm"))]
    if let Some(allowance) = &options.allowance {
        pool.submit_to(allowance.clone());
    }
    Ok(pool)
}

/// The bytes that are free on the first device that opens, if it tells.
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
pub(crate) async fn free_bytes(options: &Options) -> Result<Option<u64>> {
    let open = |backend| super::open(backend, options, &[]);
    let (device, _) = super::fallback::first_that_works(options.asked_backend(), open).await?;
    Ok(device.rooms(&[]).iter().find_map(|room| room.free_bytes))
}

/// Fails unless the device has room for the assured contexts, for the activations, and for `spare` more bytes.
pub(super) async fn check_room(
    device: &Arc<dyn Device>,
    network: &Network,
    options: &Options,
    spare: u64,
) -> Result<()> {
    let demand = demand(&**device, network, options)?;
    let pool = open_pool(device, network, options).await?;
    // No back end comes after the CPU, and it may well be that no sequence ever grows as long as it could.
    if device.capabilities().backend != Backend::Cpu {
        for piece in Piece::ALL {
            let most = if demand.budget.is_some() { pool.most(piece) } else { usize::MAX };
            let grown = pool.grow(piece, demand.assured()[piece].min(most)).await;
            grown.map_err(|error| {
                error.within(format_args!("cannot hold a context of {} tokens", demand.assured_context))
            })?;
        }
    }
    // The activations' own buffers would come with kernels to compile.
    device.check_room(demand.activations + spare).await
}

/// The context that a load would give, if no more memory is taken meanwhile.
pub(crate) fn context_before_upload(
    device: &dyn Device,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
) -> Result<usize> {
    let demand = demand(device, network, options)?;
    let mut rooms = device.rooms(&Vec::from_iter(network.graphs()));
    // The system counts memory as free until it is written. The CPU's room is the last.
    if let Some(free) = rooms.last_mut().and_then(|room| room.free_bytes.as_mut()) {
        *free = free.saturating_sub(cpu_weight_bytes(device, stacks));
    }
    Ok(Limits::new(&demand, &rooms)?.context)
}

fn cpu_weight_bytes(device: &dyn Device, stacks: &[Stack]) -> u64 {
    #[cfg(not(target_family = "wasm"))]
    if let Some(device) = device.as_split() {
        return device.split.cpu_weight_bytes;
    }
    if device.capabilities().backend == Backend::Cpu { bytes_on_cpu(stacks) } else { 0 }
}
