//! Matmul, with everything that the passes fuse into it.

use std::ops::RangeInclusive;

use super::{
    bench::{Bench, INPUT, WIDE, bits, graph, norm, run, scale_rows},
    devices::{Target, cpu, on_every_device, on_the_cpu},
};
use crate::{
    plan::{Expr, Function, Graph, HIDDEN, Optimization, Rotation, Value},
    weights::{Format, Format::*, Quantization, Random, UNIT, tests::matrix_of},
};

on_every_device!(
    every_format,
    every_scale_of_one_byte,
    rows_of_real_and_awkward_widths,
    many_rows_and_columns,
    a_cut_prompt_keeps_its_sums,
    merged_parts_keep_their_bits,
    gated_block_with_norm_and_residual,
    residual_passes_the_range_of_f16,
    products_pass_the_range_of_f16,
    a_value_out_of_range_is_never_clipped,
    many_sequences_decode_together,
    rotated_int8_input,
    experts,
    experts_with_a_codebook_and_four_bit_floats,
    rotated_experts,
);

fn project(graph: &mut Graph, random: &mut Random, format: Format, rows: usize, x: Value) -> Value {
    graph.matmul(random.matrix(format, rows, x.width), None, x, None)
}

pub(super) fn biased(graph: &mut Graph, random: &mut Random, format: Format, rows: usize, x: Value) -> Value {
    graph.matmul(random.matrix(format, rows, x.width), Some(random.values(rows)), x, None)
}

/// A graph of one matrix, which reads f16 or f32.
fn plain(format: Format, rows: usize, width: usize, reads_f16: bool) -> Graph {
    graph(width, |graph, x, random| {
        let x = if reads_f16 { graph.map(x) } else { x };
        project(graph, random, format, rows, x)
    })
}

fn every_format(target: &Target) {
    for (index, format) in Format::ALL.into_iter().enumerate() {
        // An odd number of blocks leaves the planes of odd rows unaligned.
        let blocks = if format.block_weights() > 64 { 3 } else { 11 };
        let width = blocks * format.block_weights().max(UNIT);
        let mut bench = Bench::new(target, &plain(format, 70, width, index % 2 == 0));
        if format.layout().coding().is_some() {
            // Each count of columns is a kernel to compile, so the formats of this one decoder take turns at them.
            bench.check_batched([run(0, 0..1 + index % 3), run(1, 0..4)].concat());
        } else {
            bench.check_narrow(run(0, 0..4));
        }
        bench.check(run(0, 0..WIDE));
    }
}

on_the_cpu!(
    wide_kernels_give_the_bits_of_the_narrow_ones,
    chunks_of_the_width_keep_the_bits,
    the_largest_codes_and_activations
);

/// The first columns take the wide kernel together, and a narrow one by themselves.
fn wide_kernels_give_the_bits_of_the_narrow_ones(target: &Target) {
    for format in Format::ALL {
        let mut bench = Bench::new(target, &plain(format, 40, 2 * format.block_weights().max(UNIT), true));
        let step = bench.step(run(0, 0..13));
        bench.check_cut(&step, 0..2);
        bench.check_cut(&step, 2..3);
    }
}

/// Many columns go through a wide matrix in chunks, of which the last is short. One goes through it whole.
fn chunks_of_the_width_keep_the_bits(target: &Target) {
    for (format, width) in [(Q4_K, 2304), (Q8_0, 1056), (IQ3_S, 1280), (PTQ1_0, 1152), (F16, 1031)] {
        let mut bench = Bench::new(target, &plain(format, 40, width, true));
        let step = bench.step(run(0, 0..18));
        bench.check_step(&step);
        bench.check_cut(&step, 0..1);
        bench.check_cut(&step, 11..18);
    }
}

/// Every code and activation is as large as it can be, which would overflow a sum that is too narrow. Q8_0 has −128,
/// which cannot be negated.
fn the_largest_codes_and_activations(target: &Target) {
    let width = 256;
    let one = half::f16::ONE.to_le_bytes();
    // Each case is a format, the bytes of its codes, and the place and the bytes of its scale.
    let cases: [(Format, u8, usize, &[u8]); _] = [
        (Q8_0, 0x80, 0, &one),
        (Q8_0, 0x7f, 0, &one),
        (Q4_0, 0xff, 0, &one),
        (Q5_0, 0x00, 0, &one),
        (Q5_0, 0xff, 0, &one),
        (Q6_K, 0x00, 192, &[&[1; 16][..], &one].concat()),
        (Q6_K, 0xff, 192, &[&[1; 16][..], &one].concat()),
        (MXFP4, 0x77, 0, &[127]),
        (MXFP4, 0xff, 0, &[127]),
        (IQ3_S, 0xff, 0, &one),
    ];
    for (format, codes, scale_at, scale) in cases {
        let mut block = vec![codes; format.block_bytes()];
        block[scale_at..][..scale.len()].copy_from_slice(scale);
        let stored = block.repeat(width / format.block_weights());
        let graph = graph(width, |graph, x, _| graph.matmul(matrix_of(format, width, stored), None, x, None));
        let mut bench = Bench::new(target, &graph);
        for columns in [2, 13] {
            let mut step = bench.step(run(0, 0..columns));
            for (column, activations) in step.inputs.floats_mut(INPUT).chunks_mut(width).enumerate() {
                activations.fill(if column % 2 == 0 { 1.0 } else { -1.0 });
            }
            bench.check_step(&step);
        }
    }
}

/// Checks a matrix of MXFP4 or NVFP4 with a row for each of `scales`, so that no large scale hides a small one.
fn check_scales(target: &Target, format: Format, scales: RangeInclusive<u8>, input_factor: f32) {
    let width = 64;
    let scales_per_block = format.block_weights() / format.layout().group();
    let graph = graph(width, |graph, x, random| {
        let mut stored = Vec::new();
        for scale in scales {
            for _ in 0..width / format.block_weights() {
                stored.extend(vec![scale; scales_per_block]);
                stored.extend((scales_per_block..format.block_bytes()).map(|_| random.bits() as u8));
            }
        }
        let product = graph.matmul(matrix_of(format, width, stored), None, x, None);
        graph.precise(product)
    });
    let mut bench = Bench::new(target, &graph);
    for columns in [1, 13] {
        let mut step = bench.step(run(0, 0..columns));
        scale_rows(&mut step, width, &vec![input_factor; columns]);
        bench.check_step(&step);
    }
}

/// A GPU may flush MXFP4's two subnormal scales, and its sums can overflow with those past 2¹⁰⁰.
fn every_scale_of_one_byte(target: &Target) {
    check_scales(target, NVFP4, 0..=255, 1.0);
    // The two halves have as many rows, so they share their kernels.
    check_scales(target, MXFP4, 2..=114, 2f32.powi(40));
    check_scales(target, MXFP4, 115..=227, 2f32.powi(-40));
}

#[test]
fn the_cpu_takes_the_first_and_the_last_scales_of_mxfp4() {
    for target in cpu() {
        check_scales(&target, MXFP4, 0..=1, 2f32.powi(40));
        // Past these, the weights themselves overflow f32.
        check_scales(&target, MXFP4, 228..=252, 2f32.powi(-40));
    }
}

fn rows_of_real_and_awkward_widths(target: &Target) {
    let cases = [(Q8_0, 576), (Q4_K, 5120), (Q6_K, 17408), (PTQ1_0, 17408), (F32, 7), (F16, 100), (BF16, 5121)];
    for (index, (format, width)) in cases.into_iter().enumerate() {
        let mut bench = Bench::new(target, &plain(format, 35, width, index % 2 == 0));
        bench.check(run(0, 0..1 + index % 4));
        bench.check(run(0, 0..13));
    }
}

/// These take several chunks to upload, or several panels of columns. The weights are quantised as they load.
fn many_rows_and_columns(target: &Target) {
    for (rows, width, columns) in [(2100, 256, 5), (33, 3072, 150)] {
        let graph = graph(width, |graph, x, random| {
            let mut matrix = random.matrix(BF16, rows, width);
            matrix.quantization = Some(Quantization::Q8_0);
            graph.matmul(matrix, None, x, None)
        });
        Bench::new(target, &graph).check(run(0, 0..columns));
    }
}

/// The tiles of the whole step fill the emulated card, and those of one column do not.
fn a_cut_prompt_keeps_its_sums(target: &Target) {
    let mut bench = Bench::new(target, &plain(Q4_0, 1100, 512, true));
    let step = bench.step(run(0, 0..130));
    bench.check_cut(&step, 129..130);
}

/// The parts differ in width, bias, epilogue and output type.
fn merged_parts_keep_their_bits(target: &Target) {
    let graph = graph(576, |graph, x, random| {
        let x = graph.map(x);
        let first = biased(graph, random, Q4_0, 45, x);
        let single = project(graph, random, Q4_0, 1, x);
        let gate = project(graph, random, Q4_0, 45, x);
        let up = biased(graph, random, Q4_0, 45, x);
        let product = graph.map(Function::Silu.of(gate) * up);
        graph.precise(single);
        graph.map(first * single.stretched(45) + product)
    });
    let mut merged = Bench::new(target, &graph);
    let mut apart = Bench::without(&[Optimization::Merge], target, &graph);
    let matmuls = |bench: &Bench| Vec::from_iter(bench.ops(1).into_iter().filter(|&name| name != "map"));
    assert_eq!(matmuls(&merged), ["matmul_swiglu"]);
    assert_eq!(matmuls(&apart), ["matmul", "matmul", "matmul_swiglu"]);
    for columns in [3, WIDE] {
        let step = merged.step(run(0, 0..columns));
        assert_eq!(bits(merged.check_step(&step).floats(HIDDEN)), bits(apart.check_step(&step).floats(HIDDEN)));
    }
}

fn gated_block_with_norm_and_residual(target: &Target) {
    struct Case {
        format: Format,
        function: Function,
        width: usize,
        inner: usize,
        /// The bits that the norm's weights keep. A GPU packs them if they fit in BF16.
        kept_bits: u32,
    }
    let cases = [
        Case { format: Q5_0, function: Function::Silu, width: 576, inner: 96, kept_bits: 0xffff_0000 },
        Case { format: IQ3_S, function: Function::Silu, width: 256, inner: 256, kept_bits: u32::MAX },
        Case { format: F16, function: Function::GeluTanh, width: 72, inner: 41, kept_bits: u32::MAX },
        Case { format: Q8_0, function: Function::GeluErf, width: 96, inner: 64, kept_bits: u32::MAX },
    ];
    for Case { format, function, width, inner, kept_bits } in cases {
        let graph = graph(width, |graph, x, random| {
            let gains = random.gains(width).iter().map(|gain| f32::from_bits(gain.to_bits() & kept_bits)).collect();
            let normed = graph.map(norm(x, width, gains));
            let gate = biased(graph, random, format, inner, normed);
            let up = biased(graph, random, format, inner, normed);
            let product = graph.map(function.of(gate) * up);
            let down = biased(graph, random, format, width, product);
            graph.residual(x + down)
        });
        let mut bench = Bench::new(target, &graph);
        assert_eq!(bench.ops(4), ["matmul_swiglu", "matmul"]);
        bench.check_narrow(run(0, 0..4));
        bench.check(run(0, 0..WIDE));
    }
}

/// The stream is far past 65504 where a norm reads it, and so is the projection that is added to it.
fn residual_passes_the_range_of_f16(target: &Target) {
    let graph = graph(64, |graph, x, random| {
        let normed = graph.map(norm(x, 64, [9000.0; 64].into()));
        let update = graph.matmul(random.matrix(F32, 64, 64), Some(vec![3e5; 64]), normed, None);
        graph.residual(x + update)
    });
    let mut bench = Bench::new(target, &graph);
    for columns in [1, 6] {
        let mut step = bench.step(run(0, 0..columns));
        scale_rows(&mut step, 64, &vec![1e5; columns]);
        assert!(bench.check_step(&step).floats(HIDDEN).iter().any(|&x| x > 4e5));
    }
}

/// Some columns' `up` and products are far past 65504, some columns have a few such, and some have none.
pub(super) fn products_pass_the_range_of_f16(target: &Target) {
    for (format, disabled) in [(F16, &[][..]), (Q4_0, &[]), (BF16, &[Optimization::SwiGlu])] {
        let graph = graph(64, |graph, x, random| {
            let x = graph.map(x);
            let gate = project(graph, random, format, 96, x);
            let up = graph.matmul(random.matrix(format, 96, 64), Some(vec![2e3; 96]), x, None);
            let product = graph.map(Function::Silu.of(gate) * up);
            for value in [gate, up, product] {
                graph.unbounded(value);
            }
            project(graph, random, format, 40, product)
        });
        let mut bench = Bench::without(disabled, target, &graph);
        for columns in [3, WIDE] {
            let mut step = bench.step(run(0, 0..columns));
            scale_rows(&mut step, 64, &[2e4, 1.0, 20.0]);
            assert!(bench.check_step(&step).floats(HIDDEN).iter().any(|x| x.abs() > 1e7));
        }
        // A column is not rounded differently because its neighbour is out of range.
        let mut step = bench.step(run(0, 0..WIDE));
        scale_rows(&mut step, 64, &[2e4]);
        bench.check_cut(&step, 1..WIDE);
    }
}

/// Where a graph has not allowed for the range, the results are not finite, which a session reports.
fn a_value_out_of_range_is_never_clipped(target: &Target) {
    for format in [F16, Q4_0] {
        let graph = graph(64, |graph, x, random| {
            let hidden = graph.matmul(random.matrix(F16, 64, 64), Some(vec![7e4; 64]), x, None);
            project(graph, random, format, 40, hidden)
        });
        let mut bench = Bench::new(target, &graph);
        for columns in [1, 6] {
            let step = bench.step(run(0, 0..columns));
            let result = bench.execute(&step, &[HIDDEN]);
            assert!(result.floats(HIDDEN).iter().all(|x| !x.is_finite()), "{}: {format:?}, {columns}", target.name);
        }
    }
}

/// The step has thirty columns, whose runs straddle the groups of four that a mat-vec takes.
fn many_sequences_decode_together(target: &Target) {
    for format in [Q4_K, F16] {
        let graph = graph(256, |graph, x, random| {
            let normed = graph.map(norm(x, 256, random.gains(256)));
            project(graph, random, format, 70, normed)
        });
        let mut columns = Vec::new();
        for slot in 0..16 {
            let length = if slot < 14 && slot % 2 == 1 { 3 } else { 1 };
            columns.extend(run(slot, 0..length));
        }
        Bench::new(target, &graph).check_batched(columns);
    }
}

fn rotated_int8_input(target: &Target) {
    // Each case is a format, a width, the rotation's block and the norm's group.
    let cases = [
        (PTQ1_0, 5120, 1024, 5120),
        (PQ2_0, 4096, 4096, 4096),
        (Q4_0, 192, 64, 192),
        (Q1_0, 384, 128, 384),
        (Q8_0, 256, 32, 64),
        (Q2_0, 1024, 512, 256),
    ];
    for (format, width, block, group) in cases {
        let graph = graph(width, |graph, x, random| {
            let normed = graph.map(norm(x, group, random.gains(width)));
            let rotation = Rotation { signs: random.signs(width), block, inverse: false };
            let rotated = graph.map_and_rotate(normed.into(), Some(rotation));
            let gate = project(graph, random, format, 21, rotated);
            let up = project(graph, random, format, 21, rotated);
            graph.map(Function::Silu.of(gate) * up)
        });
        let mut bench = Bench::new(target, &graph);
        assert_eq!(bench.ops(1), ["rotate", "matmul_swiglu"]);
        if format == PTQ1_0 {
            bench.check_narrow(run(0, 0..4));
        } else {
            bench.check(run(0, 0..2));
        }
        bench.check(run(0, 0..13));
    }
}

pub(super) fn experts(target: &Target) {
    let count = 7;
    let used = 3;
    let width = 64;
    for format in [Q4_0, F16] {
        let graph = graph(width + count, |graph, input, random| {
            let x = graph.map(input.part(0, width));
            let logits = graph.map(input.view(width, &[(count, 1)]));
            let (chosen, weights) = graph.route(logits, used, true);
            let gate = graph.matmul(random.experts(format, count, 96, width), None, x, Some(chosen));
            let up = graph.matmul(random.experts(format, count, 96, width), None, x, Some(chosen));
            let product = graph.map(Function::Silu.of(gate) * up);
            let down = graph.matmul(random.experts(format, count, 40, 96), None, product, Some(chosen));
            graph.map(Expr::sum((0..used).map(|choice| weights.view(choice, &[(40, 0)]) * down.choice(choice))))
        });
        let mut bench = Bench::new(target, &graph);
        if format == Q4_0 {
            bench.check_narrow(run(0, 0..4));
        }
        // Every column chooses expert 5, none chooses expert 2, and the rest share what is left.
        let mut step = bench.step(run(0, 0..70));
        for row in step.inputs.floats_mut(INPUT).chunks_mut(width + count) {
            let logits = &mut row[width..];
            logits[5] = 3.0;
            logits[2] = -9.0;
        }
        bench.check_step(&step);
        bench.check_batched([run(0, 0..3), run(1, 0..3)].concat());
    }
}

fn experts_with_a_codebook_and_four_bit_floats(target: &Target) {
    let graph = graph(256, |graph, x, random| {
        let logits = graph.map(x.part(0, 5));
        let (chosen, weights) = graph.route(logits, 2, true);
        let x = graph.map(x);
        let gate = graph.matmul(random.experts(IQ2_XXS, 5, 96, 256), None, x, Some(chosen));
        let up = graph.matmul(random.experts(IQ2_XXS, 5, 96, 256), None, x, Some(chosen));
        let product = graph.map(Function::Silu.of(gate) * up);
        let down = graph.matmul(random.experts(MXFP4, 5, 40, 96), None, product, Some(chosen));
        graph.map(weights.view(0, &[(40, 0)]) * down.choice(0) + down.choice(1))
    });
    let mut bench = Bench::new(target, &graph);
    bench.check(run(0, 0..3));
    bench.check(run(0, 0..WIDE));
}

/// Each chosen expert's row is rotated and quantised by itself.
fn rotated_experts(target: &Target) {
    let graph = graph(128, |graph, x, random| {
        let logits = graph.map(x.part(0, 5));
        let (chosen, weights) = graph.route(logits, 2, true);
        let up = graph.matmul(random.experts(F16, 5, 256, 128), None, x, Some(chosen));
        // Rounding twice would make the oracle unsure of too many int8 codes.
        graph.precise(up);
        let rotated =
            graph.map_and_rotate(up.into(), Some(Rotation { signs: random.signs(256), block: 128, inverse: false }));
        let down = graph.matmul(random.experts(PTQ1_0, 5, 40, 256), None, rotated, Some(chosen));
        graph.map(weights.view(0, &[(40, 0)]) * down.choice(0) + down.choice(1))
    });
    let mut bench = Bench::new(target, &graph);
    bench.check(run(0, 0..3));
    bench.check(run(0, 0..WIDE));
}
