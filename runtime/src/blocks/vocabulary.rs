//! The two ends of a language model: the embedding, and the head that gives logits.
//!
//! These blocks take whole names, because a draft head shares their matrices with the model.

use super::{Builder, MatrixRole, RmsNorm};
use crate::{
    Result,
    checkpoint::Tensors,
    error::ensure,
    plan::{Affine, Function, HIDDEN, Rotation, Value},
};

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const OUTPUT: &str = "output.weight";
const OUTPUT_BIAS: &str = "output.bias";
const MAX_TOKENS: usize = 1 << 22;
const IMAGE_ROWS: &str = "image";
/// Released models have three.
const DEEPSTACK_ROWS: [&str; 8] = [
    "deepstack.0",
    "deepstack.1",
    "deepstack.2",
    "deepstack.3",
    "deepstack.4",
    "deepstack.5",
    "deepstack.6",
    "deepstack.7",
];

/// The number of tokens, which settings do not always give.
pub(crate) fn size(tensors: &mut Tensors) -> Result<usize> {
    let tokens = tensors.table(EMBEDDING)?.rows;
    ensure!(tokens <= MAX_TOKENS, Unsupported, "a vocabulary of {tokens} tokens is too large");
    Ok(tokens)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Embedding {
    pub width: usize,
    pub scale: f32,
}

impl Embedding {
    /// Looks up each column's token.
    pub fn apply(self, model: &mut Builder) -> Result<Value> {
        self.apply_with(model, EMBEDDING)
    }

    /// As [`Self::apply`], but the columns of an image take the rows that the step gives for them.
    pub fn apply_or_take_image(self, model: &mut Builder) -> Result<Value> {
        let embedded = self.apply(model)?;
        Ok(model.graph.overlaid(embedded, IMAGE_ROWS))
    }

    pub fn apply_with(self, model: &mut Builder, table_name: &str) -> Result<Value> {
        let tokens = size(model.tensors)?;
        let table = model.matrix(MatrixRole::Vocabulary, table_name, tokens, self.width)?;
        let stored_scale = model.scales(MatrixRole::Vocabulary, table_name)?;
        let x = model.graph.embed(table, self.scale * stored_scale.map_or(1.0, |scales| scales[0]));

        let Some(rotation) = model.rotation(table_name, self.width)? else { return Ok(x) };
        let x = model.graph.map_and_rotate(x.into(), Some(Rotation { inverse: true, ..rotation }));
        Ok(model.graph.precise(x))
    }
}

/// DeepStack: if the current layer is among the first `layers`, an image's columns get more rows added to its output `x`.
pub(crate) fn add_deepstack(model: &mut Builder, layers: usize, x: Value) -> Value {
    match model.graph.layer.filter(|&layer| layer < layers).and_then(|layer| DEEPSTACK_ROWS.get(layer)) {
        Some(name) => model.graph.with_added(x, name),
        None => x,
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    /// Whether the embedding serves as the output matrix.
    pub tied: bool,
    /// Multiplies the logits, before any cap.
    pub logit_scale: f32,
    pub logit_cap: Option<f32>,
}

impl Head {
    pub fn new(tied: bool, logit_cap: Option<f32>) -> Self {
        Self { tied, logit_scale: 1.0, logit_cap }
    }

    /// Ends the graph with the output matrix and sampling. `x` has a row for each output column.
    pub fn apply(self, model: &mut Builder, x: Value) -> Result<()> {
        let matrix_name = self.matrix_name(model.tensors)?;
        self.apply_with(model, matrix_name, x)
    }

    pub fn apply_with(self, model: &mut Builder, matrix_name: &str, x: Value) -> Result<()> {
        let tokens = size(model.tensors)?;
        let matrix = model.matrix(MatrixRole::Vocabulary, matrix_name, tokens, x.width)?;
        let scales = model.scales(MatrixRole::Vocabulary, matrix_name)?;
        let mut affine = Affine { scales, bias: model.tensors.optional_vector(OUTPUT_BIAS, &[tokens])? };
        if self.logit_scale != 1.0 {
            affine.multiply(self.logit_scale, 1);
        }
        let x = model.in_basis_of(matrix_name, x)?;
        let mut logits = model.graph.affine_matmul(matrix, affine, x, None);
        if let Some(cap) = self.logit_cap {
            let uncapped = model.graph.precise(logits);
            logits = model.graph.map(Function::Tanh.of(uncapped * cap.recip()) * cap);
        }
        model.graph.sample(logits);
        Ok(())
    }

    fn matrix_name(self, tensors: &mut Tensors) -> Result<&'static str> {
        if !self.tied {
            return Ok(OUTPUT);
        }
        // Fine-tunes often untie the two and leave the setting. As in transformers, the stored matrix then wins.
        let was_untied = tensors.has(OUTPUT) && !tensors.is_copy(OUTPUT, EMBEDDING)?;
        Ok(if was_untied { OUTPUT } else { EMBEDDING })
    }
}

/// Applies a model's last norm, and gives the rows of the output columns.
///
/// The norm of every column becomes the graph's hidden output, which a plan computes only if the host asks for it.
pub(crate) fn final_norm(model: &mut Builder, norm: RmsNorm, stem: &str, x: Value) -> Result<Value> {
    let hidden = norm.apply(model, stem, x)?;
    model.graph.output(HIDDEN, hidden);
    let picked = model.graph.pick(x);
    norm.apply(model, stem, picked)
}
