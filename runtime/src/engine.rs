//! A model's graphs with their weights on a device. It knows nothing of text.

use std::{
    num::NonZero,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use crate::{
    Backend, Draft, ErrorKind, KvCache, Optimization, Quantization, Result,
    backend::{self, Device, DeviceOptions},
    checkpoint::{Checkpoint, Files},
    error::{ensure, error},
    models::{self, Network, NgramTable, Settings},
    plan::{Graph, NARROW, Wanted, optimize},
    session::{MOST_BANKS, Runner, Speculation},
    weights::Stack,
};

const DEFAULT_CONTEXT: usize = 4096;
const MAX_CONTEXT: usize = 1 << 24;
const MAX_THREADS: usize = 1024;
/// Beyond this, loading is bound by memory or the disk.
const MAX_LOADING_THREADS: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub backend: Backend,
    pub threads: Option<NonZero<usize>>,
    pub context: Option<usize>,
    pub quantization: Option<Quantization>,
    pub kv_cache: KvCache,
    pub disabled: Vec<Optimization>,
    pub draft: Draft,
    pub draft_tokens: Option<usize>,
}

pub(crate) struct Engine {
    pub device: Arc<dyn Device>,
    pub trunk: Arc<Graph>,
    pub mtp: Option<Arc<Graph>>,
    pub ngrams: Option<NgramTable>,
    pub vocabulary: usize,
    pub speculation: Speculation,
}

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Options {
    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    pub async fn network(&self, files: &Files, mtp_head: Option<&Files>) -> Result<Network> {
        let drafts = self.draft_tokens.unwrap_or(1);
        ensure!((1..NARROW).contains(&drafts), InvalidInput, "draft tokens must be from 1 to 3, not {drafts}");
        if self.draft == Draft::None && self.draft_tokens.is_some() {
            log::warn!("the number of draft tokens has no effect without a source of drafts");
        }
        let threads = self.threads.map_or(1, NonZero::get);
        ensure!(threads <= MAX_THREADS, InvalidInput, "threads must be from 1 to {MAX_THREADS}, not {threads}");
        let mut checkpoint = Checkpoint::read(files).await?;
        if let Some(head) = mtp_head {
            checkpoint.add_mtp_head(Checkpoint::read(head).await?)?;
        }
        let trained = checkpoint.config.context;
        let context = self.context.unwrap_or(trained.min(DEFAULT_CONTEXT));
        ensure!(
            (1..=MAX_CONTEXT).contains(&context),
            InvalidInput,
            "the context must be from 1 to {MAX_CONTEXT}, not {context}"
        );
        if context > trained {
            log::warn!("a context of {context} tokens is longer than the {trained} that the model was trained for");
        }
        let mtp = self.draft == Draft::Mtp;
        models::build(
            &mut checkpoint,
            Settings { context, kv_cache: self.kv_cache, quantization: self.quantization, mtp },
        )
    }
}

impl Engine {
    pub async fn load(mut network: Network, options: &Options, progress: Progress<'_>) -> Result<Self> {
        let stacks = Self::optimize(&mut network, &options.disabled);
        if options.quantization.is_some() && stacks.iter().all(|stack| stack.parts[0].first().quantization.is_none()) {
            log::warn!("the model has no float matrices to quantise");
        }
        let loaders = options.threads.map_or_else(backend::default_threads, NonZero::get).min(MAX_LOADING_THREADS);
        let automatic = options.backend == Backend::Auto;
        let fill = async |backend| {
            let device = backend::open(backend, DeviceOptions { threads: options.threads, automatic }, &stacks).await?;
            if automatic && backend != Backend::Cpu {
                rehearse(&device, &network).await?;
            }
            upload(&*device, &stacks, loaders, progress).map(|()| device)
        };
        let [ref preferred @ .., last] = Backend::PREFERRED;
        for &backend in preferred.iter().filter(|_| automatic) {
            match fill(backend).await {
                Ok(device) => return Ok(Self::new(network, device, options)),
                Err(error) if error.kind() == ErrorKind::Unavailable => log::info!("not using {backend}: {error}"),
                Err(error) if error.kind() == ErrorKind::Device && backend::is_strict() => return Err(error),
                Err(error) if matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory) => {
                    log::warn!("not using {backend}: {error}");
                }
                Err(error) => return Err(error),
            }
        }
        let device = fill(if automatic { last } else { options.backend }).await?;
        Ok(Self::new(network, device, options))
    }

    /// Runs the passes, and gives what a device must store.
    pub fn optimize(network: &mut Network, disabled: &[Optimization]) -> Vec<Stack> {
        let mut stacks = Vec::new();
        for graph in [&mut network.trunk].into_iter().chain(&mut network.mtp) {
            optimize(graph, disabled, &mut stacks);
        }
        stacks
    }

    pub fn new(
        Network { trunk, mtp, ngrams, vocabulary }: Network,
        device: Arc<dyn Device>,
        options: &Options,
    ) -> Self {
        let speculation = Speculation::new(options.draft, options.draft_tokens.unwrap_or(2));
        Self { device, trunk: trunk.into(), mtp: mtp.map(Arc::new), ngrams, vocabulary, speculation }
    }
}

/// Makes what a session will, and lets it go again, while there is still another back end to take if that fails.
/// The device keeps the kernels, so the session does not compile them again.
async fn rehearse(device: &Arc<dyn Device>, network: &Network) -> Result<()> {
    let (prompt, mut runners) = (device.capabilities().prefill_columns, Vec::new());
    for (graph, banks) in [(&network.trunk, MOST_BANKS)].into_iter().chain(network.mtp.iter().map(|head| (head, 0))) {
        runners.push(Runner::new(device, &Arc::new(graph.clone()), 1, banks).await?);
    }
    for (columns, outputs) in [(prompt, 0), (prompt, 1), (1, 1)] {
        runners[0].program(columns, outputs, Wanted { tokens: outputs > 0, ..Wanted::default() }).await?;
    }
    Ok(())
}

/// Reads, repacks and uploads a piece at a time, so that a model is never in memory twice.
pub(crate) fn upload(device: &dyn Device, stacks: &[Stack], threads: usize, progress: Progress) -> Result<()> {
    let (done, total) = (AtomicU64::new(0), stacks.iter().map(Stack::bytes).sum());
    // The largest is taken first, so that no thread is left with it at the end.
    let mut waiting: Vec<_> = stacks.iter().enumerate().collect();
    waiting.sort_by_key(|(_, stack)| stack.bytes());
    let waiting = Mutex::new(waiting);
    let work = async || {
        while let Some((index, stack)) = waiting.lock().ok().and_then(|mut waiting| waiting.pop()) {
            for piece in stack.pieces() {
                let bands = stack.read(&piece).await?;
                device.upload(index, piece.first_band, &bands).await?;
                progress(done.fetch_add(bands.len() as u64, Relaxed) + bands.len() as u64, total);
            }
        }
        Ok(())
    };
    let work = || pollster::block_on(work()).inspect_err(|_| _ = waiting.lock().map(|mut waiting| waiting.clear()));
    thread::scope(|scope| {
        // Where a thread cannot be started, the others do its share.
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let joined = |helper: thread::ScopedJoinHandle<_>| {
            helper.join().unwrap_or_else(|_| Err(error!(Device, "a loader failed")))
        };
        let own = work();
        helpers.into_iter().map(joined).fold(own, Result::and)
    })
}
