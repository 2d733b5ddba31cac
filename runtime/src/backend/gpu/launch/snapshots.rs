//! A few kernels as a driver gets them, kept in `shaders/snapshots` so that a change to a template shows as plain WGSL.
//! `TOKMILL_UPDATE_SNAPSHOTS=1` writes them anew.

use std::{fs, path::Path};

use tokmill_shaders::Features;

use super::{Code, lower, render};
use crate::{
    backend::{
        gpu::{
            profile::{Class, Profile, Vendor},
            variants::Choices,
        },
        tests::bench::{graph, norm},
    },
    plan::{Function, Plan, Shape, Wanted, optimize},
    weights::Format,
};

/// The kernel of Qwen3-1.7B's gate and up, in Q4_0, on an AMD card.
fn gate_and_up(columns: usize, packed_dot: bool) -> (&'static str, String) {
    let mut graph = graph(2048, |graph, x, random| {
        let normed = graph.map(norm(x, 2048, random.gains(2048)));
        let [gate, up] = [(); 2].map(|()| {
            let mut matrix = random.matrix(Format::Q4_0, 1, 2048);
            matrix.rows = 6144;
            graph.matmul(matrix, None, normed, None)
        });
        let product = graph.map(Function::Silu.of(gate) * up);
        graph.unbounded(product);
        graph.map(product * 2.0)
    });
    let mut stacks = Vec::new();
    optimize(&mut graph, &[], &mut stacks);
    let choices = Choices::defaults(&Profile {
        name: String::new(),
        identity: String::new(),
        features: Features { subgroup_lanes: 32, packed_dot, matrices: None },
        dialect: None,
        class: Class::Discrete,
        vendor: Vendor::Amd,
        saturating_groups: 0,
    });
    let wanted = Wanted::EVERYTHING;
    let shape = Shape { columns, wanted, preferences: choices.preferences(), ..Shape::default() };
    let shards: Vec<_> = stacks.iter().map(|stack| Vec::from_iter(std::iter::once(0..stack.bands()))).collect();
    let (launches, _) = lower(&Plan::new(&graph, shape).unwrap(), &stacks, &shards, &choices).unwrap();
    let launch = launches.iter().find(|launch| launch.is_heavy).unwrap();
    let Code::Wgsl(kernel) = &launch.code else { unreachable!("the device has no dialect") };
    (kernel.name(), render(kernel).unwrap().source)
}

#[test]
fn rendered_kernels_match_their_snapshots() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shaders/snapshots");
    for (name, source) in [gate_and_up(4, true), gate_and_up(1, false), gate_and_up(256, true)] {
        let path = folder.join(format!("{name}.wgsl"));
        if std::env::var_os("TOKMILL_UPDATE_SNAPSHOTS").is_some() {
            fs::write(&path, &source).unwrap();
        }
        let stored = fs::read_to_string(&path).unwrap();
        assert!(stored.lines().eq(source.lines()), "{name} has changed; run this with TOKMILL_UPDATE_SNAPSHOTS=1");
    }
}
