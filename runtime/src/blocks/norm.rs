//! RMSNorm and LayerNorm.

use std::sync::Arc;

use super::Builder;
use crate::{
    Result,
    error::ensure,
    plan::{Expr, Norm, Value, View},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct RmsNorm {
    pub epsilon: f32,
}

impl RmsNorm {
    pub fn check(self) -> Result<()> {
        check_epsilon(self.epsilon)
    }

    /// Norms `x`, and multiplies it by the weight `stem`.
    pub fn apply(self, model: &mut Builder, stem: &str, x: Value) -> Result<Value> {
        let formula = self.formula(model, stem, x)?;
        Ok(model.graph.map(formula))
    }

    /// The same as a formula, so that one op can go on to compute with it.
    pub fn formula(self, model: &mut Builder, stem: &str, x: Value) -> Result<Expr> {
        self.formula_by_group(model, stem, x.into(), x.width, x.width)
    }

    /// Norms each run of `group` elements by itself. The weight is as long as `x`, or as a group if all share it.
    pub fn formula_by_group(
        self,
        model: &mut Builder,
        stem: &str,
        x: View,
        group: usize,
        weight_length: usize,
    ) -> Result<Expr> {
        Ok(self.with_weight(weight(model, stem, weight_length)?, x, group))
    }

    /// The same, with a weight that the caller has.
    pub fn with_weight(self, weight: Arc<[f32]>, x: View, group: usize) -> Expr {
        Expr::Norm(Norm { input: x, weight, group, epsilon: self.epsilon, centered: false })
    }
}

/// Subtracts a row's mean, divides by its deviation, and applies a weight and any bias.
#[cfg(feature = "encoders")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerNorm {
    pub epsilon: f32,
}

#[cfg(feature = "encoders")]
impl LayerNorm {
    pub fn check(self) -> Result<()> {
        check_epsilon(self.epsilon)
    }

    /// Norms `x` with the weight `stem`, and with its bias if the checkpoint has one.
    pub fn apply(self, model: &mut Builder, stem: &str, x: Value) -> Result<Value> {
        let weight = weight(model, stem, x.width)?;
        let mut formula =
            Expr::Norm(Norm { input: x.into(), weight, group: x.width, epsilon: self.epsilon, centered: true });
        if let Some(bias) = model.optional_vector(&format!("{stem}.bias"), &[x.width])? {
            formula = formula + Expr::Vector(bias.into());
        }
        Ok(model.graph.map(formula))
    }
}

fn check_epsilon(epsilon: f32) -> Result<()> {
    ensure!((0.0..1.0).contains(&epsilon), InvalidModel, "the norm epsilon {epsilon} is out of range");
    Ok(())
}

pub(super) fn weight(model: &mut Builder, stem: &str, length: usize) -> Result<Arc<[f32]>> {
    Ok(model.vector(&format!("{stem}.weight"), &[length])?.into())
}
