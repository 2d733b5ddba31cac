//! BERT, RoBERTa and XLM-RoBERTa: learnt positions, attention in both directions, and a LayerNorm after each block.

use serde_json::json;

use super::{
    CLASSIFIER_HIDDEN, CLASSIFIER_OUTPUT, Trunk,
    places::{self, Numbering},
};
use crate::{
    Result,
    blocks::{Attention, Builder, Embedding, LayerNorm, UngatedMlp},
    checkpoint::Naming,
    error::ensure,
    families::shared::{Config, Gguf, Outline, limits::*},
    plan::{Function, Value},
};

const DEFAULT_EPSILON: f32 = 1e-12;

/// A checkpoint with a head of its own has the trunk under one of these.
const WRAPPERS: &[(&str, &str)] = &[("bert.", ""), ("roberta.", "")];
/// The first checkpoints have TensorFlow's names for a norm's weight and bias.
const SPELLINGS: &[(&str, &str)] = &[(".gamma.", ".weight."), (".beta.", ".bias.")];

const AROUND_LAYERS: &[(&str, &str)] = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("token_embd_norm", "embeddings.LayerNorm"),
];

const IN_LAYERS: &[(&str, &str)] = &[
    ("attn_q", "attention.self.query"),
    ("attn_k", "attention.self.key"),
    ("attn_v", "attention.self.value"),
    ("attn_output", "attention.output.dense"),
    ("attn_output_norm", "attention.output.LayerNorm"),
    ("ffn_up", "intermediate.dense"),
    ("ffn_down", "output.dense"),
    ("layer_output_norm", "output.LayerNorm"),
];

struct Bert {
    layers: usize,
    width: usize,
    /// The rows of the table of positions.
    positions: usize,
    numbering: Numbering,
    norm: LayerNorm,
    attention: Attention,
    mlp: UngatedMlp,
}

impl Bert {
    fn checked(self, origin: &str) -> Result<Box<dyn Trunk>> {
        let Self { width, positions, attention: Attention { heads, .. }, .. } = self;
        ensure!(width.is_multiple_of(heads), InvalidModel, "{origin}: {heads} heads cannot share a width of {width}");
        let has_positions = self.numbering.first() < positions;
        ensure!(has_positions, InvalidModel, "{origin}: pad_token_id leaves none of the {positions} positions");
        self.attention.check().and(self.norm.check()).map_err(|error| error.within(origin))?;
        Ok(Box::new(self))
    }
}

impl Trunk for Bert {
    fn outline(&self) -> Outline {
        Outline {
            layers: self.layers,
            recurrent_layers: 0,
            width: self.width,
            feed_forward_width: self.mlp.width,
            heads: self.attention.heads,
            kv_heads: self.attention.kv_heads,
            head_width: self.attention.head_width,
            experts: 0,
            context: self.positions - self.numbering.first(),
        }
    }

    fn is_causal(&self) -> bool {
        false
    }

    fn numbering(&self) -> Option<Numbering> {
        Some(self.numbering)
    }

    fn build(&self, model: &mut Builder) -> Result<Value> {
        let words = Embedding { width: self.width, scale: 1.0 }.apply(model)?;
        let places = model.graph.input(places::PLACES, self.width);
        let x = model.graph.residual(words + places);
        let x = self.norm.apply(model, "token_embd_norm", x)?;
        model.layers(0..self.layers, x, |model, _, x| {
            let update = self.attention.apply(model, x)?;
            let x = model.graph.residual(x + update);
            let x = self.norm.apply(model, "attn_output_norm", x)?;

            let update = self.mlp.apply(model, x)?;
            let x = model.graph.residual(x + update);
            self.norm.apply(model, "layer_output_norm", x)
        })
    }
}

/// RoBERTa's files have this architecture too. The converter has cut the rows before their first position.
pub(super) fn from_gguf(file: &mut Gguf) -> Result<Box<dyn Trunk>> {
    file.keys.refuse_unless(&[
        ("attention.causal", json!(false)),
        ("hidden_activation", json!("gelu")),
        ("classifier.activation", json!("tanh")),
    ])?;
    file.keys.remove("attention.causal");
    let keys = &file.keys;
    let width = keys.size("embedding_length", MAX_WIDTH)?;
    let heads = file.common_size("attention.head_count", MAX_HEADS)?;
    let bert = Bert {
        layers: keys.size("block_count", MAX_LAYERS)?,
        width,
        positions: keys.size("context_length", MAX_POSITIONS)?,
        numbering: Numbering::FromZero,
        norm: LayerNorm { epsilon: keys.require("attention.layer_norm_epsilon")? },
        attention: Attention::plain(heads, heads, width / heads),
        mlp: UngatedMlp { width: file.common_size("feed_forward_length", MAX_WIDTH)?, activation: Function::GeluErf },
    };
    bert.checked(&keys.origin)
}

pub(super) fn bert_from_config(config: &mut Config) -> Result<Box<dyn Trunk>> {
    let classifier = [(CLASSIFIER_HIDDEN, "pooler.dense"), (CLASSIFIER_OUTPUT, "classifier")];
    config.tensors.set_naming(naming().rename(&classifier))?;
    from_config(config, Numbering::FromZero)
}

pub(super) fn roberta_from_config(config: &mut Config) -> Result<Box<dyn Trunk>> {
    const DEFAULT_PAD: u32 = 1;
    let classifier = [(CLASSIFIER_HIDDEN, "classifier.dense"), (CLASSIFIER_OUTPUT, "classifier.out_proj")];
    config.tensors.set_naming(naming().rename(&classifier))?;
    let pad = config.keys.get("pad_token_id")?.unwrap_or(DEFAULT_PAD);
    from_config(config, Numbering::AfterPad(pad))
}

fn from_config(config: &mut Config, numbering: Numbering) -> Result<Box<dyn Trunk>> {
    config.set_defaults(&json!({
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "max_position_embeddings": 512,
        "hidden_act": "gelu",
    }));
    let keys = &config.keys;
    keys.refuse_unless(&[("position_embedding_type", json!("absolute")), ("is_decoder", json!(false))])?;
    let width = keys.size("hidden_size", MAX_WIDTH)?;
    let heads = keys.size("num_attention_heads", MAX_HEADS)?;
    let activation = config.activation("hidden_act")?;
    let bert = Bert {
        layers: keys.size("num_hidden_layers", MAX_LAYERS)?,
        width,
        positions: keys.size("max_position_embeddings", MAX_POSITIONS)?,
        numbering,
        norm: LayerNorm { epsilon: keys.get("layer_norm_eps")?.unwrap_or(DEFAULT_EPSILON) },
        attention: Attention::plain(heads, heads, width / heads),
        mlp: UngatedMlp { width: keys.size("intermediate_size", MAX_WIDTH)?, activation },
    };
    bert.checked(&keys.origin)
}

fn naming() -> Naming {
    let stored = Naming::with_layers_in("encoder.layer").unwrap_prefixes(WRAPPERS).respell(SPELLINGS);
    stored.rename(AROUND_LAYERS).rename_in_layers(IN_LAYERS)
}
