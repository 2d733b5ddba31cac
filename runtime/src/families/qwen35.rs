//! Qwen3.5, its MoE form and Bonsai 2: GatedDeltaNet layers, with gated attention in every few.

use serde_json::json;

use super::{
    qwen2_moe,
    registry::Name,
    shared::{
        Architecture, Config, Decoder, Gguf, MtpHead, Outline, RopeKeys, all_but_every, limits::*, m_rope, names,
    },
};
use crate::{
    Result,
    blocks::{Attention, Axes, Builder, FeedForward, GatedDeltaNet, Sections, vocabulary},
    checkpoint::{Naming, Tensors, layer_prefix},
    error::ensure,
    plan::{DeltaShape, Expr, Function, HIDDEN, KeySharing, Pairing, Value},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("qwen35", dense_from_gguf),
    Name::Gguf("qwen35moe", moe_from_gguf),
    Name::ModelType("qwen3_5", dense_from_config),
    Name::ModelType("qwen3_5_moe", moe_from_config),
];

/// By default, the last of each four layers has attention.
const ATTENTION_INTERVAL: usize = 4;
const DEFAULT_SECTIONS: Sections = Sections { row: 11, column: 10 };

pub(super) struct Qwen35 {
    pub decoder: Decoder,
    /// For each layer, its recurrence, or `None` if it has attention.
    pub recurrences: Vec<Option<GatedDeltaNet>>,
    pub attention: Attention,
    pub feed_forward: FeedForward,
}

impl Qwen35 {
    fn with_m_rope(mut self, sections: Sections) -> Box<dyn Architecture> {
        if let Some(rope) = &mut self.attention.rope {
            rope.axes = Axes::Interleaved(sections);
        }
        Box::new(self)
    }

    /// The block that mixes tokens in a layer with this `recurrence`.
    pub fn mix(&self, model: &mut Builder, recurrence: &Option<GatedDeltaNet>, x: Value) -> Result<Value> {
        match recurrence {
            Some(delta_net) => delta_net.apply(model, x),
            None => self.attention.apply(model, x),
        }
    }

    fn layer(&self, model: &mut Builder, recurrence: &Option<GatedDeltaNet>, x: Value) -> Result<Value> {
        let norm = self.decoder.norm;
        let normed = norm.apply(model, "attn_norm", x)?;
        let update = self.mix(model, recurrence, normed)?;
        let x = model.graph.residual(x + update);

        let normed = norm.apply(model, "post_attention_norm", x)?;
        let update = self.feed_forward.apply(model, normed)?;
        Ok(model.graph.residual(x + update))
    }
}

impl Architecture for Qwen35 {
    fn outline(&self) -> Outline {
        let recurrent_layers = self.recurrences.iter().flatten().count();
        Outline { recurrent_layers, ..self.decoder.outline(&self.attention, &self.feed_forward) }
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let x = self.decoder.embedding().apply_or_take_image(model)?;
        let x = model.layers(&self.recurrences, x, |model, recurrence, x| self.layer(model, recurrence, x))?;
        self.decoder.norm_and_head(model, x)
    }

    fn mtp_head(&self) -> Option<&dyn MtpHead> {
        Some(self)
    }
}

/// The head uses the model's embedding, last norm and output matrix, unless it has its own.
impl MtpHead for Qwen35 {
    fn build(&self, model: &mut Builder) -> Result<()> {
        let Decoder { width, norm, head, .. } = self.decoder;
        let embedded = match own_weight(model, "nextn.embed_tokens") {
            Some(table) => self.decoder.embedding().apply_with(model, &table)?,
            None => self.decoder.embedding().apply(model)?,
        };
        let hidden = model.graph.input(HIDDEN, width);
        let embedded = norm.apply(model, "nextn.enorm", embedded)?;
        let hidden = norm.apply(model, "nextn.hnorm", hidden)?;
        let joined = model.graph.map(Expr::Join(embedded.into(), hidden.into()));
        let x = model.project("nextn.eh_proj", joined, width)?;
        let x = self.layer(model, &None, x)?;

        if !model.has("nextn.shared_head_norm") {
            model.graph.layer = None;
            return self.decoder.norm_and_head(model, x);
        }
        let normed = vocabulary::final_norm(model, norm, "nextn.shared_head_norm", x)?;
        match own_weight(model, "nextn.shared_head_head") {
            Some(matrix) => head.apply_with(model, &matrix, normed),
            None => head.apply(model, normed),
        }
    }
}

/// The whole name of the weight `stem`, if the current layer has it.
fn own_weight(model: &Builder, stem: &str) -> Option<String> {
    model.has(stem).then(|| model.weight_name(stem))
}

fn dense_from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let mlp = file.mlp(Function::Silu)?;
    let model = from_gguf(file, FeedForward::Dense(mlp), Function::Silu)?;
    Ok(model.with_m_rope(m_rope::from_gguf(file, DEFAULT_SECTIONS)?))
}

fn moe_from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let experts = experts_from_gguf(file)?;
    let model = from_gguf(file, experts, Function::Silu)?;
    Ok(model.with_m_rope(m_rope::from_gguf(file, DEFAULT_SECTIONS)?))
}

pub(super) fn experts_from_gguf(file: &mut Gguf) -> Result<FeedForward> {
    let mut experts = file.experts("expert_feed_forward_length", Function::Silu)?;
    experts.shared = Some(qwen2_moe::shared_expert_from_gguf(file)?);
    Ok(FeedForward::Mixture(experts))
}

/// GGUF does not record `delta_gate`, the function that gates GatedDeltaNet's output.
pub(super) fn from_gguf(file: &mut Gguf, feed_forward: FeedForward, delta_gate: Function) -> Result<Qwen35> {
    // Ollama leaves the suffix out.
    file.tensors.set_naming(Naming::default().respell(&[(".ssm_dt.", ".ssm_dt.bias.")]))?;
    let keys = &file.keys;
    let decoder = file.decoder()?;
    let attention = gated(file.attention(&decoder, Pairing::Halves)?, &decoder);

    // Converters reorder the value heads, unless the file says otherwise.
    let is_reordered = keys.get("ssm.v_head_reordered")?.unwrap_or(true);
    let shape = file.recurrent_shape(if is_reordered { KeySharing::Tiled } else { KeySharing::Grouped })?;
    let taps = keys.size("ssm.conv_kernel", MAX_UNROLLED)?;
    let delta_net = GatedDeltaNet { shape, taps, norm: decoder.norm, gate: delta_gate, regroups_heads: false };
    delta_net.check().map_err(|error| error.within(&keys.origin))?;

    let listed = file.layer_flags("attention.recurrent_layers", "full_attention_interval", decoder.layers)?;
    let listed = listed.or(file.recurrent_layers(decoder.layers)?);
    let is_recurrent = listed.unwrap_or_else(|| all_but_every(ATTENTION_INTERVAL, decoder.layers));
    let mut recurrences = Vec::new();
    for (layer, is_recurrent) in is_recurrent.into_iter().enumerate() {
        let regroups_heads = output_is_grouped(file.tensors, layer);
        recurrences.push(is_recurrent.then_some(GatedDeltaNet { regroups_heads, ..delta_net }));
    }
    Ok(Qwen35 { decoder, recurrences, attention, feed_forward })
}

/// Whether a layer's output matrix has kept Hugging Face's order of value heads, as a rotated one may.
fn output_is_grouped(tensors: &Tensors, layer: usize) -> bool {
    let name = layer_prefix(layer) + "ssm_out.weight";
    tensors.rotations.as_ref().is_some_and(|rotations| rotations.groups_value_heads(&name))
}

fn gated(attention: Attention, decoder: &Decoder) -> Attention {
    Attention { head_norm: Some(decoder.norm), gated: true, ..attention }
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    let mlp = config.mlp("intermediate_size")?;
    let model = from_config(config, FeedForward::Dense(mlp), names::dense())?;
    Ok(model.with_m_rope(m_rope::from_config(config, DEFAULT_SECTIONS)?))
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    let experts = experts_from_config(config)?;
    let model = from_config(config, experts, names::with_experts())?;
    Ok(model.with_m_rope(m_rope::from_config(config, DEFAULT_SECTIONS)?))
}

pub(super) fn experts_from_config(config: &Config) -> Result<FeedForward> {
    let mut experts = config.experts("moe_intermediate_size")?;
    experts.normalized = config.keys.get("norm_topk_prob")?.unwrap_or(true);
    experts.shared = Some(qwen2_moe::shared_expert_from_config(config)?);
    Ok(FeedForward::Mixture(experts))
}

/// `naming` has the names that not every form of the model has.
pub(super) fn from_config(config: &mut Config, feed_forward: FeedForward, naming: Naming) -> Result<Qwen35> {
    config.set_defaults(&json!({ "head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32768 }));
    let keys = &config.keys;
    keys.refuse_unless(&[("attn_output_gate", json!(true))])?;
    let decoder = config.decoder()?;
    let attention = gated(config.attention(&decoder, RopeKeys::FULL)?, &decoder);

    let shape = DeltaShape {
        key_heads: keys.size("linear_num_key_heads", MAX_HEADS)?,
        value_heads: keys.size("linear_num_value_heads", MAX_HEADS)?,
        key_width: keys.size("linear_key_head_dim", DeltaShape::MAX_HEAD_WIDTH)?,
        value_width: keys.size("linear_value_head_dim", DeltaShape::MAX_HEAD_WIDTH)?,
        sharing: KeySharing::Grouped,
    };
    let taps = keys.size("linear_conv_kernel_dim", MAX_UNROLLED)?;
    let gate = config.activation("output_gate_type")?;
    let delta_net = GatedDeltaNet { shape, taps, norm: decoder.norm, gate, regroups_heads: false };
    delta_net.check().map_err(|error| error.within(&keys.origin))?;

    let attention_types = ["full_attention", "indexed_attention"];
    let is_recurrent = match config.layers_of_types(&["linear_attention"], &attention_types, decoder.layers)? {
        Some(listed) => listed,
        None => all_but_every(keys.size_or("full_attention_interval", MAX_LAYERS, ATTENTION_INTERVAL)?, decoder.layers),
    };
    let recurrences = is_recurrent.into_iter().map(|is_recurrent| is_recurrent.then_some(delta_net)).collect();

    config.tensors.set_naming(with_mtp_names(with_layer_names(naming), decoder.layers))?;
    refuse_mlx(config.tensors, decoder.layers)?;
    Ok(Qwen35 { decoder, recurrences, attention, feed_forward })
}

fn with_layer_names(naming: Naming) -> Naming {
    let renames = [
        ("post_attention_norm", "post_attention_layernorm"),
        ("attn_qkv", "linear_attn.in_proj_qkv"),
        ("attn_gate", "linear_attn.in_proj_z"),
        ("ssm_alpha", "linear_attn.in_proj_a"),
        ("ssm_beta", "linear_attn.in_proj_b"),
        ("ssm_conv1d", "linear_attn.conv1d"),
        ("ssm_a", "linear_attn.A_log"),
        ("ssm_dt.bias", "linear_attn.dt_bias"),
        ("ssm_norm", "linear_attn.norm"),
        ("ssm_out", "linear_attn.out_proj"),
    ];
    // `ssm_norm` alone is stored as it is used.
    let norms = ["attn_norm", "attn_q_norm", "attn_k_norm", "post_attention_norm", "output_norm"];
    naming
        .rename_in_layers(&renames)
        .transform(&norms, names::plus_one)
        .transform(&["ssm_a"], names::rate_from_logarithm)
}

/// GGUF has the whole MTP head in one more layer, and Hugging Face has it under `mtp`.
fn with_mtp_names(mut naming: Naming, head_layer: usize) -> Naming {
    let renames = [
        ("nextn.embed_tokens", "mtp.embed_tokens"),
        ("nextn.enorm", "mtp.pre_fc_norm_embedding"),
        ("nextn.hnorm", "mtp.pre_fc_norm_hidden"),
        ("nextn.eh_proj", "mtp.fc"),
        ("nextn.shared_head_norm", "mtp.norm"),
        ("nextn.shared_head_head", "mtp.shared_head_head"),
    ];
    for (stem, stored_stem) in renames {
        let whole_stem = layer_prefix(head_layer) + stem;
        naming = naming.rename(&[(&whole_stem, stored_stem)]);
    }
    let norms = ["nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"];
    naming.move_layer(head_layer, "mtp.layers.0.").transform(&norms, names::plus_one)
}

/// MLX's converter adds 1 to the norms' weights. Only the order of the convolution's axes shows that it has run.
fn refuse_mlx(tensors: &Tensors, layers: usize) -> Result<()> {
    for layer in 0..layers {
        let shape = tensors.shape(&(layer_prefix(layer) + "ssm_conv1d.weight"));
        let has_taps_in_the_middle = matches!(shape, Some([_, 2..=u64::MAX, 1]));
        let origin = &tensors.origin;
        ensure!(!has_taps_in_the_middle, Unsupported, "{origin} was converted for MLX; use the original checkpoint");
    }
    Ok(())
}
