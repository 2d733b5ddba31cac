//! A model's graphs, with their weights and the state of their sequences on a device. It knows nothing of text.

mod budget;
#[cfg(feature = "encoders")]
mod encoder;
mod estimate;
mod fallback;
mod options;
mod speculation;
#[cfg(not(target_family = "wasm"))]
mod split;
mod upload;

use std::sync::Arc;

pub(crate) use budget::context_before_upload;
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
pub(crate) use budget::{assured_context, free_bytes};
#[cfg(feature = "encoders")]
pub(crate) use encoder::{Encoder, Encoding, MAX_ENCODED};
pub use estimate::MemoryEstimate;
pub(crate) use estimate::state_bytes;
use fallback::PassedOver;
pub(crate) use options::Options;
pub use speculation::Draft;
pub(crate) use speculation::{Lookahead, MAX_DRAFTS, Speculation};
#[cfg(not(target_family = "wasm"))]
pub(crate) use split::Placer;
pub(crate) use upload::upload;

use crate::{
    Backend, Error, Progress, Result, Stage,
    backend::{self, Device, DeviceOptions, Effort, Tune, Tuned},
    error::{bail, ensure},
    plan::{Graph, Network},
    state::StatePool,
    weights::{Stack, UNIT},
};

/// Takes the progress of a load, and fails if that is cancelled.
pub(crate) type Report<'a> = dyn Fn(Progress) -> Result<()> + Sync + 'a;

/// Beyond this, loading is bound by memory or the disk. In a browser, only the first thread can read a file.
const MAX_LOADING_THREADS: usize = if cfg!(target_family = "wasm") { 1 } else { 8 };

pub(crate) struct Engine {
    pub device: Arc<dyn Device>,
    pub passed_over: PassedOver,
    pub trunk: Arc<Graph>,
    /// It has the state of every sequence, for the trunk and then for the draft head if there is one.
    pub state: Arc<StatePool>,
    pub vocabulary: usize,
    pub speculation: Speculation,
}

impl Engine {
    pub async fn load(mut network: Network, options: &Options, progress: &Report<'_>) -> Result<Self> {
        let stacks = &network.optimize(&options.disabled);
        let quantizes = stacks.iter().any(|stack| stack.parts[0].first().quantization.is_some());
        if options.quantization.is_some() && !quantizes {
            log::warn!("nothing was quantised: the model has no float matrix whose width is a multiple of {UNIT}");
        }
        let load = |device| load_onto(device, &network, stacks, options, progress);
        let attempt = |backend| with_room(backend, &network, stacks, options, load);
        let (device, passed_over) = fallback::first_that_works(options.asked_backend(), attempt).await?;
        #[cfg(not(target_family = "wasm"))]
        split::announce(&*device, &network, options);
        // A browser's files are all readers, which the fingerprint keeps anyway.
        if cfg!(not(target_family = "wasm")) {
            network.graphs().for_each(Graph::release_files);
        }
        Ok(Self { passed_over, ..Self::new(&network, device, options).await? })
    }

    /// Reserves what a load and a session would, and reads no weights. Gives the device that had room.
    pub async fn find_device(
        network: &Network,
        stacks: &[Stack],
        options: &Options,
    ) -> Result<(Arc<dyn Device>, PassedOver)> {
        let attempt = |backend| with_room(backend, network, stacks, options, |device| async { Ok(device) });
        fallback::first_that_works(options.asked_backend(), attempt).await
    }

    /// Checks and times every variant of the model's kernels, and keeps the winners. It reads no weights.
    pub async fn tune(mut network: Network, options: &Options) -> Result<Tuned> {
        let stacks = network.optimize(&options.disabled);
        let (device, _) = Self::find_device(&network, &stacks, options).await?;
        Ok(backend::tune(device, &tuning_request(network.graphs().collect(), options, Effort::Thorough)).await?.1)
    }

    /// Fails unless a sequence can start from `prompt`.
    pub fn check(&self, prompt: &[u32]) -> Result<()> {
        let length = prompt.len();
        let context = self.context();
        let vocabulary = self.vocabulary;
        ensure!(length > 0, InvalidInput, "the prompt is empty");
        if length > context {
            return Err(Error::context_full(length, context));
        }
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!(InvalidInput, "token {token} is outside the vocabulary of {vocabulary}"),
            None => Ok(()),
        }
    }

    /// The most tokens in a sequence: as many as the graphs take, or as the pool can hold.
    pub fn context(&self) -> usize {
        self.state.limits.context
    }

    pub async fn new(network: &Network, device: Arc<dyn Device>, options: &Options) -> Result<Self> {
        let state = budget::open_pool(&device, network, options).await?;
        Ok(Self {
            device,
            passed_over: Vec::new(),
            trunk: state.graphs[0].clone(),
            state,
            vocabulary: network.vocabulary,
            speculation: options.speculation(),
        })
    }
}

/// What `finish` makes of a device of this back end that has room for the model. Natively, a GPU may get only a part.
async fn with_room<Finish: Future<Output = Result<Arc<dyn Device>>>>(
    backend: Backend,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
    finish: impl Fn(Arc<dyn Device>) -> Finish,
) -> Result<Arc<dyn Device>> {
    #[cfg(not(target_family = "wasm"))]
    if backend != Backend::Cpu {
        return Placer { backend, network, stacks, options }.place(finish).await;
    }
    finish(open_whole(backend, network, stacks, options).await?).await
}

async fn open_whole(
    backend: Backend,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
) -> Result<Arc<dyn Device>> {
    let device = open(backend, options, stacks).await?;
    fallback::reserve(&device, network, stacks, options, 0).await?;
    Ok(device)
}

/// Brings the model onto a device that has room. Whatever else can fail comes before the long upload.
async fn load_onto(
    mut device: Arc<dyn Device>,
    network: &Network,
    stacks: &[Stack],
    options: &Options,
    progress: &Report<'_>,
) -> Result<Arc<dyn Device>> {
    if options.tunes() {
        device = backend::tune(device, &tuning_request(network.graphs().collect(), options, Effort::Load)).await?.0;
    }
    if options.precompiles_for(device.capabilities().backend) {
        fallback::precompile(&device, network, options, progress).await?;
    }
    upload_weights(&*device, stacks, options, progress).await?;
    Ok(device)
}

async fn upload_weights(device: &dyn Device, stacks: &[Stack], options: &Options, progress: &Report<'_>) -> Result<()> {
    if options.skips_upload {
        return Ok(());
    }
    let threads = options.thread_count().min(MAX_LOADING_THREADS);
    let report = |done, total| progress(Progress { stage: Stage::Upload, done, total });
    upload(device, stacks, threads, &report).await
}

fn tuning_request<'a>(graphs: Vec<&'a Graph>, options: &Options, effort: Effort) -> Tune<'a> {
    let is_automatic = options.backend == Backend::Auto && effort == Effort::Load;
    let rival_threads = is_automatic.then(|| options.thread_count());
    Tune { graphs, effort, rival_threads }
}

async fn open(backend: Backend, options: &Options, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
    if backend == Backend::Wgpu
        && let Some((device, queue)) = options.wgpu.clone()
    {
        return backend::borrow_wgpu(device, queue, stacks).await;
    }
    #[cfg(all(test, feature = "wgpu"))]
    if let Some(memory) = options.wgpu_memory
        && backend != Backend::Cpu
    {
        return backend::open_small_wgpu(backend, memory, stacks);
    }
    let automatic = options.backend == Backend::Auto;
    backend::open(backend, DeviceOptions { threads: options.threads, automatic }, stacks).await
}
