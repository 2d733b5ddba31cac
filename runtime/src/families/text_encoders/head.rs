//! The layers after the pooling. They are a graph of their own, with a column for each text.

use super::{
    CLASSIFIER_HIDDEN, CLASSIFIER_OUTPUT,
    pooling::{Mode, Pooling},
};
use crate::{
    Result,
    blocks::{Builder, LayerNorm, RmsNorm, vocabulary},
    checkpoint::Tensors,
    error::{bail, ensure},
    families::shared::limits::MAX_WIDTH,
    plan::{Expr, Function, Value},
};

/// The input of the head's graph.
pub(crate) const POOLED: &str = "pooled";
/// Its output.
pub(crate) const RESULT: &str = "result";

/// PyTorch's default, which sentence-transformers does not let a model change.
const LAYER_NORM_EPSILON: f32 = 1e-5;
/// It keeps a row of zeros from being divided by zero.
const UNIT_LENGTH_EPSILON: f32 = 1e-24;

/// All that follows a trunk.
pub(super) struct Head {
    pub pooling: Pooling,
    pub layers: Vec<Layer>,
}

pub(super) enum Layer {
    /// With a `shortcut`, the input is added to the output, through the matrix of that stem if their widths differ.
    Dense {
        stem: String,
        rows: usize,
        activation: Activation,
        shortcut: Option<String>,
    },
    Norm {
        stem: String,
    },
    UnitLength,
    /// One row of a matrix, less another. The rest of the matrix stays in its file.
    Contrast {
        stem: &'static str,
        rows: Answers,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Identity,
    Relu,
    Function(Function),
}

/// The rows whose logits speak for and against a document.
#[derive(Clone, Copy)]
pub(super) struct Answers {
    pub yes: u32,
    pub no: Option<u32>,
}

impl Head {
    pub fn pooled_by(mode: Mode) -> Self {
        Self { pooling: Pooling::new(mode), layers: Vec::new() }
    }

    /// The classifier that a checkpoint stores. Of two labels, the second means relevant unless `is_yes_first`.
    pub fn classifier(tensors: &Tensors, is_decoder: bool, is_yes_first: bool) -> Result<Self> {
        let origin = &tensors.origin;
        let rows = match rows_of(tensors, CLASSIFIER_OUTPUT) {
            Some(1) => Answers { yes: 0, no: None },
            Some(2) if is_yes_first => Answers { yes: 0, no: Some(1) },
            Some(2) => Answers { yes: 1, no: Some(0) },
            Some(labels) => bail!(Unsupported, "{origin} is a classifier with {labels} labels, not a reranker"),
            None => bail!(InvalidModel, "{origin} lacks the weights of its classifier"),
        };
        let output = Layer::Contrast { stem: CLASSIFIER_OUTPUT, rows };
        if is_decoder {
            return Ok(Self { layers: vec![output], ..Self::pooled_by(Mode::Last) });
        }
        let Some(rows) = rows_of(tensors, CLASSIFIER_HIDDEN) else {
            bail!(
                InvalidModel,
                "{origin} lacks the pooler that its classifier was trained with, so its scores would be wrong; \
                 llama.cpp's converter drops that of a BERT model, so use the safetensors version"
            )
        };
        let hidden = Layer::dense(CLASSIFIER_HIDDEN, rows, Activation::Function(Function::Tanh));
        Ok(Self { layers: vec![hidden, output], ..Self::pooled_by(Mode::First) })
    }

    /// Scores by the logits that a language model gives two tokens after the prompt.
    pub fn answering(tensors: &Tensors, rows: Answers) -> Self {
        let stem = if tensors.has(vocabulary::OUTPUT) { "output" } else { "token_embd" };
        Self { layers: vec![Layer::Contrast { stem, rows }], ..Self::pooled_by(Mode::Last) }
    }
}

/// The rows of the matrix `stem`, if the checkpoint has one. GGUF stores a single row as a vector.
pub(super) fn rows_of(tensors: &Tensors, stem: &str) -> Option<usize> {
    match *tensors.shape(&format!("{stem}.weight"))? {
        [_] => Some(1),
        [rows, _] if (1..=MAX_WIDTH as u64).contains(&rows) => Some(rows as usize),
        _ => None,
    }
}

impl Layer {
    pub fn dense(stem: &str, rows: usize, activation: Activation) -> Self {
        Self::Dense { stem: stem.into(), rows, activation, shortcut: None }
    }

    /// A head is tiny and its result is the model's, so all its values are f32.
    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        let formula = match self {
            Self::Dense { stem, rows, activation, shortcut } => {
                let output = activation.of(model.project(stem, x, *rows)?);
                match shortcut {
                    None => output,
                    Some(_) if *rows == x.width => output + x,
                    Some(stem) => output + model.project(stem, x, *rows)?,
                }
            }
            Self::Norm { stem } => LayerNorm { epsilon: LAYER_NORM_EPSILON }.apply(model, stem, x)?.into(),
            Self::UnitLength => {
                let weight = vec![(x.width as f32).sqrt().recip(); x.width];
                RmsNorm { epsilon: UNIT_LENGTH_EPSILON }.with_weight(weight.into(), x.into(), x.width)
            }
            Self::Contrast { stem, rows: Answers { yes, no } } => {
                let yes = project_row(model, stem, x, *yes)?;
                match no {
                    Some(no) => yes + project_row(model, stem, x, *no)? * -1.0,
                    None => yes.into(),
                }
            }
        };
        Ok(match formula.whole() {
            Some(value) => model.graph.precise(value),
            None => model.graph.residual(formula),
        })
    }
}

fn project_row(model: &mut Builder, stem: &str, x: Value, row: u32) -> Result<Value> {
    let row = row as usize;
    let rows = model.tensors.table(&model.weight_name(stem))?.rows;
    ensure!(row < rows, InvalidModel, "{}: token {row} is outside the vocabulary of {rows}", model.tensors.origin);
    model.project_row(stem, x, rows, row)
}

impl Activation {
    fn of(self, x: Value) -> Expr {
        match self {
            Self::Identity => x.into(),
            Self::Relu => Expr::from(x).clamp(0.0, f32::INFINITY),
            Self::Function(function) => function.of(x),
        }
    }
}
