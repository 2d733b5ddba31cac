//! The tower of Qwen3-VL and Qwen3.5. It takes a whole image of any shape, with RoPE over rows and columns.

use serde_json::json;

use super::{
    DEEPSTACK, Interpolation, Kind, PATCH_MATRIX, SECOND_PATCH_MATRIX, Tower,
    graphs::{QWEN_MERGER, deepstack_stems},
    keys::{Colours, MAX_MERGE, MAX_PATCH, Sizes, gguf_naming, rows_of, vision_config},
    positions::POSITION_TABLE,
};
use crate::{
    Result,
    blocks::{Attention, LayerNorm, Rope},
    checkpoint::{Naming, Tensors},
    error::ensure,
    families::shared::limits::MAX_UNROLLED,
    image::processor::{Filter, Processor, Views, Whole},
    metadata::Metadata,
    sort::sort,
};

/// transformers has no setting for it. What a projector records is the language model's.
const EPSILON: f32 = 1e-6;
const DEFAULT_MERGE: usize = 2;
const MAX_AREA: usize = u32::MAX as usize;
/// Every released tower has learnt positions for a square of so many pixels, and a processor with the bounds below.
const RELEASED_IMAGE_SIZE: usize = 768;
const RELEASED_BOUNDS: Whole = Whole { min_pixels: 256 * 256, max_pixels: 4096 * 4096 };

const AROUND_LAYERS: &[(&str, &str)] = &[
    (PATCH_MATRIX, "visual.patch_embed.proj"),
    (POSITION_TABLE, "visual.pos_embed"),
    ("v.post_ln", "visual.merger.norm"),
    (QWEN_MERGER[0], "visual.merger.linear_fc1"),
    (QWEN_MERGER[1], "visual.merger.linear_fc2"),
];

const IN_LAYERS: &[(&str, &str)] = &[
    ("ln1", "norm1"),
    ("attn_qkv", "attn.qkv"),
    ("attn_output", "attn.proj"),
    ("ln2", "norm2"),
    ("ffn_up", "mlp.linear_fc1"),
    ("ffn_down", "mlp.linear_fc2"),
];

pub(super) fn from_gguf(keys: &Metadata, tensors: &mut Tensors) -> Result<Tower> {
    let second_frame = (&*format!("{SECOND_PATCH_MATRIX}.weight"), &*format!("{PATCH_MATRIX}.weight.1"));
    tensors.set_naming(gguf_naming().rename(&[second_frame]))?;
    let sizes = Sizes::from_gguf(keys, tensors)?;

    // The converter records no bounds. An image for an unknown tower keeps its size, as far as it can.
    let is_released = keys.get("vision.image_size")? == Some(RELEASED_IMAGE_SIZE);
    let usual = if is_released { RELEASED_BOUNDS } else { Whole { min_pixels: 1, ..RELEASED_BOUNDS } };
    let bounds = Whole {
        min_pixels: keys.size_or("vision.image_min_pixels", MAX_AREA, usual.min_pixels)?,
        max_pixels: keys.size_or("vision.image_max_pixels", MAX_AREA, usual.max_pixels)?,
    };
    let patch = keys.size("vision.patch_size", MAX_PATCH)?;
    let merge = keys.size_or("vision.spatial_merge_size", MAX_MERGE, DEFAULT_MERGE)?;
    let processor = Colours::from_gguf(keys, Filter::Bicubic)?.with_views(Views::Whole(bounds), patch, merge);

    let is_deep: Vec<bool> = keys.get("vision.is_deepstack_layers")?.unwrap_or_default();
    let deepstack = (0..sizes.layers).filter(|&layer| is_deep.get(layer) == Some(&true)).collect();
    tower(sizes, processor, deepstack, Rope::DEFAULT_THETA, tensors)
}

pub(super) fn from_config(config: &Metadata, processor_keys: Metadata, tensors: &mut Tensors) -> Result<Tower> {
    let keys = keys_with_defaults(config)?;
    let mut layers = deepstack(config)?;
    tensors.set_naming(naming(&layers))?;
    sort(&mut layers);

    let processor = read_processor(&keys, processor_keys)?;
    let rope = keys.nested("rope_parameters")?.unwrap_or_default();
    let theta = rope.get("rope_theta")?.unwrap_or(Rope::DEFAULT_THETA);
    let frames = keys.size("temporal_patch_size", MAX_UNROLLED)?;
    Ok(Tower { frames, ..tower(Sizes::from_config(&keys)?, processor, layers, theta, tensors)? })
}

fn keys_with_defaults(config: &Metadata) -> Result<Metadata> {
    let mut keys = vision_config(config)?;
    keys.alias("depth", "num_hidden_layers");
    keys.alias("num_heads", "num_attention_heads");
    keys.set_defaults(&json!({
        "num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_attention_heads": 16,
        "patch_size": 16, "spatial_merge_size": DEFAULT_MERGE, "temporal_patch_size": 2,
        "deepstack_visual_indexes": [8, 16, 24],
    }));
    Ok(keys)
}

/// The layer that each DeepStack projector takes. Qwen3.5 has none, whatever its config says.
pub(super) fn deepstack(config: &Metadata) -> Result<Vec<usize>> {
    if !config.require::<&str>("model_type")?.starts_with("qwen3_vl") {
        return Ok(Vec::new());
    }
    keys_with_defaults(config)?.require("deepstack_visual_indexes")
}

fn naming(deepstack: &[usize]) -> Naming {
    let mut naming = Naming::with_layers_in("visual.blocks")
        .unwrap_prefixes(&[("model.visual.", "visual.")])
        .rename(AROUND_LAYERS)
        .rename_in_layers(IN_LAYERS);
    for (index, &layer) in deepstack.iter().enumerate() {
        for (stem, part) in deepstack_stems(layer).iter().zip(["norm", "linear_fc1", "linear_fc2"]) {
            naming = naming.rename(&[(stem, &format!("visual.deepstack_merger_list.{index}.{part}"))]);
        }
    }
    naming
}

fn read_processor(tower_keys: &Metadata, mut keys: Metadata) -> Result<Processor> {
    // The defaults are those of Qwen2-VL, whose processor this is.
    keys.set_defaults(&json!({
        "resample": 3,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    }));
    let size = keys.nested("size")?.unwrap_or_default();
    // The older keys may lie beside `size`, where they win, or within it.
    let bound = |older, newer, default| {
        let in_size = size.size_or(newer, MAX_AREA, size.size_or(older, MAX_AREA, default)?)?;
        keys.size_or(older, MAX_AREA, in_size)
    };
    let bounds = Whole {
        min_pixels: bound("min_pixels", "shortest_edge", 56 * 56)?,
        max_pixels: bound("max_pixels", "longest_edge", 28 * 28 * 1280)?,
    };
    let patch = tower_keys.size("patch_size", MAX_PATCH)?;
    let merge = tower_keys.size("spatial_merge_size", MAX_MERGE)?;
    Ok(Colours::from_processor(keys)?.with_views(Views::Whole(bounds), patch, merge))
}

fn tower(sizes: Sizes, processor: Processor, deepstack: Vec<usize>, theta: f64, tensors: &Tensors) -> Result<Tower> {
    let Sizes { layers, width, attention, mlp } = sizes;
    let origin = &tensors.origin;
    let is_sound = deepstack.is_sorted_by(|earlier, later| earlier < later) && deepstack.iter().all(|&at| at < layers);
    ensure!(is_sound, InvalidModel, "{origin}: a tower of {layers} layers cannot have DeepStack at {deepstack:?}");
    let most = DEEPSTACK.len();
    ensure!(deepstack.len() <= most, Unsupported, "{origin}: more than {most} DeepStack layers are not supported");
    let head_width = attention.head_width;
    ensure!(
        head_width.is_multiple_of(4),
        InvalidModel,
        "{origin}: RoPE cannot turn a head of {head_width} on two axes"
    );
    Ok(Tower {
        processor,
        frames: 1,
        row_width: rows_of(tensors, QWEN_MERGER[1])?,
        deepstack,
        kind: Kind::Qwen,
        layers,
        width,
        norm: LayerNorm { epsilon: EPSILON },
        attention: Attention { rope: Some(Rope::grid(theta, head_width)), ..attention },
        mlp,
        table_side: rows_of(tensors, POSITION_TABLE)?.isqrt(),
        interpolation: Interpolation::Bilinear,
    })
}
