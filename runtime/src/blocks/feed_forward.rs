//! Gated feed-forward blocks, dense and with experts.

use super::{Builder, MatrixRole};
use crate::{
    Result,
    error::ensure,
    plan::{Expr, Function, Value},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum FeedForward {
    Dense(Mlp),
    Mixture(Experts),
}

/// `down(activation(gate · x) × (up · x))`
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mlp {
    pub width: usize,
    pub activation: Function,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Experts {
    pub count: usize,
    /// The number of experts that each token uses.
    pub used: usize,
    pub expert: Mlp,
    /// Whether the chosen experts' weights are rescaled to sum to 1.
    pub normalized: bool,
    /// An expert that every token uses, behind a gate of its own.
    pub shared: Option<Mlp>,
}

impl FeedForward {
    /// Gives a formula, so that one op can sum the experts and add them to the residual stream.
    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Expr> {
        match self {
            Self::Dense(mlp) => mlp.apply(model, x).map(Expr::from),
            Self::Mixture(experts) => experts.apply(model, x),
        }
    }
}

impl Mlp {
    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        self.apply_as(model, MatrixRole::Ordinary, "", x)
    }

    /// Uses the matrices whose stems end in `ending`.
    fn apply_as(&self, model: &mut Builder, role: MatrixRole, ending: &str, x: Value) -> Result<Value> {
        let stem = |name| format!("ffn_{name}{ending}");
        let parts = [(&*stem("gate"), self.width), (&*stem("up"), self.width)];
        let [gate, up] = model.project_each(role, &stem("gate_up"), parts, x)?;
        let product = model.graph.map(self.activation.of(gate) * up);
        // In released models these pass 65504, the largest f16.
        for value in [gate, up, product] {
            model.graph.unbounded(value);
        }
        model.project_as(role, &stem("down"), product, x.width)
    }
}

impl Experts {
    pub fn check(&self) -> Result<()> {
        let Self { count, used, .. } = self;
        ensure!(used <= count, InvalidModel, "a token cannot use {used} of {count} experts");
        Ok(())
    }

    fn apply(&self, model: &mut Builder, x: Value) -> Result<Expr> {
        let logits = model.project_as(MatrixRole::Router, "ffn_gate_inp", x, self.count)?;
        let (chosen, weights) = model.graph.route(logits, self.used, self.normalized);
        let outputs = self.expert.apply_as(model, MatrixRole::Expert { count: self.count, chosen }, "_exps", x)?;
        let weight_of = |choice| weights.view(choice, &[(x.width, 0)]);
        let routed = Expr::sum((0..self.used).map(|choice| weight_of(choice) * outputs.choice(choice)));

        let Some(shared) = self.shared else { return Ok(routed) };
        let gate = model.project_as(MatrixRole::Router, "ffn_gate_inp_shexp", x, 1)?;
        let shared = shared.apply_as(model, MatrixRole::Ordinary, "_shexp", x)?;
        Ok(routed + Function::Sigmoid.of(gate.stretched(x.width)) * shared)
    }
}
