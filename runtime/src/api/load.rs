//! The steps of a load: from files to graphs, and from graphs to an engine.

use std::{num::NonZero, sync::Arc};

use super::{Language, Model, ModelBuilder, Need, Origin, origin::find};
use crate::{
    Cancel, Draft, MemoryEstimate, Progress, Result, Stage,
    blocks::Settings,
    cancel::CancelOnDrop,
    checkpoint::{Files, Reading},
    engine::{Engine, Options},
    error::ensure,
    families::Blueprint,
    plan::{MAX_DECODE_RUN, Network},
    wait::unblock,
};

const DEFAULT_CONTEXT: usize = 4096;
const MAX_CONTEXT: usize = 1 << 24;
const MAX_THREADS: usize = 1024;

impl ModelBuilder {
    /// The memory that the model will take with these settings. It reads only headers, on the hub too.
    pub async fn estimate(&self) -> Result<MemoryEstimate> {
        let own = self.clone();
        unblock(async move {
            let mut network = own.network(&own.files(Need::Headers).await?, Reading::ToMeasure).await?;
            let stacks = network.optimize(&own.options.disabled);
            MemoryEstimate::of(&network, &stacks)
        })
        .await
    }

    /// Downloads the model if need be, and brings it onto the device.
    pub async fn load(self) -> Result<Model> {
        let abandoned = CancelOnDrop(Cancel::new());
        let own = self.cancel_on(&abandoned.0);
        unblock(async move {
            let files = own.files(Need::Weights).await?;
            let network = own.network(&files, Reading::ToRun).await?;
            let language = Arc::new(Language::read(&files).await?);
            drop(files);
            Ok(Model { engine: own.engine(network).await?, language })
        })
        .await
    }

    pub(crate) async fn files(&self, need: Need) -> Result<Files> {
        self.open(&self.origin, need).await
    }

    pub(crate) async fn network(&self, files: &Files, reading: Reading) -> Result<Network> {
        let need = if matches!(reading, Reading::ToRun) { Need::Weights } else { Need::Headers };
        let head = match &self.draft_model {
            Some(origin) => Some(self.open(origin, need).await?),
            None => None,
        };
        build_network(&self.options, files, head.as_ref(), reading).await
    }

    pub(crate) async fn engine(&self, network: Network) -> Result<Arc<Engine>> {
        Engine::load(network, &self.options, &|progress| self.report(progress)).await.map(Arc::new)
    }

    async fn open(&self, origin: &Origin, need: Need) -> Result<Files> {
        let progress = |done, total| self.report(Progress { stage: Stage::Download, done, total });
        let location = match origin {
            Origin::Named(name) => find(name, need, &progress)?,
            Origin::Given(location) => location.clone(),
        };
        Files::open(location).await
    }

    fn report(&self, progress: Progress) -> Result<()> {
        (self.progress)(progress);
        ensure!(!self.cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
        Ok(())
    }
}

/// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
async fn build_network(
    options: &Options,
    files: &Files,
    mtp_head: Option<&Files>,
    reading: Reading,
) -> Result<Network> {
    let drafts = options.draft_tokens.unwrap_or(1);
    ensure!((1..MAX_DECODE_RUN).contains(&drafts), InvalidInput, "draft tokens must be from 1 to 3, not {drafts}");
    if options.draft == Draft::None && options.draft_tokens.is_some() {
        log::warn!("the number of draft tokens has no effect without a source of drafts");
    }
    let threads = options.threads.map_or(1, NonZero::get);
    ensure!(threads <= MAX_THREADS, InvalidInput, "threads must be from 1 to {MAX_THREADS}, not {threads}");
    let blueprint = Blueprint::read(files, mtp_head).await?;
    let trained = blueprint.trained_context();
    let context = options.context.unwrap_or(trained.min(DEFAULT_CONTEXT));
    ensure!(
        (1..=MAX_CONTEXT).contains(&context),
        InvalidInput,
        "the context must be from 1 to {MAX_CONTEXT}, not {context}"
    );
    if context > trained {
        log::warn!("a context of {context} tokens is longer than the {trained} that the model was trained for");
    }
    let settings = Settings { context, kv_cache: options.kv_cache, quantization: options.quantization };
    blueprint.build(settings, options.draft == Draft::Mtp, reading).await
}
