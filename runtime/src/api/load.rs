//! The steps of a load: from an origin to files, from files to graphs, and from graphs to an engine.

use std::{num::NonZero, sync::Arc};

use super::{Language, Model, ModelBuilder, Need, Origin, Tokenizer, batch::check_capacity};
use crate::{
    Cancel, Draft, MemoryEstimate, Progress, Result, Stage,
    blocks::Settings,
    cancel::CancelOnDrop,
    checkpoint::{Files, Reading},
    engine::{Engine, MAX_DRAFTS, Options},
    error::ensure,
    families::Blueprint,
    plan::Network,
    wait::unblock,
};

const DEFAULT_CONTEXT: usize = 4096;
const MAX_CONTEXT: usize = 1 << 24;
const MAX_THREADS: usize = 1024;

impl ModelBuilder {
    /// Downloads the model if need be, and brings it onto the device.
    pub async fn load(self) -> Result<Model> {
        self.run_unblocked(|builder| async move {
            let files = builder.files(Need::Weights).await?;
            let network = builder.network(&files, Reading::ToRun).await?;
            let mut language = None;
            if builder.loads_tokenizer {
                language = Some(Arc::new(Language::read(&files).await?));
            }
            // A GGUF header holds the whole vocabulary, which should not stay in memory beside the weights.
            drop(files);
            let engine = builder.engine(network).await?;
            Ok(Model { engine, language })
        })
        .await
    }

    /// Loads only the model's tokenizer. It reads no weights, and takes a model of any architecture.
    ///
    /// From the hub it downloads the tokenizer's files, which for a GGUF model means its first file.
    pub async fn load_tokenizer(&self) -> Result<Tokenizer> {
        let read = |builder: Self| async move { Tokenizer::read(&builder.files(Need::Tokenizer).await?).await };
        self.clone().run_unblocked(read).await
    }

    /// The memory that the model will take with these settings. It reads only headers, on the hub too.
    pub async fn estimate(&self) -> Result<MemoryEstimate> {
        let measure = |builder: Self| async move {
            let files = builder.files(Need::Headers).await?;
            let mut network = builder.network(&files, Reading::ToMeasure).await?;
            let stacks = network.optimize(&builder.options.disabled);
            MemoryEstimate::of(&network, &stacks)
        };
        self.clone().run_unblocked(measure).await
    }

    /// Runs `work` where it cannot block the caller's executor, and cancels it if this future is dropped.
    pub(super) async fn run_unblocked<T, Work>(self, work: impl FnOnce(Self) -> Work) -> T
    where
        T: Send + 'static,
        Work: Future<Output = T> + Send + 'static,
    {
        let abandoned = CancelOnDrop(Cancel::new());
        unblock(work(self.cancel_on(&abandoned.0))).await
    }

    pub(crate) async fn files(&self, need: Need) -> Result<Files> {
        self.open(&self.origin, need).await
    }

    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    pub(crate) async fn network(&self, files: &Files, reading: Reading) -> Result<Network> {
        let options = &self.options;
        let head_files = self.draft_head_files(reading).await?;
        check(options)?;

        let blueprint = Blueprint::read(files, head_files.as_ref()).await?;
        let settings = Settings {
            context: choose_context(options.context, blueprint.trained_context())?,
            kv_cache: options.kv_cache,
            quantization: options.quantization,
        };
        let drafts_with_mtp = options.draft == Draft::Mtp;
        blueprint.build(settings, drafts_with_mtp, reading).await
    }

    pub(crate) async fn engine(&self, network: Network) -> Result<Arc<Engine>> {
        let engine = Engine::load(network, &self.options, &|progress| self.report(progress)).await?;
        Ok(Arc::new(engine))
    }

    /// The files of an MTP head that is stored apart from the model.
    async fn draft_head_files(&self, reading: Reading) -> Result<Option<Files>> {
        let Some(origin) = &self.draft_model else { return Ok(None) };
        let need = match reading {
            Reading::ToRun => Need::Weights,
            Reading::ToMeasure => Need::Headers,
        };
        self.open(origin, need).await.map(Some)
    }

    async fn open(&self, origin: &Origin, need: Need) -> Result<Files> {
        let progress = |done, total| self.report(Progress { stage: Stage::Download, done, total });
        let location = origin.find(need, &progress)?;
        Files::open(location).await
    }

    /// Tells the caller how far the load has come, and fails if the load has been cancelled.
    fn report(&self, progress: Progress) -> Result<()> {
        (self.progress)(progress);
        ensure!(!self.cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
        Ok(())
    }
}

/// Checks the settings that do not depend on the model.
fn check(options: &Options) -> Result<()> {
    if let Some(drafts) = options.draft_tokens {
        ensure!(
            (1..=MAX_DRAFTS).contains(&drafts),
            InvalidInput,
            "draft tokens must be from 1 to {MAX_DRAFTS}, not {drafts}"
        );
        if options.draft == Draft::None {
            log::warn!("the number of draft tokens has no effect without a source of drafts");
        }
    }
    if let Some(threads) = options.threads.map(NonZero::get) {
        ensure!(threads <= MAX_THREADS, InvalidInput, "threads must be from 1 to {MAX_THREADS}, not {threads}");
    }
    if let Some(replies) = options.slots {
        check_capacity(replies)?;
    }
    Ok(())
}

/// The context to allocate for a model that was trained on `trained` tokens.
fn choose_context(asked: Option<usize>, trained: usize) -> Result<usize> {
    let context = asked.unwrap_or(trained.min(DEFAULT_CONTEXT));
    let is_in_range = (1..=MAX_CONTEXT).contains(&context);
    ensure!(is_in_range, InvalidInput, "the context must be from 1 to {MAX_CONTEXT}, not {context}");
    if context > trained {
        log::warn!("a context of {context} tokens is longer than the {trained} that the model was trained for");
    }
    Ok(context)
}
