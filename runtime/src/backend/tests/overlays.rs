//! Inputs that most steps lack.

use super::{
    bench::{Bench, INPUT, WIDE, bits, graph, norm, run},
    devices::{Target, on_every_device},
};
use crate::{
    plan::{Graph, HIDDEN, Value},
    weights::{Format, Random},
};

on_every_device!(given_rows_replace_and_add, text_is_as_it_would_be_without_overlays);

/// A replacing row's last element then starts a unit.
const WIDTH: usize = 64;
const REPLACING: &str = "replacing";
const ADDED: &str = "added";

fn given_rows_replace_and_add(target: &Target) {
    let graph = graph(WIDTH, |graph, x, _| {
        let x = graph.overlaid(x, REPLACING);
        graph.with_added(x, ADDED)
    });
    let mut bench = Bench::new(target, &graph);
    let mut step = bench.step(run(0, 0..9));
    let mut expected = step.inputs.floats(INPUT).to_vec();
    assert_eq!(bench.execute(&step, &[HIDDEN]).floats(HIDDEN), expected);

    let rows: Vec<_> = Random(3).values(2 * WIDTH).iter().map(|x| x * 1e6).collect();
    for column in [5, 1] {
        step.overlay(&graph, REPLACING, column, &rows).unwrap();
        expected[column * WIDTH..][..rows.len()].copy_from_slice(&rows);
    }
    assert_eq!(bench.execute(&step, &[HIDDEN]).floats(HIDDEN), expected);

    step.overlay(&graph, ADDED, 6, &rows).unwrap();
    expected[6 * WIDTH..].iter_mut().zip(&rows).for_each(|(sum, term)| *sum += term);
    assert_eq!(bench.execute(&step, &[HIDDEN]).floats(HIDDEN), expected);

    step.overlay(&graph, ADDED, 8, &rows).unwrap();
    assert!(bench.try_to_execute(&step, &[HIDDEN]).is_err(), "the second row has no column");
}

fn text_is_as_it_would_be_without_overlays(target: &Target) {
    let layer = |graph: &mut Graph, x: Value, random: &mut Random| {
        let normed = graph.map(norm(x, WIDTH, random.gains(WIDTH)));
        let update = graph.matmul(random.matrix(Format::Q8_0, WIDTH, WIDTH), None, normed, None);
        graph.residual(x + update)
    };
    let plain = graph(WIDTH, |graph, x, random| {
        let x = layer(graph, x, random);
        layer(graph, x, random)
    });
    let overlaid = graph(WIDTH, |graph, x, random| {
        let x = graph.overlaid(x, REPLACING);
        let x = layer(graph, x, random);
        let x = graph.with_added(x, ADDED);
        layer(graph, x, random)
    });
    let [mut without, mut with] = [&plain, &overlaid].map(|graph| Bench::new(target, graph));
    for columns in [1, WIDE] {
        assert_eq!(with.ops(columns), without.ops(columns));
    }
    let mut step = without.step(run(0, 0..WIDE));
    let expected = bits(without.check_step(&step).floats(HIDDEN));
    assert!(bits(with.execute(&step, &[HIDDEN]).floats(HIDDEN)) == expected);

    step.overlay(&overlaid, REPLACING, 0, &[1.0; WIDTH]).unwrap();
    let result = bits(with.execute(&step, &[HIDDEN]).floats(HIDDEN));
    assert!(result[..WIDTH] != expected[..WIDTH] && result[WIDTH..] == expected[WIDTH..]);
}
