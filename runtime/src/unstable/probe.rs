//! Plans and single steps of a model, for the commands that list and time them.

use std::sync::Arc;

use crate::{
    Draft, ModelBuilder, Result,
    api::Need,
    backend::{Dispatch, KernelSource},
    checkpoint::Reading,
    engine::Engine,
    engine::Speculation,
    error::ensure,
    plan::{MAX_COLUMNS, MAX_DECODE_RUN, Shape, TOKENS},
    scheduler::{Request, Scheduler},
};

/// A prime, which spreads the tokens of a made-up prompt over the vocabulary.
const TOKEN_STRIDE: usize = 7919;

/// A model driven by token ids, with no tokenizer.
pub struct Probe {
    engine: Arc<Engine>,
    scheduler: Scheduler,
}

impl Probe {
    /// Each decode step verifies `columns − 1` arbitrary drafts.
    pub async fn load(model: &ModelBuilder, columns: usize) -> Result<Self> {
        ensure!(
            (1..=MAX_DECODE_RUN).contains(&columns),
            InvalidInput,
            "a decode step has 1 to {MAX_DECODE_RUN} columns, not {columns}"
        );
        let network = model.network(&model.files(Need::Weights).await?, Reading::ToRun).await?;
        let engine = model.engine(network).await?;
        let speculation = Speculation { source: Draft::None, tokens: columns - 1 };
        let scheduler = Scheduler::new(engine.clone(), speculation, 1).await?;
        Ok(Self { engine, scheduler })
    }

    /// It reads no weights, so only its plans mean anything.
    pub async fn without_weights(model: &ModelBuilder) -> Result<Self> {
        let mut model = model.clone();
        model.options.skips_upload = true;
        Self::load(&model, 1).await
    }

    /// The back end and its device.
    pub fn device(&self) -> (crate::Backend, &str) {
        let capabilities = self.engine.device.capabilities();
        (capabilities.backend, &capabilities.name)
    }

    /// What a step of generation runs: a decode or verify step of up to 4 tokens, or the end of a prompt.
    pub async fn plan(&mut self, tokens: usize) -> Result<Vec<Dispatch>> {
        let shape = self.shape(tokens)?;
        Ok(self.scheduler.runner.program(shape).await?.dispatches.clone())
    }

    /// The kernels that a GPU compiles for that step.
    pub async fn sources(&mut self, tokens: usize) -> Result<Vec<KernelSource>> {
        let shape = self.shape(tokens)?;
        self.scheduler.runner.sources(shape).await
    }

    fn shape(&self, tokens: usize) -> Result<Shape> {
        let is_in_range = (1..=MAX_COLUMNS).contains(&tokens);
        ensure!(is_in_range, InvalidInput, "a step has 1 to {MAX_COLUMNS} tokens, not {tokens}");
        let outputs = if tokens > MAX_DECODE_RUN { 1 } else { tokens };
        Ok(self.scheduler.runner.shape(tokens, outputs, &[TOKENS]))
    }

    /// Starts a prompt of `length` arbitrary tokens, with room for `steps` decode steps after it.
    ///
    /// Of what earlier prompts have computed, the first `kept` tokens stay in the cache. The device is idle afterwards.
    pub async fn begin(&mut self, length: usize, kept: usize, steps: usize) -> Result<()> {
        let prompt = (0..length).map(|index| (index * TOKEN_STRIDE % self.engine.vocabulary) as u32).collect();
        // Any step may accept all of its drafts, and the last one still needs room to draft.
        let max_tokens = if steps == 0 { 1 } else { (steps + 1) * MAX_DECODE_RUN };
        let request = Request { stable: kept, most_reused: kept, ..Request::greedy(prompt, max_tokens) };
        self.engine.check(&request.prompt)?;
        self.scheduler.runner.drain().await?;
        self.scheduler.begin(0, request);
        Ok(())
    }

    /// Runs until there is a new token: through the rest of the prompt, or else for one decode step.
    pub async fn next_token(&mut self) -> Result<()> {
        ensure!(!self.scheduler[0].is_over(), InvalidInput, "the context is too short for this benchmark");
        let before = self.scheduler[0].tokens().len();
        while self.scheduler[0].tokens().len() == before {
            self.scheduler.advance().await?;
            if let Some(error) = self.scheduler[0].failure.take() {
                return Err(error);
            }
        }
        Ok(())
    }
}
