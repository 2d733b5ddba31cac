//! RoPE, the caches, and dense and sparse attention.

use std::f64::consts::TAU;

use super::{
    bench::{Bench, WIDE, graph, run},
    devices::{Target, on_every_device},
};
use crate::{
    backend::{Column, Piece, step::Span},
    plan::{self, Angles, Axis, Cache, Graph, Heads, KvCache, Pairing, Position, QueryGrowth, Rope, Softmax, Value},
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
    long_and_short_sequences_in_one_step,
    positions_on_three_axes,
    no_rotation,
    sparse_blocks,
    shared_pages,
    a_sequence_outgrows_what_its_programs_were_bound_for
);

/// The settings of a layer of attention.
#[derive(Clone, Copy)]
struct Layer {
    kv_heads: usize,
    /// The query heads for each KV head.
    group: usize,
    width: usize,
    kind: KvCache,
    window: Option<usize>,
    /// A factor of the scores.
    sharpness: f32,
    sparse: Option<Sparse>,
    has_sinks: bool,
    has_rope: bool,
    has_long_rope: bool,
    has_axes: bool,
    query_growth: Option<QueryGrowth>,
    context: usize,
}

#[derive(Clone, Copy)]
struct Sparse {
    /// The tokens in a block.
    block: usize,
    /// The blocks that the indexer chooses.
    count: usize,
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
    has_long_rope: false,
    has_axes: false,
    query_growth: None,
    context: 1200,
};

/// The usual angles for `rotated` dimensions, with a gain.
pub(super) fn angles(rotated: usize, pairing: Pairing) -> Angles {
    const BASE: f64 = 1e4;
    let frequency = |pair: usize| {
        let radians = BASE.powf(-2.0 * pair as f64 / rotated as f64);
        (radians / TAU * 2f64.powi(32)) as u32
    };
    Angles { frequencies: (0..rotated / 2).map(frequency).collect(), gain: 1.1, pairing, ..Angles::none() }
}

/// An indexer with two heads of queries and one of keys, which overlap in `x` with those of attention.
fn choose_blocks(graph: &mut Graph, x: Value, random: &mut Random, sparse: Sparse) -> Value {
    const WIDTH: usize = 24;
    let keys = graph.cache(Cache {
        heads: 1,
        head_width: WIDTH,
        block: sparse.block,
        kind: KvCache::F16,
        is_keys: true,
        window: None,
    });
    let target = plan::Target::Cache(keys);
    let sets = vec![Heads { input: x.part(2, WIDTH), norm: Some(random.gains(WIDTH)), rotate: true, target }];
    let rope = Rope { sets, head_width: WIDTH, epsilon: 1e-6, angles: angles(8, Pairing::Halves) };
    let queries = graph.rope(x.part(0, 2 * WIDTH), None, rope);
    graph.select(queries, keys, sparse.count)
}

impl Layer {
    fn bench(self, target: &Target) -> Bench {
        let input_width = (self.group + 2) * self.kv_heads * self.width;
        Bench::new(target, &graph(input_width, |graph, x, random| self.build(graph, x, random)))
    }

    /// `x` holds the queries, then the keys, then the values.
    fn build(self, graph: &mut Graph, x: Value, random: &mut Random) -> Value {
        let Self { kv_heads, group, width, kind, .. } = self;
        let heads = group * kv_heads;
        graph.context = self.context;
        let x = graph.map(x);
        let mask = self.sparse.map(|sparse| (choose_blocks(graph, x, random, sparse), sparse.block));

        let cache = |is_keys| Cache { heads: kv_heads, head_width: width, block: 1, kind, is_keys, window: None };
        let key_cache = graph.cache(cache(true));
        let value_cache = graph.cache(cache(false));
        let keys = Heads {
            input: x.part(group, kv_heads * width),
            norm: Some(random.gains(width)),
            rotate: true,
            target: plan::Target::Cache(key_cache),
        };
        let values = Heads {
            input: x.part(group + 1, kv_heads * width),
            norm: None,
            rotate: false,
            target: plan::Target::Cache(value_cache),
        };
        let angles = if self.has_rope { angles(width / 2, Pairing::Halves) } else { Angles::none() };
        let slowed = || angles.frequencies.iter().map(|frequency| frequency / 3).collect();
        let long_frequencies = self.has_long_rope.then(slowed);
        let in_turn = [Axis::Row, Axis::Time, Axis::Column].into_iter().cycle();
        let axes = self.has_axes.then(|| in_turn.take(angles.frequencies.len()).collect());
        let angles = Angles { query_growth: self.query_growth, long_frequencies, axes, ..angles };
        let rope = Rope { sets: vec![keys, values], head_width: width, epsilon: 1e-6, angles };
        let queries = graph.rope(x.part(0, heads * width), Some(random.gains(width)), rope);

        let sinks = self.has_sinks.then(|| random.values(heads).iter().map(|x| 3.0 * x).collect());
        let softmax = Softmax { scale: self.sharpness / (width as f32).sqrt(), window: self.window, mask, sinks };
        let mixed = graph.attention(queries, [key_cache, value_cache], softmax);
        // With a reader after it, attention writes f16, as it does in a model.
        graph.map(mixed)
    }
}

/// A bench whose graph has pages of both kinds.
pub(super) fn bench_with_window_and_blocks(target: &Target, window: usize, block: usize) -> Bench {
    Layer { kv_heads: 1, window: Some(window), sparse: Some(Sparse { block, count: 12 }), ..LAYER }.bench(target)
}

fn rope(target: &Target) {
    struct Case {
        width: usize,
        rotated: usize,
        pairing: Pairing,
        normed: bool,
    }
    let cases = [
        Case { width: 64, rotated: 64, pairing: Pairing::Adjacent, normed: false },
        Case { width: 128, rotated: 128, pairing: Pairing::Halves, normed: true },
        Case { width: 256, rotated: 64, pairing: Pairing::Halves, normed: true },
        Case { width: 40, rotated: 12, pairing: Pairing::Adjacent, normed: true },
    ];
    for Case { width, rotated, pairing, normed } in cases {
        let graph = graph(6 * width, |graph, x, random| {
            graph.context = 1 << 20;
            let rope = Rope { sets: Vec::new(), head_width: width, epsilon: 1e-2, angles: angles(rotated, pairing) };
            // As in a gated layer, other values lie between the heads.
            let heads = x.view(width, &[(3, 2 * width), (width, 1)]);
            let gains = normed.then(|| random.gains(width));
            graph.rope(heads, gains, rope)
        });
        let mut bench = Bench::new(target, &graph);
        bench.check_narrow(run(0, 131_070..131_074));
        bench.check([run(0, 0..5), run(1, 1_000_000..1_000_003)].concat());
    }
}

fn head_shapes_and_cache_types(target: &Target) {
    use KvCache::*;
    let cases = [
        Layer { kv_heads: 2, group: 3, width: 64, kind: F16, ..LAYER },
        Layer { kv_heads: 3, group: 1, width: 128, kind: Q8_0, ..LAYER },
        Layer { kv_heads: 1, group: 11, width: 256, kind: F16, ..LAYER },
        Layer { kv_heads: 2, group: 2, width: 40, kind: F16, ..LAYER },
        Layer { kv_heads: 1, group: 3, width: 80, kind: Q8_0, ..LAYER },
        Layer { kv_heads: 2, group: 4, width: 64, kind: Q4_0, ..LAYER },
        Layer { kv_heads: 1, group: 3, width: 512, kind: F16, ..LAYER },
    ];
    for layer in cases {
        // The last position of the context is used.
        let mut bench = Layer { context: 71, ..layer }.bench(target);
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
    // Here there are so many splits that each of a GPU's workgroups takes several.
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
        bench.pages.take_back_window_pages(0, start + 1000 + 1 - window);
        bench.check(run(0, start + 1000..start + 1002));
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

/// The two differ after an image, whose many tokens take few positions.
fn positions_apart_from_cache_indices(target: &Target) {
    let turned_from = |first: usize, columns: Vec<Column>| -> Vec<Column> {
        let positions = (first..).map(Position::text);
        columns.into_iter().zip(positions).map(|(column, rope_position)| Column { rope_position, ..column }).collect()
    };
    for sparse in [None, Some(Sparse { block: 4, count: 3 })] {
        let query_growth = Some(QueryGrowth { strength: 0.1, period: 9 });
        let mut bench = Layer { kv_heads: 1, sparse, query_growth, ..LAYER }.bench(target);
        bench.check(turned_from(5001, run(0, 0..WIDE)));
        bench.check_narrow(turned_from(7, run(0, WIDE..WIDE + 4)));
    }
}

fn long_and_short_sequences_in_one_step(target: &Target) {
    let both = |short: Vec<Column>, long: Vec<Column>| -> Vec<Column> {
        short.into_iter().chain(long.into_iter().map(|column| Column { long_rope: true, ..column })).collect()
    };
    let mut bench = Layer { kv_heads: 1, has_long_rope: true, ..LAYER }.bench(target);
    bench.check(both(run(0, 0..9), run(1, 0..WIDE)));
    bench.check_batched(both(run(0, 9..10), run(1, WIDE..WIDE + 3)));
}

/// With frequencies for long sequences too, a GPU finds the axes furthest into its constants.
fn positions_on_three_axes(target: &Target) {
    let in_picture = |columns: Vec<Column>| -> Vec<Column> {
        let position = |index: usize| Position { time: 900, row: 40 + index / 6, column: 7 + index % 6 };
        columns.into_iter().map(|column| Column { rope_position: position(column.cache_index), ..column }).collect()
    };
    let mut bench = Layer { kv_heads: 1, has_axes: true, has_long_rope: true, ..LAYER }.bench(target);
    bench.check(in_picture(run(0, 0..WIDE)));
    bench.check_narrow(in_picture(run(0, WIDE..WIDE + 4)));
}

fn no_rotation(target: &Target) {
    let mut bench = Layer { has_rope: false, ..LAYER }.bench(target);
    bench.check(run(0, 0..WIDE));
    bench.check(run(0, WIDE..WIDE + 2));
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
        let mut bench = Layer { kv_heads: 1, sparse: Some(Sparse { block: 4, count }), ..LAYER }.bench(target);
        bench.check(run(0, 0..WIDE));
        bench.fill(run(1, 0..1122));
        bench.check_narrow(run(1, 1122..1126));
        bench.check([run(1, 1126..1133), run(0, WIDE..45)].concat());
        bench.copy_caches(1, 0, 300);
        bench.check(run(0, 300..307));
    }
}

/// Blocks of 3 straddle pages, and a page has over 16 of them. A block belongs to the page of its last token.
fn shared_pages(target: &Target) {
    let mut bench = bench_with_window_and_blocks(target, 100, 3);
    bench.fill(run(0, 0..200));
    for tokens in [128, 150] {
        bench.share_caches(0, 1, tokens);
        bench.check(run(1, tokens..tokens + WIDE));
        bench.check([run(0, 200..202), run(1, tokens + WIDE..tokens + WIDE + 2)].concat());
    }
    bench.copy_caches(0, 1, 130);
}

/// A GPU sizes scratch memory and fixed grids for 4096 tokens at first, however long the context is.
fn a_sequence_outgrows_what_its_programs_were_bound_for(target: &Target) {
    let sparse = Some(Sparse { block: 4, count: 12 });
    let mut bench = Layer { kv_heads: 1, group: 1, width: 32, sparse, context: 1 << 20, ..LAYER }.bench(target);
    // The store then has all its pages, so nothing but the depth makes the programs bind again.
    bench.pages.pages(Piece::Page, 0, 0..4500);
    bench.check(run(0, 0..7));
    bench.check(run(0, 7..8));
    bench.fill(run(0, 8..4492));
    bench.check(run(0, 4492..4499));
    bench.check(run(0, 4499..4500));
}

#[test]
fn a_cache_has_a_window_only_if_all_its_readers_have_one() {
    for (windows, expected) in [([Some(9), Some(5)], Some(9)), ([None, Some(5)], None), ([Some(5), None], None)] {
        let graph = graph(32, |graph, x, _| {
            let cache = Cache { heads: 1, head_width: 32, block: 1, kind: KvCache::F16, is_keys: true, window: None };
            let caches = [graph.cache(cache), graph.cache(Cache { is_keys: false, ..cache })];
            let softmax = |window| Softmax { scale: 1.0, window, mask: None, sinks: None };
            windows.into_iter().fold(x, |x, window| graph.attention(x, caches, softmax(window)))
        });
        assert_eq!([graph.caches[0].window, graph.caches[1].window, graph.window()], [expected; 3]);
    }
}
