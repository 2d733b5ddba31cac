//! Gemma 4's text model. It is Gemma 3 with wider global heads, normed values and a factor after each layer.
//!
//! The small models add an embedding for each layer, and their later layers reuse the keys and values of earlier ones.
//! The MoE form runs experts beside the dense block.

mod per_layer;
mod settings;

use per_layer::PerLayerInputs;

use super::{
    registry::Name,
    shared::{Architecture, Decoder, Outline},
};
use crate::{
    Result,
    blocks::{Attention, Builder, Embedding, Experts, FeedForward, Mlp},
    plan::{Expr, Function, Value},
};

pub(super) const NAMES: &[Name] = &[
    Name::Gguf("gemma4", settings::from_gguf),
    Name::ModelType("gemma4", settings::from_config),
    Name::ModelType("gemma4_unified", settings::unified_from_config),
];

struct Gemma4 {
    decoder: Decoder,
    layers: Vec<Layer>,
    experts: Option<Experts>,
    /// The width of each layer's own embedding, if there is one.
    per_layer_width: Option<usize>,
    activation: Function,
}

#[derive(Clone, Copy)]
struct Layer {
    attention: Attention,
    mlp: Mlp,
}

impl Architecture for Gemma4 {
    fn outline(&self) -> Outline {
        let Layer { attention, mlp } = self.layers[0];
        self.decoder.outline(&attention, &self.experts.map_or(FeedForward::Dense(mlp), FeedForward::Mixture))
    }

    fn build(&self, model: &mut Builder) -> Result<()> {
        let Decoder { width, norm, .. } = self.decoder;
        let x = Embedding { width, scale: (width as f32).sqrt() }.apply(model)?;
        let per_layer = self.per_layer_width.map(|width| PerLayerInputs::new(model, &self.decoder, width, x));
        let per_layer = per_layer.transpose()?;

        let x = model.layers(self.layers.iter().enumerate(), x, |model, (index, layer), x| {
            let normed = norm.apply(model, "attn_norm", x)?;
            let update = layer.attention.apply(model, normed)?;
            let update = norm.formula(model, "post_attention_norm", update)?;
            let x = model.graph.residual(x + update);

            let update = self.feed_forward(model, layer.mlp, x)?;
            let mut sum = x + norm.formula(model, "post_ffw_norm", update)?;
            if let Some(inputs) = &per_layer {
                let x = model.graph.residual(sum);
                let update = inputs.apply(model, index, self.activation, x)?;
                sum = x + norm.formula(model, "post_norm", update)?;
            }
            // A constant in the formula would give each layer a kernel of its own.
            if let Some(factor) = model.optional_vector("layer_output_scale.weight", &[1])? {
                sum = sum * Expr::Vector(factor.into());
            }
            Ok(model.graph.residual(sum))
        })?;
        self.decoder.norm_and_head(model, x)
    }
}

impl Gemma4 {
    /// `x` is the residual stream, since the dense block, the router and the experts each norm it in their own way.
    fn feed_forward(&self, model: &mut Builder, mlp: Mlp, x: Value) -> Result<Value> {
        let norm = self.decoder.norm;
        let normed = norm.apply(model, "ffn_norm", x)?;
        let dense = mlp.apply(model, normed)?;
        let Some(experts) = self.experts else { return Ok(dense) };
        let dense = norm.formula(model, "post_ffw_norm_1", dense)?;
        let dense = model.graph.residual(dense);

        let gains = model.vector("ffn_gate_inp.scale", &[x.width])?;
        let gains = gains.into_iter().map(|gain| gain / (x.width as f32).sqrt()).collect();
        let router_input = model.graph.map(norm.with_weight(gains, x.into(), x.width));
        // Near ties decide which experts run.
        let router_input = model.graph.precise(router_input);
        let normed = norm.apply(model, "pre_ffw_norm_2", x)?;
        let routed = experts.apply(model, normed, router_input)?;
        let routed = model.graph.residual(routed);
        let routed = norm.formula(model, "post_ffw_norm_2", routed)?;
        Ok(model.graph.residual(dense + routed))
    }
}
