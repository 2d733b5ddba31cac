//! Every variant that a GPU can choose, pinned in turn. The other kernel tests run each device's defaults.

use std::ops::Range;

use super::{
    attention::wide_heads_and_large_groups,
    bench::{Bench, graph, norm, run},
    devices::{Arithmetic, Target, on_other_variants},
    matmul::{biased, experts, products_pass_the_range_of_f16},
};
use crate::{
    backend::gpu::variants::{Arithmetic::Matrices, Choices, HeadShape, Role},
    plan::{Function, KvCache},
    weights::{Format, FormatSet},
};

on_other_variants!(every_decoder, experts, products_pass_the_range_of_f16, wide_heads_and_large_groups);

const HEADS: HeadShape = HeadShape { cache: KvCache::F16, width: 64, group: 2 };

/// The roundings of a device's variants.
pub(crate) fn arithmetic(choices: &Choices) -> Arithmetic {
    Arithmetic {
        f16_gemm: FormatSet::of(|format| choices.of(Role::Gemm(format)).arithmetic == Matrices),
        f16_attention: choices.of(Role::PromptAttention(HEADS)).arithmetic == Matrices,
        nearest_f16: true,
    }
}

/// With the defaults, these ranks reach every variant of every role.
pub(crate) fn other_ranks(choices: &Choices) -> Range<usize> {
    let matmuls = Format::ALL.into_iter().flat_map(|format| [Role::Matvec(format), Role::Gemm(format)]);
    let roles = matmuls.chain([Role::DecodeAttention(HEADS), Role::PromptAttention(HEADS)]);
    1..roles.map(|role| choices.variants(role).len()).max().unwrap()
}

/// Runs a type for each way of packing and of scaling codes, with a norm and SwiGLU, past one tile of every size.
fn every_decoder(target: &Target) {
    use Format::*;
    let cases = [(Q4_K, 4352), (Q6_K, 768), (PTQ1_0, 1152), (Q8_0, 352), (IQ4_XS, 256), (BF16, 1000), (IQ2_XS, 512)];
    for (index, (format, width)) in cases.into_iter().enumerate() {
        let graph = graph(width, |graph, x, random| {
            let normed = graph.map(norm(x, width, random.gains(width)));
            let gate = biased(graph, random, format, 70, normed);
            let up = biased(graph, random, format, 70, normed);
            graph.map(Function::Silu.of(gate) * up)
        });
        let mut bench = Bench::new(target, &graph);
        bench.check_batched([run(0, 0..1 + index % 3), run(1, 0..4)].concat());
        // Only short rows get a long prompt, which keeps the oracle quick.
        let prompt = if width < 500 { 131 } else { 9 };
        bench.check(run(0, 0..prompt));
    }
}
