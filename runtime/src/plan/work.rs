//! Estimates of how long an op keeps a GPU busy, so that no submission runs into a driver's watchdog.

use super::{Extent, Graph, Op};

/// On a weak GPU, reading a byte takes about as long as this many operations.
const OPERATIONS_PER_BYTE: u64 = 8;

/// Floating-point operations, or what takes as long. Only matmul and attention have enough to matter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    fixed: u64,
    per_column: u64,
    per_output: u64,
    /// For each position that each column attends to, of which a window allows `most_attended`.
    per_attended: u64,
    most_attended: u64,
}

/// What an op's work grows with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub columns: usize,
    pub outputs: usize,
    /// The most positions that a column attends to.
    pub depth: usize,
}

impl Work {
    pub fn of(op: &Op, graph: &Graph) -> Self {
        match op {
            Op::Matmul(op) => {
                let products = 2 * op.rows_read() * op.input.width as u64;
                let fixed = OPERATIONS_PER_BYTE * op.weight_bytes();
                match op.extent() {
                    Extent::Columns => Self { fixed, per_column: products, ..Self::default() },
                    Extent::Outputs => Self { fixed, per_output: products, ..Self::default() },
                }
            }
            Op::Attention(op) => Self {
                per_attended: 4 * (op.heads * graph.caches[op.keys.0].head_width) as u64,
                // In an encoder a window reaches both ways.
                most_attended: op.softmax.window.map_or(graph.context, |window| window << u8::from(graph.is_encoder))
                    as u64,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    pub fn shared_among(self, launches: usize) -> Self {
        let share = |work: u64| work / launches as u64;
        Self {
            fixed: share(self.fixed),
            per_column: share(self.per_column),
            per_output: share(self.per_output),
            per_attended: share(self.per_attended),
            ..self
        }
    }

    pub fn under(self, load: Load) -> u64 {
        self.fixed + self.per_output * load.outputs as u64 + self.of_column_at(load.depth) * load.columns as u64
    }

    pub fn of_column_at(self, depth: usize) -> u64 {
        self.per_column + self.per_attended * self.most_attended.min(depth as u64)
    }
}
