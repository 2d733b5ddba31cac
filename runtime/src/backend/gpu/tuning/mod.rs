//! A GPU picks its own kernels. Each variant is checked there against a plain formula before it is timed or used,
//! and the winner of each role is stored, so that replies repeat from run to run.

mod choose;
mod expected;
mod probe;
#[cfg(not(tokmill_without_cpu))]
mod rival;
#[cfg(test)]
mod tests;
mod timing;
mod trials;

use std::sync::Arc;

use choose::Chooser;
use trials::DeviceTrials;

use super::{
    Gpu,
    store::Store,
    variants::{HeadShape, Role},
};
use crate::{
    Result,
    backend::{Device, Effort, Tune, Tuned, is_strict},
    plan::{Graph, Op},
    sort::sort_by_key,
};

pub(crate) async fn tune(gpu: &dyn Gpu, request: &Tune<'_>) -> Result<(Arc<dyn Device>, Tuned)> {
    let profile = gpu.profile();
    let mut tuned = Tuned { device: profile.name.clone(), ..Tuned::default() };
    let store = Store::open();
    let trials = DeviceTrials { gpu, graphs: &request.graphs, store: &store, effort: request.effort };
    let mut chooser = Chooser::new(&trials, &store, request.effort, is_strict());
    let choices = chooser.choose(profile, &roles(&request.graphs)).await?;
    tuned.timings = chooser.timings;
    if request.effort == Effort::Thorough {
        tuned.copy_bytes_per_second = Some(timing::copy_bandwidth(gpu).await?);
    }
    // WebGPU never tells that a GPU is integrated, so a module without the CPU back end loses nothing.
    #[cfg(not(tokmill_without_cpu))]
    if profile.class == super::profile::Class::Integrated
        && let Some(threads) = request.rival_threads
    {
        rival::ensure_beats_cpu(gpu, &choices, request.graphs[0], threads, &store).await?;
    }
    Ok((gpu.with_choices(choices), tuned))
}

/// The roles of an op, for decoding and for a prompt.
fn roles_of(op: &Op, graph: &Graph) -> Option<[Role; 2]> {
    match op {
        Op::Matmul(op) => Some([Role::Matvec(op.format()), Role::Gemm(op.format())]),
        Op::Attention(op) => {
            let shape = HeadShape::of(op, graph);
            Some([Role::DecodeAttention(shape), Role::PromptAttention(shape)])
        }
        _ => None,
    }
}

/// The roles that the graphs have, in the order in which they deserve the time: matmuls first, and decoding first.
fn roles(graphs: &[&Graph]) -> Vec<Role> {
    let mut roles = Vec::new();
    for graph in graphs {
        for role in graph.nodes.iter().filter_map(|node| roles_of(&node.op, graph)).flatten() {
            let is_run = !(graph.is_encoder && role.decodes());
            if is_run && !roles.contains(&role) {
                roles.push(role);
            }
        }
    }
    sort_by_key(&mut roles, |role| match role {
        Role::Matvec(_) => 0,
        Role::Gemm(_) => 1,
        Role::DecodeAttention(_) | Role::PromptAttention(_) => 2,
    });
    roles
}
