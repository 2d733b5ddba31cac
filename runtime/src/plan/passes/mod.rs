//! Rewrites of a graph. None knows a model or a back end.

#[cfg(feature = "encoders")]
mod activation;
mod int8;
mod merge;
mod norm;
mod precision;
mod residual;
mod rope;
mod rotation;
mod scales;
mod stacks;
mod swiglu;

#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use int8::QUANTIZED_SPAN;

use super::{Extent, Graph, MAX_EXACT_COUNT, Matmul, Op, Shape, Value};
use crate::weights::Stack;

/// One of the optimisations that can be switched off, to measure what it gains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimization {
    /// Matrices that read the same activation run as one matmul.
    Merge,
    /// Gate, up and their activation are one kernel that writes only the product.
    SwiGlu,
    /// Activations are stored as f16.
    F16,
}

/// The passes that decide how weights are stored, and so hold for every shape. Adds to `stacks` what is missing.
pub(crate) fn optimize(graph: &mut Graph, disabled: &[Optimization], stacks: &mut Vec<Stack>) {
    rotation::absorb_formulas(graph);
    scales::absorb_factors(graph);
    if !disabled.contains(&Optimization::SwiGlu) {
        swiglu::fuse(graph);
    }
    prune(graph);
    if !disabled.contains(&Optimization::Merge) {
        merge::merge(graph);
    }
    if !disabled.contains(&Optimization::F16) {
        precision::narrow_to_f16(graph);
    }
    stacks::assign(graph, stacks);
}

/// The passes that depend on the number of columns, on what the host reads, and on the device.
pub(super) fn specialize(graph: &Graph, shape: Shape) -> Graph {
    let mut graph = graph.clone();
    graph.resolve_overlays(shape.overlaid);
    keep_wanted_outputs(&mut graph, shape);
    if shape.outputs == shape.columns && shape.columns <= MAX_EXACT_COUNT {
        skip_picks(&mut graph);
    }
    int8::quantize_inputs(&mut graph, shape);
    norm::fuse(&mut graph, shape);
    prune(&mut graph);
    #[cfg(feature = "encoders")]
    activation::fuse(&mut graph, shape);
    residual::fuse(&mut graph);
    rope::fold(&mut graph, shape);
    graph
}

/// Drops the outputs that the host does not read, and whatever would leave the graph with no rows.
pub(super) fn keep_wanted_outputs(graph: &mut Graph, shape: Shape) {
    let has_rows = |value: &Value| value.extent == Extent::Columns || shape.outputs > 0;
    for node in &mut graph.nodes {
        if let Op::Send(values) = &mut node.op {
            values.retain(has_rows);
        }
    }
    for (index, output) in std::mem::take(&mut graph.outputs).into_iter().enumerate() {
        if has_rows(&output.value) && shape.wanted.has(index) {
            graph.outputs.push(output);
        }
    }
}

/// When every column is an output, picking them is a plain copy.
fn skip_picks(graph: &mut Graph) {
    let mut picks = Vec::new();
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::Pick(pick) => picks.push(pick.clone()),
            Op::Map(map) => map.formula.for_each_view(&|view| {
                view.value = picks.iter().find(|pick| pick.output == view.value).map_or(view.value, |pick| pick.input);
            }),
            _ => {}
        }
    }
}

/// Drops the ops whose work nothing needs.
pub(super) fn prune(graph: &mut Graph) {
    let mut needed = vec![false; graph.types.len()];
    for output in graph.output_values() {
        needed[output.id] = true;
    }
    for node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        if node.op.has_effects() || node.op.outputs().iter().any(|output| needed[output.id]) {
            for input in node.op.inputs() {
                needed[input.id] = true;
            }
            graph.nodes.push(node);
        }
    }
    graph.nodes.reverse();
}

/// Which op writes each value, and which read it, as indices of nodes.
struct Uses {
    writer: Vec<Option<usize>>,
    readers: Vec<Vec<usize>>,
    read_by_host: Vec<Value>,
}

impl Uses {
    fn of(graph: &Graph) -> Self {
        let count = graph.types.len();
        let mut uses = Self {
            writer: vec![None; count],
            readers: vec![Vec::new(); count],
            read_by_host: graph.output_values().collect(),
        };
        for (index, node) in graph.nodes.iter().enumerate() {
            for output in node.op.outputs() {
                uses.writer[output.id] = Some(index);
            }
            for input in node.op.inputs() {
                uses.readers[input.id].push(index);
            }
        }
        uses
    }

    fn writer<'a>(&self, graph: &'a Graph, value: Value) -> Option<&'a Op> {
        self.writer[value.id].map(|index| &graph.nodes[index].op)
    }

    /// Whether `value` is read once, and not by the host.
    fn is_private(&self, value: Value) -> bool {
        self.readers[value.id].len() == 1 && !self.read_by_host.contains(&value)
    }

    /// The index of the matmul whose one output is `value`, if that is private.
    fn private_matmul(&self, graph: &Graph, value: Value) -> Option<usize> {
        let Op::Matmul(op) = self.writer(graph, value)? else { return None };
        let is_plain = op.parts.len() == 1 && op.residual.is_none();
        if is_plain && self.is_private(value) { self.writer[value.id] } else { None }
    }
}

/// Puts a matmul in the place of each op for which `fused` gives one, and drops the ops that it has absorbed.
fn fuse_into_matmuls<const N: usize>(
    graph: &mut Graph,
    fused: impl Fn(&Graph, &Uses, usize) -> Option<(Matmul, [usize; N])>,
) {
    let uses = Uses::of(graph);
    let mut kept = vec![true; graph.nodes.len()];
    for index in 0..graph.nodes.len() {
        if let Some((matmul, absorbed)) = fused(graph, &uses, index) {
            graph.nodes[index].op = Op::Matmul(matmul);
            for index in absorbed {
                kept[index] = false;
            }
        }
    }
    let mut kept = kept.into_iter();
    graph.nodes.retain(|_| kept.next() == Some(true));
}
