//! The ops whose state lives in banks.

use super::{
    bench::{Bench, graph, resumed},
    devices::{Target, on_every_device},
};
use crate::plan::{
    DeltaShape, Function,
    KeySharing::{Grouped, Tiled},
    Update,
};

on_every_device!(conv, delta, mamba);

/// Runs a prompt, then a verify step that saves after every column, and then goes back to each of those states.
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
            let bias = (taps > 1 && dilation == 1).then(|| random.values(width).into());
            graph.conv(x, random.values(taps * width).into(), bias, dilation, activation)
        });
        check_banks(&mut Bench::new(target, &graph));
    }
}

fn delta(target: &Target) {
    let shapes = [
        DeltaShape { key_heads: 1, value_heads: 2, key_width: 128, value_width: 128, sharing: Tiled },
        DeltaShape { key_heads: 2, value_heads: 6, key_width: 24, value_width: 40, sharing: Tiled },
        DeltaShape { key_heads: 2, value_heads: 4, key_width: 32, value_width: 16, sharing: Grouped },
    ];
    for shape in shapes {
        let DeltaShape { key_heads, value_heads, key_width, value_width, .. } = shape;
        let width = 2 * key_heads * key_width + value_heads * value_width;
        let graph = graph(width + 2 * value_heads, |graph, x, random| {
            let input = graph.map(x.part(0, width));
            let alpha = graph.map(x.view(width, &[(value_heads, 1)]));
            let beta = graph.map(x.view(width + value_heads, &[(value_heads, 1)]));
            let mut constants = Vec::new();
            for _ in 0..value_heads {
                let decay_rate = random.between(-0.5, -0.05);
                let alpha_bias = random.between(-1.0, 1.0);
                constants.extend([decay_rate, alpha_bias]);
            }
            // A naive softplus overflows in the first head.
            constants[..2].copy_from_slice(&[-1e-3, 100.0]);
            graph.delta(input, alpha, Update::Corrective { beta }, constants.into(), shape)
        });
        check_banks(&mut Bench::new(target, &graph));
    }
}

fn mamba(target: &Target) {
    let shapes = [
        DeltaShape { key_heads: 1, value_heads: 3, key_width: 128, value_width: 64, sharing: Grouped },
        DeltaShape { key_heads: 2, value_heads: 6, key_width: 20, value_width: 10, sharing: Grouped },
    ];
    for shape in shapes {
        let DeltaShape { key_heads, value_heads, key_width, value_width, .. } = shape;
        let width = 2 * key_heads * key_width + value_heads * value_width;
        let graph = graph(width + value_heads, |graph, x, random| {
            let input = graph.map(x.part(0, width));
            let alpha = graph.map(x.view(width, &[(value_heads, 1)]));
            let constants = (0..value_heads).flat_map(|_| [random.between(-2.0, -0.05), random.between(-4.0, 3.0)]);
            graph.delta(input, alpha, Update::Additive, constants.collect(), shape)
        });
        check_banks(&mut Bench::new(target, &graph));
    }
}
