//! Whole sequences: packed into one step, or cut into slices that run in lockstep.

use std::ops::Range;

use super::{
    attention::angles,
    bench::{Bench, WIDE, bits, graph, greedy, run, scale_rows},
    devices::{self, Target, on_every_device},
};
use crate::{
    Backend, Cancel, ErrorKind, Result, Wait,
    backend::{Column, NamedRows, SliceSize, Step, step::Span},
    engine::{Encoder, Encoding, Options},
    plan::{self, Cache, Function, Graph, HIDDEN, Heads, KvCache, MAX_COLUMNS, Pairing, Rope, Softmax, Value},
    weights::{Format, Random},
};

on_every_device!(a_graph_needs_no_cache, packed_and_sliced_sequences);

const HEADS: usize = 2;
const PICKED: &str = "picked";
/// Its slices end inside tiles and pages.
const NARROW: SliceSize = SliceSize { columns: 40, sequences: 8 };

/// Two layers that take turns at one pair of caches, the second with a window. The picked rows go through a matrix.
fn encoder(graph: &mut Graph, mut x: Value, random: &mut Random) -> Value {
    let width = x.width;
    let head_width = width / HEADS;
    let cache = |is_keys| Cache { heads: HEADS, head_width, block: 1, kind: KvCache::F16, is_keys, window: None };
    let caches = [true, false].map(|is_keys| graph.cache(cache(is_keys)));
    // Both read the graph's input, or the oracle's tolerance would grow from one to the next.
    let source = x;
    for (window, factor) in [(None, 1.0), (Some(45), -0.5)] {
        let input = graph.map(source * factor);
        let set = |rotate, cache| Heads { input: input.into(), norm: None, rotate, target: plan::Target::Cache(cache) };
        let sets = vec![set(true, caches[0]), set(false, caches[1])];
        let rope = Rope { sets, head_width, epsilon: 0.0, angles: angles(head_width, Pairing::Halves) };
        let queries = graph.rope(input.into(), None, rope);
        // A column's own key must not outweigh all the others.
        let softmax = Softmax { scale: 2.0 / head_width as f32, window, ..Softmax::default() };
        let mixed = graph.attention(queries, caches, softmax);
        x = graph.residual(x + mixed * 4.0);
    }
    let picked = graph.pick(x);
    let projected = graph.matmul(random.matrix(Format::F32, 5, width), None, picked, None);
    graph.output(PICKED, projected);
    x
}

fn whole(slot: usize, length: usize) -> Vec<Column> {
    let visible = Span { start: 0, end: length };
    run(slot, 0..length).into_iter().map(|column| Column { visible, ..column }).collect()
}

/// One sequence of a step, by itself.
fn alone(bench: &Bench, step: &Step, columns: Range<usize>) -> Step {
    let picked = step.outputs.iter().map(|output| output.column).filter(|column| columns.contains(column));
    let outputs = greedy(picked.map(|column| column - columns.start));
    Step { columns: whole(0, columns.len()), outputs, inputs: bench.inputs_of(step, columns), ..Step::default() }
}

/// A projector is such a graph. The CPU fuses its activation, which some rows take past the range of f16.
fn a_graph_needs_no_cache(target: &Target) {
    const WIDTH: usize = 64;
    const ROWS: usize = 45;
    let graph = graph(WIDTH, |graph, x, random| {
        graph.is_encoder = true;
        let inner = graph.matmul(random.matrix(Format::F32, ROWS, WIDTH), Some(random.values(ROWS)), x, None);
        let activated = graph.map(Function::GeluErf.of(inner));
        graph.unbounded(inner);
        graph.unbounded(activated);
        graph.map(activated * 0.5)
    });
    let mut bench = Bench::new(target, &graph);
    let mut step = bench.step(whole(0, NARROW.columns + 2));
    scale_rows(&mut step, WIDTH, &[1e6]);
    bench.check_whole(&step, NARROW);
    if target.name == devices::cpu()[0].name {
        assert_eq!(bench.ops(WIDE), ["matmul", "map"]);
    }
}

fn packed_and_sliced_sequences(target: &Target) {
    for head_width in [32, 72] {
        let width = HEADS * head_width;
        let mut bench = Bench::new(target, &graph(width, encoder));
        let mut step = bench.step([whole(0, 3), whole(1, 1), whole(2, 83)].concat());
        step.outputs = greedy([0, 3, 50]);
        let together = bench.check_whole(&step, SliceSize::WIDEST);
        for (index, columns) in step.runs().into_iter().enumerate().skip(1) {
            let result = bench.execute_whole(&alone(&bench, &step, columns.clone()), NARROW);
            let expected = &together.floats(HIDDEN)[columns.start * width..columns.end * width];
            assert!(bits(result.floats(HIDDEN)) == bits(expected), "{}: columns {columns:?} differ", target.name);
            assert_eq!(bits(result.floats(PICKED)), bits(together.floats(PICKED).chunks(5).nth(index).unwrap()));
        }
    }
}

#[test]
fn a_sequence_may_be_wider_than_a_step() {
    let mut bench = Bench::new(&devices::cpu()[0], &graph(HEADS * 4, encoder));
    let mut step = bench.step(whole(0, MAX_COLUMNS + 9));
    step.outputs = greedy([MAX_COLUMNS + 2]);
    let expected = bench.check_whole(&step, SliceSize::WIDEST);

    // This device can afford the attention of 200 columns, so it takes five slices of 128.
    let mut runner = bench.lockstep(SliceSize::WIDEST);
    runner.capabilities.max_op_work = (200 * 4 * HEADS * 4 * step.columns.len()) as u64;
    assert!(runner.run(step, plan::Wanted::EVERYTHING, &|| Ok(())).wait().unwrap() == expected);
    assert_eq!(runner.reserved_columns, 5 * 128);
}

const VOCABULARY: usize = 50;
const CONTEXT: usize = 600;

fn text_encoder(scale: f32) -> Encoder {
    let random = &mut Random(1);
    let mut graph = Graph::new(CONTEXT);
    let embedded = graph.embed(random.matrix(Format::F32, VOCABULARY, HEADS * 4), scale);
    let hidden = encoder(&mut graph, embedded, random);
    graph.output(HIDDEN, hidden);
    Encoder::load(vec![graph], &Options { backend: Backend::Cpu, ..Options::default() }, &|_| Ok(())).wait().unwrap()
}

fn text(length: usize) -> Encoding {
    let tokens = (0..length).map(|index| ((index * 7 + length) % VOCABULARY) as u32).collect();
    Encoding { picked: (length != 3).then_some(length - 1), ..Encoding::of_tokens(tokens) }
}

/// It does not wait, so the steps run on other threads.
fn encode(encoder: &Encoder, texts: &[Encoding], cancels: &[Cancel]) -> Result<Vec<NamedRows>> {
    let mut results = Vec::new();
    let take = |index, rows| {
        assert_eq!(index, results.len());
        results.push(rows);
    };
    pollster::block_on(encoder.run(0, texts.iter().cloned(), &[HIDDEN, PICKED], cancels, take))?;
    Ok(results)
}

#[test]
fn each_text_gets_its_own_rows_however_calls_and_texts_mix() {
    let encoder = text_encoder(1.0);
    // There are more texts than a step has slots, and then one that is wider than a step.
    let texts: Vec<_> = (0..70).map(|index| 1 + index % 5).chain([MAX_COLUMNS + 2, 7]).map(text).collect();
    let one_by_one = || texts.chunks(1).flat_map(|text| encode(&encoder, text, &[]).unwrap()).collect::<Vec<_>>();
    let (together, alone) = std::thread::scope(|scope| {
        let alone = scope.spawn(one_by_one);
        (encode(&encoder, &texts, &[]).unwrap(), alone.join().unwrap())
    });
    assert!(together == alone);
    for (text, rows) in texts.iter().zip(&together) {
        assert_eq!(rows.floats(HIDDEN).len(), text.length * HEADS * 4);
        assert_eq!(rows.floats(PICKED).is_empty(), text.picked.is_none());
    }
}

#[test]
fn only_a_causal_text_is_blind_to_what_follows() {
    let encoder = text_encoder(1.0);
    for is_causal in [true, false] {
        let texts = [vec![1, 2], vec![1, 2, 3]].map(|tokens| Encoding { is_causal, ..Encoding::of_tokens(tokens) });
        let rows = encode(&encoder, &texts, &[]).unwrap();
        assert_eq!(rows[1].floats(HIDDEN).starts_with(rows[0].floats(HIDDEN)), is_causal);
    }
}

#[test]
fn an_encoder_says_why_it_fails_and_goes_on_working() {
    let encoder = text_encoder(1.0);
    let cancel = Cancel::new();
    cancel.cancel();
    let failures = [
        (encode(&encoder, &[text(CONTEXT + 1)], &[]), ErrorKind::InvalidInput, "1 to 600 tokens, not 601"),
        (encode(&encoder, &[Encoding::default()], &[]), ErrorKind::InvalidInput, "not 0"),
        (encode(&encoder, &[Encoding::of_tokens(vec![50])], &[]), ErrorKind::InvalidInput, "vocabulary of 50"),
        (encode(&encoder, &[text(3)], &[cancel]), ErrorKind::Cancelled, "cancelled"),
        (encode(&text_encoder(1e9), &[text(3)], &[]), ErrorKind::InvalidModel, "not finite"),
    ];
    for (outcome, kind, reason) in failures {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(reason), "{error}");
    }
    encode(&encoder, &[text(3)], &[]).unwrap();
}
