//! Flash Next's settings and tensor names in each format.

use serde_json::json;

use super::{
    FlashNext, NgramEmbedding,
    ngram_table::{Hashing, TableSettings},
};
use crate::{
    Result,
    blocks::{Indexer, RmsNorm},
    checkpoint::{Naming, Tensors, layer_prefix},
    error::{bail, ensure, error},
    families::{
        qwen35,
        shared::{Architecture, Config, Gguf, limits::*, names},
    },
    metadata::Metadata,
    plan::Function,
};

/// The widest head that the kernels of the indexer take.
const MAX_INDEXER_WIDTH: usize = 256;

pub(super) fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let experts = qwen35::experts_from_gguf(file)?;
    let mut base = qwen35::from_gguf(file, experts, Function::Sigmoid)?;
    let keys = &file.keys;
    base.attention.indexer = indexer_from_gguf(keys, base.decoder.norm)?;
    base.attention.check().map_err(|error| error.within(&keys.origin))?;
    Ok(Box::new(FlashNext {
        base,
        streams: keys.size("hyper_connection.count", MAX_UNROLLED)?,
        gate_rank: keys.size("hyper_connection.low_rank", MAX_WIDTH)?,
        ngrams: ngrams_from_gguf(keys)?,
    }))
}

fn indexer_from_gguf(keys: &Metadata, head_norm: RmsNorm) -> Result<Option<Indexer>> {
    if !keys.has("attention.indexer.head_count") {
        return Ok(None);
    }
    // There is one for each layer, and it is zero in those without attention.
    let mut ratios: Vec<usize> = keys.require("attention.compress_ratios")?;
    ratios.retain(|&ratio| ratio > 0);
    ratios.dedup();
    let [block @ 1..=MAX_UNROLLED] = ratios[..] else {
        bail!(Unsupported, "{}: attention.compress_ratios = {ratios:?} is not supported", keys.origin)
    };
    Ok(Some(Indexer {
        heads: keys.size("attention.indexer.head_count", MAX_UNROLLED)?,
        head_width: keys.size("attention.indexer.key_length", MAX_INDEXER_WIDTH)?,
        head_norm,
        block,
        budget: keys.size("attention.indexer.top_k", MAX_POSITIONS)?,
    }))
}

fn ngrams_from_gguf(keys: &Metadata) -> Result<Option<NgramEmbedding>> {
    let Some(layers) = keys.get::<Vec<usize>>("ple.layers")? else { return Ok(None) };
    let table = TableSettings {
        shards: vec!["per_layer_token_embd.weight".to_owned()],
        longest: ngram_size(keys, "ple.ngram_size")?,
        heads_per_length: keys.size("ple.heads_per_ngram", MAX_HEADS)?,
        boundary_token: keys.require("ple.eos_token_id")?,
        hashing: Hashing {
            multipliers: keys.require("ple.layer_multipliers")?,
            head_offsets: keys.require("ple.head_offsets")?,
            head_sizes: keys.require("ple.head_vocab_sizes")?,
        },
    };
    let taps = keys.size("ple.conv_kernel", MAX_UNROLLED)?;
    Ok(Some(NgramEmbedding { layer: sole_ngram_layer(keys, &layers)?, taps, table }))
}

pub(super) fn from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    let experts = qwen35::experts_from_config(config)?;
    let mut base = qwen35::from_config(config, experts, naming())?;
    let keys = &config.keys;
    base.attention.indexer = indexer_from_config(keys, base.decoder.norm)?;
    base.attention.check().map_err(|error| error.within(&keys.origin))?;
    Ok(Box::new(FlashNext {
        base,
        streams: keys.size("hc_count", MAX_UNROLLED)?,
        gate_rank: keys.size("hc_lowrank", MAX_WIDTH)?,
        ngrams: ngrams_from_config(keys, config.tensors)?,
    }))
}

fn indexer_from_config(keys: &Metadata, head_norm: RmsNorm) -> Result<Option<Indexer>> {
    keys.refuse_unless(&[("indexer_kv_heads", json!(1))])?;
    if !keys.has("indexer_n_heads") {
        return Ok(None);
    }
    Ok(Some(Indexer {
        heads: keys.size("indexer_n_heads", MAX_UNROLLED)?,
        head_width: keys.size("indexer_head_dim", MAX_INDEXER_WIDTH)?,
        head_norm,
        block: keys.size("indexer_compress_ratio", MAX_UNROLLED)?,
        budget: keys.size("indexer_budget", MAX_POSITIONS)?,
    }))
}

fn ngrams_from_config(keys: &Metadata, tensors: &mut Tensors) -> Result<Option<NgramEmbedding>> {
    let origin = &keys.origin;
    let counted_from_one: Vec<usize> = keys.get("ple_layer_ids")?.unwrap_or_default();
    if counted_from_one.is_empty() {
        return Ok(None);
    }
    let layer = sole_ngram_layer(keys, &counted_from_one)?.checked_sub(1);
    let layer = layer.ok_or_else(|| error!(InvalidModel, "{origin}: ple_layer_ids must count from 1"))?;
    let boundary_token = keys.token_ids("eos_token_id")?.first().copied();

    // GGUF has no names for these tensors, so they go by their own.
    let prefix = layer_prefix(layer) + "ple.ple_embedding";
    let table = TableSettings {
        shards: table_shards(tensors, &prefix),
        longest: ngram_size(keys, "ngram_size")?,
        heads_per_length: keys.size("heads_per_ngram", MAX_HEADS)?,
        boundary_token: boundary_token.ok_or_else(|| error!(InvalidModel, "{origin}: eos_token_id is missing"))?,
        hashing: Hashing {
            multipliers: tensors.integers(&format!("{prefix}.layer_multipliers"))?,
            head_offsets: tensors.integers(&format!("{prefix}.ngram_heads_offsets"))?,
            head_sizes: tensors.integers(&format!("{prefix}.ngram_heads_vocab_sizes"))?,
        },
    };
    Ok(Some(NgramEmbedding { layer, taps: keys.size("ple_conv_kernel_size", MAX_UNROLLED)?, table }))
}

/// The names of the n-gram table's shards, or of the whole table.
fn table_shards(tensors: &Tensors, prefix: &str) -> Vec<String> {
    let numbered = (0..).map(|shard| format!("{prefix}.ngram_embedding.shard_{shard}.weight"));
    let shards: Vec<_> = numbered.take_while(|name| tensors.has(name)).collect();
    if shards.is_empty() { vec![format!("{prefix}.ngram_embedding.weight")] } else { shards }
}

fn ngram_size(keys: &Metadata, key: &str) -> Result<usize> {
    let size = keys.size(key, MAX_UNROLLED)?;
    ensure!(size > 1, InvalidModel, "{}: ngram_size must be at least 2", keys.origin);
    Ok(size)
}

fn sole_ngram_layer(keys: &Metadata, layers: &[usize]) -> Result<usize> {
    match layers {
        &[layer] => Ok(layer),
        _ => bail!(Unsupported, "{}: n-gram embeddings in several layers (ple layers)", keys.origin),
    }
}

fn naming() -> Naming {
    let around_layers = [
        ("output_hc_norm", "model.hyper_connection_mixer.hc_norm"),
        ("output_hc_down", "model.hyper_connection_mixer.input_mix_weight_down"),
        ("output_hc_up", "model.hyper_connection_mixer.input_mix_weight_up"),
    ];
    let in_layers = [
        ("hc_attn_norm", "attn_hyper_connection.hc_norm"),
        ("hc_attn_down", "attn_hyper_connection.input_mix_weight_down"),
        ("hc_attn_up", "attn_hyper_connection.input_mix_weight_up"),
        ("hc_attn_inject", "attn_hyper_connection.block_inject_weight"),
        ("hc_ffn_norm", "mlp_hyper_connection.hc_norm"),
        ("hc_ffn_down", "mlp_hyper_connection.input_mix_weight_down"),
        ("hc_ffn_up", "mlp_hyper_connection.input_mix_weight_up"),
        ("hc_ffn_inject", "mlp_hyper_connection.block_inject_weight"),
        ("indexer.qk_proj", "self_attn.indexer.index_qk_proj"),
        ("indexer.q_norm", "self_attn.indexer.q_layernorm"),
        ("indexer.k_norm", "self_attn.indexer.k_layernorm"),
        ("ple_key", "ple.key_proj"),
        ("ple_value", "ple.value_proj"),
        ("ple_norm_key", "ple.norm_key"),
        ("ple_norm_query", "ple.norm_query"),
        ("ple_norm_conv", "ple.norm_conv"),
        ("ple_conv1d", "ple.conv1d"),
    ];
    let norms = [
        "output_hc_norm",
        "hc_attn_norm",
        "hc_ffn_norm",
        "indexer.q_norm",
        "indexer.k_norm",
        "ple_norm_key",
        "ple_norm_query",
        "ple_norm_conv",
    ];
    names::with_experts().rename(&around_layers).rename_in_layers(&in_layers).transform(&norms, names::plus_one)
}
