//! Gated feed-forward blocks, dense and with experts.

use super::Builder;
use crate::{
    Result,
    checkpoint::Experts,
    error::ensure,
    plan::{Expr, Function, Value},
};

pub(super) fn feed_forward(model: &mut Builder, x: Value) -> Result<Expr> {
    match model.config.experts {
        Some(experts) => mixture(model, x, experts),
        None => mlp(model, x, "", model.config.ffn_width, None).map(Expr::from),
    }
}

/// `down(activation(gate · x) × (up · x))`, from the tensors whose names end in `suffix`.
pub(super) fn mlp(model: &mut Builder, x: Value, suffix: &str, width: usize, experts: Option<Value>) -> Result<Value> {
    ensure!(width > 0, InvalidModel, "{}: the feed-forward width is missing", model.tensors.origin);
    let [gate, up, down, joined] = ["gate", "up", "down", "gate_up"].map(|name| format!("ffn_{name}{suffix}"));
    let [gate, up] = model.project_each(&joined, [(&gate, width), (&up, width)], x, experts)?;
    let product = model.graph.map(model.config.activation.of(gate) * up);
    // In released models these pass 65504.
    for value in [gate, up, product] {
        model.graph.unbounded(value);
    }
    model.project_experts(&down, product, x.width, experts)
}

fn mixture(model: &mut Builder, x: Value, experts: Experts) -> Result<Expr> {
    let logits = model.project("ffn_gate_inp", x, experts.count)?;
    let (chosen, weights) = model.graph.route(logits, experts.used, experts.normalized);
    let outputs = mlp(model, x, "_exps", experts.width, Some(chosen))?;
    let weighted = |choice| weights.view(choice, &[(x.width, 0)]) * outputs.choice(choice);
    let routed = Expr::sum((0..experts.used).map(weighted));

    let Some(width) = experts.shared_width else { return Ok(routed) };
    let gate = model.project("ffn_gate_inp_shexp", x, 1)?;
    Ok(routed + Function::Sigmoid.of(gate.stretched(x.width)) * mlp(model, x, "_shexp", width, None)?)
}
