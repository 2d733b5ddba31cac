//! Sets a layer's experts apart from the rest of it, so that they can run on the other side.
//!
//! A formula sums the chosen experts' rows and adds them to the residual stream. With that sum as an op of its own, the
//! experts take their input, their numbers and their weights, and give one row back.

use std::collections::HashSet;

use crate::plan::{Expr, Graph, Map, Node, Op, Type, Value, View};

/// The ids of the values that the ops so far have written for the experts that move.
#[derive(Default)]
struct Written {
    /// Those with a row for each chosen expert.
    by_expert: HashSet<usize>,
    weights: HashSet<usize>,
}

/// Gives the experts' sum an op in each layer that `moves` them, and says which nodes are then the work of those experts.
pub(super) fn isolate(graph: &mut Graph, moves: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut written = Written::default();
    let mut marked = Vec::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let layer = node.layer;
        let is_expert = match &mut node.op {
            _ if !layer.is_some_and(&moves) => false,
            Op::Route(op) => {
                written.weights.insert(op.weights.id);
                false
            }
            Op::Matmul(op) if op.experts.is_some() => {
                written.by_expert.extend(op.parts.iter().map(|part| part.output.id));
                true
            }
            Op::Map(op) if written.is_weighted_sum(&op.formula) => true,
            // An activation that is not fused, or a rotation.
            Op::Map(op) if op.formula.views().iter().all(|view| written.is_by_expert(view)) => {
                written.by_expert.insert(op.output.id);
                true
            }
            Op::Map(op) => {
                if let Some(term) = written.find_weighted_sum(&mut op.formula) {
                    let sum = take_out(term, op.output, graph);
                    // It follows the experts at once, or a shared expert between them would cost two more turns.
                    let last_expert = marked.iter().rposition(|&(_, is_expert)| is_expert);
                    marked.insert(last_expert.map_or(0, |last| last + 1), (Node { op: Op::Map(sum), layer }, true));
                }
                false
            }
            _ => false,
        };
        marked.push((node, is_expert));
    }
    let (nodes, marks) = marked.into_iter().unzip();
    graph.nodes = nodes;
    marks
}

/// Makes an op of a term of the formula that gives `whole`, and lets that formula read its output.
fn take_out(term: &mut Expr, whole: Value, graph: &mut Graph) -> Map {
    // The kernel would have held the term in f32.
    let output = graph.value(term.width(), whole.repeat, whole.extent, Type::F32);
    graph.precise(output);
    Map { formula: std::mem::replace(term, output.into()), rotation: None, output }
}

impl Written {
    fn is_by_expert(&self, view: &View) -> bool {
        self.by_expert.contains(&view.value.id)
    }

    /// Whether `formula` reads the experts' rows and their weights, and nothing else.
    fn is_weighted_sum(&self, formula: &Expr) -> bool {
        let (rows, others): (Vec<_>, Vec<_>) = formula.views().into_iter().partition(|view| self.is_by_expert(view));
        !rows.is_empty() && !others.is_empty() && others.iter().all(|view| self.weights.contains(&view.value.id))
    }

    /// The largest term of `formula` that is such a sum.
    fn find_weighted_sum<'a>(&self, formula: &'a mut Expr) -> Option<&'a mut Expr> {
        if self.is_weighted_sum(formula) {
            return Some(formula);
        }
        match formula {
            Expr::Add(left, right) | Expr::Mul(left, right) => {
                self.find_weighted_sum(left).or_else(|| self.find_weighted_sum(right))
            }
            _ => None,
        }
    }
}
