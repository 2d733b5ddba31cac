//! A model's graphs with their weights on a device. It knows nothing of text.

mod estimate;
mod fallback;
mod options;
mod upload;

use std::{num::NonZero, sync::Arc};

pub use estimate::MemoryEstimate;
pub(crate) use estimate::state_bytes;
use fallback::PassedOver;
pub(crate) use options::Options;
pub(crate) use upload::upload;

use crate::{
    Backend, Error, Progress, Result, Stage,
    backend::{self, Device, DeviceOptions, Effort, Tune, Tuned},
    error::{bail, ensure},
    plan::{Graph, Network},
    scheduler::Speculation,
    weights::Stack,
};

/// Takes the progress of a load, and fails if that is cancelled.
pub(crate) type Report<'a> = dyn Fn(Progress) -> Result<()> + Sync + 'a;

/// Beyond this, loading is bound by memory or the disk.
const MAX_LOADING_THREADS: usize = 8;

pub(crate) struct Engine {
    pub device: Arc<dyn Device>,
    pub passed_over: PassedOver,
    pub trunk: Arc<Graph>,
    pub draft_head: Option<Arc<Graph>>,
    pub vocabulary: usize,
    pub speculation: Speculation,
}

impl Engine {
    pub async fn load(mut network: Network, options: &Options, progress: &Report<'_>) -> Result<Self> {
        let stacks = &network.optimize(&options.disabled);
        if options.quantization.is_some() && stacks.iter().all(|stack| stack.parts[0].first().quantization.is_none()) {
            log::warn!("the model has no float matrices to quantise");
        }
        let loaders = options.threads.map_or_else(backend::default_threads, NonZero::get).min(MAX_LOADING_THREADS);
        // A browser keeps no kernels from one visit to the next, so the wait for them belongs in the load's progress.
        let rehearses = options.backend == Backend::Auto || cfg!(target_family = "wasm");
        let graphs = &network;
        let fill = |backend| async move {
            let mut device = open(backend, options, stacks).await?;
            fallback::reserve(&device, graphs, stacks, options).await?;
            if options.tunes() {
                device = backend::tune(device, &tuning_request(graphs, options, Effort::Load)).await?.0;
            }
            if rehearses && backend != Backend::Cpu {
                fallback::rehearse(&device, graphs, options, progress).await?;
            }
            if options.skips_upload {
                return Ok(device);
            }
            let uploaded = |done, total| progress(Progress { stage: Stage::Upload, done, total });
            upload(&*device, stacks, loaders, &uploaded).await.map(|()| device)
        };
        let (device, passed_over) = fallback::place(options.backend, fill).await?;
        Ok(Self { passed_over, ..Self::new(network, device, options) })
    }

    /// Reserves what a load and a session would, and reads no weights. Gives the device that had room.
    pub async fn try_out(
        network: &Network,
        stacks: &[Stack],
        options: &Options,
    ) -> Result<(Arc<dyn Device>, PassedOver)> {
        let fill = |backend| async move {
            let device = open(backend, options, stacks).await?;
            fallback::reserve(&device, network, stacks, options).await.map(|()| device)
        };
        fallback::place(options.backend, fill).await
    }

    /// Checks and times every variant of the model's kernels, and keeps the winners. It reads no weights.
    pub async fn tune(mut network: Network, options: &Options) -> Result<Tuned> {
        let stacks = network.optimize(&options.disabled);
        let (device, _) = Self::try_out(&network, &stacks, options).await?;
        Ok(backend::tune(device, &tuning_request(&network, options, Effort::Thorough)).await?.1)
    }

    /// Fails unless a sequence can start from `prompt`.
    pub fn check(&self, prompt: &[u32]) -> Result<()> {
        let (length, context, vocabulary) = (prompt.len(), self.trunk.context, self.vocabulary);
        ensure!(length > 0, InvalidInput, "the prompt is empty");
        if length > context {
            return Err(Error::context_full(length, context));
        }
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!(InvalidInput, "token {token} is outside the vocabulary of {vocabulary}"),
            None => Ok(()),
        }
    }

    pub fn new(Network { trunk, draft_head, vocabulary }: Network, device: Arc<dyn Device>, options: &Options) -> Self {
        let (trunk, draft_head, speculation) = (trunk.into(), draft_head.map(Arc::new), options.speculation());
        Self { device, passed_over: Vec::new(), trunk, draft_head, vocabulary, speculation }
    }
}

fn tuning_request<'a>(network: &'a Network, options: &Options, effort: Effort) -> Tune<'a> {
    let graphs = network.graphs().collect();
    let is_automatic = options.backend == Backend::Auto && effort == Effort::Load;
    let rival_threads = is_automatic.then(|| options.threads.map_or_else(backend::default_threads, NonZero::get));
    Tune { graphs, effort, rival_threads }
}

async fn open(backend: Backend, options: &Options, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
    if let Some((device, queue)) = options.wgpu.clone().filter(|_| backend == Backend::Wgpu) {
        return backend::borrow_wgpu(device, queue, stacks).await;
    }
    let automatic = options.backend == Backend::Auto;
    backend::open(backend, DeviceOptions { threads: options.threads, automatic }, stacks).await
}
