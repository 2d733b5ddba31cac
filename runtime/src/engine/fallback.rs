//! Finds the back end that has room for a model.

use std::sync::Arc;

use super::{
    MemoryEstimate, Options, Report,
    estimate::{WIDE_PLANS, widest_arena},
};
use crate::{
    Backend, Error, ErrorKind, Progress, Result, Stage,
    backend::{self, Device},
    error::error,
    plan::{Graph, Network, TOKENS},
    scheduler::{Runner, Scheduler},
    weights::Stack,
};

/// The back ends that `auto` tried before the one that it took, each with its reason.
pub(crate) type PassedOver = Vec<(Backend, Error)>;

/// The device that `fill` gives for the back end that was asked for, or for the first on which it succeeds.
pub(super) async fn place<Filled: Future<Output = Result<Arc<dyn Device>>>>(
    asked: Backend,
    fill: impl Fn(Backend) -> Filled,
) -> Result<(Arc<dyn Device>, PassedOver)> {
    let ([ref preferred @ .., last], mut passed_over) = (Backend::PREFERRED, Vec::new());
    if asked != Backend::Auto {
        return Ok((fill(asked).await?, passed_over));
    }
    for &backend in preferred {
        let error = match fill(backend).await {
            Ok(device) => return Ok((device, passed_over)),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::Unavailable => log::info!("not using {backend}: {error}"),
            ErrorKind::Device if backend::is_strict() => return Err(error),
            ErrorKind::Device | ErrorKind::OutOfMemory => log::warn!("not using {backend}: {error}"),
            _ => return Err(error),
        }
        passed_over.push((backend, error));
    }
    match (fill(last).await, passed_over.last()) {
        (Err(error), Some((gpu, why))) if error.kind() == ErrorKind::OutOfMemory => {
            Err(error!(OutOfMemory, "{error}; and {gpu} was passed over: {why}"))
        }
        (filled, _) => Ok((filled?, passed_over)),
    }
}

/// Allocates what the first session will, beside the weights' buffers, and lets it go again.
pub(super) async fn reserve(
    device: &Arc<dyn Device>,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
) -> Result<()> {
    const PIECE_BYTES: usize = 4 << 20;
    // Buffers of the activations' size stand for them, since their own come with kernels to compile.
    let (bytes, mut activations) =
        (WIDE_PLANS * widest_arena(network, device.capabilities().prefill_columns)?, Graph::default());
    activations.states = vec![bytes.min(PIECE_BYTES) / 4; bytes.div_ceil(PIECE_BYTES)];
    activations.context = network.trunk.context;
    let slots = options.slots.unwrap_or(1);
    let (_, banks) = Scheduler::depth_and_banks(&**device, &network.trunk, options.speculation(), slots);
    let graphs = [(&network.trunk, slots * banks), (&activations, 1)]
        .into_iter()
        .chain(network.draft_head.iter().map(|head| (head, 0)));
    let mut held = Vec::new();
    for (graph, banks) in graphs {
        match device.clone().executor(graph, slots, banks).await {
            Ok(executor) => held.push(executor),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let MemoryEstimate { weights, session, context } = MemoryEstimate::of(network, stacks)?;
                let needs = format!("the weights need {weights} bytes, and each context of {context} tokens {session}");
                return Err(error!(OutOfMemory, "{error}; {needs}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Compiles what a session will, while there is still another back end to take if that fails.
/// The device keeps the kernels, so the session does not compile them again.
pub(super) async fn rehearse(
    device: &Arc<dyn Device>,
    network: &Network,
    options: &Options,
    progress: &Report<'_>,
) -> Result<()> {
    let (prompt, decode) = (device.capabilities().prefill_columns, 1 + options.speculation().tokens);
    let steps = [(prompt, 0), (prompt, 1), (decode, decode)];
    let mut runner = Runner::new(device, &Arc::new(network.trunk.clone()), 1, 1).await?;
    let report = |done| progress(Progress { stage: Stage::Compile, done, total: steps.len() as u64 });
    report(0)?;
    for ((columns, outputs), done) in steps.into_iter().zip(1..) {
        runner.program(runner.shape(columns, outputs, &[TOKENS])).await?;
        report(done)?;
    }
    Ok(())
}
