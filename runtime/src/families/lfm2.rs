//! LFM2, LFM2.5 and their MoE form: gated short convolutions in most layers, and attention in the others.

use serde_json::json;

use super::{
    registry::Name,
    shared::{Architecture, Config, Decoder, Gguf, Outline, RopeKeys, limits::*, names},
};
use crate::{
    Result,
    blocks::{Attention, Builder, Experts, FeedForward, Mlp, Router, ShortConvolution},
    checkpoint::{Naming, layer_prefix},
    plan::{Function, Pairing},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("lfm2", from_gguf),
    Name::Gguf("lfm2moe", from_gguf),
    Name::ModelType("lfm2", dense_from_config),
    Name::ModelType("lfm2_moe", moe_from_config),
    Name::Wrapper { name: "lfm2_vl", default_text_type: "lfm2" },
];

/// GGUF's number for a sigmoid router.
const SIGMOID_GATING: u32 = 2;

struct Lfm2 {
    decoder: Decoder,
    /// Whether each layer has the convolution, instead of attention.
    convolves: Vec<bool>,
    convolution: ShortConvolution,
    attention: Attention,
    mlp: Mlp,
    mixture: Option<Mixture>,
}

#[derive(Clone, Copy)]
struct Mixture {
    experts: Experts,
    /// The layers before this one are dense.
    first_layer: usize,
}

impl Lfm2 {
    fn feed_forward(&self, layer: usize) -> FeedForward {
        match self.mixture {
            Some(mixture) if layer >= mixture.first_layer => FeedForward::Mixture(mixture.experts),
            _ => FeedForward::Dense(self.mlp),
        }
    }
}

impl Architecture for Lfm2 {
    fn outline(&self) -> Outline {
        let recurrent_layers = self.convolves.iter().filter(|&&convolves| convolves).count();
        let feed_forward = self.feed_forward(self.decoder.layers - 1);
        Outline { recurrent_layers, ..self.decoder.outline(&self.attention, &feed_forward) }
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let norm = self.decoder.norm;
        let attention = Attention { head_norm: Some(norm), ..self.attention };
        let x = self.decoder.embedding().apply(model)?;
        let x = model.layers(0..self.decoder.layers, x, |model, layer, x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = if self.convolves[layer] {
                self.convolution.apply(model, normed)?
            } else {
                attention.apply(model, normed)?
            };
            let x = model.graph.residual(x + update);

            let normed = norm.apply(model, "ffn_norm", x)?;
            let update = self.feed_forward(layer).apply(model, normed)?;
            Ok(model.graph.residual(x + update))
        })?;
        self.decoder.norm_and_head(model, x)
    }
}

fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Architecture>> {
    // Despite its name, `token_embd_norm` is the last norm. The others are Ollama's names.
    let spellings = &[
        (".token_embd_norm.", ".output_norm."),
        (".attn_out.", ".attn_output."),
        (".exp_probs_b.", ".exp_probs_b.bias."),
    ];
    file.tensors.set_naming(Naming::default().respell(spellings))?;
    let decoder = file.decoder()?;
    // Ollama's files can have the width from before it was rounded.
    let mlp = file.mlp(Function::Silu)?;
    let mlp = Mlp { width: file.width_of("ffn_down").unwrap_or(mlp.width), ..mlp };
    Ok(Box::new(Lfm2 {
        decoder,
        convolves: file.recurrent_layers(decoder.layers)?.unwrap_or(vec![false; decoder.layers]),
        convolution: ShortConvolution { taps: file.keys.size("shortconv.l_cache", MAX_UNROLLED)? },
        attention: file.attention(&decoder, Pairing::Halves)?,
        mlp,
        mixture: if file.has_experts()? { Some(mixture_from_gguf(file)?) } else { None },
    }))
}

fn mixture_from_gguf(file: &mut Gguf) -> Result<Mixture> {
    const GATING: &str = "expert_gating_func";
    let mut experts = file.experts("expert_feed_forward_length", Function::Silu)?;
    experts.scale = file.take_nonzero("expert_weights_scale")?.unwrap_or(1.0);
    if file.keys.get(GATING)?.unwrap_or(SIGMOID_GATING) == SIGMOID_GATING {
        experts.router = Router::Sigmoid;
        file.keys.remove(GATING);
    }
    Ok(Mixture { experts, first_layer: file.keys.get("leading_dense_block_count")?.unwrap_or(0) })
}

fn dense_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.keys.alias("block_ff_dim", "intermediate_size");
    config
        .set_defaults(&json!({ "intermediate_size": 12288, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256 }));
    let keys = &config.keys;
    let mut width = keys.size("intermediate_size", MAX_WIDTH)?;
    if keys.get("block_auto_adjust_ff_dim")?.unwrap_or(true) {
        width = 2 * width / 3;
        if let Some(multiplier) = keys.get::<f64>("block_ffn_dim_multiplier")? {
            let multiplied = (multiplier * width as f64).min(MAX_WIDTH as f64) as usize;
            width = multiplied.next_multiple_of(keys.size("block_multiple_of", MAX_WIDTH)?);
        }
    }
    config.keys.values.insert("intermediate_size".into(), width.into());
    from_config(config, None)
}

fn moe_from_config(config: &mut Config) -> Result<Box<dyn Architecture>> {
    config.set_defaults(&json!({ "norm_topk_prob": true, "num_dense_layers": 2, "routed_scaling_factor": 1 }));
    let mut experts = config.experts("moe_intermediate_size")?;
    experts.router = Router::Sigmoid;
    experts.scale = config.keys.require("routed_scaling_factor")?;
    let first_layer = config.keys.require("num_dense_layers")?;
    from_config(config, Some(Mixture { experts, first_layer }))
}

fn from_config(config: &mut Config, mixture: Option<Mixture>) -> Result<Box<dyn Architecture>> {
    config.keys.alias("tie_embedding", "tie_word_embeddings");
    config.keys.alias("norm_eps", "rms_norm_eps");
    config.set_defaults(&json!({
        "max_position_embeddings": 128000,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "tie_word_embeddings": true,
    }));
    config.tensors.set_naming(naming())?;
    let decoder = config.decoder()?;
    if config.keys.get("use_expert_bias")? == Some(false) {
        for layer in 0..decoder.layers {
            config.tensors.take(&(layer_prefix(layer) + "exp_probs_b.bias"));
        }
    }
    let convolves = match config.layers_of_types(&["conv"], &["full_attention"], decoder.layers)? {
        Some(listed) => listed,
        None => {
            let attending: Option<Vec<usize>> = config.keys.get("full_attn_idxs")?;
            (0..decoder.layers).map(|layer| attending.as_ref().is_some_and(|listed| !listed.contains(&layer))).collect()
        }
    };
    Ok(Box::new(Lfm2 {
        decoder,
        convolves,
        convolution: ShortConvolution { taps: config.keys.size_or("conv_L_cache", MAX_UNROLLED, 3)? },
        attention: config.attention(&decoder, RopeKeys::FULL)?,
        mlp: config.mlp("intermediate_size")?,
        mixture,
    }))
}

fn naming() -> Naming {
    let spellings =
        &[(".feed_forward.", ".mlp."), (".w1.", ".gate_proj."), (".w2.", ".down_proj."), (".w3.", ".up_proj.")];
    let renames = [
        ("attn_norm", "operator_norm"),
        ("attn_q_norm", "self_attn.q_layernorm"),
        ("attn_k_norm", "self_attn.k_layernorm"),
        ("attn_output", "self_attn.out_proj"),
        ("shortconv.in_proj", "conv.in_proj"),
        ("shortconv.conv", "conv.conv"),
        ("shortconv.out_proj", "conv.out_proj"),
        ("ffn_norm", "ffn_norm"),
        ("exp_probs_b.bias", "mlp.expert_bias"),
    ];
    names::with_experts()
        .respell(spellings)
        .rename(&[("output_norm", "model.embedding_norm")])
        .rename_in_layers(&renames)
}
