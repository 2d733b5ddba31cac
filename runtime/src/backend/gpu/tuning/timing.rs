//! Times a role on the model's own shapes. The weights are still zeros, which takes a kernel no less time.

use std::sync::Arc;

use web_time::Instant;

use super::{
    super::{Gpu, cache_layout::CacheLayout, profile::Class, variants::Role},
    choose::Measurement,
    roles_of,
};
use crate::{
    ErrorKind, Result,
    backend::{Bounds, Column, Device, Effort, NamedRows, OutputColumn, Sampler, Step, own_pages::OwnPages},
    error::error,
    plan::{Graph, Node, Op, PAGE, Plan, Shape, Wanted, Work},
};

/// The position at which attention is timed, if the context is that long.
const DEPTH: usize = 2048;
/// The output matrix takes a GEMM only where a text is scored, and is timed with so many columns.
const SCORED_COLUMNS: usize = 32;
/// A timed step ends at so many ops, or at this much work. That reads more than a GPU's cache holds.
const MOST_OPS: usize = 64;
const MOST_WORK: u64 = 4_000_000_000;
/// During a load, timing a step ends after so many rounds, or after this long. `tokmill tune` takes a multiple of both.
const MOST_ROUNDS: u32 = 5;
const ENOUGH_SECONDS: f64 = 0.05;
const THOROUGH_PATIENCE: u32 = 10;

/// The mean time of the model's ops of this role. `device` has the variant.
pub(super) async fn time_role(
    device: Arc<dyn Device>,
    graphs: &[&Graph],
    role: Role,
    effort: Effort,
) -> Result<Measurement> {
    let has_role = |op: &Op, graph: &Graph| roles_of(op, graph).is_some_and(|roles| roles.contains(&role));
    let graph = graphs.iter().find(|graph| graph.nodes.iter().any(|node| has_role(&node.op, graph)));
    let mut graph = (*graph.ok_or_else(|| error!(Device, "the model has no {role}"))?).clone();
    graph.context = graph.context.min(DEPTH);

    let is_decode = role.decodes();
    let is_in_layers = graph.nodes.iter().any(|node| node.layer.is_some() && has_role(&node.op, &graph));
    let prompt_columns = if is_in_layers { device.capabilities().prefill_columns } else { SCORED_COLUMNS };
    let columns = if is_decode { 1 } else { prompt_columns };
    // Only the last chunk of a prompt reaches the output matrix.
    let outputs = if is_decode || !is_in_layers { columns } else { 0 };
    let step = step_at_end(&graph, columns, outputs);
    let wanted = Wanted::EVERYTHING;
    let shape = Shape { columns, outputs, wanted, preferences: device.capabilities().preferences, ..Shape::default() };
    let mut plan = Plan::new(&graph, shape)?;

    let own: Vec<_> = plan.graph.nodes.iter().filter(|node| has_role(&node.op, &graph)).collect();
    let mut nodes = Vec::new();
    let mut work = 0;
    let mut bytes = 0;
    let mut count = 0u32;
    for node in own.into_iter().cycle().take(MOST_OPS) {
        nodes.extend(preparation_of(node, &plan.graph).chain([node]).cloned());
        work += Work::of(&node.op, &graph).under(step.load());
        bytes += bytes_read(&node.op, &graph);
        count += 1;
        if work >= MOST_WORK {
            break;
        }
    }
    plan.replace_nodes(nodes);
    let seconds = time_plan(device, plan, &step, effort).await?;
    Ok(Measurement { seconds: seconds / f64::from(count.max(1)), bytes: bytes / u64::from(count.max(1)) })
}

/// The ops that make a matmul's input, whose cost differs between variants, and that choose its experts.
fn preparation_of<'a>(node: &'a Node, graph: &'a Graph) -> impl Iterator<Item = &'a Node> {
    graph.nodes.iter().filter(move |other| match (&other.op, &node.op) {
        (Op::Map(map), Op::Matmul(op)) => map.output == op.input,
        (Op::Route(route), Op::Matmul(op)) => Some(route.experts) == op.experts,
        (Op::Select(select), Op::Attention(op)) => op.softmax.mask.is_some_and(|(mask, _)| mask == select.output),
        _ => false,
    })
}

fn bytes_read(op: &Op, graph: &Graph) -> u64 {
    match op {
        Op::Matmul(op) => op.weight_bytes(),
        Op::Attention(op) => {
            let attended = op.softmax.window.map_or(graph.context, |window| window.min(graph.context));
            2 * CacheLayout::of(&graph.caches[op.keys.0]).page_bytes() as u64 * attended.div_ceil(PAGE) as u64
        }
        _ => 0,
    }
}

/// A step of the last columns of the context, with up to so many outputs.
pub(super) fn step_at_end(graph: &Graph, columns: usize, outputs: usize) -> Step {
    let positions = graph.context.saturating_sub(columns)..graph.context;
    let columns: Vec<_> = positions.map(|position| Column::causal(Some(0), 0, position)).collect();
    let outputs =
        (0..outputs.min(columns.len())).map(|column| OutputColumn { column, sampler: Sampler::GREEDY }).collect();
    let mut inputs = NamedRows::default();
    for input in &graph.inputs {
        inputs.floats_mut(input.name).resize(columns.len() * input.value.width, 0.0);
    }
    Step { columns, outputs, inputs, ..Step::default() }
}

/// The seconds that a step takes. Several are in flight at once, so that the wait for the last counts for little.
pub(super) async fn time_plan(device: Arc<dyn Device>, mut plan: Plan, step: &Step, effort: Effort) -> Result<f64> {
    // Nothing is read back but the proof that the step ran.
    plan.graph.outputs.clear();
    plan.graph.recurrent.clear();
    let steps_in_flight = device.capabilities().steps_in_flight;
    let state = device.allocate_state(&plan.graph).await?;
    let step = OwnPages::default().fill_in(&*state, step).await?;
    let step = step.validate(&plan, &Bounds::of(&*state, 1))?;
    let mut executor = state.executor(1).await?;
    executor.prepare(plan.into()).await?;
    let mut time_steps = async |steps: usize| -> Result<f64> {
        let start = Instant::now();
        for _ in 0..steps {
            executor.submit(0, step).await?;
        }
        for _ in 0..steps {
            executor.receive().await?;
        }
        Ok(start.elapsed().as_secs_f64() / steps as f64)
    };
    // The first step also compiles, clears memory and raises the clocks.
    time_steps(1).await?;
    let patience = if effort == Effort::Load { 1 } else { THOROUGH_PATIENCE };
    let start = Instant::now();
    let mut least = f64::INFINITY;
    for _ in 0..MOST_ROUNDS * patience {
        least = least.min(time_steps(steps_in_flight).await?);
        if start.elapsed().as_secs_f64() > ENOUGH_SECONDS * f64::from(patience) {
            break;
        }
    }
    Ok(least)
}

/// The bytes that are read and written a second, in the best of a few rounds.
pub(super) async fn copy_bandwidth(gpu: &dyn Gpu) -> Result<f64> {
    const ROUNDS: usize = 3;
    /// This is several times the largest cache that a GPU has.
    const MAX_BYTES: u64 = 256 << 20;
    const MIN_BYTES: u64 = 1 << 20;
    const COPIES: u32 = 20;
    const COPIES_IN_SOFTWARE: u32 = 2;
    let copies = if gpu.profile().class == Class::Software { COPIES_IN_SOFTWARE } else { COPIES };
    let mut bytes = MAX_BYTES;
    let mut best: f64 = 0.0;
    let mut rounds = 0;
    while rounds < ROUNDS {
        match gpu.time_copies(bytes, copies).await {
            Ok(time) => {
                best = best.max((2 * bytes * u64::from(copies)) as f64 / time.as_secs_f64());
                rounds += 1;
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory && bytes > MIN_BYTES => bytes /= 4,
            Err(error) => return Err(error),
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::{super::roles, Effort, Role, time_role};
    use crate::{
        backend::tests::{bench::graph, devices},
        plan::optimize,
        weights::Format,
    };

    /// Its context is shorter than a timed step, and it has no layers, no tokens and no sampling.
    #[test]
    fn an_encoder_is_tuned_for_prompts_alone() {
        let mut encoder = graph(32, |graph, x, random| graph.matmul(random.matrix(Format::F16, 8, 32), None, x, None));
        encoder.is_encoder = true;
        encoder.context = 1;
        let mut stacks = Vec::new();
        optimize(&mut encoder, &[], &mut stacks);
        let role = Role::Gemm(Format::F16);
        assert_eq!(roles(&[&encoder]), [role]);
        let device = (devices::cpu()[0].open)(&stacks).unwrap();
        assert_eq!(block_on(time_role(device, &[&encoder], role, Effort::Load)).unwrap().bytes, 8 * 32 * 2);
    }
}
