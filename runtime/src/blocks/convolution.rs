//! A causal depthwise convolution along the sequence.

use super::Builder;
use crate::{
    Result,
    plan::{Function, Value},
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
        Ok(model.graph.conv(x, by_tap, self.dilation, self.activation))
    }
}
