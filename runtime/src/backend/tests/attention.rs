//! RoPE, the caches, and dense and sparse attention.

use std::f64::consts::TAU;

use super::{
    bench::{Bench, WIDE, graph, run},
    devices::{Target, on_every_device},
};
use crate::{
    backend::{Column, step::Span},
    plan::{self, Angles, Cache, Graph, Heads, KvCache, Pairing, Rope, Softmax, Value},
    weights::Random,
};

on_every_device!(
    rope,
    head_shapes_and_cache_types,
    several_splits,
    windows,
    sharp_scores,
    sinks_and_two_way_ranges,
    positions_apart_from_cache_indices,
    no_rotation,
    an_encoder_runs_once,
    sparse_blocks
);

#[derive(Clone, Copy)]
struct Layer {
    kv_heads: usize,
    group: usize,
    width: usize,
    kind: KvCache,
    window: Option<usize>,
    /// A factor of the scores.
    sharpness: f32,
    /// The tokens in a block, and the blocks that the indexer chooses.
    sparse: Option<(usize, usize)>,
    has_sinks: bool,
    has_rope: bool,
    context: usize,
}

const LAYER: Layer = Layer {
    kv_heads: 2,
    group: 3,
    width: 64,
    kind: KvCache::F16,
    window: None,
    sharpness: 1.0,
    sparse: None,
    has_sinks: false,
    has_rope: true,
    context: 1200,
};

fn angles(rotated: usize, adjacent: bool) -> Angles {
    let frequency = |pair: usize| (1e4f64.powf(-2.0 * pair as f64 / rotated as f64) / TAU * 2f64.powi(32)) as u32;
    let pairing = if adjacent { Pairing::Adjacent } else { Pairing::Halves };
    Angles { frequencies: (0..rotated / 2).map(frequency).collect(), gain: 1.1, pairing }
}

/// Two heads of queries and one of keys, which overlap in `x` with those of attention.
fn choose_blocks(graph: &mut Graph, x: Value, random: &mut Random, block: usize, count: usize) -> Value {
    let keys = graph.cache(Cache { heads: 1, head_width: 24, block, kind: KvCache::F16, is_keys: true });
    let target = plan::Target::Cache(keys);
    let sets = vec![Heads { input: x.part(2, 24), norm: Some(random.gains(24)), rotate: true, target }];
    let queries =
        graph.rope(x.part(0, 48), None, Rope { sets, head_width: 24, epsilon: 1e-6, angles: angles(8, false) });
    graph.select(queries, keys, count)
}

impl Layer {
    fn bench(self, target: &Target) -> Bench {
        let Self { kv_heads, group, width, kind, .. } = self;
        let graph = graph((group + 2) * kv_heads * width, |graph, x, random| {
            graph.context = self.context;
            let x = graph.map(x);
            let mask = self.sparse.map(|(block, count)| (choose_blocks(graph, x, random, block, count), block));
            let caches = [true, false]
                .map(|is_keys| graph.cache(Cache { heads: kv_heads, head_width: width, block: 1, kind, is_keys }));
            let set = |index: usize, norm, rotate| {
                let target = plan::Target::Cache(caches[index]);
                Heads { input: x.part(group + index, kv_heads * width), norm, rotate, target }
            };
            let sets = vec![set(0, Some(random.gains(width)), true), set(1, None, false)];
            let angles = if self.has_rope { angles(width / 2, false) } else { Angles::none() };
            let rope = Rope { sets, head_width: width, epsilon: 1e-6, angles };
            let queries = graph.rope(x.part(0, group * kv_heads * width), Some(random.gains(width)), rope);
            let sinks = self.has_sinks.then(|| random.values(group * kv_heads).iter().map(|x| 3.0 * x).collect());
            let softmax = Softmax { scale: self.sharpness / (width as f32).sqrt(), window: self.window, mask, sinks };
            let mixed = graph.attention(queries, caches, softmax);
            // Attention writes f16, as in a model.
            graph.map(mixed)
        });
        Bench::new(target, &graph)
    }
}

fn rope(target: &Target) {
    for (width, rotated, adjacent, normed) in
        [(64, 64, true, false), (128, 128, false, true), (256, 64, false, true), (40, 12, true, true)]
    {
        let graph = graph(6 * width, |graph, x, random| {
            graph.context = 1 << 20;
            let rope = Rope { sets: Vec::new(), head_width: width, epsilon: 1e-2, angles: angles(rotated, adjacent) };
            // As in a gated layer, other values lie between the heads.
            graph.rope(x.view(width, &[(3, 2 * width), (width, 1)]), normed.then(|| random.gains(width)), rope)
        });
        let mut bench = Bench::new(target, &graph);
        bench.check_narrow(run(0, 131_070..131_074));
        bench.check([run(0, 0..5), run(1, 1_000_000..1_000_003)].concat());
    }
}

fn head_shapes_and_cache_types(target: &Target) {
    use KvCache::*;
    let cases = [
        (2, 3, 64, F16),
        (3, 1, 128, Q8_0),
        (1, 11, 256, F16),
        (2, 2, 40, F16),
        (1, 3, 80, Q8_0),
        (2, 4, 64, Q4_0),
        (1, 3, 512, F16),
    ];
    for (kv_heads, group, width, kind) in cases {
        // The last position of the context is used.
        let mut bench = Layer { kv_heads, group, width, kind, context: 71, ..LAYER }.bench(target);
        bench.check(run(1, 0..1));
        bench.check([run(0, 0..WIDE), run(1, 1..6)].concat());
        bench.fill(run(0, WIDE..62));
        bench.check_narrow(run(0, 62..66));
        bench.check([run(1, 6..8), run(0, 66..68)].concat());
        bench.check_batched([run(1, 8..12), run(0, 68..71)].concat());
        // Going back leaves stale entries past the position.
        bench.check(run(1, 3..4));
        bench.check(run(0, 66..71));
        bench.copy_caches(0, 1, 70);
        bench.check(run(1, 70..71));
    }
}

fn several_splits(target: &Target) {
    for kind in [KvCache::F16, KvCache::Q4_0] {
        let mut bench = Layer { kv_heads: 1, kind, ..LAYER }.bench(target);
        bench.fill(run(1, 0..1150));
        // These straddle the end of a split of any likely size.
        bench.check_narrow(run(1, 1022..1026));
        bench.check([run(0, 0..1), run(1, 1150..1153)].concat());
        bench.check(run(1, 1153..1162));
    }
    // So many that a GPU's workgroups take several each.
    let mut bench = Layer { kv_heads: 1, group: 1, width: 32, context: 17_000, ..LAYER }.bench(target);
    bench.fill(run(0, 0..16_638));
    bench.check_narrow(run(0, 16_638..16_642));
}

fn windows(target: &Target) {
    for (window, start) in [(5, 0), (600, 100_000)] {
        let layer = Layer { kv_heads: 1, group: 2, window: Some(window), context: start + 1200, ..LAYER };
        let mut bench = layer.bench(target);
        bench.fill(run(0, start..start + 1000));
        // The window's first position crosses a multiple of 512.
        let edge = (start + 1).next_multiple_of(512) + window - 3;
        bench.check_narrow(run(0, edge..edge + 4));
        bench.check([run(0, start + 1000..start + 1000 + WIDE), run(1, 0..9)].concat());
    }
}

/// Scores in the hundreds overflow any exponential that is not taken from the highest.
fn sharp_scores(target: &Target) {
    let mut bench = Layer { kv_heads: 1, sharpness: 40.0, ..LAYER }.bench(target);
    bench.fill(run(0, 0..600));
    bench.check(run(0, 600..602));
    bench.check(run(0, 602..609));
}

/// A column sees the rest of its run, as in an encoder, and nothing before some start, as when texts are packed.
fn sinks_and_two_way_ranges(target: &Target) {
    let seeing = |columns: Vec<Column>, start: usize| -> Vec<Column> {
        let visible = Span { start, end: columns[columns.len() - 1].cache_index + 1 };
        columns.into_iter().map(|column| Column { visible, ..column }).collect()
    };
    for window in [None, Some(20)] {
        let mut bench = Layer { has_sinks: true, window, ..LAYER }.bench(target);
        bench.check([seeing(run(0, 0..126), 0), run(1, 0..7)].concat());
        // The run straddles two splits.
        bench.check(seeing(run(0, 126..130), 70));
        bench.check(seeing(run(0, 130..139), 130));
        bench.check(run(1, 7..8));
    }
}

/// As after an image, whose many tokens take few positions.
fn positions_apart_from_cache_indices(target: &Target) {
    let turned_from = |first: usize, columns: Vec<Column>| -> Vec<Column> {
        columns.into_iter().zip(first..).map(|(column, rope_position)| Column { rope_position, ..column }).collect()
    };
    for sparse in [None, Some((4, 3))] {
        let mut bench = Layer { kv_heads: 1, sparse, ..LAYER }.bench(target);
        bench.check(turned_from(5001, run(0, 0..WIDE)));
        bench.check_narrow(turned_from(7, run(0, WIDE..WIDE + 4)));
    }
}

fn no_rotation(target: &Target) {
    let mut bench = Layer { has_rope: false, ..LAYER }.bench(target);
    bench.check(run(0, 0..WIDE));
    bench.check(run(0, WIDE..WIDE + 2));
}

/// Two texts are packed into one step. Each has positions of its own, and attends to all of itself.
fn an_encoder_runs_once(target: &Target) {
    let text = |start: usize, end: usize| -> Vec<Column> {
        let place = |(column, rope_position)| Column { rope_position, visible: Span { start, end }, ..column };
        run(0, start..end).into_iter().zip(0..).map(place).collect()
    };
    LAYER.bench(target).check_once([text(0, 9), text(9, WIDE)].concat());
}

/// The heads whose work a GPU's variants share out in different ways.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(super) fn wide_heads_and_large_groups(target: &Target) {
    for (group, width, kind) in [(7, 64, KvCache::Q8_0), (2, 288, KvCache::F16)] {
        let mut bench = Layer { kv_heads: 1, group, width, kind, has_sinks: true, ..LAYER }.bench(target);
        bench.fill(run(0, 0..120));
        bench.check([run(0, 120..130), run(1, 0..5)].concat());
        bench.check_batched([run(0, 130..134), run(1, 5..6)].concat());
    }
}

/// With two indexer heads, a quarter of the blocks tie at zero. A budget of 250 of about 280 ends among those.
fn sparse_blocks(target: &Target) {
    for count in [3, 250] {
        let mut bench = Layer { kv_heads: 1, sparse: Some((4, count)), ..LAYER }.bench(target);
        bench.check(run(0, 0..WIDE));
        bench.fill(run(1, 0..1122));
        bench.check_narrow(run(1, 1122..1126));
        bench.check([run(1, 1126..1133), run(0, WIDE..45)].concat());
        bench.copy_caches(1, 0, 300);
        bench.check(run(0, 300..307));
    }
}
