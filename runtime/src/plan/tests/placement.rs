//! Placement and its verifier, against a simulation of every byte of the arena.

use std::ops::Range;

use proptest::prelude::*;

use super::random::{PASSES, config, disabled_passes, recipes};
use crate::{
    plan::{
        Expr, Function, Graph, Norm, Optimization, Plan, Preferences, Rotation, Shape, TOKENS, Type, Value, Wanted,
        optimize, verify::verify,
    },
    weights::{Format, FormatSet, Random},
};

/// The coarsest alignment that WebGPU may ask of a binding.
const ALIGNMENT: usize = 256;

fn optimized(mut graph: Graph, disabled: &[Optimization]) -> Graph {
    optimize(&mut graph, disabled, &mut Vec::new());
    graph
}

/// The preferences of a GPU with a packed dot product.
fn int8() -> Preferences {
    let quantised = FormatSet::of(|format| !format.is_float());
    Preferences { batch_invariant: false, decode_int8: quantised, prompt_int8: quantised }
}

fn shapes(graph: &Graph) -> Vec<Shape> {
    let mut shapes = Vec::new();
    for (columns, outputs) in [(1, 0), (1, 1), (2, 2), (3, 1), (3, 3), (4, 4), (9, 0), (9, 1), (9, 8)] {
        for wanted in [Wanted::EVERYTHING, graph.wanted(&[TOKENS])] {
            let shape = Shape { columns, outputs, wanted, ..Shape::default() };
            shapes.push(shape);
            shapes.push(Shape { preferences: int8(), ..shape });
        }
    }
    shapes
}

/// Every subset of the passes that can be switched off.
fn subsets_of_passes() -> Vec<Vec<Optimization>> {
    let mut subsets = vec![Vec::new()];
    for pass in PASSES {
        let with_pass: Vec<_> = subsets.iter().map(|subset| [&subset[..], &[pass]].concat()).collect();
        subsets.extend(with_pass);
    }
    subsets
}

/// What one op, or the host, does to the arena.
struct Access {
    writes: Vec<Value>,
    reads: Vec<Value>,
}

/// The host writes the inputs, each op runs, and the host reads the outputs.
fn accesses(graph: &Graph) -> Vec<Access> {
    let mut accesses = vec![Access { writes: graph.input_values().collect(), reads: Vec::new() }];
    for node in &graph.nodes {
        accesses.push(Access { writes: node.op.outputs(), reads: node.op.inputs() });
    }
    accesses.push(Access { writes: Vec::new(), reads: graph.output_values().collect() });
    accesses
}

/// Whether every read finds its own value in every byte, if a dispatch scribbles over its whole binding first.
fn survives_simulation(plan: &Plan) -> bool {
    const SCRIBBLE: u8 = u8::MAX;
    let range = |value: &Value| plan.place(*value).range();
    let mark = |value: &Value| u8::try_from(value.id).unwrap();
    let mut arena = vec![SCRIBBLE; plan.arena_bytes];
    for Access { writes, reads } in accesses(&plan.graph) {
        // An op's outputs share one binding, in which they must lie in order.
        let edges: Vec<_> = writes.iter().map(range).flat_map(|range| [range.start, range.end]).collect();
        if let [start, .., end] = edges[..] {
            if !edges.is_sorted() || end > arena.len() {
                return false;
            }
            arena[start..end].fill(SCRIBBLE);
        }
        for value in &reads {
            if arena[range(value)] != vec![mark(value); range(value).len()] {
                return false;
            }
        }
        for value in &writes {
            arena[range(value)].fill(mark(value));
        }
    }
    true
}

/// The blocks of [`ALIGNMENT`] bytes that a value takes.
fn blocks(plan: &Plan, value: Value) -> Range<usize> {
    let Range { start, end } = plan.place(value).range();
    start / ALIGNMENT..end.div_ceil(ALIGNMENT)
}

/// Whether the arena grows only for outputs that fit in no memory that is free at the time.
fn reuses_memory(plan: &Plan) -> bool {
    let accesses = accesses(&plan.graph);
    let mut arena_blocks = 0;
    for (time, access) in accesses.iter().enumerate() {
        let (past, future) = accesses.split_at(time);
        let mut taken = vec![false; arena_blocks];
        for value in past.iter().flat_map(|access| &access.writes) {
            let is_live = future.iter().any(|access| access.reads.contains(value));
            if is_live {
                taken[blocks(plan, *value)].fill(true);
            }
        }
        let needed: usize = access.writes.iter().map(|&value| blocks(plan, value).len()).sum();
        let has_room = taken.split(|&taken| taken).any(|hole| hole.len() >= needed);
        let end = access.writes.iter().map(|&value| blocks(plan, value).end).max().unwrap_or(0);
        if end > arena_blocks && has_room {
            return false;
        }
        arena_blocks = arena_blocks.max(end);
    }
    plan.arena_bytes == arena_blocks * ALIGNMENT
}

/// Moves one of `values` onto, just after or just before another, or to anywhere. It may then be a byte off.
fn move_a_value(plan: &mut Plan, values: &[Value], random: &mut Random) {
    let moved = plan.place(values[random.below(values.len())]);
    let other = plan.place(values[random.below(values.len())]);
    let just_before = other.offset.saturating_sub(moved.bytes);
    let anywhere = random.below(plan.arena_bytes);
    let targets = [other.offset, other.range().end, just_before, anywhere];
    let target = targets[random.below(targets.len())];
    plan.offsets[moved.value.id] = (target + random.below(3)).saturating_sub(1);
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn every_plan_is_sound_aligned_and_compact(recipe in recipes(24)) {
        let graph = recipe.build();
        for disabled in subsets_of_passes() {
            let graph = optimized(graph.clone(), &disabled);
            for (&kind, &is_precise) in graph.types.iter().zip(&graph.precise) {
                if is_precise {
                    prop_assert_eq!(kind, Type::F32);
                }
            }
            if disabled.contains(&Optimization::F16) {
                prop_assert!(!graph.types.contains(&Type::F16));
            }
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
        let values: Vec<_> = accesses(&sound.graph).into_iter().flat_map(|access| access.writes).collect();
        for _ in 0..200 {
            let mut plan = sound.clone();
            plan.arena_bytes *= 1 + random.below(2);
            for _ in 0..=random.below(2) {
                move_a_value(&mut plan, &values, &mut random);
            }
            prop_assert_eq!(verify(&plan).is_ok(), survives_simulation(&plan), "{:?}", plan.offsets);
        }
    }
}

/// Rotated ternary feed-forward blocks, as in Bonsai 2.
fn ternary_blocks(count: usize, columns: usize) -> Plan {
    let mut graph = Graph::new(16);
    let mut random = Random(2);
    let mut x = graph.input("x", 128);
    for _ in 0..count {
        let normed = graph.map(Expr::Norm(Norm {
            input: x.into(),
            weight: random.gains(128),
            group: 128,
            epsilon: 1e-6,
            centered: false,
        }));
        let rotated = graph
            .map_and_rotate(normed.into(), Some(Rotation { signs: random.signs(128), block: 128, inverse: false }));
        let gate = graph.matmul(random.matrix(Format::PTQ1_0, 256, 128), None, rotated, None);
        let up = graph.matmul(random.matrix(Format::PTQ1_0, 256, 128), None, rotated, None);
        let product = graph.map(Function::Silu.of(gate) * up);
        let down = graph.matmul(random.matrix(Format::PTQ1_0, 128, 256), None, product, None);
        x = graph.residual(x + down);
    }
    graph.output("y", x);
    let shape = Shape { columns, wanted: Wanted::EVERYTHING, preferences: int8(), ..Shape::default() };
    Plan::new(&optimized(graph, &[]), shape).unwrap()
}

#[test]
fn the_arena_does_not_grow_with_depth() {
    for columns in [1, 4, 64] {
        assert_eq!(ternary_blocks(40, columns).arena_bytes, ternary_blocks(4, columns).arena_bytes);
    }
}

/// Without the fusion, the quantised rows would be dead when the product is written. With it, other workgroups still
/// read them.
#[test]
fn a_fused_output_on_its_own_input_is_rejected() {
    for columns in 1..=4 {
        let mut plan = ternary_blocks(1, columns);
        let ops: Vec<_> = plan.graph.nodes.iter().map(|node| node.op.clone()).collect();
        assert_eq!(ops.iter().map(|op| op.name()).collect::<Vec<_>>(), ["rotate", "matmul_swiglu", "map", "matmul"]);
        let rows = ops[1].inputs()[0];
        let product = ops[1].outputs()[0];
        assert_eq!([rows, product].map(|value| plan.graph.type_of(value)), [Type::Q8, Type::F16]);

        // The two move past the end of the arena, where they can collide only with each other.
        let start = plan.arena_bytes;
        let bytes = plan.place(rows).bytes;
        plan.offsets[rows.id] = start;
        plan.arena_bytes = 3 * start;
        for (distance, sound) in [(0, false), (bytes - 1, false), (bytes, true)] {
            plan.offsets[product.id] = start + distance;
            assert_eq!(verify(&plan).is_ok(), sound);
            assert_eq!(survives_simulation(&plan), sound);
        }
    }
}
