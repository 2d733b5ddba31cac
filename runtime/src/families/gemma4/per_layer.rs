//! Per-layer embeddings. Their table is about half of a small model, so it stays in the file and is read by row.

use std::{f32::consts::FRAC_1_SQRT_2, sync::Arc};

use crate::{
    Result,
    blocks::{Builder, RmsNorm, vocabulary},
    error::ensure,
    families::shared::Decoder,
    plan::{Function, TokenRows, Value},
    wait::BoxFuture,
    weights::Tensor,
};

const TABLE: &str = "per_layer_token_embd.weight";
const INPUT: &str = "per_layer_embeddings";

/// A row for each column, which holds the inputs of all the layers.
pub(super) struct PerLayerInputs {
    all: Value,
    /// The elements for one layer.
    width: usize,
}

impl PerLayerInputs {
    /// Mixes each token's row of the table with a projection of `embedded`.
    pub fn new(model: &mut Builder, decoder: &Decoder, width: usize, embedded: Value) -> Result<Self> {
        let row_width = decoder.layers * width;
        let table = model.tensors.table(TABLE)?;
        let fits = table.width == row_width && table.rows >= vocabulary::size(model.tensors)?;
        ensure!(fits, InvalidModel, "{}: tensor {} lacks some tokens or layers", model.tensors.origin, table.name);
        let looked_up = model.graph.looked_up_input(INPUT, Arc::new(Table(table)));

        let projected = model.project("per_layer_model_proj", embedded, row_width)?;
        let projected = model.graph.precise(projected);
        // The model divides by √width before the norm, which only changes what the epsilon counts for.
        let norm = RmsNorm { epsilon: decoder.norm.epsilon * decoder.width as f32 };
        let normed = norm.formula_by_group(model, "per_layer_proj_norm", projected.into(), width, width)?;
        let all = model.graph.map((normed + looked_up * (width as f32).sqrt()) * FRAC_1_SQRT_2);
        Ok(Self { all, width })
    }

    /// Gates the input of `layer` by the residual stream `x`, and projects it to that stream's width.
    pub fn apply(&self, model: &mut Builder, layer: usize, activation: Function, x: Value) -> Result<Value> {
        let gate = model.project("inp_gate", x, self.width)?;
        let gated = model.graph.map(activation.of(gate) * self.all.part(layer, self.width));
        // No norm comes before this gate.
        for value in [gate, gated] {
            model.graph.unbounded(value);
        }
        model.project("proj", gated, x.width)
    }
}

struct Table(Arc<Tensor>);

impl TokenRows for Table {
    fn width(&self) -> usize {
        self.0.width
    }

    fn look_up<'a>(&'a self, tokens: &'a [u32], into: &'a mut Vec<f32>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let row = tokens.last().map_or(0, |&token| token as usize);
            let bytes = self.0.read(row..row + 1).await?;
            into.extend(self.0.format.decode(&bytes));
            Ok(())
        })
    }
}
