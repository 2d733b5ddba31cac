//! Qwen3.8 Flash Next: Qwen3.5's blocks on several residual streams, sparse attention, and an n-gram embedding.

mod ngram_table;
mod settings;

use std::sync::Arc;

use ngram_table::{NgramTable, TableSettings};

use super::{
    qwen35::Qwen35,
    registry::Name,
    shared::{Architecture, Outline},
};
use crate::{
    Result,
    blocks::{Builder, Convolution, MatrixRole},
    plan::{
        Expr,
        Function::{Sigmoid, SignedRoot, Silu},
        Value,
    },
};

pub(super) const NAMES: &[Name] =
    &[Name::Gguf("qwen4exp", settings::from_gguf), Name::ModelType("qwen4_exp", settings::from_config)];

struct FlashNext {
    base: Qwen35,
    streams: usize,
    /// The rank of the low-rank projection that gates the streams.
    gate_rank: usize,
    ngrams: Option<NgramEmbedding>,
}

struct NgramEmbedding {
    /// It is added to the streams before this layer.
    layer: usize,
    taps: usize,
    table: TableSettings,
}

impl Architecture for FlashNext {
    fn outline(&self) -> Outline {
        self.base.outline()
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let base = &self.base;
        let embedded = base.decoder.embedding().apply(model)?;
        let x = model.graph.residual(embedded.tiled(self.streams));
        let x = model.layers(base.recurrences.iter().enumerate(), x, |model, (layer, recurrence), mut x| {
            if let Some(ngrams) = &self.ngrams
                && ngrams.layer == layer
            {
                x = self.add_ngrams(model, ngrams, x)?;
            }
            let x = self.connect(model, "hc_attn", x, |model, x| base.mix(model, recurrence, x))?;
            self.connect(model, "hc_ffn", x, |model, x| {
                let update = base.feed_forward.apply(model, x)?;
                Ok(model.graph.residual(update))
            })
        })?;

        let picked = model.graph.pick(x);
        let normed = self.norm_each_stream(model, "output_hc_norm", picked)?;
        let down = model.project_as(MatrixRole::Vocabulary, "output_hc_down", normed, self.gate_rank)?;
        let mean = self.gated_mean(model, MatrixRole::Vocabulary, "output_hc_up", normed, down)?;
        base.decoder.head.apply(model, mean)
    }
}

impl FlashNext {
    fn stream_width(&self) -> usize {
        self.base.decoder.width
    }

    /// The share of one stream in a mean.
    fn share(&self) -> f32 {
        1.0 / self.streams as f32
    }

    /// A hyper-connection: `block` reads a mean of the streams, and its output is added to each.
    fn connect(
        &self,
        model: &mut Builder,
        prefix: &str,
        x: Value,
        block: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let stem = |name| format!("{prefix}_{name}");
        let normed = self.norm_each_stream(model, &stem("norm"), x)?;
        let parts = [(&*stem("down"), self.gate_rank), (&*stem("inject"), self.streams)];
        let [down, inject] = model.project_each(MatrixRole::Ordinary, &stem("down_inject"), parts, normed)?;
        let mean = self.gated_mean(model, MatrixRole::Ordinary, &stem("up"), normed, down)?;

        let update = block(model, mean)?;
        let strength = Sigmoid.of(inject.stretched(update.width) * self.share()) * 2.0;
        Ok(model.graph.residual(x + strength * update.tiled(self.streams)))
    }

    /// The mean of the `normed` streams, with a gate on each element. The matrix `up` makes the gates from `down`.
    fn gated_mean(&self, model: &mut Builder, role: MatrixRole, up: &str, normed: Value, down: Value) -> Result<Value> {
        let width = self.stream_width();
        let low_rank = model.graph.map(Silu.of(down * self.share()));
        let gates = model.project_as(role, up, low_rank, normed.width)?;
        let gated = |stream| Sigmoid.of(gates.part(stream, width)) * normed.part(stream, width);
        Ok(model.graph.map(Expr::sum((0..self.streams).map(gated)) * self.share()))
    }

    fn norm_each_stream(&self, model: &mut Builder, stem: &str, x: Value) -> Result<Value> {
        let norm = self.base.decoder.norm;
        let formula = norm.formula_by_group(model, stem, x.into(), self.stream_width(), x.width)?;
        Ok(model.graph.map(formula))
    }

    /// Each stream takes as much of the n-gram embedding as its key agrees with the stream.
    fn add_ngrams(&self, model: &mut Builder, ngrams: &NgramEmbedding, x: Value) -> Result<Value> {
        let width = self.stream_width();
        let table = NgramTable::new(model.tensors, &ngrams.table)?;
        let rows = model.graph.looked_up_input("ngrams", Arc::new(table));
        let key = model.project("ple_key", rows, x.width)?;
        let value = model.project("ple_value", rows, width)?;

        let key = self.norm_each_stream(model, "ple_norm_key", key)?;
        let query = self.norm_each_stream(model, "ple_norm_query", x)?;
        let scores = model.graph.dot(key, query, self.streams);
        let gate = Sigmoid.of(SignedRoot.of(scores.stretched(width) * (width as f32).sqrt().recip()));
        let update = model.graph.residual(gate * value.tiled(self.streams));

        let normed = self.norm_each_stream(model, "ple_norm_conv", update)?;
        let convolution = Convolution { taps: ngrams.taps, dilation: ngrams.table.longest, activation: Some(Silu) };
        let convolved = convolution.apply(model, "ple_conv1d", normed)?;
        Ok(model.graph.residual(x + update + convolved))
    }
}
