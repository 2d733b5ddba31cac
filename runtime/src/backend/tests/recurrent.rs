//! The ops whose state lives in banks.

use super::{
    bench::{Bench, graph, resumed},
    devices::{Target, on_every_device},
};
use crate::plan::{
    DeltaShape, Function,
    KeySharing::{Grouped, Tiled},
};

on_every_device!(conv, delta);

/// A prompt, a verify step that saves after every column, and a return to each of those states.
fn check_banks(bench: &mut Bench) {
    bench.check([resumed(0, 0..19, None, &[0]), resumed(1, 0..2, None, &[5])].concat());
    bench.check_narrow(resumed(0, 19..23, Some(0), &[1, 2, 3, 4]));
    for bank in 0..5 {
        bench.check(resumed(0, 19 + bank..20 + bank, Some(bank), &[6]));
    }
    bench.check([resumed(1, 2..4, Some(5), &[7]), resumed(0, 24..26, Some(6), &[0, 1])].concat());
    // A wide step saves in its middle, and a new sequence ignores what the banks hold.
    let mut columns = [resumed(1, 4..11, Some(7), &[]), resumed(0, 0..3, None, &[3])].concat();
    columns[4].save = Some(2);
    bench.check(columns);
    bench.check([resumed(0, 3..4, Some(3), &[]), resumed(1, 9..10, Some(2), &[])].concat());
    bench.copy_bank(2, 4);
    bench.check(resumed(1, 9..10, Some(4), &[]));
}

fn conv(target: &Target) {
    for (width, taps, dilation, activation) in [(300, 4, 1, Some(Function::Silu)), (45, 4, 3, None), (32, 1, 1, None)] {
        let graph = graph(width, |graph, x, random| {
            let x = if dilation == 1 { graph.map(x) } else { x };
            graph.conv(x, random.values(taps * width).into(), dilation, activation)
        });
        check_banks(&mut Bench::new(target, &graph));
    }
}

fn delta(target: &Target) {
    let cases = [(1, 2, 128, 128, Tiled), (2, 6, 24, 40, Tiled), (2, 4, 32, 16, Grouped)];
    for (key_heads, value_heads, key_width, value_width, sharing) in cases {
        let shape = DeltaShape { key_heads, value_heads, key_width, value_width, sharing };
        let width = 2 * key_heads * key_width + value_heads * value_width;
        let graph = graph(width + 2 * value_heads, |graph, x, random| {
            let input = graph.map(x.part(0, width));
            let gates = [0, value_heads].map(|at| graph.map(x.view(width + at, &[(value_heads, 1)])));
            let mut constants: Vec<_> =
                (0..value_heads).flat_map(|_| [random.between(-0.5, -0.05), random.between(-1.0, 1.0)]).collect();
            // A naive softplus overflows in the first head.
            constants[..2].copy_from_slice(&[-1e-3, 100.0]);
            graph.delta(input, gates, constants.into(), shape)
        });
        check_banks(&mut Bench::new(target, &graph));
    }
}
