//! What follows a matrix in its kernel: scales and biases by expert, and each kind of gate.

use super::{
    bench::{Bench, graph, run},
    devices::{Target, on_every_device},
};
use crate::{
    plan::{Affine, Expr, Gate, Graph, Scoring, Value},
    weights::{Format, Random},
};

on_every_device!(experts_with_scales_biases_and_a_clamped_gate, a_bilinear_gate_and_a_scaled_residual);

/// So many experts, each with a scale and a bias of its own.
pub(super) fn affine_experts(
    graph: &mut Graph,
    random: &mut Random,
    format: Format,
    [count, rows]: [usize; 2],
    [x, chosen]: [Value; 2],
) -> Value {
    let scales = (0..count).map(|_| random.between(0.3, 2.0)).collect();
    let affine = Affine { scales: Some(scales), bias: Some(random.values(count * rows)) };
    graph.affine_matmul(random.experts(format, count, rows, x.width), affine, x, Some(chosen))
}

/// The router is a sigmoid, and the limit is low enough that many values pass it on either side.
fn experts_with_scales_biases_and_a_clamped_gate(target: &Target) {
    let count = 5;
    let used = 2;
    let width = 64;
    let graph = graph(width + count, |graph, input, random| {
        let x = graph.map(input.part(0, width));
        let logits = graph.map(input.view(width, &[(count, 1)]));
        let scoring = Scoring::Sigmoid { bias: (0..count).map(|_| random.between(-0.2, 0.2)).collect() };
        let (chosen, weights) = graph.route_by(scoring, logits, used, true);
        let gate = affine_experts(graph, random, Format::Q8_0, [count, 41], [x, chosen]);
        let up = affine_experts(graph, random, Format::Q8_0, [count, 41], [x, chosen]);
        let product = graph.map(Gate::Clamped { slope: 1.702, limit: 0.6 }.of(gate, up));
        graph.map(Expr::sum((0..used).map(|choice| weights.view(choice, &[(41, 0)]) * product.choice(choice))))
    });
    let mut bench = Bench::new(target, &graph);
    assert!(bench.ops(1).contains(&"matmul_swiglu"));
    bench.check(run(0, 0..2));
    bench.check(run(0, 0..37));
}

fn a_bilinear_gate_and_a_scaled_residual(target: &Target) {
    let graph = graph(64, |graph, stream, random| {
        let x = graph.map(stream);
        let [gate, up] = [(); 2].map(|()| graph.matmul(random.matrix(Format::F16, 50, 64), None, x, None));
        let product = graph.map(Gate::Bilinear.of(gate, up));
        let update = graph.matmul(random.matrix(Format::F16, 64, 50), Some(random.values(64)), product, None);
        graph.residual(stream + update * 0.22)
    });
    let mut bench = Bench::new(target, &graph);
    assert_eq!(bench.ops(1), ["map", "matmul_swiglu", "matmul"]);
    bench.check(run(0, 0..3));
}
