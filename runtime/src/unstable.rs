//! What the command line's diagnostic commands need. It is no part of the public API, and may change at any time.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;

pub use crate::backend::Dispatch;
use crate::{
    Draft, ModelBuilder, Result,
    backend::Sampler,
    chat::read_tokenizer,
    checkpoint::{Checkpoint, Files, Mixer, Type},
    engine::Engine,
    error::ensure,
    plan::{MAX_COLUMNS, NARROW, Wanted},
    session::{Request, Sequence, Speculation},
};

/// Needs no weights, and takes any architecture.
pub async fn tokenize(model: &ModelBuilder, text: &str, add_special: bool) -> Result<Vec<u32>> {
    read_tokenizer(&model.files(false).await?).await?.encode(text, add_special)
}

/// Renders a chat template with the variables in a JSON object.
pub fn render_template(source: &str, variables: &serde_json::Value) -> Result<String> {
    crate::text::render_template(source, variables)
}

/// What a model's headers say.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Summary {
    pub format: &'static str,
    pub architecture: String,
    pub layers: usize,
    pub recurrent_layers: usize,
    pub width: usize,
    pub feed_forward_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub experts: usize,
    pub vocabulary: usize,
    pub context: usize,
    pub mtp_head: bool,
    pub rotated: bool,
    pub parameters: u64,
    pub bytes_by_type: BTreeMap<String, u64>,
    pub tensors: Vec<TensorSummary>,
}

/// One stored tensor.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct TensorSummary {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub shape: Vec<u64>,
}

/// Reads no weights.
pub async fn inspect(model: &ModelBuilder) -> Result<Summary> {
    let files = model.files(true).await?;
    let checkpoint = Checkpoint::read(&files).await?;
    let mtp_head = checkpoint.has_mtp_head();
    let Checkpoint { config, mut tensors, rotations } = checkpoint;
    let mut summary = Summary {
        format: if matches!(files, Files::Gguf { .. }) { "GGUF" } else { "safetensors" },
        layers: config.mixers.len(),
        recurrent_layers: config.mixers.iter().filter(|&&mixer| mixer == Mixer::Delta).count(),
        architecture: config.name,
        width: config.width,
        feed_forward_width: config.experts.map_or(config.ffn_width, |experts| experts.width),
        heads: config.heads,
        kv_heads: config.kv_heads,
        head_width: config.head_width,
        experts: config.experts.map_or(0, |experts| experts.count),
        vocabulary: tensors.table("token_embd.weight")?.rows,
        context: config.context,
        mtp_head,
        rotated: rotations.is_some(),
        parameters: 0,
        bytes_by_type: BTreeMap::new(),
        tensors: Vec::new(),
    };
    for tensor in files.tensors().await? {
        let kind = match &tensor.kind {
            Type::Weights(format) => format!("{format:?}"),
            Type::Integers => "I64".into(),
            Type::Other(name) => name.clone(),
        };
        summary.parameters = summary.parameters.saturating_add(tensor.count().unwrap_or(0));
        *summary.bytes_by_type.entry(kind.clone()).or_default() += tensor.room;
        summary.tensors.push(TensorSummary { name: tensor.name, kind, shape: tensor.shape });
    }
    Ok(summary)
}

/// A model driven by token ids, with no tokenizer.
pub struct Probe {
    engine: Arc<Engine>,
    sequence: Sequence,
}

impl Probe {
    /// Each decode step verifies `columns − 1` arbitrary drafts.
    pub async fn load(model: &ModelBuilder, columns: usize) -> Result<Self> {
        ensure!(
            (1..=NARROW).contains(&columns),
            InvalidInput,
            "a decode step has 1 to {NARROW} columns, not {columns}"
        );
        let network = model.network(&model.files(true).await?).await?;
        let engine = model.engine(network).await?;
        let sequence = Sequence::new(engine.clone(), Speculation { source: Draft::None, tokens: columns - 1 }).await?;
        Ok(Self { engine, sequence })
    }

    /// The back end and its device.
    pub fn device(&self) -> (crate::Backend, &str) {
        let capabilities = self.engine.device.capabilities();
        (capabilities.backend, &capabilities.name)
    }

    /// Gives `each` the logits of every token in turn, fed `chunk` at a time.
    pub async fn logits(&mut self, tokens: &[u32], chunk: usize, each: impl FnMut(&[f32])) -> Result<()> {
        self.sequence.logits(tokens, chunk, each).await
    }

    /// What a step of generation runs: a decode or verify step of up to 4 tokens, or the end of a prompt.
    pub async fn plan(&mut self, tokens: usize) -> Result<Vec<Dispatch>> {
        ensure!(
            (1..=MAX_COLUMNS).contains(&tokens),
            InvalidInput,
            "a step has 1 to {MAX_COLUMNS} tokens, not {tokens}"
        );
        let wanted = Wanted { tokens: true, ..Wanted::default() };
        Ok(self.sequence.runner.program(tokens, if tokens > NARROW { 1 } else { tokens }, wanted).await?.1.clone())
    }

    /// Times a prompt of `prompt` tokens, and then `steps` decode steps, after `depth` tokens of untimed context.
    pub async fn time(&mut self, depth: usize, prompt: usize, steps: usize) -> Result<[Duration; 2]> {
        let vocabulary = self.engine.vocabulary;
        let tokens = |count| (0..count).map(|index| (index * 7919 % vocabulary) as u32).collect();
        let mut times = [Duration::ZERO; 2];
        // Like llama-bench, both start at the depth. The first pass computes the context, unless it is cached.
        let passes = [(depth + 1, 1), (depth + prompt, 1), (depth + 1, steps)];
        for (pass, (length, count)) in passes.into_iter().enumerate().filter(|&(_, (length, _))| length > depth) {
            let max_tokens = if pass == 2 { count * NARROW + NARROW } else { 1 };
            self.sequence
                .begin(&Request { prompt: tokens(length), stable: depth, max_tokens, sampler: Sampler::GREEDY })
                .await?;
            self.sequence.rewind(depth);
            let start = Instant::now();
            for _ in 0..count {
                let before = self.sequence.tokens().len();
                ensure!(!self.sequence.is_full(), InvalidInput, "the context is too short for this benchmark");
                while self.sequence.tokens().len() == before {
                    self.sequence.advance().await?;
                }
            }
            if pass > 0 {
                times[pass - 1] = start.elapsed();
            }
        }
        Ok(times)
    }
}
