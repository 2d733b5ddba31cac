//! The keys that all towers have in common, in a projector's header and in the files of transformers.

use serde_json::{Value, json};

use super::MAX_PATCHES;
use crate::{
    Result,
    blocks::{Attention, UngatedMlp},
    checkpoint::{Naming, Tensors},
    error::{bail, ensure, error},
    families::shared::limits::*,
    image::{
        CHANNELS,
        processor::{Filter, Processor, Views},
    },
    metadata::Metadata,
    plan::Function,
    source::Folder,
};

pub(super) const MAX_PATCH: usize = 64;
pub(super) const MAX_MERGE: usize = 16;
const BYTE_SCALE: f64 = 1.0 / 255.0;

/// The sizes of the transformer.
pub(super) struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub attention: Attention,
    pub mlp: UngatedMlp,
}

impl Sizes {
    /// `keys` are those of a projector, without `clip.`.
    pub fn from_gguf(keys: &Metadata, tensors: &Tensors) -> Result<Self> {
        let activation = match (keys.get("use_gelu")?, keys.get("use_silu")?) {
            (Some(true), _) => Function::GeluTanh,
            (_, Some(true)) => Function::Silu,
            _ => bail!(Unsupported, "{}: only GELU and SiLU are supported as a tower's activation", keys.origin),
        };
        let mlp = UngatedMlp { width: rows_of(tensors, "blk.0.ffn_up")?, activation };
        Self::new(keys, ["vision.block_count", "vision.embedding_length", "vision.attention.head_count"], mlp)
    }

    /// `keys` are those of `vision_config`.
    pub fn from_config(keys: &Metadata) -> Result<Self> {
        keys.refuse_unless(&[("in_channels", json!(CHANNELS)), ("num_channels", json!(CHANNELS))])?;
        let activation = match keys.get("hidden_act")?.unwrap_or("gelu_pytorch_tanh") {
            "gelu_pytorch_tanh" | "gelu_new" => Function::GeluTanh,
            "gelu" => Function::GeluErf,
            "silu" => Function::Silu,
            other => bail!(Unsupported, "{}: the activation {other} is not supported", keys.origin),
        };
        let mlp = UngatedMlp { width: keys.size("intermediate_size", MAX_WIDTH)?, activation };
        Self::new(keys, ["num_hidden_layers", "hidden_size", "num_attention_heads"], mlp)
    }

    fn new(keys: &Metadata, [layers, width, heads]: [&str; 3], mlp: UngatedMlp) -> Result<Self> {
        let width = keys.size(width, MAX_WIDTH)?;
        let heads = keys.size(heads, MAX_HEADS)?;
        let attention = Attention::plain(heads, heads, width / heads);
        Ok(Self { layers: keys.size(layers, MAX_LAYERS)?, width, attention, mlp })
    }
}

pub(super) fn gguf_naming() -> Naming {
    Naming::with_layers_in("v.blk").rename_in_layers(&[("attn_output", "attn_out")])
}

/// The rows of the matrix `stem`.
pub(super) fn rows_of(tensors: &Tensors, stem: &str) -> Result<usize> {
    let rows = tensors.shape(&format!("{stem}.weight")).and_then(|shape| shape.first());
    let rows = rows.filter(|&&rows| rows <= MAX_WIDTH as u64);
    let origin = &tensors.origin;
    Ok(*rows.ok_or_else(|| error!(InvalidModel, "{origin} lacks the weights of a vision tower, such as {stem}"))?
        as usize)
}

pub(super) fn vision_config(config: &Metadata) -> Result<Metadata> {
    Ok(config
        .nested("vision_config")?
        .unwrap_or(Metadata { origin: config.origin.clone(), values: Default::default() }))
}

/// The settings of the image processor. transformers 5 nests them in the file of the whole processor.
pub(super) async fn read_processor_keys(folder: &dyn Folder) -> Result<Metadata> {
    let whole = Metadata::read_json(folder, "processor_config.json").await?.unwrap_or_default();
    let keys = match whole.nested("image_processor")? {
        Some(keys) => Some(keys),
        None => Metadata::read_json(folder, "preprocessor_config.json").await?,
    };
    keys.ok_or_else(|| {
        error!(NotFound, "{} has no preprocessor_config.json, which says how to prepare images", folder.name())
    })
}

/// What a processor does with bytes, before it is known which views it makes.
pub(super) struct Colours {
    filter: Filter,
    mean: [f32; CHANNELS],
    deviation: [f32; CHANNELS],
}

impl Colours {
    /// A projector does not record the filter.
    pub fn from_gguf(keys: &Metadata, filter: Filter) -> Result<Self> {
        Self::new(&keys.under("vision."), filter, BYTE_SCALE)
    }

    pub fn from_processor(mut keys: Metadata) -> Result<Self> {
        keys.refuse_unless(&[("do_resize", json!(true))])?;
        // These are the numbers of Pillow's filters.
        let filter = match keys.require("resample")? {
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => bail!(Unsupported, "{}: resample = {other} is not supported", keys.origin),
        };
        if keys.get("do_normalize")? == Some(false) {
            keys.values.extend([("image_mean".into(), json!(0.0)), ("image_std".into(), json!(1.0))]);
        }
        let mut scale = keys.get("rescale_factor")?.unwrap_or(BYTE_SCALE);
        if keys.get("do_rescale")? == Some(false) {
            scale = 1.0;
        }
        Self::new(&keys, filter, scale)
    }

    /// The keys' mean and deviation are those of bytes that have been multiplied by `scale`.
    fn new(keys: &Metadata, filter: Filter, scale: f64) -> Result<Self> {
        let of_bytes = |key| {
            let values: [f64; CHANNELS] = match keys.values.get(key) {
                Some(Value::Array(_)) => keys.require(key)?,
                _ => [keys.require(key)?; CHANNELS],
            };
            Ok(values.map(|value| (value / scale) as f32))
        };
        let colours = Self { filter, mean: of_bytes("image_mean")?, deviation: of_bytes("image_std")? };
        let is_sound =
            colours.mean.iter().all(|mean| mean.is_finite()) && colours.deviation.iter().all(|std| std.is_normal());
        ensure!(is_sound, InvalidModel, "{}: image_mean or image_std is out of range", keys.origin);
        Ok(colours)
    }

    pub fn with_views(self, views: Views, patch: usize, merge: usize) -> Processor {
        let Self { filter, mean, deviation } = self;
        Processor { views, filter, mean, deviation, patch, merge, max_tokens: MAX_PATCHES / merge.pow(2) }
    }
}
