//! The steps of a load: from an origin to files, from files to graphs, and from graphs to an engine.

use std::{num::NonZero, sync::Arc};

use super::{
    Language, Model, ModelBuilder, Need, Origin, Tokenizer,
    batch::check_capacity,
    origin::{Check, Search},
    saved::Identity,
    vision::VisionSlot,
};
use crate::{
    Cancel, Draft, MemoryEstimate, Progress, Result, Stage,
    blocks::Settings,
    cancel::CancelOnDrop,
    checkpoint::{Files, Reading},
    engine::{Engine, MAX_DRAFTS, Options, state_bytes},
    error::ensure,
    families::Blueprint,
    plan::{Network, PAGE},
    repository::FetchScope,
    wait::unblock,
};

const MAX_CONTEXT: usize = 1 << 24;
/// Ends a reply that loops. A caller who has chosen a context has set that bound already.
const DEFAULT_MAX_TOKENS: usize = 32_768;
const MAX_THREADS: usize = 1024;

impl ModelBuilder {
    /// Downloads the model if need be, and brings it onto the device.
    ///
    /// Nothing is downloaded, and no cached revision is replaced, unless a [dry run](Self::dry_run) finds a back end.
    pub async fn load(self) -> Result<Model> {
        self.run_unblocked(|builder| async move {
            let files = builder.files_that_load().await?;
            let network = builder.network(&files, Reading::ToRun).await?;
            let mut language = None;
            if builder.loads_tokenizer {
                language = Some(Arc::new(Language::read(&files, builder.chat_template.as_deref()).await?));
            }
            let mut identity = Identity::new(&files, &builder.options).await?;
            let vision = Arc::new(VisionSlot::find(&builder, &files).await?);
            // A GGUF header holds the whole vocabulary, which should not stay in memory beside the weights.
            drop(files);
            let engine = builder.engine(network).await?;
            // The system has just cached the weights, so the samples seldom wait for a disk. A browser has no local files.
            if cfg!(not(target_family = "wasm")) {
                identity.fingerprint.read_local().await;
            }
            let default_max_tokens = builder.options.context.unwrap_or(DEFAULT_MAX_TOKENS);
            Ok(Model {
                engine,
                language,
                default_max_tokens,
                identity: Arc::new(identity),
                vision,
                recent_spans: Arc::default(),
            })
        })
        .await
    }

    /// Loads only the model's tokenizer. It reads no weights, and takes a model of any architecture.
    ///
    /// From the hub it downloads the tokenizer's files, which for a GGUF model means its first file.
    pub async fn load_tokenizer(&self) -> Result<Tokenizer> {
        let read = |builder: Self| async move {
            let check: &Check = &|files| Box::pin(async move { Tokenizer::read(&files).await.map(drop) });
            Tokenizer::read(&builder.model_files(Need::Tokenizer, check).await?).await
        };
        self.clone().run_unblocked(read).await
    }

    /// The memory that the model will take with these settings. It reads only headers, on the hub too.
    ///
    /// With no [context](Self::context), a session counts with all that the model was trained for, as far as any
    /// [limit on the cache](Self::cache_memory) allows. A load needs much less, and a [dry run](Self::dry_run) tells
    /// whether it has that.
    pub async fn estimate(&self) -> Result<MemoryEstimate> {
        let measure = |builder: Self| async move {
            let files = builder.files(Need::Headers).await?;
            #[cfg(feature = "encoders")]
            if let Some(task) = crate::Task::of_encoder(&files).await? {
                return builder.estimate_encoder(&files, task).await;
            }
            builder.memory_of(builder.network(&files, Reading::ToMeasure).await?)
        };
        self.clone().run_unblocked(measure).await
    }

    pub(super) fn memory_of(&self, mut network: Network) -> Result<MemoryEstimate> {
        let stacks = network.optimize(&self.options.disabled);
        let mut context = network.trunk.context;
        if let (None, Some(budget)) = (self.options.context, self.options.cache_memory) {
            let fits = |pages: &usize| state_bytes(&network, pages * PAGE) <= budget;
            context = context.min((1..=context.div_ceil(PAGE)).take_while(fits).count() * PAGE);
        }
        MemoryEstimate::of(&network, &stacks, context, self.options.asked_backend())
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

    /// The model's files. They are downloaded only if the graphs can be built from their headers.
    pub(crate) async fn files(&self, need: Need) -> Result<Files> {
        let check: &Check = &|files| Box::pin(async move { self.network(&files, Reading::ToMeasure).await.map(drop) });
        self.model_files(need, check).await
    }

    /// The model's files. They are downloaded only if their tokenizer is read too, and a device has room.
    async fn files_that_load(&self) -> Result<Files> {
        check_options(&self.options)?;
        let check: &Check = &|files| Box::pin(async move { self.try_devices(files).await?.backend.map(drop) });
        self.model_files(Need::Weights, check).await
    }

    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    pub(crate) async fn network(&self, files: &Files, reading: Reading) -> Result<Network> {
        check_options(&self.options)?;
        let head_files = self.draft_head_files(files, reading).await?;
        let network = self.build(files, head_files.as_ref(), reading).await;
        // A model that can generate does so whatever it is meant for, so its task only explains a failure.
        #[cfg(feature = "encoders")]
        if let Err(crate::ErrorKind::Unsupported | crate::ErrorKind::InvalidModel) =
            network.as_ref().map_err(crate::Error::kind)
            && let Ok(Some(task)) = crate::Task::of_encoder(files).await
        {
            return Err(task.refusal(files));
        }
        network
    }

    async fn build(&self, files: &Files, head_files: Option<&Files>, reading: Reading) -> Result<Network> {
        let options = &self.options;
        let blueprint = Blueprint::read(files, head_files).await?;
        let trained_context = blueprint.trained_context();
        let settings = Settings {
            context: choose_context(options.context, trained_context)?,
            is_context_chosen: options.context.is_some(),
            keeps_state: true,
            kv_cache: options.kv_cache,
            quantization: options.quantization,
        };
        // A load may measure the model first, and should warn only once.
        if reading == Reading::ToRun {
            warn_of_settings(options, settings.context, trained_context);
        }
        let drafts_with_mtp = options.draft == Draft::Mtp;
        blueprint.build(settings, drafts_with_mtp, reading).await
    }

    pub(crate) async fn engine(&self, network: Network) -> Result<Arc<Engine>> {
        let engine = Engine::load(network, &self.options, &|progress| self.report(progress)).await?;
        Ok(Arc::new(engine))
    }

    pub(super) async fn model_files(&self, need: Need, check: &Check<'_>) -> Result<Files> {
        self.open(&self.origin, Search { need, scope: FetchScope::Model, check, access: &self.access }).await
    }

    /// The files of an MTP head that is stored apart from the `model`.
    pub(super) async fn draft_head_files(&self, model: &Files, reading: Reading) -> Result<Option<Files>> {
        let Some(origin) = &self.draft_model else { return Ok(None) };
        let need = match reading {
            Reading::ToRun => Need::Weights,
            Reading::ToMeasure => Need::Headers,
        };
        let check: &Check =
            &|head| Box::pin(async move { self.build(model, Some(&head), Reading::ToMeasure).await.map(drop) });
        self.open(origin, Search { need, scope: FetchScope::DraftHead, check, access: &self.access }).await.map(Some)
    }

    async fn open(&self, origin: &Origin, search: Search<'_, '_>) -> Result<Files> {
        let progress = |done, total| self.report(Progress { stage: Stage::Download, done, total });
        let location = origin.find(&search, &progress)?;
        #[cfg(not(target_family = "wasm"))]
        let location = location.watched_by(self.options.watcher.as_ref());
        Files::open(location).await
    }

    /// Tells the caller how far the load has come, and fails if the load has been cancelled.
    pub(super) fn report(&self, progress: Progress) -> Result<()> {
        (self.progress)(progress);
        ensure!(!self.access.cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
        Ok(())
    }
}

/// Checks the settings that do not depend on the model.
pub(super) fn check_options(options: &Options) -> Result<()> {
    if let Some(drafts) = options.draft_tokens {
        ensure!(
            (1..=MAX_DRAFTS).contains(&drafts),
            InvalidInput,
            "draft tokens must be from 1 to {MAX_DRAFTS}, not {drafts}"
        );
    }
    if let Some(threads) = options.threads.map(NonZero::get) {
        ensure!(threads <= MAX_THREADS, InvalidInput, "threads must be from 1 to {MAX_THREADS}, not {threads}");
    }
    ensure!(options.cache_memory != Some(0), InvalidInput, "the cache's memory must be more than 0 bytes");
    if let Some(replies) = options.slots {
        check_capacity(replies)?;
    }
    Ok(())
}

/// The most tokens that the graphs take, for a model that was trained on `trained`.
fn choose_context(asked: Option<usize>, trained: usize) -> Result<usize> {
    let context = asked.unwrap_or(trained.min(MAX_CONTEXT));
    let is_in_range = (1..=MAX_CONTEXT).contains(&context);
    ensure!(is_in_range, InvalidInput, "the context must be from 1 to {MAX_CONTEXT}, not {context}");
    Ok(context)
}

fn warn_of_settings(options: &Options, context: usize, trained: usize) {
    if options.draft_tokens.is_some() && options.draft == Draft::None {
        log::warn!("the number of draft tokens has no effect without a source of drafts");
    }
    if context > trained {
        log::warn!("a context of {context} tokens is longer than the {trained} that the model was trained for");
    }
}
