//! A model driven by token ids, for tests and benchmarks.

use std::{sync::Arc, time::Duration};

use web_time::Instant;

use crate::{
    Draft, ModelBuilder, Result,
    api::Need,
    backend::{Dispatch, KernelSource},
    checkpoint::Reading,
    engine::Engine,
    error::ensure,
    plan::{MAX_COLUMNS, MAX_DECODE_RUN, Shape, TOKENS},
    scheduler::{Request, Scheduler, Speculation},
};

/// A model driven by token ids, with no tokenizer.
pub struct Probe {
    engine: Arc<Engine>,
    batch: Scheduler,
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
        let batch = Scheduler::new(engine.clone(), Speculation { source: Draft::None, tokens: columns - 1 }, 1).await?;
        Ok(Self { engine, batch })
    }

    /// It reads no weights, so only its plans mean anything.
    pub async fn without_weights(model: &ModelBuilder) -> Result<Self> {
        let mut model = model.clone();
        model.options.skips_upload = true;
        Self::load(&model, 1).await
    }

    /// Takes the vendor's default kernels, so that no self-check can hide a wrong one.
    pub async fn untuned(model: &ModelBuilder) -> Result<Self> {
        let mut model = model.clone();
        model.options.skips_tuning = true;
        Self::load(&model, 1).await
    }

    /// The back end and its device.
    pub fn device(&self) -> (crate::Backend, &str) {
        let capabilities = self.engine.device.capabilities();
        (capabilities.backend, &capabilities.name)
    }

    /// Gives `each` the logits of every token in turn, fed `chunk` at a time.
    pub async fn logits(&mut self, tokens: &[u32], chunk: usize, each: impl FnMut(&[f32])) -> Result<()> {
        self.batch.logits(tokens, chunk, each).await
    }

    /// What a step of generation runs: a decode or verify step of up to 4 tokens, or the end of a prompt.
    pub async fn plan(&mut self, tokens: usize) -> Result<Vec<Dispatch>> {
        let shape = self.shape(tokens)?;
        Ok(self.batch.runner.program(shape).await?.dispatches.clone())
    }

    /// The kernels that a GPU compiles for that step.
    pub async fn sources(&mut self, tokens: usize) -> Result<Vec<KernelSource>> {
        let shape = self.shape(tokens)?;
        self.batch.runner.sources(shape).await
    }

    fn shape(&self, tokens: usize) -> Result<Shape> {
        let is_in_range = (1..=MAX_COLUMNS).contains(&tokens);
        ensure!(is_in_range, InvalidInput, "a step has 1 to {MAX_COLUMNS} tokens, not {tokens}");
        let outputs = if tokens > MAX_DECODE_RUN { 1 } else { tokens };
        Ok(self.batch.runner.shape(tokens, outputs, &[TOKENS]))
    }

    /// Times a prompt of `prompt` tokens, and then `steps` decode steps, after `depth` tokens of untimed context.
    ///
    /// The third time is what this thread worked during those steps, or zero where the system does not tell.
    pub async fn time(&mut self, depth: usize, prompt: usize, steps: usize) -> Result<[Duration; 3]> {
        let vocabulary = self.engine.vocabulary;
        let tokens = |count| (0..count).map(|index| (index * 7919 % vocabulary) as u32).collect();
        let mut times = [Duration::ZERO; 3];
        // Like llama-bench, both start at the depth. The first pass computes the context, unless it is cached.
        let passes = [(depth + 1, 1), (depth + prompt, 1), (depth + 1, steps)];
        for (pass, (length, count)) in passes.into_iter().enumerate().filter(|&(_, (length, _))| length > depth) {
            let max_tokens = if pass == 2 { count * MAX_DECODE_RUN + MAX_DECODE_RUN } else { 1 };
            let request = Request { stable: depth, ..Request::greedy(tokens(length), max_tokens) };
            self.engine.check(&request.prompt)?;
            self.batch.runner.drain().await?;
            self.batch.begin(0, request);
            self.batch.rewind(0, depth);
            let (start, worked) = (Instant::now(), thread_time());
            for _ in 0..count {
                let before = self.batch[0].tokens().len();
                ensure!(!self.batch[0].is_over(), InvalidInput, "the context is too short for this benchmark");
                while self.batch[0].tokens().len() == before {
                    self.batch.advance().await?;
                    self.batch[0].failure.take().map_or(Ok(()), Err)?;
                }
            }
            if pass > 0 {
                (times[pass - 1], times[2]) = (start.elapsed(), thread_time().saturating_sub(worked));
            }
        }
        Ok(times)
    }
}

/// Not the clock around a submission, in which a driver may wait for the GPU.
fn thread_time() -> Duration {
    // Linux brings the count up to date when a thread yields.
    std::thread::yield_now();
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(counts.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok()).unwrap_or(0))
}
