//! A causal depthwise convolution along the sequence, and the gated block around one.

use super::{Builder, MatrixRole};
use crate::{
    Result,
    plan::{Function, Gate, Value},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Convolution {
    pub taps: usize,
    /// Tokens from one tap to the next.
    pub dilation: usize,
    pub activation: Option<Function>,
}

impl Convolution {
    pub fn apply(self, model: &mut Builder, stem: &str, x: Value) -> Result<Value> {
        let by_channel = model.vector(&format!("{stem}.weight"), &[x.width, self.taps])?;
        let of_tap = |tap| by_channel.iter().skip(tap).step_by(self.taps).copied();
        let by_tap = (0..self.taps).flat_map(of_tap).collect();
        let bias = model.optional_vector(&format!("{stem}.bias"), &[x.width])?;
        Ok(model.graph.conv(x, by_tap, bias.map(Into::into), self.dilation, self.activation))
    }
}

/// `out(C × convolution(B × x))`, where one projection gives `B`, `C` and `x`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShortConvolution {
    pub taps: usize,
}

impl ShortConvolution {
    pub fn apply(self, model: &mut Builder, input: Value) -> Result<Value> {
        let [b, c, x] = model.project_parts(MatrixRole::Ordinary, "shortconv.in_proj", input, [input.width; 3])?;
        let product = model.graph.map(Gate::Bilinear.of(b, x));
        let convolution = Convolution { taps: self.taps, dilation: 1, activation: None };
        let convolved = convolution.apply(model, "shortconv.conv", product)?;
        let gated = model.graph.map(c * convolved);
        // No norm bounds a product of three projections.
        for value in [product, convolved, gated] {
            model.graph.unbounded(value);
        }
        model.project("shortconv.out_proj", gated, input.width)
    }
}
