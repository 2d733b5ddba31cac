//! Placement and its verifier, against a simulation of every byte of the arena.

use proptest::prelude::*;

use super::random::{PASSES, config, disabled_passes, recipes};
use crate::{
    plan::{
        Expr, Function, Graph, Norm, Optimization, Plan, Preferences, Rotation, Shape, TOKENS, Type, Value, Wanted,
        optimize, verify::verify,
    },
    weights::{Format, FormatSet, Random},
};

/// The coarsest that WebGPU may ask of a binding.
const ALIGNMENT: usize = 256;

fn optimized(mut graph: Graph, disabled: &[Optimization]) -> Graph {
    optimize(&mut graph, disabled, &mut Vec::new());
    graph
}

/// As a GPU with a packed dot product has them.
fn int8() -> Preferences {
    let quantised = FormatSet::of(|format| !format.is_float());
    Preferences { uniform: false, decode_int8: quantised, prompt_int8: quantised }
}

fn shapes(graph: &Graph) -> Vec<Shape> {
    let counts = [(1, 0), (1, 1), (2, 2), (3, 1), (3, 3), (4, 4), (9, 0), (9, 1), (9, 8)];
    let wanted = [Wanted::EVERYTHING, graph.wanted(&[TOKENS])];
    counts
        .into_iter()
        .flat_map(|(columns, outputs)| wanted.map(|wanted| Shape { columns, outputs, wanted, ..Shape::default() }))
        .flat_map(|shape| [shape, Shape { preferences: int8(), ..shape }])
        .collect()
}

/// The values that the host, and then each op, writes and reads. The host reads last.
fn accesses(graph: &Graph) -> Vec<(Vec<Value>, Vec<Value>)> {
    let ops = graph.nodes.iter().map(|node| (node.op.outputs(), node.op.inputs()));
    let (before, after) =
        ((Vec::from_iter(graph.input_values()), Vec::new()), (Vec::new(), graph.output_values().collect()));
    [before].into_iter().chain(ops).chain([after]).collect()
}

/// Whether every read finds its own value in every byte, if a dispatch scribbles over its whole binding first.
fn survives_simulation(plan: &Plan) -> bool {
    const NOTHING: u8 = u8::MAX;
    let (mut arena, range) = (vec![NOTHING; plan.arena_bytes], |value: &Value| plan.place(*value).range());
    let mark = |value: &Value| u8::try_from(value.id).unwrap();
    accesses(&plan.graph).iter().all(|(writes, reads)| {
        let edges: Vec<_> = writes.iter().map(range).flat_map(|range| [range.start, range.end]).collect();
        if !edges.is_sorted() || edges.last() > Some(&arena.len()) {
            return false;
        }
        if let [start, .., end] = edges[..] {
            arena[start..end].fill(NOTHING);
        }
        let intact = reads.iter().all(|value| arena[range(value)] == vec![mark(value); range(value).len()]);
        writes.iter().for_each(|value| arena[range(value)].fill(mark(value)));
        intact
    })
}

/// Whether the arena grows only for outputs that fit in no memory that is free at the time.
fn reuses_memory(plan: &Plan) -> bool {
    let (accesses, mut size) = (accesses(&plan.graph), 0);
    let blocks =
        |value: &Value| plan.place(*value).offset / ALIGNMENT..plan.place(*value).range().end.div_ceil(ALIGNMENT);
    accesses.iter().enumerate().all(|(time, (writes, _))| {
        let mut taken = vec![false; size];
        let earlier = accesses[..time].iter().flat_map(|(writes, _)| writes);
        let live = earlier.filter(|value| accesses[time..].iter().any(|(_, reads)| reads.contains(value)));
        live.for_each(|value| taken[blocks(value)].fill(true));
        let needed: usize = writes.iter().map(|value| blocks(value).len()).sum();
        size = writes.iter().map(|value| blocks(value).end).fold(size, usize::max);
        size == taken.len() || taken.split(|&taken| taken).all(|hole| hole.len() < needed)
    }) && plan.arena_bytes == size * ALIGNMENT
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn every_plan_is_sound_aligned_and_compact(recipe in recipes(24)) {
        let graph = recipe.build();
        for subset in 0..8 {
            let disabled: Vec<_> = (0..3).filter(|pass| subset >> pass & 1 == 1).map(|pass| PASSES[pass]).collect();
            let graph = optimized(graph.clone(), &disabled);
            prop_assert!(graph.types.iter().zip(&graph.precise).all(|(&kind, &precise)| !precise || kind == Type::F32));
            prop_assert!(!disabled.contains(&Optimization::F16) || !graph.types.contains(&Type::F16));
            for shape in shapes(&graph) {
                let plan = Plan::new(&graph, shape).unwrap();
                prop_assert!(survives_simulation(&plan), "{shape:?} without {disabled:?}");
                prop_assert!(plan.offsets.iter().all(|offset| offset.is_multiple_of(ALIGNMENT)));
                prop_assert!(reuses_memory(&plan), "{shape:?} without {disabled:?}");
            }
        }
    }

    #[test]
    fn the_verifier_agrees_with_the_simulation(
        recipe in recipes(12),
        disabled in disabled_passes(),
        shape: prop::sample::Index,
        seed: u64,
    ) {
        let graph = optimized(recipe.build(), &disabled);
        let sound = Plan::new(&graph, *shape.get(&shapes(&graph))).unwrap();
        let mut random = Random(seed);
        let values: Vec<_> = accesses(&sound.graph).into_iter().flat_map(|(writes, _)| writes).collect();
        for _ in 0..200 {
            let mut plan = sound.clone();
            plan.arena_bytes *= 1 + random.below(2);
            for _ in 0..=random.below(2) {
                let [moved, other] = [(); 2].map(|()| plan.place(values[random.below(values.len())]));
                // On, just after or just before another value, or anywhere; then perhaps a byte off.
                let before = other.offset.saturating_sub(moved.bytes);
                let offset = [other.offset, other.range().end, before, random.below(plan.arena_bytes)][random.below(4)];
                plan.offsets[moved.value.id] = (offset + random.below(3)).saturating_sub(1);
            }
            prop_assert_eq!(verify(&plan).is_ok(), survives_simulation(&plan), "{:?}", plan.offsets);
        }
    }
}

/// Rotated ternary feed-forward blocks, as in Bonsai 2.
fn ternary_blocks(count: usize, columns: usize) -> Plan {
    let (mut graph, mut random) = (Graph::new(16), Random(2));
    let mut x = graph.input("x", 128);
    for _ in 0..count {
        let normed = graph.map(Expr::Norm(Norm {
            input: x.into(),
            weight: random.gains(128),
            group: 128,
            epsilon: 1e-6,
            centered: false,
        }));
        let rotated =
            graph.rotate(normed.into(), Some(Rotation { signs: random.signs(128), block: 128, inverse: false }));
        let [gate, up] = [(); 2].map(|()| graph.matmul(random.matrix(Format::PTQ1_0, 256, 128), None, rotated, None));
        let product = graph.map(Function::Silu.of(gate) * up);
        let down = graph.matmul(random.matrix(Format::PTQ1_0, 128, 256), None, product, None);
        x = graph.residual(x + down);
    }
    graph.output("y", x);
    Plan::new(
        &optimized(graph, &[]),
        Shape { columns, wanted: Wanted::EVERYTHING, preferences: int8(), ..Shape::default() },
    )
    .unwrap()
}

#[test]
fn the_arena_does_not_grow_with_depth() {
    for columns in [1, 4, 64] {
        assert_eq!(ternary_blocks(40, columns).arena_bytes, ternary_blocks(4, columns).arena_bytes);
    }
}

/// Unfused, the quantised rows would be dead when the product is written. Fused, workgroups still read them.
#[test]
fn a_fused_output_on_its_own_input_is_rejected() {
    for columns in 1..=4 {
        let mut plan = ternary_blocks(1, columns);
        let ops: Vec<_> = plan.graph.nodes.iter().map(|node| node.op.clone()).collect();
        assert_eq!(ops.iter().map(|op| op.name()).collect::<Vec<_>>(), ["rotate", "matmul_swiglu", "map", "matmul"]);
        let (rows, product) = (ops[1].inputs()[0], ops[1].outputs()[0]);
        assert_eq!([rows, product].map(|value| plan.graph.type_of(value)), [Type::Q8, Type::F16]);

        // In fresh memory, nothing but the two can collide.
        let (start, bytes) = (plan.arena_bytes, plan.place(rows).bytes);
        (plan.offsets[rows.id], plan.arena_bytes) = (start, 3 * start);
        for (distance, sound) in [(0, false), (bytes - 1, false), (bytes, true)] {
            plan.offsets[product.id] = start + distance;
            assert_eq!((verify(&plan).is_ok(), survives_simulation(&plan)), (sound, sound));
        }
    }
}
