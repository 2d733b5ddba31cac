//! Qwen3.8 Flash Next: Qwen3.5's blocks on several residual streams, and an n-gram embedding.

use std::sync::Arc;

use super::{Builder, NgramTable, feed_forward::feed_forward, qwen35::mix};
use crate::{
    Result,
    checkpoint::{Ngrams, Streams},
    error::error,
    plan::{Expr, Function::*, Value},
};

pub(super) fn build(model: &mut Builder) -> Result<()> {
    let config = model.config;
    let streams = config.streams.ok_or_else(|| error!(InvalidModel, "the hyper-connection settings are missing"))?;

    let embedded = model.embed(1.0)?;
    let x = model.graph.residual(embedded.tiled(streams.count));
    let x = model.layers(x, |model, layer, mut x| {
        if let Some(ngrams) = config.ngrams.as_ref().filter(|ngrams| ngrams.layers.contains(&layer)) {
            let table = Arc::new(NgramTable::new(model, ngrams)?);
            let rows = model.graph.looked_up_input("ngrams", table);
            x = add_ngrams(model, x, streams, ngrams, rows)?;
        }
        let x = connect(model, x, streams, "hc_attn", |model, x| mix(model, x, config.mixers[layer]))?;
        connect(model, x, streams, "hc_ffn", |model, x| feed_forward(model, x).map(|sum| model.graph.residual(sum)))
    })?;

    let picked = model.graph.pick(x);
    let normed = stream_norm(model, "output_hc_norm", picked)?;
    let down = model.project("output_hc_down", normed, streams.rank)?;
    let mean = gated_mean(model, normed, down, streams, "output_hc")?;
    model.head(mean)
}

/// A hyper-connection: `block` reads a mean of the streams, and its output is added to each.
fn connect(
    model: &mut Builder,
    x: Value,
    streams: Streams,
    prefix: &str,
    block: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let [norm, down, inject, joined] = ["norm", "down", "inject", "down_inject"].map(|name| format!("{prefix}_{name}"));
    let normed = stream_norm(model, &norm, x)?;
    let [down, inject] =
        model.project_each(&joined, [(&down, streams.rank), (&inject, streams.count)], normed, None)?;
    let mean = gated_mean(model, normed, down, streams, prefix)?;
    let update = block(model, mean)?;
    let strength = Sigmoid.of(inject.stretched(update.width) * (1.0 / streams.count as f32)) * 2.0;
    Ok(model.graph.residual(x + strength * update.tiled(streams.count)))
}

fn gated_mean(model: &mut Builder, normed: Value, down: Value, streams: Streams, prefix: &str) -> Result<Value> {
    let (width, share) = (model.config.width, 1.0 / streams.count as f32);
    let low_rank = model.graph.map(Silu.of(down * share));
    let gates = model.project(&format!("{prefix}_up"), low_rank, normed.width)?;
    let gated = |stream| Sigmoid.of(gates.part(stream, width)) * normed.part(stream, width);
    Ok(model.graph.map(Expr::sum((0..streams.count).map(gated)) * share))
}

fn stream_norm(model: &mut Builder, stem: &str, x: Value) -> Result<Value> {
    let norm = model.group_norm(stem, x, model.config.width, x.width)?;
    Ok(model.graph.map(norm))
}

/// Each stream takes as much of the n-gram embedding as its key agrees with the stream.
fn add_ngrams(model: &mut Builder, x: Value, streams: Streams, ngrams: &Ngrams, rows: Value) -> Result<Value> {
    let width = model.config.width;
    let (key, value) = (model.project("ple_key", rows, x.width)?, model.project("ple_value", rows, width)?);
    let (key, query) = (stream_norm(model, "ple_norm_key", key)?, stream_norm(model, "ple_norm_query", x)?);
    let scores = model.graph.dot(key, query, streams.count);
    let gate = Sigmoid.of(SignedRoot.of(scores.stretched(width) * (width as f32).sqrt().recip()));
    let update = model.graph.residual(gate * value.tiled(streams.count));

    let normed = stream_norm(model, "ple_norm_conv", update)?;
    let convolved = model.conv("ple_conv1d", normed, ngrams.taps, ngrams.length)?;
    Ok(model.graph.residual(x + update + convolved))
}
