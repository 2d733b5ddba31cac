//! Races an integrated GPU against the CPU. They share one memory bus, which bounds decoding on both, so a prompt's GEMM
//! decides.

use std::{num::NonZero, sync::Arc};

use super::{
    super::{Gpu, store::Store, variants::Choices},
    timing::{step_at_end, time_plan},
};
use crate::{
    Result,
    backend::{Device, Effort, cpu::Isa},
    error::ensure,
    plan::{Graph, Op, Plan, Shape, Wanted, optimize},
    weights::{Format, Random, Stack},
};

/// This is enough to fill an integrated GPU, and takes a few hundredths of a second on two cores.
const ROWS: usize = 4096;
const WIDTH: usize = 2048;
const COLUMNS: usize = 128;

/// Fails with `Unavailable` if the CPU wins. The outcome is stored, so that a model stays where it first ran.
pub(super) async fn ensure_beats_cpu(
    gpu: &dyn Gpu,
    choices: &Choices,
    model: &Graph,
    threads: usize,
    store: &Store,
) -> Result<()> {
    let Some(format) = commonest_format(model) else { return Ok(()) };
    let key = ["race", &choices.profile.identity, &format!("{format:?} {threads}")];
    let cpu_wins = match store.get(&key) {
        Some(stored) => stored == b"cpu",
        None => {
            let (graph, stacks) = one_matmul(format);
            let on_gpu = time(gpu.with_stacks(&stacks, choices.clone()).await?, &graph).await?;
            let cpu = Isa::chosen()?.open(NonZero::new(threads), &stacks)?;
            let on_cpu = time(cpu, &graph).await?;
            store.put(&key, if on_cpu < on_gpu { b"cpu" } else { b"gpu" });
            on_cpu < on_gpu
        }
    };
    ensure!(!cpu_wins, Unavailable, "the CPU is faster than {}", choices.profile.name);
    Ok(())
}

/// The type that most of the bytes of the layers have.
fn commonest_format(model: &Graph) -> Option<Format> {
    let bytes_in = |format: Format| -> u64 {
        let layers = model.nodes.iter().filter(|node| node.layer.is_some());
        let bytes = |op: &Op| match op {
            Op::Matmul(op) if op.format() == format => op.weight_bytes(),
            _ => 0,
        };
        layers.map(|node| bytes(&node.op)).sum()
    };
    Format::ALL.into_iter().filter(|&format| bytes_in(format) > 0).max_by_key(|&format| bytes_in(format))
}

fn one_matmul(format: Format) -> (Graph, Vec<Stack>) {
    let mut graph = Graph::new(COLUMNS);
    let x = graph.input("input", WIDTH);
    let input = graph.map(x);
    // Nothing is uploaded, so only the matrix's shape is real.
    let mut matrix = Random(1).matrix(format, 1, WIDTH);
    matrix.rows = ROWS;
    let result = graph.matmul(matrix, None, input, None);
    graph.output("product", result);
    let mut stacks = Vec::new();
    optimize(&mut graph, &[], &mut stacks);
    (graph, stacks)
}

async fn time(device: Arc<dyn Device>, graph: &Graph) -> Result<f64> {
    let wanted = Wanted::EVERYTHING;
    let shape = Shape { columns: COLUMNS, wanted, preferences: device.capabilities().preferences, ..Shape::default() };
    time_plan(device, Plan::new(graph, shape)?, &step_at_end(graph, COLUMNS, 0), Effort::Load).await
}
