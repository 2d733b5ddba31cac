//! The tower of SmolVLM and Idefics3. It is SigLIP over square tiles, and one matrix.

use serde_json::json;

use super::{
    Interpolation, Kind, MAX_PATCHES, PATCH_MATRIX, Tower,
    graphs::SMOLVLM_OUTPUT,
    keys::{Colours, MAX_MERGE, MAX_PATCH, Sizes, gguf_naming, rows_of, vision_config},
    positions::POSITION_TABLE,
};
use crate::{
    Result,
    blocks::LayerNorm,
    checkpoint::{Naming, Tensors},
    error::ensure,
    image::processor::{Filter, Processor, Tiles, Views},
    metadata::Metadata,
};

const DEFAULT_MERGE: usize = 2;
const DEFAULT_TILE: usize = 364;
/// Every released processor has so many tiles along an image's longer side.
const TILES_ALONG_EDGE: usize = 4;
const MAX_STATED_EDGE: usize = 1 << 16;

const AROUND_LAYERS: &[(&str, &str)] = &[
    (PATCH_MATRIX, "vision_model.embeddings.patch_embedding"),
    (POSITION_TABLE, "vision_model.embeddings.position_embedding"),
    ("v.post_ln", "vision_model.post_layernorm"),
    (SMOLVLM_OUTPUT, "connector.modality_projection.proj"),
];

const IN_LAYERS: &[(&str, &str)] = &[
    ("ln1", "layer_norm1"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.out_proj"),
    ("ln2", "layer_norm2"),
    ("ffn_up", "mlp.fc1"),
    ("ffn_down", "mlp.fc2"),
];

pub(super) fn from_gguf(keys: &Metadata, tensors: &mut Tensors) -> Result<Tower> {
    tensors.set_naming(gguf_naming())?;
    // Early versions of the converter exchanged these names.
    if keys.get("vision.embedding_length")? != Some(rows_of(tensors, "blk.0.ffn_down")?) {
        tensors.set_naming(gguf_naming().rename_in_layers(&[("ffn_up", "ffn_down"), ("ffn_down", "ffn_up")]))?;
    }
    let side = keys.size("vision.image_size", Tiles::MAX_EDGE)?;
    let longest_edge = keys.size_or("vision.preproc_image_size", MAX_STATED_EDGE, TILES_ALONG_EDGE * side)?;
    let views = Views::Tiles(Tiles { side, longest_edge, splits: true });
    let patch = keys.size("vision.patch_size", MAX_PATCH)?;
    let merge = keys.size_or("vision.projector.scale_factor", MAX_MERGE, DEFAULT_MERGE)?;
    let processor = Colours::from_gguf(keys, Filter::Lanczos)?.with_views(views, patch, merge);
    let epsilon = keys.require("vision.attention.layer_norm_epsilon")?;
    tower(Sizes::from_gguf(keys, tensors)?, processor, side, epsilon, tensors)
}

pub(super) fn from_config(config: &Metadata, mut processor_keys: Metadata, tensors: &mut Tensors) -> Result<Tower> {
    let naming = Naming::with_layers_in("vision_model.encoder.layers")
        .unwrap_prefixes(&[("model.vision_model.", "vision_model."), ("model.connector.", "connector.")]);
    tensors.set_naming(naming.rename(AROUND_LAYERS).rename_in_layers(IN_LAYERS))?;
    let mut keys = vision_config(config)?;
    keys.set_defaults(&json!({
        "num_hidden_layers": 12, "hidden_size": 1152, "intermediate_size": 3072, "num_attention_heads": 16,
        "patch_size": 32, "layer_norm_eps": 1e-6,
    }));

    processor_keys.set_defaults(&json!({ "resample": 1, "image_mean": 0.5, "image_std": 0.5 }));
    let edge_of = |key, most, default| match processor_keys.nested(key)? {
        Some(size) => size.size("longest_edge", most),
        None => Ok(default),
    };
    let tiles = Tiles {
        side: edge_of("max_image_size", Tiles::MAX_EDGE, DEFAULT_TILE)?,
        longest_edge: edge_of("size", MAX_STATED_EDGE, TILES_ALONG_EDGE * DEFAULT_TILE)?,
        splits: processor_keys.get("do_image_splitting")?.unwrap_or(true),
    };
    let patch = keys.size("patch_size", MAX_PATCH)?;
    let merge = config.size_or("scale_factor", MAX_MERGE, DEFAULT_MERGE)?;
    let processor = Colours::from_processor(processor_keys)?.with_views(Views::Tiles(tiles), patch, merge);
    tower(Sizes::from_config(&keys)?, processor, tiles.side, keys.require("layer_norm_eps")?, tensors)
}

fn tower(sizes: Sizes, processor: Processor, tile: usize, epsilon: f32, tensors: &Tensors) -> Result<Tower> {
    let Sizes { layers, width, attention, mlp } = sizes;
    let Processor { patch, merge, .. } = processor;
    let patches = tile / patch;
    ensure!(
        patches.is_multiple_of(merge) && (1..=MAX_PATCHES).contains(&patches.pow(2)),
        InvalidModel,
        "{}: a tile of {tile} pixels does not suit patches of {patch} in squares of {merge}",
        tensors.origin
    );
    Ok(Tower {
        processor,
        frames: 1,
        row_width: rows_of(tensors, SMOLVLM_OUTPUT)?,
        deepstack: Vec::new(),
        kind: Kind::SmolVlm,
        layers,
        width,
        norm: LayerNorm { epsilon },
        attention,
        mlp,
        table_side: rows_of(tensors, POSITION_TABLE)?.isqrt(),
        interpolation: Interpolation::Nearest,
    })
}
