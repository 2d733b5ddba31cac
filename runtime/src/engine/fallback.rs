//! Falls back from one back end to the next, until one has room for a model and compiles its kernels.

use std::sync::Arc;

use super::{MemoryEstimate, Options, Report, budget};
use crate::{
    Backend, Error, ErrorKind, Progress, Result, Stage,
    backend::{self, Device, Runner},
    error::error,
    plan::{Network, TOKENS},
    weights::Stack,
};

/// The back ends that `auto` tried before the one that it took, each with its reason.
pub(crate) type PassedOver = Vec<(Backend, Error)>;

/// The device that `attempt` gives for the back end that was asked for, or for the first on which it succeeds.
pub(super) async fn first_that_works<Attempt: Future<Output = Result<Arc<dyn Device>>>>(
    asked: Backend,
    attempt: impl Fn(Backend) -> Attempt,
) -> Result<(Arc<dyn Device>, PassedOver)> {
    let [ref preferred @ .., last] = Backend::PREFERRED;
    let mut passed_over = Vec::new();
    if asked != Backend::Auto {
        return Ok((attempt(asked).await?, passed_over));
    }
    for &backend in preferred {
        let error = match attempt(backend).await {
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
    match (attempt(last).await, passed_over.last()) {
        (Err(error), Some((gpu, why))) if error.kind() == ErrorKind::OutOfMemory => {
            Err(error!(OutOfMemory, "{error}; and {gpu} was passed over: {why}"))
        }
        (outcome, _) => Ok((outcome?, passed_over)),
    }
}

/// Allocates what the first sequences may, beside the weights' buffers, and lets it go again. There must be room for
/// `spare` bytes more.
pub(super) async fn reserve(
    device: &Arc<dyn Device>,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
    spare: u64,
) -> Result<()> {
    match budget::check_room(device, network, options, spare).await {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            let context = budget::assured_context(network, options);
            let backend = device.capabilities().backend;
            let MemoryEstimate { weights, session, .. } = MemoryEstimate::of(network, stacks, context, backend)?;
            let needs = format!("the weights need {weights} bytes, and each context of {context} tokens {session}");
            Err(error!(OutOfMemory, "{error}; {needs}"))
        }
        outcome => outcome,
    }
}

/// Compiles what a session will, while there is still another back end to take if that fails.
/// The device keeps the kernels, so the session does not compile them again.
pub(super) async fn precompile(
    device: &Arc<dyn Device>,
    network: &Network,
    options: &Options,
    progress: &Report<'_>,
) -> Result<()> {
    let prompt = device.capabilities().prefill_columns;
    let decode = 1 + options.speculation().tokens;
    let mut runner = Runner::with_own_state(device, Arc::new(network.trunk.clone()), 1, 1).await?;
    let prompt_chunk = runner.shape(prompt, 0, &[]);
    let last_chunk = runner.shape(prompt, 1, &[TOKENS]);
    let shapes = [prompt_chunk, last_chunk, runner.shape(decode, decode, &[TOKENS])];

    let report = |done| progress(Progress { stage: Stage::Compile, done, total: shapes.len() as u64 });
    report(0)?;
    for (shape, done) in shapes.into_iter().zip(1..) {
        runner.program(shape).await?;
        report(done)?;
    }
    Ok(())
}
