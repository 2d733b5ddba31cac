//! Feed-forward blocks: gated ones, dense and with experts, and the ungated one of encoders.

use super::{Builder, MatrixRole};
use crate::{
    Result,
    error::ensure,
    plan::{Expr, Function, Gate, Scoring, Value},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum FeedForward {
    Dense(Mlp),
    Mixture(Experts),
}

/// `down(activation(gate · x) × (up · x))`, or the same with another kind of gate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mlp {
    pub width: usize,
    pub gate: Gate,
}

/// `down(activation(up · x))`
#[cfg(feature = "encoders")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct UngatedMlp {
    pub width: usize,
    pub activation: Function,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Experts {
    pub count: usize,
    /// The number of experts that each token uses.
    pub used: usize,
    pub expert: Mlp,
    pub router: Router,
    /// Whether the chosen experts' weights are rescaled to sum to 1.
    pub normalized: bool,
    /// Multiplies the weights after that.
    pub scale: f32,
    pub shared: Option<SharedExpert>,
}

/// What turns a router's logits into weights.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Router {
    Softmax,
    /// The checkpoint may have a bias for each expert, which counts only in choosing.
    Sigmoid,
}

/// An expert that every token uses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedExpert {
    pub mlp: Mlp,
    /// Whether the sigmoid of a projection weighs its output.
    pub is_weighed: bool,
}

impl FeedForward {
    /// Gives a formula, so that one op can sum the experts and add them to the residual stream.
    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Expr> {
        match self {
            Self::Dense(mlp) => mlp.apply(model, x).map(Expr::from),
            Self::Mixture(experts) => experts.apply(model, x, x),
        }
    }
}

impl Mlp {
    pub fn new(width: usize, activation: Function) -> Self {
        Self { width, gate: Gate::Activated(activation) }
    }

    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        self.apply_as(model, MatrixRole::Ordinary, "", x)
    }

    /// Uses the matrices whose stems end in `ending`.
    fn apply_as(&self, model: &mut Builder, role: MatrixRole, ending: &str, x: Value) -> Result<Value> {
        let stem = |name| format!("ffn_{name}{ending}");
        let parts = [(&*stem("gate"), self.width), (&*stem("up"), self.width)];
        let [gate, up] = model.project_each(role, &stem("gate_up"), parts, x)?;
        let product = model.graph.map(self.gate.of(gate, up));
        // In released models these pass 65504, the largest f16.
        for value in [gate, up, product] {
            model.graph.unbounded(value);
        }
        model.project_as(role, &stem("down"), product, x.width)
    }
}

#[cfg(feature = "encoders")]
impl UngatedMlp {
    pub fn apply(&self, model: &mut Builder, x: Value) -> Result<Value> {
        self.apply_with(model, ["ffn_up", "ffn_down"], x, x.width)
    }

    /// Uses the matrices with these stems, of which the second has `rows`.
    pub fn apply_with(&self, model: &mut Builder, [up, down]: [&str; 2], x: Value, rows: usize) -> Result<Value> {
        let inner = model.project(up, x, self.width)?;
        let activated = model.graph.map(self.activation.of(inner));
        // Nothing bounds these, so they may pass 65504, the largest f16.
        for value in [inner, activated] {
            model.graph.unbounded(value);
        }
        model.project(down, activated, rows)
    }
}

impl Experts {
    /// Experts with a softmax router, whose weights sum to 1, and without a shared one.
    pub fn plain(count: usize, used: usize, expert: Mlp) -> Self {
        Self { count, used, expert, router: Router::Softmax, normalized: true, scale: 1.0, shared: None }
    }

    pub fn check(&self) -> Result<()> {
        let Self { count, used, .. } = self;
        ensure!(used <= count, InvalidModel, "a token cannot use {used} of {count} experts");
        Ok(())
    }

    /// Applies to `x` the experts that `router_input` chooses.
    pub fn apply(&self, model: &mut Builder, x: Value, router_input: Value) -> Result<Expr> {
        let logits = model.project_as(MatrixRole::Router, "ffn_gate_inp", router_input, self.count)?;
        let scoring = self.scoring(model)?;
        let (chosen, weights) = model.graph.route_by(scoring, logits, self.used, self.normalized);
        let outputs = self.expert.apply_as(model, MatrixRole::Expert { count: self.count, chosen }, "_exps", x)?;
        let weight_of = |choice| weights.view(choice, &[(x.width, 0)]);
        let routed = Expr::sum((0..self.used).map(|choice| weight_of(choice) * outputs.choice(choice)));
        let routed = routed.scaled(self.scale);

        let Some(SharedExpert { mlp, is_weighed }) = self.shared else { return Ok(routed) };
        if !is_weighed {
            return Ok(routed + mlp.apply_as(model, MatrixRole::Ordinary, "_shexp", x)?);
        }
        let gate = model.project_as(MatrixRole::Router, "ffn_gate_inp_shexp", x, 1)?;
        let shared = mlp.apply_as(model, MatrixRole::Ordinary, "_shexp", x)?;
        Ok(routed + Function::Sigmoid.of(gate.stretched(x.width)) * shared)
    }

    fn scoring(&self, model: &mut Builder) -> Result<Scoring> {
        let Router::Sigmoid = self.router else { return Ok(Scoring::Softmax) };
        let bias = model.optional_vector("exp_probs_b.bias", &[self.count])?;
        Ok(Scoring::Sigmoid { bias: bias.unwrap_or_else(|| vec![0.0; self.count]).into() })
    }
}
