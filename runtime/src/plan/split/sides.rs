//! Which side runs each op.

use super::{Placement, Side, caches_of, experts};
use crate::plan::{Extent, Graph, Op};

/// The side of each node. Where experts leave their layer for the CPU, their weighted sum first becomes an op.
pub(super) fn assign(graph: &mut Graph, placement: Placement) -> Vec<Side> {
    let moves_experts = |layer| (placement.cpu_layers..placement.cpu_expert_layers).contains(&layer);
    let is_moved_expert = experts::isolate(graph, moves_experts);
    let history_side = history_side(graph);

    let mut sides = Vec::new();
    let mut cache_sides = vec![None; graph.caches.len()];
    // An op outside the layers goes with the nearest one.
    let mut layer = graph.nodes.iter().find_map(|node| node.layer).unwrap_or(0);
    for (node, is_moved_expert) in graph.nodes.iter_mut().zip(is_moved_expert) {
        layer = node.layer.unwrap_or(layer);
        let of_layer = if layer < placement.cpu_layers { Side::Cpu } else { Side::Gpu };
        let mut side = match &node.op {
            Op::Embed(_) | Op::Sample(_) => history_side,
            _ if is_moved_expert => Side::Cpu,
            // Picking comes before the cut, so that only the output columns cross it.
            Op::Pick(_) => of_layer,
            op if is_in_head(op) => Side::Gpu,
            _ => of_layer,
        };
        // A cache stays where it is written. A later layer that shares it sends its queries there.
        for cache in caches_of(&mut node.op) {
            side = *cache_sides[cache.0].get_or_insert(side);
        }
        sides.push(side);
    }
    sides
}

fn is_in_head(op: &Op) -> bool {
    op.outputs().iter().all(|output| output.extent == Extent::Outputs)
}

/// The side that embeds and samples, since both need the history. A token reads only one row of the embedding, so that
/// deserves no room on the GPU unless it is also the output matrix.
fn history_side(graph: &Graph) -> Side {
    let ops = || graph.nodes.iter().map(|node| &node.op);
    let is_multiplied = |stack| ops().any(|op| matches!(op, Op::Matmul(op) if op.stack == stack));
    let is_tied = ops().any(|op| matches!(op, Op::Embed(op) if is_multiplied(op.stack)));
    if is_tied { Side::Gpu } else { Side::Cpu }
}
