//! The ops that work on each row by itself.

use super::{
    bench::{Bench, INPUT, WIDE, graph, greedy, norm, run, scale_rows},
    devices::{Target, on_every_device},
};
use crate::{
    plan::{Expr, Function, Graph, HIDDEN, Norm, Rotation, Value},
    weights::{Format, Random},
};

on_every_device!(
    embed_in_every_format,
    views,
    functions,
    vectors_and_clamps,
    group_norms,
    layer_norms,
    several_inputs_and_outputs,
    rotations,
    dot,
    pick,
    route
);

fn check_narrow_and_wide(target: &Target, graph: &Graph) {
    let mut bench = Bench::new(target, graph);
    bench.check_narrow(run(0, 0..4));
    bench.check(run(0, 0..WIDE));
}

fn embed_in_every_format(target: &Target) {
    for format in Format::ALL {
        let width = if format.is_float() { 75 } else { 3 * format.block_weights() };
        let mut graph = Graph::new(64);
        let embedded = graph.embed(Random(3).matrix(format, 70, width), 1.7);
        graph.output(HIDDEN, embedded);
        let mut columns = [run(1, 5..9), run(0, 0..3)].concat();
        // The tokens lie at the edges of the table, of a tile and of a band.
        for (column, token) in columns.iter_mut().zip([69, 0, 15, 16, 31, 32, 45]) {
            column.token = Some(token);
        }
        Bench::new(target, &graph).check(columns);
    }
}

fn views(target: &Target) {
    let graph = graph(150, |graph, x, _| {
        let short = graph.map(x.view(7, &[(15, 1)]));
        let transposed = x.view(3, &[(3, 5), (4, 30), (5, 1)]);
        let mixed = graph.map(transposed * short.tiled(4) + short.stretched(4) * 0.3 + x.part(1, 60) + 2.0);
        graph.map(Expr::Join(mixed.view(1, &[(58, 1)]), x.view(149, &[(3, 0)])))
    });
    check_narrow_and_wide(target, &graph);
}

fn functions(target: &Target) {
    // Some drivers give NaN for the tanh of a large number.
    let edges = [0.0, 1e-8, 1e-3, 2.0, 3.5, 5.0, 12.0, 50.0, 90.0, 200.0, 6e4];
    for function in
        [Function::Silu, Function::GeluTanh, Function::GeluErf, Function::Sigmoid, Function::Tanh, Function::SignedRoot]
    {
        let mut bench = Bench::new(target, &graph(300, |graph, x, _| graph.map(function.of(x))));
        let mut step = bench.step(run(0, 0..2));
        for (pair, edge) in step.inputs.floats_mut(INPUT).chunks_mut(2).zip(edges) {
            pair.copy_from_slice(&[edge, -edge]);
        }
        bench.check_step(&step);
    }
}

fn group_norms(target: &Target) {
    for (width, group, weights) in [(5120, 5120, 5120), (768, 128, 128), (120, 24, 120), (2600, 650, 2600)] {
        let graph =
            graph(width, |graph, x, random| graph.map(norm(x, group, random.gains(weights)) * Function::Sigmoid.of(x)));
        let mut bench = Bench::new(target, &graph);
        // Epsilon decides the first row and matters in the second. The last has squares that f16 cannot hold.
        let mut step = bench.step(run(0, 0..4));
        scale_rows(&mut step, width, &[0.0, 3e-3, 1.0, 1e5]);
        bench.check_step(&step);
    }
}

fn vectors_and_clamps(target: &Target) {
    let graph = graph(150, |graph, x, random| {
        let shifted = x * Expr::Vector(random.gains(150)) + Expr::Vector(random.values(50).into());
        let floored = Expr::from(x).clamp(0.25, f32::INFINITY);
        graph.map(shifted.clamp(-0.5, 0.75) + floored * Expr::from(x).clamp(f32::NEG_INFINITY, -0.125))
    });
    check_narrow_and_wide(target, &graph);

    let mut step = Bench::new(target, &graph).step(run(0, 0..1));
    step.inputs.floats_mut(INPUT)[3] = f32::NAN;
    let outputs = Bench::new(target, &graph).execute(&step, &[HIDDEN]);
    assert!(outputs.floats(HIDDEN)[3].is_nan(), "{}: a clamp hid a NaN", target.name);
}

/// A mat-vec cannot fuse this norm, and an int8 one must quantise it with its mean and bias.
fn layer_norms(target: &Target) {
    let layer_norm = |x: Value, group: usize, random: &mut Random| {
        let norm = Norm { input: x.into(), weight: random.gains(group), group, epsilon: 1e-5, centered: true };
        Expr::Norm(norm)
    };
    for (width, group) in [(1160, 1160), (120, 24)] {
        let graph = graph(width, |graph, x, random| {
            graph.map(layer_norm(x, group, random) + Expr::Vector(random.values(group).into()))
        });
        let mut bench = Bench::new(target, &graph);
        // In the last row the mean is so large that the mean of the squares says nothing of the variance.
        let mut step = bench.step(run(0, 0..3));
        for (row, mean) in step.inputs.floats_mut(INPUT).chunks_mut(width).zip([0.0, -2.0, 300.0]) {
            for x in row {
                *x += mean;
            }
        }
        bench.check_step(&step);
    }
    for (format, has_bias) in [(Format::F16, false), (Format::Q8_0, true)] {
        let graph = graph(96, |graph, x, random| {
            let off_center = graph.residual(x + 2.0);
            let mut norm = layer_norm(off_center, 96, random);
            if has_bias {
                norm = norm + Expr::Vector(random.values(96).into());
            }
            let normed = graph.map(norm);
            graph.matmul(random.matrix(format, 40, 96), None, normed, None)
        });
        Bench::new(target, &graph).check(run(0, 0..2));
    }
}

fn several_inputs_and_outputs(target: &Target) {
    let mut graph = Graph::new(64);
    let short = graph.input("short", 5);
    let long = graph.input("long", 70);
    let scaled = graph.map(long * short.tiled(14));
    graph.output("scaled", scaled);
    let joined = graph.map(Expr::Join(short.into(), long.into()));
    graph.output("joined", joined);
    let mut bench = Bench::new(target, &graph);
    for columns in [3, WIDE] {
        let step = bench.step(run(0, 0..columns));
        let both = bench.check_step(&step);
        let one = bench.execute(&step, &["joined"]);
        assert_eq!(one.floats("joined"), both.floats("joined"));
        assert!(one.floats("scaled").is_empty());
    }
}

/// A rotation absorbs the formula before it, whose norm has groups that are smaller than a block, or larger.
fn rotations(target: &Target) {
    struct Case {
        width: usize,
        block: usize,
        norm_group: Option<usize>,
        inverse: bool,
    }
    let cases = [
        Case { width: 192, block: 64, norm_group: None, inverse: true },
        Case { width: 8192, block: 4096, norm_group: None, inverse: true },
        Case { width: 1024, block: 512, norm_group: Some(128), inverse: false },
        Case { width: 512, block: 128, norm_group: Some(256), inverse: false },
    ];
    for Case { width, block, norm_group, inverse } in cases {
        let graph = graph(width, |graph, mut x, random| {
            if let Some(group) = norm_group {
                x = graph.map(norm(x, group, random.gains(group)) * Function::Silu.of(x));
            }
            graph.map_and_rotate(x.into(), Some(Rotation { signs: random.signs(width), block, inverse }))
        });
        let mut bench = Bench::new(target, &graph);
        assert_eq!(bench.ops(5), ["rotate"]);
        bench.check(run(0, 0..5));
    }
}

fn dot(target: &Target) {
    for (width, parts) in [(2560, 4), (63, 3)] {
        let graph = graph(width, |graph, x, _| {
            let other = graph.map(Function::Tanh.of(x) + 0.5);
            graph.dot(x, other, parts)
        });
        check_narrow_and_wide(target, &graph);
    }
}

/// As in the head of a model, a narrow or wide matmul reads only some of the columns.
fn pick(target: &Target) {
    let graph = graph(72, |graph, x, random| {
        let picked = graph.pick(x);
        let normed = graph.map(norm(picked, 72, random.gains(72)));
        let logits = graph.matmul(random.matrix(Format::F32, 50, 72), None, normed, None);
        graph.sample(logits);
        x
    });
    let mut bench = Bench::new(target, &graph);
    for (columns, outputs) in [(2, &[0, 1][..]), (4, &[1, 3]), (WIDE, &[7, 38]), (WIDE, &[0, 2, 3, 20, 31, 37])] {
        let mut step = bench.step(run(0, 0..columns));
        step.outputs = greedy(outputs.iter().copied());
        bench.check_step(&step);
    }
}

fn route(target: &Target) {
    for (count, used, normalized) in [(512, 10, true), (37, 4, false), (3, 3, true)] {
        let graph = graph(count, |graph, logits, random| {
            let (chosen, weights) = graph.route(logits, used, normalized);
            // Each expert's product tells which one was chosen, in which place.
            let one = graph.map(logits.view(0, &[(1, 1)]) * 0.0 + 1.0);
            graph.precise(one);
            let marks = graph.matmul(random.experts(Format::F32, count, 1, 1), None, one, Some(chosen));
            graph.map(Expr::Join(weights.into(), marks.view(0, &[(used, marks.stride()), (1, 1)])))
        });
        let mut bench = Bench::new(target, &graph);
        let mut step = bench.step(run(0, 0..6));
        // The first rows get many ties, nothing but ties, and logits whose exponentials overflow.
        let changes: [fn(f32) -> f32; 3] = [|x| (x + 4.0).round(), |_| -2.0, |x| 200.0 + x];
        for (row, change) in step.inputs.floats_mut(INPUT).chunks_mut(count).zip(changes) {
            for x in row {
                *x = change(*x);
            }
        }
        bench.check_step(&step);
    }
}
