//! Granite 3 and 4: Llama's graph with four constant factors, perhaps experts, and perhaps Mamba-2 in most layers.

use serde_json::{Value as Json, json};

use super::{
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, Outline, RopeKeys, by_layer, limits::*, names},
};
use crate::{
    Result,
    blocks::{Attention, Builder, Embedding, Experts, FeedForward, Mamba2, Mlp, SharedExpert},
    checkpoint::Naming,
    error::ensure,
    plan::{DeltaShape, Expr, Function, KeySharing, Pairing},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("granite", from_gguf),
    Name::Gguf("granitemoe", from_gguf),
    Name::Gguf("granitehybrid", from_gguf),
    Name::ModelType("granite", dense_from_config),
    Name::ModelType("granitemoe", moe_from_config),
    Name::Alias { name: "granitemoeshared", of: "granitemoe" },
    Name::ModelType("granitemoehybrid", hybrid_from_config),
];

const SHARED_WIDTH: &str = "shared_intermediate_size";

struct Granite {
    decoder: Decoder,
    /// For each layer, its recurrence, or `None` if it has attention.
    recurrences: Vec<Option<Mamba2>>,
    attention: Attention,
    feed_forward: FeedForward,
    embedding_scale: f32,
    /// Multiplies what each block adds to the residual stream.
    residual_scale: f32,
}

impl Architecture for Granite {
    fn outline(&self) -> Outline {
        let recurrent_layers = self.recurrences.iter().flatten().count();
        Outline { recurrent_layers, ..self.decoder.outline(&self.attention, &self.feed_forward) }
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let Decoder { width, norm, .. } = self.decoder;
        let x = Embedding { width, scale: self.embedding_scale }.apply(model)?;
        let x = model.layers(&self.recurrences, x, |model, recurrence, x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = match recurrence {
                Some(mamba) => mamba.apply(model, normed)?,
                None => self.attention.apply(model, normed)?,
            };
            let x = model.graph.residual(x + Expr::from(update).scaled(self.residual_scale));

            let normed = norm.apply(model, "ffn_norm", x)?;
            let update = self.feed_forward.apply(model, normed)?;
            Ok(model.graph.residual(x + update.scaled(self.residual_scale)))
        })?;
        self.decoder.norm_and_head(model, x)
    }
}

/// `mamba` is read only if some layer has it, since a dense model may have nonsense under its keys.
fn recurrences(is_recurrent: &[bool], mamba: impl FnOnce() -> Result<Mamba2>) -> Result<Vec<Option<Mamba2>>> {
    let mamba = if is_recurrent.contains(&true) { Some(mamba()?) } else { None };
    Ok(by_layer(is_recurrent, mamba, None))
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    let mut decoder = file.decoder()?;
    decoder.head.logit_scale = file.take_nonzero("logit_scale")?.map_or(1.0, f32::recip);
    let embedding_scale = file.take_nonzero("embedding_scale")?.unwrap_or(1.0);
    let residual_scale = file.take_nonzero("residual_scale")?.unwrap_or(1.0);

    let mut attention = file.attention(&decoder, Pairing::Adjacent)?;
    // The converter uses this key to say whether there is RoPE at all.
    if !file.keys.get("rope.scaling.finetuned")?.unwrap_or(true) {
        attention.rope = None;
    }
    let is_recurrent = file.recurrent_layers(decoder.layers)?.unwrap_or(vec![false; decoder.layers]);
    let recurrences = recurrences(&is_recurrent, || mamba_from_gguf(file, &decoder))?;

    let feed_forward = if file.has_experts()? {
        let experts = file.experts("feed_forward_length", Function::Silu)?;
        let shared = file.width_of("ffn_down_shexp").map(|width| Mlp::new(width, Function::Silu));
        with_shared(experts, shared)
    } else {
        // In Granite 4 this is the shared expert's width, which `feed_forward_length` need not be.
        let mlp = file.mlp(Function::Silu)?;
        FeedForward::Dense(Mlp { width: file.width_of("ffn_down").unwrap_or(mlp.width), ..mlp })
    };
    Ok(Box::new(Granite { decoder, recurrences, attention, feed_forward, embedding_scale, residual_scale }))
}

fn with_shared(experts: Experts, mlp: Option<Mlp>) -> FeedForward {
    let shared = mlp.map(|mlp| SharedExpert { mlp, is_weighed: false });
    FeedForward::Mixture(Experts { normalized: true, shared, ..experts })
}

fn mamba_from_gguf(file: &Gguf, decoder: &Decoder) -> Result<Mamba2> {
    let keys = &file.keys;
    let shape = file.recurrent_shape(KeySharing::Grouped)?;
    let mamba = Mamba2 { shape, taps: keys.size("ssm.conv_kernel", MAX_UNROLLED)?, norm: decoder.norm };
    mamba.check().map_err(|error| error.within(&keys.origin))?;
    Ok(mamba)
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    let mlp = config.mlp("intermediate_size")?;
    Ok(Box::new(from_config(config, FeedForward::Dense(mlp), names::dense())?))
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    let (feed_forward, naming) = feed_forward_from_config(config)?;
    Ok(Box::new(from_config(config, feed_forward, naming)?))
}

fn hybrid_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.keys.alias("layers_block_type", "layer_types");
    config.set_defaults(&json!({
        SHARED_WIDTH: 1024,
        "mamba_n_heads": 128,
        "mamba_n_groups": 1,
        "mamba_d_state": 256,
        "mamba_d_conv": 4,
        "mamba_expand": 2,
    }));
    let (feed_forward, naming) = feed_forward_from_config(config)?;
    let mut model = from_config(config, feed_forward, with_mamba_names(naming))?;
    if config.keys.get("position_embedding_type")? != Some("rope") {
        model.attention.rope = None;
    }
    let layers = model.decoder.layers;
    let listed = config.layers_of_types(&["mamba", "linear_attention"], &["attention", "full_attention"], layers)?;
    let is_recurrent = listed.unwrap_or(vec![true; layers]);
    model.recurrences = recurrences(&is_recurrent, || mamba_from_config(config, &model.decoder))?;
    Ok(Box::new(model))
}

/// A model with attention and RoPE in every layer.
fn from_config(config: &mut Config, feed_forward: FeedForward, naming: Naming) -> Result<Granite> {
    config.set_defaults(&json!({ "max_position_embeddings": 2048 }));
    config.tensors.set_naming(naming)?;
    let factor = |key: &str| -> Result<f32> { Ok(config.keys.get(key)?.unwrap_or(1.0)) };
    let mut decoder = config.decoder()?;
    decoder.head.logit_scale = factor("logits_scaling")?.recip();
    let attention = Attention { scale: factor("attention_multiplier")?, ..config.attention(&decoder, RopeKeys::FULL)? };
    Ok(Granite {
        decoder,
        recurrences: vec![None; decoder.layers],
        attention,
        feed_forward,
        embedding_scale: factor("embedding_multiplier")?,
        residual_scale: factor("residual_multiplier")?,
    })
}

/// A model without routed experts still calls its one block the shared one.
fn feed_forward_from_config(config: &mut Config) -> Result<(FeedForward, Naming)> {
    config.set_defaults(&json!({ "num_local_experts": 8, "num_experts_per_tok": 2 }));
    if config.keys.size_if_set("num_local_experts", MAX_EXPERTS)?.is_none() {
        let renames = [("ffn_gate_up", "shared_mlp.input_linear"), ("ffn_down", "shared_mlp.output_linear")];
        return Ok((FeedForward::Dense(config.mlp(SHARED_WIDTH)?), names::dense().rename_in_layers(&renames)));
    }
    let has_shared = config.keys.size_if_set(SHARED_WIDTH, MAX_WIDTH)?.is_some();
    let shared = has_shared.then(|| config.mlp(SHARED_WIDTH)).transpose()?;
    let renames = [
        ("ffn_gate_inp", "block_sparse_moe.router.layer"),
        ("ffn_gate_up_exps", "block_sparse_moe.input_linear"),
        ("ffn_down_exps", "block_sparse_moe.output_linear"),
        ("ffn_gate_up_shexp", "shared_mlp.input_linear"),
        ("ffn_down_shexp", "shared_mlp.output_linear"),
    ];
    // transformers 5 can save them under names of its own.
    let spellings = &[
        (".router.", ".router.layer."),
        (".experts.gate_up_proj.", ".input_linear.weight."),
        (".experts.down_proj.", ".output_linear.weight."),
    ];
    let naming = names::dense().rename_in_layers(&renames).respell(spellings);
    Ok((with_shared(config.experts("intermediate_size")?, shared), naming))
}

fn mamba_from_config(config: &Config, decoder: &Decoder) -> Result<Mamba2> {
    let keys = &config.keys;
    keys.refuse_unless(&[("hidden_act", json!("silu"))])?;
    if let Some([least, most]) = keys.get::<[Json; 2]>("time_step_limit")? {
        // JSON has no number for infinity.
        let is_unlimited = least.as_f64() == Some(0.0) && !most.is_number();
        ensure!(is_unlimited, Unsupported, "{}: a time_step_limit is not supported", keys.origin);
    }
    let heads = keys.size("mamba_n_heads", MAX_HEADS)?;
    let shape = DeltaShape {
        key_heads: keys.size("mamba_n_groups", MAX_HEADS)?,
        value_heads: heads,
        key_width: keys.size("mamba_d_state", DeltaShape::MAX_HEAD_WIDTH)?,
        value_width: keys.size("mamba_expand", MAX_UNROLLED)? * decoder.width / heads,
        sharing: KeySharing::Grouped,
    };
    let mamba = Mamba2 { shape, taps: keys.size("mamba_d_conv", MAX_UNROLLED)?, norm: decoder.norm };
    mamba.check().map_err(|error| error.within(&keys.origin))?;
    Ok(mamba)
}

fn with_mamba_names(naming: Naming) -> Naming {
    let renames = [
        ("ssm_in", "mamba.in_proj"),
        ("ssm_conv1d", "mamba.conv1d"),
        ("ssm_a", "mamba.A_log"),
        ("ssm_d", "mamba.D"),
        ("ssm_dt.bias", "mamba.dt_bias"),
        ("ssm_norm", "mamba.norm"),
        ("ssm_out", "mamba.out_proj"),
    ];
    naming.rename_in_layers(&renames).transform(&["ssm_a"], names::rate_from_logarithm)
}
