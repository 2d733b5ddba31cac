//! Loads an embedder or a reranker, or measures one from its headers.

use std::sync::Arc;

use super::{
    Embedder, Reranker,
    framing::Framing,
    pipeline::{Pipeline, TRUNK},
    settings::TextSettings,
};
use crate::{
    DryRun, MemoryEstimate, ModelBuilder, Result, Task,
    api::{Need, load::check_options, origin::Check},
    backend::Dispatch,
    blocks::Settings,
    checkpoint::{Files, Reading},
    engine::{Encoder, MAX_ENCODED},
    error::{ensure, error},
    families::{EMBEDDING_GEMMA, EncoderBlueprint, EncoderShape, QWEN3},
    plan::{Graph, HIDDEN},
};

/// A model whose files have been understood, before any device has it.
struct Built {
    graphs: Vec<Graph>,
    shape: EncoderShape,
    framing: Framing,
}

impl Built {
    /// Why its results may not be those of the model that the user has in mind.
    async fn doubt(&self, files: &Files, task: Task, architecture: &str) -> Result<Option<&'static str>> {
        if Task::of(files).await? == Task::Generate {
            return Ok(Some("does not say that it was trained to rerank"));
        }
        let (Task::Embed, Files::Gguf { metadata, .. }) = (task, files) else { return Ok(None) };
        let has_pooling = metadata.has(&format!("{architecture}.pooling_type"));
        let adds_no_token = self.framing.missing_end.is_none() && self.framing.tokenizer.encode("", true)?.is_empty();
        Ok(match architecture {
            QWEN3 if adds_no_token => Some("ends texts with no token, unlike Qwen3-Embedding; use a newer conversion"),
            EMBEDDING_GEMMA if !self.shape.has_head => {
                Some("lacks EmbeddingGemma's dense layers, so its vectors differ")
            }
            _ if !has_pooling => Some("does not record its pooling, so the usual one of its architecture is taken"),
            _ => None,
        })
    }
}

impl ModelBuilder {
    /// What the model's files say that it is for. It reads only headers, on the hub too.
    pub async fn task(&self) -> Result<Task> {
        let read = |builder: Self| async move { Task::of(&builder.files(Need::Headers).await?).await };
        self.clone().run_unblocked(read).await
    }

    /// As [`Self::load`], for a model that turns texts into vectors.
    ///
    /// The [context](Self::context) is the most tokens of a text, in the place of the limit in the model's files. The
    /// settings for caches, drafts, templates and splitting have no effect.
    pub async fn load_embedder(self) -> Result<Embedder> {
        let pipeline = self.run_unblocked(|builder| builder.load_pipeline(Task::Embed)).await?;
        Ok(Embedder { pipeline })
    }

    /// As [`Self::load_embedder`], for a model that scores documents against a query.
    pub async fn load_reranker(self) -> Result<Reranker> {
        let pipeline = self.run_unblocked(|builder| builder.load_pipeline(Task::Rerank)).await?;
        Ok(Reranker { pipeline })
    }

    async fn load_pipeline(self, task: Task) -> Result<Arc<Pipeline>> {
        let builder = &self;
        let check: &Check =
            &|files| Box::pin(async move { builder.try_encoder(&files, task).await?.backend.map(drop) });
        let files = self.model_files(Need::Weights, check).await?;
        let Built { graphs, shape, framing } = self.build_encoder(&files, task, Reading::ToRun).await?;
        // A GGUF header holds the whole vocabulary, which should not stay in memory beside the weights.
        drop(files);
        let encoder = Encoder::load(graphs, &self.options, &|progress| self.report(progress)).await?;
        Ok(Arc::new(Pipeline { encoder, shape, framing }))
    }

    pub(crate) async fn estimate_encoder(&self, files: &Files, task: Task) -> Result<MemoryEstimate> {
        let Built { graphs, .. } = self.build_encoder(files, task, Reading::ToMeasure).await?;
        Encoder::estimate(graphs, &self.options)
    }

    pub(in crate::api) async fn try_encoder(&self, files: &Files, task: Task) -> Result<DryRun> {
        let Built { graphs, .. } = self.build_encoder(files, task, Reading::ToMeasure).await?;
        let MemoryEstimate { weights, context, .. } = Encoder::estimate(graphs.clone(), &self.options)?;
        let (backend, passed_over) = match Encoder::find_device(graphs, &self.options).await {
            Ok((device, passed_over)) => (Ok(device.capabilities().backend), passed_over),
            Err(error) => (Err(error), Vec::new()),
        };
        Ok(DryRun {
            backend,
            passed_over,
            #[cfg(not(target_family = "wasm"))]
            split: None,
            weight_bytes: weights,
            state_bytes: 0,
            context,
        })
    }

    async fn build_encoder(&self, files: &Files, task: Task, reading: Reading) -> Result<Built> {
        check_options(&self.options)?;
        let blueprint = EncoderBlueprint::read(files, task).await?;
        let text_settings = TextSettings::read(files).await?;
        let limit = self.choose_limit(text_settings.limit, &blueprint, reading)?;
        let framing = Framing::read(files, task, blueprint.name, text_settings, limit).await?;

        let find_token = |word: &str| {
            let missing = || error!(InvalidInput, "{} is no reranker: it has no token for `{word}`", files.origin());
            framing.tokenizer.inner.token_id(word).ok_or_else(missing)
        };
        let settings = Settings {
            context: limit,
            is_context_chosen: true,
            keeps_state: false,
            kv_cache: self.options.kv_cache,
            quantization: self.options.quantization,
        };
        let architecture = blueprint.name;
        let (graphs, shape) = blueprint.build(files, task, &find_token, settings, reading).await?;
        let built = Built { graphs, shape, framing };
        if reading == Reading::ToRun
            && let Some(doubt) = built.doubt(files, task, architecture).await?
        {
            log::warn!("{} {doubt}", files.origin());
        }
        Ok(built)
    }

    /// The most tokens of a text, for a model whose files say `stated`.
    fn choose_limit(&self, stated: Option<usize>, model: &EncoderBlueprint, reading: Reading) -> Result<usize> {
        let trained = model.trained_context();
        let Some(asked) = self.options.context else {
            return Ok(stated.unwrap_or(trained).min(trained).min(MAX_ENCODED));
        };
        let most = if model.has_fixed_positions() { trained.min(MAX_ENCODED) } else { MAX_ENCODED };
        ensure!(
            (1..=most).contains(&asked),
            InvalidInput,
            "this model's context must be from 1 to {most}, not {asked}"
        );
        // A load may measure the model first, and should warn only once.
        if asked > trained && reading == Reading::ToRun {
            log::warn!("a context of {asked} tokens is longer than the {trained} that the model was trained for");
        }
        Ok(asked)
    }

    /// What a step of the trunk runs, or `None` for a model that generates. It reads no weights.
    pub(crate) async fn encoder_plan(&self) -> Result<Option<Vec<Dispatch>>> {
        let task = self.task().await?;
        if task == Task::Generate {
            return Ok(None);
        }
        let mut builder = self.clone();
        builder.options.skips_upload = true;
        builder.load_pipeline(task).await?.encoder.dispatches(TRUNK, &[HIDDEN]).await.map(Some)
    }
}
